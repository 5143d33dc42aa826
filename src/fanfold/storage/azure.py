"""Azure Blob Storage. A URI names the container, and the environment the account."""

import datetime as dt
import os
from collections.abc import Iterator
from typing import Any

from fanfold.errors import require
from fanfold.storage.bucket import RETRIES, Bucket, in_order
from fanfold.storage.store import Entry, StorageError

_SCOPE = "https://storage.azure.com/.default"


class AzureContainer(Bucket):
    scheme, extra = "az", "azure"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._errors = require("azure.core.exceptions", "azure")
        try:
            self._client = _client(name)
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
        try:
            for page in blobs.by_page():
                yield from in_order(list(map(_listed, page)))
        except self._errors.AzureError as error:
            code, reason = getattr(error, "error_code", None), str(error).partition("\n")[0]
            said = [getattr(code, "value", code), reason] if code else []
            raise self.refusal("list", prefix, getattr(error, "status_code", None), said, reason) from None


def _listed(blob: Any) -> Entry | str:
    if not hasattr(blob, "etag"):
        return str(blob.name)
    # In an account with a hierarchical namespace, a folder is an empty blob with this mark.
    is_folder = (blob.metadata or {}).get("hdi_isfolder") == "true"
    return Entry(blob.name + "/" * is_folder, blob.size, blob.last_modified, blob.etag.strip('"'))


def _client(container: str) -> Any:
    """The variables are those of Azure's command line, and of obstore."""
    client, retries = require("azure.storage.blob", "azure").ContainerClient, {"retry_total": RETRIES // 2}
    retries |= {"initial_backoff": 1, "increment_base": 2}
    if text := _variable("CONNECTION_STRING"):
        return client.from_connection_string(text, container, **retries)
    if not (account := _variable("ACCOUNT_NAME", "ACCOUNT")):
        raise ValueError("no account is named. Set AZURE_STORAGE_ACCOUNT, or AZURE_STORAGE_CONNECTION_STRING.")
    credential: Any
    if os.environ.get("AZURE_SKIP_SIGNATURE", "").lower() in ("true", "1"):
        credential = None
    elif key := _variable("ACCOUNT_KEY", "ACCESS_KEY", "KEY"):
        credential = {"account_name": account, "account_key": key}
    else:
        credential = _variable("SAS_TOKEN", "SAS_KEY") or require("azure.identity", "azure").DefaultAzureCredential()
    endpoint = _variable("ENDPOINT", "SERVICE_ENDPOINT") or f"https://{account}.blob.core.windows.net"
    found = client(endpoint, container, credential, **retries)
    found.account_name = account
    return found


def _variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(f"AZURE_STORAGE_{name}") for name in names)), None)
