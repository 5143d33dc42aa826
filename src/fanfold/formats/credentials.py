"""Finds the credentials that are written out in a workflow, so that a run can treat them as secrets."""

import os
import re
import zlib
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

import msgspec

from fanfold.patterns import lazy_pattern
from fanfold.values import CREDENTIAL

# These name ordinary data as well, so the value must look like a credential too.
_PERHAPS = lazy_pattern(
    r"(?!.*(idempotency|sort|partition|primary|cache|public))(.*key|(.*[-_])?(auth|pass|pwd|sig|signature|credentials?))",
    re.IGNORECASE,
)
_MAY_HOLD_KEY = lazy_pattern(r"service_?account|connection_?string|keyfile", re.IGNORECASE)
_NO_CREDENTIAL = lazy_pattern(r"true|false|yes|no|on|off|none|null|-?\d{1,5}(\.\d+)?|", re.IGNORECASE)
_URL = lazy_pattern(r"([\w+:]+://|\{\{[^{}]*\}\}/)[^\n]*$")
_IN_QUERY = lazy_pattern(r"[?&]([\w-]+)=([^&#\s{}]+)(?=[&#]|$)")
_URL_PASSWORD = lazy_pattern(r"""://[^/:@\s]*:(?!\$[A-Z_(]+[A-Z_\d]*@)([^/\s{}"]+)@""")
# Names with their values in a body or a command: JSON, a header, a form's field, a variable or an option.
_IN_TEXT = lazy_pattern(
    r""""([\w-]+)"\s*:\s*"([^"\\]+)"|(?:^|["'])([\w-]+): ((?:\w+ )?[^\s"']+)(?=["']|$)"""
    r"""|(?<![\w-])([\w-]+)=["']?([^\s"'&;]+)"""
)
_ODBC = ("pwd", "odbc_connect")  # settings of a connection that hold its password
_SCRIPTS = ("command", "commands", "beforeCommands", "script", "run", "sh>")  # the keys under which commands stand
_WORD = lazy_pattern(r"""'([^']*)'|"([^"$`]*)"|((?:\{\{.*?\}\}|\S)+)""")
_LOGIN_OPTIONS = ("-u", "-U", "--user", "--proxy-user", "--auth")  # they take user:password
_SHORT_OPTIONS = {"sshpass": "-p", "redis-cli": "-a", "login": "-p", "mongosh": "-p", "sqlcmd": "-P"}  # by program
_POSITION = lazy_pattern(r".*(page|next|continuation|cursor|sync|start|resume)[-_]?token", re.IGNORECASE)
_LONGEST_INPUT = 10_000  # characters. A longer one is a document


def written_credentials(value: Any, name: str = "") -> Iterator[str]:
    """Text under a key that names a credential, also in a URL, and its password. Templates are left to `secret()`."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from written_credentials(member, str(key))
    elif isinstance(value, list):
        for member in value:
            yield from written_credentials(member, name)
        if name in _SCRIPTS:
            yield from _in_arguments([str(member) for member in value])
    elif type(value) is int:
        yield from written_credentials(str(value), name)
    elif isinstance(value, str):
        if _URL.match(value):
            for key, member in _IN_QUERY.findall(value):
                yield from written_credentials([member, unquote(member)], "password" if key.lower() in _ODBC else key)
        elif name == "body" or name in _SCRIPTS:
            for groups in _IN_TEXT.findall(value):
                key, member = filter(None, groups)
                if not re.search(r"[$`{}]|^[./~@]", member):  # else the shell works it out, or it is a file
                    yield from written_credentials(member, key)
        if name in _SCRIPTS:
            for line in value.replace("\\\n", " ").splitlines():
                yield from _in_arguments(_words(line))
        if found := _URL_PASSWORD.findall(value):
            yield from dict.fromkeys((*found, *map(unquote, found)))
        elif not re.search(r"\{[{%]|\$\{", value):
            bare = re.sub(r"^[A-Za-z0-9]{1,10} +(?=\S+$)", "", value.strip())  # without its scheme
            if _is_credential(name, bare):
                yield bare


def _words(line: str) -> list[str]:
    """One that the shell works out is empty."""
    found = _WORD.findall(line)
    return [
        single or double or ("" if re.search("[$`]", bare) else bare.rstrip(";)")) for single, double, bare in found
    ]


def _in_arguments(words: list[str]) -> Iterator[str]:
    """The values of options such as `--password PW`, `-u bob:PW` and MySQL's `-pPW`."""
    programs = set(map(os.path.basename, words))
    short = {_SHORT_OPTIONS[program] for program in programs & _SHORT_OPTIONS.keys()}
    is_mysql = any(program.startswith(("mysql", "mariadb")) for program in programs)
    for word, following in pairwise([*words, ""]):
        option, joined, value = word.partition("=")
        if word[:2] in ("-u", "-p") and word[2:]:
            option, value = word[:2], word[2:]
        elif not joined:
            value = "" if following.startswith("-") else following
        if option in _LOGIN_OPTIONS and not programs & {"docker", "podman"}:  # theirs is user:group
            name, value = "password", value.partition(":")[2]
        elif option in short or (is_mysql and option == "-p" and word[2:]):
            name = "password"
        elif option.startswith("--") and not joined and not re.match(r"--no-|--secret$", option):
            name, value = option[2:], "" if re.match(r"[./~@|&<>]", value) else value
        else:
            continue
        if not re.search(r"\{[{%]|\$\{", value) and _is_credential(name, value):
            yield value


