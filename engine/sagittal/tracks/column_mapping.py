"""Conversion of a file's columns, units and axes to a track. Missing metadata must be given; none is guessed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ..core.constants import Array
from ..core.errors import SagittalError, unknown_name
from ..core.options import Options, option
from .provenance import Provenance
from .track import Track, infer_frame_rate

MILLIMETRES = {"m": 1000, "cm": 10, "mm": 1, "0.01mm": 0.01, "um": 0.001}
"""Each unit of length that a file may use, in mm."""
Unit = Literal["m", "cm", "mm", "0.01mm", "um"]
MAX_MAGNITUDE = 1e12  # no position in any unit, and arithmetic in float32 could overflow
EXAMPLE_SETTINGS = {
    "channels": "channels.tt_x=1 channels.tt_y=3",
    "forward": "forward=x",
    "up": "up=z",
    "unit": "unit=mm",
    "rate": "rate=250",
}


class TrackOptions(Options):
    """The options of every track format. Each overrides the format's own metadata."""

    sensors: dict[str, str | int] = option({}, "Maps a sensor to the file's, by name or number: sensors.tt=Ch3.")
    forward: str = option("", "The file's axis that points forward, such as x, or -x if it points backward.")
    up: str = option("", "The file's axis that points up, such as z.")
    channels: dict[str, str | int] = option({}, "Maps a channel directly to a column: channels.tt_x=-37.")
    unit: Unit | None = option(None, "The unit of length: m, cm, mm, 0.01mm or um.")
    rate: float | None = option(None, "Samples per second, for a file without timestamps.", gt=0)
    missing: float | None = option(None, "The sentinel value of a missing sample.")
    rotation: float = option(0.0, "A rotation about the origin, in degrees; positive raises the front.")
    offset: float = option(0.0, "Seconds to add to the track's times to get the audio's.")
    estimated: bool | None = option(None, "Whether a model made the track; by default, what the file says.")


