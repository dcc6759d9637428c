"""One self-contained HTML page for an evaluation."""

import base64
from collections.abc import Sequence
from html import escape
from itertools import starmap
from pathlib import Path

import sagittal

from .figures import NamedFigure, ResultFigures, assign_colours
from .results import EvaluationResult
from .tables import ResultTable, assign_letters, format_heading, get_display_names, get_glossary

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #1c1c22; }
p, li, dd, h2, summary, .name { overflow-wrap: anywhere; }
h2, summary { font-size: 1.15rem; font-weight: 600; margin: 2rem 0 .5rem; }
summary { cursor: pointer; }
img { width: 100%; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin-bottom: 1rem; }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #ddd; text-align: right; }
td { white-space: nowrap; }
.name { text-align: left; white-space: normal; }
.swatch { display: inline-block; width: .7em; height: .7em; margin-right: .4em; border-radius: 2px; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1rem; }
dt { font-weight: 600; } dd { margin: 0; }
"""
COLLAPSED_TABLES = ("by-phone", "by-utterance")


def write_report(
    path: Path, result: EvaluationResult, tables: Sequence[ResultTable], figures: ResultFigures, overwrite: bool
) -> None:
    """Place each figure after the table of the same name, and the other figures before the collapsed tables."""
    summary, *caveats = format_heading(result)
    display_names, letters = get_display_names(result), assign_letters(result)
    colours = {
        text: colour
        for name, colour in assign_colours(result).items()
        for text in (display_names[name], letters.get(name, name))
    }
    parts = [f"<h1>Sagittal evaluation</h1><p>{escape(summary)}.</p>"]
    parts += [f"<ul>{''.join(f'<li>{escape(line)}.' for line in caveats)}</ul>"]
    unplaced = {figure.name: figure for figure in figures.items}
    for table in (table for table in tables if table.name not in COLLAPSED_TABLES):
        parts.append(f"<h2>{escape(table.title)}</h2>{_format_table(table, colours)}")
        if table.name in unplaced:
            parts.append(_format_image(figures, unplaced.pop(table.name)))
    for figure in unplaced.values():
        parts.append(f"<h2>{escape(figure.title)}</h2>{_format_image(figures, figure)}")
    for table in (table for table in tables if table.name in COLLAPSED_TABLES):
        parts.append(f"<details><summary>{escape(table.title)}</summary>{_format_table(table, colours)}</details>")
    terms = get_glossary(result, tables) | {"beam": "how many of the best paths a memory's search keeps at each frame"}
    parts.append(f"<h2>Key</h2><dl>{''.join(f'<dt>{escape(t)}<dd>{escape(m)}' for t, m in terms.items())}</dl>")
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>Sagittal evaluation</title><style>{STYLE}</style>"
    )
    with sagittal.replacing_own(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_text("\n".join([head, *parts, "</html>"]), encoding="utf-8", errors="replace")


def _format_table(table: ResultTable, colours: dict[str, str]) -> str:
    def format_cell(text: str, row: int, column: int) -> str:
        is_label = column < table.label_column_count
        is_model_name = not is_label if row == 0 else column == 0 and not table.name.startswith("by-")
        colour = colours.get(text) if is_model_name else None
        swatch = f'<span class="swatch" style="background: {colour}"></span>' if colour else ""
        attributes = ' class="name"' if is_label else ""
        return f"<{'td' if row else 'th'}{attributes}>{swatch}<bdi>{escape(text)}</bdi>"

    def format_row(row: int, cells: list[str]) -> str:
        return "<tr>" + "".join(format_cell(text, row, column) for column, text in enumerate(cells))

    return "".join(f"<table>{''.join(starmap(format_row, enumerate(rows)))}</table>" for rows in table.split_columns())


def _format_image(figures: ResultFigures, figure: NamedFigure) -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(figures.render(figure, 'svg')).decode()}"
    return f'<img alt="{escape(figure.title)}" src="{source}">'
