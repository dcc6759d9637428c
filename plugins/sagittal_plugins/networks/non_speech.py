"""Synthetic non-speech sounds, the negative examples for speech detection."""

import numpy as np
from scipy import signal

from sagittal import SAMPLE_RATE, Array

MAX_FREQUENCY_HZ = 7600


def synthesize_non_speech(rng: np.random.Generator, seconds: float) -> Array:
    """Return `seconds` of 16 kHz audio of one kind drawn from `rng`: notes, claps and knocks, or beeps and sirens."""
    kind = rng.choice(["notes", "knocks", "beeps"], p=[0.45, 0.35, 0.2])
    synthesize = {"notes": _synthesize_note, "knocks": _synthesize_knock, "beeps": _synthesize_beep}[kind]
    audio = np.zeros(round(seconds * SAMPLE_RATE), np.float32)
    timbre_seed, interval_s = int(rng.integers(2**32)), rng.uniform(0.12, 0.9)
    start = int(rng.uniform(0, 0.3) * len(audio))
    while start < len(audio):
        for _ in range(rng.integers(1, 4) if kind == "notes" else 1):
            sound = synthesize(rng, np.random.default_rng(timbre_seed))[: len(audio) - start]
            audio[start : start + len(sound)] += rng.uniform(0.3, 1) * sound
        start += int(interval_s * rng.choice([0.5, 1, 1, 2]) * rng.uniform(0.9, 1.1) * SAMPLE_RATE)
    return np.asarray(audio * (0.5 / (np.abs(audio).max(initial=0) + 1e-9)), np.float32)


def _make_times(seconds: float) -> Array:
    return np.arange(int(seconds * SAMPLE_RATE), dtype=np.float32) / np.float32(SAMPLE_RATE)


def _synthesize_note(rng: np.random.Generator, timbre: np.random.Generator) -> Array:
    """`timbre` is seeded identically for every note of one instrument."""
    slope, decay, damping, stiffness, pluck_position = timbre.uniform([0.4, 1, 0, 0, 0.08], [2.2, 7, 2, 4e-4, 0.5])
    times, pitch = _make_times(timbre.uniform(0.3, 1.5)), 55 * 2 ** (rng.integers(5, 50) / 12)
    orders = np.arange(1, timbre.integers(4, 30))
    orders = orders[orders * pitch < MAX_FREQUENCY_HZ]
    weights = orders**-slope * (np.sin(np.pi * orders * pluck_position) if timbre.random() < 0.5 else 1)
    angular_frequencies = (2 * np.pi * pitch * orders * np.sqrt(1 + stiffness * orders**2)).astype(np.float32)
    envelopes = np.exp(np.outer((-decay - damping * orders).astype(np.float32), times))
    partials = envelopes * np.sin(np.outer(angular_frequencies, times))
    return np.asarray(weights @ partials * np.minimum(times[::-1] / 0.02, 1))


def _synthesize_knock(rng: np.random.Generator, timbre: np.random.Generator) -> Array:
    times, centre = _make_times(0.4), np.exp(timbre.uniform(np.log(150), np.log(3500))) * rng.uniform(0.9, 1.1)
    burst = rng.standard_normal(len(times)) * np.exp(-times / np.exp(timbre.uniform(np.log(0.002), np.log(0.06))))
    resonance = signal.iirpeak(centre, timbre.uniform(0.7, 5), SAMPLE_RATE)
    return np.asarray(signal.lfilter(*resonance, burst) + timbre.choice([0, 0.1, 2]) * burst)


def _synthesize_beep(rng: np.random.Generator, timbre: np.random.Generator) -> Array:
    times, pitch = _make_times(timbre.uniform(0.08, 1.5)), np.exp(timbre.uniform(np.log(200), np.log(3000)))
    sweep = timbre.choice([0, 0, 0.3]) * np.sin(2 * np.pi * timbre.uniform(0.3, 3) * times)
    phase = 2 * np.pi * np.cumsum(pitch * rng.choice([1, 1, 1.26]) * (1 + sweep)) / SAMPLE_RATE
    return np.asarray(np.tanh(timbre.choice([0.1, 0.1, 5]) * np.sin(phase)))
