"""The table that `measure` returns."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ..core.constants import Array
from ..core.csv_cells import escape_formula
from ..core.errors import SagittalError, require, unknown_name
from ..core.input_files import PathLike
from ..core.outputs import replacing_own
from ..tracks.frames import Columns
from ..tracks.labels import normalize_phone
from .gestures import LANDMARK_COLUMNS

SEPARATORS = {".csv": ",", ".tsv": "\t"}
TIMES = ("start", "end", "duration", *LANDMARK_COLUMNS)
SPREAD_SUFFIX = "_spread"
PHONE_COLUMNS = ("phone", "previous", "next")
ROWS_PER_BLOCK = 5000


@dataclass(frozen=True)
class Measurements:
    """A table of `columns` with a row for each phone. `table["ll_y"]` is a NumPy array, with NaN for missing values."""

    columns: Columns

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __getitem__(self, name: str) -> Array:
        if name not in self.columns:
            raise unknown_name("column", name, self.columns)
        return self.columns[name]

    def rows(self, rows: slice | Array) -> "Measurements":
        """Select `rows` by a slice, a mask or indices, as in `table.rows(table["phone"] == "AA")`."""
        return Measurements({name: column[rows] for name, column in self.columns.items()})

    def to_pandas(self) -> Any:
        """Return the table as a pandas `DataFrame`."""
        return require("pandas", "tables", "to_pandas").DataFrame(self.columns)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the `.csv` or `.tsv` file `path`. Without `overwrite`, only unchanged Sagittal output is replaced."""
        separator = self.separator_for(Path(path))
        with (
            replacing_own(path, overwrite=overwrite) as temporary_path,
            temporary_path.open("w", encoding="utf-8", newline="") as out,
        ):
            self.write(out, separator)

    def write(self, file: TextIO, separator: str = ",") -> None:
        """Write the table to the open text `file` with `separator`. A missing number is `NA`, for R and pandas."""
        writer = csv.writer(file, delimiter=separator, lineterminator="\n")
        writer.writerow(map(escape_formula, self.columns))
        for start in range(0, len(self), ROWS_PER_BLOCK):
            block = self.rows(slice(start, start + ROWS_PER_BLOCK))
            writer.writerows(zip(*(_format_cells(name, column) for name, column in block.columns.items())))

    @classmethod
    def join(cls, pieces: Sequence[Columns]) -> "Measurements":
        """Concatenate the rows of `pieces`. A column that a chunk lacks is NaN in its rows."""
        names = dict.fromkeys(name for chunk in pieces for name in chunk)
        gaps = [np.full(len(chunk["phone"]), np.nan) for chunk in pieces]
        return cls({name: np.concatenate([p.get(name, gap) for p, gap in zip(pieces, gaps)]) for name in names})

    @staticmethod
    def separator_for(path: Path) -> str:
        """Return the separator for the suffix of `path`."""
        if path.suffix.lower() not in SEPARATORS:
            raise SagittalError(f"{path}: unsupported table extension {path.suffix!r}; use {' or '.join(SEPARATORS)}")
        return SEPARATORS[path.suffix.lower()]


def unify_spellings(table: Measurements) -> Measurements:
    """Spell phones that look alike, such as `g` and `ɡ`, in the commonest way, so that they group as one."""
    counts = Counter(table.columns.get("phone", ()))
    spellings = {normalize_phone(phone): phone for phone, _ in reversed(counts.most_common())}
    unified = {phone: spellings[normalize_phone(phone)] for phone in counts}
    return Measurements(
        {
            name: np.array([unified.get(phone, phone) for phone in column], object) if name in PHONE_COLUMNS else column
            for name, column in table.columns.items()
        }
    )


def _format_cells(name: str, column: Array) -> list[str]:
    if column.dtype == object:
        escaped = {text: escape_formula(text.replace("\r", " ")) for text in set(column.tolist())}
        return [escaped[text] for text in column.tolist()]
    style = "%.4f " if name in TIMES else "%.3f "
    return (style * len(column) % tuple(column.tolist())).replace("nan", "NA").split()
