"""Keeps a journal in step with its flow: cancels its children, reopens it for a retry, and removes it."""

from msgspec.structs import replace

from pipeline_state.commands.flows.entries import record_about, record_entry
from pipeline_state.commands.flows.members import launched_among, part_at, send_link
from pipeline_state.model import journals
from pipeline_state.model.evolve import is_removed_by
from pipeline_state.model.journals import Members
from pipeline_state.model.recorder import FACT_BYTES, Recorder
from pipeline_state.records.facts import Fact
from pipeline_state.records.jobs import Job
from pipeline_state.records.journals import Journal, StoredEntry
from pipeline_state.records.lifecycle import FINISHED
from pipeline_state.store import keys


def follow_flow(recorder: Recorder, fact: Fact, job: Job) -> None:
    """Acts on a fact that has just changed a flow. It records no further change of the job."""
    state = recorder.state
    if (journal := journals.journal_of(state, job)) is None:
        return
    if job.waiting_for is None or job.after_children is not None:
        journals.amend(state, journal, until=None)
    if fact.error is not None and journal.has_rolled_back and journal.entries:
        journals.amend(state, journal, has_failed_rollback=True)
    if is_removed_by(fact):
        journals.amend(state, journal, is_abandoned=True)
    elif fact.fact == "cancelling_children" or job.state in FINISHED:
        _cancel_children(recorder, journal)
    elif fact.fact == "rollback_due":
        journals.amend(state, journal, has_rolled_back=True)
    elif fact.fact == "retried" and journal.has_rolled_back:  # its work was undone
        journals.amend(state, journal, is_abandoned=True)
        stored = state.known_job(job.queue, job.id)
        state.save(stored, replace(stored, journal=None))
        record_about(recorder, journal, "journal_cleared")
    elif fact.fact == "retried":
        journals.amend(state, journal, must_reopen=True)


def reopen(recorder: Recorder, journal: Journal) -> None:
    """Opens again the entries of which the flow failed, and those that its ending cancelled or let lapse."""
    causes, now = set(journal.causes), recorder.now
    for stored in journals.entries_from(recorder.state, journal, journal.last):
        entry = replace(stored.entry, state="open", finished_at=None, result=None, failed=0)
        is_cause, has_lapsed = entry.name in causes, entry.until is not None and entry.until <= now
        if stored.entry.state == "failed" and (is_cause or stored.next_cancel is not None):
            trace = stored.traceparent, stored.tracestate
            fresh = StoredEntry(entry, stored.previous, stored.parts, 0, *trace, stored.generation + 1)
            record_entry(recorder, journal, fresh)
        elif entry.sort == "signal" and (has_lapsed if stored.entry.state == "open" else is_cause):
            until = None if entry.until is None else now + entry.until - entry.started_at
            record_entry(
                recorder, journal, replace(stored, entry=replace(entry, started_at=now, until=until))
            )
    journals.amend(recorder.state, journal, must_reopen=False, causes=())


def remove_some(recorder: Recorder, journal: Journal) -> None:
    """Removes a slice of an abandoned journal. Open children are cancelled, and nobody waits for them."""
    state = recorder.state
    for stored in journals.entries_from(state, journal, journal.last):
        key = keys.journal_entry(journal.queue, journal.number, stored.entry.name)
        parts = list(stored.parts)
        while parts and recorder.has_room():
            _remove_part(recorder, Members(state, journal, stored), stored, parts.pop())
        if parts or not recorder.has_room():
            state.save_indexed(key, stored, replace(stored, parts=tuple(parts)))
            # Saving it again, even unchanged, is what brings the next slice.
            shorter = replace(journal, last=stored.entry.name)
            state.save_indexed(keys.journal(journal.queue, journal.number), journal, shorter)
            return
        state.save_indexed(key, stored, None)
        recorder.spend(FACT_BYTES // 4 + len(stored.entry.result or b""))
    journals.drop_signals(state, journal)
    state.save_indexed(keys.journal(journal.queue, journal.number), journal, None)


def _cancel_children(recorder: Recorder, journal: Journal) -> None:
    left = journal.open_children
    for stored in journals.entries_from(recorder.state, journal, journal.last if left else None):
        if stored.has_open_members:
            if stored.next_cancel is None:
                journals.save_entry(recorder.state, journal, replace(stored, next_cancel=0))
            if not (left := left - 1):
                return


def _remove_part(recorder: Recorder, members: Members, stored: StoredEntry, first: int) -> None:
    jobs = part_at(recorder, members, stored, first)
    if stored.has_open_members:
        send_link(recorder, "cancel", members, launched_among(members, stored, jobs))
    send_link(recorder, "release", members, [(index, job) for index, job in jobs if job.blob is not None])
    members.put_part(first, None)
    for index, _ in jobs if stored.entry.completed or stored.entry.failed or stored.generation else ():
        members.put_ending(index, None)
