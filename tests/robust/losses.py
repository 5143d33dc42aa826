"""The sweep, in which each kill also deletes the home and moves the project's folder.

From tests/: python -m robust.losses LOSSES [SEED] [JOB]...
The runs are kept under the store that SWEEP_STORE names, or else in a folder.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from robust.jobs import Job
from robust.sweep import Sweep, main
from support import Server, remove_home

import fanfold
from fanfold.replication.compression import zstd
from fanfold.replication.log import Record
from fanfold.replication.place import StateStore

SECRET, TOKEN = "s3cr3t-of-the-environment", "t0k3n-given-in-the-command"
ENVIRONMENT = {"FANFOLD_LEASE": "0.2s", "FANFOLD_SECRET_KEY": SECRET}

KEPT = Job(  # secrets, downloaded files and key-values
    {
        "flow.yaml": """
            inputs: {api_token: string}
            steps:
              - id: rows
                each: {range: 6}
                concurrency: 2
                steps:
                  - {id: a, http: "URL/a/{{ item }}", download: true}
                  - kv: {set: "seen-{{ item }}", value: "{{ item }} {{ secret('KEY') }}"}
                  - id: echo
                    run: [echo, "{{ secret('KEY') }}", "{{ inputs.api_token }}"]
                  - {id: b, http: "URL/b/{{ item }}", headers: {X-Key: "{{ secret('KEY') }}"}}
                  - {id: read, run: [cat, "{{ steps.a.file }}"]}
                  - {id: seen, kv: "seen-{{ item }}"}
                result: "{{ steps.read.stdout }} {{ steps.seen | length }} {{ steps.echo.stdout | length }}"
                save: out.jsonl
        """
    },
    window=2,
    arguments=("-i", f"api_token={TOKEN}"),
)
LONG = Job(  # its log is compacted several times
    {"flow.yaml": 'steps: [{each: {range: 500}, concurrency: 1, steps: [{http: "URL/a/{{ item }}"}], result: 1}]'},
    window=1,
)


def contents(place: str) -> Iterator[bytes]:
    """All that a state store holds, as it is before it is compressed."""
    store = StateStore(place)
    for key in store.keys(""):
        yield key.encode() + (data := store.get(key))
        if "/log/" in key:
            data = msgspec.msgpack.decode(data, type=Record).pages
        if data.startswith(b"\x28\xb5\x2f\xfd"):
            yield zstd.decompress(data)


class Losses(Sweep):
    jobs = Sweep.jobs | {"kept": KEPT, "long": LONG}

    def __init__(self, scratch: Path, server: Server, seed: int) -> None:
        self._store = os.environ.get("SWEEP_STORE") or str(scratch / "store")
        super().__init__(scratch, server, seed)

    @property
    def _place(self) -> str:
        return f"{self._store}/{self.scratch.name}-{self._trials}"

    def _command(self, first: tuple[str, ...], *, has_run: bool) -> tuple[str, ...]:
        if self._has_second_run_that_ended():  # with `reuse`, the command would rightly start a third
            return ("status", "--state-store", self._place)
        return (*first, "--state-store", self._place, "--resume")

    def _has_second_run_that_ended(self) -> bool:
        if len(StateStore(self._place).listings()) < 2:
            return False
        return (
            fanfold.get(home=self.scratch / "looking", state_store=self._place).status(live=False)["ended"] is not None
        )

    def _after_command(self, folder: Path) -> Path:
        remove_home(folder / "home")
        shutil.rmtree(moved := folder.with_name(f"{folder.name}-moved"), ignore_errors=True)
        return folder.rename(moved)

    def _outcome(self, job: Job, folder: Path) -> dict[str, Any]:
        """As the store alone tells it."""
        remove_home(folder / "home")
        fanfold.get(home=folder / "home", state_store=self._place)
        stored = b"".join(contents(self._place))
        assert b"CREATE TABLE items" in stored
        assert [secret for secret in (SECRET, TOKEN) if secret.encode() in stored] == []
        return {key: value.replace("-moved", "") for key, value in super()._outcome(job, folder).items()}


if __name__ == "__main__":
    os.environ.update(ENVIRONMENT)
    sys.exit(main(*sys.argv[1:] or ["100"], kind=Losses))
