"""`fanfold.start`: rows as they end, `await`, and the loops on which async functions run."""

import asyncio
import itertools
import subprocess
import sys
import threading
from contextlib import asynccontextmanager

import httpx
import pytest
from fastapi import FastAPI
from support import wait_until, write

import fanfold

pytestmark = pytest.mark.usefixtures("home")


async def double(n):
    await asyncio.sleep(0)
    return n * 2


@pytest.mark.parametrize(("ordered", "order"), [(True, [0, 1, 2]), (False, [0, 2, 1])])
def test_rows_come_while_the_run_goes_on(ordered, order):
    release, seen = threading.Event(), []
    run = fanfold.start(range(3), lambda n: n != 1 or release.wait(), ordered=ordered)
    for row in run:
        seen.append(row.index)
        if len(seen) == order.index(1):
            assert run.state == "running"
            release.set()
    assert (sorted(seen), seen[-1], run.state) == ([0, 1, 2], order[-1], "success")


@pytest.mark.parametrize("ordered", [True, False])
def test_every_item_has_its_row_even_if_it_never_starts(ordered):
    rows = list(fanfold.start(range(2500), lambda n: 1 / (n - 1200), stop_after=1, ordered=ordered))
    assert sorted(row.index for row in rows) == list(range(2500))
    assert (rows[0].state, rows[-1].state) == ("success", "pending")


def test_a_stream_is_answered_before_it_ends_and_leaving_the_loop_interrupts_it():
    for row in fanfold.start(itertools.count(), double, stream=True):
        if row.index == 3:
            break
    assert row.result == 6
    wait_until(lambda: fanfold.get().state == "interrupted")


def test_wait_and_cancel():
    assert fanfold.start([1], double).wait().values() == [2]
    started = threading.Event()

    async def hang(n):
        started.set()
        await asyncio.Event().wait()

    run = fanfold.start([1], hang)
    started.wait()
    run.cancel()
    assert run.wait().state == "cancelled"


def test_async_functions_their_steps_and_their_source_run_on_the_callers_loop():
    async def main():
        loop = asyncio.get_running_loop()

        @fanfold.step
        async def is_here(n):
            return asyncio.get_running_loop() is loop

        async def work(n):
            return [asyncio.get_running_loop() is loop, await is_here(n), *(await fanfold.start([n], is_here)).values()]

        async def numbers():
            yield asyncio.get_running_loop() is loop

        assert (await fanfold.start([1], work)).values() == [[True] * 3]
        assert [(row.item, row.result) async for row in fanfold.start(numbers(), is_here, stream=True)] == [
            (True, True)
        ]
        with pytest.raises(fanfold.SourceError, match=r"missing\.csv"):
            await fanfold.start("missing.csv", work)
        with pytest.raises(fanfold.UsageError, match="concurrency"):
            [row async for row in fanfold.start([1], work, concurrency=0)]

    asyncio.run(main())


def test_a_caller_that_blocks_its_loop_at_once_is_served_and_one_that_does_so_later_is_told():
    async def cell():
        assert [row.result for row in fanfold.start([1, 2], double)] == [2, 4]
        release = asyncio.Event()

        async def waits(n):
            await release.wait()

        run = fanfold.start([1], waits)
        await asyncio.sleep(0)
        with pytest.raises(fanfold.UsageError, match="await run"):
            run.wait()
        run.cancel()
        assert run.state == "cancelled"

    asyncio.run(cell())


def test_a_loop_that_ends_interrupts_its_run_and_fails_no_item():
    async def main():
        started = asyncio.Event()

        async def hang(n):
            started.set()
            await asyncio.Event().wait()

        fanfold.start(range(20), hang)
        await started.wait()

    asyncio.run(main())
    assert (fanfold.get().state, fanfold.get().counts.failed) == ("interrupted", 0)


@pytest.mark.parametrize("disk", ["", "os.fdatasync = lambda file: time.sleep(0.02)"], ids=["quick", "slow"])
def test_a_script_that_ends_without_waiting_leaves_its_run_interrupted(disk):
    script = write("script.py", f"import fanfold, os, time\n{disk}\nfanfold.start(range(1000), str, rate='5/s')")
    assert "resume=True" in subprocess.run([sys.executable, script], capture_output=True, text=True).stderr
    assert fanfold.get().state == "interrupted"


def test_a_semaphore_serves_one_blocking_run_after_another():
    semaphore = asyncio.Semaphore(1)

    async def work(n):
        async with semaphore:
            await asyncio.sleep(0.001)

    assert [fanfold.each(range(3), work).state for _ in range(2)] == ["success"] * 2


def test_a_fastapi_handler_awaits_a_run_with_its_own_client_and_the_application_keeps_answering(server):
    import socket

    import uvicorn

    asked, release = threading.Event(), threading.Event()
    server.reply(r"/items/\d", lambda request: (asked.set(), release.wait(), {"path": request.path})[2])

    @asynccontextmanager
    async def lifespan(app):
        async with httpx.AsyncClient(base_url=server.url) as app.state.client:
            app.state.loop = asyncio.get_running_loop()
            yield

    app = FastAPI(lifespan=lifespan)

    async def look_up(n):
        assert asyncio.get_running_loop() is app.state.loop
        return (await app.state.client.get(f"/items/{n}")).json()["path"]

    @app.get("/all")
    async def all_items():
        return (await fanfold.start(range(3), look_up)).values()

    @app.get("/health")
    async def health():
        return "ok"

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, served = (
            f"http://127.0.0.1:{listener.getsockname()[1]}",
            uvicorn.Server(uvicorn.Config(app, log_config=None)),
        )
        (serving := threading.Thread(target=served.run, args=[[listener]])).start()

        async def visit():
            async with httpx.AsyncClient(base_url=url, timeout=60) as client:
                both = asyncio.gather(client.get("/all"), client.get("/all"))
                await asyncio.to_thread(asked.wait, 60)
                assert ((await client.get("/health")).json(), both.done()) == ("ok", False)
                release.set()
                return [reply.json() for reply in await both]

        try:
            assert asyncio.run(visit()) == [["/items/0", "/items/1", "/items/2"]] * 2
        finally:
            release.set()
            served.should_exit = True
            serving.join()
