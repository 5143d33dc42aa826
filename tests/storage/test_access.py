"""Credentials, regions and back-off. Amazon's and Google's side is a stand-in."""

import datetime as dt
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from real.azurite import ACCOUNT, KEY
from support import Reply, wait_until

from fanfold.errors import DataError, UsageError
from fanfold.sinks import check_target
from fanfold.storage import globs
from fanfold.storage.store import Conflict, StorageError
from fanfold.storage.uris import locate

FOUND = {"ETag": '"v1"', "Last-Modified": "Tue, 04 Mar 2031 10:00:00 GMT"}


def refusal(status, code):
    return Reply(status, f"<Error><Code>{code}</Code><Message>No.</Message></Error>")


def read(uri):
    bucket, key = locate(uri)
    return bucket.get(key)[0]


@pytest.fixture
def profile(standin, monkeypatch, tmp_path):
    """Makes its lines the only settings."""
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "night")
    standin.reply(".*", Reply(200, "content", FOUND))
    return lambda lines: (tmp_path / "config").write_text(f"[profile night]\nendpoint_url = {standin.url}\n{lines}")


def test_a_profile_gives_the_keys_the_region_and_the_endpoint(standin, profile):
    profile("aws_access_key_id = of-the-profile\naws_secret_access_key = s\nregion = eu-north-1\n")
    assert read("s3://lake/a") == b"content"
    signed = standin.requests[0].headers["Authorization"]
    assert "Credential=of-the-profile/" in signed and "/eu-north-1/" in signed


def test_credentials_are_renewed_before_they_expire(standin, profile, tmp_path):
    def issue(key):
        expiry = (dt.datetime.now(dt.UTC) + dt.timedelta(minutes=5)).isoformat()
        keys = f'"AccessKeyId": "{key}", "SecretAccessKey": "s", "SessionToken": "t", "Expiration": "{expiry}"'
        (tmp_path / "issued").write_text(f'{{"Version": 1, {keys}}}')

    def signer():
        read("s3://lake/a")
        return standin.requests[-1].headers["Authorization"].partition("Credential=")[2].partition("/")[0]

    profile(f"credential_process = cat {tmp_path}/issued\n")
    issue("first")
    assert signer() == "first"
    issue("second")
    wait_until(lambda: signer() == "second")


def test_a_missing_profile_is_named(profile):
    with pytest.raises(StorageError, match="night"):
        read("s3://lake/a")


@pytest.mark.parametrize(("status", "code"), [(301, "PermanentRedirect"), (400, "AuthorizationHeaderMalformed")])
def test_a_wrong_region_is_followed(standin, status, code):
    def answer(request):
        if "/eu-west-3/" not in request.headers["Authorization"]:
            body = f"<Error><Code>{code}</Code><Region>eu-west-3</Region></Error>"
            return Reply(status, body, {"x-amz-bucket-region": "eu-west-3"})
        body = "<ListBucketResult><CommonPrefixes><Prefix>in/</Prefix></CommonPrefixes></ListBucketResult>"
        return Reply(200, body if "?" in request.path else "content", FOUND | {"x-amz-bucket-region": "eu-west-3"})

    standin.reply(".*", answer)
    assert read("s3://lake/a") == b"content"
    assert list(locate("s3://other")[0].list("", "/")) == ["in/"]


def test_slow_down_is_waited_out(standin):
    standin.reply(
        ".*",
        lambda request: refusal(503, "SlowDown") if standin.hits[request.path] < 3 else Reply(200, "content", FOUND),
    )
    assert read("s3://lake/a") == b"content"


