"""What `render` shows."""

import numpy as np
import pandas as pd

from ..core.mdp import MDP

_AGENT, _FAINT = (0, 114, 178), (226, 230, 234)
_CELL_COLOURS = {"#": (64, 70, 78), "G": (0, 158, 115), "X": (213, 94, 0), "S": (204, 227, 240)}


def describe(mdp: MDP, state: int) -> str:
    lines = [f"{name}: {column.iloc[state]}" for name, column in mdp.variables.items()]
    return "\n".join(lines or [f"state: {mdp.state_labels[state]}"]) + "\n"


def gauges(mdp: MDP, state: int) -> np.ndarray:
    """One gauge for each variable, marked where `state` lies among its levels."""
    from PIL import Image, ImageDraw, ImageFont

    variables = (
        mdp.variables if mdp.variables.size else pd.DataFrame({"state": range(mdp.n_states)})
    )
    image = Image.new("RGB", (480, 32 * variables.shape[1] + 16), "white")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(15)
    for row, (name, column) in enumerate(variables.items()):
        levels, top = pd.Categorical(column), 32 * row + 14
        width = 200 / max(1, len(levels.categories))
        left = 160 + width * max(0, int(levels.codes[state]))
        value = column.iloc[state]
        pen.text((12, top), str(name), "black", font)
        pen.rectangle((160, top, 360, top + 18), _FAINT)
        pen.rectangle((left, top, left + max(width, 3), top + 18), _AGENT)
        pen.text(
            (372, top), f"{value:.3g}" if isinstance(value, float) else str(value), "black", font
        )
    return np.array(image)


def grid_text(layout: np.ndarray, cell: tuple[int, int]) -> str:
    marked = layout.copy()
    marked[cell] = "@"
    return "".join("".join(row) + "\n" for row in marked)


def grid_image(layout: np.ndarray, cell: tuple[int, int]) -> np.ndarray:
    image = np.full((*layout.shape, 3), 255, np.uint8)
    for mark, colour in _CELL_COLOURS.items():
        image[layout == mark] = colour
    image[cell] = _AGENT
    pixels = max(1, min(24, 640 // max(layout.shape)))
    return image.repeat(pixels, axis=0).repeat(pixels, axis=1)
