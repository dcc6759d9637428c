"""MATLAB files, read by SciPy after validation.

Alone, `loadmat` crashes the process on an unknown data type, and allocates any size that a header declares.
"""

import math
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sagittal import SagittalError, most_unpacked, require

HEADER_SIZE = 128
MATRIX, COMPRESSED = 14, 15
PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
CONTAINER_CLASSES, OPAQUE, SPARSE = {1, 2, 3, 16, 17}, 17, 5
COMPLEX_FLAG = 0x800
FIELD_NAMES_SEARCH_SIZE = 8192  # bytes from the start of a variable


def load_mat(path: Path) -> dict[str, Any]:
    matlab = require("scipy.io.matlab", "research", "reading a MATLAB file")
    version = matlab.matfile_version(path)[0]
    if version == 2:
        raise SagittalError("MATLAB's v7.3 format is not supported; save the file with -v7")
    if version == 1:
        _validate_file(path.read_bytes())
    variables = matlab.loadmat(path, simplify_cells=True)
    return {name: value for name, value in variables.items() if not name.startswith("__")}


def has_fields(path: Path, fields: Iterable[str]) -> bool:
    """Return whether a variable in `path` is a structure with these `fields`, reading only each variable's start."""
    with path.open("rb") as file:
        byte_order = _get_byte_order(file.read(HEADER_SIZE))
        while len(tag := file.read(8)) == 8:
            data_type, size = struct.unpack(f"{byte_order}2I", tag)
            if data_type not in (MATRIX, COMPRESSED):
                break
            prefix = file.read(min(size, FIELD_NAMES_SEARCH_SIZE))
            file.seek(size - len(prefix), os.SEEK_CUR)
            if data_type == COMPRESSED:
                with suppress(zlib.error):  # `load_mat` reports the error
                    prefix = zlib.decompressobj().decompress(prefix, FIELD_NAMES_SEARCH_SIZE)
            if all(field.encode() + b"\0" in prefix for field in fields):
                return True
    return False


def _get_byte_order(header: bytes) -> str:
    return "<" if header.endswith(b"IM") else ">"


def _validate_file(data: bytes) -> None:
    byte_order, remaining_size = _get_byte_order(data[:HEADER_SIZE]), most_unpacked(len(data))
    for data_type, content in _iterate_elements(memoryview(data)[HEADER_SIZE:], byte_order):
        if data_type == COMPRESSED:
            unpacked = zlib.decompressobj().decompress(content, remaining_size)
            if not (remaining_size := remaining_size - len(unpacked)):
                raise SagittalError(
                    f"the file unpacks to over {most_unpacked(len(data)) >> 20} MB; save it again with -v6"
                )
            data_type, content = next(_iterate_elements(memoryview(unpacked), byte_order), (0, content))
        if data_type == MATRIX:
            _validate_matrix(content, byte_order)


def _validate_matrix(content: memoryview, byte_order: str) -> None:
    if not content:
        return
    (_, flags), (_, dimensions), *members = _iterate_elements(content, byte_order)
    array_flags = struct.unpack(f"{byte_order}2I", flags)[0]
    array_class = array_flags & 0xFF
    if array_class not in (OPAQUE, SPARSE):
        shape = struct.unpack(f"{byte_order}{len(dimensions) // 4}I", dimensions)
        if math.prod(shape) > len(content):
            raise ValueError("a matrix declares more values than it holds")
    expected_member_count = (4 if array_class == SPARSE else 2) + bool(array_flags & COMPLEX_FLAG)
    if array_class not in CONTAINER_CLASSES and len(members) != expected_member_count:
        raise ValueError("a matrix lacks its values")
    for member_type, member in members:
        if member_type == MATRIX and array_class in CONTAINER_CLASSES:
            _validate_matrix(member, byte_order)
        elif member_type not in PLAIN_TYPES:
            raise ValueError(f"unknown data type {member_type}")


def _iterate_elements(data: memoryview, byte_order: str) -> Iterator[tuple[int, memoryview]]:
    while len(data) >= 8:
        data_type, size = struct.unpack_from(f"{byte_order}2I", data)
        offset = 8
        if data_type >> 16:  # up to four bytes share the tag
            data_type, size, offset = data_type & 0xFFFF, data_type >> 16, 4
        if offset + size > len(data):
            raise ValueError("the file is truncated")
        yield data_type, data[offset : offset + size]
        data = data[offset + size if data_type == COMPRESSED else -(-(offset + size) // 8) * 8 :]
