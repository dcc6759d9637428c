"""An audio file for the player: random access to one channel, its label tiers and its loudness envelope."""

import math
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

import sagittal
from sagittal import FRAME_RATE, MODEL_LABELLED, Array, AudioFile, SagittalError, get_label_origin

from .tiers import LabelTier, make_tiers, read_label_file

ENVELOPE_BIN_COUNT = 2048
ENVELOPE_BLOCK_S = 5
MAX_BLOCKING_ALIGNMENT_S = 10  # aligning this much audio takes about as long as starting a subprocess


class PlayerFile:
    """`channel` is numbered from 1; by default it is the channel that contains speech. `text` is as for
    `align_transcript`.
    """

    def __init__(self, path: Path, channel: int | None = None, text: str | None = None) -> None:
        self.path, self.name = path.absolute(), path.name
        self.recording = sagittal.Recording(str(path))
        self.sample_rate = self.recording.sample_rate
        self.notes: list[str] = []
        """Messages to show when the file is opened."""
        self.frame_count = math.ceil(round(self.recording.duration * FRAME_RATE, 6))
        self.channel, count = channel or 1, self.recording.audio_channels
        if not 1 <= self.channel <= count:
            raise SagittalError(f"{path}: channel must be in [1, {count}], got {channel}")
        if channel is None and count > 1:
            with AudioFile(path) as file:
                self.channel = sagittal.speech_channel(file.blocks(1), self.sample_rate)
            self.notes.append(f"{self.name}: channel {self.channel} of {count} is used; --channel picks another.")
        self.tiers: list[LabelTier] = []
        self.needs_alignment = False
        """Whether a transcript must still be aligned, to replace `tiers`."""
        try:
            self._read_tiers(text)
        except (SagittalError, OSError) as error:
            if text:
                raise
            self.notes.append(f"The labels are not shown. {error}")
        self._energy, self._sample_counts = np.zeros((2, min(ENVELOPE_BIN_COUNT, self.frame_count)))
        self.scanned_frame_count = 0
        """The progress of `scan_envelope`."""

    def _read_tiers(self, text: str | None) -> None:
        """Use `text`, or else the label file, or else the transcript, which also replaces guessed phones."""
        tiers, phone_tier = ({}, "") if text else read_label_file(self.path)
        if all(get_label_origin(labels) == MODEL_LABELLED for labels in tiers.values() if labels):
            if text is None and self.recording.duration > MAX_BLOCKING_ALIGNMENT_S:
                self.needs_alignment = sagittal.find_transcript(self.path) is not None
            else:
                tiers = sagittal.align_transcript(self.path, text, channel=self.channel) or tiers
        self.tiers = make_tiers(tiers, phone_tier)

    def read_audio(self, start: int, stop: int | None = None, block_s: float = 0.1) -> Iterator[Array]:
        first = start * self.sample_rate // FRAME_RATE
        remaining_count = math.inf if stop is None else stop * self.sample_rate // FRAME_RATE - first
        with AudioFile(self.path) as file:
            for block in file.blocks(block_s, start=first):
                yield sagittal.as_floats(block[: int(min(remaining_count, len(block))), self.channel - 1], 1)[:, 0]
                if (remaining_count := remaining_count - len(block)) <= 0:
                    return

    def scan_envelope(self, stop_event: threading.Event) -> None:
        """Read the whole file to compute the envelope. `get_envelope` may be called concurrently."""
        position, sample_count = 0, self.frame_count * self.sample_rate / FRAME_RATE
        starts = (np.arange(len(self._energy)) * sample_count / len(self._energy)).astype(int)
        with suppress(SagittalError):  # the inversion thread reads the same file and reports its errors
            for block in self.read_audio(0, block_s=ENVELOPE_BLOCK_S):
                if stop_event.is_set():
                    return
                bins = np.arange(
                    np.searchsorted(starts, position, "right") - 1, np.searchsorted(starts, position + len(block))
                )
                boundaries = np.maximum(starts[bins] - position, 0)
                self._energy[bins] += np.add.reduceat(np.square(block), boundaries)
                self._sample_counts[bins] += np.diff(boundaries, append=len(block))
                position += len(block)
                self.scanned_frame_count = position * FRAME_RATE // self.sample_rate

    def get_envelope(self, count: int) -> Array:
        """Return the RMS amplitude of `count` equal segments relative to the loudest; NaN where not yet scanned."""
        boundaries = np.arange(count) * len(self._energy) // count
        energy, samples = np.add.reduceat(self._energy, boundaries), np.add.reduceat(self._sample_counts, boundaries)
        amplitude = np.sqrt(energy / np.maximum(samples, 1))
        return np.where(samples > 0, amplitude / max(amplitude.max(), 1e-6), np.nan)
