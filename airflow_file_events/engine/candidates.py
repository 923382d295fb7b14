"""Private to the tracker: files on their way to being ready."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice

from msgspec import Struct

from airflow_file_events.engine.tracked import Clocks, Moment, short_key
from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.ordering import Order, Position
from airflow_file_events.model.reasons import Why

SAMPLE_SIZE = 200
# The kernel stamps files from a clock that lags by up to a tick.
CLOCK_TICK = 0.01


class Candidate(Struct, gc=False):
    file: FileInfo
    arrived_at: float
    seen_at: float
    quiet_since: float
    """On the steady clock, like `due`."""
    was_there: bool
    why: Why = Why.SETTLING
    due: float = math.inf
    absent_at: float | None = None
    """Set while only its creation time can tell whether it began before the window closed."""
    grew: bool = False
    refusals: int = 0
    detail: str = ""
    created_at: float | None = None
    has_passed: bool = False
    """It has passed its inspection, so only a marker or other files can hold it."""
    identity: str | None = None
    content: str | None = None
    position: Position = (0, "")
    """Its entry in the heap of its state, if that has one. Any other entry for its path is outdated."""

    @classmethod
    def met(cls, file: FileInfo, now: Moment, absent_at: float | None) -> Candidate:
        if absent_at is None:  # Nobody saw it come, so only an inspection's creation time may move this up.
            return cls(file, min(file.modified_at, file.touched_at, now.wall), now.wall, now.steady, True)
        return cls(file, min(now.wall, max(absent_at, file.touched_at)), now.wall, now.steady, False)

    def save(self, epoch: float) -> tuple[float, float, bool, str, float]:
        return self.arrived_at, self.seen_at, self.was_there, self._state(), self.quiet_since + epoch

    def restore(self, earlier: Clocks, now: Moment) -> None:
        """For a first listing: count the time that a local change time, or an earlier tracker, proves."""
        if self.file.local_clock and (age := now.wall - self.file.touched_at - CLOCK_TICK) > 0:
            self.quiet_since -= age
            self.seen_at -= age
        if earlier.files and (clocks := earlier.files.get(short_key(self.file.path))):
            self.arrived_at, self.seen_at, self.was_there, state, quiet_since = clocks
            if state == self._state():
                epoch = now.wall - now.steady if earlier.epoch is None else earlier.epoch
                self.quiet_since = min(self.quiet_since, quiet_since - epoch)
            else:
                self.grew = True

    def _state(self) -> str:
        return short_key(self.file.version, self.file.changed_at)


class Candidates:
    """Candidates by path, by state, by the time at which they are due, and in delivery order."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.by_path: dict[str, Candidate] = {}
        self.revision = 0
        self.on_change: Callable[[str], None] | None = None
        """Is given the path of each that is put or removed."""
        self._by_state: defaultdict[Why, dict[str, Candidate]] = defaultdict(dict)
        # Heaps whose outdated entries are dropped when they come to the top.
        self._timers: list[tuple[float, str]] = []
        self._heaps: dict[Why, list[Position]] = {Why.CHECKING: [], Why.READY: []}

    def having(self, why: Why) -> dict[str, Candidate]:
        return self._by_state[why]

    def put(self, candidate: Candidate, why: Why, due: float = math.inf, detail: str = "") -> None:
        path = candidate.file.path
        self._by_state[candidate.why].pop(path, None)
        members = self._by_state[why]
        if due != math.inf and due != candidate.due:
            heapq.heappush(self._timers, (due, path))
        candidate.why, candidate.due, candidate.detail = why, due, detail
        self.by_path[path] = members[path] = candidate
        if (heap := self._heaps.get(why)) is not None:
            candidate.position = self.order(candidate.file, candidate.arrived_at)
            heapq.heappush(heap, candidate.position)
            if len(heap) > 1024 + 4 * len(members):
                heap[:] = sorted(each.position for each in members.values())
        self.revision += 1
        if self.on_change:
            self.on_change(path)

    def remove(self, path: str) -> Candidate | None:
        if candidate := self.by_path.pop(path, None):
            del self._by_state[candidate.why][path]
            self.revision += 1
            if self.on_change:
                self.on_change(path)
        return candidate

    def next_due(self) -> float:
        while self._timers:
            due, path = self._timers[0]
            if (candidate := self.by_path.get(path)) and candidate.due == due:
                return due
            heapq.heappop(self._timers)
        return math.inf

    def pop_due(self, steady: float) -> Iterator[Candidate]:
        while self.next_due() <= steady:
            candidate = self.by_path[heapq.heappop(self._timers)[1]]
            candidate.due = math.inf
            yield candidate

    def first(self, why: Why) -> Candidate | None:
        """The first in delivery order."""
        heap, members = self._heaps[why], self._by_state[why]
        while heap:
            candidate = members.get(heap[0][1])
            if candidate and candidate.position is heap[0]:
                return candidate
            heapq.heappop(heap)
        return None

    def pop_first(self, why: Why, limit: int) -> list[Candidate]:
        """The caller must move each on, or remove it."""
        heap, members, found = self._heaps[why], self._by_state[why], list[Candidate]()
        while heap and len(found) < limit:
            candidate = members.get((position := heapq.heappop(heap))[1])
            if candidate and candidate.position is position:
                found.append(candidate)
        return found

    def states(self) -> Iterator[tuple[Why, int, list[Candidate]]]:
        for why, members in self._by_state.items():
            yield why, len(members), list(islice(members.values(), SAMPLE_SIZE))
