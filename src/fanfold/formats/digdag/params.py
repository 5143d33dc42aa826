"""The variables that a run starts with. Weakest first: the configuration's, `-P`, `-p`."""

import os
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from fanfold.errors import UsageError
from fanfold.formats.credentials import input_credentials
from fanfold.formats.definition import Definition
from fanfold.formats.digdag import config
from fanfold.formats.digdag.files import Files
from fanfold.formats.digdag.frame import Variables, merge, within
from fanfold.values import unlocated


def given(definition: Definition, files: Files) -> Variables:
    options = definition.options

    def configured() -> dict[str, str]:
        if "config" in options and not os.path.isfile(options["config"]):
            raise UsageError(f"--config: there is no file {options['config']}.")
        found = config.properties(options.get("config"))
        return {key.removeprefix("params."): found[key] for key in found if key.startswith("params.")}

    if faulty := [text for text in options.get("params", ()) if "=" not in text[1:]]:
        raise UsageError(f"-p takes NAME=VALUE, not {faulty[0]!r}.")
    from_file = files.document(Path(options["params_file"])) if "params_file" in options else {}
    typed = dict(text.split("=", 1) for text in options.get("params", ()))
    from_config = definition.look_up("params", configured)
    files.credentials.update(input_credentials(from_config, "config") | input_credentials(typed, "params"))
    layers = (nested(from_config), unlocated(from_file), nested(typed))
    return dict(reduce(merge, layers))


def nested(flat: Mapping[str, Any]) -> Variables:
    """`a.b` is the key `b` of the map `a`."""
    return dict(reduce(merge, (unlocated(within(name.split("."), flat[name])) for name in flat), {}))
