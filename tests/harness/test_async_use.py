import asyncio
import threading

import pytest

from pipeline import App, Fail
from pipeline.testing import Harness


@pytest.fixture
def app():
    return App()


def test_async_handlers_and_hooks_run_on_the_tests_loop(app):
    loops = {}

    def noting(name):
        async def note(*job):
            loops[name] = asyncio.get_running_loop()
            return job[0] if job else None

        return note

    for hook in ("on_startup", "on_shutdown", "on_dead", "before_enqueue"):
        getattr(app, hook)(noting(hook))

    @app.job("work")
    async def work(name: str, fails: bool = False) -> str:
        loops[name] = asyncio.get_running_loop()
        if fails:
            raise Fail
        return name

    async def scenario():
        async with Harness(app) as jobs:
            await work.aenqueue("adrain", fails=True)
            assert await jobs.adrain() == 1
            assert await jobs.arun(work.prepare("arun")) == "arun"
            assert await (await work.aenqueue("aresult")).aresult() == "aresult"
        return asyncio.get_running_loop()

    loop = asyncio.run(scenario())
    assert len(loops) == 7
    assert set(loops.values()) == {loop}


def test_a_sync_handler_stays_on_the_calling_thread_in_an_async_test(app):
    @app.job("where")
    def where() -> int:
        return threading.get_ident()

    async def scenario():
        async with Harness(app):
            return await (await where.aenqueue()).aresult(), where.enqueue().result()

    assert asyncio.run(scenario()) == (threading.get_ident(),) * 2


def test_an_async_handler_can_await_another_jobs_result_under_a_sync_drain(app):
    @app.job("factorial")
    async def factorial(n: int) -> int:
        return 1 if n == 0 else n * await (await factorial.aenqueue(n - 1)).aresult()

    with Harness(app):
        assert factorial.enqueue(4).result() == 24


def test_a_cancelled_drain_stops_its_handler_and_hands_the_job_back(app):
    started = asyncio.Event()

    @app.job("hang")
    async def hang() -> None:
        started.set()
        await asyncio.Event().wait()

    async def scenario():
        async with Harness(app) as jobs:
            await hang.aenqueue()
            drain = asyncio.create_task(jobs.adrain())
            await started.wait()
            drain.cancel()
            with pytest.raises(asyncio.CancelledError):
                await drain
            return jobs.assert_enqueued(hang)

    job = asyncio.run(scenario())
    assert (job.state, job.attempts) == ("ready", 0)


def test_a_dead_letter_hooks_error_is_raised_or_logged_as_the_drain_says(app, caplog):
    @app.job("doomed")
    def doomed() -> None:
        raise Fail

    @app.on_dead
    async def page(job):
        raise ConnectionError("no pager")

    with Harness(app) as jobs:
        doomed.enqueue()
        with pytest.raises(ConnectionError):
            jobs.drain()
        doomed.enqueue()
        jobs.drain(raise_errors=False)
    assert [record.event for record in caplog.records].count("on_dead_failed") == 1
