"""Windows shares and Samba. A path starts with its share: `/share/folder/a.csv`."""

from __future__ import annotations

import asyncio
import math
import re
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from airflow_file_events.model.errors import (
    AccessDenied,
    FileMissing,
    FolderMissing,
    NameTaken,
    PassingFault,
    StoreError,
    invalid,
)
from airflow_file_events.model.files import FileInfo, Inspection, Traits
from airflow_file_events.model.formats import format_of
from airflow_file_events.model.reasons import SUBSTITUTED
from airflow_file_events.stores.file_server import login as share_login
from airflow_file_events.stores.file_server.store import Entries, ShareStore, tidy
from airflow_file_events.stores.smb import status as smb_status
from airflow_file_events.stores.smb.link import THREADS, Facts, Handle, Look, SmbLink, name_in_share, seconds
from airflow_file_events.stores.smb.probes import probe
from airflow_file_events.stores.smb.renaming import rename
from airflow_file_events.stores.smb.status import InUse

if TYPE_CHECKING:
    from airflow.sdk import Connection

T = TypeVar("T")

_CHUNK_SIZE = 1 << 20
_AUTH_PROTOCOLS = ("negotiate", "ntlm", "kerberos")
# A backslash would lead into another folder, and a colon into a hidden stream of another file.
_FORBIDDEN = re.compile(r'[\\:*?"<>|\x00-\x1f\ud800-\udfff]')
# What Samba lists for a name that Windows forbids: its first character, a hash and its extension.
_SUBSTITUTED = re.compile(r"[A-Z0-9_-][A-Z0-9]{5}~[A-Z0-9](\.[A-Z0-9_-]{1,3})?")
# Smaller batches would spend a tenth on switching threads.
_PROBES_IN_A_TURN, _PROBED_AT_ONCE = 8, 32
# Rival claims, probes and virus scanners hold a file for a moment.
_PAUSES_WHILE_IN_USE = (0.005, 0.02, 0.05, 0.1, 0.3, 0.5, 1.0)


