"""An SMB login and its blocking requests, each of which takes one round trip.

smbclient's public functions take several round trips, lock files and parse listings slowly, so this
builds on the layer below them, which still signs, encrypts and follows DFS referrals.
"""

from __future__ import annotations

import asyncio
import logging
import struct
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, closing
from typing import Any, NamedTuple, TypeVar

from smbclient._io import SMBFileTransaction, SMBRawIO, query_info, set_info
from smbprotocol.create_contexts import (
    CreateContextName,
    SMB2CreateContextRequest,
    SMB2CreateQueryMaximalAccessResponse,
)
from smbprotocol.exceptions import SMBConnectionClosed, SMBException, SMBOSError
from smbprotocol.file_info import (
    FileAttributes,
    FileDispositionInformation,
    FileFsVolumeInformation,
    FileInformationClass,
    FileInternalInformation,
)
from smbprotocol.open import CreateDisposition, CreateOptions, ImpersonationLevel, ShareAccess
from smbprotocol.open import FilePipePrinterAccessMask as Access

from airflow_file_events.model import formats
from airflow_file_events.stores.smb import status as smb_status
from airflow_file_events.stores.smb.hosts import Hosts

T = TypeVar("T")

THREADS = 24
# A megabyte, or eight probes, takes 16 credits until it is answered. A server may grant only 128, and other
# requests need some too, so these get half.
_LARGE_AT_ONCE, _LARGE_WITH_FEW_CREDITS, _FEW_CREDITS = 8, 4, 256
_HIDDEN_AND_SYSTEM = FileAttributes.FILE_ATTRIBUTE_HIDDEN | FileAttributes.FILE_ATTRIBUTE_SYSTEM
_SHARE_ALL = ShareAccess.FILE_SHARE_READ | ShareAccess.FILE_SHARE_WRITE | ShareAccess.FILE_SHARE_DELETE
DENY_WRITERS = _SHARE_ALL & ~ShareAccess.FILE_SHARE_WRITE
PROBE_ACCESS = Access.FILE_READ_ATTRIBUTES | Access.FILE_READ_DATA
# MS-FSCC, FILE_DIRECTORY_INFORMATION
_DIRECTORY_ENTRY = struct.Struct("<I4xQ8xQQQ8xII")
# MS-SMB2 2.2.14, the CREATE response
CREATE_RESPONSE = struct.Struct("<8xQ8xQQ8xQI")
_VOLUME_ANSWER_SIZE = 1024
_TICKS_TO_EPOCH = 116_444_736_000_000_000

# At its own default level, the library adds several lines to the triggerer's log for each request.
if not (_library_log := logging.getLogger("smbprotocol")).level:
    _library_log.setLevel(logging.WARNING)


class Facts(NamedTuple):
    """Times are in Windows ticks."""

    created: int
    written: int
    changed: int
    size: int
    attributes: int
    file_id: int = 0
    """0 in a listing, and where the server has none."""

    @property
    def identity(self) -> str | None:
        # Samba reuses ids at once, and makes up a creation time that a rename or a read can change. A
        # modification time tells files apart too, unless it is in whole seconds.
        stamp = self.written if self.written % 10_000_000 else self.created
        return f"{self.file_id}-{stamp}" if self.file_id else None

    @property
    def is_folder(self) -> bool:
        return bool(self.attributes & FileAttributes.FILE_ATTRIBUTE_DIRECTORY)

    @property
    def is_protected(self) -> bool:
        """Windows marks its own files so, and Explorer shows them to nobody."""
        return bool(self.attributes & _HIDDEN_AND_SYSTEM == _HIDDEN_AND_SYSTEM)

    @property
    def is_link(self) -> bool:
        return bool(self.attributes & FileAttributes.FILE_ATTRIBUTE_REPARSE_POINT)


class Look(NamedTuple):
    facts: Facts
    readable: bool


def seconds(ticks: int) -> float:
    return (ticks - _TICKS_TO_EPOCH) // 10 / 1e6


def name_in_share(path: str) -> str:
    return path.split("/", 2)[-1].replace("/", "\\")


def payload(response: bytes) -> tuple[int, int]:
    """The offset and length of the records in a directory or notify response."""
    offset, length = struct.unpack_from("<2xHI", response)
    return offset - 64, length  # The server counts from the start of the header.


