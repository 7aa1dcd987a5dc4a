"""Users' files as text."""

import math
from os import PathLike
from pathlib import Path

import charset_normalizer

from .errors import SojournError

# What editors and spreadsheets write. Valid UTF-8 is never an accident, so it comes first.
# Among all the code pages, a short file's would be a coin toss.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]


def read_text(path: str | PathLike[str], encoding: str | None = None) -> str:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise SojournError(f"cannot read {path}: {error.strerror}") from None
    allowed = _ENCODINGS if encoding is None else [encoding]
    matches = charset_normalizer.from_bytes(content, cp_isolation=allowed, threshold=math.inf)
    if not matches:
        raise SojournError(
            f"{path} is not text in {encoding or 'a known encoding'}; save it as UTF-8"
        )
    return str(min(matches, key=lambda match: "utf_8" not in match.could_be_from_charset))
