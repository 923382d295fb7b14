"""Fills Airflow's database with sensors' waits, stored by the product's own code."""

import json
import uuid
from itertools import count
from types import SimpleNamespace

from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.task_state_store import TaskStateStoreModel
from airflow.models.taskinstance import TaskInstance

from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.location import parse_location
from airflow_file_events.model.reasons import Reasons
from airflow_file_events.model.records import make_record
from airflow_file_events.sensors.results import STATE_KEY, save_result
from airflow_file_events.wait.plan import Ending, Outcome
from dev.harness.database import FOLDER, ago

_RUN_IDS = count(10_000_000)
_LOCATION = parse_location(FOLDER)


def add_sensor_dag(db, dag_id, paused=False):
    limits = {
        "max_active_tasks": 1,
        "has_task_concurrency_limits": False,
        "max_consecutive_failed_dag_runs": 0,
    }
    identity = {"dag_id": dag_id, "bundle_name": "files", "timetable_type": "cron"}
    db.add(DagModel, is_paused=paused, is_stale=False, **identity, **limits)


def add_wait(db, dag_id, age, state="success", ending=Ending.ARRIVED, names=("a.csv",), due=None, **status):
    """A run of `age` seconds ago, whose task `wait` took `names` then. With no `ending` it has no result."""
    at, number = ago(age), next(_RUN_IDS)
    run = {"dag_id": dag_id, "run_id": f"run_{age}"}
    run_state = state if state in ("success", "failed") else "running"
    facts = {"run_type": "scheduled", "run_after": at, "updated_at": at, "log_template_id": 1}
    db.add(DagRun, id=number, state=run_state, **facts, **run)
    task = run | {"task_id": "wait"}
    db.add(
        TaskInstance, id=uuid.uuid4(), state=state, end_date=at, updated_at=at, pool="default_pool", **task
    )
    status = {"place": FOLDER, "last_scan": at.isoformat(), "reasons": Reasons().to_json(), **status}
    saved = {"status": status, "due_at": due and ago(due).isoformat()}
    stored = {STATE_KEY: saved}
    if ending:
        found = [FileInfo(FOLDER + name, 10, 0.0) for name in names if ending is Ending.ARRIVED]
        files = [make_record(_LOCATION, FOLDER, file, at.timestamp()) for file in found]
        save_result(SimpleNamespace(set=stored.__setitem__), saved, Outcome(ending, "Its message.", files))
    rows = (task | {"dag_run_id": number, "key": k, "value": json.dumps(v)} for k, v in stored.items())
    db.add(TaskStateStoreModel, *rows)
