"""Reads a worker's report (its lease, outcomes, tokens and demand), and sends it notices."""

from bisect import bisect_right
from collections.abc import Iterable

from msgspec.structs import replace

from pipeline_state.commands.delivery.fast_path import settle_all
from pipeline_state.commands.delivery.settling import settle
from pipeline_state.commands.flows.pages import next_page
from pipeline_state.commands.flows.writes import take_write
from pipeline_state.model.blame import JobSubject, blame
from pipeline_state.model.recorder import Recorder
from pipeline_state.model.workers import UNASSIGNED, Crew, CrewMember
from pipeline_state.records.commands import EntryWrite, JournalRead, Outcome, Report, Running
from pipeline_state.records.facts import Fact
from pipeline_state.records.jobs import Progress
from pipeline_state.records.messages import Notice
from pipeline_state.records.rejections import Rejection
from pipeline_state.records.texts import cut_progress
from pipeline_state.rules.changes import change
from pipeline_state.rules.outcomes import worker_time
from pipeline_state.rules.rollback import learn_rollbacks
from pipeline_state.rules.validity import name_problem

MIN_LEASE_MS = 1_000
MAX_HELD_TOKENS = 200_000
MAX_WORKER_ID_CHARACTERS = 256


def report_problem(report: Report) -> str | None:
    if problem := name_problem("worker", report.worker) or name_problem("queue", report.queue):
        return problem
    if (size := len(report.worker)) > MAX_WORKER_ID_CHARACTERS:
        return f"a worker's id has at most {MAX_WORKER_ID_CHARACTERS} characters, but received {size}"
    if report.worker.startswith(UNASSIGNED):
        return f"a worker's id may not start with {UNASSIGNED}"
    if any(held.first > held.last for held in report.held) or _count_held(report) > MAX_HELD_TOKENS:
        return f"held must be rising ranges of at most {MAX_HELD_TOKENS} tokens in all"
    return None


def granted_lease_ms(recorder: Recorder, report: Report) -> int:
    longest_ms = recorder.state.policies.for_queue(report.queue).max_lease_duration_ms
    return max(MIN_LEASE_MS, min(report.lease_ms, longest_ms))


def read_report(recorder: Recorder, report: Report, at: int, refusal: Rejection | None) -> None:
    """Acts on all that a report says. A refused worker is offered nothing, but is settled as usual."""
    state = recorder.state
    crew = state.crews.of(report.queue)
    lease_ms = granted_lease_ms(recorder, report)
    worker = crew.workers.setdefault(report.worker, CrewMember(report.worker, lease_ms))
    if worker.report is not None and report.number <= worker.report.number:
        return
    worker.report, worker.reported_at = replace(report, outcomes=[], running=[], writes=[], reads=[]), at
    # The worker times its offers by the lease that came with them, which a new policy may have cut.
    worker.lease_ms, worker.deadline = lease_ms, max(at + lease_ms, worker.deadline or 0)

    if report.types is not None:
        learn_rollbacks(recorder.state, report.queue, report.types)
    for running in report.running:
        note_running(recorder, crew, worker, running)
    if report.writes or report.reads:
        _serve_flows(recorder, worker, report, at)
    if len(report.outcomes) > 1:
        state.read_ahead(report.queue, worker.job_ids(outcome.token for outcome in report.outcomes))
    settle_all(recorder, crew, worker, report.outcomes)
    _release_unlisted(recorder, crew, worker, report)
    _note_demand(worker, report, wanted=refusal is None and not report.leaving)
    notify(recorder, worker, refusal)
    if report.leaving and not worker.tokens:
        del crew.workers[worker.id]


def notify(recorder: Recorder, worker: CrewMember, refusal: Rejection | None = None) -> None:
    """Sends a worker a notice of whatever its last report does not yet reflect."""
    report = worker.report
    if report is None or report.notices_partition is None or report.leaving:
        return
    stop = sorted((worker.to_stop | _strays(worker, report)).difference(report.stopping))
    if stop or refusal or report.noticed_lease_ms != worker.lease_ms:
        notice = Notice(worker.id, report.queue, worker.lease_ms, stop, refusal)
        recorder.effects.notices.append((report.notices_partition, notice))


