import json
import re
from pathlib import Path
from types import SimpleNamespace

from starlette.testclient import TestClient

MANUAL = (Path(__file__).parents[2] / "docs" / "http.md").read_text()


def holds(actual, shown):
    if isinstance(shown, dict):
        return all(holds(actual[name], value) for name, value in shown.items())
    if isinstance(shown, list):
        return all(holds(*pair) for pair in zip(actual, shown, strict=True))
    return actual == shown


def test_each_request_in_the_manual_gets_the_answer_that_it_shows(http):
    exchanges = re.findall(r"```http\n(\w+) (\S+)\n(.*?)```\n```json\n(.*?)```", MANUAL, re.DOTALL)
    assert len(exchanges) == MANUAL.count("```http") > 0
    for method, url, body, shown in exchanges:
        answer = http.request(method, url, content=body.strip(), headers={"Content-Type": "application/json"})
        assert holds(answer.json(), json.loads(shown)), answer.text


def test_the_manuals_app_lets_in_only_its_own_users(site, monkeypatch):
    monkeypatch.setattr("pipeline.App", lambda: site.app)
    example = {}
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], example)

    async def signed_in(scope, receive, send):
        await example["site"](scope | {"user": SimpleNamespace(name="grace", is_admin=True)}, receive, send)

    assert TestClient(example["site"], "http://shop.example").get("/jobs/enqueue").status_code == 403
    assert "grace" in TestClient(signed_in, "http://shop.example").get("/jobs/enqueue").text
