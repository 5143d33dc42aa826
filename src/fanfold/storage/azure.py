"""Azure Blob Storage. A URI names the container, and the environment the account."""

import datetime as dt
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from fanfold.errors import require
from fanfold.storage.bucket import RETRIES, Bucket, in_order
from fanfold.storage.store import Entry, StorageError

_SCOPE = "https://storage.azure.com/.default"


class Access(NamedTuple):
    """If it is empty, the environment names the account."""

    connection_string: str | None = None
    endpoint: str | None = None
    account: str | None = None
    account_key: str | None = None
    sas_token: str | None = None


class AzureContainer(Bucket):
    scheme, extra = "az", "azure"

    def __init__(self, name: str, access: Access = Access(), retries: int = RETRIES) -> None:  # noqa: B008
        super().__init__(name, retries)
        self._access = access if any(access) else _of_environment()
        self._errors = require("azure.core.exceptions", "azure")
        try:
            self._client = _client(name, self._access, retries)
            address, _, self._signature = self._client.url.partition("?")
            config = {"account_name": self._client.account_name, "endpoint": address.rpartition("/")[0]}
            if self._client.credential is None and not self._signature:
                config["skip_signature"] = True
            self._credentials()
            store = self._obstore.store.AzureStore
            self._driver = store(name, config=config, credential_provider=self._credentials, **self._settings)
        except (ValueError, self._errors.AzureError) as error:
            raise StorageError(f"cannot reach {self.uri('')}: {str(error).strip().splitlines()[0]}") from None

    def _credentials(self) -> dict[str, Any]:
        credential = self._client.credential
        if credential is None:
            return {"sas_token": self._signature, "expires_at": None}
        if hasattr(credential, "account_key"):
            return {"access_key": credential.account_key, "expires_at": None}
        token = credential.get_token(_SCOPE)
        return {"token": token.token, "expires_at": dt.datetime.fromtimestamp(token.expires_on, dt.UTC)}

    def list(self, prefix: str = "", delimiter: str | None = None) -> Iterator[Entry | str]:
        asked = {"name_starts_with": prefix or None, "include": ["metadata"]}
        blobs = self._client.walk_blobs(delimiter=delimiter, **asked) if delimiter else self._client.list_blobs(**asked)
        with self._explaining("list", prefix):
            for page in blobs.by_page():
                yield from in_order(list(map(_listed, page)))

    def copy(self, key: str, to_bucket: str, to_key: str) -> None:
        """The server copies, within the account."""
        with self._explaining("copy", key):
            target = _client(to_bucket, self._access, RETRIES).get_blob_client(to_key)
            status = target.start_copy_from_url(self._client.get_blob_client(key).url)["copy_status"]
            while status == "pending":
                time.sleep(1)
                status = target.get_blob_properties().copy.status
        if status != "success":
            raise self.refusal("copy", key, None, [], f"the copy has ended as {status}")

    @contextmanager
    def _explaining(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except self._errors.AzureError as error:
            code, reason = getattr(error, "error_code", None), str(error).partition("\n")[0]
            said = [getattr(code, "value", code), reason] if code else []
            raise self.refusal(action, key, getattr(error, "status_code", None), said, reason) from None


def _listed(blob: Any) -> Entry | str:
    if not hasattr(blob, "etag"):
        return str(blob.name)
    # In an account with a hierarchical namespace, a folder is an empty blob with this mark.
    is_folder = (blob.metadata or {}).get("hdi_isfolder") == "true"
    return Entry(blob.name + "/" * is_folder, blob.size, blob.last_modified, blob.etag.strip('"'))


def _of_environment() -> Access:
    """The variables are those of Azure's command line, and of obstore."""
    text, account = _variable("CONNECTION_STRING"), _variable("ACCOUNT_NAME", "ACCOUNT")
    if not (text or account):
        raise StorageError("no Azure account is named. Set AZURE_STORAGE_ACCOUNT, or AZURE_STORAGE_CONNECTION_STRING.")
    key, token = _variable("ACCOUNT_KEY", "ACCESS_KEY", "KEY"), _variable("SAS_TOKEN", "SAS_KEY")
    return Access(text, _variable("ENDPOINT", "SERVICE_ENDPOINT"), account, key, token)


def _client(container: str, access: Access, retries: int) -> Any:
    client = require("azure.storage.blob", "azure").ContainerClient
    backoff = {"retry_total": retries // 2, "initial_backoff": 1, "increment_base": 2}
    if access.connection_string:
        return client.from_connection_string(access.connection_string, container, **backoff)
    if not (access.endpoint or access.account):
        raise ValueError("no account is named. Give its name or its endpoint.")
    credential: Any
    if os.environ.get("AZURE_SKIP_SIGNATURE", "").lower() in ("true", "1"):
        credential = None
    elif access.account_key:
        credential = {"account_name": access.account, "account_key": access.account_key}
    else:
        credential = access.sas_token or require("azure.identity", "azure").DefaultAzureCredential()
    found = client(
        access.endpoint or f"https://{access.account}.blob.core.windows.net", container, credential, **backoff
    )
    found.account_name = access.account or found.account_name
    return found


def _variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(f"AZURE_STORAGE_{name}") for name in names)), None)
