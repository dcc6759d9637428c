"""Selecting the frames of a recording that the aligner decodes, with the default model."""

from functools import cache

import numpy as np

from ..core.constants import SAMPLE_RATE, Array
from ..inference.model import Model, load
from ..tracks.labels import SILENCE

MARGIN_FRAMES = 50
CONTEXT_FRAMES = 75  # on each side
MIN_DISTINCT_PHONES = 8  # within the context; where the model mistakes music for speech, it finds fewer
MIN_POWER_RATIO = 4  # of an isolated word to its background


@cache
def load_default_model() -> Model:
    return load()


def detect_speech(frames: Array) -> tuple[Array, Array]:
    """Return the indices of the `frames` near speech, and a mask of those within running speech.

    pocketsphinx would align words to music, and its cepstral mean normalisation fails on a window of silence. If no
    speech is detected, as in song, all indices are returned.
    """
    phones = load_default_model().invert(frames.ravel(), SAMPLE_RATE)["phone"][: len(frames)]
    is_speech = phones != SILENCE
    phone_counts = sum(_sum_windows(phones == phone) > 0 for phone in np.unique(phones[is_speech]))
    is_running = is_speech & (phone_counts >= MIN_DISTINCT_PHONES)
    powers = np.einsum("fs,fs->f", frames, frames)
    speech_power, background_power = (
        _sum_windows(powers * mask) / np.maximum(_sum_windows(mask), 1) for mask in (is_speech, ~is_speech)
    )
    is_selected = is_running | is_speech & (speech_power >= MIN_POWER_RATIO * background_power)
    return np.flatnonzero(_sum_windows(is_selected | ~is_selected.any(), MARGIN_FRAMES)), is_running


def _sum_windows(values: Array, radius: int = CONTEXT_FRAMES) -> Array:
    """Return the sum of the `values` within `radius` of each index."""
    return np.convolve(values, np.ones(2 * radius + 1))[radius:-radius]