def _is_credential(name: str, value: str) -> bool:
    if _POSITION.fullmatch(name):
        return False
    if name.lower().endswith("token") and len(value) < 8 and not re.search("api|access|auth", name, re.IGNORECASE):
        return False  # such as a model's stop token
    if CREDENTIAL.fullmatch(name):
        return not _NO_CREDENTIAL.fullmatch(value)
    if _MAY_HOLD_KEY.fullmatch(name):
        return bool(re.search("PRIVATE KEY-----|AccountKey=|SharedAccessSignature=", value))
    return bool(_PERHAPS.fullmatch(name)) and _looks_random(value)


def _looks_random(value: str) -> bool:
    """Long, and going back and forth between letters and digits or capitals more than names, dates and paths do."""
    turns = re.findall(r"(?=[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z][^a-z])", value)
    return bool(re.fullmatch(r"[\w+=-]{16,}|[A-Za-z0-9+/]{32,}=*", value)) and len(turns) >= 4


def without_credentials(source: Any) -> bytes:
    """A piece of a workflow as JSON, which stays the same when a credential in it is replaced."""
    text = _json(source)
    for credential in sorted(written_credentials(source), key=len, reverse=True):
        text = text.replace(_json(credential)[1:-1], b"")
    return text


_json = msgspec.json.Encoder(enc_hook=lambda value: str(value) if isinstance(value, str | os.PathLike) else None).encode


def place_of(member: Any) -> str:
    """What to call a member of a list, whatever its position."""
    for key in ("id", "actionId", "name") if isinstance(member, dict) else ():
        if isinstance(member.get(key), str):
            return str(member[key])
    return f"{zlib.crc32(without_credentials(member)):08x}"


class Credentials(dict[str, str]):
    """As `Plan.secrets`. Each is named by where it is defined, so a stored reference never comes to mean another."""

    def add(self, place: str, credential: str | None) -> None:
        while credential and self.setdefault(place, credential) != credential:  # one value may hold several
            place += "'"

    def find(self, place: str, value: Any, name: str = "") -> "Credentials":
        if isinstance(value, dict):
            for key, member in value.items():
                self.find(f"{place}.{key}", member, str(key))
        elif isinstance(value, list) and name not in _SCRIPTS:
            for member in value:
                if any(written_credentials(member, name)):
                    self.find(
                        f"{place}.{place_of(member if isinstance(member, dict) else {name: member})}", member, name
                    )
        else:
            for credential in written_credentials(value, name):
                self.add(place if credential == value else f"{place}.{place_of({name: value})}", credential)
        return self


def input_credentials(inputs: Mapping[str, Any], place: str = "input") -> Credentials:
    """Lists are left alone: they hold items, whose cells are stored as they are."""
    found = Credentials()
    for name, value in inputs.items():
        if isinstance(value, dict):
            found |= input_credentials(value, f"{place}.{name}")
        elif isinstance(value, str) and len(value) <= _LONGEST_INPUT:
            for credential in written_credentials(value, str(name)):
                found.add(f"{place}.{name}", credential)
    return found
