"""The child's side of `links`: starts, revives and cancels one member of a flow's entry."""

from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from pipeline_state.commands.delivery.fast_path import admit_alike
from pipeline_state.commands.delivery.reports import intervene
from pipeline_state.commands.enqueues import Intake
from pipeline_state.commands.flows.endings import Endings
from pipeline_state.commands.flows.members import CANCELLED_WITH_FLOW
from pipeline_state.model.journals import decode_jobs
from pipeline_state.model.recorder import Recorder
from pipeline_state.model.state import State
from pipeline_state.records.commands import Enqueue, Origin
from pipeline_state.records.facts import Fact
from pipeline_state.records.flows import MAX_DEPTH, Ending, Link
from pipeline_state.records.jobs import Job, Parent, Receipt
from pipeline_state.records.lifecycle import FINISHED
from pipeline_state.records.rejections import Rejection, invalid, quoted
from pipeline_state.rules.interventions import decide_cancel, decide_retry
from pipeline_state.store import keys

# The first is launched again. The second may hold a number that no Avro record can.
_ONLY_FOR_THE_PARENT = ("QueueFull", "InvalidRequest")


class Member(NamedTuple):
    """One of the members that a link is about."""

    link: Link
    place: int  # in the link
    job: Enqueue

    @property
    def number(self) -> int:
        """Its index in its entry."""
        return self.link.indexes[self.place]


def jobs_of(link: Link) -> list[Enqueue]:
    """Raises `ValueError` if no processor can have written the link."""
    jobs = decode_jobs(link.jobs) if link.jobs else []
    if len(jobs) != len(link.indexes) or not link.parent.ancestors:
        raise ValueError("it needs a parent, and an index for each job")
    return jobs


