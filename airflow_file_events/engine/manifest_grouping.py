"""Groups in which each manifest is a delivery of the files that it names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import islice

from airflow_file_events.engine.contents import MANIFEST, Contents, Fault, Read
from airflow_file_events.engine.grouping import Group, Grouping
from airflow_file_events.engine.sidecars import compare
from airflow_file_events.engine.tracked import Moment, Tracked
from airflow_file_events.engine.vouching import Hold
from airflow_file_events.model.names import fold, quoted
from airflow_file_events.model.reasons import Why
from airflow_file_events.selection.checksums import Checksum
from airflow_file_events.selection.manifests import Entry
from airflow_file_events.selection.selection import Selection

NO_MANIFEST = "files that no manifest names"
_COMPARED = 200


class _Listed(Group):
    __slots__ = ("entries", "unchecked", "unlinked")

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.entries: dict[str, Entry] | None = None
        """By the spelling of their names. None until the manifest has been read."""
        self.unlinked: list[Entry] = []
        self.unchecked: set[str] = set()
        """Files are read only for a group that is open, so an old delivery costs nothing."""


class ManifestGrouping(Grouping):
    """A file may be in several groups. One that is in none waits in a group that is never whole."""

    def __init__(self, selection: Selection, count_gone: Callable[[Group], int], contents: Contents) -> None:
        super().__init__(selection, count_gone)
        self._contents = contents
        self._manifests: dict[str, _Listed] = {}
        self._unread: set[_Listed] = set()
        """Those of earlier deliveries. They matter only once a file has come that no other names."""
        self._files: dict[str, tuple[Tracked, float | None]] = {}
        self._named_by: dict[str, list[_Listed]] = {}
        self._unnamed = Group(NO_MANIFEST)

    def groups_of(self, path: str) -> list[Group]:
        own = self._manifests.get(path)
        return [own] if own else list(self._named_by.get(self._key(path), ()))

    def find(self, name: str) -> Group | None:
        return self._manifests.get(self._selection.folder + name)

    def checksum(self, group: Group, path: str) -> Checksum | None:
        entry = isinstance(group, _Listed) and (group.entries or {}).get(self._key(path))
        return entry.checksum if entry else None

    def note(self, tracked: Tracked, quiet_since: float | None) -> None:
        self._place(tracked, quiet_since)

    def remove(self, path: str) -> None:
        if group := self._manifests.pop(path, None):
            self._unread.discard(group)
            self._unlink(group)
            self._leave(group, path)
            group.manifest = None
        elif (found := self._files.get(key := self._key(path))) and found[0].file.path == path:
            del self._files[key]
            self._leave(self._unnamed, path)
            for group in self._named_by.get(key, ()):
                group.unchecked.add(key)
                self._leave(group, path)

    def was_read(self, path: str) -> None:
        if group := self._manifests.get(path):
            self._to_judge[group] = None
        for group in self._named_by.get(key := self._key(path), ()):
            group.unchecked.add(key)
            self._changed(group)

    def _is_intact(self, group: Group) -> bool:
        is_read = isinstance(group, _Listed) and group.entries is not None and not group.unlinked
        return is_read and super()._is_intact(group)

    def _place(self, member: Tracked, quiet_since: float | None) -> None:
        path = member.file.path
        if self._selection.is_manifest(path):
            group = self._manifests.setdefault(path, _Listed(path[self._cut :]))
            if group.manifest and group.entries is not None and self._has_changed(group, member):
                self._unlink(group)
            group.manifest = member
            self._join(group, member, quiet_since)
            if group.entries is None and path not in group.fresh:
                self._unread.add(group)
                if self._unnamed.fresh:
                    self._to_judge[self._unnamed] = None
            return
        self._files[key := self._key(path)] = member, quiet_since
        for group in self._named_by.get(key, ()):
            group.unchecked.add(key)
            self._join(group, member, quiet_since)
        if key not in self._named_by:
            self._join(self._unnamed, member, quiet_since)

    def _has_changed(self, group: _Listed, manifest: Tracked) -> bool:
        """The tracker changes a file in place, but one that has changed is never ready."""
        return bool(self._hold(manifest)) or group.manifest is None or group.manifest.file != manifest.file

    def _judge(self, group: Group, now: Moment) -> None:
        if not isinstance(group, _Listed):
            self._to_judge |= dict.fromkeys(self._unread if group.fresh else ())
            self._unread -= self._to_judge.keys()
            return
        if group.manifest is None or (group in self._unread and not group.fresh):
            return
        self._unread.discard(group)
        self.revision += 1
        if group.entries is None:
            self._read(group, group.manifest)
        while self._allowance > 0 and (group.unlinked or (group.fresh and group.unchecked)):
            self._allowance -= 1
            if group.unlinked:
                self._link(group, group.unlinked.pop())
            else:
                self._check(group, group.unchecked.pop())
        if group.unlinked or (group.fresh and group.unchecked):
            self._to_judge[group] = None
        else:
            super()._judge(group, now)

    def _read(self, group: _Listed, manifest: Tracked) -> None:
        name = manifest.file.path[self._cut :]
        # Even a leftover is read, to tell which files it holds back.
        hold = self._hold(manifest)
        is_whole = hold is None or hold.why is Why.TOO_EARLY
        content = self._contents.get(Read(manifest.file, MANIFEST)) if is_whole else None
        if isinstance(content, list):
            group.entries, group.unlinked = {}, content[::-1]
        elif isinstance(content, Fault):
            hold = Hold(Why.BAD_MANIFEST, content.cause)
        group.blocked = {name: hold or Hold(Why.VERIFYING)} if hold or group.entries is None else {}

    def _link(self, group: _Listed, entry: Entry) -> None:
        path, key = self._selection.folder + entry.name, self._selection.spell(entry.name)
        assert group.entries is not None
        if key in group.entries or self._selection.is_marker(path) or self._selection.is_manifest(path):
            return
        group.entries[key] = entry
        group.unchecked.add(key)
        self._named_by.setdefault(key, []).append(group)
        if found := self._files.get(key):
            self._leave(self._unnamed, found[0].file.path)
            self._join(group, *found)

    def _unlink(self, group: _Listed) -> None:
        for key in group.entries or ():
            self._named_by[key].remove(group)
            if not self._named_by[key]:
                del self._named_by[key]
                if found := self._files.get(key):
                    self._join(self._unnamed, *found)
        group.members, group.fresh, group.blocked, group.patterns = {}, {}, {}, None
        group.entries, group.unlinked, group.unchecked = None, [], set()
        group.quiet_since = -math.inf

    def _check(self, group: _Listed, key: str) -> None:
        assert group.entries is not None
        entry = group.entries[key]
        if hold := self._disagreement(group, entry, self._files[key][0] if key in self._files else None):
            group.blocked[entry.name] = hold
        else:
            group.blocked.pop(entry.name, None)

    def _disagreement(self, group: Group, entry: Entry, member: Tracked | None) -> Hold | None:
        if member is None:
            is_wanted = self._selection.matcher.matches(entry.name)
            return Hold(Why.MISSING if is_wanted else Why.NO_MATCH)
        if hold := self._hold(member):
            return hold
        file, source = member.file, quoted(group.name)
        if entry.size is not None and entry.size != file.size:
            return Hold(Why.WRONG_SIZE, f"it has {file.size:,} bytes, but {source} says {entry.size:,}")
        if entry.checksum:
            return compare(self._contents, file, entry.checksum, source)
        is_vouched_for = file.size or entry.size == 0 or self._selection.criteria.allow_empty
        return None if is_vouched_for else Hold(Why.EMPTY)

    def _shortfalls(self, group: Group) -> Iterator[str]:
        if group is self._unnamed:
            yield f"no manifest names {quoted(next(iter(group.fresh), '')[self._cut :])}"
        elif isinstance(group, _Listed) and group.entries is not None and not group.unlinked:
            yield from () if group.entries else ["it names no data file"]
            yield from super()._shortfalls(group)

    def _lacks(self, group: Group) -> Iterator[str]:
        yield from super()._lacks(group)
        # A list that was made on Windows need not have the names' true letter case.
        held = islice(group.blocked.items(), _COMPARED)
        missing = {fold(name) for name, hold in held if hold.why is Why.MISSING}
        others = (path[self._cut :] for path in islice(reversed(self._unnamed.fresh), _COMPARED))
        if missing and (near := next((name for name in others if fold(name) in missing), None)):
            yield f"{quoted(near)} differs only in letter case (see ignore_case)"

    def _key(self, path: str) -> str:
        return self._selection.spell(path[self._cut :])
