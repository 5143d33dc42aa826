import json

import pytest
from llm.standin import model, nowhere  # noqa: F401
from real.postgres import postgres, postgres_server  # noqa: F401
from server.conftest import serve, spawn  # noqa: F401
from support import write

import fanfold


@pytest.fixture
def once(home):
    """Runs a workflow, given as text or as resources, on a body of the keyword arguments."""

    def run(*resources, **body):
        text = resources[0] if isinstance(resources[0], str) else f"resources: {json.dumps(resources)}"
        return fanfold.run(write("workflow.yaml", text), body)

    return run


@pytest.fixture
def data(once):
    """The same, for the data of a reply that must be a success."""

    def run(*resources, **body):
        ended = once(*resources, **body)
        assert ended.outputs["success"], ended.error
        return ended.outputs["data"]

    return run
