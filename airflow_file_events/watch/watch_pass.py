"""One stretch of watching: a first listing compared with the ledger, then changes as they come."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from posixpath import basename

import msgspec

from airflow_file_events.engine import clock
from airflow_file_events.engine.delivery_tracker import DeliveryTracker
from airflow_file_events.engine.mount_guard import Listing
from airflow_file_events.engine.reading import UsedUp, digest_of
from airflow_file_events.engine.subscription import Subscription
from airflow_file_events.engine.tracked import Clocks, Tracked
from airflow_file_events.model.errors import AccessDenied, FileMissing
from airflow_file_events.model.files import FileInfo, Inspection
from airflow_file_events.model.reasons import Why
from airflow_file_events.selection.selection import Selection
from airflow_file_events.watch.baseline import Baseline
from airflow_file_events.watch.dispatcher import Dispatcher
from airflow_file_events.watch.events import Change, EventRules
from airflow_file_events.watch.group_delivery import GroupDelivery
from airflow_file_events.watch.rows import Mark, Marks

_AT_ONCE = 1000
_EVENTS_AT_ONCE = 200
_PARALLEL_HASHES = 4


class WatchPass(Subscription):
    """The watcher's subscription. The scanner calls `begin` after the first listing, and then `deliver`."""

    once = False
    """Only what the first listing finds is delivered."""

    def __init__(
        self, dispatcher: Dispatcher, selection: Selection, baseline: Baseline, earlier: Clocks | None = None
    ) -> None:
        self._dispatcher, self._settings, self.baseline = dispatcher, dispatcher.settings, baseline
        self.rules = EventRules(self._settings, selection, dispatcher.ledger, clock.now, earlier)
        super().__init__(self.rules.tracker, dispatcher.progress)
        self.expected = dispatcher.ledger.tables["files"]
        self.groups: GroupDelivery | None = None
        if isinstance(self.tracker, DeliveryTracker) and self.tracker.groups:
            self.groups = GroupDelivery(dispatcher, self.rules, self.tracker)
        self._first_listing: Listing | None = None
        self._batch_due = math.inf
        self._exists_due = 0.0
        self._exists_round: list[str] = []

    def saw(self, files: Sequence[FileInfo], absent_at: float | None) -> None:
        tracker, rule = self.tracker, self.selection.markers
        # Later arrivals are left for the next firing, unless they may be part of this delivery.
        if self.once and tracker.has_listed and not (self.groups or (rule and rule.is_for_folder)):
            files = [f for f in files if f.path in tracker.files or self.selection.speaks_for_others(f.path)]
        super().saw(files, absent_at)
        if self.baseline.takes_all and not self.tracker.has_listed and not self.rules.follows_baseline:
            # Page by page, or a huge folder would be held in memory whole.
            settled, may_be_held = tracker.having(Why.CHECKING), rule or self.selection.sidecars
            for file in files:
                if file.path in settled and not (may_be_held and tracker.is_held(file.path)):
                    self.rules.accept_silently(settled[file.path], Why.BASELINE)

    def first_listing_ended(self, listing: Listing) -> None:
        self._first_listing = listing
        self.tracker.end_first_listing()

    def is_busy_with(self, path: str) -> bool:
        return (
            super().is_busy_with(path)
            or (not self.groups and path in self.tracker.ready)
            or self._dispatcher.outbox.holds(path)
        )

    async def look_at(self, files: list[FileInfo]) -> Sequence[Inspection | None]:
        found = await super().look_at(files)
        self.rules.note_identities(found)
        if self._dispatcher.outbox.last:
            await self._pass_over_archived(files)
        if self._settings.dedupe != "content":
            return found
        turns = asyncio.Semaphore(_PARALLEL_HASHES)

        async def with_content(asked: FileInfo, look: Inspection | None) -> Inspection | None:
            if (
                not look
                or look.file != asked
                or look.writer_open
                or not look.readable
                or self.rules.knows(asked)
            ):
                return look
            async with turns:
                return await self._hash(look)

        return await asyncio.gather(*map(with_content, files, found))

    async def begin(self) -> None:
        """After the first listing: find what went while nobody watched, and take any baseline."""
        assert self._first_listing
        listing, folder, pacer = self._first_listing, self.folder, self.folder.shared.pacer
        remembered, gone, hidden = list(self.expected), [], tuple(listing.skipped)
        for candidate in list(self.tracker.files.values()):
            current = self.tracker.files.get(candidate.file.path) is candidate
            if (
                current
                and (silence := self._silence(candidate))
                and (silence is Why.SKIPPED or not self.tracker.is_held(candidate.file.path))
            ):
                self.rules.accept_silently(candidate, silence)
            await pacer.breathe()
        kept = len(remembered)
        for start in range(0, len(remembered), _AT_ONCE):
            absent = folder.absent(remembered[start : start + _AT_ONCE])
            kept -= len(absent)
            # What the patterns no longer match stays remembered, so that editing them back replays nothing.
            gone += [p for p in absent if not p.startswith(hidden) and self.selection.matches(p)]
            await pacer.breathe()
        listing = replace(listing, vanished=len(gone), kept=kept)
        for start in range(0, len(gone), _AT_ONCE):
            self.tracker.lost(folder.absent(gone[start : start + _AT_ONCE]), clock.now(), listing)
            await pacer.breathe()
        self.tracker.listed(listing, clock.now())
        for path in folder.absent(list(self._dispatcher.ledger.tables["notes"])):
            self._dispatcher.ledger.put("notes", path, None)
        if self.baseline.takes_all:
            self.rules.drop_departures()
        self.baseline.finish()

    @property
    def is_drained(self) -> bool:
        """Everything that has been seen is delivered, or waits for something other than time."""
        return self.is_caught_up and not (
            self.tracker.is_settling or self.has_deliveries or self._exists_round or self._awaits_departures()
        )

    @property
    def has_deliveries(self) -> bool:
        return self.groups.has_whole if self.groups else bool(self.tracker.ready)

    async def deliver_groups(self) -> float:
        """Returns the steady time at which to call again."""
        if not self.groups or not self.may_decide:
            return math.inf
        if self.groups.pass_over_skipped():
            return 0.0
        due, is_last = math.inf, self.once and not self.tracker.is_settling
        if (
            self._dispatcher.outbox.has_room
            and (due := self.groups.batch_due(is_last=is_last)) <= time.monotonic()
        ):
            async with self._dispatcher.ledger.together():
                if self.may_decide:
                    await self.groups.deliver(self.folder.shared.pacer)
        return min(due, await self.groups.review())

    def deliver(self) -> float:
        """Move some of what is ready to the outbox. Returns the steady time at which to call again."""
        if not self.may_decide or not self._dispatcher.outbox.has_room:
            return math.inf
        size, now, ready = (
            self._settings.batch_size,
            time.monotonic(),
            {} if self.groups else self.tracker.ready,
        )
        if not ready:
            self._batch_due = math.inf
        elif self._batch_due == math.inf:
            self._batch_due = now + self._settings.batch_wait
        nothing_to_wait_for = self.once and not any(self.tracker.unsettled())
        count = len(ready) if now >= self._batch_due or nothing_to_wait_for else len(ready) // size * size
        self.rules.pass_over_unmarked()
        changes = self._departures()
        for candidate in self.tracker.take(min(count, max(1, _EVENTS_AT_ONCE // size) * size)):
            found = self.rules.changes(candidate)
            changes += found
            if not any(change.file is candidate.file for change in found):
                changes += self._if_not_waiting([candidate.file.path])
        if not ready:
            self._batch_due = math.inf
        elif len(ready) < size <= count:
            self._batch_due = now + self._settings.batch_wait
        changes += self._existing(now, changes)
        self._dispatcher.deliver(self.selection, changes)
        if len(ready) >= size or self._exists_round or (ready and nothing_to_wait_for):
            return now
        exists_due = self._exists_due if self.rules.present and not self.once else math.inf
        return min(self._batch_due if ready else math.inf, self.rules.next_departure(), exists_due)

    async def _pass_over_archived(self, files: list[FileInfo]) -> None:
        archive = self._dispatcher.archive
        await archive.look_up(self.selection.folder, files, self.folder.store.stat)
        sunk = _moved_deeper(Marks(self._dispatcher.ledger, "departed"), self.selection.folder, files)
        for file in files:
            tracked = self.tracker.files.get(file.path)
            if (
                tracked
                and tracked.file == file
                and (file.path in sunk or archive.filed.get(file.path) == file)
            ):
                self.rules.accept_silently(tracked, Why.FILED_AWAY)

    def _departures(self) -> list[Change]:
        # A firing takes no file from a later listing, so that proves nothing.
        if listing := self._first_listing if self.once else self.folder.listing:
            self.rules.listed(listing.started_at)
        unproven, is_failing = self.rules.unproven, self.folder.error is not None
        changes = self.rules.departures(_AT_ONCE, is_failing=is_failing)
        if self.rules.unproven > unproven and not (self.once or is_failing):
            self.folder.list_for(self)
        return changes

    def _silence(self, tracked: Tracked) -> Why | None:
        return self.baseline.silence(tracked)

    def _existing(self, now: float, others: list[Change]) -> list[Change]:
        if not self._exists_round and now >= self._exists_due and not self.once:
            self._exists_due = now + self.selection.poke_interval
            self._exists_round = [] if self.error else list(self.rules.present)
        size = self._settings.batch_size
        count = max(1, _AT_ONCE // size) * size
        paths, self._exists_round = self._exists_round[:count], self._exists_round[count:]
        going = {change.file.path for change in others}
        return self._if_not_waiting([path for path in paths if path not in going])

    def _if_not_waiting(self, paths: list[str]) -> list[Change]:
        present, doubted = self.rules.present, self.tracker.doubted
        return [
            present[path]
            for path in paths
            if path in present and path not in doubted and not self._dispatcher.has_run_waiting(path)
        ]

    def _awaits_departures(self) -> bool:
        return "deleted" in self._settings.events and self.rules.next_departure() < math.inf

    async def _hash(self, look: Inspection) -> Inspection | None:
        try:
            content, after = await digest_of(self.folder.store, look.file, "sha256")
        except UsedUp as error:
            self.tracker.pass_over(look.file, Why.USED_UP, str(error))
            return None
        except FileMissing:
            return None
        except AccessDenied:
            return msgspec.structs.replace(look, readable=False)
        return msgspec.structs.replace(look, file=after, content=content) if after else None


def _moved_deeper(departed: Marks, folder: str, files: list[FileInfo]) -> set[str]:
    """Files with the name, size and time of one that has just left a folder nearer the top.

    That is how an archive by the DAG's own code looks on a store with no file ids. A tag proves less: a
    bucket's may be the same for all files with the same bytes.
    """
    deeper = [file for file in files if not file.tag and "/" in file.path[len(folder) :]]
    if not deeper:
        return set()
    marks = ((path, departed[path]) for path in departed.paths)
    depths = {(mark.version, basename(path)): path.count("/") for path, mark in marks if not mark.identity}
    return {
        file.path
        for file in deeper
        if depths.get((Mark.of(file).version, basename(file.path)), math.inf) < file.path.count("/")
    }
