from collections.abc import Iterator
from pathlib import Path

import pytest
from tasks.harness import Run


@pytest.fixture
def run(tmp_path: Path) -> Iterator[Run]:
    started = Run(tmp_path)
    yield started
    started.close()
