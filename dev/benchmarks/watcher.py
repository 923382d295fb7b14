"""Watchers in a real Airflow on SQLite, beside a trigger that only yields; then the ledger by itself."""

import asyncio
import random
import sqlite3
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from dev.benchmarks._local_cases import fill, in_own_process, running
from dev.benchmarks.measure import Meter
from dev.benchmarks.report import duration, row, times
from dev.harness.airflow import Airflow
from dev.harness.waiting import async_wait_until

HEADER = """
from airflow.sdk import DAG, Asset, AssetWatcher
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.sensors.time_delta import WaitSensor
from airflow_file_events import file_asset
from dev.benchmarks._bare_trigger import BareTrigger

def dag(asset, busy=False):
    # A busy DAG takes no more runs, which leaves the machine to the triggerer.
    with DAG(asset.name, schedule=[asset], max_active_runs=1 if busy else 16):
        WaitSensor(task_id="t", time_to_wait=60, deferrable=True) if busy else EmptyOperator(task_id="t")

def bare(name, folder, events):
    return Asset(name, watchers=[AssetWatcher(name, BareTrigger(folder, events))])
"""


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def status(airflow, name):
    entry = airflow.find(f"/assets/{airflow.asset(name)['id']}/state-store/status")
    return entry["value"] if entry else {}


def start(airflow, name, source):
    dag_ids = airflow.add_dags(HEADER + source)
    airflow.wait_until(lambda: status(airflow, name).get("state") == "watching", "the watcher", 600)
    return dag_ids[0]


def stored(airflow, name, count, since=0):
    """When the first and the last of so many events were stored. Read directly, which disturbs least."""
    query = "SELECT count(*), min(timestamp), max(timestamp) FROM asset_event WHERE asset_id = ?"
    query += f" AND timestamp > '{datetime.fromtimestamp(since, UTC):%F %T.%f}'"
    asset_id = airflow.asset(name)["id"]
    with closing(sqlite3.connect(airflow.home / "airflow.db", timeout=30)) as database:
        airflow.wait_until(lambda: database.execute(query, [asset_id]).fetchone()[0] >= count, "events", 600)
        return [seconds(moment + "Z") for moment in database.execute(query, [asset_id]).fetchone()[1:]]


def measure_latency(airflow, folder):
    source = f"dag(file_asset('ours', '{folder}', stable_for=0)); dag(bare('bare', '{folder}', 1))"
    dag_id, sent, chance = start(airflow, "ours", source), [], random.Random(1)
    for number in range(20):
        time.sleep(chance.uniform(2, 3))
        (folder / str(number)).write_text("1")
        sent.append(time.time())
    bare, ours = (
        statistics.mean(seconds(run["queued_at"]) for run in airflow.wait_for_runs(name, 20)[:20])
        - statistics.mean(sent)
        for name in ("bare", "ours")
    )
    row(
        "Ready file to DAG run",
        duration(bare),
        duration(ours),
        f"{ours - bare:+.2f} s",
        "within 0.3 s",
        ours < bare + 0.3,
    )
    airflow.remove_dag(dag_id)


