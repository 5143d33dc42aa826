"""Writes Kestra flows for tests. In a type, `~` is short for `io.kestra.plugin.`, and `.` for `~core.`."""

import json
import re
import textwrap
from typing import Any

from support import write

import fanfold

X = "inputs: [{id: x, type: STRING}]"


def save(id: str, text: str, path: str | None = None) -> str:
    body = re.sub(r"type: ~", "type: io.kestra.plugin.", textwrap.dedent(text).removeprefix("\n"))
    body = re.sub(r"type: \.", "type: io.kestra.plugin.core.", body)
    return write(path or f"{id}.yaml", f"id: {id}\nnamespace: shop.ops\n{body}")


def run(text: str, inputs: dict[str, Any] | None = None, **options: Any) -> Any:
    return fanfold.run(save("main", text), inputs, **options)


def logs(ended: Any, *levels: str) -> list[str]:
    return [line.text for line in ended.logs() if line.level in (levels or ("info",))]


def said(text: str, inputs: dict[str, Any] | None = None, **options: Any) -> list[str]:
    """What a flow that must succeed logs."""
    ended = run(text, inputs, **options)
    assert ended.state == "success", ended.error
    return logs(ended)


def task(type: str, **properties: object) -> str:
    return json.dumps({"id": "t", "type": f"io.kestra.plugin.{type}", **properties})


def shown(*tasks: str, value: str = "outputs.t") -> str:
    return f'{X}\ntasks: [{", ".join(tasks)}, {{id: show, type: .log.Log, message: "{{{{ {value} }}}}"}}]'
