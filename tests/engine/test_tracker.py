"""The tracker and the sensor's rules, on an imaginary store with an imaginary clock."""

import json
import math

from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_file_events.engine.mount_guard import Listing
from airflow_file_events.engine.tracked import Memory, Moment
from airflow_file_events.engine.tracker import Tracker
from airflow_file_events.model.files import FileInfo, Inspection, Traits
from airflow_file_events.schedule.window import Window
from airflow_file_events.selection.criteria import Criteria
from airflow_file_events.selection.selection import Selection
from airflow_file_events.wait.memory import WaitMemory
from airflow_file_events.wait.plan import Ending, WaitPlan
from airflow_file_events.wait.rules import Wait

START = 1_000_000.0


def at(seconds):
    return Moment(START + seconds, seconds)


def file(name, size=1, modified=-9999):
    return FileInfo(f"/in/{name}", size, START + modified)


def settle(tracker, disk, now):
    tracker.advance(now)
    while asked := tracker.to_inspect(10):
        for one in asked:
            tracker.inspected(one, Inspection(disk[one.path]) if one.path in disk else None, now)


def tracker_for(memory=None, **keywords):
    tracker = Tracker(Selection(Criteria.parse({"path": "/in", **keywords}), Traits(), "/in"), memory)
    tracker.listed(Listing(START, 1, device=1), at(0))
    return tracker


steps = st.lists(
    st.tuples(
        st.sampled_from(["write", "empty", "remove", "mark", "unmark", "wait"]),
        st.sampled_from("abc"),
        st.integers(0, 4),
    ),
    max_size=30,
)


@settings(max_examples=300)
@given(steps, st.integers(0, 5), st.booleans())
def test_the_tracker_agrees_with_a_plain_model(script, stable_for, with_marker):
    tracker = tracker_for(stable_for=stable_for, done_file="{name}.ok" if with_marker else None)
    disk, changed_at, clock = {}, {}, 0
    for count, (action, name, pause) in enumerate(script, 1):
        clock += pause
        path = f"/in/{name}{'.ok' if action.endswith('mark') else ''}"
        if action in ("write", "empty", "mark"):
            disk[path] = FileInfo(path, 0 if action == "empty" else count, START + count)
            changed_at[path] = clock
            tracker.saw([disk[path]], at(clock), START + clock)
        elif action != "wait" and disk.pop(path, None):
            tracker.lost([path], at(clock))
        settle(tracker, disk, at(clock))

        data = {path: found for path, found in disk.items() if not (with_marker and path.endswith(".ok"))}
        ready = {
            path
            for path, found in data.items()
            if found.size
            and clock - changed_at[path] >= stable_for
            and (
                not with_marker
                or (f"{path}.ok" in disk and disk[f"{path}.ok"].modified_at >= found.modified_at)
            )
        }
        assert set(tracker.ready) == ready
        assert {f"/in/{reason.name}" for reason in tracker.reasons(at(clock)).sample} == set(data)
        waits = [changed_at[path] + stable_for for path in data if changed_at[path] + stable_for > clock]
        assert tracker.next_due() == min(waits, default=math.inf)


def test_an_old_modification_time_proves_nothing_but_a_local_change_time_does():
    tracker = Tracker(tracker_for().selection)
    disk = {
        "/in/remote": file("remote"),
        "/in/mounted": FileInfo("/in/mounted", 1, START - 99, START - 99),
        "/in/local": FileInfo("/in/local", 1, START - 99, START - 99, local_clock=True),
    }
    tracker.saw(disk.values(), at(0), None)
    settle(tracker, disk, at(9.9))
    assert list(tracker.ready) == ["/in/local"]


def test_a_lost_close_holds_a_file_only_until_it_expires():
    tracker, disk = tracker_for(stable_for=0), {"/in/a": file("a")}
    tracker.listen({"/in/a": 300}, lambda _: False, lambda _: False)
    tracker.saw(disk.values(), at(0), START)
    settle(tracker, disk, at(299))
    assert tracker.reasons(at(299)).lines() == ["`a` is still open for writing, 1 byte"]
    settle(tracker, disk, at(305))
    assert list(tracker.ready) == ["/in/a"]


