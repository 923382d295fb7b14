"""Ordinary DAGs on a watcher, in a real Airflow. The scenes mostly wait, so they run side by side."""

import json
import os
import textwrap
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from dev.harness import postgres
from dev.harness.airflow import Airflow
from dev.harness.waiting import wait_until

pytestmark = pytest.mark.e2e

FAILS_FOR = float(os.environ.get("NEW_DAG_FAILS_FOR", 40))
PATIENCE = 200 + 2 * FAILS_FOR
HEADER = """
import json, os, time
from airflow.sdk import DAG, task
from airflow_file_events import ArrivedFilesOperator, file_asset

def asset(suffix="", folder="", **keywords):
    return file_asset(NAME + suffix, path=f"{ROOT}/in/{folder}", stable_for=0, **keywords)

def note(who, files):
    with open(f"{ROOT}/{who}.log", "a") as log:
        log.write(json.dumps([[file["name"], open(file["path"]).read()] for file in files]) + "\\n")

def loading(dag_id, on, who="load", gate=False, max_active_runs=16, **keywords):
    with DAG(dag_id, schedule=[on], max_active_runs=max_active_runs):
        @task.on_files(asset=on, **keywords)
        def load(files):
            note(who, files)

        @task
        def check():
            assert not os.path.exists(f"{ROOT}/broken")

        check() >> load() if gate else load()
"""
SCENES = []


def scene(function):
    SCENES.append(function)
    return function


class Stage:
    def __init__(self, airflow, root):
        self.airflow, self.root, self.name = airflow, root, f"scene_{uuid.uuid4().hex[:6]}"
        self.inbox = root / "in"
        for folder in ("a", "b"):
            (self.inbox / folder).mkdir(parents=True)

    def define(self, source, file="", assets=("",)):
        header = f"NAME, ROOT = {self.name!r}, {str(self.root)!r}\n{HEADER}"
        self.airflow.add_dags(header + textwrap.dedent(source), name=self.name + file)
        for suffix in assets:
            self.until(lambda suffix=suffix: self.status(suffix).get("state") == "watching", "the watcher")

    def until(self, condition, what):
        return wait_until(condition, PATIENCE, 1, what)

    def status(self, suffix=""):
        entry = self.airflow.find(
            f"/assets/{self.airflow.asset(self.name + suffix)['id']}/state-store/status"
        )
        return entry["value"] if entry else {}

    def events(self, suffix=""):
        return [event["extra"]["payload"] for event in self.airflow.asset_events(self.name + suffix)]

    def drop(self, *names):
        for name in names:
            (self.inbox / name).write_text(name.rpartition("/")[2])

    def drop_for_a_run_each(self, *names):
        """Airflow 3.3 would merge events that come together."""
        for count, name in enumerate(names, 1):
            self.drop(name)
            self.until(lambda count=count: len(self.airflow.runs(self.name)) == count, f"a run for {name}")

    def set_slots(self, slots):
        pool = {"name": self.name, "slots": slots}
        body = {"actions": [{"action": "create", "entities": [pool], "action_on_existence": "overwrite"}]}
        self.airflow.api("PATCH", "/pools", body)

    def calls(self, who="load"):
        log = self.root / f"{who}.log"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def names(self, who="load"):
        return sorted(name for call in self.calls(who) for name, _ in call)

    def runs(self, count, suffix=""):
        def ended():
            runs = self.airflow.runs(self.name + suffix)
            return len(runs) >= count and all(run["end_date"] for run in runs) and runs

        return self.until(ended, f"{count} runs to end")

    def expect(self, names, who="load", suffix=""):
        self.until(lambda: set(names) <= set(self.names(who)), f"{names} to be loaded")
        self.runs(1, suffix)
        assert self.names(who) == sorted(names)


@scene
def a_file_that_is_rewritten_while_its_run_waits_is_loaded_once_when_finished(stage):
    stage.set_slots(0)
    stage.define("loading(NAME, asset(events='created', dedupe='name'), pool=NAME)")
    (stage.inbox / "orders.csv").write_text("old" * 100)
    stage.until(lambda: stage.airflow.runs(stage.name), "a run")
    with open(stage.inbox / "orders.csv", "w") as upload:
        print("n" * 299, file=upload, flush=True)
        stage.set_slots(1)
        [run] = stage.runs(1)
        assert stage.airflow.task(run, "load")["state"] == "skipped"
        upload.write("n" * 700)
    stage.expect(["orders.csv"])
    assert len(stage.calls()[0][0][1]) == 1000


