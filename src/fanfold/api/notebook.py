"""A run as a table in a notebook. It brings no style, so that it looks like the notebook's other tables."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from markupsafe import escape

from fanfold.api.previews import line
from fanfold.api.status import Counts
from fanfold.api.view import RunView
from fanfold.values import Row

ROWS = 10
CAUSES = 5
FIELDS = 8  # of an item, and of a result


def notebook_html(run: RunView) -> str:
    status = run.status()
    parts = [f"<p><b>{escape(status['workflow'])}</b>: {status['state']} (run <code>{run.id}</code>)</p>"]
    fanouts = status["fanouts"]
    causes = [cause for fanout in fanouts for cause in fanout["causes"]][:CAUSES]
    if fanouts:
        parts.append(_table({k: v for k, v in fanout.items() if k in ("step", *Counts._fields)} for fanout in fanouts))
    if causes:
        parts.append(_table({name: cause[name] for name in ("cause", "count", "step", "message")} for cause in causes))
    elif status["error"]:
        parts.append(f"<pre>{escape(status['error'])}</pre>")
    if fanouts and (total := fanouts[-1]["total"]):
        parts.append(_rows(list(islice(run.results(), ROWS))))
        if total > ROWS:
            parts.append(f"<p>The first {ROWS} of {total:,} items. For all: <code>run.results()</code></p>")
    return f"<div>{''.join(parts)}</div>"


def _rows(rows: list[Row]) -> str:
    items = _columns([row.item for row in rows], "item", taken=("index", "state", "error"))
    results = _columns([row.result for row in rows], "result", taken=("index", "state", "error", *items[0]))
    return _table(
        {"index": row.index, **item, **result, "state": row.state, "error": row.error}
        for row, item, result in zip(rows, items, results, strict=True)
    )


def _columns(values: list[Any], name: str, taken: tuple[str, ...]) -> list[dict[str, Any]]:
    """A column for each field if they are records, and else one."""
    if not any(values) or not all(isinstance(value, dict | None) for value in values):
        return [{name: value} for value in values]
    keys = list(dict.fromkeys(key for value in values for key in value or ()))[:FIELDS]
    return [{f"{name}.{key}" if key in taken else str(key): (value or {}).get(key) for key in keys} for value in values]


def _table(records: Iterable[dict[str, Any]]) -> str:
    rows = list(records)
    head = "".join(f"<th>{escape(name)}</th>" for name in rows[0])
    body = ("".join(f"<td>{escape(line(cell, 100))}</td>" for cell in row.values()) for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(f'<tr>{row}</tr>' for row in body)}</tbody></table>"
