"""From a step's options to the body of a chat request, in the form that its server accepts."""

import os
import re
from typing import Any, NamedTuple

from fanfold.errors import Failure
from fanfold.tasks.llm import attachments
from fanfold.tasks.llm.options import LlmOptions
from fanfold.tasks.llm.providers import find_server
from fanfold.tasks.llm.schema import compile_schema
from fanfold.tasks.llm.usage import estimate
from fanfold.templates.splice.prompt import as_prompt

MODEL_VARIABLE = "FANFOLD_LLM_MODEL"
DEFAULT_MODEL = "llama3.2"
ATTACHMENT_TOKENS = 1000  # a guess, until the reply says
_SAMPLING = ("temperature", "top_p", "stop", "frequency_penalty", "presence_penalty")
_ABOUT_FORMAT = re.compile(r"response_format|response_schema|json_schema|json_object|\bstrict\b", re.IGNORECASE)


class Form(NamedTuple):
    """How a request is put. A server that refuses one form is asked in the next, at no cost."""

    response_format: int = 0  # its place in `Question.formats`
    other_limit_name: bool = False


class Question:
    """Raises ValueError."""

    def __init__(self, options: LlmOptions) -> None:
        self.options = options
        self.server = find_server(options.url)
        self.model = str(options.extra.get("model") or options.model or os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL)
        self.schema = None if options.schema is None else compile_schema(options.schema)
        self.prompt = as_prompt(options.prompt)
        self.attachments = attachments.attached(options.attach)
        self.parts: list[dict[str, Any]] = []  # the attachments, once they are read
        if not (self.prompt or options.messages or self.attachments):
            raise ValueError("there is nothing to ask: give a `prompt` that is not empty, or `messages`.")
        if options.extra.get("stream") or options.extra.get("n", 1) != 1:
            raise ValueError("a step reads one whole answer, so `extra` cannot have `stream` or `n`.")
        self.earlier = [_content(message) for message in options.messages]
        self.text_bytes = sum(len(text.encode(errors="replace")) for text in self._texts())
        self.formats = self._formats()

    @property
    def max_tokens(self) -> int | None:
        limit = self.options.extra.get("max_completion_tokens") or self.options.extra.get("max_tokens")
        return limit if isinstance(limit, int) else self.options.max_tokens

    @property
    def input_tokens(self) -> int:
        schema = len(self.schema.text) if self.schema else 0
        return estimate(self.text_bytes + schema) + ATTACHMENT_TOKENS * len(self.attachments)

    def read_attachments(self) -> None:
        self.parts = attachments.parts(self.attachments, self.server.provider)

    def body(self, form: Form) -> dict[str, Any]:
        options, provider, response_format = self.options, self.server.provider, self.formats[form.response_format]
        system = "\n\n".join(filter(None, (options.system, self._instruction(response_format))))
        messages: list[dict[str, Any]] = [{"role": "system", "content": system}] if system else []
        messages += options.messages
        if self.parts:
            text = [{"type": "text", "text": self.prompt}] if self.prompt else []
            messages.append({"role": "user", "content": [*text, *self.parts]})
        elif self.prompt:
            messages.append({"role": "user", "content": self.prompt})
        body = {"model": self.model, "messages": messages}
        body |= {name: value for name in _SAMPLING if (value := getattr(options, name)) is not None}
        other_name = "max_tokens" if provider.max_tokens != "max_tokens" else "max_completion_tokens"
        named = {
            other_name if form.other_limit_name else provider.max_tokens: options.max_tokens,
            provider.seed: options.seed,
            "response_format": response_format,
        }
        return body | {name: value for name, value in named.items() if value is not None} | options.extra

    def next_form(self, form: Form, failure: Failure) -> Form | None:
        """If the failure is the server's refusal of this form."""
        if failure.status not in (400, 422) or not isinstance(failure.output, dict):
            return None
        text = failure.output["text"]
        # Only a refusal that names both is about the name: one about the value names only the field that was sent.
        sent_old_name = (self.server.provider.max_tokens == "max_tokens") != form.other_limit_name
        about_name = "max_completion_tokens" in text and ("max_tokens" in text or not sent_old_name)
        if about_name and self.options.max_tokens and not form.other_limit_name:
            return form._replace(other_limit_name=True)
        if _ABOUT_FORMAT.search(text) and form.response_format + 1 < len(self.formats):
            return form._replace(response_format=form.response_format + 1)
        return None

    def _texts(self) -> list[str]:
        return [self.options.system or "", *self.earlier, self.prompt]

    def _formats(self) -> list[dict[str, Any] | None]:
        """From the one that binds the model most to none at all."""
        if not self.schema:
            return [{"type": "json_object"}, None] if self.options.json else [None]
        source, closed = self.schema.source, self.schema.closed
        strict = closed is not None and (closed == source or self.server.provider.enforces_schema)
        wanted = [{"schema": closed, "strict": True}] * strict + [{"schema": source, "strict": False}]
        formats: list[Any] = [{"type": "json_schema", "json_schema": {"name": "reply", **each}} for each in wanted]
        return formats + [{"type": "json_object"}] * (source.get("type") == "object") + [None]

    def _instruction(self, response_format: dict[str, Any] | None) -> str:
        """Some servers ignore `response_format`, and others refuse it unless the prompt mentions JSON."""
        if self.schema:
            strict = response_format and response_format.get("json_schema", {}).get("strict")
            if strict and self.server.provider.enforces_schema:
                return ""
            return f"Reply with nothing but JSON that fits this JSON Schema: {self.schema.text}"
        if self.options.json and not any("json" in text.lower() for text in self._texts()):
            return "Reply with nothing but JSON."
        return ""


def _content(message: dict[str, Any]) -> str:
    """The text of a message, without its images."""
    if isinstance(content := message.get("content"), list):
        return "".join(as_prompt(part.get("text") if isinstance(part, dict) else part) for part in content)
    return as_prompt(content)
