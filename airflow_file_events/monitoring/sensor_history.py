"""What sensors' earlier waits took and left: for the search and a task's tab."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from sqlalchemy import and_, or_, select
from sqlalchemy.orm import Session, aliased

from airflow_file_events.compat.database import TaskInstance, XComModel, is_same_task
from airflow_file_events.compat.database import TaskStateStoreModel as Entry
from airflow_file_events.model.reasons import Why
from airflow_file_events.monitoring.access import Access
from airflow_file_events.monitoring.names import NameQuery
from airflow_file_events.monitoring.sensors import (
    ENDED,
    Sensor,
    load_sensors,
    name_of,
    select_tasks,
    waiting_sensors,
)
from airflow_file_events.monitoring.stored import Json, as_dict, decode
from airflow_file_events.operators.endings import ENDINGS_KEY
from airflow_file_events.sensors.results import LISTED, MORE_KEY, TAKEN_FIELDS

_MOST_SEARCHED = 2000
_BY_RUN_STATE = {"success": "succeeded", "failed": "run_failed"}


def with_files(session: Session, sensor: Sensor, name: NameQuery) -> Json:
    """The sensor's details, with the first files of this name that it took, and those that it did not."""
    found, more = sensor.details(), aliased(Entry)
    rest = select(more.value).where(
        Entry.id == sensor.task.entry_id, *is_same_task(more, Entry), more.key == MORE_KEY
    )
    is_all = name.matches("", "")
    taken = _taken(sensor.result, None if is_all else session.scalar(rest), name, LISTED)
    found["reasons"]["files"] = [f for f in found["reasons"]["files"] if name.matches_reason(f, found)]
    files = _with_outcomes(session, [(sensor, file) for file in taken])
    return found | {"taken": files, "taken_count": sensor.result.get("count", 0)}


def sensor_files(session: Session, access: Access, name: NameQuery, limit: int) -> Json:
    """Files of this name that a sensor took, and those that one saw and did not take. Newest first."""
    rows, is_complete = _ended_with(session, access, name, limit)
    ended = load_sensors(session, access, Entry.id.in_(rows)) if rows else []
    held: dict[tuple[str, str], Json] = {}
    for sensor in (*waiting_sensors(session, access), *ended):
        for file in _held(sensor.reasons, sensor.status, name):
            held.setdefault((name_of(sensor.task), file["name"]), file | {"source": sensor.summary()})
    taken = [(sensor, file) for sensor in ended for file in rows[sensor.task.entry_id]]
    shown = zip(taken, _with_outcomes(session, taken[:limit]), strict=False)
    return {
        "taken": [file | {"source": sensor.summary()} for (sensor, _), file in shown],
        "held": list(held.values())[:limit],
        "more": max(len(taken), len(held)) > limit,
        "not_covered": []
        if is_complete
        else [f"Only sensors' last {_MOST_SEARCHED:,} likely waits were searched. Type more of the name."],
    }


def _ended_with(
    session: Session, access: Access, name: NameQuery, limit: int
) -> tuple[dict[int, list[Json]], bool]:
    """The states that mention the name, each with the matching files that it took. Also if that is all."""
    more, found, seen = aliased(Entry), dict[int, list[Json]](), set[tuple[str, str]]()
    mentions = (table.value.icontains(name.needle, autoescape=True) for table in (Entry, more))
    query = (
        select_tasks(Entry.id, Entry.value, more.value.label("more"))
        .outerjoin(more, and_(*is_same_task(more, Entry), more.key == MORE_KEY))
        .where(TaskInstance.state.in_(ENDED), or_(*mentions))
        .order_by(Entry.id.desc())
        .limit(_MOST_SEARCHED)
    )
    searched = 0
    with session.execute(query.execution_options(yield_per=100)) as tasks:
        for task in tasks:
            searched += 1
            if not access.may_see_tasks(task.dag_id):
                continue
            saved = as_dict(decode(task.value))
            result, status = as_dict(saved.get("result")), as_dict(saved.get("status"))
            taken = _taken(result, task.more, name, limit + 1)
            held = {(name_of(task), f["name"]) for f in _held(as_dict(status.get("reasons")), status, name)}
            if taken or held - seen:
                found[task.id], seen = taken, seen | held
            if len(found) > 2 * limit:
                return found, True
    return found, searched < _MOST_SEARCHED


def _held(reasons: Json, status: Json, name: NameQuery) -> Iterator[Json]:
    """A pattern that has no file is no file, and one that an earlier run took is found there."""
    for file in reasons.get("files", ()):
        if file["why"] not in (Why.MISSING, Why.DELIVERED) and name.matches_reason(file, status):
            yield file


def _taken(result: Json, more: str | None, name: NameQuery, limit: int) -> list[Json]:
    entries = result.get("files", [])
    if result.get("count", 0) > len(entries):  # Otherwise `more` is an earlier try's.
        entries = entries + (decode(more) or [])
    matching = islice((entry for entry in entries if name.matches(*entry[:2])), limit)
    return [dict(zip(TAKEN_FIELDS, entry, strict=True)) for entry in matching]


def _with_outcomes(session: Session, taken: Sequence[tuple[Sensor, Json]]) -> list[Json]:
    """The teardown of `settle()` knows what became of each file. Without one, the run speaks for all."""
    runs = {(sensor.task.dag_id, sensor.task.run_id) for sensor, _ in taken if sensor.run_state}
    query = select(XComModel.dag_id, XComModel.run_id, XComModel.value).where(
        XComModel.key == ENDINGS_KEY,
        XComModel.dag_id.in_({dag_id for dag_id, _ in runs}),
        XComModel.run_id.in_({run_id for _, run_id in runs}),
    )
    told = {}
    for dag_id, run_id, value in session.execute(query) if runs else ():
        for ending in map(as_dict, endings if isinstance(endings := decode(value), list) else ()):
            is_filed = ending.get("action") in ("archived", "quarantined")
            told[dag_id, run_id, ending.get("uri")] = ending.get("action" if is_filed else "outcome")
    return [
        file | {"outcome": told.get((sensor.task.dag_id, sensor.task.run_id, file["uri"]), by_run)}
        for sensor, file in taken
        for by_run in [_BY_RUN_STATE.get(sensor.run_state or "", "handed_over")]
    ]
