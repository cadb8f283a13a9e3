"""Flows under real workers: both pools, and workers that crash, freeze or stop."""

import signal

import pytest

from pipeline import JobFailed
from tests.flows.tasks import number
from tests.model.conftest import app, cluster, queue, spawn
from tests.model.tasks import trail
from tests.support import wait_until

__all__ = ["app", "cluster", "queue", "spawn"]

PATIENCE_SECONDS = 60
BOTH_POOLS = pytest.mark.parametrize("pool", ["threads", "processes"])

pytestmark = pytest.mark.slow


@pytest.fixture
def start_worker(spawn, queue):
    def start(*flags, queue=queue):
        return spawn("worker", "tests.flows.tasks:app", "--queues", queue, "--concurrency", 1, *flags)

    return start


@BOTH_POOLS
def test_every_call_works_in_sync_and_async_handlers_on_one_slot(app, queue, start_worker, tmp_path, pool):
    worker = start_worker("--pool", pool)
    handles = [app.enqueue(name, queue=queue) for name in ("whole", "awhole")]
    for handle in handles:
        handle.signal(number, 21)
    results = [handle.result(PATIENCE_SECONDS) for handle in handles]
    assert results == [[240_000, 1_199 * 1_200, 42], [28, 1_199 * 1_200, 42]]
    assert sorted(trail(tmp_path, "step")) == [f"{sort}-{n}" for sort in ("async", "sync") for n in range(4)]
    assert "WARNING" not in worker.output.partition("is ready")[2]


def test_a_step_that_crashes_its_process_has_begun_and_earlier_ones_are_kept(
    app, queue, start_worker, tmp_path
):
    start_worker("--pool", "processes")
    with pytest.raises(JobFailed, match="ChildCrashed"):
        app.enqueue("crashes", queue=queue, max_attempts=1).result(PATIENCE_SECONDS)
    assert (trail(tmp_path, "step"), trail(tmp_path, "rollback")) == (["kept"], ["kept True"])


def test_a_child_that_loses_its_journals_thread_fails_the_attempt_and_is_replaced(app, queue, start_worker):
    start_worker("--pool", "processes")
    with pytest.raises(JobFailed, match="ChildCrashed"):
        app.enqueue("loses_a_thread", queue=queue, max_attempts=1).result(PATIENCE_SECONDS)
    assert app.enqueue("double", {"value": 2}, queue=queue).result(PATIENCE_SECONDS) == 4


@BOTH_POOLS
def test_a_worker_that_stops_in_a_step_hands_the_flow_back_with_its_journal(
    app, queue, start_worker, tmp_path, pool
):
    first, handle = start_worker("--pool", pool, "--grace", "100ms"), app.enqueue("interrupted", queue=queue)
    wait_until(lambda: trail(tmp_path, "waiting"), "the long step runs", timeout_seconds=PATIENCE_SECONDS)
    first.terminate()
    first.wait(PATIENCE_SECONDS)
    (tmp_path / "go").touch()
    start_worker()
    handle.result(PATIENCE_SECONDS)
    assert (trail(tmp_path, "step"), len(trail(tmp_path, "waiting"))) == (["before", "after"], 2)
    assert handle.status().errors == ()


def test_a_frozen_workers_late_outcome_changes_no_count_and_repeats_no_callback(
    app, queue, start_worker, tmp_path
):
    apart = f"{queue}-apart"
    frozen, handle = (
        start_worker("--lease", "2s", queue=apart),
        app.enqueue("freezes", {"child_queue": apart}, queue=queue),
    )
    start_worker()
    wait_until(lambda: trail(tmp_path, "waiting"), "the member runs", timeout_seconds=PATIENCE_SECONDS)
    frozen.send_signal(signal.SIGSTOP)
    (tmp_path / "go").touch()
    successor = start_worker(queue=apart)
    wait_until(
        lambda: handle.status().waiting_for == ("n",), "it has resumed", timeout_seconds=PATIENCE_SECONDS
    )
    frozen.send_signal(signal.SIGCONT)
    frozen.terminate()
    assert frozen.wait(PATIENCE_SECONDS) == 0  # so its outcome is reported
    handle.signal(number, 1)
    assert (handle.result(PATIENCE_SECONDS), trail(tmp_path, "step")) == ([successor.pid], ["callback"])


def test_a_burst_worker_sees_a_flow_through_its_children(app, queue, start_worker):
    handle = app.enqueue("chain", queue=queue)
    assert start_worker("--burst").wait(PATIENCE_SECONDS) == 0
    assert handle.status().state == "completed"
