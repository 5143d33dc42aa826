from container_engine import engine
from real.mariadb import mariadb, mariadb_server
from real.postgres import postgres, postgres_server
from real.s3 import bucket, s3_server
from real.smtp import smtp

__all__ = ["bucket", "engine", "mariadb", "mariadb_server", "postgres", "postgres_server", "s3_server", "smtp"]
