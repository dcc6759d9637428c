"""Text in the cells of a CSV file."""

import re
from functools import lru_cache

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# SAMPA's schwa and its diphthongs, such as `@U`: too short to call a function or to refer to a cell.
SAMPA_SCHWA = re.compile(r"@(?:[A-Za-z@:~`\\]{0,3}|\d)")
# All that a terminal interprets or XML forbids, except tabs and line breaks.
CONTROL_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def escape_controls(text: str) -> str:
    r"""Replace each control character and lone surrogate in `text` by its escape sequence, such as `\x1b`."""
    return CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_formula(text: str) -> str:
    """Make `text` safe as a cell for `csv.writer`, which does the quoting.

    Control characters are escaped, and text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    text = escape_controls(text)
    return f"'{text}" if text.startswith(FORMULA_STARTS) and not SAMPA_SCHWA.fullmatch(text) else text


@lru_cache(maxsize=256)
def as_cell(text: str, separator: str = ",") -> str:
    """Apply `escape_formula` to `text`, and quote it for a CSV file with this `separator`."""
    text = escape_formula(text)
    return '"' + text.replace('"', '""') + '"' if set(text) & {separator, '"', "\n", "\r"} else text


def from_cell(text: str) -> str:
    """Return the cell `text` without the apostrophe that `as_cell` puts before a formula."""
    return text[1:] if text[:1] == "'" and text[1:].startswith(FORMULA_STARTS) else text
