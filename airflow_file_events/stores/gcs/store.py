"""Google Cloud Storage, through its JSON API. A generation is the version, and every change's condition."""

from __future__ import annotations

import asyncio
import base64
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

from yarl import URL

from airflow_file_events.model.errors import (
    AccessDenied,
    FileMissing,
    FolderMissing,
    Immovable,
    NameTaken,
    PassingFault,
    StoreError,
    VersionChanged,
)
from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.location import Location
from airflow_file_events.stores.bucket.planner import Batch
from airflow_file_events.stores.bucket.shared_client import TRANSFER_SECONDS, SharedClient
from airflow_file_events.stores.bucket.store import ObjectStore, is_folder_name, is_own_file
from airflow_file_events.stores.gcs import client as google
from airflow_file_events.stores.gcs.objects import (
    HOLD_FIELDS,
    LISTING_FIELDS,
    OBJECT_FIELDS,
    Holds,
    Listing,
    Object,
    Rewrite,
    generation_of,
)
from airflow_file_events.stores.retry import retrying

T = TypeVar("T")

_CHUNK_UNIT = 256 << 10
"""Every chunk of an upload but the last is a multiple of this."""
_READ_SIZE = 1 << 20
_REWRITTEN_AT_ONCE = 256 << 20
"""Between locations or storage classes. Keeps each answer within the time-out."""
_BYTES = {"Content-Type": "application/octet-stream"}


