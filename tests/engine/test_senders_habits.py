"""Markers, sidecars and fragments, on imaginary stores with an imaginary clock."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_file_events.engine.marked_folders import FolderMarkers
from airflow_file_events.engine.mount_guard import Listing
from airflow_file_events.engine.tracker import Tracker
from airflow_file_events.model.files import FileInfo, Inspection, Traits
from airflow_file_events.model.reasons import Why
from airflow_file_events.schedule.window import Window
from airflow_file_events.selection.criteria import Criteria
from airflow_file_events.selection.selection import Selection
from airflow_file_events.wait.memory import WaitMemory
from tests.engine.test_tracker import START, at

DAY = 86400
STORES = ("disk", "smb", "sftp", "bucket")
PARTS = ["part-0", "part-1"]


class Scene:
    """A sender's script, and a tracker that lists every `poll` seconds and whenever it asks to."""

    def __init__(self, store, script, poll=15, window=None, is_copy=False, uploads=None, **keywords):
        """Each step of the script is a time, a name, and perhaps more about the file or None to remove it."""
        self.store, self.script, self.poll, self.window = (
            store,
            sorted(script, key=lambda s: s[0]),
            poll,
            window,
        )
        traits = Traits(appears_whole=store == "bucket")
        self.selection = Selection(Criteria.parse({"path": "/in", **keywords}), traits, "/in")
        self.tracker, self.is_copy, self.uploads = None, is_copy, uploads

    def under_way(self, second):
        """Each of `uploads` is a start, an end and a name."""
        return {
            f"/in/{name}": START + began for began, ended, name in self.uploads if began <= second < ended
        }

    def files(self, second):
        found = {}
        for when, name, *more in self.script:
            if when <= second and more == [None]:
                del found[f"/in/{name}"]
            elif when <= second:
                facts = {
                    "size": 1,
                    "dated": when,
                    "born": when,
                    "cut_short": None,
                    **(more[0] if more else {}),
                }
                file = FileInfo(
                    f"/in/{name}",
                    facts["size"],
                    START + (facts.get("stamped", when) if self.store == "bucket" else facts["dated"]),
                    START + when if self.store in ("disk", "smb") else None,
                    local_clock=self.store == "disk",
                    tag=str(when) if self.store == "bucket" else None,
                )
                born = file.changed_at and START + facts["born"]
                found[file.path] = Inspection(file, created_at=born, cut_short=facts["cut_short"])
        return found

    def watch(self, start, end, restarts=False):
        """The first second at which anything is ready, and the names."""
        known, listed_at, saved = {}, None, None
        for second in range(start, end):
            now, there, is_poll = at(second), self.files(second), (second - start) % self.poll == 0
            if restarts and not is_poll:
                continue
            if restarts or listed_at is None:
                memory, known, listed_at = WaitMemory(saved), {}, None
                self.tracker = Tracker(self.selection, memory, self.window, earlier=memory.clocks)
                if self.uploads is not None:
                    self.tracker.saw_uploads(self.under_way(second), now)
            tracker = self.tracker
            while (
                is_poll
                or tracker.needs_listing
                or tracker.next_due() <= second
                or tracker.having(Why.CHECKING)
            ):
                if is_poll or tracker.needs_listing:
                    files = {path: look.file for path, look in there.items()}
                    tracker.saw([f for f in files.values() if known.get(f.path) != f], now, listed_at)
                    tracker.lost(known.keys() - files.keys(), now)
                    tracker.listed(Listing(now.wall, len(files)), now)
                    known, listed_at, is_poll = files, now.wall, False
                for marker in tracker.markers_to_trace() if self.is_copy else ():
                    tracker.marker_was_copied(marker)
                tracker.advance(now)
                if tracker.needs_uploads:
                    tracker.saw_uploads(self.under_way(second), now)
                for file in tracker.to_inspect(1):
                    tracker.inspected(file, there.get(file.path), now)
            saved = json.loads(json.dumps(memory.snapshot(tracker, now, listed_at)()))
            if tracker.ready:
                return second, sorted(path.removeprefix("/in/") for path in tracker.ready)
        return None

    @property
    def reasons(self):
        return self.tracker.reasons(at(0)).lines()


