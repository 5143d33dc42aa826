"""A flow's typed inputs and outputs."""

import datetime as dt
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from fanfold import units
from fanfold.errors import DataError, WorkflowError
from fanfold.formats import inputs as shared
from fanfold.formats.document import one_of, parse
from fanfold.formats.inputs import Input, Inputs
from fanfold.formats.kestra import properties, storage
from fanfold.formats.kestra.context import CALL, INPUTS, nested
from fanfold.formats.kestra.functions import beside
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.files import in_thread
from fanfold.plan import Expr, Policy, Step, Value
from fanfold.tasks import Context
from fanfold.values import File, Scope, loaded, type_name

Convert = Callable[[Any], Any]  # raises ValueError

STRUCTURED = ("JSON", "ARRAY", "MULTISELECT")


def _text(value: Any) -> str:
    return str(to_text(value))


def _matching(pattern: str, what: str) -> Convert:
    def convert(value: Any) -> str:
        if not re.fullmatch(pattern, text := _text(value)):
            raise ValueError(f"{text[:80]!r} is not {what}.")
        return text

    return convert


def _iso(kind: type[dt.date] | type[dt.time], example: str) -> Convert:
    def convert(value: Any) -> Any:
        try:
            return kind.fromisoformat(_text(value).strip())
        except ValueError:
            raise ValueError(f"{_text(value)[:80]!r} is not a {kind.__name__}. Write it like {example}.") from None

    return convert


def _yaml(value: Any) -> Any:
    try:
        return plain(parse(value, "")) if isinstance(value, str) else value
    except WorkflowError as error:
        raise ValueError(str(error)) from None


def _file(value: Any) -> Any:
    if not (isinstance(value, File) or storage.is_uri(value)):
        shown = repr(value[:80]) if isinstance(value, str) else type_name(value)
        raise ValueError(f"it takes a storage URI (kestra:///...), not {shown}.")
    return value


def plain(value: Any) -> Any:
    """A value of a document, without its positions."""
    if isinstance(value, dict):
        return {str(key): plain(member) for key, member in value.items()}
    return (
        [plain(member) for member in value]
        if isinstance(value, list)
        else str(value)
        if isinstance(value, str)
        else value
    )


_BOUNDS, _TIME_BOUNDS = ("min", "max"), ("after", "before")
_CHOICE = ("values", "allowCustomValue", "isRadio", "autoSelectFirst")
_TYPES: dict[str, tuple[Convert, tuple[str, ...]]] = {  # how each is read, and its own keys
    "STRING": (_text, ("validator",)),
    "SECRET": (_text, ("validator",)),
    "EMAIL": (_matching(r"[^@\s]+@[^@\s]+", "an email address"), ()),
    "URI": (_matching(r"[a-zA-Z][\w+.-]*:\S+", "a URI"), ()),
    "INT": (shared.as_int, _BOUNDS),
    "FLOAT": (shared.as_float, _BOUNDS),
    **dict.fromkeys(("BOOLEAN", "BOOL"), (lambda value: _text(value).strip().lower() == "true", ())),
    "DATE": (_iso(dt.date, "2030-01-31"), _TIME_BOUNDS),
    "TIME": (_iso(dt.time, "08:00:00"), _TIME_BOUNDS),
    "DATETIME": (properties.moment, _TIME_BOUNDS),
    "DURATION": (lambda value: dt.timedelta(seconds=units.duration(value)), _BOUNDS),
    "JSON": (properties.from_json, ()),
    "YAML": (_yaml, ()),
    **dict.fromkeys(("SELECT", "ENUM"), (_text, _CHOICE)),
    "MULTISELECT": (properties.array, (*_CHOICE, "options", "itemType")),
    "ARRAY": (properties.array, ("itemType",)),
    "FILE": (_file, ("extension",)),
}


def _type(spec: Spec, *keys: str) -> tuple[str, Convert]:
    spec.need("type")
    name = str(spec.parsed("type", one_of(*_TYPES)))
    read, own = _TYPES[name]
    spec.takes("id", "type", "description", "displayName", "required", *keys, *own)
    member = _TYPES[item][0] if (item := spec.parsed("itemType", one_of(*_TYPES))) else lambda value: value
    low, high = (
        spec.parsed(a, read) if a in spec else spec.parsed(b, read) for a, b in zip(_BOUNDS, _TIME_BOUNDS, strict=True)
    )
    choices = (
        [] if spec.flag("allowCustomValue") else [_text(each) for each in spec.list("values") or spec.list("options")]
    )
    pattern = spec.parsed("validator", _pattern)
    if not (item or choices or pattern) and low is None and high is None:
        return name, read

    def convert(given: Any) -> Any:
        value = read(given)
        if pattern and not pattern.fullmatch(value):
            raise ValueError(f"it does not match {pattern.pattern!r}.")
        if (low is not None and value < low) or (high is not None and value > high):
            bound = f"at least {_text(low)}" if low is not None and value < low else f"at most {_text(high)}"
            raise ValueError(f"it must be {bound}, not {_text(value)}.")
        for chosen in (value if isinstance(value, list) else [value]) if choices else ():
            one_of(*choices)(_text(chosen))
        return [member(each) for each in value] if item else value

    return name, convert


def _pattern(value: Any) -> re.Pattern[str]:
    try:
        return re.compile(_text(value))
    except re.error as error:
        raise ValueError(f"bad regular expression: {error}.") from None


