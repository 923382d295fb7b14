"""Outcomes, failures and the search, on Airflow's own tables."""
# ruff: noqa: F811

import math
import time
import uuid
from unittest import mock

import pytest
from airflow.models import xcom
from airflow.models.asset import AssetActive, AssetEvent, DagScheduleAssetReference
from airflow.models.asset_state_store import AssetStateStoreModel
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_file_events.monitoring import failures, name_index, remedies, search
from airflow_file_events.monitoring.access import Access, Forbidden, Refused
from airflow_file_events.monitoring.events import Filter
from airflow_file_events.monitoring.names import NameQuery
from airflow_file_events.monitoring.task_graph import TaskGraph
from airflow_file_events.watch.receipts import choice_key
from dev.harness.database import LEDGER, ago
from tests.monitoring.test_reads import db, history, names, orders  # noqa: F401

pytestmark = pytest.mark.slow
ME = Access("me")


def deliver(db, sequence, *files, state="failed", age=60, **notes):
    db.add_runs("load_orders", db.add_events(1, [(sequence, files)], at=ago(age - sequence), **notes), state)


def needy(db, access=ME, **wanted):
    return names(failures.page(db.session, access, orders(db), Filter(**wanted), 50))


def told(db):
    return [(file["name"], file["outcome"]) for file in history(db)["files"]]


def tally(db, access=ME):
    with mock.patch.object(failures, "_SHARE", math.inf):
        failures.recount_changed(db.session, math.inf)
    return failures.tallies(db.session, access, [1])[1]


def test_a_failure_counts_until_its_run_is_cleared_or_its_file_comes_again(db):
    for sequence, name in enumerate(("cleared", "replayed", "corrected", "deleted"), 1):
        deliver(db, sequence, name)
    assert tally(db).count == 4
    db.session.query(DagRun).filter_by(run_id="run_1").update({"state": "success"})
    assert tally(db).count == 3
    deliver(db, 5, "replayed", state="success", replay=True)
    deliver(db, 6, "corrected", state="running", size=2)
    assert (needy(db), tally(db).count) == (["deleted"], 1)
    assert told(db) == [
        *[("corrected", "handed_over"), ("replayed", "succeeded"), ("deleted", "failed")],
        *[("corrected", "superseded"), ("replayed", "replayed"), ("cleared", "succeeded")],
    ]


def test_a_quarantined_file_is_not_hidden_by_the_next_of_its_name(db):
    deliver(db, 1, "daily", "put_back")
    files = db.session.get(AssetEvent, 1).extra["payload"]["files"]
    ending = {"outcome": "failed", "action": "quarantined", "reason": None}
    task = {"dag_id": "load_orders", "run_id": "run_1", "task_id": "settle", "pool": "default_pool"}
    db.add(TaskInstance, id=(task_id := uuid.uuid4()), state="success", **task)
    endings = [ending | {"uri": file["uri"], "file": file} for file in files]
    db.add(xcom.XComModelV2, task_instance_id=task_id, key="file_events_endings", value=endings)
    deliver(db, 2, "daily", state="success", size=2)
    deliver(db, 3, "put_back", state="success")
    deliver(db, 4, "put_back", state="success", size=2)
    assert needy(db) == ["daily"]
    assert {("daily", "quarantined"), ("put_back", "superseded")} <= set(told(db))


def test_a_dismissal_covers_only_what_was_shown_and_keeps_the_failed_day(db):
    deliver(db, 1, "a", "b")
    act = db.session, ME, orders(db), Filter()
    assert remedies.dismiss(*act, time.time(), ["a"])["dismissed"] == 1
    shown_at = time.time()
    deliver(db, 2, "later")
    assert needy(db) == ["later", "b"]
    remedies.dismiss(*act, shown_at)
    assert needy(db) == ["later"]
    remedies.dismiss(*act, time.time())
    assert (tally(db).count, bool(tally(db).times), told(db)[0]) == (0, True, ("later", "failed"))
    db.session.query(DagRun).filter_by(run_id="run_1").update({"end_date": ago(-1)})
    assert needy(db) == ["a", "b"]


def test_a_run_answers_for_the_files_that_it_caught_up_with_and_not_for_those_it_left_out(db):
    at = ago(100)
    db.add_events(1, [(1, ["missed"])], at=at)
    deliver(db, 2, "changed", "own", "had")
    db.add_receipts(1, "load_orders", {1: "run_2", 2: "run_2"})
    passed_over = [["withheld", 2, [[0, 0]]], ["duplicate", 2, [[2, 2]]]]
    choice = {"events": [[1, 2]], "since": at.timestamp(), "passed_over": passed_over}
    db.put(1, choice_key(LEDGER, "load_orders", "run_2"), choice)
    assert needy(db) == ["own", "missed"]
    assert needy(db, since=ago(80)) == ["own"]
    assert told(db)[:3:2] == [("changed", "withheld"), ("had", "duplicate")]


def test_failures_are_hidden_from_a_user_who_may_not_see_the_runs(db):
    class Outsider(Access):
        def may_see_runs(self, dag_id):
            return False

    deliver(db, 1, "a")
    assert (needy(db, Outsider()), tally(db, Outsider())) == ([], (0, []))
    for act in (remedies.dismiss, remedies.replay_failed):
        with pytest.raises(Forbidden):
            act(db.session, Outsider(), orders(db), Filter(), time.time())


