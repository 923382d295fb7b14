"""The deliveries and interfaces of `dev.benchmarks.growth`. Each interface returns its meter."""

import asyncio
import hashlib
import io
import random
import subprocess
import time
from collections.abc import Callable
from contextlib import aclosing, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, patch

from airflow.cli.cli_parser import get_parser

from airflow_file_events import FileArrivalTrigger, FileEventTrigger, compat, event_files
from dev.benchmarks._local_cases import running
from dev.benchmarks.measure import Meter
from dev.harness.in_memory import CountingState

DATA = b"data"
_MD5 = hashlib.md5(DATA).hexdigest()
_MORE = 20


class BusyMeter(Meter):
    """A stall counts only as far as this process was at work, so that a busy machine adds none."""

    def _schedule_beat(self):
        super()._schedule_beat()
        self._cpu_at_beat = time.process_time()

    def _note_lateness(self):
        late = min(time.perf_counter() - self._due, time.process_time() - self._cpu_at_beat)
        self.worst_stall = max(self.worst_stall, late)


@dataclass
class Shape:
    keywords: dict
    name: Callable[[int], str]
    """Of the data file with this number."""
    others: Callable[[list[str]], dict[str, bytes]] = lambda names: {}
    """What comes after those files: their companions, and files that must be held."""

    def files(self, count):
        names = list(map(self.name, range(count)))
        random.Random(count).shuffle(names)
        return dict.fromkeys(names, DATA) | self.others(names)


def _part(number):
    return f"Société Générale {number}.csv"


def _deep(number):
    return "/".join(f"région {digit}" for digit in f"{number // 4:05}") + "/" + _part(number)


def _markers(names):
    return {name.rpartition("/")[0] + "/_SUCCESS": b"" for name in names}


def _lists(size):
    return lambda names: {
        f"liste {at}.md5": "".join(f"{_MD5}  {name}\n" for name in names[at : at + size]).encode()
        for at in range(0, len(names), size)
    }


def _unfinished(names):
    forms = "en cours {}.csv", "en cours {}.csv.aria2", ".{}.csv.Xa3bQz", "{}.csv.filepart"
    return {form.format(number): DATA for number in range(len(names) // 4) for form in forms}


def _halves(names):
    return {f"POS_à moitié {number}_0.csv": DATA for number in range(len(names) // 2)}


_MARKED = {"include": "**/*.csv", "done_file": "_SUCCESS"}
_PAIRS = {"include": "POS_*,FX_*", "name_pattern": "{kind}_{shop}_{seq:d}.csv", "require_each": True}
_KINDS = "POS", "FX"
SHAPES = {
    "`_SUCCESS` in many deep folders": Shape(_MARKED, _deep, _markers),
    "The same as groups": Shape(_MARKED | {"group_by": "folder"}, _deep, _markers),
    "`_SUCCESS` over many parts": Shape(_MARKED, lambda n: f"lot/{_part(n)}", _markers),
    "One `_SUCCESS` over a deep tree": Shape(_MARKED, _deep, lambda _: {"_SUCCESS": b""}),
    "As many unfinished files": Shape({"include": "*.csv"}, _part, _unfinished),
    "Pairs, and as many incomplete": Shape(
        _PAIRS | {"group_by": "shop"}, lambda n: f"{_KINDS[n % 2]}_café {n // 2}_0.csv", _halves
    ),
    "Two big groups, by a field": Shape(
        _PAIRS | {"group_by": "shop", "order_by": "seq", "done_file": "_SUCCESS"},
        lambda n: f"{_KINDS[n % 2]}_café {n // 2 % 2}_{n}.csv",
        lambda _: {"_SUCCESS": b""},
    ),
    "Ordered by a field": Shape({"name_pattern": "{shop} {seq:d}.csv", "order_by": "seq"}, _part),
    "One long manifest": Shape({"manifest": "*.md5"}, _deep, lambda names: _lists(len(names))(names)),
    "Many manifests": Shape({"manifest": "*.md5"}, _part, _lists(4)),
    "Checksum files": Shape(
        {"include": "*.csv", "checksum_file": "{name}.md5"},
        _part,
        lambda names: {f"{name}.md5": _MD5.encode() for name in names},
    ),
}


@dataclass
class Job:
    """A folder that holds `count` files that are ready."""

    shape: Shape
    folder: str
    count: int
    conn_id: str | None = None

    @property
    def keywords(self):
        return {"path": self.folder, "conn_id": self.conn_id, "stable_for": 0, **self.shape.keywords}

    async def _wait(self):
        trigger = FileArrivalTrigger(**self.keywords, map_limit=50_000, timeout=300)
        async with aclosing(trigger.run()) as events:
            return (await anext(events)).payload

    async def records(self):
        return event_files(await self._wait())

    async def sensor(self):
        """As for a task, so it saves its progress."""
        xcom = SimpleNamespace(get_one=lambda **_: None, set=lambda *_, **__: None)
        with (
            patch.object(FileArrivalTrigger, "task_instance", Mock()),
            patch.object(compat, "xcom", lambda: xcom),
        ):
            async with BusyMeter() as meter:
                payload = await self._wait()
        assert len(event_files(payload)) == self.count, payload["message"]
        return meter

    async def watcher(self, send=None, **keywords):
        trigger = FileEventTrigger("w", **self.keywords | keywords, batch_size=500, batch_wait=0.2)
        trigger.asset_state_store, payloads = CountingState(), []
        async with BusyMeter() as meter, running([trigger], lambda event: payloads.append(event.payload)):
            if send:
                await _until_idle()
                await asyncio.to_thread(send)
            async with asyncio.timeout(300):
                while sum(each.get("file_count", len(each["files"])) for each in payloads) < self.count:
                    await asyncio.sleep(0.05)
        return meter

    async def arrivals(self):
        """A watcher sees the files come, in no order."""
        Path(inbox := self.folder.rstrip("/") + " live").mkdir()
        names = "\0".join(self.shape.files(self.count)).encode()
        copy = ["xargs", "-0", "cp", "--parents", "-t", inbox]
        return await self.watcher(
            lambda: subprocess.run(copy, input=names, cwd=self.folder, check=True), path=inbox, stable_for=1
        )

    async def trickle(self):
        """A few more files, one by one, for a sensor that holds all the others and wants more."""
        trigger = FileArrivalTrigger(**self.keywords, min_files=50_000, map_limit=50_000, timeout=300)
        paths = [Path(self.folder, self.shape.name(self.count + number)) for number in range(_MORE)]
        async with running([trigger]) as (wait,):
            await _until_idle()
            async with BusyMeter(0.02) as meter:
                for path in paths:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(DATA)
                    await asyncio.sleep(0.02)
                await _until_idle()
            assert not wait.done()
        return meter

    def check(self):
        given = {key.replace("_", "-"): value for key, value in self.keywords.items() if value is not None}
        flags = [f"--{key}" + f"={value}" * (value is not True) for key, value in given.items()]
        args = get_parser().parse_args(["file-events", "check", self.folder, *flags[1:], "--limit=0"])
        with (
            Meter() as meter,
            redirect_stdout(io.StringIO()) as out,
            redirect_stderr(io.StringIO()),
            suppress(SystemExit),
        ):
            args.func(args)
        assert out.getvalue().count("is ready") >= self.count, out.getvalue()[:1000]
        return meter


async def _until_idle():
    while True:
        with Meter() as meter:
            await asyncio.sleep(0.15)
        if meter.cpu_share < 0.1:
            return
