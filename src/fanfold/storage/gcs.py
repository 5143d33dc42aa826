"""Google Cloud Storage. An object's generation serves as its ETag, since that is what its conditions take."""

import datetime as dt
import json
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from fanfold.errors import require
from fanfold.storage.bucket import RETRIES, Bucket, in_order
from fanfold.storage.store import Entry, Missing, StorageError

_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
_FIELDS = "items(name,size,updated,generation),prefixes,nextPageToken"


class GoogleBucket(Bucket):
    scheme, extra = "gs", "gcs"

    def __init__(self, name: str, service_account: str | None = None, retries: int = RETRIES) -> None:
        """`service_account` is the text of a key file. Without it, Google's library finds the credentials."""
        super().__init__(name, retries)
        self._retries = retries
        self._errors = require("google.auth.exceptions", "gcs")
        self._transport = require("google.auth.transport.requests", "gcs")
        self._endpoint = os.environ.get("GOOGLE_BASE_URL", "https://storage.googleapis.com").rstrip("/")
        self._renewing = threading.Lock()
        unsigned = not service_account and os.environ.get("GOOGLE_SKIP_SIGNATURE", "").lower() in ("true", "1")
        self._project = None
        try:
            if service_account:
                self._account = account_of(service_account, [_SCOPE])
                self._project = self._account.project_id
            elif unsigned:
                self._account = require("google.auth.credentials", "gcs").AnonymousCredentials()
            else:
                self._account, self._project = require("google.auth", "gcs").default([_SCOPE])
            self._credentials()
        except self._errors.GoogleAuthError as error:
            raise StorageError(f"cannot reach {self.uri('')}: {error}") from None
        config = {"base_url": self._endpoint, "skip_signature": unsigned}
        # Given a file of credentials, obstore would parse it, and it knows fewer kinds than Google's library.
        config |= {"bearer_token": "unused"}
        store = self._obstore.store.GCSStore
        self._driver = store(name, config=config, credential_provider=self._credentials, **self._settings)

    def _credentials(self) -> dict[str, Any]:
        with self._renewing:
            if not self._account.valid:
                self._account.refresh(self._transport.Request())
            expiry = self._account.expiry
            return {"token": self._account.token or "", "expires_at": expiry and expiry.replace(tzinfo=dt.UTC)}

    def list(self, prefix: str = "", delimiter: str | None = None) -> Iterator[Entry | str]:
        asked = {"prefix": prefix, "delimiter": delimiter, "fields": _FIELDS}
        with self._session() as session:
            while True:
                page = self._ask(session, "list", prefix, f"b/{self.name}/o", asked)
                yield from in_order([*map(_listed, page.get("items", ())), *page.get("prefixes", ())])
                if "nextPageToken" not in page:
                    return
                asked["pageToken"] = page["nextPageToken"]

    def copy(self, key: str, to_bucket: str, to_key: str) -> None:
        """The server copies. A large object takes it several requests."""
        source, target = (
            f"b/{name}/o/{quote(each, safe='')}" for name, each in ((self.name, key), (to_bucket, to_key))
        )
        asked: dict[str, str] = {}
        with self._session() as session:
            while not (reply := self._ask(session, "copy", key, f"{source}/rewriteTo/{target}", asked, {}))["done"]:
                asked = {"rewriteToken": reply["rewriteToken"]}

    def describe(self) -> Any:
        """The bucket's own settings, as Google names them. None if there is no such bucket."""
        with self._session() as session:
            try:
                return self._ask(session, "read", "", f"b/{self.name}", {})
            except Missing:
                return None

    def create(self, project: str | None, settings: Mapping[str, Any]) -> Any:
        with self._session() as session:
            asked = {"project": project or self._project}
            return self._ask(session, "create", "", "b", asked, {"name": self.name, **settings})

    def _session(self) -> Any:
        passing = (408, 429, 500, 502, 503, 504)
        retry = require("urllib3", "gcs").Retry(
            self._retries, backoff_factor=0.1, status_forcelist=passing, raise_on_status=False
        )
        session = self._transport.AuthorizedSession(self._account)
        session.mount(self._endpoint, require("requests.adapters", "gcs").HTTPAdapter(max_retries=retry))
        return session

    def _ask(self, session: Any, action: str, key: str, path: str, asked: dict[str, Any], body: Any = None) -> Any:
        method, url = "GET" if body is None else "POST", f"{self._endpoint}/storage/v1/{path}"
        try:
            reply = session.request(method, url, params=asked, json=body, timeout=60)
            if reply.ok:
                return reply.json()
        except (OSError, self._errors.GoogleAuthError) as error:
            raise self.refusal(action, key, None, [], str(error)) from None
        said = ["NoSuchBucket"] if reply.status_code == 404 and action == "list" else []
        raise self.refusal(action, key, reply.status_code, said, reply.reason)

    def _update(self, etag: str) -> dict[str, Any]:
        return {"version": etag}

    def _entry(self, key: str, meta: Mapping[str, Any]) -> Entry:
        return super()._entry(key, {**meta, "e_tag": meta["version"]})


def account_of(text: str, scopes: list[str]) -> Any:
    credentials = require("google.oauth2.service_account", "gcs").Credentials
    try:
        return credentials.from_service_account_info(json.loads(text), scopes=scopes)
    except (ValueError, AttributeError, TypeError):  # whose message could quote the key
        raise StorageError("the service account is not valid. Give the whole JSON text of its key file.") from None


def _listed(found: Mapping[str, str]) -> Entry:
    return Entry(found["name"], int(found["size"]), dt.datetime.fromisoformat(found["updated"]), found["generation"])
