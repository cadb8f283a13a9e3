import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient

from pipeline import App
from tests.contracts.apicurio import running_apicurio
from tests.contracts.relay import Relay


@pytest.fixture(scope="session")
def apicurio():
    with running_apicurio() as url:
        yield url


@pytest.fixture
def stock(apicurio):
    """Confluent's own client, straight to the registry, so that no outage touches it."""
    with SchemaRegistryClient({"url": apicurio}) as client:
        yield client


@pytest.fixture
def relay(apicurio):
    with Relay(apicurio) as running:
        yield running


@pytest.fixture
def with_registry(settings, relay):
    return settings.model_copy(update={"schema_registry_url": relay.url})


@pytest.fixture
def registry_app(settings, relay):
    app = App(
        bootstrap_servers=settings.bootstrap_servers,
        namespace=settings.namespace,
        schema_registry_url=relay.url,
    )
    yield app
    app.close()
