"""What pages' forms send. A blank field is no value."""

from collections.abc import Mapping
from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel

Model = TypeVar("Model", bound=BaseModel)

_REPEATABLE = ("id", "queue", "state", "type", "custom", "payload")


def filled_in(request: Request) -> dict[str, list[str]]:
    given: dict[str, list[str]] = {}
    for name, value in request.query_params.multi_items():
        if value:
            given.setdefault(name, []).append(value)
    return given


def read_query(model: type[Model], given: Mapping[str, list[str]]) -> Model:
    values: dict[str, Any] = {name: each if name in _REPEATABLE else each[-1] for name, each in given.items()}
    return model.model_validate(values)
