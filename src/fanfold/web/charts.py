"""Geometry for the pictures. A chart is 100 by 100, and is stretched to fit its place."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fanfold.web import wording
from fanfold.web.queries.progress import Cell, Progress

THINNEST = 0.6  # percent of a bar, so that one failure in a million still shows


class Chart(NamedTuple):
    paths: dict[str, str]  # by CSS class
    ticks: list[str]  # from the top


def segments(counts: Any) -> Iterator[tuple[str, float, float]]:
    """The state, place and width of each part of a progress bar. `counts` is a fan-out, or one of a status."""
    states = ("success", "skipped", "cancelled", "failed", "pending")
    sizes = [counts[state] if isinstance(counts, Mapping) else getattr(counts, state) for state in states]
    widths = [size and max(THINNEST, 100 * size / sum(sizes)) for size in sizes]
    place = 0.0
    for state, width in zip(states, widths, strict=True):
        if width:
            yield state, round(place, 2), round(share := 100 * width / sum(widths), 2)
            place += share


def shade(cell: Cell) -> str:
    """Scattered failures are pale, so that a bad stretch stands out among them."""
    share = cell.unsuccessful / (cell.stop - cell.start)
    return cell.state if cell.state != "failed" or share >= 0.5 else "some" if share >= 0.1 else "few"


def throughput(progress: Progress) -> Chart | None:
    if len(rates := progress.throughput()) < 2:
        return None
    top, width = _round_up(max(rates)), 100 / len(rates)
    bars = (
        f"M{(at + 0.1) * width:.2f} 100v{-100 * rate / top:.1f}h{0.8 * width:.2f}V100z" for at, rate in enumerate(rates)
    )
    return Chart({"columns": "".join(bars)}, [wording.rate(top), wording.rate(top / 2), "0"])


def latency(progress: Progress) -> Chart | None:
    """A dot for each item of the sample, on a logarithmic scale."""
    if len(progress.points) < 8 or not progress.seconds:
        return None
    low = math.floor(math.log10(max(progress.percentile(0), 1e-6)))
    high = max(low + 1, math.ceil(math.log10(max(progress.percentile(100), 1e-6))))
    paths = {"dots": "", "dots failed": ""}
    for at, seconds, failed in progress.points:
        height = (math.log10(max(seconds, 1e-6)) - low) / (high - low)
        paths["dots failed" if failed else "dots"] += f"M{100 * at / progress.seconds:.1f} {100 - 100 * height:.1f}h0"
    return Chart(paths, [wording.duration(float(f"{10**power:.1g}")) for power in (high, (high + low) / 2, low)])


def _round_up(value: float) -> float:
    unit: float = 10 ** math.floor(math.log10(value))
    return next(unit * step for step in (1, 2, 3, 4, 6, 8, 10, 20) if unit * step >= value)
