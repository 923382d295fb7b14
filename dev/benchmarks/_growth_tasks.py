"""What tasks and the page do, for `dev.benchmarks.growth`. Each case is set up, and gives what to measure."""

import asyncio
import io
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from airflow.sdk import DAG, task

from airflow_file_events import ArrivedFilesOperator, FileArrivalSensor, file_asset, local_copy, open_file
from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.location import parse_location
from airflow_file_events.model.records import make_record
from airflow_file_events.monitoring.access import Access
from airflow_file_events.monitoring.names import NameQuery
from airflow_file_events.monitoring.overview import overview
from airflow_file_events.monitoring.search import find_file
from airflow_file_events.state.store import MemoryState
from airflow_file_events.testing import run_dag
from airflow_file_events.watch.collector import Run
from airflow_file_events.watch.handover import Source, hand_over
from airflow_file_events.watch.settings import WatchSettings
from dev.benchmarks._growth_cases import DATA
from dev.benchmarks.measure import Meter
from dev.harness import airflow_home, simulated_dags
from dev.harness.database import LEDGER, database
from dev.harness.waits import add_sensor_dag, add_wait

_LOG = io.StringIO()  # `run_dag` sets logging up anew, and Airflow's lines would break up the table.


def metered(work):
    def measure():
        with Meter() as meter:
            work()
        return meter

    return measure


def settled(shape, taker, fails, count):
    """`run_dag` on a DAG that files its files away."""
    keywords, filing = {"path": "/in/", **shape.keywords}, {"done_dir": "/done", "failed_dir": "/failed"}
    asset = file_asset("feed", **keywords)

    def load(files):
        assert not fails

    with DAG("load", schedule=None if taker == "sensor" else [asset]) as dag:
        if taker == "on_files":
            task.on_files(asset=asset, **filing)(load)()
        else:
            kind, given = (
                (FileArrivalSensor, keywords)
                if taker == "sensor"
                else (ArrivedFilesOperator, {"asset": asset})
            )
            files = kind(task_id="files", **given)
            task(load)(files.output) >> files.settle(**filing)

    def run():
        with redirect_stdout(_LOG):
            result = run_dag(dag, shape.files(count), check=not fails)
        filed = result.path("/failed" if fails else "/done").rglob("*.csv")
        assert len(list(filed)) == len(result.files) >= count

    return metered(run)


def reading(job, opener):
    records = asyncio.run(job.records())[:20]

    def read():
        for record in records:
            with opener(record) as opened:
                assert (opened.read_bytes() if opener is local_copy else opened.read()) == DATA

    return metered(read)


OPENERS = {"`open_file`": open_file, "`local_copy`": local_copy}


def receipts(home, missed, count):
    """One run takes that many events that started none. Or 100 runs take one each, after that many runs."""
    folder, state = f"{home}/", MemoryState()
    settings, place = WatchSettings.parse("feed", {"path": folder}), parse_location(folder)
    asset = SimpleNamespace(events=[])
    history = simulated_dags.History(SimpleNamespace(), asset)
    history.task_states = lambda *_: asyncio.sleep(0, {})

    async def deliver(numbers, has_run):
        for number in numbers:
            file = FileInfo(f"{folder}reçu {number}.csv", 4, 0.0)
            files = [make_record(place, folder, file, 0.0, occasion=number)]
            payload = {"files": files, "ledger": LEDGER, "sequence": number, "batch_size": 1000}
            asset.events.append(event := (time.time(), payload, []))
            if has_run(number):
                source = Source(settings, "load", state, history, [simulated_dags.read(event)], True)
                assert (await hand_over(source, Run("load", f"run{number}", 0.0, 1024))).files

    asyncio.run(deliver(range(1, count + 1), lambda _: not missed))
    later = range(count + 1, count + (2 if missed else 101))
    return metered(lambda: asyncio.run(deliver(later, lambda _: True)))


def page(stack, view, sensors, waits):
    """As the page asks every few seconds, so not for the first time."""
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    airflow_home.copy_empty_database(home, Path(sys.executable).parent)
    db = stack.enter_context(database(home / "airflow.db"))
    for number in range(sensors):
        add_sensor_dag(db, f"feed_{number}")
        for hours in range(1, waits + 1):
            add_wait(db, f"feed_{number}", 3600 * hours, names=[f"relevé {number} {hours}.csv"])
    assert len(overview(db.session, Access())) == sensors
    search = partial(find_file, name=NameQuery("relevé 0 1.csv"))
    return metered(partial(overview if view == "overview" else search, db.session, Access()))