@dataclass(frozen=True)
class RawTrack:
    """A file's unconverted columns, with the metadata that its format provides. Positions are named `SENSOR_AXIS`.

    Args:
        names: The name of each column of `values`.
        values: An array of shape (samples, columns). NaN is a missing sample.
        times: The time of each row in seconds, if the file has timestamps.
        rate: Samples per second, if the file has a constant rate.
        unit: The unit of length, a key of `MILLIMETRES`.
        forward: The file's axis that points forward, such as `x` or `-x`.
        up: The file's axis that points up.
        extras: Further columns, by name.
    """

    names: Sequence[str]
    values: Array
    times: Array | None = None
    rate: float | None = None
    unit: Unit | None = None
    forward: str = ""
    up: str = ""
    sensors: dict[str, str] = field(default_factory=dict)
    """Sagittal's sensor names, mapped to the file's. If not empty, unlisted sensors are dropped."""
    extras: dict[str, Array] = field(default_factory=dict)
    estimated: bool = False
    """Whether the file says that a model made it."""
    provenance: Provenance = field(default_factory=Provenance)
    """The model and the audio that the file names."""

    @classmethod
    def of(cls, track: Track) -> "RawTrack":
        """Wrap `track`, which is already in mm with x forward and y up."""
        return cls(
            track.channels,
            track.values,
            track.times,
            unit="mm",
            forward="x",
            up="y",
            extras=track.extras,
            estimated=track.estimated,
            provenance=track.provenance,
        )

    def own_sensors(self) -> list[str]:
        """Return the sensor names as spelled in the file."""
        return list(dict.fromkeys(name.rpartition("_")[0] for name in self.names if "_" in name))

    def get_sensor_name(self, sensor: str | int) -> str:
        """Return the file's name for `sensor`, which is that name or a number from 1."""
        names = self.own_sensors() if str(sensor).isdigit() else []
        return names[int(sensor) - 1] if names and 0 < int(sensor) <= len(names) else str(sensor)

    def lacking(self, options: TrackOptions) -> list[str]:
        """Return the names of the required options that neither the file nor `options` specifies."""
        specified = {
            "channels": options.channels or self.own_sensors(),
            "forward": options.channels or not self.own_sensors() or options.forward or self.forward,
            "up": options.channels or not self.own_sensors() or options.up or self.up,
            "unit": options.unit or self.unit,
            "rate": self.times is not None or options.rate or self.rate,
        }
        return [name for name, value in specified.items() if not value]

    def times_with(self, options: TrackOptions) -> Array:
        """Return each row's time in seconds, using `options.rate` and `options.offset`."""
        if self.times is not None:
            return np.asarray(self.times + options.offset)
        if not (rate := options.rate or self.rate):
            raise SagittalError("the file does not specify its rate; give it as rate=HZ")
        return np.arange(len(self.values)) / rate + options.offset

    def as_track(self, options: TrackOptions) -> Track:
        """Convert to mm, with x forward and y up. Raises `SagittalError` if `options` lacks a required value."""
        if missing := self.lacking(options):
            examples = " ".join(EXAMPLE_SETTINGS[name] for name in missing)
            raise SagittalError(
                f"the file does not specify its {', '.join(missing)}; give {'them' if missing[1:] else 'it'} "
                f"with --set or in corpus.toml, as in {examples} (it has {self.summary()})"
            )
        columns = {
            name.lower(): str(column)
            for name, column in (options.channels or self._map_channels_by_axes(options)).items()
        }
        values = np.column_stack([self.read_column(column, options.missing) for column in columns.values()])
        values *= MILLIMETRES[options.unit or self.unit or "mm"]
        channels = tuple(columns)
        if options.rotation:
            _rotate_sensors(values, channels, options.rotation)
        times = self.times_with(options)
        if not len(times) or not np.all(np.diff(times) > 0) or not np.isfinite(times).all():
            raise SagittalError("the times must be finite and increase" if len(times) else "the file has no samples")
        estimated = self.estimated if options.estimated is None else options.estimated
        provenance = self.provenance if estimated else Provenance()
        return Track(channels, times, values, self.extras, estimated, infer_frame_rate(times), provenance)

    def summary(self) -> str:
        """Describe the file's sensors or columns, for an error message."""
        sensors = self.own_sensors()
        axes = dict.fromkeys(name.rpartition("_")[2] for name in self.names if "_" in name)
        return f"sensors {' '.join(sensors)}, each with {' '.join(axes)}" if sensors else f"{len(self.names)} columns"

    def _map_channels_by_axes(self, options: TrackOptions) -> dict[str, str]:
        file_sensors = self.own_sensors()
        axes = {"x": options.forward or self.forward, "y": options.up or self.up}
        if axes["x"].lstrip("+-").lower() == axes["y"].lstrip("+-").lower():
            raise SagittalError(f"forward and up are both {axes['x']}; give each its own axis")
        sensors = options.sensors or self.sensors or {re.sub(r"\W", "_", name): name for name in file_sensors}
        column_names, columns = {name.lower() for name in self.names}, {}
        for sensor, file_sensor in sensors.items():
            for channel_axis, axis in axes.items():
                column = f"{self.get_sensor_name(file_sensor)}_{axis.lstrip('+-')}"
                if options.sensors or column.lower() in column_names:
                    columns[f"{sensor}_{channel_axis}"] = f"-{column}" if axis.startswith("-") else column
        requested_axes = {axis.lstrip("+-").lower() for axis in (options.forward, options.up) if axis}
        if not columns or requested_axes - {name.rpartition("_")[2] for name in column_names}:
            raise SagittalError(f"the file has no axes {axes['x']} and {axes['y']}; it has {self.summary()}")
        return columns

    def read_column(self, reference: str, missing: float | None) -> Array:
        """Return the column that `reference` gives by name or 1-based index. A leading minus sign negates it."""
        name, names = reference.removeprefix("-").lower(), [name.lower() for name in self.names]
        if name.isdigit() and not 0 < int(name) <= len(names):
            raise SagittalError(f"the file has no column {name}; columns are numbered from 1 to {len(names)}")
        if not name.isdigit() and name not in names:
            raise unknown_name("column", name, names)
        column = self.values[:, int(name) - 1 if name.isdigit() else names.index(name)].astype(float)
        column[abs(column) > MAX_MAGNITUDE] = np.nan
        if missing is not None:
            column[np.isclose(column, missing, 1e-6, 0)] = np.nan
        return -column if reference.startswith("-") else column


def _rotate_sensors(values: Array, channels: Sequence[str], degrees: float) -> None:
    for sensor in (name.removesuffix("_x") for name in channels if name.endswith("_x")):
        if f"{sensor}_y" not in channels:
            raise SagittalError(f"a rotation needs {sensor}_y as well as {sensor}_x")
        pair = [channels.index(f"{sensor}_x"), channels.index(f"{sensor}_y")]
        values[:, pair] = rotate_points(values[:, pair], degrees)


def rotate_points(points: Array, degrees: float) -> Array:
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.asarray(points @ np.array([[cosine, sine], [-sine, cosine]]))
