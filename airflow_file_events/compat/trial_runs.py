"""`dag.test()` for any DAG object, on a database of its own."""

from __future__ import annotations

import asyncio
import json
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import cache
from typing import Any
from unittest.mock import patch

from airflow_file_events.compat import _needed_to

_BUNDLE = "file-events-test"
_CALLBACKS = ("on_success_callback", "on_failure_callback")


def run(
    dag: Any, logical_date: datetime | None, conf: dict[str, Any], on_failure: Callable[[Any], None]
) -> tuple[dict[str, str | None], dict[tuple[str, str], dict[int, Any]]]:
    """The states and the XComs. No task is retried, and nobody is notified of its end."""
    with _needed_to("test a DAG"):
        from airflow.dag_processing.bundles.manager import DagBundlesManager
        from airflow.dag_processing.collection import update_dag_parsing_results_in_db
        from airflow.models.xcom import XComModel
        from airflow.sdk.serde import deserialize
        from airflow.serialization.serialized_objects import LazyDeserializedDAG
        from airflow.utils.session import create_session
        from sqlalchemy import select

    with tempfile.TemporaryDirectory(prefix="file-events-airflow-") as home, ExitStack() as patches:
        shutil.copyfile(f"{_empty_database().name}/airflow.db", f"{home}/airflow.db")
        patches.enter_context(_database_in(home))
        quiet = {"retries": 0, "email_on_failure": False, "on_success_callback": [], "retry_policy": None}
        quiet |= {"on_failure_callback": [on_failure], "on_skipped_callback": []}
        for task in dag.tasks:
            keywords = task.partial_kwargs if task.is_mapped else vars(task)
            patches.enter_context(patch.dict(keywords, quiet))
        for name in _CALLBACKS:
            patches.enter_context(patch.object(dag, name, None))
        patches.enter_context(patch.object(dag, "relative_fileloc", os.path.basename(dag.fileloc)))
        DagBundlesManager().sync_bundles_to_db()
        with create_session() as session:
            stored = [LazyDeserializedDAG.from_dag(dag)]
            update_dag_parsing_results_in_db(_BUNDLE, None, stored, {}, None, set(), session=session)
        # It would take the DAG, which is in no bundle's folder, for one that has been removed.
        patches.enter_context(patch("airflow.dag_processing.dagbag.sync_bag_to_db"))
        moment = logical_date or datetime.now(UTC)
        moment = moment if moment.tzinfo else moment.replace(tzinfo=dag.timezone)
        ended = dag.test(logical_date=moment, run_conf=conf)
        xcoms: dict[tuple[str, str], dict[int, Any]] = defaultdict(dict)
        with create_session() as session:
            states = {
                each.task_id + (f"[{each.map_index}]" if each.map_index >= 0 else ""): each.state
                for each in ended.get_task_instances(session=session)
            }
            for row in session.scalars(select(XComModel)):
                xcoms[row.task_id, row.key][row.map_index] = deserialize(row.value)
        return states, dict(xcoms)


@cache
def _empty_database() -> tempfile.TemporaryDirectory[str]:
    with _needed_to("test a DAG"):
        from airflow.utils.db import initdb

    folder = tempfile.TemporaryDirectory(prefix="file-events-airflow-")
    with _database_in(folder.name):
        initdb()
    return folder


@contextmanager
def _database_in(home: str) -> Iterator[None]:
    from airflow import settings

    os.mkdir(f"{home}/dags")
    bundle = {
        "name": _BUNDLE,
        "classpath": "airflow.dag_processing.bundles.local.LocalDagBundle",
        "kwargs": {"path": f"{home}/dags"},
    }
    variables = {
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home}/airflow.db",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN_ASYNC": f"sqlite+aiosqlite:///{home}/airflow.db",
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps([bundle]),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    }

    def connect() -> None:
        with _needed_to("test a DAG"):
            if engine := getattr(settings, "async_engine", None):
                asyncio.run(engine.dispose())  # Airflow would close it with no loop, and log that error.
            settings.configure_vars()
            settings.reconfigure_orm()

    try:
        with patch.dict(os.environ, variables):
            connect()
            yield
    finally:
        connect()
