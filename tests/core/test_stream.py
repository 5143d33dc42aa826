"""`stream`: items start as they are read, and a source that is read again neither skips nor repeats a record."""

import asyncio
import itertools
import json
import signal
import sqlite3
import subprocess
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest
from support import Reply, counts, crash, lines, read_csv, wait_until, write

import fanfold
from fanfold.engine.fanout import stream
from fanfold.errors import FanfoldError
from fanfold.journal import digest_set

GET = """
steps:
  - id: all
    each: {source}
    stream: true
    concurrency: 1
    {more}
    steps: [{{http: "{{{{ env('SERVER') }}}}/{{{{ item.id }}}}"}}]
"""


def records(ids):
    return "".join(f'{{"id": {id}}}\n' for id in ids)


def items(run):
    return [row.item for row in run.results()]


def stopped(call):
    """The run that a call leaves, whether or not it raises for that."""
    with suppress(FanfoldError):
        call()
    return fanfold.get()


def test_a_line_starts_while_the_pipe_is_open_and_a_killed_run_needs_its_input_again(cli, server):
    command = ("each", "-", "--stream", "-j", "1", "--http", server.url + "/{{ item }}")
    running = cli.start(*command, stdin=subprocess.PIPE)
    gate = server.hold("/c")
    for count, line in enumerate([b"a\n", b"b\n", b"c\nd\n"], 1):
        running.send(line)
        server.wait_for_requests(count)
    assert fanfold.get().status()["fanouts"][0]["closed"] is False
    crash(running, gate)

    assert "--resume" in cli.run("resume", code=1).stderr
    assert (server.paths, fanfold.get().state) == (["/a", "/b", "/c", "/c", "/d"], "interrupted")
    assert "record 1 of the input" in cli.run(*command, "--resume", stdin="a\nX\nc\nd\ne\n", code=2).stderr
    assert (len(server.paths), fanfold.get().state) == (5, "interrupted")
    status = cli.json(*command, "--resume", stdin="a\nb\nc\nd\na\ne\n")
    assert (status["state"], counts(status), server.paths[5:]) == ("success", {"success": 6}, ["/a", "/e"])


@pytest.mark.parametrize(
    ("options", "again", "total"),
    [
        ((), "abcd", 4),
        (("--key", "item"), "dcba", 4),
        (("--state-store", "state"), "abcd", 4),
        (("--more", "['x'] if item == 'b' else []"), "abcd", 5),
    ],
    ids=["repeated", "by key", "in a store", "with found items"],
)
def test_resume_goes_on_with_a_pipe_whose_writer_has_died(cli, options, again, total):
    command = ("each", "-", "--stream", *options, "-o", "out.jsonl", "--resume", "--", "echo {{ item }} >> log")
    first = cli.json(*command, stdin="a\nb\n")
    assert "goes on with the input that it has not had" in cli.run(*command, stdin="\n".join(again)).stderr
    assert (fanfold.get().id, fanfold.get().state, fanfold.get().counts.success) == (first["run"], "success", total)
    assert len(lines("log")) == len(set(lines("log"))) == len(lines("out.jsonl")) == total


def test_resume_refuses_another_input_for_a_pipe_that_has_ended_and_without_it_a_new_run_starts(cli):
    source, action = ("each", "-", "--stream", "--batch", 2), ("--", "echo {{ item | join }} >> log")
    for _ in range(2):
        cli.run(*source, *action, stdin="a\nb\nc\n")
    cli.run(*source, "--resume", *action, stdin="a\nb\nc\nd\n")
    assert "--fresh" in cli.run(*source, "--resume", *action, stdin="x\n", code=2).stderr
    assert sorted(lines("log")) == ["ab", "ab", "c", "c", "d"]


def test_ctrl_c_that_also_ends_the_writer_is_not_the_end_of_the_input(cli):
    running = cli.start("each", "-", "--stream", "-o", "out.csv", "--", "touch", "{{ item }}", stdin=subprocess.PIPE)
    running.send(b"first\n")
    wait_until(Path("first").exists)
    running.signal(signal.SIGINT)
    running.popen.stdin.close()
    assert "the same command with --resume" in running.wait(130).stderr
    assert not Path("out.csv").exists()


