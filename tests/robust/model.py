"""A reference model of promises 1 to 3: which effects may run, how often, and with which idempotency key.

A random workflow meets random failures, kills, edits, resumes and retries. Each effect asks the model before it acts.
A kill is a copy of the home that is taken while an effect is in flight, and put back afterwards.
From tests/: python -m robust.model TRIALS [FIRST_SEED]
"""

import json
import os
import random
import shutil
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import fanfold

ITEMS = ["a", "b", "a", "c"]
INNER = [0, 1]
model = None  # the one of the trial that is going on


@dataclass
class Step:
    uid: str
    named: bool
    reads: list[str]
    through_set: bool = False  # it reads them by way of a `set` step
    nested: bool = False  # it is the body of an inner fan-out
    varies: bool = False  # it gives another output each time
    allowed: bool = False
    retry: int = 0
    text: int = 0


@dataclass
class Record:
    """The latest outcome of one effect."""

    ok: bool
    text: int
    seen: list
    output: object
    clock: int
    round: int
    tries: int  # in that round
    since: int  # the round of its first outcome
    first: int  # and the clock then


@dataclass
class Model:
    random: random.Random
    steps: list[Step] = field(default_factory=list)
    judged: str | None = None  # the step that `succeeds_when` reads
    token: int = 0
    notes: int = 0
    records: dict = field(default_factory=dict)  # by step, index and inner item
    keys: dict = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    seen: Counter = field(default_factory=Counter)
    clock: count = field(default_factory=lambda: count(1))
    round: int = 1
    choice: str | None = None  # for stale effects, in this round
    finished: set = field(default_factory=set)  # the items that had succeeded when the command began
    kept_at: dict = field(default_factory=dict)
    rows_lost: set = field(default_factory=set)  # outcomes just before a kill, whose items may have no row yet
    kill_in: int | None = None
    failure_rate: float = 0.3

    def new_step(self, earlier):
        chance, readable = self.random.random, [step.uid for step in earlier if step.named and not step.nested]
        nested = chance() < 0.15
        return Step(
            uid=f"s{next(self.clock)}",
            named=nested or chance() < 0.7,
            reads=[uid for uid in readable if chance() < 0.4],
            through_set=chance() < 0.3,
            nested=nested,
            varies=chance() < 0.5,
            allowed=not nested and chance() < 0.2,
            retry=self.random.choice((0, 0, 1)),
        )

    def workflow(self):
        body = [{"log": f"note {number}"} for number in range(self.notes)]
        for step in self.steps:
            seen = [f"{{{{ steps.{uid} }}}}" for uid in step.reads]
            if step.through_set:
                body.append({"id": f"{step.uid}_set", "set": {"seen": seen, "at": "{{ now() }}"}})
                seen = f"{{{{ steps.{step.uid}_set.seen }}}}"
            place = ["{{ parent.index }}", "{{ item }}"] if step.nested else ["{{ index }}", None]
            written = {
                "python": "robust.model:effect",
                "args": [step.uid, step.text, *place, seen, "{{ vars.api_token }}", "{{ uuid() }}"],
                "retry": {"times": step.retry, "delay": 0},
                "allow_failure": step.allowed,
            }
            written = {"each": INNER, "concurrency": 1, "steps": [written]} if step.nested else written
            body.append(written | ({"id": step.uid} if step.named else {}))
        first = {"id": "first", "each": ITEMS, "concurrency": 1, "tolerate": "100%", "steps": body}
        first["result"] = "{{ item }}{{ index }}"
        if self.judged:
            first["succeeds_when"] = f"steps.{self.judged} is none or steps.{self.judged}.good"
        charge = {"python": "robust.model:later", "args": ["{{ item }}"]}
        second = {"id": "second", "each": "{{ steps.first.results }}", "concurrency": 1, "steps": [charge]}
        report = {"id": "report", "python": "robust.model:later", "args": ["report"]}
        return {"vars": {"api_token": f"token-of-sixteen-{self.token}"}, "steps": [first, second, report]}

    def edit(self):
        step = self.random.choice(self.steps)
        match self.random.choice(("text", "text", "retry", "note", "insert", "token")):
            case "text":
                step.text += 1
            case "retry":
                step.retry = 1 - step.retry
            case "note":
                self.notes += 1
            case "insert":
                place = self.random.randrange(len(self.steps) + 1)
                self.steps.insert(place, self.new_step(self.steps[:place]))
            case "token":
                self.token += 1

    def fault(self, condition, message):
        if condition:
            self.faults.append(message)

    def check_key(self, effect):
        key = fanfold.current().idempotency_key
        self.fault(self.keys.setdefault(effect, key) != key, f"{effect} has a new key")
        self.fault(list(self.keys.values()).count(key) > 1, f"{effect} has the key of another")

    def maybe_kill(self):
        if self.kill_in == 0:
            shutil.copytree("home", "killed")
            self.rows_lost.add(max((each.clock for each in self.records.values() if each is not True), default=0))
        if self.kill_in is not None:
            self.kill_in -= 1
        self.check_alive()

    def check_alive(self):
        """What the process goes on to do after its kill never happened."""
        if self.kill_in is not None and self.kill_in < 0:
            raise fanfold.Failure("killed", retryable=False)

    def output_of(self, uid, index):
        return self.records[uid, index, None].output

    def overtaken(self, step, index, record, *, loosely):
        """Whether a step before it has run again since it ran. Loosely, any attempt and any step counts."""
        since = record.clock if loosely else max(record.clock, self.kept_at.get((step.uid, index), 0))
        earlier = (each.uid for each in self.steps[: self.steps.index(step)] if loosely or each.uid not in step.reads)
        places = ((uid, index, inner) for uid in earlier for inner in (None, *INNER))
        newer = (each for place in places if (each := self.records.get(place)) and each.ok and each.clock > since)
        return any(each.clock > each.first if loosely else each.round > each.since for each in newer)

    def check_may_run(self, step, index, inner, seen):
        effect = (step.uid, index, inner)
        self.fault(index in self.finished, f"{effect} ran in an item that had succeeded")
        if (last := self.records.get(effect)) is None:
            return
        changed = (last.text, last.seen) != (step.text, seen)
        judged = step.uid == self.judged and last.ok and not last.output["good"] and last.round < self.round
        stale = self.choice == "downstream" and self.overtaken(step, index, last, loosely=True)
        if last.ok:
            self.seen["ran again"] += 1
            self.fault(not (changed or judged or stale), f"{effect} had succeeded, and ran again for no reason")
            self.fault(
                step.nested and not (stale or last.clock in self.rows_lost), f"{effect} is an item that had succeeded"
            )
        elif last.round == self.round:
            self.fault(last.tries > step.retry and not changed, f"{effect} was tried more often than `retry` says")
        elif step.allowed and self.moved_on(step, index, last):
            self.fault(not changed, f"{effect} is an allowed failure, and ran again")

    def moved_on(self, step, index, record):
        later = [self.records.get((each.uid, index, None)) for each in self.steps[self.steps.index(step) + 1 :]]
        return any(each and each.clock > record.clock for each in later)

    def check_earlier_steps(self, step, index):
        """Nothing runs on a result that is outdated, or that may be."""
        for earlier in self.steps[: self.steps.index(step)] if step else self.steps:
            if earlier.nested:
                continue
            record = self.records.get((earlier.uid, index, None))
            now = record and (earlier.text, [self.output_of(uid, index) for uid in earlier.reads])
            self.fault(
                not record or (record.text, record.seen) != now, f"item {index} went past {earlier.uid}, outdated"
            )
            if record and record.ok and self.overtaken(earlier, index, record, loosely=False):
                self.fault(self.choice != "keep_stale", f"item {index} went past {earlier.uid}, which is stale")

    def perform(self, uid, text, index, inner, seen, token):
        self.check_alive()
        step = next(step for step in self.steps if step.uid == uid)
        self.check_key((uid, index, inner))
        self.check_may_run(step, index, inner, seen)
        self.check_earlier_steps(step, index)
        self.fault(seen != [self.output_of(read, index) for read in step.reads], f"{uid} of {index} saw {seen}")
        self.fault(token != f"token-of-sixteen-{self.token}", f"{uid} was given {token}")
        self.maybe_kill()
        last, clock = self.records.get((uid, index, inner)), next(self.clock)
        ok = self.random.random() > self.failure_rate
        output = {"of": [uid, text, step.varies and clock], "good": self.random.random() > self.failure_rate}
        tries = 1 + (last.tries if last and last.round == self.round and not last.ok else 0)
        first = (last.since, last.first) if last else (self.round, clock)
        self.records[uid, index, inner] = Record(
            ok, text, seen, output if ok else None, clock, self.round, tries, *first
        )
        if not ok:
            raise RuntimeError(uid)
        return output


