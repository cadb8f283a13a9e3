"""The policy of a job type, which holds for every producer."""

from pipeline_state.records.base import Record


class ContractVersion(Record, frozen=True):
    schema: str
    id: int | None = None  # in the registry


class Contract(Record, frozen=True, forbid_unknown_fields=True):
    """A policy file gives `file`, `subject` or `schema`. Applying it fills in the rest, so rules need no I/O.

    With no `schema` nothing is checked: the contract was lifted, and stored jobs may still need `earlier`.
    """

    file: str | None = None
    subject: str | None = None
    schema: str | None = None
    schema_id: int | None = None
    earlier: list[ContractVersion] = []

    @property
    def versions(self) -> list[ContractVersion]:
        """Oldest first."""
        return self.earlier + ([] if self.schema is None else [ContractVersion(self.schema, self.schema_id)])


class TypeEntry(Record, frozen=True, forbid_unknown_fields=True):
    """One of `[[types]]`. A job's own queue and key win."""

    name: str
    queue: str | None = None
    key: str | list[str] | None = None  # paths into the payload
    contract: Contract | None = None

    @property
    def key_paths(self) -> list[str]:
        return [self.key] if isinstance(self.key, str) else self.key or []

    @property
    def reads_payload(self) -> bool:
        return self.key is not None or (self.contract is not None and self.contract.schema is not None)
