"""Reading input files: text, zip archives and directory listings."""

import os
import zipfile
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from .errors import SagittalError

PathLike = str | os.PathLike[str]
BASE_UNPACKED_BYTES = 128 << 20
MAX_COMPRESSION_RATIO = 20


def read_text(path: Path) -> str:
    """Return the text of the UTF-8 file `path`, without a byte order mark.

    Raises `SagittalError` if the file cannot be read, or with the line number of its first invalid byte.
    """
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise SagittalError(
            f"{path}: not UTF-8 text (byte 0x{error.object[error.start]:02x} on line {line_number}); save it as UTF-8"
        ) from error
    except OSError as error:
        raise SagittalError(f"{path}: cannot read it: {error.strerror}") from error


def most_unpacked(size: int) -> int:
    """Return the maximum allowed uncompressed size, in bytes, of a compressed file of `size` bytes."""
    return BASE_UNPACKED_BYTES + MAX_COMPRESSION_RATIO * size


def open_zip(path: Path) -> zipfile.ZipFile:
    """Open the zip file `path` for reading. Raises `ValueError` if its uncompressed size exceeds `most_unpacked`."""
    archive = zipfile.ZipFile(path)
    unpacked_size = sum(entry.file_size for entry in archive.infolist())
    if unpacked_size > most_unpacked(path.stat().st_size):
        archive.close()
        raise ValueError(f"the archive claims to unpack to {unpacked_size >> 20} MB")
    return archive


def group_files_by_stem(directory: Path, suffixes: Sequence[str], prefix: str = "") -> dict[str, list[Path]]:
    """Group the non-hidden files of `directory` that start with `prefix` by stem, in the order of `suffixes`."""
    endings = tuple(suffixes)
    names = [name for name in os.listdir(directory) if name.startswith(prefix)]  # noqa: PTH208 (paths are slow)
    paths = [directory / name for name in names if name.lower().endswith(endings) and name[0] != "."]
    entries = sorted(
        (path.name[: -len(suffix)], index, path)
        for path in filter(Path.is_file, paths)
        for index, suffix in enumerate(suffixes)
        if path.name.lower().endswith(suffix)
    )
    return {stem: [path for _, _, path in group] for stem, group in groupby(entries, lambda entry: entry[0])}


def files_by_name(folder: Path, wanted: Sequence[str]) -> dict[str, Path]:
    """Map each stem in the directory `folder` to its file whose suffix comes first in the list `wanted`."""
    return {stem: paths[0] for stem, paths in group_files_by_stem(folder, wanted).items()}
