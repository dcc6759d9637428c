"""Demuxing and decoding of compressed audio and video with PyAV, and checks that all of the audio was decoded."""

import gc
import math
import mmap
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.audio.plane import AudioPlane

from ..core.constants import Array
from ..core.errors import SagittalError
from . import avi_chunks, ogg_pages
from .byte_stream import ByteStream, TruncatedAudioError
from .timeline import MediaTimeline
from .wav import PLACEHOLDER_SIZE

# No playlists, which would open other files or the network, and nothing headerless, whose rate would be a guess.
CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,ircam,matroska,mov,mp3,mpeg,mpegts,mxf,nistsphere,ogg,voc,w64,"
    "wav,wv"
)
FORMATS_WITH_DURATION = ("aiff", "au", "caf", "flac", "matroska", "mov", "mp3", "nistsphere", "ogg", "w64", "wav")
UNCHAINABLE_FORMATS = ("aiff", "asf", "avi", "caf", "mov", "w64", "wav")
# The other formats have no timestamps of their own: FFmpeg derives them by counting samples.
TIMESTAMPED_FORMATS = ("asf", "avi", "flv", "matroska", "mov", "mpeg", "mpegts", "mxf", "ogg")
ASF_TOLERANCE_S = 0.5  # a WMA frame may start in an earlier packet than the one whose timestamp it gets
MIN_AVI_CHUNK_S = 0.005
MPEG_DISCONTINUITY_S = 10  # an MPEG stream's clock may restart at any value, as between a camcorder's clips
SAMPLE_FORMATS = {  # FFmpeg's name: (dtype, zero level, scale)
    "u8": ("u1", 128, 2.0**-7),
    "s16": ("i2", 0, 2.0**-15),
    "s32": ("i4", 0, 2.0**-31),
    "s64": ("i8", 0, 2.0**-63),
    "flt": ("f4", 0, 1),
    "dbl": ("f8", 0, 1),
}
# PyAV 18, the last for Python 3.11, rejects non-UTF-8 tags by default. Later versions accept them and lack this option.
METADATA_OPTIONS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
DURATION_TOLERANCE_S = 0.15  # a declared duration may include the encoder's delay and padding
SILENCE_BLOCK_SAMPLES = 1 << 14
PRIMING_PACKETS = 3  # these may be parts of packets, or be trimmed by the encoder's delay


