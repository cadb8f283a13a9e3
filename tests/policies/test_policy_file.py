from tempfile import NamedTemporaryFile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.errors import InvalidOption
from pipeline.policies import load_policy_file, to_toml
from pipeline_state.records.options import BackoffPolicy, RetentionPolicy
from pipeline_state.records.policies import Limits, NotifyEntry, Policies, QueueEntry, Server

TEXT = """\
[server]
strict_queues = true

[limits]  # for every queue
max_payload_bytes = 2048

[[queues]]
name = "default"

[[queues]]
name = "Courrièl"
default_priority = 16384
allowed_job_types = ["send_email"]
allowed_encodings = []
backoff = { kind = "exponential", base_ms = 2000, cap_ms = 300000 }
retention = { dead_ms = 86400000 }

[[notify]]
name = "on-call"
url_env = "SLACK_URL"
"""
POLICIES = Policies(
    server=Server(strict_queues=True),
    limits=Limits(max_payload_bytes=2048),
    queues=[
        QueueEntry(name="default"),
        QueueEntry(
            name="Courrièl",
            default_priority=16384,
            allowed_job_types=["send_email"],
            allowed_encodings=[],
            backoff=BackoffPolicy("exponential", base_ms=2000, cap_ms=300_000),
            retention=RetentionPolicy(dead_ms=86_400_000),
        ),
    ],
    notify=[NotifyEntry("on-call", "SLACK_URL")],
)
QUEUE = '[[queues]]\nname = "a"\n'

