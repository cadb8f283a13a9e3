"""Lays a file over the policies in force, so that teams with a file each can share a namespace."""

from typing import TYPE_CHECKING, Any

from msgspec import json
from msgspec.structs import replace

from pipeline.errors import InvalidOption
from pipeline.policies.consistency import check_policies
from pipeline.policies.file import PolicyFile
from pipeline.policies.job_types import with_contract_versions
from pipeline.policies.sections import ENTRY_LISTS, entries_by_name
from pipeline_state.records.policies import Policies

if TYPE_CHECKING:
    from pipeline.settings import Settings

# They are one record on `config`, and one fact on `history`.
MAX_POLICIES_BYTES = 1_000_000


def merged(
    current: Policies, file: PolicyFile, *, prune: bool, settings: "Settings | None" = None
) -> Policies:
    """Each table and entry in the file replaces its namesake whole. `prune` drops the other entries.

    The version stays, and so does the entries' order: if nothing changes, the result equals `current`.
    Contracts' subjects are fetched from the registry that `settings` name, or else the environment.
    """
    sections: dict[str, Any] = {table: getattr(file.policies, table) for table in file.tables}
    for section in ENTRY_LISTS:
        declared = entries_by_name(file.policies, section)
        entries = entries_by_name(current, section) | declared
        sections[section] = [entry for name, entry in entries.items() if name in declared or not prune]
    policies = replace(current, **sections)
    try:
        check_policies(policies)
        policies = with_contract_versions(policies, current, settings)
        if (size := len(json.encode(policies))) > MAX_POLICIES_BYTES:
            raise InvalidOption(
                f"the policies would take {size:,} bytes, and the limit is {MAX_POLICIES_BYTES:,}. Remove "
                "entries with --prune: a type that is removed forgets its contract's earlier versions."
            )
    except InvalidOption as error:
        raise InvalidOption(f"{file.path}, with the policies in force: {error}") from None
    return policies
