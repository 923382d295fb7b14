"""Finds what has changed in one folder, by listing it or by confirming hints, and tells its subscribers."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import aclosing
from functools import partial

from msgspec.structs import replace

from airflow_file_events.engine import clock
from airflow_file_events.engine.hints import Hints
from airflow_file_events.engine.mount_guard import Listing
from airflow_file_events.engine.snapshot import Snapshot
from airflow_file_events.engine.subscribers import Roster, Subscriber
from airflow_file_events.model.errors import FolderMissing, NotAFolder, PassingFault, StoreError
from airflow_file_events.model.files import FileInfo
from airflow_file_events.stores.feed import Feed, Hint, Listener

MOST_FILES = 5_000_000
"""In one listing. They take a triggerer gigabytes, and all its triggers would share its fate."""
_BATCH = 500


class ChangeFinder:
    """Keeps the snapshot up to date. It lives while its folder runs, which makes one call at a time."""

    def __init__(
        self, folder: Listener, feed: Feed | None, roster: Roster, hints: Hints, snapshot: Snapshot
    ) -> None:
        self._folder, self._feed, self._roster, self._hints = folder, feed, roster, hints
        self._snapshot = snapshot
        self._listing: Listing | None = None

    async def list_all(self, notified: bool, touched: set[Subscriber]) -> Listing:
        """`notified` says that files are known to have gone. Those who were told something join `touched`."""
        scope, began, previous = self._roster.scope, time.time(), self._listing
        if self._feed:
            await self._feed.attach(self._folder)
        self._hints.new_folders.clear()
        if not self._snapshot.prints:
            for subscriber in list(self._roster.joining.members):
                await self._snapshot.expect(list(subscriber.expected))
        missing, had = self._snapshot.prints.copy(), len(self._snapshot.prints)
        files, device, skipped, changed = 0, None, dict[str, str](), list[FileInfo]()
        ignored: dict[str, str] = {}
        async with aclosing(self._folder.store.list(scope, self._entering())) as pages:
            async for page in pages:
                files, device = files + len(page.files), page.device
                if files > MOST_FILES:
                    raise StoreError(
                        f"The folder holds more than the limit of {MOST_FILES:,} files to watch."
                    )
                skipped |= page.skipped
                ignored |= page.ignored
                if self._hints.waiting:  # What was removed counts as gone. Its hint will find any successor.
                    page.files = [f for f in page.files if not self._hints.was_removed(f.path)]
                if had or self._roster.active.members:
                    changed = self._snapshot.note(page.files, missing)
                else:
                    self._snapshot.note_first(page.files)
                self._report_unannounced(changed)
                await self._roster.joining.tell(page.files, None, touched)
                await self._roster.active.tell(changed, previous.started_at if previous else None, touched)
        gone = await self._snapshot.forget(missing, scope, skipped)
        # Hints still to be confirmed are notifications too.
        unannounced = 0 if notified else sum(path not in self._hints.waiting for path in gone)
        listing = Listing(began, files, unannounced, device, skipped, had - len(missing), ignored)
        await self._roster.active.tell_gone(gone, listing, touched)
        await self._roster.joining.tell_gone(gone, listing, touched)
        self._listing = listing
        if previous is None or _shape(previous) != _shape(listing):
            for subscriber in self._roster.active.members:
                subscriber.tracker.listed(listing, clock.now())
            touched.update(self._roster.active.members)
        for subscriber in list(self._roster.joining.members):
            self._roster.joining.discard(subscriber)
            self._roster.active.add(subscriber)
            subscriber.first_listing_ended(listing)
            touched.add(subscriber)
        self._hints.listing_ended()
        return listing

    def _report_unannounced(self, changed: list[FileInfo]) -> None:
        if changed and self._feed and self._listing and not self._roster.joining.members:
            paths = [
                file.path
                for file in changed[:20]
                if file.path not in self._hints.waiting and self._folder.wants(file.path)
            ]
            if paths:
                self._feed.unannounced(self._folder, paths)

    def _entering(self) -> Callable[[str], None] | None:
        return partial(self._feed.entering, self._folder) if self._feed else None

    async def follow_hints(self) -> None:
        touched: set[Subscriber] = set()
        try:
            if hints := self._hints.take(_BATCH):
                await self._confirm_hints(hints, touched)
            if self._hints.new_folders:
                await self._list_new_folder(self._hints.new_folders.pop(), touched)
        finally:
            self._hints.confirming = {}
            for subscriber in touched:
                subscriber.wake()

    async def _confirm_hints(self, hints: dict[str, set[Hint]], touched: set[Subscriber]) -> None:
        try:
            found = await self._folder.store.stat_many(list(hints))
            await self._check_folder(hints, found)
        except PassingFault:
            self._hints.put_back()
            raise
        except StoreError:
            self._hints.left_to_listing.update(hints)
            # A listing passes over the one path that cannot be looked at, or fails for good.
            self._folder.rescan()
            return
        gone, present, closed = list[str](), list[FileInfo](), list[FileInfo]()
        for (path, kinds), file in zip(hints.items(), found, strict=True):
            if file is None and kinds == {Hint.ARRIVED} and path in self._snapshot.prints:
                self._hints.left_to_listing.add(path)
                self._folder.rescan()
                continue
            # A late word of a removal is not about a file that a listing has since found. Only a local
            # disk's change time tells that from a file that was sent again unchanged.
            is_known = file is not None and file.local_clock and self._snapshot.holds(file)
            replaced = Hint.REMOVED in kinds and not is_known
            if (file is None or replaced) and self._snapshot.prints.pop(path, None) is not None:
                gone.append(path)
            if file is None:
                continue
            self._hints.found(file)
            (closed if Hint.CLOSED in kinds else present).append(file)
        self._snapshot.note(closed, {})
        await self._roster.active.tell_gone(gone, None, touched)
        await self._roster.active.tell(self._snapshot.note(present, {}) + closed, time.time(), touched)

    async def _check_folder(self, hints: dict[str, set[Hint]], found: Sequence[FileInfo | None]) -> None:
        """A disk goes on announcing renames in a folder that has been moved away with its parent."""
        absent = (kinds for kinds, file in zip(hints.values(), found, strict=True) if file is None)
        is_missing = any(Hint.REPLACED in kinds and Hint.REMOVED not in kinds for kinds in absent)
        if is_missing and not await self._folder.store.is_folder(self._roster.path):
            self._folder.rescan()

    async def _list_new_folder(self, folder: str, touched: set[Subscriber]) -> None:
        depth = self._roster.scope.depth - folder[len(self._roster.path) :].count("/")
        scope = replace(self._roster.scope, folder=folder, depth=depth, prefixes=("",))
        try:
            async with aclosing(self._folder.store.list(scope, self._entering())) as pages:
                async for page in pages:
                    await self._roster.active.tell(self._snapshot.note(page.files, {}), time.time(), touched)
        except (FolderMissing, NotAFolder):
            pass  # Gone again.
        except StoreError:
            self._folder.rescan()


def _shape(listing: Listing) -> object:
    """All of a listing that trackers care about besides its files."""
    return bool(listing.files), listing.device, listing.skipped, listing.ignored
