"""A step that nobody waits for stays open a little, so that it can share the next job's commit."""

import pytest
from msgspec import msgpack

from pipeline.processor.machine import ShardMachine
from pipeline.processor.step import CHECKPOINT_EVERY_MS, LINGER_MS, MOST_LINGERING_PARTS
from pipeline.testing.shard import TOPICS, LocalShard
from pipeline_state.records.commands import Control, Enqueue, EntryWrite, Outcome, ReplyTo, Report, Request


class LingeringShard(LocalShard):
    """Its worker has been offered the job `first`, at time 0."""

    def __init__(self, *stored):
        super().__init__(0)
        self.machine.close()
        self.machine = ShardMachine(0, self)
        for job in (Enqueue(id="first", type="work"), *stored):
            self.step(job)
        [(_, _, offer)] = self.step(self.report(1)).offers
        self.token = offer.jobs[0].token

    def report(self, number, *outcomes, **fields):
        fields |= {"partitions": {"normal": [0]}, "free_slots": 5, "outcomes": list(outcomes)}
        return Report(worker="worker", queue="default", number=number, **fields)

    def end_first(self, outcome="completed"):
        return self.advance_once(TOPICS.outcomes, self.report(2, Outcome(self.token, outcome)))

    def write_part(self, number, *, has_more):
        jobs = msgpack.encode([Enqueue(id=f"child-{number}", type="work", queue="default")])
        write = EntryWrite(self.token, "all", "group", first=number, jobs=jobs, has_more=has_more)
        return self.advance_once(TOPICS.outcomes, self.report(2 + number, writes=[write]))[0]

    def advance_once(self, topic=None, command=None):
        """Returns the facts that were committed, and the time to sleep."""
        if command is not None:
            self.append(topic, self.codec.encode(command))
        self._outcome = None
        sleep_ms = self.machine.advance()
        return self._outcome and [fact.fact for fact in self._outcome.facts], sleep_ms


def test_a_success_is_committed_with_the_next_offer():
    shard = LingeringShard()
    before = shard.machine.stepper.checkpoint.step
    assert shard.end_first() == (None, LINGER_MS)
    assert shard.advance_once(TOPICS.enqueue, Enqueue(type="work"))[0] == ["completed", "enqueued"]
    assert shard.machine.stepper.checkpoint.step == before + 1


def test_more_input_does_not_put_the_commit_off():
    shard = LingeringShard()
    shard.end_first()
    shard.now += LINGER_MS - 1
    assert shard.advance_once(TOPICS.outcomes, shard.report(3)) == (None, 1)
    shard.now += 1
    assert shard.advance_once()[0] == ["completed"]


def test_a_question_is_answered_at_once_and_only_after_the_commit():
    shard = LingeringShard()
    shard.end_first()
    question = Request(
        request_id="r", ask="status", queue="default", job_id="first", reply_to=ReplyTo(TOPICS.replies)
    )
    assert shard.advance_once(TOPICS.enqueue, question)[0] == ["completed"]


@pytest.mark.parametrize(("outcome", "fact"), [("failed", "failed"), ("failed_permanently", "dead")])
def test_any_other_outcome_is_committed_at_once(outcome, fact):
    assert LingeringShard().end_first(outcome)[0] == [fact]


def test_the_parts_of_a_group_are_committed_with_its_last():
    shard = LingeringShard()
    assert shard.write_part(0, has_more=True) is None
    assert shard.write_part(1, has_more=False) == ["entry_changed"] * 2


def test_an_open_step_holds_only_a_few_parts():
    shard = LingeringShard()
    committed = [shard.write_part(number, has_more=True) for number in range(MOST_LINGERING_PARTS + 1)]
    assert committed == [None] * MOST_LINGERING_PARTS + [["entry_changed"] * (MOST_LINGERING_PARTS + 1)]


def test_a_timer_does_not_wait_for_an_open_step():
    shard = LingeringShard(Enqueue(type="work", delay_ms=10))
    assert shard.end_first() == (None, 10)
    shard.now += 10
    assert shard.advance_once() == (["completed"], 0)
    assert shard.advance_once()[0] == ["due"]


def test_a_shard_that_closes_with_a_step_open_reads_its_input_again():
    shard = LingeringShard()
    shard.end_first()
    shard.machine.close()
    assert [fact.fact for fact in shard.step().facts] == ["completed"]


def test_a_job_that_falls_due_during_an_open_step_keeps_its_place_in_its_line():
    shard = LingeringShard(Enqueue(id="delayed", type="work", key="k", delay_ms=10))
    shard.end_first()
    shard.now += 15
    assert shard.advance_once(TOPICS.enqueue, Enqueue(type="work", key="k")) == (["completed"], 0)
    assert [job.job_id for _, _, offer in shard.step().offers for job in offer.jobs] == ["delayed"]


def test_a_step_that_was_left_open_through_a_stall_does_not_go_by_its_old_time():
    shard = LingeringShard()
    shard.end_first()
    shard.append(
        TOPICS.control, shard.codec.encode(Control("r", "pause_queue", '{"queue": "default"}', 1_000, 0))
    )
    shard.now += 5_000
    assert shard.advance_once() == (["completed"], 0)
    shard.step()
    assert not shard.state.queues["default"].paused


def test_an_open_step_ends_when_the_routine_checkpoint_is_due():
    shard = LingeringShard()
    shard.now += CHECKPOINT_EVERY_MS - 5
    assert shard.end_first() == (None, 5)
    shard.now += 5
    assert shard.advance_once()[0] == ["completed"]
