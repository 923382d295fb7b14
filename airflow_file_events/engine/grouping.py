"""Sorts a tracker's files into groups, and says which are whole and what the others lack.

A group has every matching file that is present, whether or not it has been delivered. It is *open* while one
of them has not, and *whole* when it is open and all that was asked for holds. So a file that goes never
starts a delivery, and one that comes or changes brings all its companions again.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, cast

from msgspec import Struct

from airflow_file_events.engine.tracked import UNSETTLED, Moment, Tracked, copies
from airflow_file_events.engine.vouching import Hold
from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.names import printable, quoted
from airflow_file_events.model.ordering import Position
from airflow_file_events.model.reasons import Reason, Why, show_time
from airflow_file_events.model.records import MOST_FILES, storable
from airflow_file_events.selection import patterns
from airflow_file_events.selection.selection import Selection

_NAMED = 5
_NOT_READY = "some of its files are not ready yet"


class _LetGo(Struct, gc=False):
    """A member that the tracker has let go: delivered, skipped, or a leftover."""

    file: FileInfo
    why: Why
    arrived_at: float
    created_at: float | None = None
    identity: str | None = None


class Group:
    """One delivery. Only its `Grouping` changes it."""

    __slots__ = ("blocked", "fresh", "manifest", "members", "name", "patterns", "quiet_since", "since")

    def __init__(self, name: str) -> None:
        self.name = storable(name)
        self.members: dict[str, Tracked] = {}
        self.manifest: Tracked | None = None
        self.fresh: dict[str, Tracked] = {}
        """The files that have yet to be delivered, which may include the manifest."""
        self.blocked: dict[str, Hold] = {}
        """By relative path: the files that hold the group back."""
        self.patterns: Counter[int] | None = None
        self.quiet_since = -math.inf
        self.since = math.inf
        """The wall time at which its first fresh file was seen."""


class Parcel(NamedTuple):
    """A whole group as it was at one moment, on its way to becoming records."""

    group: Group
    members: list[Tracked]
    event: str = "created"

    @classmethod
    def of(cls, group: Group) -> Parcel:
        return cls(group, copies(group.members.values()))


class Grouping:
    """Groups by folder or by fields. The tracker tells it of each change, at a constant cost."""

    def __init__(self, selection: Selection, count_gone: Callable[[Group], int]) -> None:
        """`count_gone` says how many files were delivered under a group's present marker, and have gone."""
        self._selection, self._rule, self._cut = selection, selection.criteria.delivery, len(selection.folder)
        self._count_gone = count_gone
        self.open: dict[Group, None] = {}
        self.whole: dict[Group, Position] = {}
        """Each with its place in delivery order."""
        self._order = selection.ordering()
        self.revision = 0
        self._by_key: dict[str, Group] = {}
        self._of_path: dict[str, Group] = {}
        self._to_judge: dict[Group, None] = {}
        self._timers: list[tuple[float, int, Group]] = []
        self._timed: set[Group] = set()
        self._unconfirmed: set[Group] = set()
        self._looked_at = -math.inf
        self._allowance = 0
        """How many more groups and files this `advance` may work on."""
        self._ranking: dict[Group, tuple[list[Tracked], list[Position]]] = {}
        """Of a large group that is whole: the members yet to be ranked, and the best place so far."""

    @property
    def due(self) -> float:
        """The steady time at which `advance` has work."""
        return 0.0 if self._to_judge else self._timers[0][0] if self._timers else math.inf

    @property
    def needs_listing(self) -> bool:
        """A group seems to have been quiet, and only a fresh listing can show that it has."""
        return bool(self._unconfirmed)

    @property
    def is_waiting(self) -> bool:
        """Whether a group may become whole with no further file."""
        return bool(self._to_judge or self._timed or self._unconfirmed)

    def has_unjudged(self, steady: float) -> bool:
        """Whether a group that has been quiet since that time has yet to get its turn."""
        return any(group.quiet_since <= steady for group in self._to_judge)

    def groups_of(self, path: str) -> list[Group]:
        return [group] if (group := self._of_path.get(path)) else []

    def find(self, name: str) -> Group | None:
        return self._by_key.get(self._selection.spell(name))

    def note(self, tracked: Tracked, quiet_since: float | None) -> None:
        """A tracked file is new, or has another state. Without `quiet_since` it is not fresh."""
        path, markers = tracked.file.path, self._selection.markers
        if tracked.why is Why.EMPTY and markers and markers.is_for_folder:
            self.remove(path)  # Jobs write empty parts, and the marker says that they will stay so.
            return
        self._place(tracked, quiet_since)

    def note_let_go(self, file: FileInfo, why: Why) -> None:
        self._place(cast("Tracked", _LetGo(file, why, min(file.modified_at, file.touched_at))), None)

    def remove(self, path: str) -> None:
        if group := self._of_path.pop(path, None):
            self._leave(group, path)
            group.blocked.pop(path[self._cut :], None)
            if not group.members:
                del self._by_key[self._selection.spell(group.name)]

    def disturb(self, relative: str, steady: float) -> None:
        """A file of this name is on its way under a temporary one, so its group is not quiet."""
        if self._rule.quiet_for and (group := self.find(storable(self._selection.group_name(relative)))):
            group.quiet_since = max(group.quiet_since, steady)
            self._changed(group)

    def was_read(self, path: str) -> None:
        """Something that was asked for has been read from this file."""

    def looked(self, steady: float) -> None:
        """All that was there at this time has been seen."""
        if steady > self._looked_at:
            self._looked_at = steady
            self._to_judge |= dict.fromkeys(self._unconfirmed)
            self._unconfirmed.clear()

    def advance(self, now: Moment, limit: int) -> None:
        while self._timers and self._timers[0][0] <= now.steady:
            self._timed.discard(group := heapq.heappop(self._timers)[2])
            self._to_judge[group] = None
        self._allowance = limit
        while self._to_judge and self._allowance > 0:
            self._judge(self._to_judge.popitem()[0], now)
            self._allowance -= 1

    def incomplete(self) -> Iterator[Group]:
        return (group for group in self.open if group not in self.whole)

    def reason(self, group: Group) -> Reason:
        waits = f"it must be quiet for {self._rule.quiet_for:g} s" if self._rule.quiet_for else _NOT_READY
        return Reason(group.name, Why.INCOMPLETE, detail="; ".join(self._lacks(group)) or waits)

    def _is_intact(self, group: Group) -> bool:
        return not (group.blocked or any(self._shortfalls(group)))

    def _place(self, member: Tracked, quiet_since: float | None) -> None:
        path = member.file.path
        if (group := self._of_path.get(path)) is None:
            name = self._selection.group_name(path[self._cut :])
            group = self.find(storable(name)) or Group(name)
            self._of_path[path] = self._by_key[self._selection.spell(group.name)] = group
        self._join(group, member, quiet_since)
        if hold := self._hold(member):
            group.blocked[path[self._cut :]] = hold
        else:
            group.blocked.pop(path[self._cut :], None)

    def _join(self, group: Group, member: Tracked, quiet_since: float | None) -> None:
        path = member.file.path
        if path not in group.members and member is not group.manifest:
            self._count_patterns(group, path, 1)
        if member is not group.manifest:
            group.members[path] = member
        if quiet_since is None:
            group.fresh.pop(path, None)
        else:
            group.since = min(group.since, member.seen_at) if group.fresh else member.seen_at
            group.fresh[path], group.quiet_since = member, max(group.quiet_since, quiet_since)
        self._changed(group)

    def _leave(self, group: Group, path: str) -> None:
        if group.members.pop(path, None):
            self._count_patterns(group, path, -1)
        group.fresh.pop(path, None)
        self._changed(group)

    def _count_patterns(self, group: Group, path: str, step: int) -> None:
        if self._rule.require_each:
            group.patterns = group.patterns or Counter()
            for position in self._selection.matcher.patterns_matching(path[self._cut :]):
                group.patterns[position] += step

    def _changed(self, group: Group) -> None:
        self.revision += 1
        self.whole.pop(group, None)
        self._ranking.pop(group, None)
        if group.fresh:
            self.open[group] = self._to_judge[group] = None
        else:
            self.open.pop(group, None)

    def _hold(self, member: Tracked) -> Hold | None:
        if member.why is Why.TOO_EARLY:
            return Hold(member.why, show_time(member.file.modified_at))
        if member.why is Why.READY or isinstance(member, _LetGo):
            return None
        return Hold(member.why, member.detail)

    def _judge(self, group: Group, now: Moment) -> None:
        if not group.fresh or not self._is_intact(group) or self._count_gone(group):
            return
        quiet_at = group.quiet_since + self._rule.quiet_for if self._rule.quiet_for else -math.inf
        if quiet_at <= self._looked_at:
            self._rank(group)
        elif quiet_at <= now.steady:
            self._unconfirmed.add(group)
        elif group not in self._timed:
            self._timed.add(group)
            heapq.heappush(self._timers, (quiet_at, id(group), group))

    def _rank(self, group: Group) -> None:
        """Gives a whole group its place, over several turns if it is large. It arrives with its last file."""
        pick = max if self._selection.criteria.order_by in ("arrival", "modified") else min
        begun = self._ranking.pop(group, None)
        rest, places = begun or (list(group.members.values()), [])
        some = [rest.pop() for _ in range(min(len(rest), max(1, self._allowance)))]
        self._allowance -= len(some) - 1
        place = pick([*places, *(self._order(each.file, each.arrived_at) for each in some)])
        if rest:
            self._ranking[group], self._to_judge[group] = (rest, [place]), None
        else:
            self.whole[group] = place
            self.revision += 1

    def _shortfalls(self, group: Group) -> Iterator[str]:
        rule, count = self._rule, len(group.members)
        if count > MOST_FILES:
            yield f"it has more than the limit of {MOST_FILES:,} files"
        if rule.require_each:
            include, found = self._selection.matcher.include, group.patterns or Counter()
            if missing := [
                printable(patterns.show(spec)) for at, spec in enumerate(include) if not found[at]
            ]:
                yield f"it has no file for {_some(missing, len(missing))}"
        if count < rule.min_files > 1:
            yield f"it has {count:,} of {rule.min_files:,} files"

    def _lacks(self, group: Group) -> Iterator[str]:
        yield from self._shortfalls(group)
        # Of a huge group, a sample. Files that only need time are not named, as that changes each second.
        sample = list(islice(group.blocked.items(), 1000))
        stuck = [(name, hold) for name, hold in sample if hold.why not in UNSETTLED]
        if markers := {hold.detail: None for _, hold in stuck if hold.why is Why.NO_MARKER}:
            yield f"it has no marker {_some(list(markers), len(markers))}"
        if missing := [quoted(name) for name, hold in stuck if hold.why is Why.MISSING]:
            yield f"it lacks {_some(missing, len(missing), len(sample) < len(group.blocked))}"
        others = [(name, hold) for name, hold in stuck if hold.why not in (Why.NO_MARKER, Why.MISSING)]
        for name, hold in others[:2]:
            member = group.members.get(self._selection.folder + name)
            yield str(Reason(name, hold.why, member.file.size if member else None, hold.detail))
        if len(others) > 2:
            yield "more of its files are held back"
        if len(stuck) < len(sample):
            yield _NOT_READY
        if not group.blocked and (gone := self._count_gone(group)):
            yield f"{gone:,} of the files that were delivered under its marker have gone"


def _some(names: list[str], count: int, at_least: bool = False) -> str:
    more = f" and {'at least ' * at_least}{count - _NAMED:,} more" if count > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more
