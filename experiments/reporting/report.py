"""Findings as files: a self-contained page, PNG figures, and CSV that is safe in a spreadsheet."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..running.folder import versions
from .fonts import picture

_ROWS_SHOWN = 200
_CHARACTERS_SHOWN = 5
# What a spreadsheet would take for a formula. A plain signed number is harmless.
_FORMULA = re.compile(r"\s*(?:[=@\t\r]|[+-](?!\d+(?:\.\d+)?\Z))")


@dataclass(frozen=True)
class Findings:
    """What one case of a study found.

    `figures` maps a file's name to a figure and its caption, and `tables` a caption to a table.
    The command line prints `summary` and the first table.
    """

    summary: str
    figures: dict[str, tuple[Figure, str]] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def report_files(title: str, cases: Mapping[str, Findings], settings: str) -> dict[str, bytes]:
    """`report.html` and each figure, by file name. `cases` is keyed by heading."""
    written: dict[str, bytes] = {}
    sections = []
    missing: set[int] = set()
    for number, (heading, findings) in enumerate(cases.items(), 1):
        suffix = f"-{number}.png" if len(cases) > 1 else ".png"
        images = []
        for name, (figure, caption) in findings.figures.items():
            drawn = picture(figure)
            missing |= drawn.missing
            written[name + suffix] = drawn.png
            images.append((base64.b64encode(drawn.png).decode(), caption))
        tables = [
            (caption, shown(table.head(_ROWS_SHOWN)), len(table))
            for caption, table in findings.tables.items()
        ]
        sections.append((heading, findings, images, tables))
    source = files(__name__.rpartition(".")[0]).joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        title=title,
        sections=sections,
        settings=settings,
        versions=versions(),
        undrawn=" ".join(map(chr, sorted(missing)[:_CHARACTERS_SHOWN])),
    )
    return {**written, "report.html": page.encode()}


def as_text(cases: Mapping[str, Findings]) -> str:
    """Each case's summary and first table, for a terminal."""
    blocks = []
    for heading, findings in cases.items():
        blocks.append(f"{heading}\n{findings.summary}" if heading else findings.summary)
        blocks += [text_table(table, 30) for table in list(findings.tables.values())[:1]]
        blocks += findings.notes
    return "\n\n".join(blocks)


def text_table(table: pd.DataFrame, most: int | None = None) -> str:
    more = f"\n… and {len(table) - most:,} more rows" if most and len(table) > most else ""
    return shown(table.iloc[:most]).to_string(index=False) + more


def shown(table: pd.DataFrame) -> pd.DataFrame:
    """Each cell as text."""

    def cell(value: Any) -> str:
        if isinstance(value, bool | np.bool_):
            return "yes" if value else ""
        if isinstance(value, float):
            return "unknown" if np.isnan(value) else f"{value + 0:.{4 if abs(value) < 1e4 else 7}g}"
        return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value))

    return table.astype(object).map(cell)


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    safe = table.rename(columns=inert)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        codes, found = pd.factorize(safe[name])
        safe[name] = np.array([*map(inert, found), None], object)[codes]
    text = safe.to_csv(index=False, lineterminator="\r\n")
    return text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel needs the mark
