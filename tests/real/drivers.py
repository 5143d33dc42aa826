"""The vendors' drivers, and what they talk to here. They are large, so their tests need FANFOLD_TEST_DRIVERS=1."""

import json
import os
import re
import site
import sys
import uuid
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
from support import Reply

WANTED = os.environ.get("FANFOLD_TEST_DRIVERS") == "1"
INSTALLED = Path(__file__).parents[2] / ".servers"

if WANTED:  # before anything imports a part of `google`
    os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"  # which asks the clouds' metadata services
    sys.path.insert(0, str(INSTALLED / "drivers"))


@pytest.fixture
def firebird(tmp_path):
    """The URL of an empty database of the real engine, which runs inside this process."""
    site.addsitedir(str(INSTALLED / "firebird"))
    from firebird.driver import create_database

    create_database(path := str(tmp_path / "shop.fdb"), user="SYSDBA", charset="UTF8").close()
    return f"firebird+firebird://SYSDBA@/{path}?charset=UTF8"


@pytest.fixture
def clickhouse(server, tmp_path):
    """ClickHouse's real engine, as chDB embeds it, behind as much of its HTTP interface as the client uses."""
    from chdb.session import Session

    def answer(request):
        settings = dict(parse_qsl(urlsplit(request.path).query))
        text = (settings.get("query", "") + request.body.decode()).strip()
        try:
            form = "Native" if text.endswith("FORMAT Native") else "TabSeparated"
            return Reply(200, session.query(text, form).bytes())
        except RuntimeError as error:
            return Reply(400, str(error).encode(), {"X-ClickHouse-Exception-Code": "1"})

    with Session(str(tmp_path / "clickhouse")) as session:
        server.reply(".*", answer)
        yield server.url.removeprefix("http://")


def service_account(server):
    """The key of a Google account that gets its token from the server."""
    from cryptography.hazmat.primitives import serialization as form
    from cryptography.hazmat.primitives.asymmetric import rsa

    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        form.Encoding.PEM, form.PrivateFormat.PKCS8, form.NoEncryption()
    )
    account = {"project_id": "shop", "client_email": "a@shop.example", "token_uri": f"{server.url}/token"}
    server.reply("/token", {"access_token": "token", "expires_in": 3600})
    return json.dumps({"type": "service_account"} | account | {"private_key": pem.decode()})


class BigQuery:
    """A stand-in that notes the jobs, and answers each query with `fields` and `rows`, two rows a page."""

    def __init__(self, server):
        self.jobs, self.fields, self.rows, self.uploads = [], {}, [], []
        self.dataset = {}
        self.status = {"state": "DONE"}
        server.reply(".*", self._dataset)
        self.key = service_account(server)
        server.reply(r".*/jobs\?.*", self._insert)
        server.reply(r".*/jobs/.*", lambda request: self._job())
        server.reply(r".*/jobs/.*/cancel.*", lambda request: {"job": self._job()})
        server.reply(r".*/queries/.*", self._page)

    def _dataset(self, request):
        self.dataset |= json.loads(request.body or "{}")
        return self.dataset

    def _insert(self, request):
        job = request.body
        if parts := re.findall(rb"\r\n\r\n(.*?)\r\n--=", job, re.DOTALL):
            job = parts[0]
            self.uploads.append(parts[1])
        self.jobs.append(json.loads(job))
        return self._job()

    def _job(self):
        return self.jobs[-1] | {"status": self.status, "statistics": {"load": {"outputRows": "2"}}}

    def _page(self, request):
        start = int(dict(parse_qsl(urlsplit(request.path).query)).get("pageToken", 0))
        page = {
            "jobReference": self.jobs[-1]["jobReference"],
            "jobComplete": self.status["state"] == "DONE",
            "schema": {"fields": [{"name": name, "type": type} for name, type in self.fields.items()]},
            "totalRows": str(len(self.rows)),
        }
        if "maxResults=0" in request.path:
            return page
        page["rows"] = [{"f": [{"v": cell} for cell in row]} for row in self.rows[start : start + 2]]
        return page | ({"pageToken": str(start + 2)} if start + 2 < len(self.rows) else {})


@pytest.fixture
def bigquery(server, monkeypatch):
    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", server.url)
    stand_in = BigQuery(server)
    monkeypatch.setenv("FANFOLD_SECRET_GCP", stand_in.key)
    return stand_in


@pytest.fixture
def snowflake(server):
    """A stand-in that lets anyone in, and answers each statement with one number. Gives the requests' bodies."""
    import gzip

    bodies = []

    def noting(data):
        def answer(request):
            bodies.append(
                json.loads(gzip.decompress(request.body) if request.body[:2] == b"\x1f\x8b" else request.body)
            )
            return {"success": True, "data": data}

        return answer

    column = {"name": "N", "type": "fixed", "scale": 2, "precision": 38, "nullable": True, "length": None}
    result = {
        "rowtype": [column | {"byteLength": None}],
        "rowset": [["12345678901234567.89"]],
        "total": 1,
        "returned": 1,
    }
    result |= {"queryId": str(uuid.uuid4()), "queryResultFormat": "json", "statementTypeId": 4096, "parameters": []}
    session = {"token": "t", "masterToken": "m", "sessionId": 1, "validityInSeconds": 3600, "parameters": []}
    server.reply(".*", {"success": True, "data": {}})
    server.reply(".*/login-request.*", noting(session | {"masterValidityInSeconds": 3600, "sessionInfo": {}}))
    server.reply(".*/query-request.*", noting(result))
    return bodies
