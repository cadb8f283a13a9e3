import json
import re

import pytest

from pipeline.errors import InvalidOption
from pipeline.policies import differences, load_policy_file, merged, to_toml
from pipeline_state.records.policies import Policies
from tests.contracts.writing import record

TYPE = '[[types]]\nname = "charge"\n'
BOUND = TYPE + 'contract = { file = "avro/charge.avsc" }'


@pytest.fixture
def apply(tmp_path):
    (tmp_path / "avro").mkdir()

    def applied(current, text, schema=None, prune=False):
        if schema is not None:
            data = schema if isinstance(schema, bytes) else json.dumps(schema).encode()
            (tmp_path / "avro/charge.avsc").write_bytes(data)
        (tmp_path / "pipeline.toml").write_text(text)
        return merged(current, load_policy_file(tmp_path / "pipeline.toml"), prune=prune)

    return applied


def fields_by_version(policies):
    return [
        [each["name"] for each in json.loads(v.schema)["fields"]] for v in policies.types[0].contract.versions
    ]


def test_a_contract_keeps_every_version_even_when_lifted_until_its_type_is_pruned(apply):
    policies = apply(Policies(), BOUND, record(a="int"))
    policies = apply(policies, BOUND, record(a="int", b=("int", 0)))
    assert fields_by_version(policies) == [["a"], ["a", "b"]]
    policies = apply(policies, BOUND, record(a="int"))
    assert fields_by_version(policies) == [["a", "b"], ["a"]]
    lifted = apply(policies, TYPE)
    assert (fields_by_version(lifted), lifted.types[0].reads_payload) == (fields_by_version(policies), False)
    assert apply(lifted, to_toml(lifted)) == lifted
    assert apply(lifted, "", prune=True).types == []


def test_a_schema_saved_another_way_or_shown_and_applied_again_changes_nothing(apply):
    policies = apply(Policies(), BOUND + '\nkey = [".a", ".b"]\nqueue = "billing"', record(a="int"))
    resaved = b"\xef\xbb\xbf\r\n" + json.dumps(record(a="int"), indent=4).replace("\n", "\r\n").encode()
    assert apply(policies, BOUND + '\nKEY = [".a", ".b"]\nqueue = "billing"', resaved) == policies
    assert apply(policies, to_toml(policies)) == policies


def test_a_difference_says_what_a_new_version_refuses(apply):
    old = apply(Policies(), BOUND, record(a="long"))
    [difference] = differences(old, apply(old, BOUND, record(a="string")))
    assert difference.line.endswith(
        "(it refuses payloads that were valid: a may be long, but must now be string)"
    )


@pytest.mark.parametrize(
    ("text", "schema", "words"),
    [
        (TYPE + 'key = "account"', None, "types['charge'].key"),
        (TYPE + "key = []", None, "a path or a list of paths"),
        (TYPE + "key = 1", None, "expected a string"),
        (TYPE + 'queue = ""', None, "types['charge'].queue"),
        ("[server]\nstrict_queues = true\n" + TYPE + 'queue = "q"', None, "is not declared"),
        (TYPE + "contract = {}", None, "give one of file, subject and schema"),
        (TYPE + 'contract = { file = "a", subject = "b" }', None, "give one of"),
        (TYPE + "contract = { earlier = [] }", None, "unknown key 'earlier'"),
        (BOUND, None, "types['charge'].contract: cannot read"),
        (BOUND, b"", "is not valid"),
        (BOUND, b'"string"', "does not describe a record"),
        (BOUND, "{}".encode("utf-16"), "Save it as UTF-8"),
        (BOUND, record(a="Unknown"), "Unknown"),
        (BOUND, record(a=("int", "x")), "is not valid"),
        (BOUND, record() | {"doc": "x" * 300_000}, "the limit is 262,144"),
    ],
)
def test_a_mistake_names_its_place(apply, text, schema, words):
    with pytest.raises(InvalidOption, match=re.escape(words)):
        apply(Policies(), text, schema)