def test_a_change_that_only_the_last_look_finds_restarts_the_clock():
    tracker = tracker_for()
    tracker.saw([file("a")], at(0), START)
    settle(tracker, {"/in/a": file("a", 12_000_000)}, at(10))
    assert tracker.reasons(at(10)).lines() == ["`a` is still growing, 12 MB"]
    assert tracker.next_due() == 20


class Remembering(Memory):
    def __init__(self, count):
        self.paths = {f"/in/{number}" for number in range(count)}

    def remembers(self, path):
        return path in self.paths

    def knows(self, file):
        return file.path in self.paths

    def forget(self, path):
        self.paths.remove(path)


def vanish(count, device):
    memory = Remembering(count)
    tracker, listing = tracker_for(memory), Listing(START, 0, count, device)
    tracker.lost(list(memory.paths), at(0), listing)
    tracker.listed(listing, at(0))
    return memory, tracker


def test_an_emptied_inbox_is_believed_at_once_if_small_and_after_five_minutes_if_large():
    assert not vanish(10, device=1)[0].paths
    memory, tracker = vanish(11, device=1)
    tracker.saw([file("0")], at(100), START)
    tracker.advance(at(299))
    assert len(memory.paths) == 11
    tracker.advance(at(300))
    assert memory.paths == {"/in/0"}


def test_an_empty_folder_on_another_device_is_never_believed():
    memory, tracker = vanish(2, device=2)
    tracker.advance(at(1e6))
    assert len(memory.paths) == 2
    tracker.listed(Listing(START, 0, device=1), at(1e6))
    tracker.advance(at(1e6 + 300))
    assert not memory.paths


def run_sensor(arrivals, window=(-math.inf, math.inf), restart=lambda second: False, **keywords):
    """Polls each second. `arrivals` gives the files written at each; a restart keeps only saved memory."""
    plan = WaitPlan.parse(
        {"path": "/in", **keywords}, Window(START + window[0], START + window[1]), START + 200
    )
    disk, wait, saved = {}, None, None
    for second in range(201):
        now, changed = at(second), arrivals.get(second, [])
        disk |= {found.path: found for found in changed}
        if wait is None or restart(second):
            wait = Wait(plan, Selection(plan.criteria, Traits(), "/in"), WaitMemory(saved))
            wait.saw(list(disk.values()), now, None)
            wait.first_listing_ended(Listing(now.wall, len(disk)), now)
        else:
            wait.saw(changed, now, now.wall - 1)
        settle(wait.tracker, disk, now)
        if outcome := wait.decide(now, now.wall, lambda wait=wait, now=now: wait.tracker.reasons(now)):
            return second, outcome.ending, [record["name"] for record in outcome.files]
        saved = json.loads(json.dumps(wait.snapshot(now, now.wall)()))
    raise AssertionError("The wait outlived its deadline")


def test_three_parts_two_seconds_apart_are_one_delivery_but_a_stream_does_not_starve_it():
    assert run_sensor({0: [file("a")], 2: [file("b")], 4: [file("c")]}) == (
        14,
        Ending.ARRIVED,
        ["a", "b", "c"],
    )
    second, _, names = run_sensor({2 * n: [file(f"{n:03}")] for n in range(100)})
    assert (second, len(names)) == (20, 6)


def test_a_leftover_never_ends_the_wait():
    old = {0: [file("a.txt")]}
    assert run_sensor(old | {30: [file("z.txt")]}, (10, 60)) == (40, Ending.ARRIVED, ["z.txt"])
    assert run_sensor(old | {30: [file("a.txt", 2)]}, (10, 60)) == (40, Ending.ARRIVED, ["a.txt"])
    assert run_sensor(old, (10, 60)) == (60, Ending.OUTSIDE_WINDOW, [])
    assert run_sensor({}, (10, 60)) == (60, Ending.NO_MATCH, [])
    assert run_sensor(old, (10, 60), min_files=0) == (60, Ending.ARRIVED, [])


