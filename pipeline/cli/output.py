"""What commands print. Results go to stdout, all else to stderr, and users' text is only ever text."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

import msgspec
from rich.console import Console, RenderableType
from rich.text import Text

from pipeline.base.durations import describe
from pipeline.cli.tables import Table
from pipeline.logs import plain

Cell = str | int | Text | None

STATE_STYLES = {
    "scheduled": "blue",
    "ready": "cyan",
    "running": "magenta",
    "retrying": "yellow",
    "completed": "green",
    "dead": "red",
    "cancelled": "dim",
    "rejected": "red",
}

_PIPE_COLUMNS = 100_000  # a program that reads a table wants each row whole, on one line
_UNESCAPED_CONTROLS = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_TWO_UNITS = re.compile(r"-?(\d+[a-z]+){1,2}")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPE_COLUMNS
    return _Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def show(*renderables: RenderableType) -> None:
    terminal = console()
    with terminal.capture() as captured:
        terminal.print(*renderables, crop=False)
    print(re.sub(r"(?m) +$", "", captured.get()), end="")


def say(message: str, style: str = "") -> None:
    console().print(lines(message, style), soft_wrap=True)


def remark(message: str) -> None:
    """Prints a note for the person at the terminal, apart from the results that a program reads."""
    console(stderr=True).print(lines(message, "dim"), soft_wrap=True)


def warn(message: str) -> None:
    console(stderr=True).print(Text("warning:", "bold yellow"), lines(message), soft_wrap=True)


def complain(message: str) -> None:
    console(stderr=True).print(Text("error:", "bold red"), lines(message.rstrip()), soft_wrap=True)


def as_json(value: object) -> str:
    """One line of JSON. Dataclasses and structs become objects, times ISO 8601, and bytes base64."""
    encoded = msgspec.json.encode(value, enc_hook=repr).decode()
    if encoded.isascii() and "\x7f" not in encoded:
        return encoded
    return _UNESCAPED_CONTROLS.sub(lambda found: json.dumps(found[0])[1:-1], encoded)


def print_json(value: object) -> None:
    print(as_json(value))


def report(json: bool, document: object, message: str) -> None:
    """Prints a command's result: the document for a program, or else the message."""
    if json:
        print_json(document)
    else:
        say(message)


def table(
    headings: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    *,
    wrap: Sequence[str] = (),
    spare: Sequence[str] = (),
    right: Sequence[str] = (),
) -> Table:
    """A table with numbers to the right. If it is too wide, its last column may `wrap` and `spare` go."""
    rows = list(rows)
    numeric = {
        name for row in rows for name, each in zip(headings, row, strict=True) if isinstance(each, int)
    }
    cells = [[cell(value) for value in row] for row in rows]
    return Table(headings, cells, numeric.union(right), headings[-1] in wrap, spare)


def cell(value: Cell, style: str = "") -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, int):
        return Text(f"{value:,}", style if value else "dim")
    return Text("-", "dim") if value is None else Text(plain(value), style)


def lines(message: str, style: str = "") -> Text:
    return Text("\n".join(map(plain, message.split("\n"))), style)


def state_cell(state: str) -> Text:
    return cell(state, STATE_STYLES.get(state, ""))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def roughly(length: timedelta) -> str:
    """A length in its two largest units, such as `3h5m`, and none below a second unless that is all."""
    length_ms = length // timedelta(milliseconds=1)
    found = _TWO_UNITS.match(describe(length_ms if length_ms < 1000 else length_ms // 1000 * 1000))
    return found[0] if found else ""


def relative(at: datetime | None) -> str | None:
    if at is None:
        return None
    age = datetime.now(UTC) - at
    if abs(age) < timedelta(seconds=1):
        return "just now"
    return f"{roughly(age)} ago" if age > timedelta(0) else f"in {roughly(-age)}"


def local_time(at: datetime) -> str:
    return at.astimezone().strftime("%Y-%m-%d %H:%M:%S")


def shortened(message: str, most: int = 100) -> str:
    first = message.strip().partition("\n")[0]
    return first if len(first) <= most else f"{first[: most - 1]}…"
