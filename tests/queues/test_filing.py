"""Filing away and naming files, on the local disk and on every store."""

import asyncio
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG
from hypothesis import given
from hypothesis import strategies as st

from airflow_file_events import FileArrivalSensor, InvalidDefinition
from airflow_file_events.operators import filing, reruns, task_folders
from airflow_file_events.operators.outcomes import Failure
from airflow_file_events.operators.settled_runs import SettledRun
from airflow_file_events.run_notes import note_files
from airflow_file_events.state.store import MemoryState
from airflow_file_events.wait.plan import WaitPlan

FAILED = Failure("load", "failed")


class Run:
    """A teardown's tries, with its state between them."""

    def __init__(self, filed, **chosen):
        self.criteria, self.state, self.tries = WaitPlan.parse(chosen).criteria, MemoryState(), 0
        self.filed = {"done_dir": None, "failed_dir": None, "delete": False} | filed

    def find(self, *names):
        archives = {key: text for key, text in self.filed.items() if isinstance(text, str)}
        return list(asyncio.run(reruns.find(self.criteria, archives, names)).values())

    def settle(self, files, failures=None):
        self.tries += 1
        task = SimpleNamespace(try_number=self.tries, dag_id="d", run_id="r", map_index=-1)
        context = {"ti": task}
        memory = SettledRun(SimpleNamespace(task_id="t", memory_asset=SimpleNamespace(name="a")), context)
        memory._state = self.state
        endings = filing.judge(files, failures or {})
        filer = filing._Filer(
            SimpleNamespace(**self.filed), context, task_folders.TaskFolders(self.criteria), memory
        )
        asyncio.run(filer.run(endings))
        return [ending["action"] for ending in endings]


def put(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def tree(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())


def test_quarantine_and_on_to_the_archive(any_server):
    folder = any_server.new_folder()
    for name in ("a.csv", "b.csv"):
        any_server.put(folder + name, name.encode())
    run = Run({"done_dir": "done", "failed_dir": folder + "failed"}, path=folder, conn_id=any_server.conn_id)
    files = run.find("a.csv", folder + "b.csv")
    assert run.settle(files, {1: FAILED}) == ["archived", "quarantined"]
    assert b"Task load failed." in any_server.get(folder + "failed/b.csv.reason.json")
    assert run.find(folder + "failed/b.csv")[0]["filed_in"] == "failed_dir"
    assert run.settle(files) == ["archived", "archived"]
    assert [any_server.get(f"{folder}done/{name}.csv") for name in "ab"] == [b"a.csv", b"b.csv"]


@pytest.mark.parametrize("filed", [{"done_dir": "done"}, {"delete": True}])
def test_a_changed_file_stays_with_its_group(tmp_path, filed):
    put(tmp_path, "x/1", "x/2", "x/OK", "y/1", "y/OK")
    run = Run(filed, path=tmp_path, include="*/*", group_by="folder", done_file="OK")
    files = run.find("x/1", "x/2", "y/1")
    (tmp_path / "x/2").write_text("the next version")
    assert run.settle(files)[:2] == ["changed", "changed"]
    assert [name for name in tree(tmp_path) if not name.startswith("done/")] == ["x/1", "x/2", "x/OK"]


@pytest.mark.parametrize("filed", [{"done_dir": "done"}, {"delete": True}])
def test_a_changed_file_stays_with_its_marker(tmp_path, filed):
    put(tmp_path, "a.csv", "a.csv.ok")
    run = Run(filed, path=tmp_path, done_file="{name}.ok")
    files = run.find("a.csv")
    (tmp_path / "a.csv").write_text("the next version")
    assert (run.settle(files), tree(tmp_path)) == (["changed"], ["a.csv", "a.csv.ok"])


@pytest.mark.parametrize(("rule", "marker"), [("OK", "OK"), ("{stem}.ok", "a.ok")])
def test_a_shared_marker_goes_with_the_last_file(tmp_path, rule, marker):
    put(tmp_path, "a.csv", "a.xml", marker)
    for name, is_there in (("a.csv", True), ("a.xml", False)):
        run = Run({"done_dir": "done"}, path=tmp_path, done_file=rule)
        run.settle(run.find(name))
        assert ((tmp_path / marker).exists(), (tmp_path / "done" / marker).exists()) == (
            is_there,
            not is_there,
        )


@given(st.lists(st.tuples(st.sampled_from("xyz"), st.sampled_from([None, "failed", "upstream_failed"]))))
def test_a_group_ends_as_its_worst_file(rows):
    files = [{"uri": at, "version": "1", "event": "created", "group": row[0]} for at, row in enumerate(rows)]
    failures = {at: Failure("load", state) for at, (_, state) in enumerate(rows) if state}
    for (group, _), ending in zip(rows, filing.judge(files, failures), strict=True):
        states = {state for other, state in rows if other == group and state}
        assert ending["outcome"] == (
            "failed" if "failed" in states else "unfinished" if states else "succeeded"
        )


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("../secret", "'..'"),
        ("{root}/in/../secret", "'..'"),
        ("{root}/secret", "outside"),
        ("{root}/in2/a", "outside"),
        ("s3://bucket{root}/in/a", "outside"),
        ("{root}/done/other/a", "outside"),
        ("link", "link"),
        ("up/secret", "link"),
        (".ssh/key", "hidden"),
        ("missing", "no file"),
    ],
)
def test_a_run_cannot_name_other_files(tmp_path, name, cause):
    put(tmp_path, "secret", "in/a", "in2/a", "in/.ssh/key", "done/other/a", "done/2020/01/a_1.csv")
    (tmp_path / "in/link").symlink_to(tmp_path / "secret")
    (tmp_path / "in/up").symlink_to(tmp_path)
    with DAG("d"):
        sensor = FileArrivalSensor(task_id="s", path=tmp_path / "in")
        sensor.settle(done_dir=f"{tmp_path}/done/{{{{ run_date.strftime('%Y/%m') }}}}")
    run = Run(
        task_folders.archives_of_any_run(sensor, {}), path=tmp_path / "in", name_pattern="{kind:1d}.csv"
    )
    refusal, archived = run.find(name.format(root=tmp_path), f"{tmp_path}/done/2020/01/a_1.csv")
    assert isinstance(refusal, reruns.NotOurs)
    assert cause in str(refusal)
    assert archived["relative_path"] == "a_1.csv"