SPELLINGS = {
    "clean": TEXT,
    "byte order mark": "\ufeff" + TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "blank lines": "\n \n" + TEXT.replace("\n", " \n\n"),
    "no last newline": TEXT.rstrip(),
    "capitals": TEXT.replace("[server]", "[Server]").replace("name", "NAME").replace("expon", "Expon"),
    "units": TEXT.replace("dead_ms = 86400000", 'dead = "1d"').replace("base_ms = 2000", 'base = "2s"'),
    "named priority": TEXT.replace("16384", '"high"'),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_reads_the_same_however_it_is_written(load, spelling):
    file = load(SPELLINGS[spelling])
    assert (file.policies, file.tables) == (POLICIES, {"server", "limits"})


def test_an_empty_file_says_nothing(load):
    file = load("# to come\n")
    assert (file.policies, file.tables) == (Policies(), set())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[sever]", "unknown key 'sever' at the top of the file. Did you mean 'server'?"),
        ("version = 3", "unknown key 'version'"),
        ("strict_queues = true", "It belongs under [server]."),
        ("[limits]\nallowed_job_types = []", "It belongs under [[queues]]."),
        (QUEUE + "max_queues = 1", "It belongs under [limits]."),
        (
            QUEUE + "max_payload_byte = 1",
            "'max_payload_byte' in queues['a']. Did you mean 'max_payload_bytes'?",
        ),
        (QUEUE + "retries = 1", "Did you mean 'default_max_attempts'?"),
        (
            QUEUE + "retention = { zzz = 1 }",
            "in queues['a'].retention. The keys there are completed_ms, dead_ms",
        ),
        ('[server]\nstrict_queues = "true"', "server.strict_queues: expected true or false"),
        (QUEUE + "partitions = 0", "queues['a'].partitions: expected a whole number from 1 to 1024"),
        (QUEUE + "partitions = true", "but received True"),
        (QUEUE + "partitions = 2.0", "but received 2.0"),
        (QUEUE + "default_priority = 65536", "queues['a'].default_priority: expected"),
        (QUEUE + 'allowed_job_types = "a"', "queues['a'].allowed_job_types: expected a list"),
        (QUEUE + "allowed_job_types = [1]", "allowed_job_types[0]: expected a string, but received a number"),
        (QUEUE + 'allowed_encodings = [""]', "allowed_encodings[0]: expected a string that is not empty"),
        (QUEUE + "dedup_window = 60", "A bare number has no unit"),
        (QUEUE + 'dedup_window_ms = "1h"', "drop `_ms` from the key"),
        (QUEUE + 'dedup_window_ms = 1\ndedup_window = "1h"', "dedup_window_ms is set twice"),
        (QUEUE + "retention = { dead_ms = -1 }", "queues['a'].retention.dead_ms: expected"),
        (QUEUE + 'backoff = "fixed"', "queues['a'].backoff: expected a table, but received a string"),
        (QUEUE + "backoff = { delay_ms = 1 }", "queues['a'].backoff.kind is missing"),
        (QUEUE + 'backoff = { kind = "exponental" }', "Did you mean 'exponential'?"),
        (QUEUE + 'backoff = { kind = "fixed" }', "queues['a'].backoff: fixed backoff needs delay_ms"),
        (QUEUE + 'backoff = { kind = "polynomial", exponent = "4" }', "exponent: expected a number"),
        (
            '[limits.backoff]\nkind = "polynomial"\nexponent = 2',
            "limits.backoff: polynomial backoff takes all",
        ),
        (QUEUE + QUEUE, "queues['a'] is declared twice"),
        (QUEUE + "[[queues]]", "queues[entry 2].name is missing"),
        ('[[queues]]\nname = ""', "queues[entry 1].name: expected a string that is not empty"),
        ('[[queues]]\nname = "a\\u001b"', "no control characters"),
        ('[queues]\nname = "a"', "Start each entry with [[queues]]"),
        ('queues = ["a"]', "queues[entry 1]: expected a table"),
        ("[limits]\nmax_payload_bytes = 16777217", "limits.max_payload_bytes: expected at most 16777216"),
        ("[limits]\n" + QUEUE + "max_payload_bytes = 16777217", "queues['a'].max_payload_bytes: expected"),
        ('[limits]\nmax_queue_name_bytes = 1\n[[queues]]\nname = "é"', "at most 1 bytes"),
        ("[limits]\nmax_job_type_bytes = 1\n" + QUEUE + 'allowed_job_types = ["ab"]', "max_job_type_bytes"),
        ("[server]\nstrict_queues = yes", "not valid TOML: Invalid value (at line 2"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param(TEXT.encode("utf-16"), "Save it as UTF-8", id="UTF-16"),
        pytest.param("#" * 1_048_577, "may have 1,048,576 bytes", id="huge"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_its_key_and_the_cure(load, content, message):
    with pytest.raises(InvalidOption, match=r"pipeline\.toml: ") as caught:
        load(content)
    assert message in str(caught.value)


def test_a_missing_file_is_an_error(tmp_path):
    with pytest.raises(InvalidOption, match=r"absent\.toml: cannot read it \(No such file"):
        load_policy_file(tmp_path / "absent.toml")


@pytest.mark.parametrize("line", ['url_env = "https://hunter2"', 'url = "hunter2"', 'url_env = ["hunter2"]'])
def test_a_secret_in_the_file_is_refused_and_not_shown(load, line):
    with pytest.raises(InvalidOption, match="url_env") as caught:
        load(f'[[notify]]\nname = "a"\n{line}')
    assert "hunter2" not in str(caught.value)


def test_shown_policies_look_like_a_file_written_by_hand(load):
    text = to_toml(POLICIES)
    assert '[[queues]]\nname = "Courrièl"\n' in text
    assert 'backoff = { kind = "exponential", base_ms = 2000, cap_ms = 300000 }\n' in text
    assert load(text).policies == POLICIES


NAMES = st.text(
    st.characters(exclude_categories=["Cc", "Cs"]) | st.sampled_from("\"'\\#]"), min_size=1, max_size=9
)
QUEUES = st.builds(
    QueueEntry,
    name=NAMES,
    allowed_job_types=st.none() | st.lists(NAMES, max_size=2),
    history_payloads=st.none() | st.booleans(),
    retention=st.none() | st.builds(RetentionPolicy, st.none() | st.integers(0, 10**9)),
    backoff=st.none()
    | st.builds(BackoffPolicy, st.just("polynomial"), st.just(0), st.floats(0, 9), st.just(1)),
)


@given(st.lists(QUEUES, max_size=3, unique_by=lambda queue: queue.name))
def test_shown_policies_read_back_the_same(queues):
    with NamedTemporaryFile() as file:
        file.write(to_toml(Policies(version=7, queues=queues)).encode())
        file.flush()
        assert load_policy_file(file.name).policies == Policies(queues=queues)
