"""A stand-in for Treasure Data's REST API, on loopback. DuckDB answers the queries; a database is a schema.

treasure.sql("create table shop.orders as ...")      # the database `shop` is there from the start
treasure.fault("job/issue", 503, DROP)                # the next two such requests go wrong, in this order
treasure.hold()                                       # jobs stay `running` until treasure.release()
treasure.issued                                       # the fields of each job that was started
"""

import gzip
import json
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.message import Message
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import duckdb
import msgpack
import pytest
from support import Reply

APIKEY = "77/" + "5eed" * 10

# Faults. A status or a `Reply` is one too, and is sent without doing the work.
DROP = "do the work, then close the connection without a reply"
FAIL = "issue: the job ends in `error`"
CUT_BODY = "result: fewer bytes than Content-Length"
CUT_GZIP = "result: a whole reply with half the gzip stream"
CUT_VALUE = "result: a whole gzip stream that ends within a row"
CUT_ROWS = "result: a whole gzip stream without the last row"
ENCODED = "result: whole, and sent with Content-Encoding: gzip"

_TIME = "2031-03-04 10:00:00 UTC"
_TABLE = {"type": "log", "count": 0, "schema": "[]", "estimated_storage_size": 0, "created_at": _TIME}


@dataclass(frozen=True)
class Call:
    method: str
    path: str  # after /v3/, without the query
    fields: dict[str, str]  # of the query and the form
    headers: Message


@dataclass
class Job:
    id: str
    engine: str
    database: str
    fields: dict[str, str]
    status: str = "running"
    schema: list[list[str]] = field(default_factory=list)
    rows: list[bytes] = field(default_factory=list)
    stderr: str | None = None


