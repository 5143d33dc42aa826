"""The limits that tasks share."""

import resource
from contextlib import suppress
from typing import Any

from fanfold.errors import Failure
from fanfold.values import MAX_VALUE_BYTES, to_text

_OPEN_FILES = (65536, 10240)  # macOS refuses more than the second, whatever its hard limit says


def too_large(what: str, advice: str) -> Failure:
    return Failure(f"{what} is over the limit of {MAX_VALUE_BYTES >> 20} MiB. {advice}", kind="size", retryable=False)


def excerpt(value: Any) -> str:
    """As much of a value as fits in a one-line message."""
    text = to_text(value)
    line = " ".join(text[:2000].split())
    return line if len(line) <= 200 and len(text) <= 2000 else line[:200] + "..."  # `Vault.mask` knows a cut by this


def allow_many_files() -> None:
    """Raise the soft limit on descriptors, which is as low as 256 by default."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:
        with suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
            return
