"""What every kind of storage provides."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from airflow_file_events import compat
from airflow_file_events.model.errors import AccessDenied, PassingFault, StoreError
from airflow_file_events.model.files import FileInfo, Inspection, Page, Traits, digest
from airflow_file_events.model.location import Location
from airflow_file_events.model.scope import Scope

if TYPE_CHECKING:
    from airflow.sdk import Connection

T = TypeVar("T")

_PARALLEL_STATS = 16


class Store(ABC):
    """One server, bucket or disk, reached with one set of credentials, on one event loop.

    A store connects on first use, and again after a fault or `close`. Calls may overlap. None blocks the
    loop, each has a time-out, and each failure is a `StoreError`. Callers retry a `PassingFault`.
    A read-only store leaves out `write`, `move` and `delete`.
    """

    traits: ClassVar[Traits] = Traits()
    default_conn_id: ClassVar[str | None] = None
    write_interval = 0.0
    """The least seconds between two writes of one name."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.conn_id = location.conn_id or self.default_conn_id
        self.folders_like: str | None = None
        """New folders get the mode and group of this one, where the store has such things."""
        self.moves_by_copy = True
        """A caller that makes its own copies turns this off, and gets `CannotRename` from `move`."""
        self.connection_digest: bytes | None = None

    @abstractmethod
    def list(self, scope: Scope, entering: Callable[[str], None] | None = None) -> AsyncGenerator[Page, None]:
        """Yield every regular file in the scope, or raise: a partial listing never ends quietly.

        A store whose feed watches folder by folder calls `entering` before it reads each one.
        """

    @abstractmethod
    async def stat(self, path: str) -> FileInfo | None:
        """None when no regular file has this path."""

    @abstractmethod
    async def is_folder(self, path: str) -> bool: ...

    @abstractmethod
    def read(self, path: str) -> AsyncGenerator[bytes, None]:
        """Stream the content, or raise `FileMissing`."""

    async def read_range(self, path: str, start: int, stop: int | None = None) -> AsyncGenerator[bytes, None]:
        """Stream `content[start:stop]`, where `start` is inside the file. This one reads from the top."""
        position = 0
        async with aclosing(self.read(path)) as chunks:
            async for chunk in chunks:
                if part := chunk[max(0, start - position) : None if stop is None else stop - position]:
                    yield part
                position += len(chunk)
                if stop is not None and position >= stop:
                    return

    @property
    def reads_ranges(self) -> bool:
        """Whether a part of a file costs less than all of it."""
        return type(self).read_range is not Store.read_range

    async def write(
        self, path: str, chunks: AsyncIterable[bytes], *, replace: bool = False, if_version: str | None = None
    ) -> FileInfo:
        """Publish a file whole and durably, creating its folders. A failure leaves nothing under `path`.

        Raises `NameTaken` unless `replace`. `if_version` replaces only that version, or raises
        `VersionChanged`; it is atomic where `traits.claims` is "conditional".
        """
        raise self._read_only(path)

    async def move(
        self,
        source: str,
        target: str,
        *,
        replace: bool = False,
        if_version: str | None = None,
        claim: bool = False,
    ) -> None:
        """Move within this store, creating folders. Raises `FileMissing`, `NameTaken` or `VersionChanged`.

        Where `traits.claims` is "rename", a `claim` never falls back to a copy: two callers could both win.
        """
        raise self._read_only(source)

    async def delete(self, path: str, *, if_version: str | None = None) -> None:
        """A file that is already gone is no error. Raises `VersionChanged`."""
        raise self._read_only(path)

    @property
    def can_delete(self) -> bool:
        return type(self).delete is not Store.delete

    async def close(self) -> None:  # noqa: B027
        """Let go of connections and threads."""

    async def stat_many(self, paths: Sequence[str]) -> Sequence[FileInfo | None]:
        return await self._look_at_each(self.stat, paths)

    @staticmethod
    async def _look_at_each(look: Callable[[str], Awaitable[T]], paths: Sequence[str]) -> Sequence[T]:
        found: list[T] = []
        for start in range(0, len(paths), _PARALLEL_STATS):
            found += await asyncio.gather(*map(look, paths[start : start + _PARALLEL_STATS]))
        return found

    async def inspect(self, paths: Sequence[str], *, probe_writers: bool) -> Sequence[Inspection | None]:
        """Look closely at files that seem ready. None stands for one that is gone."""
        return [Inspection(file) if file else None for file in await self.stat_many(paths)]

    async def resolve(self, path: str) -> str:
        """The store's own spelling of a path that a user typed, such as a relative one."""
        return path

    async def recorded_digest(self, file: FileInfo, algorithm: str) -> str | None:
        """What the store itself has worked out, in hex. It is believed only if it is the expected one."""
        return None

    async def were_copied(self, paths: Sequence[str]) -> Sequence[bool]:
        """Whether each file bears the stamp of a copy tool, which sends a folder's files in any order."""
        return [False] * len(paths)

    async def uploads_under_way(self, folder: str, wanted: Callable[[str], bool]) -> Mapping[str, float]:
        """The `wanted` paths in and below the folder that no listing shows yet, and when each began."""
        return {}

    async def read_link(self, path: str) -> str | None:
        """What a symbolic link holds, on a server that shows links. None for anything else."""
        return None

    async def version_over(self, source: str, target: str) -> str | None:
        """The version that a replacing move would give the target, where that is not the source's own."""
        return None

    async def finish_write(self, path: str) -> None:  # noqa: B027
        """Show others the content that a killed `write` left for our login alone to see."""

    async def is_drop_box(self, folder: str) -> bool:
        """Whether the folder collects each upload. There `write` makes no other file than the one named."""
        return False

    async def claim_problem(self, scratch_folder: str) -> str | None:
        """Why this server cannot keep the promise of `traits.claims`, found by a trial in that folder."""
        return None

    async def require_conditional_writes(self, folder: str) -> None:  # noqa: B027
        """Raise if two writers of one name could both win. May try it out with a file in this folder."""

    async def prune(self, folder: str) -> None:  # noqa: B027
        """Remove the folder and its subfolders, as far as they hold no file. A missing one is no error."""

    def restore(self, folder: str, saved: Mapping[str, Any]) -> None:  # noqa: B027
        """Take back what `checkpoint` gave an earlier watcher of this folder, before the first listing."""

    def checkpoint(self, folder: str, saved: Mapping[str, Any]) -> Mapping[str, Any]:
        """Changes to `saved` for a watcher's ledger to keep; None removes a key. Called every few seconds."""
        return {}

    async def lineage_namespace(self) -> str:
        """What OpenLineage calls this store. A file's name in it is its path."""
        return f"{self.location.scheme}://{self.location.root}"

    async def connection(self) -> Connection:
        """Fetch the Airflow connection afresh."""
        from airflow.sdk import BaseHook
        from airflow.sdk.exceptions import AirflowNotFoundException

        try:
            found: Connection = await compat.ask(BaseHook, "get_connection", self.conn_id or "")
        except AirflowNotFoundException:
            raise AccessDenied(f"The Airflow connection {self.conn_id!r} is not defined.") from None
        except Exception as error:
            raise PassingFault(f"Cannot fetch the connection {self.conn_id!r}: {error}") from error
        self.connection_digest = digest(
            found.host, found.port, found.login, found.password, found.schema, found.extra
        )
        return found

    async def refresh(self) -> None:
        """Disconnect if the Airflow connection has been edited, so that the next call uses the new one."""
        if (before := self.connection_digest) is None:
            return
        try:
            await self.connection()
        except (AccessDenied, PassingFault):
            return  # Airflow reports a secrets backend that is down as a missing connection.
        if before != self.connection_digest:
            await self.close()

    def _read_only(self, path: str) -> StoreError:
        return StoreError(f"Cannot change {self.location.show(path)}: its store is read-only.")
