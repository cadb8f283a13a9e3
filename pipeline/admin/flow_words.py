"""How the commands and the dashboard describe flows."""

from pipeline.admin.results import EntryInfo

_MOST_NAMED = 3
_WHILE_OPEN = {"step": "begun", "sleep": "sleeping", "signal": "waiting"}


def waited_for(waiting_for: tuple[str, ...]) -> str:
    """What a suspended flow waits for, as in "pack, approval"."""
    more = " and more" * (len(waiting_for) > _MOST_NAMED)
    return f"{', '.join(waiting_for[:_MOST_NAMED]) or 'its children'}{more}"


def entry_state(entry: EntryInfo, *, has_flow_ended: bool) -> str:
    if entry.state in ("open", "staging") and has_flow_ended:
        return "left open"
    if entry.state == "open":
        return _WHILE_OPEN.get(entry.sort, "open")
    return (
        "received" if (entry.sort, entry.state) == ("signal", "completed") else entry.state.replace("_", " ")
    )


def group_counts(entry: EntryInfo) -> str:
    return f"{entry.completed:,} of {entry.members:,} completed" + f", {entry.failed:,} failed" * bool(
        entry.failed
    )
