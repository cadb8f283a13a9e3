"""One shard's logic, with no I/O: commands and the time go in, and changes and effects come out.

A step is `begin`, any number of `handle`s, and `finish`. The caller makes the changes and effects
durable, and only then calls `flush`. After any exception it drops the engine and opens another.

Methods that return `Questions` do their work as they are iterated. The caller passes each question's
answer to `answer` before it takes the next.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

from pipeline_state.commands import timers
from pipeline_state.commands.admin.call import Call
from pipeline_state.commands.admin.closing import Closing
from pipeline_state.commands.admin.operations import serve
from pipeline_state.commands.admin.queues import list_queues
from pipeline_state.commands.children import Member, jobs_of
from pipeline_state.commands.delivery.dispatch import dispatch, needed_partitions
from pipeline_state.commands.delivery.fast_path import admit_alike
from pipeline_state.commands.delivery.leases import Leases
from pipeline_state.commands.delivery.open_queues import (
    fill_window,
    is_open_report,
    read_open_report,
    refuse_addressed,
)
from pipeline_state.commands.delivery.reports import read_report, report_problem
from pipeline_state.commands.enqueues import Intake, derived_id
from pipeline_state.commands.flow_work import Flows
from pipeline_state.commands.flows.members import read_ended
from pipeline_state.commands.flows.signals import read_signal, refuse_signal
from pipeline_state.commands.flows.waking import read_deadline
from pipeline_state.commands.handles import Handles
from pipeline_state.commands.namespace import Answers, Question, Unanswered
from pipeline_state.commands.outbox import Takeover
from pipeline_state.commands.policies import PolicyKeeper
from pipeline_state.commands.run_time_schedules import RunTimeSchedules
from pipeline_state.commands.schedules import Scheduler
from pipeline_state.commands.set_aside import Culprits, SetAside
from pipeline_state.model.blame import FAST_PATH, Chore, RecordSubject, RuleFailed, Subject, blame
from pipeline_state.model.budgets.cohorts import is_reviewing, review_some
from pipeline_state.model.parking import Parking
from pipeline_state.model.recorder import FACT_BYTES, STEP_BYTES, Recorder
from pipeline_state.model.state import State
from pipeline_state.policies.resolved import ResolvedPolicies
from pipeline_state.records.answers import QueueSummary
from pipeline_state.records.commands import (
    Control,
    Deadline,
    Enqueue,
    EnqueueMany,
    Origin,
    Report,
    Request,
    Signal,
    Tick,
    WakeUp,
)
from pipeline_state.records.effects import Effects
from pipeline_state.records.flows import Link
from pipeline_state.records.messages import Answer
from pipeline_state.records.outbox import Handover
from pipeline_state.records.policies import Policies
from pipeline_state.records.rejections import Rejection, invalid
from pipeline_state.records.requests import ListQueues
from pipeline_state.records.schedules import ScheduleForward, ScheduleRequest
from pipeline_state.rules.overtaking import may_overtake
from pipeline_state.store.disk import Change, Disk, OutsideFailure

Command = (
    Enqueue
    | EnqueueMany
    | Handover
    | Request
    | Report
    | Tick
    | Control
    | WakeUp
    | ScheduleRequest
    | ScheduleForward
    | Signal
    | Deadline
    | Link
)
Questions = Iterator[Question]

_FLOWS_SHARE = 4  # of a step, so that workers hear back often while a large group is launched
_CLOSING = Chore("the deletion of queues")
_REVIEW = Chore("the review of changed budgets")
_DEAD_LETTERS = Chore("the sending of dead letters that waited")
# Run-time schedules get only part of a step, so that during a burst workers hear back often.
_TICKS_SHARE = 4


class Engine:
    """A shard's rules. The processor uses only its methods. Tests and the harness read its attributes."""

    def __init__(
        self,
        disk: Disk,
        now: int,
        shard: int = 0,
        is_home: Callable[[str], bool] = lambda _queue: True,
        culprits: Culprits | None = None,
    ) -> None:
        """Loads the state. `is_home` says whether a queue, and so its schedules, belong to this shard."""
        self.state = State(disk)
        self.recorder = recorder = Recorder(self.state, now)
        self._shard = shard
        self._culprits = Culprits() if culprits is None else culprits
        self._set_aside = SetAside(recorder, self._culprits)
        self._answers = Answers()
        self._keeper = PolicyKeeper(recorder, self._answers)
        self._leases = Leases(recorder)
        self._intake = Intake(recorder, self._keeper)
        self._handles = Handles(recorder)
        self._flows = Flows(recorder, self._intake)
        self._closing = Closing(recorder, self._answers)
        self._scheduler = Scheduler(recorder, self._keeper, self._intake.enqueue, is_home)
        self._run_time_schedules = RunTimeSchedules(recorder, self._keeper, self._scheduler, is_home)
        self._has_more = self._has_chores()  # there is work that needs no new input
        self._step_bytes = STEP_BYTES
        self._first_queue = 0
        recorder.culprits = self._culprits

    def begin(
        self, now: int, policies: Policies, deliverable: Mapping[str, int], step_bytes: int = STEP_BYTES
    ) -> Questions:
        """Does what has fallen due. `deliverable` has the queues whose topics work, with their partitions."""
        recorder = self.recorder
        recorder.now = max(recorder.now, now)
        recorder.deliverable = deliverable
        recorder.room_bytes = self._step_bytes = step_bytes
        self._answers.clear()
        self._keeper.begin_step()
        self._set_aside.advance()
        yield from self._attempt(_DEAD_LETTERS, self._release_dead_letters)
        yield from self._fire_schedules()
        self._fire_timers()
        yield from self._attempt(_REVIEW, self._review_budgets)
        self._has_more = not recorder.has_room()
        yield from self._attempt(_CLOSING, self._closing.advance)
        recorder.room_bytes = step_bytes
        self._keeper.adopt(policies)

    def handle(
        self,
        command: Command,
        origin: Origin,
        items: Sequence[int] | None = None,
        schemas: Mapping[bytes, str] | None = None,
    ) -> Questions:
        """Carries out a command.

        `items` are the places that a bulk's jobs had in their record, if it held others too. `schemas` are
        those of its Avro payloads, by header.
        """
        self.recorder.now = max(self.recorder.now, origin.at)
        self._intake.fetched_schemas = schemas or {}
        if isinstance(command, EnqueueMany) and not command.atomic:
            places = range(len(command.jobs)) if items is None else items
            return self._admit_each(command.jobs, lambda index: (origin, places[index]))
        if isinstance(command, Link) and command.action != "ended":
            return self._read_link(command, origin)
        if isinstance(command, Handover):
            return self._take_over(command, origin)
        return self._carry_out(command, origin, None)

    def handle_neighbours(self, jobs: list[Enqueue], origins: list[Origin]) -> Questions:
        """Does what `handle` would for each of the enqueues, whose origins differ only in offset."""
        self.recorder.now = max(self.recorder.now, origins[0].at)
        self._intake.fetched_schemas = {}
        return self._admit_each(jobs, lambda index: (origins[index], None))

    def let_overtake(self, command: Command) -> bool:
        """Says whether a command may be handled before earlier ones. If so, the caller must handle it now."""
        try:
            may_do_so = may_overtake(self.state, command)
        except OutsideFailure:
            raise
        except Exception:
            return False  # nothing has changed, and in its turn the command takes the blame
        if may_do_so:
            self.state.features.use("overtaking")
        return may_do_so

    def catch_up(self, at: int) -> Questions:
        """Adopts the policies that were in force `at`, unless it is known to have them."""
        return self._attempt(Chore("the look at the latest policies"), self._keeper.catch_up, at)

    def answer(self, question: Question, answer: object) -> None:
        self._answers[question] = answer

    def refuse(self, rejection: Rejection, origin: Origin, enqueue: Enqueue | None = None) -> None:
        """Rejects a record. If it was an enqueue, what is legible of that gets a receipt and a reply."""
        if (subject := RecordSubject(origin.topic, origin.partition, origin.offset)) in self._culprits:
            self._reject_culprit(subject, None, origin)
        else:
            self._do(subject, self._reject, enqueue, rejection, origin, None)

    def finish(self) -> Effects:
        """Offers what may now run, and hands over the step's effects."""
        recorder = self.recorder
        self._set_aside.advance()
        recorder.room_bytes = self._step_bytes // _FLOWS_SHARE
        while recorder.has_room() and (key := self._flows.take_work()) is not None:
            self._do(Chore("the work for a flow's record", key), self._flows.work_on, key)
        recorder.room_bytes = self._step_bytes
        names = [name for name, queue in self.state.queues.items() if queue.counts["ready"] > queue.blocked]
        self._first_queue += 1  # queues take turns to go first, in case the step fills up
        for turn in range(len(names)):
            name = names[(self._first_queue + turn) % len(names)]
            if name in recorder.deliverable and self.state.queues[name].makes_offers:
                self._do(Chore("the dispatch of queue", name), self._dispatch, name)
        self._has_more |= not recorder.has_room() or self._has_chores()
        recorder.effects.links += self._flows.endings.links()
        effects, recorder.effects, recorder.deliverable = recorder.effects, Effects(), {}
        return effects

    def resume(self, effects: Effects, now: int, deliverable: Mapping[str, int]) -> None:
        """Takes back what `finish` handed over, unsent, so that the step can take more input.

        It fires no timer, so `now` must be before `next_step_at`.
        """
        self.recorder.now = max(self.recorder.now, now)
        self.recorder.effects, self.recorder.deliverable = effects, deliverable
        self._answers.clear()
        self._keeper.begin_step()

    def changes(self) -> list[Change]:
        """The records that the step has changed: what goes to the `state` topic."""
        return self.state.store.changes()

    def flush(self, changes: Sequence[Change]) -> None:
        """Writes the step to the disk, now that Kafka has it."""
        self.state.store.flush(changes)
        self._set_aside.note_commit()

    def shrink(self) -> None:
        """Frees the memory that only makes a busy shard faster. Call it between steps."""
        self.state.store.shrink()

    def has_room(self) -> bool:
        """Whether the step should take on more work."""
        return self.recorder.has_room()

    def spend(self, size_bytes: int) -> None:
        """Counts the caller's own work against the step's room."""
        self.recorder.spend(size_bytes)

    def set_room(self, size_bytes: int) -> None:
        self.recorder.room_bytes = size_bytes

    def set_has_links(self, has_links: bool) -> None:
        """Says whether the namespace has that topic. Without it, no flow begins."""
        self.recorder.has_links = has_links

    def now(self) -> int:
        return self.recorder.now

    def next_step_at(self) -> int | None:
        """When a step is needed even if no input comes."""
        if self._has_more:
            return self.recorder.now
        times = (timers.next_timer_at(self.state), self.state.timetable.next_tick_at())
        return min((at for at in times if at is not None), default=None)

    def pulse_due_at(self) -> int | None:
        """When a pulse should be appended to `outcomes`, so that leases can be judged."""
        return self._leases.pulse_due_at()

    def policies(self) -> ResolvedPolicies:
        return self.state.policies

    def queue_names(self) -> Collection[str]:
        return self.state.queues.keys()

    def needed_partitions(self) -> dict[str, int]:
        """How many partitions the workers of each queue could use. Queues with none are left out."""
        crews = self.state.crews.by_queue.items()
        return {queue: count for queue, crew in crews if (count := needed_partitions(crew, self.now()))}

    def queue_summaries(self) -> Iterator[QueueSummary]:
        cursor = None
        while True:
            page = list_queues(Call(self.recorder, self._keeper, self._scheduler), ListQueues(cursor=cursor))
            yield from page.queues
            if (cursor := page.cursor) is None:
                return

    def open_parking(self) -> Parking:
        """Where the caller may store input that must wait. Call it once."""
        return Parking(self.state.store)

    def _do(self, subject: Subject, work: Callable[..., object], *arguments: object) -> None:
        """Runs a rule, unless its subject is set aside. An exception then names what it was about."""
        if not (self._culprits and subject in self._culprits):
            try:
                work(*arguments)
            except RuleFailed as failure:
                if not self._culprits.holds(failure.subject):
                    raise
                # Holding that was not enough, so the work around it is set aside too.
                raise RuleFailed(subject, failure) from failure.__cause__
            except Exception as error:
                blame(error, subject)

    def _attempt(self, subject: Subject, work: Callable[..., object], *arguments: object) -> Questions:
        """As `_do`, for work that may need an answer from the namespace."""
        while True:
            try:
                return self._do(subject, work, *arguments)
            except Unanswered as unanswered:
                yield unanswered.question

    def _admit_each(
        self, jobs: list[Enqueue], source_of: Callable[[int], tuple[Origin, int | None]]
    ) -> Questions:
        """`source_of` gives a job's record, and its place there if that holds a bulk."""
        self._read_ahead(jobs)
        index = 0
        while index < len(jobs):
            yield from self._carry_out(jobs[index], *source_of(index))
            index += 1
            if FAST_PATH not in self._culprits and self.recorder.effects.facts:
                try:
                    index = admit_alike(self.recorder, jobs, index, lambda at: derived_id(*source_of(at)))
                except Exception as error:
                    blame(error, FAST_PATH)

    def _read_ahead(self, jobs: list[Enqueue]) -> None:
        if len(jobs) > 1:
            ids = (job.id for job in jobs if job.id)
            self._do(FAST_PATH, self.state.read_ahead, jobs[0].queue or "", ids)

    def _take_over(self, handover: Handover, origin: Origin) -> Questions:
        takeover = Takeover(self.recorder, self._intake, handover, origin)
        for index in range(len(handover.rows)):
            subject = RecordSubject(origin.topic, origin.partition, origin.offset, index)
            if not (self._culprits and subject in self._culprits):
                yield from self._attempt(subject, takeover.take, index)
            elif (rejection := self._set_aside.rejection_of(subject)) is not None:
                try:
                    takeover.take(index, rejection)
                except Exception as error:
                    blame(error, subject)
        if (subject := RecordSubject(origin.topic, origin.partition, origin.offset)) in self._culprits:
            self._reject_culprit(subject, None, origin)
        else:
            self._do(subject, takeover.conclude)

    def _read_link(self, link: Link, origin: Origin) -> Questions:
        try:
            jobs = jobs_of(link)
        except ValueError as error:
            self.refuse(invalid(f"only processors may write links: {error}"), origin)
            return
        self._read_ahead(jobs)
        place = 0
        while place < len(jobs):
            yield from self._carry_out(Member(link, place, jobs[place]), origin, place)
            place += 1
            if FAST_PATH not in self._culprits and self.recorder.effects.facts:
                try:
                    place = self._flows.children.start_alike(link, jobs, place)
                except Exception as error:
                    blame(error, FAST_PATH)

    def _carry_out(self, command: Command | Member, origin: Origin, item: int | None) -> Questions:
        subject = RecordSubject(origin.topic, origin.partition, origin.offset, item)
        if not (self._culprits and subject in self._culprits):
            yield from self._attempt(subject, self._route, command, origin, item)
        else:
            self._reject_culprit(subject, command, origin)

    def _reject_culprit(
        self, subject: RecordSubject, command: Command | Member | None, origin: Origin
    ) -> None:
        if (rejection := self._set_aside.rejection_of(subject)) is not None:
            try:
                self._reject(command, rejection, origin, subject.item)
            except Exception as error:
                blame(error, subject)

    def _route(self, command: Command | Member, origin: Origin, item: int | None) -> None:
        match command:
            case Enqueue():
                self._intake.enqueue(command, origin, item)
            case Report():
                self._read_report(command, origin)
                self._leases.hear(origin.at)
            case Tick():
                self._leases.hear(origin.at)
            case WakeUp():
                timers.wake(self.recorder, command)
            case Request():
                self._handles.answer(command)
            case EnqueueMany():
                self._intake.enqueue_atomically(command.jobs, origin)
            case ScheduleRequest():
                self._run_time_schedules.take(command, origin)
            case ScheduleForward():
                self._run_time_schedules.follow(command)
            case Member():
                self._flows.children.carry_out(command, origin)
            case Link():
                read_ended(self.recorder, command)
            case Signal():
                read_signal(self.recorder, command, origin)
            case Deadline():
                read_deadline(self.recorder, command)
            case Control():
                serve(self.recorder, self._keeper, self._scheduler, self._shard, command, origin)

    def _reject(
        self, command: Command | Member | None, rejection: Rejection, origin: Origin, item: int | None
    ) -> None:
        match command:
            case Enqueue():
                self._intake.refuse(command, rejection, origin, item)
            case EnqueueMany():
                for index, job in enumerate(command.jobs):
                    self._intake.refuse(job, rejection, origin, index)
            case ScheduleRequest():
                self._run_time_schedules.refuse(command, rejection, origin)
            case Member():
                self._flows.children.refuse(command, rejection)
            case Signal():
                refuse_signal(self.recorder, command, rejection, origin)
            case Control():
                answer = Answer(command.request_id, self._shard, rejection=rejection)
                self.recorder.effects.answers.append((command.answer_partition, answer))
            case _:
                self.recorder.reject_record(rejection, origin)

    def _read_report(self, report: Report, origin: Origin) -> None:
        if problem := report_problem(report):
            self._reject(report, invalid(problem), origin, None)
            return
        if is_open_report(report):
            read_open_report(self.recorder, report, origin.at)
            return
        refusal = self._keeper.judge(partial(self._keeper.open_queue, report.queue), origin.at)
        if self.state.policies.for_queue(report.queue).delivery == "open":
            refusal = refusal or refuse_addressed(report.queue)
        read_report(self.recorder, report, origin.at, refusal)

    def _dispatch(self, queue: str) -> None:
        is_open = self.state.policies.for_queue(queue).delivery == "open"
        (fill_window if is_open else dispatch)(self.recorder, queue, self.recorder.deliverable[queue])

    def _fire_schedules(self) -> Questions:
        recorder, scheduler, timetable = self.recorder, self._scheduler, self.state.timetable
        scheduler.begin_step()
        if scheduler.has_missed_a_declared_tick():  # its schedule may have been deleted during the outage
            yield from self.catch_up(recorder.now)
        for name in timetable.take_due_declared(recorder.now):
            yield from self._attempt(Chore("the schedule", name), scheduler.tick, name, False)
        spared_bytes = recorder.room_bytes - self._step_bytes // _TICKS_SHARE
        while recorder.room_bytes > spared_bytes and (due := timetable.take_due_run_time(recorder.now)):
            yield from self._attempt(Chore("the run-time schedule", due), scheduler.tick, due, True)

    def _fire_timers(self) -> None:
        recorder = self.recorder
        while recorder.has_room() and (key := timers.take_due_timer(recorder)) is not None:
            self._do(Chore("the timer of the record", key), timers.fire, recorder, key)
            self._do(FAST_PATH, timers.expire_receipts, recorder)

    def _review_budgets(self) -> None:
        self.recorder.spend(FACT_BYTES * review_some(self.state, self.recorder.now))

    def _has_chores(self) -> bool:
        return (
            self._flows.has_work()
            or (_CLOSING not in self._culprits and self._closing.has_work())
            or (_REVIEW not in self._culprits and is_reviewing(self.state))
        )

    def _release_dead_letters(self) -> None:
        recorder = self.recorder
        for queue in recorder.dead_letters.waiting_queues & recorder.deliverable.keys():
            for letter in recorder.dead_letters.release(queue):
                recorder.effects.dead_letters.append(letter)
                recorder.spend(FACT_BYTES + len(letter.payload or b""))
                if not recorder.has_room():
                    return
