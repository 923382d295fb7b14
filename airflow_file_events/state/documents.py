"""Values of any size in a state store that takes 64 KB at a time.

A document is a zlib stream of length-prefixed MessagePack frames, cut into parts and base64-encoded. Its
first part is written last, so a document exists whole or not at all. A key is never written twice.
"""

from __future__ import annotations

import asyncio
import base64
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from airflow_file_events.state.store import State

_PART_SIZE = 45_000
_COMPRESSED_AT_ONCE = 100_000


class Damaged(Exception):
    """A stored value is not what was written."""


async def write(state: State, key: str, frames: Iterable[Any]) -> int:
    """Returns the number of parts. Each frame should be small enough to encode in one turn of the loop."""
    compressor, packed = zlib.compressobj(), bytearray()
    for frame in frames:
        encoded = msgspec.msgpack.encode(frame)
        encoded = len(encoded).to_bytes(4) + encoded
        for start in range(0, len(encoded), _COMPRESSED_AT_ONCE):
            packed += compressor.compress(encoded[start : start + _COMPRESSED_AT_ONCE])
            await asyncio.sleep(0)
    packed += compressor.flush()
    parts = -(-len(packed) // _PART_SIZE)
    for number in (*range(1, parts), 0):
        data = base64.b64encode(packed[number * _PART_SIZE : (number + 1) * _PART_SIZE]).decode()
        await state.set(_part_key(key, number), data if number else {"parts": parts, "data": data})
        await asyncio.sleep(0)
    return parts


async def read(state: State, key: str) -> tuple[Iterator[Any], int] | None:
    """The frames and the number of parts, or None if there is no such document."""
    if (head := await state.get(key)) is None:
        return None
    decompressor, buffer, frames = zlib.decompressobj(), bytearray(), deque[bytes]()
    try:
        for number in range(head["parts"]):
            data = await state.get(_part_key(key, number)) if number else head["data"]
            buffer += decompressor.decompress(base64.b64decode(data, validate=True))
            while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
                frames.append(bytes(buffer[4:end]))
                del buffer[:end]
                await asyncio.sleep(0)
    except (KeyError, TypeError, ValueError, zlib.error) as error:
        raise Damaged(key) from error
    if buffer or not decompressor.eof:
        raise Damaged(key)
    return (msgspec.msgpack.decode(frames.popleft()) for _ in range(len(frames))), head["parts"]


async def delete(state: State, key: str, parts: int | None = None) -> None:
    if parts is None:
        head = await state.get(key)
        parts = head["parts"] if isinstance(head, dict) and isinstance(head.get("parts"), int) else 1
    for number in (*range(1, min(parts, 10_000)), 0):
        await state.delete(_part_key(key, number))


def _part_key(key: str, number: int) -> str:
    return f"{key}/{number}" if number else key
