"""Promises 10 to 14: children start once, steps are kept, waits end, signals count once, flows end last."""

from collections import Counter, defaultdict
from itertools import pairwise

from msgspec import json

from faults.checker.evidence import Evidence, HandlerRun, SentSignal, StepRun, Violation, Violations
from faults.checker.journals import Journal, Life, journals_of, lives_of
from faults.checker.stories import Stories, was_frozen_past_lease
from faults.flow_scripts import FLOW_TYPES, is_of_a_flow, parent_of, place_of
from pipeline_state.records.facts import Fact
from pipeline_state.records.flows import WITH_MEMBERS, Ending, Entry

Lives = dict[str, list[Life]]

_LAUNCHES = ("enqueued", "retried", "duplicate", "folded", "rejected")
_PLANNED_ERRORS = ("PlannedError", "Fail", "JobFailed", "JobCancelled", "TimeoutError", "WorkerLost")


def check_flows(evidence: Evidence, stories: Stories) -> Violations:
    lives = lives_of(evidence)
    signals: defaultdict[str, list[SentSignal]] = defaultdict(list)
    for signal in evidence.signals:
        signals[signal.job_id].append(signal)
    yield from _check_launches(evidence, lives)
    yield from _check_acceptance(evidence)
    yield from _check_ends(evidence, stories, lives)
    journals = journals_of(evidence)
    half_undone = {journal.flow_id for journal in journals if journal.after_failed_rollback() is not None}
    for journal in journals:
        if any(fact.fact == "retried" for fact in journal.after_failed_rollback() or ()):
            yield Violation(
                11, "retried half undone", f"{journal.flow_id} was retried after its rollback failed"
            )
        if journal.flow_id not in evidence.buggy_jobs:  # whose writes and wakes a shard may have dropped
            yield from _check_steps(evidence, journal, stories[journal.flow_id].runs)
            yield from _check_waits(journal)
        yield from _check_values(journal, evidence, half_undone)
        yield from _check_signals(journal, signals[journal.flow_id])
        yield from _check_endings(journal, lives)


def _check_launches(evidence: Evidence, lives: Lives) -> Violations:
    """Only a retry of its flow launches a member again, and never one that has completed."""
    asked = [fact for fact in evidence.facts if fact.fact in _LAUNCHES and fact.actor is None]
    named = [fact.related_id or fact.job_id or "" for fact in asked]
    launches = Counter(place_of(job_id) for job_id in named if is_of_a_flow(job_id) and parent_of(job_id))
    for place, times in launches.items():
        if times > len(lives.get(parent_of(place), ())):
            yield Violation(10, "launched again", f"{place} was launched {times} times")
    for job_id, own in lives.items():
        for first, second in pairwise(own):
            if first.end is not None and first.end.state == "completed":
                yield Violation(10, "launched again", f"{job_id} completed, and began at {second.start.at}")


def _check_steps(evidence: Evidence, journal: Journal, runs: list[HandlerRun]) -> Violations:
    flow_id, queue = journal.flow_id, journal.facts[0].queue or ""
    recorded: dict[str, int] = {}
    for fact in journal.facts:
        if (entry := fact.entry) is not None and entry.sort == "step":
            if entry.name in recorded:
                yield Violation(11, "step written again", f"{entry.name} of {flow_id} changed at {fact.at}")
            elif entry.state == "completed":
                recorded[entry.name] = fact.at
    losers = {fact.worker for fact in journal.facts if fact.losses}
    returned: dict[str, int] = {}  # the token under which each step was said to be stored
    calls: list[tuple[HandlerRun, StepRun]] = [
        (run, step) for run in runs for step in run.steps if journal.began < run.began < journal.ended
    ]
    for run, step in calls:
        if was_frozen_past_lease(evidence, run, queue):
            continue
        if (late_ms := step.began - recorded.get(step.name, step.began)) > 0:
            detail = f"{step.name} of {flow_id} began under token {run.token}, {late_ms} ms after its entry"
            yield Violation(11, "step ran again", detail)
        elif step.name in returned:
            detail = f"{step.name} of {flow_id} returned under token {returned[step.name]}, and ran again"
            yield Violation(11, "step forgotten", detail)
        if step.has_returned and run.worker not in losers:
            returned[step.name] = run.token