def marked(store, script, **keywords):
    return Scene(store, script, done_file="_SUCCESS", **keywords)


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("start", [-20, 1, 4, 7, 5000])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_part_that_follows_its_marker_belongs_to_it(store, start, restarts):
    scene = marked(store, [(0, "part-0"), (3, "_SUCCESS"), (6, "part-1")])
    second, names = scene.watch(start, start + 200, restarts)
    assert names == PARTS and 66 <= second <= max(start + 16, 100)


@pytest.mark.parametrize("store", STORES)
def test_a_marker_that_comes_last_costs_only_the_settling_time(store):
    scene = marked(store, [(1, "part-0"), (2, "part-1"), (3, "_SUCCESS")], poll=1)
    assert scene.watch(0, 99) == (13, PARTS)
    assert marked(store, scene.script, poll=1, stable_for=0).watch(0, 99) == (3, PARTS)


@given(st.integers(-20, 100), st.integers(0, 30), st.integers(1, 59), st.booleans())
def test_a_copied_marker_waits_for_an_upload_that_the_bucket_hides(start, marked_at, upload, restarts):
    script = [(0, "part-0"), (marked_at, "_SUCCESS"), (marked_at + upload, "part-1")]
    assert marked("bucket", script, is_copy=True).watch(start, 300, restarts)[1] == PARTS


@given(st.integers(-20, 900), st.integers(0, 9), st.integers(1, 600), st.booleans(), st.booleans())
def test_an_upload_that_the_server_admits_to_is_waited_for(start, began, took, is_dated_by_start, restarts):
    ended = began + took
    last = (ended, "part-1", {"stamped": began if is_dated_by_start else ended})
    scene = marked("bucket", [(0, "part-0"), (0, "_SUCCESS"), last], uploads=[(began, ended, "part-1")])
    if taken := scene.watch(start, 1100, restarts):
        assert taken[1] == PARTS
        assert taken[0] <= max(start, ended) + 90
    else:  # Only one who saw the upload can know that it began in time.
        assert not is_dated_by_start
        assert restarts or start >= ended
        assert "`part-1` is newer than its marker `_SUCCESS`" in scene.reasons


def test_an_upload_holds_back_only_its_own_folder_and_only_until_it_is_abandoned():
    script = [(0, f"{day}/{name}") for day in "ab" for name in ("part-0", "_SUCCESS")]
    uploads = [(0, 300, "a/part-1")]
    assert marked("bucket", script, uploads=uploads, recursive=True).watch(0, 99) == (10, ["b/part-0"])
    scene = marked("bucket", script[:2], uploads=uploads, recursive=True)
    assert scene.watch(0, 200) is None
    assert "`a/part-1` is still being uploaded" in scene.reasons[0]
    assert scene.watch(0, 400) == (300, ["a/part-0"])


def test_a_copied_marker_costs_a_minute_unless_it_is_old_or_stable_for_is_given():
    script = [(1, "part-0"), (2, "part-1"), (3, "_SUCCESS")]
    scene = marked("bucket", script, poll=1, is_copy=True)
    assert scene.watch(0, 60) is None
    assert "a copy tool has sent its marker" in scene.reasons[0]
    assert scene.watch(0, 99) == (63, PARTS)
    assert scene.watch(DAY, DAY + 99) == (DAY, PARTS)
    assert marked("bucket", script, poll=1, is_copy=True, stable_for=5).watch(0, 99) == (8, PARTS)


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("start", [DAY - 1, DAY + 1])
def test_a_part_that_comes_a_day_later_makes_the_marker_stale(store, start):
    script = [(0, "part-0"), (3, "_SUCCESS"), (DAY, "part-1"), (DAY + 300, "_SUCCESS")]
    scene = marked(store, script if start > DAY else script[1:])
    assert scene.watch(start, DAY + 200) is None
    assert "`part-1` is newer than its marker `_SUCCESS`" in scene.reasons
    if start > DAY:
        stale = "`part-0` is in a folder whose marker is stale: `part-1` came over a minute after `_SUCCESS`"
        assert stale in scene.reasons
        assert scene.watch(start, DAY + 400)[1] == PARTS


