import gzip
import os
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from tasks.harness import until

from fanfold.errors import DataError
from fanfold.tasks.http.request import HttpOptions, prepare
from fanfold.values import MAX_VALUE_BYTES, File


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body))
        status, headers, content = self.server.replies.get(self.path, (200, {}, b'{"ok": true}'))
        if status == "hang":
            self.rfile.read()
        if isinstance(status, str):
            self.close_connection = True
            return
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    servers = []

    def start(tls=None):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.seen, server.replies = [], {}
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def server(serve):
    return serve()


def test_a_reply_gives_status_headers_text_and_json(run, server):
    server.replies["/t"] = (200, {"Content-Type": "text/plain; charset=latin-1", "Set-Cookie": "a=b"}, b"caf\xe9")
    output = run("http", url=server.url + "/t")
    assert (output["status"], output["text"], output["json"]) == (200, "café", None)
    assert output["headers"]["set-cookie"] == "a=b"
    assert run("http", url=server.url)["json"] == {"ok": True}
    assert "Cookie" not in server.seen[1].headers


def test_the_url_is_encoded_exactly_once(run, server):
    run("http", url=server.url + "/a%2Fb%25/é x?q=%26", query={"n": [1, 2], "s": "a&b", "none": None})
    assert server.seen[0].path == "/a%2Fb%25/%C3%A9%20x?q=%26&n=1&n=2&s=a%26b"


@pytest.mark.parametrize(
    ("options", "body", "content_type"),
    [
        ({"json": {"a": None}}, b'{"a":null}', "application/json"),
        ({"body": '{"a": 1}'}, b'{"a": 1}', "application/json"),
        ({"body": "hello"}, b"hello", "text/plain; charset=utf-8"),
        ({"body": "1", "headers": {"content-type": "text/csv"}}, b"1", "text/csv"),
        ({"form": {"a": "b c"}}, b"a=b%20c", "application/x-www-form-urlencoded"),
    ],
)
def test_a_body_is_posted_with_its_type(run, server, options, body, content_type):
    run("http", url=server.url, **options)
    (seen,) = server.seen
    assert (seen.method, seen.body, seen.headers["Content-Type"]) == ("POST", body, content_type)


def test_files_go_up_and_come_down(run, server):
    file = run("http", url=server.url + "/data.json", download=True)["file"]
    assert isinstance(file, File)
    server.replies["/old"] = (307, {"Location": "/new"}, b"")
    run("http", url=server.url + "/old", body=file, method="put")
    run("http", url=server.url, form={"upload": file, "n": 1})
    assert (server.seen[2].method, server.seen[2].path, server.seen[2].body) == ("PUT", "/new", b'{"ok": true}')
    assert b'filename="data.json"' in server.seen[3].body


@pytest.mark.parametrize(("status", "retryable"), [(404, False), (408, True), (429, True), (503, True)])
def test_an_error_status_fails_unless_accepted(run, server, status, retryable):
    server.replies["/"] = (status, {"Retry-After": "7"}, b"not\nnow")
    failure = run.failure("http", url=server.url.replace("//", "//me:secret@") + "/")
    assert (failure.kind, failure.status, failure.retryable, failure.retry_after) == ("http", status, retryable, 7)
    assert str(failure).endswith(f" from GET {server.url}/: not now")
    assert failure.output["text"] == "not\nnow"
    assert run.hidden == {server.seen[0].headers["Authorization"].removeprefix("Basic ")}
    assert run("http", url=server.url, ok_status=[status])["status"] == status


def test_credentials_follow_a_redirect_only_within_the_origin(run, server, serve):
    other = serve()
    server.replies = {"/a": (302, {"Location": "/b"}, b""), "/b": (302, {"Location": other.url}, b"")}
    run("http", url=server.url + "/a", headers={"Authorization": "s", "X-Api-Key": "s", "Accept": "x/y"})
    assert server.seen[1].headers["X-Api-Key"] == "s"
    assert [other.seen[0].headers[name] for name in ("Authorization", "X-Api-Key", "Accept")] == [None, None, "x/y"]
    assert run("http", url=server.url + "/a", follow_redirects=False)["status"] == 302