def _strays(worker: CrewMember, report: Report) -> set[int]:
    if not worker.may_hold_strays:
        return set()
    listed = {number for held in report.held for number in range(held.first, held.last + 1)}
    strays = listed - worker.tokens.keys()
    worker.may_hold_strays = bool(strays)
    return strays


def note_running(recorder: Recorder, crew: Crew, worker: CrewMember, running: Running) -> None:
    grant = worker.tokens.get(running.token)
    if grant is None or (token := grant.tokens[running.token]).lingering:
        return
    if running.done is not None:
        crew.progress[token.job_id] = Progress(running.done, running.total, cut_progress(running.message))
    try:
        job = recorder.state.known_job(grant.queue, token.job_id)
        if job.state == "ready":
            started_at = worker_time(running.started_at, recorder.now)
            recorder.record(
                change(job, "started", "running", recorder.now, worker=worker.id, started_at=started_at)
            )
        elif running.done is not None:
            recorder.on_changed(job)
    except Exception as error:
        blame(error, JobSubject(grant.queue, token.job_id))


def _serve_flows(recorder: Recorder, worker: CrewMember, report: Report, at: int) -> None:
    """Takes the writes and answers the reads of the runs whose tokens are live."""
    asked: list[EntryWrite | JournalRead] = [
        *report.writes,
        *{read.token: read for read in report.reads}.values(),
    ]
    for one in asked:
        if (grant := worker.tokens.get(one.token)) is None or (token := grant.tokens[one.token]).lingering:
            continue
        try:
            job = recorder.state.known_job(grant.queue, token.job_id)
            if isinstance(one, EntryWrite):
                take_write(recorder, job, one, worker.id, at)
            # A read for which the step has no room is asked again.
            elif recorder.has_room() and report.notices_partition is not None:
                notice = Notice(worker.id, report.queue, worker.lease_ms, page=next_page(recorder, job, one))
                recorder.effects.notices.append((report.notices_partition, notice))
        except Exception as error:
            blame(error, JobSubject(grant.queue, token.job_id))


def _release_unlisted(recorder: Recorder, crew: Crew, worker: CrewMember, report: Report) -> None:
    """Takes back the unlisted tokens below the worker's floor, where it will start nothing new."""
    below_floor = [grant for grant in worker.grants.values() if report.leaving or grant.report < report.floor]
    firsts = [held.first for held in report.held] if below_floor else []
    for grant in below_floor:
        for number in list(grant.tokens):
            index = bisect_right(firsts, number) - 1
            if index < 0 or number > report.held[index].last:
                settle(recorder, crew, worker, number, Outcome(number, "handed_back"))


def _note_demand(worker: CrewMember, report: Report, *, wanted: bool) -> None:
    """Notes what a worker asks for, less the offers that were on their way when it wrote its report."""
    on_the_way = max(0, len(worker.tokens) - _count_held(report) + len(_strays(worker, report)))
    free_slots, prefetch = (max(0, report.free_slots), report.prefetch) if wanted else (0, 0)
    worker.free_slots = max(0, free_slots - on_the_way)
    worker.prefetch = max(0, prefetch - max(0, on_the_way - free_slots))
    newest_held = report.held[-1].last if report.held else 0
    unseen_bytes = sum(
        grant.size_bytes for grant in worker.grants.values() if grant.first_token > newest_held
    )
    worker.prefetch_bytes = report.prefetch_bytes - unseen_bytes


def _count_held(report: Report) -> int:
    return sum(held.last - held.first + 1 for held in report.held)


def intervene(recorder: Recorder, facts: Iterable[Fact]) -> None:
    """Records what a handle or an operator decided, and sends each worker one notice of its jobs to stop.

    Each fact is recorded before the next is drawn.
    """
    workers: dict[CrewMember, None] = {}
    for fact in facts:
        job = recorder.record(fact)
        if job is not None and fact.fact in ("cancel_requested", "delete_requested"):
            workers[recorder.state.crews.of(job.queue).ask_to_stop(job.id)] = None
    for worker in workers:
        notify(recorder, worker)
