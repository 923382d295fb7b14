"""The tracker for deliveries that must prove themselves: by a checksum file, or as a whole group."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from airflow_file_events.engine.candidates import SAMPLE_SIZE, Candidate
from airflow_file_events.engine.contents import Content, Contents, Read
from airflow_file_events.engine.grouping import Group, Grouping, Parcel
from airflow_file_events.engine.manifest_grouping import ManifestGrouping
from airflow_file_events.engine.mount_guard import Listing
from airflow_file_events.engine.sidecars import Sidecars
from airflow_file_events.engine.tracked import Clocks, Memory, Moment, Tracked
from airflow_file_events.engine.tracker import Tracker
from airflow_file_events.engine.vouching import Hold, Sighting
from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.names import quoted
from airflow_file_events.model.reasons import Reason, Reasons, Why
from airflow_file_events.model.records import FileRecord, make_companion
from airflow_file_events.model.working_names import Use, has_use, real_names
from airflow_file_events.schedule.window import Window
from airflow_file_events.selection.checksums import Checksum
from airflow_file_events.selection.selection import Selection

# A file that has been seen to grow is not read again at each write.
_STILL_BEFORE_READING = 2.0
_LET_GO = (
    *(Why.TOO_EARLY, Why.DELIVERED, Why.SKIPPED, Why.BASELINE),
    *(Why.NOT_SELECTED, Why.DUPLICATE, Why.LEDGER_DAMAGED),
)


def make_tracker(
    selection: Selection, memory: Memory, window: Window | None = None, *, earlier: Clocks | None = None
) -> Tracker:
    rule = selection.criteria.delivery
    kind = DeliveryTracker if rule.has_groups or rule.checksum_file else Tracker
    return kind(selection, memory, window, earlier=earlier)


class DeliveryTracker(Tracker):
    """With groups, `ready` has the files that are whole by themselves, and owners take `whole_groups`."""

    def __init__(self, selection: Selection, *others: Any, earlier: Clocks | None = None) -> None:
        super().__init__(selection, *others, earlier=earlier)
        self.contents, self.notes = Contents(), self._memory.notes()
        self._sidecars = selection.sidecars and Sidecars(selection.sidecars, selection.folder, self.contents)
        self._checksums: dict[str, Checksum] = {}
        self._skipped: dict[str, FileInfo] = {}
        self.skipped_and_ready: dict[str, Tracked] = {}
        """No group will bring these, so the owner must pass them over."""
        self.groups: Grouping | None = None
        if selection.criteria.delivery.manifest:
            self.groups = ManifestGrouping(selection, lambda _: 0, self.contents)
        elif selection.criteria.delivery.group_by:
            self.groups = Grouping(selection, self._count_gone)
        self._candidates.on_change = self._changed

    @property
    def revision(self) -> int:
        return super().revision + (self.groups.revision if self.groups else 0)

    @property
    def needs_listing(self) -> bool:
        return super().needs_listing or (self.groups is not None and self.groups.needs_listing)

    @property
    def is_settling(self) -> bool:
        return (
            super().is_settling
            or self.contents.is_busy
            or (self.groups is not None and self.groups.is_waiting)
        )

    def next_due(self) -> float:
        due = min(super().next_due(), self.contents.due)
        return min(due, self.groups.due) if self.groups else due

    def saw(self, files: Iterable[FileInfo], now: Moment, absent_at: float | None) -> None:
        if self._sidecars and (rule := self.selection.sidecars):
            others = []
            for file in files:
                if rule.is_marker(file.path[self._cut :]):
                    self._sidecars.saw(file)
                    self._review(self._sidecars.waiting_for(file.path), now)
                else:
                    others.append(file)
            files = others
        super().saw(files, now, absent_at)

    def lost(self, paths: Iterable[str], now: Moment, listing: Listing | None = None) -> None:
        super().lost(paths := list(paths), now, listing)
        for path in paths:
            self.contents.forget(path)
            self.notes.forget(path)
            self._checksums.pop(path, None)
            if self.groups:
                self.groups.remove(path)
            if self._sidecars:
                self._sidecars.lost(path)
                self._review(self._sidecars.waiting_for(path), now)

    def looked(self, wall: float, now: Moment) -> None:
        super().looked(wall, now)
        if self.groups:
            self.groups.looked(wall - now.wall + now.steady)

    def advance(self, now: Moment, limit: int = 1000) -> None:
        super().advance(now, limit)
        self.contents.advance(now.steady)
        if self.groups:
            self.groups.advance(now, limit)

    def was_read(self, read: Read, content: Content, now: Moment) -> None:
        path = read.file.path
        if not self.contents.put(read, content):
            return
        if self._sidecars:
            self._review([path, *self._sidecars.waiting_for(path)], now)
        if self.groups:
            self.groups.was_read(path)

    def pass_over(self, file: FileInfo, why: Why, detail: str = "") -> None:
        if self.groups and why in _LET_GO:
            self.groups.note_let_go(file, why)
            self._candidates.on_change = None  # It stays in its group.
            self._skipped.pop(file.path, None)
            self.skipped_and_ready.pop(file.path, None)
        super().pass_over(file, why, detail)
        self._candidates.on_change = self._changed
        if self._sidecars and why in _LET_GO:
            self._unfollow(file.path)

    def skip(self, file: FileInfo, now: Moment) -> None:
        """A baseline has this version. It is followed in case it grows, but is neither fresh nor read."""
        self._skipped[file.path] = file
        if self._sidecars and (sidecar := self._sidecars.of(file.path)):
            self.contents.forget(sidecar.path)
        self._review([file.path], now)

    def whole_groups(self, limit: int) -> list[Group]:
        """The first in delivery order. A group stays whole until its fresh files are passed over."""
        whole = self.groups.whole if self.groups else {}
        return heapq.nsmallest(limit, whole, key=whole.__getitem__)

    def records(self, parcel: Parcel, event_id: object = None) -> list[FileRecord]:
        """Changes nothing, so a thread may call it. An event's records have `identity`, for the hand-over."""
        records = []
        for each in sorted(parcel.members, key=self.order):
            occasion, vouchers = (
                (event_id or each.created_at, parcel.group.name),
                self.vouchers(each.file, parcel.group),
            )
            if event_id and each.identity:
                vouchers["identity"] = each.identity
            records.append(
                self.selection.record(each.file, each.arrived_at, parcel.event, None, occasion, vouchers)
            )
        return records

    def note_delivery(self, group: Group) -> None:
        if marker := self._marker_of(group):
            self.notes.put(marker, f"group {group.name}", str(len(group.members)))

    def vouchers(self, file: FileInfo, group: Group | None = None) -> dict[str, Any]:
        found, folder = super().vouchers(file), self.selection.folder
        companions, checksum = found.get("companions", []), self._checksums.get(file.path)
        if self._sidecars and (sidecar := self._sidecars.of(file.path)):
            companions.append(make_companion("checksum_file", folder, sidecar))
        if group and group.manifest and isinstance(self.groups, ManifestGrouping):
            companions.append(make_companion("manifest", folder, group.manifest.file))
            checksum = self.groups.checksum(group, file.path)
        found = {
            "group": group and group.name,
            "checksum": checksum and str(checksum),
            "companions": companions,
        }
        return {key: value for key, value in found.items() if value}

    def reasons(self, now: Moment, others: Sequence[str] = ()) -> Reasons:
        found = super().reasons(now, others)
        if (groups := self.groups) is None:
            return found
        whole = min(sum(len(group.fresh) for group in groups.whole), len(self.ready))
        found.counts[Why.READY], found.counts[Why.GROUPED] = whole, len(self.ready) - whole
        found.counts[Why.INCOMPLETE] = len(groups.open) - len(groups.whole)
        found.sample = [*map(self.in_view_of_groups, found.sample), *self.group_reasons(SAMPLE_SIZE)]
        found.sort()
        return found

    def group_reasons(self, limit: int | None = None) -> Iterator[Reason]:
        if self.groups:
            yield from map(self.groups.reason, islice(self.groups.incomplete(), limit))

    def in_view_of_groups(self, reason: Reason) -> Reason:
        """A file that is ready by itself may wait for others."""
        if self.groups is None or reason.why is not Why.READY:
            return reason
        groups = self.groups.groups_of(self.selection.folder + reason.name)
        if any(group in self.groups.whole for group in groups):
            return reason
        awaited = f"the rest of {quoted(groups[0].name)}" if groups else "a manifest that names it"
        if groups and groups[0].name == reason.name:
            if (hold := groups[0].blocked.get(reason.name)) and hold.why is Why.BAD_MANIFEST:
                return Reason(reason.name, hold.why, reason.size, hold.detail)
            awaited = "the files that it names"
        return Reason(reason.name, Why.GROUPED, reason.size, awaited)

    def _changed(self, path: str) -> None:
        candidate = self._candidates.by_path.get(path)
        if self._skipped and not (candidate and self._is_skipped(candidate)):
            self._skipped.pop(path, None)
        self.skipped_and_ready.pop(path, None)
        if self.groups and candidate:
            self.groups.note(candidate, None if path in self._skipped else candidate.quiet_since)
            if path in self._skipped and candidate.why is Why.READY:
                self.skipped_and_ready[path] = candidate
        elif self.groups:
            self.groups.remove(path)
        if self._sidecars and candidate:
            self._sidecars.follow(path)
        elif self._sidecars:
            self._unfollow(path)

    def _unfollow(self, path: str) -> None:
        assert self._sidecars
        self._sidecars.unfollow(path)
        if not self.groups:  # A group may be delivered again, with this file in it.
            self._checksums.pop(path, None)
            self.contents.forget(path)

    def _review(self, paths: Iterable[str], now: Moment) -> None:
        for path in list(paths):
            if candidate := self._candidates.by_path.get(path):
                self._evaluate(candidate, now)

    def _set_aside(self, file: FileInfo, why: Why, seen: Sighting | None, now: Moment) -> None:
        if self.groups:
            self.groups.note_let_go(file, why)
        super()._set_aside(file, why, seen, now)

    def _settle_time(self, candidate: Candidate) -> float:
        usual = super()._settle_time(candidate)
        if self._sidecars and self._sidecars.of(candidate.file.path) and not self._is_skipped(candidate):
            return min(usual, _STILL_BEFORE_READING) if candidate.grew else 0.0
        return usual

    def _saw_working(self, file: FileInfo, now: Moment, absent_at: float | None) -> None:
        super()._saw_working(file, now, absent_at)
        relative = file.path[self._cut :]
        if self.groups and self._has_listed and has_use(relative, Use.TEMPORARY):
            for name in filter(self.selection.matcher.matches, real_names(relative)):
                self.groups.disturb(name, now.steady)

    def _obstacle(self, candidate: Candidate, is_final: bool = False) -> Hold | None:
        hold, path = super()._obstacle(candidate, is_final), candidate.file.path
        if hold or not self._sidecars:
            return hold
        # `is_final` is for a baseline, which takes a file unread.
        if (hold := self._sidecars.absence(path)) or is_final or self._is_skipped(candidate):
            return hold
        if isinstance(verdict := self._sidecars.verify(candidate.file), Hold):
            return verdict
        self._checksums[path] = verdict
        return None

    def _is_skipped(self, candidate: Candidate) -> bool:
        return self._skipped.get(candidate.file.path) == candidate.file

    def _marker_of(self, group: Group) -> FileInfo | None:
        return self._markers.marker_of(next(iter(group.members))) if self._markers and group.members else None

    def _count_gone(self, group: Group) -> int:
        marker = self._marker_of(group)
        if not (delivered := marker and self.notes.get(marker, f"group {group.name}")):
            return 0
        return max(0, int(delivered) - sum(map(self._memory.remembers, group.members)))
