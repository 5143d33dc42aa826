"""The workflows that a server offers, kept up with their files."""

import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fanfold.api.launch import Job
from fanfold.api.workflows import prepare
from fanfold.errors import FanfoldError, NotFound, UsageError, suggest
from fanfold.formats import FORMATS, workflow_files
from fanfold.formats.files import SUFFIXES, is_searched, read_text, shown
from fanfold.formats.registry import recognise
from fanfold.journal import Vault
from fanfold.plan import Poll, Route, Schedule, Trigger
from fanfold.server.service import times
from fanfold.server.service.problems import log
from fanfold.tasks.python.loading import forget_edited, watch_data

Stamp = tuple[int, int, int] | None


@dataclass(frozen=True)
class Served:
    """A workflow, loaded once for all its runs."""

    job: Job

    @property
    def name(self) -> str:
        return next(iter(self.job.plan.aliases), self.job.plan.entry.id)

    @property
    def enabled_triggers(self) -> list[Trigger]:
        return [trigger for trigger in self.job.plan.triggers if not trigger.disabled]

    @property
    def takes_lazy_lists(self) -> bool:
        """The other formats' languages expect a request's arrays in memory."""
        return self.job.definition.format == "native"

    def describe(self) -> dict[str, Any]:
        plan, mask = self.job.plan, Vault(self.job.plan.secrets).mask
        return {
            **plan.about,
            "name": self.name,
            "workflow": plan.entry.id,
            "format": self.job.definition.format,
            "file": shown(self.job.definition.path),
            "triggers": [
                {"id": each.id, "on": mask(_occasion(each)), "disabled": each.disabled, "next": _next_firing(each)}
                for each in plan.triggers
            ],
            "notices": list(plan.notices),
        }


