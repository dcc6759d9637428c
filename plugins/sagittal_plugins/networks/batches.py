"""Concatenated training utterances, and the sampling of batches from them."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from sagittal import Array, interpolate_frames

from .architecture import Architecture
from .hyperparameters import Hyperparameters

LEAD_IN_FRAMES = 20  # before the speech, so that training includes the silence that starts a stream


class TrainingFrames(NamedTuple):
    """Inputs and targets. Each array is (frames, ...), or (segments, frames, ...) in a batch."""

    features: Array
    tracks: Array
    """NaN where the position is not known."""
    critical: Array
    """Whether each sample of `tracks` is critical for its phone."""
    phones: Array
    """The base network's phone posteriors; zero columns if it has no phone output."""

    @classmethod
    def join(cls, sequences: Iterable["TrainingFrames"]) -> "TrainingFrames":
        return cls(*map(np.concatenate, zip(*sequences)))

    @classmethod
    def from_utterance(cls, features: Array, tracks: Array, critical: Array, speech: slice, speed: float = 1.0) -> Self:
        """Crop one utterance to `speech`. `features` may come from its audio played at another `speed`."""
        source_times = np.arange(len(features)) * speed
        in_speech = (source_times >= speech.start - LEAD_IN_FRAMES) & (source_times <= speech.stop - 1)
        source_times = source_times[in_speech]
        tracks = interpolate_frames(source_times, np.arange(len(tracks)), tracks)
        tracks[source_times < speech.start] = np.nan
        return cls(
            features[in_speech].astype(np.float32),
            tracks.astype(np.float32),
            critical[np.rint(source_times).astype(int)],
            np.empty((len(source_times), 0), np.float16),
        )

    def sample_batch(
        self, rng: np.random.Generator, count: int, config: Hyperparameters, architecture: Architecture, mixup: float
    ) -> "TrainingFrames":
        """Sample `count` random segments. Only `features` includes the network's context on both sides.

        Each segment's inputs and targets are mixed with another's, with a weight of up to `mixup`.
        """
        frame_count = len(self.tracks)
        offsets = np.arange(-architecture.past, config.segment_frames + architecture.ahead)
        tempo = np.exp(config.tempo_range * rng.uniform(-1, 1, (count, 1)))
        rows = rng.integers(frame_count, size=(count, 1)) + np.rint(offsets * tempo).astype(int)
        if config.spliced:
            rows += np.where(
                offsets > rng.integers(config.segment_frames, size=(count, 1)),
                rng.integers(frame_count, size=(count, 1)),
                0,
            )
        features, tracks, critical, phones = (array[rows % frame_count] for array in self)
        is_measured = np.isfinite(tracks)
        # The partner segment must have this one's channels, since speakers may have different sensors.
        partner_measured = np.roll(is_measured, 1, axis=0)
        matching = (partner_measured | ~is_measured).all(axis=2, keepdims=True)
        matching &= partner_measured.any(axis=2, keepdims=True)
        shares = mixup * rng.random((count, 1, 1), np.float32) * matching

        def mix(array: Array) -> Array:
            return np.asarray(array + shares * (np.roll(array, 1, axis=0) - array))

        tracks = np.where(is_measured, mix(np.where(is_measured, tracks, 0)), np.float32(np.nan))
        span = slice(architecture.past, architecture.past + config.segment_frames)
        return TrainingFrames(mix(features), tracks[:, span], critical[:, span], mix(phones.astype("f4"))[:, span])
