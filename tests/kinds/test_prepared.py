import asyncio
import json
from uuid import UUID

import pytest

from pipeline.errors import InvalidArguments, InvalidRequest
from pipeline.kinds.prepared import prepare_untyped
from pipeline.kinds.values import Payload
from pipeline_state.records.options import JSON, MESSAGEPACK
from tests.kinds.declaring import FakeSender, job, send_email


def test_preparing_sends_nothing_and_resending_keeps_the_id():
    sender = FakeSender()
    prepared = job(sender=sender)(send_email).prepare(42)
    assert sender.sent == []
    assert prepared.enqueue() == asyncio.run(prepared.aenqueue()) == prepared.id
    assert sender.sent == [prepared._record] * 2


def test_each_enqueue_gets_a_new_uuid7():
    kind = job()(send_email).using(priority=1)
    ids = {kind.enqueue(1), kind.enqueue(1), asyncio.run(kind.aenqueue(1))}
    assert [UUID(each).version for each in ids] == [7, 7, 7]


def test_a_prepared_job_shares_nothing_that_can_be_edited():
    kind = job(custom={"a": 1})(send_email)
    prepared = kind.prepare(1)
    prepared.payload["user_id"] = prepared.custom["a"] = kind.prepare(1)._record.custom["a"] = 9
    assert (prepared.payload["user_id"], prepared.custom, kind.prepare(1).custom) == (1, {"a": 1}, {"a": 1})


def test_a_copy_with_other_options_keeps_the_id_and_the_kind():
    prepared = job(queue="a")(send_email).prepare(1)
    copy = prepared.using(queue="b")
    assert (copy.id, copy.kind, copy.queue, prepared.queue) == (prepared.id, prepared.kind, "b", "a")


def test_the_json_form_is_what_a_person_would_write():
    assert json.loads(job("mail", queue="q")(send_email).using(id="1").prepare(42).to_json()) == {
        "id": "1",
        "type": "mail",
        "queue": "q",
        "payload": {"user_id": 42, "template": "welcome"},
    }


@pytest.mark.parametrize(
    ("payload", "data", "encoding"),
    [(None, None, None), ({}, b"{}", JSON), ([0], b"[0]", JSON), (Payload(b"\x89", "a/b"), b"\x89", "a/b")],
)
def test_a_producer_needs_no_kind(payload, data, encoding):
    prepared = prepare_untyped(FakeSender(), "work", payload, {}).using(priority=1)
    assert (prepared._record.payload, prepared._record.encoding, prepared.payload) == (
        data,
        encoding,
        payload,
    )


def test_bytes_need_exactly_one_encoding():
    with pytest.raises(InvalidArguments, match="bytes need an encoding"):
        prepare_untyped(FakeSender(), "work", b"\x89", {})
    with pytest.raises(InvalidRequest, match="has its own"):
        prepare_untyped(FakeSender(), "work", Payload(b"", "a/b"), {"encoding": MESSAGEPACK})
