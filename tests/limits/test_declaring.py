"""Budgets and schedules as users write them, in code and in a policy file."""

import re
from datetime import UTC, datetime

import msgspec
import pytest

from pipeline import App, Budget, FromPayload, InvalidOption, Payload, PipelineError
from pipeline.kinds.schedules import with_app_schedules
from pipeline.policies import load_policy_file, merged, to_toml
from pipeline_state.records.policies import Policies
from tests.kinds.declaring import job, send_email

SCHEDULE = '[[schedules]]\nname = "s"\n'
HOURLY = SCHEDULE + 'every = "1h"\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "pipeline.toml").write_text(text)
        return load_policy_file(tmp_path / "pipeline.toml")

    return load


def budget(settings):
    return f'[[queues]]\nname = "default"\nbudgets = [{{ name = "b", {settings} }}]\n'


@pytest.mark.parametrize("per", ["42", FromPayload(only=[".user_id"]), lambda payload: payload["user_id"]])
def test_per_is_given_like_a_key_and_types_share_its_values(per):
    for name in ("one", "other"):
        kind = job(name, budgets=[Budget("b", per=per)])(send_email)
        assert kind.using(priority="low").prepare(42)._record.budgets[0].per == "42"
        assert kind.using(budgets=[Budget("b")]).prepare(42)._record.budgets[0].per is None
        assert kind.using(budgets=None).prepare(42)._record.budgets is None


@pytest.mark.parametrize(
    ("budgets", "words"),
    [
        (lambda: Budget("b"), "a list such as"),
        (lambda: ["b"], "a list such as"),
        (lambda: [Budget("b", cost=0)], "Budget(cost)"),
        (lambda: [Budget("b"), Budget("b")], "'b' is named twice"),
        (lambda: [Budget("b", per=FromPayload(only=[".user"]))], "'.user_id'"),
    ],
)
def test_a_bad_budget_fails_when_the_kind_is_declared(budgets, words):
    with pytest.raises(PipelineError, match=re.escape(words)):
        job(budgets=budgets())(send_email)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "give cron or every"),
        ({"cron": "* * * * *", "every": "1m"}, "exclude each other"),
        ({"cron": "* * *"}, "wrong number of fields"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 * * 1#2/2"}, "is not valid"),
        ({"cron": "0 0 30 2 *"}, "can never fire"),
        ({"cron": "0 0 */31 2 MON#5"}, "can never fire"),
        ({"cron": "@daily", "zone": "europe/pariss"}, "did you mean 'Europe/Paris'"),
        ({"cron": "@daily", "zone": "Europe"}, "not an IANA time zone"),
        ({"cron": "@daily", "zone": "../Paris"}, "not an IANA time zone"),
        ({"every": "10ms"}, "from 1 second"),
        ({"every": 60}, "every"),
    ],
)
def test_a_bad_schedule_fails_by_name_when_it_is_declared(options, words):
    app = App()
    with pytest.raises(InvalidOption, match=f"schedule 'digest'.*{re.escape(words)}"):
        app.schedule("digest", app.prepare("work"), **options)


def test_a_schedule_needs_a_name_of_its_own_and_a_prepared_job_with_no_fixed_time():
    app = App()
    app.schedule("s", app.prepare("work"), every="1h")
    for name, given, words in [
        ("s", app.prepare("work"), "Two schedules"),
        ("t", "work", "a prepared job"),
        ("t", app.prepare("work", at=datetime.now(UTC)), "fixed instant"),
    ]:
        with pytest.raises(InvalidOption, match=words):
            app.schedule(name, given, every="1h")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (budget("limit = 0"), "budgets['b'].limit"),
        (budget("limit = 1, burst = 2"), "budgets['b']: burst belongs to a rate"),
        (budget('limit = 1, named = true, types = ["a"]'), "exclude each other"),
        (budget("limit = 1, types = []"), "cover nothing"),
        (SCHEDULE + 'cron = "x"\njob = { type = "a" }', "schedules['s']: cron 'x'"),
        (HOURLY + 'job = { type = "a", id = "1" }', "unknown key 'id'"),
        (HOURLY + 'job = { type = "a", payload = { x = nan } }', "finite"),
        (HOURLY + 'job = { type = "a", budgets = [{ name = "b" }] }', "has no budget 'b'"),
        (
            budget("limit = 1") + HOURLY + 'job = { type = "a", budgets = [{ name = "b", cost = 2 }] }',
            "never be paid",
        ),
        ("[server]\nstrict_queues = true\n" + HOURLY + 'job = { type = "a" }', "is not declared"),
    ],
)
def test_a_bad_entry_in_a_file_is_refused_by_name(load, text, words):
    with pytest.raises(InvalidOption, match=re.escape(words)):
        merged(Policies(), load(text), prune=False)


@pytest.mark.parametrize(
    "payload", [None, {"a": [1, 2.5, ""]}, {"a": None}, 2**70, Payload(b"\xff", "image/png")]
)
def test_schedules_survive_publishing_and_showing_so_that_applying_again_changes_nothing(load, payload):
    app = App()
    prepared = app.prepare("work", payload, priority="low", custom={"n": 1}, budgets=[Budget("b", "x")])
    app.schedule("coded", prepared, cron="0 9 * * mon", zone="Europe/Paris")
    text = (
        budget('limit = 5, period = "1s"') + HOURLY + 'job = { type = "a", payload = { day = 2030-01-02 } }'
    )
    file = with_app_schedules(load(text), app._catalog.schedules)
    published = msgspec.json.decode(msgspec.json.encode(merged(Policies(), file, prune=False)), type=Policies)
    assert merged(published, file, prune=True) == published == load(to_toml(published)).policies
    assert published.schedules[1].job.as_enqueue() == msgspec.structs.replace(prepared._record, id=None)
