import uuid
from contextlib import closing

import pytest

from pipeline import App
from pipeline.settings import load_settings
from tests.support.running import running_processor
from tests.support.topics import delete_topics, topic_names


@pytest.fixture(scope="package")
def processor(kafka, tmp_path_factory):
    """Its queues have two partitions, since a broker is slow to make many."""
    namespace, folder = f"t{uuid.uuid4().hex[:10]}", tmp_path_factory.mktemp("processor")
    policy_file = folder / "pipeline.toml"
    policy_file.write_text("[limits]\npartitions = 2\n")
    settings = load_settings(bootstrap_servers=kafka, namespace=namespace, shards=2, state_dir=folder)
    with running_processor(settings) as running:
        with closing(App(bootstrap_servers=kafka, namespace=namespace)) as app:
            app.admin.apply(policy_file)
        yield running
    delete_topics(kafka, [name for name in topic_names(kafka) if name.startswith(f"{namespace}.")])


@pytest.fixture
def settings(processor):
    return processor.settings


@pytest.fixture
def queue():
    return f"q{uuid.uuid4().hex[:10]}"
