"""Promises 7 and 8: a disk holds nothing that Kafka lacks, and bad input stops nothing."""

from faults.checker.evidence import Evidence, Violation, Violations
from faults.checker.stories import Stories


def check_survival(evidence: Evidence, _stories: Stories) -> Violations:
    for difference in evidence.disk_differences:
        yield Violation(7, "state differs", difference)
    for crash in evidence.crashes:
        yield Violation(8, "crash", crash)
    rejections = sum(fact.fact == "rejected" for fact in evidence.facts)
    if rejections < evidence.bad_records:
        detail = f"{evidence.bad_records} bad records were stored, and {rejections} rejected"
        yield Violation(8, "bad record unrecorded", detail)
