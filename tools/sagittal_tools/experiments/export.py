"""An evaluation as files for a paper: tables as CSV and LaTeX, figures as PDF and SVG, and everything as JSON."""

import csv
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import sagittal

from .figures import ResultFigures
from .results import EvaluationResult
from .tables import BREAKDOWNS, ResultTable, assign_letters, format_heading, get_display_names, get_glossary

CsvRow = dict[str, object]
LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "…": r"\dots{}",
    "−": "$-$",
}
SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"


def write_files(
    directory: Path, result: EvaluationResult, tables: Sequence[ResultTable], figures: ResultFigures, overwrite: bool
) -> None:
    texts = {"results.json": result.to_json() + "\n"}
    texts |= {f"{name}.csv": _format_csv(rows, result) for name, rows in _collect_rows(result).items() if rows}
    texts |= {f"{table.name}.tex": _format_latex(table, result) for table in tables if table.name != "by-utterance"}
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    for figure in figures.items:
        files |= {f"{figure.name}.{suffix}": figures.render(figure, suffix) for suffix in ("pdf", "svg")}
    for name, content in files.items():
        with sagittal.replacing_own(directory / name, overwrite=overwrite) as temporary_path:
            temporary_path.write_bytes(content)


def _collect_rows(result: EvaluationResult) -> dict[str, list[CsvRow]]:
    """Return tidy tables, with one number per cell and one observation per row, by file name."""
    tables = {
        "overall": [{"model": m.name} | _flatten_fields(m, "name", "lookahead_ms") for m in result.models],
        "pairs": [_flatten_fields(pair) for pair in result.pairs],
        "sweeps": [_flatten_fields(point) for point in result.sweeps or ()],
    }
    for kind, get_scores in BREAKDOWNS.items():
        for model in result.models:
            for name, score in get_scores(model).items():
                keys: CsvRow = {"model": model.name, kind.replace("-", "_"): name}
                tables.setdefault(f"by-{kind}", []).append(keys | _flatten_fields(score))
                for channel, metrics in getattr(score, "channels", {}).items():
                    tables.setdefault(f"by-{kind}-and-channel", []).append(keys | {"channel": channel} | vars(metrics))
    return tables


def _flatten_fields(record: object, *excluded: str) -> CsvRow:
    """Return the scalar fields of the dataclass `record`, with a column for each bound of an interval."""
    row: CsvRow = {}
    for name, value in vars(record).items():
        if name.endswith("_interval") or name == "improvement_percent":
            prefix = name.removesuffix("_interval")
            row[f"{prefix}_low"], row[f"{prefix}_high"] = value or (None, None)
        elif not isinstance(value, dict | list) and name not in excluded:
            row[name] = value
    return row


def _format_csv(rows: list[CsvRow], result: EvaluationResult) -> str:
    """Each row states what it was scored against, because a table is often shared without the other files."""
    offsets_removed: dict[object, bool] = {model.name: model.offsets_removed for model in result.models}
    rows = [row | {"offsets_removed": offsets_removed[row["model"]], "tracks": result.tracks} for row in rows]
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append))  # only with CRLF endings does it quote a cell with CR
    writer.writerow(rows[0].keys())
    for row in rows:
        writer.writerow(sagittal.escape_formula(cell) if isinstance(cell, str) else cell for cell in row.values())
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


def _format_latex(table: ResultTable, result: EvaluationResult) -> str:
    notes = [*format_heading(result), *(f"{term}: {text}" for term, text in get_glossary(result, [table]).items())]
    lines = [r"% It needs \usepackage{booktabs,graphicx}.", *(f"% {' '.join(note.splitlines())}" for note in notes)]
    # Each block is a separate float, because a float cannot span pages.
    for index, (header, *rows) in enumerate(table.split_columns()):
        caption = f"{table.title}, continued" if index else _format_caption(table, result)
        alignment = "l" * table.label_column_count + "r" * (len(header) - table.label_column_count)
        # Without the braces, a leading [ or * would be parsed as an argument of the preceding line break.
        first, *rest = ("{}" + " & ".join(map(_escape_latex, row)) + r" \\" for row in (header, *rows))
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{_escape_latex(caption)}.}}", SHRINK_TO_FIT + "{%"]
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", first, r"\midrule", *rest, r"\bottomrule"]
        lines += [r"\end{tabular}}", r"\end{table}"]
    return "\n".join([*lines, ""])


def _format_caption(table: ResultTable, result: EvaluationResult) -> str:
    sentences = [table.title]
    if assign_letters(result) and table.rows[0][0] != "model":
        sentences.append("; ".join(get_display_names(result).values()))
    if names := [model.name for model in result.models if model.offsets_removed and not model.variant_of]:
        sentences.append(f"Each speaker's offset is removed for {', '.join(names)}")
    return ". ".join(sentences)


def _escape_latex(text: str) -> str:
    return "".join(LATEX_ESCAPES.get(character, character if character.isprintable() else " ") for character in text)
