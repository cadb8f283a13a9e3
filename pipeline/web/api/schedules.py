"""Schedules and budgets."""

from typing import Annotated

from fastapi import APIRouter, Query

from pipeline.admin import BudgetInfo, ScheduleInfo
from pipeline.web.api.answers import Json, Listing, answers, listing
from pipeline.web.api.queues import NO_REASON, Deletion, Why
from pipeline.web.backend import TopicReader

router = APIRouter(tags=["schedules and budgets"])


@router.get("/budgets", responses=answers(Listing[BudgetInfo]))
def list_budgets(admin: TopicReader) -> Json:
    return listing(admin.budgets())


@router.get("/schedules", responses=answers(Listing[ScheduleInfo]))
def list_schedules(admin: TopicReader) -> Json:
    return listing(admin.schedules())


@router.get("/schedules/{name:path}", responses=answers(ScheduleInfo))
def get_schedule(name: str, admin: TopicReader) -> Json:
    return Json(admin.schedule(name))


@router.post("/schedules/{name:path}/pause", responses=answers(ScheduleInfo))
def pause_schedule(name: str, admin: TopicReader, body: Why = NO_REASON) -> Json:
    return Json(admin.pause_schedule(name, reason=body.reason))


@router.post("/schedules/{name:path}/resume", responses=answers(ScheduleInfo))
def resume_schedule(name: str, admin: TopicReader, body: Why = NO_REASON) -> Json:
    """The ticks of the pause are not made up."""
    return Json(admin.resume_schedule(name, reason=body.reason))


@router.post("/schedules/{name:path}/run", responses=answers(ScheduleInfo))
def run_schedule(name: str, admin: TopicReader, body: Why = NO_REASON) -> Json:
    """Makes its job now: see `last_job_id` and `last_rejection`. Its next tick stays."""
    return Json(admin.run_schedule(name, reason=body.reason))


@router.delete("/schedules/{name:path}", responses=answers(Deletion))
def delete_schedule(name: str, why: Annotated[Why, Query()], admin: TopicReader) -> Json:
    """Takes it out of the policies. An apply that still declares it brings it back."""
    admin.delete_schedule(name, reason=why.reason)
    return Json(Deletion(deleted=True))