@given(
    st.sampled_from(STORES),
    st.lists(st.integers(1, 45), min_size=1, max_size=5),
    st.data(),
    st.sampled_from([1, 5, 15]),
    st.booleans(),
)
def test_a_copy_in_any_order_is_delivered_whole(store, pauses, data, poll, keeps_dates):
    """The first file after the marker must come within the settling time, as nothing shows it is due."""
    names = [f"part-{number}" for number in range(len(pauses))]
    order, position = names.copy(), data.draw(st.integers(0, len(names)))
    order.insert(position, "_SUCCESS")
    pauses.insert(position + 1, data.draw(st.integers(1, 9)))
    times = [sum(pauses[: count + 1]) for count in range(len(order))]
    dates = [{"dated": -DAY + (name == "_SUCCESS")} if keeps_dates else {} for name in order]
    scene = marked(store, list(zip(times, order, dates, strict=True)), poll=poll)
    # On SFTP, only a watcher that was there can see the order of files whose dates were kept.
    if store == "sftp" and keeps_dates:
        scene.poll, start = 1, 0
    else:
        start = data.draw(st.integers(0, times[-1] + 20))
    assert scene.watch(start, times[-1] + 120)[1] == names


@pytest.mark.parametrize("store", ["disk", "smb", "sftp"])
@pytest.mark.parametrize("temporary", ["part-1.1f3a9c2e.partial", ".part-1.Xy12Zq"])
def test_a_slow_part_under_a_temporary_name_is_waited_for(store, temporary):
    script = [(0, "part-0"), (2, "_SUCCESS"), *((s, temporary, {"size": s}) for s in range(1, 300, 30))]
    script += [(300, temporary, None), (300, "part-1", {"born": 1, "dated": -DAY})]
    assert marked(store, script, include="part-*").watch(0, 500)[1] == PARTS


def test_a_slow_copy_that_began_in_time_is_known_by_its_creation_time():
    script = [(0, "_SUCCESS"), (300, "part-0", {"born": 1}), (600, "part-1", {"born": 301, "dated": -DAY})]
    assert marked("disk", script).watch(DAY, DAY + 1) == (DAY, PARTS)


def test_a_chmod_or_old_litter_does_not_spoil_a_folder():
    script = [(0, "part-0"), (1, "part-9.tmp"), (3, "_SUCCESS"), (4, "._SUCCESS.crc")]
    script += [(5000, "part-0", {"dated": 0, "born": 0})]
    assert marked("disk", script).watch(DAY, DAY + 1) == (DAY, ["part-0"])


def test_each_marked_subfolder_is_judged_by_itself():
    script = [(0, "a/part-0"), (1, "a/_SUCCESS"), (2, "b/_SUCCESS"), (500, "b/part-0"), (500, "c/part-0")]
    assert marked("disk", script, recursive=True).watch(600, 700) == (600, ["a/part-0"])


def test_a_part_that_is_held_holds_its_folder():
    script = [(0, "part-0"), (1, "part-1", {"cut_short": "Parquet"}), (2, "_SUCCESS")]
    scene = marked("disk", script)
    assert scene.watch(0, 100) is None
    assert "`part-0` waits for `part-1`, which the same marker covers" in scene.reasons
    assert not any(scene.tracker.unsettled())


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("window", [Window(end=START + 5), Window(start=START + 5)])
def test_a_window_with_an_edge_in_the_middle_of_a_copy_takes_no_part_of_it(store, window):
    scene = marked(store, [(0, "part-0"), (3, "_SUCCESS"), (6, "part-1")], poll=1, window=window)
    assert scene.watch(0, 200) is None
    assert any("which the same marker covers" in line for line in scene.reasons)


def test_earlier_days_in_a_marked_folder_do_not_hold_todays_files():
    script = [(-DAY, "old"), (10, "new"), (11, "_SUCCESS")]
    assert marked("disk", script, window=Window(start=START)).watch(99, 100) == (99, ["new"])


@pytest.mark.parametrize("start", [-5, 10, 25, 3000])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_file_dated_an_hour_ahead_is_taken_once_its_marker_follows(start, restarts):
    script = [(0, "a.csv", {"dated": 3600}), (20, "a.csv.done")]
    second, names = Scene("sftp", script, done_file="{name}.done").watch(start, start + 99, restarts)
    assert names == ["a.csv"] and second >= 20


