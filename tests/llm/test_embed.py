import duckdb
import pytest
from llm.standin import embeddings, only, refusal
from support import Reply, counts

EMBED = {"embed": "{{ item }}", "model": "text-embedding-3-small"}


def sent(model):
    return [request.json["input"] for request in model.requests if request.path == "/v1/embeddings"]


def test_rows_share_requests_and_each_has_its_own_vector_and_usage(model, for_each):
    texts = ["x" * size for size in range(1, 251)]
    run = for_each(texts, EMBED, window=250, save="vectors.parquet")
    results = [row.result for row in run.results()]
    assert [result["vector"] for result in results] == [[size, 0.5] for size in range(1, 251)]
    assert max(map(len, sent(model))) <= 100
    assert len(sent(model)) < 25
    assert sum(result["usage"]["tokens"] for result in results) == run.status()["usage"]["tokens"] == 2500
    assert sum(result["usage"]["cost"] for result in results) == pytest.approx(2500 * 0.02 / 1e6)
    assert duckdb.sql("select typeof(vector) from 'vectors.parquet'").fetchall()[0] == ("FLOAT[]",)


def test_a_text_that_the_server_refuses_fails_alone(model, for_each):
    def answer(request):
        return refusal("too long") if "bad" in request.json["input"] else embeddings(request.json)

    model.reply("/v1/embeddings", answer)
    run = for_each(["a", "b", "bad", "", "c", "d"], EMBED, window=6)
    assert counts(run.status()) == {"success": 4, "failed": 2}
    assert ["too long" in row.error or "empty" in row.error for row in run.results() if row.error] == [True, True]
    assert run.status()["usage"]["tokens"] == 40


def test_a_rate_limit_is_waited_out_by_all_the_rows_of_a_request(model, for_each):
    busy = Reply(429, "", {"retry-after-ms": "1"})
    model.reply("/v1/embeddings", lambda request: busy if request.nth == 1 else embeddings(request.json))
    assert counts(for_each("abcd", EMBED, window=4).status()) == {"success": 4}


@pytest.mark.parametrize(
    "data",
    [[], [{"index": 1, "embedding": [1]}], [{"embedding": [1]}] * 2, [{"embedding": []}], [{"embedding": [None]}]],
)
def test_a_reply_without_a_vector_for_each_text_fails(model, for_each, data):
    model.reply("/v1/embeddings", {"data": data})
    assert "no vector for each" in only(for_each("a", EMBED)).error


def test_dimensions_that_the_server_ignores_fail(model, for_each):
    assert "ignores `dimensions`" in only(for_each("a", EMBED | {"dimensions": 8})).error
