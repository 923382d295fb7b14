"""The measured side of `dev.benchmarks.wide`."""

import asyncio
import inspect
import io
import sys
from collections.abc import Callable
from contextlib import aclosing, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass

from dev.benchmarks.measure import Meter, freeze_imports

PASSING = "passing_"
INTERFACES = ("list", "sensor", "watcher", "check", "move", "delete", "queue")
# Of the files in a folder, the share that is moved, deleted and taken from the queue.
_CHANGED = 0.05


@dataclass
class Shape:
    name: Callable[[int], str]
    include: str


SHAPES = {
    "long names": Shape(lambda n: f"{'Bestellübersicht 注文 ' * 8}{n}.csv", "*注文*.csv"),
    "deep tree": Shape(
        lambda n: "/".join(f"d{digit}" for digit in f"{n // 5:08o}") + f"/{n}.csv", "**/*.csv"
    ),
    "1,000 patterns": Shape(
        lambda n: f"eu_partner{n % 1000}_orders_{n}.csv", ",".join(f"*_partner{n}_*.csv" for n in range(1000))
    ),
    "churn": Shape(lambda n: f"{n}.csv", "*.csv"),
}


class Job:
    def __init__(self, conn_id, shape, folder, count):
        self.count, self.some, self.records = count, max(1, int(count * _CHANGED)), []
        self.keywords = {
            "path": folder,
            "conn_id": conn_id,
            "include": SHAPES[shape].include,
            "stable_for": 0,
        }

    @property
    def location(self):
        from airflow_file_events.model.location import parse_location

        return parse_location(self.keywords["path"], self.keywords["conn_id"])

    async def list(self):
        """The store's own listing, which no interface can beat."""
        from airflow_file_events.stores.registry import open_store
        from airflow_file_events.transfer.files import Files

        store = open_store(self.location)
        files = await Files(store).below(await store.resolve(self.location.path))
        await store.close()
        assert len(files) >= self.count

    async def sensor(self):
        from airflow_file_events import FileArrivalTrigger

        wanted = min(self.count, 1000)
        trigger = FileArrivalTrigger(**self.keywords, min_files=wanted, max_files=wanted)
        async with aclosing(trigger.run()) as events:
            payload = (await anext(events)).payload
        assert len(payload["files"]) == wanted, payload["message"]

    async def watcher(self):
        from airflow_file_events import FileEventTrigger

        async with aclosing(
            FileEventTrigger("wide", **self.keywords, batch_size=1000, batch_wait=0).run()
        ) as events:
            while len(self.records) < self.count:
                files = (await anext(events)).payload["files"]
                self.records += [file for file in files if not file["name"].startswith(PASSING)]

    def check(self):
        from airflow.cli.cli_parser import get_parser

        flags = [
            f"--{key.replace('_', '-')}={value}" for key, value in self.keywords.items() if value is not None
        ]
        args = get_parser().parse_args(["file-events", "check", self.keywords["path"], *flags[1:]])
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()), suppress(SystemExit):
            args.func(args)
        assert out.getvalue().count("is ready") >= min(self.count, 1000) // 2

    async def move(self):
        from airflow_file_events.model.location import parse_location
        from airflow_file_events.transfer.batch import move_all

        archive = parse_location(self.keywords["path"] + ".archive", self.location.conn_id)
        self.records = await move_all(self.records[: self.some], archive)
        assert all(isinstance(record, dict) for record in self.records), self.records

    async def delete(self):
        from airflow_file_events.transfer.batch import delete_all

        assert await delete_all(self.records) == self.records

    def queue(self):
        from airflow_file_events import FolderQueue

        with FolderQueue(**self.keywords) as queue:
            for number in range(self.some):
                with queue.get() as message:
                    assert message.bytes == b"data"
                queue.put(b"data", name=f"注文_partner1_{number}.csv")


async def _on_loop(call):
    async with Meter() as meter:
        await call()
    return meter


def measure(conn_id, shape, jobs, interfaces=INTERFACES):
    """For each job and interface, the time that it took, the worst stall of a triggerer's loop, and CPU."""
    results = []
    for folder, count in jobs:
        job, costs = Job(conn_id, shape, folder, count), {}
        for name in interfaces:
            freeze_imports()
            if inspect.iscoroutinefunction(call := getattr(job, name)):
                meter = asyncio.run(_on_loop(call))
            else:
                with Meter() as meter:
                    call()
            costs[name] = meter.wall, meter.worst_stall if name in ("sensor", "watcher") else 0.0, meter.cpu
        results.append(costs)
    return results


def measure_with(code, *arguments):
    """`measure`, with the package that lies in the folder `code`."""
    sys.path.insert(0, code)
    results = measure(*arguments)
    assert sys.modules["airflow_file_events"].__file__.startswith(code)
    return results
