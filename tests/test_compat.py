"""Each internal name of Airflow is where `compat` expects it, and losing one breaks little."""

import asyncio
import importlib
import socket
import subprocess
import sys
import time
from argparse import Namespace
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import quote

import airflow
import pytest
from airflow.sdk import DAG, Asset, BaseOperator, task, task_group
from airflow.sdk.bases.xcom import BaseXCom
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import CommsDecoder, XComResult
from airflow.sdk.execution_time.context import AssetStateStoreAccessor
from airflow.sdk.log import mask_secret

from airflow_file_events import FileEventTrigger, WriteFileOperator, compat, file_asset
from airflow_file_events.alerts import sending
from airflow_file_events.model.location import parse_location
from airflow_file_events.state.store import AirflowState
from airflow_file_events.stores.registry import open_store


@pytest.fixture
def supervisor(monkeypatch):
    """Stands where Airflow's calls leave the process. It keeps each request, and gives `answer`."""
    comms = SimpleNamespace(requests=[], answer=None)
    comms.send = lambda msg: comms.requests.append(msg) or comms.answer
    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", comms, raising=False)
    return comms


@pytest.mark.parametrize(("version", "is_old"), [("3.3.2", True), ("3.4.1", False), ("3.30.0", False)])
def test_what_only_airflow_3_3_does(version, is_old, monkeypatch):
    monkeypatch.setattr("airflow.__version__", version)
    assert compat.merges_asset_events_unasked() is compat.fails_a_task_that_resumes_early() is is_old
    assert compat.has_tabs_on_assets() is not is_old


@pytest.mark.skipif(airflow.__version__.startswith("3.3."), reason="These came later.")
def test_what_is_probed_for_is_found():
    from airflow_file_events.compat import database

    assert compat.can_pin_to_a_triggerer(FileEventTrigger("a", "/in"))
    assert all(hasattr(AssetStateStoreAccessor, name) for name in ("aget", "aset", "adelete"))
    assert database.DAG_IS_DRAINING is database.DagModel.is_draining
    assert len(database.is_same_task(database.TaskStateStoreModel, database.TaskInstance)) >= 4


@pytest.mark.parametrize("module", ["database", "api_server"])
def test_the_names_that_the_page_needs_exist(module):
    importlib.import_module(f"airflow_file_events.compat.{module}")


def test_runs_and_tasks_are_counted(supervisor):
    supervisor.answer = SimpleNamespace(count=3)
    assert compat.count_runs("d", run_ids=["r"], states=["running"]) == 3
    assert compat.count_tasks("d", task_ids=["t"], run_ids=["r"], states=["failed"]) == 3
    assert [request.states for request in supervisor.requests] == [["running"], ["failed"]]


def test_task_states_are_read(supervisor):
    supervisor.answer = SimpleNamespace(task_states={"r": {"t": "failed"}})
    assert compat.task_states("d", task_ids=["t"], run_ids=["r"]) == {"r": {"t": "failed"}}


def test_a_dag_version_tells_when_it_was_parsed():
    from airflow.models.dag_version import DagVersion

    version = DagVersion.__table__.c.id.default.arg(None)
    assert compat.parsed_at(SimpleNamespace(dag_version_id=version)) == pytest.approx(time.time(), abs=60)
    assert "dag_version_id" in task_runner.RuntimeTaskInstance.model_fields


def test_durations_are_read(supervisor):
    rows = [("a", -1, 0.5), ("b", 2, 1.5), ("c", -1, None)]
    ended = [dict(zip(("task_id", "map_index", "duration"), row, strict=True)) for row in rows]
    supervisor.answer = SimpleNamespace(breadcrumbs=ended)
    assert compat.task_durations("d", "r") == {"a": 0.5, "b_2": 1.5}


def test_an_xcom_is_set_read_and_deleted_without_a_task_instance(supervisor):
    where = {"dag_id": "d", "run_id": "r", "task_id": "t", "map_index": -1}
    supervisor.answer = XComResult(key="k", value={"a": 1})
    compat.xcom().set("k", {"a": 1}, **where)
    assert compat.xcom().get_one(key="k", **where) == supervisor.requests[0].value == {"a": 1}
    compat.delete_xcom(SimpleNamespace(**where), "k")
    (last,) = supervisor.requests[2:]
    assert (type(last).__name__, last.model_dump(include=set(where))) == ("DeleteXCom", where)


def test_another_backend_purges_a_deleted_xcom(supervisor, monkeypatch):
    purged, supervisor.answer = [], XComResult(key="k", value="s3://elsewhere")
    monkeypatch.setattr(compat, "xcom", lambda: type("Other", (BaseXCom,), {"purge": purged.append}))
    compat.delete_xcom(SimpleNamespace(dag_id="d", run_id="r", task_id="t", map_index=-1), "k")
    assert [each.value for each in purged] == ["s3://elsewhere"]


