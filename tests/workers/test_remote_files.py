"""A file in a store goes from there to the process that reads it."""

import os
from pathlib import Path

import distributed
import pytest
from real.s3 import bucket, s3_server  # noqa: F401

import fanfold
from fanfold.storage.remote_file import Copies

pytestmark = pytest.mark.servers


@pytest.fixture
def stored(bucket, cluster):  # noqa: F811
    """A glob of two files. The shared worker has credentials of its own for as long as the test lasts."""
    bucket.put("in/it's $5.txt", "one")
    bucket.put("in/plain.txt", "two")
    access = {name: value for name, value in os.environ.items() if name.upper().startswith(("AWS_", "NO_PROXY"))}
    with distributed.Client(cluster) as client:
        (before,) = client.run(lambda: dict(os.environ)).values()
        client.run(lambda: os.environ.update(access))
        yield f"s3://{bucket.name}/in/*"
        client.run(lambda: [os.environ.clear(), os.environ.update(before)])


@pytest.fixture
def coordinator_cannot_fetch(monkeypatch):
    monkeypatch.setattr(Copies, "fetch", None)


@pytest.mark.usefixtures("coordinator_cannot_fetch")
def test_a_function_fetches_its_file_and_the_copy_goes_when_it_ends(stored, on_workers):
    run = fanfold.each(stored, lambda file: [Path(file).read_text(), os.fspath(file)], **on_workers)
    found = [(row.result[0], os.path.exists(row.result[1])) for row in run.results()]
    assert found == [("one", False), ("two", False)]


@pytest.mark.usefixtures("coordinator_cannot_fetch")
def test_a_command_on_a_cluster_gets_its_file_from_the_store(flow, stored, cluster):
    step = """{run: 'cat {{ item }} - "$F"', stdin: "{{ item }}", env: {F: "{{ item }}"}, input_files: []}"""
    run = flow(f"steps: [{{each: {{glob: '{stored}'}}, steps: [{step}]}}]", cluster=cluster)
    assert [row.error or row.result["stdout"] for row in run.results()] == ["one" * 3, "two" * 3]
