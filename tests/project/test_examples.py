"""Every example of the README and the docs runs as it is printed, with loopback servers in place of its hosts."""

import io
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pyarrow.parquet
import pytest
from project.manual import PAGES, ROOT, Command, commands
from real.ollama import embedding_model, ollama, ollama_server  # noqa: F401
from real.oxigraph import oxigraph, oxigraph_server  # noqa: F401
from real.postgres import free_port, postgres, postgres_server  # noqa: F401
from real.s3 import bucket, s3_server  # noqa: F401
from support import Reply
from workers.conftest import cluster  # noqa: F401

SAMPLES = Path(__file__).with_name("samples")  # for the reader's own files, and fewer tickets for the slow model
NEEDS = {
    "connections.md": ["shop", "parks", "scans"],
    "remote-data.md": ["shop", "lake"],
    "kubernetes.md": ["lake"],
    "llm.md": ["model"],
    "python.md": ["model"],
    "scaling.md": ["scheduler"],
}
PATIENCE_SECONDS = 280


@pytest.fixture
def addresses(server, monkeypatch):
    """What the pages print, and what is used in its place."""
    server.reply(r"/users/\d+", lambda request: {"plan": "team"} if request.path != "/users/3" else Reply(404))
    server.reply("/export", {"ready": True, "rows": 12})
    server.reply("/orders", {"data": [{"id": 1}, {"id": 2}], "next_cursor": "b"})
    server.reply(r"/orders\?after=b", {"data": [{"id": 3}]})
    # Whatever has a host by default ends up here too.
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "FANFOLD_LLM_URL", "AWS_ENDPOINT_URL"):
        monkeypatch.setenv(name, server.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    return {"https://api.example.com": server.url, "8080": str(free_port()), "8765": str(free_port())}


@pytest.fixture
def shop(addresses, postgres):  # noqa: F811
    postgres.query("create table invoices (id int, email text, due date, reminded timestamptz)")
    postgres.query("insert into invoices values (1, 'a@example.com', '2001-01-01'), (2, 'b@example.com', '2999-01-01')")
    addresses["postgresql://billing@db.example.com/shop"] = postgres.url


@pytest.fixture
def parks(addresses, oxigraph):  # noqa: F811
    oxigraph.load('@prefix : <urn:parks:> . :a :name "Oak"; :height 31 . :b :name "Hazel"; :height 6 .')
    addresses["https://rdf.example.com/query"] = oxigraph.url


@pytest.fixture
def scans(addresses, bucket):  # noqa: F811
    bucket.put("new/letter.txt", "three short words")
    addresses["my-bucket"] = bucket.name


@pytest.fixture
def lake(addresses, bucket):  # noqa: F811
    bucket.put("scans/letter.txt", "three short words")
    for part in (1, 2):
        pyarrow.parquet.write_table(pyarrow.table({"id": [part]}), content := io.BytesIO())
        bucket.put(f"parts/{part}.parquet", content.getvalue())
    addresses["my-lake"] = bucket.name


@pytest.fixture
def model(addresses, ollama, ollama_server, embedding_model, monkeypatch):  # noqa: F811
    """So small a model may ramble for minutes, and its threads spin when the cores are busy."""
    brief = {
        "model": "brief",
        "from": ollama,
        "parameters": {"num_predict": 150, "temperature": 0, "stop": ["."], "num_thread": 1},
    }
    httpx.post(ollama_server.replace("/v1", "/api/create"), json=brief, timeout=None).raise_for_status()
    monkeypatch.setenv("FANFOLD_LLM_MODEL", "brief")
    monkeypatch.setenv("FANFOLD_EMBED_MODEL", embedding_model)


@pytest.fixture
def scheduler(addresses, cluster):  # noqa: F811
    addresses["tcp://scheduler:8786"] = cluster


def cases():
    for page in PAGES:
        if "```" in page.read_text(encoding="utf-8"):
            yield pytest.param(page, id=page.name, marks=[pytest.mark.servers] if page.name in NEEDS else [])


@pytest.mark.timeout(PATIENCE_SECONDS + 20)
@pytest.mark.parametrize("page", list(cases()))
def test_a_page_runs_from_top_to_bottom(page, home, addresses, monkeypatch, request):
    for name in NEEDS.get(page.name, []):
        request.getfixturevalue(name)
    monkeypatch.delenv("FANFOLD_HOME")
    monkeypatch.setenv("BROWSER", "true")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def local(text):
        return re.sub("|".join(map(re.escape, addresses)), lambda found: addresses[found[0]], text)

    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns(".*", "__*", "*.xlsx", "*.duckdb"))
    shutil.copytree(SAMPLES, ".", dirs_exist_ok=True)
    for file in filter(Path.is_file, Path("examples").rglob("*")):
        file.write_text(local(file.read_text(encoding="utf-8")), encoding="utf-8")
    run(list(commands(local(page.read_text(encoding="utf-8")))), home.parent)


def run(steps: list[Command], folder: Path) -> None:
    """In one shell, so that `cd`, `export` and servers last."""
    script = "".join(f"{{\n{step.script}}} >{folder}/{number}.out 2>&1\n" for number, step in enumerate(steps))
    assert set(re.findall(r"(?<!s3)://(?:[^/\s]*@)?([\w.-]+)", script)) <= {"127.0.0.1"}, "give this host a stand-in"
    with subprocess.Popen(
        ["bash", "-eo", "pipefail", "-c", script], stdin=subprocess.DEVNULL, process_group=0
    ) as shell:
        try:
            with suppress(subprocess.TimeoutExpired):
                shell.wait(PATIENCE_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    begun = [(step, out.read_text()) for n, step in enumerate(steps) if (out := folder / f"{n}.out").exists()]
    for step, output in begun:
        assert not step.missing_from(output), f"line {step.line}: {step.script}printed:\n{output}"
    assert shell.returncode == 0, "line {0.line}: {0.script}failed:\n{1}".format(*begun[-1])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_block_is_left_out_even_where_servers_are_missing(page):
    text = page.read_text(encoding="utf-8")
    assert list(commands(text)) or not re.search("```(sh|console|python)", text)


@pytest.mark.parametrize(
    "block", ["```\nls\n```", "```json\n{}\n```", "```yaml\n# unused.yaml\n```", "```text\nfanfold runs\n```"]
)
def test_a_block_that_nothing_runs_is_refused(block):
    with pytest.raises(ValueError, match="line 1"):
        list(commands(block))


@pytest.mark.parametrize(
    "block",
    [
        "sh\nfalse\ntrue",
        "sh\ntrue  # exits with 1",
        "console\n$ echo one\ntwo",
        "console\n$ seq 2\n2\n1",
        "python\nassert False",
        "sh\necho https://elsewhere.example.com",
    ],
)
def test_an_example_that_is_wrong_fails(block, home):
    with pytest.raises(AssertionError):
        run(list(commands(f"```{block}\n```")), home.parent)
