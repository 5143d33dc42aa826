"""The types of inputs and outputs: how a value gets one, and the bounds that it must keep."""

import datetime as dt
import re
from collections.abc import Callable
from typing import Any

from fanfold import units
from fanfold.errors import DataError, WorkflowError
from fanfold.formats import inputs as shared
from fanfold.formats import java_regex
from fanfold.formats.document import parse
from fanfold.formats.fields import one_of
from fanfold.formats.kestra import properties, storage
from fanfold.formats.kestra.properties import as_text
from fanfold.formats.kestra.spec import Spec
from fanfold.plan import Expr
from fanfold.values import File, Scope, from_json, type_name, unlocated

Convert = Callable[[Any], Any]  # raises ValueError

STRUCTURED = ("JSON", "ARRAY", "MULTISELECT")


def _matching(pattern: str, what: str) -> Convert:
    def convert(value: Any) -> str:
        if not re.fullmatch(pattern, text := as_text(value)):
            raise ValueError(f"{text[:80]!r} is not {what}.")
        return text

    return convert


def _iso(kind: type[dt.date] | type[dt.time], example: str) -> Convert:
    def convert(value: Any) -> Any:
        try:
            return kind.fromisoformat(as_text(value).strip())
        except ValueError:
            raise ValueError(f"{as_text(value)[:80]!r} is not a {kind.__name__}. Write it like {example}.") from None

    return convert


def _yaml(value: Any) -> Any:
    try:
        return unlocated(parse(value, "")) if isinstance(value, str) else value
    except WorkflowError as error:
        raise ValueError(str(error)) from None


def _file(value: Any) -> Any:
    if not (storage.is_uri(value) or isinstance(value, File)):
        shown = repr(value[:80]) if isinstance(value, str) else type_name(value)
        raise ValueError(f"it takes a storage URI (kestra:///...), not {shown}.")
    return value


_BOUNDS, _TIME_BOUNDS = ("min", "max"), ("after", "before")
_CHOICE = ("values", "expression", "allowCustomValue", "isRadio", "autoSelectFirst")
_TYPES: dict[str, tuple[Convert, tuple[str, ...]]] = {  # how each is read, and its own keys
    "STRING": (as_text, ("validator",)),
    "SECRET": (as_text, ("validator",)),
    "EMAIL": (_matching(r"[^@\s]+@[^@\s]+", "an email address"), ()),
    "URI": (_matching(r"[a-zA-Z][\w+.-]*:\S+", "a URI"), ()),
    "INT": (shared.as_int, _BOUNDS),
    "FLOAT": (shared.as_float, _BOUNDS),
    **dict.fromkeys(("BOOLEAN", "BOOL"), (lambda value: as_text(value).strip().lower() == "true", ())),
    "DATE": (_iso(dt.date, "2030-01-31"), _TIME_BOUNDS),
    "TIME": (_iso(dt.time, "08:00:00"), _TIME_BOUNDS),
    "DATETIME": (properties.moment, _TIME_BOUNDS),
    "DURATION": (lambda value: dt.timedelta(seconds=units.duration(value)), _BOUNDS),
    "JSON": (from_json, ()),
    "YAML": (_yaml, ()),
    **dict.fromkeys(("SELECT", "ENUM"), (as_text, _CHOICE)),
    "MULTISELECT": (properties.array, (*_CHOICE, "options", "itemType")),
    "ARRAY": (properties.array, ("itemType",)),
    "FILE": (_file, ("extension", "allowedFileExtensions")),
}


def reader(type: str) -> Convert:
    return _TYPES[type][0]


def lower_type(spec: Spec, *keys: str) -> tuple[str, Convert]:
    name = spec.required("type", one_of(*_TYPES))
    read, own = _TYPES[name]
    spec.takes("id", "type", "description", "displayName", "required", *keys, *own)
    member = _TYPES[item][0] if (item := spec.parsed("itemType", one_of(*_TYPES))) else lambda value: value
    low, high = (
        spec.parsed(a, read) if a in spec else spec.parsed(b, read) for a, b in zip(_BOUNDS, _TIME_BOUNDS, strict=True)
    )
    choices = (
        [] if spec.flag("allowCustomValue") else [as_text(each) for each in spec.list("values") or spec.list("options")]
    )
    spec.ignores({"expression": "it lists no choices, and any value is taken"})
    pattern = spec.parsed("validator", java_regex.checked)
    endings = tuple(ending.lower() for ending in spec.parsed("allowedFileExtensions", properties.texts) or ())
    if not (item or choices or pattern or endings) and low is None and high is None:
        return name, read

    def convert(given: Any) -> Any:
        value = read(given)
        if endings and not (value.name if isinstance(value, File) else value).lower().endswith(endings):
            raise ValueError(f"its name must end in {' or '.join(endings)}.")
        if pattern and not pattern.fullmatch(value):
            raise ValueError(f"it does not match {pattern.pattern!r}.")
        if (low is not None and value < low) or (high is not None and value > high):
            bound = f"at least {as_text(low)}" if low is not None and value < low else f"at most {as_text(high)}"
            raise ValueError(f"it must be {bound}, not {as_text(value)}.")
        for chosen in (value if isinstance(value, list) else [value]) if choices else ():
            one_of(*choices)(as_text(chosen))
        return [member(each) for each in value] if item else value

    return name, convert


def lower_outputs(owner: Spec) -> Expr:
    renders: dict[str, tuple[Expr, Convert, Spec]] = {}
    for source in owner.list("outputs"):
        spec = owner.part("outputs", source)
        type, convert = lower_type(spec, "value")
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
