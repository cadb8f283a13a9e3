"""The simulation must find a bug that is planted in production code, and name the promise that it breaks."""

from contextlib import suppress

import pytest
from msgspec.structs import replace

from faults.simulation.scenario import SEEDS_WITH_FLOWS, SEEDS_WITH_RUSHES, Scenario
from pipeline.processor.inbox import Inbox
from pipeline.processor.machine import BrokerClock, ShardMachine
from pipeline.processor.replica import Replica
from pipeline.processor.routing import Router
from pipeline.worker.protocol import session, slots
from pipeline.worker.protocol.slots import Slots
from pipeline_state.commands.delivery import settling
from pipeline_state.commands.delivery.dispatch import _Taker
from pipeline_state.commands.delivery.leases import Leases
from pipeline_state.commands.flows import members, pages, signals, waking
from pipeline_state.commands.flows.endings import Endings
from pipeline_state.commands.schedules import Scheduler
from pipeline_state.engine import Engine
from pipeline_state.model import evolve
from pipeline_state.model.blame import RuleFailed
from pipeline_state.model.budgets.accounts import Balance
from pipeline_state.model.workers import Crew, Crews
from pipeline_state.rules import overtaking, rollback

MOST_SEEDS = 400


def wrap(patch, owner, name, around):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments, **options: around(original, *arguments, **options))


def the_checkpoint_counts_input_that_was_only_fetched(patch):
    def offsets(original, inbox):
        fetched = {(feed.topic, feed.partition): len(feed._records) for feed in inbox.feeds}
        return {partition: offset + fetched[partition] for partition, offset in original(inbox).items()}

    wrap(patch, Inbox, "offsets", offsets)


def a_restored_shard_forgets_its_tokens(patch):
    def forget(original, crews, store):
        original(crews, store)
        crews.by_queue.clear()

    wrap(patch, Crews, "__init__", forget)


def leases_expire_early(patch):
    wrap(patch, Leases, "_expire", lambda original, leases, at: original(leases, at + 700))


def low_priorities_go_first(patch):
    def reverse(original, taker, *arguments):
        original(taker, *arguments)
        taker._partitions = dict(reversed(taker._partitions.items()))

    wrap(patch, _Taker, "__init__", reverse)


def a_busy_worker_asks_for_nothing(patch):
    def ask(original, own, now, free_slots, *others):
        return original(own, now, 0, 0, 0) if own.runs else original(own, now, free_slots, *others)

    wrap(patch, session.Session, "report", ask)


def a_worker_that_is_cut_off_goes_on_with_keyed_jobs(patch):
    patch.setattr(Slots, "_lease_used", lambda *_: 0)


def a_timed_out_handler_gives_up_its_key(patch):
    patch.setattr(Crew, "let_linger", Crew.drop)


def the_clock_runs_ahead(patch):
    wrap(patch, BrokerClock, "now", lambda original, clock: original(clock) + 100)


def an_old_disk_is_trusted(patch):
    patch.setattr(Replica, "_doubt", lambda *_: None)


def a_bad_record_stops_the_shard(patch):
    def refuse(_router, _record, _origin, error):
        raise error

    patch.setattr(Router, "_refuse", refuse)


def a_restored_shard_forgets_what_is_in_use(patch):
    def forget(original, crews, store):
        original(crews, store)
        for crew in crews.by_queue.values():
            crew.in_use.clear()

    wrap(patch, Crews, "__init__", forget)


def every_shard_fires_a_schedule(patch):
    def follow(original, scheduler):
        scheduler._is_home = lambda _: True
        original(scheduler)

    wrap(patch, Scheduler, "_follow_policies", follow)


def a_wrong_end_of_state_is_believed(patch):
    patch.setattr(Replica, "check_end", lambda *_: None)


def old_offsets_serve_a_topic_that_was_made_again(patch):
    def forget(original, machine, checkpoint, state_topic_id):
        return original(machine, replace(checkpoint, topic_ids={}), state_topic_id)

    wrap(patch, ShardMachine, "_open_inbox", forget)


def a_step_whose_rule_raised_is_committed(patch):
    def swallow(original, *arguments):
        with suppress(RuleFailed):
            original(*arguments)

    wrap(patch, Engine, "_do", swallow)


def a_shard_remembers_workers_that_are_gone(patch):
    def expire(original, leases, at):
        leases.seen = getattr(leases, "seen", set())
        leases.seen |= {
            name for crew in leases._recorder.state.crews.by_queue.values() for name in crew.workers
        }
        original(leases, at)

    wrap(patch, Leases, "_expire", expire)


def a_snoozed_budget_goes_on_paying(patch):
    patch.setattr(Balance, "pause", lambda *_: None)


def a_replaced_job_keeps_its_payload(patch):
    patch.setattr(evolve, "replaces_payload", lambda _: False)


def a_budgets_line_holds_nothing(patch):
    def seal(original, taker, holds):
        original(taker, {job_id: held for job_id, held in holds.items() if job_id not in taker._after})
        for job_id in taker._after:
            taker._crew.count_holds(holds.get(job_id, ()), -1)

    wrap(patch, _Taker, "seal", seal)


def a_line_goes_on_after_a_failure(patch):
    patch.setattr(session, "_ends_turn", lambda _: True)


def a_job_with_a_key_overtakes(patch):
    patch.setattr(overtaking, "has_no_place", lambda _: True)


