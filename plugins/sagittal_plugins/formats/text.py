"""Delimited text tables, in the dialects of spreadsheets and lab software."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

import numpy as np

from sagittal import Array, SagittalError, read_text

SEPARATORS = ("\t", ";", ",", "|", " ")
MISSING_VALUES = frozenset({"", "na", "n/a", "#n/a", "null", "none"})
NUMBER = re.compile(r"\s*([-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?|nan)\s*", re.IGNORECASE)
COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # excludes spreadsheet errors such as #DIV/0!
THOUSANDS_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

MAX_HEADER_LINES = 200  # including the titles above the header
MIN_NUMBERS_WITH_BAD_CELL = 5
BLOCK_ROW_COUNT = 200  # small enough to stay in the CPU cache while it is transposed
HeaderPredicate = Callable[[list[str]], bool]


@dataclass(frozen=True)
class TextTable:
    header: list[str]
    columns: list[str]
    """One string per column with a line per cell, which takes a tenth of the memory of a list of cells."""
    line_numbers: list[int]

    def select_rows(self, mask: Sequence[bool]) -> "TextTable":
        """Return the rows where `mask` is true; there must be at least one."""
        columns = ["\n".join(compress(column.split("\n"), mask)) for column in self.columns]
        return TextTable(self.header, columns, list(compress(self.line_numbers, mask)))

    def get_strings(self, column: int) -> list[str]:
        return list(map(str.strip, self.columns[column].split("\n")))

    def parse_numbers(self, column: int) -> Array:
        """Parse `column` as floats. `MISSING_VALUES` become NaN, and a comma may be the decimal mark."""
        try:
            return np.array(self.columns[column].split("\n"), float)
        except ValueError:
            cells = self.get_strings(column)
        comma_cells = [cell for cell in cells if "," in cell]
        if comma_cells and any("." in cell for cell in cells) and any(map(THOUSANDS_GROUPED.fullmatch, comma_cells)):
            raise SagittalError(f"column {self.header[column]} has both commas and points in its numbers; use points")
        return np.array([self._parse_number(cell, line, column) for cell, line in zip(cells, self.line_numbers)])

    def _parse_number(self, cell: str, line: int, column: int) -> float:
        try:
            return np.nan if cell.lower() in MISSING_VALUES else float(cell.replace(",", ".").replace("−", "-"))
        except ValueError:
            raise SagittalError(f"line {line}: {cell[:30]!r} in column {self.header[column]} is not a number") from None


def read_table(
    path: Path, is_header: HeaderPredicate, expected: str, may_be_truncated: HeaderPredicate | None = None
) -> TextTable:
    """Read the table below the first line that `is_header` accepts, with the separator that it accepts.

    Args:
        path: A UTF-8 text file.
        is_header: A predicate on the cells of a line.
        expected: The expected columns, for the error message.
        may_be_truncated: A predicate on the header; if true, an incomplete last row is dropped.
    """
    text = read_text(path)
    lines = text.splitlines()
    for header_index, line in enumerate(lines[:MAX_HEADER_LINES]):
        for separator in SEPARATORS:
            header = [cell.strip() for cell in _split_line(line, separator)]
            if not is_header(header):
                continue
            has_unterminated_row = not text.endswith("\n") and len(lines) > header_index + 1
            if has_unterminated_row and may_be_truncated and may_be_truncated(header):
                last_row = _split_line(lines[-1], separator)
                if len(last_row) < len(header) or last_row[-1] in ("", "-"):
                    lines.pop()
            return _parse_body(lines, header_index, header, separator)
    raise SagittalError(f"no header row found; expected the columns {expected}")


def read_numbers(path: Path) -> Array:
    """Read the numeric matrix in `path`, skipping any titles and header above it."""
    lines = read_text(path).splitlines()
    for header_index, line in enumerate(lines[:MAX_HEADER_LINES]):
        for separator in SEPARATORS:
            cells = _split_line(line.rstrip(";,\t "), separator)
            if _is_numeric_row(cells):
                table = _parse_body(lines, header_index - 1, [str(index + 1) for index in range(len(cells))], separator)
                return np.column_stack([table.parse_numbers(index) for index in range(len(cells))])
    raise SagittalError("the file has no rows of numbers")


def _is_numeric_row(cells: list[str]) -> bool:
    """Accept a long row with one bad cell too, so that it raises an error and is not skipped as a header."""
    text_count = sum(not NUMBER.fullmatch(cell) and cell.lower() not in MISSING_VALUES for cell in cells)
    number_count = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
    return len(cells) > 1 and (not text_count or (text_count == 1 and number_count >= MIN_NUMBERS_WITH_BAD_CELL))


def _split_lines(lines: list[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True)


def _split_line(line: str, separator: str) -> list[str]:
    return next(_split_lines([line], separator), [])


def _parse_body(lines: list[str], header_index: int, header: list[str], separator: str) -> TextTable:
    width = max(index for index, name in enumerate(header) if name) + 1
    line_numbers: list[int] = []

    def iterate_rows() -> Iterator[list[str]]:
        for line_number, row in enumerate(_split_lines(lines[header_index + 1 :], separator), header_index + 2):
            if not any(map(str.strip, row)) or COMMENT.match(row[0]) or (row == header and not header[0].isdigit()):
                continue
            if len(row) < width or (len(row) > len(header) and any(map(str.strip, row[len(header) :]))):
                raise SagittalError(f"line {line_number} has {len(row)} cells where the header has {width}")
            line_numbers.append(line_number)
            yield row

    row_iterator, blocks = iterate_rows(), []
    while block := list(islice(row_iterator, BLOCK_ROW_COUNT)):
        blocks.append(["\n".join(cells) for cells in islice(zip(*block), width)])
    if not blocks:
        raise SagittalError("the table has a header but no rows")
    return TextTable(header[:width], ["\n".join(column_blocks) for column_blocks in zip(*blocks)], line_numbers)
