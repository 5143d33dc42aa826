"""A stand-in for Google Cloud Storage, which signs in a service account and holds objects in memory."""

import json
import re
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from support import Reply

TIME = "Tue, 04 Mar 2031 10:00:00 GMT"


class Gcs:
    def __init__(self, url: str) -> None:
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric import rsa

        how = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        key = rsa.generate_private_key(65537, 2048).private_bytes(*how).decode()
        account = {"project_id": "shop", "private_key": key, "client_email": "a@shop.test", "token_uri": f"{url}/token"}
        self.account = json.dumps({"type": "service_account", **account})
        self.objects: dict[str, bytes] = {}  # by BUCKET/NAME
        self.buckets: dict[str, Any] = {}

    def answer(self, request: Any) -> Any:
        address = urlsplit(request.path)
        asked = dict(parse_qsl(address.query))
        if address.path == "/token":
            return {"access_token": "signed-in", "expires_in": 3600}
        if request.headers.get("Authorization") != "Bearer signed-in":
            return Reply(401, "")
        if address.path.startswith("/storage/v1/b"):
            return self._json_api(request, [unquote(part) for part in address.path.split("/")[4:]], asked)
        name = unquote(address.path[1:])
        if request.method == "PUT":
            self.objects[name] = request.body
        elif name not in self.objects:
            return Reply(404, "<Error><Code>NoSuchKey</Code></Error>")
        about = {"ETag": '"e"', "Last-Modified": TIME, "x-goog-generation": "17"}
        if request.method == "DELETE":
            del self.objects[name]
        return Reply(200, self.objects[name] if request.method in ("GET", "HEAD") else "", about)

    def _json_api(self, request: Any, path: list[str], asked: dict[str, str]) -> Any:
        match path:
            case []:
                return self.buckets.setdefault(json.loads(request.body)["name"], json.loads(request.body) | asked)
            case [bucket]:
                return self.buckets.get(bucket) or Reply(404, "")
            case [bucket, "o", name, "rewriteTo", "b", to_bucket, "o", to_name]:
                if "rewriteToken" not in asked:
                    return {"done": False, "rewriteToken": "half"}
                self.objects[f"{to_bucket}/{to_name}"] = self.objects[f"{bucket}/{name}"]
                return {"done": True}
        start, items, folders = f"{path[0]}/{asked.get('prefix', '')}", [], set()
        for name in sorted(name for name in self.objects if name.startswith(start)):
            if "delimiter" in asked and (folder := re.match(f"{re.escape(start)}[^/]*/", name)):
                folders.add(folder[0].partition("/")[2])
                continue
            about = {"size": len(self.objects[name]), "updated": "2031-03-04T10:00:00Z", "generation": "17"}
            items.append({"name": name.partition("/")[2], **about})
        return {"items": items, "prefixes": sorted(folders)}


@pytest.fixture
def gcs(server: Any, monkeypatch: pytest.MonkeyPatch) -> Gcs:
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GOOGLE_BASE_URL", server.url)
    monkeypatch.setenv("FANFOLD_SECRET_GCP", (standin := Gcs(server.url)).account)
    server.reply("/.*", standin.answer)
    return standin
