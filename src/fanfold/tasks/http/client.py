"""Sends a request, follows its redirects, and names what went wrong on the way."""

import asyncio
from typing import Any, BinaryIO, Self
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from yarl import URL

from fanfold.errors import DataError, Failure
from fanfold.tasks.base import Context
from fanfold.tasks.http import reply
from fanfold.tasks.http.auth import basic
from fanfold.tasks.http.connections import Connections, Exchange
from fanfold.tasks.http.failures import network_failure
from fanfold.tasks.http.request import HttpOptions, Request
from fanfold.tasks.limits import excerpt
from fanfold.tls import system_trust
from fanfold.values import File

DEFAULT_TIMEOUT_SECONDS = 30.0
_MOST_REDIRECTS = 10


class Client:
    def __init__(self) -> None:
        self._connections = Connections()
        self._loop = asyncio.get_running_loop()
        self._proxies = getproxies_environment()
        self._unlimited = aiohttp.ClientTimeout()
        self._never_silent = aiohttp.ClientTimeout(connect=DEFAULT_TIMEOUT_SECONDS, sock_read=DEFAULT_TIMEOUT_SECONDS)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connections.close()

    async def fetch(self, request: Request, options: HttpOptions, context: Context, patient: bool) -> dict[str, Any]:
        silence = self._never_silent if options.download and not patient else self._unlimited
        method, exchange = request.method, Exchange()
        files: list[BinaryIO] = []
        try:
            async with asyncio.timeout(None if patient or options.download else DEFAULT_TIMEOUT_SECONDS):
                for redirects in range(_MOST_REDIRECTS + 1):
                    outgoing = self._outgoing(request, options, context, files)
                    async with await self._connections.send(outgoing, silence, exchange) as response:
                        follows = response.status in reply.REDIRECTS and options.follow_redirects is not False
                        if not (follows and (location := response.headers.get("Location"))):
                            return await reply.read(response, request, options, context, redirects > 0)
                    request = request.redirected(
                        response.status, location, may_drop_body=bool(options.follow_redirects)
                    )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _explained(error, request, exchange.sent) from None
        except Failure as failure:
            if request.method != method and failure.trouble == "throttled":
                failure.trouble = "unavailable"  # the first request has had its effect, and must not be repeated
            raise
        finally:
            for file in files:
                file.close()
        raise Failure(f"{request} was redirected over {_MOST_REDIRECTS} times.", kind="redirect", retryable=False)

    def _outgoing(
        self, request: Request, options: HttpOptions, context: Context, files: list[BinaryIO]
    ) -> aiohttp.ClientRequest:
        url, headers = URL(request.url, encoded=True), request.headers
        if "@" in url.raw_authority:
            if "authorization" in map(str.lower, headers):
                raise ValueError("it has credentials in its URL, and in `auth` or a header too. Give one of them.")
            headers = headers | {"Authorization": basic(url.user or "", url.password or "", context, "latin-1")}
            url = url.with_user(None)
        return aiohttp.ClientRequest(
            request.method,
            url,
            headers=headers,
            data=None if request.body is None else _payload(request, files),
            loop=self._loop,
            proxy=self._proxy_for(url) if self._proxies else None,
            ssl=options.verify and (url.scheme == "http" or system_trust()),
        )

    def _proxy_for(self, url: URL) -> URL | None:
        proxy: str | None = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or proxy_bypass_environment(f"{url.host}:{url.port}", self._proxies):
            return None
        return URL(proxy if "://" in proxy else f"http://{proxy}")


def _explained(error: Exception, request: Request, sent: bool) -> Failure:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        message = f"{request} failed: {error.certificate_error}. SSL_CERT_FILE names the certificates to trust."
        return Failure(message, kind="certificate", retryable=False)
    if isinstance(error, ValueError):
        reason = "its URL is malformed" if isinstance(error, aiohttp.InvalidURL) else error
        return DataError(f"{request} cannot be sent or followed: {reason}", kind="request")
    if isinstance(error, TimeoutError):
        return network_failure(f"{request} timed out. Give the step a longer `timeout`.", sent=sent, kind="timeout")
    if not isinstance(error, aiohttp.ClientError | ConnectionError):
        return Failure(f"{request} failed: {error}", kind="file", retryable=False)
    # The text of a response error holds the URL, or the proxy's, with its password.
    detail = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    return network_failure(f"{request} failed: {excerpt(detail) or type(error).__name__}", sent=sent)


def _payload(request: Request, files: list[BinaryIO]) -> Any:
    def opened(value: Any) -> Any:
        if not isinstance(value, File):
            return value
        files.append(open(value, "rb"))  # noqa: SIM115
        return files[-1]

    if not isinstance(request.body, list):
        return opened(request.body)
    form = aiohttp.FormData(quote_fields=False, default_to_multipart=True)
    for name, value in request.body:
        filename = value.name if isinstance(value, File) else name if isinstance(value, bytes) else None
        form.add_field(name, opened(value), filename=filename)
    return form
