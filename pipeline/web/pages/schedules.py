"""Schedules."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from pipeline.web.backend import TopicReader
from pipeline.web.pages.rendering import go_back, page

router = APIRouter()


@router.get("/schedules")
def list_schedules(request: Request, admin: TopicReader) -> Response:
    return page(request, "schedules.html", schedules=admin.schedules())


@router.post("/schedules/{action}")
def change_schedule(
    request: Request, action: Literal["pause", "resume", "run", "delete"], admin: TopicReader, name: str
) -> Response:
    match action:
        case "pause":
            admin.pause_schedule(name)
            notice = f"Paused schedule {name}."
        case "resume":
            admin.resume_schedule(name)
            notice = f"Resumed schedule {name}."
        case "run":
            rejection = admin.run_schedule(name).last_rejection
            notice = f"Its job was rejected: {rejection}" if rejection else f"Ran schedule {name}."
        case "delete":
            admin.delete_schedule(name)
            notice = f"Deleted schedule {name}. An apply that still declares it brings it back."
    return go_back(request, "/schedules", notice)
