"""A flow's inputs: those that are bound before it starts, and those that templates settle or that must be stored."""

import shutil
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from fanfold.formats.inputs import Input, Inputs
from fanfold.formats.kestra import properties, storage
from fanfold.formats.kestra.context import CALL, INPUTS, nested
from fanfold.formats.kestra.namespace import beside
from fanfold.formats.kestra.properties import as_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.files import in_thread
from fanfold.formats.kestra.typed import lower_type
from fanfold.plan import Expr, Policy, Step, Value
from fanfold.tasks import Context
from fanfold.values import File, Scope, loaded, unlocated

_FROM_OUTSIDE = {"FILE": "file", "BOOLEAN": "boolean", "BOOL": "boolean"}


class _Late(NamedTuple):
    """An input that is settled by templates, and so only once the execution has begun."""

    declared: Input
    default: Expr
    after: list[str]
    condition: Expr


class FlowInputs:
    def __init__(self, flow: Spec, key: str = "inputs") -> None:
        self._flow = flow
        self._late: dict[str, _Late] = {}
        self._extensions: dict[str, str] = {}
        self.about: dict[str, dict[str, Any]] = {}
        self.declared = Inputs(flow.id, dict(self._declare(flow.part(key, each)) for each in flow.list(key)))
        self.admit, self.has_templates = self.declared.admit, bool(self._late)
        self.has_dotted_names = any("." in name for name in self.about)
        self.secrets = tuple(name for name, about in self.about.items() if about["type"] == "SECRET")

    def bind(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """What a caller gives beyond the declared inputs is dropped."""
        bound = self.declared.bind_declared(given)
        if CALL in given:
            bound[CALL] = given[CALL]
        return bound

    def steps(self, *, is_entry: bool) -> list[Step]:
        flow, steps = self._flow, []
        if self._late:
            steps.append(flow.step("inputs:settle", Value(self._settle), ["inputs"], publish=_replace_inputs))
        if any(about["type"] == "FILE" and (is_entry or about["default"]) for about in self.about.values()):
            store = flow.effect(self._store, {})
            wanted = Policy(when=lambda scope: bool(self._outside(scope)))
            steps.append(flow.step("inputs:store", store, ["id"], policy=wanted, publish=_add_inputs))
        return steps

    def _declare(self, spec: Spec) -> tuple[str, Input]:
        key = "name" if "name" in spec and "id" not in spec else "id"
        name = spec.required(key, properties.dotted)
        if name in self.about:
            raise spec.error(key, f"there are two inputs {name!r}. Rename one.")
        spec.what = f"input {name!r}"
        type, convert = lower_type(spec, "name", "defaults", "dependsOn", "prefill")
        declared = Input(type=_FROM_OUTSIDE.get(type, "text"), convert=convert, required=spec.flag("required", True))
        default = spec.template(spec.get("defaults"), "defaults")
        written = loaded(default.render({})) if default.constant else None
        self.about[name] = {
            "type": type,
            "required": declared.required and "defaults" not in spec,
            "default": None if type == "SECRET" else unlocated(spec.get("defaults")),
            "description": unlocated(spec.get("description")),
            "values": [as_text(each) for each in spec.list("values") or spec.list("options")],
            "custom_values": spec.flag("allowCustomValue"),
        }
        self._extensions[name] = as_text(spec.get("extension"))
        if written is not None and type == "FILE":
            declared = replace(declared, default=lambda: File.at(beside(spec.flow.files, written)))
        elif written is not None:
            spec.parsed("defaults", lambda _: convert(written))
            declared = replace(declared, default=lambda: written)
            if type == "SECRET":
                spec.flow.hide(f"inputs.{name}", as_text(written))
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

    def _outside(self, scope: Scope) -> dict[str, File | storage.Stored]:
        """The FILE inputs that are not yet in this run's storage."""
        given = {name: value for name, value in scope[INPUTS].items() if self.about[name]["type"] == "FILE"}
        files = {
            name: each if isinstance(each, File) else storage.handed_on(scope, each) for name, each in given.items()
        }
        return {name: file for name, file in files.items() if file is not None}

    async def _store(self, given: dict[str, Any], scope: Scope, context: Context) -> dict[str, str]:
        """A user's file, or another run's, is copied, so that the run keeps its items whatever becomes of that."""
        uris = {}
        for name, file in self._outside(scope).items():
            extension = self._extensions[name]
            target = context.new_folder() / (file.name.removesuffix(extension) + extension)
            await in_thread(context, partial(shutil.copyfile, file) if isinstance(file, File) else file.copy, target)
            uris[name] = storage.uri_of(scope, target)
        return uris


def _replace_inputs(scope: Scope, _: Scope, state: str, output: Any) -> None:
    if output is not None:
        scope[INPUTS], scope["inputs"] = output, nested(output)


def _add_inputs(scope: Scope, _: Scope, state: str, output: Any) -> None:
    _replace_inputs(scope, scope, state, output and scope[INPUTS] | output)
