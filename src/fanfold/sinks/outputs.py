"""What a table and a terminal show of a task's output. Its type is declared by the plan, never told from its keys.

A retry may follow an edit of the last step, so a row can be of another shape. That one is shown whole.
"""

from typing import Any

from fanfold.values import OutputType, to_json, to_text

# Columns that Fanfold names are tuples, so that no field of the data can be mistaken for one.
_SHOWN_OTHERWISE = ("status", "headers", "text", "json")


def reply_columns(reply: dict[Any, Any]) -> dict[Any, Any]:
    """Its status, the fields of its JSON object or else its text, and what else it has, such as a file."""
    try:
        status, body, text = reply["status"], reply["json"], reply["text"]
    except KeyError:
        return reply
    columns = {("status",): status, **(body if isinstance(body, dict) else {("text",): text})}
    if len(reply) > len(_SHOWN_OTHERWISE):
        columns |= {(key,): value for key, value in reply.items() if key not in _SHOWN_OTHERWISE}
    return columns


def command_columns(output: dict[Any, Any]) -> dict[Any, Any]:
    """As $(...) does in a shell, without the last line breaks."""
    return {key: value.rstrip("\r\n") if isinstance(value, str) else value for key, value in output.items()}


def printed(result: Any, result_type: OutputType) -> bytes:
    """For standard output. What is not text goes there byte for byte."""
    if isinstance(result, dict):
        if result_type == "command" and "stdout" in result:
            return result.get("stdout_bytes") or to_text(result["stdout"]).encode()
        if result_type == "reply" and "body_bytes" in result and "\ufffd" in result["text"]:
            return bytes(result["body_bytes"])
        if result_type not in ("reply", "completion") or "text" not in result or "tool_calls" in result:
            return to_json(result) + b"\n"
        result = result["text"]
    return b"" if result is None else to_text(result).removesuffix("\n").encode() + b"\n"
