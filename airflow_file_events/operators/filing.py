"""One turn of the teardown that files a run's files away."""

from __future__ import annotations

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

from airflow.sdk.exceptions import AirflowException, AirflowSkipException

from airflow_file_events import lineage
from airflow_file_events.exceptions import InvalidRenderedDefinition
from airflow_file_events.model.errors import FileMissing, InvalidDefinition, StoreError, VersionChanged
from airflow_file_events.model.names import printable, quoted
from airflow_file_events.model.naming import folder_of
from airflow_file_events.model.records import (
    FileRecord,
    as_delivered,
    companion_records,
    exact_path,
    locate,
    make_companion,
)
from airflow_file_events.operators import outcomes
from airflow_file_events.operators.endings import ENDINGS_KEY, Ending, Settler
from airflow_file_events.operators.settled_runs import SettledRun
from airflow_file_events.operators.task_folders import TaskFolders
from airflow_file_events.operators.witness import TaskWitness
from airflow_file_events.state.archive import NOTE_ENDING
from airflow_file_events.transfer.batch import Results, delete_all, move_all

if TYPE_CHECKING:
    from airflow.sdk import Context

_ACTIONS = {"done_dir": "archived", "failed_dir": "quarantined", "delete": "deleted"}
_KEPT_BY_A_MOVE = ("id", "event", "arrived_at", "previous_path")
_MOST_LOGGED = 20
_LISTED_AT_ONCE = 16


def settle(operator: Any, context: Context) -> dict[str, int]:
    task, source = context["ti"], operator.dag.get_task(operator.source_id)

    def pull(key: str) -> Any:
        return task.xcom_pull(source.task_id, key=key, map_indexes=task.map_index)

    if not (files := pull("files" if source.works_on_files else "return_value")):
        raise AirflowSkipException(f"{source.task_id} has handed on no file.")
    holder = outcomes.holder_of(source, context)
    if source.works_on_files:
        holder = replace(holder, work=[source.task_id, *holder.work])
    endings = judge(files, outcomes.failures(operator, context, holder, pull(outcomes.OUTDATED_KEY) or {}))
    try:
        filer = _Filer(operator, context, TaskFolders(source.criteria(context)), SettledRun(source, context))
        asyncio.run(filer.run(endings))
    except InvalidDefinition as error:
        raise InvalidRenderedDefinition(str(error)) from None
    finally:
        task.xcom_push(ENDINGS_KEY, endings)
        _report_lineage(context, files, endings)
    for ending in sorted(endings, key=lambda each: not each["reason"])[:_MOST_LOGGED]:
        name, reason = quoted(ending["file"]["uri"]), ending["reason"] or ""
        operator.log.info("%s: %s. %s", ending["action"].capitalize(), name, reason)
    if filer.errors:
        raise AirflowException("\n".join(["Could not file everything away:", *list(filer.errors)[:10]]))
    return dict(Counter(ending["action"] for ending in endings))


def _report_lineage(context: Context, files: Sequence[FileRecord], endings: Sequence[Ending]) -> None:
    filed = [
        (file, end) for file, end in zip(files, endings, strict=True) if end["action"] in _ACTIONS.values()
    ]
    moved = [end["file"] for file, end in filed if end["file"]["uri"] != file["uri"]]
    lineage.report(context, [file for file, _ in filed], moved)


def judge(files: Sequence[FileRecord], failures: Mapping[int | None, outcomes.Failure]) -> list[Ending]:
    """A file ends as the worst of its group. Only a task that has itself failed speaks against a file."""
    worst: dict[object, outcomes.Failure] = {}
    blamed = {_key(file) for at, file in enumerate(files) if at in failures or None in failures}
    for position, file in enumerate(files):
        for failure in filter(None, (failures.get(position), failures.get(None))):
            if (unit := _unit(file)) not in worst or worst[unit].state != "failed":
                worst[unit] = failure
    return [
        {
            "uri": file["uri"],
            "version": file["version"],
            "outcome": "succeeded" if not own else "failed" if own.state == "failed" else "unfinished",
            "action": "gone" if file["event"] == "deleted" else "left",
            "reason": f"{own}{where}." if own else None,
            "file": file,
        }
        for file in files
        for own in [worst.get(_unit(file))]
        for where in ["" if _key(file) in blamed else " on another file of its group"]
    ]


