"""Local disks and whatever is mounted on them."""

from __future__ import annotations

import asyncio
import errno
import io
import os
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar, cast

from msgspec.structs import replace as changed

from airflow_file_events.model.errors import (
    AccessDenied,
    FileMissing,
    FolderMissing,
    NameTaken,
    NotAFolder,
    PassingFault,
    StoreError,
)
from airflow_file_events.model.files import FileInfo, Inspection, Page, Traits
from airflow_file_events.model.location import Location
from airflow_file_events.model.scope import Scope
from airflow_file_events.stores.base import Store
from airflow_file_events.stores.disk import sync_folder
from airflow_file_events.stores.local import change
from airflow_file_events.stores.local.inspection import inspect_file
from airflow_file_events.stores.local.scan import describe, scan, stat_file

T = TypeVar("T")

_CHUNK_SIZE = 1 << 20
_SMALL = 1 << 16
# Our own threads: a hung mount must not use up the pool that every other trigger shares.
_THREADS = 32
_PASSING = (
    errno.EIO,
    errno.ESTALE,
    errno.ENOTCONN,
    errno.ETIMEDOUT,
    errno.EMFILE,
    errno.ENFILE,
    errno.EAGAIN,
)


class LocalStore(Store):
    traits = Traits(claims="rename", poke_interval=5.0)

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._threads: ThreadPoolExecutor | None = None

    async def lineage_namespace(self) -> str:
        return "file"

    async def list(
        self, scope: Scope, entering: Callable[[str], None] | None = None
    ) -> AsyncGenerator[Page, None]:
        pages, has_more = scan(scope, entering), True
        while has_more:
            page, has_more = await self._run(scope.folder, next, pages, missing=FolderMissing)
            yield page

    async def stat(self, path: str) -> FileInfo | None:
        return await self._run(path, stat_file, path)

    async def stat_many(self, paths: Sequence[str]) -> Sequence[FileInfo | None]:
        return await self._run(paths[0], lambda: [stat_file(path) for path in paths])

    async def inspect(self, paths: Sequence[str], *, probe_writers: bool) -> Sequence[Inspection | None]:
        return await self._run(paths[0], lambda: [inspect_file(path, probe_writers) for path in paths])

    async def is_folder(self, path: str) -> bool:
        return await self._run(path, os.path.isdir, path)

    async def resolve(self, path: str) -> str:
        base = (await self.connection()).extra_dejson.get("path", "") if self.conn_id else ""
        full = os.path.abspath(os.path.join(base, os.path.expanduser(path)))
        return full + "/" if path.endswith("/") and full != "/" else full

    async def read(self, path: str) -> AsyncGenerator[bytes, None]:
        if (whole := await self._run(path, _read_if_small, path)) is not None:
            if whole:
                yield whole
            return
        with await self._run(path, io.FileIO, path) as source:
            while chunk := await self._run(path, source.read, _CHUNK_SIZE):
                yield chunk

    async def write(
        self, path: str, chunks: AsyncIterable[bytes], *, replace: bool = False, if_version: str | None = None
    ) -> FileInfo:
        partial = change.partial_beside(path)
        written = await self.create(partial, chunks, shown=path)
        try:
            await self._run(path, change.require_version, path, if_version)
            await self._run(path, change.rename, partial, path, replace or if_version is not None)
        except BaseException:
            await self._discard(partial)
            raise
        await self.sync(os.path.dirname(path))
        # A consumer may have taken it already.
        found = await self.stat(path)
        return found if found and found.version == written.version else changed(written, path=path)

    async def create(self, path: str, chunks: AsyncIterable[bytes], shown: str) -> FileInfo:
        """Write a new file in place, under a name that nobody looks at. Errors name `shown`."""
        descriptor = await self._run(shown, change.create, path)
        try:
            async for chunk in chunks:
                await self._run(shown, change.write_all, descriptor, chunk)
            return await self._run(shown, _flush, descriptor, path)
        except BaseException:
            await self._discard(path)
            raise
        finally:
            await self._run(shown, os.close, descriptor)

    async def move(
        self,
        source: str,
        target: str,
        *,
        replace: bool = False,
        if_version: str | None = None,
        claim: bool = False,
    ) -> None:
        await self._run(f"{source} -> {target}", _move_durably, source, target, replace, if_version, claim)

    async def delete(self, path: str, *, if_version: str | None = None) -> None:
        await self._run(path, change.delete, path, if_version)

    async def read_link(self, path: str) -> str | None:
        return await self._run(path, lambda: os.readlink(path) if os.path.islink(path) else None)

    async def prune(self, folder: str) -> None:
        await self._run(folder, change.prune, folder)

    async def sync(self, folder: str) -> None:
        await self._run(folder, sync_folder, folder)

    async def close(self) -> None:
        if self._threads:
            self._threads.shutdown(wait=False)
            self._threads = None

    async def _discard(self, path: str) -> None:
        with suppress(StoreError):
            await self._run(path, os.unlink, path)

    async def _run(
        self, path: str, call: Callable[..., T], *args: Any, missing: type[StoreError] = FileMissing
    ) -> T:
        self._threads = self._threads or ThreadPoolExecutor(_THREADS, "file-events-disk")
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, call, *args)
        except OSError as error:
            raise translate(error, path, missing) from error


def _read_if_small(path: str) -> bytes | None:
    """In one turn of a thread, as each turn costs more than reading such a file."""
    with io.FileIO(path) as source:
        if os.fstat(source.fileno()).st_size > _SMALL:
            return None
        content = source.read(_SMALL)
        return None if source.read(1) else content


def translate(error: OSError, path: str, missing: type[StoreError]) -> StoreError:
    kinds: dict[int | None, type[StoreError]] = {
        errno.ENOENT: missing,
        errno.ENOTDIR: NotAFolder,
        errno.EEXIST: NameTaken,
        errno.EACCES: AccessDenied,
        errno.EPERM: AccessDenied,
        **dict.fromkeys(_PASSING, PassingFault),
    }
    return kinds.get(error.errno, StoreError)(f"{error.strerror}: {path}")


def _flush(descriptor: int, path: str) -> FileInfo:
    file = describe(path, os.fstat(descriptor))
    if file and file.local_clock:
        # The kernel's stamp is too coarse to order files that are written in quick succession.
        os.utime(descriptor, ns=(now := time.time_ns(), now))
    os.fsync(descriptor)
    return cast("FileInfo", describe(path, os.fstat(descriptor)))


def _move_durably(source: str, target: str, replace: bool, if_version: str | None, claim: bool) -> None:
    if not claim and os.path.islink(source) and not os.path.isabs(os.readlink(source)):
        # Elsewhere the link would lead nowhere.
        change.require_version(source, if_version)
        change.move_by_copy(source, target, replace)
    else:
        change.move(source, target, replace, if_version, claim)
    sync_folder(os.path.dirname(target))
