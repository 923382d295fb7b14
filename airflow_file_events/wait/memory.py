"""What a sensor remembers across deferrals, reschedules, restarts and retries."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from airflow_file_events.engine.mount_guard import Listing, MountGuard
from airflow_file_events.engine.notes import Notes
from airflow_file_events.engine.tracked import DENIED, KEY_LENGTH, Clocks, Memory, Moment, copies, short_key
from airflow_file_events.engine.tracker import Tracker
from airflow_file_events.model.files import FileInfo, Inspection
from airflow_file_events.model.reasons import Why
from airflow_file_events.model.records import MOST_FILES, storable

FORMAT = 1
MOST_LEFTOVERS = 50_000
"""With more than this, a resumed wait goes by timestamps alone."""
_MOST_CANDIDATES = 10_000
# A file whose clock is not saved would never settle in `reschedule` mode.
_MOST_SAVED = MOST_FILES


def version_key(path: str, version: str) -> str:
    return short_key(path, version)


def _quick_key(file: FileInfo) -> int:
    """Of the version, for this process only."""
    return hash((file.size, file.modified_at, file.tag))


def unpack(keys: str) -> set[str]:
    return {keys[at : at + KEY_LENGTH] for at in range(0, len(keys), KEY_LENGTH)}


class WaitMemory(Memory):
    def __init__(self, saved: Mapping[str, Any] | None = None, *, reads_for_task: bool = True) -> None:
        """`reads_for_task` is false where we run as another user than the task, and cannot judge for it."""
        saved = saved if saved and saved.get("format") == FORMAT else {}
        self.checked_at: float | None = saved.get("checked_at")
        """A file that is in none of our lists was not there at this time."""
        self.device = saved.get("device")
        self.met_at: float | None = saved.get("met_at")
        self.taken = unpack(saved.get("taken", ""))
        """Versions that earlier runs took."""
        self.taken_present: dict[str, str] = {}
        self._earlier_leftovers = unpack(saved.get("leftovers", ""))
        self.clocks = Clocks(saved.get("candidates", {}))
        self._denied = unpack(saved.get("denied", ""))
        self._notes = Notes(dict(saved.get("notes", {})))
        self.told: list[str] = saved.get("told", [])
        """Groups whose `incomplete_after` alert has been raised."""
        self._reads_for_task = reads_for_task
        self._misses = 0
        """Of `taken`. Each costs 60 hashes on S3, which is too much for every file of a huge backlog."""
        self._leftovers: dict[str, int] = {}
        self._leftover_keys: dict[str, str] = {}

    @property
    def leftovers(self) -> int:
        return len(self._leftovers)

    def screen(self, file: FileInfo) -> Why | None:
        if self.taken and (key := self._taken_key(file)):
            self.taken_present[file.path] = key
            return Why.DELIVERED
        if (known := self._leftovers.get(file.path)) is not None:
            if known == _quick_key(file):
                return Why.TOO_EARLY
            self._forget_leftover(file.path)
        elif self._earlier_leftovers and any(
            tag and version_key(file.path, tag) in self._earlier_leftovers
            for tag in (file.version, file.former_tag)
        ):
            self.add_leftover(file)
            return Why.TOO_EARLY
        return None

    def remembers(self, path: str) -> bool:
        return path in self._leftovers or path in self.taken_present

    def knows(self, file: FileInfo) -> bool:
        if file.path in self.taken_present:
            return self.taken_present[file.path] == self._taken_key(file)
        return self._leftovers.get(file.path) == _quick_key(file)

    def forget(self, path: str) -> None:
        self._forget_leftover(path)
        self.taken.discard(self.taken_present.pop(path, ""))

    def notes(self) -> Notes:
        return self._notes

    def may_read(self, found: Inspection) -> bool:
        if self._reads_for_task:
            return found.readable
        return short_key(found.file.path, found.file.changed_at) not in self._denied

    def add_leftover(self, file: FileInfo) -> None:
        self._leftovers[file.path] = _quick_key(file)
        if len(self._leftovers) <= MOST_LEFTOVERS:
            self._leftover_keys[file.path] = version_key(file.path, file.version)

    def folder_is_missing(self, now: Moment) -> None:
        """So files arrive with it. Not if it had some before: then it is likely a mount that dropped."""
        if not (self._earlier_leftovers or self.clocks.files):
            self.checked_at = now.wall

    def first_listing_ended(self, listing: Listing) -> None:
        """Forget what has gone since an earlier process looked, unless this listing may be false."""
        kept = len(self._leftovers) + len(self.taken_present)
        absent = len(self._earlier_leftovers) + len(self.taken) - kept
        if not listing.skipped and not MountGuard(self.device).doubts(replace(listing, vanished=absent)):
            self._earlier_leftovers = set()
            self.taken = set(self.taken_present.values())

    def snapshot(
        self, tracker: Tracker, now: Moment, checked_at: float | None, *, with_clocks: bool = True
    ) -> Callable[[], dict[str, Any]]:
        """Quick. What it returns gives the memory of this moment, and may be called on a thread.

        `checked_at` is the start of the last listing that the tracker holds whole.
        """
        candidates, has_listed = tracker.files, tracker.has_listed
        files, rows = copies(islice(candidates.values(), _MOST_SAVED)), self._notes.rows.copy()
        checked_at = checked_at if has_listed else self.checked_at
        complete = len(self._leftover_keys) == len(self._leftovers) and len(candidates) <= _MOST_SAVED
        denied = {
            short_key(path, candidate.file.changed_at)
            for path, candidate in tracker.having(Why.UNREADABLE).items()
            if candidate.detail == DENIED
        }
        saved = {
            "format": FORMAT,
            "checked_at": checked_at if complete else None,
            "coverage": tracker.selection.coverage(),
            "device": self.device if self._has_unconfirmed() else tracker.device,
            "met_at": self.met_at,
            "leftovers": "".join(self._earlier_leftovers.union(self._leftover_keys.values())),
            "taken": "".join(self.taken),
            "denied": "".join(denied),
            **({"told": self.told} if self.told else {}),
        }

        def finish() -> dict[str, Any]:
            clocks = (tracker.save(files, now) if has_listed else self.clocks).files
            notes = {path: row for path, row in islice(rows.items(), _MOST_SAVED) if storable(path) == path}
            many = {"candidates": {key: list(each) for key, each in clocks.items()}}
            return saved | many | ({"notes": notes} if notes else {})

        return finish if with_clocks else lambda: saved | {"candidates": {}, "notes": {}, "checked_at": None}

    def _taken_key(self, file: FileInfo) -> str | None:
        if (key := version_key(file.path, file.version)) in self.taken:
            return key
        self._misses += 1
        earlier = file.earlier_versions() if file.former_tag or self._misses <= _MOST_CANDIDATES else ()
        return next((key for each in earlier if (key := version_key(file.path, each)) in self.taken), None)

    def _has_unconfirmed(self) -> bool:
        """Whether all that an earlier process remembered is still missing, as when a mount has dropped."""
        return bool(self._earlier_leftovers or self.taken) and not (
            self.taken_present or not self._earlier_leftovers.isdisjoint(self._leftover_keys.values())
        )

    def _forget_leftover(self, path: str) -> None:
        self._leftovers.pop(path, None)
        self._earlier_leftovers.discard(self._leftover_keys.pop(path, ""))
