"""Synthetic speech for the dashboard's tests, so that the display does not depend on a model."""

import asyncio
from itertools import accumulate

import numpy as np
import soundfile

import sagittal
from sagittal.live import frames as to_frame_messages
from sagittal_tui import LaunchOptions, OpenedFiles
from sagittal_tui.state.file_frames import InversionConfig

CHANNELS = tuple(f"{sensor}_{axis}" for sensor in sagittal.POSTURE for axis in "xy")
REST = np.array([9, 3, 8, -16, -3, -16, -14, -4, -30, 2, -46, 1, -68, 5.0])
# Protrusion, lower lip, jaw, tip x and y, body x and y, velum; then two resonances in Hz.
PHONES = {
    "sil": (0, 0, 0, 0, 0, 0, 0, 0, 0, 0),
    "M": (0, 5, 1, 0, -1, 0, 0, -5, 250, 300),
    "S": (-0.5, 1, 2, 4, 5, 2, 0, 2, 5000, 5800),
    "T": (0, 1, 2, 3, 7.5, 1, 1, 2, 4000, 4500),
    "IY": (-1, 0, 1, 2, 1, 4, 5, 1, 300, 2300),
    "EH": (-0.5, -3, -2, 0, -2, 2, -1, 1, 550, 1800),
    "AE": (-0.5, -6, -4, 0, -5, 1, -5, 1, 700, 1700),
    "AA": (0, -6, -4, -4, -6, -5, -5, 1, 750, 1100),
    "AO": (1.5, -3, -3, -5, -5, -6, -2, 1, 550, 850),
    "UW": (2.5, 1, 1, -4, -2, -3, 5, 1, 300, 850),
}
WORDS = ["sil", "S", "IY", "M", "AA", "T", "UW", "sil", "M", "AE", "S", "AO", "T", "EH", "M", "IY", "sil"]


def get_posture(phone):
    protrusion, lip, jaw, tip_x, tip_y, x, y, velum = PHONES[phone][:8]
    return REST + np.array([protrusion, 0, protrusion, lip, 0, jaw, tip_x, tip_y, x, y, x, y, 0, velum])


ANATOMY = sagittal.Anatomy(
    channels=CHANNELS,
    rest=REST.tolist(),
    travel=[1, 0.5, 1, 3, 0.5, 2, 3, 4, 3, 3, 3, 3, 1, 2.5],
    palate=sagittal.PALATE,
    closed_lips=15,
    postures={phone: {"mean": get_posture(phone).tolist(), "spread": [1] * 14} for phone in PHONES if phone != "sil"},
)


def make_track(lengths=20, effort=1.0, pitch=120):
    """Return a track of WORDS with `lengths` frames per phone, and displacements scaled by `effort`."""
    phones = np.repeat(WORDS, lengths)
    frames, speech = len(phones), phones != "sil"
    steps = np.array([get_posture(phone) for phone in phones])
    values = REST + effort * (np.average(sagittal.windows(steps, 4, 4), 1, np.hanning(11)[1:-1]) - REST)
    resonances = np.array([PHONES[phone][8:] for phone in phones])
    bands = np.exp(-(((np.arange(64) * 125 - resonances[..., None]) / 350) ** 2)).max(axis=1)
    extras = {
        "level": np.where(speech, -25.0, -70),
        "speech": speech,
        "phone": phones,
        "spectrum": (-85 + (25 + 35 * bands - np.arange(64) / 3) * speech[:, None]).astype(int),
        "spread": np.ones_like(values),
        "pitch": np.where(np.isin(phones, ["sil", "S", "T"]), np.nan, pitch + 25 * np.sin(np.arange(frames) / 40)),
    }
    return sagittal.Track(CHANNELS, np.arange(frames) / 100, values.round(3), extras, estimated=True)


class FakeClient:
    """A fake client. Each of `extras` computes a column from the positions."""

    def __init__(self, anatomy=ANATOMY, transform=np.asarray, name="made-up", hello=(), **extras):
        track = make_track().rows(slice(0, 291))
        hello_fields = {"type": "hello", "model": name, "source": name, "lookahead_ms": 22.5, "sample_rate": 16000}
        self.hello = hello_fields | anatomy.model_dump(mode="json") | dict(hello)
        values = transform(track.values)
        columns = (
            track.extras
            | {"spread": np.ones_like(values)}
            | {key: compute_column(values) for key, compute_column in extras.items()}
        )
        self.messages = asyncio.Queue()
        self.send(
            self.hello, *to_frame_messages(sagittal.Track(anatomy.channels, track.times, values, columns), ALL_EXTRAS)
        )
        self.send({"type": "status", "delay_ms": 33, "load": 0.04, "clients": 1})

    def send(self, *messages_to_send):
        for message in messages_to_send:
            self.messages.put_nowait(message)

    async def subscribe(self, extras, reconnect):
        while True:
            yield await self.messages.get()


ALL_EXTRAS = ("spectrum", "decoder", "reference")
SLOW_LENGTHS = (35, 26, 30, 14, 34, 16, 40, 45, 18, 30, 22, 26, 12, 20, 28, 36, 20)


class FakeModel:
    """A fake model that looks up one of `tracks` by the length of the audio."""

    name, anatomy, any_voice = "made-up", ANATOMY, True

    def __init__(self, tracks):
        self.tracks = {160 * len(track): track for track in tracks}

    def stream(self, *_, **__):
        return self

    def run(self, blocks):
        yield self.tracks[sum(map(len, blocks))]


def open_files(directory, compared=False):
    """Open teacher.wav with its labels and, if `compared`, the slower and smaller learner.wav."""
    tracks = {"teacher": make_track(), "learner": make_track(SLOW_LENGTHS, effort=0.6, pitch=190)}
    for name, track in tracks.items():
        loudness = np.repeat(abs(track["ll_y"] + 10) / 30 * track["speech"], 160)
        soundfile.write(directory / f"{name}.wav", loudness * np.sin(np.arange(len(loudness)) * np.pi / 8), 16000)
    ends = list(accumulate([0.2] * len(WORDS)))
    (directory / "teacher.lab").write_text("".join(f"{end - 0.2:.2f} {end:.2f} {w}\n" for end, w in zip(ends, WORDS)))
    files = OpenedFiles(LaunchOptions(), directory / "teacher.wav", directory / "learner.wav" if compared else None)
    files.inversion = InversionConfig(FakeModel(tracks.values()))
    return files
