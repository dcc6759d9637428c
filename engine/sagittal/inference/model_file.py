"""The model file: a zip of a JSON manifest and each stage's parts. Reading one never runs code from it."""

import json
import re
import zipfile
from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..anatomy.sensors import Anatomy
from ..core.errors import SagittalError, format_validation_error
from ..core.input_files import open_zip
from ..core.outputs import replacing_own
from ..plugin.stage import Parts

FORMAT_VERSION = 2
MANIFEST_NAME = "manifest.json"
MAX_COMPRESSED_SIZE = 16 << 20  # larger parts are stored uncompressed, so that they load quickly


class StageEntry(BaseModel):
    """One stage in a manifest. Together with the stage's parts, it is all that `open_stage` needs."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    plugin: str = ""
    version: int = Field(1, ge=1)
    options: dict[str, Any] = {}
    constants: dict[str, Any] = {}


class Manifest(BaseModel):
    """A model file's metadata: its stages, its anatomy and its provenance."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    format: int = FORMAT_VERSION
    description: str = ""
    pipeline: list[StageEntry] = Field(min_length=2)
    """The features, the method, then any post stages."""
    anatomy: Anatomy
    provenance: dict[str, Any] = {}


def _add_stage_versions(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no stage versions. Its stages are the first version of each."""
    return fields | {"pipeline": [entry | {"version": 1} for entry in fields["pipeline"]]}


MIGRATIONS = {1: _add_stage_versions}
"""For each earlier format, the function that converts its manifest to the next. Stages use `Stage.migrate`."""


def write_model(path: Path, manifest: Manifest, parts: list[Parts]) -> None:
    # Recorded as an output, so that the command that built the model may replace it.
    with replacing_own(path, overwrite=True) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        archive.writestr(_make_zip_info(MANIFEST_NAME, 0), manifest.model_dump_json(indent=1))
        for index, stage_parts in enumerate(parts):
            for name, part in stage_parts.items():
                _write_part(archive, f"{index}/{name}", part)


def _write_part(archive: zipfile.ZipFile, name: str, part: Any) -> None:
    try:
        if isinstance(part, np.ndarray | np.generic):
            with archive.open(_make_zip_info(f"{name}.npy", part.nbytes), "w", force_zip64=True) as file:
                np.save(file, part, allow_pickle=False)
        elif isinstance(part, bytes):
            archive.writestr(_make_zip_info(f"{name}.bin", len(part)), part)
        else:
            archive.writestr(_make_zip_info(f"{name}.json", 0), json.dumps(part))
    except (TypeError, ValueError) as error:
        raise SagittalError(
            f"part {name.partition('/')[2]!r} cannot be saved ({error}); use arrays of numbers, bytes or JSON values"
        ) from error


def _make_zip_info(name: str, size: int) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)  # without a timestamp, so that equal models give equal files
    entry.compress_type = zipfile.ZIP_DEFLATED if size < MAX_COMPRESSED_SIZE else zipfile.ZIP_STORED
    return entry


def read_model(path: Path) -> tuple[Manifest, list[Parts]]:
    """Return the manifest and each stage's parts from the file `path`. Unlike `load`, this needs no plugins."""
    try:
        with open_zip(path) as archive:
            fields = json.loads(archive.read(MANIFEST_NAME))
            if fields["format"] > FORMAT_VERSION:
                raise SagittalError(
                    f"{path}: made by a newer Sagittal (format {fields['format']}, "
                    f"and this one reads up to {FORMAT_VERSION}); upgrade Sagittal"
                )
            for version in range(fields["format"], FORMAT_VERSION):
                fields = MIGRATIONS[version](fields)
            manifest = _validate_manifest(path, fields | {"format": FORMAT_VERSION})
            return manifest, [_read_parts(archive, str(index)) for index in range(len(manifest.pipeline))]
    except SagittalError:
        raise
    except Exception as error:  # zip, zlib, JSON and NumPy raise unrelated exception types
        raise make_unusable_error(path, f"{type(error).__name__}: {error}", {}) from error


def _validate_manifest(path: Path, fields: dict[str, Any]) -> Manifest:
    try:
        return Manifest.model_validate(fields)
    except ValidationError as error:
        raise make_unusable_error(path, format_validation_error(error), fields.get("provenance", {})) from error


def _read_parts(archive: zipfile.ZipFile, directory: str) -> Parts:
    parts: Parts = {}
    for name in map(PurePosixPath, archive.namelist()):
        if str(name.parent) == directory:
            with archive.open(str(name)) as file:
                if name.suffix == ".npy":
                    parts[name.stem] = np.lib.format.read_array(file, allow_pickle=False)
                else:
                    parts[name.stem] = json.load(file) if name.suffix == ".json" else file.read()
    return parts


def make_unusable_error(path: Path, cause: str, provenance: dict[str, Any]) -> SagittalError:
    """Report `path` as made by a newer release if `provenance` says so, and as damaged otherwise."""
    damaged_error = SagittalError(f"{path}: not a usable Sagittal model ({cause}); copy or build it again")
    return make_newer_release_error(path, cause, provenance) or damaged_error


def make_newer_release_error(path: Path, cause: str, provenance: dict[str, Any]) -> SagittalError | None:
    model_version = str(provenance.get("sagittal", ""))
    installed_version = metadata.version("sagittal")
    if _parse_version(model_version) <= _parse_version(installed_version):
        return None
    return SagittalError(
        f"{path}: made by a newer Sagittal ({model_version}), and {installed_version} cannot read it ({cause}); "
        "upgrade Sagittal"
    )


def _parse_version(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", version)[:3]]
