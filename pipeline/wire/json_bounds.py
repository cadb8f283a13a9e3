"""Measures JSON without parsing it, so that a parser is never given more than the limits allow."""

from array import array
from collections.abc import Iterator
from itertools import accumulate, compress
from operator import countOf

_CHUNK_BYTES = 65_536
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b'"[]{},'))
_STEPS = bytes.maketrans(b"[{]},", b"\x01\x01\xff\xff\x00")
_COMMAS = bytes.maketrans(b"[{]},", b"\x00\x00\x00\x00\x01")


def is_deeper_than(limit: int, text: bytes) -> bool:
    if text.count(b"[") + text.count(b"{") <= limit:
        return False
    return any(max(depths) > limit for _, depths in _punctuation(text))


def has_more_members_than(limit: int, text: bytes) -> bool:
    """Counts the members of the outermost array or object only."""
    if text.count(b",") < limit:
        return False
    commas = 0
    for marks, depths in _punctuation(text):
        commas += countOf(compress(depths, marks.translate(_COMMAS)), 1)
        if commas >= limit:
            return True
    return False


def _punctuation(text: bytes) -> Iterator[tuple[bytes, list[int]]]:
    """In chunks: the brackets and commas outside strings, and the depth before each and after the last."""
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_PUNCTUATION)
    depth, in_string = 0, False
    for start in range(0, len(marks), _CHUNK_BYTES):
        pieces = marks[start : start + _CHUNK_BYTES].split(b'"')
        outside = b"".join(pieces[in_string::2])
        in_string ^= len(pieces) % 2 == 0
        depths = list(accumulate(array("b", outside.translate(_STEPS)), initial=depth))
        depth = depths[-1]
        yield outside, depths
