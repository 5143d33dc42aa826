"""The command of the manifest in the docs, given as Kubernetes would give it to one pod after another."""

import io
import re

import pyarrow.parquet
import pytest
import yaml
from project.manual import ROOT
from support import crash


@pytest.mark.servers
def test_the_next_pod_goes_on_and_a_further_one_starts_nothing(cli, server, bucket, folder, lose_machine):
    text = re.search(r"(?s)```yaml\n(# job.yaml.*?)```", (ROOT / "docs/kubernetes.md").read_text())[1]
    job = yaml.safe_load(text.replace("my-lake", bucket.name).replace("https://api.example.com", server.url))
    (container,) = job["spec"]["template"]["spec"]["containers"]
    assert container["command"] == ["fanfold"] and "JOB_NAME" in [each["name"] for each in container["env"]]
    arguments = [each.replace("$(JOB_NAME)", job["metadata"]["name"]) for each in container["args"]]
    pyarrow.parquet.write_table(pyarrow.table({"id": [1, 2, 3]}), part := io.BytesIO())
    bucket.put("parts/1.parquet", part.getvalue())
    gate = server.hold("/users/3")
    crash(cli.start(*arguments), gate)
    lose_machine()
    cli.run(*arguments)
    assert pyarrow.parquet.read_table(io.BytesIO(bucket.get("out.parquet")))["id"].to_pylist() == [1, 2, 3]
    requests = len(server.requests)
    lose_machine()
    cli.run(*arguments)
    assert len(server.requests) == requests
