"""What a `py>` function gets from `import digdag`. It runs on the user's Python, so it needs nothing but that."""

from __future__ import annotations

from typing import Any


class Environment:
    def __init__(self) -> None:
        self.params: dict[str, Any] = {}
        self.store_params: dict[str, Any] = {}
        self.export_params: dict[str, Any] = {}
        self.state_params: dict[str, Any] = {}
        self.subtask_config: dict[str, Any] = {}
        self.subtask_index = 0

    def store(self, params: dict[str, Any] | None = None, **more: Any) -> None:
        """For later tasks, and for this one's children."""
        self.store_params.update(params or {}, **more)

    def export(self, params: dict[str, Any] | None = None, **more: Any) -> None:
        """For this task's children only."""
        self.export_params.update(params or {}, **more)

    def set_state(self, params: dict[str, Any] | None = None, **more: Any) -> None:
        """Nothing reads it back."""
        self.state_params.update(params or {}, **more)

    def add_subtask(self, task: Any = None, **keys: Any) -> None:
        """A function or a task's keys, to run after this function returns."""
        if callable(task):
            owner = getattr(task, "__self__", None)
            if owner is None:
                name = f"{task.__module__}.{task.__qualname__}"
            else:
                kind = owner if isinstance(owner, type) else type(owner)
                name = f"{kind.__module__}.{kind.__qualname__}.{task.__name__}"
            if "<" in name:
                raise ValueError(f"{name} cannot be imported, so it cannot be a subtask")
            task = {**keys, "py>": name}
        else:
            task = {**(task or {}), **keys}
        self.subtask_config[f"+subtask{self.subtask_index}"] = task
        self.subtask_index += 1


env = Environment()
