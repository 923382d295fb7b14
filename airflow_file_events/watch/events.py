"""Turns ready and vanished files into a watcher's events, by what its ledger remembers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import NamedTuple

from airflow_file_events.engine.delivery_tracker import DeliveryTracker, make_tracker
from airflow_file_events.engine.notes import Notes
from airflow_file_events.engine.tracked import UNSETTLED, Clocks, Memory, Moment, Tracked
from airflow_file_events.model.files import FileInfo, Inspection, digest
from airflow_file_events.model.reasons import Why
from airflow_file_events.model.records import storable
from airflow_file_events.selection.selection import Selection
from airflow_file_events.watch.arrivals import Arrivals
from airflow_file_events.watch.rows import Books, Mark, Marks, Meta
from airflow_file_events.watch.settings import WatchSettings

REMEMBER_DUPLICATES_FOR_DAYS = 400
# Time for the other half of a rename to show.
_PAIRING_WITH_DELETED = 0.5
# Of a baseline, so many of the files that changed this recently are probed for an open writer.
_MOST_PROBED, _PROBED_FOR = 1000, 3600.0


class Change(NamedTuple):
    event: str
    file: FileInfo
    arrived_at: float
    previous_path: str | None = None
    identity: str | None = None
    vouchers: Mapping[str, object] | None = None


def current_name(books: Books, path: str) -> str:
    """Where a file that is no longer at `path` has been renamed to, as far as the watcher has seen."""
    seen = {path}
    while path not in books.tables["files"] and (path := books.tables["renamed"].get(path, path)) not in seen:
        seen.add(path)
    return path


def _aside(mark: Mark) -> str:
    """Ends the key of a departure whose name another file has taken."""
    return "\0" + (mark.identity or b"").hex()


def _keys_of(mark: Mark) -> tuple[Mark, ...]:
    """Under which the same file would be noted as arriving, after its inspection and before."""
    return (mark, mark._replace(identity=None)) if mark.identity else ()


class EventRules(Memory):
    """Uses the tables `files` (present and dealt with), `departed` (gone, perhaps renamed) and `seen`."""

    def __init__(
        self,
        settings: WatchSettings,
        selection: Selection,
        books: Books,
        clock: Callable[[], Moment],
        earlier: Clocks | None = None,
    ):
        self._settings, self._books, self._clock = settings, books, clock
        self._files, self._gone = Marks(books, "files"), Marks(books, "departed")
        self._arrivals = Arrivals(books, settings.alerts)
        self.device = Meta(books).device
        self.tracker = make_tracker(selection, self, earlier=earlier)
        self.tracker.trusts_renames = True
        self.present: dict[str, Change] = {}
        """For `exists`: files that are ready and still there."""
        self._exists = "exists" in settings.events
        self._looks_again = self._exists or settings.dedupe is None
        self.follows_baseline = self._exists or "renamed" in settings.events
        self._baselined: dict[str, Why] = {}
        self._tells_deleted = "deleted" in settings.events
        self._pairing = _PAIRING_WITH_DELETED if self._tells_deleted else 2 * selection.poke_interval + 1
        self._departed: dict[str, float] = {}
        """When each departure stops waiting for the other half of a rename, soonest first."""
        self._unproven: dict[str, float] = {}
        """Departures whose other half an outage may hide. A listing after each one's time can tell."""
        self._departed_as: dict[bytes, str] = {}
        self._arriving: dict[Mark, str] = {}
        """New versions, and once inspected their identities, with their paths. Each may be half a rename."""
        self._overwritten: dict[Mark, str] = {}
        """Version and identity of known files whose path now has another version, with that path."""
        for path in self._gone.paths:
            self._await_rename(path)
            self._await_listing(path, -math.inf)

    def screen(self, file: FileInfo) -> Why | None:
        path = file.path
        if self._exists:
            self.present.pop(path, None)
        if self._files.holds(file):
            return None if self._looks_again else self._files.passed_over(path) or Why.DELIVERED
        if mark := self._files.get(path):
            self._overwritten[mark] = path
        self._note_arriving(file)
        return None

    def remembers(self, path: str) -> bool:
        return path in self._files.paths

    def knows(self, file: FileInfo) -> bool:
        return self._files.holds(file)

    def notes(self) -> Notes:
        return Notes(self._books.tables["notes"], partial(self._books.put, "notes"))

    def forget(self, path: str) -> None:
        self.present.pop(path, None)
        self._baselined.pop(path, None)
        if mark := self._files.get(path):
            self._overwritten.pop(mark, None)
            self._files.put(path, None)
            if path in self._books.tables["waiting"]:
                self._books.put("waiting", path, None)
            self._gone.put(path, mark)
            self._await_rename(path)

    def accept_silently(self, candidate: Tracked, why: Why) -> None:
        """Record a file as dealt with, without an event."""
        file = candidate.file
        if self._files.holds(file):  # What has happened to it stands.
            why = self._files.passed_over(file.path) or Why.DELIVERED
        elif why is not Why.FILED_AWAY:
            self._arrivals.note(self.tracker.selection, file, self._clock().wall, is_delivered=False)
        self._files.put(file.path, Mark.of(file, candidate.identity), None if why is Why.DELIVERED else why)
        is_settled = candidate.why in (Why.CHECKING, Why.READY) and not self._may_be_open(candidate)
        if is_settled and not self.follows_baseline:
            self.tracker.pass_over(file, why)
        else:
            self._baselined[file.path] = why  # Followed on, for its identity or as it may still grow.
            if isinstance(self.tracker, DeliveryTracker):
                self.tracker.skip(file, self._clock())

    def is_skipped(self, path: str) -> bool:
        """Recorded without an event, but still followed."""
        return path in self._baselined

    def pass_over_unmarked(self) -> None:
        """A skipped file that has settled waits for its marker no longer."""
        for why in (Why.NO_MARKER, Why.OLD_MARKER, Why.NO_CHECKSUM) if self._baselined else ():
            waiting = self.tracker.having(why)
            for path in self._baselined.keys() & waiting.keys():
                if self.knows(file := waiting[path].file):
                    self.tracker.pass_over(file, self._baselined.pop(path))

    def note_identities(self, found: Iterable[Inspection | None]) -> None:
        """Files of one size that were written together can have one version."""
        for look in found if self._gone.paths or self._overwritten else ():
            if look and look.identity:
                self._arriving[Mark.of(look.file, look.identity)] = look.file.path

    def drop_departures(self, *, only_sure: bool = False) -> None:
        for path in list(self._departed if only_sure else self._gone.paths):
            if not (only_sure and self._had_other_half(self._gone[path])):
                self._close_departure(path)

    def listed(self, started_at: float) -> None:
        """A whole listing has been seen, so any other half that is there has been too."""
        for path, since in [] if self.tracker.doubted else list(self._unproven.items()):
            if since < started_at:
                if not self._other_half(mark := self._gone[path]):
                    for key in _keys_of(mark):
                        self._arriving.pop(key, None)
                self._await_rename(path)

    @property
    def unproven(self) -> int:
        """How many departures wait for a listing."""
        return len(self._unproven)

    def next_departure(self) -> float:
        return next(iter(self._departed.values()), math.inf)

    def departures(self, limit: int, *, is_failing: bool) -> list[Change]:
        """Files that are gone and were not renamed."""
        now, changes = self._clock(), list[Change]()
        if self.next_departure() > now.steady:
            return changes
        for path, due in list(islice(self._departed.items(), limit)):
            if due > now.steady:
                break
            if self._other_half(mark := self._gone[path]):
                self._await_rename(path)
            elif self._had_other_half(mark) or (is_failing and mark.identity and not self._tells_deleted):
                self._await_listing(path, now.wall)
            else:
                changes += self._deleted(path)
        return changes

    def changes(self, candidate: Tracked) -> list[Change]:
        """The events of a ready file. From here on the ledger knows it, and the tracker does not."""
        file, path = candidate.file, candidate.file.path
        mark = Mark.of(file, candidate.identity)
        if self._overwritten:
            self._find_unseen_departures(path, mark)
        changes = self._vacate(path) if path in self._gone.paths else []
        is_held, before = self._files.holds(file), self._files.get(path)
        if before and is_held:
            mark = mark._replace(
                version=before.version
            )  # Or copies in a row would never add up to a new file.
        events = list(self._events(candidate, mark, before))
        why, detail, silence = Why.DELIVERED, "", self._baselined.pop(path, None)
        vouchers = None if self._settings.criteria.delivery.has_groups else self.tracker.vouchers(file)
        for event, previous_path in events:
            if previous_path and storable(path) == path:
                self._books.put("renamed", previous_path, path)
            if event == "renamed" and silence is Why.FILED_AWAY:
                why = Why.FILED_AWAY  # An event would have the DAG archive it again, for ever.
            elif event not in self._settings.events:
                why, detail = Why.NOT_SELECTED, event
            elif event != "renamed" and self._is_duplicate(candidate, event):
                why = Why.DUPLICATE
            else:
                why = Why.DELIVERED
                changes.append(
                    Change(event, file, candidate.arrived_at, previous_path, candidate.identity, vouchers)
                )
        if events and silence is not Why.FILED_AWAY:
            is_new = any(change.file is file and change.event != "renamed" for change in changes)
            self._arrivals.note(self.tracker.selection, file, self._clock().wall, is_delivered=is_new)
        if not events:
            why = self._files.passed_over(path) or Why.DELIVERED
        if (why is Why.DUPLICATE and self._settings.dedupe == "name") or (
            silence and not events and not self.follows_baseline
        ):
            mark = Mark.of(file)  # It was never delivered, so under another name it is new.
        is_sent = self._exists or why is Why.DELIVERED or any(change.file is file for change in changes)
        if mark != before or self._files.passed_over(path) is not (None if is_sent else why):
            self._files.put(path, mark, None if is_sent else why)
        if self._exists:
            self.present[path] = Change("exists", file, candidate.arrived_at, vouchers=vouchers)
        self.tracker.pass_over(file, Why.DELIVERED if self._exists else why, detail)
        return changes

    def _events(
        self, candidate: Tracked, mark: Mark, before: Mark | None
    ) -> Iterator[tuple[str, str | None]]:
        if mark.identity and (source := self._departed_as.get(mark.identity)):
            edited = not self._close_departure(source).is_of(candidate.file)
            yield "renamed", source.removesuffix(_aside(mark))
            if edited:
                yield "modified", None
        elif before is None:
            yield "created", None
        elif before.version != mark.version:
            # A file that was still being written when the baseline was taken had not arrived then.
            yield "created" if candidate.file.path in self._baselined else "modified", None
        elif self._settings.dedupe is None and before.identity and mark.identity and before != mark:
            yield "modified", None

    def _may_be_open(self, candidate: Tracked) -> bool:
        return (
            self.tracker.selection.traits.needs_inspection
            and (len(self._baselined) < _MOST_PROBED or candidate.file.path in self._baselined)
            and candidate.file.touched_at > self._clock().wall - _PROBED_FOR
        )

    def _find_unseen_departures(self, path: str, mark: Mark) -> None:
        """Between two listings, a file can be renamed and a new one take its name. This may be either."""
        source = self._overwritten.get(mark, path) if mark.identity else path
        successor = self.tracker.files.get(source)
        if source != path and successor and not self.knows(successor.file):
            self.forget(source)
        if before := self._files.get(path):
            self._overwritten.pop(before, None)
            if before.identity != mark.identity and self._has_moved_on(path, before):
                self.forget(path)

    def _vacate(self, path: str) -> list[Change]:
        """A departed file's name is used again. Its rename may still be settling under the other."""
        if not self._has_moved_on(path, self._gone[path]):
            return self._deleted(path)
        mark = self._close_departure(path)
        self._gone.put(path + _aside(mark), mark)
        self._await_rename(path + _aside(mark))
        return []

    def _note_arriving(self, file: FileInfo) -> None:
        tracked = self.tracker.files
        if len(self._arriving) > 1000 + 4 * len(tracked):
            self._arriving = {
                key: path
                for key, path in self._arriving.items()
                if path in tracked and key.version == Mark.of(tracked[path].file).version
            }
        if self._files.paths or self._gone.paths:
            self._arriving[Mark.of(file)] = file.path

    def _other_half(self, mark: Mark) -> Tracked | None:
        """A file on its way that may be this one under a new name."""
        for key in _keys_of(mark):
            candidate = self.tracker.files.get(self._arriving.get(key, ""))
            if candidate and candidate.why in (*UNSETTLED, Why.READY):
                return candidate
            if candidate and candidate.why is Why.UNREADABLE and candidate.identity is None:
                return candidate  # Its inspection has failed, and will be tried again.
        return None

    def _had_other_half(self, mark: Mark) -> bool:
        """A file that may be this one was on its way, and has vanished or is held back."""
        paths = filter(None, map(self._arriving.get, _keys_of(mark)))
        return any(path not in self._files.paths and path not in self._gone.paths for path in paths)

    def _has_moved_on(self, path: str, mark: Mark) -> bool:
        other = self._other_half(mark)
        if other is None or other.file.path == path:
            return False
        return other.identity is None or Mark.of(other.file, other.identity).identity == mark.identity

    def _is_duplicate(self, candidate: Tracked, event: str) -> bool:
        dedupe = self._settings.dedupe
        value = (
            candidate.content if dedupe == "content" else candidate.file.path if dedupe == "name" else None
        )
        if value is None:
            return False
        key = digest(dedupe, value, size=12).hex()
        repeated = key in self._books.tables["seen"]
        self._books.put("seen", key, int(self._clock().wall // 86400))
        return repeated or (dedupe == "name" and event == "modified" and "created" in self._settings.events)

    def _await_rename(self, path: str) -> None:
        self._departed.pop(path, None)
        self._unproven.pop(path, None)
        self._departed[path] = self._clock().steady + self._pairing
        if identity := self._gone[path].identity:
            self._departed_as[identity] = path

    def _await_listing(self, path: str, since: float) -> None:
        del self._departed[path]
        self._unproven[path] = since

    def _close_departure(self, path: str) -> Mark:
        mark = self._gone[path]
        self._gone.put(path, None)
        self._departed.pop(path, None)
        self._unproven.pop(path, None)
        for key in _keys_of(mark):
            if self._arriving.get(key) == path and path not in self.tracker.files:
                del self._arriving[key]  # Or it would pass for the other half of a later departure.
        if mark.identity and self._departed_as.get(mark.identity) == path:
            del self._departed_as[mark.identity]
        return mark

    def _deleted(self, path: str) -> list[Change]:
        mark, now = self._close_departure(path), self._clock().wall
        file = FileInfo(path, mark.size, now, tag=mark.version.hex())
        # After its successor's event, a deletion would read as that file's.
        is_told = self._tells_deleted and not path.endswith(_aside(mark))
        return [Change("deleted", file, now)] if is_told else []


def expired_renames(books: Books) -> list[str]:
    return [
        path for path in books.tables["renamed"] if current_name(books, path) not in books.tables["files"]
    ]


def expired_duplicates(seen: Mapping[str, int], wall: float) -> list[str]:
    oldest = wall // 86400 - REMEMBER_DUPLICATES_FOR_DAYS
    return [key for key, day in seen.items() if day < oldest]
