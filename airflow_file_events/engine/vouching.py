"""Whether a file's own marker, such as `a.csv.done`, vouches for it. Only the tracker calls this."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from airflow_file_events.engine.tracked import Moment, Tracked
from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.names import quoted
from airflow_file_events.model.reasons import Why
from airflow_file_events.selection.selection import Selection

# One `mv *` may bring a marker just before its file.
_ONE_DELIVERY = 0.5
# A date further ahead than this comes from a wrong time zone, not from a clock that drifts.
_DRIFT = 300.0
_HOUR = 3600.0


class Hold(NamedTuple):
    why: Why
    detail: str = ""


class Sighting(Struct, frozen=True, gc=False):
    """When a version of a file was first seen."""

    file: FileInfo
    at: float
    absent_at: float | None
    """When it was last known not to be there. None if it was there at the first look."""
    overwrites: bool = False

    @property
    def is_dated_ahead(self) -> bool:
        return self.file.changed_at is None and self.file.modified_at > self.at + _DRIFT

    def written_at(self, tracked: Tracked, marker: Sighting) -> float:
        """The earliest that this version can have been written, to compare with its marker's time."""
        file = self.file
        if self.is_dated_ahead and marker.file.modified_at <= marker.at + _DRIFT / 2:
            if self.absent_at is not None:
                return self.absent_at
            hours = math.ceil((file.modified_at - self.at - _DRIFT) / _HOUR)
            return file.modified_at - hours * _HOUR - _DRIFT
        # A sender may have preserved an old modification time. A change time alone may be that of a chmod.
        replaced_at = min(file.touched_at, self.absent_at or 0.0) - _ONE_DELIVERY if self.overwrites else 0.0
        return max(min(file.modified_at, file.touched_at), tracked.created_at or 0.0, replaced_at)


class FileMarkers:
    """Owns the markers that have been seen, and knows which files wait for each."""

    def __init__(self, selection: Selection, to_review: list[str]) -> None:
        """Files whose verdict may have changed are added to `to_review`."""
        assert selection.markers
        self._rule, self._cut, self._to_review = selection.markers, len(selection.folder), to_review
        self._markers: dict[str, Sighting] = {}
        self._sightings: dict[str, Sighting] = {}
        self._waiting: dict[str, dict[str, Tracked]] = {}
        self.due = math.inf
        """The steady time at which `advance` has work."""
        self.needs_listing = self.needs_uploads = False

    def saw_marker(self, seen: Sighting, now: Moment, was_chmod: bool) -> None:
        key = self._key(seen.file.path)
        before = self._markers.get(key)
        if not (before and before.file.version == seen.file.version and seen.file.local_clock and was_chmod):
            self._markers[key] = seen
            self._marker_changed(key, now)

    def saw_match(self, tracked: Tracked, seen: Sighting, quiet_since: float) -> None:
        """A tracked file is new or has changed."""
        path = seen.file.path
        if (before := self._sightings.get(path)) is None:
            for key in self._keys(path):
                self._waiting.setdefault(key, {})[path] = tracked
        if before is None or before.file.version != seen.file.version:
            self._sightings[path] = seen

    def saw_other(self, seen: Sighting, now: Moment, why: Why) -> None:
        """A match that needs no tracking, or a temporary file that will become a match."""

    def moved_on(self, path: str) -> None:
        """The tracker is giving this file another state."""

    def inspected(self, tracked: Tracked) -> None:
        """Its creation time is now known, if the store has one."""

    def forget(self, path: str) -> None:
        """The file is no longer tracked."""
        if self._sightings.pop(path, None):
            for key in self._keys(path):
                del self._waiting[key][path]
                if not self._waiting[key]:
                    del self._waiting[key]

    def lost(self, path: str, now: Moment) -> None:
        if self._markers.pop(key := self._key(path), None):
            self._marker_changed(key, now)

    def looked(self, steady: float) -> None:
        """All that was there at this time has been seen."""

    def to_trace(self) -> list[FileInfo]:
        """New markers that count for less if a copy tool has sent them. Each is given once."""
        return []

    def was_copied(self, marker: FileInfo) -> None:
        """A copy tool has sent it, so more files may be on their way."""

    def saw_uploads(self, began: Mapping[str, float], steady: float) -> None:
        """These matches were on their way at this time, though no listing showed them."""

    def advance(self, now: Moment) -> None:
        """Do what is `due`."""

    def lack(self, tracked: Tracked, *, is_final: bool = True) -> Hold | None:
        """A marker that is missing or too old. Unless `is_final`, the file has yet to be inspected."""
        path = tracked.file.path
        name = self._rule.markers_for(path[self._cut :])[0]
        if (marker := self._markers.get(self._rule.key(name))) is None:
            return Hold(Why.NO_MARKER, quoted(name))
        return (
            None if _follows(marker, self._sightings[path], tracked) else Hold(Why.OLD_MARKER, quoted(name))
        )

    def hold(self, tracked: Tracked) -> Hold | None:
        """What keeps back a file that has passed every check of its own."""
        return self.lack(tracked)

    def marker_of(self, path: str) -> FileInfo | None:
        """The nearest that is there."""
        return next((seen.file for key in self._keys(path) if (seen := self._markers.get(key))), None)

    def _marker_changed(self, key: str, now: Moment) -> None:
        self._to_review += self._waiting.get(key, ())

    def _key(self, marker_path: str) -> str:
        return self._rule.key(marker_path[self._cut :])

    def _keys(self, path: str) -> list[str]:
        return list(map(self._rule.key, self._rule.markers_for(path[self._cut :])))


def _follows(marker: Sighting, seen: Sighting, tracked: Tracked) -> bool:
    if max(marker.file.modified_at, marker.file.touched_at) >= seen.written_at(tracked, marker):
        return True
    if marker.file.changed_at is not None or marker.file.tag or marker.absent_at is None:
        return False
    # Where the sender sets every date, the order in which we saw them come says more.
    last_look = -math.inf if seen.absent_at is None else seen.absent_at
    return marker.absent_at > last_look or (seen.is_dated_ahead and marker.absent_at == last_look)
