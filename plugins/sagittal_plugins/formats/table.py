"""Tracks as CSV or TSV: a `time` column in seconds, a column per channel, then any extras."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from sagittal import (
    MILLIMETRES,
    ORIGIN_COLUMN,
    PROVENANCE_COLUMNS,
    Array,
    Destination,
    Format,
    Options,
    RawTrack,
    SagittalError,
    Track,
    from_cell,
)

from .arrays import MatrixOptions, matrix_to_raw_track
from .origin import pop_origin
from .rows import RowWriter
from .text import TextTable, read_numbers, read_table

CHANNEL_NAME = re.compile(r"[^\W_]\w*_[xyz]")
TIME_NAME = re.compile(r"time(?:[ _./]*[(\[]?(s|sec|secs|seconds|ms|msec)[)\].]?)?")
BUILT_IN_EXTRA = re.compile(rf"{ORIGIN_COLUMN}(_by|_from)?|speech|level|phone|ipa|pitch|voiced|other_voice|\w+_spread")
TEXT_EXTRAS = ("phone", "ipa", *PROVENANCE_COLUMNS)  # text even if every cell is empty or, as in SAMPA, a digit
FLAGS = {"0": False, "1": True, "false": False, "true": True}  # pandas, R and spreadsheets write the words
UNIT_NAMES = {"µm": "um", "μm": "um"} | {unit: unit for unit in MILLIMETRES}
# `(cm)` and `[cm]`, or a known unit after a separator; R turns `ll_x (cm)` into `ll_x..cm.`
NAME_WITH_UNIT = re.compile(rf"(.*?)(?:[ _]?[(\[](?:in )? ?(.*?) ?[)\]]|[ _./,]+({'|'.join(UNIT_NAMES)})\.?)")


class Csv(Format):
    """Comma-separated tracks. Other separators, decimal commas and title rows are read too."""

    name = "csv"
    suffixes: ClassVar[tuple[str, ...]] = (".csv",)
    separator = ","

    Options: ClassVar[type[Options]] = MatrixOptions
    options: MatrixOptions

    def read_track(self, path: Path) -> RawTrack:
        configured_columns = [str(column).removeprefix("-") for column in self.options.channels.values()]
        if self.options.per_sensor or (configured_columns and all(map(str.isdigit, configured_columns))):
            return matrix_to_raw_track(read_numbers(path), self.options)
        configured_names = {_split_unit(name)[0]: name for name in configured_columns}
        expected = ", ".join(configured_columns) or "time, then channels such as tt_x"
        table = read_table(path, partial(_is_header, set(configured_names)), expected, _is_recorder_header)
        names, units = zip(*map(_split_unit, table.header))
        if duplicates := {name for name in names if name and names.count(name) > 1}:
            raise SagittalError(f"column {duplicates.pop()} appears twice; rename or remove one")
        time_index = next((index for index, name in enumerate(names) if TIME_NAME.fullmatch(name)), None)
        channels = {
            index: name for index, name in enumerate(names) if name in configured_names or CHANNEL_NAME.fullmatch(name)
        }
        if not configured_names:
            _check_units(table.header, names)
        extra_indices = [index for index, name in enumerate(names) if name and index not in (time_index, *channels)]
        times = None if time_index is None else _parse_times(table, time_index)
        extras = {_normalize_extra_name(table.header[index]): _parse_extra(table, index) for index in extra_indices}
        extras = group_channel_extras(extras, list(channels.values()))
        estimated, provenance = pop_origin(extras, times)
        values = np.column_stack([table.parse_numbers(index) for index in channels])
        unit = _convert_to_common_unit(values, [units[index] for index in channels], self.options.unit)
        is_planar = not any(name.endswith("_z") for name in channels.values())  # with three axes, `up` is unknown
        return RawTrack(
            [configured_names.get(name, name) for name in channels.values()],
            values,
            times,
            unit=unit,
            forward="x" if is_planar else "",
            up="y" if is_planar else "",
            extras=extras,
            estimated=estimated,
            provenance=provenance,
        )

    def write_track(self, to: Destination, track: Track) -> None:
        self.write_pieces(to, [track])

    def write_pieces(self, to: Destination, pieces: Iterable[Track]) -> None:
        with to.scratch.open("w", encoding="utf-8", newline="") as file:
            writer = RowWriter(file, self.separator)
            for chunk in pieces:
                writer.write(chunk)


class Tsv(Csv):
    """Tab-separated tracks."""

    name = "tsv"
    suffixes = (".tsv",)
    separator = "\t"


def _split_unit(cell: str) -> tuple[str, str]:
    """Split `cell` into a normalised name and a unit of length, if any: `TT X (cm)` -> `tt_x`, `cm`."""
    name, unit = " ".join(cell.lower().split()), ""
    if (match := NAME_WITH_UNIT.fullmatch(name)) and (match[2] or match[3]) in UNIT_NAMES:
        name, unit = match[1], UNIT_NAMES[match[2] or match[3]]
    return re.sub(r"(?:[ .-]|(?<=^(?:ul|ll|li|tt|tb|td)))([xyz])$", r"_\1", name), unit


def _parse_channel_name(name: str) -> str:
    """Return `name` without any bracketed suffix if that is a channel name, or else an empty string."""
    bare_name = _split_unit(re.sub(r" ?[(\[].*", "", name))[0]
    return bare_name if CHANNEL_NAME.fullmatch(bare_name) else ""


def _check_units(header: Sequence[str], names: Sequence[str]) -> None:
    for cell, name in zip(header, names):
        if (channel := _parse_channel_name(name)) and channel not in names:
            raise SagittalError(
                f"column {cell!r} has no unit that Sagittal knows; rename it {channel}, "
                f"or `{channel} (UNIT)` with one of {', '.join(MILLIMETRES)}"
            )


def _convert_to_common_unit(values: Array, units: list[str], configured_unit: str | None) -> Any:
    """Return the unit of `values`. If `units` differ, scale `values` in place to `configured_unit` or mm."""
    if len(set(units)) == 1:
        return units[0] or "mm"
    common_unit = configured_unit or "mm"
    values *= [MILLIMETRES[unit or common_unit] / MILLIMETRES[common_unit] for unit in units]
    return common_unit


def _is_header(required_names: set[str], cells: list[str]) -> bool:
    names = [_split_unit(cell)[0] for cell in cells]
    if required_names:
        return required_names <= set(names)
    channel_count = sum(bool(_parse_channel_name(name)) for name in names)
    return channel_count > 1 or (channel_count == 1 and any(map(TIME_NAME.fullmatch, names)))


def _is_recorder_header(header: list[str]) -> bool:
    """Detect a file of the record sink, which a full disk can truncate within a row."""
    return "speech" in header and "level" in header


def _parse_times(table: TextTable, column: int) -> Array:
    times = table.parse_numbers(column) / (1000 if re.search(r"ms(ec)?\W*$", table.header[column].lower()) else 1)
    if len(invalid_rows := np.flatnonzero(~(np.diff(times, prepend=-np.inf) > 0) | np.isinf(times))):
        raise SagittalError(f"line {table.line_numbers[invalid_rows[0]]}: the time is missing or does not increase")
    return times


def group_channel_extras(extras: dict[str, Array], channels: Sequence[str]) -> dict[str, Array]:
    """Invert `Track.columns`: stack the `CHANNEL_NAME` columns of `extras` into one extra `NAME`."""
    prefix = f"{channels[0]}_"
    for name in [key.removeprefix(prefix) for key in extras if key.startswith(prefix)]:
        if all(f"{channel}_{name}" in extras for channel in channels):
            extras[name] = np.column_stack([extras.pop(f"{channel}_{name}") for channel in channels])
    return extras


def _normalize_extra_name(cell: str) -> str:
    """Lower-case the built-in column names. Others, such as `jawOpen`, keep their case."""
    return cell.lower() if BUILT_IN_EXTRA.fullmatch(cell.lower()) else cell


def _parse_extra(table: TextTable, column: int) -> Array:
    """Parse `column` as flags if possible, else as numbers, else as text."""
    if table.header[column].lower() not in TEXT_EXTRAS:
        if table.columns[column].partition("\n")[0].strip().lower() in FLAGS:  # avoids a full scan of other columns
            with suppress(KeyError):
                return np.array([FLAGS[text.lower()] for text in table.get_strings(column)])
        with suppress(SagittalError):
            return table.parse_numbers(column)
    return np.array([from_cell(text) for text in table.get_strings(column)])
