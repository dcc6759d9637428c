"""Tracks: the positions of the articulators over time, measured or estimated."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..core.constants import FRAME_RATE, Array
from ..core.errors import SagittalError, require, unknown_name
from .interpolation import interpolate_frames
from .provenance import Provenance

SPREAD_90 = 1.645
"""An estimate ± this many spreads is its 90% interval."""
ORIGIN_COLUMN = "estimated"
"""The column or field that stores a track's origin in a file: 1 if estimated by a model, 0 if measured."""


@dataclass(frozen=True)
class Track:
    """Articulator positions over time.

    `track["tt_y"]` returns any channel or extra by name, and `to_pandas()` returns them all as a table.

    Args:
        channels: The name of each column of `values`, such as `tt_y`.
        times: The time of each frame in seconds, increasing.
        values: Positions in mm, of shape (frames, channels). NaN is a missing sample.
        extras: Further arrays with one row per frame, such as `speech` or the outputs of post stages.
    """

    channels: tuple[str, ...]
    times: Array
    values: Array
    extras: dict[str, Array] = field(default_factory=dict)
    estimated: bool = False
    """True if a model estimated the positions, False if they were measured."""
    frame_rate: float = FRAME_RATE
    """Frames per second. A model gives `FRAME_RATE`; a track that is read from a file has the rate of its times."""
    provenance: Provenance = field(default_factory=Provenance)
    """The model and the audio of an estimated track."""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, name: str) -> Array:
        """Return the channel, extra or entry of `columns()` called `name`.

        An empty track returns an empty array for any name, since a stream's extras are unknown before its first frame.
        """
        if name in self.channels:
            return self.values[:, self.channels.index(name)]
        if name in self.extras:
            return self.extras[name]
        columns = self.columns()
        if name in columns:
            return columns[name]
        if not len(self):
            return np.empty(0, np.float32)
        raise unknown_name("column", name, columns | self.extras)

    def __iter__(self) -> Iterator[str]:
        """Iterate over the column names, as a pandas DataFrame does."""
        return iter(self.columns())

    def __contains__(self, name: object) -> bool:
        return name in self.extras or name in self.columns()

    @property
    def seq(self) -> Array:
        """The frame numbers of an estimated track."""
        return np.rint(self.times * self.frame_rate).astype(np.int64)

    @property
    def origin(self) -> str:
        """`estimated` or `measured`."""
        return "estimated" if self.estimated else "measured"

    def select_values(self, channels: Sequence[str]) -> Array:
        """Return the positions as (frames, `channels`), with NaN for a channel that the track lacks."""
        return reorder_channels(self.values, self.channels, channels)

    def columns(self) -> dict[str, Array]:
        """Return `time`, the channels and the extras as one-dimensional columns, by name.

        An extra with one value per channel, such as `spread`, becomes `CHANNEL_spread` columns. Other multidimensional
        extras, such as `spectrum`, are omitted.
        """
        columns = {"time": self.times, **dict(zip(self.channels, self.values.T))}
        for name, extra in self.extras.items():
            if extra.ndim == 1:
                columns[name] = extra
            elif extra.shape[1:] == self.values.shape[1:]:
                columns |= {f"{channel}_{name}": column for channel, column in zip(self.channels, extra.T)}
        return columns

    def to_pandas(self) -> Any:
        """Return a `pandas.DataFrame` with one row per frame: `columns()`, any provenance, then `estimated`."""
        pandas = require("pandas", "tables", "Track.to_pandas")
        return pandas.DataFrame(self.columns() | self.provenance.to_fields() | {ORIGIN_COLUMN: self.estimated})

    def to_xarray(self) -> Any:
        """Return an `xarray.Dataset` with `position` over `time` and `channel`, and one variable per extra."""
        xarray = require("xarray", "tables", "Track.to_xarray")
        variables: dict[str, Any] = {"position": (("time", "channel"), self.values, {"units": "mm"})}
        for name, extra in self.extras.items():
            per_channel = extra.shape[1:] == self.values.shape[1:]
            extra_dimensions = ["channel"] if per_channel else [f"{name}_{axis}" for axis in range(1, extra.ndim)]
            variables[name] = (["time", *extra_dimensions], extra)
        coordinates = {"time": ("time", self.times, {"units": "s"}), "channel": list(self.channels)}
        return xarray.Dataset(
            variables, coordinates, self.provenance.to_fields() | {ORIGIN_COLUMN: int(self.estimated)}
        )

    def rows(self, rows: slice | Array) -> "Track":
        """Return the frames selected by `rows`: a slice, a boolean mask or an array of indices."""
        extras = {name: column[rows] for name, column in self.extras.items()}
        return replace(self, times=self.times[rows], values=self.values[rows], extras=extras)

    def evenly_spaced(self, whole_rate: bool = False) -> tuple["Track", float]:
        """Resample to a constant rate from time 0, for formats without timestamps. Return the track and the rate.

        `whole_rate` rounds the rate to an integer. Float columns are interpolated, and are NaN where the track has no
        frame. Other columns come from the nearest frame.
        """
        if not len(self):
            raise SagittalError("the track has no frames to resample")
        rate = float(round(infer_frame_rate(self.times), 0 if whole_rate else 3) or 1)
        if self.times[-1] * rate > 100 * len(self) + 1e6:
            raise SagittalError(f"the track's times run to {self.times[-1]:g} s; set offset=SECONDS to start them at 0")
        times = np.arange(max(round(self.times[-1] * rate), 0) + 1) / rate
        source_indices = np.arange(len(self), dtype=float)
        indices = interpolate_frames(times, self.times, source_indices)
        nearest = np.rint(indices).astype(int)
        indices = np.where(abs(indices - nearest) < 0.02, nearest, indices)  # rounded timestamps must not widen a gap
        is_missing = abs(times - self.times[nearest]) > 0.75 / rate

        def resample_column(column: Array) -> Array:
            result = interpolate_frames(indices, source_indices, column)
            if result.dtype.kind == "f":
                result[is_missing] = np.nan
            return result

        extras = {name: resample_column(column) for name, column in self.extras.items()}
        return replace(self, times=times, values=resample_column(self.values), extras=extras, frame_rate=rate), rate

    @staticmethod
    def join(pieces: Iterable["Track"]) -> "Track":
        """Concatenate `pieces`, the consecutive tracks of one stream."""
        tracks = list(pieces)
        non_empty = [chunk for chunk in tracks if len(chunk)] or tracks[:1]
        return Track(
            non_empty[0].channels,
            np.concatenate([chunk.times for chunk in non_empty]),
            np.concatenate([chunk.values for chunk in non_empty]),
            {name: np.concatenate([chunk.extras[name] for chunk in non_empty]) for name in non_empty[0].extras},
            any(chunk.estimated for chunk in non_empty),
            non_empty[0].frame_rate,
            non_empty[0].provenance if len({chunk.provenance for chunk in non_empty}) == 1 else Provenance(),
        )


def reorder_channels(values: Array, channels: Sequence[str], output_channels: Sequence[str]) -> Array:
    """Convert `values` from (frames, `channels`) to (frames, `output_channels`), with NaN for an absent channel."""
    columns, missing = dict(zip(channels, values.T)), np.full(len(values), np.nan, np.float32)
    return np.column_stack([columns.get(name, missing) for name in output_channels])


def infer_frame_rate(times: Array) -> float:
    """Return the frames per second of the increasing `times`, ignoring gaps; `FRAME_RATE` for a single frame."""
    if len(times) < 2:
        return FRAME_RATE
    steps = np.diff(times)
    steps = steps[steps < 1.5 * np.median(steps)]
    rate = 1 / float(steps.mean())
    # Timestamps that were rounded to milliseconds must not turn 30 into 29.995.
    rounding_error = 1e-3 if np.allclose(times, times.round(3), rtol=0, atol=1e-9) else 1e-6
    is_integer = rate >= 1 and abs(rate - round(rate)) <= rate * rounding_error / steps.sum()
    return round(rate) if is_integer else round(rate, 3) or rate
