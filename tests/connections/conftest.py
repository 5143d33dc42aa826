import pytest
from connections.databases import database  # noqa: F401
from real import drivers
from real.mariadb import mariadb, mariadb_server  # noqa: F401
from real.oxigraph import oxigraph, oxigraph_server  # noqa: F401
from real.postgres import pgbouncer, pgbouncer_server, postgres, postgres_server  # noqa: F401
from real.treasure import treasure  # noqa: F401
from real.trino import WANTED, trino  # noqa: F401
from tasks.conftest import run  # noqa: F401
from tasks.harness import Attempt

from fanfold.tasks import sql

collect_ignore = ["test_trino.py"] * (not WANTED) + ["test_vendors.py"] * (not drivers.WANTED)


@pytest.fixture
def stream(run):  # noqa: F811
    """Opens the `sql` source."""
    return lambda **options: run.wait(sql.open_source(sql.SqlOptions(**options), Attempt(run)))