class Handle(SMBRawIO):  # type: ignore[misc]
    """A file or folder, which a transaction opens and closes unless it is open already."""

    def __init__(
        self, unc: str, access: int, sharing: int, options: int, create: bool, **login: object
    ) -> None:
        super().__init__(unc, "x" if create else "r", desired_access=access, **login)
        disposition = CreateDisposition.FILE_CREATE if create else CreateDisposition.FILE_OPEN
        self._arguments = ImpersonationLevel.Impersonation, access, 0, sharing, disposition, options
        self.contexts: list[Any] = []
        self.answers: list[Any] = []

    def open(self, transaction: Any = None) -> None:
        if transaction is None:
            with SMBFileTransaction(self) as alone:
                self.open(alone)
            return
        message, receive = self.fd.create(*self._arguments, create_contexts=self.contexts, send=False)

        def keep_facts(request: Any) -> None:
            self.answers = receive(request) or []
            self.facts = Facts(*CREATE_RESPONSE.unpack_from(request.response["data"].get_value()))

        transaction += message, keep_facts

    def identify(self, with_volume: bool = False) -> None:
        """Add the file's id to its facts. Ids repeat on a volume that is mounted in the share."""
        with SMBFileTransaction(self) as transaction:
            query_info(transaction, FileInternalInformation)
            if with_volume:
                query_info(transaction, FileFsVolumeInformation, output_buffer_length=_VOLUME_ANSWER_SIZE)
        self.volume = transaction.results[1]["volume_serial_number"].get_value() if with_volume else None
        self.facts = self.facts._replace(file_id=transaction.results[0]["index_number"].get_value())

    def __del__(self) -> None:
        """The library's warning is no use for a handle that went with its connection."""