class Treasure:
    def __init__(self) -> None:
        self.apikey = APIKEY
        self.calls: list[Call] = []
        self.jobs: dict[str, Job] = {}
        self.connections: dict[str, int] = {}
        self.saved: dict[str, str] = {}  # queries, by name or id
        self.projects: dict[str, bool] = {}  # of its Digdag server, and whether their workflow `audience` succeeds
        self.attempts: list[dict[str, Any]] = []  # as they were requested
        self._faults: list[tuple[str, Any]] = []
        self._holding = False
        self._lock = threading.RLock()
        self._duck = duckdb.connect(config={"autoinstall_known_extensions": False})
        self.sql("create schema shop")
        self._listener = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._listener.request_queue_size, self._listener.block_on_close = 256, False
        self._listener.server_bind()
        self._listener.server_activate()
        self._listener.treasure = self
        self.endpoint = f"127.0.0.1:{self._listener.server_port}"
        self.url = f"td://{self.endpoint}/shop?ssl=false"
        threading.Thread(target=self._listener.serve_forever, args=[0.02], daemon=True).start()

    @property
    def issued(self) -> list[dict[str, str]]:
        return [job.fields for job in self.jobs.values()]

    def called(self, start: str) -> list[Call]:
        return [call for call in self.calls if call.path.startswith(start)]

    def sql(self, text: str) -> list[Any]:
        with self._duck.cursor() as cursor:
            return cursor.execute(text).fetchall()

    def fault(self, start: str, *faults: Any) -> None:
        """One for each of the next requests whose path starts so."""
        self._faults += [(start, fault) for fault in faults]

    def hold(self) -> None:
        self._holding = True

    def release(self) -> None:
        with self._lock:
            self._holding = False
            for job in self.jobs.values():
                if job.status == "running":
                    self._run(job)

    def close(self) -> None:
        self._listener.shutdown()
        self._listener.server_close()
        self._duck.close()

    def answer(self, call: Call) -> tuple[Reply, Any]:
        with self._lock:
            self.calls.append(call)
            due = next((n for n, (start, _) in enumerate(self._faults) if call.path.startswith(start)), None)
            fault = None if due is None else self._faults.pop(due)[1]
            if isinstance(fault, int | Reply):
                return fault if isinstance(fault, Reply) else _error(fault, "as scripted"), None
            if call.headers.get("Authorization") != f"TD1 {self.apikey}":
                return _error(401, "Invalid API key"), None
            try:
                reply = self._route(call, fault)
            except duckdb.CatalogException as error:
                reply = _error(409 if "already exists" in str(error) else 404, str(error))
            return reply if isinstance(reply, Reply) else Reply(200, reply), fault

    def _route(self, call: Call, fault: Any) -> Any:
        match call.method, *map(unquote, call.path.split("/")):
            case "POST", "job", "issue", "presto" | "trino" | "hive" as engine, database:
                return self._issue(engine, database, call.fields, fault)
            case "POST", "job", "issue", "bulkload", database:
                return self._issue("bulkload", database, call.fields, fault)
            case "GET", "connections", "lookup" if call.fields["name"] in self.connections:
                return {"id": self.connections[call.fields["name"]]}
            case (
                ("POST", "bulk_loads", _, "jobs")
                | ("POST", "job", "result_export", _)
                | ("POST", "export", "run", _, _)
            ):
                return self._issue(call.path, "shop", {"query": ""} | call.fields, fault)
            case ("POST", "schedule", "run", name, _) | ("POST", "", "v4", "queries", name, "jobs") if (
                name in self.saved
            ):
                issued = self._issue("presto", "shop", {"query": self.saved[name]} | call.fields, fault)
                if isinstance(issued, Reply):
                    return issued
                return {"id": issued["job_id"]} if "v4" in call.path else {"jobs": [{"job_id": int(issued["job_id"])}]}
            case "GET", "job", "status" | "show" as view, id if id in self.jobs:
                return _describe(self.jobs[id], fully=view == "show")
            case "GET", "job", "result", id if id in self.jobs:
                return _result(self.jobs[id], call.fields.get("format", ""), fault)
            case "POST", "job", "kill", id if id in self.jobs:
                former = self.jobs[id].status
                self.jobs[id].status = "killed" if former == "running" else former
                return {"job_id": id, "former_status": former}
            case "GET", "", "api", "projects":
                return {"projects": [{"id": name} for name in self.projects if name == call.fields["name"]]}
            case "GET", "", "api", "projects", id, "workflows":
                return {"workflows": [{"id": id}] if call.fields["name"] == "audience" else []}
            case "PUT", "", "api", "attempts":
                return self._attempt(call.fields)
            case "GET", "", "api", "attempts", id:
                return {"id": id, "done": True, "success": self.attempts[int(id)]["success"]}
            case "GET", "table", "list", database:
                tables = self.sql(f'show tables from "{database}"')
                return {"database": database, "tables": [{"name": name, **_TABLE} for (name,) in tables]}
            case "POST", "database", "create", database:
                self.sql(f'create schema "{database}"')
            case "POST", "database", "delete", database:
                self.sql(f'drop schema "{database}" cascade')
            case "POST", "table", "create", database, table, "log":
                self.sql(f'create table "{database}"."{table}" (time bigint)')
            case "POST", "table", "delete", database, table:
                self.sql(f'drop table "{database}"."{table}"')
            case "POST", "table", "rename", database, old, new:
                self.sql(f'describe "{database}"."{old}"')
                if call.fields.get("overwrite") == "true":
                    self.sql(f'drop table if exists "{database}"."{new}"')
                self.sql(f'alter table "{database}"."{old}" rename to "{new}"')
            case _:
                return _error(404, "Not found")
        return {"database": database}

    def _attempt(self, request: dict[str, Any]) -> Reply:
        for id, earlier in enumerate(self.attempts):
            if all(earlier[key] == request[key] for key in ("workflowId", "sessionTime", "retryAttemptName")):
                return Reply(409, {"id": str(id), "done": True, "success": earlier["success"]})
        self.attempts.append(request | {"success": self.projects[request["workflowId"]]})
        return Reply(200, {"id": str(len(self.attempts) - 1), "done": False, "success": False})

    def _issue(self, engine: str, database: str, fields: dict[str, str], fault: Any) -> Any:
        if not self.sql("select 1 from duckdb_schemas() where schema_name = '{}'".format(database.replace("'", "''"))):
            return _error(404, f"Database '{database}' does not exist")
        for job in self.jobs.values():
            if "domain_key" in fields and job.fields.get("domain_key") == fields["domain_key"]:
                return _error(409, "Domain key has already been taken", details={"conflicts_with": int(job.id)})
        job = Job(str(501 + len(self.jobs)), engine, database, fields)
        self.jobs[job.id] = job
        if fault == FAIL:
            job.status, job.stderr = "error", "the cluster ran out of memory"
        elif not self._holding:
            self._run(job)
        return {"job": job.id, "job_id": job.id, "database": database}

    def _run(self, job: Job) -> None:
        query, pack = job.fields["query"], msgpack.Packer(default=str).pack
        if not query:  # a load or an export, which is only noted
            job.status = "success"
            return
        try:
            with self._duck.cursor() as cursor:
                cursor.execute(f'use memory."{job.database}"')
                self._add_columns(cursor, query)
                cursor.execute(
                    re.sub(r"(?i)\b(insert into .+?)\n", r"\1 by name\n", query) if _inserts(query) else query
                )
                job.schema = [[name, str(kind).lower()] for name, kind, *_ in cursor.description]
                job.rows = list(map(pack, cursor.fetchall()))
            job.status = "success"
        except duckdb.Error as error:
            job.status, job.stderr = "error", str(error)

    def _add_columns(self, cursor: Any, query: str) -> None:
        """Treasure Data's tables take on the columns of what is inserted."""
        if insert := _inserts(query):
            for name, kind, *_ in cursor.execute(f"describe {insert['select']}").fetchall():
                cursor.execute(f'alter table {insert["table"]} add column if not exists "{name}" {kind}')


