"""Prints what `app.admin` returns: listings that may be partial, and changes as they go."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from cyclopts import Group, Parameter
from rich.console import RenderableType

from pipeline.admin import Admin, Changes, Incomplete, Page
from pipeline.cli.flags import Target, usage
from pipeline.cli.output import complain, console, counted, print_json, remark, say, show, warn

T = TypeVar("T")

_MOST_SKIPPED_SHOWN = 10
_CONNECT_TIMEOUT = "5s"  # someone who is looking into an outage should hear of it soon


@Parameter(name="*", group=Group("History", sort_key=7))
@dataclass(frozen=True, kw_only=True)
class Author:
    """What history records about a change. Take it as `author: Author = YOU`."""

    reason: str | None = None
    """Why you do this."""

    actor: str | None = None
    """Who does it. By default your user's name."""


YOU = Author()


@contextmanager
def administering(target: Target, author: Author = YOU) -> Iterator[Admin]:
    with target.app() as app, usage():
        if "enqueue_timeout" not in app.settings.model_fields_set:
            app._configure(enqueue_timeout=_CONNECT_TIMEOUT)
        yield app.admin.using(actor=author.actor)


def report_page(
    page: Page[T], render: Callable[[Sequence[T]], RenderableType], empty: str, json: bool
) -> int:
    if json:
        print_json(list(page))
    elif page:
        show(render(page))
    elif not page.missing_shards:
        say(empty)
    return report_gaps(page)


def report_gaps(page: Page[Any]) -> int:
    if page.problem is not None:
        complain(page.problem)
    return 1 if page.missing_shards else 0


def report_changes(change: Callable[..., Changes], done: str, json: bool) -> Changes:
    """Runs a change and prints its totals. `done` completes "3 jobs ...", as "retried" does."""
    try:
        with console(stderr=True).status("Looking for jobs") as status:
            changes = change(progress=lambda sums: status.update(f"{counted(sums.matched, 'job')} so far"))
    except Incomplete as error:
        if error.partial is not None:
            _print_changes(error.partial, done, json)
        raise
    _print_changes(changes, done, json)
    return changes


def _print_changes(changes: Changes, done: str, json: bool) -> None:
    if json:
        print_json(changes)
    elif changes.changed or not changes.requested:
        say(f"{counted(changes.changed, 'job')} {'would be ' * changes.dry_run}{done}.")
    if changes.requested and not json:
        tense = "would" if changes.dry_run else "will"
        say(f"{counted(changes.requested, 'job')} {tense} be {done} when the worker lets go.")
    for job in changes.skipped_jobs[:_MOST_SKIPPED_SHOWN]:
        warn(f"Job {job.id} is skipped: {job.problem}.")
    if changes.skipped > _MOST_SKIPPED_SHOWN:
        remark(f"In all, {changes.skipped:,} are skipped.")
    for job_id in changes.not_found:
        complain(f"Found no job {job_id!r} to change. `pipeline jobs show ID` tells what is known of an id.")
