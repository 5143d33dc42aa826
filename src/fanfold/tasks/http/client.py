"""A run's connections: sends a request, follows its redirects, and names what went wrong on the way."""

import os
import resource
import select
import ssl
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Self
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from fanfold.errors import DataError, Failure
from fanfold.tasks.base import Context
from fanfold.tasks.http import reply
from fanfold.tasks.http.request import HttpOptions, Request, Unreachable
from fanfold.tasks.limits import allow_many_files, excerpt
from fanfold.values import File

DEFAULT_TIMEOUT_SECONDS = 30.0
_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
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
            connector=_Connector(), cookie_jar=aiohttp.DummyCookieJar(), max_field_size=1 << 16
        )
        # aiohttp's own `trust_env` would visit a thread twice for every request.
        self._proxies = getproxies_environment()
        limit = DEFAULT_TIMEOUT_SECONDS
        self._unlimited = aiohttp.ClientTimeout()
        self._in_time = aiohttp.ClientTimeout(total=limit)
        self._never_silent = aiohttp.ClientTimeout(connect=limit, sock_read=limit)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def fetch(self, request: Request, options: HttpOptions, context: Context, patient: bool) -> dict[str, Any]:
        timeout = self._unlimited if patient else self._never_silent if options.download else self._in_time
        try:
            for _ in range(_MOST_REDIRECTS + 1):
                with ExitStack() as files:
                    url = URL(request.url, encoded=True)
                    async with self._session.request(
                        request.method,
                        url,
                        headers=request.headers,
                        data=_payload(request, files),
                        allow_redirects=False,
                        proxy=self._proxy_for(url) if self._proxies else None,
                        ssl=options.verify and (url.scheme == "http" or self._trust),
                        timeout=timeout,
                    ) as response:
                        redirects = response.status in _REDIRECTS and options.follow_redirects is not False
                        if not (redirects and "Location" in response.headers):
                            return await reply.read(response, request, options, context)
                        request = request.redirected(
                            response.status, response.headers["Location"], may_drop_body=bool(options.follow_redirects)
                        )
        except TimeoutError:
            raise Failure(f"{request} timed out. Give the step a longer `timeout`.", kind="timeout") from None
        except aiohttp.ClientConnectorCertificateError as error:
            message = f"{request} failed: {error.certificate_error}. SSL_CERT_FILE names the certificates to trust."
            raise Failure(message, kind="certificate", retryable=False) from None
        except ValueError as error:
            reason = "its URL is malformed" if isinstance(error, aiohttp.InvalidURL) else error
            raise DataError(f"{request} cannot be sent or followed: {reason}", kind="request") from None
        except aiohttp.ClientError as error:
            # The text of a response error holds the URL, or the proxy's, with its password.
            reason = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
            fault = Unreachable if isinstance(error, aiohttp.ClientConnectorError) else Failure
            raise fault(f"{request} failed: {excerpt(reason) or type(error).__name__}", kind="network") from None
        except OSError as error:
            raise Failure(f"{request} failed: {error}", kind="file", retryable=False) from None
        raise Failure(f"{request} was redirected over {_MOST_REDIRECTS} times.", kind="redirect", retryable=False)

    def _proxy_for(self, url: URL) -> str | None:
        proxy: str | None = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or proxy_bypass_environment(f"{url.host}:{url.port}", self._proxies):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    @cached_property
    def _trust(self) -> ssl.SSLContext | bool:
        """aiohttp loads the system's certificates at import. Loading them again is slow, so it needs a reason."""
        return ssl.create_default_context() if {"SSL_CERT_FILE", "SSL_CERT_DIR"} & os.environ.keys() else True


def _payload(request: Request, files: ExitStack) -> Any:
    def opened(value: Any) -> Any:
        return files.enter_context(open(value, "rb")) if isinstance(value, File) else value

    if not isinstance(request.body, list):
        return opened(request.body)
    form = aiohttp.FormData(quote_fields=False, default_to_multipart=True)
    for name, value in request.body:
        filename = value.name if isinstance(value, File) else name if isinstance(value, bytes) else None
        form.add_field(name, opened(value), filename=filename)
    return form
