"""How one handler's arguments become a payload and back, and the same for its result."""

from codecs import BOM_UTF8
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from inspect import Parameter
from types import NoneType
from typing import Annotated, Any, NotRequired, Optional

from pydantic import AfterValidator, ConfigDict, PydanticUserError, TypeAdapter, with_config
from typing_extensions import TypedDict

from pipeline.base.errors import shown, suggestion
from pipeline.errors import InvalidArguments, PipelineError
from pipeline.kinds.annotations import Annotations, members_of, without_metadata
from pipeline.kinds.codec import OnUnknown, ValueCodec, check_is_plain
from pipeline.kinds.results import ResultCodec
from pipeline.kinds.schema import Misfit
from pipeline.kinds.values import Payload
from pipeline_state.payloads.structured import UnreadablePayload, decode_payload, is_structured, media_type
from pipeline_state.records.options import JSON, MESSAGEPACK

Call = tuple[tuple[Any, ...], dict[str, Any]]


class UnsupportedEncoding(PipelineError):
    """The handler cannot take a payload in this encoding, so no retry would help."""


class Parameters:
    """Binds a call's arguments by name, and makes a call from them again. It needs no annotations."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        every = parameters.values()
        for parameter in every:
            if parameter.kind is Parameter.VAR_POSITIONAL:
                raise Misfit(f"arguments travel by name, so *{parameter.name} cannot be used. Take a list")
        named = [each for each in every if each.kind is not Parameter.VAR_KEYWORD]
        self.names = frozenset(each.name for each in named)
        self.takes_any_name = len(named) < len(parameters)
        self._positional = tuple(each.name for each in named if each.kind is not Parameter.KEYWORD_ONLY)
        self._positional_only = tuple(each.name for each in named if each.kind is Parameter.POSITIONAL_ONLY)
        self._defaults = {each.name: each.default for each in named if each.default is not Parameter.empty}

    def bind(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
        if len(args) > len(self._positional):
            raise Misfit(
                f"expected at most {len(self._positional)} positional arguments, but received {len(args)}"
            )
        values = self._defaults.copy()
        for index, value in enumerate(args):
            values[self._positional[index]] = value
        for name, value in kwargs.items():
            if args and name in self._positional[: len(args)]:
                raise Misfit(f"{name}: received both by position and by name")
            if name not in self.names and not self.takes_any_name:
                cure = suggestion(name, self.names) or "A job's options go in .using(...)."
                raise Misfit(f"there is no parameter {shown(name)}. {cure}")
            values[name] = value
        return values

    def call(self, values: dict[str, Any]) -> Call:
        if self._defaults:
            values = self._defaults | values
        if self._positional_only:
            return tuple([values.pop(name) for name in self._positional_only]), values
        return (), values


class OpaqueParameter:
    """The only parameter of a handler that takes a `Payload`."""

    def __init__(self, name: str, is_optional: bool) -> None:
        self.name = name
        self._is_optional = is_optional

    def check(self, value: object) -> Payload | None:
        if isinstance(value, Payload) or (value is None and self._is_optional):
            return value
        raise Misfit(f"{self.name}: expected a Payload(data, encoding), but received {shown(value)}")


class Signature:
    """Turns a call of one handler into a payload and back, and does the same for its result.

    It is compiled when the handler is declared, or at first use if an annotation names a later class.
    Nothing is coerced at either end: "42" is not an int. A handler with `**kwargs` gets the fields that
    it does not name, checked against that annotation. Other handlers never see them.
    """

    def __init__(self, handler: Callable[..., object]) -> None:
        self._annotations = Annotations(handler)
        self._owner = f"the arguments of {self._annotations.name}"
        self._has_parameters = bool(self._annotations.signature.parameters)
        try:
            self.parameters = Parameters(self._annotations.signature.parameters)
            with suppress(NameError):
                self._arguments = codec_for_parameters(self._annotations)
        except Misfit as error:
            raise InvalidArguments(f"{self._annotations.name} cannot be a handler: {error}") from None
        with suppress(NameError):
            self._result = ResultCodec(self._annotations.name, self._annotations.return_type())

    def payload_for(
        self, args: Sequence[object], kwargs: Mapping[str, object], encoding: str
    ) -> tuple[bytes | None, str | None]:
        """The payload and its encoding, which for a `Payload` is its own."""
        try:
            values = self.parameters.bind(args, kwargs)
            if not self._has_parameters:
                return None, None
            codec = self._arguments
            if isinstance(codec, ValueCodec):
                return codec.write(codec.check(values, self._owner), self._owner, encoding), encoding
            opaque = codec.check(values.get(codec.name))
        except Misfit as error:
            raise self._invalid(error) from None
        return (opaque.data, opaque.encoding) if opaque else (None, None)

    def decode(
        self, payload: bytes | None, encoding: str | None, on_unknown: OnUnknown | None = None
    ) -> Call:
        """The positional and the keyword arguments to call the handler with."""
        try:
            codec = self._arguments
            if isinstance(codec, OpaqueParameter):
                opaque = None if payload is None else Payload(payload, encoding or JSON)
                return self.parameters.call({codec.name: codec.check(opaque)})
            if payload is None or (payload == b"null" and media_type(encoding) == JSON):
                return self.parameters.call(codec.read(b"{}"))
            if encoding == JSON or media_type(encoding) == JSON:
                return self.parameters.call(codec.read(payload.removeprefix(BOM_UTF8), on_unknown))
            if is_structured(encoding):
                return self.decode_value(decode_payload(payload, encoding), on_unknown)
        except (Misfit, UnreadablePayload) as error:
            raise self._invalid(error) from None
        raise UnsupportedEncoding(
            f"{self._annotations.name} takes {JSON} or {MESSAGEPACK}, but the payload is {shown(encoding)}. "
            "To get the bytes untouched, give the handler one parameter, annotated Payload"
        )

    def decode_value(self, value: object, on_unknown: OnUnknown | None = None) -> Call:
        """Like `decode`, for a payload that is parsed already. It may hold bytes, datetimes and the like."""
        try:
            codec = self._arguments
            if isinstance(codec, OpaqueParameter):
                raise Misfit(f"{codec.name}: a Payload is given as bytes, not as parsed values")
            return self.parameters.call(codec.read_value({} if value is None else value, on_unknown))
        except Misfit as error:
            raise self._invalid(error) from None

    def encode_result(self, value: object) -> bytes | None:
        return None if value is None else self._result.write(value)

    def decode_result(self, data: bytes | None) -> object:
        return None if data is None else self._result.read(data)

    @property
    def field_names(self) -> frozenset[str] | None:
        """The fields of every payload that it writes, or None if they are not fixed."""
        is_opaque = isinstance(vars(self).get("_arguments"), OpaqueParameter)
        return None if is_opaque or self.parameters.takes_any_name else self.parameters.names

    @cached_property
    def _arguments(self) -> ValueCodec | OpaqueParameter:
        try:
            return codec_for_parameters(self._annotations)
        except NameError as error:
            cure = "Annotations are read at run time, so import it outside `if TYPE_CHECKING`"
            raise Misfit(f"an annotation names {error.name!r}, which is not defined. {cure}") from None

    @cached_property
    def _result(self) -> ResultCodec:
        try:
            return ResultCodec(self._annotations.name, self._annotations.return_type())
        except NameError:  # the work is done by now, so its result is kept untyped
            return ResultCodec(self._annotations.name)

    def _invalid(self, error: Exception) -> InvalidArguments:
        return InvalidArguments(f"invalid arguments for {self._annotations.name}: {error}")


def codec_for_parameters(annotations: Annotations) -> ValueCodec | OpaqueParameter:
    """The codec of a handler's payloads. Raises a NameError while an annotation names something undefined."""
    parameters = annotations.signature.parameters
    fields: dict[str, Any] = {}
    extras = {}
    for name, parameter in parameters.items():
        annotation = _annotation_of(parameter, annotations)
        members = set(map(id, members_of(without_metadata(annotation))))
        if id(Payload) in members:
            is_alone = len(parameters) == 1 and parameter.kind is not Parameter.VAR_KEYWORD
            if not is_alone or members - {id(Payload), id(NoneType)}:
                raise Misfit(
                    f"{name}: a Payload must be the only parameter. For data beside others, use bytes"
                )
            return OpaqueParameter(name, is_optional=id(NoneType) in members)
        if parameter.kind is Parameter.VAR_KEYWORD:
            extras["extra_items"] = annotation
        else:
            fields[name] = annotation if parameter.default is Parameter.empty else NotRequired[annotation]
    try:
        return ValueCodec(_object_with(fields, extras))
    except PydanticUserError as error:
        raise _unsupported(annotations, error) from None


