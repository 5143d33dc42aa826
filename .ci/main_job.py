"""With the given `fanfold` program, send a request for each row of a CSV, and check the workbook that it saves."""

import sys
import tempfile
from pathlib import Path

import openpyxl

from bench.jobs import Job, expect, time_job
from bench.workloads import loopback_server

IDS = [f"{n:04}" for n in range(500)]


def check(folder: Path) -> None:
    header, *cells = openpyxl.load_workbook(folder / "out.xlsx").active.values
    rows = [dict(zip(header, row, strict=True)) for row in cells]
    expect("ids", [row["id"] for row in rows], IDS)
    for row in rows:
        expect(f"user {row['id']}", (row["state"], row["path"]), ("success", f"/users/{row['id']}"))


with loopback_server() as server, tempfile.TemporaryDirectory() as scratch:
    url = server + "/users/{{ item.id }}"
    command = [sys.argv[1], "each", "users.csv", "-j", "50", "--http", url, "-o", "out.xlsx"]
    users = "id,login\n" + "".join(f"{user},user{user}\n" for user in IDS)
    job = Job(name="the main job", command=command, items=len(IDS), files={"users.csv": users}, check=check)
    time_job(job, Path(scratch))
