"""Reads botocore's descriptions of services in half the time, since every run that names S3 waits for them."""

import gzip
import os
from typing import Any

import msgspec
from botocore.loaders import JSONFileLoader, Loader  # type: ignore[import-untyped]


class _Files(JSONFileLoader):  # type: ignore[misc]
    def load_file(self, file_path: str) -> Any:
        for suffix, opener in ((".json", open), (".json.gz", gzip.open)):
            if os.path.isfile(file_path + suffix):
                with opener(file_path + suffix, "rb") as file:
                    return msgspec.json.decode(file.read())
        return None


class _Loader(Loader):  # type: ignore[misc]
    FILE_LOADER_CLASS = _Files

    def list_available_services(self, type_name: str) -> list[str]:
        """By their folders, without a look into each of the four hundred."""
        return sorted({name for path in self.search_paths if os.path.isdir(path) for name in os.listdir(path)})


def load_quickly(session: Any) -> None:
    paths = session.get_component("data_loader").search_paths
    session.register_component("data_loader", _Loader(paths, include_default_search_paths=False))
