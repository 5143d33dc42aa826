"""`@fanfold.step`: recorded calls within a plain function."""

import asyncio
import inspect
import string
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pytest
from support import lines

import fanfold

pytestmark = pytest.mark.usefixtures("home")


def results(run):
    return [row.error or row.result for row in run.results()]


def note(text):
    with open("calls", "a") as file:
        print(text, file=file)


def fail_until_mended():
    if not Path("mended").exists():
        raise RuntimeError("not yet")


def mended(run, **options):
    assert run.state == "failed", results(run)
    Path("mended").touch()
    return fanfold.retry(run, **options)


@fanfold.step
def fetch(name):
    note(name)
    return [name, fanfold.current().idempotency_key]


@fanfold.step
async def fetch_later(name, delay=0):
    await asyncio.sleep(delay)
    note(name)
    return name.upper()


class Refused(Exception):
    def __init__(self, who, *, code):
        super().__init__(f"{who} is refused")
        self.code, self.lock = code, threading.Lock()


@fanfold.step
def refuse(who):
    note(f"refuse {who}")
    if not Path("mended").exists():
        raise Refused(who, code=7)
    return "let in"


@pytest.fixture(params=[{}, {"workers": 1}], ids=["threads", "workers"])
def where(request):
    return request.param


def test_a_retry_replays_steps_and_equal_calls_stay_apart(where):
    def work(item):
        fetched = [fetch(item), fetch(name=item), fetch("other")]
        fail_until_mended()
        return fetched

    run = mended(fanfold.each(["a"], work, **where), **where)
    [fetched] = results(run)
    assert [name for name, _ in fetched] == lines("calls") == ["a", "a", "other"]
    assert len({key for _, key in fetched}) == 3
    assert (run.status()["unused_calls"], run.status()["repeated"]) == (0, 0)


def test_the_order_of_calls_does_not_matter_on_threads_or_in_gather(where):
    def order():
        return "cba" if Path("mended").exists() else "abc"

    def on_threads(item):
        with ThreadPoolExecutor(3) as pool:
            fetched = {name: got for name, (got, _) in zip(order(), pool.map(fetch, order()), strict=True)}
        (thread := threading.Thread(target=fetch, args=["d"])).start()
        thread.join()
        fail_until_mended()
        return fetched

    async def gathered(item):
        fetched = dict(zip(order(), await asyncio.gather(*map(fetch_later, order())), strict=True))
        fail_until_mended()
        return fetched

    first, second = fanfold.each([1], on_threads, **where), fanfold.each([1], gathered, **where)
    assert results(mended(first, **where)) == [{"a": "a", "b": "b", "c": "c"}]
    assert results(mended(second, **where)) == [{"a": "A", "b": "B", "c": "C"}]
    assert sorted(lines("calls")) == list("aabbccd")


def test_a_pool_that_items_share_records_each_call_for_its_own_item():
    with ThreadPoolExecutor(1) as pool:
        run = fanfold.each(["abc"] * 3, lambda item: pool.submit(fetch, item).result()[1])
        assert len(set(results(run))) == 3
        assert pool.submit(fetch, "outside").result()[0] == "outside"


def test_a_caught_exception_is_replayed_and_one_that_ended_the_item_is_tried_again(where):
    def work(item):
        try:
            first = refuse("first")
        except Refused as error:
            first = [str(error), error.code]
        return [first, refuse("second")]

    run = fanfold.each([1], work, **where)
    [cause] = run.status()["fanouts"][0]["causes"]
    assert (cause["step"], cause["message"]) == ("refuse", "Refused: second is refused")
    assert results(mended(run, **where)) == [[["first is refused", 7], "let in"]]
    assert lines("calls") == ["refuse first", "refuse second", "refuse second"]


