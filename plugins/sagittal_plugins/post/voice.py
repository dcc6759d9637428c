"""Detects a voice that differs from the speaker of a single-speaker model."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from sagittal import (
    HOP,
    Anatomy,
    Array,
    BatchStream,
    Columns,
    Example,
    Options,
    Parts,
    Post,
    Request,
    SagittalError,
    State,
    Stream,
    Track,
    Training,
    windows,
)

log = logging.getLogger("sagittal")

FRAME_STRIDE = 4
"""The speech frames are subsampled by this factor to save CPU time."""
MIN_SPECTRUM_COUNT, MAX_SPECTRUM_COUNT = 35, 100
BAND_EDGES = np.unique(np.geomspace(2, 120, 40).round().astype(int))  # in bins of 50 Hz: fine where the pitch lies
BIN_COUNT = 140
TAPER = np.hanning(2 * HOP)
MAX_EXAMPLE_COUNT = 200
BETWEEN_SEGMENT_WEIGHT = 10
THRESHOLD_MARGIN, MIN_THRESHOLD, PRIOR_SEGMENT_COUNT = 1.6, 3.0, 10
MISMATCH_WARNING = (
    "This does not sound like the voice, or the microphone, that the model was built for, so its positions may be "
    "far off. The built-in models suit any voice."
)


class Voice(Post):
    """Adds `other_voice`, which is true while the last few seconds of speech do not sound like the corpus's speaker.

    It compares mean spectra, so a very different microphone or much noise also counts.
    """

    name = "voice"
    uses_audio = True

    @classmethod
    def learn(cls, training: Training, invert: Callable[[Array, int], Track], options: Options) -> Parts:
        examples = [*training.train, *training.dev]
        if training.any_voice or len({example.speaker for example in examples}) != 1:
            return {}
        stride = len(examples) // MAX_EXAMPLE_COUNT + 1
        spectra = np.concatenate([_compute_example_spectra(example) for example in examples[::stride]])
        if len(spectra) < MAX_SPECTRUM_COUNT:
            return {}
        centre = spectra.mean(axis=0)
        segments = np.array_split(spectra, len(spectra) // MIN_SPECTRUM_COUNT)
        offsets = np.array([segment.mean(axis=0) for segment in segments]) - centre
        # Down-weight the directions in which the speaker's own segments vary, such as pitch and effort.
        between_covariance = BETWEEN_SEGMENT_WEIGHT * offsets.T @ offsets / (len(offsets) + len(centre))
        variances, axes = np.linalg.eigh(np.cov(spectra.T) + between_covariance)
        whitening = axes / np.sqrt(variances + 0.1)
        distances = np.sum((offsets @ whitening) ** 2, axis=1)
        min_threshold = MIN_THRESHOLD * (1 + PRIOR_SEGMENT_COUNT / len(offsets))  # a small corpus understates variance
        threshold = max(THRESHOLD_MARGIN * float(np.quantile(distances, 0.98)), min_threshold)
        return {"centre": centre, "whitening": whitening / np.sqrt(threshold)}

    def __init__(self, options: Options, parts: Parts, anatomy: Anatomy) -> None:
        if not parts:
            raise SagittalError("post stage 'voice' can only be added at build time, from a single-speaker corpus")
        super().__init__(options, parts, anatomy)
        self.centre = parts["centre"].reshape(len(BAND_EDGES))
        self.whitening = parts["whitening"].reshape(len(BAND_EDGES), -1)

    def open(self, request: Request) -> Stream[Columns]:
        return _VoiceStream(self)


class _VoiceStream(BatchStream[Columns]):
    def __init__(self, stage: Voice) -> None:
        self.stage = stage

    def start(self, first: Columns) -> dict[str, Any]:
        """`counters` holds the number of speech frames, the mismatch flag, and whether the warning was logged."""
        mean = np.zeros(self.stage.whitening.shape[1])
        return {"audio": np.zeros(HOP, np.float32), "mean": mean, "counters": [0, 0, 0]}

    def step(self, frames: Columns, state: State) -> tuple[Columns, State]:
        audio, means, sampled = frames["audio"], state["mean"], []
        speech_counts, mismatches, warned = state["counters"].T.tolist()
        for stream, speech in enumerate(frames["speech"].tolist()):
            for frame, is_speech in enumerate(speech):
                speech_counts[stream] += is_speech
                if is_speech and speech_counts[stream] % FRAME_STRIDE == 0:
                    sampled.append((stream, frame, speech_counts[stream] // FRAME_STRIDE))
        other_voice = np.array([[mismatch] * audio.shape[1] for mismatch in mismatches], bool)
        if sampled:
            tails = state["audio"]
            pairs = [(audio[row, index - 1] if index else tails[row], audio[row, index]) for row, index, _ in sampled]
            spectra = _compute_spectra(np.array(pairs).reshape(len(pairs), -1))
            offsets, means = (spectra - self.stage.centre) @ self.stage.whitening, means.copy()
            for (stream, frame, spectrum_count), offset in zip(sampled, offsets):
                mean = means[stream]
                mean += (offset - mean) / min(spectrum_count, MAX_SPECTRUM_COUNT)
                threshold = _get_threshold(spectrum_count)
                mismatches[stream] = spectrum_count >= MIN_SPECTRUM_COUNT and float(mean.dot(mean)) > threshold
                other_voice[stream, frame:] = mismatches[stream]
                if mismatches[stream] and not warned[stream]:
                    warned[stream] = True
                    log.warning(MISMATCH_WARNING)
        counters = np.array([speech_counts, mismatches, warned], int).T
        return {"other_voice": other_voice}, {"audio": audio[:, -1], "mean": means, "counters": counters}


def _get_threshold(spectrum_count: int) -> float:
    """Return the squared distance for a mismatch. A mean over a small `spectrum_count` has more variance."""
    return 0.7 + 25 / min(spectrum_count, MAX_SPECTRUM_COUNT)


def _compute_spectra(samples: Array) -> Array:
    """Map (frames, 2 × HOP) `samples` to gain-normalized log power, (frames, bands)."""
    power = np.abs(np.fft.rfft(samples * TAPER)[:, :BIN_COUNT]) ** 2
    bands = np.add.reduceat(power, BAND_EDGES, axis=1) + 1e-20
    spectra = np.log(bands / bands.sum(axis=1, keepdims=True) + 1e-6)
    return np.asarray(spectra - spectra.sum(axis=1, keepdims=True) / len(BAND_EDGES))


def _compute_example_spectra(example: Example) -> Array:
    from ..networks.augment import to_mono_16k  # it loads SciPy

    audio = to_mono_16k(*example.audio())
    rows = audio[: len(audio) // HOP * HOP].reshape(-1, HOP)
    return _compute_spectra(windows(rows, 1, 0)[example.spoken][::FRAME_STRIDE].reshape(-1, 2 * HOP))
