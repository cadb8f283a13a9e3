import pytest

from pipeline_state.records.commands import Tick
from tests.rules.driver import HOUR, MINUTE, SECOND


@pytest.fixture
def worker(shard):
    return shard.worker(types={"work": True, "play": False})


def roll_back(worker, id, outcome="completed"):
    assert worker.take() == [id]
    offered = worker.offered(id)
    assert offered.rollback
    worker.end(id, outcome)
    return offered


def test_a_dying_job_rolls_back_with_its_arguments_and_errors_and_holds_its_key(shard, worker):
    shard.enqueue("a", {"cents": 5}, key="k", max_attempts=1)
    shard.enqueue("b", key="k", priority=0)
    worker.run("a", "failed")
    assert shard.dead_letters == []
    shard.fail_over()
    offered = roll_back(worker, "a")
    assert (offered.payload, offered.errors[0].message) == (b'{"cents":5}', "boom")
    assert [(letter.cause, letter.attempts) for letter in shard.dead_letters] == [("attempts_exhausted", 1)]
    assert worker.take() == ["b"]


def test_a_rollbacks_own_failure_is_recorded_and_not_retried(shard, worker):
    shard.enqueue("a")
    worker.run("a", "failed_permanently")
    roll_back(worker, "a", "failed")
    assert (shard.job("a").state, shard.job("a").cause) == ("dead", "failed_permanently")
    assert [error.message for error in shard.job("a").errors] == ["boom", "in its rollback: boom"]


def test_a_job_that_has_run_rolls_back_when_it_is_cancelled_from_outside(shard, worker):
    shard.enqueue("a")
    worker.run("a", "failed")
    assert shard.ask("cancel", "a").cancelled
    roll_back(worker, "a")
    assert shard.state_of("a") == "cancelled"
    assert shard.dead_letters == []


def test_a_running_job_that_is_cancelled_rolls_back_once_it_has_stopped(shard, worker):
    shard.enqueue("a")
    worker.take()
    shard.ask("cancel", "a")
    worker.end("a", "cancelled")
    roll_back(worker, "a")
    assert shard.state_of("a") == "cancelled"


@pytest.mark.parametrize("outcome", ["handed_back", "cancelled"])
def test_a_job_that_was_offered_but_never_started_has_nothing_to_roll_back(shard, worker, outcome):
    shard.enqueue("a")
    worker.take()
    shard.ask("cancel", "a")
    worker.end("a", outcome, started_at=None)
    assert shard.state_of("a") == "cancelled"


def test_there_is_no_rollback_for_a_handlers_own_cancel_or_a_type_without_one(shard, worker):
    shard.enqueue("a")
    shard.enqueue("b", type="play")
    worker.run("a", "cancelled")
    worker.run("b", "failed_permanently")
    assert (shard.state_of("a"), shard.state_of("b")) == ("cancelled", "dead")


def test_only_a_job_that_has_run_rolls_back_when_it_expires(shard, worker):
    shard.enqueue_all("ab", expires_in_ms=MINUTE)
    worker.run("a", "failed", delay_ms=HOUR)
    shard.advance(MINUTE)
    assert roll_back(worker, "a").start_within_ms is None
    assert [(letter.id, letter.cause) for letter in shard.dead_letters] == [
        ("b", "expired"),
        ("a", "expired"),
    ]


def test_a_job_that_dispatch_finds_expired_before_its_timer_still_gets_its_rollback(shard, worker):
    shard.enqueue("a", expires_in_ms=SECOND)
    worker.run("a", "failed", delay_ms=0)
    shard.advance(SECOND - 1)
    shard.broken_queues.add("default")
    worker.report()
    shard.broken_queues.clear()
    assert shard.step(Tick("late"), appended_at=shard.now + 1).offers == []
    shard.advance(1)
    roll_back(worker, "a")
    assert shard.job("a").cause == "expired"


def test_a_rollback_survives_crashes_within_max_losses(shard, worker):
    shard.enqueue("a")
    worker.report(free_slots=0)
    rollbacks = []
    while (doomed := shard.worker()).take():
        rollbacks.append(doomed.offered("a").rollback)
        doomed.vanish()
    assert rollbacks == [False] * 5 + [True] * 5
    assert (shard.job("a").cause, shard.job("a").errors[-1].type) == ("worker_lost", "WorkerLost")


def test_a_rollback_waits_for_a_worker_that_knows_the_type(shard, worker):
    shard.enqueue("a")
    worker.run("a", "failed_permanently")
    roll_back(worker, "a", "unknown_type")
    shard.advance(10 * SECOND)
    roll_back(worker, "a")
    assert (shard.job("a").state, len(shard.job("a").errors)) == ("dead", 1)


def test_a_rollback_that_was_taken_out_of_the_code_is_forgotten(shard, worker):
    worker.report(free_slots=0)
    shard.enqueue("a")
    shard.worker(types={"work": False}).run("a", "failed_permanently")
    assert shard.state_of("a") == "dead"