class _Filer:
    """Moves the files of a list of endings, and writes into each what it did."""

    def __init__(self, operator: Settler, context: Context, folders: TaskFolders, memory: SettledRun) -> None:
        self._operator, self._task, self._folders = operator, context["ti"], folders
        self._memory, self._witness = memory, TaskWitness(context)
        self._as_handed: dict[tuple[str, str], FileRecord] = {}
        self.errors: dict[str, None] = {}

    async def run(self, endings: list[Ending]) -> None:
        self._as_handed = {_key(each["file"]): each["file"] for each in endings}
        await self._recall(endings)
        try:
            async with self._folders:
                waiting = [ending for ending in endings if ending["action"] not in ("gone", "deleted")]
                await self._hold_changed_groups(waiting)
                for target in _ACTIONS:
                    if own := [ending for ending in waiting if self._target(ending) == target]:
                        await self._file(own, target)
        finally:
            await self._memory.write(endings)

    async def _recall(self, endings: list[Ending]) -> None:
        """Where an earlier try has put the files."""
        earlier = await self._memory.read() if self._task.try_number > 1 else []
        by_key = {(each["uri"], each["version"]): each for each in earlier}
        for ending in endings:
            if before := by_key.get((ending["uri"], ending["version"])):
                ending["file"] = before["file"]
                ending["action"] = "deleted" if before["action"] == "deleted" else ending["action"]
        for ending in endings:
            if ending["action"] == "left":
                ending["action"] = _ACTIONS.get(ending["file"].get("filed_in", ""), "left")

    def _target(self, ending: Ending) -> str | None:
        if ending["action"] == "changed" or ending["outcome"] == "unfinished":
            return None
        done = "delete" if self._operator.delete else "done_dir"
        target = "failed_dir" if ending["outcome"] == "failed" else done
        return target if getattr(self._operator, target) is not None else None

    async def _hold_changed_groups(self, endings: list[Ending]) -> None:
        """Such a group is delivered again, whole, which it cannot be once a part has been taken away."""
        groups: dict[str, list[Ending]] = defaultdict(list)
        for ending in endings:
            if "group" in ending["file"] and "filed_in" not in ending["file"] and self._target(ending):
                groups[ending["file"]["group"]].append(ending)
        files = [ending["file"] for members in groups.values() for ending in members]
        if not files:
            return
        files += companion_records(files, "manifest")
        found = await self._folders.files(locate(files[0])).store.stat_many(list(map(exact_path, files)))
        pairs = zip(files, found, strict=True)
        for name in {file["group"] for file, now in pairs if now and not now.is_upload(file["version"])}:
            for ending in groups[name]:
                ending["action"], ending["reason"] = "changed", "Its group has changed since the run took it."

    async def _file(self, endings: list[Ending], target: str) -> None:
        # One file may be listed for several events.
        files = {
            _key(each["file"]): each["file"] for each in endings if each["file"].get("filed_in") != target
        }
        results = dict(zip(files, await self._send([*files.values()], target), strict=True))
        gone = [files[key] for key, result in results.items() if not isinstance(result, Exception)]
        stuck = [files[key] for key, result in results.items() if _is_still_there(result)]
        # An earlier try may have stopped between a file and its companions.
        filed = (each for each in endings if each["file"].get("filed_in") == target)
        earlier = [self._as_handed[each["uri"], each["version"]] for each in filed]
        earlier = [file for file in earlier if file.get("filed_in") != target]
        companions = await self._free_companions(gone + earlier, stuck)
        moved = dict(zip(map(_key, companions), await self._send(companions, target), strict=True))
        for ending in endings:
            result = results.get(_key(before := ending["file"]), before)
            if isinstance(result, Exception):
                action = "changed" if isinstance(result, VersionChanged) else "error"
                ending["action"] = action if _is_still_there(result) else "gone"
                ending["reason"] = printable(str(result))
                continue
            ending["action"] = _ACTIONS[target]
            if result is not before:
                ending["file"] = _relocated(before, result, target, moved)
        await asyncio.gather(
            *(self._remove_note(file) for file in gone if file.get("filed_in") == "failed_dir")
        )
        if target == "failed_dir":
            noted = {_key(each["file"]): each for each in endings if each["action"] == "quarantined"}
            await asyncio.gather(*map(self._write_note, noted.values()))

    async def _send(self, files: list[FileRecord], target: str) -> Results:
        if not files:
            return []
        if target == "delete":
            results = await delete_all(files)
        else:
            folder = await self._folders.folder(target, str(getattr(self._operator, target)))
            is_retry = self._task.try_number > 1
            results = await move_all(files, folder, is_retry=is_retry, witness=self._witness)
        for result in results:
            if isinstance(result, Exception) and not isinstance(result, FileMissing | VersionChanged):
                self.errors[printable(str(result))] = None
        return results

    async def _free_companions(self, gone: list[FileRecord], stuck: list[FileRecord]) -> list[FileRecord]:
        """A marker or checksum file stays as long as a file that it vouches for does."""
        needed, selection = set(map(_key, companion_records(stuck))), self._folders.selection
        found = [each for each in companion_records(gone) if _key(each) not in needed]
        rules = {"marker": selection.markers, "checksum_file": selection.sidecars}
        watched = [file for file in gone if "filed_in" not in file]
        for role, rule in rules.items():
            if not rule or rule.markers_for("a.b") != rule.markers_for("a.c"):
                continue  # Each has but one file.
            cut, shared = len(selection.folder), companion_records(watched, role)
            depth = selection.scope.depth if rule.is_for_folder else 1
            wanted = set[str]()
            below = self._folders.files(self._folders.watched).below
            folders = list({folder_of(exact_path(each)) for each in shared})
            for start in range(0, len(folders), _LISTED_AT_ONCE):
                listings = (below(folder, depth) for folder in folders[start : start + _LISTED_AT_ONCE])
                for other in chain.from_iterable(await asyncio.gather(*listings)):
                    if other.size and selection.matches(other.path) and not selection.is_manifest(other.path):
                        wanted.update(map(rule.key, rule.markers_for(other.path[cut:])))
            needed |= {_key(each) for each in shared if rule.key(exact_path(each)[cut:]) in wanted}
        return [each for each in found if _key(each) not in needed]

    async def _write_note(self, ending: Ending) -> None:
        task, place = self._task, locate(ending["file"])
        note = {
            "reason": ending["reason"],
            "dag_id": task.dag_id,
            "run_id": task.run_id,
            "file": ending["file"],
        }
        data, path = json.dumps(note, indent=1).encode(), place.path + NOTE_ENDING
        try:
            async with self._witness.naming(place, path, len(data)):
                await self._folders.files(place).write(path, data, replace=True)
        except (
            StoreError
        ) as error:  # Its name may be too long. The file is safe, and the XCom has the reason.
            self._operator.log.warning("Could not write a note: %s", printable(str(error)))

    async def _remove_note(self, file: FileRecord) -> None:
        with suppress(StoreError):
            await self._folders.files(locate(file)).delete(exact_path(file) + NOTE_ENDING)


def _relocated(
    before: FileRecord, moved: FileRecord, target: str, companions: Mapping[Any, FileRecord | Exception]
) -> FileRecord:
    """The same delivery at its new place, with the companions that have come along."""
    record: Any = {**before, **moved, **{key: before.get(key) for key in _KEPT_BY_A_MOVE}, "filed_in": target}
    along = []
    for role in {each["role"] for each in record.pop("companions", ())}:
        for companion in companion_records([before], role):
            if isinstance(now := companions.get(_key(companion)), dict):
                folder = now["path"].removesuffix(now["relative_path"])
                along.append(make_companion(role, folder, as_delivered(now)))
    return cast("FileRecord", record | {"companions": along} if along else record)


def _is_still_there(result: FileRecord | Exception) -> bool:
    return isinstance(result, Exception) and not isinstance(result, FileMissing)


def _key(file: FileRecord) -> tuple[str, str]:
    return file["uri"], file["version"]


def _unit(file: FileRecord) -> object:
    return file.get("group") or _key(file)
