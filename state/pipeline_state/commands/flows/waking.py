"""Wakes a suspended flow once something that it waits for has settled, and settles its sleeps and signals.

A timeout is decided only by a `Deadline` that the shard reads back from its own input. So a signal that was
sent in time wins, however long the shard was away.
"""

from typing import Any

from msgspec.structs import replace

from pipeline_state.commands.flows.entries import record_entry
from pipeline_state.model import journals
from pipeline_state.model.blame import JobSubject, blame
from pipeline_state.model.journals import take_signal
from pipeline_state.model.recorder import Recorder
from pipeline_state.records.commands import Deadline
from pipeline_state.records.flows import Entry
from pipeline_state.records.jobs import Job
from pipeline_state.records.journals import Journal, StoredEntry
from pipeline_state.records.policies import MINUTE_MS
from pipeline_state.rules.changes import change
from pipeline_state.rules.rollback import decide_after_children
from pipeline_state.store import keys

_LOOK_AGAIN_MS = MINUTE_MS  # in case a deadline was lost with its topic, or a flow is held no longer
_LONG_WAIT_MS = 10_000  # after so long, reading the flow from the disk costs nothing that matters


def wake_if_due(recorder: Recorder, job: Job, read_until: int = -1) -> None:
    """Looks at all that a flow waits for. Every signal that was appended by `read_until` has been read."""
    state, now = recorder.state, recorder.now
    if (journal := journals.journal_of(state, job)) is None:
        return
    if job.waiting_for is None:
        journals.amend(state, journal, until=None)
        return
    stored = [journals.entry_of(state, journal, name) for name in job.waiting_for]
    entries = [_settled(recorder, journal, one, read_until) for one in stored if one is not None]
    if any(entry.state != "open" for entry in entries) or not (entries or journal.open_children):
        is_ending = job.after_children is not None
        recorder.record(
            decide_after_children(state, job, now)
            if is_ending
            else change(job, "due", "ready", now, ready_at=now)
        )
        return
    times = [entry.until for entry in entries if entry.until is not None]
    if any(at <= now for at in times):
        recorder.effects.deadlines.append(Deadline(job.queue, journal.number, now))
        times = [at if at > now else now + _LOOK_AGAIN_MS for at in times]
    journals.amend(state, journal, until=min(times, default=None))
    if not journal.open_children and all(at > now + _LONG_WAIT_MS for at in times):
        journals.leave_on_disk(state, journal, entries)


def wake_flow_of(recorder: Recorder, journal: Journal | None, read_until: int = -1) -> None:
    """A fault here is the flow's. Were it blamed on the link, the flow would wait for that for ever."""
    if journal is None or journal.is_abandoned:
        return
    if (subject := JobSubject(journal.queue, journal.job_id)) in recorder.culprits:
        journals.amend(recorder.state, journal, until=recorder.now + _LOOK_AGAIN_MS)
        return
    try:
        wake_if_due(recorder, recorder.state.known_job(journal.queue, journal.job_id), read_until)
    except Exception as error:
        blame(error, subject)


def read_deadline(recorder: Recorder, deadline: Deadline) -> None:
    if deadline.journal > 0:
        journal = journals.journal_at(recorder.state, deadline.queue, deadline.journal)
        wake_flow_of(recorder, journal, min(deadline.at, recorder.now))


def _settled(recorder: Recorder, journal: Journal, stored: StoredEntry, read_until: int) -> Entry:
    """The entry, settled first if it is a sleep that is over, or a wait that has its signal or timed out."""
    entry = stored.entry
    changes: dict[str, Any]
    if entry.state != "open":
        return entry
    if entry.sort == "sleep" and entry.until is not None and entry.until <= recorder.now:
        changes = {"state": "completed"}
    elif entry.sort == "signal" and (value := take_signal(recorder.state, journal, entry)) is not None:
        changes = {"state": "completed", "result": value}
    elif entry.sort == "signal" and entry.until is not None and entry.until <= read_until:
        changes = {"state": "timed_out"}
    else:
        return entry
    entry = replace(entry, finished_at=recorder.now, **changes)
    record_entry(recorder, journal, replace(stored, entry=entry))
    return entry


def fire_flow_timer(recorder: Recorder, key: bytes) -> None:
    """Looks at a suspended flow's waits, or ends an entry's pause."""
    queue, number, name = keys.journal_in(key)
    journal = journals.journal_at(recorder.state, queue, number)
    if key.startswith(keys.JOURNALS):
        wake_flow_of(recorder, journal)
    elif journal is not None and (stored := journals.entry_of(recorder.state, journal, name)) is not None:
        journals.save_entry(recorder.state, journal, replace(stored, until=None))
