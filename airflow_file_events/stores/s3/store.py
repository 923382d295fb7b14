"""Amazon S3 and servers that speak its protocol."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, nullcontext, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from airflow_file_events.model.errors import (
    AccessDenied,
    FileMissing,
    FolderMissing,
    NameTaken,
    PassingFault,
    StoreError,
    VersionChanged,
)
from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.location import Location
from airflow_file_events.stores.bucket.planner import Batch
from airflow_file_events.stores.bucket.shared_client import CALL_SECONDS, TRANSFER_SECONDS
from airflow_file_events.stores.bucket.store import ObjectStore, is_folder_name, is_own_file
from airflow_file_events.stores.retry import retrying
from airflow_file_events.stores.s3 import client as aws
from airflow_file_events.stores.s3.conditions import is_amazon, probe_writes, spell_for_ceph
from airflow_file_events.stores.s3.listing import (
    confirmed_etag,
    etag_of,
    keep_body,
    object_info,
    parse_listing,
)
from airflow_file_events.stores.s3.uploads import live_uploads

LARGEST_COPY = 5 << 30
COPY_PART_SIZE = 1 << 30
_READ_SIZE = 1 << 20
_KEPT_BY_A_COPY = (
    "CacheControl",
    "ContentDisposition",
    "ContentEncoding",
    "ContentLanguage",
    "ContentType",
    "Metadata",
)
_CONDITIONS = {"IfMatch", "IfNoneMatch", "CopySourceIfMatch"}


class S3Store(ObjectStore):
    default_conn_id = "aws_default"
    _translate = staticmethod(aws.translate)

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._is_directory_bucket = location.root.endswith("--x-s3")
        self._is_amazon = False
        self._quote: str | None = None
        """What goes round an ETag in the condition of a write. None until the server has been probed."""

    async def recorded_digest(self, file: FileInfo, algorithm: str) -> str | None:
        return etag_of(file).strip('"') if algorithm == "md5" else None

    async def stat(self, path: str) -> FileInfo | None:
        if is_folder_name(path):
            return None
        try:
            head = await self._call("head_object", path)
        except FileMissing:
            return None
        except (PassingFault, FolderMissing):
            raise
        except StoreError:
            if self._is_directory_bucket:
                raise
            return await self._stat_by_listing(path)
        return _described(path, head)

    async def _metadata_names(self, path: str) -> Iterable[str]:
        return list((await self._call("head_object", path)).get("Metadata", ()))

    async def uploads_under_way(self, folder: str, wanted: Callable[[str], bool]) -> Mapping[str, float]:
        ask = partial(live_uploads, bucket=self.location.root, folder=folder, wanted=wanted)
        found: Mapping[str, float] = await aws.call(self._client, self.location.uri(folder), ask, seconds=10)
        return found

    def read(self, path: str) -> AsyncGenerator[bytes, None]:
        return self._get(path)

    def read_range(self, path: str, start: int, stop: int | None = None) -> AsyncGenerator[bytes, None]:
        return self._get(path, Range=f"bytes={start}-{'' if stop is None else stop - 1}")

    async def _get(self, path: str, **part: Any) -> AsyncGenerator[bytes, None]:
        async with self._client.use(self.location.uri(path), seconds=None):
            body = (await self._call("get_object", path, **part))["Body"]
            async with body:
                async for chunk in body.iter_chunks(_READ_SIZE):
                    yield chunk

    async def require_conditional_writes(self, folder: str) -> None:
        async with self._client.use(self.location.uri(folder)):
            if self._quote is not None:
                return
        path = f"{folder}.{uuid.uuid4().hex}.part"
        try:
            self._quote = await probe_writes(partial(self._call, "put_object", path, Body=b"probe"))
        except aws.Unsupported as habit:
            raise StoreError(
                f"The server of {self.location.uri('')} {habit} on writes, so it cannot keep two consumers "
                "or two writers of one name apart. Watch the folder with a sensor instead of claiming files, "
                'and write with if_exists="replace", a name without %n and no properties.'
            ) from None
        finally:
            with suppress(StoreError):
                await self._call("delete_object", path, seconds=10)

    async def _connect(self, cleanup: AsyncExitStack) -> Any:
        client = await aws.open_client(self, "s3", cleanup)
        client.meta.events.register_first("before-parse.s3.ListObjectsV2", keep_body)
        client.meta.events.register("before-call.s3.DeleteObject", spell_for_ceph)
        self._is_amazon = is_amazon(client.meta.endpoint_url)
        self._quote = '"' if self._is_amazon else None
        return client

    async def _call(self, operation: str, path: str, seconds: float = CALL_SECONDS, **arguments: Any) -> Any:
        arguments["Prefix" if operation == "list_objects_v2" else "Key"] = path
        return await aws.call(
            self._client,
            self.location.uri(path),
            lambda client: getattr(client, operation)(Bucket=self.location.root, **arguments),
            seconds,
        )

    async def _change(self, operation: str, path: str, **arguments: Any) -> Any:
        """A server that does not implement conditions gets a look beforehand in their place."""
        try:
            return await self._call(operation, path, TRANSFER_SECONDS, **arguments)
        except aws.Unsupported:
            if _CONDITIONS.isdisjoint(arguments):
                raise
        if "IfNoneMatch" in arguments:
            await self._require_free(path)
        plain = {name: value for name, value in arguments.items() if name not in _CONDITIONS}
        return await self._call(operation, path, TRANSFER_SECONDS, **plain)

    async def _make(self, operation: str, path: str, **arguments: Any) -> str:
        """Returns the ETag of the new object or part."""
        answer = await self._change(operation, path, **arguments)
        return confirmed_etag(answer, f"{operation} on {self.location.uri(path)}")

    async def _require_free(self, path: str) -> None:
        with suppress(AccessDenied):  # A write needs no right to read.
            if await self.stat(path):
                raise NameTaken(f"{self.location.uri(path)} already exists.")

    async def _condition(self, path: str, replace: bool, old: FileInfo | None) -> dict[str, Any]:
        if not old:
            return {} if replace else {"IfNoneMatch": "*"}
        await self.require_conditional_writes(path[: path.rfind("/") + 1])
        return {"IfMatch": etag_of(old) if self._quote else etag_of(old).strip('"')}

    async def _list_batch(self, prefix: str, deep: bool, token: str | None, limit: int = 0) -> Batch:
        options = {"Delimiter": not deep and "/", "ContinuationToken": token, "MaxKeys": limit}
        if self._is_directory_bucket:
            prefix = prefix[: prefix.rfind("/") + 1]  # Directory buckets list whole folders only.
        given: dict[str, Any] = {name: value for name, value in options.items() if value}
        answer = await self._call("list_objects_v2", prefix, EncodingType="url", **given)
        return await parse_listing(answer["Body"])

    async def _put(self, path: str, data: bytes, replace: bool, old: FileInfo | None) -> FileInfo:
        condition = await self._condition(path, replace, old)
        with self._condition_on(path, old):
            try:
                etag = await self._make("put_object", path, Body=data, **condition)
            except PassingFault:
                if old:  # Ceph answers the loser of a close race with status 500.
                    await self._require(path, old.version)
                raise
        return await self._written(path, len(data), etag)

    async def _put_parts(
        self, path: str, parts: AsyncIterator[bytes], replace: bool, old: FileInfo | None
    ) -> FileInfo:
        size = 0

        async def bodies() -> AsyncIterator[dict[str, Any]]:
            nonlocal size
            async for part in parts:
                size += len(part)
                yield {"Body": part}

        etag = await self._assemble(path, "upload_part", bodies(), replace, old)
        return await self._written(path, size, etag)

    async def _assemble(
        self,
        path: str,
        operation: str,
        parts: AsyncIterator[dict[str, Any]],
        replace: bool,
        old: FileInfo | None,
        **headers: Any,
    ) -> str:
        """Run a multipart upload, and return the object's ETag."""
        upload = await retrying(partial(self._call, "create_multipart_upload", path, **headers))
        if "UploadId" not in upload:
            raise PassingFault(f"The server began no upload of {self.location.uri(path)}.")
        make = partial(self._make, path=path, UploadId=upload["UploadId"])
        done: list[dict[str, Any]] = []
        try:
            async for part in parts:
                number = len(done) + 1
                etag = await retrying(partial(make, operation, PartNumber=number, **part))
                done.append({"PartNumber": number, "ETag": etag})
            condition = await self._condition(path, replace, old)
            with self._condition_on(path, old):
                if condition and not self._is_amazon:  # Ceph, for one, ignores the condition here.
                    await (self._require(path, old.version) if old else self._require_free(path))
                return await make("complete_multipart_upload", MultipartUpload={"Parts": done}, **condition)
        except BaseException:
            with suppress(StoreError):
                await self._call("abort_multipart_upload", path, seconds=10, UploadId=upload["UploadId"])
            raise

    async def _written(self, path: str, size: int, etag: str) -> FileInfo:
        """S3 does not say what time it gave an object. Never answer with the version of a later writer."""
        ours = object_info(path, size, etag, datetime.now(UTC))
        with suppress(StoreError):  # The write has succeeded, even if we may not look at it.
            found = await retrying(partial(self.stat, path))
            if found and (etag_of(found) == etag_of(ours) if etag else found.size == size):
                return found
        return ours

    async def _copy(self, source: FileInfo, target: str, replace: bool) -> None:
        origin = {
            "CopySource": {"Bucket": self.location.root, "Key": source.path},
            "CopySourceIfMatch": etag_of(source),
        }

        async def ranges() -> AsyncIterator[dict[str, Any]]:
            for start in range(0, source.size, COPY_PART_SIZE):
                last = min(start + COPY_PART_SIZE, source.size) - 1
                yield {**origin, "CopySourceRange": f"bytes={start}-{last}"}

        try:
            if source.size <= LARGEST_COPY:
                condition = await self._condition(target, replace, None)
                etag = await self._make("copy_object", target, **origin, **condition)
            else:
                headers = await self._headers_of(source.path)
                etag = await self._assemble(target, "upload_part_copy", ranges(), replace, None, **headers)
        except (FileMissing, VersionChanged):
            await self._require(source.path, source.version)
            raise NameTaken(f"{self.location.uri(target)} already exists.") from None
        if not self._is_amazon and etag.strip('"') != etag_of(source).strip('"'):
            await self._undo_copy_of_successor(source, target)

    async def _headers_of(self, path: str) -> dict[str, Any]:
        """What a copy in one request keeps by itself."""
        head = await self._call("head_object", path)
        headers = {name: head[name] for name in _KEPT_BY_A_COPY if name in head}
        # Not every server counts an object's tags, and one that has none needs no right to read them.
        with suppress(AccessDenied, aws.Unsupported) if not head.get("TagCount") else nullcontext():
            if tags := (await self._call("get_object_tagging", path))["TagSet"]:
                headers["Tagging"] = urlencode({tag["Key"]: tag["Value"] for tag in tags}, quote_via=quote)
        return headers

    async def _undo_copy_of_successor(self, source: FileInfo, target: str) -> None:
        """A server that ignores the condition copies a file that has just taken the source's name."""
        now = await retrying(partial(self.stat, source.path))
        if not now or now.version == source.version:
            return
        copy = await retrying(partial(self.stat, target))
        if copy and (etag_of(copy) == etag_of(now) or copy.size == now.size != source.size):
            await retrying(partial(self._remove, target, copy))
            raise VersionChanged(f"{self.location.uri(source.path)} was sent again as it was being moved.")

    async def _remove(self, path: str, only: FileInfo | None) -> None:
        condition: dict[str, Any] = {"IfMatch": etag_of(only)} if only else {}
        if only and not self._is_amazon and not is_own_file(path):
            condition |= await self._look_before_removing(only)
        await self._change("delete_object", path, **condition)

    async def _look_before_removing(self, file: FileInfo) -> dict[str, Any]:
        """Most other servers ignore the condition of a delete. Returns one that works, if there is any."""
        try:
            head = await self._call("head_object", file.path)
        except AccessDenied:
            await self._require(file.path, file.version)
            return {}
        headers = head["ResponseMetadata"]["HTTPHeaders"]
        is_ceph = "x-rgw-object-type" in headers
        if is_ceph and parsedate_to_datetime(headers["date"]) <= head["LastModified"]:
            await asyncio.sleep(1)  # Its condition cannot tell two files of one second apart.
            head = await self._call("head_object", file.path)
        if _described(file.path, head).version != file.version:
            raise VersionChanged(f"{self.location.uri(file.path)} is no longer at version {file.version}.")
        return {"IfMatchLastModifiedTime": head["LastModified"]} if is_ceph else {}


def _described(path: str, head: dict[str, Any]) -> FileInfo:
    return object_info(path, head["ContentLength"], head.get("ETag", ""), head["LastModified"])