def test_a_dag_that_reads_the_events_itself_gets_its_failures_by_an_event(db):
    deliver(db, 1, "a")
    result = remedies.replay_failed(db.session, ME, orders(db), Filter(), time.time())
    assert (result["replayed"], result["runs"], bool(result["request"])) == (1, [], True)


def test_the_index_finds_what_the_events_do(db):
    name = st.text("abAB1_.é[/\n", min_size=1, max_size=5)
    typed = st.lists(
        st.sampled_from([*"ab1_.É[/*?", "[0-9]", "[^a]", "{a,b}", "**/", "in/"]), min_size=1, max_size=4
    )

    @given(st.lists(st.lists(name, max_size=3), min_size=1, max_size=9), typed.map("".join), st.booleans())
    @settings(max_examples=60)
    def check(batches, text, same_instant):
        db.session.query(AssetEvent).delete()
        db.session.query(AssetStateStoreModel).filter(AssetStateStoreModel.key != "status").delete()
        instant = ago(5000)
        for number, batch in enumerate(batches):
            db.add_events(1, [(number, batch)], at=instant if same_instant else ago(4000 - 500 * number))
            if number % 3 == 1 and not same_instant:
                name_index.catch_up(db.session, math.inf)
        name_index.catch_up(db.session, math.inf)
        query = NameQuery(text)
        expected = [
            n for batch in reversed(batches) for n in batch if query.matches(n, f"file:///data/in/{n}")
        ]
        found = names(page := history(db, 2, text))
        while page["next"]:
            found += names(page := history(db, 2, text, cursor=page["next"]))
        assert found == expected

    with mock.patch.object(name_index, "_PAGE_SIZE", 12):
        check()


def test_a_search_of_indexed_events_reads_only_those_that_match(db):
    db.add_watcher(2, "more")
    for number in range(1, 41):
        db.add_events(1 + number % 2, [(number, [f"{number}.csv"])], at=ago(9000 - number))
    name_index.catch_up(db.session, math.inf)
    with mock.patch("airflow_file_events.monitoring.events.read_event", return_value=None) as read:
        search.find_file(db.session, ME, NameQuery("3[0-1].csv"))
    assert read.call_count == 2
    found = search.find_file(db.session, ME, NameQuery("*.csv"))
    assert ([f["name"] for f in found["delivered"]], found["more"]) == (
        [f"{n}.csv" for n in range(40, 15, -1)],
        True,
    )


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("r_[0-9].csv", "r_1.csv eu/r_2.csv"),
        ("{q,r}_x.CSV", "r_x.csv"),
        ("eu/*.csv", "eu/r_2.csv"),
        ("r_?", ""),
    ],
)
def test_a_search_takes_the_products_globs(db, glob, expected):
    db.add_events(1, [(1, ["r_1.csv", "eu/r_2.csv", "r_x.csv", "eu/deep/s.csv"])])
    assert names(history(db, name=glob)) == expected.split()


def test_a_file_of_a_packed_event_is_found_and_endless_braces_are_refused(db):
    db.add_events(1, [(1, [f"part_{number}.csv" for number in range(1100)])])
    assert names(history(db, name="part_1099")) == ["part_1099.csv"]
    with pytest.raises(Refused, match="braces"):
        NameQuery("{a,b}" * 30)


def test_a_search_finds_a_deleted_dags_files_and_says_what_it_left_out(db):
    db.add_events(1, [(1, ["old.csv"])], at=ago(90))
    db.add_events(1, [(2, ["kept.csv"]), (3, ["last.csv"])])
    for model in (DagScheduleAssetReference, AssetActive, AssetStateStoreModel):
        db.session.query(model).delete()
    db.add_watcher(2, "busy", reasons={"files": [], "counts": {"no_marker": 300}, "at_least": []})
    db.add_watcher(3, "silent", silent_for=999)
    with mock.patch.object(search, "_EVENTS_OF_REMOVED", 1):
        found = search.find_file(db.session, ME, NameQuery(".csv"))
    assert [(f["name"], f["outcome"]) for f in found["delivered"]] == [
        ("last.csv", "unknown"),
        ("kept.csv", "unknown"),
    ]
    assert all(
        name in text for name, text in zip(("orders", "busy", "silent"), found["not_covered"], strict=False)
    )
    assert (len(found["not_covered"]) >= 3, names(history(db))[-1]) == (True, "old.csv")


def test_tasks_that_are_mapped_over_the_files_are_known():
    from airflow.sdk import DAG, task, task_group
    from airflow.serialization.serialized_objects import LazyDeserializedDAG

    def work(file, other=None):
        return file

    with DAG("d") as dag:
        files = task(task_id="files")(work)([])
        first = task(task_id="first")(work).expand(file=files)
        task(task_id="second")(work).expand(file=first)
        task(task_id="mapped")(work).expand(file=files.map(work))
        task(task_id="product")(work).expand(file=files, other=[1])
        task(task_id="shorter")(work).expand(file=first)
        task_group(group_id="g")(lambda file: task(task_id="inner")(work)(file)).expand(file=files)
        task(task_id="apart")(work)(1)
    graph = TaskGraph(LazyDeserializedDAG.from_dag(dag).data)
    sizes = dict.fromkeys(dag.task_ids, 5) | {"shorter": 4}
    assert graph.per_file("files", sizes, 5) == {"first", "second", "mapped", "g.inner"}
    assert graph.work_of("files") == set(dag.task_ids) - {"apart"}