@scene
def a_renamed_file_is_loaded_under_its_new_name_and_replayed_by_either(stage):
    stage.set_slots(0)
    stage.define("loading(NAME, asset(include='**/*.csv'), pool=NAME)")
    stage.drop_for_a_run_each("tmp_orders.csv", "a/nested.csv")
    (stage.inbox / "tmp_orders.csv").rename(stage.inbox / "orders.csv")
    (stage.inbox / "a").rename(stage.inbox / "c")
    stage.set_slots(2)
    stage.expect(["orders.csv", "nested.csv"])
    stage.airflow.cli("file-events", "replay", stage.name, "tmp_orders.csv")
    stage.runs(3)
    assert stage.names() == ["nested.csv", "orders.csv", "orders.csv"]


TWO_ASSETS = """
a, b = asset("_a", "a/"), asset("_b", "b/")
with DAG(NAME, schedule=a {} b):
    of_a, of_b = (ArrivedFilesOperator(task_id=each.name[-1], asset=each).output for each in (a, b))

    @task
    def load(one, other):
        note("load", one + other)

    @task
    def only_b(file):
        note("only_b", [file])

    load(of_a, of_b), only_b.expand(file=of_b)
"""


@scene
def either_asset_reaches_a_task_over_both(stage):
    stage.define(TWO_ASSETS.format("|"), assets=("_a", "_b"))
    stage.drop("a/a1.csv")
    [run] = stage.runs(1)
    assert stage.airflow.task(run, "only_b")["state"] == "skipped"
    stage.drop("b/b1.csv")
    stage.expect(["a1.csv", "b1.csv"])
    assert stage.names("only_b") == ["b1.csv"]


@scene
def no_file_is_spent_in_a_run_that_lacks_its_partner(stage):
    stage.define(TWO_ASSETS.format("&"), assets=("_a", "_b"))
    stage.drop("a/a1.csv", "b/b1.csv")
    stage.expect(["a1.csv", "b1.csv"])
    repeat = {"payload": {**stage.events("_a")[0], "repeat": True}}
    stage.airflow.api(
        "POST", "/assets/events", {"asset_id": stage.airflow.asset(f"{stage.name}_a")["id"], "extra": repeat}
    )
    stage.drop("b/b2.csv")
    stage.runs(2)
    stage.drop("a/a2.csv")
    stage.expect(["a1.csv", "b1.csv", "a2.csv", "b2.csv"])
    assert [len(call) for call in stage.calls()] == [2, 2]


@scene
def an_unpaused_dag_catches_up_by_itself(stage):
    stage.define("on = asset(); loading(NAME, on); loading(NAME + '_b', on, 'b')")
    stage.airflow.pause(stage.name + "_b")
    stage.drop_for_a_run_each("1", "2", "3")
    stage.expect(["1", "2", "3"])
    time.sleep(30)
    assert len(stage.runs(3)) == 3
    stage.airflow.unpause(stage.name + "_b", reparse=False)
    stage.expect(["1", "2", "3"], "b", "_b")
    assert len(stage.runs(3)) == 4


@scene
def events_that_wait_go_to_a_renamed_dag(stage):
    stage.set_slots(1)
    stage.define("loading(NAME, asset(), pool=NAME, max_active_runs=2)")
    stage.drop("0")
    stage.expect(["0"])
    stage.set_slots(0)
    stage.drop(*"12345")
    stage.until(lambda: len(stage.events()) == 6, "five events")
    stage.airflow.pause(stage.name, reparse=False)
    stage.define("loading(NAME + '_new', asset(batch_size=5))")
    stage.expect(list("012345"), suffix="_new")
    stage.airflow.api("DELETE", f"/dags/{stage.name}")


@scene
def a_new_dag_whose_first_runs_fail_recovers(stage):
    (stage.root / "broken").touch()
    stage.define("loading(NAME, asset(), gate=True)")
    stage.drop("1")
    assert stage.runs(1)[0]["state"] == "failed"
    time.sleep(FAILS_FOR)
    (stage.root / "broken").unlink()
    stage.expect(["1"])


def load_twenty_files(stage):
    stage.drop(*(names := [f"{number:02}" for number in range(20)]))
    stage.define(source := "loading(NAME, asset(batch_size=10))")
    stage.expect(names)
    return source, names, stage.airflow.asset(stage.name)["id"]


