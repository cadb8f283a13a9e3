"""Lays a file over the policies in force, so that teams with a file each can share a namespace."""

from typing import Any

from msgspec.structs import replace

from pipeline.errors import InvalidOption
from pipeline.policies.consistency import check_policies
from pipeline.policies.file import PolicyFile
from pipeline.policies.sections import ENTRY_LISTS, entries_by_name
from pipeline_state.records.policies import Policies


def merged(current: Policies, file: PolicyFile, *, prune: bool) -> Policies:
    """Each table and entry in the file replaces its namesake whole. `prune` drops the other entries.

    The version stays, and so does the entries' order: if nothing changes, the result equals `current`.
    """
    sections: dict[str, Any] = {table: getattr(file.policies, table) for table in file.tables}
    for section in ENTRY_LISTS:
        declared = entries_by_name(file.policies, section)
        entries = entries_by_name(current, section) | declared
        sections[section] = [entry for name, entry in entries.items() if name in declared or not prune]
    policies = replace(current, **sections)
    try:
        check_policies(policies)
    except InvalidOption as error:
        raise InvalidOption(f"{file.path}, with the policies in force: {error}") from None
    return policies
