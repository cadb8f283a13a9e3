"""How a flow's writes and page reads travel in reports."""

import pytest

from pipeline.kafka.layout import LEAST_SIZE_BYTES
from pipeline.wire.codec import Codec
from pipeline_state.records.commands import EntryWrite, Failure, JournalRead, Outcome
from pipeline_state.records.flows import Entry, JournalPage
from pipeline_state.records.messages import Notice
from tests.worker.offers import LEASE_MS, Core, job, outcomes, tokens

EMPTY = JournalPage()


def step(name, token=1, size_bytes=1):
    return EntryWrite(token, name, "step", result=b"1" * size_bytes)


def names(report):
    return [write.name for write in report.writes]


def page(name, **fields):
    return JournalPage((Entry(name, "step", "completed", 0),), **fields)


def tell(core, now, **fields):
    core.slots.notice(Notice("w", "a", LEASE_MS, **fields), now)
    return core.take(now)


def running_flow():
    """With another job waiting, so that outcomes would wait for company."""
    core = Core()
    [run] = core.offer(0, job(1, journal=EMPTY), job(2))
    core.reports(0)
    return core, core.slots.sessions["a"], run


def test_a_write_and_a_suspension_are_reported_at_once():
    core, session, run = running_flow()
    session.write(step("a"), 0)
    assert names(core.reports(0.001)["a"]) == ["a"]
    core.slots.finish(run, Outcome(1, "suspended"), 0.002)
    assert outcomes(core.reports(0.002)["a"]) == [(1, "suspended")]


def test_a_write_is_stored_only_once_its_report_is_acknowledged_and_is_sent_again_in_order():
    core, session, _ = running_flow()
    stored = []
    session.write(step("a"), 0, lambda: stored.append("a"))
    session.report(0, 0, 0, 0)
    session.write(step("b"), 0, lambda: stored.append("b"))
    session.fail()
    assert stored == []
    assert names(core.reports(0)["a"]) == ["a", "b"]
    assert (stored, session.writes.size_bytes) == (["a", "b"], 0)


def test_a_beginning_that_its_flow_waits_for_is_reported_at_once():
    core, session, _ = running_flow()
    stored = []
    session.write(EntryWrite(1, "a", "step"), 0, lambda: stored.append("a"))
    assert (names(core.reports(0.001)["a"]), stored) == (["a"], ["a"])


def test_a_flow_whose_lease_was_in_doubt_finishes_and_reports_its_step_but_starts_no_other():
    core, session, run = running_flow()
    core.slots.sweep(29)
    core.reports(31)
    assert not run.must_stop
    stored = []
    session.write(step("a"), 32, lambda: stored.append("a"))
    assert names(core.reports(32)["a"]) == ["a"]
    core.slots.sweep(32)
    assert (stored, run.must_stop) == ([], True)


def test_a_flow_whose_lease_is_in_doubt_while_it_reads_its_journal_does_not_start_on_a_late_page():
    core = Core()
    assert core.offer(0, job(1, journal=page("a", cursor="next"))) == []
    core.reports(0)
    core.slots.sweep(29)
    assert tell(core, 40, page=page("b", token=1, asked="next")) == []
    assert outcomes(core.reports(40)["a"]) == [(1, "handed_back")]


def test_large_writes_go_in_several_reports_and_no_outcome_overtakes_them():
    core, session, run = running_flow()
    for name, size_bytes in (("a", 300_000), ("b", 2_000_000), ("c", 10)):
        session.write(step(name, size_bytes=size_bytes), 0)
    core.complete(run, 0)
    reports = [core.reports(0)["a"] for _ in range(3)]
    assert [(names(each), outcomes(each)) for each in reports] == [
        (["a"], []),
        (["b"], []),
        (["c"], [(1, "completed")]),
    ]


@pytest.mark.parametrize(
    ("sort", "error"), [("suspended", None), ("failed", Failure("JobFailed", "all did"))]
)
def test_the_entries_that_outcomes_name_count_towards_a_reports_size(sort, error):
    core, entries = Core(slots=40), tuple(f"{number:080}" for number in range(1000))
    for run in core.offer(0, *(job(token, journal=EMPTY) for token in range(1, 41))):
        core.slots.finish(run, Outcome(run.job.token, sort, 1, 2, error=error, entries=entries), 0)
    reports = list(iter(lambda: core.reports(1).get("a"), None))
    assert sum(len(report.outcomes) for report in reports) == 40
    assert max(len(Codec().encode(report)) for report in reports) < LEAST_SIZE_BYTES


def test_that_a_step_has_begun_is_told_only_if_it_lasts_or_its_run_ends():
    core, session, run = running_flow()
    for name in ("quick", "lasting"):
        session.write(EntryWrite(1, name, "step"), 0)
    session.write(step("quick"), 0)
    assert [write.result for write in core.report(0).writes] == [b"1"]
    session.write(EntryWrite(1, "failing", "step"), 0.09)
    core.slots.sweep(0.1)
    assert names(core.report(0.1)) == ["lasting"]
    core.slots.finish(run, Outcome(1, "failed"), 0.1)
    session.write(step("late"), 0.1)
    assert names(core.report(0.1)) == ["failing"]


def test_a_flow_starts_once_it_has_every_page_and_asks_again_for_one_that_is_lost():
    core = Core()
    assert core.offer(0, job(1, journal=page("c", cursor="x"))) == []
    assert core.reports(0)["a"].reads == [JournalRead(1, "x")]
    assert (core.report(0.5).reads, core.report(1).reads) == ([], [JournalRead(1, "x")])
    for _ in range(2):
        assert tell(core, 1, page=page("b", cursor="y", token=1, asked="x")) == []
    assert core.reports(1)["a"].reads == [JournalRead(1, "y")]
    [run] = tell(core, 1, page=page("a", token=1, asked="y"))
    assert [entry.name for entry in run.job.journal.entries] == ["c", "b", "a"]


def test_a_flow_that_is_stopped_or_times_out_while_it_reads_frees_its_slot():
    core, unread = Core(), page("c", cursor="x")
    core.offer(0, job(1, journal=unread), job(2, journal=unread, timeout_ms=100), job(3))
    assert tell(core, 0, stop=[1]) == []
    core.slots.sweep(0.2)
    assert tokens(tell(core, 0.2, page=page("b", token=1, asked="x"))) == [3]
    report = core.report(0.2)
    assert (outcomes(report), report.reads) == ([(1, "handed_back"), (2, "failed")], [])
