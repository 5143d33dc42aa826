"""A stand-in for an LLM server, for the faults that a real one cannot be made to show."""

import socket
from collections.abc import Iterator
from typing import Any

import pytest
from support import Server


def completion(text: str | None, finish: str = "stop", **message: Any) -> dict[str, Any]:
    return {
        "choices": [{"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}],
        "usage": {"prompt_tokens": 70, "completion_tokens": 30},
    }


def prompt_of(request: Any) -> str:
    return request.json["messages"][-1]["content"]


@pytest.fixture
def model(server: Server, monkeypatch: pytest.MonkeyPatch) -> Server:
    """The default server. It repeats the prompt in capitals, for 100 tokens."""
    monkeypatch.setenv("FANFOLD_LLM_URL", f"{server.url}/v1")
    for name in ("FANFOLD_LLM_MODEL", "FANFOLD_SECRET_LLM_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    server.reply(".*", lambda request: completion(prompt_of(request).upper()))
    return server


@pytest.fixture
def nowhere() -> Iterator[str]:
    """The URL of a port that this test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
