import json

import pytest
from llm.standin import model, nowhere  # noqa: F401
from real.ollama import ollama, ollama_server  # noqa: F401


@pytest.fixture
def ask(flow):
    """Runs the `llm` task for each item. The prompt is the item unless it is given."""

    def run(items=("hello",), *, retry=0, window=1, **options):
        step = {"id": "ask", "llm": {"prompt": "{{ item }}", **options}, "retry": retry}
        steps = [{"id": "all", "each": list(items), "concurrency": window, "steps": [step]}]
        return flow(f"id: asking\nsteps: {json.dumps(steps)}")

    return run
