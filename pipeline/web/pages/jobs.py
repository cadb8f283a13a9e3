"""The list of jobs, and dead jobs by their error."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from pipeline.web.backend import TheAdmin, both
from pipeline.web.filters import FilterQuery
from pipeline.web.pages.changes import ACTIONS
from pipeline.web.pages.forms import Place, filled_in
from pipeline.web.pages.rendering import page
from pipeline.web.pages.searching import MISTAKES, search
from pipeline.web.problems import problem_of
from pipeline_state.records.lifecycle import STATES

PAGE_JOBS = 50
MOST_GROUPS = 200

router = APIRouter()


@router.get("/jobs")
def list_jobs(request: Request, admin: TheAdmin) -> Response:
    typed = {name: each for name, each in filled_in(request).items() if name not in ("job", "all", "back")}
    place = Place.taken_from(typed)
    try:
        found, queues = both(lambda: search(admin, typed, PAGE_JOBS, place.cursor), admin.queues)
    except MISTAKES as error:
        known = {name: values for name, values in typed.items() if name in FilterQuery.model_fields}
        return page(request, "jobs.html", status=422, given=known, mistake=problem_of(error))
    given, jobs, is_newest_first = found
    counts: dict[str, int] = {}
    if given.keys() <= {"queue", "state"}:
        chosen = [queue for queue in queues if queue.name in given.get("queue", [queue.name])]
        # A queue's count of completed jobs includes those that are gone, which no list has.
        counts = {
            state: sum(getattr(queue, state) for queue in chosen) for state in STATES if state != "completed"
        }
    return page(
        request,
        "jobs.html",
        given=given,
        is_newest_first=is_newest_first,
        is_tidied=given != typed,
        mistake=None,
        jobs=jobs,
        counts=counts,
        place=place,
        ACTIONS=ACTIONS,
    )


@router.get("/errors")
def list_errors(
    request: Request, admin: TheAdmin, state: Literal["dead", "retrying"] = "dead", queue: str | None = None
) -> Response:
    groups = admin.errors(state=state, queue=queue or None)
    return page(request, "errors.html", groups=groups, most=MOST_GROUPS, state=state, queue=queue or None)
