import httpx
from prometheus_client.parser import text_string_to_metric_families


def probe(port, path):
    return httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False, timeout=30)


def sample(port, name, **labels):
    """The value of one series, or None."""
    families = text_string_to_metric_families(probe(port, "/metrics").text)
    samples = (one for family in families for one in family.samples)
    return next((one.value for one in samples if one.name == name and one.labels == labels), None)
