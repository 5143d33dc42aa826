"""A run as a table in a notebook. It brings no style, so that it looks like the notebook's other tables."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from markupsafe import escape

from fanfold.api.display import Display
from fanfold.api.status import Counts
from fanfold.api.view import RunView
from fanfold.values import Row, loaded

ROWS = 10
CAUSES = 5
FIELDS = 8  # of an item, and of a result


def notebook_html(run: RunView) -> str:
    status = run.status()
    parts = [f"<p><b>{escape(status['workflow'])}</b>: {status['state']} (run <code>{run.id}</code>)</p>"]
    fanouts = status["fanouts"]
    causes = [(fanout["step"], cause) for fanout in fanouts for cause in fanout["causes"]][:CAUSES]
    if fanouts:
        parts.append(_table({k: v for k, v in fanout.items() if k in ("step", *Counts._fields)} for fanout in fanouts))
    if causes:
        shown = ({name: cause[name] for name in ("cause", "count", "step", "message")} for _, cause in causes)
        parts.append(_table(shown, [Display(_item(run, step, cause["index"])) for step, cause in causes]))
    elif status["error"]:
        parts.append(f"<pre>{escape(Display().text(status['error']))}</pre>")
    if fanouts and (total := fanouts[-1]["total"]):
        parts.append(_rows(list(islice(run.results(), ROWS))))
        if total > ROWS:
            parts.append(f"<p>The first {ROWS} of {total:,} items. For all: <code>run.results()</code></p>")
    return f"<div>{''.join(parts)}</div>"


def _rows(rows: list[Row]) -> str:
    items = _columns([row.item for row in rows], "item", taken=("index", "state", "error"))
    results = _columns([row.result for row in rows], "result", taken=("index", "state", "error", *items[0]))
    records = (
        {"index": row.index, **item, **result, "state": row.state, "error": row.error}
        for row, item, result in zip(rows, items, results, strict=True)
    )
    return _table(records, [Display(row.item) for row in rows])


def _item(run: RunView, step: str, index: int) -> Any:
    with run.reader() as reader:
        fanout = reader.fanout_at(step)
        return fanout and loaded(next(reader.rows(fanout, index, index + 1))[0].item)


def _columns(values: list[Any], name: str, taken: tuple[str, ...]) -> list[dict[str, Any]]:
    """A column for each field if they are records, and else one."""
    if not any(values) or not all(isinstance(value, dict | None) for value in values):
        return [{name: value} for value in values]
    keys = list(dict.fromkeys(key for value in values for key in value or ()))[:FIELDS]
    return [{f"{name}.{key}" if key in taken else str(key): (value or {}).get(key) for key in keys} for value in values]


def _table(records: Iterable[dict[str, Any]], displays: list[Display] | None = None) -> str:
    """`displays` mask the rows, one each."""
    rows = list(records)
    head = "".join(f"<th>{escape(name)}</th>" for name in rows[0])
    body = (
        "".join(f"<td>{escape(display.line(cell, 100, column))}</td>" for column, cell in row.items())
        for row, display in zip(rows, displays or [Display()] * len(rows), strict=True)
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(f'<tr>{row}</tr>' for row in body)}</tbody></table>"
