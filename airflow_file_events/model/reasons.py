"""Why a file that was seen has not been delivered. Logs, errors, commands and the page all show these."""

from __future__ import annotations

from collections import Counter
from enum import StrEnum
from typing import Any

from msgspec import Struct, field

from airflow_file_events.model.names import quoted
from airflow_file_events.model.records import iso, storable


class Why(StrEnum):
    """In the order in which they are shown: the likeliest answers to "why did nothing start?" first."""

    USED_UP = "used_up"
    MISSING = "missing"
    INCOMPLETE = "incomplete"
    UNREADABLE = "unreadable"
    UNCLAIMABLE = "unclaimable"
    WRONG_CASE = "wrong_case"
    BAD_FIELD = "bad_field"
    WRONG_CHECKSUM = "wrong_checksum"
    WRONG_SIZE = "wrong_size"
    BAD_CHECKSUM_FILE = "bad_checksum_file"
    BAD_MANIFEST = "bad_manifest"
    GROWING = "growing"
    WRITER_OPEN = "writer_open"
    SETTLING = "settling"
    CHECKING = "checking"
    VERIFYING = "verifying"
    FOLDER_SETTLING = "folder_settling"
    UNFINISHED = "unfinished"
    UNCOMMITTED = "uncommitted"
    CUT_SHORT = "cut_short"
    NO_MARKER = "no_marker"
    OLD_MARKER = "old_marker"
    STALE_MARKER = "stale_marker"
    FOLDER_INCOMPLETE = "folder_incomplete"
    NO_CHECKSUM = "no_checksum"
    GROUPED = "grouped"
    WITHHELD = "withheld"
    EMPTY = "empty"
    TOO_SMALL = "too_small"
    TOO_LATE = "too_late"
    TOO_EARLY = "too_early"
    READY = "ready"
    SLOW_PATTERN = "slow_pattern"
    EXCLUDED = "excluded"
    TEMPORARY = "temporary"
    WRONG_EXTENSION = "wrong_extension"
    IGNORED = "ignored"
    FILED_AWAY = "filed_away"
    LITTER = "litter"
    LEDGER_DAMAGED = "ledger_damaged"
    DUPLICATE = "duplicate"
    SKIPPED = "skipped"
    BASELINE = "baseline"
    NOT_SELECTED = "event_not_selected"
    DELIVERED = "already_delivered"
    NO_MATCH = "no_match"


_ORDER = {why: position for position, why in enumerate(Why)}
_TEXTS = {
    Why.USED_UP: (
        "went from the server as it was read for a check; {detail}. If the server allows one download, "
        'leave out checksum_file, manifest and dedupe="content"'
    ),
    Why.MISSING: "has no file yet",
    Why.INCOMPLETE: "is an incomplete group: {detail}",
    Why.BAD_FIELD: "does not fit name_pattern: {detail}",
    Why.WRONG_CHECKSUM: "has the wrong checksum: {detail}",
    Why.WRONG_SIZE: "has the wrong size: {detail}",
    Why.BAD_CHECKSUM_FILE: "cannot be verified by {detail}",
    Why.BAD_MANIFEST: "cannot be used: {detail}",
    Why.VERIFYING: "is being read",
    Why.NO_CHECKSUM: "has no checksum file {detail} yet",
    Why.GROUPED: "waits for {detail}",
    Why.UNREADABLE: "is unreadable: {detail}",
    Why.UNCLAIMABLE: "cannot be claimed yet: {detail}",
    Why.WRONG_CASE: "differs only in letter case",
    Why.GROWING: "is still growing, {size}",
    Why.WRITER_OPEN: "is still open for writing, {size}",
    Why.SETTLING: "is settling, {size}",
    Why.CHECKING: "is being checked",
    Why.FOLDER_SETTLING: "waits for the rest of its folder: {detail}",
    Why.UNFINISHED: "is unfinished, {size}: {detail}",
    Why.UNCOMMITTED: "is of a Databricks job that is running or has failed: there is no {detail}",
    Why.CUT_SHORT: "is cut short, {size}: it begins as a {detail} file, and lacks the end of one",
    Why.NO_MARKER: "has no marker {detail} yet",
    Why.OLD_MARKER: "is newer than its marker {detail}",
    Why.STALE_MARKER: "is in a folder whose marker is stale: {detail}",
    Why.FOLDER_INCOMPLETE: "waits for {detail}, which the same marker covers",
    Why.EMPTY: "is empty (see allow_empty)",
    Why.TOO_SMALL: "is smaller than min_size, {size}",
    Why.TOO_LATE: "arrived after the window closed, at {detail} (see accept_late)",
    Why.TOO_EARLY: "is a leftover from before the window's start, last modified {detail}",
    Why.READY: "is ready, {size}",
    Why.SLOW_PATTERN: "took too long to match against the regular expression",
    Why.EXCLUDED: "is excluded",
    Why.TEMPORARY: "has a hidden or temporary name",
    Why.WRONG_EXTENSION: "has the wrong extension",
    Why.FILED_AWAY: "is a delivered file that has been filed away inside the watched folder",
    Why.IGNORED: "is left out: it is {detail}",
    Why.LITTER: "is a program's own file, not data",
    Why.LEDGER_DAMAGED: "is held back: a damaged ledger cannot tell if it was delivered (replay it if not)",
    Why.DUPLICATE: "repeats a file that was already delivered (see dedupe)",
    Why.WITHHELD: "was withheld from {detail}, as it or its group had changed; it comes again once ready",
    Why.SKIPPED: "was skipped with the backlog",
    Why.BASELINE: "is in the baseline: it was there before the watcher started",
    Why.NOT_SELECTED: "was {detail}, which is not among the watcher's events",
    Why.DELIVERED: "was already delivered",
    Why.NO_MATCH: "does not match the patterns",
}


