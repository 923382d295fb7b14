"""The manual's Spark recipe, with default settings, on an output that a copy tool sends."""

import io
import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from boto3.s3.transfer import TransferConfig

from dev.harness.share_server import find_program

pytestmark = [pytest.mark.e2e, pytest.mark.server]

RECIPES = Path(__file__).parents[2] / "docs" / "recipes.md"
# In order of size, which is the order of the copy. Hadoop's S3 committers write a report into the marker.
OUTPUT = {
    "day=1/part-00000.csv": 100,
    "_SUCCESS": 200,
    "_committed_42": 300,
    "day=1/_started_41": 400,
    "day=1/part-00000-tid-41-b8650962-21-1-c000.csv": 500,  # Of a Databricks job that failed.
    "day=1/part-00001.csv": 250_000,
    "day=2/part-00002.csv": 250_001,
}
# No part follows the marker until the large one, which a bucket hides for half a minute.
SKEWED = {"part-00000.csv": 100, "_SUCCESS": 200, "part-00001.csv": 3_500_000}
OUTPUTS = {"s3": OUTPUT, "disk": OUTPUT, "skewed": SKEWED}


def start(airflow, keywords_by_name):
    (recipe,) = re.findall(r'^FileArrivalSensor\(task_id="spark".*', RECIPES.read_text(), re.M)
    source = "from airflow.sdk import DAG\nfrom airflow_file_events import FileArrivalSensor\n"
    for name, keywords in keywords_by_name.items():
        sensor = re.sub(r'path=".*?"', f"**{keywords!r}", recipe)
        source += f'with DAG("spark_{name}", schedule=None):\n    {sensor}\n'
    airflow.add_dags(source)
    return [airflow.trigger(f"spark_{name}") for name in keywords_by_name]


def sizes_returned(airflow, run):
    airflow.wait_for_run(run, timeout=240)
    return {file["relative_path"]: file["size"] for file in airflow.xcom(run, "spark", "return_value")}


def test_the_recipe_returns_every_part(airflow, s3_server, local_server, tmp_path):
    rclone = find_program("rclone", "rclone")
    for kind, output in OUTPUTS.items():
        for name, size in output.items():
            (path := tmp_path / kind / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"1" * size)
    airflow.add_connection(s3_server.conn_id, s3_server.connection)
    places = {"s3": (s3_server.new_folder(), s3_server.conn_id), "disk": (local_server.new_folder(), None)}
    places["skewed"] = s3_server.new_folder(), s3_server.conn_id
    runs = start(airflow, {kind: {"path": path, "conn_id": conn} for kind, (path, conn) in places.items()})
    for run in runs:
        airflow.wait_for_task(run, "spark", "deferred")

    environment = {
        "HOME": str(tmp_path),
        "PATH": os.environ["PATH"],
        "AWS_EC2_METADATA_DISABLED": "true",
        "RCLONE_S3_PROVIDER": "Other",
        "RCLONE_S3_ENV_AUTH": "false",
        "RCLONE_S3_ENDPOINT": s3_server.connection["extra"]["endpoint_url"],
        "RCLONE_S3_ACCESS_KEY_ID": s3_server.connection["login"],
        "RCLONE_S3_SECRET_ACCESS_KEY": s3_server.connection["password"],
        "RCLONE_S3_NO_CHECK_BUCKET": "true",
    }
    options = ["--quiet", "--check-first", "--order-by=size", "--transfers=1", "--bwlimit=100k"]
    with ExitStack() as stack:
        copies = []
        for kind, (folder, _) in places.items():
            command = [rclone, "copy", *options, tmp_path / kind, folder.replace("s3://", ":s3:")]
            copies.append(stack.enter_context(subprocess.Popen(command, env=environment)))
            stack.callback(copies[-1].kill)
        assert [copy.wait(120) for copy in copies] == [0, 0, 0]
    assert sorted(OUTPUT, key=lambda name: os.stat(places["disk"][0] + name).st_ctime)[-1] != "_SUCCESS"

    for run, output in zip(runs, OUTPUTS.values(), strict=True):
        parts = {name: size for name, size in output.items() if re.search(r"part-\d+\.", name)}
        assert sizes_returned(airflow, run) == parts


def test_the_recipe_waits_for_a_slow_part_from_a_tool_that_leaves_no_stamp(airflow, ceph_server):
    """boto3 uploads with the library of `aws s3 sync`, which does not keep `_SUCCESS` for last."""
    airflow.add_connection(ceph_server.conn_id, ceph_server.connection)
    place = {"path": (folder := ceph_server.new_folder()), "conn_id": ceph_server.conn_id}
    runs = start(airflow, {"slow": place, "slow_again": {**place, "mode": "reschedule", "poke_interval": 5}})
    airflow.wait_for_task(runs[0], "spark", "deferred")

    ceph_server.put(folder + "part-0.csv", b"1")  # First, or it would show that parts follow the marker.
    ceph_server.put(folder + "_SUCCESS", b"")
    bucket, _, prefix = folder.removeprefix("s3://").partition("/")
    slowly = TransferConfig(max_bandwidth=300_000)
    ceph_server.s3.upload_fileobj(io.BytesIO(bytes(12_000_000)), bucket, prefix + "part-1.csv", Config=slowly)

    for run in runs:
        assert sizes_returned(airflow, run) == {"part-0.csv": 1, "part-1.csv": 12_000_000}