@scene
def a_renamed_asset_that_is_rolled_back_repeats_nothing(stage):
    source, names, asset_id = load_twenty_files(stage)
    stage.define("loading(NAME, asset('_2', initial_load=False))", assets=("_2",))
    stage.until(lambda: not stage.airflow.find(f"/assets/{asset_id}/state-store/ledger"), "Airflow to forget")
    stage.drop("meanwhile")
    stage.expect([*names, "meanwhile"])
    (stage.inbox / "meanwhile").unlink()
    stage.define(source)
    stage.drop("later")
    stage.expect([*names, "meanwhile", "later"])
    assert len({event["ledger"] for event in stage.events()}) == 2


@scene
def a_dag_that_is_deleted_and_restored_repeats_nothing(stage):
    source, names, asset_id = load_twenty_files(stage)
    stage.airflow.remove_dag(stage.name)
    stage.until(lambda: not stage.airflow.find(f"/assets/{asset_id}/state-store/ledger"), "Airflow to forget")
    stage.drop("meanwhile")
    stage.define(source)
    stage.drop("later")
    stage.expect([*names, "meanwhile", "later"])
    assert len({event["ledger"] for event in stage.events()}) == 2


@scene
def a_dag_never_gets_the_files_of_another_definition(stage):
    stage.define("loading(NAME, asset(folder='a/'))")
    stage.define("loading(NAME + '_b', asset(folder='b/'), 'b')", "_b")
    stage.drop("b/b.csv")
    stage.airflow.reparse(stage.name + "_b")
    stage.expect(["b.csv"], "b", "_b")
    failed = next(run for run in stage.runs(1) if run["state"] == "failed")
    log = stage.airflow.task_log(failed, "load")
    assert all(text in log for text in ("two definitions", "/in/a/", "/in/b/", stage.name + "_b"))
    assert stage.names() == []
    stage.airflow.remove_dag(stage.name)


@scene
def batches_are_no_larger_than_airflow_can_map(stage):
    names = [f"{number:02}" for number in range(5)]
    stage.drop(*names)
    stage.define("""
        on = asset(batch_size=50)
        with DAG(NAME, schedule=[on]):
            @task
            def load(file):
                note("load", [file])

            load.expand(file=ArrivedFilesOperator(task_id="files", asset=on).output)
    """)
    stage.expect(names)
    assert {run["state"] for run in stage.runs(2)} == {"success"}


@scene
def on_files_retries_with_the_same_files_and_keeps_one_that_always_fails(stage):
    stage.define("""
        on = asset()
        with DAG(NAME, schedule=[on]):
            @task.on_files(asset=on, retries=1, retry_delay=1)
            def load(files, table, run_id=None):
                note("load", files)
                assert files[0]["name"] != "bad"
                return [table, run_id]

            load("orders")
    """)
    stage.drop("bad")
    stage.runs(1)
    stage.drop("good")
    bad, good = stage.runs(2)
    assert (bad["state"], stage.airflow.xcom(good, "load")) == ("failed", ["orders", good["dag_run_id"]])
    assert (
        stage.airflow.task(stage.airflow.wait_for_run(stage.airflow.trigger(stage.name)), "load")["state"]
        == "skipped"
    )
    assert stage.names() == ["bad", "bad", "good"]


@scene
def runs_work_side_by_side(stage):
    stage.define("""
        on = asset()
        with DAG(NAME, schedule=[on]):
            @task.on_files(asset=on)
            def load(files):
                note("load", files)
                while len(open(f"{ROOT}/load.log").readlines()) < 3:
                    time.sleep(0.2)

            load()
    """)
    stage.drop_for_a_run_each("1", "2", "3")
    stage.expect(["1", "2", "3"])


@pytest.fixture(scope="module")
def played(request, tmp_path_factory):
    asked = [item.callspec.params["play"] for item in request.session.items if item.module is request.module]
    config = {"core.max_map_length": 3, "core.parallelism": 6, "scheduler.parsing_cleanup_interval": 15}
    # On SQLite, Airflow's API server locks itself up for 5 s when two requests write at once.
    with (
        postgres.running(tmp_path_factory.mktemp("database")) as database,
        Airflow(database_url=database.url, config=config) as airflow,
        ThreadPoolExecutor(len(asked)) as pool,
    ):
        scenes = {play: pool.submit(play, Stage(airflow, tmp_path_factory.mktemp("scene"))) for play in asked}
        yield scenes


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("play", SCENES)
def test_scene(played, play):
    played[play].result()
