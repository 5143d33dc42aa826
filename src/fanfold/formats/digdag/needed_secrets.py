"""Finds at load the secrets that a task cannot do without, so that no run starts which would fail for lack of one."""

from collections.abc import Iterator, Mapping
from typing import Any

from fanfold.formats.digdag.context import Operator
from fanfold.formats.digdag.frame import merge, variable_at
from fanfold.formats.digdag.javascript import Code
from fanfold.formats.digdag.options import fixed
from fanfold.formats.digdag.text import Secret, Text, is_fixed
from fanfold.formats.digdag.view import redirected
from fanfold.values import unset_secret


def need(operator: Operator, *names: str, advice: str = "") -> None:
    """Any one of the names will do. For a task that a run may never reach, it is only a notice."""
    keys, project = operator.keys, operator.context.project
    redirects = merge(project.params, operator.context.exported).get("_secrets")
    if not is_fixed(redirects):
        return
    names = tuple(redirected(name, fixed(redirects)) for name in names)
    text = f"{unset_secret(names[0])}{advice}."
    if not operator.context.conditional:
        project.needed_secrets.setdefault(names, f"{keys.at}: {text}")
    elif not any(map(keys.open_secret, names)) and names not in project.noticed_secrets:
        project.noticed_secrets.add(names)
        project.findings.notice(keys.at, f"{text} The task fails if it is reached.")


def need_aws_keys(operator: Operator) -> None:
    for name in ("access_key_id", "secret_access_key"):
        need(operator, f"aws.{name}", f"aws.s3.{name}")


def need_named(operator: Operator, *sources: Any) -> None:
    """Each `${secret:KEY}` in these options, and in the variables that they read."""
    for name in _named(list(sources), merge(operator.context.exported, operator.keys.local), set()):
        need(operator, name)


def _named(source: Any, variables: Mapping[str, Any], seen: set[Text]) -> Iterator[str]:
    if isinstance(source, dict | list):
        for member in source.values() if isinstance(source, dict) else source:
            yield from _named(member, variables, seen)
    elif isinstance(source, Text) and source not in seen:
        seen.add(source)
        for part in source.parts:
            if isinstance(part, Secret) and is_fixed(name := Text(part.name)):
                yield fixed(name).strip()
            elif isinstance(part, Code) and part.path:
                yield from _named(variable_at(part.path, variables), variables, seen)
