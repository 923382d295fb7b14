"""Reads a folder with MLSD, or with LIST and as few MDTM commands as will do."""

from __future__ import annotations

import ftplib
import heapq
import time
from dataclasses import dataclass

from airflow_file_events.model.errors import StoreError
from airflow_file_events.model.files import FileInfo
from airflow_file_events.stores.file_server.store import Entries, parent_of
from airflow_file_events.stores.ftp import is_sendable
from airflow_file_events.stores.ftp.client import HOUR, Client
from airflow_file_events.stores.ftp.formats import Line, parse_facts, parse_line

MINUTE = 65.0
"""For this long after a line of LIST appears, its file can be rewritten with no change to the line."""
ASKED_IN_TURN = 20
_RECENT = 86_400.0  # Wider than any time zone.
_FORGET_FOLDER_AFTER = 7200.0


@dataclass(slots=True)
class _Known:
    line: Line
    text: str
    seen_at: float
    listed_at: float = -1.0
    asked_at: float = -1.0
    file: FileInfo | None = None
    shifted_time: float | None = None
    """An hour after a time that stood for longer than that. Only a change of the clocks can lead to it."""

    def succeeding(self, earlier: _Known | None) -> _Known:
        if earlier and earlier.file and earlier.listed_at - earlier.seen_at > HOUR + MINUTE:
            self.shifted_time = earlier.file.modified_at + HOUR
        return self

    def is_in_doubt(self, now: float) -> bool:
        if self.file is None:
            return True
        return self.asked_at < self.seen_at + MINUTE and self.file.modified_at > now - _RECENT


class Lister:
    """Remembers the exact time behind each line of LIST. Its methods block, like those of `Client`."""

    def __init__(self) -> None:
        self._folders: dict[str, tuple[float, dict[str, _Known]]] = {}

    def scan(self, client: Client, folder: str) -> Entries:
        client.voidcmd(f"CWD {folder}")  # vsftpd would list a missing folder as an empty one.
        entries = Entries()
        (self._by_facts if "MLST" in client.features else self._by_lines)(client, folder, entries)
        return entries

    def stat(self, client: Client, path: str) -> FileInfo | None:
        """The next listing must not contradict it."""
        file = client.stat(path)
        _, known = self._folders.get(parent_of(path), (0.0, {}))
        if entry := known.get(path.rpartition("/")[2]):
            if file and entry.file and entry.file.version == file.version:
                return entry.file
            entry.file = None
        return file

    def _by_facts(self, client: Client, folder: str, entries: Entries) -> None:
        entries.identity = (client.facts(folder) or {}).get("unique")
        for facts, name in map(parse_facts, client.lines("MLSD")):
            if facts["type"] in ("cdir", "pdir") or not _is_usable(folder, name, entries):
                continue
            if file := client.describe(folder + name, facts):
                entries.files.append(file)
            else:
                _add_other(client, folder + name, facts["type"], entries)

    def _by_lines(self, client: Client, folder: str, entries: Entries) -> None:
        texts, now = _list_all(client), time.monotonic()
        _, before = self._folders.pop(folder, (0.0, {}))
        by_text, known, unclear = {entry.text: entry for entry in before.values()}, {}, []
        for text in texts:
            if entry := by_text.get(text):
                known[entry.line.name], entry.listed_at = entry, now
            elif (line := parse_line(text)) is None:
                unclear.append(text)
            elif _is_usable(folder, line.name, entries):
                if line.kind == "file":
                    known[line.name] = _Known(line, text, now).succeeding(before.get(line.name))
                else:
                    _add_other(client, folder + line.name, line.kind, entries)
        if unclear and len(unclear) == len(texts):
            raise StoreError(f"The listing of {folder} has an unknown format: {unclear[0]!r}")
        for text in unclear[:20]:
            entries.skipped[folder + text] = "This line of the server's listing has an unknown format."
        _ask_times(client, folder, list(known.values()), entries)
        entries.files += [entry.file for entry in known.values() if entry.file]
        self._folders[folder] = now, known
        for other, (used_at, _) in list(self._folders.items())[:2]:  # The oldest come first.
            if used_at < now - _FORGET_FOLDER_AFTER:
                self._folders.pop(other, None)


def _list_all(client: Client) -> list[str]:
    """Many servers hide names with a leading dot without `-a`, and a few take that for a file's name."""
    try:
        texts = client.lines("LIST -a")
    except (ftplib.error_perm, ftplib.error_temp):
        texts = []
    return [text for text in texts or client.lines("LIST") if text and not text.startswith("total ")]


def _ask_times(client: Client, folder: str, known: list[_Known], entries: Entries) -> None:
    """A few others are asked too: a sender can replace a file and set a time that LIST shows alike."""
    wall, doubted, others = time.time(), list[_Known](), list[_Known]()
    for entry in known:
        (doubted if entry.is_in_doubt(wall) else others).append(entry)
    asked = doubted + heapq.nsmallest(ASKED_IN_TURN, others, key=lambda entry: entry.asked_at)
    paths, now = [folder + entry.line.name for entry in asked], time.monotonic()
    for entry, path, modified_at in zip(asked, paths, client.times(paths), strict=True):
        if modified_at is None and entry.file is None and entry.asked_at >= 0:  # Once, it may just have gone.
            entries.skipped[path] = "The server lists this name, but gives no time for it."
        entry.file, entry.asked_at = None, now
        if modified_at is not None:
            has_shifted = modified_at == entry.shifted_time
            entry.file = client.dated(path, entry.line.size, modified_at, has_shifted=has_shifted)


def _is_usable(folder: str, name: str, entries: Entries) -> bool:
    if name in (".", ".."):
        return False
    if name and "/" not in name and is_sendable(name):
        return True
    entries.skipped[folder + (name or "?")] = "FTP cannot fetch a name that holds a line break or a slash."
    return False


def _add_other(client: Client, path: str, kind: str, entries: Entries) -> None:
    if kind == "dir":
        entries.folders.append(path + "/")
        return
    try:
        file = client.stat(path)
    except ftplib.error_perm as error:
        entries.skipped[path] = str(error)
        return
    if file:
        entries.files.append(file)
    else:
        entries.ignored[path] = "a link to a folder, a broken link or a special file"
