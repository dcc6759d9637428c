"""The files of articulographs: Carstens `.pos`, NDI Wave `.tsv` and X-ray microbeam `.txy`."""

import re
from pathlib import Path

import numpy as np

from sagittal import Array, Format, RawTrack, SagittalError, TrackOptions, option

from .text import read_numbers, read_table

CARSTENS_FIELDS = ("x", "y", "z", "phi", "theta", "rms", "extra")
BYTES_PER_SENSOR = 4 * len(CARSTENS_FIELDS)  # in one sample
HEADERLESS_SENSOR_COUNTS, HEADERLESS_RATE = (12, 16), 200
NDI_VALID_STATES = ("OK", "55")  # older versions give the state as a number
PELLETS = ("UL", "LL", "T1", "T2", "T3", "T4", "MNI", "MNM")
PELLET_SENSORS = ("ul", "ll", "tt", "tb", "t3", "td", "li", "mnm")
MISTRACKED = 1_000_000


class CarstensOptions(TrackOptions):
    sensor_count: int | None = option(None, "For a file without a header: 12 (AG500) or 16 (early AG501).", ge=1)


class Carstens(Format):
    """Carstens AG500 and AG501 positions."""

    name = "carstens"
    suffixes = (".pos",)
    Options = CarstensOptions
    options: CarstensOptions

    def read_track(self, path: Path) -> RawTrack:
        data, rate = path.read_bytes(), float(HEADERLESS_RATE)
        if data.startswith(b"AG50xDATA"):
            header_size = int(data[:64].splitlines()[1])
            header = dict(re.findall(rb"(\w+)=([\d.]+)", data[:header_size]))
            sensor_count = int(header[b"NumberOfChannels"])
            rate = float(header[b"SamplingFrequencyHz"])
            data = data[header_size:]
        else:
            sensor_count = self.options.sensor_count or _infer_sensor_count(data)
        if not data or len(data) % (sensor_count * BYTES_PER_SENSOR):
            raise SagittalError(
                f"{len(data)} bytes are not whole samples of {sensor_count} sensors; the file may be truncated"
            )
        samples = _decode_samples(data, sensor_count).astype(float)
        samples[(samples[..., :3] == 0).all(axis=2)] = np.nan  # an unconnected channel
        names = [f"Ch{index + 1}_{field}" for index in range(sensor_count) for field in CARSTENS_FIELDS]
        return RawTrack(names, samples.reshape(len(samples), -1), rate=rate, unit="mm")


def _decode_samples(data: bytes, sensor_count: int) -> Array:
    return np.frombuffer(data, "<f4").reshape(-1, sensor_count, len(CARSTENS_FIELDS))


def _infer_sensor_count(data: bytes) -> int:
    """Choose the count that divides the size of `data`; if both do, the one that gives smooth trajectories."""
    candidates = [
        sensor_count for sensor_count in HEADERLESS_SENSOR_COUNTS if not len(data) % (sensor_count * BYTES_PER_SENSOR)
    ]
    if len(candidates) < 2 or not data:
        return (candidates or HEADERLESS_SENSOR_COUNTS)[0]
    mean_steps = {
        sensor_count: np.nanmean(np.abs(np.diff(_decode_samples(data, sensor_count)[..., :3], axis=0)))
        for sensor_count in candidates
    }
    best, worst = sorted(candidates, key=mean_steps.__getitem__)
    if not 5 * mean_steps[best] < mean_steps[worst]:
        raise SagittalError("the number of sensors is ambiguous; set sensor_count=12 or 16")
    return best


class NdiWave(Format):
    """NDI Wave. A sample whose state is not OK is missing."""

    name = "ndi"
    suffixes = (".tsv",)

    @classmethod
    def recognises(cls, path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.search(rb"(?i)q0\W+qx\W+qy\W+qz", file.read(4096)))

    def read_track(self, path: Path) -> RawTrack:
        """WaveFront writes `NAME Frame State Q0 Qx Qy Qz Tx Ty Tz`, or in older versions `ID Status X Y Z Q0 …`."""
        table = read_table(path, lambda cells: "q0" in map(str.lower, cells), "Q0, Qx, Qy and Qz for each sensor")
        header = [name.lower() for name in table.header]
        q0_indices = [index for index, name in enumerate(header) if name == "q0"]
        state_offset, position_offset = (-1, 4) if "tx" in header else (-4, -3)
        sensors = [table.header[index - 3] for index in q0_indices]
        if "tx" not in header or len(set(sensors) - {""}) < len(sensors):
            sensors = [f"S{index + 1}" for index in range(len(sensors))]
        blocks = []
        for index in q0_indices:
            block = np.column_stack([table.parse_numbers(index + position_offset + axis) for axis in range(3)])
            if "stat" in header[index + state_offset]:
                states = table.get_strings(index + state_offset)
                block[[not state.upper().startswith(NDI_VALID_STATES) for state in states]] = np.nan
            block[(np.abs(block) > 1e20).any(axis=1)] = np.nan
            blocks.append(block)
        times = table.parse_numbers(0)
        if not np.isfinite(times).all():
            raise SagittalError(f"line {table.line_numbers[np.isfinite(times).argmin()]}: the time is missing")
        is_increasing = np.diff(np.maximum.accumulate(times), prepend=-np.inf) > 0  # the first timestamps may repeat
        names = [f"{sensor}_{axis}" for sensor in sensors for axis in "xyz"]
        return RawTrack(names, np.hstack(blocks)[is_increasing], times[is_increasing], unit="mm")


class Microbeam(Format):
    """The Wisconsin X-ray microbeam database's `.txy`."""

    name = "xrmb"
    suffixes = (".txy",)

    def read_track(self, path: Path) -> RawTrack:
        table = read_numbers(path)
        if table.shape[1] != 1 + 2 * len(PELLETS):
            raise SagittalError(
                f"expected {1 + 2 * len(PELLETS)} columns (time, then x and y per pellet), got {table.shape[1]}"
            )
        names = [f"{pellet}_{axis}" for pellet in PELLETS for axis in "xy"]
        values = np.where(table[:, 1:] == MISTRACKED, np.nan, table[:, 1:])
        sensors = dict(zip(PELLET_SENSORS, PELLETS))
        return RawTrack(names, values, table[:, 0] / 1e6, unit="um", forward="x", up="y", sensors=sensors)
