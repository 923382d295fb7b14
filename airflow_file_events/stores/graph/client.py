"""Requests to Microsoft Graph: tokens, throttling and errors.

The provider's request adapter is not used. It sleeps out throttling for one request at a time,
cannot stream, and is cached across event loops.
"""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import aiohttp
import msgspec
from airflow.providers.common.compat.connection import get_async_extra_dejson
from yarl import URL

from airflow_file_events.model.errors import AccessDenied, NameTaken, PassingFault, StoreError, VersionChanged
from airflow_file_events.stores.garbled import GARBLED_JSON
from airflow_file_events.stores.graph.login import Login

if TYPE_CHECKING:
    from airflow.sdk import Connection

T = TypeVar("T")

_PARALLEL_REQUESTS = 8
_REQUEST_TIME = aiohttp.ClientTimeout(total=120, sock_connect=15, sock_read=45)
_FRAGMENT_TIME = aiohttp.ClientTimeout(total=900, sock_connect=15)
_DOWNLOAD_TIME = aiohttp.ClientTimeout(total=None, sock_connect=15, sock_read=60)
_CHUNK_SIZE = 1 << 20
_DEFAULT_PAUSE = 5.0
# A longer pause is left to the caller, so that it shows in a watcher's status.
_LONGEST_QUIET_WAIT = 10.0
_KINDS: dict[int, type[StoreError]] = {
    401: AccessDenied,
    403: AccessDenied,
    409: NameTaken,
    412: VersionChanged,
}
_PASSING = (408, 423, 429, 500, 502, 503, 504, 509)
_NOT_CHECKED_OUT = re.compile("must first check out|must be checked out", re.IGNORECASE)

# By connection id, as Microsoft throttles the application, whichever drive it asks for.
_paused_until: dict[str, float] = {}


class ForeignLink(StoreError):
    """A link that leads to another host than the connection's."""


class Locked(PassingFault):
    """The file is open or checked out elsewhere, or must be checked out before it is edited."""


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes
    subject: str
    """What the request was about, for messages. Never an address, which may hold a secret."""

    def read(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=kind)
        except GARBLED_JSON as error:
            raise PassingFault(f"Microsoft Graph's answer about {self.subject} is garbled: {error}") from None

    @property
    def complaint(self) -> str:
        with suppress(*GARBLED_JSON, LookupError, TypeError):
            error = msgspec.json.decode(self.body)["error"]
            return f"{self.status} {error['code']}: {error['message']}"[:300]
        return f"HTTP {self.status}"


