"""A watcher's durable tables: a journal and compacted shards in the asset's state. See docs/ledger.md."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from itertools import chain, islice
from typing import Any

import msgspec

from airflow_file_events.state import documents
from airflow_file_events.state.store import MemoryState, State
from airflow_file_events.watch.tenure import FORMAT, Newest, Superseded, Tenure, base_key, refuse_newer

_FRAME_ROWS = 1000
_SHARD_FRAMES = 20
_LEAST_JOURNAL = 16
_MOST_JOURNAL = 400
# Up to this many changed rows, and a tenth of all, a compaction leaves the shards as they are.
_MOST_MERGED = 50_000
_FRAME_EVENTS = 10
_RESTS_AFTER = 3.0
# More would not fit in one value.
_MOST_COPIED = 3000

Tables = dict[str, dict[str, Any]]


class Outdated(Superseded):
    """The ledger was resumed from a copy that is not the latest."""


class _Base(msgspec.Struct):
    """What an activation builds on. The mappings give each document's number of parts."""

    format: int
    saved_at: float
    shards: dict[str, int]
    journal: dict[str, int]
    """Merged changes and entries of earlier activations, in order."""
    journal_from: int
    """This activation's own entries, from this number to the first that is missing, come after those."""
    obsolete: dict[str, int | None]


class _Copy(msgspec.Struct):
    """A ledger at rest. It is the latest while its activation's base is this, and has no next entry."""

    number: int
    base: _Base
    own_journal: dict[str, int]
    next_entry: int
    has_rows: bool


