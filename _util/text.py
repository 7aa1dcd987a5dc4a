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
    """The text of a file, in the Python codec named, or else in Unicode or cp1252."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise SojournError(f"cannot read {path}: {error.strerror}") from None
    if encoding is None:
        matches = charset_normalizer.from_bytes(
            content, cp_isolation=_ENCODINGS, threshold=math.inf
        )
        if not matches:
            raise SojournError(f"{path} is not text in a known encoding; save it as UTF-8")
        as_utf8 = [match for match in matches if "utf_8" in match.could_be_from_charset]
        return str((as_utf8 or matches)[0])
    try:
        return content.decode(encoding).removeprefix("\N{BYTE ORDER MARK}")
    except (LookupError, TypeError):
        raise SojournError(
            f"unknown encoding {encoding!r}; name a Python codec, such as utf-8 or cp1251"
        ) from None
    except UnicodeError as error:
        raise SojournError(
            f"{path} is not text in {encoding} ({error}); name its encoding, or save it as UTF-8"
        ) from None
