"""A run's connections: sends a request, follows its redirects, and names what went wrong on the way."""

import resource
import select
from typing import Any, BinaryIO, Self
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from fanfold.errors import DataError, Failure
from fanfold.tasks.base import Context
from fanfold.tasks.http import reply
from fanfold.tasks.http.failures import network_failure
from fanfold.tasks.http.request import HttpOptions, Request, Unreachable
from fanfold.tasks.limits import allow_many_files, excerpt
from fanfold.tls import system_trust
from fanfold.values import File

DEFAULT_TIMEOUT_SECONDS = 30.0
_MOST_REDIRECTS = 10
_MOST_HEADERS = 1000
_ONLY_READ = ("GET", "HEAD", "OPTIONS")
_IDLE_SECONDS = 1.5  # servers drop idle connections after 2 s at the soonest, and a POST must not race with that


class _Connector(aiohttp.TCPConnector):
    """Passes over a kept connection that the server has closed, even if the busy loop has not noticed yet."""

    def __init__(self) -> None:
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]  # requests wait, rather than take the journal's
        super().__init__(limit=max(8, files - 48) if files > 0 else 0, keepalive_timeout=_IDLE_SECONDS)
        self._used: WeakSet[object] = WeakSet()

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any) -> Connection:
        while True:
            connection = await super().connect(req, *args, **kwargs)
            if connection.protocol not in self._used:
                self._used.add(connection.protocol)
                return connection
            if connection.transport and (socket := connection.transport.get_extra_info("socket")):
                news = select.poll()
                news.register(socket, select.POLLIN)
                if not news.poll(0):
                    return connection
            connection.close()


class Client:
    def __init__(self) -> None:
        allow_many_files()
        self._session = aiohttp.ClientSession(
            connector=_Connector(),
            cookie_jar=aiohttp.DummyCookieJar(),
            max_field_size=1 << 16,
            max_headers=_MOST_HEADERS,
        )
        # aiohttp's own `trust_env` would visit a thread twice for every request.
        self._proxies = getproxies_environment()
        limit = DEFAULT_TIMEOUT_SECONDS
        self._unlimited = aiohttp.ClientTimeout()
        self._in_time = aiohttp.ClientTimeout(total=limit, sock_connect=limit * 2 / 3)  # then nothing was sent
        self._never_silent = aiohttp.ClientTimeout(connect=limit, sock_read=limit)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def fetch(self, request: Request, options: HttpOptions, context: Context, patient: bool) -> dict[str, Any]:
        timeout = self._unlimited if patient else self._never_silent if options.download else self._in_time
        method = request.method
        for redirects in range(_MOST_REDIRECTS + 1):
            files: list[BinaryIO] = []
            try:
                url = URL(request.url, encoded=True)
                async with self._session.request(
                    request.method,
                    url,
                    headers=request.headers,
                    data=None if request.body is None else _payload(request, files),
                    allow_redirects=False,
                    proxy=self._proxy_for(url) if self._proxies else None,
                    ssl=options.verify and (url.scheme == "http" or system_trust()),
                    timeout=timeout,
                    middlewares=None if request.method in _ONLY_READ else (_send_once,),
                ) as response:
                    follows = response.status in reply.REDIRECTS and options.follow_redirects is not False
                    if not (follows and (location := response.headers.get("Location"))):
                        return await reply.read(response, request, options, context, redirects > 0)
                    request = request.redirected(
                        response.status, location, may_drop_body=bool(options.follow_redirects)
                    )
            except (aiohttp.ClientError, OSError, ValueError) as error:
                raise _explained(error, request, redirects > 0) from None
            except Failure as failure:
                if request.method != method and failure.trouble == "throttled":
                    failure.trouble = "unavailable"  # the first request has had its effect, and must not be repeated
                raise
            finally:
                for file in files:
                    file.close()
        raise Failure(f"{request} was redirected over {_MOST_REDIRECTS} times.", kind="redirect", retryable=False)

    def _proxy_for(self, url: URL) -> str | None:
        proxy: str | None = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or proxy_bypass_environment(f"{url.host}:{url.port}", self._proxies):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp repeats a PUT or DELETE whose connection drops, though it may have arrived. That is for `retry`."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError(str(error)) from None


def _explained(error: Exception, request: Request, redirected: bool) -> Failure:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        message = f"{request} failed: {error.certificate_error}. SSL_CERT_FILE names the certificates to trust."
        return Failure(message, kind="certificate", retryable=False)
    if isinstance(error, ValueError):
        reason = "its URL is malformed" if isinstance(error, aiohttp.InvalidURL) else error
        return DataError(f"{request} cannot be sent or followed: {reason}", kind="request")
    if not isinstance(error, TimeoutError | aiohttp.ClientError):
        return Failure(f"{request} failed: {error}", kind="file", retryable=False)
    sent = redirected or not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
    if isinstance(error, TimeoutError):
        message, kind = f"{request} timed out. Give the step a longer `timeout`.", "timeout"
    else:
        # The text of a response error holds the URL, or the proxy's, with its password.
        detail = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
        message, kind = f"{request} failed: {excerpt(detail) or type(error).__name__}", "network"
    if not sent:
        return Unreachable(message, kind=kind, trouble="unreachable")
    return network_failure(message, sent=sent, kind=kind)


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
