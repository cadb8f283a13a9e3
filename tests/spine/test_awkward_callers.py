"""Handlers, iterators and policies that are legal, but that a first design would not expect."""

import asyncio
import sys

import pytest

from pipeline import BulkEnqueueFailed, JobFailed, JobNotFound
from tests.support import wait_until


def test_a_subtask_that_exits_fails_its_job_and_no_other(app, start_worker):
    async def leave():
        sys.exit(3)

    @app.job("work", max_attempts=1)
    async def work(exits: bool) -> str:
        if exits:
            await asyncio.gather(leave())
        return "done"

    start_worker()
    with pytest.raises(JobFailed, match="SystemExit"):
        work.enqueue(True).result(60)
    assert work.enqueue(False).result(60) == "done"


def test_a_bulk_sends_while_its_iterator_blocks_and_an_error_there_hides_no_rejection(app, processor):
    def is_stored():
        try:
            return app.handle("default", "first").status(60)
        except JobNotFound:
            return None

    def jobs():
        app.policy("default")
        yield app.prepare("work", id="warm-up")
        yield app.prepare("work", id="first")
        wait_until(is_stored, "the job is stored")
        yield app.prepare("work", "x" * 2**21)
        raise KeyError("the source failed")

    with pytest.raises(BulkEnqueueFailed) as raised:
        app.enqueue_many(jobs())
    assert (len(raised.value.stored), len(raised.value.rejected)) == (2, 1)
    assert isinstance(raised.value.__cause__, KeyError)


def test_a_worker_serves_the_queue_that_a_policy_gives_its_kind(app, start_worker, tmp_path):
    work = app.job("work")(lambda: "done")
    (tmp_path / "pipeline.toml").write_text('[[types]]\nname = "work"\nqueue = "reports"\n')
    app.admin.apply(tmp_path / "pipeline.toml")
    start_worker()
    handle = work.enqueue()
    assert (handle.queue, handle.result(60)) == ("reports", "done")
