"""The real servers of the tests, which `.ci/servers` installs."""

import sys
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from typing import Any

from bench.jobs import HERE


def real_server(name: str) -> tuple[Any, AbstractContextManager[Any]]:
    """The module of `tests/real`, and its server as a context manager."""
    if (tests := str(HERE.parent / "tests")) not in sys.path:
        sys.path.append(tests)
    module = import_module(f"real.{name}")
    return module, contextmanager(getattr(module, f"{name}_server").__wrapped__)()
