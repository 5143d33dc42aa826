"""A workflow's `settings`: its routes, and what its actions share."""

from msgspec import Struct

from fanfold import units
from fanfold.formats.fields import Fields, http_methods
from fanfold.formats.findings import Findings
from fanfold.formats.kdeps import replies
from fanfold.formats.kdeps.resources import checked
from fanfold.plan import Route
from fanfold.values import to_text

DEFAULT_PORT = 16395
_LISTENING = ("hostIp", "portNum")


class Settings(Struct, frozen=True, kw_only=True):
    routes: tuple[Route, ...]  # at least one: a run without a server goes to the first
    port: int | None  # None if the workflow only ever runs once
    env: dict[str, str]
    connections: dict[str, str]
    notices: tuple[str, ...]


def read(settings: Fields, findings: Findings, *, paged: bool) -> Settings:
    server = settings.map("apiServer")
    with findings.collecting():
        checked(settings, ("apiServer", "apiServerMode", "agentSettings", "sqlConnections", *_LISTENING))
    with findings.collecting():
        checked(server, ("routes", "cors", "maxBodyBytes", *_LISTENING))
    agent, cors, connections = settings.map("agentSettings"), server.map("cors"), settings.map("sqlConnections")
    notices = [
        f"{part.position(key)}: {key!r} in {part.what} has no effect here."
        for part, used in ((agent, "env"), (cors, "allowOrigins"))
        for key in part.source
        if key != used
    ]
    notices += [
        f"{part.position('hostIp')}: 'hostIp' has no effect: only 'fanfold serve --host' listens beyond this machine."
        for part in (server, settings)
        if part.get("hostIp", "127.0.0.1") not in ("127.0.0.1", "localhost")
    ]
    serves = settings.flag("apiServerMode", paged or "apiServer" in settings.source)
    routes = server.list("routes") or [{"path": "/process"}]
    return Settings(
        routes=tuple(
            _route(Fields(each, server.position("routes"), "a route"), n, server) for n, each in enumerate(routes, 1)
        ),
        port=(server.parsed("portNum", _port) or settings.parsed("portNum", _port) or DEFAULT_PORT) if serves else None,
        env={str(name): to_text(value) for name, value in agent.map("env").source.items()},
        connections={
            str(name): str(connections.map(name).only(("connection",)).need("connection"))
            for name in connections.source
        },
        notices=tuple(notices),
    )


def _route(route: Fields, number: int, server: Fields) -> Route:
    if not (path := str(route.only(("path", "methods", "public")).need("path"))).startswith("/"):
        raise route.error("path", f"a route's path starts with a slash: /{path}")
    return Route(
        id=f"route-{number}",
        path=path,
        methods=route.parsed("methods", http_methods) or ("POST",),
        public=route.flag("public"),
        origins=tuple(map(str, server.map("cors").listed("allowOrigins"))),
        max_body_bytes=server.parsed("maxBodyBytes", units.size) or 10 << 20,
        needs_json=True,
        reply=replies.of_run,
        refusal=replies.of_server,
    )


def _port(value: object) -> int:
    if (port := units.count(value)) > 65535:
        raise ValueError(f"{port} is over 65535.")
    return port
