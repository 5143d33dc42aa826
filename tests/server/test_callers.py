"""One caller never gets what was fetched with another's credential."""

import pytest

FLOW = """
    inputs: {token: {type: secret, default: nobody}}
    triggers: [{webhook: {path: /me, wait: true, public: true}}]
    steps:
      - id: fetch
        each: [me]
        reuse: REUSE
        steps:
          - http: "{{ env('SERVER') }}/{{ item }}"
            headers: {Authorization: "{{ trigger.headers.authorization | default(inputs.token) }}"}
            cache: CACHE
"""


@pytest.mark.parametrize("option", ["CACHE", "REUSE"])
def test_results_are_kept_for_each_callers_credential(option, serve, server):
    api = serve(FLOW.replace(option, "true").replace("CACHE", "false").replace("REUSE", "false"))
    for name in ("ann", "ann", "bob"):
        api.anonymous.post("/me", headers={"Authorization": f"Bearer {name}-sends-this-header"}).raise_for_status()
    for name in ("ann", "ann", "bob"):
        given = {"inputs": {"token": f"{name}-gives-this-input"}}
        assert api.post("/api/workflows/flow/runs?wait=true", json=given).json()["state"] == "success"
    assert [request.headers["Authorization"].removeprefix("Bearer ")[:9] for request in server.requests] == [
        "ann-sends",
        "bob-sends",
        "ann-gives",
        "bob-gives",
    ]
