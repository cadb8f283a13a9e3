"""Accepts or refuses a signal, and answers whoever sent it."""

from msgspec import DecodeError, Raw, json

from pipeline_state.commands.flows.entries import record_about
from pipeline_state.commands.flows.waking import wake_flow_of
from pipeline_state.model import journals
from pipeline_state.model.journals import has_accepted, keep_signal, signals_of
from pipeline_state.model.recorder import Recorder
from pipeline_state.model.state import State
from pipeline_state.records.commands import Origin, Signal
from pipeline_state.records.flows import MAX_NAME_BYTES, MAX_UNREAD_SIGNALS
from pipeline_state.records.jobs import Job, Receipt
from pipeline_state.records.lifecycle import FINISHED
from pipeline_state.records.messages import Reply
from pipeline_state.records.options import JSON
from pipeline_state.records.rejections import Rejection, invalid, quoted
from pipeline_state.records.texts import MAX_RESULT_BYTES, cut_message
from pipeline_state.rules.validity import name_problem


def read_signal(recorder: Recorder, signal: Signal, origin: Origin) -> None:
    state = recorder.state
    entry = state.entry(signal.queue, signal.job_id)
    if isinstance(entry, Receipt) and entry.joined_id is not None:
        entry = state.entry(signal.queue, entry.joined_id)
    journal = journals.journal_of(state, entry) if isinstance(entry, Job) else None
    if journal is not None and has_accepted(state, journal, signal):
        _answer(recorder, signal, Reply(signal.id or "", signal.queue, journal.job_id, duplicate=True))
        return
    if isinstance(job := _check(signal) or _receiver(state, signal, entry), Rejection):
        refuse_signal(recorder, signal, job, origin)
        return
    journal = journals.open_journal(state, job)
    keep_signal(state, journal, signal, origin.at)
    actor, reason = (None if text is None else cut_message(text) for text in (signal.actor, signal.reason))
    told = {"detail": signal.event, "payload": signal.payload, "encoding": signal.payload and JSON}
    record_about(recorder, journal, "signalled", actor=actor, reason=reason, **told)
    wake_flow_of(recorder, journal)
    _answer(recorder, signal, Reply(signal.id or "", signal.queue, job.id))


def refuse_signal(recorder: Recorder, signal: Signal, rejection: Rejection, origin: Origin) -> None:
    # The fact names no job, since that would leave a receipt which says that the job was rejected.
    recorder.reject_record(rejection, origin)
    _answer(recorder, signal, Reply(signal.id or "", signal.queue, rejection=rejection))


def _check(signal: Signal) -> Rejection | None:
    if problem := name_problem("event", signal.event):
        return invalid(problem)
    if (size := len(signal.event.encode())) > MAX_NAME_BYTES:
        return invalid(f"an event's name may have {MAX_NAME_BYTES} bytes, but has {size:,}: shorten it")
    if (size := len(signal.payload or b"")) > MAX_RESULT_BYTES:
        message = (
            f"a signal's value may have {MAX_RESULT_BYTES:,} bytes, but has {size:,}: "
            "store it, and send its name"
        )
        return Rejection("PayloadTooLarge", message, limit=MAX_RESULT_BYTES, actual=size)
    try:
        json.decode(signal.payload or b"null", type=Raw)
    except (DecodeError, RecursionError) as error:
        return invalid(f"a signal's value must be JSON: {error}")
    return None


def _receiver(state: State, signal: Signal, entry: Job | Receipt | None) -> Job | Rejection:
    name = quoted(signal.job_id)
    if entry is None or entry.state is None:
        message = f"queue {quoted(signal.queue)} has no job {name} to signal: check the id and the queue"
        return Rejection("UnknownJob", message)
    if not isinstance(entry, Job) or entry.state in FINISHED:
        cure = "" if entry.state == "completed" else ": retry it first"
        return Rejection("JobFinished", f"job {name} is {entry.state}, so it takes no signal{cure}")
    journal = journals.journal_of(state, entry)
    if journal is not None and len(signals_of(state, journal).unread) >= MAX_UNREAD_SIGNALS:
        message = (
            f"job {name} has {MAX_UNREAD_SIGNALS} signals that it has not received: "
            "check the event's name, or send again later"
        )
        return Rejection("TooManySignals", message, limit=MAX_UNREAD_SIGNALS)
    return entry


def _answer(recorder: Recorder, signal: Signal, reply: Reply) -> None:
    if signal.reply_to is not None:
        recorder.effects.replies.append((signal.reply_to, reply))
