from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from container_engine import engine  # noqa: F401
from real.postgres import postgres, postgres_server  # noqa: F401
from real.s3 import bucket, s3_server  # noqa: F401
from real.smtp import smtp  # noqa: F401
from real.treasure import Treasure, treasure  # noqa: F401
from real.trino import WANTED, trino  # noqa: F401
from support import write

import fanfold

collect_ignore = [] if WANTED else ["test_on_trino.py"]


class Ran:
    def __init__(self, run: Any) -> None:
        self.run = run
        self.state = run.state
        self.error = run.status()["error"] or ""
        printed = (line for line in run.logs() if line.level in ("info", "stdout") and "^job" not in line.address)
        self.said = [text for line in printed for text in line.text.split("\n")]


@pytest.fixture(autouse=True)
def _own_configuration(home: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """No key of the user's is found, so no test can reach the real service."""
    monkeypatch.setenv("DIGDAG_CONFIG_HOME", str(home.parent / "digdag"))
    monkeypatch.setenv("TREASURE_DATA_CONFIG_PATH", str(home.parent / "td.conf"))
    monkeypatch.setenv("TD_API_SERVER", "ftp://unset")  # the default endpoint, which is refused before it is used
    for name in (
        "DIGDAG_CONFIG",
        "TD_API_KEY",
        *(f"FANFOLD_SECRET_TD_{key}" for key in ("APIKEY", "ENDPOINT")),
    ):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def td(treasure: Treasure, monkeypatch: pytest.MonkeyPatch) -> Treasure:  # noqa: F811
    """The loopback server, which every workflow is pointed at by its weakest params."""
    monkeypatch.setenv("DIGDAG_CONFIG", f"params.td.endpoint={treasure.endpoint}\nparams.td.use_ssl=false")
    treasure.sql("create table shop.buyers as from (values (1, 'Ada'), (2, 'Bo'), (3, 'Cy')) t(id, name)")
    write("buyers.sql", "select id, name from buyers order by id")
    return treasure


@pytest.fixture
def dig() -> Callable[..., Ran]:
    """Writes main.dig and runs it, to the state given. Further arguments are the format's options."""

    def run(text: str, state: str = "success", trust_data: tuple[str, ...] = (), **options: Any) -> Ran:
        ran = Ran(fanfold.run(write("main.dig", text), options=options, trust_data=trust_data))
        assert ran.state == state, ran.error
        return ran

    return run


@pytest.fixture
def report(dig: Callable[..., Ran]) -> Callable[[str], None]:
    """Runs one workflow, with all three td operators, on a connection."""

    def check(connection: str) -> None:
        write("load.sql", "select * from (values (1, 'o''hara', 2.5), (2, '${'$'}{1+1}', null)) as t(id, name, price)")
        write("one.sql", "select name, price from people where name = '${td.each.name}' and id = ${td.each.id};")
        ran = dig(
            """
            _export: {td: {database: shop}}
            +reset: {td_ddl>: , empty_tables: [people, staged, seen]}
            +load: {td>: load.sql, create_table: staged}
            +rename: {td_ddl>: , rename_tables: [{from: staged, to: people}]}
            +each:
              td_for_each>: {data: select * from people order by id}
              _do:
                +read: {td>: one.sql, store_last_results: true}
                +show:
                  echo>: ${td.each.id + 1} ${td.last_results.name} ${Number(td.last_results.price)}
                +note: {td>: one.sql, insert_into: seen}
            +count: {td>: {data: select * from seen}}
            +end:
              echo>: ${td.last_job.num_records}
            """,
            td_on=connection,
        )
        assert ran.said == ["2 o'hara 2.5", "3 ${1+1} 0", "2"]

    return check
