"""A user's table of speakers, files, words or phones, whose other columns are added to a table from `measure`."""

import unicodedata
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

import numpy as np

import sagittal
from sagittal import Measurements, SagittalError
from sagittal_plugins.formats import read_table

KEY_COLUMNS = ("speaker", "file", "word", "phone")


@dataclass(frozen=True)
class Metadata:
    """The rows of the file at `path`, each a mapping from column name to text."""

    path: Path
    rows: list[dict[str, str]]

    @classmethod
    def read(cls, path: Path) -> "Metadata":
        def is_header(cells: list[str]) -> bool:
            return len(cells) > 1 and any(cell.lower() in KEY_COLUMNS for cell in cells)

        try:
            table = read_table(path, is_header, f"one of {', '.join(KEY_COLUMNS)}, and the columns to add")
        except SagittalError as error:
            raise SagittalError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from error
        names = [name.lower() if name.lower() in KEY_COLUMNS else name for name in table.header]
        columns = {name: table.get_strings(index) for index, name in enumerate(names) if name}
        if len(columns) < sum(map(bool, names)):
            raise SagittalError(f"{path}: two columns have the same name")
        return cls(path, [dict(zip(columns, map(sagittal.from_cell, cells))) for cells in zip(*columns.values())])

    def add_columns(self, table: Measurements) -> tuple[Measurements, list[str]]:
        """Return `table` with the columns of the matching rows, and the keys that no row matches."""
        key_names = [name for name in KEY_COLUMNS if name in self.rows[0]]
        names = [name for name in self.rows[0] if name not in key_names]
        if duplicates := [name for name in names if name.lower() in map(str.lower, table.columns)]:
            raise SagittalError(f"{self.path}: the table already has a column {duplicates[0]!r}; rename it")
        row_keys = list(zip(*(table[name].tolist() for name in key_names)))
        matches = self._match_rows(key_names, set(row_keys))
        values = {}
        for key, rows in matches.items():
            for name in names:
                texts = sorted({row[name] for row in rows} - {""})
                if len(texts) > 1:
                    raise SagittalError(f"{self.path}: {' '.join(key)} has both {name} {texts[0]!r} and {texts[1]!r}")
                values[key, name] = "".join(texts)
        added = {name: np.array([values[key, name] for key in row_keys], object) for name in names}
        return Measurements(table.columns | added), sorted(" ".join(key) for key, rows in matches.items() if not rows)

    def _match_rows(
        self, key_names: list[str], keys: set[tuple[str, ...]]
    ) -> dict[tuple[str, ...], list[dict[str, str]]]:
        """Return the rows that match each of `keys`. An empty cell matches every value."""
        matches: dict[tuple[str, ...], set[int]] = {}
        for position, name in enumerate(key_names):
            indices_by_cell: dict[str, set[int]] = {}
            for index, row in enumerate(self.rows):
                indices_by_cell.setdefault(_normalize_key(name, row[name] or "*"), set()).add(index)
            patterns = [cell for cell in indices_by_cell if "*" in cell]
            indices_by_value = {}
            for value in {key[position] for key in keys}:
                spellings = _list_spellings(name, value)
                cells = spellings + [p for p in patterns if any(fnmatchcase(text, p) for text in spellings)]
                indices_by_value[value] = set().union(*(indices_by_cell.get(cell, ()) for cell in cells))
            for key in keys:
                indices = indices_by_value[key[position]]
                matches[key] = matches[key] & indices if position else indices
        return {key: [self.rows[index] for index in indices] for key, indices in matches.items()}


def _normalize_key(name: str, text: str) -> str:
    return sagittal.normalize_phone(text) if name == "phone" else unicodedata.normalize("NFC", text).casefold()


def _list_spellings(name: str, value: str) -> list[str]:
    """Return the cells that denote `value`. A file may lack its leading directories and its suffix."""
    text = _normalize_key(name, value)
    if name != "file":
        return [text, sagittal.fold_phones([text])[text]] if name == "phone" else [text]
    paths = PurePosixPath(text), PurePosixPath(text).with_suffix("")
    return ["/".join(path.parts[start:]) for path in paths for start in range(len(path.parts))] + [text]