class Ledger:
    def __init__(self, state: State) -> None:
        self._state = state
        self.tables: Tables = defaultdict(dict)
        self.damaged: list[str] = []
        """Keys that could not be read."""
        self.written_at = 0.0
        """When the ledger that was loaded was last written, at the latest."""
        self._staged: Tables = defaultdict(dict)
        self._changed: dict[tuple[str, str], bool] | None = {}
        """Rows that differ from the shards, and whether those have them. None when all must be rewritten."""
        self._tenure = Tenure(state)
        self._resumed: _Copy | None = None
        """Until the first write, which takes the ledger over."""
        self._base = _Base(FORMAT, 0.0, {}, {}, 0, {})
        self._own_journal: dict[str, int] = {}
        self._next_entry = self._compactions = 0
        self._flushing = asyncio.Lock()
        self._grown = asyncio.Event()

    def put(self, table: str, key: str, value: Any) -> None:
        """Takes effect at once, and is durable after `flush`, with all else put since. None removes."""
        self._staged[table][key] = value
        self._note_change(table, key, value)
        if value is None:
            self.tables[table].pop(key, None)
        else:
            self.tables[table][key] = value

    @property
    def has_changes(self) -> bool:
        return bool(self._staged)

    @asynccontextmanager
    async def together(self) -> AsyncIterator[None]:
        """What is put inside is written all at once, however many turns of the loop it takes."""
        await self._flushing.acquire()
        yield
        # Not after an error. That ends the activation, and half of the rows must not be written meanwhile.
        self._flushing.release()

    async def open(self) -> None:
        """Take the ledger over, and load it."""
        await self._tenure.read_head()
        newest = await self._tenure.claim()
        await self._tenure.win(newest)
        await self._load(newest)
        await self._begin()

    async def resume(self) -> bool:
        """Load the copy that was left at rest, and write nothing yet. If False, `open` a new `Ledger`."""
        await self._tenure.read_head()
        await (scratch := MemoryState()).set("copy", self._tenure.head.get("copy"))
        try:
            document = await documents.read(scratch, "copy")
        except documents.Damaged:
            return False
        if document is None:
            return False
        copy = msgspec.convert(next(frames := document[0]), _Copy)
        if await self._has_next_entry(copy):
            return False
        base = msgspec.structs.replace(
            copy.base, journal=copy.base.journal | copy.own_journal, journal_from=0
        )
        if copy.has_rows:
            self._base, self._changed = base, None
            await self._apply_frames(frames, is_change=False)
        else:
            await self._load_documents(base)
        self._resumed = copy
        return not self.damaged

    async def check_resumed(self) -> None:
        """Raises `Outdated` if another activation has written since the copy was made."""
        if copy := self._resumed:
            is_latest = await self._is_latest(copy, await Tenure(self._state).find())
            if not is_latest and self._resumed and not self._tenure.number:
                raise Outdated

    async def peek(self) -> None:
        """Load the tables without taking the ledger over. Nothing may be flushed afterwards."""
        await self._load(await self._tenure.find())

    async def flush(self) -> None:
        """Raises `Superseded` unless every later activation is sure to see what has been put."""
        async with self._flushing:
            if not self._staged:
                return
            await self._take_over()
            staged, self._staged = self._staged, defaultdict(dict)
            key = f"ledger/{self._tenure.number}/journal/{self._next_entry}"
            self._next_entry += 1
            self._own_journal[key] = await documents.write(self._state, key, _frames(staged))
            await self._tenure.check()
            self._grown.set()

    async def keep_compact(self) -> None:
        """Compact once the journal is as long as the shards, so that a change costs the same at any size."""
        while await self._grown.wait():
            self._grown.clear()
            await self._tenure.sweep()
            journal = self._base.journal | self._own_journal
            unmerged = sum(parts for key, parts in journal.items() if "/journal/" in key)
            # Events on their way will soon be gone, and copying them would slow their sending.
            passing = len(self.tables["outbox"]) // _FRAME_EVENTS
            too_long = unmerged > max(_LEAST_JOURNAL, sum(self._base.shards.values()), passing)
            if too_long or len(journal) > _MOST_JOURNAL or self._base.obsolete:
                await self.compact()
            with suppress(TimeoutError):
                async with asyncio.timeout(_RESTS_AFTER):
                    await self._grown.wait()
            # Many unwritten rows are a baseline under way. In pieces, it would be compacted again and again.
            if not self._grown.is_set() and sum(map(len, self._staged.values())) < _FRAME_ROWS:
                await self.rest()

    async def rest(self) -> None:
        """Leave a copy in the head, for `resume`. Only the rows of a small ledger fit in it."""
        await self.flush()
        if self._staged or self._flushing.locked() or self.tables["outbox"]:
            return
        is_small = sum(map(len, self.tables.values())) <= _MOST_COPIED
        tables = {name: rows.copy() for name, rows in self.tables.items() if is_small}
        copy = _Copy(self._tenure.number, self._base, dict(self._own_journal), self._next_entry, is_small)
        self._grown.clear()
        if await documents.write(scratch := MemoryState(), "copy", chain([copy], _row_frames(tables))) > 1:
            copy.has_rows = False
            await documents.write(scratch, "copy", [copy])
        await self._tenure.announce(await scratch.get("copy"))

    async def compact(self) -> None:
        """Merge the journal into a copy of the changed rows, or with many changes into new shards."""
        rewrites = False
        async with self._flushing:
            await self._take_over()
            if (tables := self._few_changes()) is None:
                tables = {name: rows.copy() for name, rows in self.tables.items()}
                self._changed, rewrites = {}, True
            journal_from, replaced = self._next_entry, self._base.journal | self._own_journal
            saved_at = time.time()
        if not rewrites:
            # Held twice: were the merged copy damaged, the shards would bring back old event numbers.
            self._staged["meta"].update(self.tables["meta"])
            await self.flush()
        self._compactions += 1
        total = sum(-(-len(rows) // _frame_rows(name, rows)) for name, rows in tables.items())
        prefix = f"ledger/{self._tenure.number}/shard/{self._compactions}"
        keys = [f"{prefix}-{n}" for n in range(-(-total // _SHARD_FRAMES))]
        if self._tenure.head["copy"]:
            await self._tenure.announce()  # The entry that shows it to be outdated is about to go.
        # Announced first, so that after a crash the next activation clears them away.
        obsolete = self._base.obsolete
        self._base.obsolete = obsolete | dict.fromkeys(keys)
        await self._save_base()
        rows = _row_frames(tables)
        written = {key: await documents.write(self._state, key, islice(rows, _SHARD_FRAMES)) for key in keys}
        del tables, rows
        shards, journal, dropped = (
            (written, {}, self._base.shards) if rewrites else (self._base.shards, written, {})
        )
        self._base = _Base(
            FORMAT, saved_at, shards, journal, journal_from, {**obsolete, **dropped, **replaced}
        )
        self._own_journal = {key: parts for key, parts in self._own_journal.items() if key not in replaced}
        await self._save_base()
        for key, parts in self._base.obsolete.items():
            await documents.delete(self._state, key, parts)
        self._base.obsolete = {}
        await self._save_base()

    def _note_change(self, table: str, key: str, value: Any) -> None:
        """Call before the change."""
        if self._changed is not None:
            is_in_shards = self._changed.setdefault((table, key), key in self.tables[table])
            if value is None and not is_in_shards:
                del self._changed[table, key]
            elif len(self._changed) > _MOST_MERGED:
                self._changed = None

    def _few_changes(self) -> Tables | None:
        if self._changed is None or 10 * len(self._changed) >= sum(map(len, self.tables.values())):
            return None
        changes: Tables = defaultdict(dict)
        for table, key in self._changed:
            changes[table][key] = self.tables[table].get(key)
        return changes

    async def _take_over(self) -> None:
        if copy := self._resumed:
            if not await self._is_latest(copy, newest := await self._tenure.claim()):
                raise Outdated
            await self._tenure.win(newest)
            await self._begin()
            self._resumed = None

    async def _is_latest(self, copy: _Copy, newest: Newest) -> bool:
        is_same = (newest.number, newest.base) == (copy.number, msgspec.to_builtins(copy.base))
        return is_same and not await self._has_next_entry(copy)

    async def _has_next_entry(self, copy: _Copy) -> bool:
        return await self._state.get(f"ledger/{copy.number}/journal/{copy.next_entry}") is not None

    async def _begin(self) -> None:
        await self._save_base()
        await self._tenure.announce()
        self._grown.set()

    async def _save_base(self) -> None:
        await self._tenure.save_base(msgspec.to_builtins(self._base))

    async def _load(self, newest: Newest) -> None:
        if not newest.number:
            return
        refuse_newer(newest.base)
        try:
            base = msgspec.convert(newest.base, _Base)
        except msgspec.ValidationError:
            self._note_damage(base_key(newest.number))
            return
        await self._load_documents(base)
        await self._load_open_journal(newest.number, base.journal_from)

    async def _load_documents(self, base: _Base) -> None:
        self._base = _Base(FORMAT, base.saved_at, {}, {}, 0, base.obsolete)
        for shard in base.shards:
            if not await self._apply(shard, self._base.shards):
                self._note_damage(shard)
        self.written_at = base.saved_at
        for entry in base.journal:
            if not await self._apply(entry, self._base.journal):
                self._note_damage(entry)

    async def _load_open_journal(self, number: int, position: int) -> None:
        prefix = f"ledger/{number}/journal"
        while True:
            applied = await self._apply(entry := f"{prefix}/{position}", self._base.journal)
            if applied is None and await self._state.get(f"{prefix}/{position + 1}") is None:
                return
            if not applied:
                self._note_damage(entry)
            position += 1

    async def _apply(self, key: str, applied: dict[str, int]) -> bool | None:
        """False for a damaged document, None for a missing one."""
        try:
            document = await documents.read(self._state, key)
        except documents.Damaged:
            return False
        if document is None:
            return None
        frames, applied[key] = document
        await self._apply_frames(frames, is_change=applied is self._base.journal)
        return True

    async def _apply_frames(self, frames: Iterable[Any], *, is_change: bool) -> None:
        for name, keys, values in frames:
            if name is None:  # A journal entry starts with its time.
                self.written_at = values
                continue
            rows = self.tables[name]
            for raw, value in zip(keys, values, strict=True):
                row = raw.decode("utf-8", "surrogatepass")
                if is_change:
                    self._note_change(name, row, value)
                if value is None:
                    rows.pop(row, None)
                else:
                    rows[row] = value
            await asyncio.sleep(0)

    def _note_damage(self, key: str) -> None:
        self.damaged.append(key)
        self.written_at, self._changed = time.time(), None
        # It stays in the base until the next compaction, so that a crash cannot hide the damage.
        (self._base.shards if "/shard/" in key else self._base.journal)[key] = 1


def _frame_rows(table: str, rows: Mapping[str, Any]) -> int:
    """A frame is encoded in one turn of the loop, and each row of the outbox is a whole batch of files."""
    if table != "outbox":
        return _FRAME_ROWS
    most_files = max((len(event["files"]) for event in rows.values() if event), default=0)
    return min(_FRAME_EVENTS, 1 + _FRAME_ROWS // (1 + most_files))


def _row_frames(tables: Mapping[str, Mapping[str, Any]]) -> Iterator[Any]:
    for name, rows in tables.items():
        keys, values, size = iter(rows), iter(rows.values()), _frame_rows(name, rows)
        while batch := [key.encode("utf-8", "surrogatepass") for key in islice(keys, size)]:
            yield name, batch, list(islice(values, len(batch)))


def _frames(changes: Tables) -> Iterable[Any]:
    yield None, None, time.time()
    yield from _row_frames(changes)
