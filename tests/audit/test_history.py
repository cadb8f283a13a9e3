"""`pipeline history`, on one past that every test here shares."""

import re
from datetime import datetime

import pytest

from pipeline_state.records.commands import Failure
from pipeline_state.records.facts import Fact
from pipeline_state.records.options import BackoffPolicy, BatchPolicy
from tests.audit.past import Story, iso, new_archive
from tests.rules.driver import DAY, MINUTE, SECOND

CHARGE = ["enqueued", "failed", "due", "dead", "retried", "completed"]
HOSTILE = "\x1b[2Jgone\nJob forged"


@pytest.fixture(scope="module")
def archive(kafka):
    story, billing = Story(), Story()
    with new_archive(kafka) as archive:
        archive.start = story.now
        backoff = BackoffPolicy("fixed", delay_ms=15 * SECOND)
        options = {"key": "account-7", "custom": {"tenant": 12}, "max_attempts": 2, "backoff": backoff}
        story.enqueue("charge", {"order": {"id": 4711}}, type="charge", **options)
        story.work("charge", "failed", error=Failure("Declined", "no funds", "Traceback\n  in charge"))
        story.advance(15 * SECOND)
        story.work("charge", "failed")
        story.enqueue("other", {"order": {"id": 4712}})
        story.work("other")
        story.advance(3 * DAY)
        story.admin("retry_jobs", filter={"ids": ["charge"]})
        story.work("charge", result=b'"paid"')

        story.advance(DAY)
        story.configure(queues=[{"name": "emails", "history_payloads": False, "max_payload_bytes": 50}])
        story.enqueue("private", {"order": {"id": 4711}}, queue="emails")
        story.enqueue("huge", "x" * 60, queue="emails")
        story.admin("pause_queue", queue="emails")
        story.enqueue("hostile", HOSTILE)
        story.work("hostile", "failed_permanently", error=Failure("Evil", HOSTILE, HOSTILE))
        batch = BatchPolicy(".ids", 10)
        story.enqueue("batch", {"ids": [1]}, batch=batch)
        story.enqueue("joiner", {"ids": [2]}, batch=batch, custom={"tenant": 99})
        archive.write(story)
        archive.append(
            [Fact("schedule_fired", story.now, queue="default", related_id="charge", schedule="daily")]
        )
        archive.append([Fact("teleported", story.now, "batch", "default", "work"), b"\xc3\x01broken"])

        billing.now = archive.start + MINUTE
        billing.enqueue("invoice", {"order": {"id": 4711}}, queue="billing.eu")
        billing.enqueue("other", queue="billing.eu")
        archive.write(billing, shard=0)
        yield archive


def test_a_job_that_is_long_gone_has_its_whole_timeline_with_no_processor(run, archive):
    facts = run("history", "--job", "charge", "--json").lines
    assert [fact["fact"] for fact in facts] == CHARGE
    assert [fact["state"] for fact in facts] == ["ready", "retrying", "ready", "dead", "ready", "completed"]
    assert {(fact["job_id"], fact["queue"], fact["type"]) for fact in facts} == {
        ("charge", "default", "charge")
    }
    assert datetime.fromisoformat(facts[0]["at"]) == datetime.fromisoformat(iso(archive.start))
    assert (facts[0]["payload"], facts[-1]["result"]) == ({"order": {"id": 4711}}, "paid")
    assert (facts[4]["actor"], facts[4]["reason"]) == ("ada", "tidying")


def test_a_timeline_reads_as_a_story(run):
    heading, *lines = run("history", "--job", "charge").out.splitlines()
    assert heading == "Job charge  charge in default  completed"
    assert [re.sub(r"\s+", " ", line[26:]).strip() for line in lines[1:]] == [
        "failed attempt 1 ran 0s on worker-1; Declined: no funds; next attempt in 15s",
        "+15s due",
        "dead attempt 2 ran 0s on worker-2; ValueError: boom; no attempts left; kept for 7d",
        "+3d retried by ada: tidying",
        'completed attempt 1 ran 0s on worker-4; result "paid"',
    ]
    assert '{"order":{"id":4711}}' in lines[0]


def test_verbose_adds_traces(run):
    assert "  in charge" in run("history", "--job", "charge", "--verbose").out


