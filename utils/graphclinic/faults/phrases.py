"""Look for a message in text, whatever happened to its spacing, case and punctuation.

Both sides are cut down to letters, digits and what tells 'op' from 'open' and '_id' from 'id', so
a line may be wrapped anywhere. A message is literal fragments with `...` between them. Each gap is
bounded, which keeps the time linear.
"""

import string
from collections.abc import Iterator
from functools import cache

LONGEST_GAP = 500
BOUNDARY = b"|"  # never left by squeeze(), so it can keep two texts apart
_KEPT = (string.ascii_lowercase + string.digits + "_'").encode()
_DROPPED = bytes(set(range(256)) - set(_KEPT))


def squeeze(text: str) -> bytes:
    return text.encode("ascii", "ignore").lower().translate(None, _DROPPED)


@cache
def fragments(message: str) -> tuple[bytes, ...]:
    return tuple(filter(None, map(squeeze, message.split("..."))))


def occurrences(message: str, squeezed: bytes) -> Iterator[int]:
    """Where the message starts: at most once between two boundaries."""
    first, *rest = fragments(message)
    start = squeezed.find(first)
    if start < 0 or not all(fragment in squeezed for fragment in rest):
        return
    while start >= 0:
        if _continues(rest, squeezed, start + len(first)):
            yield start
            start = squeezed.find(BOUNDARY, start)
            if start < 0:
                return
        start = squeezed.find(first, start + 1)


def contains(squeezed: bytes, message: str) -> bool:
    return next(occurrences(message, squeezed), None) is not None


def _continues(rest: list[bytes], squeezed: bytes, position: int) -> bool:
    for fragment in rest:
        found = squeezed.find(fragment, position, position + LONGEST_GAP + len(fragment))
        if found < 0 or squeezed.find(BOUNDARY, position, found) >= 0:
            return False
        position = found + len(fragment)
    return True
