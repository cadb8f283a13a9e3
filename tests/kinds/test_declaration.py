import asyncio
import inspect
from dataclasses import dataclass
from functools import partial, wraps

import pytest

from pipeline.errors import InvalidArguments, InvalidOption
from pipeline.kinds.values import Batch, FromPayload, Payload
from tests.kinds.declaring import job, received, send_email, taking


def test_a_kind_is_still_its_function():
    kind = job("mail", aliases=["old", "old"], retry_on=OSError)(send_email)
    assert kind(42) == "welcome to 42"
    assert (kind.type, kind.aliases, kind.retry_on, kind._is_async) == ("mail", ("old",), (OSError,), False)
    assert (kind.__name__, inspect.signature(kind)) == ("send_email", inspect.signature(send_email))


def test_retrying_on_nothing_differs_from_not_saying():
    assert (job(retry_on=())(send_email).retry_on, job()(send_email).retry_on) == ((), None)


def test_async_functions_partials_objects_and_wrapped_functions_are_handlers():
    async def add(left: int, right: int):
        return left + right

    class Doubler:
        async def __call__(self, right: int):
            return right * 2

    @wraps(add)
    async def logged(*args, **kwargs):
        return await add(*args, **kwargs)

    for handler, args in ((add, (2, 2)), (partial(add, 2), (2,)), (Doubler(), (2,)), (logged, (2, 2))):
        kind = job()(handler)
        assert kind._is_async
        assert asyncio.run(kind(**received(kind.prepare(*args)))) == 4


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: job(send_email), r'Write @app.job\("send_email"\)'),
        (lambda: job(""), "type: expected a string that is not empty"),
        (lambda: job(aliases="old"), "a list of type names"),
        (lambda: job("mail", aliases=["mail"])(send_email), "other than the kind's own"),
        (lambda: job(retry_on=(OSError(),)), "exception classes"),
        (lambda: job(key=FromPayload(only=[".userid"]))(send_email), r"Did you mean '\.user_id'"),
        (lambda: job()(send_email).using(batch=Batch(".ids", 1)), "starts at a parameter"),
    ],
)
def test_a_bad_declaration_fails_at_import(declare, message):
    with pytest.raises(InvalidOption, match=message):
        declare()


def test_a_handler_that_could_never_run_is_refused():
    def generator():
        yield

    def mixed(image: Payload, width: int): ...

    for handler, message in (
        (lambda *ids: 0, r"\*ids"),
        (generator, "generator"),
        (mixed, "only"),
        (int, "int"),
    ):
        with pytest.raises(InvalidArguments, match=message):
            job()(handler)
    for annotation, message in ((asyncio.Lock, "value: .* has no JSON form"), (bytes | str, "told apart")):
        with pytest.raises(InvalidArguments, match=message):
            taking(annotation)


def test_string_annotations_may_name_local_and_later_classes(monkeypatch):
    @dataclass
    class Local:
        number: int

    @job()
    def handler(local: "Local", later: "Later"): ...  # noqa: F821

    with pytest.raises(InvalidArguments, match="'Later', which is not defined"):
        handler.prepare(Local(1), b"x")
    monkeypatch.setitem(globals(), "Later", bytes)
    assert received(handler.prepare(Local(1), b"x")) == {"local": Local(1), "later": b"x"}


def test_a_kind_has_one_rollback_handler_with_the_same_parameters():
    kind = job()(send_email)
    with pytest.raises(InvalidArguments, match="must take the same: template, user_id"):
        kind.rollback(lambda user_id: None)
    assert kind.rollback(send_email) is kind._rollback_handler is send_email
    with pytest.raises(InvalidOption, match="one rollback handler"):
        kind.rollback(send_email)
