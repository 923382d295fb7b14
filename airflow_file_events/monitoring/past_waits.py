"""How sensors' waits have ended. Each process keeps them, and reads again only runs that may have changed."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from sqlalchemy import and_, case, func, or_, select, union
from sqlalchemy.orm import Session, aliased

from airflow_file_events.compat.database import DagRun, TaskInstance, is_same_task
from airflow_file_events.compat.database import TaskStateStoreModel as Entry
from airflow_file_events.monitoring.access import Access
from airflow_file_events.monitoring.sensors import ENDED, is_among, name_of, select_tasks
from airflow_file_events.monitoring.stored import Json, as_dict, decode
from airflow_file_events.sensors.results import BRIEF_KEY, STATE_KEY

KEPT = timedelta(days=36)
# For clocks that differ, and for transactions that commit late.
_OVERLAP = timedelta(minutes=5)
# That drops what is too old, and any task that was deleted without its state.
_READ_ALL_EVERY = timedelta(days=1)


class PastWait(NamedTuple):
    run_id: str
    outcome: str
    """One of "on_time", "late", "missed", "failed", or "none" when no file came and none was needed."""
    at: float
    """When its last file arrived. With no file: when that was due, or else when the wait ended."""
    files: int
    size: int


class _Ended(NamedTuple):
    dag_run_id: int
    run_after: datetime
    end_date: datetime | None
    wait: PastWait | None
    """None for a replay."""
    run_failed: bool


class _Task(NamedTuple):
    dag_id: str
    task_id: str
    name: str


class History(NamedTuple):
    waits: dict[str, list[PastWait]]
    """By the name of the sensor's row, oldest first. Replays are left out."""
    last_runs: set[int]
    """The ids of the runs in which each sensor last ended."""


@dataclass
class _Known:
    read_all_at: datetime
    read_at: datetime
    entries: int = 0
    last_entry: int = 0
    open_runs: set[int] = field(default_factory=set)
    ended: dict[_Task, dict[int, _Ended]] = field(default_factory=lambda: defaultdict(dict))
    """By the id of the state entry."""


_known = WeakKeyDictionary[Any, _Known]()
_lock = threading.Lock()


def past_waits(session: Session, access: Access, since: datetime) -> History:
    """`since` is no longer ago than `KEPT`."""
    with _lock:
        tasks = [(task, list(ended.values())) for task, ended in _refreshed(session).ended.items() if ended]
    history = History({}, set())
    for task, ended in tasks:
        if not access.may_see_tasks(task.dag_id):
            continue
        latest, sees_runs = max(map(attrgetter("run_after"), ended)), access.may_see_runs(task.dag_id)
        history.last_runs.update(each.dag_run_id for each in ended if each.run_after == latest)
        waits = [
            wait._replace(outcome="failed") if run_failed and sees_runs and wait.outcome != "missed" else wait
            for _, _, end_date, wait, run_failed in ended
            if wait and end_date and end_date >= since
        ]
        history.waits[task.name] = sorted(waits, key=attrgetter("at"))
    return history


def _refreshed(session: Session) -> _Known:
    now, database = datetime.now(UTC), session.get_bind()
    known = _known.pop(database, None) or _Known(now, now)  # A read that fails leaves nothing half done.
    census = func.count(case((Entry.id <= known.last_entry, 1))), func.count(), func.max(Entry.id)
    kept, entries, last_entry = session.execute(select(*census).where(Entry.key == STATE_KEY)).one()
    if kept != known.entries or now - known.read_all_at > _READ_ALL_EVERY:
        known = _Known(now, now)
    if known.ended:
        wanted = is_among(Entry.dag_run_id, _changed_runs(session, known, known.read_at - _OVERLAP))
    else:
        is_current = Entry.expires_at.is_(None), Entry.expires_at > now, TaskInstance.state.not_in(ENDED)
        wanted = or_(*is_current, TaskInstance.end_date >= now - KEPT)
    _read(session, known, wanted)
    known.read_at, known.entries, known.last_entry = now, entries, last_entry or 0
    _known[database] = known
    return known


def _changed_runs(session: Session, known: _Known, since: datetime) -> Collection[int]:
    """A task can be marked without a change to its run."""
    marked = (
        select(DagRun.id)
        .join(TaskInstance, and_(TaskInstance.dag_id == DagRun.dag_id, TaskInstance.run_id == DagRun.run_id))
        .where(
            TaskInstance.dag_id.in_({task.dag_id for task in known.ended}),
            TaskInstance.task_id.in_({task.task_id for task in known.ended}),
            TaskInstance.updated_at >= since,
        )
    )
    new = select(Entry.dag_run_id).where(Entry.id > known.last_entry, Entry.key == STATE_KEY)
    updated = select(DagRun.id).where(DagRun.updated_at >= since)
    return known.open_runs.union(session.scalars(union(marked, new, updated)))


def _read(session: Session, known: _Known, wanted: Any) -> None:
    brief = aliased(Entry)
    query = (
        select_tasks(Entry.id, Entry.dag_run_id, DagRun.run_after, TaskInstance.end_date, brief.value)
        .outerjoin(brief, and_(*is_same_task(brief, Entry), brief.key == BRIEF_KEY))
        .where(wanted)
    )
    known.open_runs = set()
    for row in session.execute(query):
        ended = known.ended[_Task(row.dag_id, row.task_id, name_of(row))]
        if row.state not in ENDED or row.run_state not in ENDED:
            known.open_runs.add(row.dag_run_id)
        if row.state in ENDED:
            wait, run_failed = _wait(row, as_dict(decode(row.value))), row.run_state == "failed"
            ended[row.id] = _Ended(row.dag_run_id, row.run_after, row.end_date, wait, run_failed)
        else:
            ended.pop(row.id, None)


def _wait(task: Any, result: Json) -> PastWait | None:
    if result.get("replayed") or not task.end_date:
        return None
    keys = ("arrived_at",) if result.get("arrived_at") else ("due_at", "ended_at")
    at = min((datetime.fromisoformat(result[k]) for k in keys if result.get(k)), default=task.end_date)
    amounts = result.get("count", 0), result.get("size", 0)
    return PastWait(task.run_id, _verdict(task, result), at.timestamp(), *amounts)


def _verdict(task: Any, result: Json) -> str:
    """The first release stored no result, and nor does a task that is killed."""
    ending = result.get("ending") or {"success": "arrived", "skipped": "no_match"}.get(task.state)
    if ending in ("no_match", "outside_window"):
        return "missed"
    if ending != "arrived" or task.state == "failed":
        return "failed"
    return "none" if result.get("count") == 0 else "late" if result.get("late") else "on_time"
