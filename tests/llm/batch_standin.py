"""A stand-in for OpenAI's files and batches. The official client's strict validation vouches for its replies."""

import json
import re
import time
from collections.abc import Callable
from typing import Any

import pytest
from llm.standin import completion, embeddings
from support import Reply, Server, wait_until


def answer(request: dict[str, Any]) -> dict[str, Any]:
    body = request["body"]
    reply = embeddings(body) if "input" in body else completion(body["messages"][-1]["content"].upper())
    return {"response": {"status_code": 200, "request_id": "r", "body": reply}, "error": None}


class Batches:
    """A batch ends at the first look at it, unless `holding`. Its results are in reverse order."""

    def __init__(self, server: Server) -> None:
        self.files: dict[str, bytes] = {}
        self.batches: list[dict[str, Any]] = []
        self.holding = False
        self.answer: Callable[[dict[str, Any]], dict[str, Any] | None] = answer  # None leaves the line out
        self.refuse: Callable[[list[dict[str, Any]]], list[dict[str, Any]]] = lambda requests: []
        self.ending = "completed"
        server.reply("/v1/files", self.upload)
        server.reply("/v1/files/[^/]+/content", lambda request: self.files[request.path.split("/")[3]])
        server.reply(r"/v1/batches(\?.*)?", lambda request: (self.create if request.body else self.page)(request))
        server.reply("/v1/batches/[^/]+", lambda request: self.look(self._named(request)))
        server.reply("/v1/batches/[^/]+/cancel", lambda request: self._set(self._named(request), status="cancelled"))

    def requests(self, batch: dict[str, Any]) -> list[dict[str, Any]]:
        return list(map(json.loads, self.files[batch["input_file_id"]].splitlines()))

    @property
    def prompts(self) -> list[list[str]]:
        return [[each["body"]["messages"][-1]["content"] for each in self.requests(batch)] for batch in self.batches]

    def wait_for(self, count: int = 1) -> None:
        wait_until(lambda: len(self.batches) >= count, f"{count} batches")

    def upload(self, request: Any) -> Any:
        boundary = b"\r\n--" + request.headers.get_boundary().encode()
        parts = [part.partition(b"\r\n\r\n") for part in (b"\r\n" + request.body).split(boundary)[1:-1]]
        fields = {re.search(rb' name="(\w+)"', head)[1]: (head, content) for head, _, content in parts}
        if b'.jsonl"' not in fields.get(b"file", [b""])[0] or fields[b"purpose"][1] != b"batch":
            return Reply(400, {"error": {"message": "Invalid file"}})
        about = {"object": "file", "created_at": 1, "filename": "in.jsonl", "purpose": "batch", "status": "processed"}
        return about | {"id": self._store(fields[b"file"][1]), "bytes": len(fields[b"file"][1])}

    def create(self, request: Any) -> Any:
        about = {"id": f"batch_{len(self.batches)}", "object": "batch", "created_at": int(time.time())}
        self.batches.append(batch := about | request.json | {"status": "validating"})
        return batch

    def page(self, request: Any) -> Any:
        """One to a page, so that paging is needed."""
        after = re.search(r"after=batch_(\d+)", request.path)
        rest = self.batches[: int(after[1]) if after else None]
        return {"object": "list", "data": rest[-1:], "has_more": len(rest) > 1}

    def look(self, batch: dict[str, Any]) -> Any:
        if self.holding or batch["status"] != "validating":
            return batch
        requests = self.requests(batch)
        assert len({each["custom_id"] for each in requests}) == len(requests)
        assert {(each["method"], each["url"]) for each in requests} == {("POST", batch["endpoint"])}
        if problems := self.refuse(requests):
            return self._set(batch, status="failed", errors={"object": "list", "data": problems})
        lines: dict[str, list[str]] = {}
        for each in reversed(requests):
            if result := self.answer(each):
                file = "output_file_id" if (result["response"] or {}).get("status_code") == 200 else "error_file_id"
                lines.setdefault(file, []).append(json.dumps({"id": "q", "custom_id": each["custom_id"]} | result))
        files = {file: self._store("\n".join(found).encode()) for file, found in lines.items()}
        return self._set(batch, status=self.ending, **files)

    def _named(self, request: Any) -> dict[str, Any]:
        return self.batches[int(request.path.split("/")[3].removeprefix("batch_"))]

    def _set(self, batch: dict[str, Any], **fields: Any) -> dict[str, Any]:
        batch.update(fields)
        return batch

    def _store(self, content: bytes) -> str:
        self.files[name := f"file-{len(self.files)}"] = content
        return name


@pytest.fixture
def batches(model: Server, monkeypatch: pytest.MonkeyPatch) -> Batches:
    monkeypatch.setattr("fanfold.tasks.llm.batch.api.FIRST_PAUSE", 0.01)
    monkeypatch.setattr("fanfold.tasks.llm.batch.api.SETTLE_SECONDS", 0.1)
    monkeypatch.setattr("fanfold.tasks.llm.batch.service.QUIET_SECONDS", 0.01)
    return Batches(model)
