"""Paths under a run's folder or its project's are stored relative to them, so that both can move."""

import os
from pathlib import Path

from fanfold.journal.metadata import Project

RUN, PROJECT = 1, 2


class Roots:
    def __init__(self, home: Path, run: Path | None, project: Project | None) -> None:
        self._roots = {RUN: os.path.join(run, "")} if run else {}
        self.project, self._first = project, ""
        if project:
            self._roots[PROJECT] = os.path.join(project_folder(project, home), "")
            self._first = os.path.join(project["first"], "") if "first" in project else ""
        self.spellings = [os.fsencode(root[:-1]) for root in self._roots.values() if len(root) > 1]

    def split(self, path: str) -> tuple[int, str]:
        """The root that it lies under, or 0, and the rest."""
        for code, root in self._roots.items():
            if path.startswith(root) or path == root[:-1]:
                return code, path[len(root) :]
        return 0, path

    def join(self, code: int, rest: str) -> str:
        if not code and self._first and rest.startswith(self._first):
            code, rest = PROJECT, rest[len(self._first) :]
        return ((self._roots[code] + rest).removesuffix("/") or "/") if code else rest

    def shorten(self, path: str) -> str:
        """For a path that is stored as text."""
        code, rest = self.split(path)
        return rest if code == PROJECT else path

    def expand(self, stored: str) -> str:
        return self.join(0 if os.path.isabs(stored) or "://" in stored else PROJECT, stored)


def describe_project(folder: str, home: Path, earlier: Project | None = None) -> Project:
    within = os.path.relpath(home, folder) if home.is_relative_to(folder) else None
    project = Project(folder=folder, home=within, inode=os.stat(folder).st_ino)
    if earlier and "first" in earlier:
        project["first"] = earlier["first"]
    return project


def project_folder(project: Project, home: Path) -> str:
    """Where it is now. A home that was inside it has moved with it."""
    within = project.get("home", None if os.path.isdir(project["folder"]) else ".fanfold")  # format 1 did not say
    if within and (moved := str(home).removesuffix(f"/{within}")) != str(home):
        return moved or "/"
    return project["folder"]
