"""Audio with a training target for every frame, and the edits that keep the two in step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt

from sagittal import HOP, Array

from .head import REST

EMBEDDING_SIZE = 64
REST_RAMP_FRAMES = (12, 40)
"""The distances from the nearest speech at which the mouth starts to settle, and at which it is at rest."""


@dataclass(frozen=True)
class Clip:
    audio: Array
    """16 kHz samples on the scale of int16, `HOP` for each frame."""
    tracks: Array
    """(frames, CHANNELS) in mm."""
    phones: Array
    """Each frame's index in PHONES."""
    embeddings: Array
    """(frames, EMBEDDING_SIZE): the encoder's principal components, or zeros where they are unknown."""

    @classmethod
    def from_synthetic(cls, audio: Array, tracks: Array, phones: Array) -> "Clip":
        return cls(to_int16(audio), tracks, phones, np.zeros((len(phones), EMBEDDING_SIZE), np.float16))

    @classmethod
    def from_phones(cls, audio: Array, phones: Array) -> "Clip":
        """Return a clip whose tracks stay at rest."""
        return cls.from_synthetic(audio.astype(np.float32), np.tile(np.float32(REST), (len(phones), 1)), phones)

    @classmethod
    def from_non_speech(cls, audio: Array) -> "Clip":
        frame_count = len(audio) // HOP
        return cls.from_phones(audio[: frame_count * HOP], np.zeros(frame_count, int))

    @classmethod
    def concatenate(cls, clips: Sequence["Clip"]) -> "Clip":
        return cls(*map(np.concatenate, zip(*(vars(clip).values() for clip in clips))))

    def cut(self, start: int, stop: int, fade_frames: int = 0) -> "Clip":
        """Return frames `start` to `stop`, with the audio faded out over the last `fade_frames`."""
        audio = self.audio[start * HOP : stop * HOP].astype(np.float32)
        ramp = np.arange(len(audio), dtype=np.float32)
        audio *= np.minimum(np.minimum(ramp / HOP, ramp[::-1] / (fade_frames * HOP + 1)), 1)
        return Clip(audio, self.tracks[start:stop], self.phones[start:stop], self.embeddings[start:stop])

    def pad(self, before: int, after: int, phone_mode: Literal["edge", "constant"] = "constant") -> "Clip":
        """Add silent frames. Their phone is silence, in which the mouth settles, or with "edge" the nearest one."""
        row_padding = ((before, after), (0, 0))
        return Clip(
            np.pad(self.audio, (before * HOP, after * HOP)),
            np.pad(self.tracks, row_padding, "edge"),
            np.pad(self.phones, (before, after), phone_mode),
            np.pad(self.embeddings, row_padding),
        ).settle()

    def settle(self) -> "Clip":
        """Move the tracks to the rest posture where no speech is near."""
        distance = distance_transform_edt(self.phones == 0)
        rest_weight = np.interp(distance, REST_RAMP_FRAMES, [0, 1])[:, None] if self.phones.any() else 1
        return replace(self, tracks=(self.tracks + rest_weight * (REST - self.tracks)).astype(np.float32))


class VoiceClips(NamedTuple):
    speech: Sequence[Clip]
    singing: Sequence[Clip] = ()


def to_int16(audio: Array) -> Array:
    """Normalize `audio` to full scale. Hours of it are held in memory."""
    return np.asarray(audio * (32767 / max(np.abs(audio).max(), 1e-9)), np.int16)
