import botocore.session
import pytest

from fanfold.storage.botocore_models import load_quickly


@pytest.mark.parametrize("service", ["s3", "sts", "sso"])
@pytest.mark.parametrize("kind", ["service-2", "endpoint-rule-set-1", "paginators-1"])
def test_the_models_are_those_that_botocore_would_load(service, kind):
    session = botocore.session.get_session()
    theirs = session.get_component("data_loader")
    load_quickly(session)
    ours = session.get_component("data_loader")
    assert ours is not theirs and ours.search_paths == theirs.search_paths
    assert outcome(ours, service, kind) == outcome(theirs, service, kind)


def outcome(loader, service, kind):
    try:
        return loader.load_service_model(service, kind)
    except botocore.exceptions.DataNotFoundError:
        return None
