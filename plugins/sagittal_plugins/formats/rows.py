"""Incremental writing of a track as CSV or TSV."""

from collections.abc import Mapping
from typing import TextIO

import numpy as np

from sagittal import ORIGIN_COLUMN, Array, Track, as_cell

NUMBER_FORMATS = {"f": "%.3f", "b": "%d", "i": "%d", "u": "%d"}


class RowWriter:
    """Writes consecutive chunks of a track to `file`. The header is written first, and again if the columns change.

    Each row is one `%` operation, since `csv.writer` takes 1.7 times as long for 30 columns of formatted numbers.
    """

    def __init__(self, file: TextIO, separator: str = ",") -> None:
        self._file = file
        self._separator = separator
        self._header: list[str] = []

    def write(self, track: Track) -> None:
        """Write the frames of `track`, with its provenance and origin."""
        if not len(track):
            return
        columns = track.columns()
        columns |= {name: np.full(len(track), value, object) for name, value in track.provenance.to_fields().items()}
        if track.estimated or "speech" in columns:  # unmarked, a measured track could resemble an estimate of 0.1
            columns[ORIGIN_COLUMN] = np.full(len(track), track.estimated)
        self.write_columns(columns)

    def write_columns(self, columns: Mapping[str, Array]) -> None:
        """Write one row per element of the equally long `columns`."""
        separator = self._separator
        if list(columns) != self._header:
            self._header = list(columns)
            self._file.write(separator.join(as_cell(name, separator) for name in columns) + "\n")
        formats = {name: NUMBER_FORMATS.get(column.dtype.kind, "%s") for name, column in columns.items()}
        if "time" in columns and np.abs(columns["time"] - columns["time"].round(3)).max() > 1e-7:
            formats["time"] = "%.6f"
        cells = [
            [as_cell(str(text), separator) for text in column.tolist()] if formats[name] == "%s" else column.tolist()
            for name, column in columns.items()
        ]
        row_format = separator.join(formats.values()) + "\n"
        self._file.write("".join(row_format % row for row in zip(*cells)))
        self._file.flush()
