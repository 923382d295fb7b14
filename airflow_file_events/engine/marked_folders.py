"""A folder's marker, such as `_SUCCESS`, speaks for the whole folder. Only the tracker calls this.

Copy tools send the marker first, last or in between. So a marked folder is whole once it has been still for
`stable_for`. Files that follow their marker with no pause of over a minute belong to it, and once one has,
that minute is waited out. If a file changes later than that, the marker is stale for the whole folder.
A bucket hides an upload until it ends, so there the minute is also waited out if a copy tool sent the marker.
An upload that the server admits to is waited for, however long it takes.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from operator import attrgetter, itemgetter

from airflow_file_events.engine.tracked import UNSETTLED, UNVERIFIED, Moment, Tracked
from airflow_file_events.engine.vouching import FileMarkers, Hold, Sighting
from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.names import quoted
from airflow_file_events.model.reasons import Why
from airflow_file_events.selection.selection import DEFAULT_STABLE_FOR, Selection

LONGEST_PAUSE = 60.0
# A bucket's clock is within minutes of ours, or it would refuse our signatures.
_SURELY_OLD = 3600.0
_UPLOADS_CHECKED_EVERY = 10.0
_ON_ITS_WAY = frozenset({*UNSETTLED, Why.NO_MARKER} - {Why.FOLDER_SETTLING})
_BROKEN = (Why.UNFINISHED, Why.CUT_SHORT, Why.UNREADABLE, *UNVERIFIED)
_AMISS = frozenset({*_BROKEN, Why.TOO_LATE})
_NO_LEFTOVER = -math.inf, ""
_SETTLING = Hold(Why.FOLDER_SETTLING, "it must be still before its marker counts")
_FOLLOWED = Hold(Why.FOLDER_SETTLING, "files have come after its marker, so it must be still for a minute")
_COPIED = Hold(Why.FOLDER_SETTLING, "a copy tool has sent its marker, so it must be still for a minute")


@dataclass(slots=True)
class _Folder:
    """What has happened in a folder and below it. Times are the store's, but `quiet_since` is steady."""

    quiet_since: float = -math.inf
    was_seen_changing: bool = False
    writes: dict[int, tuple[float, float]] = field(default_factory=dict)
    """When writing began and ended. One entry serves all the files that ended in the same second."""
    temporaries: dict[str, float] = field(default_factory=dict)
    last_leftover: tuple[float, str] = _NO_LEFTOVER
    """The time and path of the latest file from before the window."""
    reach: float = -math.inf
    """The marker vouches for what was written until then."""
    last_write: float = -math.inf
    """The end of the last one within that reach."""
    hold: Hold | None = _SETTLING
    late_path: str = ""
    """The file that was last found to make the marker stale."""
    due: float = math.inf
    may_reach_further: bool = False
    is_copy: bool = False
    no_upload_at: float = -math.inf
    """The steady time at which it was still and had no upload under way."""

    def note_write(self, began: float, ended: float) -> None:
        earliest, latest = self.writes.get(int(ended), (began, ended))
        self.writes[int(ended)] = min(began, earliest), max(ended, latest)
        self.may_reach_further |= began <= self.reach + LONGEST_PAUSE

    def note_marker(self, came_at: float) -> None:
        self.reach, self.may_reach_further = max(self.reach, came_at), True

    def extend_reach(self) -> float:
        writes = self.writes.items() if self.may_reach_further else ()
        self.may_reach_further = False
        for second, (began, ended) in sorted(writes, key=lambda write: write[1]):
            if began > self.reach + LONGEST_PAUSE:
                break
            self.reach, self.last_write = max(self.reach, ended), max(self.last_write, ended)
            del self.writes[second]
        return self.reach


