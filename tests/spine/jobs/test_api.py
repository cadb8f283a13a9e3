import asyncio
import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from pipeline import BulkEnqueueFailed, JobNotFound, Payload, PayloadTooLarge, current_job
from tests.spine.timeouts import expect_timeout
from tests.spine.wire import PATIENCE_SECONDS, names

MEBIBYTE = 2**20


@dataclass
class Invoice:
    total: Decimal
    due: datetime
    signature: bytes


def test_typed_values_reach_sync_and_async_handlers_and_come_back(app, queue, start_worker):
    @app.job("double", queue=queue)
    def double(invoice: Invoice, times: int = 2) -> Invoice:
        return Invoice(invoice.total * times, invoice.due, invoice.signature)

    @app.job("adouble", queue=queue)
    async def adouble(invoice: Invoice) -> Invoice:
        await asyncio.sleep(0)
        return double(invoice)

    async def with_twins():
        handle = await adouble.aenqueue(invoice)
        [other] = await app.aenqueue_many([double.prepare(invoice)])
        assert not (await handle.aaccepted()).duplicate
        results = [await handle.aresult(PATIENCE_SECONDS), await other.aresult(PATIENCE_SECONDS)]
        return results, (await handle.astatus()).state, await handle.acancel()

    start_worker()
    invoice = Invoice(Decimal("0.10"), datetime(2030, 1, 2, tzinfo=UTC), b"\x00\xff")
    doubled = Invoice(Decimal("0.20"), invoice.due, invoice.signature)
    assert double.enqueue(invoice).result(PATIENCE_SECONDS) == doubled
    assert asyncio.run(with_twins()) == ([doubled, doubled], "completed", False)


def test_a_handler_knows_its_job_and_is_the_parent_of_those_it_enqueues(app, queue, start_worker):
    @app.job("parent", queue=queue, priority="low")
    def parent(number: int) -> list:
        job, child = current_job(), app.enqueue("child", queue=queue, delay="1h")
        return [number, job.id, job.type, job.queue, job.priority, job.attempts, job.custom["shop"], child.id]

    start_worker()
    handle = app.enqueue("parent", {"number": 7, "unknown": 1}, queue=queue, priority=5, custom={"shop": 1.5})
    *seen, child_id = handle.result(PATIENCE_SECONDS)
    assert seen == [7, handle.id, "parent", queue, 5, 0, 1.5]
    assert app.handle(queue, child_id).status().parent_id == handle.id


def test_resending_an_id_gives_one_job_while_it_waits_and_after_it_is_gone(app, queue, start_worker, wire):
    runs = []

    @app.job("count", queue=queue)
    def count() -> int:
        runs.append(current_job().id)
        return len(runs)

    job = count.prepare()
    first, second = job.enqueue(), job.enqueue()
    assert (first.accepted().duplicate, second.accepted().duplicate) == (False, True)
    start_worker()
    assert first.result(PATIENCE_SECONDS) == 1

    # Completed jobs are not kept, so from here on only the receipt answers.
    assert app.admin.count(queue=queue) == 0
    third = job.enqueue()
    assert (third.accepted().duplicate, third.accepted().id) == (True, job.id)
    assert app.handle(queue, job.id).result(PATIENCE_SECONDS) == 1
    assert count.enqueue().result(PATIENCE_SECONDS) == 2
    assert names(wire.story(first, ending="completed")).count("enqueued") == 1
    with pytest.raises(JobNotFound, match="pipeline history"):
        app.handle(queue, "never-sent").status()


def test_a_payload_of_one_mebibyte_runs_and_one_more_byte_is_refused(app, queue, start_worker):
    @app.job("measure", queue=queue)
    def measure(payload: Payload) -> int:
        return len(payload.data)

    start_worker()
    assert measure.enqueue(Payload(bytes(MEBIBYTE), "image/png")).result(PATIENCE_SECONDS) == MEBIBYTE
    with pytest.raises(PayloadTooLarge) as refused:
        measure.enqueue(Payload(bytes(MEBIBYTE + 1), "image/png"))
    assert (refused.value.limit, refused.value.actual) == (MEBIBYTE, MEBIBYTE + 1)


def test_a_bulk_keeps_its_good_jobs_and_names_the_refused_unless_it_is_atomic(app, queue):
    def bulk():
        payloads = [1, "x" * MEBIBYTE, 3]
        return [app.prepare("any", payload, queue=queue) for payload in payloads]

    first, too_large, last = jobs = bulk()
    with pytest.raises(BulkEnqueueFailed, match="2 jobs are stored") as failed:
        app.enqueue_many(jobs)
    assert [handle.accepted().id for handle in failed.value.stored] == [first.id, last.id]
    assert [(job, type(error)) for job, error in failed.value.rejected] == [(too_large, PayloadTooLarge)]
    assert not failed.value.doubtful

    with pytest.raises(BulkEnqueueFailed, match="atomic") as failed:
        app.enqueue_many(bulk(), atomic=True)
    assert not failed.value.stored
    app.enqueue("any", queue=queue).accepted()
    assert app.admin.count(queue=queue) == 3


def test_a_slow_iterators_jobs_run_before_it_ends(app, queue, start_worker):
    ran = threading.Event()

    @app.job("ping", queue=queue)
    def ping() -> None:
        ran.set()

    def trickle():
        for _ in range(400):  # fewer than fill a record
            if ran.wait(0.1):
                return
            yield ping.prepare()

    start_worker()
    assert 0 < len(app.enqueue_many(trickle())) < 400


def test_waiting_for_a_job_that_no_worker_serves_names_the_cure(app, queue):
    handle = app.enqueue("any", queue=queue)
    handle.accepted()
    expect_timeout(handle, f"no worker serves its queue '{queue}'.*`pipeline worker APP`")