class GcsStore(ObjectStore):
    default_conn_id = "google_cloud_default"
    write_interval = 1.0
    _translate = staticmethod(google.translate)
    _client: SharedClient[google.Api]

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._written_at: dict[str, float] = {}
        """The names that we have written within `write_interval`, oldest first."""

    async def stat(self, path: str) -> FileInfo | None:
        if is_folder_name(path) or path in (".", ".."):
            return None
        try:
            return (await self._ask(Object, "GET", path, fields=OBJECT_FIELDS)).file()
        except FileMissing:
            return None
        except AccessDenied:
            return await self._stat_by_listing(path)

    async def recorded_digest(self, file: FileInfo, algorithm: str) -> str | None:
        if algorithm != "md5":
            return None
        found = await self._ask(Object, "GET", file.path, fields=f"{OBJECT_FIELDS},md5Hash")
        return base64.b64decode(found.md5_hash).hex() if found.file() == file else None

    async def _metadata_names(self, path: str) -> Iterable[str]:
        return (await self._ask(Object, "GET", path, fields=f"{OBJECT_FIELDS},metadata")).metadata or ()

    def read(self, path: str) -> AsyncGenerator[bytes, None]:
        return self.read_range(path, 0)

    async def read_range(self, path: str, start: int, stop: int | None = None) -> AsyncGenerator[bytes, None]:
        # Without this, Google unpacks an object that is stored with gzip, and ignores the range.
        headers = {"Accept-Encoding": "gzip"}
        if start or stop is not None:
            headers["Range"] = f"bytes={start}-{'' if stop is None else stop - 1}"
        async with self._client.use(self.location.uri(path), seconds=None) as api:
            url = self._url(api, path, alt="media")
            async with await api.send("GET", url, headers, auto_decompress=False) as response:
                if "Range" in headers and response.status != 206:
                    raise StoreError(f"The server sent all of {self.location.uri(path)}, not a part.")
                async for chunk in response.content.iter_chunked(_READ_SIZE):
                    yield chunk

    async def _connect(self, cleanup: AsyncExitStack) -> google.Api:
        return await google.open_api(self, "storage", cleanup)

    def _url(
        self, api: google.Api, path: str | None, service: str = "", action: str = "", **query: Any
    ) -> URL:
        address = f"{service}/storage/v1{self._resource(path)}{action}"
        return api.url(address, {**query, "userProject": api.service.user_project})

    def _resource(self, path: str | None) -> str:
        objects = f"/b/{quote(self.location.root, safe='')}/o"
        return objects if path is None else f"{objects}/{quote(path, safe='')}"

    async def _ask(self, answer: type[T], method: str, path: str, **query: Any) -> T:
        async with self._client.use(self.location.uri(path)) as api:
            return await api.ask(answer, method, self._url(api, path, **query))

    async def _list_batch(self, prefix: str, deep: bool, token: str | None, limit: int = 0) -> Batch:
        query: dict[str, Any] = {"pageToken": token, "maxResults": limit or None}
        query["delimiter"] = None if deep else "/"
        try:
            async with self._client.use(self.location.uri(prefix)) as api:
                url = self._url(api, None, prefix=prefix, fields=LISTING_FIELDS, prettyPrint="false", **query)
                return (await api.ask(Listing, "GET", url)).batch()
        except FileMissing as error:
            raise FolderMissing(str(error)) from None

    async def _write_in_turn(self, path: str, write: Callable[[], Awaitable[T]]) -> T:
        """Google takes one write a second to a name."""
        if (written_at := self._written_at.get(path)) is not None:
            await asyncio.sleep(written_at + self.write_interval - time.monotonic())
        result = await self._despite_throttling(write)
        self._written_at.pop(path, None)
        self._written_at[path] = now = time.monotonic()
        while self._written_at[oldest := next(iter(self._written_at))] < now - self.write_interval:
            del self._written_at[oldest]
        return result

    async def _despite_throttling(self, change: Callable[[], Awaitable[T]]) -> T:
        """Deletes and other writers count too. Retried here, where it is sure that nothing was changed."""
        for _ in range(3):
            try:
                return await change()
            except google.Throttled as fault:
                await asyncio.sleep(max(fault.retry_after, self.write_interval * random.uniform(1, 1.3)))
        return await change()

    async def _put(self, path: str, data: bytes, replace: bool, old: FileInfo | None) -> FileInfo:
        async def upload() -> Object:
            async with self._client.use(self.location.uri(path), TRANSFER_SECONDS) as api:
                url = self._upload_url(api, "media", path, replace, old)
                return await api.ask(Object, "POST", url, headers=_BYTES, data=data)

        with self._condition_on(path, old):
            return (await self._write_in_turn(path, upload)).file()

    def _upload_url(self, api: google.Api, kind: str, path: str, replace: bool, old: FileInfo | None) -> URL:
        condition = _generation_to_match(replace, old)
        return self._url(api, None, "/upload", uploadType=kind, name=path, ifGenerationMatch=condition)

    async def _put_parts(
        self, path: str, parts: AsyncIterator[bytes], replace: bool, old: FileInfo | None
    ) -> FileInfo:
        use = partial(self._client.use, self.location.uri(path))

        async def begin() -> URL:
            async with use() as api:
                url = self._upload_url(api, "resumable", path, replace, old)
                async with await api.send("POST", url, json={"name": path}) as response:
                    if "Location" not in response.headers:
                        raise PassingFault(f"The server began no upload of {self.location.uri(path)}.")
                    return url.join(URL(response.headers["Location"], encoded=True))

        with self._condition_on(path, old):
            session = await retrying(begin)
        try:
            sent, last = 0, b""
            async for part in parts:
                if len(part) % _CHUNK_UNIT:
                    last = part
                else:
                    await retrying(partial(self._send_chunk, path, session, sent, part, is_last=False))
                    sent += len(part)
            finish = partial(self._send_chunk, path, session, sent, last, is_last=True)
            with self._condition_on(path, old):
                return google.decode(
                    Object, await self._write_in_turn(path, partial(retrying, finish))
                ).file()
        except BaseException:
            with suppress(StoreError):
                async with use(seconds=10) as api:
                    (await api.send("DELETE", session, signed=False)).release()
            raise

    async def _send_chunk(self, path: str, session: URL, start: int, data: bytes, *, is_last: bool) -> bytes:
        """Safe to repeat: Google skips the bytes that it has. The session's address is its own permit."""
        end = start + len(data)
        span = f"bytes {f'{start}-{end - 1}' if data else '*'}/{end if is_last else '*'}"
        try:
            async with self._client.use(self.location.uri(path), TRANSFER_SECONDS) as api:
                response = await api.send("PUT", session, {"Content-Range": span}, signed=False, data=data)
                body = await response.read()
                if is_last and response.status != 308:
                    google.decode(Object, body)
                elif is_last or response.headers.get("Range") != f"bytes=0-{end - 1}":
                    raise PassingFault(f"Google has kept only a part of {self.location.uri(path)} so far.")
                return body
        except FileMissing:
            raise PassingFault(f"The upload of {self.location.uri(path)} has expired.") from None

    async def _copy(self, source: FileInfo, target: str, replace: bool) -> None:
        if not is_own_file(source.path):
            # Asked before the copy, since afterwards there would be two of the file.
            holds = await self._ask(Holds, "GET", source.path, fields=HOLD_FIELDS)
            if obstacle := holds.obstacle_to_removing():
                raise Immovable(
                    f"Google would not let {self.location.uri(source.path)} go, since {obstacle}."
                )

        async def step(token: str | None) -> Rewrite:
            async with self._client.use(self.location.uri(target)) as api:
                url = self._url(
                    api,
                    source.path,
                    action=f"/rewriteTo{self._resource(target)}",
                    ifSourceGenerationMatch=generation_of(source),
                    ifGenerationMatch=_generation_to_match(replace, None),
                    maxBytesRewrittenPerCall=_REWRITTEN_AT_ONCE,
                    rewriteToken=token,
                )
                return await api.ask(Rewrite, "POST", url)

        async def rewrite() -> None:
            progress = await step(None)
            while not progress.done:
                if not progress.rewrite_token:
                    raise PassingFault(f"The copy to {self.location.uri(target)} stopped halfway.")
                progress = await step(progress.rewrite_token)

        try:
            await self._write_in_turn(target, rewrite)
        except (FileMissing, VersionChanged):
            await self._require(source.path, source.version)
            raise NameTaken(f"{self.location.uri(target)} already exists.") from None

    async def _remove(self, path: str, only: FileInfo | None) -> None:
        async def delete() -> None:
            async with self._client.use(self.location.uri(path)) as api:
                url = self._url(api, path, ifGenerationMatch=only and generation_of(only))
                await (await api.send("DELETE", url)).read()

        self._require_file_name(path)
        await self._despite_throttling(delete)


def _generation_to_match(replace: bool, old: FileInfo | None) -> str | None:
    if old:
        return generation_of(old)
    return None if replace else "0"
