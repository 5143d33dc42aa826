import pytest
from support import Reply

from fanfold.tasks.http.failures import origin_of, status_failure
from fanfold.tasks.http.links import find_link

DATE = {"Date": "Sun, 09 Sep 2001 01:46:40 GMT"}  # 1,000,000,000


@pytest.mark.parametrize(
    ("status", "headers", "throttled", "wait"),
    [
        (429, {}, True, None),
        (429, {"Retry-After": "86400"}, True, 86400),
        (429, {"Retry-After": "soon"}, True, None),
        (429, {"Retry-After": "Sun, 09 Sep 2001 01:47:40 GMT", **DATE}, True, 60),
        (429, {"retry-after-ms": "250", "Retry-After": "1"}, True, 0.25),
        (429, {"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "6m0s"}, True, 360),
        (
            429,
            {"a-ratelimit-tokens-remaining": "0", "a-ratelimit-tokens-reset": "2001-09-09T01:46:45Z", **DATE},
            True,
            5,
        ),
        (403, {}, False, None),
        (403, {"Retry-After": "900"}, True, 900),
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1000003600", **DATE}, True, 3600),
        (403, {"X-Rate-Limit-Remaining": "0", "X-Rate-Limit-Reset": "1000000002000", **DATE}, True, 2),
        (403, {"X-RateLimit-Remaining": "4999", "X-RateLimit-Reset": "1000003600", **DATE}, False, None),
        (403, {"RateLimit-Remaining": "0", "RateLimit-Reset": "30"}, True, 30),
        (403, {"RateLimit": '"day";r=9;t=999, "burst";r=0;t=30'}, True, 30),
        (403, {"RateLimit": "limit=10, remaining=0, reset=30"}, True, 30),
        (403, {"RateLimit": '"burst";r=10;t=30'}, False, None),
        (503, {}, False, None),
        (503, {"Retry-After": "2"}, True, 2),
        (404, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "30"}, False, None),
    ],
)
def test_a_rate_limit_is_told_by_the_status_and_the_headers(status, headers, throttled, wait):
    failure = status_failure("no", status, headers)
    assert (failure.trouble == "throttled", failure.retry_after) == (throttled, wait)
    assert failure.retryable is (throttled or status == 503)


def test_only_some_statuses_are_not_the_items_fault():
    troubles = {status: status_failure("no", status, {}).trouble for status in range(400, 510)}
    assert {status: trouble for status, trouble in troubles.items() if trouble} == {
        **dict.fromkeys((401, 402, 403), "denied"),
        429: "throttled",
        **dict.fromkeys((502, 503, 504), "unavailable"),
    }


def test_an_origin_has_one_spelling_and_no_credentials():
    assert origin_of("HTTPS://me:pw@Example.com:443/a?b") == "https://example.com"
    assert origin_of("http://[::1]:81") == "http://[::1]:81"


@pytest.mark.parametrize(
    "header",
    [
        "</2>; rel=next",
        '</1>; rel="prev", </2>; x-y=1; rel="next"',
        '</2>; crossorigin; REL = "last NEXT"',
        r'</2>; title="a \"b\", <c>; rel=prev"; rel="next"',
        '</1>; title="; rel=next"; rel=prev; rel=next, </2>;rel=next',
        "</1>; rel=next; anchor=\"#part\", </2>; title*=UTF-8''%c3; rel=next",
    ],
)
def test_the_next_link_is_found(header):
    assert find_link(header, "next") == "/2"
    assert find_link(header, "first") is None


def test_a_relative_link_starts_from_where_a_redirect_led(flow, server):
    server.reply("/old", Reply(301, headers={"Location": "/v2/list/1"}))
    server.reply("/v2/list/1", Reply(200, [1], {"Link": "<2>; x-y=1; rel=next"}))
    server.reply("/v2/list/2", Reply(200, [2]))
    run = flow(f"""
        steps: [{{id: list, http: '{server.url.replace("//", "//me:pw@")}/old', paginate: link}}]
        outputs: {{items: "{{{{ steps.list.items }}}}"}}
    """)
    assert run.outputs == {"items": [1, 2]}
    assert all("Authorization" in request.headers for request in server.requests)
