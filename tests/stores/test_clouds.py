"""What S3 and Azure have in common, beyond the conformance suite."""

import asyncio
import base64
import json

import pytest
from aiohttp import web

from airflow_file_events.model.errors import (
    AccessDenied,
    FolderMissing,
    NameTaken,
    PassingFault,
    StoreError,
    VersionChanged,
)
from airflow_file_events.model.files import MAX_DEPTH
from airflow_file_events.model.location import parse_location
from airflow_file_events.model.scope import Scope
from airflow_file_events.stores import retry
from airflow_file_events.stores.azure import client as azure
from airflow_file_events.stores.bucket import store as objects
from airflow_file_events.stores.gcs import client as google
from airflow_file_events.stores.registry import open_store
from airflow_file_events.stores.s3 import client as aws
from airflow_file_events.testing.folders import chunks, fresh_folder
from airflow_file_events.transfer.batch import move_all
from dev.harness.every_store import wait_for_files

pytestmark = pytest.mark.server
WRONG = base64.b64encode(b"not-the-password").decode()


@pytest.fixture(params=["s3", "azure", "gcs"])
def server(request):
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture
async def folder(server):
    async with fresh_folder(server) as fresh:
        server.front.requests.clear()
        yield fresh
    server.front.intercept = None


def before(folder, method, action):
    """Run `action` just before the next request with this method reaches the server."""

    async def intercept(request, forward):
        if request.method == method:
            folder.server.front.intercept = None
            action()
        return await forward()

    folder.server.front.intercept = intercept


async def test_folder_markers_are_not_files(folder):
    folder.put("", b"")
    folder.put("empty/", b"")
    assert await folder.listing(depth=MAX_DEPTH) == {}
    assert await folder.store.stat(folder.path("empty/")) is None
    assert await folder.store.is_folder(folder.path("empty"))


async def test_a_copy_tool_is_known_by_its_metadata(folder):
    server, stamp = folder.server, {"Mtime": "1799086348.3"}
    folder.put_many(["plain", "copied"])
    if folder.location.scheme == "s3":
        server.s3.put_object(Bucket=folder.location.root, Key=folder.path("copied"), Metadata=stamp)
    elif folder.location.scheme == "gs":
        server.patch(folder.address + "copied", metadata=stamp)
    else:
        server.blob(folder.address + "copied").set_blob_metadata(stamp)
    paths = [folder.path(name) for name in ("plain", "copied", "gone")]
    assert await folder.store.were_copied(paths) == [False, True, False]


async def test_keys_that_no_disk_allows(folder):
    names = [
        "a//b.csv",
        " lead and trail ",
        "what?<>|*:.csv",
        'quote".csv',
        "sub",
        "sub/file",
        "&amp;",
        "tab\t.csv",
    ]
    for name in names:
        folder.put(name, name.encode())
    for depth in (3, MAX_DEPTH):
        assert set(listed := await folder.listing(depth=depth)) == set(names)
    for name in names:
        assert await folder.store.stat(folder.path(name)) == listed[name]
        assert name in await folder.listing(depth=3, prefixes=(name,))
        await folder.store.move(folder.path(name), f"out/{name}")
    assert await folder.listing(depth=MAX_DEPTH) == {}


async def test_neighbouring_listings_take_one_request(folder):
    folder.put_many([f"{n}/a.csv" for n in range(5)])

    async def count(n):
        return sum([len(page.files) async for page in folder.store.list(Scope(folder.path(f"{n}/")))])

    assert await asyncio.gather(*map(count, range(20))) == [1] * 5 + [0] * 15
    assert len(folder.server.front.requests) == 1


async def test_a_burst_is_confirmed_with_one_request(folder):
    folder.put_many([f"{n}.csv" for n in range(25)])
    paths = [folder.path(f"{n}.csv") for n in range(30)]
    found = await folder.store.stat_many(paths)
    assert len(folder.server.front.requests) == 1
    assert found == [await folder.store.stat(path) for path in paths]


async def test_the_same_bytes_sent_again_are_a_new_version(folder):
    folder.put("daily.csv")
    first = await folder.store.stat(folder.path("daily.csv"))
    await asyncio.sleep(1.05)
    folder.put("daily.csv")
    assert (await folder.listing())["daily.csv"].version != first.version
    with pytest.raises(VersionChanged):
        await folder.store.delete(first.path, if_version=first.version)


async def test_a_missing_bucket_is_named(folder):
    store = open_store(parse_location(f"{folder.location.scheme}://no-such-one/in/", folder.server.conn_id))
    with pytest.raises(FolderMissing, match="no-such-one"):
        await anext(store.list(Scope("in/")))
    await store.close()


@pytest.mark.parametrize("server", ["s3", "azure"], indirect=True)
async def test_a_wrong_secret_is_refused_until_the_connection_is_edited(folder, monkeypatch):
    folder.put("a.csv")
    with monkeypatch.context() as patch:
        wrong = {**folder.server.connection, "password": WRONG}
        patch.setenv(f"AIRFLOW_CONN_{folder.server.conn_id.upper()}", json.dumps(wrong))
        for call in (folder.listing(), folder.store.stat(folder.path("a.csv"))):
            with pytest.raises(AccessDenied, match=r"SignatureDoesNotMatch|AuthorizationFailure") as caught:
                await call
            assert WRONG not in str(caught.value)
    await folder.store.refresh()
    assert set(await folder.listing()) == {"a.csv"}


