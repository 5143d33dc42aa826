"""ServiceNow's tables, on the `http` task."""

from collections.abc import Awaitable, Callable, Mapping

from fanfold import units
from fanfold.formats import lowering
from fanfold.formats.kestra import properties
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.files import store_ion
from fanfold.formats.kestra.tasks.http import json_field
from fanfold.formats.kestra.tasks.services import Given, fetch_type, segment
from fanfold.plan import Action, Expr
from fanfold.tasks import Context, http
from fanfold.tasks.http.auth import Auth, Basic
from fanfold.tasks.http.request import HttpOptions
from fanfold.values import Scope

INSTANCE = "https://{}.service-now.com"
Shape = Callable[[Given, Given, Scope, Context], Awaitable[Given]]  # from the properties and the reply


def get(spec: Spec) -> Action:
    async def shape(given: Given, reply: Given, scope: Scope, context: Context) -> Given:
        rows = json_field(reply, "result")[: 1 if given["fetch"] == "FETCH_ONE" else None]
        found = {"uri": await store_ion([rows], scope, context)} if given["fetch"] == "STORE" else {"results": rows}
        offset = given["query"].get("sysparm_offset")
        return found | {"size": len(rows)} | ({} if offset is None else {"offset": offset})

    fields = spec.setting("fields", lambda names: ",".join(properties.texts(names)) or None)
    query = {"query": spec.text("query"), "fields": fields}
    query |= {key: spec.setting(key, units.whole) for key in ("limit", "offset")}
    own = {
        "query": lambda scope: {f"sysparm_{key}": to for key, how in query.items() if (to := how(scope)) is not None},
        "fetch": fetch_type(spec, None),
    }
    return _request(spec, "GET", shape, own, *query, "fetchType")


def post(spec: Spec) -> Action:
    return _request(spec, "POST", _result, {"data": spec.structured("data", properties.mapping)}, "data")


def update(spec: Spec) -> Action:
    own = {"data": spec.structured("data", properties.mapping), "id": spec.setting("sysId", segment, needed=True)}
    return _request(spec, "PUT", _result, own, "data", "sysId")


def delete(spec: Spec) -> Action:
    async def shape(given: Given, reply: Given, scope: Scope, context: Context) -> Given:
        return {"deleted": reply["status"] == 204}

    return _request(spec, "DELETE", shape, {"id": spec.setting("sysId", segment, needed=True)}, "sysId")


async def _result(given: Given, reply: Given, scope: Scope, context: Context) -> Given:
    return {"result": json_field(reply, "result")}


def _request(spec: Spec, method: str, shape: Shape, own: Mapping[str, Expr], *keys: str) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        instance, login = INSTANCE.format(given["domain"]), given["login"]
        auth = Auth(basic=Basic(user=login["username"], password=login["password"]))
        if login.get("client_id"):
            asking = HttpOptions(url=f"{instance}/oauth_token.do", form=login | {"grant_type": "password"})
            context.hide(token := json_field(await http.perform(asking, context), "access_token"))
            auth = Auth(bearer=token)
        url = "/".join(filter(None, (f"{instance}/api/now/table", given["table"], given.get("id"))))
        sent = {"json": given["data"]} if "data" in given else {"query": given.get("query", {})}
        options = HttpOptions(url=url, method=method, auth=auth, headers={"Accept": "application/json"}, **sent)
        return await shape(given, await http.perform(options, context), scope, context)

    spec.takes("domain", "username", "password", "clientId", "clientSecret", "table", *keys).need("password")
    login = {
        "username": spec.text("username", needed=True),
        "password": spec.credential("password"),
        "client_id": spec.text("clientId"),
        "client_secret": spec.credential("clientSecret"),
    }
    where = {key: spec.setting(key, segment, needed=True) for key in ("domain", "table")}
    return spec.effect(perform, {**own, **where, "login": lowering.together(login)})