def _object_with(fields: dict[str, Any], extras: dict[str, Any]) -> object:
    # A TypedDict, unlike a model, reserves no names: `copy`, `model_config` and `_id` are all fields.
    make_typed_dict: Any = TypedDict
    return with_config(ConfigDict(strict=True))(make_typed_dict("Arguments", fields, **extras))


def _annotation_of(parameter: Parameter, annotations: Annotations) -> Any:
    if parameter.annotation is Parameter.empty:
        return Annotated[Any, AfterValidator(check_is_plain)]
    annotation = annotations.resolve(parameter.annotation)
    if parameter.default is None and NoneType not in members_of(without_metadata(annotation)):
        return Optional[annotation]  # noqa: UP045 - not every annotation supports `|`
    return annotation


def _unsupported(annotations: Annotations, error: PydanticUserError) -> Misfit:
    for name, parameter in annotations.signature.parameters.items():
        annotation = _annotation_of(parameter, annotations)
        try:
            TypeAdapter(annotation)
        except PydanticUserError as own_error:
            reason = own_error.message.partition(". ")[0]
            cure = "Use plain values, a dataclass or a Pydantic model, or pass an id."
            return Misfit(f"{name}: {shown(annotation)} has no JSON form ({reason}). {cure}")
    return Misfit(error.message)
