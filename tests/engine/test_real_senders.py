"""Senders' habits, on real stores and with real programs."""

import asyncio
import io
import os
import random
import subprocess
import time
import zipfile
from contextlib import contextmanager, suppress
from signal import SIGKILL, SIGTERM

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from airflow_file_events.engine import marked_folders
from airflow_file_events.model.location import parse_location
from airflow_file_events.testing.folders import fresh_folder
from airflow_file_events.transfer.batch import delete_all, move_all
from dev.harness.every_store import wait_for_files, watching
from dev.harness.share_server import find_program
from dev.harness.waiting import async_wait_until

pytestmark = pytest.mark.slow
BIG = random.Random(0).randbytes(6_000_000)


@pytest.fixture
async def folder(any_server):
    async with fresh_folder(any_server) as fresh:
        yield fresh


@pytest.fixture
async def disk(local_server):
    async with fresh_folder(local_server) as fresh:
        yield fresh


@pytest.fixture
async def bucket(s3_server):
    async with fresh_folder(s3_server) as fresh:
        yield fresh


def names(outcome):
    return sorted(file["relative_path"] for file in outcome["files"])


async def refusal(folder, because, **keywords):
    """The message of a wait that ends with no file, once it has had the time to find this reason."""
    for timeout in (0.4, 3, 15):
        outcome = await wait_for_files(folder, timeout=timeout, **keywords)
        assert not outcome["files"]
        if because in outcome["message"]:
            return outcome["message"]
    pytest.fail(outcome["message"])


@contextmanager
def sending(program, *arguments, home):
    environment = {"PATH": os.environ["PATH"], "HOME": str(home)}
    command = [find_program(program, program), *arguments]
    with subprocess.Popen(command, env=environment, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, SIGKILL)


async def test_only_data_is_delivered_and_only_when_its_sender_is_done(folder):
    working = ["a.csv.1f3a9c2e.partial", "a.csv.writing", "big.csv.lftp-pget-status"]
    litter = ["Thumbs.db", "desktop.ini", "#recycle/old.csv", "_started_42", "_committed_42", "_SUCCESS"]
    folder.put_many(working + litter)
    folder.put_many(["big.csv", "_orders.csv"])
    async with watching(folder, recursive=True) as watcher:
        await watcher.sees("created", "_orders.csv")
        folder.put("a.csv")
        await watcher.sees("created", "a.csv")
        assert watcher.events == [("created", "_orders.csv"), ("created", "a.csv")]
        for name in working:
            folder.remove(name)
        await watcher.sees("created", "big.csv")
    assert len(watcher.events) == 3


@pytest.mark.parametrize("include", ["part-*", "*.csv"])
async def test_a_databricks_jobs_parts_come_with_its_commit(folder, include):
    failed, good = (f"part-00000-tid-{job}-b8650962-21-1-c000.csv" for job in (7, 8))
    folder.put_many(["_started_7", "_started_8"])
    folder.put_many([failed, good, "part-a.csv"])
    async with watching(folder, include=include) as watcher:
        await watcher.sees("created", "part-a.csv")
        folder.put("part-b.csv")
        await watcher.sees("created", "part-b.csv")
        folder.put("_committed_8")
        await watcher.sees("created", good)
    assert [name for _, name in watcher.events] == ["part-a.csv", "part-b.csv", good]


async def test_a_marked_folder_is_listed_again_before_it_counts_as_still(folder):
    if folder.location.is_local:
        pytest.skip("A local disk announces each part")
    folder.put("part-0")
    folder.put("_SUCCESS")
    # No poll will come: only a listing that the marker's rule asks for can find the second part.
    wait = asyncio.create_task(
        wait_for_files(folder, done_file="_SUCCESS", stable_for=0.4, poke_interval=600)
    )
    await asyncio.sleep(0.35)
    folder.put("part-1")
    folder.put("_SUCCESS", b"again")
    assert names(await wait) == ["part-0", "part-1"]


async def test_a_part_long_after_the_marker_makes_it_stale(folder, monkeypatch):
    monkeypatch.setattr(marked_folders, "LONGEST_PAUSE", 0.5)
    folder.put("part-0")
    folder.put("_SUCCESS")
    await asyncio.sleep(1.05)  # Some stores give whole seconds.
    folder.put("part-1")
    message = await refusal(folder, "`part-0` is in a folder whose marker is stale", done_file="_SUCCESS")
    assert "`part-1` is newer than its marker `_SUCCESS`" in message


async def test_parts_that_land_between_two_polls_come_together(sftp_server):
    async with fresh_folder(sftp_server) as folder:
        folder.put("part-0")
        wait = asyncio.create_task(wait_for_files(folder, stable_for=0.4, poke_interval=600))
        await asyncio.sleep(0.35)
        folder.put("part-1")
        assert names(await wait) == ["part-0", "part-1"]


async def test_a_file_dated_an_hour_ahead_is_taken_with_its_marker(sftp_server):
    async with fresh_folder(sftp_server) as folder:
        folder.put("a.csv")
        os.utime(sftp_server.on_disk(folder.address + "a.csv"), (ahead := time.time() + 3600, ahead))
        async with watching(folder, done_file="{name}.done") as watcher:
            await refusal(folder, "has no marker", done_file="{name}.done")
            folder.put("a.csv.done")
            await watcher.sees("created", "a.csv")
        assert names(await wait_for_files(folder, done_file="{name}.done")) == ["a.csv"]