def lower_outputs(owner: Spec) -> Expr:
    renders: dict[str, tuple[Expr, Convert, Spec]] = {}
    for source in owner.list("outputs"):
        spec = owner.part("outputs", source)
        type, convert = _type(spec, "value")
        template = spec.json("value") if type in STRUCTURED else spec.template(spec.need("value"), "value")
        renders[str(spec.need("id"))] = (template.render, convert, spec)

    def outputs(scope: Scope) -> dict[str, Any]:
        values = {}
        for id, (render, convert, spec) in renders.items():
            try:
                value = render(scope)
                values[id] = None if value == "" and not spec.flag("required", True) else convert(value)
            except ValueError as error:
                raise DataError(f"output {id!r}: {error}", spec.position("value"), kind="output") from None
        return values

    return outputs


class _Late(NamedTuple):
    """An input that is settled by templates, and so only once the execution has begun."""

    declared: Input
    default: Expr
    after: list[str]
    condition: Expr


class FlowInputs:
    def __init__(self, flow: Spec) -> None:
        self._flow = flow
        self._late: dict[str, _Late] = {}
        self._extensions: dict[str, str] = {}
        self.about: dict[str, dict[str, Any]] = {}
        self._declared = Inputs(flow.id, dict(self._declare(flow.part("inputs", each)) for each in flow.list("inputs")))
        self.admit = self._declared.admit
        self.secrets = tuple(name for name, about in self.about.items() if about["type"] == "SECRET")

    def bind(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """What a caller gives beyond the declared inputs is dropped."""
        bound = self._declared.bind({name: given[name] for name in self.about if name in given})
        return bound | {CALL: given[CALL]} if CALL in given else bound

    def steps(self, *, is_entry: bool) -> list[Step]:
        flow, steps = self._flow, []
        if self._late:
            steps.append(flow.step("inputs:settle", Value(self._settle), ["inputs"], publish=_replace_inputs))
        if any(about["type"] == "FILE" and (is_entry or about["default"]) for about in self.about.values()):
            store = flow.effect(self._store, {})
            wanted = Policy(when=lambda scope: any(isinstance(value, File) for value in scope[INPUTS].values()))
            steps.append(flow.step("inputs:store", store, ["id"], policy=wanted, publish=_add_inputs))
        return steps

    def _declare(self, spec: Spec) -> tuple[str, Input]:
        spec.need(key := "name" if "name" in spec and "id" not in spec else "id")
        name = str(spec.parsed(key, properties.dotted))
        if name in self.about:
            raise spec.error(key, f"there are two inputs {name!r}. Rename one.")
        spec.what = f"input {name!r}"
        type, convert = _type(spec, "name", "defaults", "dependsOn", "prefill")
        declared = Input(
            type="file" if type == "FILE" else "text", convert=convert, required=spec.flag("required", True)
        )
        default = spec.template(spec.get("defaults"), "defaults")
        written = loaded(default.render({})) if default.constant else None
        self.about[name] = {
            "type": type,
            "required": declared.required and "defaults" not in spec,
            "default": None if type == "SECRET" else plain(spec.get("defaults")),
            "description": plain(spec.get("description")),
        }
        self._extensions[name] = _text(spec.get("extension"))
        if written is not None and type == "FILE":
            declared = replace(declared, default=lambda: File.at(beside(spec.flow.path.parent, written)))
        elif written is not None:
            spec.parsed("defaults", lambda _: convert(written))
            declared = replace(declared, default=lambda: written)
            if type == "SECRET":
                spec.flow.hide(f"inputs.{name}", _text(written))
        if default.constant and "dependsOn" not in spec:
            return name, declared
        depends = spec.part("dependsOn").takes("inputs", "condition")
        condition = depends.setting("condition", properties.truthy, True)
        late_default = (lambda scope: None) if default.constant else default.render
        self._late[name] = _Late(declared, late_default, list(map(str, depends.list("inputs"))), condition)
        return name, Input(type=declared.type, convert=lambda value: value, required=False)

    def _settle(self, scope: Scope) -> dict[str, Any]:
        values = dict(scope[INPUTS])
        for name, late in self._late.items():
            seen = {**scope, "inputs": nested(values)}
            if all(other in values for other in late.after) and late.condition(seen):
                given = late.default(seen) if values[name] is None else values[name]
                values |= Inputs(self._flow.id, {name: late.declared}).bind({name: given})
            else:
                del values[name]
        return values

    async def _store(self, given: dict[str, Any], scope: Scope, context: Context) -> dict[str, str]:
        """A user's file is copied, so that the run keeps its items whatever becomes of that."""
        uris = {}
        for name, file in scope[INPUTS].items():
            if isinstance(file, File):
                extension = self._extensions[name]
                target = context.new_folder() / (file.name.removesuffix(extension) + extension)
                await in_thread(context, shutil.copyfile, file.path, target)
                uris[name] = storage.uri_of(scope, target)
        return uris


def _replace_inputs(scope: Scope, _: Scope, state: str, output: Any) -> None:
    if output is not None:
        scope[INPUTS], scope["inputs"] = output, nested(output)


def _add_inputs(scope: Scope, _: Scope, state: str, output: Any) -> None:
    _replace_inputs(scope, scope, state, output and scope[INPUTS] | output)