def test_mapping_is_read():
    with DAG("mapped") as dag:
        files, other = BaseOperator(task_id="files").output, BaseOperator(task_id="other").output
        work = task(task_id="work")(lambda file, extra=None: file)
        work.override(task_id="direct").expand(file=files)
        work.override(task_id="crossed").expand(file=files, extra=other)
        work.override(task_id="zipped").expand(file=files.zip(other))
        task_group(group_id="group")(lambda file: work(file)).expand(file=files)
        WriteFileOperator.partial(task_id="write", path="/in").expand_kwargs(other)
    mapped = ("direct", "crossed", "zipped", "group.work")
    assert [name for name in mapped if compat.is_mapped_over(dag.get_task(name), "files")] == [
        "direct",
        "group.work",
    ]
    asked = [("write", "content"), ("write", "path"), ("direct", "file"), ("files", "content")]
    answers = [compat.may_come_from_expand_kwargs(dag.get_task(name), keyword) for name, keyword in asked]
    assert answers == [True, False, False, False]


def test_the_commands_helpers_work():
    calls = []
    quiet = compat.quietly(calls.append)
    assert quiet != calls.append
    quiet(args := Namespace(verbose=True))
    assert calls == [args]
    assert compat.as_yaml({"b": 1, "a": 2}) == "b: 1\na: 2\n"


def test_a_secret_stays_hidden_even_without_the_masker(monkeypatch):
    mask_secret("dummy-compat-secret")
    error = OSError("refused dummy-compat-secret")
    assert str(sending._not_sent("Mail", error)) == "Mail failed: refused ***"
    monkeypatch.delattr("airflow.sdk.log.redact")
    assert str(sending._not_sent("Mail", error)) == "Mail failed: OSError"


def test_a_missing_name_is_reported_with_what_needed_it(monkeypatch):
    monkeypatch.delattr(task_runner.RuntimeTaskInstance, "get_dr_count")
    with pytest.raises(compat.AirflowChanged, match=r"Cannot count a DAG's runs.*get_dr_count"):
        compat.count_runs("d")


WITHOUT_INTERNALS = """
import asyncio, builtins, sys
real_import = builtins.__import__

def refuse(name, globals=None, *args, **keywords):
    if name.startswith("airflow.") and "file_events.compat" in (globals or {}).get("__name__", ""):
        raise ImportError(name)
    return real_import(name, globals, *args, **keywords)

builtins.__import__ = refuse
from airflow_file_events import *
from airflow_file_events.operators import claiming, settling
from airflow_file_events.sensors import attempt

async def main():
    keywords = {"path": sys.argv[1], "stable_for": 0}
    for trigger in (FileArrivalTrigger(**keywords), FileEventTrigger("a", **keywords)):
        print("got", (await anext(trigger.run())).payload["files"][0]["name"])

asyncio.run(main())
"""


@pytest.mark.slow
def test_waits_and_watchers_work_with_every_internal_name_gone(tmp_path):
    (tmp_path / "a.csv").write_text("1")
    command = [sys.executable, "-c", WITHOUT_INTERNALS, str(tmp_path)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.stdout.count("got a.csv") == 2, result.stderr


@pytest.mark.parametrize("name", ["orders", "a/b/", "..", "ü ?#%", "s3://bucket/key"])
def test_an_assets_uri_is_normal_without_the_providers_being_asked(name, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr("airflow.sdk.definitions.asset._get_uri_normalizer")
        asset = file_asset(name, "/in/")
    assert asset.uri == Asset(name, asset.uri).uri == f"file-events://watcher/{quote(name, safe='')}"


@pytest.mark.parametrize("asked_for", ["connection", "state"])
def test_a_call_that_a_task_gives_up_on_leaves_its_line_to_airflow_free(asked_for, monkeypatch):
    ours, theirs = socket.socketpair()
    theirs.close()  # So a call fails as soon as it has its turn.
    line = CommsDecoder(socket=ours)
    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", line, raising=False)
    store = open_store(parse_location("/in/", "unknown"))
    state = AirflowState(AssetStateStoreAccessor(name="orders"))

    async def give_up():
        with line._thread_lock, suppress(TimeoutError):  # Another call is waiting for its answer.
            await asyncio.wait_for(store.connection() if asked_for == "connection" else state.get("a"), 0.5)

    with ours:
        asyncio.run(give_up())
    assert not line._thread_lock.locked()