class Client:
    def __init__(self, conn_id: str, connection: Callable[[], Awaitable[Connection]]) -> None:
        self.conn_id, self._connection = conn_id, connection
        self._open: tuple[Login, aiohttp.ClientSession] | None = None
        self._opening = asyncio.Lock()
        self._turns = asyncio.Semaphore(_PARALLEL_REQUESTS)

    async def setting(self, name: str) -> str:
        """A field of the connection's extra."""
        login, _ = await self._opened()
        return str(login.extra.get(name) or "").strip()

    async def url(self, link: str) -> URL:
        """`link` is a percent-encoded path below the API's root, or a link that Graph gave."""
        login, _ = await self._opened()
        url = URL(link if "://" in link.partition("?")[0] else login.base_url + link, encoded=True)
        if url.origin() != login.origin:
            raise ForeignLink(
                f"Refused to follow a link to {url.host}: tokens go only to {login.origin.host}."
            )
        return url

    async def request(
        self, method: str, link: str, subject: str, *, allow: tuple[int, ...] = (), **options: Any
    ) -> Reply:
        """Call Graph itself, with a token."""
        login, _ = await self._opened()
        url = await self.url(link)
        headers, token = options.pop("headers", {}), None
        async with self._turns:
            for _ in range(2):
                await self._sit_out_pause()
                token = await login.token(refused=token)
                signed = {**headers, "Authorization": f"Bearer {token}"}
                reply = await self._exchange(method, url, subject, headers=signed, **options)
                if reply.status != 401:
                    break
        return self.checked(reply, allow, writing=method != "GET" and link != "$batch")

    async def transfer(self, method: str, address: str, subject: str, **options: Any) -> Reply:
        """Call an upload address, which carries its own authority and gets no token."""
        await self._sit_out_pause()
        url = URL(address, encoded=True)
        reply = await self._exchange(method, url, subject, timeout=_FRAGMENT_TIME, **options)
        return self.checked(reply, (404, 416), writing=True)

    async def download(self, address: str, subject: str) -> AsyncGenerator[bytes, None]:
        """Stream from a download address, which gets no token either."""
        await self._sit_out_pause()
        async with self._send("GET", URL(address, encoded=True), subject, timeout=_DOWNLOAD_TIME) as response:
            if response.status != 200:
                self.checked(Reply(response.status, response.headers, await response.read(), subject), (404,))
                raise PassingFault(f"The download of {subject} did not begin (HTTP {response.status}).")
            async for chunk in response.content.iter_chunked(_CHUNK_SIZE):
                yield chunk

    def checked(self, reply: Reply, allow: tuple[int, ...] = (), *, writing: bool = False) -> Reply:
        if reply.status < 300 or reply.status in allow:
            return reply
        message = f"Microsoft Graph refused {reply.subject} ({reply.complaint})."
        if writing and (reply.status == 423 or _NOT_CHECKED_OUT.search(reply.complaint)):
            raise Locked(message)
        if reply.status in _PASSING:
            asked = reply.headers.get("Retry-After", "")
            pause = float(asked) if asked.isdecimal() else _DEFAULT_PAUSE if reply.status == 429 else 0.0
            until = max(time.monotonic() + pause, _paused_until.get(self.conn_id, 0.0))
            _paused_until[self.conn_id] = until
            raise PassingFault(message, pause)
        if reply.status in (401, 403):
            access = "ReadWrite" if writing else "Read"
            message += (
                f" The application of connection {self.conn_id!r} needs the permission Files.{access}.All"
                f" or Sites.{access}.All with an administrator's consent, or Sites.Selected and a grant."
            )
        raise _KINDS.get(reply.status, StoreError)(message)

    async def close(self) -> None:
        if self._open:
            (login, session), self._open = self._open, None
            await session.close()
            await login.close()

    async def _opened(self) -> tuple[Login, aiohttp.ClientSession]:
        async with self._opening:
            if self._open is None:
                connection = await self._connection()
                login = await asyncio.to_thread(Login, connection, await get_async_extra_dejson(connection))
                session = aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(ssl=login.tls, keepalive_timeout=60),
                    cookie_jar=aiohttp.DummyCookieJar(),
                    timeout=_REQUEST_TIME,
                    trust_env=bool(login.extra.get("trust_env")),
                )
                self._open = login, session
            return self._open

    async def _sit_out_pause(self) -> None:
        while (left := _paused_until.get(self.conn_id, 0.0) - time.monotonic()) > 0:
            if left > _LONGEST_QUIET_WAIT:
                raise PassingFault(f"Microsoft Graph is throttling the connection {self.conn_id!r}.", left)
            await asyncio.sleep(left)

    async def _exchange(self, method: str, url: URL, subject: str, **options: Any) -> Reply:
        async with self._send(method, url, subject, allow_redirects=False, **options) as response:
            return Reply(response.status, response.headers, await response.read(), subject)

    @asynccontextmanager
    async def _send(
        self, method: str, url: URL, subject: str, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        login, session = await self._opened()
        try:
            async with session.request(method, url, proxy=login.proxy_for(url), **options) as response:
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            raise AccessDenied(f"{error} ({subject})") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            # The text of other errors may quote the address.
            cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            raise PassingFault(f"No answer from {url.host} about {subject}: {cause}") from None
