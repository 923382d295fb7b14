"""SMB against Samba. Its provider has no trigger, so the baseline is a loop over its hook."""

import asyncio
import re
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import median

from airflow.providers.samba.hooks.samba import SambaHook

from airflow_file_events import FileEventTrigger
from dev.benchmarks import _shares, _wide_cases, wide
from dev.benchmarks._local_cases import in_own_process
from dev.benchmarks.measure import Meter, percentile
from dev.benchmarks.report import duration, row, times
from dev.harness import smb_server
from dev.harness.airflow_home import ROOT
from dev.harness.release import unpack_release
from dev.harness.waiting import async_wait_until

ARRIVALS, INTERVAL = 100, 5
TAKEN = {"sensor": "A sensor takes 1,000 of 5,000 files", "watcher": "A watcher takes 5,000 files"}
# A QUERY_DIRECTORY request whose pattern is "*".
LISTING_REQUEST = re.compile(rb"\xfeSMB.{8}\x0e\x00.{76}\x02\x00.{4}\*\x00", re.DOTALL)


def in_share(path: str) -> str:
    return path.removeprefix("/data/")


def new_hook(folder) -> SambaHook:
    return SambaHook(folder.server.conn_id, share="data")


def send(folder, name: str) -> float:
    folder.put(".sending")
    moment = time.perf_counter()
    folder.server.on_disk(folder.address + ".sending").rename(folder.server.on_disk(folder.address + name))
    return moment


async def latencies(folder, prefix: str, seen: dict[str, float]) -> list[float]:
    """Send files over three polls, and wait until `seen` has them all."""
    sent = {}
    for number in range(ARRIVALS):
        sent[name] = send(folder, name := f"{prefix}{number}.csv")
        await asyncio.sleep(3 * INTERVAL / ARRIVALS)
    await async_wait_until(lambda: sent.keys() <= seen.keys())
    return [seen[name] - moment for name, moment in sent.items()]


async def notification(folder) -> None:
    seen: dict[str, float] = {}
    conn_id = folder.server.conn_id

    async def by_default():
        await watch(stable_for=None, poke_interval=None)

    async def watch(stable_for=0, poke_interval=INTERVAL):
        trigger = FileEventTrigger(
            "inbox", folder.address, conn_id=conn_id, stable_for=stable_for, poke_interval=poke_interval
        )
        async for event in trigger.run():
            seen[event.payload["files"][0]["name"]] = time.perf_counter()

    async def poll():
        with new_hook(folder) as hook:
            while True:
                for name in await asyncio.to_thread(hook.listdir, in_share(folder.root)):
                    seen.setdefault(name, time.perf_counter())
                await asyncio.sleep(INTERVAL)

    async def measure(follow) -> tuple[list[float], int]:
        requests: list[bytes] = []
        with folder.server.proxied() as proxy:
            task = asyncio.create_task(follow())
            # Listings become rare once the server has shown that it sends notifications.
            for name in (f"{follow.__name__}-listed.csv", f"{follow.__name__}-announced.csv"):
                await asyncio.sleep(1)
                send(folder, name)
                await async_wait_until(lambda name=name: name in seen)
            await asyncio.sleep(INTERVAL + 1 if follow is watch else 0)
            proxy.on_request = requests.append
            delays = await latencies(folder, follow.__name__, seen)
            task.cancel()
            await asyncio.wait([task])
        return delays, len(LISTING_REQUEST.findall(b"".join(requests)))

    renamed, _ = await measure(by_default)
    (ours, our_listings), (theirs, their_listings) = await measure(watch), await measure(poll)
    cases = ("Arrival to event", ours), ("Rename to event, default settings", renamed)
    for (work, delays), percent in product(cases, (50, 99)):
        old, new = percentile(theirs, percent), percentile(delays, percent)
        row(
            f"{work}, p{percent}",
            duration(old),
            duration(new),
            times(old / new),
            "under 100 ms",
            new < 0.1,
        )
    row(
        f"Listing requests for {ARRIVALS} arrivals",
        str(their_listings),
        str(our_listings),
        "",
        "0",
        not our_listings,
    )


async def listing(folder) -> None:
    folder.put_many([f"{number}.csv" for number in range(10_000)])
    await folder.store.is_folder(folder.root)
    with new_hook(folder) as hook, Meter() as theirs:
        names = hook.listdir(in_share(folder.root))
    with Meter() as ours:
        assert len(await folder.listing()) == len(names)
    ratio = theirs.cpu / ours.cpu
    row("CPU to list 10,000 files", duration(theirs.cpu), duration(ours.cpu), times(ratio), "1x", ratio >= 1)


async def moves(folder) -> None:
    def loop_over_hook(pairs):
        with new_hook(folder) as hook:
            for pair in pairs:
                hook.rename(*map(in_share, pair))

    await _shares.moves(folder, loop_over_hook)


async def taking(folder) -> None:
    """The middle of three turns each, connecting included. A small folder comes first, for the imports."""
    server, shape = folder.server, "long names"
    jobs = [wide.filled(server, shape, count) for count in (10, 5000)]

    def turn(code):
        arguments = code, server.conn_id, shape, jobs, list(TAKEN)
        return in_own_process("_wide_cases", _wide_cases.measure_with, *arguments)[-1]

    with tempfile.TemporaryDirectory() as scratch:
        released = unpack_release(Path(scratch))
        sides = list(zip(*((turn(released), turn(ROOT)) for _ in range(3)), strict=True))
    for name, work in TAKEN.items():
        old, new = (median(costs[name][0] for costs in side) for side in sides)
        old_cpu, new_cpu = (duration(median(costs[name][2] for costs in side)) for side in sides)
        theirs, ours = f"{duration(old)} (0.1.0, {old_cpu} of CPU)", f"{duration(new)} ({new_cpu} of CPU)"
        row(work, theirs, ours, times(old / new), "3x faster", old >= 3 * new)


def main() -> None:
    _shares.run(smb_server.running, notification, listing, moves, _shares.stall, taking)


if __name__ == "__main__":
    main()
