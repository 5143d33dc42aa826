"""The vendors' real drivers, on loopback."""

import datetime as dt
import socket
import threading
from decimal import Decimal

import pytest
from connections.contract import AWKWARD
from real.drivers import bigquery, clickhouse, snowflake  # noqa: F401
from support import wait_until

pytestmark = pytest.mark.servers


@pytest.mark.parametrize(
    "url",
    [
        "sqlserver://ann:p;w}d@HOST/shop?trust_server_certificate=true&host_name_in_certificate=a",
        "sybase://ann:p;w}d@HOST/shop",
        "odbc://ann:pw@HOST/shop?Driver=FreeTDS",
        "oracle://ann:pw@HOST/shop",
        "oracle://ann:pw@HOST?sid=XE",
        "db2://ann:p;wd@HOST/shop?schema=a",
        "hana://ann:pw@HOST/shop?schema=a",
        "vertica://ann:pw@HOST/shop?tlsmode=disable",
    ],
)
def test_a_driver_takes_its_arguments_and_speaks_to_the_address(run, url):
    heard = []

    def hang_up():
        while True:
            try:
                client, _ = listener.accept()
            except OSError:
                return
            with client:
                heard.append(client.recv(4096))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=hang_up, daemon=True).start()
        failure = run.failure("sql", on=url.replace("HOST", f"127.0.0.1:{listener.getsockname()[1]}"), query="select 1")
    assert failure.kind == "connection" and any(heard), failure


def test_clickhouse_keeps_data_types_and_digits(run, stream, clickhouse):  # noqa: F811
    on = f"clickhouse://{clickhouse}"
    row = {"note": AWKWARD, "price": Decimal("12345678901234567890.12"), "day": dt.date(2031, 3, 4), "nil": None}
    row |= {"at": dt.datetime(2031, 3, 4, 5, 6, 7, 8, dt.UTC), "tags": ["a\\", "'"], "x": 0.1, "n": -(1 << 62)}
    columns = "note String, price Decimal(38, 2), day Date, nil Nullable(Int8), at DateTime64(6, 'UTC'),"
    run("sql", on=on, query=f"create table t ({columns} tags Array(String), x Float64, n Int64) engine = Memory")
    run("sql", on=on, query="insert into t values (?, ?, ?, ?, ?, ?, ?, ?)", parameters=list(row.values()))
    assert run("sql", on=on, query=("select * from t where note in $1 and '5%' != ''", [[AWKWARD]]))["rows"] == [row]
    assert list(map(len, stream(on=on, query="select * from numbers(2500)").chunks)) == [1000, 1000, 500]
    failure = run.failure("sql", on=on, query="select * from absent")
    assert "absent" in str(failure) and not failure.retryable


def test_snowflake_binds_on_the_server(run, server, snowflake):  # noqa: F811
    on = server.url.replace("http://", "snowflake://ann:pw@") + "/shop/public?ssl=false&account=acme&warehouse=small"
    assert run("sql", on=on, query=("select $1", [AWKWARD]))["rows"] == [{"N": Decimal("12345678901234567.89")}]
    login, query = snowflake[:2]
    assert [login["data"][key] for key in ("ACCOUNT_NAME", "LOGIN_NAME", "PASSWORD")] == ["acme", "ann", "pw"]
    assert all(part in server.paths[0] for part in ("databaseName=shop", "schemaName=public", "warehouse=small"))
    assert (query["sqlText"].split(), query["bindings"]["1"]["value"]) == (["select", "?"], AWKWARD)


def test_flight_sql_logs_in_and_gives_rows(run):
    import pyarrow
    from pyarrow import flight

    table, headers = pyarrow.table({"n": [Decimal("1.50")]}), []

    class Login(flight.ServerMiddleware):
        def sending_headers(self):
            return {"authorization": "Bearer token"}

    class Noting(flight.ServerMiddlewareFactory):
        def start_call(self, info, given):
            headers.append(given)
            return Login()

    class Anyone(flight.ServerAuthHandler):
        def authenticate(self, outgoing, incoming):
            pass

        def is_valid(self, token):
            return ""

    class Server(flight.FlightServerBase):
        def get_flight_info(self, context, descriptor):
            if b"select 1" not in descriptor.command:
                raise NotImplementedError
            return flight.FlightInfo(table.schema, descriptor, [flight.FlightEndpoint(b"t", [])], 1, -1)

        def do_get(self, context, ticket):
            return flight.RecordBatchStream(table)

    with Server("grpc://127.0.0.1:0", auth_handler=Anyone(), middleware={"a": Noting()}) as server:
        on = f"flightsql://ann:pw@127.0.0.1:{server.port}?ssl=false&header.schema=shop"
        assert run("sql", on=on, query="select 1")["rows"] == [{"n": Decimal("1.50")}]
    assert headers[0]["authorization"] == ["Basic YW5uOnB3"] and headers[-1]["schema"] == ["shop"]


def test_bigquery_binds_typed_parameters_and_pages(run, bigquery):  # noqa: F811
    bigquery.fields = {"price": "BIGNUMERIC", "span": "INTERVAL"}
    bigquery.rows = [["12345678901234567.89", "0-1 2 3:4:5.5"]] * 5
    query = "declare x int64; select $1, $2, $3, $4", [AWKWARD, Decimal("1.50"), [1, 2], None]
    output = run("sql", on="bigquery:///sales?maximum_bytes_billed=1000", password=bigquery.key, query=query)
    assert output["rows"] == [{"price": Decimal("12345678901234567.89"), "span": "P0Y1M2DT3H4M5.5S"}] * 5
    [sent] = [job["configuration"]["query"] for job in bigquery.jobs]
    assert " ".join(sent["query"].split()) == "declare x int64; select @p1 , @p2 , @p3 , NULL"
    assert [each["parameterType"]["type"] for each in sent["queryParameters"]] == ["STRING", "NUMERIC", "ARRAY"]
    assert sent["queryParameters"][0]["parameterValue"] == {"value": AWKWARD}
    assert (sent["maximumBytesBilled"], sent["defaultDataset"]) == ("1000", {"projectId": "shop", "datasetId": "sales"})


@pytest.mark.parametrize(("reason", "retryable"), [("invalidQuery", False), ("backendError", True)])
def test_a_failed_job_of_bigquery_runs_once(run, bigquery, reason, retryable):  # noqa: F811
    error = {"reason": reason, "message": "it went wrong"}
    bigquery.status |= {"errorResult": error, "errors": [error]}
    failure = run.failure("sql", on="bigquery://shop", password=bigquery.key, query="select 1")
    assert (str(failure), failure.retryable, len(bigquery.jobs)) == ("it went wrong", retryable, 1)


def test_a_cancelled_step_cancels_its_job(run, server, bigquery):  # noqa: F811
    bigquery.status = {"state": "RUNNING"}
    attempt = run.start("sql", on="bigquery://shop", password=bigquery.key, query="select 1")
    wait_until(lambda: len(server.requests) > 2)
    assert attempt.cancel().result() == "cancelled" and any("/cancel" in path for path in server.paths)