def test_a_retry_of_the_step_does_not_take_the_rest_of_a_pipe_for_all_of_it(cli):
    fails_once = "{run: 'test -e seen || { touch seen; false; }'}"
    options = "stream: true, key: item, stop_after: 1, retry: {times: 1, delay: 0}"
    write("flow.yaml", f"steps: [{{each: {{file: /dev/stdin}}, {options}, steps: [{fails_once}]}}]")
    running = cli.start("run", "flow.yaml", stdin=subprocess.PIPE)
    running.send(b"a\n")
    assert "give it again" in running.wait(1).stderr


def test_a_pipe_that_stays_open_names_the_flag(cli):
    running = cli.start("each", "-", "--", "echo", "{{ item }}", stdin=subprocess.PIPE)
    running.send(b"a\n")
    wait_until(lambda: "--stream" in running.stderr)
    running.popen.stdin.close()
    assert running.wait().stdout == "a\n"


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("a.jsonl", b'{"id": 1}\n{"id": 2}\n{"id": \n{"id": 4}\n', 3),
        ("a.jsonl", b'{"id": 1}\n{"id": 2}\n{"id": "\xff"}\n{"id": 4}\n', 3),
        ("a.csv", b"id,x\n1,a\n2,a\n3,\xff\n4,a\n", 4),
        ("a.csv", b"id,x\n1,a\n2,a\n3,a,b\n4,a\n", 4),
    ],
)
def test_a_bad_line_fails_there_and_a_retry_goes_on_once_it_is_mended(flow, server, name, content, line):
    Path(name).write_bytes(content)
    run = flow(GET.format(source=name, more="save: out.csv"))
    assert (run.state, server.paths, run.counts.success) == ("failed", ["/1", "/2"], 2)
    assert f"{name}:{line}:" in run.error
    assert not Path("out.csv").exists()

    write(name, records([1, 2, 3, 4]) if "json" in name else "id,x\n1,a\n2,a\n3,a\n4,a\n")
    assert fanfold.retry(run).state == "success"
    assert server.paths == ["/1", "/2", "/3", "/4"]
    assert [row["id"] for row in read_csv("out.csv")] == ["1", "2", "3", "4"]


def test_a_pipe_that_failed_at_a_line_goes_on_with_resume(cli):
    command = ("each", "-", "--stream", "--format", "jsonl", "-j", "1", "--", "echo {{ item.id }} >> log")
    assert "standard input:2" in cli.run(*command, stdin='{"id": 1}\n{\n', code=2).stderr
    cli.run(*command[:2], "--resume", *command[2:], stdin=records([1, 2]))
    assert lines("log") == ["1", "2"]


@pytest.mark.parametrize("again", [[1], [2, 1, 3], []])
def test_without_a_key_a_changed_source_is_refused(flow, server, again):
    write("a.jsonl", records([1, 2]) + "{\n")
    run = flow(GET.format(source="a.jsonl", more=""))
    write("a.jsonl", records(again))
    status = stopped(lambda: fanfold.retry(run)).status()
    assert (status["state"], server.paths) == ("interrupted", ["/1", "/2"])
    assert "must first repeat the stored items" in status["halt"]["message"]


def test_stored_keys_are_skipped_and_counted(flow, server, monkeypatch):
    monkeypatch.setattr(digest_set, "IN_MEMORY", 2)
    write("a.jsonl", records([1, 2, 1, 3]) + '{"other": 1}\n')
    run = flow(GET.format(source="a.jsonl", more="key: item.id"))
    assert "record 4 has no key" in run.error
    assert run.status()["fanouts"][0]["duplicates"] == 1
    write("a.jsonl", records([5, 3, 4, 2, 5]))
    status = fanfold.retry(run).status()
    assert (status["state"], status["fanouts"][0]["duplicates"]) == ("success", 3)
    assert server.paths == ["/1", "/2", "/3", "/5", "/4"]


def test_a_generator_gives_its_next_item_only_after_the_last_has_run(home):
    ran = [threading.Event() for _ in range(3)]

    def numbers():
        for number in range(3):
            yield number
            assert ran[number].wait(30)

    run = fanfold.each(numbers(), lambda number: ran[number].set(), stream=True)
    assert (run.state, items(run)) == ("success", [0, 1, 2])


