"""Tells multipart uploads that are under way from those that their senders have abandoned."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from botocore.exceptions import ClientError

ABANDONED_AFTER = 300.0
# Without a lifecycle rule, abandoned uploads pile up for ever, and asking after each would cost a request.
_LONGEST_UPLOAD = 86400.0


async def live_uploads(
    client: Any, bucket: str, folder: str, wanted: Callable[[str], bool]
) -> dict[str, float]:
    found = {}
    async for page in client.get_paginator("list_multipart_uploads").paginate(Bucket=bucket, Prefix=folder):
        for upload in page.get("Uploads", ()):
            path, began = upload["Key"], upload["Initiated"].timestamp()
            age = time.time() - began
            if age > _LONGEST_UPLOAD or not wanted(path):
                continue
            if age < ABANDONED_AFTER or await _has_new_part(client, bucket, upload):
                found[path] = began
    return found


async def _has_new_part(client: Any, bucket: str, upload: dict[str, Any]) -> bool:
    pages = client.get_paginator("list_parts").paginate(
        Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"]
    )
    with suppress(ClientError):  # It has just ended, or the login may not see its parts.
        async for part in pages.search("Parts[]"):
            if part and time.time() - part["LastModified"].timestamp() < ABANDONED_AFTER:
                return True
    return False
