"""Open alerts, removed feeds and the morning board, as the overview gives them."""

import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from airflow.models.asset import AssetEvent, AssetWatcherModel
from airflow.models.dag import DagModel
from sqlalchemy import func, select, update

from airflow_file_events.monitoring import attention, board
from airflow_file_events.monitoring.access import Access, Forbidden, Refused
from airflow_file_events.monitoring.overview import overview
from airflow_file_events.monitoring.past_waits import PastWait
from airflow_file_events.monitoring.watchers import watcher_named
from dev.harness.database import ago
from dev.harness.histories import arrival_history
from tests.monitoring.test_reads import db, orders  # noqa: F401

# ruff: noqa: F811

pytestmark = pytest.mark.slow

DAY = 86400
NOON = datetime(2027, 1, 29, 12, tzinfo=UTC).timestamp()


def rows(db, zone=UTC):
    return {row["name"]: row for row in overview(db.session, Access(), zone)}


def alert(kind, age):
    return {"kind": kind, "at": ago(age).isoformat(), "text": f"Some {kind}."}


@pytest.mark.parametrize("state", ["watching", "outside_schedule"])
@pytest.mark.parametrize("kind", ["no_data", "gap", "incomplete"])
def test_an_open_alert_is_not_green(db, kind, state):
    db.add_watcher(2, "prices", state=state, open_alerts=[alert(kind, 60)])
    first, second = rows(db).values()
    assert (first["name"], first["state"], first["needs_attention"]) == ("prices", kind, True)
    assert (second["state"], second["needs_attention"]) == ("watching", False)


def test_a_dismissal_covers_what_was_seen(db):
    db.add_watcher(2, "prices", open_alerts=[alert("no_data", 5), seen := alert("gap", 60)])
    prices = watcher_named(db.session, Access(), "prices")
    attention.dismiss_alerts(db.session, Access(), prices, datetime.fromisoformat(seen["at"]).timestamp())
    assert [each["kind"] for each in rows(db)["prices"]["alerts"]] == ["no_data"]
    with pytest.raises(Refused, match="no such open alert"):
        attention.dismiss_alerts(db.session, Access(), orders(db), time.time())


def test_a_removed_feed_says_that_it_runs_and_is_retired_with_its_history(db):
    db.add_events(1, [(1, ["a.csv"])])
    with pytest.raises(Refused, match="still scheduled"):
        attention.retire(db.session, Access(), orders(db))
    db.session.execute(update(DagModel).values(is_stale=True))
    assert (orders(db).state, orders(db).is_running, rows(db)["orders"]["healthy"]) == (
        "removed",
        True,
        False,
    )
    for right in ("may_edit", "may_drop_queued_events"):
        with pytest.raises(Forbidden):
            attention.retire(db.session, type("User", (Access,), {right: lambda *_: False})(), orders(db))
    attention.retire(db.session, Access(), orders(db))
    assert (rows(db)["orders"]["state"], rows(db)["orders"]["needs_attention"]) == ("retired", False)
    left = [db.session.scalar(select(func.count()).select_from(t)) for t in (AssetWatcherModel, AssetEvent)]
    assert left == [0, 1]


@pytest.mark.parametrize(
    "history", ["text", {"minutes": [5, 9]}, {"minutes": [2**40]}, {"timezone": "Mars"}, {"sizes": [None]}]
)
def test_a_status_that_was_overwritten_takes_no_page_down(db, history):
    db.add_watcher(2, "prices", history=history, open_alerts=history)
    assert rows(db)["prices"]["board"]["days"] == [None] * 14


def test_a_watchers_board(db):
    came = [NOON - 6 * 3600 - back * DAY + 5 * 3600 * (back == 3) for back in range(1, 30) if back != 2]
    odd = {"name": "a.csv", "size": 3, "at": max(came)}
    db.add_watcher(2, "prices", history=arrival_history(came) | {"sizes": [900, 1000, 1100], "odd_size": odd})
    prices = watcher_named(db.session, Access(), "prices")
    found = board.of_watcher(prices, [NOON - 4 * DAY], NOON, UTC)
    assert found["days"] == [*["on_time"] * 9, "failed", "late", "missed", "on_time", "overdue"]
    assert found["usual_times"] == [found["overdue_since"]] == ["2027-01-29T06:00:00+00:00"]
    assert (found["usual_size"], found["odd_size"]["name"]) == (1000, "a.csv")
    # There it comes at 22:00 on the day before.
    west = board.of_watcher(prices, [], NOON, ZoneInfo("America/Los_Angeles"))
    assert west["days"][-5:] == ["late", "missed", "on_time", "overdue", "due"]

    db.session.execute(update(DagModel).values(is_paused=True))
    paused = board.of_watcher(watcher_named(db.session, Access(), "prices"), [], NOON, UTC)
    assert (paused["days"][-1], paused["overdue_since"]) == (None, None)


def test_a_sensors_board():
    outcomes = [*["on_time"] * 12, "late", "missed", "failed", "none", "on_time"]
    waits = [
        PastWait(f"run_{back}", outcome, NOON - 3 * 3600 - back * DAY, outcome not in ("missed", "none"), 500)
        for back, outcome in zip(range(17, 0, -1), outcomes, strict=True)
    ]
    waits[-1] = waits[-1]._replace(size=5)
    found = board.of_sensor(waits, NOON, UTC)
    assert found["days"][-7:] == ["on_time", "late", "missed", "failed", None, "on_time", "overdue"]
    assert (found["usual_size"], found["odd_size"]["name"]) == (500, "run_1")
    assert found["usual_times"] == ["2027-01-29T09:00:00+00:00"]
