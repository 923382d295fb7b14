"""A wait for many files leaves the triggerer's loop to others."""

import threading
from collections import Counter

import pytest

from airflow_file_events import event_files
from airflow_file_events.engine import subscription
from airflow_file_events.engine.candidates import Candidate
from airflow_file_events.engine.mount_guard import Listing
from airflow_file_events.engine.tracker import Tracker
from airflow_file_events.model.files import Inspection, Traits
from airflow_file_events.model.records import MAP_LIMIT
from airflow_file_events.selection.selection import Selection
from airflow_file_events.wait.group_rules import GroupWait
from airflow_file_events.wait.memory import WaitMemory
from airflow_file_events.wait.plan import WaitPlan
from airflow_file_events.wait.rules import Wait
from tests.engine.test_tracker import START, at, file
from tests.wait.test_local_wait import start, wait

MANY = MAP_LIMIT + 1


@pytest.fixture
def calls(monkeypatch):
    """Of what is done for each file: by its name, and whether the loop's thread did it."""
    counts = Counter()
    for owner, name in ((Candidate, "save"), (Tracker, "order")):

        def counted(*arguments, name=name, real=getattr(owner, name)):  # noqa: B008
            counts[name, threading.current_thread() is threading.main_thread()] += 1
            return real(*arguments)

        monkeypatch.setattr(owner, name, counted)
    return counts


@pytest.fixture
def folder(tmp_path):
    for number in range(MANY):
        (tmp_path / f"{number}.csv").write_text("1")
    return f"{tmp_path}/"


async def test_many_files_are_ordered_once_on_a_thread_and_no_clock_is_saved(folder, calls):
    payload = await wait(folder, map_limit=MANY, order_by="name")
    assert (len(event_files(payload)), payload["memory"]["candidates"]) == (MANY, {})
    assert calls == {("order", False): MANY}


async def test_many_clocks_are_saved_on_a_thread(folder, calls):
    payload = await wait(folder, map_limit=MANY, done_file="_SUCCESS", pause_at="2000-01-01T00:00:00+00:00")
    assert len(payload["memory"]["candidates"]) == MANY
    assert calls == {("save", False): MANY}


def listed(rules, names, **keywords):
    plan = WaitPlan.parse({"path": "/in", "stable_for": 0, **keywords}, map_limit=50_000)
    found = rules(plan, Selection(plan.criteria, Traits(), "/in"), WaitMemory())
    found.saw(list(map(file, names)), at(0), None)
    found.first_listing_ended(Listing(START, len(names), device=1), at(0))
    for each in found.tracker.to_inspect(len(names)):
        found.tracker.inspected(each, Inspection(each), at(0))
    return found


def test_a_snapshot_is_of_its_own_moment():
    found = listed(Wait, ["a", "b"])
    before, later = found.snapshot(at(1), START)(), found.snapshot(at(1), START)
    found.saw([file("a", size=2), file("c")], at(2), START)
    found.tracker.lost(["/in/b"], at(2))
    assert later() == before != found.snapshot(at(1), START)()


def test_a_waiting_sensor_matches_each_name_against_its_patterns_once(monkeypatch):
    found = listed(Wait, [f"POS_{n}" for n in range(11_000)], include="POS_*, FX_*", require_each=True)
    monkeypatch.setattr(type(found.selection.matcher), "patterns_matching", None)
    assert found.decide(at(1), START, None) is None
    assert found.missing() == ["FX_*"]


def test_a_large_group_is_ranked_over_several_turns():
    names = [f"large_{seq}" for seq in (*range(50, 100), *range(1, 50))] + ["small_2", "small_3"]
    keywords = {"name_pattern": "{lot}_{seq:d}", "group_by": "lot", "order_by": "seq", "min_files": 2}
    tracker, ranked = listed(GroupWait, names, **keywords).tracker, []
    groups, order = tracker.groups, tracker.groups._order
    groups._order = lambda *arguments: ranked.append(arguments) or order(*arguments)
    while groups.is_waiting:
        ranked.clear()
        groups.advance(at(1), 10)
        assert 0 < len(ranked) <= 10
    assert [group.name for group in tracker.whole_groups(2)] == ["lot=large", "lot=small"]
    tracker.lost(["/in/large_1", "/in/large_2", "/in/large_3"], at(2))
    groups.advance(at(2), 10)
    tracker.saw([file("large_99", size=0)], at(2), START)  # While the group is half ranked.
    groups.advance(at(2), 1000)
    assert [group.name for group in tracker.whole_groups(2)] == ["lot=small"]


@pytest.mark.parametrize(("most", "taken"), [(None, 20), (2, 1)])
def test_a_wait_that_is_behind_passes_over_no_whole_group(most, taken):
    keywords = {"name_pattern": "{day:d}_*", "group_by": "day", "order_by": "day", "min_files": 2}
    names = [f"{day}_{part}" for day in range(20) for part in "ab"]
    found = listed(GroupWait, names, max_files=most, **keywords)
    while not (outcome := found.decide(at(1), START, None)):
        found.tracker.advance(at(1), 4)
    assert [each["fields"]["day"] for each in outcome.described().files[::2]] == list(range(taken))


async def test_a_wait_that_is_behind_takes_a_marked_folders_first_files(tmp_path, monkeypatch):
    monkeypatch.setattr(subscription, "_LONGEST_BEHIND", 0)
    waiting = await start(f"{tmp_path}/", done_file="_SUCCESS", stable_for=0.5, max_files=2, order_by="name")
    for number in range(1200):
        (tmp_path / f"{number:04}").write_text("1")
    (tmp_path / "_SUCCESS").touch()
    assert [each["name"] for each in event_files(await waiting)] == ["0000", "0001"]
