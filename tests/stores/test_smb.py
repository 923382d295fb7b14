"""Shares, locks and the writer probe."""

import asyncio
import io
import os
import socket
import time
import zipfile

import pytest
import smbclient
from smbclient._io import SMBFileTransaction, SMBRawIO, set_info
from smbprotocol.file_info import FileBasicInformation

from airflow_file_events.model.errors import (
    FolderMissing,
    InvalidDefinition,
    NameTaken,
    PassingFault,
    StoreError,
)
from airflow_file_events.model.location import parse_location
from airflow_file_events.model.scope import Scope
from airflow_file_events.stores.registry import open_store
from airflow_file_events.stores.smb import store as smb
from airflow_file_events.stores.smb.renaming import name_lock
from airflow_file_events.testing.conformance.changing import winners
from airflow_file_events.testing.folders import chunks, fresh_folder
from dev.harness.every_store import wait_for_files
from dev.harness.smb_server import SmbServer


@pytest.fixture
async def folder(smb_server):
    async with fresh_folder(smb_server) as fresh:
        yield fresh


@pytest.fixture
def open_as_sender(folder, smb_server):
    with smb_server.sender() as login:
        yield lambda name, mode, sharing: smbclient.open_file(
            smb_server.unc(folder.address + name), mode, share_access=sharing, **login
        )


async def inspect(folder, name, probe_writers=True):
    return (await folder.store.inspect([folder.path(name)], probe_writers=probe_writers))[0]


async def test_a_unc_path(folder, smb_server):
    folder.put("a.csv")
    location = parse_location(smb_server.unc(folder.address + "a.csv"), smb_server.conn_id)
    store = open_store(location)
    assert (await store.stat(await store.resolve(location.path))).size == 4
    assert await store.resolve("/data\\in\\..\\out\\") == "/data/out/"
    await store.close()


async def test_the_share_must_be_named_and_exist(folder):
    with pytest.raises(InvalidDefinition, match="names no share"):
        await anext(folder.store.list(Scope("/")))
    with pytest.raises(FolderMissing, match=r"No such share.*absent"):
        await anext(folder.store.list(Scope("/absent/in/")))


@pytest.mark.parametrize("share", ["/sealed/", "/dfs/link/", "/DATA/"])
async def test_encrypted_shares_dfs_links_and_letter_case(folder, share):
    folder.root = folder.root.replace("/data/", share)
    folder.put("a.csv")
    assert await folder.listing() == {"a.csv": await folder.store.stat(folder.path("a.csv"))}
    await folder.store.move(folder.path("a.csv"), folder.path("done/a.csv"))
    await folder.store.write(folder.path("b.csv"), chunks(b"new"))
    assert (folder.get("done/a.csv"), folder.get("b.csv")) == (b"data", b"new")


async def test_the_top_of_a_share_and_a_move_between_shares(folder, smb_server):
    folder.put("a.csv")
    await folder.store.move(folder.path("a.csv"), "/other/a.csv")
    assert folder.get("a.csv") is None
    (page,) = [page async for page in folder.store.list(Scope("/other/"))]
    assert page.files == [await folder.store.stat("/other/a.csv")]
    assert (smb_server.home / "other/a.csv").read_bytes() == b"data"


@pytest.mark.parametrize("sharing", [None, "r", "rwd"])
async def test_the_probe_sees_an_open_writer(folder, open_as_sender, sharing):
    with open_as_sender("a.csv", "wb", sharing) as upload:
        upload.truncate(1000)
        found = await inspect(folder, "a.csv")
        assert (found.writer_open, found.readable, found.file.size) == (True, True, 1000)
        assert (await inspect(folder, "a.csv", probe_writers=False)).writer_open is None
    assert (await inspect(folder, "a.csv")).writer_open is False
    open_as_sender("a.csv", "ab", None).close()  # The probe has let go.


