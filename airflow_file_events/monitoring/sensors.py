"""Sensors: what they are waiting for, or how their wait ended."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from airflow.configuration import conf
from sqlalchemy import Row, Select, and_, bindparam, exists, func, or_, select
from sqlalchemy.orm import Session, aliased

from airflow_file_events.compat.database import (
    DagModel,
    DagRun,
    TaskInstance,
    Trigger,
    XComModel,
    is_same_task,
)
from airflow_file_events.compat.database import TaskStateStoreModel as Entry
from airflow_file_events.model.reasons import Why, show_time
from airflow_file_events.model.records import iso
from airflow_file_events.monitoring.access import Access, NotFound
from airflow_file_events.monitoring.health import STALE_AFTER, UNHEALTHY, Placement
from airflow_file_events.monitoring.stored import Json, as_dict, decode, live_triggerers
from airflow_file_events.sensors.results import STATE_KEY
from airflow_file_events.triggers.file_arrival import PROGRESS_KEY

UNFINISHED = ("deferred", "up_for_reschedule", "up_for_retry", "scheduled", "queued", "running")
ENDED = ("success", "failed", "skipped")
COORDINATES = ("dag_id", "run_id", "task_id", "map_index")
_SUMMARY = ("place", "conn_id", "include", "exclude", "last_scan", "window_start", "window_end", "deadline")
_DETAILS = ("recursive", "stable_for", "done_file", "updated_at")


@dataclass(frozen=True, slots=True)
class Sensor:
    task: Row[Any]
    saved: Json
    status: Json
    trigger: Placement | None
    run_state: str | None = None
    """None for a user who may not see runs."""

    @property
    def is_finished(self) -> bool:
        return self.task.state not in UNFINISHED

    @property
    def result(self) -> Json:
        """Empty while it waits, and for a task that was cleared."""
        return as_dict(self.saved.get("result")) if self.task.state in (*ENDED, "up_for_retry") else {}

    @property
    def reasons(self) -> Json:
        found = {"files": [], "counts": {}, "at_least": [], **as_dict(self.status.get("reasons"))}
        return found | {"files": [file | self._wording(file["why"]) for file in found["files"]]}

    def summary(self) -> Json:
        task, late, result = self.task, as_dict(self.saved.get("late")), self.result
        state, message = self._state()
        warnings = [f"on_late failed: {late['error']}"] if late.get("error") else []
        if task.state == "success" and self.run_state == "failed":
            warnings.append("Its run failed after the wait.")
        ended_at = result.get("ended_at") or (task.end_date and iso(task.end_date.timestamp()))
        return {
            "kind": "sensor",
            "name": name_of(task),
            **{key: getattr(task, key) for key in COORDINATES},
            "task_state": task.state,
            "run_state": self.run_state,
            "state": state,
            "healthy": task.state != "failed" and state not in (*UNHEALTHY, "overdue"),
            "finished": self.is_finished,
            "message": message,
            "warnings": warnings,
            **{key: self.status.get(key) for key in _SUMMARY},
            "due_at": self.saved.get("due_at"),
            "late_at": late.get("at"),
            "ended_at": ended_at if self.is_finished else None,
            "last_arrival": result.get("arrived_at"),
            "reason_counts": {} if task.state == "success" else self.reasons["counts"],
        }

    def details(self) -> Json:
        began_at = self.saved.get("began_at")
        return {
            **self.summary(),
            **{key: self.status.get(key) for key in _DETAILS},
            "began_at": iso(began_at) if began_at else None,
            "report": self.result.get("message"),
            "missing": self._missing(),
            "reasons": self.reasons,
        }

    def _state(self) -> tuple[str, str | None]:
        task, error = self.task, self.status.get("error")
        if self.is_finished:
            return self._ending()
        ends_at = self._time("window_end", "deadline")
        is_stuck = task.state in ("scheduled", "up_for_reschedule") and time.time() > ends_at + STALE_AFTER
        if time.time() > ends_at and (is_stuck or (task.is_paused and task.state != "running")):
            cause = "its DAG is paused" if task.is_paused else "Airflow has not run the task since"
            return "overdue", f"The wait was to end at {show_time(ends_at)}, but {cause}."
        if self.trigger and self.trigger.complaint:
            return "not_running", self.trigger.complaint
        if task.state == "up_for_retry":
            return "up_for_retry", self._first_line()
        if self.status.get("is_failing"):
            return "failing", error
        if task.is_paused:
            return "paused", "Its DAG is paused, so nothing starts when the files come."
        # An awaited folder, or a queue's fault, is worth a word but stops nothing.
        return "late" if as_dict(self.saved.get("late")).get("at") else "waiting", error

    def _ending(self) -> tuple[str, str | None]:
        """Airflow's word on the task comes first: it may have failed, or been marked, after the wait."""
        state, result = self.task.state, self.result
        ending = result.get("ending") or self.status.get("state", "pending")
        if state == "success":
            if ending != "arrived":
                return "marked_success", self._first_line()
            if result.get("count") == 0:
                return "no_file", self._first_line()
            return "replayed" if result.get("replayed") else "arrived", None
        if state != "failed":
            return state or "cleared", self._first_line()
        if ending in ("arrived", "pending"):
            when = "after its wait had ended" if ending == "arrived" else "while it waited"
            return "failed", f"The task failed, or was marked so, {when}. See its log."
        is_partial = ending == "no_match" and result.get("partial")
        return "partial" if is_partial else ending, self._first_line() or self.status.get("error")

    def _first_line(self) -> str | None:
        return str(self.result.get("message", "")).partition("\n")[0] or None

    def _time(self, *names: str) -> float:
        """The earliest of these times of the status."""
        times = [datetime.fromisoformat(at).timestamp() for name in names if (at := self.status.get(name))]
        return min(times, default=float("inf"))

    def _missing(self) -> list[str]:
        if self.result.get("ending") == "arrived" or not self.status.get("last_scan"):
            return []
        files, counts = self.reasons["files"], self.reasons["counts"]
        missing = [f"A file for {file['name']}" for file in files if file["why"] == Why.MISSING]
        missing += [f"{file['name']} {file['text']}" for file in files if file["why"] == Why.INCOMPLETE][:10]
        needed = self.status.get("min_files", 0)
        if needed > 1 and (short := needed - counts.get(Why.READY, 0)) > 0:
            missing.append(f"{short:,} of {needed:,} files")
        return missing

    def _wording(self, why: str) -> Json:
        """What differs from a watcher's reasons, as a wait has a beginning and an end."""
        if self.is_finished and why == Why.READY and self.result:
            return {"text": "was ready, and was left in the folder"}
        if self.is_finished:
            return {"ready_at": None, "advice": ""}
        if why == Why.TOO_EARLY and time.time() < self._time("window_start") < float("inf"):
            return {"advice": "It counts only if it is sent again after the window opens."}
        return {"advice": "An earlier run took it."} if why == Why.DELIVERED else {}