def test_an_async_generator_runs_on_the_callers_loop_and_gets_each_row_back_before_the_next(home):
    async def main():
        queue, rows = asyncio.Queue(), []

        async def numbers():
            while (number := await queue.get()) < 3:
                yield number

        queue.put_nowait(0)
        async for row in fanfold.start(numbers(), str, stream=True):
            rows.append(row.result)
            queue.put_nowait(len(rows))
        return rows

    assert asyncio.run(main()) == ["0", "1", "2"]


def test_a_generator_is_given_again_with_resume(home):
    seen = []

    def numbers(fails):
        yield from ({"n": n} for n in range(3))
        assert not fails
        yield {"n": 3}

    def work(row):
        seen.append(row["n"])

    options = {"stream": True, "key": lambda row: row["n"], "concurrency": 1}
    first = stopped(lambda: fanfold.each(numbers(fails=True), work, **options))
    run = fanfold.each(numbers(fails=False), work, resume=True, **options)
    assert (run.id, run.state, seen) == (first.id, "success", [0, 1, 2, 3])


def test_an_async_generator_streams(home):
    async def numbers():
        for number in range(3000):
            yield {"n": number}
        await asyncio.sleep(0)

    run = fanfold.each(numbers(), lambda row: row["n"], stream=True)
    assert [row.result for row in run.results()] == list(range(3000))


def test_an_endless_generator_is_read_with_a_bounded_lead_and_is_no_success(home):
    counter, leads = itertools.count(), []

    async def work(number):
        if number % 1000 == 0:
            await asyncio.sleep(0.02)
            leads.append(next(counter) - number)
        assert number < 8000

    run = fanfold.each(counter, work, stream=True, stop_after=1, concurrency=200)
    assert run.state == "failed"
    assert "not read to its end" in run.error
    assert leads and max(leads) < 6 * stream.LEAD_ITEMS


def test_a_generator_that_raises_keeps_what_it_gave(home):
    def numbers():
        yield from range(3)
        raise OSError("lost")

    rows = []
    with pytest.raises(FanfoldError, match="OSError: lost"):
        rows.extend(row.result for row in fanfold.start(numbers(), str, stream=True))
    assert (fanfold.get().state, rows) == ("failed", ["0", "1", "2"])
    with pytest.raises(FanfoldError, match="OSError: lost"):
        fanfold.each(numbers(), str, stream=True)


def test_a_slow_stream_gets_a_partial_batch(home, monkeypatch):
    monkeypatch.setattr(stream, "LINGER_SECONDS", 0.05)
    ran = threading.Event()

    def numbers():
        yield 0
        assert ran.wait(30)
        yield 1

    assert items(fanfold.each(numbers(), lambda batch: ran.set(), stream=True, batch=100)) == [[0], [1]]


@pytest.mark.parametrize("batch", ["700", "{bytes: 4kB}", "700\n    split_failed: true"])
def test_the_batches_of_a_file_are_those_without_stream(flow, batch):
    write("a.jsonl", records(range(3500)))
    text = """
steps:
  - each: a.jsonl
    stream: %s
    batch: %s
    steps: [{assert: "1234 not in item | map(attribute='id')"}, {set: "{{ item | length }}"}]
"""
    plain, streamed = (list(flow(text % (flag, batch)).results()) for flag in ("false", "true"))
    assert streamed == plain
    assert sum(row.state == "failed" for row in plain) == 1


def test_batches_go_on_after_a_bad_line(flow):
    write("a.jsonl", records(range(5)) + "{\n")
    run = flow("steps: [{each: a.jsonl, stream: true, batch: 2, steps: [{sleep: 0}]}]")
    write("a.jsonl", records(range(8)))
    assert [[row["id"] for row in batch] for batch in items(fanfold.retry(run))] == [[0, 1], [2, 3], [4], [5, 6], [7]]


def test_a_stream_keeps_each_value_in_order(home):
    seen = {name: [] for name in range(7)}

    async def work(number):
        await asyncio.sleep(0)
        seen[number % 7].append(number)

    run = fanfold.each(iter(range(1500)), work, stream=True, per="item % 7", per_concurrency=1)
    assert run.state == "success"
    assert seen == {name: list(range(name, 1500, 7)) for name in range(7)}


