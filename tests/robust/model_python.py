"""The reference model for a function with steps, nested fan-outs, `cache`, `per` and `current().add`.

A random program meets random failures, kills, edits, resumes and retries, as in model.py.
From tests/: python -m robust.model_python TRIALS [FIRST_SEED]
"""

import random
import shutil
import sys
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

from robust.model import go_back_to_kill, main

import fanfold

FIRST_ITEMS, ALL_ITEMS = [0, 1], list(range(6))
model = None  # the one of the trial that is going on


@dataclass
class Call:
    name: str
    reads: list[str]  # earlier calls, whose outputs are its arguments
    kind: str  # plain, caught (its exception), cached (across items), nested (in a fan-out) or adds (items)
    version: int = 0


@dataclass
class Model:
    random: random.Random
    per: bool = False
    calls: list[Call] = field(default_factory=list)
    records: dict = field(default_factory=dict)  # by call and arguments, the version and output; None if it failed
    keys: dict = field(default_factory=dict)
    order: list[int] = field(default_factory=lambda: list(FIRST_ITEMS))  # in which items are added
    results: dict = field(default_factory=dict)  # of the items that have succeeded
    faults: list[str] = field(default_factory=list)
    seen: Counter = field(default_factory=Counter)
    clock: count = field(default_factory=lambda: count(1))
    tried: set = field(default_factory=set)  # since the latest retry
    kill_in: int | None = None
    failure_rate: float = 0.2

    def insert(self, kind=None):
        place = self.random.randint(0, len(self.calls))
        kind = kind or self.random.choice(("plain", "plain", "caught", "cached", "nested"))
        reads = [call.name for call in self.calls[:place] if kind != "cached" and self.random.random() < 0.4]
        self.calls.insert(place, Call(f"c{next(self.clock)}", reads, kind))

    def edit(self):
        call = self.random.choice(self.calls)
        match self.random.choice(("version", "version", "insert", "move")):
            case "version":
                call.version += 1
            case "insert":
                self.insert()
            case "move" if not call.reads:
                self.calls.remove(call)
                self.calls.insert(0, call)

    def fault(self, condition, message):
        if condition:
            self.faults.append(message)

    def check_alive(self):
        """What the process goes on to do after its kill never happened."""
        if self.kill_in is not None and self.kill_in < 0:
            raise fanfold.Failure("killed", retryable=False)

    def perform(self, call, item, effect):
        self.check_alive()
        self.fault(item in self.results, f"{effect} ran in an item that had succeeded")
        before = [other for other in self.order[: self.order.index(item)] if other % 2 == item % 2]
        self.fault(self.per and not self.results.keys() >= set(before), f"{effect} overtook one of {before}")
        key = fanfold.current().idempotency_key
        self.fault(self.keys.setdefault((item, effect), key) != key, f"{effect} has a new key")
        self.fault(list(self.keys.values()).count(key) > 1, f"{effect} has the key of another")
        if last := self.records.get(effect):
            self.seen["ran again"] += last[1] is not None
            settled = last[1] is not None or call.kind == "caught" or (item, effect) in self.tried
            self.fault(settled and last[0] == call.version, f"{effect} ran again for no reason")
        if self.kill_in == 0:
            shutil.copytree("home", "killed")
        if self.kill_in is not None:
            self.kill_in -= 1
        self.check_alive()
        self.tried.add((item, effect))
        output = next(self.clock) if self.random.random() > self.failure_rate else None
        self.records[effect] = call.version, output
        if output is None:
            raise ValueError(call.name)
        for found in _found_by(item) if call.kind == "adds" else ():
            fanfold.current().add(found)
        return output

    async def make(self, call, item, *arguments):
        @fanfold.step(version=call.version, cache=call.kind == "cached", ignore=["model", "item", "call"])
        async def step(effect, model, item, call):
            return model.perform(call, item, effect)

        effect = (call.name, *arguments) if call.kind == "cached" else (call.name, item, *arguments)
        try:
            output = await step(effect, self, item, call)
        except ValueError:
            if call.kind != "caught":
                raise
            output = None
            self.seen["caught"] += 1
        self.check_alive()
        self.fault(self.records.get(effect) != (call.version, output), f"{effect} gave {output}, which is outdated")
        return output


def _found_by(item):
    return [(item + 2) % len(ALL_ITEMS), 2 * item % len(ALL_ITEMS)]


async def inner(work):
    name, item, *arguments = work
    return await model.make(next(call for call in model.calls if call.name == name), item, *arguments)


async def handle(item):
    model.check_alive()
    model.fault(item in model.results, f"item {item} was reopened")
    outputs = {}
    for call in model.calls:
        arguments = [outputs[name] for name in call.reads]
        if call.kind == "nested":
            work = [[call.name, item, *arguments, number] for number in range(2)]
            outputs[call.name] = sum((await fanfold.start(work, inner, concurrency=1)).values())
        else:
            outputs[call.name] = await model.make(call, item, *([item % 2] if call.kind == "cached" else arguments))
    model.results[item] = outputs
    model.order += [found for found in dict.fromkeys(_found_by(item)) if found not in model.order]
    return outputs


def trial(seed, commands=6):
    """In the current folder. Gives the model, with its faults."""
    global model
    model = Model(random.Random(seed), per=seed % 3 > 0)
    for kind in ("adds", *[None] * model.random.randint(1, 4)):
        model.insert(kind)
    shutil.rmtree("home", ignore_errors=True)
    limits = {"per": "item % 2", "per_concurrency": 1} if model.per else {}
    run = _command(
        "each", lambda: fanfold.each(FIRST_ITEMS, handle, concurrency=1, home="home", progress=False, **limits)
    )
    for number in range(commands + 2):  # the last two mend it
        model.failure_rate *= number < commands
        if run.state == "interrupted" and model.random.random() < 0.5:
            _command("resume", lambda: fanfold.resume(run), kills=False)
        elif run.state != "success":
            model.tried.clear()
            if model.random.random() < 0.7:
                model.edit()
            _command("retry", lambda: fanfold.retry(run), kills=number < commands and run.state != "interrupted")
    model.fault(run.state != "success", f"it cannot be mended: {run.error}")
    model.fault(sorted(row.item for row in run.results()) != ALL_ITEMS, "an item was lost")
    model.seen["cache hits"] += run.status()["cache_hits"]
    return model


def _command(name, give, kills=True):
    """After two kills in a row, the run would look for the item to blame."""
    model.kill_in = model.random.randrange(10) if kills and model.random.random() < 0.5 else None
    known = len(model.faults)
    run = give()
    model.seen["kills"] += go_back_to_kill()
    rows = list(run.results())
    items = [row.item for row in rows]
    model.fault(items != model.order[: len(items)], f"its items are {items}, not {model.order}")
    for row in rows:
        model.fault(row.state == "success" and row.result != model.results.get(row.item), f"{row} is wrong")
        model.seen["held back"] += row.state == "pending" and run.state == "failed"
    model.faults[known:] = [f"{name}: {fault}" for fault in model.faults[known:]]
    return run


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:], trial=trial))
