"""Digdag's and Treasure Data's own configuration files. They hold secrets, so a run never keeps their text."""

import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}


def properties(config: str | None) -> dict[str, str]:
    """Of the file given with `-c`, `$DIGDAG_CONFIG`, and else the usual file. The first wins."""
    usual = "" if config else _read(_folder() / "config")
    return _parse(usual) | _parse(os.environ.get("DIGDAG_CONFIG", "")) | _parse(_read(Path(config)) if config else "")


def secret_finder(config: str | None) -> Callable[[str], str | None]:
    def find(name: str) -> str | None:
        in_folder = _read(_folder() / "secrets" / name).rstrip("\r\n") if re.fullmatch(r"\w[\w.-]*", name) else None
        last = os.environ.get("TD_API_KEY") if name == "td.apikey" else None
        return _td_conf().get(name) or properties(config).get(f"secrets.{name}") or in_folder or last

    return find


def _td_conf() -> dict[str, str]:
    path = os.environ.get("TREASURE_DATA_CONFIG_PATH") or os.environ.get("TD_CONFIG_PATH") or "~/.td/td.conf"
    keys = dict(re.findall(r"^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)\s*$", _read(Path(path).expanduser()), re.MULTILINE))
    endpoint = keys.get("endpoint", "")
    url = urlsplit(endpoint if "//" in endpoint else f"//{endpoint}")
    use_ssl = keys.get("usessl") or {"http": "false", "https": "true"}.get(url.scheme, "")
    return {"td.apikey": keys.get("apikey", ""), "td.endpoint": url.netloc, "td.use_ssl": use_ssl}


def _folder() -> Path:
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "digdag")
    return Path(os.environ.get("DIGDAG_CONFIG_HOME") or usual)


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


@cache
def _parse(text: str) -> dict[str, str]:
    """Java's properties format."""
    lines = re.sub(r"(?m)^[ \t]*[#!].*$", "", text)
    lines = re.sub(r"(?<!\\)((?:\\\\)*)\\\r?\n[ \t]*", r"\1", lines)
    pairs = re.findall(r"(?m)^[ \t]*((?:\\.|[^\s=:\\])+)[ \t]*[=:]?[ \t]*(.*?)\r?$", lines)
    return {_unescaped(key): _unescaped(value) for key, value in pairs}


def _unescaped(text: str) -> str:
    return re.sub(
        r"\\(?:u([0-9a-fA-F]{4})|(.))",
        lambda found: chr(int(found[1], 16)) if found[1] else _ESCAPES.get(found[2], found[2]),
        text,
    )
