"""What an operator's retry of a flow runs again, and when."""

from datetime import UTC, datetime, timedelta

import pytest

from pipeline import App, Cancel, Fail, JobCancelled, JobFailed, current_flow, current_job
from pipeline.testing import Harness

NEW_YEAR = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
def app():
    app = App()
    app.runs, app.broken = [], {"ship"}

    @app.job("work")
    def work(name: str) -> str:
        app.runs.append(name)
        if name in app.broken:
            raise Fail("broken")
        return current_job().id

    app.work = work
    return app


@pytest.fixture
def jobs(app):
    with Harness(app, now=NEW_YEAR) as harness:
        yield harness


def run(app, name, **options):
    return current_flow().start(name, app.work.using(**options).prepare(name)).result()


def dead_saga(app, undo, **options_of_charge):
    saga = app.flow("saga")(lambda: [run(app, "charge", **options_of_charge), run(app, "ship")])
    saga.rollback(undo)
    with pytest.raises(JobFailed):
        (handle := saga.enqueue()).result()
    app.broken.clear()
    return handle


@pytest.mark.parametrize("key", [None, "customer"])
@pytest.mark.parametrize("wait", [{"delay": "7d"}, {"at": NEW_YEAR + timedelta(days=7)}])
def test_a_child_that_waited_for_its_time_still_does_and_holds_up_no_key(app, jobs, wait, key):
    @app.flow("flow")
    def flow() -> None:
        current_flow().start("remind", app.work.using(key=key, **wait).prepare("remind"))
        run(app, "ship")

    handle = flow.enqueue()
    jobs.drain(raise_errors=False)
    app.broken.clear()
    jobs.advance("1d")
    app.admin.retry(id=handle.id)
    jobs.drain()
    app.work.using(key=key).enqueue("other")
    jobs.advance(timedelta(days=6, milliseconds=-1))
    jobs.drain()
    assert app.runs == ["ship", "ship", "other"]
    jobs.advance("1ms")
    jobs.drain()
    assert (app.runs[3:], handle.status().state) == (["remind"], "completed")


@pytest.mark.parametrize("leaves_a_child_open", [False, True])
def test_a_flow_whose_rollback_failed_is_not_retried(app, jobs, leaves_a_child_open):
    def undo() -> None:
        if leaves_a_child_open:
            current_flow().start("later", app.work.using(delay="1d").prepare("later"))
        run(app, "refund")

    app.broken.add("refund")
    handle = dead_saga(app, undo)
    [skipped] = app.admin.retry(id=handle.id).skipped_jobs
    assert "its rollback failed" in skipped.problem
    jobs.drain()
    assert (app.runs, handle.status().state) == (["charge", "ship", "refund"], "dead")


@pytest.mark.parametrize(
    ("options", "again"),
    [({}, ["charge", "ship"]), ({"id": "7"}, ["ship"]), ({"idempotency_key": "7"}, ["ship"])],
)
def test_after_a_rollback_every_child_runs_anew_but_for_a_duplicate(app, jobs, options, again):
    handle = dead_saga(app, lambda: run(app, "refund"), **options)
    app.admin.retry(id=handle.id)
    jobs.drain()
    assert (app.runs, handle.status().state) == (["charge", "ship", "refund", *again], "completed")


def test_a_child_whose_rollback_failed_starts_anew_only_once_it_is_deleted(app, jobs):
    saga = app.flow("saga")(lambda: [run(app, "charge"), run(app, "ship")])
    saga.rollback(lambda: run(app, "refund"))
    app.broken.add("refund")
    handle = app.flow("parent")(lambda: current_flow().start("saga", saga.prepare()).result()).enqueue()
    jobs.drain(raise_errors=False)
    app.broken.clear()
    app.admin.retry(id=handle.id)
    with pytest.raises(JobFailed, match="its rollback failed"):
        handle.result()
    assert app.runs == ["charge", "ship", "refund"]
    app.admin.delete(type="saga")
    app.admin.retry(id=handle.id)
    handle.result()
    assert app.runs[3:] == ["charge", "ship"]


@pytest.mark.parametrize("work", [[], ["step"], ["child"], ["step", "open child"]])
def test_a_flow_that_raises_cancel_is_rolled_back_if_it_has_begun_work(app, jobs, work):
    @app.flow("saga")
    def saga():
        flow = current_flow()
        if "step" in work:
            flow.step("step", app.runs.append, "step")
        if "child" in work:
            run(app, "child")
        if "open child" in work:
            flow.start("later", app.work.using(delay="1d").prepare("later"))
        raise Cancel("withdrawn")

    saga.rollback(lambda: run(app, "undo"))
    with pytest.raises(JobCancelled, match="withdrawn"):
        (handle := saga.enqueue()).result()
    once = [work[0], "undo"] if work else []
    assert app.runs == once

    app.admin.retry(id=handle.id)
    jobs.drain()
    assert (handle.status().state, app.runs) == ("cancelled", once * 2)
