"""Text escaping, colours and saving, shared by all figures."""

import warnings
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import sagittal
from sagittal import Array

STILL_SUFFIXES = (".png", ".svg", ".pdf")
FOREGROUND_COLOUR = "#222222"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#666666")
"""Distinguishable with colour-vision deficiency."""
UNITS = {"pitch": "Hz", "level": "dB", "speech": "", "voiced": ""}


def escape_text(text: str) -> str:
    """Escape `text` for Matplotlib, which parses `$` as mathematics and hides legend labels that start with `_`."""
    # SVG is XML, which forbids most control characters.
    escaped = "".join(character if character.isprintable() or character in "\n\xa0" else "�" for character in text)
    escaped = escaped.replace("$", r"\$")
    return f" {escaped}" if text.startswith("_") else escaped


def format_axis_title(name: str) -> str:
    """Return the display name and unit of trace `name`. An unknown column has no unit."""
    display_name = sagittal.plain_name(name)
    unit = UNITS.get(name, "mm" if display_name != name or name.endswith(("_x", "_y")) else "")
    return escape_text(f"{display_name}, {unit}" if unit else display_name)


def format_group_title(name: str, mask: Array) -> str:
    """Return `name` with the number of rows in `mask`, or "" for an unnamed group."""
    return escape_text(f"{name} (n = {mask.sum()})") if name else ""


def hide_outer_spines(panel: Axes) -> None:
    panel.spines[["top", "right"]].set_visible(False)


def save_still(figure: Figure, path: Path) -> None:
    # Journals reject Type 3 fonts. The suppressed warnings are about missing glyphs.
    with rc_context({"pdf.fonttype": 42}), warnings.catch_warnings(action="ignore"):
        figure.savefig(path, dpi=200)