def _check_values(journal: Journal, evidence: Evidence, half_undone: set[str]) -> Violations:
    """A flow returns what each entry gave it, and meets no error but those of its script."""
    values: dict[str, object] = {}
    results: defaultdict[str, dict[int, object]] = defaultdict(dict)
    for fact in journal.facts:
        if (entry := fact.entry) is not None and entry.sort in WITH_MEMBERS:
            members = results[entry.name]
            members |= {ending.index: json.decode(ending.result or b"null") for ending in entry.endings}
            values[entry.name] = [members[index] for index in sorted(members)]
        elif entry is not None:
            values[entry.name] = json.decode(entry.result or b"null")
        elif fact.type in FLOW_TYPES and fact.error is not None and fact.error.type not in _PLANNED_ERRORS:
            # A child is rejected if a rule raised for it, and at a retry if its own rollback has failed.
            excuses = (*map(repr, evidence.buggy_jobs), *(f"Job {each} was rejected" for each in half_undone))
            if not any(excuse in fact.error.message for excuse in excuses):
                yield Violation(8, "crash", f"{journal.flow_id} raised {fact.error}")
        elif fact.type in FLOW_TYPES and fact.fact == "completed":
            if not isinstance(returned := json.decode(fact.result or b"{}"), dict):
                yield Violation(11, "wrong value", f"{journal.flow_id} has another job's result, {returned}")
                continue
            for name, value in returned.items():
                if value != values.get(name):
                    detail = f"{name} gave {journal.flow_id} {value}, and history has {values.get(name)}"
                    yield Violation(11, "wrong value", detail)


def _check_waits(journal: Journal) -> Violations:
    """A flow wakes in the very step that settles what it waits for, and no wait is over early."""
    entries: dict[str, Entry] = {}
    awaited: tuple[str, ...] | None = None
    over_at: int | None = None
    for fact in journal.facts:
        if over_at is not None and fact.at > over_at:
            break
        if (entry := fact.entry) is not None:
            entries[entry.name] = entry
            is_timed = entry.state == "timed_out" or (entry.sort, entry.state) == ("sleep", "completed")
            if is_timed and fact.at < (entry.until or 0):
                yield Violation(6, "early wake", f"{entry.name} of {journal.flow_id} was over at {fact.at}")
        elif fact.sequence is not None and fact.fact != "edited":
            is_waiting = fact.fact in ("suspended", "cancelling_children")
            awaited = (fact.waiting_for or ()) if is_waiting else None
        if awaited is None:
            is_over = False
        elif awaited:
            is_over = any(name not in entries or entries[name].state != "open" for name in awaited)
        else:
            is_over = not any(entry.members and entry.state == "open" for entry in entries.values())
        over_at = fact.at if is_over else None
    if over_at is not None:
        detail = f"{journal.flow_id} went on waiting for {awaited or 'its children'}, after {over_at}"
        yield Violation(12, "missed wake", detail)


def _check_acceptance(evidence: Evidence) -> Violations:
    kept = {fact.payload for fact in evidence.facts if fact.fact == "signalled"}
    for signal in evidence.signals:
        if signal.is_accepted and json.encode(signal.value) not in kept:
            detail = f"{signal.value} for {signal.job_id} was accepted, and history lacks it"
            yield Violation(13, "signal lost", detail)


