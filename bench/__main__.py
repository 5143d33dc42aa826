"""Time Fanfold beside its baselines: whole commands, default durability, a new home each time, results checked."""

import argparse
import importlib
import json
import pkgutil
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from types import ModuleType

from bench import cases, machine
from bench.harness import SCRATCH, Bench
from bench.jobs import BenchError


def main() -> int:
    groups = {
        found.name: importlib.import_module(f"{cases.__name__}.{found.name}")
        for found in pkgutil.iter_modules(cases.__path__)
    }
    options = parse(groups)
    repeats = options.repeats or (1 if options.quick else 3)
    hardware = machine.describe()
    print(f"{hardware}\nWhole commands, best of {repeats}.")
    figures, broken = [], False
    SCRATCH.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=SCRATCH) as folder:
        bench = Bench(Path(folder), options.quick, repeats)
        for name in options.groups or [name for name, group in groups.items() if getattr(group, "DEFAULT", True)]:
            try:
                own = {option: getattr(options, option) for option in getattr(groups[name], "OPTIONS", ())}
                for figure in groups[name].measure(bench, **own):
                    print(f"\n[{name}] {figure}", flush=True)
                    targets = [asdict(target) | {"met": target.met} for target in figure.targets]
                    figures.append({"group": name, **asdict(figure), "targets": targets})
            except BenchError as error:
                print(f"\n[{name}] FAILED. {error}", file=sys.stderr)
                broken = True
    if options.json:
        report = {"hardware": hardware, "quick": options.quick, "repeats": repeats, "figures": figures}
        options.json.write_text(json.dumps(report, indent=2) + "\n")
    return int(broken)


def parse(groups: dict[str, ModuleType]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="groups:\n"
        + "\n".join(f"  {name:<12}{group.__doc__.splitlines()[0]}" for name, group in groups.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP")
    parser.add_argument("--quick", action="store_true", help="fewer items and one repeat: a smoke test")
    parser.add_argument("--repeats", type=int, metavar="N", help="keep the best of N timings (default: 3)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the figures, for `python -m bench.chart`")
    parser.add_argument("--cells", nargs="+", metavar="NAME", help="of `matrix`: only these, as in 'source-*'")
    parser.add_argument("--items", nargs="+", type=int, metavar="N", help="of `matrix`: these sizes")
    parser.add_argument(
        "--beside", type=Path, metavar="VENV", help="of `matrix`: another Fanfold in place of the floor"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.groups if name not in groups]:
        parser.error(f"no group {unknown[0]!r}. Groups: {', '.join(groups)}.")
    return options


if __name__ == "__main__":
    sys.exit(main())
