"""Promise 1: every acknowledged job runs, or history says why not."""

from collections import Counter

from faults.checker.evidence import Evidence, Sent, Violation, Violations
from faults.checker.stories import Stories, Story
from faults.workload import MAX_ATTEMPTS
from pipeline_state.records.facts import Fact


def check_accounting(evidence: Evidence, stories: Stories) -> Violations:
    joined = {fact.related_id: fact.job_id for fact in evidence.facts if fact.fact == "duplicate"}
    letters = Counter(evidence.dead_letters)
    for job_id, unfinished in stories.items():
        if unfinished.end is None:
            last = unfinished.facts[-1]
            yield Violation(1, "stuck", f"{job_id} is still {last.state}, since {last.fact} at {last.at}")
    for job_id, sent in evidence.sent.items():
        story = stories.get(job_id)
        if story is None:
            holder = evidence.sent.get(joined.get(job_id) or "")
            if sent.acknowledged_at is not None and not _is_duplicate(sent, holder):
                yield Violation(1, "lost", f"{job_id} was acknowledged, and never became a job")
        elif (end := story.end) is not None:
            if not _is_earned(sent, story, end):
                detail = f"{job_id} is {end.state} ({end.cause}), and nothing that happened accounts for it"
                yield Violation(1, "unearned ending", detail)
            if letters[job_id] != (end.fact == "dead"):
                detail = f"{job_id} is {end.state}, and has {letters[job_id]} dead letters"
                yield Violation(1, "dead letters", detail)


def _is_duplicate(sent: Sent, holder: Sent | None) -> bool:
    key = sent.order.unique_key
    return holder is not None and holder is not sent and key is not None and holder.order.unique_key == key


def _is_earned(sent: Sent, story: Story, end: Fact) -> bool:
    order, endings = sent.order, {run.ending for run in story.runs if not run.is_rollback}
    has_rolled_back = any(run.is_rollback for run in story.runs) or end.error is not None
    if any(fact.fact == "rollback_due" for fact in story.facts) and not has_rolled_back:
        return False
    match end.cause or end.fact:
        case "completed" | "failed_permanently" as ending:
            return ending in endings
        case "cancelled":
            return "cancelled" in endings or order.cancel_after_ms is not None
        case "attempts_exhausted":
            return len({run.attempts for run in story.runs if not run.is_rollback}) == MAX_ATTEMPTS
        case "expired":
            due_at = sent.sent_at + (order.delay_ms or 0)
            return order.expires_in_ms is not None and end.at >= due_at + order.expires_in_ms
    return any(fact.fact == "lost" for fact in story.facts)
