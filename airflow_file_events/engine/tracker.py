"""The one place where observations and the time become ready files, reasons and the next time to wake."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from itertools import islice
from typing import Any, Final, cast

from airflow_file_events.engine.candidates import CLOCK_TICK, Candidate, Candidates
from airflow_file_events.engine.explanations import Explanations
from airflow_file_events.engine.jobs import Jobs
from airflow_file_events.engine.marked_folders import FolderMarkers
from airflow_file_events.engine.mount_guard import Listing, MountGuard
from airflow_file_events.engine.tracked import DENIED, UNSETTLED, Clocks, Memory, Moment, Tracked, short_key
from airflow_file_events.engine.unfinished import Unfinished
from airflow_file_events.engine.vouching import FileMarkers, Hold, Sighting
from airflow_file_events.model.files import FileInfo, Inspection
from airflow_file_events.model.ordering import Position
from airflow_file_events.model.reasons import Reasons, Why, show_time
from airflow_file_events.model.records import make_companion
from airflow_file_events.model.working_names import Use, may_be_working
from airflow_file_events.schedule.window import Window
from airflow_file_events.selection.selection import Selection

_RECHECK_UNREADABLE, _RECHECK_WRITER = 30.0, 5.0


class Tracker:
    """Owns each matching file's state. A subscription says what is seen; the owner takes what is ready."""

    def __init__(
        self,
        selection: Selection,
        memory: Memory | None = None,
        window: Window | None = None,
        *,
        earlier: Clocks | None = None,
        numbered: bool = False,
    ) -> None:
        """`earlier` is what another tracker saved. It applies to the first listing."""
        self.selection: Final = selection
        self._memory, self._window = memory or Memory(), window or Window()
        self._earlier = earlier or Clocks()
        self._candidates = Candidates(selection.ordering(numbered=numbered))
        self.files: Final[Mapping[str, Tracked]] = self._candidates.by_path
        self.ready: Final = self.having(Why.READY)
        self._mount_guard = MountGuard(self._memory.device)
        self._writers: Mapping[str, float] = {}
        self._was_chmod: Callable[[str], bool] = lambda _: False
        self._was_renamed: Callable[[FileInfo], bool] = lambda _: False
        self.trusts_renames = False
        """For an owner that takes files singly. Others count on settling to gather a delivery's parts."""
        self.is_mid_review = False
        """A verdict has reached only some of its files, and the others may come first in the order."""
        self._has_listed = False
        self._explanations = Explanations(selection)
        self._to_review: list[str] = []
        self._unfinished, self._jobs = Unfinished(), Jobs()
        self._markers: FileMarkers | None = None
        if (rule := selection.markers) and rule.is_for_folder:
            self._markers = FolderMarkers(selection, self._to_review, self._recall)
        elif rule:
            self._markers = FileMarkers(selection, self._to_review)
        self._cut = len(selection.folder)

    @property
    def revision(self) -> int:
        """Changes whenever the reasons may have."""
        return self._candidates.revision + self._explanations.revision

    @property
    def has_listed(self) -> bool:
        return self._has_listed

    @property
    def device(self) -> int | None:
        """On which the remembered files were last seen."""
        return self._mount_guard.device

    @property
    def doubted(self) -> Set[str]:
        """Remembered files that are missing from a listing which may be false."""
        return self._mount_guard.paths

    @property
    def doubted_until(self) -> float:
        return self._mount_guard.due

    @property
    def is_next_ready(self) -> bool:
        """A ready file comes before all that await inspection, which can only move a file back."""
        ready, checking = self._candidates.first(Why.READY), self._candidates.first(Why.CHECKING)
        return ready is not None and (checking is None or ready.position < checking.position)

    @property
    def needs_listing(self) -> bool:
        """A marked folder seems whole, and only a fresh listing can show that nothing more has come."""
        return self._markers is not None and self._markers.needs_listing

    @property
    def is_settling(self) -> bool:
        """Something may become ready with no further change in the folder."""
        return any(self.unsettled())

    def vouchers(self, file: FileInfo) -> dict[str, Any]:
        """Keys for the file's record."""
        marker = self._markers and self._markers.marker_of(file.path)
        return {"companions": [make_companion("marker", self.selection.folder, marker)]} if marker else {}

    def having(self, why: Why) -> Mapping[str, Tracked]:
        return self._candidates.having(why)

    def unsettled(self) -> Iterator[Tracked]:
        return (candidate for why in UNSETTLED for candidate in self.having(why).values())

    def order(self, tracked: Tracked) -> Position:
        return self._candidates.order(tracked.file, tracked.arrived_at)

    def is_busy_with(self, path: str) -> bool:
        candidate = self._candidates.by_path.get(path)
        return candidate is not None and (candidate.due < math.inf or candidate.why is Why.CHECKING)

    def next_due(self) -> float:
        """The steady time at which `advance` has work."""
        due = min(self._candidates.next_due(), self._mount_guard.due)
        return 0.0 if self._to_review else min(due, self._markers.due) if self._markers else due

    def listen(
        self,
        writers: Mapping[str, float],
        was_chmod: Callable[[str], bool],
        was_renamed: Callable[[FileInfo], bool],
    ) -> None:
        """What only a feed knows: open files, each believed until a steady time, a chmod, a rename."""
        self._writers, self._was_chmod, self._was_renamed = writers, was_chmod, was_renamed

    def saw(self, files: Iterable[FileInfo], now: Moment, absent_at: float | None) -> None:
        """Files that are new or changed since `absent_at`, which is None if nobody had looked before."""
        matcher, rule, cut = self.selection.matcher, self.selection.markers, self._cut
        may_speak = self.selection.may_any_speak(files := list(files))
        for file in files:
            relative = file.path[cut:]
            for part, then in self._jobs.saw_marker(file.path) if may_speak else ():
                if self._markers:
                    self._markers.lost(part.path, now)
                self._saw_match(part, now, then)
            if rule and self._markers and rule.is_marker(relative):
                seen = self._sighting(file, now, absent_at)
                self._markers.saw_marker(seen, now, self._was_chmod(file.path))
            elif matcher.matches(relative):
                self._saw_match(file, now, absent_at)
            else:
                if may_speak and may_be_working(relative):
                    self._saw_working(file, now, absent_at)
                if why := matcher.near_miss(relative, thorough=self._explanations.has_room(self._has_listed)):
                    self.pass_over(file, why)

    def saw_whole(self, file: FileInfo, now: Moment) -> None:
        """Its writer vouches for this file, so it needs no settling, marker or inspection."""
        self.drop(file.path)
        candidate = Candidate(file, file.modified_at, now.wall, now.steady, True)
        is_small = file.size < self.selection.criteria.min_size
        self._candidates.put(candidate, Why.TOO_SMALL if is_small else Why.READY)

    def lost(self, paths: Iterable[str], now: Moment, listing: Listing | None = None) -> None:
        """Files that are gone, by a confirmed hint or by missing from `listing`."""
        doubtful = listing is not None and self._mount_guard.doubts(listing)
        for path in paths:
            self.drop(path)
            self._explanations.lost(path)
            self._jobs.lost(path)
            self._to_review += self._unfinished.lost(path)
            if self._markers:
                self._markers.lost(path, now)
            if doubtful and self._memory.remembers(path):
                self._mount_guard.add(path, now.steady)
            elif self._memory.remembers(path):
                self._mount_guard.paths.discard(path)
                self._memory.forget(path)

    def end_first_listing(self) -> None:
        """For an owner that calls `listed` later, once it has worked out what it has `lost`."""
        self._has_listed = True

    def listed(self, listing: Listing, now: Moment) -> None:
        """A listing has ended, and its changes have been given to `saw` and `lost`."""
        self._has_listed = True
        self._mount_guard.listed(listing, now.steady)
        self._mount_guard.believe_by(self._earlier.doubted_until)
        self._earlier = Clocks()
        self._explanations.listed(listing)
        self.looked(listing.started_at, now)

    def looked(self, wall: float, now: Moment) -> None:
        """All that was in the folder at this time has been given to `saw`."""
        if self._markers:
            self._markers.looked(wall - now.wall + now.steady)

    def advance(self, now: Moment, limit: int = 1000) -> None:
        for candidate in islice(self._candidates.pop_due(now.steady), limit):
            self._evaluate(candidate, now, recheck=True)
        if self._markers:
            self._markers.advance(now)
        # A few at a time, as one folder's marker may concern more files than one turn of the loop can handle.
        for _ in range(min(limit, len(self._to_review))):
            if (waiting := self._candidates.by_path.get(self._to_review.pop())) is None:
                continue
            if waiting.has_passed and self.selection.markers and self.selection.markers.is_for_folder:
                self._conclude(waiting)
            elif waiting.has_passed or waiting.why in (Why.NO_MARKER, Why.OLD_MARKER, Why.UNFINISHED):
                self._evaluate(waiting, now)
        self.is_mid_review = bool(self._to_review)
        for path in self._mount_guard.confirmed(now.steady, limit):
            self._memory.forget(path)

    def markers_to_trace(self) -> list[FileInfo]:
        """Those that a copy tool has sent must be given to `marker_was_copied` before the next `advance`."""
        return self._markers.to_trace() if self._markers else []

    def marker_was_copied(self, marker: FileInfo) -> None:
        if self._markers:
            self._markers.was_copied(marker)

    @property
    def needs_uploads(self) -> bool:
        """Never before the first `saw_uploads`, so an owner that takes files singly need not ask."""
        return self._markers is not None and self._markers.needs_uploads

    def saw_uploads(self, began: Mapping[str, float], asked_at: Moment) -> None:
        if self._markers:
            self._markers.saw_uploads(began, asked_at.steady)

    def to_inspect(self, limit: int) -> list[FileInfo]:
        """Files whose time is up. Each must be given to `inspected` or `postpone`."""
        return [candidate.file for candidate in self._candidates.pop_first(Why.CHECKING, limit)]

    def inspected(self, asked: FileInfo, found: Inspection | None, now: Moment) -> None:
        candidate = self._candidates.by_path.get(asked.path)
        if candidate is None or candidate.why is not Why.CHECKING or candidate.file != asked:
            return
        if found is None:
            self.drop(asked.path)
            return
        if (absent_at := candidate.absent_at) is not None:
            candidate.absent_at = None
            if absent_at - CLOCK_TICK <= (found.created_at or -math.inf) < self._window.end:
                candidate.arrived_at = max(absent_at, found.created_at or 0.0)
        if absent_at is not None or found.file != asked:
            self._saw_match(found.file, now, now.wall)
            return
        candidate.identity, candidate.created_at = found.identity, found.created_at
        candidate.content = found.content
        if self._markers:
            self._markers.inspected(candidate)
            self._markers.moved_on(asked.path)
        if candidate.was_there and (found.created_at or 0.0) > candidate.arrived_at:
            candidate.arrived_at = max(candidate.arrived_at, min(found.created_at or 0.0, now.wall))
        if found.writer_open or (found.writer_open is None and self._writers.get(asked.path, 0) > now.steady):
            candidate.refusals += 1
            pause = min(_RECHECK_WRITER, 0.005 * 2 ** min(candidate.refusals, 16))
            self._candidates.put(candidate, Why.WRITER_OPEN, now.steady + pause)
        elif candidate.arrived_at < self._window.start:
            self.drop(asked.path)
            self._leave_over(asked, now)
        elif self._hold(candidate):
            return
        elif not self._memory.may_read(found):
            self._candidates.put(candidate, Why.UNREADABLE, now.steady + _RECHECK_UNREADABLE, DENIED)
        elif found.cut_short:
            self._candidates.put(candidate, Why.CUT_SHORT, now.steady + _RECHECK_UNREADABLE, found.cut_short)
        else:
            self._conclude(candidate)

    def postpone(self, asked: FileInfo, until: float, cause: str) -> None:
        """The inspection failed."""
        if (candidate := self._candidates.by_path.get(asked.path)) and candidate.why is Why.CHECKING:
            self._candidates.put(candidate, Why.UNREADABLE, until, cause)
            if self._markers:
                self._markers.moved_on(asked.path)

    def take(self, limit: int) -> Iterator[Tracked]:
        """Hand over the first ready files. Each is forgotten when the caller asks for the next."""
        while limit > 0 and (candidate := self._candidates.first(Why.READY)):
            yield candidate
            self.drop(candidate.file.path)
            limit -= 1

    def save(self, files: Iterable[Tracked], now: Moment) -> Clocks:
        """The clocks of these files, for the `earlier` of another tracker. A thread may give it copies."""
        epoch = now.wall - now.steady
        saved = {short_key(each.file.path): cast("Candidate", each).save(epoch) for each in files}
        return Clocks(saved, epoch, self._mount_guard.due)

    def pass_over(self, file: FileInfo, why: Why, detail: str = "") -> None:
        """Stop tracking this version, and keep the reason."""
        self.drop(file.path)
        self._explanations.add(file, why, detail)

    def reasons(self, now: Moment, others: Sequence[str] = ()) -> Reasons:
        """`others` are some more paths in the folder, named if they are no near miss either."""
        return self._explanations.reasons(self._candidates, now, others)

    def _sighting(self, file: FileInfo, now: Moment, absent_at: float | None) -> Sighting:
        if not self._has_listed or self._memory.knows(file):
            return Sighting(file, now.wall, None)
        known = self._candidates.by_path.get(file.path)
        overwrites = known.file.version != file.version if known else self._memory.remembers(file.path)
        return Sighting(file, now.wall, absent_at, overwrites)

    def _saw_working(self, file: FileInfo, now: Moment, absent_at: float | None) -> None:
        stands_for_match, relative = self.selection.matcher.stands_for_match, file.path[self._cut :]
        if self._markers and stands_for_match(relative, Use.TEMPORARY, Use.CONTROL):
            self._markers.saw_other(self._sighting(file, now, absent_at), now, Why.TEMPORARY)
        is_control = stands_for_match(relative, Use.CONTROL)
        subject = self._unfinished.saw_control_file(file.path) if is_control else ""
        if candidate := self._candidates.by_path.get(subject):
            self._evaluate(candidate, now)

    def _saw_match(self, file: FileInfo, now: Moment, absent_at: float | None) -> None:
        path = file.path
        seen = self._sighting(file, now, absent_at) if self._markers else None
        if path in self._mount_guard.paths and self._memory.knows(file):
            self._mount_guard.returned(path)
        elif path in self._mount_guard.paths:  # It had really gone, and this is another.
            self._mount_guard.paths.remove(path)
            self._memory.forget(path)
        if why := self._memory.screen(file):
            self._set_aside(file, why, seen, now)
            return
        if commit := self._jobs.awaited_marker(file, absent_at):
            # Untracked, like a temporary file, so that a failed job holds up no later one.
            self.pass_over(file, Why.UNCOMMITTED, commit)
            if self._markers and seen:
                self._markers.saw_other(seen, now, Why.TEMPORARY)
            return
        if (candidate := self._candidates.by_path.get(path)) is None:
            candidate = self._meet(file, now, absent_at)
            if candidate is None:
                return
        elif candidate.file != file:
            if candidate.file.version != file.version and candidate.arrived_at < self._window.start:
                candidate.arrived_at, candidate.was_there = now.wall, False
            candidate.grew = candidate.grew or file.size != candidate.file.size
            candidate.file, candidate.quiet_since = file, now.steady
        elif candidate.why is Why.READY and path not in self._writers:
            return
        if self._markers and seen:
            self._markers.saw_match(candidate, seen, self._jobs.quiet_since(candidate))
        candidate.refusals = 0
        self._evaluate(candidate, now)

    def _meet(self, file: FileInfo, now: Moment, absent_at: float | None) -> Candidate | None:
        candidate = Candidate.met(file, now, absent_at)
        opens = self._window.start
        if not self._has_listed:
            candidate.restore(self._earlier, now)
        if candidate.arrived_at < opens and min(now.wall, max(absent_at or 0.0, file.touched_at)) < opens:
            self._leave_over(file, now)
            return None
        if absent_at is not None and absent_at < self._window.end <= candidate.arrived_at:
            candidate.absent_at = absent_at
        self._explanations.remove(file.path)
        return candidate

    def _conclude(self, candidate: Candidate) -> None:
        """The file has passed its own checks. Its marker has the last word."""
        candidate.has_passed = True
        hold = self._markers.hold(candidate) if self._markers else None
        self._candidates.put(candidate, hold.why if hold else Why.READY, detail=hold.detail if hold else "")

    def _recall(self, path: str) -> None:
        if (candidate := self._candidates.by_path.get(path)) and candidate.has_passed:
            self._conclude(candidate)

    def _leave_over(self, file: FileInfo, now: Moment) -> None:
        self._memory.add_leftover(file)
        self._set_aside(file, Why.TOO_EARLY, Sighting(file, now.wall, None), now)

    def _set_aside(self, file: FileInfo, why: Why, seen: Sighting | None, now: Moment) -> None:
        if self._markers and seen:
            self._markers.saw_other(seen, now, why)
        if self._explanations.has_room(self._has_listed):
            self.pass_over(file, why)

    def _settle_time(self, candidate: Candidate) -> float:
        is_renamed = self.trusts_renames and self._was_renamed(candidate.file)
        return self.selection.settle_time(candidate.file, is_renamed)

    def _evaluate(self, candidate: Candidate, now: Moment, recheck: bool = False) -> None:
        candidate.has_passed = False
        if self._markers:
            self._markers.moved_on(candidate.file.path)
        settled_at = candidate.quiet_since + self._settle_time(candidate)
        if candidate.absent_at is not None:
            self._candidates.put(candidate, Why.CHECKING)
        elif candidate.arrived_at >= self._window.end:
            self._candidates.put(candidate, Why.TOO_LATE, detail=show_time(candidate.arrived_at))
        elif now.steady < settled_at:
            self._candidates.put(candidate, Why.GROWING if candidate.grew else Why.SETTLING, settled_at)
        elif not recheck and self._writers.get(candidate.file.path, 0.0) > now.steady:
            self._candidates.put(candidate, Why.WRITER_OPEN, now.steady + 1.0)
        elif candidate.arrived_at < self._window.start or not self._hold(candidate):
            self._candidates.put(candidate, Why.CHECKING)

    def _hold(self, candidate: Candidate) -> bool:
        """Park a settled file that misses a condition, until it or its marker changes."""
        if obstacle := self._obstacle(candidate):
            self._candidates.put(candidate, obstacle.why, detail=obstacle.detail)
        return obstacle is not None

    def is_held(self, path: str) -> bool:
        """Whether something other than time keeps this tracked file from being ready."""
        return self._obstacle(self._candidates.by_path[path], is_final=True) is not None

    def _obstacle(self, candidate: Candidate, is_final: bool = False) -> Hold | None:
        if candidate.arrived_at >= self._window.end:
            return Hold(Why.TOO_LATE, show_time(candidate.arrived_at))
        if hold := self._unfinished.hold(candidate.file):
            return hold
        if why := self.selection.lacks_size(candidate.file):
            return Hold(why)
        return self._markers.lack(candidate, is_final=is_final) if self._markers else None

    def drop(self, path: str) -> None:
        """Stop tracking a file, with no reason kept."""
        if self._candidates.remove(path) and self._markers:
            self._markers.forget(path)
