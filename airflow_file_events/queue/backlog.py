"""The messages that wait in a queue, in order. The tracker decides when another writer's file is ready."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Mapping

from airflow_file_events.engine import clock
from airflow_file_events.engine.tracked import Moment, Tracked
from airflow_file_events.engine.tracker import Tracker
from airflow_file_events.model.files import FileInfo, Inspection, Page
from airflow_file_events.model.reasons import Why
from airflow_file_events.queue.layout import Layout

# While messages are ready, listing again may take this share of the time, whatever the folder's size.
_LISTING_SHARE = 0.05
_INSPECTED_AT_ONCE = 64


class Backlog:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._files, self._selection = layout, layout.files, layout.selection
        # It is never told that it has listed, so every file is judged by its own timestamps: all
        # consumers then agree on the order, however seldom each looks.
        self.tracker = Tracker(layout.selection, numbered=True)
        self._snapshot: dict[str, FileInfo] = {}
        self._unlisted: set[str] = set()
        self.has_listed = self.is_settling = False
        """As of the last time that nothing was ready, like `settles_at`."""
        self.settles_at = math.inf
        self.list_at = -math.inf
        self.settled: Mapping[str, str] = {}
        """The versions that a trigger saw settle, by path."""

    async def list(self) -> None:
        began, before, tracker = time.monotonic(), self._snapshot, self.tracker
        finished, matches = self._layout.finished, self._selection.matches
        listed = await self._files.listing(self._selection.scope)
        snapshot = {file.path: file for file in listed.files if not file.path.startswith(finished)}
        news = [file for path, file in snapshot.items() if before.get(path) != file]
        doubtful = [file for file in news if matches(file.path)]
        if self._selection.traits.claims == "conditional":  # There a note comes after its file.
            parked = [*tracker.unsettled(), *tracker.having(Why.EMPTY).values()]
            doubtful += [one.file for one in parked if snapshot.get(one.file.path) == one.file]
        whole = await self._layout.vouched(doubtful)
        if self.settled:
            whole.update(file.path for file in doubtful if self.settled.get(file.path) == file.version)

        now, self._snapshot = clock.now(), snapshot
        tracker.lost(before.keys() - snapshot.keys(), now)
        self._explain_unlisted(listed, now)
        for file in news:
            tracker.drop(file.path)
        tracker.saw([file for file in news if file.path not in whole], now, None)
        tracker.looked(now.wall - (now.steady - began), now)
        tracker.advance(now, sys.maxsize)  # Also judges the files whose markers have come or gone.
        for path in whole:
            tracker.saw_whole(snapshot[path], now)
        self.has_listed = True
        self.list_at = time.monotonic() + (time.monotonic() - began) / _LISTING_SHARE

    async def pop(self) -> Tracked | None:
        """The first ready file. It is not offered again until it changes, or after `forget`."""
        tracker = self.tracker
        self._advance()
        while not tracker.is_next_ready:
            if not tracker.having(Why.CHECKING):
                self.list_at = -math.inf if tracker.needs_listing else self.list_at
                self.is_settling = self.list_at == -math.inf or any(tracker.unsettled())
                self.settles_at = tracker.next_due() if self.is_settling else math.inf
                return None
            await self._inspect()
            if self._selection.markers:  # A marked folder is judged once its files have been.
                self._advance()
        [first] = tracker.take(1)
        return first

    def add(self, file: FileInfo) -> None:
        """A message that this process has published or given back."""
        if self.has_listed and self._selection.matches(file.path):
            self._snapshot[file.path] = file
            self.tracker.saw_whole(file, clock.now())

    def find(self, path: str) -> FileInfo | None:
        return self._snapshot.get(path)

    def forget(self, path: str) -> None:
        self._snapshot.pop(path, None)

    def missed(self, seconds: float) -> None:
        """Time went on a file that had gone. Once that outweighs a listing, one is due."""
        self.list_at -= seconds / _LISTING_SHARE

    def _advance(self) -> None:
        if self.tracker.next_due() <= time.monotonic():
            self.tracker.advance(clock.now(), sys.maxsize)

    def _explain_unlisted(self, listed: Page, now: Moment) -> None:
        before, self._unlisted = self._unlisted, {*listed.skipped, *listed.ignored} - self._snapshot.keys()
        self.tracker.lost(before - self._unlisted - self._snapshot.keys(), now)
        for why, entries in ((Why.UNREADABLE, listed.skipped), (Why.IGNORED, listed.ignored)):
            for path, cause in entries.items():
                is_message = path in self._snapshot and self._selection.matches(path)
                if not (is_message or (path + "/").startswith((*self._layout.finished, self._layout.own))):
                    self.tracker.pass_over(FileInfo(path, 0, 0.0), why, cause)

    async def _inspect(self) -> None:
        files, selection = self.tracker.to_inspect(_INSPECTED_AT_ONCE), self._selection
        paths, probe = [file.path for file in files], selection.criteria.probe_writers
        try:
            if selection.traits.needs_inspection:
                found = await self._files.again(lambda: self._files.store.inspect(paths, probe_writers=probe))
            else:
                found = [Inspection(file) for file in files]  # The claim checks the version.
        except BaseException as error:
            for file in files:
                self.tracker.postpone(file, 0.0, str(error))
            raise
        now = clock.now()
        for file, inspection in zip(files, found, strict=True):
            if inspection and inspection.file == file:
                self.tracker.inspected(file, inspection, now)
            else:
                self.tracker.drop(file.path)
                self.forget(file.path)
                self.list_at = -math.inf if inspection else self.list_at
