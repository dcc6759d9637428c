"""Cuts sentences and isolated words from labelled recordings."""

import numpy as np
from scipy import signal

from sagittal import HOP, SAMPLE_RATE, Array

from .clip import Clip
from .phones import CLOSURES, NASALS, VOWELS, find_runs, get_phone_indices

MARGIN_FRAMES = 25
MAX_SENTENCE_FRAMES = 700
PAUSE_START_PROBABILITY, MIN_BREATH_FRAMES = 0.35, 40
ONSET_WEIGHTS = {"lips": 2.0, "tip": 1.2, "dorsum": 2.0}
"""How much more often than other phones a closure begins a word. In running speech most closures are the tip's."""
PREVOICING_PROBABILITY = 0.45
PREVOICING_FRAMES, PREVOICING_DB, PREVOICING_HZ = (4, 15), (-24, -7), (180, 450)

_VOWELS = get_phone_indices(VOWELS)
_STOPS = get_phone_indices([phone for phones in CLOSURES.values() for phone in phones if phone not in NASALS])
_VOICED_STOPS = get_phone_indices(("B", "D", "G"))


def cut_sentence(clip: Clip, rng: np.random.Generator) -> Clip:
    """Return up to 7 s of `clip`. Excerpts begin mid-speech, in a recorded pause, or after a silence of up to 15 s."""
    draw = rng.random()
    speech_frames = np.flatnonzero(clip.phones)
    start = max(speech_frames[0] - MARGIN_FRAMES, 0)
    if draw < 0.25 or (draw < 0.85 and speech_frames[-1] - speech_frames[0] > MAX_SENTENCE_FRAMES):
        start = rng.choice(speech_frames[: len(speech_frames) * 4 // 5 + 1])
    if rng.random() < PAUSE_START_PROBABILITY and len(onsets := _find_onsets(speech_frames)):
        start = rng.choice(onsets) - rng.integers(MIN_BREATH_FRAMES // 2, MIN_BREATH_FRAMES + 1)
    stop = min(speech_frames[-1] + MARGIN_FRAMES, start + MAX_SENTENCE_FRAMES)
    pause_frames = int(rng.integers(1500) if draw > 0.99 else rng.integers(150) if draw > 0.75 else 0)
    return clip.cut(start, stop).pad(pause_frames, 0)


def cut_word(clip: Clip, rng: np.random.Generator) -> Clip:
    """Return a few syllables between pauses, as in a word list. Most begin with a closure."""
    starts, stops = find_runs(clip.phones)
    phones = clip.phones[starts]
    is_vowel = np.isin(phones, _VOWELS)
    onset_weights = sum(
        weight * np.isin(phones, get_phone_indices(CLOSURES[place])) for place, weight in ONSET_WEIGHTS.items()
    )
    weights = ((0.25 + onset_weights) * (phones > 0))[:-1] * is_vowel[1:] + 0.1 * is_vowel[:-1]
    if not weights.any():
        return clip
    first = int(rng.choice(len(weights), p=weights / weights.sum()))
    last = min(first + int(rng.integers(1, 10)), len(phones) - 1)
    start = _find_closure(clip.audio, starts[first], stops[first]) if phones[first] in _STOPS else starts[first] + 1
    stop = stops[last] - is_vowel[last] * ((stops[last] - starts[last]) // 4)  # before the next consonant is audible
    word = clip.cut(start, stop, int(rng.integers(2, 10)))
    if phones[first] in _VOICED_STOPS and rng.random() < PREVOICING_PROBABILITY:
        word = _add_prevoicing(word, clip.audio[starts[first + 1] * HOP : stops[first + 1] * HOP], rng)
    return word.pad(int(rng.integers(12, 45)), 25)


def _find_onsets(speech_frames: Array) -> Array:
    """Return those of `speech_frames` that follow a pause in which the speaker may have breathed."""
    return np.asarray(speech_frames[np.diff(speech_frames, prepend=-1) > MIN_BREATH_FRAMES])


def _find_closure(audio: Array, start: int, stop: int) -> int:
    """Return a stop's quietest frame. Earlier frames carry the previous sound's transition, which reveals the place."""
    slopes = np.diff(audio[start * HOP : max(stop - 2, start + 1) * HOP].astype(np.float32).reshape(-1, HOP))
    return start + int(slopes.std(axis=1).argmin())


def _add_prevoicing(word: Clip, vowel: Array, rng: np.random.Generator) -> Clip:
    """Prepend the low-passed `vowel`. Most languages voice the closure of b, d and g, but English seldom does."""
    frame_count = int(rng.integers(*PREVOICING_FRAMES))
    length = (frame_count + 1) * HOP
    source = np.pad(vowel.astype(np.float32), (length, 0), "reflect")[:length]
    low_pass = signal.butter(int(rng.integers(2, 5)), rng.uniform(*PREVOICING_HZ), fs=SAMPLE_RATE)
    murmur = signal.lfilter(*low_pass, source)
    murmur *= np.interp(np.arange(length) / HOP, [0, 2, frame_count, frame_count + 1], [0, 1, rng.uniform(0.4, 1.2), 0])
    padded = word.pad(frame_count, 0, "edge")
    padded.audio[:length] += murmur * vowel.std() / (murmur.std() + 1e-6) * 10 ** (rng.uniform(*PREVOICING_DB) / 20)
    return padded
