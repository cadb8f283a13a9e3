from hashlib import sha256

import pytest

from pipeline.errors import InvalidRequest
from pipeline.kinds.prepared import prepare_untyped
from pipeline.kinds.values import Batch, FromPayload, Payload
from pipeline_state.records.options import MESSAGEPACK
from pipeline_state.rules.validity import request_problem
from tests.kinds.declaring import FakeSender, job, send_email, taking

USER = FromPayload(only=[".user_id"])


def test_unique_and_idempotency_keys_include_the_type_and_an_ordering_key_does_not():
    record = (
        job("mail", key=USER, unique_key=USER, idempotency_key=FromPayload())(send_email).prepare(42)._record
    )
    assert record.key == "42"
    assert record.unique_key == sha256(b'["mail",[[["user_id"],42]]]').hexdigest()
    assert record.idempotency_key == sha256(b'["mail",{"template":"welcome","user_id":42}]').hexdigest()


def test_an_excluded_path_does_not_count():
    kind = job(unique_key=FromPayload(exclude=[".template"]))(send_email)
    first, same, other = (kind.prepare(*args)._record.unique_key for args in ((1, "a"), (1, "b"), (2, "a")))
    assert first == same != other


def test_a_key_is_the_same_in_either_encoding_and_without_a_kind():
    options = {"unique_key": FromPayload()}
    jobs = [
        taking(bytes, **options).prepare(b"\xfb\xff"),
        taking(bytes, encoding=MESSAGEPACK, **options).prepare(b"\xfb\xff"),
        taking(bytes).prepare(b"\xfb\xff").using(**options),
        prepare_untyped(FakeSender(), "work", {"value": "+/8="}, options),
    ]
    assert {each._record.unique_key for each in jobs} == {sha256(b'["work",{"value":"+/8="}]').hexdigest()}


def test_a_function_of_the_payload_gives_a_key():
    kind = job(key=lambda payload: payload["user_id"])(send_email)
    assert kind.prepare(7)._record.key == "7"
    assert kind.using(key="fixed").prepare(7)._record.key == "fixed"
    batched = kind.using(batch=Batch(".template", 5, key=lambda payload: payload["template"]))
    assert batched.prepare(7)._record.batch.key == "welcome"
    with pytest.raises(InvalidRequest, match="what the function for key returns"):
        kind.using(key=lambda payload: payload).prepare(7)


@pytest.mark.parametrize("no_key", [None, lambda payload: None])
def test_a_job_that_opts_out_of_its_kinds_keys_is_still_valid(no_key):
    kind = job(key=USER, hold_key=True, unique_key=USER, unique_while="active")(send_email)
    record = kind.using(key=no_key, unique_key=no_key).prepare(1)._record
    assert (record.key, record.hold_key, record.unique_key, record.unique_while) == (None,) * 4
    assert request_problem(record) is None


def test_an_opaque_payload_gives_a_key_only_as_a_whole():
    kind = taking(Payload, unique_key=FromPayload())
    first, same, other = (
        kind.prepare(Payload(data, "a/b"))._record.unique_key for data in (b"1", b"1", b"2")
    )
    assert first == same != other
    with pytest.raises(InvalidRequest, match="JSON or MessagePack"):
        kind.using(key=USER).prepare(Payload(b"1", "a/b"))
