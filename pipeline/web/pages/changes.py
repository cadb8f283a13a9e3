"""Changes to jobs: a preview, the change that it showed, and what came of that."""

from datetime import UTC, datetime
from secrets import token_urlsafe
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request, Response
from starlette.datastructures import FormData

from pipeline.admin import Admin, Changes, ListedJob, Page
from pipeline.errors import InvalidOption, Unavailable
from pipeline.web.addresses import way_back
from pipeline.web.backend import TheAdmin
from pipeline.web.changing import RunningChange
from pipeline.web.filters import FilterQuery, instant
from pipeline.web.pages.edits import EDIT_FIELDS, EditQuery, current_values
from pipeline.web.pages.formats import counted
from pipeline.web.pages.forms import Given, OnceRoute, Reason, filled_in, read_query
from pipeline.web.pages.rendering import go_back, growing_page, page
from pipeline.web.pages.searching import MISTAKES, search, search_exactly
from pipeline.web.pages.selections import MOST_NAMED_JOBS, ChosenJobs, as_of, ids_of
from pipeline.web.problems import problem_of
from pipeline.web.recent import Recent
from pipeline_state.records.lifecycle import STATES, UNFINISHED, WAITING

ActionName = Literal["retry", "run-now", "edit", "cancel", "delete", "purge"]

_QUICK_SECONDS = 2  # a change that takes longer gets a page with its progress


class Action(NamedTuple):
    verb: str
    done: str
    states: tuple[str, ...]  # of the jobs that it may change
    meaning: str


ACTIONS = {
    "retry": Action(
        "Retry", "Retried", ("dead", "cancelled"), "A job keeps its id and errors, and gets new attempts."
    ),
    "run-now": Action(
        "Run now", "Ended the wait of", ("scheduled", "retrying"), "A job stops waiting for its time."
    ),
    "edit": Action("Edit", "Edited", tuple(STATES), "Only the fields that you fill in change."),
    "cancel": Action(
        "Cancel",
        "Cancelled",
        (*UNFINISHED, "dead"),
        "A job that has run is rolled back, and a dead one lets go of its key. It can be retried later.",
    ),
    "delete": Action("Delete", "Deleted", tuple(STATES), "There is no rollback, and this cannot be undone."),
}
# Only a queue's page offers it.
_PURGE = Action("Purge", "Purged", tuple(WAITING), "Jobs that wait are deleted, but no flow that has begun.")
_EVERY_ACTION = ACTIONS | {"purge": _PURGE}

router = APIRouter(route_class=OnceRoute)


class Asked(NamedTuple):
    """What the address of a preview says. The form that confirms it is sent to the same address."""

    name: ActionName
    filters: Given
    ticked: list[str]  # if there are any, the filters play no part
    edits: dict[str, str]
    is_for_all: bool
    back: str
    reason: str

    def url(self, **changed: Any) -> str:
        asked = self._replace(**changed)
        query = {"job": asked.ticked, **asked.filters, **asked.edits, "back": asked.back}
        query |= {"all": ["true"] * asked.is_for_all, "reason": asked.reason or []}
        return f"/matching/{asked.name}?{urlencode(query, doseq=True)}"

    def suited_filters(self) -> Given:
        """The filters, narrowed to the states that the action suits unless they name states or ids."""
        if not (self.filters.keys() - {"ignore_case"} or self.is_for_all):
            raise InvalidOption(
                "With no filter this would change every job of every queue. Choose some jobs."
            )
        suited = {"state": list(_EVERY_ACTION[self.name].states)}
        return self.filters if "id" in self.filters else suited | self.filters

    def start(self, admin: Admin, selection: ChosenJobs, **options: Any) -> RunningChange:
        if self.name == "edit":
            options |= EditQuery.model_validate(self.edits).arguments()
        method = admin._purge if self.name == "purge" else getattr(admin, self.name.replace("-", "_"))
        return RunningChange(selection.change, method=method, **options)


class Started(NamedTuple):
    asked: Asked
    change: RunningChange


async def _asked(request: Request, action: ActionName) -> Asked:
    given = filled_in(request)
    back, reason, everything = (given.pop(name, [""])[-1] for name in ("back", "reason", "all"))
    edits = {name: given.pop(name)[-1] for name in EDIT_FIELDS if action == "edit" and name in given}
    ticked = given.pop("job", [])
    return Asked(
        action, {} if ticked else given, ticked, edits, everything == "true", back or "/jobs", reason
    )


async def _form(request: Request) -> FormData:
    return await request.form()


TheAsked = Annotated[Asked, Depends(_asked)]


