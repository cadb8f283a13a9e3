import msgspec
import pytest

from pipeline.errors import InvalidOption
from pipeline.policies import differences, merged, to_toml
from pipeline_state.records.policies import Limits, NotifyEntry, Policies, QueueEntry, Server

EMAILS = QueueEntry(name="emails", max_losses=1, partitions=2)
VIDEO = QueueEntry(name="video", max_payload_bytes=20_000_000)
CURRENT = Policies(
    version=4,
    server=Server(strict_queues=True),
    limits=Limits(max_message_bytes=33_554_432, max_queues=3),
    queues=[EMAILS, VIDEO],
    notify=[NotifyEntry("on-call", "SLACK_URL")],
)
TEAM_FILE = '[[queues]]\nname = "billing"\n[[queues]]\nname = "emails"\nmax_losses = 2\n'
TEAM_QUEUES = [QueueEntry(name="emails", max_losses=2), QueueEntry(name="billing")]


def test_entries_are_replaced_by_name_and_all_else_stays(load):
    expected = msgspec.structs.replace(CURRENT, queues=[TEAM_QUEUES[0], VIDEO, TEAM_QUEUES[1]])
    assert merged(CURRENT, load(TEAM_FILE), prune=False) == expected
    assert CURRENT.queues == [EMAILS, VIDEO]


def test_pruning_removes_other_entries_but_not_tables(load):
    expected = msgspec.structs.replace(CURRENT, queues=TEAM_QUEUES, notify=[])
    assert merged(CURRENT, load(TEAM_FILE), prune=True) == expected


def test_a_table_in_the_file_replaces_only_its_namesake(load):
    assert merged(CURRENT, load("[server]"), prune=False) == msgspec.structs.replace(CURRENT, server=Server())


@pytest.mark.parametrize("prune", [False, True])
def test_applying_again_changes_nothing(load, prune):
    once = merged(CURRENT, load(TEAM_FILE), prune=prune)
    assert merged(once, load(TEAM_FILE), prune=prune) == once
    assert merged(once, load(to_toml(once)), prune=prune) == once


def test_a_cap_is_judged_by_the_ceiling_in_force(load):
    text = '[[queues]]\nname = "a"\nmax_payload_bytes = {}'
    assert merged(Policies(), load(text.format(16_777_216)), prune=False).queues[0].name == "a"
    over = load(text.format(16_777_217))
    assert merged(CURRENT, over, prune=False).queues[-1].max_payload_bytes == 16_777_217
    with pytest.raises(InvalidOption, match=r"toml.*queues\['a'\].max_payload_bytes: .* at most 16777216"):
        merged(Policies(), over, prune=False)


def test_the_ceiling_cannot_drop_below_another_teams_cap(load):
    with pytest.raises(InvalidOption, match=r"queues\['video'\].max_payload_bytes"):
        merged(CURRENT, load("[limits]"), prune=False)


def test_teams_together_cannot_declare_more_queues_than_the_limit(load):
    with pytest.raises(InvalidOption, match=r"at most 3 entries \(limits.max_queues\), but received 4"):
        merged(CURRENT, load(TEAM_FILE + '[[queues]]\nname = "fourth"'), prune=False)


def test_each_difference_has_a_line_and_a_json_form(load):
    found = differences(CURRENT, merged(CURRENT, load("[server]\n" + TEAM_FILE), prune=True))
    assert [str(difference) for difference in found] == [
        "~ server.strict_queues: true -> false",
        "~ queues['emails'].max_losses: 1 -> 2",
        "~ queues['emails'].partitions: 2 -> unset",
        "- queues['video']: { max_payload_bytes = 20000000 }",
        "+ queues['billing']",
        "- notify['on-call']: { url_env = \"SLACK_URL\" }",
    ]
    assert [msgspec.structs.astuple(found[index])[:-1] for index in (0, 2, 4)] == [
        ("changed", "server", None, "strict_queues", True, False),
        ("changed", "queues", "emails", "partitions", 2, None),
        ("added", "queues", "billing", None, None, {"name": "billing"}),
    ]


def test_neither_version_nor_order_is_a_difference():
    assert differences(CURRENT, msgspec.structs.replace(CURRENT, version=9, queues=[VIDEO, EMAILS])) == []