class SmbLink:
    def __init__(
        self, host: str, port: int, username: str | None, password: str | None, protocol: str
    ) -> None:
        self._host = host
        self._hosts = Hosts(host, port=port, username=username, password=password, auth_protocol=protocol)
        self._threads = ThreadPoolExecutor(THREADS, "file-events-smb")
        self._connecting = threading.Lock()
        self._closed = False
        self.large_turns = asyncio.Semaphore(_LARGE_AT_ONCE)
        self._gathering = asyncio.Lock()

    @property
    def is_open(self) -> bool:
        return not self._closed and bool(self._hosts.first.transport.connected)

    async def run(self, call: Callable[..., T], *args: Any) -> T:
        if self._closed:
            raise SMBConnectionClosed("The connection was closed")
        return await asyncio.get_running_loop().run_in_executor(self._threads, call, *args)

    @asynccontextmanager
    async def several_turns(self, count: int) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            async with self._gathering:  # Or each of several callers might hold a few, for ever.
                for _ in range(count):
                    await held.enter_async_context(self.large_turns)
            yield

    async def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False)
        self._hosts.cut()

    def connect(self, timeout: float) -> None:
        try:
            self._hosts.log_in(self._hosts.first, timeout)
        except BaseException:
            self._hosts.cut()
            raise
        window = self._hosts.first.sequence_window
        if window["high"] - window["low"] < _FEW_CREDITS:
            self.large_turns = asyncio.Semaphore(_LARGE_WITH_FEW_CREDITS)

    def handle(
        self, path: str, access: int, *, sharing: int = _SHARE_ALL, options: int = 0, create: bool = False
    ) -> Handle:
        # The library's caches of connections and shares are not safe for threads.
        with self._connecting:
            self._require_open()
            unc = "\\\\" + self._host + path.rstrip("/").replace("/", "\\")
            try:
                return Handle(
                    unc, access, sharing, options, create, connection_cache=self._hosts, **self._hosts.login
                )
            except SMBException as error:
                # A server with DFS reports a missing share as a missing path.
                if smb_status.of(error) in smb_status.NO_SUCH_PATH:
                    raise SMBOSError(smb_status.NO_SUCH_SHARE, unc) from error
                raise

    def folder(self, path: str) -> Handle:
        return self.handle(path, Access.FILE_READ_DATA, options=CreateOptions.FILE_DIRECTORY_FILE)

    def open_folder(self, path: str) -> Handle:
        (folder := self.folder(path)).open()
        try:
            folder.identify(with_volume=True)
        except SMBException:
            folder.close()
            raise
        return folder

    def open_file(self, path: str, create: bool) -> Handle:
        access = Access.FILE_WRITE_DATA if create else Access.FILE_READ_DATA
        file = self.handle(path, access, options=CreateOptions.FILE_NON_DIRECTORY_FILE, create=create)
        file.open()
        return file

    def cut_short(self, path: str) -> str | None:
        """The format whose end the file lacks."""
        with closing(self.open_file(path, False)) as file:

            def read(offset: int, length: int) -> bytes:
                file.seek(offset)
                data = b""
                while len(data) < length and (part := file.read(length - len(data))):
                    data += part
                return data

            return formats.cut_short(path, file.facts.size, read)

    def entries(self, folder: Handle, pattern: str = "*") -> list[tuple[str, Facts]]:
        """The folder's next entries. None are left when this is empty."""

        def receive(request: Any) -> bytes:
            return bytes(folder.fd.connection.receive(request)["data"].get_value())

        transaction = SMBFileTransaction(folder)
        kind = FileInformationClass.FILE_DIRECTORY_INFORMATION
        transaction += folder.fd.query_directory(pattern, kind, send=False)[0], receive
        try:
            transaction.commit()
        except SMBException as error:
            if smb_status.of(error) in smb_status.NO_MORE_ENTRIES:
                return []
            raise
        return list(_parse_entries(transaction.results[0]))

    def find(self, folder: str, name: str) -> Facts | None:
        """Unlike an open, this tells `a.csv` from `A.CSV`, and sees just what a listing sees."""
        return dict(self.entries(self.folder(folder), name)).get(name)

    def look(self, path: str, deny_writers: bool = False) -> Look:
        """Only with `deny_writers` can this meet, or be met with, a sharing violation."""
        if deny_writers:
            file = self.handle(path, PROBE_ACCESS, sharing=DENY_WRITERS)
        else:
            file = self.handle(path, Access.FILE_READ_ATTRIBUTES)
            file.contexts = [SMB2CreateContextRequest()]
            file.contexts[0]["buffer_name"] = CreateContextName.SMB2_CREATE_QUERY_MAXIMAL_ACCESS_REQUEST
        file.identify()
        readable = all(
            answer["query_status"].get_value() or answer["maximal_access"].get_value() & Access.FILE_READ_DATA
            for answer in file.answers
            if isinstance(answer, SMB2CreateQueryMaximalAccessResponse)
        )
        return Look(file.facts, readable)

    def plain_share(self, path: str) -> Any:
        """The library's connection to this path's share. None where DFS decides what a path means."""
        file = self.handle(path, Access.FILE_READ_ATTRIBUTES).fd
        is_plain = not file.tree_connect.is_dfs_share and file.file_name == name_in_share(path)
        return file.tree_connect if is_plain else None

    def remove(self, path: str) -> None:
        change = FileDispositionInformation()
        change["delete_pending"] = True
        with SMBFileTransaction(self.claim(path)) as transaction:
            set_info(transaction, change)

    def make_folder(self, path: str) -> None:
        options = CreateOptions.FILE_DIRECTORY_FILE
        SMBFileTransaction(
            self.handle(path, Access.FILE_READ_ATTRIBUTES, options=options, create=True)
        ).commit()

    def claim(self, path: str) -> Handle:
        """A handle follows its file through renames, so two callers must never hold one at once."""
        kind = (
            CreateOptions.FILE_DIRECTORY_FILE if path.endswith("/") else CreateOptions.FILE_NON_DIRECTORY_FILE
        )
        options = kind | CreateOptions.FILE_OPEN_REPARSE_POINT
        return self.handle(path, Access.DELETE, sharing=ShareAccess.FILE_SHARE_READ, options=options)

    def _require_open(self) -> None:
        if not self.is_open:
            raise SMBConnectionClosed("The connection was closed")


def _parse_entries(response: bytes) -> Iterator[tuple[str, Facts]]:
    offset, step = payload(response)
    while step:
        step, created, written, changed, size, attributes, length = _DIRECTORY_ENTRY.unpack_from(
            response, offset
        )
        start = offset + _DIRECTORY_ENTRY.size
        name = response[start : start + length].decode("utf-16-le", "replace")
        yield name, Facts(created, written, changed, size, attributes)
        offset += step