async def effect(uid, text, index, inner, seen, token, nonce):
    return model.perform(uid, text, index, inner, seen, token)


async def later(name):
    """An effect after the first fan-out."""
    model.check_alive()
    model.check_key(name)
    model.fault(name in model.records and model.choice != "downstream", f"{name} ran again without --downstream")
    model.maybe_kill()
    model.records[name] = True


def trial(seed, commands=8):
    """In the current folder. Gives the model, with its faults."""
    global model
    model = Model(random.Random(seed))
    for _ in range(model.random.randint(2, 5)):
        model.steps.append(model.new_step(model.steps))
    judgeable = [step.uid for step in model.steps if step.named and not step.nested]
    model.judged = model.random.choice(judgeable) if judgeable and model.random.random() < 0.4 else None
    shutil.rmtree("home", ignore_errors=True)
    Path("flow.json").write_text(json.dumps(model.workflow()))
    run = _command("run", lambda: fanfold.run("flow.json", home="home"))
    for _ in range(commands):
        _next_command(run)
    model.failure_rate = 0
    for _ in range(3):  # one for a failure, one for a verdict after that, and one for what those make stale
        _reload(run, "retry", {"downstream": True}, kills=False)
    _reload(run, "retry", {"downstream": True, "step": "first", "where": "index == 0"}, kills=False)
    model.fault((run.state, run.status()["stale"]) not in (("success", []), ("warning", [])), "it cannot be mended")
    model.fault([row.item for row in run.results("second")] != ["a0", "b1", "a2", "c3"], "an item was lost")
    return model


