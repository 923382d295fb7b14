"""What the stores of buckets have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    MutableSequence,
    Sequence,
)
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from airflow_file_events.model.errors import (
    AccessDenied,
    FileMissing,
    NameTaken,
    PassingFault,
    StoreError,
    VersionChanged,
)
from airflow_file_events.model.files import RESERVED_FOLDER, FileInfo, Page, Traits
from airflow_file_events.model.location import Location, as_folder
from airflow_file_events.model.scope import Scope
from airflow_file_events.stores.base import Store
from airflow_file_events.stores.bucket.planner import Batch, Planner
from airflow_file_events.stores.bucket.shared_client import SharedClient
from airflow_file_events.stores.retry import retrying

if TYPE_CHECKING:
    from airflow.sdk import Connection

PART_SIZE = 8 << 20
# The metadata in which rclone, gsutil rsync, DataSync and s3cmd keep the date of the original.
_COPY_STAMPS = frozenset({"mtime", "goog-reserved-file-mtime", "file-mtime", "s3cmd-attrs"})


class ObjectStore(Store):
    """A flat set of keys with conditional writes and no rename."""

    traits = Traits(appears_whole=True, needs_inspection=False, claims="conditional", merges_listings=True)

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._planner = Planner(self._list_batch)
        self._clients: MutableSequence[SharedClient[Any]] = []
        self._client = self.new_client(self._connect)

    @abstractmethod
    async def _connect(self, cleanup: AsyncExitStack) -> Any: ...

    @staticmethod
    @abstractmethod
    def _translate(error: Exception, subject: str) -> StoreError | None: ...

    @abstractmethod
    async def _list_batch(self, prefix: str, deep: bool, token: str | None, limit: int = 0) -> Batch: ...

    @abstractmethod
    async def _put(self, path: str, data: bytes, replace: bool, old: FileInfo | None) -> FileInfo:
        """Write in one request. With `old`, only over that version."""

    @abstractmethod
    async def _put_parts(
        self, path: str, parts: AsyncIterator[bytes], replace: bool, old: FileInfo | None
    ) -> FileInfo: ...

    @abstractmethod
    async def _copy(self, source: FileInfo, target: str, replace: bool) -> None: ...

    @abstractmethod
    async def _remove(self, path: str, only: FileInfo | None) -> None: ...

    async def _metadata_names(self, path: str) -> Iterable[str]:
        return ()

    def new_client(self, connect: Callable[[AsyncExitStack], Awaitable[Any]]) -> SharedClient[Any]:
        """A client of this cloud, such as for a queue, that `close` and `refresh` apply to."""
        self._clients.append(SharedClient(connect, self._translate))
        return self._clients[-1]

    async def connection_or_none(self) -> Connection | None:
        """None if the default connection is meant and is not defined."""
        try:
            return await self.connection()
        except AccessDenied:
            if self.conn_id != self.default_conn_id:
                raise
        self.connection_digest = b""  # So that `refresh` notices when it gets defined.
        return None

    async def close(self) -> None:
        for client in self._clients:
            await client.close()

    def list(self, scope: Scope, entering: Callable[[str], None] | None = None) -> AsyncGenerator[Page, None]:
        return self._planner.list(scope)

    async def stat_many(self, paths: Sequence[str]) -> Sequence[FileInfo | None]:
        """A burst in one folder is looked up with a listing, where that is cheaper."""
        by_folder: dict[str, set[str]] = defaultdict(set)
        for path in paths:
            by_folder[path[: path.rfind("/") + 1]].add(path)
        found: dict[str, FileInfo | None] = {}
        for neighbours in by_folder.values():
            found |= await self._planner.look_up(neighbours)
        rest = [path for path in paths if path not in found]
        found.update(zip(rest, await super().stat_many(rest), strict=True))
        return [found[path] for path in paths]

    async def is_folder(self, path: str) -> bool:
        batch = await self._list_batch(as_folder(path), False, None, limit=2)
        return bool(
            not path or batch.files or batch.folders or batch.unfinished or batch.markers or batch.token
        )

    async def were_copied(self, paths: Sequence[str]) -> Sequence[bool]:
        return await self._look_at_each(self._was_copied, paths)

    async def _was_copied(self, path: str) -> bool:
        try:
            return any(name.lower() in _COPY_STAMPS for name in await self._metadata_names(path))
        except PassingFault:
            raise
        except StoreError:  # It has gone, or the login may only list.
            return False

    async def write(
        self, path: str, chunks: AsyncIterable[bytes], *, replace: bool = False, if_version: str | None = None
    ) -> FileInfo:
        self._require_file_name(path)
        old = None
        if if_version is not None and ((old := await self.stat(path)) is None or old.version != if_version):
            raise VersionChanged(f"{self.location.uri(path)} is no longer at version {if_version}.")
        parts = _in_parts(chunks)
        first = await anext(parts)
        if len(first) < PART_SIZE:
            return await self._put(path, first, replace, old)
        return await self._put_parts(path, _chain(first, parts), replace, old)

    async def move(
        self,
        source: str,
        target: str,
        *,
        replace: bool = False,
        if_version: str | None = None,
        claim: bool = False,
    ) -> None:
        self._require_file_name(target)
        file = await self._require(source, if_version)
        # The copy is conditional too, but some S3-compatible servers ignore that.
        if not replace and await self.stat(target):
            raise NameTaken(f"{self.location.uri(target)} already exists.")
        if source == target:
            return
        await self._copy(file, target, replace)
        # Retried here, as a second move would find its target taken. A newer file under the old name stays.
        with suppress(FileMissing, VersionChanged):
            await retrying(lambda: self._remove(source, file))

    async def delete(self, path: str, *, if_version: str | None = None) -> None:
        with suppress(FileMissing):
            await self._remove(path, None if if_version is None else await self._require(path, if_version))

    async def _find_by_listing(self, path: str) -> FileInfo | None:
        batch = await self._list_batch(path, False, None, limit=1)
        return next((file for file in batch.files if file.path == path), None)

    async def _stat_by_listing(self, path: str) -> FileInfo | None:
        """After a refused look at an object. A listing names the cause, or needs no more permission."""
        try:
            return await self._find_by_listing(path)
        except AccessDenied:
            # A policy for "in/*" forbids asking whether "in" is a file. This raises if there is more to it.
            await self.is_folder(path)
            return None

    async def _require(self, path: str, version: str | None) -> FileInfo:
        if (file := await self.stat(path)) is None:
            raise FileMissing(f"{self.location.uri(path)} does not exist.")
        if version not in (None, file.version):
            raise VersionChanged(
                f"{self.location.uri(path)} has changed: its version is {file.version}, not {version}."
            )
        return file

    @contextmanager
    def _condition_on(self, path: str, old: FileInfo | None) -> Iterator[None]:
        """Services answer alike for a name that is taken and a version that is outdated."""
        try:
            yield
        except (FileMissing, NameTaken, VersionChanged):
            if old:
                raise VersionChanged(
                    f"{self.location.uri(path)} is no longer at version {old.version}."
                ) from None
            raise NameTaken(f"{self.location.uri(path)} already exists.") from None

    def _require_file_name(self, path: str) -> None:
        if is_folder_name(path):
            raise StoreError(f"{self.location.uri(path)} names a folder, not a file.")


def is_folder_name(path: str) -> bool:
    return not path or path.endswith("/")


def is_own_file(path: str) -> bool:
    """Whether it is a draft or a queue's own file, which no sender touches."""
    return f"/{RESERVED_FOLDER}/" in f"/{path}" or ("/." in f"/{path}" and path.endswith((".part", ".copy")))


async def _in_parts(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """At least one part. Parts grow slowly, so that S3's 10,000 of them hold 400 GB."""
    buffer, count = bytearray(), 0
    async for chunk in chunks:
        buffer += chunk
        while len(buffer) >= (size := PART_SIZE * (1 + count // 1000)):
            yield bytes(memoryview(buffer)[:size])
            del buffer[:size]
            count += 1
    if buffer or not count:
        yield bytes(buffer)


async def _chain(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for part in rest:
        yield part
