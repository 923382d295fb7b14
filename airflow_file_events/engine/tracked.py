"""What the tracker shows to its owner, and what it asks of it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, cast

from msgspec.structs import replace

from airflow_file_events.engine.notes import Notes
from airflow_file_events.model.files import FileInfo, Inspection, digest
from airflow_file_events.model.reasons import Why

UNSETTLED = (Why.GROWING, Why.SETTLING, Why.WRITER_OPEN, Why.CHECKING, Why.FOLDER_SETTLING, Why.VERIFYING)
UNVERIFIED = (Why.NO_CHECKSUM, Why.BAD_CHECKSUM_FILE, Why.WRONG_CHECKSUM)
DENIED = "permission denied"
KEY_LENGTH = 12


class Moment(NamedTuple):
    wall: float
    """For windows and records."""
    steady: float
    """A monotonic clock, for stability."""


@dataclass(frozen=True, match_args=False)
class Tracked(Protocol):
    """A file on its way to being ready. Only the tracker changes it."""

    file: FileInfo
    why: Why
    detail: str
    arrived_at: float
    seen_at: float
    quiet_since: float
    """On the steady clock."""
    was_there: bool
    """Not seen to appear, so only its timestamps say when it arrived."""
    created_at: float | None
    identity: str | None
    content: str | None


def copies(files: Iterable[Tracked]) -> list[Tracked]:
    """For a thread to work on, while the tracker goes on changing its own in place."""
    return list(map(replace, cast("Iterable[Any]", files)))


def short_key(*parts: object) -> str:
    return digest(*parts, size=KEY_LENGTH // 2).hex()


@dataclass(frozen=True, slots=True)
class Clocks:
    """What one tracker hands to the next, or a file that settles more slowly than they last never would."""

    files: dict[str, tuple[float, float, bool, str, float]] = field(default_factory=dict)
    """By the key of its path: arrived at, seen at, was there, the key of its state, and quiet since."""
    epoch: float | None = None
    """The wall time at which the steady clock read 0. None if that clock was another process's."""
    doubted_until: float = math.inf
    """The steady time at which a suspiciously empty folder is believed."""


class Memory:
    """What the tracker's owner knows from earlier. This one knows nothing."""

    device: int | None = None
    """The device on which the remembered files were seen."""

    def screen(self, file: FileInfo) -> Why | None:
        """A reason why this version of a matching file needs no tracking."""
        return None

    def remembers(self, path: str) -> bool:
        return False

    def knows(self, file: FileInfo) -> bool:
        """Whether this very version is remembered."""
        return False

    def forget(self, path: str) -> None:
        """A remembered file has really gone."""

    def notes(self) -> Notes:
        return Notes()

    def may_read(self, found: Inspection) -> bool:
        return found.readable

    def add_leftover(self, file: FileInfo) -> None:
        """This version arrived before the window opened."""
