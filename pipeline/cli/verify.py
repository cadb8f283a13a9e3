"""`pipeline verify`."""

from dataclasses import asdict

from pipeline.audit.reconciling import Totals
from pipeline.cli.auditing import auditing
from pipeline.cli.flags import ENVIRONMENT, Json, Target
from pipeline.cli.output import as_json, counted, say
from pipeline.logs import plain

_OPENING = '{"differences":['


def verify(*, json: Json = False, target: Target = ENVIRONMENT) -> int:
    """Replay history, and compare it with the processors' state at the same point. Jobs may go on running.

    It names each difference, and exits with 1 if there is any.
    """
    count = 0
    with auditing(target) as (past, bar):
        verification = past.verify()
        # Written as they come, even as JSON, since there may be more than memory holds.
        for count, difference in enumerate(verification, 1):
            bar.clear()
            if json:
                print(_OPENING if count == 1 else ",", as_json(difference), sep="", end="")
            else:
                print(plain(str(difference)))
    if json:
        rest = as_json({"ok": not count, **asdict(verification.totals)})
        print("" if count else _OPENING, "],", rest.removeprefix("{"), sep="")
    else:
        _summarise(verification.totals, count)
    return 1 if count else 0


def _summarise(totals: Totals, differences: int) -> None:
    scope = f"{counted(totals.jobs, 'job')} and {counted(totals.facts, 'fact')}"
    scope += f" on {counted(totals.shards, 'shard')}"
    if differences:
        say(f"Found {counted(differences, 'difference')} between history and the state, in {scope}.", "red")
    else:
        say(f"History and the state agree: {scope}.", "green")
    for count, limit in (
        (totals.partial_jobs, "compared by state alone, since some facts are gone"),
        (totals.redacted_jobs, "compared without payload, result or error texts (history_payloads = false)"),
        (totals.older_jobs, "not compared, since every fact has aged out"),
    ):
        if count:
            say(f"{counted(count, 'job')} {limit}.")