@pytest.mark.parametrize("start", [-5, 10])
@pytest.mark.parametrize("ahead", [30, 3600, 5 * 3600])
def test_a_file_dated_ahead_is_not_taken_on_an_earlier_marker(start, ahead):
    script = [(-900, "a.csv.done"), (0, "a.csv", {"dated": ahead})]
    assert Scene("sftp", script, done_file="{name}.done").watch(start, 99) is None


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("ending", [".lftp-pget-status", ".aria2", ".st", ".aspx"])
def test_a_sidecar_holds_its_file(store, ending):
    script = [
        (0, "big.csv"),
        (0, "big.csv" + ending),
        (60, "big.csv", {"size": 9}),
        (90, "big.csv" + ending, None),
    ]
    scene = Scene(store, script, include="*.csv")
    assert scene.watch(0, 59) is None
    assert f"`big.csv` is unfinished, 1 byte: `big.csv{ending}` lies beside it" in scene.reasons
    assert scene.watch(0, 200) == (90, ["big.csv"])


def test_only_a_store_with_real_dates_has_fragments():
    script = [(0, "a.csv", {"dated": -START}), (60, "a.csv", {"size": 9})]
    assert [Scene(store, script).watch(0, 99)[0] for store in ("disk", "smb", "sftp")] == [70, 70, 10]


@pytest.mark.parametrize("marked_at", [-DAY, 0])
def test_a_stream_of_parts_costs_each_the_same(marked_at, monkeypatch):
    calls, hold = [], FolderMarkers.hold
    monkeypatch.setattr(FolderMarkers, "hold", lambda *arguments: calls.append(1) or hold(*arguments))
    script = [(marked_at, "_SUCCESS"), *((second, f"part-{second}") for second in range(1, 100))]
    assert marked("disk", script, poll=1, stable_for=0).watch(0, 100) is None
    assert 99 <= len(calls) < 300


def test_a_marker_that_is_written_again_after_the_last_part_needs_no_minute():
    script = [(0, "part-0"), (0, "_SUCCESS"), (2, "part-1", {"dated": 0}), (2, "_SUCCESS", {"size": 2})]
    assert marked("sftp", script).watch(1, 99) == (21, PARTS)


def part(job, number, folder=""):
    return f"{folder}part-{number:05}-tid-{job}-69ac7bdd-0734-4fab-984b-2fb16125d781-213-1-c000.csv"


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("restarts", [False, True])
def test_a_databricks_job_counts_from_its_commit(store, restarts):
    script = [(0, "_started_7"), (5, part(7, 0)), (200, part(7, 1)), (400, "_committed_7")]
    scene = Scene(store, script)
    assert scene.watch(-1, 400, restarts) is None
    assert any("running or has failed: there is no `_committed_7`" in line for line in scene.reasons)
    second, names = scene.watch(-1, 600, restarts)
    assert (400 <= second < 450, names) == (True, [part(7, 0), part(7, 1)])


@pytest.mark.parametrize("store", STORES)
def test_a_commit_that_was_watched_adds_no_pause_to_its_marker(store):
    script = [(0, "_started_7"), (5, part(7, 0)), (20, "_committed_7"), (20, "_SUCCESS")]
    second, names = marked(store, script, poll=1).watch(-1, 200)
    assert (second <= 31, names) == (True, [part(7, 0)])


@given(st.data(), st.sampled_from(STORES), st.sampled_from([-1, 4, 5000]), st.booleans())
def test_a_failed_jobs_parts_are_left_in_whatever_order_the_output_is_copied(data, store, start, restarts):
    good = [part(8, 0, "a/"), part(8, 1, "a/"), part(8, 0, "b/")]
    markers = ["_SUCCESS", "a/_started_8", "a/_committed_8", "b/_started_8", "b/_committed_8"]
    names = data.draw(st.permutations([*good, *markers, "a/_started_7", part(7, 0, "a/")]))
    scene = marked(store, list(enumerate(names)), recursive=True, poll=2)
    assert scene.watch(start, start + 200, restarts)[1] == good


@pytest.mark.parametrize("store", STORES)
def test_parts_that_come_without_their_jobs_markers_are_ordinary_files(store):
    assert Scene(store, [(0, part(7, 0)), (0, "_started_8")]).watch(1, 100)[1] == [part(7, 0)]