def name_of(task: Any) -> str:
    return f"{task.dag_id}.{task.task_id}" + (f"[{task.map_index}]" if task.map_index >= 0 else "")


def select_tasks(*columns: Any) -> Select[Any]:
    """Of each task that has waited: its coordinates, its `state` and its `run_state`, then these."""
    return (
        select(*(getattr(TaskInstance, name).label(name) for name in COORDINATES), TaskInstance.state)
        .add_columns(DagRun.state.label("run_state"), *columns)
        .select_from(TaskInstance)
        .join(Entry, and_(*is_same_task(Entry, TaskInstance), Entry.key == STATE_KEY))
        .join(DagRun, DagRun.id == Entry.dag_run_id)
    )


def is_among(column: Any, numbers: Iterable[int]) -> Any:
    """Written into the query, as a database takes only so many parameters."""
    return column.in_(bindparam(None, sorted(numbers), column.type, expanding=True, literal_execute=True))


def waiting_sensors(session: Session, access: Access) -> list[Sensor]:
    return load_sensors(session, access, TaskInstance.state.in_(UNFINISHED))


def sensor_rows(session: Session, access: Access, last_runs: Iterable[int] | None = None) -> list[Json]:
    """Each wait in progress, and each task's last outcome. A new wait stands for one that went well.

    With `last_runs`, only those are searched for the outcomes.
    """
    among = [] if last_runs is None else [is_among(Entry.dag_run_id, last_runs)]
    waiting = [sensor.summary() for sensor in waiting_sensors(session, access)]
    last = [sensor.summary() for sensor in _last_ended(session, access, among)]
    arrivals, names = {row["name"]: row["last_arrival"] for row in last}, {row["name"] for row in waiting}
    return [
        *(row | {"last_arrival": arrivals.get(row["name"])} for row in waiting),
        *(row for row in last if row["name"] not in names or not row["healthy"] or row["warnings"]),
    ]


