"""Opens sources and sinks by name, and defines the source that plays a file."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from ..audio.reader import AudioFile
from ..core.constants import FRAME_RATE, Array
from ..core.errors import SagittalError
from ..tracks.preprocessing import at_frames
from ..tracks.track import Track, reorder_channels
from .endpoints import Sink, Source
from .registry import installed
from .track_files import find_sidecar_track, read_track


def open_source(text: str) -> Source:
    """Create the source for `text`: `NAME`, `NAME:ARGUMENT`, a shorthand such as `-`, or a file's path."""
    name, _, argument = text.partition(":")
    sources = installed().sources
    if name in sources:
        return sources[name](argument)
    for source_class in sources.items.values():
        if text == source_class.shorthand:
            return source_class("")
    return Recording(text)


def open_sink(url: str) -> Sink:
    """Create the sink for a `url` such as `osc://localhost:9000`, whose scheme is the sink's name."""
    return installed().sinks[url.partition("://")[0]](url)


class Recording(Source):
    """An audio file, played in real time. A track of the same name beside it is its reference."""

    name = "file"
    live = False

    def __init__(self, argument: str) -> None:
        self.path = Path(argument)
        self.description = self.path.name
        if self.path.is_fifo():
            raise SagittalError(f"{self.path}: a pipe cannot be played as a file; give - and pipe it to standard input")
        with AudioFile(self.path) as file:
            self.sample_rate, self.audio_channels = file.sample_rate, file.audio_channels
            next(file.pieces())

    @cached_property
    def duration(self) -> float:
        """The duration in seconds."""
        with AudioFile(self.path) as file:
            return file.duration

    def blocks(self) -> Iterator[Array]:
        """Yield the audio, padded to a whole frame so that the reference stays aligned when the file is looped."""
        sample_count = 0
        with AudioFile(self.path) as file:
            for block in file.blocks(1 / FRAME_RATE):
                sample_count += len(block)
                yield block
        frame_count = -(-sample_count * FRAME_RATE // self.sample_rate)
        if pad_count := frame_count * self.sample_rate // FRAME_RATE - sample_count:
            yield np.zeros((pad_count, self.audio_channels), np.float32)

    @cached_property
    def track(self) -> Track | None:
        """The track beside the file, if one is readable. A measured track is preferred to an estimate."""
        with suppress(SagittalError):  # a file of the same name need not be a track
            return read_track(path) if (path := find_sidecar_track(self.path)) else None
        return None

    def reference(self, channels: Sequence[str]) -> Array | None:
        if self.track is None or not set(channels) & set(self.track.channels):
            return None
        self.reference_estimated = self.track.estimated
        frame_count = math.ceil(round(self.duration * FRAME_RATE, 6))
        return reorder_channels(at_frames(self.track, frame_count, "none"), self.track.channels, channels)
