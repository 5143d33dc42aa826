from container_engine import engine
from real.postgres import postgres, postgres_server
from real.s3 import bucket, s3_server

__all__ = ["bucket", "engine", "postgres", "postgres_server", "s3_server"]
