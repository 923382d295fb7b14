"""The names in each watcher's events, in pages of its asset's state, so that a search reads few events.

The API server writes it. It only says which events to read, and later events are read without it, so it may
be behind or deleted at any time. A page's `updated_at` is the time of its last event.
"""

from __future__ import annotations

import heapq
import time
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from sqlalchemy import delete, func, insert, or_, select
from sqlalchemy.orm import Session

from airflow_file_events.compat.database import AssetEvent, AssetModel
from airflow_file_events.compat.database import AssetStateStoreModel as Entry
from airflow_file_events.monitoring.names import Names, spelled
from airflow_file_events.monitoring.stored import ACTIVE_WATCHERS, lock_asset, read_event

_PAGE_SIZE = 50_000
_PAGES_AT_ONCE = 10
# An event gets its time before it is committed, and from its own triggerer's clock.
_COMMITTED_AFTER = timedelta(minutes=10)
# The range lets the database use its index, whatever its collation.
_IS_PAGE = Entry.key.between("names/0", "names/z") & Entry.key.startswith("names/")


class _Page(msgspec.Struct):
    first: int
    last: int = 0
    """The ids of its events."""
    folders: list[str] = []
    text: str = ""
    """A line for each file: its name, a tab and its event's id."""


def extents(
    session: Session, asset_ids: Collection[int]
) -> dict[int, tuple[datetime | None, datetime | None]]:
    """For each asset, the time up to which its events are indexed, and that of its newest."""
    indexed = select(func.max(Entry.updated_at)).where(Entry.asset_id == AssetModel.id, _IS_PAGE)
    newest = select(func.max(AssetEvent.timestamp)).where(AssetEvent.asset_id == AssetModel.id)
    query = select(AssetModel.id, indexed.scalar_subquery(), newest.scalar_subquery())
    return {row[0]: (row[1], row[2]) for row in session.execute(query.where(AssetModel.id.in_(asset_ids)))}


def event_ids(
    session: Session, asset_ids: Collection[int], names: Names, since: datetime | None, until: datetime | None
) -> Iterator[int]:
    """Of the events that may have such a name, newest first. Some come twice, or are outside the period."""
    heap: list[tuple[int, int, Iterator[int]]] = []

    def push(ids: Iterator[int]) -> None:
        if (first := next(ids, None)) is not None:
            heapq.heappush(heap, (-first, id(ids), ids))

    def newer_than(last: int) -> Iterator[int]:
        while heap and -heap[0][0] > last:
            found, _, ids = heapq.heappop(heap)
            yield -found
            push(ids)

    for page in _pages(session, asset_ids, names, since, until):
        yield from newer_than(page.last)
        push(int(line.rpartition("\t")[2]) for line in names.sift(page.text, page.folders) if line)
    yield from newer_than(0)


def _pages(
    session: Session, asset_ids: Collection[int], names: Names, since: datetime | None, until: datetime | None
) -> Iterator[_Page]:
    query = select(Entry.asset_id, Entry.key, Entry.updated_at).where(Entry.asset_id.in_(asset_ids), _IS_PAGE)
    if since:
        query = query.where(Entry.updated_at >= since)
    rows = session.execute(query.order_by(Entry.updated_at.desc())).all()
    # Of an asset's pages that end after the period, only the oldest can begin in it.
    oldest = {asset_id: key for asset_id, key, at in rows if until and at > until}
    keys = [(a, key) for a, key, at in rows if not until or at <= until or oldest[a] == key]
    has_needle = or_(*(Entry.value.contains(each.lower(), autoescape=True) for each in names.needles))
    count = 2
    while keys:
        some, keys, count = keys[:count], keys[count:], min(4 * count, 200)
        wanted = Entry.asset_id.in_({a for a, _ in some}) & Entry.key.in_({key for _, key in some})
        found = session.execute(select(Entry.asset_id, Entry.key, Entry.value).where(wanted, has_needle))
        values = {(asset_id, key): value for asset_id, key, value in found}
        yield from filter(None, (_decode(values[key]) for key in some if key in values))


def _decode(value: Any) -> _Page | None:
    with suppress(msgspec.DecodeError, TypeError):
        return msgspec.json.decode(value, type=_Page)
    return None


def catch_up(session: Session, seconds: float) -> bool:
    """Index for about this long, and commit. Returns whether that was enough."""
    give_up_at, up_to = time.monotonic() + seconds, datetime.now(UTC) - _COMMITTED_AFTER
    asset_ids = session.scalars(ACTIVE_WATCHERS).all()
    # The least recently indexed go first, so that each gets its turn.
    behind = [
        (done, a) for a, (done, newest) in extents(session, asset_ids).items() if newest and newest != done
    ]
    for done, asset_id in sorted(behind, key=lambda each: each[0] or datetime.min.replace(tzinfo=UTC)):
        while done := _extend(session, asset_id, done, up_to):
            session.commit()
            if time.monotonic() >= give_up_at:
                return False
        session.commit()
    return True


def _extend(session: Session, asset_id: int, done: datetime | None, up_to: datetime) -> datetime | None:
    """Returns how far the index now goes, or None if it has not moved."""
    event, own = AssetEvent, (Entry.asset_id == asset_id) & _IS_PAGE
    query = select(event.id, event.timestamp, event.extra).where(event.asset_id == asset_id)
    query = query.where(event.timestamp <= up_to, *([event.timestamp > done] if done else []))
    last = done and _decode(session.scalar(select(Entry.value).where(own, Entry.updated_at == done)))
    page, pages, through = last, dict[int, tuple[_Page, datetime]](), None
    with closing(
        session.execute(query.order_by(event.timestamp, event.id).execution_options(yield_per=50))
    ) as rows:
        for event_id, at, extra in rows:
            # Events of one instant share a page, since a time says how far the index goes.
            if not page or (len(page.text) >= _PAGE_SIZE and at != through):
                if len(pages) == _PAGES_AT_ONCE:
                    break
                page = _Page(event_id)
            files = delivery.files if (delivery := read_event(extra, at)) else []
            folders = {spelled(file["uri"].removesuffix(file["relative_path"])) for file in files}
            page.folders += sorted(folders.difference(page.folders))
            page.text += "".join(f"{spelled(file['relative_path'])}\t{event_id}\n" for file in files)
            page.last, pages[page.first], through = event_id, (page, at), at
    if not pages:
        return None
    lock_asset(session, asset_id)
    if extents(session, [asset_id])[asset_id][0] != done:  # Another API server has been quicker.
        return None
    oldest = select(func.min(event.timestamp)).where(event.asset_id == asset_id).scalar_subquery()
    written = [
        {
            "asset_id": asset_id,
            "key": f"names/{first}",
            "value": msgspec.json.encode(page).decode(),
            "updated_at": at,
        }
        for first, (page, at) in pages.items()
    ]
    is_outdated = Entry.key.in_([row["key"] for row in written]) | (Entry.updated_at < oldest)
    session.execute(delete(Entry).where(own, is_outdated).execution_options(synchronize_session=False))
    session.execute(insert(Entry), written)
    return through
