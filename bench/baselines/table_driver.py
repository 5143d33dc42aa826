"""Upserts the records of a file with the driver's own `executemany`, a thousand in a transaction."""

import json
import sys
from itertools import islice
from urllib.parse import urlsplit

source, url = sys.argv[1:]
insert = "INSERT INTO labels (id, name, label) VALUES (%s, %s, %s)"
upsert = f"{insert} ON CONFLICT (id) DO UPDATE SET name = excluded.name, label = excluded.label"
if url.startswith("postgresql:"):
    import psycopg

    connection = psycopg.connect(url)
elif url.startswith("mysql:"):
    import pymysql

    at = urlsplit(url)
    connection = pymysql.connect(
        host=at.hostname, port=at.port, user=at.username, password=at.password, database=at.path[1:]
    )
    upsert = f"{insert} ON DUPLICATE KEY UPDATE name = VALUES(name), label = VALUES(label)"
else:
    import sqlite3

    connection, upsert = sqlite3.connect(url.removeprefix("sqlite:")), upsert.replace("%s", "?")

with open(source, encoding="utf-8") as lines:
    while batch := list(map(json.loads, islice(lines, 1000))):
        connection.cursor().executemany(
            upsert, [(row["id"], row["name"], f"{row['name']}-{row['id'] * 2}") for row in batch]
        )
        connection.commit()