def test_a_query_streams_into_a_table_and_a_repeated_row_stops_it(flow):
    text = """
steps:
  - each: {sql: "select range %% %d as id from range(2500)"}
    stream: true
    save: {table: t, on: "sqlite:out.db", upsert: id}
    steps: [{set: {twice: "{{ item.id * 2 }}"}}]
"""
    run = flow(text % 2100)
    assert (run.state, run.counts.success) == ("failed", 2100)
    assert "same key to upsert by" in run.error
    assert flow(text % 2500).state == "success"
    with closing(sqlite3.connect("out.db")) as db:
        assert db.execute("select count(*), sum(twice - 2 * id) from t").fetchone() == (2500, 0)


PAGED = """
steps:
  - each: {http: "{{ env('SERVER') }}/0", paginate: {next: page.json.next, items: page.json.rows}, retry: 1}
    stream: %s
    steps: [{set: "{{ item.id }}"}]
"""


def serve_pages(server, pages, size, padding=""):
    def page(request):
        number = int(request.path[1:])
        rows = [{"id": id, "text": padding} for id in range(number * size, (number + 1) * size)]
        return {"rows": rows, "next": f"/{number + 1}" if number + 1 < pages else None}

    server.reply(r"/\d+", page)
    return page


def test_pages_have_no_limit_on_their_sum(flow, server):
    serve_pages(server, 100, 1000, "x" * 700)
    assert tuple(flow(PAGED % "true").counts)[:2] == (100_000, 100_000)


@pytest.mark.parametrize("streams", ["true", "false"])
def test_a_page_is_backed_off_and_tried_again(flow, server, streams):
    page = serve_pages(server, 4, 2)
    server.reply("/1", lambda request: Reply(429, headers={"Retry-After": "0"}) if request.nth == 1 else page(request))
    server.reply("/3", lambda request: 404 if request.nth == 1 else page(request))
    run = flow(PAGED % streams)
    assert (run.state, run.counts.success) == ("failed", 6 if streams == "true" else 0)
    assert "page 4" in run.error
    assert [row.result for row in fanfold.retry(run).results()] == list(range(8))


@pytest.mark.parametrize("rows", ["true", "false"])
def test_results_replace_no_file_that_a_streamed_glob_has_read(flow, rows):
    write("a.csv", "id\n1\n")
    write("b.csv", "id\n2\n")
    run = flow(f"steps: [{{each: {{glob: '*.csv', rows: {rows}}}, stream: true, save: b.csv, steps: [{{set: 1}}]}}]")
    assert "results never replace that" in run.error
    assert lines("b.csv") == ["id", "2"]


def test_reuse_of_a_stream_goes_by_its_key(flow, server):
    for ids in ([1, 2], [2, 3, 1]):
        write("a.jsonl", records(ids))
        assert flow(GET.format(source="a.jsonl", more="key: item.id\n    reuse: true")).state == "success"
    assert server.paths == ["/1", "/2", "/3"]


def test_a_stream_can_be_cancelled_while_it_waits(cli):
    running = cli.start("each", "-", "--stream", "--", "touch", "{{ item }}", stdin=subprocess.PIPE)
    running.send(b"first\n")
    wait_until(Path("first").exists)
    fanfold.get().cancel()
    assert "cancelled" in running.wait(1).stderr


def test_items_keep_their_idempotency_keys_when_an_edited_stream_is_read_again(flow, server):
    text = """
steps:
  - each: %s
    stream: true
    concurrency: 1
    steps: [{http: {url: "{{ env('SERVER') }}/{{ item }}", headers: {Key: "{{ idempotency_key }}"}}}]
"""
    server.reply("/b", 400)
    write("1.txt", "a\nb\nb\n")
    write("2.txt", "c\nb\na\n" + "\n" * 70_000 + "b\n")
    run = flow(text % "1.txt")
    write("flow.yaml", text % "2.txt")
    fanfold.retry(run, downstream=True)
    keys = [request.headers["Key"] for request in server.requests]
    assert server.paths == ["/a", "/b", "/b", "/c", "/b", "/b"]
    assert (keys[4:], len(set(keys))) == (keys[1:3], 4)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"stop_after": "5%"}, "give 'stop_after' a number"),
        ({"batch": {"partitions": 2}}, "by rows or by bytes"),
        ({"batch": 2, "key": "item[0]"}, "do not go with 'key'"),
        ({"reuse": True}, "needs a 'key'"),
    ],
)
def test_what_needs_the_total_is_refused(home, options, complaint):
    with pytest.raises(FanfoldError, match=complaint):
        fanfold.each(iter([1]), json.dumps, stream=True, **options)
