"""Synthesizes the voices that the open speech lacks: sustained sounds, song, falsetto and whisper."""

from dataclasses import replace

import numpy as np
from scipy import fft, signal
from scipy.linalg import solve_toeplitz
from scipy.ndimage import gaussian_filter1d

from sagittal import FRAME_RATE, HOP, SAMPLE_RATE, Array, interpolate_frames

from .clip import Clip, to_int16
from .gestures import OPEN_VELUM, get_posture
from .head import MEAN_VOWEL
from .phones import NASALS, PHONES, VOICELESS, VOWELS, find_runs, get_phone_indices

# fmt: off
FORMANTS = {  # Hz, for a man; model-written from general phonetics
    "i": (270, 2250, 3050), "IH": (390, 1950, 2550), "e": (370, 2120, 2650), "EH": (550, 1800, 2500),
    "AE": (690, 1680, 2420), "a": (760, 1300, 2500), "AA": (710, 1080, 2550), "AO": (560, 860, 2550),
    "o": (410, 740, 2450), "u": (290, 720, 2300), "UH": (440, 1050, 2300), "y": (280, 1780, 2120),
    "ø": (380, 1520, 2200), "œ": (510, 1440, 2300), "ɨ": (310, 1600, 2500), "ɯ": (330, 1230, 2420),
    "ɤ": (460, 1170, 2500), "AH": (620, 1230, 2550), "ER": (460, 1300, 1650),
}
# fmt: on
SYNTHETIC_VOWELS = (*FORMANTS, *("i", "a", "u", "u", "o", "y"))
HIGHER_FORMANTS = (3450, 4450, 5500, 6500, 7500)
BANDWIDTHS = np.array([70, 90, 140, 200, 280, 400, 500, 700])
NASAL_PROBABILITY = 0.2
NASAL_KNOTS_HZ = (280, 480, 750, 1050, 1600, 2400, 4000)
NASAL_GAINS_DB = ((0, -9, -14, -9, -10, -14, -8), (5, -1, -6, 0, -2, -4, -1))
"""The lowest and highest gains at those knots: a resonance below F1, and damping of F1 and F3."""
WINDOW, FFT_SIZE, LPC_ORDER = 2 * HOP, 1024, 18
PRE_EMPHASIS = (1, -0.95)
MIN_SUSTAINED_FRAMES = 6
PAUSE_FRAMES = 30
SONG_TILT, HUM_TILT = (-0.7, 0.1), (-0.2, 0.6)
"""The ranges of the source's added slope above the pitch, in units of 12 dB an octave."""
BREATH_FRAMES, BREATH_VOWELS = (15, 60), ("IH", "EH", "AE", "AH", "ɨ", "œ")

_FREQUENCIES = fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE).astype(np.float32)
_UNIT_DELAY = np.exp(-2j * np.pi * _FREQUENCIES / SAMPLE_RATE).astype(np.complex64)
_NASALIZABLE = get_phone_indices(("EH", "AE", "AH", "AA", "AO", "OW", "a", "o", "œ"))
_UNVOICED = get_phone_indices(("SIL", *VOICELESS))


def synthesize_vowel(rng: np.random.Generator) -> Clip:
    """Return a random vowel from formants, between two pauses. Some glide to other vowels, and some are nasal."""
    vowels = list(rng.choice(SYNTHETIC_VOWELS, rng.choice([1, 1, 1, 2, 3])))
    vowel_indices = np.repeat(np.arange(len(vowels)), _sample_log_uniform(rng, 22, 200, len(vowels)).astype(int))
    frame_count = len(vowel_indices)
    scale, glide_frames = rng.uniform(0.95, 1.3), rng.uniform(2, 8)
    formants = np.array([(*FORMANTS[name], *HIGHER_FORMANTS) for name in vowels], float)
    formants = gaussian_filter1d((formants * rng.normal(scale, 0.035, formants.shape))[vowel_indices], glide_frames, 0)
    formants *= 1 + 0.008 * _sample_drift(rng, frame_count)[:, None]
    bandwidths = BANDWIDTHS * np.exp(rng.normal(0, 0.3, len(BANDWIDTHS)))
    tracks = MEAN_VOWEL + gaussian_filter1d(np.array(list(map(get_posture, vowels)))[vowel_indices], glide_frames, 0)
    responses = 1 / (1 - rng.uniform(0.9, 0.98) * _UNIT_DELAY) / (1 - rng.uniform(0, 0.8) * _UNIT_DELAY)
    if rng.random() < NASAL_PROBABILITY:
        # The nasal cavity damps F1, and adds a resonance near 270 Hz and an antiresonance between that and F1.
        bandwidths[0] *= rng.uniform(2, 4)
        nasal_pole = np.full(frame_count, scale * rng.uniform(230, 310))
        nasal_zero = nasal_pole + rng.uniform(0.4, 0.8) * np.maximum(formants[:, 0] - nasal_pole, 250)
        responses = responses * _compute_zero_pair(nasal_zero, 150) / _compute_zero_pair(nasal_pole, 100)
        tracks[:, -2:] = MEAN_VOWEL[-2:] + OPEN_VELUM
    for frequencies, bandwidth in zip(formants.T, bandwidths):
        if frequencies.max() < 0.49 * SAMPLE_RATE:
            responses = responses / _compute_zero_pair(frequencies, bandwidth)
    responses *= _sample_amplitude(rng, frame_count)[:, None] / np.linalg.norm(responses, axis=1, keepdims=True) ** 0.7
    pitch = np.full(frame_count, rng.uniform(85, 150) * scale**3 * rng.choice([1, 1, 1, 1.5, 2]))
    audio = _vocode(responses, _vary_pitch(rng, pitch), np.full(frame_count, 1 - rng.uniform(0, 0.3) ** 2), rng)
    phones = np.array(get_phone_indices(vowels))[vowel_indices]
    return Clip.from_synthetic(audio, tracks, phones).pad(PAUSE_FRAMES, PAUSE_FRAMES)


