"""The states of a job, and the facts that move it between them.

A job is `scheduled` until its time, `ready` while it waits for a worker, `running` once a worker says
so, and `retrying` between attempts. It ends `completed`, `dead` or `cancelled`. A run that starts and
ends between two reports goes from `ready` straight to its outcome. `evolve` refuses any move that is
not in this table, and the diagram in the docs is drawn from it.
"""

from typing import Literal, get_args

from pipeline_state.records.jobs import JobState

JobFactName = Literal[
    "enqueued", "folded", "due", "started", "completed", "failed", "snoozed", "handed_back", "lost",
    "cancel_requested", "rollback_due", "dead", "cancelled", "retried", "edited", "rescheduled",
    "edit_requested", "delete_requested", "deleted", "removed", "suspended", "progressed",
    "cancelling_children",
]  # fmt: skip
# The other facts change no job, and so have no sequence number.
QueueFactName = Literal["queue_created", "queue_paused", "queue_resumed", "queue_closing", "queue_deleted"]
ScheduleFactName = Literal[
    "schedule_set", "schedule_fired", "schedule_skipped", "schedule_paused", "schedule_resumed",
    "schedule_deleted",
]  # fmt: skip
JournalFactName = Literal["entry_changed", "signalled", "journal_cleared"]
FactName = Literal[
    JobFactName,
    JournalFactName,
    "duplicate",
    "rejected",
    "policies_adopted",
    "imported",
    QueueFactName,
    ScheduleFactName,
]

FACT_NAMES: tuple[FactName, ...] = get_args(FactName)
QUEUE_FACTS: tuple[FactName, ...] = get_args(QueueFactName)
SCHEDULE_FACTS: tuple[FactName, ...] = get_args(ScheduleFactName)
JOURNAL_FACTS: tuple[FactName, ...] = get_args(JournalFactName)

STATES: tuple[JobState, ...] = get_args(JobState)
WAITING: tuple[JobState, ...] = ("scheduled", "ready", "retrying")
UNFINISHED: tuple[JobState, ...] = (*WAITING, "running")
FINISHED: tuple[JobState, ...] = ("completed", "dead", "cancelled")
WITH_WORKER: tuple[JobState, ...] = ("ready", "running")
SAME: tuple[JobState, ...] = ()

# fact: (the states that it may find, the states that it may leave)
TRANSITIONS: dict[FactName, tuple[tuple[JobState, ...], tuple[JobState, ...]]] = {
    "enqueued": ((), ("scheduled", "ready")),
    "folded": (("scheduled", "ready"), SAME),
    "due": (("scheduled", "retrying"), ("ready",)),
    "started": (("ready",), ("running",)),
    "completed": (WITH_WORKER, ("completed",)),
    "failed": (WITH_WORKER, ("retrying",)),
    "snoozed": (WITH_WORKER, ("scheduled",)),
    "suspended": (WITH_WORKER, ("scheduled",)),
    "progressed": (WITH_WORKER, SAME),
    "cancelling_children": (UNFINISHED, ("scheduled",)),
    "handed_back": (("running",), ("ready",)),
    "lost": (WITH_WORKER, ("ready",)),
    "cancel_requested": (WITH_WORKER, SAME),
    "rollback_due": (UNFINISHED, ("ready",)),
    "dead": (UNFINISHED, ("dead",)),
    "cancelled": ((*UNFINISHED, "dead"), ("cancelled",)),
    "retried": (("dead", "cancelled"), ("ready", "scheduled")),
    "edited": (STATES, SAME),
    "rescheduled": (WAITING, WAITING),
    "edit_requested": (WITH_WORKER, SAME),
    "delete_requested": (WITH_WORKER, SAME),
    "deleted": (STATES, FINISHED),
    "removed": (FINISHED, SAME),
}


class BrokenInvariant(Exception):
    """A bug in pipeline, or history that was tampered with: never a user's mistake."""
