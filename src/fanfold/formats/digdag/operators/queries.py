"""`td>`, `td_for_each>` and `td_wait>`."""

from fanfold import sources, units
from fanfold.formats.digdag import needed_secrets, trust
from fanfold.formats.digdag.context import Lowered, Operator, in_order
from fanfold.formats.digdag.frame import Variables
from fanfold.formats.digdag.operators import jobs, statements, treasure
from fanfold.formats.digdag.operators.jobs import Query
from fanfold.formats.digdag.operators.loops import fan_out
from fanfold.formats.digdag.operators.templated import Templated, templated
from fanfold.formats.digdag.operators.treasure import Table
from fanfold.formats.digdag.options import TARGETS, Options
from fanfold.formats.findings import Findings
from fanfold.plan import Expr, Feed, Policy, Repeat, Sleep, Step
from fanfold.tasks import sql
from fanfold.templates.access import MISSING
from fanfold.values import Scope


def lower_td_for_each(operator: Operator) -> Lowered:
    policy = Policy(retry=retry) if (retry := operator.retry()) else None

    def plan(options: Options) -> Query:
        return Query(job=job(operator, options, _rendered(operator, options, text)), keeps_rows=True)

    def feed(scope: Scope) -> Feed:
        return Feed(lambda: sources.read_file(scope["steps"][query.id]["rows"]))

    with Findings() as findings:
        with findings.collecting():
            text = _query(operator)
            nonce, query = jobs.steps(operator, plan, text.digest, policy)
        loop = fan_out(operator, feed, _arrival)
    return Lowered(in_order(nonce, query, operator.step("", loop.action, policy)), stores=True)


def _arrival(scope: Scope) -> tuple[str, Variables]:
    """A NULL is no variable, and yet hides an outer row's column of its name."""
    if None in (row := scope["item"]).values():
        row = {name: MISSING if cell is None else cell for name, cell in row.items()}
    return f"^sub+td-for-each-{scope['index']}", {"td": {"each": row}}


def lower_td(operator: Operator) -> Lowered:
    operator.keys.check({"insert_into": Table.parse, "create_table": Table.parse})
    needed_secrets.need_named(operator, operator.written("result_url"), operator.written("result_settings"))
    text = _query(operator)

    def plan(options: Options) -> Query:
        if len(given := [name for name in TARGETS if options.source(name) is not None]) > 1:
            raise options.error(given[1], f"it cannot go with {given[0]}. Remove one.")
        table, replaces = options.get("create_table", Table.parse), "create_table" in given
        table = table or options.get("insert_into", Table.parse)
        engine = _engine(operator, options)
        select = _rendered(operator, options, text)
        statement = statements.writing(select, table, engine, replaces=replaces) if table else select
        query = Query(
            job=job(operator, options, statements.header(options) + statement),
            writes=table is not None,
            needs_table=table if engine == "hive" or not replaces else None,
        )
        return jobs.with_outputs(query, operator, options)

    return Lowered(in_order(*jobs.steps(operator, plan, text.digest)), stores=True)


def lower_td_wait(operator: Operator) -> Lowered:
    text = _query(operator)

    def plan(options: Options) -> Query:
        return Query(job=job(operator, options, _rendered(operator, options, text)), keeps_first=True)

    nonce, query = jobs.steps(operator, plan, text.digest, stores=False)

    def is_met(scope: Scope) -> bool:
        cell = next(iter(scope["steps"][query.id]["first"].values()), None)
        return cell is not None and not (isinstance(cell, int) and cell == 0)

    return Lowered(polling(operator, (nonce, query), is_met))


def polling(operator: Operator, steps: tuple[Step, ...], is_met: Expr) -> Repeat:
    operator.keys.check({"interval": units.duration})

    def seconds(scope: Scope) -> float:
        return 0 if is_met(scope) else Options(operator.keys, scope).get("interval", units.duration, 30)

    return Repeat(body=in_order(*steps, operator.step("^pause", Sleep(seconds))), until=is_met)


def job(operator: Operator, options: Options, text: str) -> jobs.Submitted | sql.SqlOptions:
    if not (on := operator.context.project.connection):
        return jobs.Submitted(treasure.account(options), treasure.query(options, text))
    for name in ("result_url", "result_connection") if options.keys.key == "td>" else ():
        if options.source(name) is not None:
            raise options.error(name, "only Treasure Data exports results, so it cannot go with --td-on.")
    return sql.SqlOptions(query=text, on=on)


def _query(operator: Operator) -> Templated:
    treasure.needs_the_key(operator)
    text = templated(operator, "query", (".sql", ".hql", ".q"))
    for candidate in text.candidates:
        trust.note_sql(operator, candidate)
    return text


def _engine(operator: Operator, options: Options) -> str | None:
    return None if operator.context.project.connection else treasure.setting(options, "engine", "presto")


def _rendered(operator: Operator, options: Options, text: Templated) -> str:
    return statements.render(options, text.find(options), hive=_engine(operator, options) == "hive")
