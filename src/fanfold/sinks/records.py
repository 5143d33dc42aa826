"""Results as the records of a database's table, which holds only what succeeded."""

from typing import Any, NamedTuple

from fanfold.sinks.table import is_command, is_reply, spread
from fanfold.values import Row


class Record(NamedTuple):
    source: dict[Any, Any]
    result: dict[Any, Any]


def records_of(index: int, item: Any, result: Any, *, batched: bool) -> list[Record]:
    if not batched:
        return [Record(item if isinstance(item, dict) else {"item": item}, _fields(result))]
    rows = spread(Row(index, item, "success", result, None))
    return [record for _, item, _, result, _ in rows for record in records_of(index, item, result, batched=False)]


def _fields(result: Any) -> dict[Any, Any]:
    """A reply's status and a command's exit code say only that it succeeded, and must not land in a user's column."""
    if not isinstance(result, dict):
        return {} if result is None else {"result": result}
    if is_reply(result):
        return body if isinstance(body := result["json"], dict) else {"text": result["text"]} if result["text"] else {}
    return {"stdout": result["stdout"].rstrip("\r\n")} if is_command(result) else result
