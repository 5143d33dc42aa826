from digibee.pipelines import SUCCEED, check, for_each, pipeline, throw, untimed
from server.conftest import serve  # noqa: F401


def test_the_body_is_the_message_and_the_reply_the_final_one(serve):  # noqa: F811
    pipeline(for_each(), one=[SUCCEED], top={"name": "count them"})
    client = serve()
    reply = client.post("/count-them", json=[1, 2])
    assert (reply.status_code, reply.json()) == (200, {"total": 2, "success": 2, "failed": 0})
    assert (client.get("/count-them").status_code, len(client.runs())) == (405, 1)
    refused = client.post("/count-them", content="[1,", headers={"Content-Type": "application/json"})
    assert (refused.status_code, refused.json()["code"]) == (400, 400)


def test_a_rest_trigger_wraps_the_request(serve):  # noqa: F811
    pipeline(top={"name": "echo", "triggerSpec": {"type": "rest", "timeout": 30000}})
    message = serve().post("/echo?page=2", json={"a": 1}, headers={"X-Tag": "t"}).json()
    assert message.pop("headers")["x-tag"] == "t"
    assert message == {
        "body": {"a": 1},
        "queryAndPath": {"page": "2"},
        "method": "POST",
        "contentType": "application/json",
        "path": "/echo",
    }


def test_the_code_of_an_error_is_the_status(serve):  # noqa: F811
    pipeline(check("false", errorMessage="no", errorCode="{{ message.code }}"), file="strict.json")
    pipeline(throw(customErrorEnabled=True, customError='{"why": 1}', errorCode=409), file="custom.json")
    client = serve()
    strict, odd, custom = (
        client.post(path, json={"code": code}) for path, code in (("/strict", 422), ("/strict", 7), ("/custom", 0))
    )
    assert (strict.status_code, untimed(strict.json())) == (422, {"error": "no", "code": 422})
    assert (odd.status_code, custom.status_code, custom.json()) == (500, 409, {"why": 1})