def _next_command(run):
    chance, state = model.random.random, run.state
    if state == "interrupted" and chance() < 0.5:
        _command("resume", lambda: fanfold.resume(run))
        return
    options = model.random.choice(({}, {}, {"downstream": True}, {"keep_stale": True}))
    if state == "interrupted" and chance() < 0.5:
        _reload(run, "resume", options | {"update": True})
        return
    first = run.status()["fanouts"][0]
    if first["causes"] and chance() < 0.3:
        options |= {"cause": model.random.choice(first["causes"])["cause"]}
    elif chance() < 0.3:
        options |= {"where": f"index == {model.random.randrange(len(ITEMS))}", "step": "first"}
    _reload(run, "retry", options)


def _reload(run, action, options, kills=True):
    status = run.status()
    choice = next((name for name in ("downstream", "keep_stale") if name in options), None)
    if status["state"] == "success" and not ("where" in options or (status["stale"] and choice)):
        return
    if kills and model.random.random() < 0.7:
        model.edit()
        Path("flow.json").write_text(json.dumps(model.workflow()))
    model.round, model.choice = model.round + 1, choice
    restarted = int(options["where"][-1]) if "where" in options else None
    for place in [place for place in model.records if isinstance(place, tuple) and place[1] == restarted]:
        del model.records[place]
    _command(f"{action} {options}", lambda: getattr(fanfold, action)(run, **options), restarted, kills)


def go_back_to_kill():
    """Gives whether there was one."""
    if killed := os.path.exists("killed"):
        shutil.rmtree("home")
        os.rename("killed", "home")
    return killed


def _command(name, give, restarted=None, kills=True):
    states = [row.state for row in fanfold.get(home="home").results("first")] if name != "run" else []
    model.finished = {index for index, state in enumerate(states) if state == "success" and index != restarted}
    model.kill_in = model.random.randrange(6) if kills and model.random.random() < 0.4 else None
    known = len(model.faults)
    run = give()
    model.seen["kills"] += go_back_to_kill()
    rows = list(run.results("first"))
    model.fault([row.item for row in rows] != ITEMS, "the items have changed")
    for fanout in run.status()["fanouts"]:
        counted = Counter(row.state for row in run.results(fanout["step"]))
        model.fault(any(fanout[state] != counted[state] for state in counted), "the counts are not those of the rows")
        model.seen["stale items"] += sum(cause["count"] for cause in fanout["causes"] if cause["kind"] == "stale")
    for row in rows:
        model.fault(row.index in model.finished and row.state != "success", f"item {row.index} was reopened")
        if row.state == "success" and row.index not in model.finished:
            model.check_earlier_steps(None, row.index)
        if model.choice == "keep_stale":
            model.kept_at |= {(step.uid, row.index): next(model.clock) for step in model.steps}
    model.faults[known:] = [f"{name}, round {model.round}: {fault}" for fault in model.faults[known:]]
    return run


def main(trials="1000", first="0", trial=trial):
    seen, failed = Counter(), 0
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for seed in range(int(first), int(first) + int(trials)):
            ended = trial(seed)
            seen += ended.seen
            if ended.faults:
                failed += 1
                print(f"seed {seed}: {ended.faults[0]}")
    print(dict(seen), f"{failed} trials with faults")
    return bool(failed)


if __name__ == "__main__":
    from robust import model as imported  # the workflow names this module, and must find the same one

    sys.exit(imported.main(*sys.argv[1:]))
