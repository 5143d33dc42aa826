"""A stand-in for an LLM server, for the faults that a real one cannot be made to show."""

import socket
import struct
from base64 import b64encode
from collections.abc import Iterator
from typing import Any

import pytest
from support import Reply, Server


def completion(text: Any, finish: str = "stop", *, usage: Any = None, **message: Any) -> dict[str, Any]:
    choice = {"index": 0, "message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}
    usage = {"prompt_tokens": 70, "completion_tokens": 30, "total_tokens": 100} | (usage or {})
    return {"id": "c1", "object": "chat.completion", "created": 1, "model": "tiny", "choices": [choice], "usage": usage}


def embeddings(body: dict[str, Any]) -> dict[str, Any]:
    """A text's vector is its length and a half, and each text is 10 tokens. The entries are in reverse order."""
    data = []
    for index, text in enumerate(body["input"]):
        vector: Any = [len(text), 0.5]
        if body.get("encoding_format") == "base64":
            vector = b64encode(struct.pack("<2f", *vector)).decode()
        data.insert(0, {"object": "embedding", "index": index, "embedding": vector})
    usage = {"prompt_tokens": 10 * len(data), "total_tokens": 10 * len(data)}
    return {"object": "list", "model": body["model"], "data": data, "usage": usage}


def refusal(message: str, status: int = 400, headers: Any = None) -> Reply:
    return Reply(status, {"error": {"message": message, "type": "invalid_request_error", "code": None}}, headers)


def only(run: Any) -> Any:
    (row,) = run.results()
    return row


def prompt_of(request: Any) -> str:
    return request.json["messages"][-1]["content"]


@pytest.fixture
def model(server: Server, monkeypatch: pytest.MonkeyPatch) -> Server:
    """The default server. It repeats the prompt in capitals, for 100 tokens."""
    monkeypatch.setenv("FANFOLD_LLM_URL", f"{server.url}/v1")
    for name in ("FANFOLD_LLM_MODEL", "FANFOLD_EMBED_MODEL", "FANFOLD_SECRET_LLM_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    server.reply(".*", lambda request: completion(prompt_of(request).upper()))
    server.reply("/api/.*", 404)
    server.reply("/v1/embeddings", lambda request: embeddings(request.json))
    return server


@pytest.fixture
def nowhere() -> Iterator[str]:
    """The URL of a port that this test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
