import subprocess
import sys

import pytest
from real.postgres import free_port

from fanfold.errors import WorkflowError
from fanfold.tasks.sql import connection, statements


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("postgres://ann:p%40ss@db:5432/shop", ("postgres", "ann", "p@ss", "db:5432", "shop")),
        ("postgresql://ann:p@s/s?#@db/shop", ("postgres", "ann", "p@s/s?#", "db", "shop")),
        ("postgresql://[::1]:5432/shop?password=a%26b", ("postgres", "", "a&b", "[::1]:5432", "shop")),
        ("postgresql://db:5432/shop?user=a@b", ("postgres", "", "", "db:5432", "shop")),
        ("postgresql:///shop", ("postgres", "", "", "", "shop")),
        ("trino://ann@example.com@db/hive/web", ("trino", "ann@example.com", "", "db", "hive/web")),
        ("td://:12/ab@db/shop", ("treasure", "", "12/ab", "db", "shop")),
        ("data/shop.duckdb", ("duckdb", "", "", "", "data/shop.duckdb")),
        ("sqlite:shop.db", ("sqlite", "", "", "", "shop.db")),
        ("data/shop.sqlite3", ("sqlite", "", "", "", "data/shop.sqlite3")),
        ("mariadb://ann:pw@db:3307/shop", ("mysql", "ann", "pw", "db:3307", "shop")),
        ("duckdb:///srv/shop", ("duckdb", "", "", "", "/srv/shop")),
    ],
)
def test_a_url_is_taken_apart(url, parts):
    on = connection.parse(url)
    assert (on.kind, on.user, on.password, on.host, on.path) == parts
    assert not on.password or on.password not in f"{on} {on!r}"


@pytest.mark.parametrize("on", ["unknown://a:hunter2@db/x", "host=db password=hunter2", "postgresql://a:hunter2/shop"])
def test_a_bad_url_is_refused_without_being_quoted(run, on):
    failure = run.failure("sql", on=on, query="select 1")
    assert "URL" in str(failure) and "hunter2" not in str(failure) and not failure.retryable


def test_a_bad_url_is_refused_before_anything_runs(flow):
    with pytest.raises(WorkflowError, match=r"flow.yaml:\d+: a connection is"):
        flow("id: f\nsteps:\n  - id: q\n    sql: {query: select 1, 'on': 'unknown://db/x'}\n")


def test_an_unknown_name_points_at_its_variable(run, monkeypatch):
    monkeypatch.setenv("FANFOLD_CONNECTION_SHOP", "duckdb:")
    message = str(run.failure("sql", on="shpo", query="select 1"))
    assert "FANFOLD_CONNECTION_SHPO" in message and "Did you mean 'shop'?" in message


@pytest.mark.parametrize(
    ("url", "meant"),
    [
        ("postgresql://127.0.0.1:{}/x?sslmod=disable", "sslmode"),
        ("trino://127.0.0.1:{}/x?timzone=UTC", "timezone"),
        ("mysql://127.0.0.1:{}/x?sslmode=disabled", "ssl_mode"),
        ("mysql://127.0.0.1:{}/x?ssl_mode=require", "required"),
        ("td://127.0.0.1:{}/x?engin=hive", "engine"),
    ],
)
def test_an_unknown_setting_names_the_nearest(run, url, meant):
    assert f"Did you mean {meant!r}?" in str(run.failure("sql", on=url.format(free_port()), query="select 1"))


@pytest.mark.parametrize("scheme", ["postgresql", "mysql", "trino"])
def test_an_unreachable_server_is_one_line_without_the_password(run, scheme, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    address = f"127.0.0.1:{free_port()}"
    failure = run.failure("sql", on=f"{scheme}://ann:hunter2@{address}/shop", query="select 1")
    assert str(failure).endswith(f" {scheme}://ann@{address}/shop: Connection refused")
    assert (failure.kind, failure.retryable) == ("connection", True)


@pytest.mark.parametrize(("driver", "extra"), [("psycopg", "postgres"), ("pymysql", "mysql"), ("trino", "trino")])
def test_a_missing_driver_names_its_extra(run, monkeypatch, driver, extra):
    monkeypatch.setitem(sys.modules, driver, None)
    monkeypatch.delitem(sys.modules, f"fanfold.tasks.sql.{extra}", raising=False)
    failure = run.failure("sql", on=f"{extra}://127.0.0.1:{free_port()}/x", query="select 1")
    assert f"pip install 'fanfold[{extra}]'" in str(failure)


def test_loading_the_task_imports_no_driver():
    code = "import sys, fanfold.tasks.sql, fanfold.tasks.sql.treasure, fanfold.tasks.sparql; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"duckdb", "psycopg", "pymysql", "trino", "aiohttp", "fsspec", "pyoxigraph"}.intersection(loaded)


@pytest.mark.parametrize(
    ("query", "texts"),
    [
        ("select :a::int, x[1:a], x[:n], {'k':a}, [:a]", ["select $1::int, x[1:a], x[:n], {'k':a}, [$2]"]),
        ("do $$ begin a; b; end $$; select ';' /* ; */ -- ;", ["do $$ begin a; b; end $$", "select ';' /* ; */ -- ;"]),
        (
            "create function f begin atomic select case when a then b end; end; g",
            ["create function f begin atomic select case when a then b end; end", "g"],
        ),
        ("create trigger t begin a; b; end; begin; end", ["create trigger t begin a; b; end", "begin", "end"]),
        ("create table event (begin int); g", ["create table event (begin int)", "g"]),
        (
            "create procedure p() begin if a then b; end if; case c when d then e; end case; end; g",
            ["create procedure p() begin if a then b; end if; case c when d then e; end case; end", "g"],
        ),
        ("rule do (a; b);; c", ["rule do (a; b)", "c"]),
    ],
)
def test_only_real_semicolons_and_parameters_count(query, texts):
    assert [statement.text() for statement in statements.parse(query, {"a": 1})] == texts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"query": "select :nmae", "parameters": {"name": 1}}, "Did you mean 'name'?"),
        ({"query": "select ?, ?", "parameters": [1]}, "places for 2 parameters, but 1"),
        ({"query": "select $1", "parameters": [1, 2]}, "places for 1 parameters, but 2"),
        ({"query": ("select $1, ?", [1]), "parameters": [2]}, "Make that a map"),
        ({"query": " ; -- nothing"}, "no statement"),
        ({"query": {"sql": "select 1"}}, "a query is text"),
        ({"query": "select 1", "on": "duckdb:", "database": "a.duckdb"}, "only one of"),
    ],
)
def test_bad_options_are_explained(run, options, message):
    assert message in str(run.failure("sql", **options))
