"""`td_ddl>` and `td_wait_table>`."""

from typing import Any

from fanfold import units
from fanfold.errors import DataError, Failure
from fanfold.formats.digdag.context import Lowered, Operator, in_order
from fanfold.formats.digdag.operators import jobs, queries, schemas, treasure
from fanfold.formats.digdag.operators.treasure import Table
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import word
from fanfold.plan import Policy, Task
from fanfold.tasks import Context, sql
from fanfold.tasks.sql.treasure import Account, Client
from fanfold.values import Scope

Change = tuple[str, tuple[str, ...]]  # a method of `Client`, and its arguments


def lower_td_ddl(operator: Operator) -> Lowered:
    keys, on = operator.keys, operator.context.project.connection
    keys.check(treasure.PARSERS)
    treasure.needs_the_key(operator)

    def on_treasure(scope: Scope) -> tuple[Account, list[Change]]:
        options = Options(keys, scope)
        changes = [(call, (home or treasure.database(options), *rest)) for call, (home, *rest) in _changes(options)]
        return treasure.account(options), changes

    def on_connection(scope: Scope) -> tuple[str | None, list[Change]]:
        options = Options(keys, scope)
        return treasure.setting(options, "database"), _changes(options)

    async def execute(request: tuple[str | None, list[Change]], context: Context) -> None:
        database, changes = request
        for call, (home, *names) in changes:
            schema = schemas.Schema(home) if home else await schemas.find(database, str(on), context)
            if schema.is_stand_in and "database" in keys.local and call != "create_table":
                advice = f"Create it, or remove 'database' from the task to change the default schema's {names[0]}."
                raise DataError(f"the connection has no schema {database!r}. {advice}", keys.position("database"))
            if query := _statement(call, schema.name, *names):
                await sql.perform(sql.SqlOptions(query=query, on=on), context)

    return Lowered(Task(on_connection, execute) if on else Task(on_treasure, _call))


def lower_td_wait_table(operator: Operator) -> Lowered:
    keys = operator.keys
    treasure.needs_the_service(operator)
    keys.check({"td_wait_table>": Table.parse, "rows": units.whole})

    def table_of(options: Options) -> Table:
        table = options.need("td_wait_table>", Table.parse)
        return Table(table.database or treasure.database(options), table.name)

    def rows(scope: Scope) -> int:
        return Options(keys, scope).get("rows", units.whole, 0)

    def request(scope: Scope) -> tuple[Account, Table]:
        return treasure.account(options := Options(keys, scope)), table_of(options)

    async def exists(request: tuple[Account, Table], context: Context) -> bool:
        return request[1].name in await Client(request[0], context).list_tables(request[1].database)

    def plan(options: Options) -> jobs.Query:
        name = table_of(options).quoted("`" if treasure.setting(options, "engine") == "hive" else '"')
        text = f"SELECT count(*) AS found FROM (SELECT * FROM {name} LIMIT {rows(options.scope)}) first_rows"
        return jobs.Query(job=queries.job(operator, options, text), keeps_first=True)

    look = operator.step("^exists", Task(request, exists))
    nonce, count = jobs.steps(operator, plan, operator.digest, stores=False)
    filled = queries.polling(
        operator, (nonce, count), lambda scope: scope["steps"][count.id]["first"]["found"] >= rows(scope)
    )
    made = queries.polling(operator, (look,), lambda scope: scope["steps"][look.id])
    return Lowered(in_order(operator.step("^made", made), operator.step("^filled", filled, Policy(when=rows))))


def _changes(options: Options) -> list[Change]:
    def listed(parser: Any, *names: str) -> list[Any]:
        try:
            return [parser(member) for name in names for member in options.value(options.members(name, list))]
        except ValueError as error:
            raise options.error(names[0], error) from None

    return [
        *(("drop_database", (name,)) for name in listed(word, "drop_databases", "empty_databases")),
        *(("create_database", (name,)) for name in listed(word, "create_databases", "empty_databases")),
        *(("drop_table", table) for table in listed(Table.parse, "drop_tables", "empty_tables")),
        *(("create_table", table) for table in listed(Table.parse, "create_tables", "empty_tables")),
        *(("rename_table", names) for names in listed(_renaming, "rename_tables")),
    ]


def _renaming(entry: Any) -> tuple[str, ...]:
    if not isinstance(entry, dict) or entry.keys() != {"from", "to"}:
        raise ValueError("each entry is a map of 'from' and 'to'.")
    return (*Table.parse(entry["from"]), Table.parse(entry["to"]).name)


async def _call(request: tuple[Account, list[Change]], context: Context) -> None:
    client = Client(request[0], context)
    for call, names in request[1]:
        if call == "rename_table" and names[1] not in await client.list_tables(names[0]):
            raise Failure(f"there is no table {names[0]}.{names[1]} to rename.", kind="treasure")
        await getattr(client, call)(*names)


def _statement(call: str, database: str, name: str = "", new_name: str = "") -> str | None:
    """A database is a schema. No table is made, for it has no columns yet: the first query that writes makes it."""
    table, new = Table(database, name).quoted(), Table(database, new_name)
    return {
        "drop_database": f"DROP SCHEMA IF EXISTS {table} CASCADE",
        "create_database": f"CREATE SCHEMA IF NOT EXISTS {table}",
        "drop_table": f"DROP TABLE IF EXISTS {table}",
        "rename_table": f"SELECT 1 FROM {table} WHERE 1 = 0; DROP TABLE IF EXISTS {new.quoted()};"
        f"ALTER TABLE {table} RENAME TO {Table('', new_name).quoted()}",
    }.get(call)
