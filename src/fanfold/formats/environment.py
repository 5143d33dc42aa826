"""The inherited environment variables that a workflow names. A run keeps their values."""

import os
import re
from collections.abc import Iterable

from fanfold.formats.credentials import Credentials, written_credentials
from fanfold.patterns import lazy_pattern
from fanfold.values import CREDENTIAL, SECRET_PREFIX

_NAMED = lazy_pattern(r"""\$\{?([A-Za-z_]\w*)|\benv\(\s*\\?["']+(\w+)|\benv\.([A-Za-z_]\w*)""")
_PREFIXED = lazy_pattern(r"\benvs\.(\w+)")  # Kestra's, which stands for ENV_NAME
_NO_PATH_OR_PHRASE = lazy_pattern(r"[^\s/.~]\S{15,}")
_CONNECTION = "FANFOLD_CONNECTION_"
_OF_THE_MACHINE = lazy_pattern(
    r"(OLD)?PWD|HOME|USER(NAME)?|LOGNAME|E?UID|((LD|DYLD)_\w+_|MAN|CLASS)?PATH|PYTHON\w*|TE?MP(DIR)?|HOST(NAME)?"
    r"|SHELL|SHLVL|_|TERM|LANG|LC_\w+|DISPLAY|COLUMNS|LINES|(SSH|XDG|CONDA|KUBERNETES|TMUX)_\w+|VIRTUAL_ENV|JAVA_HOME"
    r"|(?i:(https?|all|no)_proxy)|FANFOLD_(HOME|IDEMPOTENCY_KEY|ATTEMPT)"
)


def variables_named(texts: Iterable[str]) -> set[str]:
    """But for those that describe the machine. A name that is a script's own is never set, and harmless."""
    text = "\n".join(texts)
    names = {name for groups in _NAMED.findall(text) for name in groups if name}
    names |= {f"ENV_{name.upper()}" for name in _PREFIXED.findall(text)}
    if connections := [name for name in os.environ if name.startswith(_CONNECTION)]:
        words = {re.sub(r"\W", "_", word.upper()) for word in re.findall(r"[\w.-]+", text)}
        names |= {name for name in connections if name.removeprefix(_CONNECTION) in words}
    return {name for name in names if not _OF_THE_MACHINE.fullmatch(name)}


def lasting_value(name: str) -> str | None:
    """What of the variable's value must not change: nothing of a secret, and all of a URL but its password."""
    if (value := os.environ.get(name)) is None:
        return None
    if name.startswith(SECRET_PREFIX) or CREDENTIAL.fullmatch(name):
        return ""
    for credential in written_credentials(value, name):
        value = value.replace(credential, "")
    return re.sub(r"(://[^/:@]*:)[^/]*@", r"\1@", value)


def credential_variables() -> set[str]:
    """Those that surely hold one. A function or a script may read any of them, without the workflow naming it."""
    return {
        name
        for name, value in os.environ.items()
        if CREDENTIAL.fullmatch(name) and _NO_PATH_OR_PHRASE.fullmatch(value) and not name.startswith(SECRET_PREFIX)
    }


def credentials_in(variables: Iterable[str]) -> Credentials:
    found = Credentials()
    for name in sorted(variables):
        for credential in written_credentials(os.environ.get(name, ""), name):
            found.add(f"${name}", credential)
    return found
