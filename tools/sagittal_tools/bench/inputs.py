"""Generates benchmark inputs of any size by perturbing small ones."""

from collections.abc import Iterator
from itertools import chain, cycle
from pathlib import Path

import numpy as np
import soundfile

import sagittal
from sagittal import FRAME_RATE, SAMPLE_RATE, Array, Corpus, Track
from sagittal_models import DEMO_SPEECH


def make_speech(seconds: float, seed: int = 0) -> Array:
    """Return `seconds` of the demo, repeated, with additive noise from `seed`."""
    samples = np.resize(sagittal.read_audio(DEMO_SPEECH)[0], int(seconds * SAMPLE_RATE))
    return samples + 0.002 * np.random.default_rng(seed).standard_normal(len(samples), np.float32)


def iterate_speech_minutes(minutes: int) -> Iterator[Array]:
    return (make_speech(60, minute) for minute in range(minutes))


def write_speech(path: Path, seconds: float) -> Path:
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
        for block in iterate_speech_minutes(int(seconds // 60)) if seconds >= 60 else [make_speech(seconds)]:
            file.write(block)
    return path


def generate_corpus(corpus: Corpus, directory: Path, minutes: float, extra_sensor_count: int = 0) -> Path:
    """Fill `directory` with resampled, noisy copies of `corpus`, until the training audio lasts `minutes`."""
    resample_poly = sagittal.require("scipy.signal", "research", "generating a corpus").resample_poly
    rng, seconds = np.random.default_rng(0), 0.0
    directory.mkdir(parents=True)
    held_out = {split: [(split, utterance) for utterance in corpus.split(split)] for split in ("dev", "test")}
    split_members: dict[str, list[str]] = {"train": [], "dev": [], "test": []}
    for index, (split, utterance) in enumerate(
        chain(*held_out.values(), cycle(("train", u) for u in corpus.split("train")))
    ):
        if seconds >= 60 * minutes:
            break
        (audio, rate), (track, _) = utterance.audio(), utterance.track().evenly_spaced()
        stretch = int(rng.integers(45, 56))
        audio = resample_poly(audio, stretch, 50) * rng.uniform(0.7, 1)
        times = np.arange(len(audio) * FRAME_RATE // rate) / FRAME_RATE
        values = sagittal.interpolate_frames(times * 50 / stretch, track.times, track.values)
        values = np.hstack(
            [values, *(np.roll(values[:, 2 * n : 2 * n + 2], 3, axis=0) for n in range(extra_sensor_count))]
        )
        channels = (*track.channels, *(f"extra{n}_{axis}" for n in range(extra_sensor_count) for axis in "xy"))
        split_members[split].append(name := f"u{index:05}")
        soundfile.write(directory / f"{name}.flac", (audio + rng.normal(0, 0.001, audio.shape)).clip(-1, 1), rate)
        sagittal.write_track(
            directory / f"{name}.csv", Track(channels, times, values + rng.normal(0, 0.3, len(channels)))
        )
        seconds += len(audio) / rate * (split == "train")
    for split, members in split_members.items():
        (directory / f"{split}.txt").write_text("\n".join(members))
    return directory
