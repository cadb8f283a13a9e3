"""How far a long read has come."""


class Progress:
    """Tells nobody. A subclass can show it."""

    def begin(self, activity: str, most_records: int) -> None:
        """Commit markers and compaction leave gaps, so fewer records than `most_records` may follow."""

    def advance(self, records: int) -> None:
        """That many more were read."""


SILENT = Progress()