def a_launch_is_sent_twice(patch):
    def send(original, *arguments, **trace):
        original(*arguments, **trace)
        original(*arguments, **trace)

    wrap(patch, members, "send_link", send)


def a_page_leaves_out_steps(patch):
    def page(original, *arguments):
        whole, size_bytes = original(*arguments)
        return replace(whole, entries=tuple(one for one in whole.entries if one.sort != "step")), size_bytes

    wrap(patch, pages, "_page", page)


def a_worker_that_is_cut_off_goes_on_to_the_next_step(patch):
    patch.setattr(slots, "_DOUBT_FLOWS_AT", float("inf"))


def a_flow_suspends_for_what_has_just_settled(patch):
    patch.setattr(settling, "wake_if_due", lambda *_: None)


def the_fast_path_tells_no_flow(patch):
    patch.setattr(Endings, "follow_many", lambda *_: None)


def a_signal_that_is_sent_again_counts_again(patch):
    patch.setattr(signals, "has_accepted", lambda *_: False)


def a_timeout_does_not_wait_for_unread_input(patch):
    def settled(original, recorder, journal, stored, _read_until):
        return original(recorder, journal, stored, recorder.now)

    wrap(patch, waking, "_settled", settled)


def a_flow_does_not_wait_for_the_children_that_it_cancels(patch):
    patch.setattr(rollback, "has_open_children", lambda *_: False)


# These need a rare mix of faults, which it would take thousands of seeds to draw.
FAULTS_THAT_SHOW = {
    a_worker_that_is_cut_off_goes_on_with_keyed_jobs: ("worker cut off past its lease",),
    an_old_disk_is_trusted: ("disk set back", "compaction", "rebalance"),
    a_restored_shard_forgets_what_is_in_use: ("doubtful commit",),
    a_wrong_end_of_state_is_believed: ("wrong end of state", "processor killed"),
    old_offsets_serve_a_topic_that_was_made_again: ("input topic made anew",),
    a_step_whose_rule_raised_is_committed: ("bug in a fact", "bug in settling"),
    a_worker_that_is_cut_off_goes_on_to_the_next_step: ("late acknowledgement",),
    a_signal_that_is_sent_again_counts_again: ("doubtful enqueue",),
    a_timeout_does_not_wait_for_unread_input: ("slow fetch",),
}


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("plant", "check"),
    [
        (the_checkpoint_counts_input_that_was_only_fetched, "lost"),
        (a_restored_shard_forgets_its_tokens, "second start"),
        (leases_expire_early, "lease cut short"),
        (low_priorities_go_first, "overtaken"),
        (a_busy_worker_asks_for_nothing, "idle worker"),
        (a_worker_that_is_cut_off_goes_on_with_keyed_jobs, "overlap"),
        (a_timed_out_handler_gives_up_its_key, "overlap"),
        (the_clock_runs_ahead, "early start"),
        (an_old_disk_is_trusted, "state differs"),
        (a_bad_record_stops_the_shard, "crash"),
        (a_restored_shard_forgets_what_is_in_use, "over concurrency"),
        (every_shard_fires_a_schedule, "tick"),
        (a_wrong_end_of_state_is_believed, "broken sequence"),
        (old_offsets_serve_a_topic_that_was_made_again, "lost"),
        (a_step_whose_rule_raised_is_committed, "second start"),
        (a_shard_remembers_workers_that_are_gone, "left in memory"),
        (a_snoozed_budget_goes_on_paying, "pause ignored"),
        (a_replaced_job_keeps_its_payload, "stale payload"),
    ],
)
def test_a_planted_bug_is_found(monkeypatch, plant, check):
    plant(monkeypatch)
    scenarios = (Scenario(seed, only=FAULTS_THAT_SHOW.get(plant, ())) for seed in range(MOST_SEEDS))
    assert any(violation.check == check for scenario in scenarios for violation in scenario.run())


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("plant", "check"),
    [
        (a_launch_is_sent_twice, "launched again"),
        (a_page_leaves_out_steps, "step ran again"),
        (a_worker_that_is_cut_off_goes_on_to_the_next_step, "step ran again"),
        (a_flow_suspends_for_what_has_just_settled, "endless wait"),
        (the_fast_path_tells_no_flow, "endless wait"),
        (a_signal_that_is_sent_again_counts_again, "signal repeated"),
        (a_timeout_does_not_wait_for_unread_input, "signal missed"),
        (a_flow_does_not_wait_for_the_children_that_it_cancels, "outlived its flow"),
    ],
)
def test_a_bug_that_is_planted_in_flows_is_found(monkeypatch, plant, check):
    plant(monkeypatch)
    scenarios = (
        Scenario(seed, only=FAULTS_THAT_SHOW.get(plant, ())) for seed in SEEDS_WITH_FLOWS[:MOST_SEEDS]
    )
    assert any(violation.check == check for scenario in scenarios for violation in scenario.run())


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("plant", "check"),
    [
        (a_line_goes_on_after_a_failure, "inversion"),
        (a_budgets_line_holds_nothing, "over concurrency"),
        (a_job_with_a_key_overtakes, "send order"),
    ],
)
def test_a_bug_that_only_a_rush_meets_is_found(monkeypatch, plant, check):
    plant(monkeypatch)
    scenarios = map(Scenario, SEEDS_WITH_RUSHES[:MOST_SEEDS])
    assert any(violation.check == check for scenario in scenarios for violation in scenario.run())
