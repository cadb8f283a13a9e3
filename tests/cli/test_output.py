import json
from datetime import timedelta

import pytest
from rich.console import Console

from pipeline.cli.output import as_json, complain, roughly, say, show, table

TRICKY = "[red]a\x1b[2J\x9b\u202e :smile:\rb"
JOB_ID = "01a2af0e-b6f9-73f7-a4e5-86b3dd9525df"


def drawn(width):
    rows = [(JOB_ID, 1200, "9s ago", "ValueError: the address has no domain"), ("short", 0, None, "")]
    console = Console(width=width, color_system=None)
    with console.capture() as captured:
        console.print(table(("ID", "RUNS", "ENQUEUED", "NOTE"), rows, wrap=["NOTE"], spare=["ENQUEUED"]))
    return captured.get().splitlines()


def test_a_narrow_terminal_moves_the_note_and_then_drops_spare_columns_but_cuts_nothing():
    assert drawn(120)[1] == f"{JOB_ID}  1,200  9s ago    ValueError: the address has no domain"
    assert [line.strip() for line in drawn(88)[2:3]] == ["domain"]
    assert drawn(60)[1:3] == [f"{JOB_ID}  1,200  9s ago", "    ValueError: the address has no domain"]
    assert drawn(45) == [
        "ID                                     RUNS",
        f"{JOB_ID}  1,200",
        "    ValueError: the address has no domain",
        "short                                     0",
    ]


def test_escapes_and_markup_in_users_text_are_printed_as_text(capsys):
    say(TRICKY)
    complain(TRICKY)
    show(table(["NAME"], [[TRICKY]]))

    printed = "".join(capsys.readouterr())
    assert printed.count(r"[red]a\x1b[2J\x9b\u202e :smile:\rb") == 3
    assert as_json(TRICKY).isprintable()
    assert json.loads(as_json(TRICKY)) == TRICKY


@pytest.mark.parametrize(("seconds", "text"), [(0.25, "250ms"), (1.9, "1s"), (3725, "1h2m"), (86401, "1d1s")])
def test_a_length_of_time_shows_its_two_largest_units(seconds, text):
    assert roughly(timedelta(seconds=seconds)) == text
