"""What a read on a disk costs."""

import pytest

from airflow_file_events.model.location import parse_location
from airflow_file_events.stores.local.store import LocalStore


@pytest.mark.parametrize(("size", "turns"), [(0, 1), (1, 1), (65_536, 1), (65_537, 4)])
async def test_a_small_file_takes_one_turn_of_a_thread(tmp_path, monkeypatch, size, turns):
    (path := tmp_path / "a").write_bytes(content := b"x" * size)
    store, calls, run = LocalStore(parse_location(path)), [], LocalStore._run
    monkeypatch.setattr(LocalStore, "_run", lambda *given: calls.append(given) or run(*given))
    chunks = [chunk async for chunk in store.read(str(path))]
    await store.close()
    assert (chunks, len(calls)) == ([content] * bool(size), turns)
