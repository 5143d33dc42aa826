"""One question and its answer."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fanfold.errors import DataError, Failure
from fanfold.tasks.base import Context
from fanfold.tasks.llm import attachments, batch, ollama
from fanfold.tasks.llm.answer import read_answer
from fanfold.tasks.llm.client import Call, Client, connect
from fanfold.tasks.llm.options import LlmOptions, check_limits
from fanfold.tasks.llm.question import Form, Question
from fanfold.tasks.llm.schema import compile_schema
from fanfold.tasks.llm.usage import Usage

_PATH = "/chat/completions"


def check(options: Mapping[str, Any], folder: Path) -> None:
    check_limits(options)
    attachments.attached(options.get("attach"))
    if options.get("schema") is not None:
        compile_schema(options["schema"])


async def perform(options: LlmOptions, context: Context) -> dict[str, Any]:
    try:
        check_limits({"budget": options.budget, "rate": options.rate})
        question = Question(options)
    except ValueError as error:
        raise DataError(str(error), kind="request") from None
    client = await connect(question.server, question.model, context)
    answered = await batch.collect(client, _PATH, options, context)
    body, usage = answered or await _ask(question, client, context)
    await ollama.check_whole(body, usage, question, client, context)
    return read_answer(body, usage, question, context)


async def _ask(question: Question, client: Client, context: Context) -> tuple[Any, Usage]:
    kind = question.schema or question.options.json
    form: Form = client.learned.get(kind) or Form()
    if question.attachments:
        await asyncio.to_thread(question.read_attachments)
    while True:
        call = Call(question.server.url(_PATH), question.body(form), question.input_tokens, question.max_tokens)
        if question.options.mode == "batch":
            await batch.submit(client, _PATH, call, question.options, context)
        try:
            answered = await client.call(call, question.options, context)
        except Failure as failure:
            if not (following := question.next_form(form, failure)):
                raise
            context.log(f"asking in another form, after: {failure}", "debug")
            form = following
        else:
            client.learned[kind] = form
            return answered
