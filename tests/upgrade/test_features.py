"""What today's code stores beyond the release's fields keeps the released processor out, and nobody else."""

import json
import subprocess
import sys

import pytest

from pipeline import Snooze, current_job
from pipeline.errors import Unavailable
from tests.support import wait_until
from tests.support.running import running_processor, running_worker

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

STORED = [
    *("Job", "Receipt", "JobError", "Options", "Rejection", "Counters", "Queue", "Claim", "Line"),
    *("Token", "Grant", "Account", "Cohort", "Schedule", "Timing"),
]
# Each is set only after `Features.use`, as the tests in tests/rules/ show.
FENCED = {
    *("Job.progress", "Account.paused_until", "Schedule.entry", "Queue.suspended", "Job.waiting_for"),
    *("Job.after_children", "Job.journal", "Job.parent", "Job.member", "Job.last_watcher", "Token.after"),
}
# No rule reads these, so a processor may strip them.
MAY_BE_LOST = {
    f"{record}.{field}"
    for record in ("Queue", "Schedule")
    for field in ("paused_at", "paused_by", "pause_reason")
}
LIST_FIELDS = """
import importlib, pkgutil, sys
from pipeline_state import records

found = {}
for module in pkgutil.iter_modules(records.__path__, "pipeline_state.records."):
    found |= vars(importlib.import_module(module.name))
for name in sys.argv[1:]:
    for field in found[name].__struct_fields__:
        print(f"{name}.{field}")
"""
RELEASED_TASKS = """
from pipeline import App

app = App()
app.job("echo", queue="emails")(lambda text: text)
"""


def test_every_stored_field_that_the_release_lacks_has_a_feature(released):
    def fields(env):
        command = [sys.executable, "-P", "-c", LIST_FIELDS, *STORED]
        return set(subprocess.check_output(command, env=env, text=True).split())

    assert fields(None) - fields(released) - MAY_BE_LOST == FENCED


def test_only_the_released_processor_is_kept_out_and_only_from_the_shard_that_needs_it(
    released, settings, app, spawn, cli, tmp_path
):
    @app.job("crawl")
    def crawl():
        current_job().progress(3, 10, "parsing")
        raise Snooze("1h")

    (tmp_path / "tasks.py").write_text(RELEASED_TASKS)
    with running_processor(settings), running_worker(app):
        snoozed = crawl.enqueue()
        next(job for job in snoozed.watch(60) if job.state == "scheduled")
        replaced = app.enqueue("index", 1, delay="1h", unique_key="u")
        line = {"type": "index", "payload": 2, "unique_key": "u", "on_duplicate": "replace"}
        cli("enqueue", "--file", "-", input=json.dumps(line))
        assert app.admin.job(replaced.id).payload == 2
        assert "3 of 10: parsing" in cli("jobs", "show", snoozed.id).stdout
        assert "without payload" not in cli("verify").stdout

        # `default` and `emails` share a shard.
        spawn("worker", "tasks:app", env=released)
        echoed = cli("enqueue", "echo", '{"text": "hello"}', "--queue=emails", "--wait", env=released)
        assert json.loads(echoed.stdout) == "hello"
        assert "rescheduled" in cli("history", "--job", replaced.id, env=released).stdout
        assert "agree" in cli("verify", env=released).stdout

    old = spawn("processor", env=released)
    wait_until(
        lambda: "Shard 0 is open" in old.output and old.output.count("Shard 1 closed") > 1,
        "it has tried both shards",
        timeout_seconds=90,
    )
    assert "Shard 1 is open" not in old.output
    assert "Expected `array` of at least length 7" in old.output
    old.terminate()
    old.wait(60)
    with running_processor(settings):
        assert snoozed.status(60).progress_message == "parsing"


def test_a_released_processor_loses_no_put_in_silence_and_is_kept_from_run_time_schedules(
    released, settings, app, spawn, cli, tmp_path
):
    old = spawn("processor", env=released)
    wait_until(lambda: old.output.count(" is open") == 2, "it has both shards", timeout_seconds=90)
    app._configure(enqueue_timeout="5s")
    with pytest.raises(
        Unavailable, match=r"put of schedule 'digest' may yet take effect.*upgrade the processors"
    ):
        app.schedules.put("digest", app.prepare("echo"), every="1d")
    wait_until(app.admin.rejected, "it has rejected the put")
    assert list(app.admin.schedules()) == []
    old.terminate()
    old.wait(60)

    app._configure(enqueue_timeout="60s")
    with running_processor(settings):
        # This name is on shard 0, and the queue on shard 1.
        app.schedules.put("billing.eu", app.prepare("echo"), every="1d")
        assert json.loads(cli("schedules", "--json", env=released).stdout) == []
        assert "schedule_set" in cli("history", env=released).stdout
        assert "agree" in cli("verify", env=released).stdout

    old = spawn("processor", env=released)
    wait_until(
        lambda: all(f"Shard {shard} closed" in old.output for shard in (0, 1)),
        "it has tried both shards",
        timeout_seconds=90,
    )
    assert " is open" not in old.output
