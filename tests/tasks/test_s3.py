import hashlib
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from real.postgres import free_port
from real.s3 import bucket, s3_server  # noqa: F401

import fanfold
from fanfold.values import File

# ruff: noqa: F811
pytestmark = pytest.mark.servers


def keys(run, bucket, **options):
    return [each["key"] for each in run("s3", bucket=bucket.name, **options)["objects"]]


@pytest.fixture
def refuser(bucket, monkeypatch):
    """Stands in for the store. It refuses every request, and keeps its headers."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers)
            self.send_response(403)
            self.end_headers()
            self.wfile.write(b"<Error><Code>AccessDenied</Code><Message>Not for you</Message></Error>")

        do_PUT = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        for name in ("AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield seen
        server.shutdown()


def test_a_listing_picks_keys_by_any_prefix_delimiter_and_pattern(run, bucket):
    for key in ("in/a", "in/a é+b%.csv", "in/a/deep.csv", "in/b-1.csv", "inner", "out/a"):
        bucket.put(key)
    for key in ("in/", "in/folder/", "in/empty"):
        bucket.put(key, "")
    assert keys(run, bucket, prefix="in/a") == ["in/a", "in/a é+b%.csv", "in/a/deep.csv"]
    assert keys(run, bucket, prefix="inn") == ["inner"]
    assert keys(run, bucket, prefix="in/", regexp=r".*/[be].*") == ["in/b-1.csv", "in/empty"]
    assert keys(run, bucket, limit=1) == ["in/a"]
    assert keys(run, bucket, prefix="in/a", delimiter="/") == ["in/a", "in/a é+b%.csv"]
    assert run("s3", bucket=bucket.name, prefix="in/", delimiter="/")["folders"] == ["in/a/", "in/folder/"]
    assert run("s3", bucket=bucket.name, prefix="in/b", delimiter="-") == {"objects": [], "folders": ["in/b-"]}
    [found] = run("s3", bucket=bucket.name, prefix="out")["objects"]
    assert (found["etag"], found["size"], bool(found["modified"].tzinfo)) == (hashlib.md5(b"x").hexdigest(), 1, True)


def test_a_key_that_cannot_be_used_is_listed_with_the_others(run, bucket):
    for key in ("a", "a//b", "c"):
        bucket.put(key)
    assert keys(run, bucket) == ["a", "a//b", "c"]
    assert "'a//b' cannot be used" in str(run.failure("s3", action="download", bucket=bucket.name, key="a//b"))


@pytest.mark.parametrize("in_parts", [False, True])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_move_keeps_encryption_and_storage_class(run, bucket, monkeypatch, in_parts, elsewhere):
    kept = {
        "x-amz-storage-class": "STANDARD_IA",
        "x-amz-server-side-encryption": "aws:kms",
        "x-amz-server-side-encryption-aws-kms-key-id": "key-7",
        "x-amz-meta-owner": "night",
        "Content-Type": "text/csv",
    }
    content = b"x" * (6 << 20 if in_parts else 1)
    bucket.put("a", content, kept)
    monkeypatch.setattr("fanfold.storage.s3._LARGEST_COPY", 1)
    monkeypatch.setattr("fanfold.storage.s3._COPY_PART_BYTES", 5 << 20)
    target = bucket.another() if elsewhere else bucket
    run("s3", action="move", bucket=bucket.name, key="a", to_bucket=target.name, to_key="b")
    assert {name: target.headers("b")[name] for name in kept} == kept
    assert target.get("b") == content and "a" not in keys(run, bucket)


def test_a_listing_goes_on_past_a_thousand_keys(run, bucket):
    names = [f"part-{number:04}" for number in range(1005)]
    for name in names:
        bucket.put(name)
    assert keys(run, bucket, prefix="part") == names


def test_a_large_file_goes_up_and_comes_down_with_its_metadata(run, bucket, tmp_path):
    content = random.Random(1).randbytes(9 << 20)
    (tmp_path / "big").write_bytes(content)
    where = {"bucket": bucket.name, "key": "a b/é+%41.bin"}
    about = {"content_type": "application/x-test", "metadata": {"owner": "night"}}
    stored = run("s3", action="upload", body=File.at(tmp_path / "big"), **where, **about)
    fetched = run("s3", action="download", **where)
    assert bucket.get(where["key"]) == content == (run.run_folder / fetched["file"].path).read_bytes()
    assert fetched.items() >= {**about, "etag": stored["etag"], "size": len(content)}.items()
    assert fetched["file"].name == "é+%41.bin"


def test_an_earlier_version_can_be_downloaded(run, bucket):
    bucket.request("PUT", "?versioning", b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>")
    where = {"bucket": bucket.name, "key": "k"}
    first, _ = (run("s3", action="upload", body=text, **where) for text in ("old", "newer"))
    assert run("s3", action="download", version=first["version"], **where)["file"].size == 3


def test_objects_move_within_and_between_buckets_and_are_deleted(run, bucket):
    other = bucket.another()
    bucket.put("a", "content", {"Content-Type": "text/csv"})
    run("s3", action="move", bucket=bucket.name, key="a", to_key="done/a é")
    assert keys(run, bucket) == ["done/a é"]
    run("s3", action="move", bucket=bucket.name, key="done/a é", to_bucket=other.name)
    assert (keys(run, bucket), other.get("done/a é")) == ([], b"content")
    assert run("s3", action="download", bucket=other.name, key="done/a é")["content_type"] == "text/csv"
    run("s3", action="delete", bucket=other.name, key="done/a é")
    assert keys(run, other) == []


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"action": "download", "key": "gone"}, "NoSuchKey"),
        ({"bucket": "absent"}, "NoSuchBucket"),
        ({"bucket": "s3://b"}, "not the name of a bucket"),
        ({"action": "download"}, "needs `key`"),
        ({"key": "kept"}, "`key` needs `action`"),
        ({"action": "delete", "key": "kept/"}, "cannot be used"),
        ({"action": "move", "key": "kept"}, "differs from where"),
        ({"action": "move", "key": "gone", "to_key": "b"}, "no such object"),
        ({"action": "move", "key": "kept", "to_bucket": "absent"}, "NoSuchBucket"),
        ({"action": "upload", "key": "k", "body": "", "metadata": {"a": "b\nc"}}, "printable ASCII"),
        ({"regexp": "("}, "not a regular expression"),
    ],
)
def test_a_bad_request_fails_for_good_and_changes_nothing(run, bucket, options, said):
    bucket.put("kept")
    failure = run.failure("s3", **{"bucket": bucket.name, **options})
    assert said in str(failure)
    assert not failure.retryable
    assert keys(run, bucket) == ["kept"]


def test_a_server_that_is_down_may_be_tried_again(run, bucket):
    assert run.failure("s3", bucket=bucket.name, endpoint=f"http://127.0.0.1:{free_port()}").retryable


def test_without_credentials_no_request_is_made_unless_unsigned(run, refuser, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "no S3 credentials" in str(run.failure("s3", bucket="b"))
    assert refuser == []
    assert "AccessDenied: Not for you" in str(run.failure("s3", bucket="b", unsigned=True))
    assert [headers["Authorization"] for headers in refuser] == [None]


def test_credentials_in_the_options_replace_all_of_the_environments(run, refuser, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-another-key")
    assert run.failure("s3", bucket="b", access_key_id="mine", secret_access_key="s", region="eu-west-3").status == 403
    [headers] = refuser
    assert "Credential=mine/" in headers["Authorization"]
    assert "/eu-west-3/" in headers["Authorization"]
    assert headers["x-amz-security-token"] is None


def test_the_endpoint_option_wins_over_the_environment(run, bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{free_port()}")
    assert keys(run, bucket, endpoint=bucket.endpoint) == []


def test_a_workflow_fans_out_over_a_listing(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("FANFOLD_HOME", str(tmp_path / "home"))
    bucket.put("in/1", "one")
    bucket.put("in/2", "two")
    (tmp_path / "flow.yaml").write_text(
        """
id: fetch
steps:
  - {id: found, s3: NAME}
  - id: texts
    each: "{{ steps.found.objects }}"
    steps:
      - {id: get, s3: {action: download, bucket: NAME, key: "{{ item.key }}"}}
    result: "{{ read(steps.get.file) }}"
outputs: {all: "{{ steps.texts.results | join(' ') }}"}
""".replace("NAME", bucket.name)
    )
    assert fanfold.run(tmp_path / "flow.yaml").outputs == {"all": "one two"}
