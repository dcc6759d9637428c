"""Fits the generic map, which `linear` mixes into a model for any voice.

    python -m sagittal_tools.recipe.generic_map SPEECH_DIRECTORY plugins/sagittal_plugins/generic_map.npz

It is a ridge regression from the default encoder's features to what the built-in `bilstm` estimates.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

import sagittal
from sagittal import AUDIO_SUFFIXES, Training

TOTAL_SECONDS, SECONDS_PER_FILE = 1800, 6
MIN_SPEECH_FRAMES = 40
PENALTY = 0.03


def fit_generic_map(directory: Path, output: Path) -> None:
    """Fit on the start of recordings drawn at random from `directory`, at any depth, and write `output`."""
    teacher, encoder_class = sagittal.load("bilstm"), sagittal.installed().features["encoder"]
    parts = encoder_class.learn(Training(teacher.anatomy, [], []), encoder_class.Options())
    encoder = encoder_class(encoder_class.Options(), parts, teacher.anatomy)
    paths = [path for path in sorted(directory.rglob("*")) if path.suffix.lower() in AUDIO_SUFFIXES]
    products: Any = 0
    seconds = 0.0
    for index in np.random.default_rng(0).permutation(len(paths)):
        audio, sample_rate = sagittal.read_audio(paths[index])
        audio = audio[: SECONDS_PER_FILE * sample_rate]
        track = teacher.invert(audio, sample_rate)
        if track["speech"].sum() >= MIN_SPEECH_FRAMES:
            rows = np.hstack([sagittal.extract(encoder, audio, sample_rate).values, track.values], dtype=float)
            rows = rows[track["speech"]] - rows[track["speech"]].mean(axis=0)  # the mean is the voice and microphone
            products, seconds = products + rows.T @ rows, seconds + len(audio) / sample_rate
        if seconds >= TOTAL_SECONDS:
            break
    inputs, targets = np.hsplit(products[: -len(teacher.channels)], [-len(teacher.channels)])
    weights = np.linalg.solve(inputs + PENALTY * np.diag(np.diag(inputs)), targets).astype(np.float32)
    stored = parts["encoder"]
    np.savez(output, weights=weights, channels=teacher.channels, checksum=stored["checksum"], layers=stored["layers"])


if __name__ == "__main__":
    fit_generic_map(*map(Path, sys.argv[1:]))
