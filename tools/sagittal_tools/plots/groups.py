"""The rows of a table from `measure`, read and grouped by phone, colour and panel."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import sagittal
from sagittal import Anatomy, Array, Measurements, SagittalError, Track, unknown_name
from sagittal_plugins.formats import read_table

from .style import COLOURS

TEXT_COLUMNS = ("phone", "speaker", "origin")
PHONE_COLUMNS = ("phone", "previous", "next")
MAX_PANELS = 24
EMPTY_GROUP = "(none)"
FULL_TABLE_HINT = "measure all phones, and select them with `plot --phones`"


@dataclass(frozen=True)
class Groups:
    """Row masks by name. The masks of `colours` and `panels` select only rows of `phones`."""

    phones: dict[str, Array]
    colour_column: str
    colours: dict[str, Array]
    panel_column: str | None
    panels: dict[str, Array]

    @classmethod
    def of(
        cls, table: Measurements, phones: dict[str, Array], colour_column: str, panel_column: str | None
    ) -> "Groups":
        is_drawn = np.any(list(phones.values()), axis=0)

        def split_rows(column: str, option: str, max_count: int) -> dict[str, Array]:
            names = dict.fromkeys(phones if column == "phone" else table[column][is_drawn])
            if len(names) > max_count:
                raise SagittalError(f"{option} takes a column of at most {max_count} values; {column} has {len(names)}")
            return {name: is_drawn & (table[column] == name) for name in names}

        colours = split_rows(colour_column, "--color", len(COLOURS)) if colour_column != "phone" else phones
        panels = split_rows(panel_column, "--panels", MAX_PANELS) if panel_column else {"": is_drawn}
        return cls(phones, colour_column, colours, panel_column, panels)


def read_measurements(path: Path, group_columns: Sequence[str] = ()) -> Measurements | None:
    """Read the measures and the lower-case `group_columns`. Return None if `path` is not a table from `measure`."""
    if path.suffix.lower() not in (".csv", ".tsv") or not path.is_file():
        return None
    with path.open("rb") as file:
        lines = file.read(1 << 16).lower().splitlines()
    if not any(all(name.encode() in line for name in TEXT_COLUMNS) for line in lines):
        return None
    try:
        table = read_table(path, lambda cells: set(TEXT_COLUMNS) <= set(map(str.lower, cells)), ", ".join(TEXT_COLUMNS))
        names, columns = [name.lower() for name in table.header], {}
        # Rows added in a spreadsheet, such as totals, lack a phone or an origin.
        phones, origins = (table.get_strings(names.index(name)) for name in ("phone", "origin"))
        tokens = [bool(phone and origin) for phone, origin in zip(phones, origins)]
        if not any(tokens):
            raise SagittalError("no row has both a phone and an origin")
        table = table if all(tokens) else table.select_rows(tokens)
        if unknown := [name for name in group_columns if name not in names]:
            raise unknown_name("column", unknown[0], names)
        for index, name in enumerate(names):
            if name in (*TEXT_COLUMNS, "palate", *group_columns):
                cells = table.get_strings(index)
                texts = {cell: unicodedata.normalize("NFC", sagittal.from_cell(cell)) for cell in set(cells)}
                columns[name] = np.array([texts[cell] or EMPTY_GROUP for cell in cells], object)
            elif re.fullmatch(r"\w+_(x|y|at_\d+|[xy]_spread)|t[tbd]_(degree|place)", name):
                columns[name] = table.parse_numbers(index)
    except SagittalError as error:
        raise SagittalError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from error
    return Measurements(columns | {"origin": np.array([origin.lower() for origin in columns["origin"]], object)})


def fold_spellings(table: Measurements) -> Measurements:
    """Give each phone one spelling without its stress mark, so that `AH0` is `AH1` and `g` is `ɡ`."""
    names = [name for name in PHONE_COLUMNS if name in table.columns]
    folded = sagittal.fold_phones({phone for name in names for phone in table[name]})
    return Measurements(table.columns | {name: np.array([folded[p] for p in table[name]], object) for name in names})


def group_tokens(row_phones: Array, phones: Sequence[str], max_count: int) -> dict[str, Array]:
    """Return a row mask for each of `phones`; by default, for the `max_count` most frequent."""
    matches = sagittal.match_phones(phones, set(row_phones))
    for phone in phones:
        if phone not in matches:
            raise unknown_name("phone", phone, set(row_phones))
    if len(phones) > max_count:
        raise SagittalError(f"--phones takes at most {max_count} phones for this figure, got {len(phones)}")
    selected = [matches[phone] for phone in phones] or sorted(
        name for name, _ in Counter(row_phones).most_common(max_count)
    )
    return {phone: row_phones == phone for phone in selected}


def list_point_columns(table: Measurements, channel: str) -> list[str]:
    return [name for name in table.columns if name.rpartition("_at_")[0] == channel]


def has_model_origin(table: Measurements, anatomy: Anatomy) -> bool:
    """Return whether every speaker's rows are estimates in the coordinates of the model's `anatomy`."""
    if "measured" in table["origin"] or not set(anatomy.channels) <= set(table.columns):
        return False
    values = np.column_stack([table[name] for name in anatomy.channels])
    midpoints = Track(anatomy.channels, np.arange(len(table)), values, {}, estimated=True)
    return all(anatomy.holds(midpoints.rows(table["speaker"] == speaker)) for speaker in set(table["speaker"]))


def index_speakers(table: Measurements) -> Array:
    """Number the coordinate systems of the rows: one for each speaker's measurements, and one for their estimates."""
    return np.asarray(np.unique(table["origin"] + " " + table["speaker"], return_inverse=True)[1])


def remove_speaker_offsets(table: Measurements, channels: Sequence[str]) -> Measurements:
    """Move the speakers to a common origin, in the midpoint and trajectory columns of `channels`."""
    speaker_indices = index_speakers(table)
    phone_indices = np.unique(table["phone"], return_inverse=True)[1]
    columns = dict(table.columns)
    for channel in channels:
        if names := [name for name in (channel, *list_point_columns(table, channel)) if name in columns]:
            offsets = _fit_speaker_offsets(table[names[0]], speaker_indices, phone_indices)
            columns |= {name: table[name] - offsets[speaker_indices] for name in names}
    return Measurements(columns)


def _fit_speaker_offsets(values: Array, speaker_indices: Array, phone_indices: Array) -> Array:
    """Fit values = offset[speaker] + mean[phone] by least squares, and return the offsets, which sum to 0.

    A speaker's plain mean would also depend on which phones that speaker has in the table. The arguments are (rows,).
    """
    valid = np.isfinite(values)
    counts, sums = np.zeros((2, speaker_indices.max() + 1, phone_indices.max() + 1))
    np.add.at(counts, (speaker_indices, phone_indices), valid)
    np.add.at(sums, (speaker_indices, phone_indices), np.where(valid, values, 0))
    # The normal equations, with the phone means eliminated.
    weights = counts / np.maximum(counts.sum(axis=0), 1)
    matrix = np.diag(counts.sum(axis=1)) - weights @ counts.T
    offsets = np.linalg.lstsq(matrix, sums.sum(axis=1) - weights @ sums.sum(axis=0), rcond=1e-10)[0]
    if np.linalg.matrix_rank(matrix, tol=1e-6) < counts.any(axis=1).sum() - 1:
        raise SagittalError(f"some speakers share no phone, so their origins cannot be aligned; {FULL_TABLE_HINT}")
    return np.asarray(offsets)