@router.get("/matching/{action}")
def preview(request: Request, asked: TheAsked, admin: TheAdmin) -> Response:
    """Shows the jobs, and counts those that would change by a dry run."""
    now = datetime.now(UTC)
    values: dict[str, Any] = {"jobs": Page(), "named": [], "current": {}, "steps": (), "mistake": None}
    values["is_tidied"] = False
    try:
        EditQuery.model_validate(asked.edits).arguments()  # to tell of a mistake even with no jobs
        typed = asked.filters
        asked, jobs = _look_at(admin, asked)
        named = [urlencode({"queue": job.queue, "id": job.id}) for job in jobs if jobs.cursor is None]
        values |= {"jobs": jobs, "named": named, "is_tidied": asked.filters != typed}
        if asked.name == "edit":
            values["current"] = current_values(admin, jobs)
        if (jobs or jobs.cursor) and (asked.edits or asked.name != "edit"):
            values["steps"] = asked.start(admin, _selection(asked, named, now), dry_run=True).steps()
    except MISTAKES as error:
        values["mistake"] = problem_of(error)
    values["counted_at"] = now.isoformat()
    status = 422 if values["mistake"] else 200
    return growing_page(request, "preview.html", status=status, **values, **_about(request, asked))


@router.post("/matching/{action}")
@router.post("/chosen/{action}")
def change(
    request: Request,
    asked: TheAsked,
    admin: TheAdmin,
    form: Annotated[FormData, Depends(_form)],
    reason: Reason,
) -> Response:
    """Makes the change, unless the edit in the form is no longer the one that was previewed."""
    if asked.name == "edit" and not form.keys().isdisjoint(EDIT_FIELDS):
        typed = {name: text for name in EDIT_FIELDS if (text := str(form.get(name, "")).strip())}
        if typed != asked.edits or "preview" in form:
            notice = None if "preview" in form else "You changed the values, so nothing is edited yet."
            return go_back(request, asked.url(edits=typed, reason=reason), notice, is_warning=True)
    counted_at = instant("counted_at", str(form.get("counted_at", "0s")))
    if named := list(map(str, form.getlist("job"))) or asked.ticked:
        asked = asked if asked.filters or asked.is_for_all else asked._replace(ticked=named)
    running = asked.start(admin, _selection(asked, named, counted_at), reason=reason)
    step = running.step(_QUICK_SECONDS)
    if step.done:
        is_whole = step.changes.matched > 0 and not (step.changes.skipped or step.changes.not_found)
        return go_back(request, asked.back, summary(asked.name, step.changes), is_warning=not is_whole)
    if step.error is not None and not (step.changes.matched or isinstance(step.error, Unavailable)):
        raise step.error
    started: Recent[str, Started] = request.app.state.changes
    started.get_or_add(change_id := token_urlsafe(12), lambda: Started(asked, running))
    return go_back(request, f"/change?id={change_id}")


@router.get("/change")
def show_progress(request: Request, id: str) -> Response:
    started: Started | None = request.app.state.changes.get(id)
    if started is None:
        return page(request, "change.html", status=404, step=None)
    step = started.change.step()
    words = summary(started.asked.name, step.changes)
    return page(request, "change.html", step=step, summary=words, **_about(request, started.asked))


def summary(name: ActionName, changes: Changes) -> str:
    changed, requested, skipped = changes.changed, changes.requested, changes.skipped
    sentences = [
        f"{_EVERY_ACTION[name].done} {counted(changed, 'job')}."
        if changed
        else not requested and "No job changed.",
        requested and f"{counted(requested, 'job')} will change once the worker lets go.",
        skipped and f"Skipped {counted(skipped, 'job')}: {changes.skipped_jobs[0].problem}.",
        changes.not_found and f"{counted(len(changes.not_found), 'job')} had gone or changed.",
    ]
    return " ".join(str(sentence) for sentence in sentences if sentence)


def _about(request: Request, asked: Asked) -> dict[str, Any]:
    return {"asked": asked, "action": _EVERY_ACTION[asked.name], "back_url": way_back(request, asked.back)}


def _look_at(admin: Admin, asked: Asked) -> tuple[Asked, Page[ListedJob]]:
    """The first jobs that are asked for, and the request with its filters as the search took them."""
    if asked.ticked:
        parts = ChosenJobs({}, ids_of(asked.ticked)).parts()
        return asked, Page(job for part in parts for job in admin.iter_jobs(**part))
    find = search if asked.is_for_all else search_exactly  # only the list's form has filters that were typed
    given, jobs, _ = find(admin, asked.suited_filters(), MOST_NAMED_JOBS)
    filters = {name: each for name, each in given.items() if name != "state" or name in asked.filters}
    return asked._replace(filters=filters), jobs


def _selection(asked: Asked, named: list[str], counted_at: datetime) -> ChosenJobs:
    """A few jobs are named one by one. Many are picked by the filters, as of the time of the preview."""
    if named:
        return ChosenJobs(read_query(FilterQuery, asked.filters).filters(counted_at), ids_of(named))
    filters = read_query(FilterQuery, asked.suited_filters()).filters(counted_at)
    return ChosenJobs(as_of(filters, counted_at), {})
