"""The `llm` task: one chat completion from any server that speaks OpenAI's API."""

from fanfold.tasks.base import TaskType
from fanfold.tasks.llm.chat import check, perform
from fanfold.tasks.llm.client import Unavailable
from fanfold.tasks.llm.options import LlmOptions, Price

__all__ = ["TASK", "LlmOptions", "Price", "Unavailable", "perform"]

TASK = TaskType(
    options=LlmOptions,
    perform=perform,
    short="prompt",
    destinations={"prompt": "prompt", "system": "prompt", "model": "text", "url": "url", "api_key": "header"},
    check=check,
)
