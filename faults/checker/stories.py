"""The evidence, sorted by job."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from faults.checker.evidence import FOR_EVER, Evidence, HandlerRun, Shift, Span
from pipeline_state.records.facts import Fact

ENDS = ("completed", "dead", "cancelled")


@dataclass(slots=True)
class Story:
    facts: list[Fact] = field(default_factory=list)  # those that changed the job, from `enqueued` on
    runs: list[HandlerRun] = field(default_factory=list)  # by token

    @property
    def queue(self) -> str:
        return self.facts[0].queue or ""

    @property
    def end(self) -> Fact | None:
        return next((fact for fact in self.facts if fact.fact in ENDS), None)

    def stages(self) -> Iterator[tuple[tuple[bool, int, int], Fact]]:
        """Each stage that the job got past, with the fact that closed it."""
        is_rollback, attempts, snoozes = False, 0, 0
        for fact in self.facts:
            if fact.fact in ("failed", "snoozed", "rollback_due", *ENDS):
                yield (is_rollback, attempts, snoozes), fact
                is_rollback |= fact.fact == "rollback_due"
                attempts = fact.attempts or attempts
                snoozes += fact.fact == "snoozed"


Stories = dict[str, Story]


def stories_of(evidence: Evidence) -> Stories:
    stories: Stories = {}
    for fact in evidence.facts:
        if fact.sequence is not None and fact.job_id is not None:
            stories.setdefault(fact.job_id, Story()).facts.append(fact)
    for run in sorted(evidence.runs, key=lambda run: run.token):
        if run.job_id in stories:
            stories[run.job_id].runs.append(run)
    return stories


def lapses(shift: Shift, queue: str) -> list[Span]:
    """When the worker's lease did not hold: from a lease after one report until the next."""
    times = [*shift.reports.get(queue, ()), FOR_EVER]
    return [Span(last + shift.lease_ms, at) for last, at in pairwise(times) if at >= last + shift.lease_ms]


def was_frozen_past_lease(evidence: Evidence, run: HandlerRun, queue: str) -> bool:
    """The one excuse that the promises allow. The freeze may come just before the handler's first line."""
    shift = evidence.shifts[run.worker]
    return any(
        freeze.overlaps(run.began - shift.lease_ms, run.ended)
        and any(lapse.overlaps(freeze.began, freeze.ended + shift.lease_ms) for lapse in lapses(shift, queue))
        for freeze in shift.freezes
    )
