"""Audio fingerprints, which identify a model's training recordings without storing their audio."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.constants import Array
from .channel_selection import speech_channel

BITS = 512
FREQUENCIES_HZ = 300 + 4 * np.arange(BITS + 1)  # within the telephone band
MAX_BIT_ERROR_RATE = 0.32  # 0.5 ± 0.025 for unrelated recordings
BLOCK_FINGERPRINTS = 2048


def compute_fingerprint(audio: Array, sample_rate: int) -> str:
    """Return `HASH:BITS`: a hash of `audio`, and 512 bits robust to resampling, gain, padding and lossy codecs.

    Each bit compares the whole recording's magnitude at one frequency with that 4 Hz higher. Such fine structure
    differs between takes of a sentence. The bits encode neither spectral envelope nor timing, so they do not reveal
    the content.
    """
    exact = hashlib.sha256(np.rint(audio * 32768).tobytes()).hexdigest()[:16]
    samples = select_speech_samples(audio, sample_rate)
    # Summing one-second segments preserves the spectrum at integer frequencies.
    folded = np.pad(samples, (0, -len(samples) % sample_rate)).reshape(-1, sample_rate).sum(axis=0, dtype=float)
    magnitudes = abs(np.fft.fft(folded))[FREQUENCIES_HZ % sample_rate]
    return f"{exact}:{np.packbits(np.diff(magnitudes) > 0).tobytes().hex()}"


def select_speech_samples(audio: Array, sample_rate: int) -> Array:
    """Return the channel of `audio`, (samples,) or (samples, channels), that a model would select."""
    if audio.size == len(audio):
        return audio.ravel()
    return audio[:, speech_channel([audio], sample_rate) - 1]


def find_copies(fingerprints: Sequence[str], known: Iterable[str]) -> list[tuple[int, int]]:
    """Return the index pairs (in `fingerprints`, in `known`) that identify the same recording.

    A fingerprint without bits, as stored by Sagittal 0.1, matches only exact copies.
    """
    references = list(known)
    index_by_hash = {
        reference.partition(":")[0]: known_index for known_index, reference in reversed(list(enumerate(references)))
    }
    pairs = {
        (index, index_by_hash[exact])
        for index, query in enumerate(fingerprints)
        if (exact := query.partition(":")[0]) in index_by_hash
    }
    query_signs, reference_signs = _decode_signs(fingerprints), _decode_signs(references)
    for start in range(0, len(query_signs), BLOCK_FINGERPRINTS):
        agreement = query_signs[start : start + BLOCK_FINGERPRINTS] @ reference_signs.T / BITS
        pairs |= {
            (start + index, known_index)
            for index, known_index in np.argwhere(agreement > 1 - 2 * MAX_BIT_ERROR_RATE).tolist()
        }
    return sorted(pairs)


def fingerprints_in(provenance: Mapping[str, Any]) -> list[str]:
    """Return the fingerprints in a model's `provenance`: its train and dev audio, and that of its ancestor models."""
    direct = [value for split in ("train", "dev") for value in provenance.get(split, {}).values()]
    return [*direct, *provenance.get("also_seen", ())]


def _decode_signs(fingerprints: Sequence[str]) -> Array:
    """Return (fingerprints, bits) of ±1. A row is 0 if its bits are missing or degenerate, as for silence."""
    signs = np.zeros((len(fingerprints), BITS), np.float32)
    for row, text in zip(signs, fingerprints):
        bits = np.unpackbits(np.frombuffer(bytes.fromhex(text.partition(":")[2]), np.uint8))
        if len(bits) == BITS and 0.3 < bits.mean() < 0.7:
            row[:] = 2.0 * bits - 1
    return signs