@pytest.mark.parametrize(
    "error", [KeyError("k"), FileNotFoundError(2, "gone", "a.txt"), UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad")]
)
def test_a_replayed_exception_has_its_class_and_its_text(error):
    seen = []

    @fanfold.step
    def risky():
        raise error

    def work(item):
        try:
            risky()
        except Exception as caught:
            seen.append(caught)
        fail_until_mended()

    mended(fanfold.each([1], work))
    assert seen[0] is error
    assert seen[1] is not error
    assert (type(seen[1]), str(seen[1]), seen[1].args) == (type(error), str(error), error.args)


def test_one_retry_mends_all_the_calls_that_failed_side_by_side_and_none_in_flight_is_lost():
    async def work(item):
        calls = [asyncio.to_thread(refuse, "a"), asyncio.to_thread(refuse, "b"), fetch_later("slow", 0.2)]
        return await asyncio.gather(*calls)

    assert results(mended(fanfold.each([1], work))) == [["let in", "let in", "SLOW"]]
    assert lines("calls").count("slow") == 1


def test_a_steps_retry_keeps_its_key_and_the_functions_retry_replays_it():
    tries = []

    @fanfold.step(retry=1)
    def flaky():
        tries.append((fanfold.current().attempt, fanfold.current().idempotency_key))
        return 1 / (len(tries) - 1)

    run = fanfold.each([1], lambda item: flaky() / (fanfold.current().attempt - 1), retry=1)
    assert results(run) == [1.0]
    assert tries == [(1, tries[0][1]), (2, tries[0][1])]


def test_editing_a_step_reruns_it_alone_and_makes_no_other_stale():
    def version(edited):
        @fanfold.step
        def first():
            note("first")
            return "old"

        if edited:

            @fanfold.step
            def first():
                note("first")
                return "new"

        def work(item):
            value = first()
            fetch("unrelated")
            fail_until_mended()
            return value

        return work

    run = mended(fanfold.each([1], version(False)), function=version(True))
    assert (results(run), lines("calls")) == (["new"], ["first", "unrelated", "first"])
    assert run.status()["repeated"] == 1


def test_recorded_calls_that_a_replay_does_not_make_are_counted(cli):
    def work(item):
        fetch(str(uuid.uuid4()))
        fail_until_mended()

    assert mended(fanfold.each([1, 2], work)).status()["unused_calls"] == 2
    assert "2 recorded calls of steps went unused" in cli.run("status").stdout


def test_an_argument_that_cannot_be_stored_is_refused_unless_it_is_ignored():
    class Api:
        @fanfold.step
        def get(self, name):
            note(name)

        @fanfold.step(ignore=["self", "trace"])
        def put(self, name, trace):
            note(name)

    def work(item):
        Api().put("put", uuid.uuid4())
        Api().get("get")

    run = fanfold.retry(fanfold.each([1], work))
    assert "ignore=['self']" in results(run)[0]
    assert lines("calls") == ["put"]


def test_arguments_of_different_types_are_different_calls():
    values = [1, 1.0, True, "1", None, float("nan"), b"1", "2024-01-02", date(2024, 1, 2), [], {}]
    show = fanfold.step(lambda value: repr(value))

    def work(item):
        shown = sorted(map(show, reversed(values) if Path("mended").exists() else values[::2]), key=str)
        fail_until_mended()
        return shown

    assert results(mended(fanfold.each([1], work))) == [sorted(map(repr, values))]


def test_a_step_that_is_defined_in_the_function_is_known_by_the_variables_that_it_uses():
    def work(item):
        def ask(name):
            return fanfold.step(lambda: name.upper())()

        answers = [ask(name) for name in ("ba" if Path("mended").exists() else "ab")]
        fail_until_mended()
        return answers

    assert results(mended(fanfold.each([1], work))) == [["B", "A"]]


@dataclass
class Page:
    day: date
    words: tuple[str, ...]


def test_a_result_has_its_annotated_type_fresh_and_replayed(where):
    @fanfold.step
    def read() -> list[Page]:
        return [Page(date(2024, 1, 2), ("a",))]

    def work(item):
        note(read() == [Page(date(2024, 1, 2), ("a",))])
        fail_until_mended()

    mended(fanfold.each([1], work, **where), **where)
    assert lines("calls") == ["True", "True"]


def test_steps_nest_and_each_logs_under_its_own_address(where):
    @fanfold.step
    def outer():
        print("from outer")
        fetch("inner")
        fail_until_mended()

    run = mended(fanfold.each([1], lambda item: outer(), **where), **where)
    assert (run.state, lines("calls")) == ("success", ["inner"])
    [address] = {line.address for line in run.logs() if line.text == "from outer"}
    assert address.startswith("each[0].python.outer#")


def test_a_time_out_ends_the_wait_for_a_plain_or_an_async_step():
    never = threading.Event()
    stuck = fanfold.step(timeout=0.05)(lambda: never.wait())

    @fanfold.step(timeout=0.05)
    async def hang():
        await asyncio.Event().wait()

    run = fanfold.each([1, 2], lambda item: stuck() if item == 1 else asyncio.run(hang()))
    never.set()
    assert results(run) == ["timed out after 0.05s"] * 2


def test_a_call_that_the_function_cancels_leaves_the_others_alone(where):
    async def work(item):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(fetch_later("never", 60), 0.1)
        return await fetch_later("next")

    assert results(fanfold.each([1], work, **where)) == ["NEXT"]


def test_a_rate_holds_across_items():
    paced = fanfold.step(rate="50/s", quota="paced")(lambda item: time.time())
    times = results(fanfold.each(range(6), paced))
    assert max(times) - min(times) > 0.05


def test_a_cached_step_is_called_once_across_items_and_runs():
    @fanfold.step(cache=True)
    def look_up(name):
        note(name)
        return name * 2

    for _ in range(2):
        assert results(fanfold.each(["a", "b", "a"], look_up)) == ["aa", "bb", "aa"]
    assert sorted(lines("calls")) == ["a", "b"]


def test_a_cached_step_that_reads_an_outer_object_needs_a_version():
    template = string.Template("old $x")

    def fill(x):
        return template.substitute(x=x)

    assert "Give a 'version'" in fanfold.each(["a"], fanfold.step(cache=True)(fill)).error
    for version, word in enumerate(["old", "new"]):
        template.template = f"{word} $x"
        assert results(fanfold.each(["a"], fanfold.step(cache=True, version=version)(fill))) == [f"{word} a"]


def test_outside_a_run_a_step_is_a_plain_call_and_current_works():
    assert fetch("a")[1] != fetch("a")[1]
    assert asyncio.run(fetch_later("a")) == "A"
    assert fanfold.current().attempt == 1


def test_a_plain_step_in_an_async_function_says_what_to_do():
    async def work(item):
        return fetch(item)

    assert "asyncio.to_thread(fetch" in results(fanfold.each([1], work))[0]


@pytest.mark.parametrize("options", [{"retry": -1}, {"rate": "fast"}, {"quota": "q"}, {"ignore": "nothing"}])
def test_bad_options_are_refused_where_the_step_is_defined(options):
    with pytest.raises(fanfold.UsageError):
        fanfold.step(**options)(lambda item: item)


def test_steps_work_in_the_function_of_a_workflow_file(flow):
    Path("work.py").write_text(
        "import fanfold, os\n"
        "@fanfold.step\n"
        "def pay():\n    print('paid', file=open('calls', 'a'))\n"
        "def main():\n    pay()\n    os.stat('mended')\n"
    )
    assert mended(flow("steps: [{python: 'work.py:main'}]")).state == "success"
    assert lines("calls") == ["paid"]


def test_a_step_is_known_by_its_file_wherever_it_runs(anywhere):
    Path("a.txt").write_text("text")
    calls, mended_file = Path("calls").absolute(), Path("mended").absolute()

    @fanfold.step
    def same(file, path):
        print("called", file=calls.open("a"), flush=True)
        return file

    def work(file):
        text = Path(same(file, str(file))).read_text()
        assert mended_file.exists()
        return [text, *fanfold.each([file], lambda inner: Path(inner).read_text()).values()]

    run = mended(fanfold.each("*.txt", work, **anywhere), **anywhere)
    assert (results(run), lines("calls")) == ([["text", "text"]], ["called"])


def test_the_closures_of_one_factory_and_different_lambdas_are_different_steps():
    def asker(model):
        return fanfold.step(lambda: model)

    steps = [asker("small"), asker("large"), fanfold.step(lambda: "one"), fanfold.step(lambda: "two")]

    def work(item):
        answers = [step() for step in (reversed(steps) if Path("mended").exists() else steps)]
        fail_until_mended()
        return answers

    assert results(mended(fanfold.each([1], work))) == [["two", "one", "large", "small"]]


def test_reuse_sees_through_a_step():
    def work(item):
        return fetch(item)[0]

    assert [fanfold.each(["a"], work, reuse=True).values() for _ in range(2)] == [["a"]] * 2
    assert lines("calls") == ["a"]


@pytest.mark.parametrize("options", [{}, {"workers": 1}])
def test_a_forgotten_await_fails_the_item(options):
    @fanfold.step
    async def send(how):
        return how

    async def work(how):
        if how == "dropped":
            send(how)
        elif how == "in text":
            return f"{fanfold.llm_async(how)}"
        elif how == "cancelled":
            asyncio.create_task(send(how)).cancel()
        elif how == "gathered":
            return await asyncio.gather(send(how), send(how))
        return None

    assert inspect.iscoroutinefunction(send)
    dropped, in_text, *others = results(fanfold.each(["dropped", "in text", "cancelled", "gathered"], work, **options))
    assert dropped == "UsageError: send was never awaited, so it has not run. Write: await send(...)"
    assert "llm_async was never awaited" in in_text
    assert others == [None, ["gathered", "gathered"]]
    assert "send was never awaited" in results(fanfold.each([1], lambda how: [send(how)], **options))[0]
    assert fanfold.each([1], lambda how: send(how), **options).values() == [1]
    assert fanfold.each([1], send, **options).values() == [1]
