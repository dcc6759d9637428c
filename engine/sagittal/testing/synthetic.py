"""Synthetic speech whose audio is a function of its track, so that a method can learn one from the other."""

from pathlib import Path

import numpy as np
import soundfile

from ..core.constants import SAMPLE_RATE, Array
from ..plugin.track_files import write_track
from ..tracks.labels import SILENCE, Label
from ..tracks.track import Track

CHANNELS = tuple(f"{sensor}_{axis}" for sensor in ("ul", "ll", "tt", "td") for axis in "xy")
"""The channels of the synthetic tracks."""
TRACK_RATE = 200
REST_POSITIONS = np.array([9, 3, 8, -19, -14, -4, -46, 1])
# opening, fronting, voicing, frication
PHONE_CONTROLS = {
    "aa": (1, -0.3, 1, 0),
    "iy": (-0.7, 1, 1, 0),
    "uw": (-0.6, -1, 1, 0),
    "s": (-1, 0.5, 0, 1),
    "m": (-1.3, 0, 0.3, 0),
}
CONTROL_WEIGHTS = np.array([[0, 0.8, -1.5, -5, -1, -4, -1, -3], [-1.5, 0, -2, 0, 4, 2, 5, 1]])


def utterance(seed: int = 0, seconds: float = 2.0, sample_rate: int = SAMPLE_RATE) -> tuple[Array, Track, list[Label]]:
    """Synthesise `seconds` of audio at `sample_rate`, with its track and phones. Equal `seed`s give equal results."""
    rng = np.random.default_rng(seed)
    labels = [Label(0, 0.15, SILENCE)]
    while (start := labels[-1].end) < seconds - 0.35:
        phone = str(rng.choice([name for name in PHONE_CONTROLS if name != labels[-1].phone]))
        labels.append(Label(start, round(start + rng.uniform(0.08, 0.2), 2), phone))
    labels.append(Label(start, seconds, SILENCE))
    times = np.arange(round(seconds * TRACK_RATE)) / TRACK_RATE
    targets = np.array([PHONE_CONTROLS.get(label.phone, (0, 0, 0, 0)) for label in labels], float)
    targets[:, :2] += rng.normal(0, 0.12, (len(targets), 2))
    steps = targets[np.searchsorted([label.end for label in labels[:-1]], times, "right")]
    kernel = np.hanning(17) / np.hanning(17).sum()
    controls = np.column_stack([np.convolve(np.pad(column, 8, "edge"), kernel, "valid") for column in steps.T])
    sample_times = np.arange(round(seconds * sample_rate)) / sample_rate
    opening, fronting, voicing, frication = (np.interp(sample_times, times, column) for column in controls.T)
    pitch, formants = rng.uniform(110, 130), (520 + 230 * opening, 1500 + 600 * fronting)
    voice = sum(
        sum(1 / (1 + ((hertz - formant) / 110) ** 2) for formant in formants) * np.sin(2 * np.pi * hertz * sample_times)
        for hertz in pitch * np.arange(1, 28)
    )
    noise = np.diff(rng.normal(size=len(sample_times) + 1))
    audio = 0.08 * voicing * voice + (0.03 * frication + 0.0002) * noise
    return audio.astype(np.float32), Track(CHANNELS, times, REST_POSITIONS + controls[:, :2] @ CONTROL_WEIGHTS), labels


def write_corpus(folder: Path, utterances: int = 12, seconds: float = 2.0, labelled: bool = True) -> Path:
    """Write `utterances` synthetic utterances to `folder`, as a corpus that `build` accepts, and return `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(utterances):
        audio, track, labels = utterance(1000 + index, seconds)
        soundfile.write(folder / f"u{index:03}.flac", audio, SAMPLE_RATE)
        write_track(folder / f"u{index:03}.csv", track)
        if labelled:
            (folder / f"u{index:03}.lab").write_text(
                "".join(f"{start} {end} {phone}\n" for start, end, phone in labels)
            )
    return folder
