from container_engine import engine
from real import drivers
from real.mariadb import mariadb, mariadb_server
from real.postgres import postgres, postgres_server
from real.s3 import bucket, s3_server
from real.smtp import smtp
from real.trino import WANTED, trino

__all__ = ["bucket", "engine", "mariadb", "mariadb_server", "postgres", "postgres_server", "s3_server", "smtp", "trino"]

collect_ignore = ["test_on_trino.py"] * (not WANTED) + ["test_on_vendors.py"] * (not drivers.WANTED)
