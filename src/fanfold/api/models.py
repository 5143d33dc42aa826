"""`fanfold.llm`: the `llm` task as a step of a function."""

import asyncio
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from contextvars import Context
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

import msgspec

from fanfold import units
from fanfold.api.functions import each
from fanfold.api.home import prune
from fanfold.api.questions import Question, ask
from fanfold.errors import DataError, Failure, UsageError, suggest
from fanfold.tasks.python.annotations import restorer
from fanfold.tasks.python.plain import plain
from fanfold.tasks.python.protocol import Declaration
from fanfold.tasks.python.recorder import Recorder, must_be_awaited
from fanfold.tasks.python.steps import attempt_options
from fanfold.values import File

T = TypeVar("T")
Attachment = os.PathLike[str] | bytes


class LlmOptions(TypedDict, total=False):
    """Those of the `llm` task, and those of a step."""

    system: str | None
    messages: Sequence[Mapping[str, Any]]
    attach: Attachment | Sequence[Attachment] | None
    model: str | None
    url: str | None
    api_key: str | None
    temperature: float | None
    top_p: float | None
    max_tokens: int | None
    seed: int | None
    stop: str | Sequence[str] | None
    frequency_penalty: float | None
    presence_penalty: float | None
    extra: Mapping[str, Any]
    mode: Literal["direct", "batch"]
    price: Mapping[str, float] | None
    budget: str | float | None
    retry: int | None
    rate: str | float | None
    timeout: str | float | None
    quota: str | None
    cache: bool | str | float | None


_OF_STEP = ("retry", "rate", "timeout", "quota", "cache")


@overload
def llm(prompt: Any = None, *, schema: type[T], **options: Unpack[LlmOptions]) -> T: ...
@overload
def llm(prompt: Any = None, *, schema: Mapping[str, Any], **options: Unpack[LlmOptions]) -> Any: ...
@overload
def llm(prompt: Any = None, *, json: Literal[True], **options: Unpack[LlmOptions]) -> Any: ...
@overload
def llm(prompt: Any = None, **options: Unpack[LlmOptions]) -> str: ...
def llm(prompt: Any = None, *, schema: Any = None, json: bool = False, **options: Unpack[LlmOptions]) -> Any:
    """Ask a language model, as a recorded step. Gives the text, or with `schema` an instance of that class.

    The options are those of the `llm` task, such as `model` and `system`, and `retry`, `rate`, `timeout`, `quota` and
    `cache`. In an async function, await `llm_async`.
    """
    question = _question(prompt, schema, json, options)
    if recorder := Recorder.current():
        recorder.refuse_blocking("fanfold.llm", "Write: await fanfold.llm_async(...)")
        if reply := recorder.answer(recorder.request(ask, question)):
            return _answer(question, recorder.output(reply))
    return _answer(question, Context().run(_ask_alone, question))


@overload
async def llm_async(prompt: Any = None, *, schema: type[T], **options: Unpack[LlmOptions]) -> T: ...
@overload
async def llm_async(prompt: Any = None, *, schema: Mapping[str, Any], **options: Unpack[LlmOptions]) -> Any: ...
@overload
async def llm_async(prompt: Any = None, *, json: Literal[True], **options: Unpack[LlmOptions]) -> Any: ...
@overload
async def llm_async(prompt: Any = None, **options: Unpack[LlmOptions]) -> str: ...
@must_be_awaited
async def llm_async(
    prompt: Any = None, *, schema: Any = None, json: bool = False, **options: Unpack[LlmOptions]
) -> Any:
    """`llm` for an async function."""
    question = _question(prompt, schema, json, options)
    if (recorder := Recorder.current()) and (reply := await recorder.answer_async(recorder.request(ask, question))):
        return _answer(question, recorder.output(reply))
    return _answer(question, await asyncio.to_thread(Context().run, _ask_alone, question))


def _question(prompt: Any, schema: Any, json: bool, given: Mapping[str, Any]) -> Question:
    for name in given.keys() - (known := LlmOptions.__annotations__).keys():
        raise UsageError(f"llm has no option {name!r}. {suggest(name, [*known, 'schema', 'json'], 'options')}")
    if isinstance(prompt, float) and prompt != prompt:
        raise DataError("the prompt is NaN, as an empty cell of a frame is. Leave such rows out, or fill them.")
    options = {name: value for name, value in {"prompt": prompt, **given}.items() if value is not None}
    of_task = ("rate",) if units.is_token_rate(options.get("rate")) else ()
    of_step = {name: options.pop(name) for name in _OF_STEP if name in options and name not in of_task}
    if (attach := options.get("attach")) is not None:
        options["attach"] = list(map(_attachment, attach if isinstance(attach, (list, tuple)) else [attach]))
    is_class = schema is not None and not isinstance(schema, Mapping)
    if schema is not None:
        options["schema"] = _schema_of(schema) if is_class else schema
    if json:
        options["json"] = True
    return Question(Declaration("llm", **attempt_options(of_step)), plain(options), schema if is_class else None)


def _attachment(given: Any) -> File | bytes:
    if isinstance(given, (File, bytes)):
        return given
    if not isinstance(given, os.PathLike):  # text from data is never taken for a path
        raise DataError("`attach` takes paths and bytes, not text. For the file of that name, write Path(name).")
    try:
        return File.at(given)
    except OSError as error:
        raise DataError(f"the attachment {os.fspath(given)!r} cannot be read: {error.strerror}.") from None


def _schema_of(kind: Any) -> dict[str, Any]:
    try:
        schema = kind.model_json_schema() if hasattr(kind, "model_json_schema") else msgspec.json.schema(kind)
    except TypeError as error:
        raise UsageError(f"schema takes a dataclass, a pydantic model or a JSON Schema: {error}") from None
    if reference := schema.pop("$ref", None):  # providers want an object at the top
        name = reference.rpartition("/")[2]
        schema |= schema["$defs"][name]
        if repr(reference) not in repr(schema):
            del schema["$defs"][name]
    return {name: value for name, value in schema.items() if name != "$defs" or value}


def _answer(question: Question, output: dict[str, Any]) -> Any:
    if not question.options.keys() & {"schema", "json"}:
        return output["text"]
    return restore(output["json"]) if (restore := restorer(question.kind)) else output["json"]


def _ask_alone(question: Question) -> Any:
    """Outside a run, in one that is not kept. Only a cache needs the real home."""
    raised: list[Failure] = []

    def work(_: None) -> Any:
        recorder = Recorder.current()
        assert recorder
        try:
            return recorder.output(recorder.answer(recorder.request(ask, question)))
        except Failure as failure:
            raised.append(failure)

    with nullcontext() if question.declaration.cache else tempfile.TemporaryDirectory() as home:
        run = each([None], work, home=home, progress=False, fresh=True)
        [output] = run.values()
        prune([run], home=home)
    if raised:
        raise raised[0]
    return output