class _ProbeRecorder:
    """Reads from `stream`, and keeps a copy of the bytes until `consumed` is set to None."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self.consumed: bytearray | None = bytearray()

    def read(self, max_size: int) -> bytes:
        data = self._stream.read(max_size)
        if self.consumed is not None:
            self.consumed += data
        return data


class Container:
    """A container and its first audio stream."""

    def __init__(self, source: Path | ByteStream) -> None:
        self._source = source
        self._open()

    def _open(self) -> None:
        self._packets_end_offset, self._end_s, self._had_decode_error = 0, 0.0, False
        if isinstance(self._source, Path):
            has_audio = self._probe(f"file:{self._source}", {})
        else:  # probe briefly for low latency, and again if the audio starts later
            recorder = _ProbeRecorder(self._source)
            has_audio = self._probe(recorder, {"probesize": "32768", "analyzeduration": "100000"})
            probed_bytes, recorder.consumed = recorder.consumed, None
            if not has_audio:
                self._source.unread(bytes(probed_bytes or b""))
                has_audio = self._probe(self._source, {})
        if not has_audio:
            raise SagittalError("the input holds no audio that can be decoded; record or export it again")
        codec = self.stream.codec_context
        codec.thread_count = 1  # parallelism is across files
        self._rate, self._layout = codec.rate, codec.layout
        self._stream_start_s = float((self.stream.start_time or 0) * self.stream.time_base)
        self._declared_s = self._read_declared_duration()
        self._is_timestamped = self.format_name in TIMESTAMPED_FORMATS
        self.timeline = MediaTimeline(self._rate)
        self._origin_s = self._stream_start_s
        if self._is_timestamped and len(self.container.streams) > 1 and self.container.start_time is not None:
            self.timeline.origin_s = self._origin_s = self.container.start_time / av.time_base
        if self._declared_s:  # from here on, it counts from the start of the media instead of the stream
            self._declared_s += self._stream_start_s - self._origin_s
        if self.format_name == "asf":
            self.timeline.tolerance_s = ASF_TOLERANCE_S
        elif self.format_name in ("mpeg", "mpegts"):
            self.timeline.max_jump_s = MPEG_DISCONTINUITY_S

    def _probe(self, file: Any, options: dict[str, str]) -> bool:
        """Open `file` and return whether it has a decodable audio stream. If not, it is closed again."""
        try:
            options = options | {"format_whitelist": CONTAINERS}
            self.container: Any = av.open(file, "r", container_options=options, **METADATA_OPTIONS)
        except (av.FFmpegError, ValueError) as error:
            raise SagittalError(
                "cannot read it as audio: damaged file or unknown format (raw samples need --rate)"
            ) from error
        self.format_name: str = self.container.format.name.partition(",")[0]
        self.stream: Any = next(iter(self.container.streams.audio), None)
        if self.stream and (codec := self.stream.codec_context) and codec.rate and codec.channels:
            return True
        self.close()
        return False

    def rewind(self) -> None:
        self.close()
        self._open()

    def close(self) -> None:
        self.container.close()

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, ValueError) as error:
            raise SagittalError(
                f"the audio is damaged ({getattr(error, 'strerror', error)}); export it again"
            ) from error
        finally:
            self.close()

    def demux(self) -> Iterator[Any]:
        """Yield the stream's packets, skipping tags between concatenated MP3 files. The last is empty and flushes."""
        packets = self.container.demux(self.stream)
        if self.format_name == "ogg" and isinstance(self._source, Path):
            return self._demux_chained_ogg(packets, self._source)
        # If the stream counts bytes or samples instead of chunks, its ticks are shorter and an empty chunk takes none.
        if self.format_name == "avi" and isinstance(self._source, Path) and self.stream.time_base > MIN_AVI_CHUNK_S:
            with _map_file(self._source) as data:
                return avi_chunks.delay_packets(packets, avi_chunks.find_empty_chunks(data, self.stream.index))
        if self.format_name == "matroska" and self.stream.codec_context.codec.canonical_name == "opus":
            return _fix_opus_pre_skip(packets, self.stream.codec_context.extradata or b"")
        if self.format_name not in ("mp3", "aac"):
            return iter(packets)
        return (packet for packet in packets if not packet.size or memoryview(packet)[:3] not in (b"ID3", b"TAG"))

    def _demux_chained_ogg(self, packets: Iterable[Any], path: Path) -> Iterator[Any]:
        """Reopen a chained Ogg file at each change of rate or channel count, where FFmpeg stops."""
        offset = 0
        while True:
            try:
                for packet in packets:
                    offset = packet.pos or offset
                    yield packet
                return
            except av.error.PatchWelcomeError:
                with _map_file(path) as data:
                    offset = data.find(ogg_pages.FIRST_PAGE, offset + 1)
                if offset < 0:
                    raise
            self.close()
            self.container = av.open(f"file:{path}", "r", "ogg", container_options={"skip_initial_bytes": str(offset)})
            packets = self.container.demux(audio=0)

    def _decode_frames(self, packets: Iterable[Any]) -> Iterator[Any]:
        """Decode `packets`. An invalid packet is skipped only at either end, where it cannot shift later audio."""
        last_packet = None
        for count, packet in enumerate(packets):
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                self._had_decode_error = count >= PRIMING_PACKETS
                continue
            if frames and self._had_decode_error and packet.size:
                raise SagittalError(f"the audio is damaged at {frames[0].time or 0:.2f} s; export it again")
            last_packet = packet if packet.size else last_packet
            yield from frames
        if last_packet:
            self._packets_end_offset = (last_packet.pos or 0) + last_packet.size
            end_ticks = (last_packet.pts or 0) + (last_packet.duration or 0)
            self._end_s = float(end_ticks * last_packet.time_base) - self._origin_s

    def decode(self, packets: Iterable[Any]) -> Iterator[Array]:
        """Yield (samples, channels) arrays on the media's timeline, at the stream's initial rate and layout."""
        channel_count = self._layout.nb_channels
        runs = groupby(
            self._decode_frames(packets), lambda frame: (frame.rate, frame.layout.nb_channels, frame.format.name)
        )
        for (rate, channels, _), frames in runs:
            converted = frames if (rate, channels) == (self._rate, channel_count) else self._convert_frames(frames)
            yield from self._align_frames(converted) if self._is_timestamped else map(_frame_to_array, converted)

    def _align_frames(self, frames: Iterable[Any]) -> Iterator[Array]:
        for frame in frames:
            samples = _frame_to_array(frame)
            if shift := self.timeline.align_frame(frame.time, len(samples)):
                for start in range(0, shift, SILENCE_BLOCK_SAMPLES):
                    yield np.zeros((min(SILENCE_BLOCK_SAMPLES, shift - start), samples.shape[1]), np.float32)
                samples = samples[max(-shift, 0) :]
            yield samples

    def align_frame(self, time_s: float | None, sample_count: int) -> int:
        """Like `MediaTimeline.align_frame`, but ignore `time_s` in a format without timestamps."""
        return self.timeline.align_frame(time_s if self._is_timestamped else None, sample_count)

    def _convert_frames(self, frames: Iterable[Any]) -> Iterator[Any]:
        converter = av.AudioResampler("flt", self._layout, self._rate)
        try:
            for frame in chain(frames, [None]):
                yield from converter.resample(frame)
        finally:
            del converter
            gc.collect()  # it leaves threads in a reference cycle, and a forked process that collected them would hang

    def _read_declared_duration(self) -> float | None:
        """Return the duration in seconds that the header declares, but not FFmpeg's estimate from the bit rate."""
        if self.format_name not in FORMATS_WITH_DURATION:
            return None
        if self.stream.duration:
            seconds = float(self.stream.duration * self.stream.time_base)
            size = seconds * (self.stream.codec_context.bit_rate or 0) / 8
            # A duration estimated from the bit rate never implies more bytes than the file has.
            is_estimate = self.format_name == "mp3" and size < 1.01 * self.container.size
            return None if is_estimate or size > PLACEHOLDER_SIZE else seconds
        if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", self.stream.metadata.get("DURATION", "")):
            return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3]) - self._stream_start_s
        return None

    def get_padding_start(self) -> float:
        """Return the sample index at which an MP4 file's final padding starts."""
        return round(self._declared_s * self._rate) if self.format_name == "mov" and self._declared_s else math.inf

    def check_complete(self, seconds: float) -> None:
        """Raise `SagittalError` if the file contains or declares more audio than the decoded `seconds`."""
        # In these formats the last packet may last longer than its samples.
        end_s = max(seconds, self._end_s) if self.format_name in ("matroska", "mov") else seconds
        if self._declared_s and end_s < self._declared_s - DURATION_TOLERANCE_S:
            raise TruncatedAudioError.from_duration(seconds, self._declared_s)
        if self._had_decode_error and self.format_name == "flac" and not self._declared_s:
            raise TruncatedAudioError.from_duration(seconds)
        if isinstance(self._source, Path) and self.format_name in ("ogg", *UNCHAINABLE_FORMATS):
            with _map_file(self._source) as data:
                if self.format_name == "ogg" and ogg_pages.is_last_page_truncated(data):
                    raise TruncatedAudioError.from_duration(seconds)
                if self.format_name == "ogg" and self.timeline.silence_count and ogg_pages.has_damaged_page(data):
                    raise SagittalError("the audio is damaged (an Ogg page fails its checksum); copy it again")
                if self.format_name != "ogg" and _has_second_header(data, self._packets_end_offset):
                    raise SagittalError("this format does not allow concatenated files; pass each file separately")


