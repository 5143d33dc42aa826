import json

import pytest
from llm.batch_standin import batches  # noqa: F401
from llm.standin import model, nowhere  # noqa: F401
from real.ollama import embedding_model, ollama, ollama_server  # noqa: F401


@pytest.fixture
def for_each(flow):
    """Runs one step for each item."""

    def run(items, step, window=1, save=None, **settings):
        fanout = {"id": "all", "each": items if isinstance(items, dict) else list(items), "concurrency": window}
        fanout |= {"steps": [{"id": "ask", **step}], "save": save}
        steps = [{key: value for key, value in fanout.items() if value is not None}]
        return flow(f"id: asking\nsteps: {json.dumps(steps)}", **settings)

    return run


@pytest.fixture
def ask(for_each):
    """Runs the `llm` task for each item. The prompt is the item unless it is given."""

    def run(items=("hello",), *, retry=0, window=1, **options):
        return for_each(items, {"llm": {"prompt": "{{ item }}", **options}, "retry": retry}, window)

    return run
