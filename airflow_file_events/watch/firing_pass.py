"""The passes of a scheduled watcher: a firing, and the look that only takes a baseline."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from itertools import chain
from typing import Any

from airflow_file_events.engine import clock
from airflow_file_events.engine.patience import Patience
from airflow_file_events.engine.shared_store import SharedStore
from airflow_file_events.engine.tracked import Clocks, Tracked
from airflow_file_events.model.reasons import Why
from airflow_file_events.schedule.firing_times import Schedule
from airflow_file_events.selection.selection import Selection
from airflow_file_events.watch.baseline import Baseline
from airflow_file_events.watch.dispatcher import Dispatcher
from airflow_file_events.watch.rows import Marks
from airflow_file_events.watch.watch_pass import WatchPass

_AT_ONCE = 1000
_LAST_FIRING_LASTS = 86400.0

_Parts = tuple[Dispatcher, Selection, Baseline]


class FiringPass(WatchPass):
    """Ends when what it found is delivered, or when the next firing is due."""

    once = True

    def __init__(self, schedule: Schedule, due: float, earlier: Clocks, *parts: *_Parts) -> None:
        super().__init__(*parts, earlier)
        self._schedule, self._due = schedule, due
        self._ends_at = math.inf
        self.listed_at = due
        self.next_firing = math.inf
        """The first that this pass's listing did not serve."""

    async def begin(self) -> None:
        await super().begin()
        assert self._first_listing
        self.listed_at = max(self._due, self._first_listing.started_at)
        self.next_firing = await asyncio.to_thread(self._schedule.next_after, self.listed_at)
        last = self.next_firing == math.inf
        self._ends_at = self.listed_at + _LAST_FIRING_LASTS if last else self.next_firing

    def deliver(self) -> float:
        due = super().deliver()
        return min(due, clock.to_steady(self._ends_at)) if time.time() < self._ends_at else due

    @property
    def is_drained(self) -> bool:
        if time.time() >= self._ends_at:
            # Files that have settled are this firing's, however long they take to hand over.
            return self.is_caught_up and not self.has_deliveries and not self.is_reading
        awaits_verdict = "deleted" in self._settings.events and self.tracker.doubted_until < math.inf
        return super().is_drained and not awaits_verdict

    @property
    def has_data(self) -> bool:
        """Apart from what it delivered: files that the next firing will deliver, or whose run still waits."""
        return bool(self.tracker.having(Why.SETTLING) or self.rules.present)

    def finish(self) -> Clocks:
        # A group's files are ready long before it has been quiet.
        waiting = self.tracker.files.values() if self.groups else self.tracker.unsettled()
        clocks = self.tracker.save(waiting, clock.now())
        if not clocks.files and "deleted" not in self._settings.events:
            self.rules.drop_departures(only_sure=True)  # No rename can claim them now.
        return clocks


class PunctualPass(FiringPass):
    """Is built ahead of its time, so that only the listing is left to do then."""

    def __init__(
        self, before: Callable[[], Awaitable[None]], after: Callable[[], Awaitable[None]], *rest: Any
    ) -> None:
        """It awaits `before`, asks for its listing, and awaits `after` before it looks at the result."""
        super().__init__(*rest)
        self._before, self._after = before, after

    @asynccontextmanager
    async def subscribed(
        self, shared: SharedStore, patience: Patience, *, use_feed: bool = True
    ) -> AsyncIterator[None]:
        await self._before()
        async with super().subscribed(shared, patience, use_feed=use_feed):
            await self._after()
            yield


class BaselinePass(FiringPass):
    """Records what is to be skipped and delivers nothing, so that what comes later is not skipped with it."""

    def __init__(self, schedule: Schedule, *parts: *_Parts) -> None:
        super().__init__(schedule, -math.inf, Clocks(), *parts)
        self._skipped: set[str] = set()
        self.groups = None

    def _silence(self, tracked: Tracked) -> Why | None:
        if silence := super()._silence(tracked):
            self._skipped.add(tracked.file.path)
        return silence

    def deliver(self) -> float:
        if not self.is_caught_up:
            return math.inf
        for candidate in chain(self.tracker.take(_AT_ONCE), list(self.tracker.having(Why.GROWING).values())):
            path = candidate.file.path
            if path in self._skipped and self.rules.knows(candidate.file):
                self.rules.changes(candidate)  # There are none, but the ledger learns the file's identity.
            elif path in self._skipped:
                # Still being written: it had not arrived.
                Marks(self._dispatcher.ledger, "files").put(path, None)
            self.tracker.drop(path)
        if self.tracker.ready:
            return time.monotonic()
        return clock.to_steady(self._ends_at) if time.time() < self._ends_at else math.inf

    @property
    def is_drained(self) -> bool:
        waits = time.time() < self._ends_at and self._skipped and any(self.tracker.unsettled())
        return self.is_caught_up and not self.tracker.ready and not waits
