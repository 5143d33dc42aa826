"""A pause's inputs, which every format declares as it does a workflow's."""

from collections.abc import Callable
from typing import Any

from fanfold.formats.inputs import Argument, Inputs
from fanfold.storage.answers import Answer

REFUSED_TYPE = "a pause cannot ask for a file or a secret, since its answer is kept as text."


def binder(inputs: Inputs) -> Callable[[Answer], dict[str, Any]]:
    def bind(answer: Answer) -> dict[str, Any]:
        # An answer may come over HTTP, so a leading @ names no file.
        typed = {
            name: Argument("@" * answer.inputs[name].startswith("@") + answer.inputs[name]) for name in answer.texts
        }
        return inputs.bind(inputs.admit(answer.inputs | typed))

    return bind
