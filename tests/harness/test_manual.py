"""The examples on the pages about testing and dead letters."""

import asyncio
import inspect
import re
from pathlib import Path

import pytest

from pipeline.policies import load_policy_file

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["testing.md", "dead-letters.md"])
def test_a_pages_own_tests_pass(page):
    names = {}
    exec(compile("\n".join(blocks(page, "python")), page, "exec"), names)
    tests = [test for name, test in names.items() if name.startswith("test_")]
    assert tests
    for test in tests:
        if inspect.iscoroutine(outcome := test()):
            asyncio.run(outcome)


def test_the_notify_policy_loads(tmp_path):
    (path := tmp_path / "pipeline.toml").write_text(*blocks("dead-letters.md", "toml"))
    assert [entry.url_env for entry in load_policy_file(path).policies.notify] == ["ON_CALL_URL"]