class WorkflowRegistry:
    """One thread calls `refresh`. It replaces `workflows`, `routes` and `broken` whole, so any may read them."""

    def __init__(self, paths: Sequence[str], home: Path, how: Mapping[str, Any]) -> None:
        self.workflows: dict[str, Served] = {}
        self.routes: list[tuple[Route, Served]] = []
        self.broken: dict[str, str] = {}  # why a file is not served as it stands
        self._roots = [Path(os.path.abspath(os.path.expanduser(path))) for path in paths]
        self._home = home.resolve()
        self._how = how  # the arguments of `prepare`
        self._loaded: dict[Path, Served] = {}
        self._stamps: dict[str, Stamp] = {}
        self._code_edits = 0
        watch_data()

    def find(self, name: str) -> Served:
        workflows = self.workflows
        found = [each for each in workflows.values() if name in (each.job.plan.entry.id, *each.job.plan.aliases)]
        if name in workflows or len(found) == 1:
            return workflows.get(name) or found[0]
        hint = suggest(name, [each.name for each in found] or workflows, "workflows")
        raise NotFound(f"no workflow is served as {name!r}. {hint}")

    def loaded_from(self, file: str | None) -> Served | None:
        return next((each for each in self.workflows.values() if each.job.definition.entry == file), None)

    def covers(self, file: str) -> bool:
        return any(Path(file).is_relative_to(root) for root in self._roots)

    def refresh(self) -> None:
        # Taken before any file is read, so that an edit in between is seen the next time.
        before, self._stamps = self._stamps, {path: _stamp(path) for path in self._watched()}
        if (edits := forget_edited()) != self._code_edits:  # a plan holds the versions of its functions
            self._code_edits, before = edits, {}
        if self._stamps == before:
            return
        loaded: dict[Path, Served] = {}
        broken: dict[str, str] = {}
        for path in self._files():
            old = self._loaded.get(path)
            try:
                served = old if old and self._is_current(old, before) else self._load(path)
                loaded[path] = _unless_it_clashes(served, loaded)
            except Exception as error:  # even a fault in a loader must leave the other workflows alone
                broken[shown(path)] = str(error)
                if old and old.name not in (each.name for each in loaded.values()):
                    loaded[path] = old
                if self.broken.get(shown(path)) != str(error):
                    fate = "is served as it was before its edit" if path in loaded else "cannot be served"
                    log.error("%s %s: %s", shown(path), fate, error, exc_info=not isinstance(error, FanfoldError))
        self._report(loaded)
        self._loaded, self.broken = loaded, broken
        self.routes = [(route, each) for each in loaded.values() for route in _routes(each)]
        self.workflows = {each.name: each for each in loaded.values()}

    def _is_current(self, served: Served, before: Mapping[str, Stamp]) -> bool:
        """A file that came or went may change which one a call finds."""
        if before.keys() != self._stamps.keys() or shown(served.job.definition.path) in self.broken:
            return False
        return all(before[file] == self._stamps[file] for file in served.job.definition.texts)

    def _watched(self) -> Iterator[str]:
        for served in self._loaded.values():
            yield from served.job.definition.texts
        for root in self._roots:
            yield str(root)
            # What mends a lone file may be one beside it.
            for folder, folders, names in os.walk(root.parent if self.broken and root.is_file() else root):
                folders[:] = [name for name in folders if root.is_dir() and self._is_open(Path(folder, name))]
                suffixes = (*SUFFIXES, ".py", ".sql") if self.broken else SUFFIXES
                yield from (f"{folder}/{name}" for name in names if name.lower().endswith(suffixes))

    def _is_open(self, folder: Path) -> bool:
        return is_searched(folder.name) and folder.resolve() != self._home

    def _files(self) -> list[Path]:
        """Those that are being served come first, so that they win a clash, and stay even if an edit disguises one."""
        found = [path for path in self._loaded if path.exists()]
        for root in self._roots:
            inside = workflow_files(root) if root.is_dir() else [root]
            found += [path for path in inside if not path.resolve().is_relative_to(self._home)]  # it holds uploads
        return list(dict.fromkeys(found))

    def _load(self, path: Path) -> Served:
        root = next((root for root in self._roots if root in path.parents), None)
        format = self._how.get("format") or recognise(read_text(path), path)
        own = {option.name for option in FORMATS[format].options}
        options = {name: value for name, value in self._how.get("options", {}).items() if name in own}
        how = {**self._how, "format": format, "options": options, "flows": self._how.get("flows") or root}
        return Served(replace(prepare(path, home=self._home, **how), identity=None, served=True))

    def _report(self, loaded: Mapping[Path, Served]) -> None:
        for path in self._loaded.keys() - loaded.keys():
            log.info("%s is no longer served", shown(path))
        for path, served in loaded.items():
            old = self._loaded.get(path)
            if not old or old.job.definition.texts != served.job.definition.texts:
                about = served.describe()
                occasions = "".join(f"\n  {trigger['on']}" for trigger in about["triggers"] if not trigger["disabled"])
                log.info("%s %s from %s%s", "reloaded" if old else "loaded", served.name, shown(path), occasions)
                for notice in about["notices"]:
                    log.warning("%s", notice)


def _stamp(path: str) -> Stamp:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return None if os.path.isdir(path) else (found.st_ino, found.st_ctime_ns, found.st_size)


def _routes(served: Served) -> list[Route]:
    return [trigger for trigger in served.enabled_triggers if isinstance(trigger, Route)]


def _unless_it_clashes(served: Served, others: Mapping[Path, Served]) -> Served:
    def claims(each: Served) -> set[str]:
        routes = (f"the route {method} {route.path}" for route in _routes(each) for method in route.methods)
        return {f"the name {each.name!r}", *routes}

    own = claims(served)
    for path, other in others.items():
        if shared := own & claims(other):
            raise UsageError(f"{shown(path)} has {min(shared)} already. Change one of the two.")
    return served


def _occasion(trigger: Trigger) -> str:
    match trigger:
        case Route():
            return f"{','.join(trigger.methods)} {trigger.path}"
        case Schedule(every_seconds=None):
            return f"{trigger.written or f'cron {trigger.cron}'} ({trigger.timezone})"
        case Poll():
            return f"new objects, looked for every {trigger.interval_seconds:g}s"
    return trigger.written


def _next_firing(trigger: Trigger) -> float | None:
    if trigger.disabled or not isinstance(trigger, Schedule):
        return None
    now = time.time()
    start = times.next_due(trigger, now - trigger.delay_seconds, now) + trigger.delay_seconds
    return start if math.isfinite(start) else None
