"""One watched folder: decides when to read it, and what a fault means for its subscribers."""

from __future__ import annotations

import asyncio
import logging
import math
import random
import time
from collections.abc import Sequence

from airflow_file_events.engine import clock
from airflow_file_events.engine.change_finder import ChangeFinder
from airflow_file_events.engine.hints import Hints
from airflow_file_events.engine.mount_guard import Listing
from airflow_file_events.engine.shared_store import SharedStore
from airflow_file_events.engine.snapshot import Snapshot
from airflow_file_events.engine.strays import Strays
from airflow_file_events.engine.subscribers import Roster, Subscriber
from airflow_file_events.model.errors import AccessDenied, FolderMissing, InvalidDefinition, StoreError
from airflow_file_events.model.scope import Scope
from airflow_file_events.stores.base import Store
from airflow_file_events.stores.feed import Feed, Hint
from airflow_file_events.stores.retry import backoff

log = logging.getLogger(__name__)

# With a feed, a huge folder's repair listings may take this share of the time.
_REPAIR_SHARE = 0.02


class Folder:
    """The hub runs it. Its feed hints at it, and subscriptions ask it how the listings go."""

    def __init__(self, shared: SharedStore, path: str, feed: Feed | None) -> None:
        self.shared, self.path, self.feed = shared, path, feed
        self.listing: Listing | None = None
        """The last complete one."""
        self.error: Exception | None = None
        self.failures = 0
        self.feed_problem: str | None = None
        self.is_listing = False
        self.partly_told: set[Subscriber] = set()
        """Subscribers that have had changes from the listing in progress, and will be woken at its end."""
        self.listing_due = 0.0
        """When the listing in progress should have ended, going by the last one."""
        self.task: asyncio.Task[None] | None = None
        self._untried: set[Subscriber] = set()
        """Those that joined after the last try to list began. Its error is old news to them."""
        self._awaiting_listing: set[Subscriber] = set()
        self._roster, self._hints = Roster(path, shared.pacer), Hints()
        self._snapshot, self._listing_took = Snapshot(shared.pacer), 0.0
        self.strays = Strays(self._snapshot, self._roster.active, shared.pacer)
        self._rescan = self._notified = False
        self._alarm, self._joined = clock.Alarm(), clock.Alarm()

    @property
    def store(self) -> Store:
        return self.shared.store

    @property
    def scope(self) -> Scope:
        return self._roster.scope

    @property
    def poke_interval(self) -> float:
        return self._roster.poke_interval

    @property
    def is_live(self) -> bool:
        return self.feed is not None and self.error is None and self.feed.covers(self)

    def subscribers(self) -> list[Subscriber]:
        return list(self._roster)

    def error_for(self, subscriber: Subscriber) -> Exception | None:
        return None if subscriber in self._untried else self.error

    def is_deserted(self) -> bool:
        return not self._roster

    def add(self, subscriber: Subscriber) -> None:
        subscriber.tracker.listen(self._hints.writers, self._hints.was_chmod, self._hints.renames.vouch_for)
        self._roster.add(subscriber)
        if self.error:
            self._untried.add(subscriber)
            self._joined.ring()
        self.rescan()

    def remove(self, subscriber: Subscriber) -> None:
        self._roster.remove(subscriber)
        self._untried.discard(subscriber)
        self._awaiting_listing.discard(subscriber)

    def list_for(self, subscriber: Subscriber) -> None:
        """List now, and wake the subscriber afterwards even if nothing has changed."""
        self._awaiting_listing.add(subscriber)
        self.rescan()

    def some_paths(self, limit: int) -> list[str]:
        return self._snapshot.latest(limit)

    def absent(self, paths: Sequence[str]) -> list[str]:
        return [path for path in paths if path not in self._snapshot.prints]

    def distrust(self, path: str) -> None:
        """A subscriber has seen something else than we last said: tell it again."""
        self._snapshot.doubt(path)
        self.hint(path)

    def hint(self, path: str, hint: Hint = Hint.CHANGED) -> None:
        if not path.startswith(self.path):
            return
        due = self._hints.due
        if not self._hints.add(path, hint):
            self.rescan()
        elif self._hints.due < due:
            self._alarm.ring()

    def hint_rename(self, source: str, path: str) -> None:
        self.hint(path, Hint.REPLACED)
        if path in self._hints.waiting:
            self._hints.add_rename(source, path)

    def hint_folder(self, folder: str) -> None:
        self._hints.new_folders.add(folder)
        self._alarm.ring()

    def rescan(self, *, notified: bool = False) -> None:
        self._rescan = True
        self._notified = self._notified or notified
        self._alarm.ring()

    def wants(self, path: str) -> bool:
        if not path.startswith(self.path):
            return False
        selections = (subscriber.tracker.selection for subscriber in self._roster.concerned(path))
        return any(each.matches(path) or each.speaks_for_others(path) for each in selections)

    def is_busy_with(self, path: str) -> bool:
        if self._hints.holds(path) or self._roster.waiting or self._roster.joining.members:
            return True
        return any(subscriber.is_busy_with(path) for subscriber in self._roster.concerned(path))

    def report(self, problem: str | None) -> None:
        if problem != self.feed_problem:
            self.feed_problem = problem
            self._wake_all()

    async def run(self) -> None:
        finder, next_listing = ChangeFinder(self, self.feed, self._roster, self._hints, self._snapshot), 0.0
        while True:
            connection = self.store.connection_digest
            try:
                if self._rescan or time.monotonic() >= next_listing:
                    await self._list(finder)
                    next_listing = self._next_listing()
                await finder.follow_hints()
                if await self.strays.review():
                    self._wake_all()
            except Exception as error:
                if not (isinstance(error, AccessDenied) and await self._was_edited(connection)):
                    await self._rest_after(error)
                self._rescan = True
                continue
            if not (self._hints.waiting or self._hints.new_folders or self._rescan):
                await self._alarm.sleep(min(next_listing, self._hints.due, self.strays.due))

    async def _was_edited(self, connection: bytes | None) -> bool:
        """A key that was changed at the server and in the connection must not end the waits."""
        if connection is None or self.failures:
            return False
        await self.store.refresh()
        return self.store.connection_digest != connection

    async def _rest_after(self, error: Exception) -> None:
        if not isinstance(error, StoreError | InvalidDefinition):
            log.error("Unexpected fault while watching %r", self.path, exc_info=error)
        self.error, self.failures = error, self.failures + 1
        self._untried &= self._roster.waiting.keys()
        self._wake_all()
        longest = self.poke_interval if isinstance(error, FolderMissing) else 30.0
        until = time.monotonic() + backoff(self.failures, error, longest)
        await asyncio.sleep(backoff(0, error, longest))
        await self._joined.sleep(until)

    def _next_listing(self) -> float:
        interval, now = self.poke_interval, time.monotonic()
        if self.feed and self.is_live:
            interval = max(interval, self.feed.repair_interval, self._listing_took / _REPAIR_SHARE)
        if self.store.traits.merges_listings:
            return (math.floor(now / interval + 0.1) + 1) * interval
        # Spread, so that folders which began together do not stay together.
        due = now + interval * random.uniform(0.9, 1.0)
        # Close together, caches stay warm. At one instant, their threads would fight over the interpreter.
        return due - 0.95 * (due % (5 if interval >= 120 else 1)) if interval >= 60 else due

    async def _list(self, finder: ChangeFinder) -> None:
        async with self.shared.turn_to_list():
            self._rescan = False
            notified, self._notified = self._notified, False
            self._roster.listing_begins()
            awaiting, self._awaiting_listing = self._awaiting_listing, set()
            self.is_listing, self.listing_due = True, time.time() + 2 * self._listing_took
            began = time.monotonic()
            try:
                self.listing = await finder.list_all(notified, touched := self.partly_told)
                self._listing_took = time.monotonic() - began
            except BaseException:
                self._awaiting_listing |= awaiting
                raise
            finally:
                self.is_listing, self.partly_told = False, set()
        recovered, self.error, self.failures = self.error is not None, None, 0
        self._untried.clear()
        for subscriber in self._roster if recovered else touched | awaiting:
            subscriber.wake()
            await self.shared.pacer.breathe()

    def _wake_all(self) -> None:
        for subscriber in self._roster:
            subscriber.wake()
