import pytest
from real.azurite import azurite_server, container  # noqa: F401
from real.s3 import bucket, s3_server  # noqa: F401


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.servers) for name in ("bucket", "container")])
def lake(request):
    """An empty bucket of S3, and then an empty container of Azure."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def standin(server, monkeypatch):
    """Stands in for S3 where moto cannot misbehave."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
    return server
