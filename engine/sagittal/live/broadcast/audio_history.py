"""A stream's most recent audio, indexed by frame number."""

from collections import deque

import numpy as np

from ...core.constants import FRAME_RATE, Array


class AudioHistory:
    """Frame `seq` covers the 10 ms of audio that start at its time. The first sample belongs to `first_seq`."""

    def __init__(self, sample_rate: int, audio_channels: int, first_seq: int = 0) -> None:
        self._sample_rate, self.first_seq = sample_rate, first_seq
        self.sample_count = 0
        """The number of samples appended, including discarded ones."""
        self._empty = np.empty((0, audio_channels), np.float32)
        self._blocks: deque[tuple[int, Array]] = deque()

    def append(self, block: Array) -> None:
        self._blocks.append((self.sample_count, block.reshape(len(block), self._empty.shape[1])))
        self.sample_count += len(block)

    def get_samples(self, start_seq: int, stop_seq: int | None = None) -> Array:
        """Return (samples, audio_channels) from frame `start_seq` up to `stop_seq`, or to the end."""
        start = self._to_sample_index(start_seq)
        stop = self.sample_count if stop_seq is None else self._to_sample_index(stop_seq)
        slices = []
        for offset, block in reversed(self._blocks):
            if offset < stop:
                slices.append(block[max(start - offset, 0) : stop - offset])
            if offset <= start:
                break
        return np.concatenate(slices[::-1]) if slices else self._empty

    def discard_before(self, seq: int) -> None:
        start = self._to_sample_index(seq)
        while len(self._blocks) > 1 and self._blocks[1][0] <= start:
            self._blocks.popleft()

    def _to_sample_index(self, seq: int) -> int:
        return (seq - self.first_seq) * self._sample_rate // FRAME_RATE
