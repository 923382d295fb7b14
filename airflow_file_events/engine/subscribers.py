"""Hands a folder's changes to the subscribers that they may concern, without asking each about each file."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter
from typing import Protocol

from airflow_file_events.engine import clock
from airflow_file_events.engine.mount_guard import Listing
from airflow_file_events.engine.tracker import Tracker
from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.names import fold
from airflow_file_events.model.scope import Scope
from airflow_file_events.model.working_names import JOB_MARKERS

_EVERYTHING = frozenset([""])
# With more, a subscriber's own matcher is the quicker test.
_MOST_NEEDLES = 32
_GONE_PER_TURN = 500


class Subscriber(Protocol):
    tracker: Tracker
    expected: Collection[str]
    """Paths that it already holds in memory."""

    def saw(self, files: Sequence[FileInfo], absent_at: float | None) -> None: ...

    def first_listing_ended(self, listing: Listing) -> None: ...

    def is_busy_with(self, path: str) -> bool: ...

    def wake(self) -> None: ...


class Subscribers:
    """Subscribers by a piece of text that every name of interest to them contains."""

    def __init__(self, folder: str, pacer: clock.Pacer) -> None:
        self.members: dict[Subscriber, frozenset[str]] = {}
        self._by_needles: dict[frozenset[str], dict[Subscriber, None]] = {}
        self._cut, self._pacer = len(folder), pacer

    def add(self, member: Subscriber) -> None:
        needles = member.tracker.selection.needles
        key = _EVERYTHING if "" in needles or len(needles) > _MOST_NEEDLES else frozenset(needles)
        self.members[member] = key
        self._by_needles.setdefault(key, {})[member] = None

    def discard(self, member: Subscriber) -> None:
        if (key := self.members.pop(member, None)) is not None:
            del self._by_needles[key][member]
            if not self._by_needles[key]:
                del self._by_needles[key]

    def concerned(self, path: str) -> list[Subscriber]:
        return [member for group, _ in self._route([path]) for member in group]

    async def tell(self, files: Sequence[FileInfo], absent_at: float | None, told: set[Subscriber]) -> None:
        if not files or not self.members:
            return
        for subscribers, positions in self._route(list(map(attrgetter("path"), files))):
            theirs = files if len(positions) == len(files) else [files[at] for at in positions]
            for subscriber in subscribers:
                at_once = subscriber.tracker.selection.matcher.names_per_turn
                for start in range(0, len(theirs), at_once):
                    if subscriber in self.members:
                        subscriber.saw(theirs[start : start + at_once], absent_at)
                        told.add(subscriber)
                    await self._pacer.breathe()

    async def tell_gone(self, paths: list[str], listing: Listing | None, told: set[Subscriber]) -> None:
        for start in range(0, len(paths) if self.members else 0, _GONE_PER_TURN):
            batch = paths[start : start + _GONE_PER_TURN]
            for subscribers, positions in self._route(batch):
                for subscriber in subscribers:
                    if subscriber in self.members:
                        subscriber.tracker.lost([batch[at] for at in positions], clock.now(), listing)
                        told.add(subscriber)
                    await self._pacer.breathe()

    def _route(self, paths: Sequence[str]) -> Iterator[tuple[list[Subscriber], Sequence[int]]]:
        """Groups of subscribers, each with the positions of the paths that may concern it."""
        text = "" if self._by_needles.keys() <= {_EVERYTHING} else fold("\0".join(paths))
        names: list[str] = []
        for_all = [marker for marker in JOB_MARKERS if marker in text]
        for needles, members in list(self._by_needles.items()):
            present = [needle for needle in needles if needle in text] + for_all
            if not present:
                continue
            if "" in present or len(present) > 8:
                yield list(members), range(len(paths))
                continue
            names = names or [fold(path[self._cut :]) for path in paths]
            hits = {at for needle in present for at, name in enumerate(names) if needle in name}
            if hits:
                yield list(members), sorted(hits)


class Roster:
    """One folder's subscribers by how far they are, and the listing that serves them all."""

    def __init__(self, path: str, pacer: clock.Pacer) -> None:
        self.path = path
        self.waiting: dict[Subscriber, None] = {}
        """Their first listing has not begun. During it they are `joining`, and then `active`."""
        self.joining, self.active = Subscribers(path, pacer), Subscribers(path, pacer)
        self._plan: tuple[Scope, float] | None = None
        self._planned_for = 0

    def __iter__(self) -> Iterator[Subscriber]:
        return iter([*self.active.members, *self.joining.members, *self.waiting])

    def __len__(self) -> int:
        return len(self.active.members) + len(self.joining.members) + len(self.waiting)

    @property
    def scope(self) -> Scope:
        return self._planned()[0]

    @property
    def poke_interval(self) -> float:
        return self._planned()[1]

    def add(self, subscriber: Subscriber) -> None:
        self.waiting[subscriber] = self._plan = None

    def remove(self, subscriber: Subscriber) -> None:
        self.active.discard(subscriber)
        self.joining.discard(subscriber)
        self.waiting.pop(subscriber, None)

    def listing_begins(self) -> None:
        for subscriber in self.waiting:
            self.joining.add(subscriber)
        self.waiting.clear()
        if self._planned_for != len(self):
            self._plan = None

    def concerned(self, path: str) -> list[Subscriber]:
        return [*self.active.concerned(path), *self.joining.members, *self.waiting]

    def _planned(self) -> tuple[Scope, float]:
        if self._plan is None:
            selections = [subscriber.tracker.selection for subscriber in self]
            self._plan = (
                Scope.union([selection.scope for selection in selections] or [Scope(self.path)]),
                min((selection.poke_interval for selection in selections), default=1.0),
            )
            self._planned_for = len(selections)
        return self._plan
