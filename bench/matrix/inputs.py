"""The matrix's inputs. Record n has the id n and a name, whatever else it holds."""

import gzip
from pathlib import Path
from typing import Any

from bench.harness import Bench
from fanfold.sources import Layout, write_batch

EXTRA_FIELDS = {
    "plain": {},
    "wide": {f"column{n}": f"value {n}" for n in range(200)},
    "1mb": {"text": "All work and no play. " * 47_663},
    "unicode": {"text": "Zażółć gęślą jaźń, 東京都, Ελλάδα 🙂 " * 4},
}


def name(shape: str, n: int) -> str:
    return f"élément東京{n}" if shape == "unicode" else f"item{n}"


def source(bench: Bench, suffix: str, shape: str, count: int) -> Path:
    """Written once per run. For some there is no file, and the name only tells the floor what to do."""
    path = bench.folder / f"{shape}-{count}.{suffix}"
    if suffix == "txt":
        return bench.numbers(count)
    if path.exists() or suffix in ("range", "product", "sql"):
        return path
    if suffix == "seeds":
        return source(bench, "jsonl", shape, min(count, 100))
    if suffix == "glob":
        path.mkdir()
        for n in range(count):
            (path / f"{n:09}").touch()
    elif suffix == "parts":
        path.mkdir()
        lines, step = source(bench, "jsonl", shape, count).read_bytes().splitlines(keepends=True), -(-count // 100)
        for start in range(0, count, step):
            (path / f"{start:09}.jsonl").write_bytes(b"".join(lines[start : start + step]))
    elif suffix == "pandas":
        path.symlink_to(source(bench, "jsonl", shape, count))
    elif suffix == "jsonl.gz":
        path.write_bytes(gzip.compress(source(bench, "jsonl", shape, count).read_bytes()))
    else:
        extra: dict[str, Any] = EXTRA_FIELDS[shape]
        columns, types = ["id", "name", *extra], ["BIGINT", *["VARCHAR"] * (1 + len(extra))]
        layout = Layout(suffix, columns, types, delimiter="\t" if suffix == "tsv" else ",")
        write_batch(path.with_suffix(""), ({"id": n, "name": name(shape, n), **extra} for n in range(count)), layout)
    return path
