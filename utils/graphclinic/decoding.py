"""The one way to turn the bytes of a user's file into text."""

import json
from typing import NamedTuple


class Decoded(NamedTuple):
    text: str  # without a byte order mark
    encoding: str

    @property
    def is_unicode(self) -> bool:
        """If not, the encoding is an assumption, because a file does not name its code page."""
        return self.encoding.startswith("utf")


def decode(content: bytes) -> Decoded:
    if not content:  # the library would log that it had replaced characters
        return Decoded("", "utf-8")
    from bs4 import UnicodeDammit  # a watched script loads this module, and must start quickly

    # Windows saves as UTF-16 or in its code page. A statistical guess misreads short files.
    encodings = [json.detect_encoding(content), "cp1252", "latin-1"]
    found = UnicodeDammit(content, user_encodings=encodings)
    return Decoded(found.unicode_markup or "", found.original_encoding or "utf-8")
