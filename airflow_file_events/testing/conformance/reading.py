"""What every store does alike."""

import asyncio
import random
import time

import pytest

from airflow_file_events.model.errors import (
    AccessDenied,
    FileMissing,
    FolderMissing,
)
from airflow_file_events.model.files import MAX_DEPTH
from airflow_file_events.model.location import parse_location
from airflow_file_events.model.scope import Scope
from airflow_file_events.stores.registry import open_store

TREE = ["a.csv", "ab.txt", "b.csv", "sub/a.csv", "sub/deep/c.csv", "super/d.csv", ".hidden/e.csv"]
ODD_NAMES = [
    "two  spaces.csv",
    "q1+a%2Bb.csv",
    "100%.csv",
    "a#b&c=d;e,f.csv",
    "it's [1] (2) {3} $4 @5 !6.csv",
    "-rf",
    "caf\u00e9.csv",
    "the\u0301.csv",
    "注文 📦.csv",
    "odd +%20#/inner.csv",
]


async def everything(folder):
    return await folder.listing(depth=MAX_DEPTH, hidden_folders=True)


async def content(folder, name):
    return b"".join([chunk async for chunk in folder.store.read(folder.path(name))])


async def test_an_empty_folder_lists_nothing(folder):
    assert await everything(folder) == {}


async def test_a_listing_holds_what_its_scope_asks_for(folder):
    folder.put_many(TREE)
    assert set(await folder.listing()) == {"a.csv", "ab.txt", "b.csv"}
    assert set(await folder.listing(depth=2)) == set(TREE) - {"sub/deep/c.csv", ".hidden/e.csv"}
    assert set(await folder.listing(depth=MAX_DEPTH)) == set(TREE) - {".hidden/e.csv"}
    assert set(await everything(folder)) == set(TREE)
    assert set(await folder.listing(prefixes=("a",))) == {"a.csv", "ab.txt"}
    assert set(await folder.listing(depth=2, prefixes=("b", "su"))) == {"b.csv", "sub/a.csv", "super/d.csv"}
    assert set(await folder.listing(depth=3, prefixes=("sub/deep/",))) == {"sub/deep/c.csv"}
    assert await folder.listing(depth=3, prefixes=("absent/", "z")) == {}


async def test_a_listing_follows_changes(folder):
    folder.put_many(["kept", "changed", "removed"])
    before = await folder.listing()
    folder.put("changed", b"other data")
    folder.put("added")
    folder.remove("removed")
    after = await folder.listing()
    assert set(after) == {"kept", "changed", "added"}
    assert after["kept"] == before["kept"]
    assert after["changed"].version != before["changed"].version


async def test_overlapping_listings_do_not_disturb_each_other(folder):
    folder.put_many(TREE)
    found = await asyncio.gather(*(folder.listing(depth=2, prefixes=(p,)) for p in ("a", "b", "sub/", "a")))
    assert [set(f) for f in found] == [{"a.csv", "ab.txt"}, {"b.csv"}, {"sub/a.csv"}, {"a.csv", "ab.txt"}]


async def test_a_large_folder_comes_in_pages(folder):
    names = [f"{number:04}.csv" for number in range(2600)]
    folder.put_many(names)
    pages = [page async for page in folder.store.list(Scope(folder.root))]
    assert sorted(file.path for page in pages for file in page.files) == [folder.path(n) for n in names]
    assert max(len(page.files) for page in pages) <= 2500, "Yield a new Page about every 2,000 files."

    abandoned = folder.store.list(Scope(folder.root))
    await anext(abandoned)
    await abandoned.aclose()
    assert await folder.store.stat(folder.path(names[0]))


async def test_a_missing_folder_is_an_error_where_folders_exist(folder):
    """Buckets, whose paths start with no slash, have prefixes instead of folders."""
    listing = folder.store.list(Scope(folder.path("absent/")))
    if folder.root.startswith("/"):
        with pytest.raises(FolderMissing, match="absent"):
            await anext(listing)
    else:
        assert [file async for page in listing for file in page.files] == []


async def test_stat_and_inspect_equal_the_listing(folder):
    folder.put("a.csv", b"12345")
    folder.put("sub/empty", b"")
    listed = await everything(folder)
    assert {name: file.size for name, file in listed.items()} == {"a.csv": 5, "sub/empty": 0}
    assert abs(listed["a.csv"].modified_at - time.time()) < 600

    paths = [folder.path(name) for name in ("sub/empty", "absent", "a.csv")]
    expected = [listed["sub/empty"], None, listed["a.csv"]]
    assert [await folder.store.stat(path) for path in paths] == expected
    assert list(await folder.store.stat_many(paths)) == expected
    for probe_writers in (False, True):
        inspected = await folder.store.inspect(paths, probe_writers=probe_writers)
        assert [one and one.file for one in inspected] == expected
        assert all(one.readable and not one.writer_open for one in inspected if one)
    assert await everything(folder) == listed


async def test_folders_are_not_files(folder):
    folder.put("sub/a.csv")
    for name in ("sub", "absent/a.csv", "sub/a.csv/below"):
        assert await folder.store.stat(folder.path(name)) is None
    assert await folder.store.is_folder(folder.path("sub"))
    assert await folder.store.is_folder(folder.path("sub/"))
    assert not await folder.store.is_folder(folder.path("sub/a.csv"))
    assert not await folder.store.is_folder(folder.path("absent"))


async def test_odd_names_keep_their_spelling(folder):
    for name in ODD_NAMES:
        folder.put(name, name.encode())
    listed = await everything(folder)
    assert set(listed) == set(ODD_NAMES)
    for name in ODD_NAMES:
        assert await folder.store.stat(folder.path(name)) == listed[name]
        assert await content(folder, name) == name.encode()


@pytest.mark.parametrize(("start", "stop"), [(0, 1), (7, 1_100_000), (1_199_999, None), (5, 2_000_000)])
async def test_reading_a_range(folder, start, stop):
    folder.put("a.bin", data := random.Random(0).randbytes(1_200_000))
    parts = [part async for part in folder.store.read_range(folder.path("a.bin"), start, stop)]
    assert b"".join(parts) == data[start:stop]


async def test_reading_a_missing_file(folder):
    with pytest.raises(FileMissing, match=r"absent\.csv"):
        await content(folder, "absent.csv")


async def test_a_store_connects_again_after_close(folder):
    folder.put("a.csv")
    before = await folder.listing()
    await folder.store.close()
    await folder.store.close()
    assert await folder.listing() == before


async def test_an_undefined_connection_is_named(folder):
    store = open_store(parse_location(folder.address, "not_defined"))
    with pytest.raises(AccessDenied, match="not_defined"):
        await anext(store.list(Scope(await store.resolve(folder.root))))
    await store.close()


async def test_a_large_file_is_read_whole(folder):
    folder.put("a.bin", data := random.Random(0).randbytes(3_000_001))
    abandoned = folder.store.read(folder.path("a.bin"))
    await anext(abandoned)
    await abandoned.aclose()
    assert await content(folder, "a.bin") == data
