"""Packs the frames of many streams into msgpack at once.

msgpack lets any number be written at its full width, so every frame can have the same layout: a row of bytes in which
only the numbers and the texts change. Filling in the rows takes a few array assignments, however many there are.
"""

from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import msgpack
import numpy as np

from ...core.constants import FRAME_RATE, Array
from ...tracks.frames import Columns
from .messages import round_column

FALSE, FLOAT64, INT64, NIL, STR8 = 0xC2, 0xCB, 0xD3, 0xC0, 0xD9
MAX_STRING_BYTES = 255
FrameLayout = tuple[tuple[str, np.dtype, tuple[int, ...]], ...]


class PackedFrames(NamedTuple):
    data: bytes
    offsets: list[int]
    """The start of each frame in `data`, followed by the length of `data`."""


def pack_frames(seq: Array, columns: Columns) -> PackedFrames | None:
    """Encode the result of `messages.frames` for `seq` and `columns`. Return None if a column has no fixed layout."""
    all_columns = {"seq": seq, "time": seq / FRAME_RATE, **columns}
    compiled = _build_template(tuple((name, column.dtype, column.shape[1:]) for name, column in all_columns.items()))
    if compiled is None:
        return None
    template, offsets = compiled
    rows = np.empty((len(seq), len(template)), np.uint8)
    rows[:] = template
    padded: list[tuple[int, int, Array]] = []  # cells with padding: offset, width, used bytes
    for offset, column in zip(offsets, all_columns.values()):
        if column.dtype.kind == "b":
            np.add(
                column.reshape(len(seq), -1), FALSE, out=_view_cells(rows, offset, column, "u1", 1), casting="unsafe"
            )
        elif column.dtype.kind == "U":
            width = column.itemsize  # NumPy keeps four bytes per character, the maximum in UTF-8
            texts = _encode_strings(column)
            rows[:, offset + 1] = lengths = np.strings.str_len(texts)
            _view_cells(rows, offset + 2, column, f"S{width}", width)[:, 0] = texts
            padded.append((offset + 2, width, lengths))
        elif column.dtype.kind == "f":
            numbers = round_column(column).reshape(len(seq), -1)
            _view_cells(rows, offset + 1, column, ">f8", 9)[:] = numbers
            if not np.isfinite(numbers.sum()):
                if column.ndim > 1:
                    return None
                is_finite = np.isfinite(column)
                rows[~is_finite, offset] = NIL
                padded.append((offset + 1, 8, 8 * is_finite))
        else:
            _view_cells(rows, offset + 1, column, ">i8", 9)[:] = column.reshape(len(seq), -1)
    return _remove_padding(rows, padded)


def _encode_strings(column: Array) -> Array:
    """Encode `column` as fixed-width UTF-8. A phone column has few distinct values, and each is encoded once."""
    texts = column.tolist()
    encoded = {text: text.encode(errors="replace").ljust(column.itemsize, b"\0") for text in set(texts)}
    return np.frombuffer(b"".join(map(encoded.__getitem__, texts)), f"S{column.itemsize}")


def _view_cells(rows: Array, offset: int, column: Array, dtype: str, stride: int) -> Array:
    """Return a (frames, cells) view of `rows`, whose cells start at `offset` and are `stride` bytes apart."""
    return np.ndarray((len(rows), column.size // len(rows)), dtype, rows, offset, (rows.shape[1], stride))


def _remove_padding(rows: Array, padded: list[tuple[int, int, Array]]) -> PackedFrames:
    keep_mask, sizes = np.ones(rows.shape, bool), np.full(len(rows), rows.shape[1])
    for offset, width, used_bytes in padded:
        keep_mask[:, offset : offset + width] = np.arange(width) < used_bytes[:, None]
        sizes += used_bytes - width
    return PackedFrames(rows[keep_mask].tobytes(), list(accumulate(sizes.tolist(), initial=0)))


@lru_cache(64)
def _build_template(layout: FrameLayout) -> tuple[Array, list[int]] | None:
    """Return the bytes that all frames share, and the offset of each column's first cell."""
    packer, offsets = msgpack.Packer(), []
    row = packer.pack_map_header(len(layout) + 1) + packer.pack("type") + packer.pack("frame")
    for name, dtype, shape in layout:
        if dtype.kind == "U" and not shape and 0 < dtype.itemsize <= MAX_STRING_BYTES:
            cell = bytes([STR8, 0]) + bytes(dtype.itemsize)
        elif dtype.kind in "bfiu" and len(shape) < 2 and 0 not in shape:
            cell = bytes(1) if dtype.kind == "b" else bytes([FLOAT64 if dtype.kind == "f" else INT64]) + bytes(8)
        else:
            return None
        row += packer.pack(name) + (packer.pack_array_header(shape[0]) if shape else b"")
        offsets.append(len(row))
        row += cell * (shape[0] if shape else 1)
    return np.frombuffer(row, np.uint8), offsets