def synthesize_breath(rng: np.random.Generator) -> Array:
    """Return a whole number of frames of noise through a steady, open vocal tract, at unit variance."""
    frame_count = int(rng.integers(*BREATH_FRAMES))
    formants = np.array([*FORMANTS[rng.choice(BREATH_VOWELS)], *HIGHER_FORMANTS[:3]]) * rng.normal(1.1, 0.08, 6)
    response = (1 - rng.uniform(0, 1) * _UNIT_DELAY)[None]
    for frequency, bandwidth in zip(formants, BANDWIDTHS * rng.uniform(1, 5, len(BANDWIDTHS))):
        response = response / _compute_zero_pair(np.array([frequency]), bandwidth)
    responses = response * _sample_amplitude(rng, frame_count)[:, None]
    audio = _vocode(responses, np.full(frame_count, 100.0), np.zeros(frame_count), rng)
    return np.asarray(audio / audio.std())


def convert_to_whisper(clip: Clip, rng: np.random.Generator) -> Clip:
    frame_count = len(clip.phones)
    high_pass = _FREQUENCIES**2 / (_FREQUENCIES**2 + rng.uniform(500, 1300) ** 2)
    audio = _vocode(_fit_envelopes(clip.audio) * high_pass, np.full(frame_count, 100.0), np.zeros(frame_count), rng)
    return replace(clip, audio=to_int16(audio))


def nasalize_vowels(clip: Clip, rng: np.random.Generator) -> Clip:
    """Open the velum in about half of the long non-high vowels of `clip`, and filter them as the nasal cavity does."""
    weights = np.zeros(len(clip.phones), np.float32)
    for start, stop in zip(*find_runs(clip.phones)):
        if clip.phones[start] in _NASALIZABLE and stop - start >= MIN_SUSTAINED_FRAMES and rng.random() < 0.6:
            weights[start + 1 : stop] = 1
    weights = gaussian_filter1d(weights, 1.5)
    gains_db = np.interp(_FREQUENCIES, np.multiply(NASAL_KNOTS_HZ, rng.uniform(0.9, 1.2)), rng.uniform(*NASAL_GAINS_DB))
    impulse_response = fft.irfft(_to_minimum_phase(10 ** (gains_db[None] / 20))[0])
    filtered = signal.fftconvolve(clip.audio, impulse_response)[: len(clip.audio)]
    tracks = clip.tracks.copy()
    tracks[:, -2:] += weights[:, None] * (MEAN_VOWEL[-2:] + OPEN_VELUM - tracks[:, -2:])
    return replace(clip, audio=clip.audio + np.repeat(weights, HOP) * (filtered - clip.audio), tracks=tracks)


def convert_to_falsetto(clip: Clip, rng: np.random.Generator) -> Clip:
    """Return `clip` spoken at 250 to 550 Hz, with a wide intonation."""
    pitch = _sample_log_uniform(rng, 250, 550) * np.exp(rng.uniform(0.05, 0.2) * _sample_drift(rng, len(clip.phones)))
    audio = _revoice(_fit_envelopes(clip.audio), clip.phones, _vary_pitch(rng, pitch), SONG_TILT, rng)
    return replace(clip, audio=audio)


