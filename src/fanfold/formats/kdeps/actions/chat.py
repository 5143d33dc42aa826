"""`chat`."""

from contextlib import nullcontext
from functools import partial
from typing import Any

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats.fields import Fields, boolean
from fanfold.formats.inputs import as_float
from fanfold.formats.kdeps.actions.base import CompileContext, Kind
from fanfold.formats.kdeps.language.operators import to_text
from fanfold.plan import Expr, Task
from fanfold.tasks import Context, llm
from fanfold.tasks.llm.providers import URL_VARIABLE
from fanfold.templates import Destination
from fanfold.values import Scope, type_name

DEFAULT_MODEL = "llama3.2:1b"


def _lower(fields: Fields, place: CompileContext) -> Task:
    language, at = place.language, fields.position("scenario")
    scenario = [Fields(each, at, "an entry of 'scenario'").only(("role", "prompt")) for each in fields.list("scenario")]
    before = [each for each in scenario if each.get("role") == "system"]
    messages = [_message(each, place) for each in (*before, fields, *(each for each in scenario if each not in before))]
    model = language.value(fields, "model", Destination.TEXT, DEFAULT_MODEL)
    keys = list(map(str, fields.list("jsonResponseKeys")))
    options = {
        "temperature": language.setting(fields, "temperature", as_float),
        "top_p": language.setting(fields, "topP", as_float),
        "max_tokens": language.setting(fields, "maxTokens", units.count),
        "json": language.setting(fields, "jsonResponse", boolean, False),
    }
    wanted = f"Reply with one JSON object{f', with the keys {to_text(keys)}' if keys else ''}."

    def request(scope: Scope) -> tuple[llm.LlmOptions, Any]:
        given = {name: read(scope) for name, read in options.items()}
        asked = llm.LlmOptions(
            model=to_text(model(scope)),
            system=wanted if given["json"] else None,
            messages=[message(scope) for message in messages],
            **given,
        )
        return asked, scope["item"] if place.has_items else None

    return Task(request, partial(_perform, keys), variables=(URL_VARIABLE,))


def _message(fields: Fields, place: CompileContext) -> Expr:
    prompt = place.language.template(fields.need("prompt"), fields.position("prompt"), Destination.VALUE)
    role = place.language.value(fields, "role", Destination.TEXT, "user")
    return lambda scope: {"role": role(scope), "content": to_text(prompt(scope))}


async def _perform(keys: list[str], request: tuple[llm.LlmOptions, Any], context: Context) -> dict[str, Any]:
    options, item = request
    reply = await _ask(options, context)
    output: dict[str, Any] = {"message": {"role": "assistant", "content": reply["text"]}}
    if options.json:
        if not isinstance(parsed := reply["json"], dict):
            raise Failure(f"the reply is {type_name(parsed)}, not a JSON object.", kind="json")
        output = {key: parsed[key] for key in keys if key in parsed} if keys else parsed
    return {"success": True, **output, **(item if isinstance(item, dict) else {})}


async def _ask(options: llm.LlmOptions, context: Context) -> dict[str, Any]:
    try:
        return await llm.perform(options, context)
    except Failure as failure:
        failure.output = None
        raise
    except llm.Unavailable as halt:
        # A client is waiting, and `onError` may have a fallback, so the run goes on. The advice is given once.
        told: set[str] = await context.shared(__name__, lambda: nullcontext(set()))
        message = "the LLM server gave no answer, as for an earlier item." if str(halt) in told else str(halt)
        told.add(str(halt))
        raise Failure(message, kind="unavailable") from None


KIND = Kind(
    ("prompt", "model", "role", "scenario", "temperature", "maxTokens", "topP", "jsonResponse", "jsonResponseKeys"),
    _lower,
    timeout_seconds=60,
)
