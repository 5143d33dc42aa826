"""From the body of a chat completion to a step's output. Only an answer that the model has finished is a success."""

import re
from typing import Any

import msgspec

from fanfold.errors import Failure
from fanfold.json_parser import parse_json
from fanfold.tasks.base import Context
from fanfold.tasks.limits import excerpt
from fanfold.tasks.llm.question import Question
from fanfold.tasks.llm.usage import Usage

# Of `finish_reason`. Any other is a failure: `error`, `abort`, `model_length` and whatever a server invents next.
_FINISHED = {"", "stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence", "tool_use"}
_FILTERED = ("content_filter", "refusal", "safety", "recitation", "prohibited_content")
_AT_LIMIT = ("length", "max_tokens")
_THINKING = re.compile(r"\s*<(think|thinking|thought)>(.*?)(?:</\1>\s*|\Z)", re.DOTALL)
_FENCED = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL)
_JSON_START = re.compile(r'\s*[\[{"\dtfn-]')


class _Part(msgspec.Struct):
    type: str = "text"
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[dict[str, Any]] | None = None


class _Choice(msgspec.Struct):
    message: _Message = msgspec.field(default_factory=_Message)
    finish_reason: str | None = None
    logprobs: Any = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]


def read_answer(body: Any, usage: Usage, question: Question, context: Context) -> dict[str, Any]:
    try:
        choice = msgspec.convert(body, _Completion).choices[0]
    except (msgspec.ValidationError, IndexError):
        raise Failure(f"the server's reply is no chat completion: {excerpt(body)}", kind="reply") from None
    message, reason = choice.message, (choice.finish_reason or "").lower()
    text = _text(message)
    output: dict[str, Any] = {"text": text or "", "json": None, "usage": usage.output()}
    if message.tool_calls:
        output["tool_calls"] = message.tool_calls
    if choice.logprobs:
        output["logprobs"] = choice.logprobs
    needs_json = question.options.json or question.schema is not None
    if message.refusal or reason.startswith(_FILTERED):
        why = excerpt(message.refusal or "the server's content filter stopped it")
        raise Failure(f"the model did not answer: {why}", kind="refusal", retryable=False, output=output)
    if reason in _AT_LIMIT:
        _check_cut(output, usage, question, needs_json, context)
    elif reason not in _FINISHED:
        why = f"the model stopped before the end of its answer (finish_reason {excerpt(reason)!r})."
        raise Failure(why, kind="unfinished", output=output)
    if message.tool_calls:
        return output
    if text is None:
        raise Failure("the reply holds no answer.", kind="empty", output=output)
    try:
        output["json"] = _json(text)
    except (ValueError, RecursionError):
        if needs_json:
            raise Failure(f"the reply is not JSON: {excerpt(text)}", kind="json", output=output) from None
    if question.schema and (miss := question.schema.miss(output["json"])):
        raise Failure(f"the reply misses the schema {miss}", kind="schema", output=output)
    return output


def _text(message: _Message) -> str | None:
    """Without the model's thinking. None if there is nothing else."""
    text = message.content
    if isinstance(text, list):
        texts = [part.text for part in text if part.type == "text"]
        text = "".join(texts) if texts else None
    if text and (thinking := _THINKING.match(text)):
        return text[thinking.end() :] or None
    if text and not _JSON_START.match(text):  # a server's template may open the tag itself, in the prompt
        return text.partition("\n</think>\n")[2].lstrip() or text
    return text


def _json(text: str) -> Any:
    text = fenced[1] if (fenced := _FENCED.fullmatch(text)) else text
    if not _JSON_START.match(text):  # such as NaN, which the parser would take
        raise ValueError
    return parse_json(text)


def _check_cut(output: dict[str, Any], usage: Usage, question: Question, needs_json: bool, context: Context) -> None:
    """Plain text that ends at the step's own `max_tokens` is what the step asked for."""
    message = f"the reply was cut off after {usage.output_tokens} tokens. Raise `max_tokens`, or ask for less."
    as_asked = question.max_tokens is not None and usage.output_tokens >= question.max_tokens * 0.9
    if needs_json or not as_asked or not output["text"] or "tool_calls" in output:
        raise Failure(message, kind="cut", output=output)
    output["truncated"] = True
    context.log(message, "warning")
