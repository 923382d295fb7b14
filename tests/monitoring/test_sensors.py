"""Sensors in the overview, the search and the morning board."""

import sys
from pathlib import Path

import pytest
from airflow.models.dagrun import DagRun
from airflow.models.task_state_store import TaskStateStoreModel
from airflow.models.taskinstance import TaskInstance

from airflow_file_events.monitoring import past_waits, sensor_history
from airflow_file_events.monitoring.access import Access
from airflow_file_events.monitoring.names import NameQuery
from airflow_file_events.monitoring.overview import overview
from airflow_file_events.monitoring.sensor_history import sensor_files
from airflow_file_events.wait.plan import Ending
from dev.harness.airflow_home import copy_empty_database
from dev.harness.database import ago, database
from dev.harness.waits import add_sensor_dag, add_wait

pytestmark = pytest.mark.slow

DAY = 86400


@pytest.fixture
def db(tmp_path):
    copy_empty_database(tmp_path, Path(sys.executable).parent)
    with database(tmp_path / "airflow.db") as opened:
        add_sensor_dag(opened, "sales")
        yield opened


def rows(db):
    return [(row["run_id"], row["state"], row["needs_attention"]) for row in overview(db.session, Access())]


def recent_waits(session, access, since):
    return past_waits.past_waits(session, access, since).waits


def search(db, name, access=None):
    return sensor_files(db.session, access or Access(), NameQuery(name), 25)


def test_a_failure_stays_until_a_later_run_ends(db):
    add_wait(db, "sales", 300, "failed", Ending.NO_MATCH)
    add_wait(db, "sales", 9000)  # A backfill.
    assert rows(db) == [("run_300", "no_match", True)]
    add_wait(db, "sales", 10, "deferred", None)
    assert rows(db) == [("run_300", "no_match", True), ("run_10", "waiting", False)]
    add_wait(db, "sales", 200)
    assert rows(db) == [("run_10", "waiting", False)]


def test_a_success_that_left_no_state_still_ends_a_failure(db, monkeypatch):
    monkeypatch.setenv("AIRFLOW__STATE_STORE__CLEAR_ON_SUCCESS", "true")
    add_wait(db, "sales", 300, "failed", Ending.NO_MATCH)
    assert rows(db) == [("run_300", "no_match", True)]
    add_wait(db, "sales", 200)
    db.session.query(TaskStateStoreModel).filter_by(run_id="run_200").delete()
    assert rows(db) == []


@pytest.mark.parametrize(
    ("task_state", "ending", "shown", "needs_attention"),
    [
        ("failed", Ending.ARRIVED, "failed", True),
        ("failed", None, "failed", True),
        ("success", Ending.NO_MATCH, "marked_success", False),
        ("skipped", Ending.NO_MATCH, "skipped", False),
        ("up_for_retry", Ending.UNAVAILABLE, "up_for_retry", False),
    ],
)
def test_airflows_word_on_the_task_comes_first(db, task_state, ending, shown, needs_attention):
    add_wait(db, "sales", 1, task_state, ending)
    assert rows(db) == [("run_1", shown, needs_attention)]


@pytest.mark.parametrize(
    ("paused", "task_state", "closed_for", "shown"),
    [
        (True, "deferred", -3600, "paused"),
        (True, "scheduled", 1, "overdue"),
        (True, "up_for_reschedule", 1, "overdue"),
        (False, "scheduled", 3600, "overdue"),
        (False, "deferred", 3600, "waiting"),  # A file that came in time may still be growing.
    ],
)
def test_a_wait_that_cannot_end_is_overdue(db, paused, task_state, closed_for, shown):
    add_sensor_dag(db, "other", paused)
    add_wait(db, "other", 1, task_state, None, window_end=ago(closed_for).isoformat())
    assert rows(db) == [("run_1", shown, shown == "overdue")]