def _inserts(query: str) -> re.Match[str] | None:
    return re.search(r"(?is)\binsert into (?P<table>\S+)\n(?P<select>(\s|--[^\n]*\n)*(select|with)\b.*)", query)


def _error(status: int, text: str, **more: Any) -> Reply:
    return Reply(status, {"error": text, "text": text, **more})


def _describe(job: Job, fully: bool) -> dict[str, Any]:
    status = {"job_id": job.id, "status": job.status, "result_size": sum(map(len, job.rows)), "duration": 1}
    status |= dict.fromkeys(("created_at", "updated_at", "start_at", "end_at"), _TIME)
    if not fully:
        return status
    done = job.status == "success"
    return status | {
        "type": job.engine,
        "database": job.database,
        "query": job.fields["query"],
        "num_records": len(job.rows) if done else None,
        "hive_result_schema": json.dumps(job.schema) if done else None,
        "debug": {"cmdout": f"started job {job.id}", "stderr": job.stderr},
    }


def _result(job: Job, format: str, fault: Any) -> Reply:
    data = b"".join(job.rows[:-1] if fault == CUT_ROWS else job.rows)
    if format == "json":
        return Reply(200, "".join(json.dumps(msgpack.unpackb(row)) + "\n" for row in job.rows).encode())
    if format == "msgpack.gz":
        data = gzip.compress(data[:-1] if fault == CUT_VALUE else data, compresslevel=1)
    headers = {"Content-Encoding": "gzip"} if fault == ENCODED else None
    return Reply(200, data[: len(data) // 2] if fault == CUT_GZIP else data, headers)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self) -> None:
        url = urlsplit(self.path)
        fields = dict(parse_qsl(url.query, keep_blank_values=True)) | self._form()
        reply, fault = self.server.treasure.answer(
            Call(self.command, url.path.removeprefix("/v3/"), fields, self.headers)
        )
        self.close_connection = fault in (DROP, CUT_BODY)
        if fault == DROP:
            return
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(body), **(reply.headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == CUT_BODY else body)

    def _form(self) -> dict[str, str]:
        body, kind = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.headers.get("Content-Type", "")
        if kind.startswith("application/json"):
            return json.loads(body)
        if not kind.startswith("multipart/"):
            return dict(parse_qsl(body.decode(), keep_blank_values=True))
        parts = BytesParser().parsebytes(f"Content-Type: {kind}\r\n\r\n".encode() + body).get_payload()
        named = (
            (part.get_param("name", header="content-disposition"), part) for part in parts if not isinstance(part, str)
        )
        return {name: part.get_payload(decode=True).decode() for name, part in named}

    do_GET = do_POST = do_PUT = _serve

    def log_message(self, format: str, *args: Any) -> None:
        pass


@pytest.fixture
def treasure(monkeypatch: pytest.MonkeyPatch) -> Iterator[Treasure]:
    """Also sets the API key and a quick pace of polling, for this process and those that it starts."""
    monkeypatch.setenv("FANFOLD_SECRET_TD_APIKEY", APIKEY)
    monkeypatch.setenv("FANFOLD_TD_POLL", "1ms")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    started = Treasure()
    yield started
    started.close()
