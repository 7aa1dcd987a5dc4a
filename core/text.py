"""Users' files as text."""

from os import PathLike
from pathlib import Path

import charset_normalizer

from .errors import SojournError

# What editors and spreadsheets write. Among all code pages, a short file's is a coin toss.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_text(path: str | PathLike[str]) -> str:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise SojournError(f"cannot read {path}: {error.strerror}") from None
    match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1).best()
    if match is None:
        raise SojournError(f"{path} is not text in a known encoding; save it as UTF-8")
    return str(match)
