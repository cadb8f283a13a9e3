"""Records what a handle or an operator decided, and tells workers of the runs that must stop."""

from collections.abc import Iterable

from pipeline_state.delivery.crew import Worker
from pipeline_state.delivery.reports import notify
from pipeline_state.journal import Journal
from pipeline_state.records.facts import Fact


def intervene(journal: Journal, facts: Iterable[Fact]) -> None:
    """Each fact is recorded before the next is drawn. A worker gets one notice for all of its jobs."""
    workers: dict[Worker, None] = {}
    for fact in facts:
        job = journal.record(fact)
        if job is not None and fact.fact in ("cancel_requested", "delete_requested"):
            workers[journal.state.crews.of(job.queue).ask_to_stop(job.id)] = None
    for worker in workers:
        notify(journal, worker)
