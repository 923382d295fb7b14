"""Google's REST APIs on a Google Cloud connection, and what their errors mean."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
from google.auth import exceptions as auth
from google.auth.transport.requests import Request
from yarl import URL

from airflow_file_events.model import values
from airflow_file_events.model.errors import (
    AccessDenied,
    FileMissing,
    FolderMissing,
    Immovable,
    PassingFault,
    StoreError,
    VersionChanged,
)
from airflow_file_events.stores.bucket.shared_client import CONNECT_SECONDS, SILENCE_SECONDS
from airflow_file_events.stores.bucket.store import ObjectStore
from airflow_file_events.stores.garbled import GARBLED_JSON
from airflow_file_events.stores.gcs.login import find_credentials, read_extras

if TYPE_CHECKING:
    from airflow.sdk import Connection

T = TypeVar("T")

_CONNECTIONS = 32
_ENDPOINT_FIELDS = {"storage": "endpoint_url", "pubsub": "pubsub_endpoint_url"}
_UPLOAD_ID = re.compile(r"upload_id=[^&\s'\"]+")  # Whoever has it can write the object.


class Throttled(PassingFault):
    """Google did not carry the request out."""


_BY_REASON: dict[str, type[StoreError]] = {
    **dict.fromkeys(["rateLimitExceeded", "userRateLimitExceeded"], Throttled),
    **dict.fromkeys(["retentionPolicyNotMet", "objectUnderActiveHold"], Immovable),
}
_BY_STATUS: dict[int, type[StoreError]] = {
    **dict.fromkeys([401, 403], AccessDenied),
    404: FileMissing,
    412: VersionChanged,
    429: Throttled,
    **dict.fromkeys([408, 409, 410, 500, 502, 503, 504], PassingFault),
}


class Refusal(Exception):
    """An answer with an error's status. `translate` gives it a meaning."""

    def __init__(self, response: aiohttp.ClientResponse, body: bytes) -> None:
        self.status, self.reason, message = response.status, "", response.reason
        self.retry_after = values.number(response.headers.get("Retry-After")) or 0.0
        with suppress(*GARBLED_JSON, LookupError, TypeError):
            error = msgspec.json.decode(body)["error"]
            message = error["message"]
            self.reason = (error.get("errors") or error["details"])[0]["reason"]
        super().__init__(message)


def translate(error: Exception, subject: str) -> StoreError | None:
    text = _UPLOAD_ID.sub("upload_id=***", str(error).partition("\n")[0]) or type(error).__name__
    if isinstance(error, Refusal):
        kind = _BY_REASON.get(error.reason) or _BY_STATUS.get(error.status, StoreError)
        if kind is FileMissing and "bucket does not exist" in text:
            kind = FolderMissing
        if error.status == 400 and "requester pays" in text.lower():
            kind, text = AccessDenied, f"{text} Set user_project in the connection."
        text = f"A request for {subject} failed with {error.status}: {text}"
        return kind(text, error.retry_after) if issubclass(kind, PassingFault) else kind(text)
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return AccessDenied(f"{text} ({subject})")
    if isinstance(error, auth.GoogleAuthError):
        is_passing = error.retryable or any(
            isinstance(one, auth.TransportError | auth.TimeoutError) for one in (error, error.__cause__)
        )
        return (PassingFault if is_passing else AccessDenied)(f"Cannot sign in for {subject}: {text}")
    if isinstance(error, GARBLED_JSON):
        return PassingFault(f"The answer for {subject} is cut short or malformed ({text})")
    if isinstance(error, aiohttp.ClientError):
        return PassingFault(f"{text} ({subject})")
    if isinstance(error, UnicodeEncodeError):
        return StoreError(f"{subject!a} is not valid Unicode, as Google demands of a name.")
    return None


@dataclass(frozen=True, repr=False)
class Service:
    """Where one of Google's services is, and how to sign in to it."""

    url: str
    credentials: Any
    proxy: str | None
    user_project: str | None


def read_service(connection: Connection | None, name: str) -> Service:
    extras = read_extras(connection)
    url, credentials = extras.get(_ENDPOINT_FIELDS[name]), None
    if not url and (emulator := os.environ.get(f"{name.upper()}_EMULATOR_HOST")):
        url = emulator if "://" in emulator else f"http://{emulator}"  # It is sent no token.
    else:
        url = url or f"https://{name}.{os.environ.get('GOOGLE_CLOUD_UNIVERSE_DOMAIN') or 'googleapis.com'}"
        if not re.match(r"https?://[^/]", url):
            raise ValueError(f"{_ENDPOINT_FIELDS[name]} must start with https:// or http://.")
        credentials = find_credentials(connection)
    address = urlsplit(url)
    proxy = None if proxy_bypass(address.netloc) else getproxies().get(address.scheme)
    proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy
    return Service(
        url.rstrip("/").removesuffix("/storage/v1"), credentials, proxy, extras.get("user_project")
    )


class Api:
    """Sends signed requests to one service. Nothing is retried, except with a new token."""

    def __init__(self, service: Service, session: aiohttp.ClientSession) -> None:
        self.service, self._session = service, session
        self._renewing = asyncio.Lock()

    def url(self, path: str, query: Mapping[str, Any]) -> URL:
        """`path` is encoded already. Parameters that are None are left out."""
        given = urlencode(
            {name: value for name, value in query.items() if value is not None}, quote_via=quote
        )
        return URL(f"{self.service.url}{path}{given and '?'}{given}", encoded=True)

    async def send(
        self, method: str, url: URL, headers: Mapping[str, str] = {}, *, signed: bool = True, **options: Any
    ) -> aiohttp.ClientResponse:
        """The caller reads or closes the response. Raises `Refusal`."""
        credentials, refused = self.service.credentials if signed else None, None
        while True:
            sent = {**headers, **(await self._authorization(refused) if credentials else {})}
            response = await self._session.request(
                method, url, headers=sent, allow_redirects=False, **options
            )
            if response.status < 300 or response.status == 308:  # Which an upload answers until it is whole.
                return response
            body = await response.read()
            if response.status != 401 or refused or not credentials:
                raise Refusal(response, body)
            refused = sent["authorization"]

    async def ask(self, answer: type[T], method: str, url: URL, **options: Any) -> T:
        return decode(answer, await (await self.send(method, url, **options)).read())

    async def _authorization(self, refused: str | None) -> dict[str, str]:
        credentials, headers = self.service.credentials, dict[str, str]()
        async with self._renewing:
            if not credentials.valid or refused == f"Bearer {credentials.token}":
                await asyncio.to_thread(credentials.refresh, partial(Request(), timeout=SILENCE_SECONDS))
        credentials.apply(headers)
        return headers


def decode(answer: type[T], body: bytes) -> T:
    """Not strictly, since Google sends large numbers as text."""
    return msgspec.json.decode(body, type=answer, strict=False)


async def open_api(store: ObjectStore, name: str, cleanup: AsyncExitStack) -> Api:
    # Without `google_cloud_default`, the machine's own identity is used, as on Cloud Composer.
    connection = await store.connection_or_none()
    try:
        service = await asyncio.to_thread(read_service, connection, name)
    except auth.TransportError:
        raise
    except Exception as error:  # From google-auth, or from the provider.
        raise AccessDenied(f"The connection {store.conn_id!r} cannot be used: {error}") from None
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=_CONNECTIONS),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS),
        proxy=service.proxy,
    )
    return Api(service, await cleanup.enter_async_context(session))