def test_bad_requests_and_endless_redirects_are_final(run, server):
    server.replies["/"] = (302, {"Location": "/"}, b"")
    for options in ({"url": "data.txt"}, {"url": "http://"}, {"url": server.url}, {"url": server.url, "method": "a b"}):
        assert not run.failure("http", **options).retryable


def test_a_post_is_never_sent_twice(run, server):
    server.replies["/drop"] = ("drop", {}, b"")
    run("http", url=server.url)
    failure = run.failure("http", url=server.url + "/drop", body="x")
    assert (failure.kind, failure.retryable, len(server.seen)) == ("network", True, 2)


def test_a_connection_that_the_server_closed_is_not_used(run, server):
    accepted = []
    server.verify_request = lambda connection, _: accepted.append(connection) or True
    run("http", url=server.url)
    attempts = []

    def close_behind_the_loops_back():
        attempts.append(run.start("http", url=server.url, body="x"))
        accepted[0].shutdown(socket.SHUT_RDWR)

    run.loop.call_soon_threadsafe(close_behind_the_loops_back)
    assert until(lambda: attempts)[0].result()["status"] == 200


def test_a_silent_server_times_out_by_default(run, server, monkeypatch):
    monkeypatch.setattr("fanfold.tasks.http.client.DEFAULT_TIMEOUT_SECONDS", 0.05)
    server.replies["/"] = ("hang", {}, b"")
    assert run.failure("http", url=server.url).kind == "timeout"


def test_a_reply_over_the_limit_is_refused(run, server):
    server.replies["/zip"] = (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(MAX_VALUE_BYTES + 1), 1))
    server.replies["/big"] = (200, {"Content-Length": MAX_VALUE_BYTES + 1}, b"")
    assert [run.failure("http", url=server.url + path).kind for path in ("/zip", "/big")] == ["size", "size"]


def test_the_proxy_of_the_environment_is_used(run, server, serve, monkeypatch):
    proxy, exempt = serve(), serve()
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", f"127.0.0.1:{exempt.server_port}")
    run("http", url=server.url + "/x")
    run("http", url=exempt.url)
    assert ([seen.path for seen in proxy.seen], len(exempt.seen)) == ([server.url + "/x"], 1)


