"""The manual's pages, and a way to run their examples."""

import re
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType

from pipeline.testing import Harness

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "examples/README.md",
    *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")),
]

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose_of(page):
    return _BLOCK.sub("", text_of(page))


def blocks(page, *languages):
    return [code for language, code in _BLOCK.findall(text_of(page)) if language in languages]


def pages_with(*languages):
    return [page for page in PAGES if blocks(page, *languages)]


def table_after(page, heading):
    """The cells of each row of the table whose header starts with `heading`."""
    table = text_of(page).split(f"\n| {heading}", 1)[1].split("\n\n")[0]
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in table.splitlines()[2:]]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


@contextmanager
def running(page, module_name, config=None):
    """Runs a page's Python blocks in order, as one module. Its first block declares an app.

    The rest run in a harness, where a reader has Kafka and a worker. Yields the module and the harness.
    """
    module = sys.modules[module_name] = ModuleType(module_name)
    with ExitStack() as cleanup:
        cleanup.callback(sys.modules.pop, module_name)
        jobs = None
        for number, code in enumerate(blocks(page, "python"), 1):
            exec(compile(code, f"{page}, Python block {number}", "exec"), vars(module))
            jobs = jobs or cleanup.enter_context(Harness(module.app, config))
        yield module, jobs
