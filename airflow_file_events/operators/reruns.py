"""Files that a run takes again: those that it has settled before, and those that its conf names."""

from __future__ import annotations

import asyncio
import json
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from airflow.sdk.exceptions import AirflowFailException
from msgspec.structs import replace

from airflow_file_events.model.errors import InvalidDefinition, StoreError, invalid
from airflow_file_events.model.files import RESERVED_FOLDER, FileInfo
from airflow_file_events.model.location import Location, is_address, parse_location
from airflow_file_events.model.names import quoted
from airflow_file_events.model.records import (
    MOST_FILES,
    FileRecord,
    is_record,
    iso,
    locate,
    make_companion,
    make_record,
)
from airflow_file_events.operators import task_folders
from airflow_file_events.operators.endings import Taker
from airflow_file_events.operators.named_groups import join_manifests
from airflow_file_events.operators.settled_runs import SettledRun
from airflow_file_events.operators.task_folders import TaskFolders
from airflow_file_events.selection.criteria import Criteria
from airflow_file_events.state.archive import NOTE_ENDING

if TYPE_CHECKING:
    from airflow.sdk import Context

_AT_ONCE = 32
_LARGEST_NOTE = 1 << 20
# What a move adds to a name that is taken.
_NUMBERED = re.compile(r"_?[1-9]\d*(?=(\.[A-Za-z]\w*)*\Z)")


class NotOurs(Exception):
    """A named file is none that this task may take."""


def files_again(
    task: Taker, others: Sequence[Taker], context: Context, named: object
) -> list[FileRecord] | None:
    try:
        return _settled_before(task, context) or (
            _named(task, others, context, _names(named)) if named else None
        )
    except InvalidDefinition as error:
        raise AirflowFailException(str(error)) from None


def _settled_before(task: Taker, context: Context) -> list[FileRecord] | None:
    """In their old order, since a mapped task's instances go by position."""
    instance = context["ti"]
    if not task.settler or instance.try_number == 1:
        return None
    endings = asyncio.run(SettledRun(task, context).read())
    if all(ending["action"] != "deleted" and "filed_in" not in ending["file"] for ending in endings):
        return None
    criteria = task.criteria(context)

    async def as_now(folders: TaskFolders, file: FileRecord) -> FileRecord:
        """A person may have mended a file in quarantine."""
        if file.get("filed_in") != "failed_dir":
            return file
        now = await folders.files(place := locate(file)).stat(place.path)
        if not now or now.is_upload(file["version"]):
            return file
        file.pop("checksum", None)
        return {**file, "size": now.size, "modified_at": iso(now.modified_at), "version": now.version}

    async def look() -> list[FileRecord]:
        async with TaskFolders(criteria) as folders:
            return [await as_now(folders, ending["file"]) for ending in endings]

    task.log.info("This run has filed its files away before. It takes them from where they are now.")
    return asyncio.run(look())


def _names(value: object) -> list[str]:
    entries: list[Any] = value if isinstance(value, list) else [value]
    names: list[Any] = [entry["uri"] if is_record(entry) else entry for entry in entries]
    if not all(isinstance(name, str) and name.strip() and "\0" not in name for name in names):
        raise invalid("files", value, 'in the conf must be a list of names or addresses, as in ["a.csv"].')
    if len(names) > MOST_FILES:
        raise InvalidDefinition(f"The conf names more than the limit of {MOST_FILES:,} files.")
    return list(dict.fromkeys(names))


def _named(task: Taker, others: Sequence[Taker], context: Context, names: list[str]) -> list[FileRecord]:
    """This task's share. A name that is no task's fails the run."""
    found = _look_up(task, context, names)
    strays = {name: why for name, why in found.items() if isinstance(why, NotOurs)}
    for other in others:
        if strays:
            with suppress(Exception):  # Its templates may need a task that has not run yet.
                theirs = _look_up(other, context, list(strays))
                strays = {name: why for name, why in strays.items() if isinstance(theirs[name], NotOurs)}
    lines = [f"{quoted(name[:300])} {why}" for name, why in list(strays.items())[:10]]
    if strays and context["ti"].map_index in (None, -1):
        raise AirflowFailException("\n".join(["The conf names files that this DAG cannot take:", *lines]))
    for line in lines:  # They may be another instance's.
        task.log.warning("%s", line)
    return list({file["uri"]: file for file in found.values() if not isinstance(file, NotOurs)}.values())


def _look_up(task: Taker, context: Context, names: Sequence[str]) -> dict[str, FileRecord | NotOurs]:
    archives = task_folders.archives_of_any_run(task, context)
    return asyncio.run(find(task.criteria(context), archives, names))


