"""Numbers and times as a page shows them."""

import time
from typing import Any

from fanfold.units import counted, money


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for limit, scale, unit in ((0.000_999_5, 1e6, "µs"), (0.9995, 1e3, "ms"), (59.95, 1, "s")):
        if seconds < limit:
            return f"{max(0, seconds) * scale:.3g} {unit}"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def rate(per_second: float) -> str:
    scale, unit = (1, "s") if per_second >= 1 else (60, "min") if per_second >= 1 / 60 else (3600, "h")
    return f"{number(per_second * scale)}/{unit}"


def percent(part: int, whole: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{100 * part // whole if whole else 100}%"


def spending(usage: dict[str, float]) -> str:
    tokens, cost = counted(round(usage["tokens"]), "token"), usage.get("cost")
    return f"{tokens}, cost {'at least ' * bool(usage.get('unpriced_tokens'))}{money(cost)}" if cost else tokens


def moment(seconds: float, form: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    return time.strftime(form, time.localtime(seconds))


def ago(seconds: float) -> str:
    age = time.time() - seconds
    if age >= 86400:
        return moment(seconds, "%Y-%m-%d %H:%M")
    return "just now" if age < 60 else f"{age // 60:.0f} min ago" if age < 3600 else f"{age // 3600:.0f} h ago"


def ahead(seconds: float) -> str:
    wait = seconds - time.time()
    return f"in {wait // 86400:.0f} days" if wait >= 2 * 86400 else f"in {duration(max(1, round(wait)))}"


def whole_size(*samples: dict[str, Any]) -> str:
    """How many items the sources of these samples have, as far as that is known."""
    known = {sample.get("of_is") for sample in samples}
    prefix = "at least" if "minimum" in known else "about" if "estimate" in known else "all"
    return f"{prefix} {counted(sum(sample['of'] for sample in samples), 'item')}"


def options(given: dict[str, Any]) -> str:
    """A command's options, as they are typed."""
    flags = (
        counted(value, "chosen item")
        if name == "items"
        else f"--{name.replace('_', '-')}" + f" {value}" * (value is not True)
        for name, value in given.items()
    )
    return " ".join(flags)


def took(status: dict[str, float | str | None]) -> str:
    end, start = time.time() if status["state"] == "running" else status["ended"], status["started"]
    return duration(end - start) if isinstance(end, float) and isinstance(start, float) else ""
