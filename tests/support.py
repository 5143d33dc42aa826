"""What end-to-end tests share: the real command line, a real HTTP server, and waiting for events."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, TypeVar

import psutil

T = TypeVar("T")

PATIENCE_SECONDS = 150  # only a test that fails waits this long
COMMAND = (sys.executable, "-m", "fanfold")


def wait_until(condition: Callable[[], T], what: str = "the condition") -> T:
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def write(path: str | Path, text: str) -> str:
    """Write a file, without the indentation and the first line end of a triple-quoted string. Gives its path."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(text).removeprefix("\n"), encoding="utf-8")
    return str(path)


def write_ids(path: str | Path, count: int) -> str:
    """A CSV with the columns `id` (from 0) and `name`."""
    return write(path, "id,name\n" + "".join(f"{id},user{id}\n" for id in range(count)))


def lines(path: str | Path) -> list[str]:
    """A file's lines; none if it is not there."""
    return Path(path).read_text(encoding="utf-8").splitlines() if Path(path).exists() else []


def read_csv(path: str | Path) -> list[dict[str, str]]:
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def counts(status: Mapping[str, Any], fanout: int = 0) -> dict[str, int]:
    """A fan-out's counts that are not zero, once they are seen to add up."""
    found = status["fanouts"][fanout]
    states = {state: found[state] for state in ("success", "failed", "skipped", "cancelled", "pending")}
    assert sum(states.values()) == found["total"], found
    return {state: count for state, count in states.items() if count}


def files_holding(folder: Path, text: str) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@dataclass(frozen=True)
class Result:
    code: int  # negative for a signal
    stdout: str
    stderr: str

    @property
    def json(self) -> Any:
        return json.loads(self.stdout)

    @property
    def rows(self) -> list[Any]:
        return [json.loads(line) for line in self.stdout.split("\n") if line]


class Process:
    """A command that is going on. Its output goes to files, so it never blocks and can be read at any time."""

    def __init__(self, command: list[str], folder: Path, stdin: str | bytes | int | None, **options: Any) -> None:
        self._out, self._err, given = folder / "stdout", folder / "stderr", folder / "stdin"
        if isinstance(stdin, int):  # subprocess.PIPE
            stdin, options = None, {"stdin": stdin} | options
        given.write_bytes(stdin.encode() if isinstance(stdin, str) else stdin or b"")
        with self._out.open("wb") as out, self._err.open("wb") as err, given.open("rb") as source:
            streams: dict[str, Any] = {"stdin": source, "stdout": out, "stderr": err}
            self.popen = subprocess.Popen(command, start_new_session=True, **streams | options)

    @property
    def stdout(self) -> str:
        return self._out.read_bytes().decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self._err.read_bytes().decode(errors="replace")

    def send(self, data: bytes) -> None:
        assert self.popen.stdin
        self.popen.stdin.write(data)
        self.popen.stdin.flush()

    def signal(self, number: int = signal.SIGINT) -> None:
        self.popen.send_signal(number)

    def kill(self) -> None:
        """`kill -9`, of this process alone."""
        self.popen.kill()
        self.wait(-signal.SIGKILL)

    def wait(self, code: int | None = 0) -> Result:
        """`code` is the exit status that it must have; None for any."""
        result = Result(self.popen.wait(PATIENCE_SECONDS), self.stdout, self.stderr)
        assert "Traceback (most recent call last)" not in result.stderr, result.stderr
        assert code in (None, result.code), f"exit status {result.code}, not {code}:\n{result.stderr}{result.stdout}"
        return result


