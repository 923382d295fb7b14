"""The parts of Cloud Storage's answers that we ask for."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from airflow_file_events.model.files import FileInfo
from airflow_file_events.stores.bucket.planner import Batch

OBJECT_FIELDS = "name,size,generation,timeCreated,timeFinalized,storageClass"
LISTING_FIELDS = f"kind,nextPageToken,prefixes,items({OBJECT_FIELDS})"
HOLD_FIELDS = "temporaryHold,eventBasedHold,retentionExpirationTime"


class Object(Struct, rename="camel", gc=False):
    name: str
    size: int
    generation: int
    time_created: datetime
    """Of this generation. Unlike `updated`, it stays when metadata or the storage class change."""
    time_finalized: str = ""
    storage_class: str = ""
    md5_hash: str = ""
    metadata: dict[str, str | None] | None = None

    def file(self) -> FileInfo:
        created_at = self.time_created.timestamp()
        if self.storage_class != "RAPID":
            return FileInfo(self.name, self.size, created_at, tag=str(self.generation))
        # An object in a zonal bucket can be appended to, and keeps its generation.
        tag = f"{self.generation}-{self.size}"
        return FileInfo(self.name, self.size, created_at, tag=tag, may_grow=not self.time_finalized)


def generation_of(file: FileInfo) -> str:
    return file.version.partition("-")[0]


class Listing(Struct, rename="camel"):
    kind: Literal["storage#objects"]
    """All that tells an empty folder from the answer of some other server."""
    items: list[Object] = []
    prefixes: list[str] = []
    next_page_token: str | None = None

    def batch(self) -> Batch:
        batch = Batch(folders=self.prefixes, token=self.next_page_token or None)
        for item in self.items:
            if item.name.endswith("/"):
                batch.add_marker(item.name, item.size)
            else:
                batch.files.append(item.file())
        return batch


class Holds(Struct, rename="camel"):
    temporary_hold: bool = False
    event_based_hold: bool = False
    retention_expiration_time: str = ""

    def obstacle_to_removing(self) -> str | None:
        if self.temporary_hold or self.event_based_hold:
            return "it is on hold"
        if (until := self.retention_expiration_time) and datetime.fromisoformat(until) > datetime.now(UTC):
            return f"it is retained until {until}"
        return None


class Rewrite(Struct, rename="camel"):
    done: bool
    rewrite_token: str | None = None
