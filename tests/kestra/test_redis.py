"""Redis' tasks, with the real client and server."""

import json
import shutil
import subprocess
from functools import partial

import pytest
from real.postgres import free_port, is_listening
from support import files_holding, wait_until

from fanfold.errors import WorkflowError

from .flows import run, said, shown, task

pytestmark = [pytest.mark.usefixtures("home"), pytest.mark.servers]


@pytest.fixture
def url(tmp_path):
    port = free_port()
    start = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--requirepass", "the p@ssword", "--save", ""]
    # One program under two names, and Debian's package of tools has only the second.
    program = shutil.which("redis-server") or shutil.which("redis-check-rdb")
    with subprocess.Popen(start, executable=program, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(port), "Redis")
            yield f"redis://:the%20p%40ssword@127.0.0.1:{port}/2"
        finally:
            process.kill()


def outputs(url, name, x="", **properties):
    return json.loads(said(shown(task(f"redis.string.{name}", url=url, **properties)), {"x": x})[0])


@pytest.mark.parametrize("value", ["", '-h "é\\n"\r\nFLUSHALL\n', "long " * 40_000], ids=["empty", "awkward", "long"])
def test_a_value_comes_back_as_it_was_set(url, home, value):
    assert outputs(url, "Set", value, key="-n 1", value="{{ inputs.x }}") == {}
    flow = shown(task("redis.string.Get", url=url, key="-n 1"), value="outputs.t.data == inputs.x")
    assert said(flow, {"x": value}) == ["true"]
    assert outputs(url.removesuffix("/2"), "Get", key="-n 1") == {"key": "-n 1"}
    assert not files_holding(home, "the p@ssword") + files_holding(home, "the%20p%40ssword")


def test_options_and_json(url):
    ask = partial(outputs, url)
    assert ask("Set", key="k", value={"n": 1}, serdeType="JSON", get=True) == {}
    assert ask("Set", key="k", value="2", get=True, options={"mustNotExist": True}) == {"oldValue": '{"n":1}'}
    assert ask("Get", key="k", serdeType="JSON") == {"key": "k", "data": {"n": 1}}
    ask("Set", key="old", value="1", options={"expirationDate": "2001-01-01T00:00:00Z"})
    ask("Set", key="new", value="1", options={"expirationDuration": "PT1H"})
    assert ask("Delete", keys=["k", "old", "new"]) == {"count": 2}


def test_failures(url):
    def error(name, url=url, **properties):
        return run(shown(task(f"redis.string.{name}", url=url, **properties)), {"x": ""}).error

    assert "there is no key 'k'" in error("Get", key="k", failedOnMissing=True)
    assert "only 0 of the keys" in error("Delete", keys=["k"], failedOnMissing=True)
    assert "is not JSON" in error("Set", key="k", value="{", serdeType="JSON")
    assert "syntax error" in error("Set", key="k", value="1", options={"mustExist": True, "mustNotExist": True})
    assert "WRONGPASS" in error("Get", url.replace("the%20", "another"), key="k")
    assert "out of range" in error("Set", url + "00", key="k", value="1")
    assert outputs(url.removesuffix("/2"), "Get", key="k") == {"key": "k"}
    with pytest.raises(WorkflowError, match="TLS is not supported"):
        error("Get", url.replace("redis:", "rediss:"), key="k")
