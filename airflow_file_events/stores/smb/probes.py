"""Probes many files for writers at once. The library takes over a millisecond to pack one look at a file."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from smbprotocol.exceptions import SMBResponseException
from smbprotocol.header import Commands
from smbprotocol.open import CreateDisposition, ImpersonationLevel

from airflow_file_events.stores.smb.link import CREATE_RESPONSE, DENY_WRITERS, PROBE_ACCESS, Facts

# MS-SMB2 2.2.13. Offsets count from the start of the header.
_HEADER = 64
_CREATE = struct.Struct("<H2xI16xI4xII4xHHII")
# 2.2.13.2.9 asks for the file's id, which saves a request. 2.2.14.2.9 is the answer.
_ASK_FOR_ID = struct.pack("<IHH2xHI4s4x", 0, 16, 4, 0, 0, b"QFid")
_CONTEXTS = struct.Struct("<80xII")
_CONTEXT = struct.Struct("<4xH4xH")


class _Packed(NamedTuple):
    """All that a connection asks of a message. It still adds the header, signs and encrypts."""

    COMMAND: int
    data: bytes

    def pack(self) -> bytes:
        return self.data

    def __len__(self) -> int:
        return len(self.data)


# 2.2.15, for whatever the request before it has opened.
_CLOSE = _Packed(Commands.SMB2_CLOSE, struct.pack("<H6x", 24) + b"\xff" * 16)


def probe(share: Any, names: Sequence[str]) -> list[Facts | None]:
    """The facts of each file that may be read and has no writer. Any other needs an ordinary look."""
    connection, ids = share.session.connection, (share.session.session_id, share.tree_connect_id)
    sent = [connection.send_compound([_create(name), _CLOSE], *ids, related=True) for name in names]
    # From the last, so that this thread sleeps once. Each waking takes the GIL from the one that reads.
    answers = [[_answer(connection, request) for request in requests[::-1]] for requests in sent[::-1]]
    return [_facts(opened) if opened and closed else None for closed, opened in answers[::-1]]


def _create(name: str) -> _Packed:
    text, name_at = name.encode("utf-16-le"), _HEADER + _CREATE.size
    padded = text + bytes(-len(text) % 8)
    how = ImpersonationLevel.Impersonation, PROBE_ACCESS, DENY_WRITERS, CreateDisposition.FILE_OPEN
    fixed = _CREATE.pack(_CREATE.size + 1, *how, name_at, len(text), name_at + len(padded), len(_ASK_FOR_ID))
    return _Packed(Commands.SMB2_CREATE, fixed + padded + _ASK_FOR_ID)


def _answer(connection: Any, request: Any) -> bytes | None:
    try:
        return bytes(connection.receive(request, resolve_symlinks=False)["data"].get_value())
    except SMBResponseException:
        return None


def _facts(answer: bytes) -> Facts | None:
    start, length = _CONTEXTS.unpack_from(answer)
    if not length:
        return None
    context = answer[start - _HEADER :]
    name_at, id_at = _CONTEXT.unpack_from(context)
    if not context.startswith(b"QFid", name_at):
        return None
    return Facts._make((*CREATE_RESPONSE.unpack_from(answer), *struct.unpack_from("<Q", context, id_at)))
