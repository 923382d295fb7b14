"""Azure Blob Storage, and Data Lake Storage through its blob endpoint."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import quote, unquote, urlencode

from azure.core import MatchConditions
from azure.core.credentials import AzureSasCredential
from azure.core.rest import HttpRequest
from azure.storage.blob import BlobBlock
from azure.storage.blob.aio import BlobClient, ContainerClient

from airflow_file_events.model.errors import (
    AccessDenied,
    FileMissing,
    Immovable,
    NameTaken,
    PassingFault,
    StoreError,
    VersionChanged,
)
from airflow_file_events.model.files import FileInfo
from airflow_file_events.stores.azure import client as azure
from airflow_file_events.stores.azure.listing import (
    FOLDER_FLAG,
    UNFINISHED_COPIES,
    blob_info,
    obstacle_to_removing,
    parse_listing,
)
from airflow_file_events.stores.bucket.planner import Batch
from airflow_file_events.stores.bucket.shared_client import CALL_SECONDS, TRANSFER_SECONDS, SharedClient
from airflow_file_events.stores.bucket.store import ObjectStore, is_folder_name, is_own_file
from airflow_file_events.stores.retry import backoff, retrying

_PAGE_SIZE = 2000
_LONGEST_COPY_SECONDS = 6 * 3600


class AzureBlobStore(ObjectStore):
    default_conn_id = "wasb_default"
    _translate = staticmethod(azure.translate)
    _client: SharedClient[ContainerClient]
    _has_directories = False
    """Whether a `stat` has shown a hierarchical namespace."""

    async def stat(self, path: str) -> FileInfo | None:
        if is_folder_name(path):
            return None
        if _has_dot_segment(path):
            return await self._find_by_listing(path)
        headers: dict[str, str] = {}
        try:
            async with self._blob(path) as blob:
                found = await blob.get_blob_properties(
                    raw_response_hook=lambda answer: headers.update(
                        (name.lower(), value) for name, value in answer.http_response.headers.items()
                    )
                )
        except FileMissing:
            return None
        resource = headers.get("x-ms-resource-type", "")
        self._has_directories |= bool(resource)
        flagged = headers.get(f"x-ms-meta-{FOLDER_FLAG}", "").lower() == "true"
        if flagged or resource == "directory" or found.copy.status in UNFINISHED_COPIES:
            return None
        blob_type = headers.get("x-ms-blob-type", "")
        return blob_info(path, found.size, found.etag, found.last_modified.timestamp(), blob_type, resource)

    async def _metadata_names(self, path: str) -> Iterable[str]:
        async with self._blob(path) as blob:
            return list((await blob.get_blob_properties()).metadata)

    def read(self, path: str) -> AsyncGenerator[bytes, None]:
        return self._get(path)

    def read_range(self, path: str, start: int, stop: int | None = None) -> AsyncGenerator[bytes, None]:
        return self._get(path, offset=start, length=None if stop is None else stop - start)

    async def _get(self, path: str, **part: Any) -> AsyncGenerator[bytes, None]:
        async with self._blob(path, seconds=None) as blob:
            async for chunk in (await blob.download_blob(decompress=False, **part)).chunks():
                yield chunk

    async def prune(self, folder: str) -> None:
        if not self._has_directories:
            return
        with suppress(StoreError):
            # Without the slash, the listing has the directory itself too.
            batch = await self._list_batch(folder.rstrip("/"), True, None)
            kept = [*(file.path for file in batch.files), *batch.unfinished]
            for name in sorted(batch.directories, key=len, reverse=True):
                if f"{name}/".startswith(folder) and not any(path.startswith(f"{name}/") for path in kept):
                    with suppress(StoreError):  # Azure refuses if it has been filled since.
                        await self._remove(name, None)

    async def lineage_namespace(self) -> str:
        async with self._client.use(self.location.uri("")) as client:
            return f"wasbs://{client.container_name}@{client.account_name}"

    async def _connect(self, cleanup: AsyncExitStack) -> ContainerClient:
        container, _, host = self.location.root.partition("@")
        client = await azure.open_client(self, cleanup, lambda account: account.container(container))
        named, connected = host.partition(".")[0].lower(), client.account_name
        if named and connected and named != connected.lower():
            raise AccessDenied(
                f"The path names the account {named!r}, but {self.conn_id!r} connects to {connected!r}."
            )
        return client

    @asynccontextmanager
    async def _blob(self, path: str, seconds: float | None = CALL_SECONDS) -> AsyncIterator[BlobClient]:
        if _has_dot_segment(path):
            raise Immovable(
                f"{self.location.uri(path)} holds '.' or '..', so its URL would be another blob's."
            )
        async with self._client.use(self.location.uri(path), seconds) as container:
            yield container.get_blob_client(path)

    async def _list_batch(self, prefix: str, deep: bool, token: str | None, limit: int = 0) -> Batch:
        paging = {"maxresults": limit or _PAGE_SIZE, "delimiter": not deep and "/", "marker": token}
        return await parse_listing(await self._listing(prefix, include="copy,metadata", **paging))

    async def _listing(self, prefix: str, **options: Any) -> bytes:
        options = {"restype": "container", "comp": "list", **options, "prefix": prefix}
        query = urlencode({name: value for name, value in options.items() if value}, quote_via=quote)
        async with self._client.use(self.location.uri(prefix)) as container:
            url = f"{container.url}{'&' if '?' in container.url else '?'}{query}"
            request = HttpRequest("GET", url, headers={"x-ms-version": container.api_version})
            # The SDK's pipeline signs and sends; streaming keeps it from parsing.
            pipeline: Any = container._pipeline
            response = (await pipeline.run(request, stream=True)).http_response
            body: bytes = await response.read()
            response.raise_for_status()
        return body

    async def _put(self, path: str, data: bytes, replace: bool, old: FileInfo | None) -> FileInfo:
        with self._condition_on(path, old):
            async with self._blob(path, TRANSFER_SECONDS) as blob:
                answer = await blob.upload_blob(data, overwrite=True, **_condition(replace, old))
        return _written(path, len(data), answer)

    async def _put_parts(
        self, path: str, parts: AsyncIterator[bytes], replace: bool, old: FileInfo | None
    ) -> FileInfo:
        async def stage(block: BlobBlock, data: bytes) -> None:
            async with self._blob(path, TRANSFER_SECONDS) as blob:
                await blob.stage_block(block.id, data)

        blocks, size = [], 0
        async for part in parts:
            blocks.append(BlobBlock(uuid.uuid4().hex))
            await retrying(partial(stage, blocks[-1], part))
            size += len(part)
        with self._condition_on(path, old):
            async with self._blob(path) as blob:
                return _written(path, size, await blob.commit_block_list(blocks, **_condition(replace, old)))

    async def _copy(self, source: FileInfo, target: str, replace: bool) -> None:
        if not is_own_file(source.path) and (obstacle := await self._obstacle_to_removing(source.path)):
            raise Immovable(f"Azure would not let {self.location.uri(source.path)} go, since {obstacle}.")
        try:
            async with self._blob(source.path) as origin, self._blob(target) as blob:
                url = origin.url
                if isinstance(origin.credential, AzureSasCredential):
                    url += "?" + origin.credential.signature.lstrip("?")
                started = await blob.start_copy_from_url(
                    url,
                    source_etag=f'"{source.version}"',
                    source_match_condition=MatchConditions.IfNotModified,
                    **_condition(replace, None),
                )
        except StoreError as error:
            await self._require(source.path, source.version)
            if isinstance(error, NameTaken | VersionChanged):
                await self._await_earlier_try(source, target)
                raise NameTaken(f"{self.location.uri(target)} already exists.") from None
            raise
        if not started["copy_id"]:
            raise PassingFault(f"The answer does not confirm the copy to {self.location.uri(target)}.")
        if started["copy_status"] != "success":
            await self._await_copy(target, str(started["copy_id"]))

    async def _obstacle_to_removing(self, path: str) -> str | None:
        """Asked before the copy, since afterwards there would be two of the file."""
        try:
            return await obstacle_to_removing(
                path, await self._listing(path, include="snapshots", maxresults=1)
            )
        except PassingFault:
            raise
        except StoreError:
            return None  # Not every account has snapshots, nor every login the right to list.

    async def _await_earlier_try(self, source: FileInfo, target: str) -> None:
        """A caller can recognise its own copy only once that is whole."""
        with suppress(FileMissing):
            copy = await self._copy_status(target)
            async with self._blob(source.path) as origin:
                is_ours = _bare(copy.source or "") == _bare(origin.url)
            if is_ours and copy.status == "pending":
                await self._await_copy(target, copy.id)

    async def _copy_status(self, target: str) -> Any:
        async with self._blob(target) as blob:
            return (await blob.get_blob_properties()).copy

    async def _await_copy(self, target: str, copy_id: str) -> None:
        progress = partial(self._copy_status, target)
        checks, give_up_at = 0, asyncio.get_running_loop().time() + _LONGEST_COPY_SECONDS
        while (copy := await retrying(progress)).status == "pending":
            if asyncio.get_running_loop().time() > give_up_at:
                break
            await asyncio.sleep(backoff(checks := checks + 1, longest=5))
        if copy.id == copy_id and copy.status in ("failed", "aborted"):
            with suppress(StoreError):  # Its stub would keep the name from the next try.
                await self._remove(target, None)
        if (copy.id, copy.status) != (copy_id, "success"):
            cause = copy.status_description or copy.status or "the target was overwritten"
            raise StoreError(f"The copy to {self.location.uri(target)} did not finish: {cause}")

    async def _remove(self, path: str, only: FileInfo | None) -> None:
        async with self._blob(path) as blob:
            await blob.delete_blob(**_condition(True, only))


def _condition(replace: bool, old: FileInfo | None) -> dict[str, Any]:
    if old:
        return {"etag": f'"{old.version}"', "match_condition": MatchConditions.IfNotModified}
    return {} if replace else {"match_condition": MatchConditions.IfMissing}


def _written(path: str, size: int, answer: dict[str, Any]) -> FileInfo:
    return blob_info(path, size, answer["etag"], answer["last_modified"].timestamp(), "BlockBlob", "")


def _bare(url: str) -> str:
    return unquote(url.partition("?")[0])


def _has_dot_segment(path: str) -> bool:
    return not {".", ".."}.isdisjoint(path.split("/"))
