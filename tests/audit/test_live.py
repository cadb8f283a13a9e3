"""With a processor and workers at work."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from pipeline import Backoff, Fail, FromPayload, Retention, current_job
from pipeline.audit import History
from tests.audit.past import command_runner
from tests.support import wait_until


@pytest.fixture
def run(settings, processor, capsys):
    return command_runner(settings, capsys)


def test_verify_finds_nothing_while_jobs_run_fail_and_die(app, start_worker, settings):
    options = {"backoff": Backoff.fixed("10ms"), "retention": Retention("50ms", "200ms"), "max_attempts": 2}

    @app.job("shaky", key=FromPayload(only=[".account"]), **options)
    def shaky(number: int, account: int) -> int:
        if number % 5 == 0 or (number % 2 and not current_job().attempts):
            raise ValueError(number)
        return number

    def keep_enqueueing():
        for number in count():
            queue = ("default", "billing.eu")[number % 2]
            shaky.using(queue=queue).enqueue(number, number % 7).accepted(30)
            if stop.is_set():
                return

    start_worker(queues=("default", "billing.eu"))
    shaky.enqueue(2, 0).result(60)
    stop, facts = threading.Event(), set()
    with ThreadPoolExecutor(1) as thread, History.open(settings) as history:
        enqueueing = thread.submit(keep_enqueueing)
        try:
            while len(facts) < 4 and not enqueueing.done():
                verification = history.verify()
                assert list(verification) == []
                facts.add(verification.totals.facts)
        finally:
            stop.set()
        enqueueing.result()
    assert verification.totals.jobs > 0


def test_a_job_has_its_timeline_as_soon_as_its_result_is_known(app, start_worker, run):
    @app.job("refuse")
    def refuse() -> None:
        raise Fail("no such order")

    @app.job("double")
    def double(number: int) -> int:
        return 2 * number

    start_worker()
    refused, doubled = refuse.enqueue(), double.enqueue(21)
    assert doubled.result(60) == 42
    assert run("history", "--job", doubled.id, "--json").lines[-1]["result"] == 42
    wait_until(lambda: refused.status().state == "dead", "the job is dead")
    app.admin.using(actor="ada").delete(id=refused.id, reason="a test order")
    assert "by ada: a test order" in run("history", "--job", refused.id).out


def test_follow_prints_the_past_and_then_each_matching_fact_as_it_happens(app, processor, spawn):
    app.enqueue("ship", {"order": 1}, id="before").accepted(30)
    following = spawn("history", "--follow", "--payload", ".order=1").wait_for("before")
    app.enqueue("ship", {"order": 2}, id="unrelated").accepted(30)
    app.enqueue("ship", {"order": 1}, id="after", queue="billing.eu").accepted(30)
    assert app.handle("default", "before").cancel(30)
    following.wait_for("after").wait_for("cancelled")
    following.terminate()
    following.wait(30)
    assert sorted(line.split()[2] for line in following.output.splitlines()) == [
        "cancelled",
        *["enqueued"] * 2,
    ]


def test_a_change_of_policies_records_who_why_and_what(app, run, tmp_path):
    file = tmp_path / "pipeline.toml"
    file.write_text("[limits]\nmax_queue_depth = 5\n")
    run("config", "apply", file, "--actor", "ada", "--reason", "a flood")
    listing = wait_until(lambda: run("history", "--fact", "policies_adopted").out, "a shard has adopted it")
    assert "by ada: a flood; ~ limits.max_queue_depth: unset -> 5" in listing
    assert "agree" in run("verify").out
