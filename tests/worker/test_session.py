import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline_state.records.commands import Outcome
from pipeline_state.records.messages import Notice
from tests.worker.offers import acknowledged_report, held, job, new_session, offer, outcomes, tokens


@pytest.fixture
def session():
    """Its report 1 was sent at time 0."""
    made = new_session()
    acknowledged_report(made, 0)
    return made


def test_an_offer_that_is_read_twice_runs_once_even_after_it_has_ended(session):
    [run] = session.receive([offer(job(1)), offer(job(1))], 0.1)
    session.conclude(run, Outcome(1, "completed"))
    acknowledged_report(session, 0.2)
    assert session.receive([offer(job(1))], 0.3) == []


def test_the_floor_trails_by_a_third_of_the_lease_and_nothing_below_it_is_taken(session):
    assert acknowledged_report(session, 9.9).floor == 1
    assert acknowledged_report(session, 10.1).floor == 2
    assert tokens(session.receive([offer(job(1), report=1), offer(job(2), report=2)], 10.2)) == [2]


def test_an_offer_for_a_report_that_was_never_sent_is_ignored(session):
    assert session.receive([offer(job(1), report=2)], 0.1) == []


@pytest.mark.parametrize(
    ("arrives", "fields", "start_by"), [(2, {}, 3), (9.5, {}, 10), (2, {"start_within_ms": 2_500}, 2.5)]
)
def test_a_job_must_start_within_a_second_a_third_of_the_lease_and_its_expiry(
    session, arrives, fields, start_by
):
    [run] = session.receive([offer(job(1, **fields))], arrives)
    assert run.start_by == start_by


def test_an_offer_waits_for_the_one_that_it_follows_but_not_for_long(session):
    assert session.receive([offer(job(2), follows=1)], 0.1) == []
    assert tokens(session.receive([offer(job(1))], 0.2)) == [1, 2]

    assert session.receive([offer(job(4), follows=3)], 0.3) == []
    assert tokens(session.receive([], 0.9)) == [4]


def test_outcomes_repeat_until_the_broker_has_them(session):
    first, second = session.receive([offer(job(1), job(2))], 0.1)
    session.conclude(first, Outcome(1, "completed"))
    lost = session.report(0.2, 0, 0, 0)
    session.conclude(second, Outcome(2, "failed"))
    session.fail()

    repeated = acknowledged_report(session, 0.3)
    assert outcomes(repeated) == [(1, "completed"), (2, "failed")]
    assert repeated.number > lost.number
    assert outcomes(acknowledged_report(session, 0.4)) == []


def test_only_an_acknowledged_report_renews_the_lease(session):
    session.report(5, 0, 0, 0)
    session.fail()
    assert session.renewed_at == 0
    acknowledged_report(session, 6)
    assert session.renewed_at == 6


def test_outcomes_that_do_not_fit_one_report_stay_held_and_delay_the_leaving(session):
    for run in session.receive([offer(*map(job, range(1, 13)))], 0.1):
        session.conclude(run, Outcome(run.job.token, "completed", result=bytes(65_536)))
    session.is_leaving = True

    first = acknowledged_report(session, 0.2)
    assert (len(first.outcomes), held(first), first.leaving, session.has_left) == (8, [(9, 12)], False, False)
    last = acknowledged_report(session, 0.3)
    assert (len(last.outcomes), held(last), last.leaving, session.has_left) == (4, [], True, True)
    assert session.receive([offer(job(13))], 0.4) == []


def test_a_notice_sets_the_lease_and_names_only_runs_that_are_here(session):
    session.receive([offer(job(1), job(2))], 0.1)
    assert tokens(session.notice(Notice("w", "a", 3_000, stop=[2, 9]))) == [2]
    report = acknowledged_report(session, 0.2)
    assert (report.lease_ms, report.noticed_lease_ms, session.heartbeat_seconds) == (30_000, 3_000, 0.5)


@given(st.lists(st.tuples(st.sampled_from(["offer", "replay", "end", "report", "lose"]), st.integers(0, 6))))
def test_no_token_that_a_shard_may_release_is_ever_held_or_started_again(steps):
    session, now = new_session(), 0
    number = acknowledged_report(session, now).number
    offers, accepted, ended, settled, released = [], [], set(), set(), set()
    for action, pick in steps:
        now += pick
        if action == "offer":
            offers.append(offer(job(len(offers) + 1), report=number))
        elif action == "replay" and offers:
            accepted += tokens(session.receive([offers[pick % len(offers)]], now))
        elif action == "end" and session.runs:
            run = list(session.runs.values())[pick % len(session.runs)]
            session.conclude(run, Outcome(run.job.token, "completed"))
            ended.add(run.job.token)
        elif action in ("report", "lose"):
            report = session.report(now, 1, 0, 0)
            if action == "lose":
                session.fail()
                continue
            session.acknowledge()
            number = report.number
            settled |= {outcome.token for outcome in report.outcomes}
            listed = {token for first, last in held(report) for token in range(first, last + 1)}
            released |= (
                {each.jobs[0].token for each in offers if each.report < report.floor} - listed - settled
            )
            assert settled == ended
        assert len(set(accepted)) == len(accepted)
        assert released.isdisjoint(accepted)
