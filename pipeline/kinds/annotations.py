"""Reads a handler's annotations, which may be strings and may name classes local to a function."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType, NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints


class Annotations:
    """A handler's signature and the names in its scope, which are gone once it has been declared."""

    def __init__(self, handler: Callable[..., object]) -> None:
        if sys.version_info >= (3, 14):
            from annotationlib import Format

            self.signature = inspect.signature(handler, annotation_format=Format.FORWARDREF)
        else:
            self.signature = inspect.signature(handler)
        function = function_behind(handler, unwrap=True)
        self.name: str = getattr(function, "__name__", type(handler).__name__)
        self._global_names = getattr(function, "__globals__", {})
        self._local_names = self._enclosing_locals(getattr(function, "__qualname__", ""))

    def resolve(self, annotation: object) -> Any:
        """Evaluates an annotation. Raises a NameError while a name in it is not defined."""
        holder = SimpleNamespace(__annotations__={"value": annotation})
        return get_type_hints(holder, self._global_names, self._local_names, include_extras=True)["value"]

    def return_type(self) -> Any:
        """The resolved return annotation, or `Any` if there is none."""
        declared = self.signature.return_annotation
        return Any if declared is inspect.Signature.empty else self.resolve(declared)

    def _enclosing_locals(self, qualified_name: str) -> dict[str, object]:
        names: dict[str, object] = {}
        frame: FrameType | None = inspect.currentframe()
        while frame is not None:
            if frame.f_globals is self._global_names and qualified_name.startswith(
                f"{frame.f_code.co_qualname}."
            ):
                names = {**frame.f_locals, **names}
            frame = frame.f_back
        return names


def function_behind(handler: Callable[..., object], *, unwrap: bool) -> Callable[..., object]:
    """The function that calling a partial or an object runs, and with `unwrap` the one under decorators."""
    while True:
        if unwrap:
            handler = inspect.unwrap(handler)
        if not isinstance(handler, partial):
            return handler if inspect.isroutine(handler) else type(handler).__call__
        handler = handler.func


def is_async(handler: Callable[..., object]) -> bool:
    return inspect.iscoroutinefunction(function_behind(handler, unwrap=False))


def members_of(annotation: object) -> tuple[Any, ...]:
    """The alternatives that an annotation allows: one, unless it is a union."""
    origin = get_origin(annotation)
    if origin in (Union, UnionType):
        return get_args(annotation)
    return (NoneType if annotation is None else annotation,)


def without_metadata(annotation: object) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
