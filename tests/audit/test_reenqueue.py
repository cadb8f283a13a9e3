"""`pipeline replay --enqueue`."""

import pytest

from pipeline.audit import History
from pipeline.blobs import BlobStore
from pipeline_state.records.options import JSON
from tests.audit.past import command_runner
from tests.rules.driver import HOUR, MINUTE


def enqueued(settings):
    with History.open(settings) as history:
        return [entry.fact for entry in history.facts(names=["enqueued"])]


def test_copies_reach_another_namespace_in_order_with_a_link_and_a_dry_run_sends_none(
    archive, story, run, settings, processor, app
):
    options = {"key": "account-7", "priority": 5, "max_attempts": 3, "custom": {"tenant": 12}}
    story.enqueue("first", {"n": 1}, idempotency_key="once", expires_in_ms=HOUR, delay_ms=MINUTE, **options)
    story.enqueue("second", {"n": 2}, **options)
    story.enqueue("unrelated", delay_ms=HOUR)
    story.work("second")
    story.advance(MINUTE)
    story.work("first")
    archive.write(story)
    command = ("replay", "--enqueue", "--key", "account-7", "--to", settings.namespace)

    assert "2 jobs would be enqueued again" in run(*command, "--dry-run").out
    copies = run(*command, "--actor", "ada", "--reason", "a bad release", "--json").lines
    assert [copy["original_id"] for copy in copies] == ["first", "second"]
    app.handle("default", copies[-1]["id"]).accepted(30)
    first, second = enqueued(settings)
    assert [first.job_id, second.job_id] == [copy["id"] for copy in copies]
    assert (first.payload, first.key, first.priority, first.state) == (b'{"n":1}', "account-7", 5, "ready")
    assert (first.options.parent_id, first.options.max_attempts) == ("first", 3)
    assert (first.options.idempotency_key, first.options.expires_at) == (None, None)
    assert first.custom == {
        "tenant": 12,
        "replay_of": "first",
        "replay_from": archive.settings.namespace,
        "replay_by": "ada",
        "replay_reason": "a bad release",
    }


def test_a_finished_job_runs_again_in_its_own_namespace(app, start_worker, settings, capsys):
    @app.job("double")
    def double(number: int) -> int:
        return 2 * number

    start_worker()
    original = double.using(idempotency_key="once").enqueue(21)
    original.result(60)
    [copy] = command_runner(settings, capsys)("replay", "--enqueue", "--job", original.id, "--json").lines
    assert copy["id"] != original.id
    assert app.handle("default", copy["id"]).result(60) == 42


def test_jobs_that_cannot_be_copied_faithfully_are_skipped_with_the_reason(
    archive, story, run, settings, processor, app, tmp_path, monkeypatch
):
    monkeypatch.setenv("PIPELINE_BLOB_STORE", str(tmp_path / "blobs"))
    blobs = BlobStore(str(tmp_path / "blobs"))
    kept, collected = blobs.put(b'"kept"'), blobs.put(b'"collected"')
    blobs.delete(collected.name)
    story.enqueue("partial", {"n": 1})
    archive.write(story)
    archive.age_out()
    story.work("partial")
    story.configure(queues=[{"name": "emails", "history_payloads": False}])
    story.enqueue("private", {"n": 1}, queue="emails")
    story.enqueue("collected", blob=collected, encoding=JSON)
    story.enqueue("crowded", custom={f"field-{number}": number for number in range(64)})
    story.enqueue("kept", blob=kept, encoding=JSON)
    archive.write(story)

    for rehearsal in (["--dry-run"], []):
        command = ("replay", "--enqueue", "--all", "--to", settings.namespace, "--json", *rehearsal)
        copies = {copy["original_id"]: copy for copy in run(*command, status=1).lines}
        assert "lost some of its facts" in copies["partial"]["problem"]
        assert "history_payloads" in copies["private"]["problem"]
        assert "does not exist" in copies["collected"]["problem"]
        assert "max_custom_entries" in copies["crowded"]["problem"]
    app.handle("default", copies["kept"]["id"]).accepted(30)
    assert [fact.payload for fact in enqueued(settings)] == [b'"kept"']


@pytest.mark.parametrize(
    ("flags", "cure"), [(["--enqueue"], "pass --all"), (["--dry-run"], "go with --enqueue")]
)
def test_nothing_is_enqueued_by_accident(settings, capsys, flags, cure):
    assert cure in command_runner(settings, capsys)("replay", *flags, status=2).err
