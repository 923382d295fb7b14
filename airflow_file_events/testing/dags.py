"""Runs a user's DAG on sample files, in the test's own process. docs/testing.md describes it."""

from __future__ import annotations

import asyncio
import atexit
import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from unittest.mock import patch

from airflow_file_events.model import location, naming
from airflow_file_events.model.errors import invalid
from airflow_file_events.model.location import Location, as_folder, parse_location
from airflow_file_events.model.records import FileRecord, make_record
from airflow_file_events.stores.registry import open_store

if TYPE_CHECKING:
    from airflow.sdk import DAG, Context

Sample: TypeAlias = str | os.PathLike[str]

_CHOOSERS = ("path", "include", "name_pattern")


def file_record(path: Sample, **keys: Any) -> FileRecord:
    """The record of a file on this disk. `keys` are added to it, as in ``fields={"vendor": "acme"}``."""
    place = Location("file", "", os.path.abspath(path))

    async def describe() -> FileRecord:
        store = open_store(place)
        try:
            if not (file := await store.stat(place.path)):
                raise FileNotFoundError(f"There is no file at {place.path}.")
        finally:
            await store.close()
        return make_record(place, naming.folder_of(place.path), file, file.modified_at)

    record: Any = asyncio.run(describe()) | keys
    return record  # type: ignore[no-any-return]


@dataclass
class DagResult:
    """What a run has left."""

    _folder: str = field(repr=False)
    files: list[FileRecord] = field(default_factory=list)
    """The records that the tasks were given."""
    states: dict[str, str | None] = field(default_factory=dict)
    """By task id. An instance of a mapped task is like ``load[0]``."""
    _xcoms: dict[tuple[str, str], dict[int, Any]] = field(default_factory=dict, repr=False)

    def xcom(self, task_id: str, key: str = "return_value") -> Any:
        """For a mapped task, a list."""
        found = self._xcoms.get((task_id, key), {-1: None})
        return found[-1] if -1 in found else [found[index] for index in sorted(found)]

    def path(self, address: Sample) -> Path:
        """What stood in for an address, such as ``"sftp:///archive"``."""
        return Path(_stand_in(self._folder, parse_location(address)).path)


def run_dag(
    dag: DAG,
    files: Iterable[Sample] | Mapping[str, Sample | bytes],
    *,
    logical_date: datetime | None = None,
    conf: Mapping[str, Any] | None = None,
    check: bool = True,
) -> DagResult:
    """Runs the DAG once on copies of the files. A mapping gives each its name below the watched folder.

    Raises `AssertionError` if no file is processed or, unless `check` is false, if a task fails.
    """
    from airflow_file_events.compat import trial_runs
    from airflow_file_events.operators import reruns
    from airflow_file_events.operators.settle_files import TakesFiles
    from airflow_file_events.operators.task_folders import TaskFolders

    root, errors = tempfile.mkdtemp(prefix="file-events-test-"), dict[str, BaseException]()
    atexit.register(shutil.rmtree, root, ignore_errors=True)  # A test may keep a path and drop the result.
    result, samples, parse = DagResult(root), _by_name(files), location._parse
    takers = [task for task in dag.tasks if issubclass(_class_of(task), TakesFiles)]
    if not takers:
        raise AssertionError(
            f"{dag.dag_id} has no FileArrivalSensor, ArrivedFilesOperator or @task.on_files."
        )
    unmatched, find_folder = set(samples), TaskFolders.folder

    def take_samples(task: TakesFiles, context: Context) -> list[FileRecord]:
        from airflow.sdk.exceptions import AirflowSkipException

        from airflow_file_events.templating import is_unrendered

        # A dated pattern need not fit a day that nobody chose, if no other task could be meant.
        defined = dag.get_task(task.task_id)
        is_dated = len(takers) == 1 and any(is_unrendered(getattr(defined, key, None)) for key in _CHOOSERS)
        criteria = task.criteria(context)
        names, companions = asyncio.run(_put(criteria, samples, is_dated and logical_date is None))
        unmatched.difference_update(names, companions)
        found = asyncio.run(reruns.find(criteria, {}, names)).values()
        if not (records := [each for each in found if isinstance(each, dict)]) and not hasattr(task, "asset"):
            raise AirflowSkipException("No sample matches.")  # It would wait.
        result.files += records
        return records

    async def in_watched_store(folders: TaskFolders, keyword: str, text: str) -> Location:
        store = "/".join(folders.watched.path.split("/")[: root.count("/") + 3])
        return await find_folder(folders, keyword, store + text if text.startswith("/") else text)

    def remember_error(context: Any) -> None:
        errors[context["ti"].task_id] = context.get("exception")

    with ExitStack() as patches:
        patches.enter_context(patch.object(TakesFiles, "files_again", take_samples))
        patches.enter_context(patch.object(location, "_parse", lambda *text: _stand_in(root, parse(*text))))
        patches.enter_context(patch.dict(os.environ, AIRFLOW__FILE_EVENTS__KEPT_FOLDER=f"{root}/kept"))
        patches.enter_context(patch.object(TaskFolders, "folder", in_watched_store))
        for task in takers:
            if hasattr(task, "asset"):
                patches.enter_context(patch.object(task, "criteria", _watching_stand_in(root, task)))
        result.states, result._xcoms = trial_runs.run(dag, logical_date, dict(conf or {}), remember_error)

    failed = [key for key, state in result.states.items() if state == "failed"]
    if failed and check:
        causes = [f"{task_id}: {error!r}" for task_id, error in errors.items()]
        message = "\n".join([f"Failed in {dag.dag_id}: {', '.join(failed)}.", *causes])
        raise AssertionError(message) from next(iter(errors.values()), None)
    if not failed and (unmatched or not result.files):
        raise AssertionError(f"No task of {dag.dag_id} took {', '.join(sorted(unmatched)) or 'a file'}.")
    # A sensor or an ArrivedFilesOperator only hands files on.
    handing_on = {task.task_id for task in takers if not _class_of(task).works_on_files}
    work = {task.task_id for task in dag.tasks if not task.is_teardown} - handing_on
    after = {other.task_id for task in takers for other in (task, *task.get_flat_relatives())}
    ran = {key.partition("[")[0] for key, state in result.states.items() if state in ("success", "failed")}
    if not failed and work & after and not work & after & ran:
        raise AssertionError(f"Every task that would work on the files was skipped: {result.states}")
    return result