class Children:
    def __init__(self, recorder: Recorder, intake: Intake, endings: Endings) -> None:
        self._recorder, self._state, self._intake, self._endings = recorder, recorder.state, intake, endings

    def carry_out(self, member: Member, origin: Origin) -> None:
        self._state.features.use("flows")
        match member.link.action:
            case "cancel":
                self._cancel(member)
            case "release":
                self._release(member)
            case "retry" if self._revive(member):
                pass
            case _:
                self._start(member, origin)

    def start_alike(self, link: Link, jobs: list[Enqueue], start: int) -> int:
        """Starts the run of members that follows one which the rules have just started. Returns its end."""
        if link.action != "start" or self._own_job(Member(link, start - 1, jobs[start - 1])) is None:
            return start
        stop, prefix = admit_alike(self._recorder, jobs, start, lambda _: ""), keys.job(link.queue, "")
        for job, index in zip(jobs[start:stop], link.indexes[start:stop], strict=True):
            key = prefix + (job.id or "").encode()
            if type(stored := self._state.entry_at(key)) is Job:
                self._state.store.put(key, replace(stored, parent=link.parent, member=index))
        return stop

    def refuse(self, member: Member, rejection: Rejection) -> None:
        self._tell(member, Ending(member.number, "rejected", "", rejection=rejection))

    def _start(self, member: Member, origin: Origin) -> None:
        link, enqueue = member.link, member.job
        origin = replace(origin, traceparent=link.traceparent, tracestate=link.tracestate)
        if rejection := _depth_problem(link.parent):
            self.refuse(member, rejection)
            return
        veto = partial(_deadlock, self._state, link.parent)
        fact = self._intake.enqueue(
            enqueue, origin, member.place, _ONLY_FOR_THE_PARENT, keeps_blob=True, veto=veto
        )
        if fact.rejection is not None:
            self.refuse(member, fact.rejection)
            return
        entry = self._state.entry(link.queue, fact.job_id or "")
        if isinstance(entry, Job) and fact.fact == "enqueued":
            self._state.save(entry, replace(entry, parent=link.parent, member=member.number))
        elif isinstance(entry, Job) and entry.state not in FINISHED:
            self._endings.watch(entry, link.parent, member.number)
        elif entry is not None and entry.state is not None:
            self._endings.tell(link.parent, self._endings.ending_of(entry, member.number))
        else:
            message = (
                f"it is a duplicate of job {quoted(fact.job_id or '')}, whose result is no longer kept: "
                "give that job a longer retention, or this one another idempotency key"
            )
            self.refuse(member, Rejection("ResultGone", message))

    def _revive(self, member: Member) -> bool:
        """Retries a member's job, or takes its ending. False if it must be started anew."""
        state, link = self._state, member.link
        if (job := self._own_job(member)) is None:
            self._forget_failure(link.queue, member.job)
            return False
        if job.state == "completed":  # an operator has retried it
            self._endings.tell(link.parent, self._endings.ending_of(job, member.number))
            return True
        state.save(job, job := replace(job, parent=link.parent))
        if job.state in FINISHED:
            due_at = job.ready_at if job.started_at is None else 0  # it keeps a delay, but not a backoff
            fact = decide_retry(state, job, self._recorder.now, None, "its flow was retried", due_at)
            if isinstance(fact, Fact) and not state.queues[job.queue].closing:
                self._recorder.record(fact)
            else:
                why = fact if isinstance(fact, str) else "its queue is being deleted"
                self.refuse(member, invalid(f"it cannot be retried, since {why}"))
        return True

    def _forget_failure(self, queue: str, enqueue: Enqueue) -> None:
        """Frees a member's id and idempotency key, unless the job that they stand for has not failed."""
        state = self._state
        if isinstance(entry := state.entry(queue, enqueue.id or ""), Receipt):
            job = entry if entry.joined_id is None else state.entry(queue, entry.joined_id)
            if job is not None and job.state not in (None, "dead", "cancelled"):
                return
            state.forget(entry)
        if (key := enqueue.idempotency_key) is not None and not isinstance(entry, Job):
            at = keys.claim(queue, "idempotency", enqueue.type, key)
            if (claim := state.claim(at)) is not None and claim.job_id == enqueue.id:
                state.save_claim(at, None)

    def _cancel(self, member: Member) -> None:
        job = self._own_job(member)
        if job is None:
            # It joined a job, which is not the flow's to cancel. Or it has ended, and said so already.
            self._tell(member, Ending(member.number, "cancelled", "", reason=CANCELLED_WITH_FLOW))
        elif job.state in FINISHED:  # said again, so that a cancel frees a flow whose link was lost
            self._endings.tell(member.link.parent, self._endings.ending_of(job, member.number))
        else:
            fact = decide_cancel(self._state, job, self._recorder.now, reason=CANCELLED_WITH_FLOW)
            intervene(self._recorder, [] if isinstance(fact, str) else [fact])

    def _release(self, member: Member) -> None:
        """Leaves a member's blob to the job that has it, or else lists it as unused."""
        entry = self._state.entry(member.link.queue, member.job.id or "")
        if isinstance(entry, Receipt) and entry.joined_id is not None:
            entry = self._state.entry(entry.queue, entry.joined_id)
        if (job := self._own_job(member)) is not None:
            self._state.save(job, replace(job, parent=None, member=0))
        if member.job.blob is not None and not (
            isinstance(entry, Job) and entry.options.blob == member.job.blob
        ):
            self._recorder.effects.unused_blobs.append(member.job.blob.name)

    def _own_job(self, member: Member) -> Job | None:
        """The job that the member became, in this generation or an earlier one."""
        job, parent = self._state.job(member.link.queue, member.job.id or ""), member.link.parent
        if job is None or job.parent is None or job.member != member.number:
            return None
        return job if replace(job.parent, generation=parent.generation) == parent else None

    def _tell(self, member: Member, ending: Ending) -> None:
        job, now = member.job, self._recorder.now
        named = replace(ending, job_id=job.id or "", queue=job.queue, type=job.type, finished_at=now)
        self._endings.tell(member.link.parent, named)


def _depth_problem(parent: Parent) -> Rejection | None:
    if (depth := len(parent.ancestors)) <= MAX_DEPTH:
        return None
    message = f"flows may nest {MAX_DEPTH} deep: to go on for longer, enqueue a successor inside a step"
    return Rejection("FlowLimit", message, limit=MAX_DEPTH, actual=depth)


def _deadlock(state: State, parent: Parent, fact: Fact) -> Rejection | None:
    """Refuses a member whose job, new or joined, cannot end before a flow that waits for it does."""
    joined = None if fact.fact == "enqueued" else state.job(fact.queue or "", fact.job_id or "")
    if joined is not None and joined.state in FINISHED:
        return None
    key = fact.key if joined is None else joined.key
    for above in (above for above in parent.ancestors if above.queue == fact.queue):
        if joined is not None and joined.id == above.job_id:
            return invalid(
                f"it is a duplicate of flow {quoted(above.job_id)}, which waits for it: "
                "give the child another id, unique key or idempotency key"
            )
        if key is not None and key == above.key:
            return invalid(
                f"it needs the key {quoted(key)}, which flow {quoted(above.job_id)} keeps while it "
                "waits for it: give the child another key or another queue"
            )
    return None
