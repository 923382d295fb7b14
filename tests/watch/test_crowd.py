"""Many watchers in one triggerer share their sign of life and their look for mail."""

import json
import time
from asyncio import create_task, sleep
from types import SimpleNamespace

from airflow_file_events import FiringSchedule
from airflow_file_events.state.store import TriggererState
from airflow_file_events.watch import commands
from airflow_file_events.watch.crowd import MAIL, PULSE, tag
from dev.harness import simulation
from dev.harness.simulated_dags import Access
from dev.harness.simulation import simulate
from tests.watch.test_requests import ask, status


async def start_crowd(world, count):
    """The watcher "w" comes last. Returns the others."""
    names = [f"other{number}" for number in range(count - 1)]
    assets = [world.assets.get(name) or world.add_asset(name, f"/{name}/") for name in names]
    others = [world.start(asset=asset.name, poke_interval=60) for asset in assets]
    world.start()
    await sleep(70)
    return others


def pulse(world, lender="other0"):
    return json.loads(world.assets[lender].state.values[PULSE])["watchers"]


def test_idle_watchers_make_few_calls_and_still_answer_at_once():
    async def scenario(world):
        dag = world.add_dag()
        world.write("a")
        await start_crowd(world, 100)
        world.calls.clear()
        await sleep(600)
        assert world.calls.total() / 600 < 2.5
        assert [state for state, _ in pulse(world).values()] == ["watching"] * 100

        for stamp in (1, 2):
            await ask(world.state, "replay", "a")
            await world.assets["other0"].state.set(MAIL, {commands.KEY: {tag("w"): stamp}})
            await sleep(10)
            assert dag.received == {"a": 1 + stamp}
            await sleep(30)
        await ask(world.state, "replay", "a")  # Nobody tells of this one.
        await sleep(500)
        assert dag.received == {"a": 4}

        world.disk_fault = "missing"
        await sleep(10)
        assert status(world)["state"] == "failing"

    simulate(scenario)


def test_a_paused_dag_is_caught_up_in_a_crowd():
    async def scenario(world):
        dag = world.add_dag(paused=True)
        await start_crowd(world, 30)
        world.write("a")
        await sleep(100)
        dag.paused = False
        await sleep(60)
        assert dag.received == {"a": 1}

    simulate(scenario)


def test_the_pulse_leaves_out_a_watcher_that_has_ended_and_outlives_its_lender():
    async def scenario(world):
        others = await start_crowd(world, 30)
        await others[0].kill()
        await sleep(5)
        assert pulse(world, "other1").keys() == {tag(name) for name in world.assets} - {tag("other0")}

    simulate(scenario)


def in_line(*arguments):
    access = Access(*arguments)
    return TriggererState(SimpleNamespace(aget=access.get, aset=access.set, adelete=access.delete))


def test_after_a_restart_a_replay_goes_ahead_of_the_other_watchers(monkeypatch):
    async def scenario(world):
        world.add_dag()
        await start_crowd(world, 400)
        for triggerer in world._triggerers:
            await triggerer.kill()
        world.write("a")  # Its watcher then asks for receipts, which is housekeeping.
        starting = create_task(start_crowd(world, 400))
        await sleep(7)
        await ask(world.state, "replay", "a")
        await world.assets["other0"].state.set(MAIL, {commands.KEY: {tag("w"): 1}})
        began = time.time()
        await starting
        assert world.events[-1][1]["replay"]
        assert world.events[-1][0] - began < 5  # On the simulated clock. The others' starts take 18 s.

    monkeypatch.setattr(simulation, "Access", in_line)
    simulate(scenario)


def test_after_a_restart_a_waiting_file_goes_ahead_of_the_other_watchers(monkeypatch):
    async def scenario(world):
        await start_crowd(world, 200)
        for triggerer in world._triggerers:
            await triggerer.kill()
        world.write("a")
        world.calls.clear()
        began = time.time()
        await start_crowd(world, 200)
        assert world.events[0][0] - began < 4  # On the simulated clock. The others' starts take 9 s.
        assert [state for state, _ in pulse(world).values()] == ["watching"] * 200

    monkeypatch.setattr(simulation, "Access", in_line)
    simulate(scenario)


def test_firings_that_get_ready_early_list_on_time(monkeypatch):
    async def inline(function, *arguments):
        return function(*arguments)

    monkeypatch.setattr("asyncio.to_thread", inline)  # The clock would jump past any thread.

    async def scenario(world):
        often = FiringSchedule("*/5 * * * *", timezone="UTC").serialize()
        for name in map(str, range(30)):
            world.start(asset=world.add_asset(name, f"/{name}/").name, schedule=often)
        world.start(schedule=often, stable_for=0)
        for name in "ab":
            due = time.time() // 300 * 300 + 300
            await sleep(due - 0.5 - time.time())
            world.write(name)
            await sleep(3)
            assert world.happened()[-1] == ("created", name)
            assert world.events[-1][0] > due
        await sleep(10)
        assert status(world)["state"] == "outside_schedule"

    simulate(scenario)