def convert_to_song(clip: Clip, rng: np.random.Generator) -> Clip:
    """Return the first syllables of `clip` on a random tune, with the longer vowels sustained."""
    indices = _sustain(clip.phones, VOWELS, int(rng.integers(1, 8)), rng)
    is_onset = np.isin(clip.phones[indices], get_phone_indices(VOWELS)) & (
        np.diff(clip.phones[indices], prepend=0) != 0
    )
    note_indices = np.cumsum(is_onset | (rng.random(len(indices)) < 0.015))
    semitones = gaussian_filter1d(rng.integers(-4, 5, len(indices) + 1)[note_indices].astype(float), rng.uniform(2, 5))
    return _resynthesize(clip, indices, _sample_log_uniform(rng, 110, 620) * 2 ** (semitones / 12), SONG_TILT, rng)


def convert_to_hum(clip: Clip, rng: np.random.Generator) -> Clip:
    """Return the first long nasal of `clip` sustained, as in "um" or "mm". With no audible place, a hum is an m."""
    starts, stops = find_runs(clip.phones)
    is_long = stops - starts >= MIN_SUSTAINED_FRAMES
    candidates = np.flatnonzero(is_long & (clip.phones[starts] == PHONES.index("M")))
    if not len(candidates):
        return convert_to_song(clip, rng)
    index = rng.choice(candidates)
    excerpt = clip.cut(starts[max(index - rng.choice([0, 1, 1, 1, 2]), 0)], stops[index])
    indices = _sustain(excerpt.phones, (*NASALS, *VOWELS) if rng.random() < 0.5 else NASALS, 3, rng)
    hum = _resynthesize(excerpt, indices, np.full(len(indices), _sample_log_uniform(rng, 70, 300)), HUM_TILT, rng)
    decay_db = np.linspace(0, rng.uniform(0, 14), len(hum.audio))  # the breath runs out
    return replace(hum, audio=hum.audio * 10 ** (-decay_db / 20))


