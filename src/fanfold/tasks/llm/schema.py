"""The JSON Schema of a reply: how a server is asked for it, and whether a reply fits."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

import msgspec

from fanfold.errors import DataError
from fanfold.tasks.limits import excerpt
from fanfold.values import to_json

# The keywords of OpenAI's strict mode, apart from those that hold schemas.
_STRICT = {"type", "enum", "const", "title", "description", "required", "additionalProperties", "pattern"}
_STRICT |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}


class Schema:
    def __init__(self, written: bytes) -> None:
        import jsonschema
        from referencing import Registry

        self.text = written.decode()
        self.source = source = msgspec.json.decode(written)
        try:
            kind = jsonschema.validators.validator_for(source, jsonschema.Draft202012Validator)
            kind.check_schema(source)
        except jsonschema.SchemaError as error:
            raise ValueError(f"`schema` is no JSON Schema: at {error.json_path}, {excerpt(error.message)}") from None
        except (TypeError, AttributeError):
            raise ValueError("`schema` is no JSON Schema: `$schema` must be a URL.") from None
        if not source.keys() & kind.VALIDATORS.keys():  # such as {name: string}, which would let every reply pass
            example = "{type: object, properties: {name: {type: string}}, required: [name]}"
            raise ValueError(f"`schema` is no JSON Schema: it has no `type`. Write it like {example}.")
        self._validator = kind(source, registry=Registry())  # with an empty registry, a `$ref` is never fetched
        self._check_parts(source, kind.VALIDATORS.keys())
        self.closed = _closed(source) if source.get("type") == "object" else None

    def miss(self, value: Any) -> str | None:
        from referencing.exceptions import Unresolvable

        try:
            miss = next(self._validator.iter_errors(value), None)
        except Unresolvable as error:
            raise DataError(_leads_nowhere(error.ref)) from None
        return f"at {miss.json_path}: {excerpt(miss.message)}" if miss else None

    def _check_parts(self, source: Any, keywords: Collection[str]) -> None:
        from referencing import Registry
        from referencing.exceptions import Unresolvable
        from referencing.jsonschema import DRAFT202012

        root = DRAFT202012.create_resource(source)
        unchecked = [(root, Registry[Any]().resolver_with_root(root))]
        while unchecked:
            part, resolver = unchecked.pop()
            _check_spelling(part.contents, keywords)
            try:
                if isinstance(reference := part.contents.get("$ref"), str):
                    resolver.lookup(reference)
            except Unresolvable:
                raise ValueError(_leads_nowhere(reference)) from None
            inner = [each for each in part.subresources() if isinstance(each.contents, dict)]
            unchecked += [(each, resolver.in_subresource(each)) for each in inner]


def compile_schema(source: Any) -> Schema:
    """Raises ValueError."""
    return _compiled(to_json(source))


_compiled = lru_cache(maxsize=32)(Schema)


def _check_spelling(names: Iterable[str], keywords: Collection[str]) -> None:
    """JSON Schema passes over a keyword that it does not know, so a reply would not be held to a misspelt one."""
    for name in names:
        if name not in keywords and not name.startswith("x-") and (meant := get_close_matches(name, keywords, 1, 0.75)):
            raise ValueError(
                f"`schema` has the unknown keyword {name!r}. Did you mean {meant[0]!r}? Start your own with `x-`."
            )


def _leads_nowhere(reference: object) -> str:
    return f"the schema's `$ref` to {reference} leads nowhere. Put that part under `$defs`."


def _closed(schema: Any) -> Any:
    """As strict mode wants it, with no properties but the listed ones. None if that would change what it asks for."""
    if not isinstance(schema, dict) or not schema.keys() & {"type", "enum", "const", "anyOf", "$ref"}:
        return None
    if "$ref" in schema:
        return schema if len(schema) == 1 else None
    closed, inner = dict(schema), []
    for key, value in schema.items():
        if key in ("properties", "$defs"):
            closed[key] = {name: _closed(member) for name, member in value.items()}
            inner += closed[key].values()
        elif key == "anyOf":
            closed[key] = list(map(_closed, value))
            inner += closed[key]
        elif key == "items":
            closed[key] = _closed(value)
            inner.append(closed[key])
        elif key not in _STRICT:
            return None
    types = [kind] if isinstance(kind := schema.get("type", []), str) else kind
    if "object" in types:
        listed = schema.get("properties", {}).keys()
        if not listed or listed != set(schema.get("required", ())) or schema.get("additionalProperties", False):
            return None
        closed["additionalProperties"] = False
    return None if None in inner or ("array" in types and "items" not in schema) else closed
