"""`run_dag` and `file_record`, as a user's own tests call them."""

import gc
from datetime import UTC, datetime

import pytest
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException

from airflow_file_events import (
    ArrivedFilesOperator,
    CopyFilesOperator,
    FileArrivalSensor,
    file_asset,
    on_files,
    open_file,
)
from airflow_file_events.stores.local.store import LocalStore
from airflow_file_events.testing import file_record, run_dag
from airflow_file_events.transfer.files import Files

DAY = datetime(2026, 3, 4, tzinfo=UTC)


def read(file):
    with open_file(file, "r") as source:
        if (text := source.read()) == "bad":
            raise ValueError("no such column")
        return [text, file.get("fields")]


def one_task():
    orders = file_asset("orders", "sftp:///in", conn_id="undefined", name_pattern="{vendor}/o_{seq:d}.csv")
    with DAG("one_task", schedule=[orders], default_args={"retries": 5}) as dag:

        @on_files(asset=orders, done_dir="/archive/{{ run_date }}", failed_dir="sftp:///quarantine")
        def load(files):
            return list(map(read, files))

        load()
    return dag


def test_a_record_for_one_function(tmp_path):
    (tmp_path / "a.csv").write_text("1")
    assert read(file_record(tmp_path / "a.csv", fields={"seq": 1})) == ["1", {"seq": 1}]
    with pytest.raises(FileNotFoundError, match=r"b\.csv"):
        file_record(tmp_path / "b.csv")


@pytest.mark.slow
def test_a_watchers_dag_files_a_copy_away(tmp_path):
    (sample := tmp_path / "sample.csv").write_text("1")
    dag = one_task()
    result = run_dag(dag, {"acme/o_7.csv": sample}, logical_date=DAY)
    assert result.xcom("load") == [["1", {"vendor": "acme", "seq": 7}]]
    assert result.path("sftp:///archive/2026-03-04/acme/o_7.csv").read_text() == sample.read_text() == "1"
    assert dag.get_task("load").retries == 5

    with pytest.raises(AssertionError, match="no such column"):
        run_dag(dag, {"acme/o_7.csv": b"bad"})
    with pytest.raises(AssertionError, match=r"No task of one_task took sample\.csv"):
        run_dag(dag, [sample])


@pytest.mark.slow
def test_a_sensors_dag_touches_no_real_folder(tmp_path):
    with DAG("sensor", schedule="@daily", start_date=DAY) as dag:
        files = FileArrivalSensor(
            task_id="files", path=tmp_path / "in", include="o_{{ ds }}*.csv", window_start="03:00"
        )
        copy = CopyFilesOperator(task_id="copy", files=files.output, destination="s3://lake/raw")
        [task(read).expand(file=files.output), copy] >> files.settle(
            delete=True, failed_dir=tmp_path / "failed"
        )
    result = run_dag(dag, {"a.csv": b"1", "b.csv": b"bad"}, check=False)
    assert (result.states["read[0]"], result.states["read[1]"]) == ("success", "failed")
    assert [each["action"] for each in result.xcom("files_settle", "file_events_endings")] == [
        "deleted",
        "quarantined",
    ]
    assert result.path("s3://lake/raw/a.csv").exists()
    assert result.path(tmp_path / "failed/b.csv").exists()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_of_two_assets_only_the_one_with_files_is_settled():
    a, b = (file_asset(name, f"s3://in/{name}", include=f"*.{name}") for name in "ab")
    with DAG("either", schedule=a | b) as dag:
        first, second = (ArrivedFilesOperator(task_id=each.name, asset=each) for each in (a, b))
        work = task(lambda a, b: [len(a), len(b)], task_id="work")(first.output, second.output)
        work >> [first.settle(done_dir="done"), second.settle(done_dir="done")]
    result = run_dag(dag, {"1.a": b"1"})
    assert result.xcom("work") == [1, 0]
    assert (result.states["a_settle"], result.states["b_settle"]) == ("success", "skipped")
    filed = result.path("s3://in/a/done/1.a")
    del result
    gc.collect()
    assert filed.exists()


def test_text_is_a_path():
    with pytest.raises(FileNotFoundError, match="give content as bytes"):
        run_dag(one_task(), {"acme/o_7.csv": "id,amount\n"})


@pytest.mark.slow
def test_a_sample_must_fit_the_date_that_is_given():
    with DAG("dated", schedule="@daily", start_date=DAY) as dag:
        FileArrivalSensor(task_id="files", path="/in", include="o_{{ run_date }}.csv")
    assert run_dag(dag, {"o_2026-03-04.csv": b"1"}, logical_date=DAY).states == {"files": "success"}
    with pytest.raises(AssertionError, match=r"took o_20260304\.csv"):
        run_dag(dag, {"o_20260304.csv": b"1"}, logical_date=DAY)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "actions"),
    [(b"1", ["archived", "quarantined", "archived"]), (b"skip", ["quarantined"] * 3)],
)
def test_a_chain_of_mapped_tasks_blames_a_file_only_while_it_keeps_their_order(first, actions):
    def extract(file):
        if (text := read(file)[0]) == "skip":
            raise AirflowSkipException
        return text

    with DAG("chain") as dag:
        files = FileArrivalSensor(task_id="files", path="/in")
        texts = task(extract).expand(file=files.output)
        load = task(lambda text: int(text), task_id="load", trigger_rule="none_failed")
        load.expand(text=texts) >> files.settle(done_dir="/done", failed_dir="/failed")
    result = run_dag(dag, {"a": first, "b": b"two", "c": b"3"}, check=False)
    assert [each["action"] for each in result.xcom("files_settle", "file_events_endings")] == actions


@pytest.mark.slow
def test_settling_many_groups_takes_no_round_trip_for_each(monkeypatch):
    parts = file_asset("parts", "/in/", include="*/*.csv", group_by="folder", done_file="_SUCCESS")
    with DAG("groups", schedule=[parts]) as dag:
        on_files(asset=parts, done_dir="/done", task_id="load")(lambda files: None)()
    looks, listings, stat_many, below = [], [], LocalStore.stat_many, Files.below

    async def listed(*arguments):
        listings.append("began")
        found = await below(*arguments)
        listings.append("ended")
        return found

    monkeypatch.setattr(Files, "below", listed)
    monkeypatch.setattr(LocalStore, "stat_many", lambda *given: looks.append(given[1]) or stat_many(*given))
    names = [f"{day}/{name}" for day in range(5) for name in ("a.csv", "_SUCCESS")]
    result = run_dag(dag, dict.fromkeys(names, b"1"))
    assert all(result.path(f"/done/{name}").exists() for name in names)
    assert [len(paths) for paths in looks] == [5]
    assert listings == ["began"] * 5 + ["ended"] * 5
