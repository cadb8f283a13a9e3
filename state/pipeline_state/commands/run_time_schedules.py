"""Puts, gets and deletes the schedules that are made at run time.

A schedule lives with its job's queue, so that a tick and its job are one step. A request knows only the name.
So the shard of the name keeps the schedule's address, and passes each request on, in order, to be served.

To delete a schedule, or to move it to another queue, that shard first has it released by the queue's shard.
Later requests wait in the address until it hears that this is done. So a schedule is never in two places,
and one that moves takes its next tick along. Before a move, the new shard is reserved: an older processor
there would reject the schedule, which would then be nowhere.
"""

from collections.abc import Callable
from functools import partial

from msgspec import msgpack
from msgspec.structs import replace

from pipeline_state.commands.policies import PolicyKeeper
from pipeline_state.commands.schedules import Scheduler
from pipeline_state.model.recorder import FACT_BYTES, Recorder
from pipeline_state.records.commands import Origin
from pipeline_state.records.messages import Reply
from pipeline_state.records.rejections import Rejection, invalid, quoted
from pipeline_state.records.schedules import (
    BUSY,
    Schedule,
    ScheduleAddress,
    ScheduleForward,
    ScheduleRequest,
    ScheduleSummary,
    entry_of,
)
from pipeline_state.records.texts import cut_message
from pipeline_state.rules.schedule_checks import MAX_NAME_BYTES, job_rejection, schedule_request_problem

# Of the requests that wait for one release.
MAX_WAITING = 100
MAX_WAITING_BYTES = 256 * 1024


