"""Keeps secrets out of anything that is printed."""

import re

MASK = "***"

# Greedy, and no URL parser, because people paste passwords with `/`, `#` and `@` unescaped.
_CREDENTIALS = re.compile(r"(^[a-z][a-z0-9+.:-]*://|^).*@", re.IGNORECASE | re.DOTALL)
_QUERY = re.compile(r"\?.+", re.DOTALL)


def redact_url(url: str) -> str:
    """Masks the user and password, and the query, where signed URLs carry their token."""
    return _QUERY.sub(f"?{MASK}", _CREDENTIALS.sub(rf"\1{MASK}@", url, count=1))