def test_the_start_is_inclusive_the_end_exclusive_and_a_late_run_finds_what_came_in_time():
    there = {0: [file("first", modified=-50), file("last", modified=-20), file("early", modified=-51)]}
    assert run_sensor(there, (-50, -20)) == (10, Ending.ARRIVED, ["first"])


def test_a_file_that_arrived_in_time_may_settle_after_the_close():
    growing = {second: [file("a", second, second)] for second in range(58, 70)}
    assert run_sensor(growing | {65: [file("late", modified=65)]}, (0, 60)) == (79, Ending.ARRIVED, ["a"])


def test_counts_and_quiet_time():
    files = {0: [file("b1"), file("b2")], 20: [file("a1")], 45: [file("a2")]}
    assert run_sensor(files, min_files=3)[::2] == (30, ["b1", "b2", "a1"])
    assert run_sensor(files, min_files=5)[:2] == (200, Ending.NO_MATCH)
    assert run_sensor(files, quiet_for=30, max_files=2, order_by="name")[::2] == (75, ["a1", "a2"])
    assert run_sensor(files, include="a*, b*", require_each=True, max_files=2)[::2] == (30, ["b1", "a1"])


writes = st.lists(
    st.tuples(st.integers(0, 70), st.sampled_from("abc"), st.integers(0, 3), st.booleans()), max_size=8
)


@given(writes, st.sets(st.integers(0, 90)) | st.just(range(201)), st.integers(0, 2), st.sampled_from([0, 15]))
def test_restarts_never_change_the_outcome(script, restarts, min_files, quiet_for):
    arrivals = {}
    for second, name, size, preserved in script:
        arrivals.setdefault(second, {})[name] = file(name, size, second - 5000 * preserved)
    arrivals = {second: list(files.values()) for second, files in arrivals.items()}
    keywords = {"window": (20, 50), "min_files": min_files, "quiet_for": quiet_for}
    assert run_sensor(arrivals, restart=restarts.__contains__, **keywords) == run_sensor(arrivals, **keywords)


def check_once(saved, second, files, device=1, skipped=None, created_at=None):
    """One check in reschedule mode, of a window from 10 to 60."""
    plan = WaitPlan.parse({"path": "/in", "stable_for": 0, "recursive": True}, Window(START + 10, START + 60))
    wait, now = Wait(plan, Selection(plan.criteria, Traits(), "/in"), WaitMemory(saved)), at(second)
    wait.saw(files, now, None)
    wait.first_listing_ended(Listing(now.wall, len(files), 0, device, skipped or {}), now)
    while asked := wait.tracker.to_inspect(10):
        wait.tracker.inspected(asked[0], Inspection(asked[0], created_at=created_at), now)
    return list(wait.tracker.ready), wait.snapshot(now, now.wall)()


def test_a_check_during_a_dropped_mount_or_a_partial_listing_forgets_no_leftover():
    leftover = [file("d/daily.csv")]
    _, first = check_once(None, 15, leftover)
    for fault, ready in (
        ({"device": 2}, []),
        ({"skipped": {"/in/d/": "denied"}}, []),
        ({}, ["/in/d/daily.csv"]),
    ):
        saved = first
        for second in (20, 25):
            _, saved = check_once(saved, second, [], **fault)
        assert check_once(saved, 30, leftover)[0] == ready


def test_a_file_begun_between_the_last_check_and_the_close_is_in_time():
    _, saved = check_once(None, 50, [])
    growing = [file("a", modified=62)]
    assert check_once(saved, 62, growing, created_at=START + 55)[0] == ["/in/a"]
    assert check_once(saved, 62, growing, created_at=START + 61)[0] == []


def test_a_chmod_after_the_marker_does_not_hold_the_file():
    tracker = tracker_for(stable_for=0, done_file="{name}.ok")
    tracker.saw([FileInfo("/in/a", 1, START + 1, START + 1)], at(2), START)
    whole, marker = FileInfo("/in/a", 2, START + 3, START + 6), FileInfo("/in/a.ok", 0, START + 4, START + 4)
    tracker.saw([whole, marker], at(7), START + 2)
    settle(tracker, {"/in/a": whole}, at(7))
    assert set(tracker.ready) == {"/in/a"}
