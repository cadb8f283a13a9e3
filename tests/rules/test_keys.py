import pytest

from pipeline_state.store import keys
from tests.rules.driver import DAY, HOUR, MINUTE, SECOND, job


@pytest.fixture
def worker(shard):
    return shard.worker(slots=10)


def test_one_key_runs_one_at_a_time_while_other_keys_run_in_parallel(shard, worker):
    shard.step(job("a1", key="a"), job("a2", key="a", type="play"), job("b1", key="b"), job("plain"))
    assert worker.take() == ["a1", "b1", "plain"]
    worker.end("a1")
    assert worker.take() == ["a2"]


@pytest.mark.parametrize("outcome", ["failed", "snoozed"])
def test_a_key_stays_held_through_waits_and_failovers(shard, worker, outcome):
    shard.enqueue_all("abc", key="k")
    for other in ("x", "y"):
        worker.run("a", outcome, delay_ms=MINUTE)
        shard.enqueue(other, key=other)
        assert worker.drain() == [other]
        shard.fail_over()
        shard.advance(MINUTE)
    assert worker.drain() == list("abc")


def test_priority_ranks_only_the_first_job_of_each_key(shard):
    shard.step(job("a1", key="a", priority=9), job("a2", key="a", priority=1), job("b1", key="b", priority=5))
    assert shard.worker().drain() == ["b1", "a1", "a2"]


def test_a_job_that_falls_due_joins_the_end_of_its_line(shard, worker):
    shard.step(job("late", key="k", delay_ms=SECOND), job("a", key="k"), job("b", key="k"))
    shard.advance(SECOND)
    shard.enqueue("c", key="k")
    assert worker.drain() == ["a", "b", "late", "c"]


def test_a_revived_job_joins_the_end_of_its_line(shard, worker):
    shard.enqueue_all("abc", key="k")
    worker.run("a", "failed_permanently")
    shard.admin("retry_jobs", all=True)
    assert worker.drain() == list("bca")


@pytest.mark.parametrize("outcome", ["completed", "failed_permanently", "cancelled"])
def test_the_next_job_runs_however_the_first_ends(shard, worker, outcome):
    shard.enqueue_all("ab", key="k")
    worker.run("a", outcome)
    assert worker.take() == ["b"]


def test_jobs_can_leave_the_front_and_the_middle_of_a_line(shard, worker):
    shard.step(job("a", key="k"), job("b", key="k", expires_in_ms=1), *(job(name, key="k") for name in "cde"))
    shard.advance(1)
    shard.ask("cancel", "d")
    shard.ask("cancel", "a")
    assert worker.drain() == ["c", "e"]


@pytest.mark.parametrize(
    ("operation", "order"), [("retry_jobs", "ab"), ("cancel_jobs", "b"), ("delete_jobs", "b")]
)
def test_with_hold_key_a_dead_job_keeps_its_place_until_an_operator_acts(shard, worker, operation, order):
    shard.enqueue_all("ab", key="k", hold_key=True)
    worker.run("a", "failed_permanently")
    shard.advance(30 * DAY)
    shard.enqueue("other", key="other")
    assert worker.drain() == ["other"]
    assert len(shard.dead_letters) == 1
    shard.admin(operation, filter={"ids": ["a"]})
    assert worker.drain() == list(order)


def test_jobs_behind_a_blocked_key_are_never_read(shard, worker, monkeypatch):
    shard.enqueue_all([f"blocked-{number}" for number in range(500)], key="k")
    worker.run("blocked-0", "failed", delay_ms=HOUR)
    shard.fail_over()
    read, get = [], shard.disk.get
    monkeypatch.setattr(shard.disk, "get", lambda key: read.append(key) or get(key))
    shard.enqueue("other", key="other")
    assert worker.drain() == ["other"]
    assert {key for key in read if key.startswith(keys.JOBS)} == {keys.job("default", "other")}


@pytest.mark.parametrize(("outcome", "next_id"), [("failed", "a"), ("failed_permanently", "b")])
def test_a_handler_that_would_not_stop_keeps_its_key_until_it_does(shard, worker, outcome, next_id):
    shard.enqueue_all("ab", key="k")
    worker.run("a", outcome, delay_ms=0, still_running=True)
    assert worker.take() == []
    shard.fail_over()
    assert worker.take() == []
    worker.end("a", "handed_back")
    assert worker.take() == [next_id]


def test_a_stuck_handlers_key_is_freed_with_its_workers_lease(shard, worker):
    shard.enqueue_all("ab", key="k")
    worker.run("a", "failed_permanently", still_running=True)
    worker.report()
    worker.vanish()
    assert shard.worker().take() == ["b"]
    assert shard.job("a").losses == 0
