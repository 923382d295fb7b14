"""Each feature through each interface, at a usual size and at ten times that.

Arguments are regular expressions that choose rows. The variable FILES sets the usual size of a folder.
"""

import asyncio
import importlib
import inspect
import logging
import math
import os
import re
import sys
import tempfile
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import structlog

from dev.benchmarks import _growth_tasks as tasks
from dev.benchmarks._growth_cases import SHAPES, Job
from dev.benchmarks.measure import freeze_imports
from dev.benchmarks.report import cells, duration, header, times

FILES = int(os.environ.get("FILES", 300))
_MOST_GROWTH, _NO_GROWTH, _LONGEST_STALL = 12, 2, 0.05
_DEEP = "`_SUCCESS` in many deep folders"
_SETTLED = (
    (_DEEP, "on_files", False),
    ("The same as groups", "sensor", False),
    ("`_SUCCESS` over many parts", "on_files", True),
    ("Pairs, and as many incomplete", "operator", True),
    ("One long manifest", "on_files", False),
    ("Many manifests", "on_files", False),
    ("Checksum files", "operator", False),
)


def compare(work, interface, usual, case, most=_MOST_GROWTH):
    """`case` takes a size, and gives a function that returns its meter. A small run loads what it needs."""
    if not re.search("|".join(sys.argv[1:]), f"{work} {interface}"):
        return
    meters = []
    for size in (4, usual, 10 * usual):
        call = case(size)
        freeze_imports()
        meters.append(asyncio.run(call()) if inspect.iscoroutinefunction(call) else call())
    _, small, large = meters
    growth, stall = large.cpu / small.cpu, large.worst_stall
    figures = duration(small.cpu), duration(large.cpu), times(growth)
    met = "NO" if growth > most or stall > _LONGEST_STALL else "yes"
    cells(work, interface, f"{usual:,}", *figures, "" if math.isnan(stall) else duration(stall), met)


def filled(server, shape):
    @cache
    def job(size):
        folder = server.new_folder()
        for name, data in shape.files(size).items():
            server.put(folder + name, data)
        return Job(shape, folder, size, server.conn_id)

    return job


def deliveries(work, job, usual, interfaces):
    for name in interfaces:
        most = _NO_GROWTH if name == "trickle" else _MOST_GROWTH
        compare(work, name, usual, lambda size, name=name: getattr(job(size), name), most)


def on_disk(server):
    for work, shape in SHAPES.items():
        deliveries(work, filled(server, shape), FILES, ("sensor", "watcher", "check", "arrivals", "trickle"))
    for work, taker, fails in _SETTLED:
        interface = f"`run_dag`, {taker}, {'quarantine' if fails else 'archive'}"
        compare(work, interface, FILES // 3, partial(tasks.settled, SHAPES[work], taker, fails))


def on_store(kind, server):
    if kind != "local":
        deliveries(f"{kind}: {_DEEP}", filled(server, SHAPES[_DEEP]), 30, ("sensor", "watcher", "check"))
    job = filled(server, SHAPES["`_SUCCESS` over many parts"])
    for name, opener in tasks.OPENERS.items():
        work = f"{kind}: 20 small files among these"
        compare(work, name, 50, lambda size, opener=opener: tasks.reading(job(size), opener), _NO_GROWTH)


def histories(home, stack):
    compare("Receipts of earlier runs", "100 runs", 500, partial(tasks.receipts, home, False), _NO_GROWTH)
    compare("Events that started no run", "one run", 100, partial(tasks.receipts, home, True))
    compare("Sensors with 10 past waits", "overview", 30, partial(tasks.page, stack, "overview", waits=10))
    for view, most in (("overview", _NO_GROWTH), ("search", _MOST_GROWTH)):
        compare("Past waits of each of 10 sensors", view, 72, partial(tasks.page, stack, view, 10), most)


def main():
    os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "ERROR"  # `run_dag` sets logging up again.
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    logging.disable(logging.ERROR)
    header("Work", "Interface", "Usual size", "CPU", "At ten times", "Growth", "Worst stall", "Met")
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        for kind in ("local", "ftp", "gcs", "webdav"):
            with importlib.import_module(f"dev.harness.{kind}_server").running(Path(name)) as server:
                if kind == "local":
                    on_disk(server)
                on_store(kind, server)
        histories(name, stack)


if __name__ == "__main__":
    main()
