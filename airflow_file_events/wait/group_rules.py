"""Decides when a wait for groups is over. It ends with whole groups only."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

from airflow_file_events.engine.delivery_tracker import DeliveryTracker
from airflow_file_events.engine.grouping import Group, Grouping, Parcel
from airflow_file_events.engine.tracked import Moment, Tracked
from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.names import printable, quoted
from airflow_file_events.model.reasons import Reasons
from airflow_file_events.model.records import MOST_FILES, FileRecord
from airflow_file_events.selection.selection import Selection
from airflow_file_events.wait.memory import WaitMemory
from airflow_file_events.wait.plan import Ending, Outcome, WaitPlan
from airflow_file_events.wait.rules import Wait

_NAMED = 15


class GroupWait(Wait):
    tracker: DeliveryTracker

    def __init__(self, plan: WaitPlan, selection: Selection, memory: WaitMemory, capacity: int = 0) -> None:
        super().__init__(plan, selection, memory, capacity)
        assert self.tracker.groups
        self._groups: Grouping = self.tracker.groups
        self._overdue_at = math.inf

    def saw(self, files: Sequence[FileInfo], now: Moment, absent_at: float | None) -> None:
        """Every match is tracked, as any may belong to the first group."""
        self.tracker.saw(files, now, absent_at if self.tracker.has_listed else self.memory.checked_at)

    def next_decision(self, listed_at: float) -> float:
        return min(super().next_decision(listed_at), self._overdue_at)

    def may_lack_parts(self, now: Moment, listed_at: float) -> bool:
        return False

    def missing(self) -> list[str]:
        return []

    def decide(self, now: Moment, listed_at: float, reasons: Callable[[], Reasons]) -> Outcome | None:
        plan, tracker, groups = self.plan, self.tracker, self._groups
        if len(tracker.files) > MOST_FILES:
            for group in groups.open:
                if len(group.members) > MOST_FILES:
                    return Outcome(Ending.TOO_MANY, f"{groups.reason(group)}.")
        timed_out = listed_at >= plan.deadline
        self.memory.met_at = met_at = (self.memory.met_at or now.wall) if groups.whole else None
        if met_at:
            if groups.has_unjudged(met_at - now.wall + now.steady):
                return None
            full = sum(len(group.members) for group in groups.whole) >= (plan.max_files or math.inf)
            others = tracker.contents.is_busy or any(each.seen_at <= met_at for each in tracker.unsettled())
            return (
                self._whole(tracker.whole_groups(len(groups.whole)))
                if full or timed_out or not others
                else None
            )
        if timed_out or (listed_at >= plan.closes_at and not tracker.is_settling):
            return self._give_up(list(tracker.files.values()), timed_out, reasons())
        return self._overdue(now)

    def _whole(self, groups: list[Group]) -> Outcome:
        """As many as `max_files` holds, but at least one."""
        parcels, files, limit = list[Parcel](), 0, self.plan.map_limit
        for group in groups:
            if parcels and files + len(group.members) > (self.plan.max_files or math.inf):
                break
            parcels.append(Parcel.of(group))
            files += len(group.members)
        if files > limit:
            which = (
                f"The group {quoted(groups[0].name)} has" if len(parcels) == 1 else "The whole groups have"
            )
            advice = (
                ""
                if len(parcels) == 1
                else " With max_files and only_new, each run takes the next few groups."
            )
            return Outcome(Ending.TOO_MANY, f"{which} {files:,} files, {self.plan.beyond_limit}{advice}")
        lines = [
            f"{len(parcels):,} whole group{'s' * (len(parcels) > 1)} in {printable(self.selection.place)}:"
        ]
        lines += [f"{quoted(each.group.name)}, {len(each.members):,} files" for each in parcels[:20]]
        if rest := groups[len(parcels) :]:
            lines.append(f"max_files leaves {len(rest):,} more, starting with {quoted(rest[0].name)}")
        lines += map(str, self.tracker.group_reasons(_NAMED))
        return Outcome(Ending.ARRIVED, "\n  ".join(lines), describe=partial(self._describe, parcels))

    def _describe(self, parcels: list[Parcel]) -> list[FileRecord]:
        return list(chain.from_iterable(map(self.tracker.records, parcels)))

    def _overdue(self, now: Moment) -> Outcome | None:
        """A pause, in which the sensor raises its alert."""
        limit, self._overdue_at = self.plan.criteria.delivery.incomplete_after, math.inf
        if limit is None or self.tracker.is_settling:
            return None
        untold = [group for group in self._groups.incomplete() if group.name not in self.memory.told]
        if overdue := [group for group in untold if group.since + limit <= now.wall][:_NAMED]:
            return Outcome(Ending.PENDING, overdue=list(map(self._groups.reason, overdue)))
        self._overdue_at = min((group.since + limit for group in untold), default=math.inf)
        return None

    def _shortfall(self, ready: list[Tracked]) -> str:
        return f"with no whole group for {self.selection}."

    def _record(self, tracked: Tracked) -> FileRecord:
        group = next(iter(self._groups.groups_of(tracked.file.path)), None)
        vouchers = self.tracker.vouchers(tracked.file, group)
        return self.selection.record(
            tracked.file, tracked.arrived_at, occasion=tracked.created_at, vouchers=vouchers
        )