class SmbStore(ShareStore[SmbLink]):
    traits = Traits(claims="rename", ignores_case=True)
    default_conn_id = "samba_default"
    default_port = 445
    parallel_calls = THREADS

    async def lineage_namespace(self) -> str:
        """Airflow has no name for a share, so this is OpenLineage's for a remote file system."""
        return f"file://{self._address(await self.connection())[0]}"

    async def resolve(self, path: str) -> str:
        return tidy(re.sub(r"[\\/]+", "/", path))

    async def stat(self, path: str) -> FileInfo | None:
        folder, _, name = path.rpartition("/")
        if not folder or not name or _FORBIDDEN.search(path):
            return None
        try:
            facts = await self._call(SmbLink.find, folder, name)
        except FileMissing:
            return None
        if facts is None or facts.is_protected:
            return None
        return await self._current(path) if facts.is_link and not facts.is_folder else _describe(path, facts)

    async def inspect(self, paths: Sequence[str], *, probe_writers: bool) -> Sequence[Inspection | None]:
        probed = await self._probe_many(paths) if probe_writers and len(paths) > _PROBES_IN_A_TURN else {}
        return await self._for_each(lambda path: self._inspect(path, probe_writers, probed.get(path)), paths)

    async def is_folder(self, path: str) -> bool:
        with suppress(FolderMissing):
            found = await self.look(path)
            return found is not None and found.facts.is_folder
        return False

    def read(self, path: str) -> AsyncGenerator[bytes, None]:
        return self.read_range(path, 0)

    async def read_range(self, path: str, start: int, stop: int | None = None) -> AsyncGenerator[bytes, None]:
        async with self._opened(SmbLink.open_file, path, False) as (link, file):
            left = (file.facts.size if stop is None else min(stop, file.facts.size)) - file.seek(start)
            buffer = memoryview(bytearray(max(0, min(_CHUNK_SIZE, left))))
            while left > 0:
                async with link.large_turns, self.asking(path, link):
                    size = await link.run(file.readinto, buffer[:left])
                if not size:
                    return
                left -= size
                yield bytes(buffer[:size])

    async def look(self, path: str, deny_writers: bool = False) -> Look | None:
        if _FORBIDDEN.search(path) or not path:
            return None
        with suppress(FileMissing):
            return await self._call(SmbLink.look, path, deny_writers)
        return None

    async def _log_in(self, connection: Connection, host: str, port: int) -> SmbLink:
        extra = connection.extra_dejson
        older = extra.get("auth") if extra.get("auth") in _AUTH_PROTOCOLS else None
        if (protocol := extra.get("auth_protocol") or older or "negotiate") not in _AUTH_PROTOCOLS:
            known = ", ".join(_AUTH_PROTOCOLS)
            raise AccessDenied(
                f"The connection {self.conn_id!r} has auth_protocol={protocol!r}. Known: {known}."
            )
        link = SmbLink(host, port, connection.login or None, connection.password or None, protocol)
        try:
            await link.run(link.connect, share_login.TIME_OUT)
        except BaseException:
            await link.close()
            raise
        return link

    def _explain(self, error: Exception) -> tuple[type[StoreError], str] | None:
        return smb_status.explain(error)

    async def _scan(self, folder: str) -> AsyncGenerator[Entries, None]:
        async with self._opened(SmbLink.open_folder, folder) as (link, handle):
            file_id, is_blank = handle.facts.file_id, True
            identity = file_id and (handle.fd.tree_connect.share_name, handle.volume, file_id)
            while True:
                async with self.asking(folder, link):
                    batch = await link.run(link.entries, handle)
                if not batch:
                    break
                entries, links = Entries(identity=identity), []
                for name, facts in batch:
                    if name in (".", ".."):
                        continue
                    path, is_blank = folder + name + "/" * facts.is_folder, False
                    if "~" in name and _SUBSTITUTED.fullmatch(name):
                        entries.ignored[path] = SUBSTITUTED
                    if _FORBIDDEN.search(name) or "/" in name:
                        entries.ignored[path] = "listed under a name that SMB cannot open"
                    elif facts.is_protected:
                        entries.ignored[path] = "marked Hidden and System"
                    elif facts.is_folder:  # Also a DFS link, a mounted volume or a junction.
                        entries.folders.append(path)
                    elif facts.is_link:
                        links.append(path)
                    elif file := _describe(path, facts):
                        entries.files.append(file)
                await asyncio.gather(*(self._follow_link(path, entries) for path in links))
                yield entries
        if is_blank:
            # Samba lists nothing in a folder that may be read but not entered. An open inside it is refused.
            await self.look(folder + ".absent")

    async def _follow_link(self, path: str, entries: Entries) -> None:
        try:
            if file := await self._current(path):
                entries.files.append(file)
            else:
                entries.ignored[path] = "a broken link"
        except StoreError as error:
            if share_login.ends_login(error):
                raise
            entries.skipped[path] = str(error)

    async def _current(self, path: str) -> FileInfo | None:
        found = await self.look(path)
        return _describe(path, found.facts if found else None)

    async def _probe_many(self, paths: Sequence[str]) -> dict[str, Look]:
        """Those of the files that are readable and have no writer, or fewer."""
        first, found = paths[0], dict[str, Look]()
        top = first[: first.find("/", 1) + 1]
        paths = [path for path in paths if path.startswith(top) and not _FORBIDDEN.search(path)]

        async def probe_from(start: int) -> None:
            some = paths[start : start + _PROBED_AT_ONCE]
            async with link.several_turns(math.ceil(len(some) / _PROBES_IN_A_TURN)), self.asking(first, link):
                facts = await link.run(probe, share, list(map(name_in_share, some)))
            found.update((path, Look(each, True)) for path, each in zip(some, facts, strict=True) if each)

        link = await self.link()
        try:
            usual = await self.look(first)
            share = await self._call(SmbLink.plain_share, first, link=link)
        except (AccessDenied, InUse):
            return {}
        if usual and share:
            await self._for_each(probe_from, range(0, len(paths), _PROBED_AT_ONCE))
        # A file must have one identity, so the server must give the same id either way.
        return found if usual and found.get(first) == usual else {}

    async def _inspect(self, path: str, probe_writers: bool, found: Look | None) -> Inspection | None:
        writer_open = False if probe_writers else None
        try:
            try:
                found = found or await self.look(path, probe_writers)
            except InUse:
                found, writer_open = await self.look(path), True
        except AccessDenied:
            listed = await self.stat(path)
            return Inspection(listed, readable=False) if listed else None
        if found is None or (file := _describe(path, found.facts)) is None:
            return None
        cut = None
        if probe_writers and found.readable and not writer_open and format_of(path):
            with suppress(FileMissing, InUse):
                cut = await self._call(SmbLink.cut_short, path)
        created_at, identity = seconds(found.facts.created), found.facts.identity
        return Inspection(file, found.readable, writer_open, created_at, identity, cut_short=cut)

    async def _upload(self, path: str, chunks: AsyncIterable[bytes]) -> None:
        async with self._opened(SmbLink.open_file, path, True) as (link, file):
            async for chunk in chunks:
                rest = memoryview(chunk)
                while rest:
                    async with link.large_turns, self.asking(path, link):
                        rest = rest[await link.run(file.write, rest[:_CHUNK_SIZE]) :]
            async with self.asking(path, link):
                await link.run(file.flush)
                await link.run(file.close)

    async def _rename(self, source: str, target: str, replace: bool) -> None:
        self._require_legal(target)
        try:
            await self._patiently(rename, source, target, replace)
        except NameTaken as error:
            raise NameTaken(f"The name is taken: {self.location.show(target)}") from error

    async def _make_folder(self, folder: str) -> None:
        await self._call(SmbLink.make_folder, folder)

    async def _remove(self, path: str) -> None:
        await self._patiently(SmbLink.remove, path)

    async def _remove_folder(self, folder: str) -> None:
        await self._call(SmbLink.remove, folder)

    async def _call(self, method: Callable[..., T], path: str, *args: Any, link: SmbLink | None = None) -> T:
        self._require_legal(path)
        async with self.asking(path, link) as link:
            return await link.run(method, link, path, *args)

    async def _patiently(
        self, method: Callable[..., T], path: str, *args: Any, link: SmbLink | None = None
    ) -> T:
        for pause in _PAUSES_WHILE_IN_USE:
            with suppress(InUse):
                return await self._call(method, path, *args, link=link)
            await asyncio.sleep(pause)
        try:
            return await self._call(method, path, *args, link=link)
        except InUse as error:
            raise PassingFault(str(error)) from error

    @asynccontextmanager
    async def _opened(
        self, method: Callable[..., Handle], path: str, *args: Any
    ) -> AsyncIterator[tuple[SmbLink, Handle]]:
        link = await self.link()
        opening = asyncio.create_task(self._patiently(method, path, *args, link=link))
        try:
            # A caller that is cancelled now must not leave the file open on the server.
            yield link, await asyncio.shield(opening)
        finally:
            closing = asyncio.create_task(self._close_handle(link, path, opening))
            if opening.done():
                await asyncio.shield(closing)

    async def _close_handle(self, link: SmbLink, path: str, opening: asyncio.Task[Handle]) -> None:
        with suppress(Exception):
            handle = await opening
            async with self.asking(path, link):
                await link.run(handle.close)

    def _require_legal(self, path: str) -> None:
        if not path.strip("/"):
            raise invalid("path", self.location.uri(path), "names no share, as in 'smb:///share/folder'.")
        if forbidden := _FORBIDDEN.search(path):
            raise StoreError(f"SMB does not allow {forbidden[0]!r} in a name: {self.location.show(path)!r}")


def _describe(path: str, facts: Facts | None) -> FileInfo | None:
    if facts is None or facts.is_folder:
        return None
    return FileInfo(
        path, facts.size, seconds(facts.written), seconds(facts.changed) if facts.changed else None
    )