async def test_a_reader_is_no_writer_and_reading_blocks_nobody(folder, open_as_sender):
    folder.put("a.csv")
    with open_as_sender("a.csv", "rb", "r"):
        assert (await inspect(folder, "a.csv")).writer_open is False
    reading = folder.store.read(folder.path("a.csv"))
    assert await anext(reading) == b"data"
    open_as_sender("a.csv", "ab", "r").close()
    await reading.aclose()
    open_as_sender("a.csv", "ab", None).close()


async def test_a_file_that_is_being_written_is_not_moved(folder, open_as_sender, monkeypatch):
    monkeypatch.setattr(smb, "_PAUSES_WHILE_IN_USE", (0,))
    with open_as_sender("a.csv", "wb", "rwd"), pytest.raises(PassingFault, match="Another program"):
        await folder.store.move(folder.path("a.csv"), folder.path("b.csv"))
    await folder.store.move(folder.path("a.csv"), folder.path("b.csv"))
    assert set(await folder.listing()) == {"b.csv"}


@pytest.mark.parametrize(("share", "is_quick"), [("/data/", True), ("/sealed/", True), ("/dfs/link/", False)])
async def test_many_files_are_probed_to_the_same_result(folder, open_as_sender, smb_server, share, is_quick):
    names = [f"{'Bestellübersicht 📦'[:length]}_.csv" for length in range(19)] + ["sub/a.csv", "secret.csv"]
    folder.put_many(names)
    folder.put("cut.zip", b"PK\3\4 and no more")
    smb_server.on_disk(folder.address + "secret.csv").chmod(0)
    names += ["open.csv", "absent.csv", "sub", "what?.csv"]
    folder.root = folder.root.replace("/data/", share)
    paths = list(map(folder.path, names))
    with open_as_sender("open.csv", "wb", "rwd"):
        *together, cut = await folder.store.inspect([*paths, folder.path("cut.zip")], probe_writers=True)
        assert together == [await inspect(folder, name) for name in names]
        quick = await folder.store._probe_many(paths)
    assert together[names.index("open.csv")].writer_open and cut.cut_short == "zip"
    assert set(quick) >= set(paths[:20]) if is_quick else not quick


async def test_probes_keep_within_the_credits_of_a_sparing_server(tmp_path):
    class Sparing(SmbServer):
        conn_id, options = "sparing_smb", "smb2 max credits = 128"

    with Sparing.running(tmp_path) as server, server.proxied(0.05):
        async with fresh_folder(server) as folder:
            folder.put_many(names := [f"{number}.csv" for number in range(200)])
            paths = list(map(folder.path, names))
            assert set(await folder.store._probe_many(paths)) == set(paths)


async def test_identity_survives_a_rename(folder):
    folder.put_many(["a.csv", "other.csv"])
    before = await inspect(folder, "a.csv")
    await folder.store.move(folder.path("a.csv"), folder.path("b.csv"))
    after = await inspect(folder, "b.csv")
    assert before.identity == after.identity != (await inspect(folder, "other.csv")).identity
    assert after.created_at == pytest.approx(after.file.modified_at, abs=60)


async def test_stat_does_not_invent_a_second_spelling(folder):
    folder.put("Orders.csv")
    assert await folder.store.stat(folder.path("orders.csv")) is None


@pytest.mark.parametrize("name", ["..\\outside.csv", "a.csv:stream", "what?.csv"])
async def test_names_that_smb_cannot_hold_are_refused(folder, smb_server, name):
    folder.put("a.csv")
    with pytest.raises(StoreError, match="does not allow"):
        await folder.store.write(folder.path(name), chunks(b"x"))
    with pytest.raises(StoreError, match="does not allow"):
        await folder.store.move(folder.path("a.csv"), folder.path(name))
    assert os.listdir(smb_server.on_disk(folder.address)) == ["a.csv"]


async def listing_of(store, folder):
    pages = [page async for page in store.list(Scope(folder, depth=8))]
    names = {file.path.removeprefix(folder) for page in pages for file in page.files}
    return names, pages[-1]


@pytest.fixture
def host_that_is_down(smb_server):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.9", smb_server.port))
        yield


