"""The last minute of a live stream's frames and audio."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np

import sagittal
from sagittal import FRAME_RATE, Anatomy, Array
from sagittal.live import Message

from .frames import FRAMES_PER_MINUTE, ChannelMap, FrameCache, get_track_caption

STORED_KEYS = (
    *("values", "spread", "reference", "spectrum", "level", "peak", "speech", "pitch"),
    *("other_voice", "episode", "switched", "beam"),
)
AUDIO_BUFFER_S = 62  # audio arrives before its frames, so it needs more than 60 s


class LiveHistory(FrameCache):
    """One ring buffer per column. Frames that were not received, or are over a minute old, are NaN."""

    def __init__(self, anatomy: Anatomy) -> None:
        super().__init__(anatomy)
        self.oldest = self.newest = -1
        self._rings: dict[str, Array] = {}
        self._ring_seqs: dict[str, Array] = {}
        self._phones = np.full(FRAMES_PER_MINUTE, "", object)
        self._second_channel_map: ChannelMap | None = None
        self._audio = np.zeros(0, np.int16)
        self._audio_end = 0

    def take_snapshot(self) -> "LiveHistory":
        """Return a snapshot to show while paused."""
        return deepcopy(self, {id(self.anatomy): self.anatomy, id(self.head): self.head})

    def continues_from(self, snapshot: FrameCache) -> bool:
        """Return whether `snapshot` is a copy of this history and no later frame has been evicted."""
        return snapshot.head is self.head and self.oldest <= snapshot.newest

    def configure_overlays(self, hello: Message) -> None:
        """Set up the overlays that `hello` announces."""
        self._rings.pop("second", None)
        self.overlays = (
            {"reference": get_track_caption(kind == "estimated")} if (kind := hello.get("reference")) else {}
        )
        self.removes_offsets = kind == "measured" and bool(hello.get("any_voice"))
        self.revision += 1
        if second := hello.get("comparison"):
            self._second_channel_map = ChannelMap(self.anatomy, Anatomy.model_validate(second))
            self.overlays["second"] = second["model"]

    def add(self, frame: Message) -> None:
        self.newest = seq = frame["seq"]
        self.oldest = seq if self.oldest < 0 else max(self.oldest, seq - FRAMES_PER_MINUTE + 1)
        self._phones[seq % FRAMES_PER_MINUTE] = str(frame.get("ipa") or sagittal.ipa(str(frame.get("phone", ""))))
        for key in STORED_KEYS:
            if key in frame:
                self._store(key, seq, frame[key])

    def add_second_frame(self, frame: Message) -> None:
        if self._second_channel_map:
            self._store("second", frame["seq"], self._second_channel_map(np.array(frame["values"])))

    def add_audio(self, time: float, samples: Array, sample_rate: int) -> None:
        """Store 16-bit `samples` that start at `time` seconds. A preceding gap is filled with silence."""
        first = round(time * sample_rate)
        if sample_rate != self.sample_rate:
            self.sample_rate, self._audio_end = sample_rate, first
            self._audio = np.zeros(AUDIO_BUFFER_S * sample_rate, np.int16)
        self._audio.put(np.arange(max(self._audio_end, first - len(self._audio)), first) % len(self._audio), 0)
        self._audio_end = first + len(samples)
        self._audio[np.arange(first, self._audio_end) % len(self._audio)] = samples

    def _store(self, key: str, seq: int, value: object) -> None:
        if key not in self._rings:
            self._rings[key] = np.zeros((FRAMES_PER_MINUTE, *np.shape(np.array(value))), np.float32)
            self._ring_seqs[key] = np.full(FRAMES_PER_MINUTE, -(1 << 62))
        self._rings[key][seq % FRAMES_PER_MINUTE], self._ring_seqs[key][seq % FRAMES_PER_MINUTE] = value, seq

    def has_column(self, key: str) -> bool:
        return key in self._rings

    def get_rows(self, key: str, seqs: Array) -> Array:
        rows = self._rings[key][seqs % FRAMES_PER_MINUTE]
        rows[self._ring_seqs[key][seqs % FRAMES_PER_MINUTE] != seqs] = np.nan
        return np.asarray(rows)

    def get_phones(self, seqs: Array) -> Array:
        return np.where(
            self._ring_seqs["values"][seqs % FRAMES_PER_MINUTE] == seqs, self._phones[seqs % FRAMES_PER_MINUTE], ""
        )

    def read_audio(self, start: int, stop: int) -> Iterator[Array]:
        first, last = (frame * self.sample_rate // FRAME_RATE for frame in (start, stop))
        for block in range(first, last, step := self.sample_rate // 10):
            indices = np.arange(block, min(block + step, last))
            valid = (indices < self._audio_end) & (indices >= self._audio_end - len(self._audio))
            yield np.where(valid, self._audio[indices % len(self._audio)], 0) / np.float32(32768)
