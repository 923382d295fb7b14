"""The page's routes on a large database, `check` on a large folder, and what other commands pay."""

import io
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

from airflow.cli.cli_parser import get_parser
from sqlalchemy import text

from airflow_file_events.model.reasons import Reason, Reasons, Why
from airflow_file_events.monitoring import name_index
from airflow_file_events.monitoring.access import Access
from airflow_file_events.monitoring.events import Filter
from airflow_file_events.monitoring.history import deliveries
from airflow_file_events.monitoring.overview import overview
from airflow_file_events.monitoring.watchers import watcher_by_id
from dev.benchmarks.report import duration, row, times
from dev.harness import airflow_home
from dev.harness.airflow import Airflow
from dev.harness.database import LEDGER, Database, ago, database
from dev.harness.histories import DAY, five_weeks
from dev.harness.waits import add_sensor_dag, add_wait

WATCHERS = 500
SENSORS = 100
_KINDS = ("daily", "weekday", "hourly")
FILES = 100_000
DELIVERIES = 1_000_000
_SEARCHES = {
    "sales9_000001": 1,
    "never_sent.csv": 0,
    "*.csv": 25,
    "{orders,sales9}_0000[0-1]7.csv": 4,
    "*_[0-9][0-9].csv": 0,
    "/data/in/sales9_000001.csv": 1,
}
_START_UP = """
import time, airflow.cli.cli_parser, airflow.sdk.plugins_manager, argparse, importlib, sys
from airflow_file_events.cli import definition
parser = argparse.ArgumentParser().add_subparsers()
began = time.process_time()
importlib.reload(definition)
airflow.cli.cli_parser._add_command(parser, *definition.get_commands())
importlib.import_module("airflow_file_events.ui.plugin").FileEventsPlugin()
print(time.process_time() - began)
"""


def best(call: Callable[[], object], repeats: int = 5) -> float:
    spans = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        spans.append(time.perf_counter() - began)
    return min(spans)


def queries(db: Database) -> tuple[int, int]:
    """For the overview, and for a page of history."""
    overview(db.session, Access())  # The first one of a process reads all past waits, in another way.
    start = db.queries
    overview(db.session, Access())
    middle = db.queries
    deliveries(db.session, Access(), [watcher_by_id(db.session, Access(), 1)], Filter(), 25)
    return middle - start, db.queries - middle


def fill(db: Database) -> None:
    """Each watcher reports 200 reasons and five weeks of arrivals. Each file has its own event and run."""
    reasons = Reasons([Reason(f"orders_{n:06}.csv", Why.DELIVERED, 1000) for n in range(200)]).to_json()
    status = {"reasons": reasons, "arrivals": {ago(3600 * hour).isoformat(): 5 for hour in range(48)}}
    db.add_watcher(1, "feed_1", **status)
    db.add_runs("load_feed_1", db.add_events(1, [(1, ["orders_000001.csv"])], at=ago(7200)))
    add_sensor_dag(db, "waits")
    add_wait(db, "waits", 3600)
    few = queries(db)
    for number in range(2, WATCHERS + 1):
        db.add_watcher(number, f"feed_{number}", history=five_weeks(_KINDS[number % 3], number), **status)
    for number in range(2, SENSORS + 1):
        # Airflow keeps a task's state for 30 days. One sensor in ten waits every hour.
        for age in range(3600, 30 * DAY, DAY if number % 10 else 3600):
            add_wait(db, f"load_feed_{number}", age)
    for first in range(2, FILES + 1, 5000):
        numbers = range(first, min(first + 5000, FILES + 1))
        db.add_runs(
            "load_feed_1",
            db.add_events(1, [(n, [f"orders_{n:06}.csv"]) for n in numbers], at=ago(7200 - first / 100)),
        )
    db.add_receipts(1, "load_feed_1", {n: f"run_{n}" for n in range(1, FILES + 1)})
    db.session.commit()
    for work, before, after in zip(("the overview", "a page of history"), few, queries(db), strict=True):
        baseline = f"{before} with one watcher and file"
        row(f"Queries for {work}", baseline, str(after), times(after / before), "no growth", after <= before)


