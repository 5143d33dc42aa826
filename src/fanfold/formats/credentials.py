"""Finds the credentials that are written out in a workflow, so that a run can treat them as secrets."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

CREDENTIAL = re.compile(
    r"(proxy-)?authorization|cookie|bearer|.*(api[-_]?key|token|secret|secret[-_]?(access[-_]?)?key|password)",
    re.IGNORECASE,
)
_URL = re.compile(r"([\w+:]+://|\{\{[^{}]*\}\}/)[^\n]*$")
_IN_QUERY = re.compile(r"[?&]([\w-]+)=([^&#\s{}]+)(?=[&#]|$)")
_URL_PASSWORD = re.compile(r"^[\w+:]+://[^/:@\s]*:([^/\s{}]+)@")


def written_credentials(value: Any, name: str = "") -> Iterator[str]:
    """Text under a key that names a credential, also in a URL, and its password. Templates are left to `secret()`."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from written_credentials(member, key)
    elif isinstance(value, list):
        for member in value:
            yield from written_credentials(member, name)
    elif isinstance(value, str):
        if _URL.match(value):
            for key, member in _IN_QUERY.findall(value):
                yield from written_credentials([member, unquote(member)], key)
        if found := _URL_PASSWORD.match(value):
            yield from dict.fromkeys((found[1], unquote(found[1])))
        elif name.lower().endswith("token") and len(value) < 8:
            return  # such as a page token of "first", which would be masked all over the results
        elif CREDENTIAL.fullmatch(name) and not re.search(r"\{[{%]|\$\{", value):
            yield re.sub(r"^[A-Za-z0-9]{1,10} +(?=\S+$)", "", value.strip())  # without its scheme


def numbered(credentials: Iterable[str | None]) -> dict[str, str]:
    """As `Plan.secrets`."""
    return {f"written.{number}": text for number, text in enumerate(dict.fromkeys(filter(None, credentials)), 1)}
