"""The `auth` option: a bearer token, a user and password, or OAuth2 client credentials."""

import asyncio
import time
from base64 import b64encode
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any, Literal
from urllib.parse import quote_plus

from msgspec.structs import astuple

from fanfold.errors import Failure
from fanfold.tasks.base import Context, Options

RENEW_EARLY = 0.9  # of a token's lifetime

Post = Callable[[str, dict[str, str], dict[str, Any]], Awaitable[dict[str, Any]]]  # URL, headers, form to a reply


class Basic(Options):
    user: str
    password: str = ""


class OAuth2(Options):
    token_url: str
    client_id: str
    client_secret: str
    scope: str | None = None
    audience: str | None = None
    send: Literal["header", "body"] = "header"  # where the token endpoint wants the client's credentials


class Auth(Options):
    bearer: str | None = None
    basic: Basic | None = None
    oauth2: OAuth2 | None = None

    def __post_init__(self) -> None:
        if [self.bearer, self.basic, self.oauth2].count(None) != 2:
            raise ValueError("give one of `bearer`, `basic` and `oauth2`")


def basic(user: str, password: str, context: Context, encoding: str = "utf-8") -> str:
    context.hide(encoded := b64encode(f"{user}:{password}".encode(encoding)).decode())
    return f"Basic {encoded}"


async def authorization(auth: Auth, context: Context, post: Post, refused: str | None = None) -> str:
    """The header's value. `refused` is one that has just been answered with 401."""
    if auth.oauth2:
        token = await context.shared(astuple(auth.oauth2), lambda: nullcontext(_Token()))
        return await token.header(auth.oauth2, context, post, refused)
    return basic(auth.basic.user, auth.basic.password, context) if auth.basic else f"Bearer {auth.bearer}"


class _Token:
    """One for all items, and so is a login that fails: many of those can lock an account. It lives in memory only."""

    def __init__(self) -> None:
        self._header = ""
        self._expires = 0.0
        self._fetching = asyncio.Lock()
        self._failure: Failure | None = None

    async def header(self, client: OAuth2, context: Context, post: Post, refused: str | None) -> str:
        earlier = self._failure
        async with self._fetching:
            # One that may pass is shared only by the items that were waiting for it.
            if self._failure and (self._failure is not earlier or not self._failure.retryable):
                raise Failure(**self._failure.fields())
            if self._header == refused or time.monotonic() >= self._expires:
                try:
                    await self._fetch(client, context, post)
                except Failure as failure:
                    self._failure = Failure(**failure.fields())
                    raise
                self._failure = None
            return self._header

    async def _fetch(self, client: OAuth2, context: Context, post: Post) -> None:
        form, headers = {"grant_type": "client_credentials", "scope": client.scope, "audience": client.audience}, {}
        if client.send == "body":
            form |= {"client_id": client.client_id, "client_secret": client.client_secret}
        else:
            headers["Authorization"] = basic(quote_plus(client.client_id), quote_plus(client.client_secret), context)
        try:
            granted = (await post(client.token_url, headers, form))["json"]
        except Failure as failure:
            failure.args, failure.kind, failure.output = (f"no OAuth2 token: {failure}",), "auth", None
            if failure.trouble == "unavailable":
                failure.trouble = "unreachable"  # the step's own request has not been sent
            elif not failure.retryable:
                failure.trouble = failure.trouble or "denied"  # RFC 6749 refuses a client with 400 too
            raise
        if not (isinstance(granted, dict) and isinstance(token := granted.get("access_token"), str)):
            message = "no OAuth2 token: the reply has no `access_token`."
            raise Failure(message, kind="auth", retryable=False, trouble="denied")
        context.hide(token)
        lifetime = str(granted.get("expires_in", ""))
        self._header = f"Bearer {token}"
        self._expires = time.monotonic() + (float(lifetime) * RENEW_EARLY if lifetime.isdecimal() else float("inf"))
