import pytest
from support import files_holding, write

import fanfold
from fanfold.errors import UsageError


def test_td_operators_run_on_duckdb(report):
    report("local.duckdb")


@pytest.mark.servers
def test_td_operators_run_on_postgresql_and_the_password_is_not_kept(report, postgres, home):
    report(postgres.url)
    assert files_holding(home, postgres.password) == []


def test_a_connection_may_be_named(dig, monkeypatch):
    monkeypatch.setenv("FANFOLD_CONNECTION_LAPTOP", ":memory:")
    write("q.sql", "select date '2031-03-04' as day, [1, 2] as list, 1.50 as price")
    ran = dig("+a:\n  td_for_each>: q.sql\n  _do:\n    echo>: ${td.each}", td_on="laptop")
    assert ran.said == ['{"day":"2031-03-04","list":[1,2],"price":"1.50"}']


def test_an_unknown_connection_is_refused_before_anything_runs(dig):
    with pytest.raises(UsageError, match="--td-on: unknown connection 'nowhere'"):
        dig("+a: {echo>: hi}", td_on="nowhere")


def test_the_bundled_example_runs(request, tmp_path):
    example = request.config.rootpath / "examples/digdag/restock.dig"
    run = fanfold.run(example, options={"td_on": str(tmp_path / "shop.duckdb"), "session": "2031-03-04"})
    assert run.state == "success"
    assert "order 36 of Oolong from Hill & Vale, due 2031-03-11" in [line.text for line in run.logs()]


@pytest.mark.parametrize("database", ["duckdb", pytest.param("postgres", marks=pytest.mark.servers)])
def test_a_database_is_the_schema_of_its_name(dig, database, request):
    on = "local.duckdb" if database == "duckdb" else request.getfixturevalue("postgres").url
    ran = dig(
        """
        +make: {td>: {data: "create schema shop; create table t as select 2 as n"}}
        +fill: {td>: {data: select 1 as n}, database: shop, create_table: t}
        +copy: {td>: {data: select n + 10 as n from t}, database: shop, create_table: copied}
        +drop: {td_ddl>: , database: shop, drop_tables: [t]}
        +own: {td>: {data: drop table if exists t}, database: shop}
        +left:
          td_for_each>:
            data: >
              select (select n from t) as kept, (select n from shop.copied) as copied, table_name as name
              from information_schema.tables where table_schema = 'shop'
          _do:
            echo>: ${td.each}
        """,
        td_on=on,
    )
    assert ran.said == ['{"kept":2,"copied":11,"name":"copied"}']
    assert "has no schema 'tmp'" in dig("+a: {td_ddl>: , database: tmp, drop_tables: [t]}", "failed", td_on=on).error
    dig("+a: {td>: {data: select * from t}}", td_on=on)


def test_what_an_author_quotes_by_hand_is_quoted_once(dig):
    write("row.sql", "select 'o''h' as name, ['a''c', 'b'] as names, [1, 2] as ids")
    write(
        "use.sql",
        """
        select '${td.each.name.replace(/'/g, "''")}' as a, '${td.each.name.replaceAll("'", "''")}' as b,
          ['${td.each.names.join("','")}'] as c, [${td.each.ids.map((id) => id * 2).join(", ")}] as d,
          ['${td.each.names.map((name) => name.replace(/'/g, "''")).join("','")}'] as e,
          '${td.each.name + td.each.ids.join("-")} ${Array(td.each.ids[1]).join("x")}' as f
        """,
    )
    ran = dig(
        """
        +a:
          td_for_each>: row.sql
          _do:
            +use: {td>: use.sql, store_last_results: true}
            +show:
              echo>: ${td.last_results} ${td.each.ids.join("+")}
        """,
        td_on=":memory:",
    )
    assert ran.said == ["""{"a":"o'h","b":"o'h","c":["a'c","b"],"d":[2,4],"e":["a'c","b"],"f":"o'h1-2 x"} 1+2"""]
