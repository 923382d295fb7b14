"""The ledger by itself, large enough that compactions merge the journal instead of rewriting the shards."""

import asyncio
import random
import time
from contextlib import suppress

import pytest

from airflow_file_events.state.store import MemoryState
from airflow_file_events.watch.ledger import Ledger
from dev.harness.simulation import simulate


class Crash(Exception):
    pass


class CrashingState(MemoryState):
    writes_left = -1
    written = 0

    async def set(self, key, value):
        self._count()
        await super().set(key, value)
        self.written += len(self.values[key])

    async def delete(self, key):
        self._count()
        await super().delete(key)

    def _count(self):
        self.writes_left -= 1
        if self.writes_left == 0:
            raise Crash


async def opened(state, rows=0):
    ledger = Ledger(state)
    await ledger.open()
    for number in range(rows):
        ledger.put("files", str(number), random.Random(number).randbytes(8))
    if rows:
        await ledger.flush()
        await ledger.compact()
    return ledger


@pytest.mark.parametrize("seed", range(20))
async def test_what_was_flushed_survives_a_crash_in_any_compaction(seed):
    chance, state = random.Random(seed), CrashingState()
    ledger = await opened(state, 300)
    for _ in range(15):
        state.writes_left = chance.randint(1, 40)
        with suppress(Crash):
            while True:
                durable = dict(ledger.tables["files"])
                for _ in range(chance.randint(1, 3)):
                    ledger.put("files", str(chance.randrange(330)), chance.choice([None, chance.random()]))
                if chance.random() < 0.3:
                    await ledger.compact()  # With changes that are not flushed yet.
                await ledger.flush()
        latest, state.writes_left = ledger.tables["files"], -1
        ledger = await opened(state)
        assert not ledger.damaged
        assert ledger.tables["files"] in (durable, latest)
    await ledger.compact()
    assert sum("/shard/" in key for key in state.values) <= 2


async def test_recording_a_file_writes_as_much_in_a_large_ledger_as_in_a_small_one():
    async def cost(rows):
        state = CrashingState()
        ledger = await opened(state, rows)
        compacting, state.written = asyncio.create_task(ledger.keep_compact()), 0
        for number in range(100):
            ledger.put("files", f"new {number}", b"mark")
            await ledger.flush()
            await asyncio.sleep(0.001)
        compacting.cancel()
        return state.written

    assert await cost(20_000) < 1.5 * await cost(2000)


async def test_damage_to_merged_changes_brings_back_no_old_event_number():
    state = CrashingState()
    ledger = await opened(state, 300)
    shards = set(state.values)
    ledger.put("meta", "sequence", 9000)
    await ledger.flush()
    await ledger.compact()
    (merged,) = [key for key in state.values.keys() - shards if "/shard/" in key]
    state.values[merged], last_write = '"junk"', time.time()
    ledger = await opened(state)
    assert (ledger.damaged, ledger.tables["meta"]) == ([merged], {"sequence": 9000})
    assert ledger.written_at <= last_write


def test_a_slow_baseline_is_written_once():
    async def scenario(_):
        ledger = await opened(state := CrashingState())
        compacting, state.written = asyncio.create_task(ledger.keep_compact()), 0
        for number in range(20_000):
            ledger.put("files", str(number), b"mark")
            if number % 2000 == 1999:
                await asyncio.sleep(5)
        assert not state.written
        await ledger.flush()
        compacting.cancel()
        assert len((await opened(state)).tables["files"]) == 20_000

    simulate(scenario)


@pytest.mark.parametrize("files", [0, 1, 300, 1000])
@pytest.mark.parametrize("compacts", [False, True])
async def test_events_of_any_size_are_all_loaded(files, compacts):
    ledger = await opened(state := MemoryState())
    events = {str(number): {"files": [number] * files} for number in range(45)}
    for key, event in (events | {"gone": None}).items():
        ledger.put("outbox", key, event)
    await ledger.flush()
    if compacts:
        await ledger.compact()
    assert (await opened(state)).tables["outbox"] == events