class RunTimeSchedules:
    def __init__(
        self, recorder: Recorder, keeper: PolicyKeeper, scheduler: Scheduler, is_home: Callable[[str], bool]
    ) -> None:
        self._recorder, self._state, self._timetable = recorder, recorder.state, recorder.state.timetable
        self._keeper, self._scheduler, self._is_home = keeper, scheduler, is_home

    def take(self, request: ScheduleRequest, origin: Origin) -> None:
        """Judges a request, on the shard of the name. What it lets through, no other shard refuses."""
        name, address = request.schedule, self._timetable.address(request.schedule)
        if problem := schedule_request_problem(request):
            self.refuse(request, invalid(f"schedule {quoted(name)}: {problem}"), origin)
            return
        if request.action == "put" and address is None:
            self._keeper.catch_up(origin.at)  # an apply may just have declared the name
        if rejection := self._keeper.judge(partial(self._rejection_of, request), origin.at):
            self.refuse(request, rejection, origin)
            return
        self._recorder.spend(FACT_BYTES)
        request = self._completed(request)
        if address is None or not address.waiting:
            self._pass_on(request)
        elif not self._join(address, request):
            message = (
                f"schedule {quoted(name)} has too many requests waiting for its queue's shard: try again"
            )
            self.refuse(request, Rejection(BUSY, message, queue=address.queue), origin)

    def follow(self, forward: ScheduleForward) -> None:
        match forward.purpose:
            case "serve":
                self._serve(forward)
            case "reserve":
                self._state.features.use("run_time_schedules")
                self._send(replace(forward, purpose="reserved"))
            case "reserved":
                if (address := self._waiting_for(forward)) is not None:
                    self._send(replace(forward, purpose="release", queue=address.queue))
            case "release":
                self._release(forward)
            case "released":
                self._go_on(forward)

    def refuse(self, request: ScheduleRequest, rejection: Rejection, origin: Origin) -> None:
        name = request.schedule[:MAX_NAME_BYTES]
        self._recorder.reject_record(rejection, origin, schedule=name, run_time=True)
        self._reply(request, None, rejection)

    def _rejection_of(self, request: ScheduleRequest) -> Rejection | None:
        name, policies = request.schedule, self._state.policies
        # A name that is both, after a race with an apply, must stay free to be read and deleted.
        is_put = request.action == "put"
        if name in policies.schedules and (is_put or (request.action == "delete" and self._is_unknown(name))):
            message = (
                f"schedule {quoted(name)} is declared in the policies, so only an apply or an operator "
                "changes it: give the run-time schedule another name"
            )
            return Rejection("ScheduleDeclared", message)
        return None if request.job is None else job_rejection(entry_of(request, request.job), policies)

    def _is_unknown(self, name: str) -> bool:
        return self._timetable.address(name) is None

    def _completed(self, request: ScheduleRequest) -> ScheduleRequest:
        """The request with its job's queue, which then stays, and with texts of a length that can be kept."""
        job = request.job and replace(request.job, queue=self._state.policies.queue_of(request.job))
        actor, reason = (text and cut_message(text) for text in (request.actor, request.reason))
        return replace(request, job=job, actor=actor, reason=reason)

    def _pass_on(self, request: ScheduleRequest, former: ScheduleSummary | None = None) -> None:
        name, queue = request.schedule, request.job and request.job.queue
        address = self._timetable.address(name)
        if address is None and queue is None:
            self._reply(request, former)
        elif address is None:
            self._timetable.save_address(name, ScheduleAddress(name, queue or ""))
            self._send(ScheduleForward("serve", queue or "", request, former=former))
        elif address.waiting:
            self._timetable.save_address(name, replace(address, waiting=(*address.waiting, request)))
        elif request.action == "get" or queue == address.queue:
            self._send(ScheduleForward("serve", address.queue, request))
        else:
            address = replace(address, waiting=(request,), release=self._state.next_arrival())
            self._timetable.save_address(name, address)
            self._ask_for_release(address)

    def _join(self, address: ScheduleAddress, request: ScheduleRequest) -> bool:
        """Lets a request wait behind the others, once however often it is sent. False if there is no room."""
        size_bytes = len(msgpack.encode(address))
        self._recorder.spend(size_bytes)
        has_room = len(address.waiting) < MAX_WAITING and size_bytes < MAX_WAITING_BYTES
        is_resend = request.id is not None and request in address.waiting
        if has_room and not is_resend:
            self._pass_on(request)
        self._ask_for_release(address)  # an older processor may have rejected the last such request
        return has_room or is_resend

    def _ask_for_release(self, address: ScheduleAddress) -> None:
        job, request = address.waiting[0].job, replace(address.waiting[0], job=None)
        if job is None:
            self._send(ScheduleForward("release", address.queue, request, address.release))
        else:
            self._send(ScheduleForward("reserve", job.queue or "", request, address.release))

    def _waiting_for(self, forward: ScheduleForward) -> ScheduleAddress | None:
        """The address that waits for this answer. None if it answers a request that was repeated."""
        address = self._timetable.address(forward.request.schedule)
        return address if address and address.waiting and address.release == forward.release else None

    def _go_on(self, forward: ScheduleForward) -> None:
        if (address := self._waiting_for(forward)) is None:
            return
        self._timetable.save_address(address.name, None)
        self._pass_on(address.waiting[0], forward.former)
        for request in address.waiting[1:]:
            self._pass_on(request)

    def _serve(self, forward: ScheduleForward) -> None:
        request, former = forward.request, forward.former
        old = self._timetable.get(request.schedule, run_time=True)
        if request.job is not None:
            entry = entry_of(request, request.job)
            new = Schedule(entry.name, forward.queue, entry.timing, None, entry=entry)
            # As bytes, since to Python the custom values 1, 1.0 and True are equal.
            if old is None or msgpack.encode(old.entry) != msgpack.encode(entry):
                self._scheduler.set(new, old or former, actor=request.actor, reason=request.reason)
            if former is not None and former.paused:
                pause = {"actor": former.paused_by, "reason": former.pause_reason}
                self._scheduler.record("schedule_paused", new, None, **pause)
        self._reply(request, self._summary(request.schedule))

    def _release(self, forward: ScheduleForward) -> None:
        request, former = forward.request, None
        schedule = self._timetable.get(request.schedule, run_time=True)
        if schedule is not None and schedule.queue == forward.queue:
            former = self._scheduler.summary(schedule)
            reason = "it moves to another queue" if request.action == "put" else request.reason
            self._scheduler.record("schedule_deleted", schedule, None, actor=request.actor, reason=reason)
        self._send(replace(forward, purpose="released", former=former))

    def _summary(self, name: str) -> ScheduleSummary | None:
        schedule = self._timetable.get(name, run_time=True)
        return None if schedule is None else self._scheduler.summary(schedule)

    def _send(self, forward: ScheduleForward) -> None:
        if self._is_home(forward.addressee):
            self.follow(forward)
        else:
            self._recorder.effects.forwards.append((forward.addressee, forward))
            self._recorder.spend(len(msgpack.encode(forward)))

    def _reply(
        self, request: ScheduleRequest, schedule: ScheduleSummary | None, rejection: Rejection | None = None
    ) -> None:
        if request.reply_to is not None:
            request_id = (request.id or request.schedule)[:MAX_NAME_BYTES]
            reply = Reply(request_id, rejection=rejection, schedule=schedule)
            self._recorder.effects.replies.append((request.reply_to, reply))