def sensor_of_task(
    session: Session, access: Access, dag_id: str, run_id: str, task_id: str, map_index: int
) -> Sensor:
    where = zip(COORDINATES, (dag_id, run_id, task_id, map_index), strict=True)
    for sensor in load_sensors(session, access, *(getattr(TaskInstance, k) == v for k, v in where)):
        return sensor
    raise NotFound("This task has not looked for files yet, or you may not see it.")


def _last_ended(session: Session, access: Access, among: list[Any]) -> list[Sensor]:
    """By the run's own time, so that a backfill hides nothing. Expired state is only deleted on request."""
    latest = (
        select_tasks()
        .with_only_columns(Entry.dag_id, Entry.task_id, func.max(DagRun.run_after).label("run_after"))
        .where(TaskInstance.state.in_(ENDED), *among)
        .group_by(Entry.dag_id, Entry.task_id)
        .subquery()
    )
    conditions = [
        *among,
        TaskInstance.state.in_(ENDED),
        ~DagModel.is_stale,
        or_(Entry.expires_at.is_(None), Entry.expires_at > datetime.now(UTC)),
        latest.c.dag_id == DagRun.dag_id,
        latest.c.run_after == DagRun.run_after,
        latest.c.task_id == Entry.task_id,
    ]
    if conf.getboolean("state_store", "clear_on_success"):  # Then only failures leave a trace.
        task, run = aliased(TaskInstance), aliased(DagRun)
        is_same = task.dag_id == TaskInstance.dag_id, task.task_id == TaskInstance.task_id
        is_later = run.dag_id == task.dag_id, run.run_id == task.run_id, run.run_after > DagRun.run_after
        conditions.append(~exists().where(*is_same, *is_later, task.state == "success"))
    return load_sensors(session, access, *conditions)


def load_sensors(session: Session, access: Access, *conditions: Any) -> list[Sensor]:
    query = (
        select_tasks(Entry.id.label("entry_id"), Entry.value, TaskInstance.end_date, DagModel.is_paused)
        .add_columns(Trigger.created_date, Trigger.triggerer_id, Trigger.queue)
        .join(DagModel, DagModel.dag_id == TaskInstance.dag_id)
        .outerjoin(Trigger, Trigger.id == TaskInstance.trigger_id)
        .where(*conditions)
        .order_by(Entry.updated_at.desc())
    )
    tasks = [task for task in session.execute(query) if access.may_see_tasks(task.dag_id)]
    if not tasks:
        return []
    # A task that was stopped while it was deferred has not taken its trigger's last report.
    progress = _progress(session, [task for task in tasks if task.state != "success"])
    alive, sensors = live_triggerers(session), []
    for task in tasks:
        saved = as_dict(decode(task.value))
        reports = [as_dict(source.get("status")) for source in (saved, progress.get(tuple(task[:4]), {}))]
        status = reports[0] if "result" in saved else max(reports, key=lambda r: r.get("updated_at", ""))
        trigger = None
        if task.state == "deferred" and task.created_date:
            age = time.time() - task.created_date.timestamp()
            trigger = Placement(age, task.triggerer_id in alive, task.queue)
        run_state = task.run_state if access.may_see_runs(task.dag_id) else None
        sensors.append(Sensor(task, saved, status, trigger, run_state))
    return sensors


def _progress(session: Session, tasks: list[Any]) -> dict[tuple[Any, ...], Json]:
    xcom = XComModel
    rows = session.execute(
        select(xcom.dag_id, xcom.run_id, xcom.task_id, xcom.map_index, xcom.value).where(
            xcom.key == PROGRESS_KEY,
            xcom.dag_id.in_({task.dag_id for task in tasks}),
            xcom.run_id.in_({task.run_id for task in tasks}),
        )
    )
    return {tuple(row[:4]): as_dict(decode(row[4])) for row in rows}
