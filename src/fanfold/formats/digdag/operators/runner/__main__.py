"""Calls one `py>` function. Running this folder puts it, and so `digdag`, on the import path."""

from __future__ import annotations

import inspect
import json
import os
import pkgutil
import sys
import traceback
from importlib import import_module
from typing import Any

env = import_module("digdag").env


def call(function: Any) -> Any:
    """With the arguments that it names, from the variables."""
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            return function(**env.params)
        if name in env.params and parameter.kind is not parameter.VAR_POSITIONAL:
            arguments[name] = env.params[name]
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
            sys.exit(f"{function.__qualname__} needs {name!r}, but the task has no such variable.")
    return function(**arguments)


def run(name: str) -> None:
    owner_name, _, last = name.rpartition(".")
    owner = pkgutil.resolve_name(owner_name) if "-" not in name else import_module(owner_name)
    target = getattr(call(owner) if isinstance(owner, type) else owner, last)
    call(call(target).run if isinstance(target, type) else target)


request = json.load(sys.stdin.buffer)
env.params = request["params"]
sys.path.insert(1, os.getcwd())
try:
    run(request["function"])
    reply = json.dumps({"store": env.store_params, "export": env.export_params, "subtasks": env.subtask_config})
except Exception as error:
    machinery = (__file__, pkgutil.__file__, import_module("importlib").__file__)
    frames = traceback.extract_tb(error.__traceback__)[:]
    frames = [frame for frame in frames if frame.filename not in machinery and not frame.filename.startswith("<frozen")]
    sys.exit("".join([*traceback.format_list(frames), *traceback.format_exception_only(type(error), error)]).rstrip())
with open(request["reply"], "w", encoding="utf-8") as file:
    file.write(reply)