def test_a_payload_search_gives_whole_timelines_across_shards_and_admits_what_it_cannot_see(run):
    found = run("history", "--payload", ".order.id=4711", "--json")
    assert found.column("job_id") == ["charge"] * 6 + ["invoice"]
    assert "could not be tested on 1 job" in found.err


def test_a_time_range_in_a_search_picks_jobs_and_cuts_no_timeline(run, archive):
    days = ("--since", iso(archive.start + 2 * DAY), "--until", iso(archive.start + 3 * DAY + MINUTE))
    assert run("history", "--payload", ".order.id=4711", *days, "--json").column("fact") == CHARGE


@pytest.mark.parametrize(
    "flags",
    [
        ("--key", "account-7"),
        ("--custom", "tenant=12"),
        ("--type", "charge"),
        ("--error", "NO FUNDS"),
        ("--fact", "retried", "--timelines"),
        ("--state", "completed", "--key", "account-7", "--queue", "default"),
    ],
)
def test_every_filter_finds_the_job(run, flags):
    assert run("history", *flags, "--json").column("fact") == CHARGE


def test_a_state_is_the_one_that_a_job_has_now(run):
    assert set(run("history", "--state", "dead", "--json").column("job_id")) == {"hostile"}


def test_names_and_times_cut_a_listing_at_both_ends_inclusive(run, archive):
    retry = iso(archive.start + 15 * SECOND + 3 * DAY)
    assert run("history", "--since", retry, "--until", retry, "--json").column("fact") == CHARGE[4:]
    assert run("history", "--fact", "dead,failed", "--json").column("job_id") == [
        "charge",
        "charge",
        "hostile",
    ]
    assert run("history", "--job", "charge", "--since", retry, "--json").column("fact") == CHARGE[4:]


def test_shards_are_merged_in_order_of_time(run):
    facts = run("history", "--json").lines
    times = [datetime.fromisoformat(fact["at"]) for fact in facts]
    assert times == sorted(times)
    assert re.fullmatch("1+0+1+", "".join(str(fact["shard"]) for fact in facts))


def test_rejections_policy_changes_and_operators_actions_are_listed(run):
    listing = run("history").out
    assert re.search(r"rejected +huge work in emails +PayloadTooLarge: ", listing)
    assert re.search(r"policies_adopted +version 1 on shard 1; .*emails.*max_payload_bytes = 50", listing)
    assert re.search(r"queue_paused +in emails +by ada: tidying", listing)
    assert re.search(r"private work in emails +payload not kept", listing)
    assert re.search(r"schedule_fired +in default +schedule daily; job charge", listing)
    assert "never a job" in run("history", "--job", "huge").out


def test_unknown_and_unreadable_facts_are_shown(run):
    assert run("history", "--json").column("fact")[-2:] == ["teleported", "unreadable"]


def test_an_id_in_two_queues_has_two_timelines_unless_the_queue_is_named(run):
    assert run("history", "--job", "other").out.count("Job other") == 2
    assert run("history", "--job", "other", "--queue", "billing.eu", "--json").column("fact") == ["enqueued"]


@pytest.mark.parametrize(
    "flags", [("--job", "joiner"), ("--custom", "tenant=99"), ("--payload", ".ids[0]=2")]
)
def test_a_contribution_leads_to_the_batch_that_it_joined(run, flags):
    assert run("history", *flags, "--json").column("fact") == ["enqueued", "folded", "teleported"]


def test_users_text_can_neither_move_the_cursor_nor_start_a_line(run):
    for flags in (("--job", "hostile"), ("--job", "hostile", "--verbose"), ("--verbose",)):
        text = run("history", *flags).out
        assert "gone" in text
        assert "\x1b" not in text
        assert "\nJob forged" not in text


def test_an_id_that_history_lacks_is_a_failure(run):
    assert "History has no job 'charg'" in run("history", "--job", "charg", status=1).err


def test_a_misspelt_fact_gets_the_nearest_name(run):
    assert "'dead'" in run("history", "--fact", "daed").err


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (("--since", "yesterday"), "--since"),
        (("--since", "1h", "--until", "2h"), "later than --until"),
        (("--payload", "order=1"), "starts with a dot"),
        (("--state", "ded"), "dead"),
        (("--follow", "--until", "1h"), "never ends"),
    ],
)
def test_wrong_usage_is_explained(run, flags, problem):
    assert problem in run("history", *flags, status=2).err