async def test_a_recursive_listing_goes_through_dfs_links(folder, smb_server, host_that_is_down):
    folder.put_many(["a.csv", "sub/b.csv"])
    top = smb_server.home / "dfs" / (name := folder.root.split("/")[2])
    smb_server.make_folder(top)
    targets = {
        "near": f"127.0.0.1\\data\\{name}",
        "far": f"localhost\\data\\{name}",
        "down": "127.0.0.9\\data",
    }
    for link, target in targets.items():
        (top / link).symlink_to(f"msdfs:{target}")
    for _ in range(2):
        names, page = await listing_of(folder.store, f"/dfs/{name}/")
        assert names == {"near/a.csv", "near/sub/b.csv", "far/a.csv", "far/sub/b.csv"}
        assert "where a DFS link leads" in page.skipped[f"/dfs/{name}/down/"]


async def test_reads_at_once_through_a_dfs_link_to_a_second_host(folder):
    for number in range(8):
        folder.put(str(number), bytes([number]) * 3_000_000)
    root = folder.root.replace("/data/", "/dfs/far/")

    async def read(number):
        return b"".join([chunk async for chunk in folder.store.read(f"{root}{number}")])

    for _ in range(2):  # The second time, the library remembers where the link leads.
        assert await asyncio.gather(*map(read, range(8))) == [bytes([n]) * 3_000_000 for n in range(8)]
        await folder.store.close()


async def test_what_is_both_hidden_and_system_is_left_out_with_a_reason(folder, smb_server):
    marks = {"both.csv": 6, "hidden.csv": 2, "system.csv": 4, "private": 6}
    folder.put_many(["both.csv", "hidden.csv", "system.csv", "private/a.csv"])
    with smb_server.sender() as login:
        for name, attributes in marks.items():
            unc = smb_server.unc(folder.address + name)
            with SMBRawIO(unc, share_access="rwd", desired_access=0x100, **login) as entry:
                (change := FileBasicInformation())["file_attributes"] = attributes
                for field in ("creation_time", "last_access_time", "last_write_time", "change_time"):
                    change[field] = 0
                with SMBFileTransaction(entry) as transaction:
                    set_info(transaction, change)
    names, page = await listing_of(folder.store, folder.root)
    assert names == {"hidden.csv", "system.csv"}
    assert page.ignored == {
        folder.path(name): "marked Hidden and System" for name in ("both.csv", "private/")
    }
    assert await folder.store.stat(folder.path("both.csv")) is None


async def test_a_name_that_the_server_has_substituted_is_explained(folder):
    folder.put("sales_2027-01-04T06:00:00.csv")
    ended = await wait_for_files(folder, include="sales_*.csv", timeout=1)
    assert "~" in ended["message"] and "the server has substituted" in ended["message"]


async def test_a_zip_that_is_cut_short_is_told_from_a_whole_one(folder):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("a", os.urandom(100_000))
    for data, cut in ((content.getvalue()[:-30], "zip"), (content.getvalue(), None), (b"never a zip", None)):
        folder.put("a.xlsx", data)
        assert (await inspect(folder, "a.xlsx")).cut_short == cut


async def test_rivals_for_a_name_never_replace_each_other(folder):
    """Unaided, Samba lets two win about one race in six."""
    stores = [folder.another_store() for _ in range(6)]
    for name in map(str, range(60)):
        sources = [f"{name}-{rival}" for rival in range(len(stores))]
        folder.put_many(sources)
        moves = [
            s.move(folder.path(each), folder.path(name)) for s, each in zip(stores, sources, strict=True)
        ]
        assert len(await winners(moves, NameTaken)) == 1
    assert len(os.listdir(folder.server.on_disk(folder.address))) == 60 * len(stores)


async def test_a_lock_that_outlived_its_server_is_removed(folder):
    folder.put_many(["a.csv"])
    lock = folder.server.on_disk(folder.address) / name_lock("/B.csv")[1:]
    lock.touch()
    os.utime(lock, (0, time.time() - 3600))
    await folder.store.move(folder.path("a.csv"), folder.path("b.csv"))
    assert os.listdir(lock.parent) == ["b.csv"]
