"""Meters for time, CPU, memory and stalls of the event loop."""

import asyncio
import gc
import math
import resource
import sys
import time
from collections.abc import Iterable
from typing import Self

import psutil


class Meter:
    """Measures a block of code. Read the attributes after it.

    `with Meter() as meter:` gives `wall` and `cpu`, in seconds, for all threads of this process.
    `async with Meter() as meter:` also gives `worst_stall`: the most that a heartbeat on the loop was late.
    The heartbeat costs CPU itself, so measure idle CPU with the plain `with`, which works in a coroutine too.
    """

    def __init__(self, heartbeat: float = 0.005) -> None:
        self.wall = self.cpu = self.worst_stall = math.nan
        self._heartbeat = heartbeat

    @property
    def cpu_share(self) -> float:
        """CPU time as a fraction of one core."""
        return self.cpu / self.wall

    def __enter__(self) -> Self:
        self._wall_start, self._cpu_start = time.perf_counter(), time.process_time()
        return self

    def __exit__(self, *_: object) -> None:
        self.wall = time.perf_counter() - self._wall_start
        self.cpu = time.process_time() - self._cpu_start

    async def __aenter__(self) -> Self:
        self.worst_stall = 0.0
        self._schedule_beat()
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()
        self._timer.cancel()
        self._note_lateness()  # The block may have ended in a stall.

    def _schedule_beat(self) -> None:
        self._due = time.perf_counter() + self._heartbeat
        self._timer = asyncio.get_running_loop().call_later(self._heartbeat, self._beat)

    def _beat(self) -> None:
        self._note_lateness()
        self._schedule_beat()

    def _note_lateness(self) -> None:
        self.worst_stall = max(self.worst_stall, time.perf_counter() - self._due)


def freeze_imports() -> None:
    """As a triggerer does. Otherwise the worst stall is a garbage collection of Airflow itself."""
    from airflow.sdk.observability import stats

    stats.incr("triggers.created")  # The first metric loads a registry, before a triggerer runs any trigger.
    gc.collect()
    gc.freeze()


def rss_mb() -> float:
    """This process's resident memory now."""
    return psutil.Process().memory_info().rss / 1e6


def peak_rss_mb() -> float:
    """The most resident memory that this process has ever had. Measure each case in a fresh process."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def percentile(values: Iterable[float], percent: float) -> float:
    """The nearest-rank percentile: `percentile(latencies, 99)`."""
    ordered = sorted(values)
    return ordered[max(math.ceil(len(ordered) * percent / 100), 1) - 1]
