"""What operators do, for `app.admin`, the `pipeline` command and the HTTP API alike."""

from pipeline.admin.admin import Admin
from pipeline.admin.budgets import BudgetInfo
from pipeline.admin.filters import ChangeOptions, Filters
from pipeline.admin.policy_versions import PolicyVersion
from pipeline.admin.results import (
    Changes,
    EntryInfo,
    EntryNotFound,
    ErrorGroup,
    Finding,
    Incomplete,
    JobDetails,
    ListedJob,
    MemberInfo,
    Page,
    PolicyChanges,
    QueueInfo,
    QueueNotFound,
    RejectionInfo,
    SkippedJob,
    UnreadSignal,
    Wait,
    WorkerInfo,
    WorkerJob,
)
from pipeline.admin.schedules import ScheduleNotFound
from pipeline.client.schedules import ScheduleInfo
from pipeline_state.records.policies import Policies

__all__ = [
    "Admin",
    "BudgetInfo",
    "ChangeOptions",
    "Changes",
    "EntryInfo",
    "EntryNotFound",
    "ErrorGroup",
    "Filters",
    "Finding",
    "Incomplete",
    "JobDetails",
    "ListedJob",
    "MemberInfo",
    "Page",
    "Policies",
    "PolicyChanges",
    "PolicyVersion",
    "QueueInfo",
    "QueueNotFound",
    "RejectionInfo",
    "ScheduleInfo",
    "ScheduleNotFound",
    "SkippedJob",
    "UnreadSignal",
    "Wait",
    "WorkerInfo",
    "WorkerJob",
]