def test_a_broken_download_goes_on_where_it_stopped(standin):
    content, cut = b"ab" * (1 << 20), (1 << 20) + 5

    def answer(request):
        start = int(request.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        if not start:
            return Reply(200, content[:cut], FOUND | {"Content-Length": str(len(content)), "Connection": "close"})
        return Reply(
            206, content[start:], FOUND | {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
        )

    standin.reply(".*", answer)
    assert read("s3://lake/a") == content


def test_a_denied_destination_is_refused(standin):
    standin.reply(".*", refusal(403, "AccessDenied"))
    with pytest.raises(UsageError, match=r"s3://lake/out\.csv: AccessDenied"):
        check_target("s3://lake/out.csv")


@pytest.mark.parametrize(("scheme", "extra"), [("s3", "s3"), ("az", "azure"), ("gs", "gcs")])
def test_a_missing_library_names_its_extra(monkeypatch, scheme, extra):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(DataError, match=rf"fanfold\[{extra}\]"):
        locate(f"{scheme}://never-opened/a")


@pytest.mark.parametrize(("uri", "said"), [("az://lake/a", "AZURE_STORAGE_ACCOUNT"), ("gcs://lake/a", "mean 'gs'")])
def test_a_store_that_cannot_be_named_says_what_is_lacking(uri, said):
    with pytest.raises(StorageError, match=said):
        locate(uri)


@pytest.mark.servers
@pytest.mark.parametrize("way", ["connection string", "signature"])
def test_azure_takes_its_other_credentials(container, monkeypatch, way):
    from azure.storage.blob import generate_container_sas

    container.put("a", "content")
    monkeypatch.delenv("AZURE_STORAGE_KEY")
    if way == "signature":
        expiry = dt.datetime.now(dt.UTC) + dt.timedelta(hours=1)
        monkeypatch.setenv(
            "AZURE_STORAGE_SAS_TOKEN",
            generate_container_sas(ACCOUNT, container.name, KEY, permission="rl", expiry=expiry),
        )
        with pytest.raises(UsageError, match="Authorization"):
            check_target(f"{container.uri}/out.csv")
    else:
        text = f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={container.endpoint}"
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    [file] = globs.matches(f"{container.uri}/*", Path())
    assert read(file.path) == b"content"


@pytest.mark.servers
def test_a_wrong_azure_key_is_refused(container, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_KEY", KEY[::-1].lstrip("="))
    with pytest.raises(StorageError, match="Authorization") as raised:
        list(globs.matches(f"{container.uri}/*", Path()))
    assert raised.value.trouble == "denied"


def test_azure_renews_a_token_of_its_chain(standin, monkeypatch):
    from azure.core.credentials import AccessToken

    class Chain:
        token = "first"

        def get_token(self, scope):
            return AccessToken(Chain.token, int(dt.datetime.now().timestamp()))

    monkeypatch.setattr("azure.identity.DefaultAzureCredential", Chain)
    monkeypatch.setattr("azure.storage.blob.ContainerClient.__init__", _without_tls_check())
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", ACCOUNT)
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"{standin.url}/{ACCOUNT}")
    standin.reply(".*", Reply(200, "content", FOUND))
    for Chain.token in ("first", "second"):
        read("az://lake/a")
        assert standin.requests[-1].headers["Authorization"] == f"Bearer {Chain.token}"


def _without_tls_check():
    """Azure's library keeps a token from any address but HTTPS, which the stand-in does not speak."""
    from azure.storage.blob import ContainerClient

    original = ContainerClient.__init__

    def start(self, url, name, credential, **options):
        original(self, url, name, None, **options)
        self.credential = credential

    return start


def test_google_is_listed_read_and_written_with_its_librarys_token(standin, monkeypatch):
    from google.oauth2.credentials import Credentials

    def listing(request):
        item = {"size": "7", "updated": "2031-03-04T10:00:00.000Z", "generation": "17"}
        if "pageToken" in parse_qs(urlsplit(request.path).query):
            return {"items": [item | {"name": "in/b.csv"}]}
        return {"items": [item | {"name": "in/a.csv"}], "nextPageToken": "more"}

    def objects(request):
        if request.headers.get("x-goog-if-generation-match", "17") != "17":
            return refusal(412, "PreconditionFailed")
        return Reply(200, "content", FOUND | {"x-goog-generation": "17"})

    monkeypatch.setattr("google.auth.default", lambda scopes: (Credentials("of-the-chain"), None))
    monkeypatch.setenv("GOOGLE_BASE_URL", standin.url)
    standin.reply("/lake/.*", objects)
    standin.reply(r"/storage/v1/b/lake/o\?.*", listing)
    files = list(globs.matches("gs://lake/in/*.csv", Path()))
    assert [Path(file).read_text() for file in files] == ["content"] * 2
    bucket, key = locate("gs://lake/in/a.csv")
    bucket.check_writable(key)
    assert bucket.put_if(key, b"x", files[0].version).etag == "17"
    with pytest.raises(Conflict):
        bucket.put_if(key, b"x", None)
    assert {request.headers["Authorization"] for request in standin.requests} == {"Bearer of-the-chain"}
