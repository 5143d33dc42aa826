"""What templates and tasks see of a run, for a trigger, which is at work before there is one."""

import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fanfold.engine.host import OutsideHost
from fanfold.journal import Vault
from fanfold.plan import Plan
from fanfold.server.service.problems import log
from fanfold.tasks.resources import Resources
from fanfold.templates import HOST
from fanfold.values import Scope


class TriggerContext(OutsideHost):
    """A `templates.Host` and a `tasks.Context`. It records nothing."""

    attempt = 1
    timeout = None
    isolated = False

    def __init__(self, plan: Plan, vault: Vault, run_folder: Path) -> None:
        super().__init__(vault)
        vault.elsewhere = plan.find_secret
        self.folder = plan.entry.folder
        self.run_folder = run_folder
        self.run_id = self.idempotency_key = run_folder.name
        self.started = time.time()
        self.resources = Resources()
        self.shared = self.resources.get
        self._vault = vault

    def scope(self, trigger: Mapping[str, Any]) -> Scope:
        return {HOST: self, "trigger": trigger}

    def hide(self, secret: str) -> None:
        self._vault.give({f"given.{len(self._vault.given)}": secret})

    def recall(self, key: str, default: Any = None) -> Any:
        return default

    def share(self, kind: str, key: Any, value: Any, expires: float | None = None) -> None:
        """A trigger has no state store."""

    def needs_file(self, name: str) -> None:
        """Nothing is resumed here."""

    def keep_files(self, folder: Path) -> None:
        """Nothing is resumed here."""

    def new_folder(self) -> Path:
        (files := self.run_folder / "files").mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(dir=files, prefix=""))

    def log(self, text: str, level: str = "info") -> None:
        log.debug("%s", self._vault.mask(text))
