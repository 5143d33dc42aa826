"""What a path in Double Braces can start from."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from fanfold.errors import DataError, Position, SourceError, suggest
from fanfold.formats.digibee.jsonpath import Segment
from fanfold.formats.digibee.message import HERE
from fanfold.formats.findings import Findings, Unsupported
from fanfold.templates import HOST, tree
from fanfold.values import Scope

_ROOTS = ("message", "global", "account", "metadata", "step", "iterators")


class Roots:
    """It notes the globals, accounts and aliases that a pipeline reads, so that they can be checked before it runs."""

    def __init__(self, pipeline: Mapping[str, Any], globals: dict[str, Position], secrets: dict[str, Position]) -> None:
        self.pipeline = dict(pipeline)
        self.globals, self.secrets = globals, secrets  # of all the pipelines of the run
        self.aliases: dict[str, set[str]] = {"step": set(), "iterators": set()}
        self._aliases_read: dict[tuple[str, str], Position] = {}

    def resolve(self, accounts: Mapping[str, str], root: str, path: list[Segment], at: Position) -> tree.Expr:
        if root not in _ROOTS:
            raise ValueError(f"unknown name {root!r}. {suggest(root, _ROOTS)}")
        if root == "global":
            self.globals.setdefault(name := f"global.{_name(path, 'global.NAME')}", at)
            return _scoped(partial(_global, name))
        if root == "account":
            label, field = (_name(path, "account.LABEL.FIELD") for _ in range(2))
            return _scoped(self.account(accounts.get(label, label), field, at))
        if root == "metadata":
            return _scoped(self._metadata)
        value = tree.Field(tree.Name(HERE), tree.Const(root))
        if root == "message":
            return value
        alias = _name(path, f"{root}.ALIAS")
        self._aliases_read.setdefault((root, alias), at)
        return tree.Field(value, tree.Const(alias))

    def account(self, label: str, field: str, at: Position) -> Callable[[Scope], Any]:
        """No run starts without it, since a pipeline would handle its lack as an error of each element, and go on."""
        self.secrets.setdefault(name := f"account.{label}.{field}", at)
        return lambda scope: scope[HOST].secret(name)

    def check_aliases(self, findings: Findings) -> None:
        for (root, alias), at in self._aliases_read.items():
            if alias not in self.aliases[root]:
                owner, hint = "step" if root == "step" else "For Each", suggest(alias, self.aliases[root], "aliases")
                text = f"no {owner} has the doubleBracesAlias {alias!r}. {hint}"
                findings.add(Unsupported(text, at, kind="an unknown alias"))

    def check_globals(self, scope: Scope) -> None:
        for name, at in self.globals.items():
            try:
                _global(name, scope)
            except DataError as error:
                raise SourceError(f"{name} has no value. Give it with -i {name}=VALUE. Or else: {error}", at) from None

    def _metadata(self, scope: Scope) -> dict[str, Any]:
        host = scope[HOST]
        return {
            "pipeline": self.pipeline,
            "execution": {"key": host.run_id, "startTimestamp": int(host.started * 1000)},
            "runtime": {"environment": "local"},
            "previous": scope[HERE]["previous"],
        }


def _name(path: list[Segment], form: str) -> str:
    if not (path and isinstance(name := path.pop(0).key, str)):
        raise ValueError(f"write it as {form}.")
    return name


def _scoped(read: Any) -> tree.Expr:
    return tree.Call(tree.Function(read, scoped=True))


def _global(name: str, scope: Scope) -> Any:
    return scope[HOST].secret(name) if (given := scope["inputs"].get(name)) is None else given