def _check_signals(journal: Journal, sent: list[SentSignal]) -> Violations:
    """Each wait takes the oldest unread signal of its event, and times out only if none was sent in time."""
    stored_by = {json.encode(signal.value): signal.stored_by for signal in sent if signal.stored_by}
    unread: defaultdict[str | None, list[Fact]] = defaultdict(list)
    seen: set[bytes | None] = set()
    for place, fact in enumerate(journal.facts):
        entry, flow_id = fact.entry, journal.flow_id
        if fact.fact == "signalled":
            if fact.payload in seen:
                yield Violation(13, "signal repeated", f"{flow_id} accepted {fact.payload!r} twice")
            seen.add(fact.payload)
            unread[fact.detail].append(fact)
        elif entry is not None and entry.sort == "signal" and entry.state == "completed":
            oldest = unread[entry.event].pop(0).payload if unread[entry.event] else None
            if entry.result != oldest:
                detail = f"{entry.name} of {flow_id} received {entry.result!r}, and not {oldest!r}"
                yield Violation(13, "wrong signal", detail)
        elif entry is not None and entry.state == "timed_out":
            later = [each for each in journal.facts[place:] if each.fact == "signalled"]
            for missed in [each for each in (*unread[entry.event], *later) if each.detail == entry.event][:1]:
                if min(missed.at, stored_by.get(missed.payload or b"", missed.at)) < (entry.until or 0):
                    detail = f"{entry.name} of {flow_id} timed out, though {missed.payload!r} came in time"
                    yield Violation(13, "signal missed", detail)


def _check_endings(journal: Journal, lives: Lives) -> Violations:
    """A member settles as its job ended, and an entry once all its members have."""
    settled: defaultdict[str, dict[int, Ending]] = defaultdict(dict)
    for fact in journal.facts:
        if (entry := fact.entry) is None or not entry.members:
            continue
        endings = settled[entry.name]
        for ending in entry.endings:
            endings[ending.index] = ending
            ends = [life.end for life in lives.get(ending.job_id, ()) if life.end and life.end.at <= fact.at]
            is_told_truly = any((end.state, end.result) == (ending.state, ending.result) for end in ends)
            if ending.state in ("completed", "dead") and is_of_a_flow(ending.job_id) and not is_told_truly:
                detail = f"{journal.flow_id} has {ending.job_id} as {ending.state}, which it never was"
                yield Violation(14, "wrong ending", detail)
        completed = sum(ending.state == "completed" for ending in endings.values())
        is_settled = entry.state in ("completed", "failed")
        if entry.completed != completed or (is_settled and len(endings) != entry.members):
            detail = f"{entry.name} of {journal.flow_id} is {entry.state} with {len(endings)} endings"
            yield Violation(14, "wrong count", detail)


def _check_ends(evidence: Evidence, stories: Stories, lives: Lives) -> Violations:
    for flow_id in evidence.flows:
        if flow_id not in lives and flow_id not in evidence.buggy_jobs:  # which may have been rejected
            yield Violation(1, "lost", f"{flow_id} was acknowledged, and never became a job")
    for job_id, own in lives.items():
        if own[-1].end is None:
            last = stories[job_id].facts[-1]
            if last.fact in ("suspended", "cancelling_children"):
                detail = f"{job_id} waits for {last.waiting_for or 'its children'}, since {last.at}"
                yield Violation(12, "endless wait", detail)
            else:
                yield Violation(1, "stuck", f"{job_id} is still {last.state}, since {last.fact} at {last.at}")
        if parent_id := parent_of(job_id):
            for life in own:
                yield from _check_parent(life, lives.get(parent_id, []), stories[parent_id].facts, evidence)


def _check_parent(child: Life, parents: list[Life], facts: list[Fact], evidence: Evidence) -> Violations:
    """A child lives within a life of its flow, and on one side of the start of its rollback."""
    began, job_id = child.start.at, child.start.job_id or ""
    if child.start.actor is not None or evidence.buggy_jobs.keys() & {job_id, parent_of(job_id)}:
        return  # an operator retried it, or a rule raised for it or for its flow
    if any(life.end is not None and life.end.fact == "deleted" for life in parents):
        return  # a deletion does not wait
    if not any(life.start.at <= began and child.ended <= life.ended for life in parents):
        yield Violation(14, "outlived its flow", f"{job_id} lived from {began} to {child.ended}")
    elif any(fact.fact == "rollback_due" and began < fact.at < child.ended for fact in facts):
        yield Violation(14, "early rollback", f"{job_id} had not ended when its flow's rollback was due")