async def test_a_killed_lftp_download_is_delivered_once_it_has_resumed(disk, tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "big.csv").write_bytes(BIG)
    (app := web.Application()).router.add_static("/", source)
    target = disk.path("big.csv")
    async with TestServer(app, host="127.0.0.1") as server, watching(disk, stable_for=0.5) as watcher:
        url = server.make_url("/big.csv")
        get = f"set pget:min-chunk-size 100k; set pget:save-status 0.1; pget -c -n 3 {url} -o {target}"
        with sending("lftp", "--norc", "-c", f"set net:limit-total-rate 100k; {get}", home=tmp_path):
            await async_wait_until(lambda: disk.get("big.csv.lftp-pget-status") and disk.get("big.csv"))
        await refusal(disk, "`big.csv.lftp-pget-status` lies beside it")
        assert disk.get("big.csv") != BIG and not watcher.events
        with sending("lftp", "--norc", "-c", get, home=tmp_path):
            await watcher.sees("created", "big.csv")
            assert disk.get("big.csv") == BIG
    assert [file["size"] for file in watcher.files] == [len(BIG)]


async def test_a_fragment_that_rsync_keeps_is_delivered_once_a_later_run_has_finished_it(disk, tmp_path):
    (source := tmp_path / "big.csv").write_bytes(BIG)
    copy = ["-a", "--partial", str(source), disk.root]
    async with watching(disk) as watcher:
        with sending("rsync", "--bwlimit=500", *copy, home=tmp_path) as rsync:
            await async_wait_until(lambda: any(entry.stat().st_size for entry in os.scandir(disk.root)))
            os.killpg(rsync.pid, SIGTERM)
            await async_wait_until(lambda: disk.get("big.csv"))
        await refusal(disk, "dated 1970-01-01")
        assert disk.get("big.csv") != BIG and not watcher.events
        with sending("rsync", *copy, home=tmp_path):
            await watcher.sees("created", "big.csv")
    assert [file["size"] for file in watcher.files] == [len(BIG)]


@pytest.mark.parametrize("kind", ["local", pytest.param("smb", marks=pytest.mark.server)])
async def test_an_upload_that_died_halfway_is_held_until_it_is_whole(request, kind):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("sheet.xml", BIG[:200_000])
    whole = {
        "a.zip": buffer.getvalue(),
        "b.XLSX": buffer.getvalue(),
        "c.parquet": b"PAR1" + BIG[:999] + b"PAR1",
    }
    async with fresh_folder(request.getfixturevalue(f"{kind}_server")) as folder:
        for name, data in whole.items():
            folder.put(name, data[: len(data) // 2])
        await refusal(folder, "`c.parquet` is cut short")
        async with watching(folder) as watcher:
            folder.put("text.xlsx", b"a,b\n1,2\n")
            await watcher.sees("created", "text.xlsx")
            assert len(watcher.events) == 1
            for name, data in whole.items():
                folder.put(name, data)
                await watcher.sees("created", name)
    assert [file["size"] for file in watcher.files[1:]] == list(map(len, whole.values()))


async def test_an_object_copied_onto_itself_is_one_event_whose_record_still_works(bucket):
    s3, name = bucket.server.s3, bucket.location.root
    bucket.put_many(["a.csv", "b.csv"])
    async with watching(bucket) as watcher:
        await watcher.sees("created", "a.csv")
        await watcher.sees("created", "b.csv")
        await asyncio.sleep(1.05)
        for file in watcher.files:
            where = {"Bucket": name, "Key": file["path"]}
            s3.copy_object(**where, CopySource=where, Metadata={"owner": "x"}, MetadataDirective="REPLACE")
            assert (await bucket.store.stat(file["path"])).version != file["version"]
        bucket.put("c.csv")
        await watcher.sees("created", "c.csv")
    assert len(watcher.events) == 3
    first, second, _ = watcher.files
    await move_all([first], parse_location(bucket.address + "done", bucket.server.conn_id))
    await delete_all([second])
    assert sorted(await bucket.listing(depth=2)) == ["c.csv", "done/" + first["name"]]


async def test_a_dot_in_a_key_is_no_hidden_folder(bucket):
    bucket.server.s3.put_object(Bucket=bucket.location.root, Key="in/c/./y.csv", Body=b"1")
    outcome = await wait_for_files(bucket, recursive=True)
    assert names(outcome) == ["c/./y.csv"]
    await move_all(outcome["files"], parse_location(bucket.address + "done", bucket.server.conn_id))
    assert list(await bucket.listing(depth=9)) == ["done/c/y.csv"]


async def test_what_a_listing_leaves_out_has_a_reason(disk, tmp_path):
    disk.put_many([".staging/a.csv", "#recycle/a.csv", ".file-events/a"])
    os.symlink(tmp_path / "absent", disk.path("broken.csv"))
    os.symlink(tmp_path, disk.path("elsewhere"))
    os.mkfifo(disk.path("pipe.csv"))
    message = await refusal(disk, "left out", recursive=True)
    assert sorted(line.strip() for line in message.splitlines()[1:]) == [
        "`#recycle/` is left out: it is a folder that Synology keeps",
        "`.staging/` is left out: it is a hidden folder",
        "`broken.csv` is left out: it is a broken link",
        "`elsewhere/` is left out: it is a link to a folder",
        "`pipe.csv` is left out: it is a pipe, a socket or a device",
    ]
    disk.put("2027/a.csv")
    await refusal(disk, "`2027/` is left out: it is a subfolder that no pattern reaches")
