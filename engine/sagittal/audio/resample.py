"""Streaming polyphase resampling to 16 kHz, with a lookahead of about a millisecond."""

from functools import lru_cache
from math import ceil, gcd
from typing import Any

import numpy as np

from ..core.constants import SAMPLE_RATE, Array

HALF_WIDTH_S = 0.00125
KAISER_BETA = 6.0
MAX_PHASES = 1024  # at rates that need more, an output instant moves by under a thousandth of a sample
MIN_OUTPUTS_PER_PHASE = 50
BLOCK_OUTPUTS = 512  # keeps the gathered windows in cache


def lookahead_ms(rate: int) -> float:
    return 0.0 if rate == SAMPLE_RATE else 1000 * (_get_half_width(rate) + 1) / rate


def _get_half_width(rate: int) -> int:
    return ceil(HALF_WIDTH_S * rate)


@lru_cache(maxsize=8)
def _design_filters(rate: int) -> Array:
    """Return (phases, taps): a Kaiser-windowed sinc for each fractional sample offset of an output."""
    half, phases = _get_half_width(rate), min(SAMPLE_RATE // gcd(rate, SAMPLE_RATE), MAX_PHASES)
    offsets = np.arange(1 - half, half + 1) - np.arange(phases)[:, None] / phases
    window = np.i0(KAISER_BETA * np.sqrt(1 - (offsets / half) ** 2))
    filters = np.sinc(offsets * min(SAMPLE_RATE / rate, 1)) * window
    return (filters / filters.sum(axis=1, keepdims=True)).astype(np.float32)


class Resampler:
    """Stateless resampler for blocks of (streams, samples). `position` is the number of preceding input samples.

    Each output is one dot product, so it does not depend on the block size.
    """

    def __init__(self, rate: int) -> None:
        self.rate = rate
        self._filters = _design_filters(rate)
        self._period = SAMPLE_RATE // gcd(rate, SAMPLE_RATE)
        self.ahead = _get_half_width(rate)
        """The lookahead in input samples. Append this many zeros to flush the last outputs."""
        self.history = self._filters.shape[1] - 1
        """The number of preceding input samples that a block needs; zeros at the start of a stream."""

    def count_outputs(self, position: int) -> int:
        """Return the number of output samples available after `position` input samples."""
        return max(-((self.ahead - position) * SAMPLE_RATE // self.rate), 0)

    def resample(self, samples: Array, position: int) -> Array:
        """Resample `samples`, a contiguous float32 array of `history` preceding samples followed by the block."""
        stream_count, input_count = len(samples), samples.shape[1] - self.history
        windows = np.ndarray(
            (stream_count, input_count, self.history + 1), np.float32, samples, strides=(samples.strides[0], 4, 4)
        )
        first_output = self.count_outputs(position)
        count = self.count_outputs(position + input_count) - first_output
        result = np.empty((stream_count, count), np.float32)
        if count * stream_count >= MIN_OUTPUTS_PER_PHASE * self._period:  # outputs a period apart share a filter
            step = self._period * self.rate // SAMPLE_RATE
            for first in range(min(self._period, count)):
                start, phase = self._locate_output(first_output + first, position)
                outputs = result[:, first :: self._period]
                np.vecdot(windows[:, start::step][:, : outputs.shape[1]], self._filters[phase], out=outputs)
        else:
            for first in range(0, count, BLOCK_OUTPUTS):
                outputs = result[:, first : first + BLOCK_OUTPUTS]
                start, phase = self._locate_output(
                    np.arange(first_output + first, first_output + first + outputs.shape[1]), position
                )
                np.vecdot(windows[:, start], self._filters.take(phase, axis=0), out=outputs)
        return result

    def _locate_output(self, output: Any, position: int) -> tuple[Any, Any]:
        """Return the input window index and the filter phase for each output index in `output`."""
        input_index, fraction = divmod(output * self.rate, SAMPLE_RATE)
        return input_index + self.ahead - position, fraction * len(self._filters) // SAMPLE_RATE
