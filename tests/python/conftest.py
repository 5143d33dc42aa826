from llm.standin import model  # noqa: F401
from workers.conftest import anywhere, cluster  # noqa: F401
