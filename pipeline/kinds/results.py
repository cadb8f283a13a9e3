"""Stores what a handler returns, and gives it back as the type that the handler declares."""

import asyncio
import concurrent.futures
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from types import GenericAlias, NoneType
from typing import Any, Never, NoReturn, Union, get_args, get_origin

from pydantic import PydanticUserError
from pydantic_core import from_json

from pipeline.base.errors import shown
from pipeline.errors import PipelineError
from pipeline.kinds.annotations import members_of
from pipeline.kinds.codec import ValueCodec
from pipeline.kinds.decisions import Decision
from pipeline.kinds.schema import Misfit
from pipeline_state.records.texts import MAX_RESULT_BYTES

_FUTURES = (concurrent.futures.Future, asyncio.Future, Awaitable)


class UnstorableResult(PipelineError):
    """A handler's value cannot be kept. Its job completes all the same."""

    def __init__(self, value: object, problem: str) -> None:
        super().__init__(f"the handler returned {shown(value)}, which is not stored: {problem}")
        self.problem = problem


@cache
def untyped_codec() -> ValueCodec:
    return ValueCodec(Any)


class ResultCodec:
    """Writes and reads a handler's results. One that does not fit the annotation is kept in its JSON form."""

    def __init__(self, name: str, annotation: object = Any) -> None:
        self._owner = f"the result of {name}"
        stored = _stored_type(annotation)
        self._is_declared_none = stored is NoneType
        self._codec = untyped_codec()
        if stored not in (Any, NoneType):
            with suppress(PydanticUserError, Misfit):
                self._codec = ValueCodec(stored)

    @property
    def is_untyped(self) -> bool:
        return self._codec is untyped_codec() and not self._is_declared_none

    def write(self, value: object) -> bytes:
        try:
            if self._is_declared_none:
                raise Misfit("it is declared `-> None`")
            data = self._write(value)
            if len(data) > MAX_RESULT_BYTES:
                raise Misfit(f"a result may be {MAX_RESULT_BYTES} bytes as JSON, and this is {len(data)}")
        except Misfit as error:
            raise UnstorableResult(value, str(error)) from None
        return data

    def read(self, data: bytes) -> object:
        try:
            return self._codec.read(data)
        except Misfit:
            return from_json(data)

    def _write(self, value: object) -> bytes:
        if not isinstance(value, Iterator):
            with suppress(Misfit):
                return self._codec.write(value, self._owner)
        return untyped_codec().write(value, self._owner)


def _stored_type(annotation: object) -> Any:
    """The annotation less its decisions, and with each future replaced by what it gives."""
    members = []
    for member in members_of(annotation):
        origin, arguments = get_origin(member) or member, get_args(member)
        is_class = isinstance(origin, type)
        if member in (NoReturn, Never) or (is_class and issubclass(origin, Decision)):
            continue
        if is_class and issubclass(origin, _FUTURES):
            members.append(_stored_type(arguments[-1]) if arguments else Any)
        elif origin in (list, Sequence) and arguments:
            members.append(GenericAlias(origin, _stored_type(arguments[0])))
        else:
            members.append(member)
    return Union[tuple(members)] if members else NoneType  # noqa: UP007 - the members are known only now
