import pytest

from pipeline_state.records.commands import Outcome, Tick
from tests.rules.driver import HOUR, SECOND


def lose(shard, times=1, **settings):
    for _ in range(times):
        doomed = shard.worker(**settings)
        doomed.take()
        doomed.vanish()


@pytest.mark.parametrize("lease_ms", [2 * SECOND, 5 * SECOND, 30 * SECOND])
def test_a_silent_workers_jobs_each_take_a_loss_when_its_lease_ends(shard, lease_ms):
    worker = shard.worker(prefetch=1, lease_ms=lease_ms)
    shard.enqueue_all("ab")
    worker.take()
    worker.start("a")
    shard.advance(lease_ms - 1)
    assert shard.state_of("a") == "running"
    shard.advance(1)
    assert [(shard.job(name).losses, shard.job(name).attempts) for name in "ab"] == [(1, 0), (1, 0)]
    assert shard.worker().drain() == ["a", "b"]


def test_each_report_renews_the_lease(shard):
    worker = shard.worker(lease_ms=3 * SECOND)
    shard.enqueue("a")
    worker.take()
    for _ in range(30):
        shard.advance(SECOND)
        worker.report(floor=worker.number)
    assert shard.worker().take() == []
    assert shard.facts("a") == ["enqueued"]


@pytest.mark.parametrize(("asked_ms", "granted_ms"), [(HOUR, 300_000), (300_000, 300_000), (1, 1_000)])
def test_a_lease_is_clamped_and_the_notice_repeats_until_it_is_reflected(shard, asked_ms, granted_ms):
    worker = shard.worker(lease_ms=asked_ms)
    worker.report()
    worker.report()
    worker.report(noticed_lease_ms=granted_ms)
    assert [notice.lease_ms for notice in worker.notices] == [granted_ms] * 2


def test_time_alone_expires_no_lease_since_a_report_may_be_waiting(shard, worker):
    shard.enqueue("a")
    worker.take()
    shard.now += HOUR
    shard.step()
    assert shard.job("a").losses == 0


@pytest.mark.parametrize("fails_over", [False, True])
def test_after_an_outage_of_the_shard_a_worker_gets_a_full_lease(shard, worker, fails_over):
    shard.enqueue("a")
    worker.take()
    shard.now += HOUR
    if fails_over:
        shard.fail_over()
    shard.step(Tick("back"))
    shard.advance(30 * SECOND - 1)
    assert shard.job("a").losses == 0
    shard.advance(1)
    assert shard.job("a").losses == 1


def test_a_failover_offers_no_job_that_is_out_and_takes_its_outcome(shard, worker):
    shard.enqueue("a")
    worker.take()
    shard.fail_over()
    assert shard.worker().take() == []
    worker.end("a")
    assert shard.state_of("a") == "completed"


def test_a_stale_workers_outcome_changes_nothing_and_it_is_told_to_stop(shard, worker):
    shard.enqueue("a")
    worker.take()
    worker.vanish()
    successor = shard.worker()
    successor.take()
    worker.report()
    assert worker.notices[-1].stop == [1]
    assert worker.end("a", "failed_permanently").facts == []
    successor.end("a", result=b'"theirs"')
    assert shard.ask("result", "a").job.result == b'"theirs"'


def test_an_outcome_counts_once_and_only_from_the_tokens_holder(shard, worker):
    shard.enqueue("a")
    worker.take()
    assert shard.worker().report(outcomes=[Outcome(1, "completed")], free_slots=0).facts == []
    worker.end("a", "failed")
    assert worker.report(outcomes=[Outcome(1, "failed")]).facts == []
    assert shard.job("a").attempts == 1


def test_a_report_that_comes_again_is_ignored(shard, worker):
    worker.report()
    worker.report(free_slots=0)
    shard.enqueue("a")
    worker.number = 0
    assert worker.take() == []


def test_a_job_dies_past_four_losses(shard):
    shard.enqueue("a", max_attempts=1)
    lose(shard, times=4)
    assert shard.state_of("a") == "ready"
    lose(shard)
    assert [(letter.cause, letter.losses) for letter in shard.dead_letters] == [("worker_lost", 5)]


def test_a_suspect_is_never_prefetched_and_a_worker_has_one_at_a_time(shard):
    shard.enqueue_all("ab")
    lose(shard, times=2, slots=2)
    shard.enqueue("c")
    full = shard.worker(slots=0, prefetch=5)
    assert full.take() == []
    full.report(leaving=True)
    worker = shard.worker(slots=3)
    assert worker.take() == ["a", "c"]
    assert [worker.offered(name).suspect for name in "ac"] == [True, False]
    shard.fail_over()
    assert worker.take() == []
    worker.end("a")
    assert worker.take() == ["b"]


@pytest.mark.parametrize("place", [0, 3, 50])
def test_a_job_that_kills_its_workers_dies_within_five_starts_and_its_neighbours_do_not(shard, place):
    good = [f"good-{number}" for number in range(100)]
    shard.enqueue_all([*good[:place], "poison", *good[place:]], max_attempts=1)
    worker, starts = shard.worker(slots=10, prefetch=100), 0
    while worker.take() or worker.held:
        running = [one.job_id for one in worker.held.values()][: worker.slots]
        if "poison" in running:
            starts += 1
            worker.vanish()
            worker = shard.worker(slots=10, prefetch=100)
        else:
            worker.end(running[0])
    assert starts <= 5
    assert [letter.id for letter in shard.dead_letters] == ["poison"]
    assert {shard.state_of(name) for name in good} == {"completed"}


def test_a_suspect_that_is_with_a_worker_holds_back_no_prefetch_after_a_failover(shard):
    shard.enqueue("suspect")
    lose(shard, times=2)
    shard.worker().take()
    shard.enqueue("a")
    shard.fail_over()
    assert shard.worker(slots=0, prefetch=1).take() == ["a"]
