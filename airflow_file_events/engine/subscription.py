"""Guesses what a path names, and drives a tracker from the hub. Every loop that waits is built on this."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import compress
from typing import TypeVar

from airflow_file_events.engine import clock
from airflow_file_events.engine.delivery_tracker import DeliveryTracker
from airflow_file_events.engine.folder import Folder
from airflow_file_events.engine.hub import Hub
from airflow_file_events.engine.marked_folders import LONGEST_PAUSE
from airflow_file_events.engine.mount_guard import Listing
from airflow_file_events.engine.patience import Patience
from airflow_file_events.engine.reading import Reader
from airflow_file_events.engine.shared_store import SharedStore
from airflow_file_events.engine.tracker import Tracker
from airflow_file_events.model.errors import InvalidDefinition, NotAFolder, StoreError
from airflow_file_events.model.files import FileInfo, Inspection
from airflow_file_events.model.reasons import Reasons, Why
from airflow_file_events.selection import patterns
from airflow_file_events.selection.criteria import Criteria
from airflow_file_events.selection.selection import Selection, looks_like_a_file
from airflow_file_events.stores.base import Store
from airflow_file_events.stores.retry import backoff

T = TypeVar("T")

LONGEST_SILENCE = 300.0
"""How long a store may take to answer."""
_INSPECTED_AT_ONCE = 500
_OTHERS_NAMED = 5
_LONGEST_BEHIND = 1.0
# Characters of patterns. More would take over a few milliseconds.
_COMPILED_ON_LOOP = 200
# The longest between two checks of a guess. A bucket charges for each.
_GUESS_CHECKED_EVERY, _GUESS_CHECKED_IN_BUCKET = 60.0, 600.0
_GUESS_TIME_LIMIT = 10.0


class StartAgain(Exception):
    """Makes `follow` select afresh."""


async def select(
    criteria: Criteria,
    store: Store,
    off_loop: Callable[[Callable[[], Selection]], Awaitable[Selection]] = asyncio.to_thread,
) -> Selection:
    """Find out which folder and patterns the criteria mean in this store."""
    path = await store.resolve(criteria.location.path)
    is_pattern = criteria.last_part_is_pattern()
    if is_pattern is None and await store.stat(path):
        folder, slash, name = path.rpartition("/")
        path, is_pattern = folder + slash + patterns.escape(name), True
    elif is_pattern is None:
        is_pattern = looks_like_a_file(path) and not await store.is_folder(path)
    if len(repr((criteria.include, criteria.exclude))) < _COMPILED_ON_LOOP:
        return Selection(criteria, store.traits, path, is_pattern)

    def build() -> Selection:
        selection = Selection(criteria, store.traits, path, is_pattern)
        selection.matcher.prepare()
        return selection

    return await off_loop(build)


async def follow(
    criteria: Criteria,
    patience: Patience,
    attend: Callable[[SharedStore, Selection], Awaitable[T]],
    on_fault: Callable[[Exception], None] = lambda _: None,
) -> T | None:
    """Call `attend` until it returns: again after a wrong guess or a fault that passes. None for a pause."""
    # The store outlives a fault, as it remembers a refused login and so spares the account.
    async with AsyncExitStack() as held:
        shared, failures = None, 0
        while True:
            try:
                if shared is None:
                    shared = await held.enter_async_context(
                        Hub.store(criteria.location, criteria.notification_queue)
                    )
                elif failures:
                    await shared.store.refresh()
                async with asyncio.timeout(LONGEST_SILENCE):
                    selection = await select(criteria, shared.store)
                return await attend(shared, selection)
            except StartAgain:
                continue
            except (StoreError, InvalidDefinition, TimeoutError) as error:
                failures, now = failures + 1, time.time()
                patience.check(error, failures, now)
                on_fault(error)
                await asyncio.sleep(
                    min(backoff(failures, error), max(1.0, patience.until - now), patience.pause_at - now)
                )
                if time.time() >= patience.pause_at:
                    return None


class Subscription:
    """Owns a tracker's place in a shared folder. Its user calls `step` in a loop, inside `follow`."""

    folder: Folder
    expected: Collection[str] = ()

    def __init__(self, tracker: Tracker, alarm: clock.Alarm | None = None) -> None:
        self.tracker, self.selection = tracker, tracker.selection
        self._alarm = alarm or clock.Alarm()
        self._inspection_error: Exception | None = None
        self._failures = 0
        self._reader: Reader | None = None
        self._too_old: Listing | None = None
        self._behind_since = self._guess_due = math.inf
        # Until it appears, /in/acme.com is taken for a file and /in/READY for a folder. No listing shows
        # the first mistake, nor in a bucket the second.
        self._is_guess = self.selection.criteria.last_part_is_pattern() is None
        self._guess_pause = self.selection.poke_interval
        if self.selection.is_guessed_file or (self._is_guess and self.selection.traits.merges_listings):
            self._guess_due = time.monotonic() + self._guess_pause

    @asynccontextmanager
    async def subscribed(
        self, shared: SharedStore, patience: Patience, *, use_feed: bool = True
    ) -> AsyncIterator[None]:
        self._patience = patience
        rule, traits = self.selection.markers, self.selection.traits
        if rule and rule.is_for_folder and traits.appears_whole and self.selection.criteria.stable_for != 0:
            await self._ask_for_uploads(shared.store)  # First, so that one listing is enough for a verdict.
        async with Hub.current().folder(shared, self, use_feed) as self.folder:
            if isinstance(self.tracker, DeliveryTracker):
                self._reader = Reader(self.tracker, self.folder, self.wake)
            try:
                yield
            finally:
                if self._reader:
                    await self._reader.close()

    @property
    def error(self) -> Exception | None:
        if not self.tracker.having(Why.UNREADABLE):
            self._inspection_error = None  # The files that it concerned have gone.
        return self.folder.error_for(self) or self._inspection_error

    @property
    def is_caught_up(self) -> bool:
        """The tracker has seen a whole listing, and has nothing left to do at this moment."""
        tracker = self.tracker
        return (
            tracker.has_listed
            and self not in self.folder.partly_told
            and not tracker.having(Why.CHECKING)
            and tracker.next_due() > time.monotonic()
        )

    @property
    def is_reading(self) -> bool:
        """A look that ends now would throw that work away, and the next might do no better."""
        return isinstance(self.tracker, DeliveryTracker) and self.tracker.contents.is_busy

    @property
    def may_decide(self) -> bool:
        """Caught up, or only behind a stream of arrivals that might never let it."""
        first = next(iter(self.tracker.having(Why.CHECKING).values()), None)
        return self.is_caught_up or (
            time.monotonic() - self._behind_since > _LONGEST_BEHIND
            and self not in self.folder.partly_told
            and not (first and first.was_there)
            and not self.tracker.is_mid_review
        )

    def saw(self, files: Sequence[FileInfo], absent_at: float | None) -> None:
        self.tracker.saw(files, clock.now(), absent_at)

    def first_listing_ended(self, listing: Listing) -> None:
        self.tracker.listed(listing, clock.now())

    def is_busy_with(self, path: str) -> bool:
        return self.tracker.is_busy_with(path)

    def wake(self) -> None:
        self._alarm.ring()

    def reasons(self, *, live: bool = False) -> Reasons:
        """Those that stay on show are `live`. They name only files whose going will be noticed."""
        others = [*self.folder.strays.paths, *(() if live else self.folder.some_paths(_OTHERS_NAMED))]
        return self.tracker.reasons(clock.now(), list(dict.fromkeys(others)))

    async def step(self, until: float = math.inf) -> None:
        """Sleep until something changes or the steady time `until`, then do some of what is due.

        Raises a fault that will not pass in time, or `StartAgain`.
        """
        tracker, until = self.tracker, min(until, self._guess_due)
        if self.is_caught_up:
            self._behind_since = math.inf
        if self._reader and tracker.has_listed:
            self._reader.start()
        if not tracker.has_listed:
            await self._alarm.sleep(until)
        elif not tracker.having(Why.CHECKING):
            await self._alarm.sleep(min(until, tracker.next_due()))
        if tracker.has_listed:
            self._behind_since = min(self._behind_since, time.monotonic())
            if markers := tracker.markers_to_trace():
                await self._trace(markers)
            tracker.advance(clock.now())
            if tracker.needs_uploads:
                await self._ask_for_uploads(self.folder.store)
            if tracker.needs_listing:
                self._confirm_stillness()
            if files := tracker.to_inspect(_INSPECTED_AT_ONCE):
                await self._inspect(files)
            if self._reader:
                self._reader.start()
        await self.folder.shared.pacer.breathe()
        error = self.error
        if time.monotonic() >= self._guess_due:
            longest = (
                _GUESS_CHECKED_IN_BUCKET if self.selection.traits.merges_listings else _GUESS_CHECKED_EVERY
            )
            self._guess_pause = max(self._guess_pause, min(2 * self._guess_pause, longest))
            self._guess_due = time.monotonic() + self._guess_pause
            await self.check_guess()
        elif isinstance(error, NotAFolder):
            await self.check_guess()
        self._patience.expects_folder |= tracker.has_listed
        if error:
            self._patience.check(error, max(self.folder.failures, self._failures), time.time())

    async def check_guess(self) -> None:
        """Raises `StartAgain` if the path was taken for a file and is a folder, or the other way round."""
        if not self._is_guess or (self.tracker.files and not self.error):
            return
        store, was_file = self.folder.store, self.selection.is_guessed_file
        with suppress(StoreError, TimeoutError):  # The listing reports it.
            async with asyncio.timeout(_GUESS_TIME_LIMIT):
                path = await store.resolve(self.selection.location.path)
                if (not was_file or await store.is_folder(path)) and bool(await store.stat(path)) != was_file:
                    raise StartAgain

    async def look_at(self, files: list[FileInfo]) -> Sequence[Inspection | None]:
        selection = self.tracker.selection
        if not (selection.traits.needs_inspection or any(map(selection.settle_time, files))):
            return [Inspection(file) for file in files]
        async with asyncio.timeout(LONGEST_SILENCE):
            paths = [file.path for file in files]
            return await self.folder.store.inspect(paths, probe_writers=selection.criteria.probe_writers)

    def _confirm_stillness(self) -> None:
        """Only a listing shows that a remote folder has been still, since its notifications lag."""
        now, listing = clock.now(), self.folder.listing
        if self.folder.is_live and self.selection.location.is_local:
            self.tracker.looked(now.wall, now)
        elif listing and listing is not self._too_old:
            self.tracker.looked(listing.started_at, now)
            if self.tracker.needs_listing:
                self._too_old = listing
                self.folder.list_for(self)

    async def _trace(self, markers: list[FileInfo]) -> None:
        found: Sequence[bool] = [True] * len(markers)  # In doubt, the longer wait is the safe one.
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(LONGEST_PAUSE):
                found = await self.folder.store.were_copied([marker.path for marker in markers])
        for marker in compress(markers, found):
            self.tracker.marker_was_copied(marker)

    async def _ask_for_uploads(self, store: Store) -> None:
        asked_at = clock.now()
        try:
            began = await store.uploads_under_way(self.selection.folder, self.selection.matches)
        except StoreError:  # Many logins and servers cannot tell, and the folder must not wait for ever.
            began = {}
        self.tracker.saw_uploads(began, asked_at)

    async def _inspect(self, files: list[FileInfo]) -> None:
        try:
            found = await self.look_at(files)
        except (StoreError, TimeoutError) as error:
            self._inspection_error, self._failures = error, self._failures + 1
            for file in files:
                # Each has its own jitter, so that one bad file does not hold up the rest for ever.
                until = time.monotonic() + backoff(self._failures, error)
                self.tracker.postpone(file, until, str(error) or "no answer")
            return
        self._inspection_error, self._failures = None, 0
        now = clock.now()
        for file, inspection in zip(files, found, strict=True):
            self.tracker.inspected(file, inspection, now)
            if inspection is None or inspection.file != file:
                self.folder.distrust(file.path)
