"""Draw the rates in a file from `python -m bench --json` as an SVG bar chart."""

import argparse
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path

from bench.figures import RATE, number

WIDTH, NAMES_WIDTH, BARS_WIDTH, ROW = 720, 150, 430, 24
# The chart brings its own ground: a page's theme need not be the one that the browser reports.
STYLE = """
svg { --ground: #ffffff; --ink: #1f2328; --ours: #0969da; --theirs: #8c959f; font: 13px system-ui, sans-serif }
@media (prefers-color-scheme: dark) { svg { --ground: #0d1117; --ink: #e6edf3; --ours: #4493f8; --theirs: #6e7681 } }
text { fill: var(--ink, #1f2328) }
.ground { fill: var(--ground, #ffffff) } .ours { fill: var(--ours, #0969da) } .theirs { fill: var(--theirs, #8c959f) }
"""


def rows(figure: dict) -> Iterator[str]:
    """A title, the bars on a scale of their own, and a gap; each drawn on the baseline y = 0."""
    yield f'<text x="16" font-weight="600">{escape(figure["title"])}</text>'
    fastest = max(figure["values"].values())
    for name, value in sorted(figure["values"].items(), key=lambda pair: -pair[1]):
        length = max(1, round(BARS_WIDTH * value / fastest))
        kind = "ours" if name.startswith("Fanfold") else "theirs"
        yield (
            f'<text x="{NAMES_WIDTH - 8}" text-anchor="end">{escape(name)}</text>'
            f'<rect class="{kind}" x="{NAMES_WIDTH}" y="-13" width="{length}" height="17"/>'
            f'<text x="{NAMES_WIDTH + length + 6}">{number(value)} {figure["unit"]}</text>'
        )
    yield ""


def draw(figures: list[dict], caption: str) -> str:
    lines = [row for figure in figures for row in rows(figure)]
    lines.append(f'<text x="16" font-size="11">{escape(caption)}</text>')
    height = ROW * len(lines) + 20
    body = "".join(f'<g transform="translate(0 {ROW * n + 28})">{line}</g>\n' for n, line in enumerate(lines) if line)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">\n'
        f"<title>Items a second; longer is faster</title>\n<style>{STYLE}</style>\n"
        f'<rect class="ground" width="{WIDTH}" height="{height}" rx="6"/>\n{body}</svg>\n'
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("figures", type=Path, metavar="FILE.json")
    parser.add_argument("chart", type=Path, metavar="FILE.svg")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="default: all")
    options = parser.parse_args()
    report = json.loads(options.figures.read_text())
    figures = [figure for figure in report["figures"] if figure["unit"] == RATE]
    figures = [figure for figure in figures if not options.groups or figure["group"] in options.groups]
    if not figures:
        parser.error(f"{options.figures} has no such rates.")
    options.chart.write_text(draw(figures, report["hardware"]), encoding="utf-8")


if __name__ == "__main__":
    main()
