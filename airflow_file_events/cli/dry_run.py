"""Puts every file of one listing through the tracker, and keeps each verdict."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from msgspec.structs import replace

from airflow_file_events.engine import clock
from airflow_file_events.engine.delivery_tracker import DeliveryTracker, make_tracker
from airflow_file_events.engine.explanations import explain
from airflow_file_events.engine.mount_guard import Listing
from airflow_file_events.engine.patience import Patience
from airflow_file_events.engine.shared_store import SharedStore
from airflow_file_events.engine.subscription import Subscription, follow
from airflow_file_events.engine.tracked import Memory
from airflow_file_events.model.errors import StoreError
from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.reasons import Reason, Why
from airflow_file_events.schedule.window import Window
from airflow_file_events.selection.criteria import Criteria
from airflow_file_events.selection.selection import DEFAULT_STABLE_FOR, Selection
from airflow_file_events.stores.base import Store
from airflow_file_events.stores.registry import feed_class

# Long enough to see a file through the default settling time. After that it is reported as settling.
_LONGEST_WAIT = DEFAULT_STABLE_FOR + 2
_LOOK_AGAIN_EVERY = 2.0
_ATTEMPTS = 3
_NEVER = 86400.0


class _Leftovers(Memory):
    def __init__(self) -> None:
        self.files: dict[str, FileInfo] = {}

    def add_leftover(self, file: FileInfo) -> None:
        self.files[file.path] = file


class DryRun(Subscription):
    def __init__(
        self, selection: Selection, window: Window, limit: int, progress: Callable[[str], None]
    ) -> None:
        """With a `limit`, only so many of the newest matches, and of the other files, are explained."""
        # A watcher is shown only what may match. Here every file is of interest.
        selection.needles, selection.scope = {""}, replace(selection.scope, prefixes=("",))
        selection.poke_interval = _NEVER
        self._leftovers = _Leftovers()
        super().__init__(tracker := make_tracker(selection, self._leftovers, window))
        self.groups = tracker.groups if isinstance(tracker, DeliveryTracker) else None
        # A group cannot be judged by some of its files.
        self._limit, self._progress = 0 if self.groups else limit, progress
        self._listed: list[FileInfo] = []
        self._others: list[FileInfo] = []
        self.markers = self.unexplained = 0
        self.queue_problem: str | None = None

    def saw(self, files: Sequence[FileInfo], absent_at: float | None) -> None:
        if self.tracker.has_listed:
            tracked = self.tracker.files
            super().saw([file for file in files if file.path in tracked], absent_at)
        else:
            self._listed += files
            self._progress(f"Listed {len(self._listed):,} files")

    def first_listing_ended(self, listing: Listing) -> None:
        selection, files = self.tracker.selection, self._listed
        if len(files) != listing.files:  # A listing broke off and began again.
            files = list({file.path: file for file in files}.values())
        markers = (
            [file for file in files if selection.is_marker(file.path)]
            if selection.markers or selection.sidecars
            else []
        )
        if markers:
            files = [file for file in files if not selection.is_marker(file.path)]
        chosen = self._choose(files)
        self.markers, self.unexplained = len(markers), len(files) - len(chosen) - len(self._others)
        working = [
            file
            for file in (files if selection.may_any_speak(files) else ())
            if selection.speaks_for_others(file.path) and not selection.matches(file.path)
        ]
        self.tracker.saw([*markers, *working, *chosen], clock.now(), None)
        super().first_listing_ended(listing)

    async def run(self, shared: SharedStore, patience: Patience) -> None:
        give_up_at, look_at = None, 0.0
        async with self.subscribed(shared, patience, use_feed=False):
            while True:
                now = time.monotonic()
                if self.tracker.has_listed:
                    if give_up_at is None:
                        give_up_at, look_at = now + _LONGEST_WAIT, now + _LOOK_AGAIN_EVERY
                    settling = sum(len(self.tracker.having(w)) for w in (Why.SETTLING, Why.FOLDER_SETTLING))
                    checking = len(self.tracker.having(Why.CHECKING))
                    if self.is_reading or (self.groups and self.groups.due == 0):
                        checking = checking or len(self.tracker.files)
                    if self.groups and self.groups.is_waiting:
                        settling = settling or len(self.tracker.files)
                    if not checking and (not settling or (now >= give_up_at and self.is_caught_up)):
                        return
                    if checking:
                        self._progress(f"Examining {checking:,} files")
                    else:
                        self._progress(f"Waiting to see whether {settling:,} files stay unchanged")
                        if now >= look_at and now < give_up_at and not self.folder.is_listing:
                            look_at = now + _LOOK_AGAIN_EVERY
                            self.folder.rescan()
                await self.step(now + 0.25)

    def verdicts(self) -> Iterator[Reason]:
        selection = self.tracker.selection
        cut, tracked = len(selection.folder), self.tracker.files
        own = (Reason(path[cut:], each.why, each.file.size, each.detail) for path, each in tracked.items())
        if isinstance(self.tracker, DeliveryTracker):
            yield from map(self.tracker.in_view_of_groups, own)
            yield from self.tracker.group_reasons()
        else:
            yield from own
        for path, file in self._leftovers.files.items():
            if path not in tracked:
                yield explain(selection, file, Why.TOO_EARLY)
        for file in self._others:
            yield explain(selection, file, selection.matcher.near_miss(file.path[cut:]) or Why.NO_MATCH)
        if listing := self.folder.listing:
            for why, entries in ((Why.UNREADABLE, listing.skipped), (Why.IGNORED, listing.ignored)):
                yield from (Reason(path[cut:], why, detail=cause) for path, cause in entries.items())

    def _choose(self, files: list[FileInfo]) -> list[FileInfo]:
        """The matches to examine. Other files that are met on the way are kept too."""
        selection, limit, matches = self.tracker.selection, self._limit or len(files), list[FileInfo]()
        test, cut = selection.matcher.matches, len(selection.folder)
        if limit < len(files):
            files.sort(key=lambda file: file.changed_at or file.modified_at, reverse=True)
        else:  # Names often follow arrivals, and the tracker and the table are quicker with files in order.
            files.sort(key=attrgetter("path"))
        for file in files:
            if test(file.path[cut:]):
                matches.append(file)
                if len(matches) == limit:
                    break
            elif len(self._others) < limit:
                self._others.append(file)
        return matches


async def dry_run(criteria: Criteria, window: Window, limit: int, progress: Callable[[str], None]) -> DryRun:
    patience = Patience(tries=_ATTEMPTS)

    async def attend(shared: SharedStore, selection: Selection) -> DryRun:
        run = DryRun(selection, window, limit, progress)
        await run.run(shared, patience)
        if criteria.notification_queue:
            progress("Testing the queue")
            run.queue_problem = await _test_queue(criteria, shared.store)
        return run

    run = await follow(criteria, patience, attend)
    assert run  # It never pauses.
    return run


async def _test_queue(criteria: Criteria, store: Store) -> str | None:
    feed_type = feed_class(criteria.location.scheme, criteria.notification_queue)
    assert feed_type
    feed = feed_type(criteria.location, criteria.notification_queue)
    try:
        await feed.check(store)
    except StoreError as error:
        return str(error)
    finally:
        await feed.close()
    return None
