"""Reads the fenced examples of a page, and makes one bash script of them, to be run from top to bottom.

| block | meaning |
| `sh` | commands. `# exits with N` gives a status other than 0; after `&`, `# listens on port N` is waited for |
| `console` | the same after `$ `, each followed by lines that it prints, in that order. `...` is any text |
| any whose first line is `# NAME.EXT` | a file, which something else on the page must use |
| `python`, without a name | a script |
| `toml` | the entry points of a package, which is then installed |
| `text` | a drawing. It is the only kind that is not run, so it may hold no command |
"""

import re
import shlex
import textwrap
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_FENCE = re.compile(r"(?ms)^ *(```+|~~~+)([^\n]*)\n(.*?)^ *\1$")
_FILE = re.compile(r"# (\S+\.\w+)\n")
_VARYING = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}|(?<=after )[\d.]+s")  # a run's id, and its time


@dataclass(frozen=True)
class Command:
    line: int  # of its block
    script: str
    prints: tuple[str, ...] = ()

    def missing_from(self, output: str) -> list[str]:
        printed = iter(output.splitlines())
        patterns = {line: ".*".join(map(re.escape, _VARYING.sub("...", line).split("..."))) for line in self.prints}
        return [line for line in self.prints if not any(re.fullmatch(patterns[line], each) for each in printed)]


def commands(page: str) -> Iterator[Command]:
    """Raises ValueError for a block that nothing would run."""
    blocks = [(page.count("\n", 0, m.start()) + 1, m[2], textwrap.dedent(m[3])) for m in _FENCE.finditer(page)]
    for line, kind, text in blocks:
        if kind == "sh":
            if not _is_run_by_ci(text):
                yield Command(line, _checked(text))
        elif kind == "console" and text.startswith("$ "):
            for script, shown in re.findall(r"(?m)^\$ ((?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", text):
                yield Command(line, _checked(script), tuple(shown.splitlines()))
        elif named := _FILE.match(text):
            others = "".join(other for _, _, other in blocks if not other.startswith(named[0]))
            if not re.search(rf"\b{re.escape(Path(named[1]).stem)}\b", re.sub(r".*fanfold check.*", "", others)):
                raise ValueError(f"line {line}: no example runs {named[1]}")
            yield Command(line, _writing(named[1], text))
        elif kind == "python":
            yield Command(line, _writing("example.py", text) + "python example.py\n")
        elif kind == "toml":
            yield Command(line, _installing(tomllib.loads(text)["project"]["entry-points"]))
        elif kind != "text" or re.search(r"\b(fanfold|curl|python|make) ", text):
            raise ValueError(f"line {line}: nothing runs this {kind!r} block; see {Path(__file__).name}")


def _is_run_by_ci(text: str) -> bool:
    """`make test` cannot be run by a test."""
    steps = (ROOT / ".ci/run").read_text().splitlines()
    return all(line.partition("#")[0].strip() in steps for line in text.splitlines())


def _checked(script: str) -> str:
    script = re.sub(r"(?m) +# exits with (\d+)\b.*$", r" && status=0 || status=$?; test $status = \1", script)
    waiting = r"& until (: </dev/tcp/127.0.0.1/\1) 2>/dev/null; do kill -0 $!; sleep 0.1; done"
    return re.sub(r"(?m)& +# listens on port (\d+)\b.*$", waiting, script)


def _writing(name: str, text: str) -> str:
    return f"mkdir -p {Path(name).parent}; printf %s {shlex.quote(text)} > {name}\n"


def _installing(groups: dict[str, dict[str, str]]) -> str:
    """Leaves what pip would, but in the current folder."""
    points = "".join(f"[{group}]\n{name} = {at}\n" for group, named in groups.items() for name, at in named.items())
    return (
        _writing("example-1.dist-info/METADATA", "Name: example\nVersion: 1\n")
        + _writing("example-1.dist-info/entry_points.txt", points)
        + "export PYTHONPATH=$PWD\n"
    )