@pytest.mark.parametrize("filed", [{}, {"done_dir": "/a", "delete": True}, {"failed_dir": "nowhere://a"}])
def test_bad_keywords_fail_when_the_dag_is_parsed(filed):
    with DAG("d"), pytest.raises(InvalidDefinition, match="_dir"):
        FileArrivalSensor(task_id="s", path="/in").settle(**filed)


def test_a_name_stays_text_in_the_note():
    notes = []
    files = [{"relative_path": name} for name in ("`![x](y)`\n", "b" * 5000, "c", "d")]
    note_files(
        {"task_state_store": SimpleNamespace(set=lambda _, text, retention: notes.append(text))}, files
    )
    assert notes == [f"`'![x](y)'\\n`, `...{'b' * 250}`, `c` and 1 more"]


def test_named_files_are_the_group_of_their_manifest(any_server):
    folder = any_server.new_folder()
    sent = {"a": b"1", "b": b"2", "c": b"3", "1.lst": b"a\nb\nlost\n", "2.lst": b"c\n", "3.lst": b"\xff"}
    for name, data in sent.items():
        any_server.put(folder + name, data)
    run = Run({"failed_dir": "failed"}, path=folder, conn_id=any_server.conn_id, manifest="*.lst")
    [part] = run.find("a")
    assert (part["group"], part.get("companions")) == ("1.lst", None)  # b still needs the manifest.
    assert run.settle(run.find("a", "b", "c"), {1: FAILED}) == ["quarantined", "quarantined", "left"]
    assert [any_server.get(folder + name) for name in ("1.lst", "failed/1.lst")] == [None, sent["1.lst"]]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("1.lst", "is a manifest"),
        ("failed/2.lst", "is a manifest"),
        ("a.ok", "is a marker"),
        ("failed/b.reason.json", "is the note"),
        ("b", "If it was filed away, give its path in"),
    ],
)
def test_a_run_is_told_to_name_the_data(tmp_path, name, cause):
    put(tmp_path, "1.lst", "a", "a.ok", "failed/2.lst", "failed/b", "failed/b.reason.json")
    chosen = {"done_file": "{name}.ok"} if name == "a.ok" else {"manifest": "*.lst"}
    [refusal] = Run({"failed_dir": "failed"}, path=tmp_path, **chosen).find(name)
    assert isinstance(refusal, reruns.NotOurs)
    assert cause in str(refusal)


@pytest.mark.parametrize("note", ['{"file": "b"}', '{"file": null}', "[]", "{", "[" * 20_000], ids=len)
def test_a_file_runs_again_whatever_its_note_holds(tmp_path, note):
    put(tmp_path, "failed/b")
    (tmp_path / "failed/b.reason.json").write_text(note)
    [file] = Run({"failed_dir": "failed"}, path=tmp_path).find("failed/b")
    assert (file["relative_path"], file["filed_in"]) == ("b", "failed_dir")


def test_a_reason_is_a_sentence():
    assert str(Failure("load", "upstream_failed")) == "Task load did not run after an earlier failure"
    files = [{"uri": name, "version": "1", "event": "created", "group": "g"} for name in "ab"]
    assert [ending["reason"] for ending in filing.judge(files, {1: FAILED})] == [
        "Task load failed on another file of its group.",
        "Task load failed.",
    ]
