"""Framing: audio at any rate in, one 16 kHz window per 10 ms out."""

from math import ceil, gcd

import numpy as np
from numpy.typing import ArrayLike

from ..core.constants import FRAME_RATE, HOP, SAMPLE_RATE, Array
from ..core.errors import SagittalError
from ..tracks.frames import Columns
from .resample import Resampler

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 4000, 768000
MAX_AMPLITUDE = 32768.0  # far past full scale, and low enough that no feature overflows


def as_floats(audio: ArrayLike, audio_channels: int) -> Array:
    """Convert float, int16 or int32 `audio` to float32 (samples, `audio_channels`) with full scale 1.

    NaN and infinity become 0.
    """
    array = np.asarray(audio)
    if array.ndim not in (1, 2) or array.size != len(array) * audio_channels:
        raise SagittalError(f"expected audio of shape (samples, {audio_channels}), not {array.shape}")
    if array.dtype.kind == "f":
        if not float(np.vdot(array, array)) <= MAX_AMPLITUDE**2:  # the fastest check for NaN and overflow
            array = np.nan_to_num(array, posinf=0, neginf=0).clip(-MAX_AMPLITUDE, MAX_AMPLITUDE)
        samples = array.astype(np.float32, copy=False)
    elif array.dtype in (np.int16, np.int32):
        samples = array.astype(np.float32) * 2.0 ** (1 - 8 * array.itemsize)
    else:
        raise SagittalError(f"audio must be floats within ±1, int16 or int32, not {array.dtype}")
    return samples.reshape(-1, audio_channels)


class Framer:
    """Splits mono audio (streams, samples) into (streams, frames, window), for streams at the same `position`.

    Stateless: the caller stores each stream's recent samples, initialised by `start`, and its `position`, which starts
    at 0 and is updated with `advance_position`.
    """

    def __init__(self, rate: int, window: tuple[int, int]) -> None:
        if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE or rate != int(rate):
            raise SagittalError(
                f"sample rate must be an integer from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz, got {rate}"
            )
        rate = int(rate)
        self._length, self._after = sum(window), window[1]
        self._resampler = None if rate == SAMPLE_RATE else Resampler(rate)
        self._cycle = rate // gcd(rate, FRAME_RATE)  # the minimum sample count that is a whole number of frames
        self._warmup_samples = ceil(self._after * rate / SAMPLE_RATE) + (
            self._resampler.ahead if self._resampler else 0
        )

    def start(self) -> Columns:
        """Return the initial sample history of one stream."""
        recent = {"resampled": np.zeros((1, self._length - 1), np.float32)}
        if self._resampler:
            recent["original"] = np.zeros((1, self._resampler.history), np.float32)
        return recent

    def advance_position(self, position: int, samples: int) -> int:
        """Return `position` after `samples` more, modulo whole cycles, so that streams started apart can be batched."""
        position += samples
        return (
            position
            if position < self._warmup_samples
            else self._warmup_samples + (position - self._warmup_samples) % self._cycle
        )

    def cut_windows(self, samples: Array, recent: Columns, position: int, last: bool = False) -> tuple[Array, Columns]:
        """Return the windows completed by `samples`, or all remaining ones if `last`, and the updated `recent`."""
        next_state = {}
        if self._resampler:
            original = _concatenate_padded(recent["original"], samples, self._resampler.ahead if last else 0)
            next_state["original"] = original[:, -self._resampler.history :]
            samples, position = self._resampler.resample(original, position), self._resampler.count_outputs(position)
        buffered = _concatenate_padded(recent["resampled"], samples, self._after - 1 if last else 0)
        new_count = buffered.shape[1] - self._length + 1
        next_state["resampled"] = buffered[:, new_count:]
        first = self._after - 1 - position  # where the next window starts in `buffered`
        first = first if first >= 0 else first % HOP
        count = max((new_count - 1 - first) // HOP + 1, 0)
        offset, strides = 4 * first if count else 0, (buffered.strides[0], 4 * HOP, 4)
        return np.ndarray((len(buffered), count, self._length), np.float32, buffered, offset, strides), next_state


def _concatenate_padded(before: Array, samples: Array, zeros: int) -> Array:
    parts = (before, samples, np.zeros((len(samples), zeros), np.float32)) if zeros else (before, samples)
    return np.ascontiguousarray(np.concatenate(parts, axis=1))
