"""Answers are `app.admin`'s own records, written and described by msgspec, as `--json` prints them."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec
from starlette.responses import Response

from pipeline.admin import Page

T = TypeVar("T")

REFERENCE = "#/components/schemas/{name}"

components: dict[str, Any] = {}  # of every answer that a route has declared


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content, enc_hook=repr)


@dataclass(frozen=True)
class Listing(Generic[T]):
    """If `cursor` is set, ask again with it for more. `missing_shards` did not answer, and are left out."""

    items: list[T]
    cursor: str | None
    missing_shards: tuple[int, ...]
    problem: str | None


def listing(page: Page[T]) -> Json:
    return Json(Listing(list(page), page.cursor, page.missing_shards, page.problem))


def content_of(answer: Any) -> dict[str, Any]:
    [schema], named = msgspec.json.schema_components([answer], ref_template=REFERENCE)
    components.update(named)
    return {"application/json": {"schema": schema}}


def answers(answer: Any, meanings: dict[int, str] | None = None) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`."""
    described = (meanings or {200: "The answer."}).items()
    return {status: {"description": meaning, "content": content_of(answer)} for status, meaning in described}
