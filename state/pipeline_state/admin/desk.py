"""Finds the operation that a control request names, runs it, and answers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from pipeline_state.records.commands import Control, Origin
from pipeline_state.records.messages import Answer
from pipeline_state.records.rejections import invalid, quoted

if TYPE_CHECKING:
    from pipeline_state.engine import Engine

# name: (the type of its arguments, the function that serves it)
OPERATIONS: dict[str, tuple[type[Any], Callable[[Engine, Any, Control], object]]] = {}


def serve(engine: Engine, control: Control, origin: Origin) -> None:
    if engine.journal.now > origin.at + control.ttl_ms:
        return  # whoever asked has given up, and must not be surprised hours later
    engine.journal.effects.answers.append((control.answer_partition, _answer(engine, control)))


def _answer(engine: Engine, control: Control) -> Answer:
    if control.operation not in OPERATIONS:
        problem = f"this processor has no operation {quoted(control.operation)}: upgrade processors first"
        return Answer(control.request_id, engine.shard, rejection=invalid(problem))
    arguments_type, operation = OPERATIONS[control.operation]
    try:
        arguments = msgspec.json.decode(control.arguments, type=arguments_type)
    except msgspec.DecodeError as error:
        return Answer(control.request_id, engine.shard, rejection=invalid(f"{control.operation}: {error}"))
    return Answer(
        control.request_id, engine.shard, msgspec.json.encode(operation(engine, arguments, control)).decode()
    )
