"""Plain matrices in `.mat` and `.npy`, and tracks in `.npz`."""

from pathlib import Path

import numpy as np

from sagittal import (
    ORIGIN_COLUMN,
    Array,
    Destination,
    Format,
    RawTrack,
    SagittalError,
    Track,
    TrackOptions,
    open_zip,
    option,
)

from .matfile import load_mat
from .origin import pop_origin

MAX_COLUMN_COUNT = 1000


class MatrixOptions(TrackOptions):
    per_sensor: str = option("", "The columns that each sensor has, in order, such as x,y,z,phi,theta,rms.")
    variable: str = option("", "The matrix to read, if a .mat file holds several.")
    transposed: bool = option(False, "Each column is a sample.")


def matrix_to_raw_track(matrix: Array, options: MatrixOptions) -> RawTrack:
    """Name the columns of `matrix` by `options.per_sensor`, or else by number."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiu":
        raise SagittalError(f"expected a matrix of numbers, got {matrix.dtype} of shape {matrix.shape}")
    matrix = matrix.T if options.transposed else matrix
    column_count = matrix.shape[1]
    fields = options.per_sensor.replace(",", " ").split()
    if column_count > MAX_COLUMN_COUNT:
        raise SagittalError(f"the matrix has {column_count} columns; if those are the samples, set transposed=true")
    if not fields:
        return RawTrack([f"column{index + 1}" for index in range(column_count)], matrix)
    if column_count % len(fields):
        raise SagittalError(f"{column_count} columns are not a multiple of the {len(fields)} fields in per_sensor")
    names = [f"S{index + 1}_{field}" for index in range(column_count // len(fields)) for field in fields]
    return RawTrack(names, matrix)


class Matrix(Format):
    """A matrix with a row per sample, in `.mat` or `.npy`."""

    name = "matrix"
    suffixes = (".mat", ".npy")
    Options = MatrixOptions
    options: MatrixOptions

    def read_track(self, path: Path) -> RawTrack:
        if path.suffix.lower() == ".npy":  # memory mapping checks the header's shape against the file size
            return matrix_to_raw_track(np.array(np.load(path, mmap_mode="r")), self.options)
        matrices = {name: value for name, value in load_mat(path).items() if np.ndim(value) == 2}
        variable = self.options.variable or (next(iter(matrices)) if len(matrices) == 1 else "")
        if variable not in matrices:
            raise SagittalError(f"select a matrix with variable=NAME; the file has: {', '.join(matrices) or 'none'}")
        return matrix_to_raw_track(matrices[variable], self.options)


class Npz(Format):
    """NumPy's `.npz`, with `time`, `channels`, `values`, `estimated` and any further columns."""

    name = "npz"
    suffixes = (".npz",)

    def read_track(self, path: Path) -> Track:
        open_zip(path).close()  # checks the uncompressed size
        with np.load(path) as archive:
            arrays = dict(archive)
        if not {"time", "channels", "values"} <= arrays.keys():
            raise SagittalError(f"expected the arrays time, channels and values, got {', '.join(arrays)}")
        channels = tuple(arrays.pop("channels").tolist())
        times = arrays.pop("time")
        values = arrays.pop("values")
        if values.shape != (len(times), len(channels)):
            raise SagittalError(f"values must have shape {(len(times), len(channels))}, got {values.shape}")
        estimated, provenance = pop_origin(arrays, times)
        extras = {name: array for name, array in arrays.items() if array.shape[:1] == times.shape}
        return Track(channels, times, values, extras, estimated, provenance=provenance)

    def write_track(self, to: Destination, track: Track) -> None:
        fields = {"time": track.times, "channels": track.channels, ORIGIN_COLUMN: track.estimated}
        arrays = {name: np.asarray(value) for name, value in (fields | track.provenance.to_fields()).items()}
        with to.scratch.open("wb") as file:
            np.savez(file, values=track.values, **track.extras | arrays)  # type: ignore[arg-type]
