"""Prompts with a schema against bare AsyncOpenAI, under a limit of tokens, and suspended in batches."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from bench.figures import Figure, Target
from bench.harness import Bench
from bench.jobs import HERE, Check, Job, expect, fanfold, script

AT_ONCE = 500
TOKENS_PER_SECOND = 30_000
SCHEMA = json.dumps(
    {
        "type": "object",
        "properties": {"echo": {"type": "string"}, "long": {"type": "boolean"}},
        "required": ["echo", "long"],
        "additionalProperties": False,
    }
)


def measure(bench: Bench) -> Iterator[Figure]:
    yield processor_time(bench, bench.size(20_000, quick=2_000))
    yield token_limit(bench, bench.size(6_000, quick=1_500))
    yield suspended(bench, bench.size(100_000, quick=10_000))


def processor_time(bench: Bench, count: int) -> Figure:
    with provider() as server:
        arguments = [bench.items(count), f"{server}/v1", str(AT_ONCE), SCHEMA]
        bare = script("bare AsyncOpenAI", "llm_openai.py", *arguments, items=count, check=answered(count))
        jobs = [asking(bench, count, server, "-j", str(AT_ONCE)), bare]
        rounds = [[bench.time(job).processor_seconds for job in jobs] for _ in range(bench.repeats)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    target = Target(100 * ours / theirs, f"% of {bare.name}", 50, at_most=True)
    title = f"Processor time of {count:,} prompts with a schema, {AT_ONCE} at once"
    return Figure(title, "s", {"Fanfold": ours, bare.name: theirs}, [target])


def token_limit(bench: Bench, count: int) -> Figure:
    with provider(TOKENS_PER_SECOND) as server:
        bench.time(asking(bench, count, server, "-j", "100", "--rate", f"{TOKENS_PER_SECOND * 60} tokens/m"))
        with build_opener(ProxyHandler({})).open(f"{server}/meter") as reply:
            meter = json.load(reply)
    used = meter["tokens"] / (meter["last"] - meter["first"])
    targets = [
        Target(100 * used / TOKENS_PER_SECOND, "% of the limit", 95),
        Target(100 * meter["refused"] / (meter["refused"] + meter["answered"]), "% refused", 1, at_most=True),
    ]
    values = {"Fanfold": used, "the limit": TOKENS_PER_SECOND}
    return Figure(f"{count:,} prompts under a limit of tokens", "tokens/s", values, targets)


def suspended(bench: Bench, count: int) -> Figure:
    with provider(suspended=count) as server:
        peak = bench.time(asking(bench, count, server, "--mode", "batch")).peak_mb
    title = f"{count:,} items suspended in batches, and collected"
    return Figure(title, "MB", {"Fanfold": peak}, [Target(peak, "MB", 150, at_most=True)])


def asking(bench: Bench, count: int, server: str, *options: str) -> Job:
    step = ["--llm", "{{ item.name }}", "--model", "gpt-4o-mini", "--schema", SCHEMA, "-o", "out.jsonl", *options]
    env = {"FANFOLD_LLM_URL": f"{server}/v1"}
    return fanfold("each", bench.items(count), *step, items=count, check=answered(count), env=env)


def answered(count: int) -> Check:
    def check(folder: Path) -> None:
        with (folder / "out.jsonl").open() as rows:
            found = [json.loads(row)["result"]["json"]["echo"] for row in rows]
        expect("answers", found, [f"item{number}" for number in range(count)])

    return check


@contextmanager
def provider(tokens_per_second: float = 0, suspended: int = 0) -> Iterator[str]:
    command = [sys.executable, HERE / "llm_server.py", str(tokens_per_second), str(suspended)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