def _sustain(phones: Array, sustained: tuple[str, ...], max_count: int, rng: np.random.Generator) -> Array:
    """Return frame indices that repeat the middles of up to `max_count` of the `sustained` phones, ending in one."""
    repeats = np.ones(len(phones), int)
    end = len(phones)
    runs = zip(*find_runs(phones))
    long_runs = [(a, b) for a, b in runs if PHONES[phones[a]] in sustained and b - a >= MIN_SUSTAINED_FRAMES]
    for start, stop in long_runs[:max_count]:
        third = (stop - start) // 3
        end = stop - third
        repeats[start + third : end] = rng.integers(2, 200 // third + 3)
    return np.repeat(np.arange(end), repeats[:end])


def _resynthesize(
    clip: Clip, indices: Array, pitch: Array, tilts: tuple[float, float], rng: np.random.Generator
) -> Clip:
    """Return the frames `indices` of `clip` at `pitch`, between two pauses."""
    magnitudes = np.abs(_fit_envelopes(clip.audio[: (indices[-1] + 1) * HOP]))
    # Repeated frames would give the spectrum a staircase that no voice has.
    positions = gaussian_filter1d(indices.astype(float), 3, mode="nearest")
    responses = _to_minimum_phase(interpolate_frames(positions, np.arange(len(magnitudes)), magnitudes))
    responses *= _sample_amplitude(rng, len(indices))[:, None]
    audio = _revoice(responses, clip.phones[indices], _vary_pitch(rng, pitch), tilts, rng)
    tracks = gaussian_filter1d(clip.tracks[indices], 1, axis=0)
    return Clip(audio, tracks, clip.phones[indices], clip.embeddings[indices]).pad(PAUSE_FRAMES, PAUSE_FRAMES)


def _revoice(
    responses: Array, phones: Array, pitch: Array, tilts: tuple[float, float], rng: np.random.Generator
) -> Array:
    """Excite `responses` at `pitch` with a random voice quality, from pressed to breathy with a strong fundamental."""
    voicing = np.where(np.isin(phones, _UNVOICED), 0, 1 - rng.uniform(0.05, 0.4) ** 2)
    tilt = (1 + (_FREQUENCIES / np.median(pitch)) ** 2) ** rng.uniform(*tilts)
    gains = np.where(voicing[:, None] > 0, tilt, tilt.mean()).astype(np.float32)
    return to_int16(_vocode(responses * gains, pitch, voicing, rng))


def _sample_log_uniform(rng: np.random.Generator, low: float, high: float, size: int | None = None) -> Array:
    return np.asarray(np.exp(rng.uniform(np.log(low), np.log(high), size)))


def _sample_drift(rng: np.random.Generator, frame_count: int) -> Array:
    """Return slowly varying noise with a standard deviation of about 1."""
    return np.asarray(6 * gaussian_filter1d(rng.standard_normal(frame_count), 10))


def _sample_amplitude(rng: np.random.Generator, frame_count: int) -> Array:
    attack, release = np.exp(rng.uniform(0, np.log([8, 16])))
    ramp = np.arange(1, frame_count + 1)
    envelope = np.minimum(np.minimum(ramp / attack, ramp[::-1] / release), 1)
    return np.asarray(envelope * np.exp(rng.uniform(0.03, 0.2) * _sample_drift(rng, frame_count)), np.float32)


def _vary_pitch(rng: np.random.Generator, pitch: Array) -> Array:
    """Add a random amount of vibrato, glide, drift and jitter to `pitch`. Unlike an instrument, a voice drifts."""
    times = np.arange(len(pitch)) / FRAME_RATE
    vibrato = rng.choice([0, 0.01, 0.03, 0.06]) * np.sin(2 * np.pi * rng.uniform(4.5, 7) * times)
    glide = rng.choice([0, 0.15]) * rng.normal() * np.linspace(-1, 1, len(pitch))
    drift = rng.choice([0.004, 0.01, 0.01, 0.02]) * _sample_drift(rng, len(pitch))
    return np.asarray(pitch * np.exp(vibrato + glide + drift + rng.normal(0, rng.uniform(0, 0.006), len(pitch))))


def _compute_zero_pair(frequencies: Array, bandwidth: float) -> Array:
    """(frames,) in Hz -> (frames, bins): (1 - r z⁻¹)(1 - r* z⁻¹), whose reciprocal is a resonator."""
    roots = np.exp((2j * frequencies - bandwidth) * np.pi / SAMPLE_RATE).astype(np.complex64)[:, None]
    return np.asarray((1 - roots * _UNIT_DELAY) * (1 - roots.conj() * _UNIT_DELAY))


def _fit_envelopes(audio: Array) -> Array:
    """Return each frame's complex frequency response (frames, bins), by linear prediction."""
    emphasized = np.pad(signal.lfilter(PRE_EMPHASIS, 1, audio), 200)
    frames = np.lib.stride_tricks.sliding_window_view(emphasized, 400)[::HOP][: len(audio) // HOP] * np.hanning(400)
    autocorrelations = fft.irfft(np.abs(fft.rfft(frames, 512)) ** 2)[:, : LPC_ORDER + 1]
    autocorrelations *= np.exp(-((np.arange(LPC_ORDER + 1) / 60) ** 2))
    autocorrelations[:, 0] += 1
    predictors = np.array([np.append(1, -solve_toeplitz(row[:-1], row[1:])) for row in autocorrelations])
    gains = np.sqrt((predictors * autocorrelations).sum(axis=1, keepdims=True))
    return np.asarray(gains / fft.rfft(predictors, FFT_SIZE) / fft.rfft(PRE_EMPHASIS, FFT_SIZE), np.complex64)


def _to_minimum_phase(magnitudes: Array) -> Array:
    """(frames, bins) of magnitudes -> the causal responses, by folding the cepstrum."""
    cepstra = fft.irfft(np.log(magnitudes))[:, : FFT_SIZE // 2]
    cepstra[:, 1:] *= 2
    return np.asarray(np.exp(fft.rfft(cepstra, FFT_SIZE)))


def _vocode(responses: Array, pitch: Array, voicing: Array, rng: np.random.Generator) -> Array:
    """Filter pulses at `pitch`, mixed with noise as `voicing` falls from 1 to 0, by each frame's response."""
    frame_count = len(responses)
    times = np.arange(-HOP, frame_count * HOP) / HOP
    frequency, voiced = (np.interp(times, np.arange(frame_count), control) for control in (pitch, voicing))
    phase = np.pi * np.cumsum(frequency) / SAMPLE_RATE + 1e-4
    harmonic_count = 0.47 * SAMPLE_RATE // frequency
    pulses = (np.sin((2 * harmonic_count + 1) * phase) / np.sin(phase) - 1) / np.sqrt(2 * harmonic_count)
    source = voiced * pulses + (1 - voiced) * rng.standard_normal(len(pulses))
    windows = np.lib.stride_tricks.sliding_window_view(source, WINDOW)[::HOP] * signal.get_window("hann", WINDOW)
    audio = np.zeros(frame_count * HOP + FFT_SIZE)
    for index, filtered in enumerate(fft.irfft(fft.rfft(windows.astype(np.float32), FFT_SIZE) * responses)):
        audio[index * HOP : index * HOP + FFT_SIZE] += filtered
    return audio[HOP : (frame_count + 1) * HOP]
