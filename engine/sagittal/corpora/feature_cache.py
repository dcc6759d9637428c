"""An on-disk cache of training features."""

import hashlib
import io
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from ..core.atomic_write import replacing
from ..core.constants import SAMPLE_RATE, Array
from ..core.errors import SagittalError
from ..plugin.stage import Stage

DIRECTORY_VARIABLE, SIZE_VARIABLE = "SAGITTAL_CACHE", "SAGITTAL_CACHE_MB"
DEFAULT_SIZE_MB = 2000
DIGEST_SIZE = hashlib.sha256().digest_size


class FeatureCache:
    """One stage's features, keyed by a hash of the stage and the audio.

    An unreadable, unwritable or corrupt cache only costs time. `prune` evicts the least recently used entries.
    """

    def __init__(self, stage: Stage, compute: Callable[[Array, int], Array]) -> None:
        self._compute = compute
        self._directory = Path(os.environ.get(DIRECTORY_VARIABLE) or user_cache_path("sagittal", False)) / "features"
        size = os.environ.get(SIZE_VARIABLE) or str(DEFAULT_SIZE_MB)
        if not size.isdecimal():
            raise SagittalError(f"{SIZE_VARIABLE} must be a whole number of megabytes, or 0 for no cache; not {size!r}")
        self._max_bytes = self._free_bytes = int(size) * 10**6
        self._identity = _identify_stage(stage, compute) if self._max_bytes else b""

    def get_features(self, audio: Array, sample_rate: int) -> Array:
        if not self._max_bytes:
            return self._compute(audio, sample_rate)
        path = self._directory / f"{_compute_digest(self._identity, sample_rate, audio).hex()}.npy"
        features = _read_entry(path)
        if features is None:
            features = self._compute(audio, sample_rate)
            if features.nbytes <= self._free_bytes:  # of a larger corpus, the first part stays cached
                self._write(path, features)
        self._free_bytes -= features.nbytes
        return features

    def prune(self) -> None:
        with suppress(OSError):  # another build may be pruning too
            files = [(path.stat(), path) for path in self._directory.glob("?" * 64 + ".npy")]
            free_bytes = self._max_bytes
            for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
                if self._max_bytes and (free_bytes := free_bytes - status.st_size) < 0:
                    path.unlink(missing_ok=True)

    def _write(self, path: Path, features: Array) -> None:
        with suppress(OSError, SagittalError):
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # features reveal the speech
            with replacing(path) as temporary_path:
                np.save(buffer := io.BytesIO(), features)
                temporary_path.write_bytes(buffer.getvalue() + _compute_digest(path.name, buffer.getvalue()))


def _read_entry(path: Path) -> Array | None:
    """Read an entry: NPY data followed by a digest of it and the key. Return None if it is absent or corrupt."""
    with suppress(OSError):
        content = path.read_bytes()
        if _compute_digest(path.name, content[:-DIGEST_SIZE]) == content[-DIGEST_SIZE:]:
            os.utime(path)
            return np.asarray(np.load(io.BytesIO(content)))
    return None


def _identify_stage(stage: Stage, compute: Callable[[Array, int], Array]) -> bytes:
    """Hash `stage`, including its output for a probe signal, since authors edit stages without a new version."""
    noise = np.random.default_rng(0).normal(size=SAMPLE_RATE) * np.geomspace(1e-4, 0.2, SAMPLE_RATE)
    sweep = 0.1 * np.sin(np.cumsum(np.geomspace(0.03, 0.3, SAMPLE_RATE)))
    probe = np.concatenate([np.zeros(SAMPLE_RATE // 10), noise, sweep]).astype(np.float32)
    declared = stage.name, stage.version, stage.options.model_dump(), dict(stage.constants)
    return _compute_digest(
        declared, compute(probe, SAMPLE_RATE), *(item for pair in stage.parts.items() for item in pair)
    )


def _compute_digest(*items: object) -> bytes:
    digest = hashlib.sha256()
    for item in items:
        if isinstance(item, np.ndarray):
            digest.update(f"{item.dtype}{item.shape}".encode())
            digest.update(np.ascontiguousarray(item).data)
        else:
            digest.update(item if isinstance(item, bytes) else json.dumps(item, default=repr).encode())
    return digest.digest()
