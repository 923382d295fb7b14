"""Servers and buckets that differ from a plain one at Amazon. Ceph is real; the rest are habits of moto."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from aiohttp import web

from airflow_file_events.model.errors import AccessDenied, NameTaken, PassingFault, StoreError, VersionChanged
from airflow_file_events.stores.bucket import store as objects
from airflow_file_events.stores.s3 import store as s3
from airflow_file_events.stores.s3 import uploads
from airflow_file_events.stores.s3.conditions import is_amazon
from airflow_file_events.testing.folders import chunks, fresh_folder
from airflow_file_events.transfer.files import Files
from dev.harness import s3_server as moto
from dev.harness.every_store import wait_for_files
from tests.queues.conftest import Place

pytestmark = pytest.mark.server
PAGE = (Path(__file__).parents[2] / "docs/s3.md").read_text()
CONNECTION_EXTRA, LIFECYCLE_RULE = map(json.loads, re.findall(r"```json\n(.*?)```", PAGE, re.S))
LARGE = bytes(objects.PART_SIZE + 1)


async def plain(request, forward):
    return await forward()


@pytest.fixture(params=["ceph", "ignores_conditions", "lacks_conditions"])
def server(request):
    started = request.getfixturevalue("ceph_server" if request.param == "ceph" else "s3_server")
    started.front.intercept = getattr(moto, request.param, plain)
    yield started
    started.front.intercept = None


def on(*kinds):
    return pytest.mark.parametrize("server", kinds, indirect=True)


@pytest.fixture
async def folder(server):
    async with fresh_folder(server) as fresh:
        yield fresh


@pytest.fixture
def copies_in_parts(monkeypatch):
    monkeypatch.setattr(s3, "LARGEST_COPY", 5 << 20)


def is_copy(request):
    return "x-amz-copy-source" in request.headers


def around(server, is_meant, *, before=None, after=None):
    """Act once, just before or after the server carries out a request."""
    habit = server.front.intercept

    async def intercept(request, forward):
        async def acting(**how):
            server.front.intercept = habit
            before and before()
            answer = await forward(**how)
            after and after()
            return answer

        return await habit(request, acting if is_meant(request) else forward)

    server.front.intercept = intercept


@on("ceph")
def test_consumers_on_ceph_get_each_message_once(server):
    place = Place(server)
    with place.queue() as queue:
        for number in range(12):
            queue.put(str(number), properties={"n": number})
        queue.get().nack("not now")

    def consume(_):
        with place.queue() as queue:
            return [(message.text, message.properties["n"], message.ack()) for message in queue]

    with ThreadPoolExecutor(3) as threads:
        got = [(text, n) for some in threads.map(consume, range(3)) for text, n, _ in some]
    assert sorted(got) == sorted((str(number), number) for number in range(12))
    assert (len(place.names(".done/")), place.in_flight()) == (12, [])


def test_a_queue_is_refused_where_two_could_win_and_nothing_is_stranded(server):
    place = Place(server)
    if server.conn_id == "test_ceph":
        server.s3.put_bucket_versioning(
            Bucket=place.location.root, VersioningConfiguration={"Status": "Enabled"}
        )
    place.put("a.csv")
    with place.queue() as queue:
        for call in (queue.get, lambda: queue.put("b")):
            with pytest.raises(StoreError, match=r"(ignores|does not implement) If-"):
                call()
        queue.put("c", name="c.csv", if_exists="replace")
    assert place.in_flight() == [name for name in place.in_flight() if "/notes/" in name]
    assert [name for name in place.names() if name[0] != "."] == ["a.csv", "c.csv"]


async def test_a_move_works_and_replaces_nothing(folder):
    folder.put_many(["a", "b"])
    with pytest.raises(NameTaken):
        await folder.store.move("in/a", "in/b")
    await folder.store.move("in/a", "in/c")
    assert set(await folder.listing(depth=9, hidden_folders=True)) == {"b", "c"}


async def test_a_large_write_replaces_nothing(folder):
    folder.put("a")
    with pytest.raises(NameTaken):
        await folder.store.write("in/a", chunks(LARGE))
    assert folder.get("a") == b"data"


@pytest.mark.parametrize("newer", [b"new", b"longer"])
async def test_a_file_sent_again_before_the_copy_stays_and_is_not_archived(folder, newer):
    folder.put("a", b"old")
    around(folder.server, is_copy, before=lambda: folder.put("a", newer))
    with pytest.raises(VersionChanged):
        await folder.store.move("in/a", "in/b")
    assert (folder.get("a"), folder.get("b")) == (newer, None)


async def test_a_file_sent_again_after_the_copy_stays(folder):
    folder.put("a", b"old")
    around(folder.server, is_copy, after=lambda: folder.put("a", b"new"))
    await folder.store.move("in/a", "in/b")
    assert (folder.get("a"), folder.get("b")) == (b"new", b"old")


@on("ceph")
async def test_on_ceph_a_file_sent_again_at_the_last_moment_stays(folder):
    folder.put("a", b"old")
    around(folder.server, lambda request: request.method == "DELETE", before=lambda: folder.put("a", b"new"))
    await folder.store.move("in/a", "in/b")
    assert (folder.get("a"), folder.get("b")) == (b"new", b"old")


@pytest.mark.parametrize("body", ["", " \n", '<?xml version="1.0"?>\n', "<CopyObjectResult/>"])
@pytest.mark.parametrize("was_made", [False, True])
async def test_a_copy_whose_answer_breaks_off_is_tried_again(s3_server, monkeypatch, body, was_made):
    broken = []

    async def break_off(request, forward):
        if not is_copy(request) or broken:
            return await forward()
        broken.append(was_made and await forward())
        return web.Response(text=body)

    monkeypatch.setattr(s3_server.front, "intercept", break_off)
    async with fresh_folder(s3_server) as folder:
        folder.put("a")
        await Files(folder.store).move("in/a", "in/b")
        assert (len(broken), folder.get("a"), folder.get("b")) == (1, None, b"data")


@pytest.mark.parametrize("step", ["uploads", "partNumber", "uploadId"])
async def test_no_step_of_a_large_copy_counts_without_its_answer(
    s3_server, monkeypatch, copies_in_parts, step
):
    async def break_off(request, forward):
        is_meant = step in request.query and (request.method == "POST") == (step != "partNumber")
        return web.Response() if is_meant else await forward()

    monkeypatch.setattr("airflow_file_events.stores.retry._ATTEMPTS", 1)
    monkeypatch.setattr(s3_server.front, "intercept", break_off)
    async with fresh_folder(s3_server) as folder:
        folder.put("a", LARGE)
        with pytest.raises(PassingFault):
            await folder.store.move("in/a", "in/b")
        assert set(await folder.listing()) == {"a"}


@pytest.mark.parametrize("nested", [False, True])
async def test_a_bucket_that_demands_headers(s3_server, monkeypatch, copies_in_parts, nested):
    demanded = {
        "x-amz-server-side-encryption": "aws:kms",
        "x-amz-server-side-encryption-aws-kms-key-id": "alias/acme",
        "x-amz-acl": "bucket-owner-full-control",
    }

    async def demand(request, forward):
        creates = request.method in ("PUT", "POST") and "uploadId" not in request.query
        wanted = {"x-amz-request-payer": "requester", **(demanded if creates else {})}
        if all(request.headers.get(name) == value for name, value in wanted.items()):
            return await forward()
        return moto.error_response(request, 403, "AccessDenied", "Access Denied")

    monkeypatch.setattr(s3_server.front, "intercept", demand)
    async with fresh_folder(s3_server) as folder:
        with pytest.raises(AccessDenied, match="requester_pays or extra_args"):
            await folder.listing()
        extra = {"service_config": {"s3": CONNECTION_EXTRA}} if nested else CONNECTION_EXTRA
        connection = {**s3_server.connection, "extra": {**s3_server.connection["extra"], **extra}}
        monkeypatch.setenv("AIRFLOW_CONN_TEST_S3", json.dumps(connection))
        await folder.store.refresh()
        for name, data in {"small": b"data", "large": LARGE}.items():
            first = await folder.store.write("in/draft", chunks(b"first"))
            await folder.store.write("in/draft", chunks(data), if_version=first.version)
            await folder.store.move("in/draft", f"in/{name}")
            assert await Files(folder.store).read(f"in/{name}") == data
        assert len((await wait_for_files(folder))["files"]) == 2


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        ({"extra_args": {"acl": "x"}}, "'acl'"),
        ({"extra_args": "AES256"}, "must be an object"),
        ({"requester_pays": "maybe"}, "requester_pays"),
    ],
)
async def test_a_mistyped_demand_is_named(s3_server, monkeypatch, extra, named):
    connection = {**s3_server.connection, "extra": {**s3_server.connection["extra"], **extra}}
    monkeypatch.setenv("AIRFLOW_CONN_TEST_S3", json.dumps(connection))
    async with fresh_folder(s3_server) as folder:
        with pytest.raises(AccessDenied, match=named):
            await folder.listing()


def test_a_queue_in_a_versioned_bucket_leaves_its_litter_where_the_manuals_rule_reaches(
    s3_server, ceph_server
):
    for server in (ceph_server, s3_server):
        place = Place(server)
        bucket = {"Bucket": place.location.root}
        server.s3.put_bucket_versioning(**bucket, VersioningConfiguration={"Status": "Enabled"})
        server.s3.put_bucket_lifecycle_configuration(
            **bucket, LifecycleConfiguration={"Rules": [LIFECYCLE_RULE]}
        )
    with place.queue() as queue:
        queue.put("42", name="a.txt")
        queue.get().ack()
    versions = s3_server.s3.list_object_versions(**bucket)["Versions"]
    old = {version["Key"] for version in versions if not version["IsLatest"]}
    assert {key for key in old if not key.startswith(LIFECYCLE_RULE["Filter"]["Prefix"])} == {"in/a.txt"}
    assert len(old) > 3


@pytest.mark.parametrize(
    ("endpoint", "expected"),
    [
        ("https://s3.eu-west-1.amazonaws.com", True),
        ("https://bucket.vpce-1.s3.cn-north-1.vpce.amazonaws.com.cn:443/", True),
        ("https://s3.amazonaws.com.example", False),
    ],
)
def test_only_amazon_is_taken_at_its_word(endpoint, expected):
    assert is_amazon(endpoint) is expected


@on("ceph")
async def test_an_upload_is_under_way_while_its_parts_keep_coming(folder, monkeypatch):
    client, began = folder.server.s3, {}
    for name in ("live.csv", "abandoned.csv", "unwanted.log"):
        where = {"Bucket": folder.location.root, "Key": folder.path(name)}
        began[name] = {**where, "UploadId": client.create_multipart_upload(**where)["UploadId"]}

    async def under_way():
        return await folder.store.uploads_under_way(folder.root, lambda path: path.endswith(".csv"))

    now = pytest.approx(time.time(), abs=30)
    assert await under_way() == {folder.path("live.csv"): now, folder.path("abandoned.csv"): now}
    monkeypatch.setattr(uploads, "ABANDONED_AFTER", 3)
    time.sleep(3)
    client.upload_part(**began["live.csv"], PartNumber=1, Body=b"1")
    assert list(await under_way()) == [folder.path("live.csv")]


@on("ceph")
@pytest.mark.parametrize(("status", "code"), [(403, "AccessDenied"), (404, "NoSuchUpload"), (501, "Other")])
async def test_a_marked_folder_is_taken_where_uploads_cannot_be_listed(folder, status, code):
    refused = []

    async def refusing(request, forward):
        if "uploads" not in request.query:
            return await forward()
        refused.append(request)
        return web.Response(status=status, text=f"<Error><Code>{code}</Code></Error>")

    folder.put_many(["part-0", "_SUCCESS"])
    folder.server.front.intercept = refusing
    found = await wait_for_files(folder, done_file="_SUCCESS", stable_for=1)
    assert [file["name"] for file in found["files"]] == ["part-0"]
    assert refused
