"""What the JSON API takes and gives. Replies are only described here, for OpenAPI."""

from typing import Any, Literal, TypeVar

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from fanfold.errors import UsageError, suggest

State = Literal["running", "interrupted", "success", "warning", "failed", "cancelled"]


class Running(BaseModel):
    concurrency: int | None = Field(default=None, ge=1, description="Items at once.")
    rate: str | float | None = Field(default=None, description="Item starts, as in 50/s.")
    budget: str | int | float | None = Field(default=None, description="Tokens or cost, as `--budget` takes it.")


class Start(Running):
    inputs: dict[str, Any] = {}
    labels: dict[str, str] = {}
    sample: int | None = Field(default=None, ge=1, description="Run only so many items.")


class Resume(Running):
    update: bool = Field(default=False, description="Give unfinished items today's workflow file.")


class Retry(Running):
    cause: int | None = Field(default=None, ge=1, description="Only the items that failed with this cause.")
    where: str | None = Field(default=None, description="Instead the items that meet this condition, from their start.")
    step: str | None = Field(default=None, description="The fan-out that `where` is about. Default: the last.")
    downstream: bool = Field(default=False, description="Also the stale effects.")
    keep_stale: bool = Field(default=False, description="Keep the results of the stale effects.")


class Continue(BaseModel):
    pause: str | None = Field(default=None, description="Its id or step, if several are paused.")
    inputs: dict[str, Any] = {}
    all: bool = Field(default=False, description="Answer all that are paused, or all that `pause` names.")
    reject: bool = Field(default=False, description="Fail the step instead.")


class Pause(BaseModel):
    id: str
    step: str
    message: str
    inputs: dict[str, Any]
    since: float
    until: float | None
    refusal: str | None = Field(description="Why its last answer did not count.")


class Pauses(BaseModel):
    pauses: list[Pause]
    next: int | None = Field(default=None, description="The `start` of the next page.")


class Cause(BaseModel):
    cause: int
    count: int
    message: str


class FanOut(BaseModel):
    step: str
    total: int
    success: int
    failed: int
    skipped: int
    cancelled: int
    pending: int
    causes: list[Cause]


class Status(BaseModel):
    run: str
    workflow: str
    state: State
    outputs: Any = None
    fanouts: list[FanOut]
    error: str | None
    labels: dict[str, str]
    started: float
    ended: float | None


class Runs(BaseModel):
    runs: list[Status]
    next: int | None = Field(description="The `start` of the next page.")


class Item(BaseModel):
    index: int
    item: Any
    state: Literal["success", "failed", "skipped", "cancelled", "pending"]
    result: Any
    error: str | None


class Items(BaseModel):
    items: list[Item]
    total: int
    next: int | None = Field(description="The `start` of the next page.")


class LogLine(BaseModel):
    id: int
    time: float
    level: str
    address: str
    item: int | None
    text: str


class Logs(BaseModel):
    logs: list[LogLine]
    after: int


class Trigger(BaseModel):
    id: str
    on: str
    disabled: bool
    next: float | None = Field(description="When a schedule fires next, in seconds since the epoch.")


class Workflow(BaseModel):
    name: str
    workflow: str
    format: str
    file: str
    triggers: list[Trigger]
    notices: list[str]


class Workflows(BaseModel):
    workflows: list[Workflow]
    problems: dict[str, str]


class Refusal(BaseModel):
    error: str


REFUSALS: dict[int | str, dict[str, Any]] = {"default": {"model": Refusal, "description": "Why it was refused."}}

Shape = TypeVar("Shape", bound=BaseModel)


def json_content(shape: type[BaseModel]) -> dict[str, Any]:
    return {"application/json": {"schema": shape.model_json_schema()}}


def starting(shape: type[Running]) -> dict[str, Any]:
    """Describes a call that sets a run going. It reads its own body, since FastAPI would refuse that of `curl -d`."""
    content = json_content(shape)
    if shape is Start:
        content["multipart/form-data"] = {"schema": {"type": "object", "additionalProperties": {"type": "string"}}}
    return {"status_code": 202, "response_model": Status, "openapi_extra": {"requestBody": {"content": content}}}


def checked(shape: type[Shape], body: Any) -> Shape:
    for key in body.keys() - shape.model_fields.keys() if isinstance(body, dict) else ():
        inputs = " A workflow's inputs go under 'inputs'." if shape is Start else ""
        raise UsageError(f"unknown key {key!r}.{inputs} {suggest(key, shape.model_fields, 'keys')}")
    try:
        return shape.model_validate({} if body is None else body)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
