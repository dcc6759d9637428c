"""Sample-accurate seeking and decoding of compressed audio.

A timestamp after `seek` does not identify a sample: Matroska rounds it to milliseconds, concatenated files restart it,
and stream-copied edits overlap. So seeking uses an index of each packet's first sample.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from ..core.constants import Array
from .byte_stream import ByteStream, TruncatedAudioError
from .ffmpeg_container import PRIMING_PACKETS, Container

MAX_PADDING_SAMPLES = 4096
CALIBRATION_PACKETS = 200
PREROLL_S, PREROLL_PACKETS = 1.0, 10  # after a seek, the decoder state needs this much audio to converge
WALL_CLOCK_FORMATS = ("flv", "matroska", "mov")  # packet durations need not match the sample counts
FIXED_FRAME_SIZE_CODECS = ("aac", "ac3", "eac3", "mp3")


class _PacketIndex(NamedTuple):
    """Each packet's timestamp and the output sample index before it, and the `origin_s` of the timeline."""

    timestamps: Array
    starts: Array
    origin_s: float | None


class Decoder:
    """Decodes a file from any sample, repeatedly, or a pipe once."""

    def __init__(self, source: Path | ByteStream) -> None:
        self._source = source
        self._unused_container: Container | None = Container(source)
        stream, container = self._unused_container.stream, self._unused_container.container
        self.sample_rate: int = stream.codec_context.rate
        self.audio_channels: int = stream.codec_context.channels
        self._estimated_s = (container.duration or 0) / av.time_base
        stream_count = len(container.streams.audio)
        self.notes = [f"the file has {stream_count} audio streams; only the first is read"] if stream_count > 1 else []

    def estimate_sample_count(self) -> int:
        return round(self._estimated_s * self.sample_rate)

    def count_samples(self) -> int:
        """Decode the end of the stream, since the header's length is often missing or wrong."""
        index = self._get_index()
        total = int(index.starts[-PREROLL_PACKETS:][0]) if index else 0
        with suppress(TruncatedAudioError):
            for chunk in self.read(total):
                total += len(chunk)
        return total

    def read(self, start: int) -> Iterator[Array]:
        container, self._unused_container = self._unused_container or Container(self._source), None
        with container.translate_errors():
            packets = self._seek(container, start)
            position = container.timeline.position
            chunks = container.decode(packets)
            for chunk in _trim_padding(chunks, container.get_padding_start() - position):
                if position + len(chunk) > start:
                    yield chunk[max(start - position, 0) :]
                position += len(chunk)
            container.check_complete(position / self.sample_rate)

    def close(self) -> None:
        if self._unused_container:
            self._unused_container.close()
        self._unused_container = None

    def _get_index(self) -> _PacketIndex | None:
        assert isinstance(self._source, Path)
        status = self._source.stat()
        return _build_packet_index(self._source.absolute(), status.st_size, status.st_mtime_ns)

    def _seek(self, container: Container, start: int) -> Iterator[Any]:
        """Move `container` and its timeline to before the sample `start`, and return the packets from there on."""
        if start <= 2 * PREROLL_S * self.sample_rate or not (index := self._get_index()):
            return container.demux()
        target = int(np.searchsorted(index.starts, start - PREROLL_S * self.sample_rate)) - PREROLL_PACKETS
        if target <= 2 * PREROLL_PACKETS:
            return container.demux()
        container.container.seek(int(index.timestamps[target - PREROLL_PACKETS]), stream=container.stream)
        packets = container.demux()
        for count, packet in enumerate(packets):
            with suppress(av.FFmpegError):  # the output of the first packets is incomplete and is discarded
                packet.decode()
            packet_index = int(np.searchsorted(index.timestamps, packet.pts or 0))
            if (
                count >= PRIMING_PACKETS
                and packet_index + 1 < len(index.timestamps)
                and index.timestamps[packet_index] == packet.pts
            ):
                if index.starts[packet_index + 1] > start:
                    break
                container.timeline.position = int(index.starts[packet_index + 1])
                container.timeline.origin_s = index.origin_s
                return packets
        container.rewind()
        return container.demux()


@lru_cache(maxsize=4)
def _build_packet_index(path: Path, _size: int, _modified: int) -> _PacketIndex | None:
    """Index the packets, decoding only the first ones. None if their sample counts cannot be inferred."""
    container, timestamps, durations, trimmed = Container(path), [], [], []
    counts: list[int] = []
    times_s: list[float | None] = []
    with container.translate_errors():
        codec = container.stream.codec_context.codec.canonical_name
        time_base = container.stream.time_base
        ticks_per_sample = 1 / (time_base * container.stream.codec_context.rate)
        tick_numerator, tick_denominator = time_base.numerator, time_base.denominator
        for packet in container.demux():
            if packet.size:
                timestamps.append(packet.pts or 0)
                durations.append(packet.duration or 0)
                trimmed.append(packet.has_sidedata("skip_samples"))
                times_s.append(None if packet.pts is None else packet.pts * tick_numerator / tick_denominator)
                if len(counts) < CALIBRATION_PACKETS:
                    frames = []
                    with suppress(av.InvalidDataError):
                        frames = packet.decode()
                    counts.append(sum(frame.samples for frame in frames))
                    times_s[-1] = frames[0].time if frames else None  # after the encoder's delay has been trimmed
    is_concatenated = (np.diff(timestamps[PRIMING_PACKETS:]) <= 0).any() or any(trimmed[len(counts) : -PREROLL_PACKETS])
    if len(counts) < CALIBRATION_PACKETS or is_concatenated:
        return None
    if (container.format_name, codec) == ("ogg", "vorbis"):  # only packet end times are exact
        durations = np.diff(np.add(timestamps, durations), prepend=0).tolist()

    # Durations may be rounded to milliseconds. The decoded packets map each duration to a sample count.
    observed, remaining = set(zip(durations[PREROLL_PACKETS:-1], counts[PREROLL_PACKETS:])), durations[len(counts) : -1]
    sizes = dict(observed)
    if container.format_name not in WALL_CLOCK_FORMATS and codec != "vorbis" and ticks_per_sample.denominator == 1:
        sizes = {duration: int(duration / ticks_per_sample) for duration in set(remaining)} | sizes
    elif codec in FIXED_FRAME_SIZE_CODECS and len(set(sizes.values())) == 1:
        sizes |= dict.fromkeys(remaining, counts[-1])
    if not observed <= sizes.items() or not sizes.keys() >= set(remaining):
        return None
    timeline, starts = container.timeline, [0]
    for time_s, sample_count in zip(times_s[:-1], [*counts, *map(sizes.__getitem__, remaining)]):
        container.align_frame(time_s, sample_count)
        starts.append(timeline.position)
    return None if timeline.has_restarted else _PacketIndex(np.array(timestamps), np.array(starts), timeline.origin_s)


def _trim_padding(chunks: Iterable[Array], length: float) -> Iterator[Array]:
    """Drop the samples after the first `length`, unless there are too many to be padding."""
    excess: list[Array] = []
    for chunk in chunks:
        keep_count = int(min(max(length, 0), len(chunk)))
        length -= len(chunk)
        yield chunk[:keep_count]
        if length < 0:
            excess.append(chunk[keep_count:])
        if -length > MAX_PADDING_SAMPLES:
            yield from excess
            excess, length = [], math.inf
