"""A renamed file is one file, whatever happens while its new name settles."""

import os
from asyncio import sleep

import pytest
from msgspec.structs import replace

from airflow_file_events.testing.folders import fresh_folder
from dev.harness.every_store import watching
from dev.harness.simulation import simulate

OTHERS = [f"other{number}" for number in range(12)]


async def renamed(world, **keywords):
    world.identities |= {"/in/old": "one", "/in/new": "one"}
    world.write("old", *OTHERS)
    triggerer = world.start(stable_for=10, poke_interval=5, **keywords)
    await sleep(60)
    world.disk["/in/new"] = replace(world.disk.pop("/in/old"), path="/in/new")
    return triggerer


@pytest.mark.parametrize("events", ["created", "created, deleted, renamed"])
@pytest.mark.parametrize("fault", ["missing", "empty", "bare", "inspection"])
@pytest.mark.parametrize("after", [6, 9, 12])
@pytest.mark.parametrize("restarts", [False, True])
def test_through_an_outage(events, fault, after, restarts):
    async def scenario(world):
        triggerer = await renamed(world, events=events)
        await sleep(after)
        world.disk_fault, world.device = fault, 1 + (fault == "bare")
        await sleep(30)
        if restarts:
            await triggerer.kill()
            world.start(stable_for=10, poke_interval=5, events=events)
        await sleep(60)
        world.disk_fault, world.device = None, 1
        await sleep(90)
        assert world.happened()[13:] == [("renamed", "new")] * ("renamed" in events)

    simulate(scenario)


@pytest.mark.parametrize("after", [6, 9])
def test_one_that_is_removed_before_it_has_settled_is_deleted(after):
    async def scenario(world):
        await renamed(world, events="created, deleted, renamed")
        await sleep(after)
        world.remove("new")
        await sleep(15)
        assert world.happened()[13:] == [("deleted", "old")]

    simulate(scenario)


@pytest.mark.slow
async def test_on_a_disk_whose_folder_is_away_meanwhile(local_server):
    async with fresh_folder(local_server) as folder, watching(folder, events="created, renamed") as watcher:
        folder.put("old")
        await watcher.sees("created", "old")
        inside = os.open(folder.address, os.O_RDONLY)
        local_server.stop()
        try:
            os.rename("old", "new", src_dir_fd=inside, dst_dir_fd=inside)
            await sleep(2)  # Longer than the old name waits for a new one.
        finally:
            local_server.start()
            os.close(inside)
        await watcher.sees("renamed", "new")
    assert len(watcher.events) == 2
