"""Google Cloud Storage. An object's generation serves as its ETag, since that is what its conditions take."""

import datetime as dt
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from fanfold.errors import require
from fanfold.storage.bucket import RETRIES, Bucket, in_order
from fanfold.storage.store import Entry, StorageError

_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
_FIELDS = "items(name,size,updated,generation),prefixes,nextPageToken"


class GoogleBucket(Bucket):
    scheme, extra = "gs", "gcs"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._errors = require("google.auth.exceptions", "gcs")
        self._transport = require("google.auth.transport.requests", "gcs")
        self._endpoint = os.environ.get("GOOGLE_BASE_URL", "https://storage.googleapis.com").rstrip("/")
        self._renewing = threading.Lock()
        unsigned = os.environ.get("GOOGLE_SKIP_SIGNATURE", "").lower() in ("true", "1")
        try:
            if unsigned:
                self._account = require("google.auth.credentials", "gcs").AnonymousCredentials()
            else:
                self._account, _ = require("google.auth", "gcs").default([_SCOPE])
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
        retry = require("urllib3", "gcs").Retry(
            RETRIES, backoff_factor=0.1, status_forcelist=(408, 429, 500, 502, 503, 504), raise_on_status=False
        )
        with self._transport.AuthorizedSession(self._account) as session:
            session.mount(self._endpoint, require("requests.adapters", "gcs").HTTPAdapter(max_retries=retry))
            while True:
                page = self._page(session, asked)
                yield from in_order([*map(_listed, page.get("items", ())), *page.get("prefixes", ())])
                if "nextPageToken" not in page:
                    return
                asked["pageToken"] = page["nextPageToken"]

    def _page(self, session: Any, asked: dict[str, Any]) -> Any:
        try:
            reply = session.get(f"{self._endpoint}/storage/v1/b/{self.name}/o", params=asked, timeout=60)
            if reply.ok:
                return reply.json()
        except (OSError, self._errors.GoogleAuthError) as error:
            raise self.refusal("list", asked["prefix"], None, [], str(error)) from None
        said = ["NoSuchBucket"] if reply.status_code == 404 else []
        raise self.refusal("list", asked["prefix"], reply.status_code, said, reply.reason)

    def _update(self, etag: str) -> dict[str, Any]:
        return {"version": etag}

    def _entry(self, key: str, meta: Mapping[str, Any]) -> Entry:
        return super()._entry(key, {**meta, "e_tag": meta["version"]})


def _listed(found: Mapping[str, str]) -> Entry:
    return Entry(found["name"], int(found["size"]), dt.datetime.fromisoformat(found["updated"]), found["generation"])