def measure_rates(airflow, root):
    count, batched = 4000, 100_000
    for name in ("go", "single", "batched"):
        (root / name).mkdir()
    source = f"""
dag(bare('bare_rate', '{root}/go', {count}), busy=True)
dag(file_asset('single', '{root}/single', recursive=True, stable_for=0), busy=True)
dag(file_asset('batched', '{root}/batched', recursive=True, stable_for=0, batch_size=1000), busy=True)
"""
    dag_id = start(airflow, "batched", source)

    def rate(name, send):
        began = time.time()
        send()
        first, last = stored(airflow, name, count, began)
        return count / (last - first)

    # The baseline runs on both sides of ours, since the scheduler has more to do as events pile up.
    before = rate("bare_rate", (root / "go" / "0").touch)
    ours = rate("single", lambda: fill(root / "staged", count).rename(root / "single" / "delivery"))
    bare = (before + rate("bare_rate", (root / "go" / "1").touch)) / 2
    row(
        "One event per file",
        f"{bare:.0f}/s",
        f"{ours:.0f}/s",
        f"{ours / bare:.0%}",
        "90%",
        ours >= 0.9 * bare,
    )

    fill(root / "staged", batched).rename(root / "batched" / "delivery")
    began = time.time()
    files = batched / (stored(airflow, "batched", batched // 1000)[1] - began)
    row("100,000 files in batches of 1,000", "", f"{files:,.0f} files/s", "", "5,000/s", files >= 5000)
    airflow.remove_dag(dag_id)


def triggerer_mb(airflow):
    return sum(process.memory_info().rss for process in airflow.components["triggerer"].processes()) / 1e6


def measure_restart(airflow, folder):
    airflow.restart("triggerer")
    time.sleep(10)
    fresh = triggerer_mb(airflow)
    # Airflow loads its API into the triggerer at the first use of any state.
    start(airflow, "empty", f"dag(file_asset('empty', '{fill(folder.with_name('empty'), 0)}'))")
    idle = triggerer_mb(airflow)
    start(airflow, "million", f"dag(file_asset('million', '{folder}', initial_load=False))")
    time.sleep(40)  # Until the baseline is written and compacted.
    airflow.stop("triggerer")
    began, peak = time.time(), [0.0]

    def watching():
        peak[0] = max(peak[0], triggerer_mb(airflow))
        record = status(airflow, "million")
        return record["state"] == "watching" and seconds(record["last_scan"]) > began and record

    airflow.start("triggerer")
    record = airflow.wait_until(watching, "the watcher to return", 600)
    took = time.time() - began
    assert (record["counts"]["tracked"], record["counts"]["delivered"]) == (1_000_000, 0)
    row(
        "Restart with 1,000,000 files, the triggerer's start included",
        "",
        duration(took),
        "",
        "30 s",
        took < 30,
    )
    for what, base in (("no trigger", fresh), ("one idle watcher", idle)):
        work, memory = f"The same: memory above a triggerer with {what}", peak[0] - base
        row(work, f"{base:.0f} MB", f"{memory:.0f} MB more", "", "under 300 MB", memory < 300)


class CountingState(dict):
    def __init__(self, calls):
        self.calls = calls

    async def aget(self, key):
        self.calls["read"] += 1
        return self.get(key)

    async def aset(self, key, value):
        self.calls["write"] += 1
        self[key] = value

    async def adelete(self, key):
        self.calls["write"] += 1
        self.pop(key, None)

    def is_watching(self):
        return self.get("status", {}).get("state") == "watching"


def watcher(name, folder, calls):
    from airflow_file_events import FileEventTrigger

    trigger = FileEventTrigger(name, folder, initial_load=False, stable_for=0)
    trigger.asset_state_store = CountingState(calls)
    return trigger


async def one_more_file(folder):
    """CPU time and state writes for each of enough files to include a compaction."""
    calls, arrived, count = Counter(), asyncio.Event(), 400
    trigger = watcher("w", folder, calls)
    async with running([trigger], lambda _: arrived.set()):
        await async_wait_until(trigger.asset_state_store.is_watching, 600, 0.5)
        await asyncio.sleep(15)
        calls.clear()
        with Meter() as meter:
            for number in range(count):
                Path(folder, f"new_{number}").write_text("1")
                await arrived.wait()
                arrived.clear()
                await asyncio.sleep(0.12)
    return meter.cpu / count, calls["write"] / count


async def idle_watchers(root):
    calls = Counter()
    triggers = [watcher(str(n), fill(Path(root, str(n)), 100), calls) for n in range(200)]
    async with running(triggers):
        await async_wait_until(lambda: all(t.asset_state_store.is_watching() for t in triggers), 600, 0.5)
        await asyncio.sleep(10)
        calls.clear()
        async with Meter() as meter:
            await asyncio.sleep(120)
    return calls["write"] / meter.wall, calls["read"] / meter.wall, meter.worst_stall


def measure_ledger(root, million):
    with ThreadPoolExecutor(2) as threads:  # Once the million have been read, all three mostly wait.
        first = threads.submit(in_own_process, "watcher", one_more_file, million)
        time.sleep(25)
        second = threads.submit(in_own_process, "watcher", one_more_file, fill(root / "small", 1000))
        writes, reads, stall = in_own_process("watcher", idle_watchers, root / "idle")
    small, large = second.result(), first.result()
    for what, show, at in (("CPU", duration, 0), ("state writes", "{:.1f}".format, 1)):
        work = f"One more file at 1,000 and at 1,000,000 tracked: {what}"
        row(
            work,
            show(small[at]),
            show(large[at]),
            times(large[at] / small[at]),
            "the same",
            large[at] < 1.25 * small[at],
        )
    row(
        "200 idle watchers",
        "",
        f"{writes:.1f} writes/s, {reads:.1f} reads/s",
        "",
        "under 5 writes/s",
        writes < 5,
    )
    row("200 idle watchers: worst stall", "", duration(stall), "", "under 50 ms", stall < 0.05)


def main():
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        million = fill(root / "million", 1_000_000)
        with Airflow(env={"PYTHONPATH": str(Path(__file__).parents[2])}) as airflow:
            measure_latency(airflow, fill(root / "latency", 0))
            measure_rates(airflow, root)
            measure_restart(airflow, million)
        measure_ledger(root, million)


if __name__ == "__main__":
    main()