def test_the_board_gets_a_verdict_on_each_wait(db):
    add_wait(db, "sales", 20 * DAY)
    add_wait(db, "sales", 5 * DAY, names=["a.csv", "b.csv"], due=5 * DAY - 60)
    add_wait(db, "sales", 4 * DAY, due=4 * DAY + 60)
    add_wait(db, "sales", 3 * DAY, "skipped", Ending.NO_MATCH, due=3 * DAY)
    add_wait(db, "sales", 2 * DAY, "failed", None)
    add_wait(db, "sales", DAY, names=[], due=DAY)
    add_wait(db, "sales", 1, "deferred", None)
    waits = recent_waits(db.session, Access(), ago(14 * DAY))["sales.wait"]
    assert [wait.outcome for wait in waits] == ["on_time", "late", "missed", "failed", "none"]
    assert (waits[0].files, waits[0].size) == (2, 20)


def test_every_file_of_a_large_wait_is_found(db):
    add_wait(db, "sales", 1, names=[*(f"part_{number}.csv" for number in range(300)), "注文.csv"])
    for name in ("part_7.csv", "part_299.csv", "注文.csv"):
        (file,) = search(db, name)["taken"]
        assert (file["name"], file["outcome"], file["source"]["run_id"]) == (name, "succeeded", "run_1")
    assert (len(search(db, "part_*")["taken"]), search(db, "part_*")["more"]) == (25, True)


def test_a_search_says_when_it_stopped_early(db, monkeypatch):
    monkeypatch.setattr(sensor_history, "_MOST_SEARCHED", 3)
    for age in range(4):
        add_wait(db, "sales", age)
    assert search(db, "size")["not_covered"]  # Every stored wait has that word.
    assert not search(db, "never_sent")["not_covered"]


def test_tasks_and_runs_are_shown_only_to_those_who_may_see_them(db):
    class NoTasks(Access):
        def may_see_tasks(self, dag_id):
            return False

    class NoRuns(Access):
        def may_see_runs(self, dag_id):
            return False

    add_wait(db, "sales", 1)
    assert overview(db.session, NoTasks()) == search(db, "a.csv", NoTasks())["taken"] == []
    assert recent_waits(db.session, NoTasks(), ago(DAY)) == {}
    (file,) = search(db, "a.csv", NoRuns())["taken"]
    assert (file["outcome"], file["source"]["run_state"]) == ("handed_over", None)


def test_the_number_of_queries_does_not_grow(db):
    def cost(dags):
        for number in dags:
            add_sensor_dag(db, f"feed_{number}")
            add_wait(db, f"feed_{number}", 100)
            add_wait(db, f"feed_{number}", 1, "deferred", None)
        rows(db)
        before = db.queries
        rows(db), search(db, "a.csv"), recent_waits(db.session, Access(), ago(DAY))
        return db.queries - before

    assert cost(range(1)) == cost(range(1, 30))


def test_the_overview_reads_a_finished_wait_once(db, monkeypatch):
    for day in range(1, 20):
        add_wait(db, "sales", day * DAY)
    rows(db)
    read, decode = [], past_waits.decode
    monkeypatch.setattr(past_waits, "decode", lambda value: read.append(value) or decode(value))
    add_wait(db, "sales", 3600)
    assert rows(db) == rows(db) == [("run_3600", "arrived", False)]
    assert len(read) == 1


def test_a_wait_that_was_read_before_follows_every_change(db):
    def outcomes():
        return [wait.outcome for wait in recent_waits(db.session, Access(), ago(14 * DAY))["sales.wait"]]

    def change(model, day, **values):
        db.session.query(model).filter_by(run_id=f"run_{day * DAY}").update(values)

    for day in (4, 3, 2):
        add_wait(db, "sales", day * DAY)
    add_wait(db, "sales", DAY, "running")
    assert outcomes() == ["on_time"] * 3
    change(TaskInstance, 1, state="failed", updated_at=ago(DAY))  # By a machine whose clock is behind.
    assert (outcomes()[3:], rows(db)) == (["failed"], [(f"run_{DAY}", "failed", True)])
    change(TaskInstance, 4, state="failed")
    change(DagRun, 3, _state="failed")
    assert outcomes() == ["failed", "failed", "on_time", "failed"]
    change(TaskInstance, 4, state=None)
    assert outcomes() == ["failed", "on_time", "failed"]
    db.session.query(TaskStateStoreModel).filter_by(run_id=f"run_{DAY}").delete()
    assert (outcomes(), rows(db)) == (["failed", "on_time"], [(f"run_{2 * DAY}", "arrived", False)])
