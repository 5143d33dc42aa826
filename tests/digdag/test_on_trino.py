import pytest


@pytest.mark.servers
def test_td_operators_run_on_trino(report, trino):
    report(trino.url("memory/default"))