@pytest.mark.parametrize("status", [429, 500, 502, 503])
async def test_throttling_and_server_errors_pass(folder, status):
    async def refuse(request, forward):
        return web.Response(status=status, text="<html>Busy", content_type="text/html")

    folder.server.front.intercept = refuse
    store, path = folder.store, folder.path("a.csv")
    for call in (
        folder.listing(),
        store.stat(path),
        anext(store.read(path)),
        store.write(path, chunks(b"x")),
        store.delete(path),
    ):
        with pytest.raises(PassingFault):
            await call


@pytest.mark.parametrize(
    "damage",
    [lambda body: body[: len(body) // 2], lambda _: b"", lambda _: b"<html>Sign in</html>"],
    ids=["half", "nothing", "portal"],
)
async def test_a_damaged_listing_is_never_an_empty_folder(folder, damage):
    async def answer(request, forward):
        return web.Response(body=damage((await forward()).body), content_type="application/xml")

    folder.put("a.csv")
    folder.server.front.intercept = answer
    with pytest.raises(PassingFault):
        await folder.listing()


async def test_a_download_that_is_cut_off_is_a_passing_fault(folder):
    async def half(request, forward):
        whole = await forward()
        answer = web.StreamResponse(status=whole.status, headers=whole.headers)
        answer.content_length = len(whole.body)
        await answer.prepare(request)
        await answer.write(whole.body[:500])
        request.transport.close()
        return answer

    folder.put("a.csv", bytes(1000))
    folder.server.front.intercept = half
    with pytest.raises(PassingFault):
        [chunk async for chunk in folder.store.read(folder.path("a.csv"))]


async def test_silence_times_out(folder, monkeypatch):
    monkeypatch.setattr(aws, "SILENCE_SECONDS", 0.2)
    monkeypatch.setattr(google, "SILENCE_SECONDS", 0.2)
    monkeypatch.setitem(azure._TIMEOUTS, "read_timeout", 0.2)
    folder.server.front.intercept = lambda *_: asyncio.sleep(60)
    with pytest.raises(PassingFault):
        await folder.listing()


async def test_a_call_under_way_survives_close(folder):
    async def slowly(request, forward):
        await asyncio.sleep(0.2)
        return await forward()

    folder.put("a.csv")
    folder.server.front.intercept = slowly
    call = asyncio.create_task(folder.store.stat(folder.path("a.csv")))
    while not folder.server.front.requests:
        await asyncio.sleep(0.01)
    await folder.store.close()
    assert (await call).size == 4


async def test_a_file_sent_again_during_its_move_stays(folder):
    folder.put("a.csv", b"old")
    before(folder, "DELETE", lambda: folder.put("a.csv", b"newer"))
    await folder.store.move(folder.path("a.csv"), folder.path("b.csv"))
    assert (folder.get("a.csv"), folder.get("b.csv")) == (b"newer", b"old")


async def test_a_move_onto_itself_keeps_the_file(folder):
    folder.put("a.csv")
    await folder.store.move(folder.path("a.csv"), folder.path("a.csv"), replace=True)
    with pytest.raises(StoreError, match="folder"):
        await folder.store.move(folder.path("a.csv"), folder.path("archive/"))
    assert folder.get("a.csv") == b"data"


async def test_a_large_write_is_sent_as_it_comes_and_keeps_its_condition(folder):
    async def parts():
        yield bytes(objects.PART_SIZE)
        assert folder.server.front.count("PUT ") in (1, 2), "Two, if the server kept only some of it"
        folder.put("big", b"first")
        yield b"end"

    with pytest.raises((NameTaken, PassingFault)):
        await folder.store.write(folder.path("big"), parts())
    assert folder.get("big") == b"first"


@pytest.mark.parametrize("same_try", [True, False])
async def test_a_move_whose_copy_goes_unanswered_is_archived_once(folder, monkeypatch, same_try):
    lost = []

    async def lose_the_answer(request, forward):
        answer = await forward()
        has_source = any(name.lower().endswith("-copy-source") for name in request.headers)
        if not lost and (has_source or "/rewriteTo/" in request.path):
            lost.append(request.path)
            return web.Response(status=503)
        return answer

    def archive():
        old = parse_location(folder.address + "old/", folder.server.conn_id)
        return move_all(records, old, is_retry=bool(lost))

    folder.put("a.csv")
    records = (await wait_for_files(folder))["files"]
    folder.server.front.intercept = lose_the_answer
    if not same_try:
        monkeypatch.setattr(retry, "_ATTEMPTS", 1)
        assert isinstance((await archive())[0], PassingFault)
    assert [record["name"] for record in await archive()] == ["a.csv"]
    assert lost and set(await folder.listing(depth=2)) == {"old/a.csv"}


@pytest.mark.parametrize("depth", [3, MAX_DEPTH])
async def test_what_a_listing_leaves_out_has_a_reason(folder, depth):
    folder.put_many(["a", "sub/.hidden/deep/b", ".file-events/format"])
    folder.put("odd/", b"a whole report")
    pages = [page async for page in folder.store.list(Scope(folder.root, depth))]
    assert {path: what for page in pages for path, what in page.ignored.items()} == {
        "in/sub/.hidden/": "a hidden folder",
        "in/odd/": "an object with data whose name ends like a folder's",
    }
