"""A state store on an S3 server: the rate of requests when a put takes 50 ms, and restoring a large run."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.figures import Figure
from bench.harness import Bench
from bench.jobs import FANFOLD, Job, expect, fanfold, script
from bench.servers import real_server
from bench.workloads import fetched, loopback_server

DEFAULT = False  # it needs a server

FLOW = """
steps:
  - each: ITEMS
    steps:
      - set: "{{ item.name | upper }}"
"""


def measure(bench: Bench) -> Iterator[Figure]:
    s3, server = real_server("s3")
    with server as endpoint:
        env = {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": "bench", "AWS_SECRET_ACCESS_KEY": "bench"}
        env |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.devnull}
        yield _requests(bench, s3.Bucket(endpoint, "").another(), env)
        yield _restoring(bench, s3.Bucket(endpoint, "").another(), env)


def _requests(bench: Bench, bucket: Any, env: dict[str, str]) -> Figure:
    count = bench.size(50_000, quick=15_000)
    with loopback_server(0.2) as server:
        each = ["each", bench.items(count), "-j", "500", "--http", server + "/items/{{ item.id }}", "-o", "out.jsonl"]
        local = fanfold(*each, items=count, check=fetched(count), name="no state store")
        each += ["--state-store", bucket.uri, "--fresh"]
        stored = script("Fanfold", "slow_puts.py", "0.05", *each, items=count, check=local.check, env=env)
        title = f"{count:,} requests of 200 ms, 500 at once, with 50 ms added to each put"
        return bench.against(title, stored, local, share=0.65)


def _restoring(bench: Bench, bucket: Any, env: dict[str, str]) -> Figure:
    count = bench.size(1_000_000, quick=200_000)
    files = {"flow.yaml": FLOW.replace("ITEMS", str(bench.items(count)))}
    bench.time(fanfold("run", "flow.yaml", "--state-store", bucket.uri, items=count, files=files, env=env))

    def restored(folder: Path) -> None:
        expect("successful items", json.loads((folder / "stdout").read_text())["fanouts"][0]["success"], count)

    def downloaded(folder: Path) -> None:
        expect("objects", len(os.listdir(folder / "objects")), bucket.request("GET").count(b"<Key>"))

    command = [FANFOLD, "status", "--json", "--state-store", bucket.uri]
    ours = Job(name="Fanfold", command=command, items=count, check=restored, env=env)
    bare = script("downloading its objects", "store_download.py", bucket.name, items=count, check=downloaded, env=env)
    return bench.within(f"Restoring a run of {count:,} items on an empty disk", ours, bare, times=3)
