"""S3 triggers, on a real S3 server."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support import crash, files_holding, wait_until, write

from fanfold.server.service import scheduler

pytestmark = pytest.mark.servers

NATIVE = """
    id: inbox
    triggers:
      - {s3: {bucket: BUCKET, prefix: in/}, every: 100ms}
    steps: [{id: keys, set: "{{ trigger.objects | map(attribute='key') | list }}"}]
    outputs: {keys: "{{ steps.keys }}"}
"""
KESTRA = """
    id: drops
    namespace: depot
    triggers:
      - {id: watch, type: io.kestra.plugin.aws.s3.Trigger, bucket: BUCKET, prefix: in, interval: PT0.1S, action: NONE}
    tasks:
      - id: files
        type: io.kestra.plugin.core.flow.ForEach
        values: "{{ trigger.objects | jq('.[].uri') }}"
        tasks:
          - id: send
            type: io.kestra.plugin.core.http.Request
            uri: "SERVER/{{ read(taskrun.value) }}"
"""


def keys(api, runs):
    return [outputs["keys"] for outputs in api.outputs(runs)]


def test_each_version_of_an_object_starts_one_run(serve, bucket):
    bucket.put("in/a")
    bucket.put("elsewhere/z")
    api = serve(NATIVE.replace("BUCKET", bucket.name))
    api.outputs(1)
    bucket.put("in/a")  # the same content is the same version
    bucket.put("in/b é+.csv")
    api.outputs(2)
    bucket.put("in/a", "changed")
    api.outputs(3)
    bucket.request("DELETE", "/in/a")
    bucket.put("in/c")
    api.outputs(4)
    bucket.put("in/a", "changed")  # it was seen to be gone, so it is new
    assert keys(api, 5) == [["in/a"], ["in/b é+.csv"], ["in/a"], ["in/c"], ["in/a"]]


def test_objects_past_the_first_page_are_seen_and_shared_among_runs(serve, bucket, monkeypatch):
    monkeypatch.setattr(scheduler, "OBJECTS_PER_RUN", 600)
    names = [f"in/{number:04}" for number in range(1010)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(bucket.put, names))
    api = serve(NATIVE.replace("BUCKET", bucket.name))
    api.outputs(2)
    bucket.put("in/last")
    assert keys(api, 3) == [names[:600], names[600:], ["in/last"]]


def test_a_listing_that_fails_is_reported_once_and_tried_again(serve, bucket, caplog):
    later = type(bucket)(bucket.endpoint, f"{bucket.name}-later")
    api = serve(NATIVE.replace("BUCKET", later.name))
    problems = wait_until(lambda: api.json("/api/workflows")["problems"])
    assert "NoSuchBucket" in problems["trigger s3 of inbox"]
    later.request("PUT")
    later.put("in/a")
    assert keys(api, 1) == [["in/a"]]
    wait_until(lambda: not api.json("/api/workflows")["problems"])
    assert caplog.text.count("NoSuchBucket") == 1


def test_objects_wait_for_a_workflow_that_refuses_them_to_be_mended(serve, bucket):
    bucket.put("in/a")
    mended = NATIVE.replace("BUCKET", bucket.name)
    api = serve(mended.replace("100ms}", "100ms, inputs: {n: '{{ trigger.id }}'}}\n    inputs: {n: int}"))
    assert "is not a whole number" in str(wait_until(lambda: api.json("/api/workflows")["problems"]))
    write("flow.yaml", mended)
    assert keys(api, 1) == [["in/a"]]


def test_a_kestra_trigger_handles_each_object_once_across_a_kill(spawn, bucket, server, home):
    write("drops.yaml", KESTRA.replace("BUCKET", bucket.name).replace("SERVER", server.url))
    for name in ("one", "two", "three"):
        bucket.put(f"in/{name}", name)
    gate = server.hold("/three")
    crash(spawn().process, gate)
    bucket.put("in/four", "four")
    api = spawn()
    api.outputs(2)
    assert [each["state"] for each in api.runs()] == ["success", "success"]
    assert dict(server.hits) == {"/one": 1, "/three": 2, "/two": 1, "/four": 1}
    assert not files_holding(home, "test-secret")