@pytest.fixture
def secure(run, serve):
    """A server whose own certificate is the file `cert`."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=run.folder, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(run.folder / "cert", run.folder / "key")
    return serve(tls)


@pytest.mark.parametrize("trusted", [True, False])
def test_certificates_are_verified(run, secure, monkeypatch, trusted):
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(run.folder / "cert"))
    else:
        assert run.failure("http", url=secure.url).kind == "certificate"
    assert [run("http", url=secure.url, verify=trusted)["status"] for _ in range(2)] == [200, 200]


@pytest.mark.parametrize("client", ["http", "duckdb", "trino"])
@pytest.mark.parametrize("trusted", [True, False])
def test_every_client_asks_the_system_where_openssl_has_no_certificates(run, secure, monkeypatch, client, trusted):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("fanfold.tls._shared", {})
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: SimpleNamespace(cafile=None, capath=None))
    monkeypatch.setattr("truststore._openssl._CA_FILE_CANDIDATES", [str(run.folder / "cert")] * trusted)
    if client == "http":
        attempt = run.start("http", url=secure.url)
    elif client == "duckdb":
        attempt = run.start("sql", query=f"from '{secure.url}/a.json'")
    else:
        attempt = run.start("sql", query="select 1", on=f"trino://me@127.0.0.1:{secure.server_port}?ssl=true")
    attempt.future.exception(30)
    assert bool(secure.seen) is trusted


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
@pytest.mark.parametrize("kept", [False, True])
def test_only_a_get_on_a_kept_connection_is_repeated_when_that_drops(run, server, method, kept):
    server.replies["/drop"] = ("drop", {}, b"")
    if kept:
        run("http", url=server.url)
    assert run.failure("http", url=server.url + "/drop", method=method).trouble == "unavailable"
    assert [seen.path for seen in server.seen].count("/drop") == 1 + (kept and method == "GET")


def test_a_body_that_is_cut_short_is_a_network_error_and_a_head_has_none(run, server):
    server.replies["/"] = (200, {"Content-Length": 9, "Connection": "close"}, b"cut")
    assert run.failure("http", url=server.url).trouble == "unavailable"
    server.replies["/"] = (200, {"Content-Length": 9}, b"")
    assert run("http", url=server.url, method="HEAD")["text"] == ""


def test_the_credentials_of_a_url_and_of_a_proxy_go_in_headers(run, server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url.replace("//", "//a:b@"))
    run("http", url="http://me:p%40@127.0.0.1:1/x#part")
    (seen,) = server.seen
    sent = seen.path, seen.headers["Authorization"], seen.headers["Proxy-Authorization"]
    assert sent == ("http://127.0.0.1:1/x", "Basic bWU6cEA=", "Basic YTpi")


def test_a_refused_connection_is_known_to_have_sent_nothing(run, server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        server.replies["/"] = (303, {"Location": url}, b"")
        assert run.failure("http", url=url, body="x").trouble == "unreachable"
        assert run.failure("http", url=server.url, body="x").trouble == "unavailable"


@pytest.mark.parametrize(
    ("content_type", "body", "text"),
    [
        ("text/plain", b"caf\xe9", "caf\ufffd"),
        ("text/plain; Charset=ISO-8859-1", b"caf\xe9", "café"),
        ("text/plain; charset=utf-16-le", b"a\0", "a"),
        ("text/plain; charset=none", b"\x89PNG", "\ufffdPNG"),
    ],
)
def test_a_reply_that_is_not_utf8_is_kept_exactly(run, server, content_type, body, text):
    server.replies["/"] = (200, {"Content-Type": content_type}, body)
    server.replies["/utf8"] = (200, {}, "\ufeffé\ufffd".encode())
    output = run("http", url=server.url)
    assert (output["text"], output["body_bytes"]) == (text, body)
    assert "body_bytes" not in run("http", url=server.url + "/utf8")


def test_a_replys_json_keeps_its_digits_and_may_hold_what_python_writes(run, server):
    server.replies["/"] = (200, {}, rb'{"sum": 12345678901234567.89, "text": "cut \ud83d", "most": Infinity}')
    parsed = run("http", url=server.url)["json"]
    assert (parsed["text"], parsed["most"]) == ("cut \ufffd", float("inf"))
    run("http", url=server.url, json=[parsed["sum"]])
    assert server.seen[1].body == b"[12345678901234567.89]"


def test_a_redirect_without_a_location_fails(run, server):
    server.replies = {"/": (302, {}, b""), "/same": (304, {}, b"")}
    failure = run.failure("http", url=server.url)
    assert (failure.status, failure.retryable, "no Location" in str(failure)) == (302, False, True)
    assert run("http", url=server.url, ok_status=[302])["status"] == 302
    assert run("http", url=server.url + "/same")["status"] == 304


def test_a_reply_may_have_many_headers(run, server):
    server.replies["/"] = (200, {f"X-{number}": number for number in range(150)}, b"")
    assert run("http", url=server.url)["headers"]["x-149"] == "149"


def test_a_host_is_encoded_by_idna_2008():
    assert prepare(HttpOptions(url="http://faß@Faß.example:81/ß")).url == "http://fa%C3%9F@xn--fa-hia.example:81/%C3%9F"
    with pytest.raises(DataError, match="no valid name"):
        prepare(HttpOptions(url="http://a\u200db.example/"))


def test_a_rate_limit_after_a_post_was_carried_out_does_not_repeat_it(run, server):
    server.replies = {"/pay": (303, {"Location": "/receipt"}, b""), "/receipt": (429, {}, b"")}
    assert run.failure("http", url=server.url + "/pay", body="x").trouble == "unavailable"
    assert run.failure("http", url=server.url + "/pay").trouble == "throttled"


@pytest.mark.parametrize(("status", "logins"), [(401, 1), (400, 1), (500, 2)])
def test_items_share_a_failed_login(run, server, status, logins):
    server.replies["/token"] = (status, {}, b"no")
    auth = {"oauth2": {"token_url": server.url + "/token", "client_id": "id", "client_secret": "wrong"}}
    attempts = []
    run.loop.call_soon_threadsafe(
        lambda: attempts.extend([run.start("http", url=server.url, auth=auth) for _ in range(200)])
    )
    troubles = {attempt.future.exception(30).trouble for attempt in until(lambda: attempts)}
    assert troubles == {"denied" if logins == 1 else None}
    assert len(server.seen) == 1
    assert run.failure("http", url=server.url, auth=auth).status == status
    assert len(server.seen) == logins
