"""A task whose type is the user's function. That gets files for storage URIs, and the files that it returns get one."""

import shutil
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from fanfold.formats.implementations import Implementation
from fanfold.formats.kestra import storage
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.files import in_thread
from fanfold.plan import Action
from fanfold.tasks import Context
from fanfold.values import File, Scope


def implemented(found: Implementation, spec: Spec) -> Action:
    call = found.task(lambda scope: scope["properties"])

    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> Any:
        def as_file(value: Any) -> Any:
            return File.at(storage.find(scope, value, spec.what).path()) if storage.is_uri(value) else value

        def as_uri(value: Any) -> Any:
            if not isinstance(value, File | PurePath):
                return value
            return storage.uri_of(scope, shutil.copyfile(value, context.new_folder() / value.name))

        request = call.request({"properties": await in_thread(context, _each_leaf, as_file, given)})
        return await in_thread(context, _each_leaf, as_uri, await call.perform(request, context))

    return spec.effect(perform, {str(key): spec.value(key) for key in spec.source if key not in spec.common})


def _each_leaf(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _each_leaf(change, member) for key, member in value.items()}
    return [_each_leaf(change, member) for member in value] if isinstance(value, list) else change(value)