async def find(
    criteria: Criteria, archives: Mapping[str, str], names: Sequence[str]
) -> dict[str, FileRecord | NotOurs]:
    turn = asyncio.Semaphore(_AT_ONCE)
    async with TaskFolders(criteria) as folders:
        # The archives first, as they may lie in the watched folder.
        places = {keyword: await folders.folder(keyword, text) for keyword, text in archives.items()}
        places[""] = folders.watched

        async def one(name: str) -> FileRecord | NotOurs:
            async with turn:
                try:
                    return await _find(folders, places, name)
                except NotOurs as error:
                    return error

        found = dict(zip(names, await asyncio.gather(*map(one, names)), strict=True))
        # Several names may mean one file.
        records = {each["uri"]: each for each in found.values() if not isinstance(each, NotOurs)}
        await join_manifests(folders, [each for each in records.values() if "filed_in" not in each])
        return {
            name: each if isinstance(each, NotOurs) else records[each["uri"]] for name, each in found.items()
        }


async def _find(folders: TaskFolders, places: Mapping[str, Location], name: str) -> FileRecord:
    if ".." in re.split(r"[/\\]", name):
        raise NotOurs("has '..' in it. Name the file without that.")
    missing = None
    for keyword, place in places.items():
        if (path := _path_in(place, folders.watched, name)) is None:
            continue
        path = (await folders.resolve(replace(place, path=path))).path
        if (folder := task_folders.folder_holding(path, place.path)) is None:
            continue
        files, parts = folders.files(place), path[len(folder) :].split("/")
        is_hidden = any(part.startswith(".") for part in parts)
        if RESERVED_FOLDER in parts or (is_hidden and not folders.selection.matcher.matches("/".join(parts))):
            raise NotOurs("is hidden, and no pattern names it.")
        for end in range(len(parts)):
            if await files.read_link(folder + "/".join(parts[: end + 1])) is not None:
                raise NotOurs("is reached by a link, which could lead anywhere. Name the file itself.")
        if file := await files.stat(path):
            _require_data(folders, "/".join(parts), keyword)
            return await _describe(folders, replace(place, path=folder), file, keyword)
        missing = NotOurs(f"is no file: there is none at {place.show(path)}.")
        if not keyword and (archives := [task_folders.show_folder(places[each]) for each in places if each]):
            missing = NotOurs(f"{missing} If it was filed away, give its path in {' or '.join(archives)}.")
    allowed = ", ".join(map(task_folders.show_folder, reversed(list(places.values()))))
    raise missing or NotOurs(f"is outside the folders that a run may take files from: {allowed}.")


def _require_data(folders: TaskFolders, relative: str, keyword: str) -> None:
    """A task would load these as if they were data."""
    path = folders.selection.folder + relative
    if keyword == "failed_dir" and relative.endswith(NOTE_ENDING):
        raise NotOurs("is the note on a quarantined file. Name that file alone.")
    if folders.selection.is_manifest(path):
        raise NotOurs("is a manifest. Name only the files that it lists.")
    if folders.selection.is_marker(path):
        raise NotOurs("is a marker or checksum file. Name only the files that it vouches for.")


def _path_in(place: Location, watched: Location, name: str) -> str | None:
    """None for another store. The place's own connection is used, and a name cannot choose another."""
    if is_address(name):
        given = parse_location(name, keyword="files")
        is_same = given.scheme == place.scheme and given.root in ("", place.root)
        return given.path if is_same and given.conn_id in (None, place.conn_id) else None
    if name.startswith("/"):
        return name[1:] if place.kind.paths == "keys" else name
    return watched.path + name if place.store_key == watched.store_key else None


async def _describe(folders: TaskFolders, folder: Location, file: FileInfo, keyword: str) -> FileRecord:
    """The record that a delivery would have, as far as the file's name and surroundings tell."""
    selection, files, now = folders.selection, folders.files(folder), time.time()
    record = make_record(folder, folder.path, file, min(now, file.modified_at), occasion=now)
    relative = file.path[len(folder.path) :]
    if keyword:
        record["filed_in"] = keyword
        if not selection.matcher.matches(relative):
            cuts = (found.span() for found in _NUMBERED.finditer(relative))
            plain = (relative[:start] + relative[end:] for start, end in cuts)
            relative = next(filter(selection.matcher.matches, plain), relative)
    if fields := selection.fields(relative):
        record["fields"] = fields
    if selection.criteria.delivery.group_by:
        record["group"] = selection.group_name(relative)
    for role, rule in {"marker": selection.markers, "checksum_file": selection.sidecars}.items():
        for name in rule.markers_for(relative) if rule else ():
            if marker := await files.stat(folder.path + name):
                record.setdefault("companions", []).append(make_companion(role, folder.path, marker))
                break
    if keyword == "failed_dir" and (note := await files.stat(file.path + NOTE_ENDING)):
        # Only names are taken from it: whoever can write there must not choose paths for us.
        with suppress(StoreError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            text = await files.read(note.path) if note.size < _LARGEST_NOTE else None
            earlier = json.loads(text or b"")["file"]
            if isinstance(earlier.get("group"), str):
                record["group"] = earlier["group"]
            for each in earlier.get("companions", ()):
                name = each["relative_path"]
                is_manifest = ".." not in re.split(r"[/\\]", name) and selection.is_manifest(
                    selection.folder + name
                )
                if is_manifest and (manifest := await files.stat(folder.path + name)):
                    record.setdefault("companions", []).append(
                        make_companion("manifest", folder.path, manifest)
                    )
    return record
