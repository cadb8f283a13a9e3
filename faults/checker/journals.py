"""Flows' journals and their children's lives, worked out from history with none of the processor's code."""

from collections import defaultdict
from dataclasses import dataclass, field

from faults.checker.evidence import FOR_EVER, Evidence
from faults.checker.stories import ENDS
from faults.flow_scripts import is_of_a_flow
from pipeline_state.records.facts import Fact


@dataclass(slots=True)
class Life:
    """A job's time from its admission, or from a retry, until it ends."""

    start: Fact
    end: Fact | None = None

    @property
    def ended(self) -> int:
        return FOR_EVER if self.end is None else self.end.at


@dataclass(slots=True)
class Journal:
    """All facts about a flow for as long as it keeps one journal, which may be through several lives."""

    flow_id: str
    began: int
    ended: int = FOR_EVER
    facts: list[Fact] = field(default_factory=list)

    def after_failed_rollback(self) -> list[Fact] | None:
        """The facts since its rollback failed, if that did so with entries which it might have undone."""
        has_entries = is_rolling_back = False
        for place, fact in enumerate(self.facts):
            if has_entries and is_rolling_back and fact.error is not None:
                return self.facts[place + 1 :]
            has_entries |= fact.entry is not None
            is_rolling_back |= fact.fact == "rollback_due"
        return None


def lives_of(evidence: Evidence) -> dict[str, list[Life]]:
    lives: defaultdict[str, list[Life]] = defaultdict(list)
    for fact in evidence.facts:
        if fact.sequence is not None and is_of_a_flow(job_id := fact.job_id or ""):
            if fact.fact in ("enqueued", "retried"):
                lives[job_id].append(Life(fact))
            elif fact.state in ENDS and lives[job_id][-1].end is None:
                lives[job_id][-1].end = fact
    return dict(lives)


def journals_of(evidence: Evidence) -> list[Journal]:
    journals: list[Journal] = []
    current: dict[str, Journal] = {}
    for fact in evidence.facts:
        if is_of_a_flow(job_id := fact.job_id or ""):
            if fact.fact in ("enqueued", "journal_cleared"):
                if job_id in current:
                    current[job_id].ended = fact.at
                current[job_id] = Journal(job_id, fact.at)
                journals.append(current[job_id])
            if job_id in current:
                current[job_id].facts.append(fact)
    return journals