class Cli:
    """Runs `fanfold` in the current folder. Options other than `code`, `stdin` and `env` go to `Popen`."""

    def __init__(self, home: Path, scratch: Path) -> None:
        self.home = home
        self._scratch = scratch
        self._started: list[Process] = []

    def start(
        self,
        *arguments: object,
        stdin: str | bytes | int | None = None,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Process:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        # Whatever descends from the command inherits the mark, and so can be found after its parent has died.
        environment = {**os.environ, "STARTED_BY_TEST": str(self._scratch), **(env or {})}
        self._started.append(Process([*COMMAND, *map(str, arguments)], folder, stdin, env=environment, **options))
        return self._started[-1]

    def run(self, *arguments: object, code: int | None = 0, **options: Any) -> Result:
        return self.start(*arguments, **options).wait(code)

    def json(self, command: str, *arguments: object, **options: Any) -> Any:
        return self.run(command, "--json", *arguments, **options).json

    def results(self, *arguments: object) -> list[Any]:
        return self.run("results", *arguments).rows

    def processes(self) -> list[psutil.Process]:
        """The live processes that were started from here, and their descendants, orphans too."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("STARTED_BY_TEST") == str(self._scratch):
                    found.append(process)
        return found

    def close(self) -> None:
        for started in self._started:
            started.popen.kill()
            started.popen.wait()
            if started.popen.stdin:
                started.popen.stdin.close()
        for process in self.processes() if self._started else ():
            with suppress(psutil.Error):
                process.kill()


@dataclass(frozen=True)
class Request:
    method: str
    path: str  # with the query, as it was sent
    headers: Message
    body: bytes
    time: float  # time.monotonic()
    nth: int  # 1 for the first request for this path

    @property
    def json(self) -> Any:
        return json.loads(self.body)


@dataclass(frozen=True)
class Reply:
    status: int = 200
    body: Any = b""  # bytes, text, or a value to send as JSON
    headers: Mapping[str, str] | None = None


class Gate:
    """Holds the requests that it matches until it is released."""

    def __init__(self, pattern: str, after: int) -> None:
        self.pattern = pattern
        self.after = after
        self.held: list[Request] = []
        self.opened = threading.Event()

    def wait(self, count: int = 1) -> list[str]:
        """The paths that are held, once there are that many."""
        wait_until(lambda: len(self.held) >= count, f"{count} requests at the gate {self.pattern}")
        return [request.path for request in self.held]

    def release(self) -> None:
        self.opened.set()


def crash(running: Process, gate: Gate, held: int = 1) -> set[str]:
    """`kill -9` once that many requests are at the gate, then open it. Gives the paths that were in flight."""
    in_flight = gate.wait(held)
    running.kill()
    gate.release()
    return set(in_flight)


def remove_home(home: Path) -> None:
    """The watchdog of a killed run may still be tidying up in it."""
    wait_until(lambda: shutil.rmtree(home, ignore_errors=True) or not home.exists(), "the home to be gone")


class Server:
    """Answers any request with 200 and `{"path": ...}` unless told otherwise. Patterns must match the whole path."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.hits: Counter[str] = Counter()
        self.active = 0
        self.peak = 0  # the most requests at once
        self._replies: list[tuple[str, Any]] = []
        self._gates: list[Gate] = []
        self._lock = threading.Lock()
        self._listener = _Listener(("127.0.0.1", 0), _Handler)
        self._listener.answer = self._answer
        self.url = f"http://127.0.0.1:{self._listener.server_port}"
        threading.Thread(target=self._listener.serve_forever, args=[0.02], daemon=True).start()

    @property
    def paths(self) -> list[str]:
        return [request.path for request in self.requests]

    def reply(self, pattern: str, reply: Any) -> None:
        """A `Reply`, a status, a body, or a function from a `Request` to one of these. The latest that fits wins."""
        self._replies.insert(0, (pattern, reply))

    def hold(self, pattern: str = ".*", *, after: int = 0) -> Gate:
        """Hold the requests that match, once `after` of them have passed."""
        self._gates.append(gate := Gate(pattern, after))
        return gate

    def wait_for_requests(self, count: int) -> None:
        wait_until(lambda: len(self.requests) >= count, f"{count} requests")

    def repeated(self) -> set[str]:
        return {path for path, count in self.hits.items() if count > 1}

    def close(self) -> None:
        for gate in self._gates:
            gate.release()
        self._listener.shutdown()
        self._listener.server_close()

    def _answer(self, method: str, path: str, headers: Message, body: bytes) -> Reply:
        with self._lock:
            self.hits[path] += 1
            self.requests.append(request := Request(method, path, headers, body, time.monotonic(), self.hits[path]))
            self.active += 1
            self.peak = max(self.peak, self.active)
            gates = list(self._holding(request))
        try:
            for gate in gates:
                gate.opened.wait()
            reply = next((reply for pattern, reply in self._replies if re.fullmatch(pattern, path)), {"path": path})
            reply = reply(request) if callable(reply) else reply
            return reply if isinstance(reply, Reply) else Reply(reply) if type(reply) is int else Reply(200, reply)
        finally:
            with self._lock:  # before the reply is sent, or the client's next request could be counted beside it
                self.active -= 1

    def _holding(self, request: Request) -> Iterable[Gate]:
        for gate in self._gates:
            if not gate.opened.is_set() and re.fullmatch(gate.pattern, request.path):
                gate.after -= 1
                if gate.after < 0:
                    gate.held.append(request)
                    yield gate


class _Listener(ThreadingHTTPServer):
    request_queue_size = 1024
    block_on_close = False
    answer: Callable[[str, str, Message, bytes], Reply]

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # clients are killed on purpose
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener

    def _serve(self) -> None:
        reply = self.server.answer(self.command, self.path, self.headers, self._body())
        body, kind = reply.body, "application/octet-stream"
        if isinstance(body, str):
            body, kind = body.encode(), "text/plain; charset=utf-8"
        elif not isinstance(body, bytes):
            body, kind = json.dumps(body).encode(), "application/json"
        self.send_response(reply.status)
        for name, value in {"Content-Type": kind, "Content-Length": str(len(body)), **(reply.headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, format: str, *args: Any) -> None:
        pass