SUBSTITUTED = "a name that the server has substituted for one that SMB cannot show, such as one with a `:`"
"""In `Page.ignored`, for an entry that is listed all the same: patterns see this name, not the sender's."""


def human_size(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):  # noqa: B007
        if size < 999.5:
            break
        size /= 1000
    if unit == "bytes":
        return "1 byte" if size == 1 else f"{size:.0f} bytes"
    return f"{size:.0f} {unit}" if size >= 10 else f"{size:.1f} {unit}"


def show_time(seconds: float) -> str:
    return iso(seconds)[:19].replace("T", " ") + " UTC"


class Reason(Struct, frozen=True, gc=False):
    name: str
    """Relative to the watched folder."""
    why: Why
    size: int | None = None
    detail: str = ""
    ready_at: float | None = None
    """When a settling file will be ready, if it stays as it is."""

    @property
    def explanation(self) -> str:
        if self.detail == SUBSTITUTED:
            return f"is {SUBSTITUTED}"
        detail = self.detail or ("created, changed or renamed" if self.why is Why.NOT_SELECTED else "")
        return _TEXTS[self.why].format(size=human_size(self.size or 0), detail=detail)

    def __str__(self) -> str:
        return f"{quoted(self.name)} {self.explanation}"

    def to_json(self) -> dict[str, Any]:
        return {
            "name": storable(self.name),
            "why": self.why.value,
            "text": storable(self.explanation),
            "size": self.size,
            "ready_at": None if self.ready_at is None else iso(self.ready_at),
        }


class Reasons(Struct):
    """A bounded sample of reasons, and how many files have each."""

    sample: list[Reason] = field(default_factory=list)
    counts: Counter[Why] = field(default_factory=Counter)
    at_least: set[Why] = field(default_factory=set)
    """Counting stopped for these."""

    def sort(self) -> None:
        self.sample.sort(key=lambda reason: _ORDER[reason.why])

    def lines(self, each: int = 5) -> list[str]:
        lines: list[str] = []
        for why in Why:
            shown = [reason for reason in self.sample if reason.why is why][:each]
            lines += map(str, shown)
            if shown and (more := self.counts[why] - len(shown)) > 0:
                amount = f"{more:,} or more" if why in self.at_least else f"{more:,}"
                lines.append(f"... and {amount} other files like it ({why.value.replace('_', ' ')})")
        return lines

    def to_json(self, room: int = 40_000) -> dict[str, Any]:
        """Fits in about `room` bytes of JSON, shared fairly among the reasons."""
        rank: Counter[Why] = Counter()
        ranked: list[tuple[int, int, Reason]] = []
        for reason in self.sample:
            rank[reason.why] += 1
            ranked.append((rank[reason.why], len(ranked), reason))
        kept = []
        for _, position, reason in sorted(ranked):
            entry = reason.to_json()
            if (room := room - 2 * len(ascii(entry))) < 0:
                break
            kept.append((position, entry))
        return {
            "files": [entry for _, entry in sorted(kept)],
            "counts": {why.value: number for why, number in self.counts.items() if number},
            "at_least": sorted(why.value for why in self.at_least),
        }
