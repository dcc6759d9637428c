"""Simulates other voices, rooms, noise and microphones on 16 kHz audio."""

from collections.abc import Sequence

import numpy as np
from scipy import fft, signal

from sagittal import SAMPLE_RATE, Array, speech_channel

EQUALIZER_KNOTS_HZ = np.array([0, 100, 250, 500, 1000, 2000, 3000, 4500, 6000, 8000])
ROOM_RT60_S, ROOM_DIRECT_RATIO_DB = (0.2, 1.1), (-12, 10)
BABBLE_SNR_DB = (5, 20)
BABBLE_PROBABILITY, BABBLE_REVERB_PROBABILITY = 0.35, 0.4

Interval = tuple[float, float]


def to_mono_16k(audio: Array, sample_rate: int) -> Array:
    """Return the channel of `audio` that a model would select, resampled from `sample_rate` to 16 kHz."""
    mono = audio if audio.ndim == 1 else audio[:, speech_channel([audio], sample_rate) - 1]
    return np.asarray(signal.resample_poly(np.nan_to_num(mono, posinf=0, neginf=0), SAMPLE_RATE, sample_rate))


def perturb(audio: Array, rng: np.random.Generator, speed: float = 1.0, severity: float = 1.0) -> tuple[Array, float]:
    """Return `audio` under random recording conditions, and the exact speed factor that was applied.

    Args:
        audio: 16 kHz mono samples. Silence comes out as the simulated noise.
        rng: The source of every random choice.
        speed: The approximate playback speed. Faster playback also simulates a shorter vocal tract.
        severity: From 0 to 1; scales the probability and strength of each distortion.
    """
    size = fft.next_fast_len(len(audio) + SAMPLE_RATE // 2, real=True)
    new_size = fft.next_fast_len(round(size / speed), real=True)
    frequencies = fft.rfftfreq(new_size, 1 / SAMPLE_RATE).astype(np.float32)
    original = fft.rfft(audio.astype(np.float32), size)[: len(frequencies)]
    spectrum = np.pad(original, (0, len(frequencies) - len(original)))
    if rng.random() < 0.3 * severity:
        spectrum *= fft.rfft(_sample_room_response(rng, (0.1, 0.6), (1, 16)), new_size)
    spectrum *= _sample_equalizer(frequencies, rng, 3.5 * severity)
    speech_power = np.mean(np.abs(spectrum) ** 2) or 1.0
    noise = _sample_noise_spectrum(frequencies, rng)
    snr_db = rng.uniform(8, 30) if rng.random() < 0.45 * severity else rng.uniform(35, 70)
    spectrum += noise * np.float32(np.sqrt(speech_power / np.mean(np.abs(noise) ** 2)) * 10 ** (-snr_db / 20))
    if rng.random() < 0.3 * severity:
        spectrum *= _sample_band_pass(frequencies, rng)
    result = fft.irfft(spectrum, new_size)[: len(audio) * new_size // size]
    peak_db = rng.uniform(-2 - 43 * severity, 4 * severity - 2)
    result *= 10 ** (peak_db / 20) / np.abs(result).max()
    return np.rint(result.clip(-1, 1) * 32768) / 32768, size / new_size


def simulate_room(audio: Array, talkers: Sequence[Array], rng: np.random.Generator) -> Array:
    """Return 16 kHz `audio` with reverberation, with a babble of the `talkers` recordings, or with both."""
    has_babble = rng.random() < BABBLE_PROBABILITY
    if has_babble:
        voices = (np.resize(np.roll(talker, rng.integers(len(talker))), len(audio)) for talker in talkers)
        babble = np.sum([voice / (voice.std() + 1e-9) for voice in voices], axis=0)
        audio = mix_at_snr(audio, babble, rng.uniform(*BABBLE_SNR_DB))
    if not has_babble or rng.random() < BABBLE_REVERB_PROBABILITY:
        response = _sample_room_response(rng, ROOM_RT60_S, ROOM_DIRECT_RATIO_DB)
        audio = signal.fftconvolve(audio, response)[: len(audio)]
    return audio


def mix_at_snr(audio: Array, noise: Array, snr_db: float) -> Array:
    """Return `audio` plus `noise`, which is repeated to the same length and scaled to `snr_db` below it."""
    noise = np.resize(noise, len(audio))
    return np.asarray(audio + noise * (audio.std() / (noise.std() + 1e-9) * 10 ** (-snr_db / 20)))


def _sample_equalizer(frequencies: Array, rng: np.random.Generator, deviation_db: float) -> Array:
    tilt = np.linspace(-1.5, 1.5, len(EQUALIZER_KNOTS_HZ)) * rng.normal()
    gains = 10 ** (deviation_db * (rng.normal(size=len(EQUALIZER_KNOTS_HZ)) + tilt) / 20)
    return np.interp(frequencies, EQUALIZER_KNOTS_HZ, gains).astype(np.float32)


def _sample_band_pass(frequencies: Array, rng: np.random.Generator) -> Array:
    telephone = rng.random() < 0.6
    low, high = (rng.uniform(220, 380), rng.uniform(3200, 3900)) if telephone else rng.uniform([50, 3800], [250, 7500])
    ratio = np.maximum(frequencies, 1).astype(float)
    gain = 1 / np.sqrt((1 + (low / ratio) ** rng.uniform(4, 20)) * (1 + (ratio / high) ** rng.uniform(10, 120)))
    return np.asarray(gain, np.float32)


def _sample_room_response(rng: np.random.Generator, rt60_s: Interval, direct_ratio_db: Interval) -> Array:
    """Return an impulse response: a direct sound, sparse early reflections, then an exponentially decaying tail."""
    length = int(rng.uniform(*rt60_s) * SAMPLE_RATE)
    times = np.arange(length) / length
    density = np.minimum((np.arange(1, length + 1) / rng.uniform(1, 900)) ** 2 + 0.005, 1)
    reflections = rng.normal(size=length) * (rng.random(length) < density) / np.sqrt(density)
    # Walls and air absorb high frequencies faster.
    pole = rng.uniform(0.2, 0.85)
    low_band = signal.lfilter([1 - pole], [1, -pole], reflections)
    response = low_band * 10 ** (-3 * times) + (reflections - low_band) * 10 ** (-3 * rng.uniform(1, 2) * times)
    response[: rng.integers(10, 200)] = 0
    response *= 10 ** (-rng.uniform(*direct_ratio_db) / 20) / np.linalg.norm(response)
    response[0] = 1
    return response.astype(np.float32)


def _sample_noise_spectrum(frequencies: Array, rng: np.random.Generator) -> Array:
    """Return the spectrum of coloured noise, sometimes with mains hum."""
    noise = rng.standard_normal(2 * len(frequencies), np.float32).view(np.complex64)
    if rng.random() < 0.7:
        noise *= (frequencies + 30) ** np.float32(-rng.uniform(0, 1.1)) * _sample_equalizer(frequencies, rng, 3)
    if rng.random() < 0.25:
        harmonics = np.arange(1, rng.integers(2, 30))
        bins = np.rint(harmonics * rng.choice([50, 60, 100, 120]) / frequencies[1]).astype(int)
        strength = np.linalg.norm(noise) * 10 ** rng.uniform(-0.5, 3)
        phases = np.exp(2j * np.pi * rng.random(len(bins)))
        noise[bins] += strength * rng.uniform(0.2, 1, len(bins)) * harmonics ** -rng.uniform(0.5, 2) * phases
    return noise