def _fix_opus_pre_skip(packets: Iterable[Any], opus_header: bytes) -> Iterator[Any]:
    """Correct Matroska's pre-skip, which FFmpeg counts at the original rate although Opus is decoded at 48 kHz."""
    pre_skip = int.from_bytes(opus_header[10:12], "little")
    for count, packet in enumerate(packets):
        if count == 0 and packet.has_sidedata("skip_samples"):
            side_data = packet.get_sidedata("skip_samples")
            skip_count, rest = int.from_bytes(bytes(side_data)[:4], "little"), bytes(side_data)[4:]
            if 0 < skip_count < pre_skip:
                side_data.update(pre_skip.to_bytes(4, "little") + rest)
                packet.set_sidedata(side_data)
        yield packet


def _frame_to_array(frame: Any) -> Array:
    """Convert a decoded `frame` to float32 (samples, channels) with full scale 1."""
    dtype, zero, scale = SAMPLE_FORMATS[frame.format.name.removesuffix("p")]
    channels = frame.layout.nb_channels
    planes: list[Any] = [AudioPlane(frame, offset) for offset in range(channels if frame.format.is_planar else 1)]
    if frame.format.is_planar:
        samples = np.array([np.frombuffer(plane, dtype, frame.samples) for plane in planes], np.float32).T
    else:
        samples = np.frombuffer(planes[0], dtype, frame.samples * channels).astype(np.float32).reshape(-1, channels)
    return samples if scale == 1 else (samples - zero) * scale


def _map_file(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _has_second_header(data: mmap.mmap, offset: int) -> bool:
    """Return whether the first 12 bytes of `data`, apart from the 4-byte length, recur after `offset`."""
    signature = re.compile(re.escape(data[:4]) + b".{4}" + re.escape(data[8:12]), re.DOTALL)
    return offset > 0 and signature.search(data, offset) is not None
