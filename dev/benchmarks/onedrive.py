"""OneDrive watchers against the simulated Graph: requests when idle, and the cost of a restart.

The stock provider has no file sensor for Graph. The baseline is what its hook offers: a listing of the
folder for each waiting task, and a reading of the whole drive for a watcher that keeps no position.
"""

import asyncio
import logging
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack
from pathlib import Path

from dev.benchmarks.measure import Meter, freeze_imports, rss_mb
from dev.benchmarks.report import duration, row, times
from dev.harness.environment import isolate
from dev.harness.waiting import async_wait_until

WATCHERS, POLLS, INTERVAL = 100, 10, 0.5
FOLDERS, FILES, CHANGES = 100, 100_000, 10
LEAST_LEDGER_KEYS = 100  # Fewer cannot hold so many files.
LIBRARY = "sharepoint://finance/Documents/"


def main() -> None:
    isolate()
    from dev.harness.onedrive_server import running

    with tempfile.TemporaryDirectory() as folder, running(Path(folder)) as server:
        server.api.quirks = None
        server.configure({"allowed_hosts": "127.0.0.1"})
        asyncio.run(idle(server))
        restart(server)


def quiet() -> None:
    import airflow.sdk  # noqa: F401  It sets up logging.
    import structlog

    logging.disable(logging.INFO)
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))


async def stock_reading(conn_id: str, *links: str) -> None:
    from airflow.providers.microsoft.azure.hooks.msgraph import KiotaRequestAdapterHook

    hook = KiotaRequestAdapterHook(conn_id)
    for link in links:
        while link:
            link = (await hook.run(link)).get("@odata.nextLink")
    await hook.close()


async def idle(server) -> None:
    from dev.harness.graph_watcher import Watcher

    quiet()
    folders = [server.drive.put(f"/{number}/a.csv").parent for number in range(WATCHERS)]
    await stock_reading(server.conn_id, *(f"drives/{server.drive.id}/items/{f.id}/children" for f in folders))
    stock = len(server.calls)
    async with AsyncExitStack() as stack:
        watchers = [Watcher(server.conn_id, f"onedrive://{f.path}/", poke_interval=INTERVAL) for f in folders]
        for watcher in watchers:
            await stack.enter_async_context(watcher)
        await async_wait_until(lambda: all(watcher.files for watcher in watchers))
        await asyncio.sleep(2 * INTERVAL)
        server.calls.clear()
        await async_wait_until(lambda: server.calls)
        await asyncio.sleep((POLLS - 0.5) * INTERVAL)
        ours = len(server.calls) / POLLS
    work = f"OneDrive: requests in an idle poll, {WATCHERS} watchers"
    row(work, str(stock), f"{ours:g}", times(stock / ours), "1", ours <= 1)


def restart(server) -> None:
    drive = server.library
    for number in range(FILES):
        drive.put(f"/branch {number % FOLDERS}/invoice_{number:06}.csv")
    first = in_fresh_process(watch, server.conn_id, {}, 0)
    for number in range(CHANGES):
        path = f"/branch {number}/invoice_{number:06}.csv"
        if number < 6:
            drive.put(path if number < 3 else f"{path}.new.csv", b"edit")
        elif number < 8:
            drive.rename(path, f"/branch 0/renamed {number}.csv")
        else:
            drive.remove(path)
    server.calls.clear()
    ours = in_fresh_process(watch, server.conn_id, first["state"], CHANGES)
    requests = len(server.calls)
    server.calls.clear()
    stock = in_fresh_process(read_whole_drive, server.conn_id, drive.id)
    work, replayed = f"OneDrive: restart, {FILES:,} watched files, {CHANGES} changes", len(drive.files())
    ratio = times(len(server.calls) / requests)
    row(f"{work}: requests", str(len(server.calls)), str(requests), ratio, "at most 5", requests <= 5)
    events = ours["events"]
    row(f"{work}: events", f"{replayed:,}", str(events), times(replayed / events), "10", events == CHANGES)
    row(f"{work}: memory", "", f"{ours['memory']:.0f} MB", "", "under 100 MB", ours["memory"] < 100)
    for name, run in (("first start", first), ("restart", ours)):
        work = f"OneDrive: longest loop stall, {name}, {FILES:,} watched files"
        row(work, duration(stock), duration(run["stall"]), "", "under 50 ms", run["stall"] < 0.05)


def be_like_a_triggerer() -> None:
    """It has imported this much, and has frozen it against the garbage collector, before any trigger runs."""
    import airflow.jobs.triggerer_job_runner  # noqa: F401

    freeze_imports()
    quiet()


def in_fresh_process(work, *arguments):
    """Away from the server's thread and memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), be_like_a_triggerer) as process:
        return process.submit(run, work, *arguments).result()


def run(work, *arguments):
    return asyncio.run(work(*arguments))


async def read_whole_drive(conn_id: str, drive_id: str) -> float:
    await stock_reading(conn_id)
    async with Meter() as meter:
        await stock_reading(conn_id, f"drives/{drive_id}/root/delta")
    return meter.worst_stall


async def watch(conn_id: str, state: dict[str, str], events: int) -> dict:
    """Run a watcher until it has sent these events and has then written nothing to its ledger for a while."""
    from dev.harness.graph_watcher import Watcher

    watcher = Watcher(conn_id, LIBRARY, name="invoices", initial_load=False, poke_interval=None)
    watcher.state.values = state
    before = peak = rss_mb()
    async with Meter() as meter, watcher:
        written, written_at, deadline = set(), time.monotonic(), time.monotonic() + 150
        while len(watcher.files) < events or time.monotonic() < written_at + 7:
            assert time.monotonic() < deadline, await watcher.status()
            await asyncio.sleep(0.02)
            peak = max(peak, rss_mb())
            if state.keys() != written or len(state) < LEAST_LEDGER_KEYS:
                written, written_at = set(state), time.monotonic()
    return {"state": state, "events": len(watcher.files), "memory": peak - before, "stall": meter.worst_stall}


if __name__ == "__main__":
    main()
