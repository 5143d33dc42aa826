"""The `llm` task: one chat completion from any server that speaks OpenAI's API."""

from fanfold.tasks.base import TaskType
from fanfold.tasks.llm.chat import check, perform
from fanfold.tasks.llm.client import Unavailable
from fanfold.tasks.llm.options import TUNING, LlmOptions, Price, unpaid
from fanfold.tasks.llm.providers import URL_VARIABLE, origin
from fanfold.tasks.llm.question import MODEL_VARIABLE

__all__ = ["TASK", "LlmOptions", "Price", "Unavailable", "perform"]

TASK = TaskType(
    options=LlmOptions,
    perform=perform,
    short="prompt",
    destinations={"prompt": "prompt", "system": "prompt", "model": "text", "url": "url", "api_key": "header"},
    tuning=TUNING,
    variables=(URL_VARIABLE, MODEL_VARIABLE),
    local=False,
    origin=origin,
    on_cache_hit=unpaid,
    check=check,
)
