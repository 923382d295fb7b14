"""Clients for S3 and SQS on the Amazon provider's connections, and what their errors mean."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import aiohttp
from aiobotocore.config import AioConfig
from aiobotocore.credentials import AioCredentials
from airflow.providers.amazon.aws.hooks.base_aws import BaseSessionFactory, SessionFactory
from airflow.providers.amazon.aws.utils.connection_wrapper import AwsConnectionWrapper
from botocore import UNSIGNED
from botocore import exceptions as boto
from botocore.credentials import RefreshableCredentials
from botocore.parsers import ResponseParserError
from botocore.utils import parse_timestamp

from airflow_file_events.model.errors import (
    AccessDenied,
    FileMissing,
    FolderMissing,
    Immovable,
    PassingFault,
    StoreError,
    VersionChanged,
)
from airflow_file_events.stores.bucket.shared_client import (
    CALL_SECONDS,
    CONNECT_SECONDS,
    SILENCE_SECONDS,
    SharedClient,
)
from airflow_file_events.stores.bucket.store import ObjectStore
from airflow_file_events.stores.s3.extra_args import add_extra_args, read_extra_args

if TYPE_CHECKING:
    from airflow.sdk import Connection

_CONNECTIONS = 32
# S3 answers alike for these and for a missing permission.
_DEMANDS = "(If the bucket demands it, set requester_pays or extra_args in the connection.)"


class CredentialsExpired(AccessDenied):
    """The connection may hold newer ones by now."""


class Unsupported(StoreError):
    """The server lacks a feature of S3."""


_BY_CODE: dict[str, type[StoreError]] = {
    **dict.fromkeys(["ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"], CredentialsExpired),
    **dict.fromkeys(["AccessDenied", "InvalidToken", "AuthorizationHeaderMalformed"], AccessDenied),
    **dict.fromkeys(["NoSuchBucket", "InvalidBucketName"], FolderMissing),
    **dict.fromkeys(["NoSuchKey", "404"], FileMissing),
    **dict.fromkeys(["InvalidObjectState", "ObjectNotInActiveTierError"], Immovable),
    "NotImplemented": Unsupported,
    **dict.fromkeys(
        [
            "ConcurrentModification",
            "ConditionalRequestConflict",
            "IDPCommunicationError",
            "InternalError",
            "KmsThrottled",
            "NoSuchUpload",
            "OperationAborted",
            "RequestThrottled",
            "RequestTimeout",
            "SlowDown",
            "Throttling",
            "ThrottlingException",
        ],
        PassingFault,
    ),
}
_BY_STATUS: dict[int, type[StoreError]] = {
    **dict.fromkeys([401, 403], AccessDenied),
    412: VersionChanged,
    501: Unsupported,
    **dict.fromkeys([408, 429, 500, 502, 503, 504], PassingFault),
}
_PASSING = (
    boto.ConnectionError,
    boto.HTTPClientError,
    boto.IncompleteReadError,
    boto.CredentialRetrievalError,
    boto.FlexibleChecksumError,
    ResponseParserError,
    aiohttp.ClientError,
    OSError,  # Such as a web identity's token file that is being replaced.
)
_NO_LOGIN = (boto.NoCredentialsError, boto.PartialCredentialsError, boto.ProfileNotFound)


def translate(error: Exception, subject: str) -> StoreError | None:
    if isinstance(error, boto.ClientError):
        details = error.response.get("Error", {})
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        code = details.get("Code") or str(status)
        kind = _BY_CODE.get(code) or _BY_STATUS.get(status, StoreError)
        # A complaint about a signature can quote the signed request, session token included.
        message = (details.get("Message") or "").partition("\n")[0]
        if code == "AccessDenied":
            message = f"{message.rstrip('.')}. {_DEMANDS}"
        return kind(f"{error.operation_name} on {subject} failed with {code}: {message}")
    if isinstance(error, boto.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
        return AccessDenied(f"{error} ({subject})")
    if isinstance(error, _PASSING):
        return PassingFault(f"{str(error) or 'No answer in time'} ({subject})")
    if isinstance(error, boto.BotoCoreError):
        return (AccessDenied if isinstance(error, _NO_LOGIN) else StoreError)(f"{error} ({subject})")
    return None


async def call(
    shared: SharedClient[Any],
    subject: str,
    request: Callable[[Any], Awaitable[Any]],
    seconds: float = CALL_SECONDS,
) -> Any:
    """Make a request. If the credentials have expired, read the connection again and ask once more."""
    with suppress(CredentialsExpired):
        async with shared.use(subject, seconds) as client:
            return await request(client)
    await shared.close()
    async with shared.use(subject, seconds) as client:
        return await request(client)


async def open_client(
    store: ObjectStore, service: str, cleanup: AsyncExitStack, region: str | None = None
) -> Any:
    """An aiobotocore client on the store's connection. `region` overrides the connection's."""
    # As in the provider: without `aws_default`, the machine's own role is used.
    connection = await store.connection_or_none()
    try:
        client = await asyncio.to_thread(_build_client, connection, service, region)
    except (boto.BotoCoreError, boto.ClientError):
        raise
    except Exception as error:  # From the provider, or from a session factory of the user's own.
        raise AccessDenied(f"The connection {store.conn_id!r} cannot be used: {error}") from None
    return await cleanup.enter_async_context(client)


def _build_client(connection: Connection | None, service: str, region: str | None) -> Any:
    settings = AwsConnectionWrapper(conn=connection)
    config = AioConfig(
        connect_timeout=CONNECT_SECONDS, read_timeout=SILENCE_SECONDS, max_pool_connections=_CONNECTIONS
    )
    if settings.botocore_config:
        config = config.merge(settings.botocore_config)
    # Callers retry. A retry in here would also take its own conditional write for someone else's.
    silence = max(config.read_timeout or 0, SILENCE_SECONDS) if service == "sqs" else config.read_timeout
    config = config.merge(AioConfig(retries={"total_max_attempts": 1}, read_timeout=silence))
    extra_args = read_extra_args(settings.extra_config) if service == "s3" else {}

    login = SessionFactory(conn=settings, config=settings.botocore_config).create_session()
    session = BaseSessionFactory(conn=None).get_async_session()
    # Reading a date is a tenth of a look at an object, and a move meets the same few again and again.
    parsers = session.get_component("response_parser_factory")
    parsers.set_parser_defaults(timestamp_parser=lru_cache(maxsize=256)(parse_timestamp))
    if settings.profile_name:
        session.set_config_variable("profile", settings.profile_name)
    if config.signature_version is not UNSIGNED:
        if (credentials := login.get_credentials()) is None:
            raise boto.NoCredentialsError
        session._credentials = _RenewedInThread(credentials)
    creation = session.create_client(
        service,
        region_name=region or login.region_name or config.region_name or "us-east-1",
        endpoint_url=settings.get_service_endpoint_url(service),
        verify=settings.verify,
        config=config,
    )

    async def create() -> Any:
        # This reads megabytes of service descriptions. The client opens sockets only when it is used.
        async with creation as client:
            if extra_args:
                client.meta.events.register("provide-client-params.s3", partial(add_extra_args, extra_args))
            return client

    return asyncio.run(create())


class _RenewedInThread(AioCredentials):  # type: ignore[misc]
    """The provider's asynchronous sessions renew an assumed role with a call that blocks the loop."""

    def __init__(self, source: Any) -> None:
        first = source.get_frozen_credentials()
        super().__init__(first.access_key, first.secret_key, first.token, source.method)
        self._source = source

    async def get_frozen_credentials(self) -> Any:
        if isinstance(self._source, RefreshableCredentials) and self._source.refresh_needed():
            return await asyncio.to_thread(self._source.get_frozen_credentials)
        return self._source.get_frozen_credentials()
