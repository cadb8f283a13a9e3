"""A second namespace, whose processor writes Confluent's encoding."""

import pytest
import requests

from pipeline.wire.topics import home_shard
from tests.contracts.apicurio import running_apicurio
from tests.interop.installation import PATIENCE_SECONDS, SHARDS, installed

pytestmark = pytest.mark.timeout(900)  # the first to need a language waits for its downloads and its build


@pytest.fixture(scope="module")
def registry():
    with running_apicurio() as url:
        yield url


@pytest.fixture(scope="module")
def registered(builds, kafka, registry, tmp_path_factory):
    with installed(
        kafka, builds, tmp_path_factory.mktemp("registered"), schema_registry_url=registry
    ) as made:
        made.environment["PIPELINE_SCHEMA_REGISTRY_URL"] = registry
        yield made


def test_node_serializes_under_the_processors_schema_and_registers_none(registered, registry):
    job_id = registered.produce("node", 1)
    assert registered.result("emails", job_id) == "sent to 1"

    topic = registered.topics.enqueue
    versions = f"{registry}/subjects/{topic}-value/versions"
    assert requests.get(versions, timeout=PATIENCE_SECONDS).json() == [1]
    schema_id = requests.get(f"{versions}/1", timeout=PATIENCE_SECONDS).json()["id"]
    [value] = [
        each for each in registered.values(topic, home_shard("emails", SHARDS)) if b"welcome-1" in each
    ]
    assert value.startswith(b"\0" + schema_id.to_bytes(4))


def test_the_go_programs_read_the_registrys_encoding_too(registered):
    assert registered.produce("go", 2).startswith("accepted ")
    assert registered.values(registered.topics.replies)[-1].startswith(b"\0")

    handle = registered.app.enqueue("resize", {"image": "cat.png", "failures": 1}, queue="thumbnails")
    handle.accepted(PATIENCE_SECONDS)
    with registered.go_worker():
        assert handle.result(PATIENCE_SECONDS) == {"thumbnail": "small-cat.png"}
