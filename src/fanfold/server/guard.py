"""Who may ask: the token, and the checks that keep a page in the user's browser from calling the server."""

import hmac
import ipaddress
import secrets
import socket
from collections.abc import Iterable
from urllib.parse import urlencode, urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request

from fanfold.server.service import Route

SIGN_IN = "/_signin"
OPEN_PATHS = ("/health", SIGN_IN)
OPEN_FOLDER = "/_static/"  # the page that asks for the token needs its style


class Guard:
    def __init__(self, token: str, host: str = "127.0.0.1", names: Iterable[str] = ()) -> None:
        """`host` is what the server listens on. `names` are others that it goes by, as behind a proxy."""
        self._token = token
        # A browser sends a cookie to every port of a host, so it is not the token, and each token's has its own name.
        digest = hmac.new(token.encode(), b"cookie", "sha512").hexdigest()
        self.cookie_name, self.cookie = f"fanfold-{digest[:8]}", digest[64:]
        self._tickets: set[str] = set()
        self._names = {name.lower() for name in names}
        self.exposed = bool(self._names) or not _is_loopback(host)  # other machines can reach it
        if self.exposed:
            self._names |= {host.lower(), socket.gethostname().lower()}

    def admit(self, request: Request) -> None:
        """For the server's own paths."""
        self.check_host(request)
        self._check_origin(request)
        if (path := request.scope["path"]) in OPEN_PATHS or path.startswith(OPEN_FOLDER):
            return
        # A browser names the page that posts. If none is named, the cookie does not show that the user meant it.
        if not (self.has_cookie(request) and (request.method in ("GET", "HEAD") or "origin" in request.headers)):
            self._check_token(request)

    def admit_to_route(self, request: Request, route: Route, *, preflight: bool = False) -> None:
        """A browser's preflight carries no token, and starts nothing."""
        self.check_host(request)
        origin = request.headers.get("origin")
        if origin is None and request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise HTTPException(403, "a link or an image on another site cannot start a run.")
        if origin not in route.origins and not ("*" in route.origins and (preflight or self.has_token(request))):
            self._check_origin(request)
        if (self.exposed or _is_forwarded(request)) and not route.public and not preflight:
            self._check_token(request)

    def has_token(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and self.is_token(given)

    def is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(), self._token.encode())

    def has_cookie(self, request: Request) -> bool:
        return hmac.compare_digest(request.cookies.get(self.cookie_name, "").encode(), self.cookie.encode())

    def invitation(self, path: str) -> str:
        """An address that signs one browser in. It is worthless afterwards, in a history or a list of processes."""
        self._tickets.add(ticket := secrets.token_urlsafe(24))
        return f"{SIGN_IN}?{urlencode({'ticket': ticket, 'next': path}, safe='/')}"

    def redeem(self, ticket: str) -> bool:
        known = ticket in self._tickets
        self._tickets.discard(ticket)
        return known

    def headers_for_run(self, request: Request) -> dict[str, str]:
        """The request's headers, without any that holds the token: no run may see or store that."""
        found: dict[str, str] = {}
        for name, value in request.headers.items():
            if name == "cookie":  # the pages' cookies, of this server or of another on its host
                value = "; ".join(each for each in value.split("; ") if not each.startswith("fanfold-"))
            if not (name in ("authorization", "cookie") and (self._token in value or not value)):
                found[name] = f"{found[name]}, {value}" if name in found else value
        return found

    def check_host(self, request: Request) -> None:
        """Someone else's name that resolves to this machine would make their page one of ours. An address cannot."""
        name = _host_name(request.headers.get("host", ""))
        if not (name in self._names or _is_loopback(name) or (self.exposed and _address(name))):
            raise HTTPException(403, f"this server does not go by the name {name!r}. To add it: --allow-host NAME")

    def _check_origin(self, request: Request) -> None:
        origin = request.headers.get("origin")
        if origin is not None and origin.partition("://")[2].lower() != request.headers["host"].lower():
            raise HTTPException(403, f"pages from {origin} may not call this.")

    def _check_token(self, request: Request) -> None:
        if not self.has_token(request):
            raise HTTPException(
                401,
                "this needs the header 'Authorization: Bearer TOKEN'. "
                "The token is the server's $FANFOLD_TOKEN, or else the file 'token' in its home.",
                {"WWW-Authenticate": "Bearer"},
            )


def _is_forwarded(request: Request) -> bool:
    """A proxy on this machine lets in other machines. It says so in a header, or speaks HTTP/1.0 as nginx does."""
    named = any(
        name in ("forwarded", "via", "x-real-ip") or name.startswith("x-forwarded-") for name in request.headers
    )
    return named or request.scope["http_version"] == "1.0"


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    return name == "localhost" or bool((address := _address(name)) and address.is_loopback)
