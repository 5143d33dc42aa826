"""What every database does alike. A subclass gives the fixture `on`, and the query `numbers` of the column `n`."""

import datetime as dt

import pytest

from fanfold.errors import SourceError

AWKWARD = "it's 100% \"so\" \\'; -- $1 ? :a %s ${b} é\n"


class Contract:
    numbers = "select n from generate_series(1, {}) as t(n) order by n"
    typed = "select ? as yes, ? + 0.25e0 as half, ? as data, extract(year from ?) as y, cast(? as integer) as nil"

    def test_spliced_data_stays_data(self, run, on):
        output = run("sql", on=on, query=("select $1 as text, '$1 ? 5% :a;' as fixed, $2 * $2 as n", [AWKWARD, 300]))
        row = {"text": AWKWARD, "fixed": "$1 ? 5% :a;", "n": 90000}
        assert output == {"rows": [row], "count": 1, "columns": ["text", "fixed", "n"]}

    @pytest.mark.parametrize(
        ("query", "parameters"),
        [
            ("select $2 as a, 7 % 4 -$1 as b -- $3", [-1, "x"]),
            ("select ? as a, 7 % 4 -? as b /* ? */", ["x", -1]),
            ("select :one as a, 7 % 4 -:two as b;", {"one": "x", "two": -1, "unused": 0}),
        ],
    )
    def test_parameters_are_numbered_positional_or_named(self, run, on, query, parameters):
        assert run("sql", on=on, query=query, parameters=parameters)["rows"] == [{"a": "x", "b": 4}]

    def test_values_are_bound_with_their_types(self, run, on):
        output = run("sql", on=on, query=self.typed, parameters=[True, 0.25, b"\0\xff", dt.date(2031, 3, 4), None])
        [row] = output["rows"]
        assert row == {"yes": True, "half": 0.5, "data": b"\0\xff", "y": 2031, "nil": None}

    def test_rows_come_from_the_last_statement(self, run, on):
        assert run("sql", on=on, query=("select $1 as a; select $2 as b; -- end", [1, 2]))["rows"] == [{"b": 2}]

    def test_no_rows_still_have_columns(self, run, stream, on):
        query = "select 1 as a, 2 as b where 1 = 0"
        assert run("sql", on=on, query=query) == {"rows": [], "count": 0, "columns": ["a", "b"]}
        source = stream(on=on, query=query)
        assert (source.layout.columns, list(source.chunks)) == (["a", "b"], [])

    def test_a_repeated_column_name_is_numbered(self, run, on):
        assert run("sql", on=on, query="select 1 as id, 2 as id")["rows"] == [{"id": 1, "id_1": 2}]

    def test_max_rows_keeps_the_first(self, run, on):
        assert run("sql", on=on, query=self.numbers.format(5000), max_rows=2)["rows"] == [{"n": 1}, {"n": 2}]

    def test_the_source_comes_in_chunks_and_in_order(self, stream, on):
        chunks = list(stream(on=on, query=self.numbers.format(2500)).chunks)
        assert list(map(len, chunks)) == [1000, 1000, 500]
        assert [row["n"] for chunk in chunks for row in chunk] == list(range(1, 2501))

    def test_a_closed_source_frees_its_connection(self, run, stream, on):
        stream(on=on, query=self.numbers.format(2500), pool_size=1).chunks.close()
        assert run("sql", on=on, query="select 1 as n", pool_size=1)["count"] == 1

    def test_a_bad_query_is_named(self, run, stream, on):
        assert "absent" in str(run.failure("sql", on=on, query="select * from absent"))
        with pytest.raises(SourceError, match="absent"):
            stream(on=on, query="select * from absent")

    def test_a_name_stands_for_the_url_in_its_variable(self, run, on, monkeypatch):
        monkeypatch.setenv("FANFOLD_CONNECTION_MY_SHOP", on)
        assert run("sql", on="my-shop", query="select 1 as n")["rows"] == [{"n": 1}]


class WithoutArrays(Contract):
    numbers = "with recursive t(n) as (select 1 union all select n + 1 from t where n < {}) select n from t"

    @pytest.mark.parametrize("test", ["in $1", "in ( $1 )"])
    @pytest.mark.parametrize(("wanted", "found"), [([1, 3, 9], [1, 3]), ([2], [2]), ([], [])])
    def test_a_list_after_in_stands_for_its_members(self, run, on, test, wanted, found):
        query = f"{self.numbers.format(3)} where n {test} and $2 = 'x'", [wanted, "x"]
        assert [row["n"] for row in run("sql", on=on, query=query)["rows"]] == found

    def test_other_lists_and_maps_are_json(self, run, on):
        output = run("sql", on=on, query=("select $1 as list, $2 as map", [[1], {"a": "'"}]))
        assert output["rows"] == [{"list": "[1]", "map": '{"a":"\'"}'}]

    def test_several_changes_commit_together(self, run, on):
        run("sql", on=on, query="create table t (n int primary key); insert into t values (1)")
        assert not run.failure("sql", on=on, query="insert into t values (2); insert into t values (1)").retryable
        assert run("sql", on=on, query="update t set n = n")["count"] == 1

    def test_a_trigger_is_one_statement(self, run, on):
        trigger = "create trigger twice after insert on t for each row begin {0}; {0}; end"
        script = f"create table t (n int); create table log (n int); {trigger.format('insert into log values (new.n)')}"
        assert run("sql", on=on, query=f"{script}; insert into t values (1); select * from log")["count"] == 2

    def test_items_can_write_while_their_source_is_being_read(self, run, stream, on):
        run("sql", on=on, query=f"create table t as {self.numbers.format(2500)}")
        chunks = stream(on=on, query="select n from t").chunks
        first = next(chunks)
        assert run("sql", on=on, query="delete from t where n > 5")["count"] == 2495
        assert len(first) + sum(map(len, chunks)) == 2500

    def test_nan_is_refused(self, run, on):
        assert "nan" in str(run.failure("sql", on=on, query=("select $1", [float("nan")]))).lower()
