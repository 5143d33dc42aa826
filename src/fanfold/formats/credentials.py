"""Finds the credentials that are written out in a workflow, so that a run can treat them as secrets."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

CREDENTIAL = re.compile(
    r"(proxy-)?authorization|cookie|bearer|.*(token|secret|password|passwd|passphrase)"
    r"|.*(api|auth|subscription|functions|private|secret|secret[-_]?access)[-_]?key",
    re.IGNORECASE,
)
# These name ordinary data as well, so the value must look like a credential too.
_PERHAPS = re.compile(
    r"(?!.*(idempotency|sort|partition|primary|cache|public))(.*key|(.*[-_])?(auth|pass|pwd|sig|signature|credentials?))",
    re.IGNORECASE,
)
_NO_CREDENTIAL = re.compile(r"true|false|yes|no|on|off|none|null|-?\d{1,5}(\.\d+)?|", re.IGNORECASE)
_URL = re.compile(r"([\w+:]+://|\{\{[^{}]*\}\}/)[^\n]*$")
_IN_QUERY = re.compile(r"[?&]([\w-]+)=([^&#\s{}]+)(?=[&#]|$)")
_URL_PASSWORD = re.compile(r"^[\w+:]+://[^/:@\s]*:([^/\s{}]+)@")
# Names with their values in a body or a command: JSON, a header, a form's field, a variable or an option.
_IN_TEXT = re.compile(
    r""""([\w-]+)"\s*:\s*"([^"\\]+)"|(?:^|["'])([\w-]+): ((?:\w+ )?[^\s"']+)(?=["']|$)"""
    r"""|(?<![\w-])([\w-]+)=["']?([^\s"'&;]+)"""
)


def written_credentials(value: Any, name: str = "") -> Iterator[str]:
    """Text under a key that names a credential, also in a URL, and its password. Templates are left to `secret()`."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from written_credentials(member, str(key))
    elif isinstance(value, list):
        for member in value:
            yield from written_credentials(member, name)
    elif isinstance(value, str):
        if _URL.match(value):
            for key, member in _IN_QUERY.findall(value):
                yield from written_credentials([member, unquote(member)], key)
        elif name in ("body", "command"):
            for groups in _IN_TEXT.findall(value):
                key, member = filter(None, groups)
                if not re.search(r"[$`{}]|^[./~@]", member):  # else the shell works it out, or it is a file
                    yield from written_credentials(member, key)
        if found := _URL_PASSWORD.match(value):
            yield from dict.fromkeys((found[1], unquote(found[1])))
        elif not re.search(r"\{[{%]|\$\{", value):
            bare = re.sub(r"^[A-Za-z0-9]{1,10} +(?=\S+$)", "", value.strip())  # without its scheme
            if _is_credential(name, bare):
                yield bare


def _is_credential(name: str, value: str) -> bool:
    if name.lower().endswith("token") and len(value) < 8:
        return False  # such as a page token of "first", which would be masked all over the results
    if CREDENTIAL.fullmatch(name):
        return not _NO_CREDENTIAL.fullmatch(value)
    return bool(_PERHAPS.fullmatch(name)) and _looks_random(value)


def _looks_random(value: str) -> bool:
    """Long, and going back and forth between letters and digits or capitals more than names, dates and paths do."""
    turns = re.findall(r"(?=[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z][^a-z])", value)
    return bool(re.fullmatch(r"[\w+=-]{16,}|[A-Za-z0-9+/]{32,}=*", value)) and len(turns) >= 4


def numbered(credentials: Iterable[str | None]) -> dict[str, str]:
    """As `Plan.secrets`."""
    return {f"written.{number}": text for number, text in enumerate(dict.fromkeys(filter(None, credentials)), 1)}
