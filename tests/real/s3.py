"""moto's S3 server, which takes any credentials. Import both fixtures into a conftest, and mark the tests `servers`."""

import subprocess
import urllib.request
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from urllib.parse import quote

import pytest
from real.postgres import free_port, is_listening
from support import wait_until

PROGRAM = Path(__file__).parents[2] / ".servers/s3/bin/moto_server"
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# moto checks no signature, but treats a request without one as the public's.
_HEADERS = {
    "Authorization": "AWS4-HMAC-SHA256 Credential=test/20240101/us-east-1/s3/aws4_request, Signature=0",
    "Content-Type": "application/octet-stream",
}


@dataclass(frozen=True)
class Bucket:
    endpoint: str
    name: str

    @property
    def uri(self) -> str:
        return f"s3://{self.name}"

    def request(self, method: str, path: str = "", body: bytes | None = None, headers: dict | None = None) -> bytes:
        url = f"{self.endpoint}/{self.name}{path}"
        with _OPENER.open(urllib.request.Request(url, body, _HEADERS | (headers or {}), method=method)) as reply:
            return reply.read()

    def put(self, key: str, content: str | bytes = "x", headers: dict | None = None) -> None:
        self.request("PUT", f"/{quote(key)}", content.encode() if isinstance(content, str) else content, headers)

    def get(self, key: str) -> bytes:
        return self.request("GET", f"/{quote(key)}")

    def headers(self, key: str) -> Message:
        request = urllib.request.Request(f"{self.endpoint}/{self.name}/{quote(key)}", None, _HEADERS, method="HEAD")
        with _OPENER.open(request) as reply:
            return reply.headers

    def another(self) -> "Bucket":
        bucket = Bucket(self.endpoint, f"bucket-{uuid.uuid4().hex[:12]}")
        bucket.request("PUT")
        return bucket


@pytest.fixture(scope="session")
def s3_server() -> Iterator[str]:
    """Its URL."""
    port = free_port()
    command = [PROGRAM, "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(port), "moto")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture
def bucket(s3_server: str, monkeypatch: pytest.MonkeyPatch) -> Bucket:
    """An empty bucket, with the AWS variables set for its server."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", s3_server)  # so that not even a bug reaches a real one
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1,localhost")
    return Bucket(s3_server, "").another()
