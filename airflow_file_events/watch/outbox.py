"""Numbered events on their way to Airflow: written to the ledger first, and kept there until stored."""

from __future__ import annotations

import asyncio
import math
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from airflow_file_events.engine.clock import Alarm
from airflow_file_events.model.names import printable
from airflow_file_events.model.packing import count_files
from airflow_file_events.model.records import FileRecord, exact_path
from airflow_file_events.watch.ledger import Ledger
from airflow_file_events.watch.rows import Meta

Payload = dict[str, Any]

MOST_EVENTS = 2000
_MOST_FILES = 30_000
# Airflow stores about 200 events a second, on the thread that also serves every trigger's state, and loses
# up to a second between two portions. Larger ones would hold that thread too long, and smaller leave it idle.
_MOST_UNCONFIRMED = 1400
_FILES_PER_SECOND = 10_000
_FLUSH_GAP = 0.1
# Airflow also confirms events that it threw away because the watcher was being removed. In that case it
# cancels us within a second or two, and they are still in the ledger for the next activation.
_TRUST_AFTER = 5.0


class Outbox:
    def __init__(self, ledger: Ledger, on_progress: Callable[[], None]) -> None:
        self._ledger, self._on_progress = ledger, on_progress
        self._events: dict[str, Payload] = ledger.tables["outbox"]
        self._meta = meta = Meta(ledger)
        self.ledger_id = meta.id = meta.id or uuid.uuid4().hex[:12]
        self._repeats = set(map(int, self._events))
        self.last: int = max([meta.sequence, *self._repeats])
        self._unwritten = sorted(self._repeats)
        self._unsent: deque[int] = deque()
        self._sent: set[int] = set()
        self._confirmed: deque[tuple[float, int]] = deque()
        self._paths = Counter(exact_path(file) for event in self._events.values() for file in event["files"])
        self._files = sum(map(count_files, self._events.values()))
        self._allowance, self._allowance_until = 0, 0.0
        self._to_write, self._to_send = Alarm(), Alarm()

    @property
    def in_flight(self) -> int:
        return len(self._unwritten) + len(self._unsent) + len(self._sent)

    @property
    def has_unwritten(self) -> bool:
        return bool(self._unwritten)

    @property
    def last_with_files(self) -> int:
        return self.last if (number := self._meta.empty_after) is None else number

    @property
    def has_room(self) -> bool:
        return self.in_flight < MOST_EVENTS and self._files < _MOST_FILES

    def holds(self, path: str) -> bool:
        return path in self._paths

    def add(
        self, files: list[FileRecord], batch_size: int, packed: Payload | None = None, **notes: Any
    ) -> int:
        """An event with no files is a reminder: it starts a run that collects what was missed.

        `packed` is what `pack` made of the files.
        """
        self._meta.empty_after = None if files else self.last_with_files
        self.skip_numbers(1)
        payload: Payload = {
            "summary": _summary(files),
            **(packed or {"files": files}),
            "ledger": self.ledger_id,
            "sequence": self.last,
            "batch_size": batch_size,
            **notes,
        }
        self._ledger.put("outbox", str(self.last), payload)
        self._unwritten.append(self.last)
        self._paths.update(map(exact_path, payload["files"]))
        self._files += len(files)
        self.write_soon()
        return self.last

    def skip_numbers(self, count: int) -> None:
        self.last += count
        self._meta.sequence = self.last

    def write_soon(self) -> None:
        self._to_write.ring()

    def discard_through(self, sequence: int) -> None:
        """Do not send these: a task has had them, or someone chose to skip them."""
        for number in (*self._unwritten, *self._unsent):
            if number <= sequence:
                self._release(number)
                self._ledger.put("outbox", str(number), None)
        self._unwritten = [number for number in self._unwritten if number > sequence]
        self._unsent = deque(number for number in self._unsent if number > sequence)

    def confirm(self, payloads: Iterable[Payload]) -> None:
        """Airflow has stored these. After damage, an event can bear another ledger id than ours."""
        for payload in payloads:
            number = payload["sequence"]
            if number in self._sent and self._events[str(number)]["ledger"] == payload["ledger"]:
                self._sent.remove(number)
                self._release(number)
                self._confirmed.append((time.monotonic() + _TRUST_AFTER, number))
        self._to_write.ring()
        self._to_send.ring()
        self._on_progress()

    async def keep_writing(self) -> None:
        while True:
            while self._confirmed and self._confirmed[0][0] <= time.monotonic():
                self._ledger.put("outbox", str(self._confirmed.popleft()[1]), None)
            if self._ledger.has_changes or self._unwritten:
                written = self._unwritten[-1] if self._unwritten else 0
                await self._ledger.flush()
                self._unsent.extend(number for number in self._unwritten if number <= written)
                self._unwritten = [number for number in self._unwritten if number > written]
                self._to_send.ring()
                # While written events still wait their turn, more writes would only take Airflow's time.
                await asyncio.sleep(max(_FLUSH_GAP, len(self._unsent) / (2 * _MOST_UNCONFIRMED)))
            await self._to_write.sleep(self._confirmed[0][0] + 1 if self._confirmed else math.inf)

    async def next_portion(self) -> Sequence[Payload]:
        while True:
            if time.monotonic() >= self._allowance_until:
                self._allowance, self._allowance_until = _FILES_PER_SECOND, time.monotonic() + 1
            portion = []
            while self._unsent and self._allowance > 0 and len(self._sent) < _MOST_UNCONFIRMED:
                number = self._unsent.popleft()
                self._sent.add(number)
                payload = self._events[str(number)]
                portion.append({**payload, "repeat": True} if number in self._repeats else payload)
                self._allowance -= count_files(payload)
            if portion:
                return portion
            await self._to_send.sleep(self._allowance_until if self._unsent else math.inf)

    def _release(self, number: int) -> None:
        payload = self._events[str(number)]
        for path in map(exact_path, payload["files"]):
            self._paths[path] -= 1
            if not self._paths[path]:
                del self._paths[path]
        self._files -= count_files(payload)
        self._repeats.discard(number)


def _summary(files: list[FileRecord]) -> str:
    if not files:
        return "reminder to collect files that started no run"
    if "group" in files[0]:
        more = " and others" * (files[-1].get("group") != files[0]["group"])
        return f"{files[0]['event']} {printable(files[0]['group'])}{more}, {len(files):,} files"
    first = f"{files[0]['event']} {printable(files[0]['relative_path'])}"
    return first if len(files) == 1 else f"{first} and {len(files) - 1:,} more"
