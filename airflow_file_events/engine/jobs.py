"""Databricks writes a job's parts under their final names, and only `_committed_<id>` says that they count.

Until then, with `_started_<id>` beside them, the job is running or has failed. Only the tracker calls this.
"""

from __future__ import annotations

from airflow_file_events.engine.tracked import Tracked
from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.working_names import job_of_marker, job_of_part

Part = tuple[FileInfo, float | None]
"""With the time at which it was last known to be absent."""


class Jobs:
    """Each job is known by its folder and its id."""

    def __init__(self) -> None:
        self._started: set[tuple[str, str]] = set()
        self._committed: set[tuple[str, str]] = set()
        self._parts: dict[tuple[str, str], dict[str, Part]] = {}
        """Of every job that has not committed, since a listing can show a part before its markers."""

    def saw_marker(self, path: str) -> list[Part]:
        """Returns the parts that this holds back or frees."""
        if (found := job_of_marker(path)) is None:
            return []
        job, is_commit = found
        (self._committed if is_commit else self._started).add(job)
        parts = self._parts.pop(job, {})
        return list(parts.values()) if job in self._started else []

    def awaited_marker(self, file: FileInfo, absent_at: float | None) -> str | None:
        """For a matching file. None unless it is a part that must wait."""
        if (job := job_of_part(file.path)) is None or job in self._committed:
            return None
        parts = self._parts.setdefault(job, {})
        parts[file.path] = file, parts[file.path][1] if file.path in parts else absent_at
        return f"`_committed_{job[1]}`" if job in self._started else None

    def quiet_since(self, tracked: Tracked) -> float:
        """For its folder. A part that may yet be set aside goes by its date, as its clock is then lost."""
        file = tracked.file
        if tracked.was_there and self._parts and job_of_part(file.path) in self._parts:
            return tracked.quiet_since - max(0.0, tracked.seen_at - file.touched_at)
        return tracked.quiet_since

    def lost(self, path: str) -> None:
        """A marker that goes frees nothing: a failed job's folder is being cleared."""
        if found := job_of_marker(path):
            (self._committed if found[1] else self._started).discard(found[0])
        elif (job := job_of_part(path)) and (parts := self._parts.get(job)):
            parts.pop(path, None)
            if not parts:
                del self._parts[job]
