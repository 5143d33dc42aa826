"""Results as the records of a database's table, which holds only what succeeded."""

from typing import Any, NamedTuple

from fanfold.sinks.table import spread
from fanfold.values import OutputType, Row


class Record(NamedTuple):
    source: dict[Any, Any]
    result: dict[Any, Any]


def records_of(item: Any, result: Any, *, batched: bool, result_type: OutputType) -> list[Record]:
    if not batched:
        return [Record(item if isinstance(item, dict) else {"item": item}, _fields(result, result_type))]
    rows = spread(Row(0, item, "success", result, None))
    return [
        record
        for _, item, _, result, _ in rows
        for record in records_of(item, result, batched=False, result_type=result_type)
    ]


def _fields(result: Any, result_type: OutputType) -> dict[Any, Any]:
    """A reply's status and a command's exit code say only that it succeeded, and must not land in a user's column."""
    if not isinstance(result, dict):
        return {} if result is None else {"result": result}
    if result_type == "reply" and result.keys() >= {"json", "text"}:
        return body if isinstance(body := result["json"], dict) else {"text": result["text"]} if result["text"] else {}
    return {"stdout": result["stdout"].rstrip("\r\n")} if result_type == "command" and "stdout" in result else result
