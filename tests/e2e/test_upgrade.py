"""Release 0.1.0 is killed with work of every kind under way, and this code goes on from there."""

import shutil
import subprocess
import sys

import pytest

from airflow_file_events import FolderQueue
from dev.harness import recording
from dev.harness.airflow import Airflow
from dev.harness.release import unpack_release

pytestmark = pytest.mark.e2e

PROMPT_RECOVERY = {
    "triggerer.job_heartbeat_sec": 2,
    "triggerer.triggerer_health_check_threshold": 10,
    "scheduler.orphaned_tasks_check_interval": 10,
}
DAGS = """
import airflow_file_events
from airflow_file_events import ClaimFilesOperator, FileArrivalSensor

@task(pool="work")
def record(files, dag=None, run_id=None):
    code = airflow_file_events.__file__
    write_note(f"{HOME}/notes/{dag.dag_id}", run_id, [{**file, "code": code} for file in files])

# The first has collected when it is killed, the second has a run that has not, and the third is paused.
for name, pool, keywords in [
    ("collected", "default_pool", {}), ("waiting", "work", {"dedupe": "content"}), ("paused", "work", {})
]:
    asset = file_asset(name, path=f"{HOME}/{name}/", stable_for=0, **keywords)
    with DAG(name, schedule=[asset]):
        record(ArrivedFilesOperator(task_id="files", asset=asset, pool=pool).output)

with DAG("sensor", max_active_runs=1):
    record(FileArrivalSensor(task_id="files", path=f"{HOME}/sensor/", stable_for=0, only_new=True).output)

with DAG("claim"):
    claim = ClaimFilesOperator(task_id="files", path=f"{HOME}/claim/", stable_for=0, max_files=1)
    record(claim.output) >> claim.settle()
"""
WATCHERS = ("collected", "waiting", "paused")
CONSUMER_THAT_DIES = """
import os, sys
from airflow_file_events import FolderQueue
assert "released" in sys.modules[FolderQueue.__module__].__file__
queue = FolderQueue(sys.argv[1], lease=2)
for text in ("done", "held", "waiting"):
    queue.put(text, properties={"of": text})
queue.get().ack()
print(queue.get().record["id"], flush=True)
os._exit(0)
"""


@pytest.fixture
def released(tmp_path):
    return unpack_release(tmp_path)


def test_a_queue_goes_on_with_what_a_dead_consumer_held(released, tmp_path):
    command = [sys.executable, "-c", CONSUMER_THAT_DIES, f"{tmp_path}/queue/"]
    held_id = subprocess.run(
        command, cwd=released, check=True, capture_output=True, text=True
    ).stdout.split()[-1]
    with FolderQueue(f"{tmp_path}/queue/", max_attempts=120) as queue:
        messages = {message.text: message for message in (queue.get(), queue.get())}
        assert {text: message.properties for text, message in messages.items()} == {
            "held": {"of": "held"},
            "waiting": {"of": "waiting"},
        }
        assert (messages["held"].record["id"], messages["held"].deliveries) == (held_id, 2)
        for message in messages.values():
            message.ack()
        assert list(queue.browse()) == []
    assert sorted(file.read_text() for file in (tmp_path / "queue/.done").iterdir()) == [
        "done",
        "held",
        "waiting",
    ]


def test_watchers_a_deferred_sensor_and_claims_go_on(released, tmp_path):
    def send(name, *folders, text=None):
        for folder in folders:
            (tmp_path / "draft").write_text(text or name)
            (tmp_path / "draft").rename(tmp_path / folder / name)

    def received(dag_id):
        return sorted(recording.received(tmp_path / "notes", dag_id).elements())

    def set_slots(slots):
        body = {"action": "create", "entities": [{"name": "work", "slots": slots}]}
        airflow.api("PATCH", "/pools", {"actions": [body | {"action_on_existence": "overwrite"}]})

    for folder in (*WATCHERS, "sensor", "claim"):
        (tmp_path / folder).mkdir()
        send("done", folder)
    with Airflow(env={"PYTHONPATH": str(released)}, config=PROMPT_RECOVERY) as airflow:
        set_slots(4)
        airflow.add_dags(f"HOME = {str(tmp_path)!r}\n{recording.HEADER}{DAGS}")
        for run in [airflow.trigger("sensor"), airflow.trigger("claim")]:
            airflow.wait_for_run(run)
        for name in WATCHERS:
            airflow.wait_for_runs(name)

        set_slots(0)
        airflow.pause("paused", reparse=False)
        send("caught", *WATCHERS, "claim")
        holding, sensing = airflow.trigger("claim"), airflow.trigger("sensor")
        airflow.wait_for_task(holding, "files")
        claiming = airflow.trigger("claim")
        airflow.wait_until(lambda: len(airflow.runs("collected")) > 1 and len(airflow.runs("waiting")) > 1)
        airflow.wait_for_task(airflow.runs("collected")[1], "files")
        for run in (sensing, claiming):
            airflow.wait_for_task(run, "files", "deferred")
        airflow.wait_until(lambda: len(airflow.asset_events("paused")) > 1)

        for component in airflow.components:
            airflow.kill(component)
        shutil.rmtree(released)
        send("meanwhile", *WATCHERS, "sensor", "claim")
        send("copy", "waiting", text="done")
        airflow.start(*airflow.components)
        airflow.unpause("paused")
        set_slots(4)
        for run in (holding, sensing, claiming):
            airflow.wait_for_run(run)
        expected = ["caught", "done", "meanwhile"]
        airflow.wait_until(lambda: all(set(expected) <= set(received(name)) for name in WATCHERS))
        # Whatever a watcher would repeat comes before this.
        send("new", *WATCHERS)
        airflow.wait_until(lambda: all("new" in received(name) for name in WATCHERS))
        for name in WATCHERS:
            airflow.wait_for_runs(name, len(airflow.runs(name)))
            assert received(name) == [*expected, "new"]
            assert len({event["extra"]["payload"]["ledger"] for event in airflow.asset_events(name)}) == 1

    assert (received("sensor"), received("claim")) == (["done", "meanwhile"], expected)
    assert sorted(file.name for file in (tmp_path / "claim/.done").iterdir()) == expected
    for dag_id in (*WATCHERS, "sensor", "claim"):
        files = [file for batch in recording.batches(tmp_path / "notes", dag_id) for file in batch]
        assert [file["name"] for file in files if file["code"].startswith(str(released))] == ["done"]
