"""The parts of `Policies`, found from its fields, so that a new list of entries needs no code here."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from pipeline_state.records.policies import Policies
from pipeline_state.records.rejections import quoted

_DEFAULTS = asdict(Policies())

TABLES = tuple(name for name, value in _DEFAULTS.items() if isinstance(value, Struct))
ENTRY_LISTS = tuple(name for name, value in _DEFAULTS.items() if isinstance(value, list))


def entries_by_name(policies: Policies, section: str) -> dict[str, Any]:
    return {entry.name: entry for entry in getattr(policies, section)}


def entry_place(section: str, name: str) -> str:
    """How messages point to an entry, as in `queues['emails']`."""
    return f"{section}[{quoted(name)}]"
