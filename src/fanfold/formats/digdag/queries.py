"""`td>` and `td_for_each>`. A query is one effect, whatever it takes to get its rows."""

import uuid
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fanfold import sources
from fanfold.errors import Failure, Position, WorkflowError
from fanfold.formats.digdag import jobs, statements, treasure
from fanfold.formats.digdag.frame import Variables
from fanfold.formats.digdag.jobs import Query
from fanfold.formats.digdag.loops import fan_out
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import truth, word
from fanfold.formats.digdag.place import Lowered, Operator, in_order, storing
from fanfold.formats.digdag.tasks import retry_of
from fanfold.formats.digdag.text import Text, parse
from fanfold.formats.digdag.treasure import Table
from fanfold.formats.files import shown
from fanfold.plan import Feed, Policy, Step, Task, Value
from fanfold.tasks import Context, sql
from fanfold.tasks.sql.treasure import JobOptions
from fanfold.templates import HOST
from fanfold.values import Scope

_SUFFIXES = (".sql", ".hql", ".q")
_TARGETS = ("insert_into", "create_table", "download_file")


def lower_td_for_each(operator: Operator) -> Lowered:
    def plan(options: Options, text: str, nonce: str) -> Query:
        return Query(job=_job(operator, options, text), nonce=nonce, keeps_rows=True)

    policy = Policy(retry=retry) if (retry := retry_of(operator)) else None
    key, query = _steps(operator, plan, policy)

    def feed(scope: Scope) -> Feed:
        return Feed(lambda: sources.read_file(scope["steps"][query.id]["rows"]))

    loop = fan_out(
        operator, feed, lambda scope: (f"^sub+td-for-each-{scope['index']}", {"td": {"each": scope["item"]}})
    )
    return Lowered(in_order(key, query, operator.step("", loop.action, policy)), stores=True)


def lower_td(operator: Operator) -> Lowered:
    place, flags = operator.place, dict.fromkeys(("preview", "store_last_results"), truth)
    operator.keys.check({**flags, "insert_into": Table.parse, "create_table": Table.parse, "download_file": word})

    def plan(options: Options, text: str, nonce: str) -> Query:
        if len(given := [name for name in _TARGETS if options.source(name) is not None]) > 1:
            raise options.error(given[1], f"it cannot go with {given[0]}. Remove one.")
        table, replaces = options.get("create_table", Table.parse), "create_table" in given
        table = table or options.get("insert_into", Table.parse)
        engine = None if place.project.connection else treasure.setting(options, "engine", "presto")
        text = statements.writing(text, table, engine, replaces=replaces) if table else text
        name = options.get("download_file", word)
        if name and not (place.folder / name).resolve().is_relative_to(place.project.files.root.resolve()):
            raise options.error("download_file", f"{name} lies outside the project.")
        query = Query(
            job=_job(operator, options, statements.header(options, place.project.workflow) + text),
            nonce=nonce,
            writes=table is not None,
            needs_table=table if engine == "hive" or not replaces else None,
            keeps_first=options.get("store_last_results", truth, False),
            previews=options.get("preview", truth, False),
            download=place.folder / name if name else None,
        )
        query.keeps_rows = query.previews or query.download is not None
        return query

    return Lowered(in_order(*_steps(operator, plan, None)), stores=True)


def _steps(operator: Operator, plan: Callable[[Options, str, str], Query], policy: Policy | None) -> list[Step]:
    operator.keys.check(treasure.PARSERS)
    find, digest = _query_text(operator)
    on_treasure = not operator.place.project.connection

    def draw(scope: Scope) -> str:
        scope[HOST].observed()
        return uuid.uuid4().hex[:12]

    def request(scope: Scope) -> Query:
        options = Options(operator.keys, scope)
        hive = on_treasure and treasure.setting(options, "engine") == "hive"
        query = plan(options, statements.render(options.parts(find(options)), hive=hive), scope["steps"][key.id])
        query.database = treasure.setting(options, "database")
        return query

    async def perform(query: Query, context: Context) -> dict[str, Any]:
        try:
            return await jobs.perform(query, context)
        except Failure as failure:
            failure.args = (f"{operator.keys.at}: {failure}",)
            raise

    key = operator.step("^key", Value(draw), digest=digest)
    return [key, operator.step("^job", Task(request, perform), policy, digest=digest, publish=storing(_params))]


def _query_text(operator: Operator) -> tuple[Callable[[Options], Any], int]:
    """How to find the query, not yet rendered, and a digest that covers its file."""
    keys, command, digest = operator.keys, operator.command, operator.digest

    def load(path: Path) -> Text:
        nonlocal digest
        text = operator.place.project.files.text(path, keys.at)
        digest = zlib.crc32(text.encode(), digest)
        return Text(parse(text, Position(shown(path), 1)), keys.local)

    if isinstance(command, dict) and command.keys() == {"data"}:
        inline = command["data"]
    elif command is None or (isinstance(command, Text) and not command.parts):
        if "query" not in keys.local and operator.place.exported.isdisjoint(("query", "td.query")):
            raise WorkflowError(f"{keys.key} needs the path of a query file, or the key 'query'.", keys.at)
        return lambda options: options.source("query"), digest
    else:
        find = operator.files(_SUFFIXES, load)
        return lambda options: find(options.need(keys.key, word)), digest
    return lambda options: inline, digest


def _job(operator: Operator, options: Options, text: str) -> JobOptions | sql.SqlOptions:
    if not (on := operator.place.project.connection):
        return treasure.job(options, text)
    if options.keys.key == "td>" and options.source("result_url") is not None:
        raise options.error("result_url", "only Treasure Data exports results, so it cannot go with --td-on.")
    return sql.SqlOptions(query=text, on=on)


def _params(scope: Scope, output: dict[str, Any]) -> Variables:
    td = {"last_job_id": output["id"], "last_job": {"id": output["id"], "num_records": output["num_records"]}}
    return {"td": td | ({"last_results": output["first"]} if "first" in output else {})}
