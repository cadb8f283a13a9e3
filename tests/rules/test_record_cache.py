"""A shard keeps decoded only the records that it may soon read again."""

import pytest

from pipeline_state.commands.delivery.dispatch import MOST_FLOWS_AHEAD
from pipeline_state.commands.delivery.fast_path import LONG_BACKLOG
from pipeline_state.model.journals import LARGE_GROUP
from pipeline_state.records.commands import Enqueue, EnqueueMany
from pipeline_state.records.jobs import Job
from pipeline_state.records.journals import Journal, StoredEnding, StoredEntry
from tests.rules.driver import DAY, QUEUE
from tests.rules.flow_driver import KIDS, FlowWorker, child, complete_all, signal


def kept(shard, *types):
    store = shard.state.store
    return [record for record in (store._older | store._recent).values() if isinstance(record, types)]


def enqueue_bulk(shard, numbers, type="work"):
    shard.step(EnqueueMany([Enqueue(id=f"job-{number}", type=type, queue=QUEUE) for number in numbers]))


@pytest.mark.parametrize(
    ("sort", "fields", "wake"),
    [
        ("sleep", {"wait_ms": DAY}, lambda shard: shard.advance(DAY)),
        ("signal", {"event": "approved"}, signal),
        ("signal", {"event": "approved", "wait_ms": DAY}, signal),
    ],
)
def test_a_flow_that_waits_long_is_only_on_disk_and_wakes_from_there(shard, sort, fields, wake):
    worker = FlowWorker(shard)
    worker.begin()
    worker.write("f", "wait", sort, **fields)
    worker.suspend("f", "wait")
    assert kept(shard, Job, Journal, StoredEntry) == []
    wake(shard)
    assert worker.resume()["wait"].state == "completed"


def test_a_flow_that_may_soon_wake_is_kept(shard):
    worker = FlowWorker(shard)
    worker.wait_for([child("kid")], id="parent")
    worker.begin("napper")
    worker.write("napper", "nap", "sleep", wait_ms=1_000)
    worker.suspend("napper", "nap")
    assert {journal.job_id for journal in kept(shard, Journal)} == {"parent", "napper"}


def test_the_endings_of_a_large_group_are_only_on_disk_and_are_all_read_from_there(shard):
    worker, ids = FlowWorker(shard), [f"kid-{number}" for number in range(LARGE_GROUP + 1)]
    worker.wait_for([child(name) for name in ids])
    complete_all(shard, shard.worker(queue=KIDS, slots=400))
    assert kept(shard, StoredEnding) == []
    assert [ending.job_id for ending in worker.resume()["all"].endings] == ids
    assert kept(shard, StoredEnding) == []


def test_children_are_kept_however_long_their_backlog_is(shard, monkeypatch):
    monkeypatch.setattr("pipeline_state.commands.delivery.fast_path.LONG_BACKLOG", 10)
    FlowWorker(shard).wait_for([child(f"kid-{number}") for number in range(100)])
    assert sum(job.parent is not None for job in kept(shard, Job)) == 100


def test_a_bulk_behind_a_long_backlog_is_only_on_disk_and_is_offered_from_there(shard):
    enqueue_bulk(shard, range(LONG_BACKLOG))
    enqueue_bulk(shard, range(LONG_BACKLOG, LONG_BACKLOG + 100))
    assert len(kept(shard, Job)) == LONG_BACKLOG + 1  # the first of a bulk goes through the rules
    taken = shard.worker(slots=LONG_BACKLOG + 100).take()
    assert taken == [f"job-{number}" for number in range(LONG_BACKLOG + 100)]


@pytest.mark.parametrize(
    ("type", "slots", "offered"),
    [("flow", 10, MOST_FLOWS_AHEAD), ("flow", 550, 551), ("work", 10, 600)],
)
def test_only_so_many_flows_are_offered_ahead_but_every_free_slot_is_filled(shard, type, slots, offered):
    enqueue_bulk(shard, range(600), type)
    assert len(FlowWorker(shard, slots=slots, prefetch=5_000).take()) == offered


def test_a_worker_is_offered_more_flows_as_it_ends_those_that_it_holds(shard):
    enqueue_bulk(shard, range(600), "flow")
    worker = FlowWorker(shard, slots=10, prefetch=5_000)
    for name in worker.take()[:50]:
        worker.end(name)
    assert len(worker.take()) == 50


def test_a_few_flows_do_not_shorten_the_prefetch_of_plain_jobs(shard):
    for first in range(0, 1_000, 100):
        enqueue_bulk(shard, range(first, first + 99))
        enqueue_bulk(shard, [first + 99], "flow")
    assert len(FlowWorker(shard, slots=10, prefetch=5_000).take()) == 1_000


def test_a_worker_with_enough_flows_still_takes_those_that_another_cannot_run(shard, monkeypatch):
    monkeypatch.setattr("pipeline_state.commands.delivery.dispatch.MOST_FLOWS_AHEAD", 2)
    worker, ids = FlowWorker(shard), [f"flow-{number}" for number in range(8)]
    for name in ids:
        worker.begin(name)
        worker.write(name, "nap", "sleep", wait_ms=1_000)
        worker.suspend(name, "nap")
    worker.report(prefetch=100)
    released = shard.worker(slots=0, prefetch=100)
    released.report()
    shard.advance(1_000)
    assert (sorted(worker.receive()), released.receive()) == (ids, [])
