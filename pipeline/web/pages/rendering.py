"""Fills templates. All that is not `Markup` is escaped, and its control characters are spelt out."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from secrets import token_urlsafe
from typing import Any
from urllib.parse import quote, unquote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response, StreamingResponse

from pipeline.web.addresses import link, own_path, own_url, prefix_of, way_back
from pipeline.web.pages import formats
from pipeline.web.pages.charts import BARS
from pipeline.web.pages.edits import EDIT_FIELDS
from pipeline.web.pages.searching import FILTER_FIELDS
from pipeline.web.problems import Problem, problem_of
from pipeline_state.records.lifecycle import STATES

_NOTICE_COOKIE = "pipeline-notice"
_LONGEST_NOTICE = 300


def _as_text(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return formats.visible(value)
    return "" if value is None else value


_templates = Environment(
    loader=PackageLoader("pipeline.web"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(formats.FILTERS, problem=problem_of)
_templates.globals.update(STATES=STATES, BARS=BARS, FILTER_FIELDS=FILTER_FIELDS, EDIT_FIELDS=EDIT_FIELDS)


def page(request: Request, template: str, /, *, status: int = 200, **values: Any) -> Response:
    text = _templates.get_template(template).render(_context(request) | values)
    return _with_notice_used(request, HTMLResponse(text, status))


def growing_page(request: Request, template: str, /, *, status: int = 200, **values: Any) -> Response:
    """A page that is sent section by section, for a template that loops over something slow."""
    parts = _templates.get_template(template).generate(_context(request) | values)
    response = StreamingResponse(_in_sections(parts), status, {"X-Accel-Buffering": "no"}, "text/html")
    return _with_notice_used(request, response)


def problem_page(request: Request, problem: Problem, status: int) -> Response:
    return page(request, "problem.html", status=status, problem=problem, code=status, method=request.method)


def go_back(
    request: Request, back: str | None, notice: str | None = None, *, is_warning: bool = False
) -> Response:
    """Redirects after a change, so that a reload does not repeat it. The next page shows `notice`."""
    response = RedirectResponse(way_back(request, back), 303)
    if notice is not None:
        text = quote(f"{'warning' if is_warning else 'news'} {notice[:_LONGEST_NOTICE]}", safe="")
        response.set_cookie(_NOTICE_COOKIE, text, max_age=60, path=cookie_path(request), httponly=True)
    return response


def go_back_from_switch(
    request: Request, back: str | None, what: str, was_paused: bool, is_paused: bool
) -> Response:
    """After a pause or a resume. If somebody else came first, history keeps only their name and reason."""
    if was_paused != is_paused:
        return go_back(request, back, f"{'Paused' if is_paused else 'Resumed'} {what}.")
    notice = f"Nothing changed, since {what} was {'already' if is_paused else 'not'} paused."
    return go_back(request, back, notice, is_warning=True)


def cookie_path(request: Request) -> str:
    return prefix_of(request) or "/"


def is_refresh(request: Request) -> bool:
    """Whether a page is fetching itself, and no person asked."""
    return "x-refresh" in request.headers


def _notice(request: Request) -> list[str]:
    """Its kind and its text, or nothing. A page that refreshes itself in another tab must not use it up."""
    kind, _, text = unquote(request.cookies.get(_NOTICE_COOKIE, "")).partition(" ")
    return [kind, text] if text and not is_refresh(request) else []


def _with_notice_used(request: Request, response: Response) -> Response:
    if _notice(request):
        response.delete_cookie(_NOTICE_COOKIE, path=cookie_path(request))
    return response


def _in_sections(parts: Iterable[str]) -> Iterator[str]:
    """Joins a template's thousands of small parts, since each that is sent costs a switch of threads."""
    section: list[str] = []
    for part in parts:
        section.append(part)
        if "</section>" in part:
            yield "".join(section)
            section.clear()
    yield "".join(section)


def _context(request: Request) -> dict[str, Any]:
    visitor, access = getattr(request.state, "visitor", None), request.app.state.access
    return {
        "url": partial(link, request),
        "path": own_path(request),
        "here": own_url(request),
        "visitor": visitor,
        "may_change": visitor is not None and visitor.role == "operator",
        "is_local": access.is_local_only,
        "has_session": access.cookie_name in request.cookies,
        "namespace_name": visitor and request.app.state.backend.app.settings.namespace,
        "notice": _notice(request),
        "now": datetime.now(UTC),
        "once": token_urlsafe(12),
    }
