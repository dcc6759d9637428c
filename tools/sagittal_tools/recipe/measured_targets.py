"""The measured corpus's tracks, as targets for regressions from the encoder's features."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from sagittal import Array, interpolate_frames

from .feature_store import STRIDE, FeatureStore
from .probe import Moments, stack_context
from .recordings import SpeechRecording

MEASURED_PENALTY = 0.2
TRACK_DELAY_FRAMES = 1.5
"""USC-TIMIT's tracks lead its audio by about this much, compared with four speakers of two other corpora."""


class MeasuredTargets:
    """Measured tracks at the encoder's frames, centred in each recording and of unit variance for each speaker."""

    def __init__(self, store: FeatureStore, recordings: Sequence[SpeechRecording]) -> None:
        self.items: list[tuple[SpeechRecording, Array]] = []
        deviations = []
        for speaker in sorted({recording.speaker for recording in recordings}):
            items = [(r, _centre_tracks(store, r)) for r in recordings if r.speaker == speaker]
            deviations.append(np.nanstd(np.concatenate([tracks for _, tracks in items]), axis=0))
            self.items += [(recording, tracks / deviations[-1]) for recording, tracks in items]
        self.deviations = np.mean(deviations, axis=0)
        """The speakers' mean standard deviation of each channel, in mm."""

    def sum_moments(self, store: FeatureStore, offsets: Sequence[int]) -> Moments:
        """Return the moments of the encoder's frames at `offsets` with the tracks."""
        return store.sum_moments(partial(_get_measured_rows, store, offsets), self.items)


def _centre_tracks(store: FeatureStore, recording: SpeechRecording) -> Array:
    """Return the tracks at the encoder's frames, less their mean, and NaN outside speech."""
    assert recording.tracks is not None
    is_speech = store.read(recording)[1]
    times = STRIDE * np.arange(len(is_speech)) - TRACK_DELAY_FRAMES
    tracks = interpolate_frames(times, np.arange(len(recording.tracks)), recording.tracks)
    tracks[~is_speech] = np.nan
    return np.asarray(tracks - np.nanmean(tracks, axis=0))


def _get_measured_rows(
    store: FeatureStore, offsets: Sequence[int], item: tuple[SpeechRecording, Array]
) -> tuple[Array, Array]:
    recording, tracks = item
    is_valid = np.isfinite(tracks).all(axis=1)
    inputs = stack_context(store.read(recording)[0], offsets)[is_valid]
    return inputs - inputs.sum(axis=0) / max(len(inputs), 1), tracks[is_valid]
