"""A worker may be offered the next jobs of a line with its first, to run in order."""

import pytest

from pipeline_state.records.commands import Outcome
from pipeline_state.records.options import BudgetUse
from tests.rules.driver import DAY, QUEUE, Shard

IDS = list("abcde")


@pytest.fixture
def shard():
    return Shard()


def quick_worker(shard, **fields):
    return shard.worker(**{"prefetch": 10, "line_ahead": 3} | fields)


def order_of(worker):
    names = {token: job.job_id for token, job in worker.held.items()}
    return [(job.job_id, names.get(job.after)) for job in worker.held.values()]


def test_each_job_of_a_line_names_the_one_before_it_and_a_failover_changes_nothing(shard):
    shard.enqueue_all(IDS, key="k")
    worker = quick_worker(shard)
    worker.take()
    assert order_of(worker) == [("a", None), ("b", "a"), ("c", "b"), ("d", "c")]
    assert shard.state.features.used == ["lines_ahead"]
    for job_id in "abcd":
        worker.end(job_id)
        shard.fail_over()
        assert worker.take() == (["e"] if job_id == "d" else [])
    worker.end("e")
    assert [shard.facts(job_id) for job_id in IDS] == [["enqueued", "completed"]] * 5


def test_a_worker_that_does_not_ask_for_it_gets_only_the_first(shard):
    shard.enqueue_all(IDS, key="k")
    assert shard.worker(prefetch=10).take() == ["a"]
    assert shard.state.features.used == []


def test_lines_share_the_prefetch_that_is_left_once_no_other_job_waits(shard):
    shard.enqueue_all(IDS, key="k")
    shard.enqueue_all("vwxyz", key="other")
    shard.enqueue("plain")
    assert quick_worker(shard, prefetch=6).take() == ["a", "v", "plain", "b", "c", "w", "x"]


@pytest.mark.parametrize(
    "options",
    [{"priority": 1}, {"type": "undoable"}, {"type": "flow"}, {"budgets": (BudgetUse("few"),)}],
    ids=str,
)
def test_a_line_ends_before_a_job_that_needs_more_than_the_last_ones_success(shard, options):
    shard.configure(queues=[{"name": QUEUE, "budgets": [{"name": "few", "limit": 5, "named": True}]}])
    shard.enqueue_all("ab", key="k")
    shard.enqueue("c", key="k", **options)
    shard.enqueue("d", key="k")
    assert quick_worker(shard, types={"undoable": True}, flows=["flow"]).take() == ["a", "b"]


def test_a_line_ends_before_a_job_that_was_put_off(shard):
    shard.enqueue_all(IDS, key="k")
    shard.admin("edit_jobs", filter={"ids": ["c"]}, ready_at=shard.now + DAY)
    assert quick_worker(shard).take() == ["a", "b"]


def test_a_failed_job_is_not_offered_again_while_a_worker_has_one_from_behind_it(shard):
    shard.enqueue_all("ab", key="k")
    worker, other = quick_worker(shard), shard.worker()
    worker.take()
    worker.end("a", "failed", delay_ms=1)
    shard.advance(5)
    assert other.take() == []
    worker.end("b", "handed_back")
    assert other.drain() == ["a", "b"]


def test_only_the_first_of_a_line_counts_a_loss(shard):
    shard.enqueue_all("abc", key="k")
    worker = quick_worker(shard)
    worker.take()
    worker.vanish()
    assert [shard.job(job_id).losses for job_id in "abc"] == [1, 0, 0]
    assert shard.worker().drain() == ["a", "b", "c"]


def test_jobs_that_were_offered_behind_another_count_as_blocked(shard):
    def counts():
        [queue] = shard.admin("list_queues").queues
        return queue.offered, queue.blocked, queue.startable

    shard.enqueue_all(IDS, key="k")
    worker = quick_worker(shard)
    worker.take()
    assert counts() == (1, 4, 0)
    worker.end("a")
    assert counts() == (1, 3, 0)
    outcomes, worker.held = [Outcome(token, "handed_back") for token in worker.held], {}
    worker.report(outcomes=outcomes, free_slots=0, prefetch=0)
    assert counts() == (0, 3, 1)


def test_a_loss_that_ends_the_first_job_costs_those_behind_it_nothing(shard):
    shard.configure(queues=[{"name": QUEUE, "max_losses": 0}])
    shard.enqueue_all(IDS, key="k")
    worker = quick_worker(shard)
    worker.take()
    worker.vanish()
    assert [(shard.state_of(each), shard.job(each).losses) for each in IDS] == [("dead", 1)] + [
        ("ready", 0)
    ] * 4


def under_budgets(shard, *budgets):
    shard.configure(
        queues=[{"name": QUEUE, "budgets": [{"name": "one", "limit": 1} | one for one in budgets]}]
    )


def test_the_jobs_that_wait_for_a_concurrency_of_one_form_a_line_which_holds_it_to_its_end(shard):
    under_budgets(shard, {})
    shard.enqueue("a")
    shard.enqueue("b", type="another")
    shard.enqueue_all("cde")
    worker, other = quick_worker(shard), shard.worker()
    worker.take()
    assert order_of(worker) == [("a", None), ("b", "a"), ("c", "b"), ("d", "c")]
    for job_id in "abcd":
        [queue] = shard.admin("list_queues").queues
        assert (queue.budgets[0].in_use, other.take()) == (1, [])
        worker.end(job_id)
        shard.fail_over()
    assert worker.take() + other.take() == ["e"]


def test_each_value_of_per_has_a_line_of_its_own(shard):
    under_budgets(shard, {"named": True})
    for job_id, customer in zip("abcd", "xyxy", strict=True):
        shard.enqueue(job_id, budgets=(BudgetUse("one", customer),))
    worker = quick_worker(shard, slots=3)
    worker.take()
    assert order_of(worker) == [("a", None), ("b", None), ("c", "a"), ("d", "b")]


@pytest.mark.parametrize(
    ("budgets", "offered"),
    [
        ([{"limit": 2}], "ab"),
        ([{"period_ms": 1_000}], "a"),
        ([{}, {"name": "rate", "limit": 100, "period_ms": 1_000}], "a"),
    ],
    ids=["a part of a concurrency", "a rate", "a second budget"],
)
def test_other_budgets_form_no_line(shard, budgets, offered):
    under_budgets(shard, *budgets)
    shard.enqueue_all(IDS)
    assert quick_worker(shard, slots=3).take() == list(offered)


@pytest.mark.parametrize("options", [{"key": "k"}, {"budgets": (BudgetUse("named"),)}], ids=str)
def test_a_budgets_line_ends_before_a_job_that_needs_more_than_that_budget(shard, options):
    under_budgets(shard, {}, {"name": "named", "named": True})
    shard.enqueue_all("ab")
    shard.enqueue("c", **options)
    shard.enqueue("d")
    assert quick_worker(shard).take() == ["a", "b"]


def test_only_the_job_whose_turn_had_come_in_a_budgets_line_counts_a_loss(shard):
    under_budgets(shard, {})
    shard.enqueue_all("abcd")
    worker = quick_worker(shard)
    worker.take()
    worker.end("a")
    worker.vanish()
    assert [shard.job(job_id).losses for job_id in "bcd"] == [1, 0, 0]
    assert shard.worker().drain() == ["b", "c", "d"]