class FolderMarkers(FileMarkers):
    """Judges each marked folder once all its files have passed their own checks."""

    def __init__(self, selection: Selection, to_review: list[str], recall: Callable[[str], None]) -> None:
        """`recall` is given each ready file of a folder that has begun to change again."""
        super().__init__(selection, to_review)
        stable_for = selection.criteria.stable_for
        self._still_for = DEFAULT_STABLE_FOR if stable_for is None else stable_for
        self._sets_dates, self._recall = selection.traits.appears_whole, recall
        self._folders: dict[str, _Folder] = {}
        self._timers: list[tuple[float, str]] = []
        self._unconfirmed: set[str] = set()
        self._traces_markers = self._sets_dates and stable_for is None
        self._untraced: dict[str, FileInfo] = {}
        self._uploads: dict[str, tuple[str, float]] = {}
        self._uploads_at: float | None = None
        self._awaiting_uploads: set[str] = set()
        self._looked_at = -math.inf
        self._keys_in = lru_cache(1024)(super()._keys)

    def saw_match(self, tracked: Tracked, seen: Sighting, quiet_since: float) -> None:
        super().saw_match(tracked, seen, quiet_since)
        is_old = self._sets_dates and seen.absent_at is None and seen.at - seen.file.touched_at > _SURELY_OLD
        for key in self._keys(seen.file.path):
            self._note_write(key, seen)
            self._disturb(key, seen, -math.inf if is_old else quiet_since)

    def saw_other(self, seen: Sighting, now: Moment, why: Why) -> None:
        for key in self._keys(seen.file.path):
            self._note_write(key, seen)
            if why is Why.TOO_EARLY:
                folder = self._folders[key]
                folder.last_leftover = max(folder.last_leftover, (seen.file.touched_at, seen.file.path))
            elif why is Why.TEMPORARY:
                self._folders[key].temporaries[seen.file.path] = self._time_of(seen)
                self._disturb(key, seen, _quiet_since(seen, now))

    def moved_on(self, path: str) -> None:
        for key in self._keys(path):
            if (folder := self._folders.get(key)) and folder.hold:
                self._judge_at(key, 0.0)

    def forget(self, path: str) -> None:
        if path in self._sightings:
            super().forget(path)
            self.moved_on(path)
            self._tidy(self._keys(path))

    def lost(self, path: str, now: Moment) -> None:
        super().lost(path, now)
        for key in (keys := self._keys(path)):
            if (folder := self._folders.get(key)) is None:
                continue
            if folder.last_leftover[1] == path:
                folder.last_leftover = _NO_LEFTOVER
                self._judge_at(key, 0.0)
            if folder.temporaries.pop(path, None) is not None:
                self._judge_at(key, 0.0)
        self._tidy(keys)

    def looked(self, steady: float) -> None:
        if steady > self._looked_at:
            self._looked_at, self.needs_listing = steady, False
            while self._unconfirmed:
                self._judge_at(self._unconfirmed.pop(), 0.0)

    def to_trace(self) -> list[FileInfo]:
        markers, self._untraced = list(self._untraced.values()), {}
        return markers

    def was_copied(self, marker: FileInfo) -> None:
        if (seen := self._markers.get(key := self._key(marker.path))) and seen.file == marker:
            self._folders[key].is_copy = True
            self._disturb(key, seen, -math.inf)

    def saw_uploads(self, began: Mapping[str, float], steady: float) -> None:
        latest_first = sorted(began.items(), key=itemgetter(1), reverse=True)
        self._uploads = {key: upload for upload in latest_first for key in self._keys(upload[0])}
        self._uploads_at, self.needs_uploads = steady, False
        while self._awaiting_uploads:
            self._judge_at(self._awaiting_uploads.pop(), 0.0)

    def advance(self, now: Moment) -> None:
        for _ in range(1000):
            if not self._timers or self._timers[0][0] > now.steady:
                break
            due, key = heapq.heappop(self._timers)
            if (folder := self._folders.get(key)) and folder.due == due:
                folder.due = math.inf
                if key in self._markers and key in self._waiting:
                    self._conclude(key, folder, self._judge(key, folder, now))
        self.due = self._timers[0][0] if self._timers else math.inf

    def lack(self, tracked: Tracked, *, is_final: bool = True) -> Hold | None:
        path = tracked.file.path
        if not (keys := [key for key in self._keys(path) if key in self._markers]):
            return Hold(Why.NO_MARKER, quoted(self._rule.markers_for(path[self._cut :])[0]))
        # Only an inspection tells when a slow copy began, so until then the folder's verdict is open.
        if is_final and all(
            self._written_at(tracked, key) > self._folders[key].extend_reach() for key in keys
        ):
            return Hold(Why.OLD_MARKER, self._name(self._markers[keys[0]].file.path))
        return None

    def inspected(self, tracked: Tracked) -> None:
        file, began = tracked.file, tracked.created_at
        # A file that was written long ago and has only been moved in was not on its way all that time.
        if began and (began > file.modified_at or file.touched_at - file.modified_at < LONGEST_PAUSE):
            for key in self._keys(file.path):
                self._folders[key].note_write(min(began, file.touched_at), file.touched_at)

    def hold(self, tracked: Tracked) -> Hold | None:
        """The nearest marker that is not stale decides."""
        holds = [self._folders[key].hold for key in self._keys(tracked.file.path) if key in self._markers]
        if not holds:
            return self.lack(tracked)
        fresh = (hold for hold in holds if hold is None or hold.why is not Why.STALE_MARKER)
        if (hold := next(fresh, holds[0])) and hold.why is Why.STALE_MARKER:
            return self.lack(tracked) or hold
        return hold

    def _marker_changed(self, key: str, now: Moment) -> None:
        if marker := self._markers.get(key):
            self._disturb(key, marker, _quiet_since(marker, now))
            folder = self._folders[key]
            folder.note_marker(self._time_of(marker))
            folder.hold, folder.is_copy = _SETTLING, False
            is_recent = marker.absent_at is not None or now.wall - marker.file.touched_at < LONGEST_PAUSE
            if self._traces_markers and is_recent:
                self._untraced[key] = marker.file
        super()._marker_changed(key, now)

    def _judge(self, key: str, folder: _Folder, now: Moment) -> Hold | None:
        """While files stream in this is called for each, so it looks at all only if the verdict may turn."""
        members, reach = self._waiting[key].values(), folder.extend_reach()
        known = self._waiting[key].get(folder.late_path)
        if (
            known
            and folder.hold
            and folder.hold.why is Why.STALE_MARKER
            and self._written_at(known, key) > reach
        ):
            return folder.hold
        whole_at, waiting = self._whole_at(key, folder, now)
        # The last to come is the last to settle and the likeliest to be late, so searches start there.
        latest = islice(reversed(members), 20)
        if now.steady < whole_at and all(self._written_at(each, key) <= reach for each in latest):
            self._judge_at(key, whole_at)
            return waiting
        if not _ON_ITS_WAY.isdisjoint(map(attrgetter("why"), reversed(members))):
            return folder.hold
        if late := next((each for each in reversed(members) if self._written_at(each, key) > reach), None):
            folder.late_path, marker = late.file.path, self._name(self._markers[key].file.path)
            return Hold(Why.STALE_MARKER, f"{self._name(late.file.path)} came over a minute after {marker}")
        if uploading := self._wait_for_uploads(key, folder, whole_at, waiting, now):
            return uploading
        # Another part may have come since the last look.
        if self._looked_at < max(whole_at, folder.no_upload_at) > folder.quiet_since:
            self._unconfirmed.add(key)
            self.needs_listing = True
            return waiting
        missing = _missing_part(folder, members)
        return Hold(Why.FOLDER_INCOMPLETE, self._name(missing)) if missing else None

    def _wait_for_uploads(
        self, key: str, folder: _Folder, whole_at: float, waiting: Hold, now: Moment
    ) -> Hold | None:
        if self._uploads_at is None or folder.no_upload_at > whole_at:
            return None
        if upload := self._uploads.get(key):
            path, began = upload
            folder.note_write(began, now.wall)
            waiting = Hold(Why.FOLDER_SETTLING, f"{self._name(path)} is still being uploaded")
            if now.steady < (ask_at := self._uploads_at + _UPLOADS_CHECKED_EVERY):
                self._judge_at(key, ask_at)
                return waiting
        elif self._uploads_at >= whole_at:
            folder.no_upload_at = self._uploads_at
            return None
        self._awaiting_uploads.add(key)
        self.needs_uploads = True
        return waiting

    def _whole_at(self, key: str, folder: _Folder, now: Moment) -> tuple[float, Hold]:
        """When the folder will have been still for long enough, and what its files are told until then."""
        still_at, paused_at = folder.quiet_since + self._still_for, folder.quiet_since
        marked_at = self._time_of(self._markers[key])
        is_followed = folder.last_write > marked_at or bool(folder.temporaries)
        if not (is_followed or folder.is_copy):
            return still_at, _SETTLING
        if not folder.was_seen_changing:
            last_write = max([folder.last_write, *folder.temporaries.values()])
            if folder.is_copy:
                last_write = max(last_write, marked_at)
            paused_at = min(paused_at, now.steady - now.wall + last_write)
        return (
            (still_at, _SETTLING)
            if still_at >= paused_at + LONGEST_PAUSE
            else (paused_at + LONGEST_PAUSE, _FOLLOWED if is_followed else _COPIED)
        )

    def _conclude(self, key: str, folder: _Folder, hold: Hold | None) -> None:
        if hold != folder.hold:
            folder.hold = hold
            self._to_review += self._waiting[key]

    def _disturb(self, key: str, seen: Sighting, quiet_since: float) -> None:
        folder = self._folder(key)
        folder.quiet_since = max(folder.quiet_since, quiet_since)
        folder.was_seen_changing |= seen.absent_at is not None
        if folder.hold is None:
            folder.hold = _SETTLING
            for path in self._waiting.get(key, ()):
                self._recall(path)
        self._judge_at(key, 0.0)

    def _note_write(self, key: str, seen: Sighting) -> None:
        folder, file, ended = self._folder(key), seen.file, self._time_of(seen)
        began = min(ended, file.touched_at) if self._sets_dates else ended
        marker = self._markers.get(key)
        if marker and seen.absent_at is not None and not self._has_own_date(seen):
            began = seen.absent_at
            if marker.absent_at is None and file.modified_at <= marker.file.modified_at:
                # The copy keeps dates, so the marker's says nothing of when it came.
                folder.note_marker(marker.at)
        if not seen.is_dated_ahead or seen.absent_at is not None:
            folder.note_write(began, ended)

    def _time_of(self, seen: Sighting) -> float:
        """When this version came, as far as anyone can tell."""
        date, absent_at = seen.file.touched_at, seen.absent_at
        if absent_at is None or seen.file.changed_at is not None:
            return date
        if self._sets_dates:  # S3 dates an upload in parts by its start.
            return date if absent_at - date < LONGEST_PAUSE / 2 else absent_at
        return absent_at if seen.is_dated_ahead else min(max(date, absent_at), seen.at)

    def _written_at(self, tracked: Tracked, key: str) -> float:
        seen = self._sightings[tracked.file.path]
        if seen.absent_at is None:
            return seen.written_at(tracked, self._markers[key])
        return self._time_of(seen)

    def _has_own_date(self, seen: Sighting) -> bool:
        return self._sets_dates or seen.file.changed_at is not None

    def _judge_at(self, key: str, due: float) -> None:
        if key in self._markers and due < (folder := self._folders[key]).due:
            folder.due, self.due = due, min(due, self.due)
            heapq.heappush(self._timers, (due, key))

    def _keys(self, path: str) -> list[str]:
        return self._keys_in(path[: path.rfind("/") + 1])

    def _folder(self, key: str) -> _Folder:
        return self._folders.get(key) or self._folders.setdefault(key, _Folder())

    def _tidy(self, keys: list[str]) -> None:
        for key in keys:
            folder = self._folders.get(key)
            if folder and not (
                key in self._markers or key in self._waiting or folder.temporaries or folder.last_leftover[1]
            ):
                del self._folders[key]

    def _name(self, path: str) -> str:
        return quoted(path[self._cut :])


def _missing_part(folder: _Folder, members: Collection[Tracked]) -> str | None:
    """A file that is held back, or that came with the others but on the far side of a window's edge."""
    if not folder.last_leftover[1] and _AMISS.isdisjoint(map(attrgetter("why"), members)):
        return None
    arrivals = [each.arrived_at for each in members if each.why is not Why.TOO_LATE]
    if not arrivals:
        return None
    left_at, leftover = folder.last_leftover
    if abs(min(arrivals) - left_at) < LONGEST_PAUSE and all(each.file.path != leftover for each in members):
        return leftover
    latest = max(arrivals) + LONGEST_PAUSE
    held = (
        each
        for each in members
        if each.why in _BROKEN or (each.why is Why.TOO_LATE and each.arrived_at < latest)
    )
    return next((each.file.path for each in held), None)


def _quiet_since(seen: Sighting, now: Moment) -> float:
    """For a file whose clock no tracker saves. Its date must do, or a wait that restarts would never end."""
    if seen.absent_at is not None:
        return now.steady
    age = now.wall - seen.file.touched_at
    return now.steady - age if age >= 0 else -math.inf
