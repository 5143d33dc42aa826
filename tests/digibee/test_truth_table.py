"""Every row of the error policy: in sequence and in parallel, straight through and across a `kill -9`."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import pytest
from digibee.pipelines import SUCCEED, for_each, generate, pipeline, post, run, throw, untimed
from support import Reply, counts, wait_until

import fanfold

BAD, TOTAL = 1, 12  # in parallel, element 10 takes the slot that element 0 frees, and 11 that of the bad one
PARCELS = [{"ref": ref} for ref in range(TOTAL)]
ERROR = {"error": "HTTP 409 Conflict", "code": 409, "body": {"taken": True}, "ref": BAD}
HANDLED = {"returned": BAD}
RAISED = {"error": "no returns", "code": 503, "exception": "PipelineEngineRuntimeException"}
COUNTS = {"total": TOTAL, "success": TOTAL - 1, "failed": 1}


class Row(NamedTuple):
    policy: str
    fail_on_error: bool
    handler: str | None
    stops: bool
    fed: Any
    outputs: Any
    state: str


ROWS = [
    Row("reference", True, None, True, None, ERROR, "failed"),
    Row("reference", True, "gives", True, None, HANDLED, "warning"),
    Row("reference", False, None, False, ERROR, COUNTS, "warning"),
    Row("reference", False, "gives", False, HANDLED, COUNTS, "warning"),
    Row("reference", True, "raises", True, None, RAISED, "failed"),
    Row("reference", False, "raises", True, None, RAISED, "failed"),
    *(
        Row("current", fail_on_error, handler, False, None, COUNTS, "warning")
        for fail_on_error in (True, False)
        for handler in (None, "gives", "raises")
    ),
]
every_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: "-".join(map(str, row[:3])))
both_ways = pytest.mark.parametrize("parallel", [False, True], ids=["serial", "parallel"])


def plain(message):
    return message and {key: value for key, value in untimed(message).items() if key != "headers"}


class Scenario:
    """Element 0 passes. The bad one waits at a gate, and those after it at another, so that the order is known."""

    def __init__(self, server, row, parallel):
        self.server, self.row, self.parallel = server, row, parallel
        server.reply(f"/parcel/{BAD}", Reply(409, ERROR["body"]))
        server.reply("/handler|/next", lambda request: request.json)
        self.bad, self.later = server.hold(f"/parcel/{BAD}"), server.hold(r"/parcel/([2-9]|1\d)")
        self.in_flight = 9 if parallel else 0  # beside the bad one
        ending = (
            throw("no returns", errorCode=503)
            if row.handler == "raises"
            else generate('{"returned": {{ message.body.ref }}}')
        )
        handler = {"onException": "oops"} if row.handler else {}
        self.path = pipeline(
            for_each(itemIdentifier="ref", parallel=parallel, failOnError=row.fail_on_error, **handler),
            post(server.url + "/next"),
            generate("{{ message.body }}"),
            one=[post(server.url + "/parcel/{{ message.ref }}", stopOnClientError=True), SUCCEED],
            oops=[post(server.url + "/handler"), ending],
        )

    def fail_the_bad_one(self):
        self.bad.wait()
        self.later.wait(self.in_flight)
        self.bad.release()

    def bodies(self, path):
        return [request.json for request in self.server.requests if request.path == path]

    def verify(self, status):
        row = self.row
        assert (status["state"], plain(status["outputs"])) == (row.state, row.outputs)
        rest = {"success": 1, "cancelled": TOTAL - 2} if row.stops else {"success": TOTAL - 1}
        assert counts(status) == {"failed": 1, **rest}
        assert [*map(plain, self.bodies("/next"))] == ([] if row.state == "failed" else [row.outputs])
        handled = self.bodies("/handler")
        assert [*map(plain, handled[:1])] == ([ERROR] if row.handler else [])
        assert all(each == handled[0] for each in handled)
        heir = 11 if self.parallel else 2
        for ref in range(TOTAL):
            fed = [plain(body.get("previous")) for body in self.bodies(f"/parcel/{ref}")]
            assert bool(fed) == (not row.stops or ref < heir)
            assert all(each == (row.fed if ref == heir else None) for each in fed)


@every_row
@both_ways
def test_a_row(server, row, parallel):
    scenario = Scenario(server, row, parallel)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, scenario.path, PARCELS, row.policy)
        try:
            scenario.fail_the_bad_one()
            if row.stops:
                running.result()  # it ends although the other requests are still unanswered
            else:
                scenario.later.wait(scenario.in_flight + 1)
        finally:
            scenario.bad.release()
            scenario.later.release()
    scenario.verify(running.result().status(outputs=True))
    assert not server.repeated()


@every_row
@both_ways
def test_a_row_across_a_crash(cli, server, row, parallel):
    """The crash comes as late as the row allows: in the fed iteration, in onException, or just before the error."""
    scenario = Scenario(server, row, parallel)
    in_handler = server.hold("/handler") if row.stops and row.handler else None
    running = cli.start("run", scenario.path, "-i", f"message={json.dumps(PARCELS)}", "--digibee-policy", row.policy)
    if in_handler:
        scenario.fail_the_bad_one()
        in_handler.wait()
    elif row.stops:
        scenario.bad.wait()
        scenario.later.wait(scenario.in_flight)
    else:
        scenario.fail_the_bad_one()
        scenario.later.wait(scenario.in_flight + 1)
    running.kill()
    scenario.bad.release()
    (in_handler or scenario.bad).release()
    if not row.stops:
        scenario.later.release()
    wait_until(lambda: fanfold.get().state == "interrupted")
    scenario.verify(fanfold.resume().status(outputs=True))
    assert server.hits["/parcel/0"] == 1
    assert server.hits[f"/parcel/{BAD}"] == (2 if row.stops and not row.handler else 1)
    assert server.hits["/handler"] == (2 if in_handler else 1 if row.handler else 0)