def _class_of(task: Any) -> Any:
    return task.operator_class if isinstance(task.operator_class, type) else type(task)


def _by_name(files: Iterable[Sample] | Mapping[str, Sample | bytes]) -> dict[str, Sample | bytes]:
    if isinstance(files, str | os.PathLike):
        raise invalid("files", files, "must be a list of paths.")
    pairs = list(files.items() if isinstance(files, Mapping) else ((Path(each).name, each) for each in files))
    if len(dict(pairs)) < len(pairs):
        raise invalid("files", files, "has two of one name. Give a dict of names below the watched folder.")
    for name, sample in pairs:
        if not naming.stays_inside(name):
            raise invalid("files", name, "must be a name below the watched folder.")
        if not isinstance(sample, bytes) and not os.path.isfile(sample):
            raise FileNotFoundError(
                f"There is no sample at {os.path.abspath(sample)!r}. Text is a path: give content as bytes."
            )
    return dict(pairs)


def _stand_in(root: str, place: Location) -> Location:
    """Every store becomes a folder of the test's own, the local disk too."""
    if place.is_local and posixpath.normpath(place.path).startswith(root + "/"):
        return place
    inside = posixpath.normpath("/" + place.path.lstrip("/"))
    inside = as_folder(inside) if place.path.endswith("/") else inside
    return Location("file", "", f"{root}/{place.scheme}/@{place.root}{inside}")


def _watching_stand_in(root: str, task: Any) -> Any:
    """A watcher's address was parsed with its DAG."""
    from msgspec.structs import replace

    criteria = task.criteria({})
    return lambda _: replace(criteria, location=_stand_in(root, criteria.location), notification_queue=None)


async def _put(
    criteria: Any, samples: Mapping[str, Sample | bytes], all_: bool
) -> tuple[list[str], list[str]]:
    """Copies in what the task would take. Returns the names of the data, and of its companions."""
    from airflow_file_events.operators.task_folders import TaskFolders

    async with TaskFolders(criteria) as folders:
        selection, names, companions = folders.selection, list[str](), list[str]()
    for name, sample in samples.items():
        path = selection.folder + name
        is_companion = selection.is_marker(path) or selection.is_manifest(path)
        if is_companion or all_ or selection.matches(path):
            (companions if is_companion else names).append(name)
            _copy(sample, Path(path))
    return names, companions


def _copy(sample: Sample | bytes, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():  # Another task watches this folder too.
        return
    if isinstance(sample, bytes):
        path.write_bytes(sample)
    else:
        shutil.copyfile(sample, path)