def fill_up(db: Database) -> None:
    """A second watcher gets copies of the events under other names. The database makes them quickest."""
    copy = text(
        "INSERT INTO asset_event (asset_id, extra, timestamp) SELECT 2,"
        " replace(replace(extra, 'orders_', :name), :ledger, :other),"
        " strftime('%Y-%m-%d %H:%M:%S.000000', :start + id, 'unixepoch') FROM asset_event WHERE asset_id = 1"
    )
    for part in range(1, DELIVERIES // FILES):
        start = int(time.time()) - (part + 1) * FILES
        db.session.execute(
            copy, {"name": f"sales{part}_", "ledger": LEDGER, "other": f"{part:012}", "start": start}
        )
    db.session.commit()
    began = time.process_time()
    assert name_index.catch_up(db.session, math.inf)
    took = duration(time.process_time() - began)
    row(f"CPU to index {DELIVERIES:,} deliveries, once, in the background", "-", took, "-", "-", True)


def page(home: Path) -> None:
    airflow = Airflow(home)
    airflow_home.copy_empty_database(home, airflow.bin_folder)
    with database(home / "airflow.db") as db:
        fill(db)
        fill_up(db)
    # The API server alone: a scheduler would remove assets that no DAG file defines.
    airflow.components = {"api-server": airflow.components["api-server"]}
    with airflow:

        def get(path: str, **query: object) -> dict:
            return airflow.client().get(path, params=query).raise_for_status().json()

        def compare(work: str, ours: Callable, stock: Callable, stock_name: str, limit: float) -> None:
            took, theirs = best(ours), best(stock, 2)
            baseline, target = f"{duration(theirs)} ({stock_name})", f"under {duration(limit)}"
            row(work, baseline, duration(took), times(theirs / took), target, took < limit)

        def events(offset: int) -> dict:
            return get("/api/v2/assets/events", asset_id=1, limit=25, offset=offset, order_by="-timestamp")

        history = "/file-events/api/watchers/1/history"
        assert len(get("/file-events/api/overview")["rows"]) == WATCHERS + SENSORS
        compare(
            f"Overview of {WATCHERS} watchers and {SENSORS} sensors, with the morning board",
            lambda: get("/file-events/api/overview"),
            lambda: [get(f"/api/v2/assets/{n}/state-store/status") for n in range(1, WATCHERS + 1)],
            "REST API, each status",
            1.0,
        )
        deep = get(history, name="orders_0001", limit=1)["next"]
        for which, cursor, offset in (("First", {}, 0), ("Deep", {"cursor": deep}, FILES - 200)):
            assert [len(file["runs"]) for file in get(history, **cursor)["files"]] == [1] * 25
            compare(
                f"{which} page of a {FILES:,}-file history",
                lambda cursor=cursor: get(history, **cursor),
                lambda offset=offset: events(offset),
                "REST API, asset events",
                0.3,
            )
        assert len(get(history, name="orders_000007")["files"]) == 1
        took = best(lambda: get(history, name="orders_000007"))
        row(f"Search for the oldest of {FILES:,} files", "-", duration(took), "-", "under 300 ms", took < 0.3)
        for name, expected in _SEARCHES.items():
            assert len(get("/file-events/api/files", name=name)["delivered"]) == expected, name
            took = best(lambda name=name: get("/file-events/api/files", name=name), 3)
            work = f"Search of {DELIVERIES:,} deliveries and {WATCHERS} watchers for {name}"
            row(work, "-", duration(took), "-", "under 1 s", took < 1)


def check(folder: Path) -> None:
    folder.mkdir()
    for number in range(FILES):
        (folder / f"orders_{number:06}.csv").write_bytes(b"1")

    def scan() -> None:
        with os.scandir(folder) as entries:
            [entry.stat() for entry in entries]

    def command(*more: str) -> None:
        args = get_parser().parse_args(["file-events", "check", f"{folder}/*.csv", "--stable-for=0", *more])
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()), suppress(SystemExit):
            args.func(args)
        assert out.getvalue().count("is ready") == (FILES if more else 1000)

    bare = best(scan)
    for work, took, most in (
        ("default: lists all, examines the newest 1,000", best(command), 2),
        ("--limit 0: opens and prints each", best(lambda: command("--limit=0"), 2), 5),
    ):
        baseline, ratio = f"{duration(bare)} (scandir and stat)", f"{times(took / bare)} the time"
        figures = baseline, duration(took), ratio, f"within {most}x"
        row(f"check, {FILES:,} files, {work}", *figures, took <= most * bare)


def other_commands() -> None:
    def run(*command: str | Path) -> tuple[float, str]:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        out = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2]), out

    whole = min(run(Path(sys.executable).parent / "airflow", "version")[0] for _ in range(3))
    ours = min(float(run(sys.executable, "-c", _START_UP)[1]) for _ in range(3))
    work, baseline = (
        "CPU that the commands and the page add to a start",
        f"{duration(whole)} (airflow version)",
    )
    row(work, baseline, duration(ours), f"{ours / whole:.1%}", "under 1%", ours < whole / 100)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        page(Path(scratch) / "airflow")
        check(Path(scratch) / "in")
    other_commands()


if __name__ == "__main__":
    main()
