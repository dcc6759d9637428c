"""WAV and raw PCM reading that does not rely on the header's length.

Libraries trust that length. It is wrong if the file was streamed, if the recorder crashed, or if several files are
concatenated, as speech synthesisers send them.
"""

import math
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from ..core.constants import Array
from ..core.errors import SagittalError
from .byte_stream import READ_SIZE, ByteStream, TruncatedAudioError
from .pcm import RawAudio, decode_pcm

WAV_START = re.compile(rb"(?:RIFF|RF64).{4}WAVE", re.DOTALL)
PARTIAL_WAV_START = re.compile(rb"R(?:I(?:F(?:F.{0,7})?)?)?\Z", re.DOTALL)
CHUNK_NAME = re.compile(rb"[\w ]{4}")
TRAILING_CHUNKS = (b"LIST", b"id3 ", b"ID3 ", b"cue ")  # taggers append these and may forget the RIFF length
ENCODING_BY_TAG_AND_WIDTH = {
    **{(1, width): name for width, name in enumerate(["u8", "s16le", "s24le", "s32le"], 1)},
    **{(3, 4): "f32le", (3, 8): "f64le", (6, 1): "alaw", (7, 1): "mulaw"},
}
ID3_V1_SIZE = 128
EXTENSIBLE = 0xFFFE
MAX_HEADER_SIZE = 1 << 24
PLACEHOLDER_SIZE = 0x7E000000  # a writer that cannot know the length states about 2 or 4 GB
LENGTH_TOLERANCE_S = 0.05  # some writers count the header as samples


class WavHeader(NamedTuple):
    layout: RawAudio
    header_size: int
    data_size: int
    riff_size: int


def peek_wav_header(stream: ByteStream) -> WavHeader | None:
    """Parse the WAV header at the position of `stream` without consuming it. None if absent or not in `ENCODINGS`."""
    if not WAV_START.match(stream.peek(12)):
        return None
    layout, offset, long_sizes = None, 12, None
    with suppress(struct.error, SagittalError):
        while offset < MAX_HEADER_SIZE:
            data = stream.fill_buffer(offset + 8)
            name, size = struct.unpack_from("<4sI", data, offset)
            offset += 8
            if name == b"data":
                riff_size, size = long_sizes or (struct.unpack_from("<I", data, 4)[0], size)
                return WavHeader(layout, offset, size, riff_size + 8) if layout else None
            if name == b"ds64":
                long_sizes = struct.unpack_from("<2Q", stream.fill_buffer(offset + 16), offset)
            elif name == b"fmt ":
                layout = _parse_format_chunk(stream.fill_buffer(offset + min(size, 26))[offset : offset + 26])
            offset += size + size % 2
    return None


def _parse_format_chunk(chunk: bytes) -> RawAudio | None:
    tag, channels, rate, _, step = struct.unpack_from("<2H2IH", chunk)
    if tag == EXTENSIBLE:
        tag = struct.unpack_from("<H", chunk, 24)[0]
    encoding = ENCODING_BY_TAG_AND_WIDTH.get((tag, step // channels)) if channels and not step % channels else None
    return RawAudio(rate, encoding, channels) if encoding else None


class PcmReader:
    """Reads PCM samples. `reopen` returns the stream at its start; without a WAV header, all of it is samples."""

    def __init__(self, reopen: Callable[[], AbstractContextManager[ByteStream]], layout: RawAudio) -> None:
        self._reopen, self._layout = reopen, layout
        self.sample_rate, self.audio_channels = layout.sample_rate, layout.audio_channels
        self.notes: list[str] = []

    def count_samples(self) -> int:
        total = 0
        with self._reopen() as stream, suppress(TruncatedAudioError):
            for size in self._iter_runs(stream):
                stream.skip(size)
                total += size
        return total // self._layout.step

    def estimate_sample_count(self) -> int:
        with self._reopen() as stream:
            return (stream.size or 0) // self._layout.step

    def read(self, start: int) -> Iterator[Array]:
        step = self._layout.step
        bytes_to_skip, max_size = start * step, READ_SIZE // step * step
        with self._reopen() as stream:
            for size in self._iter_runs(stream):
                stream.skip(skipped := min(bytes_to_skip, size))
                bytes_to_skip -= skipped
                for offset in range(skipped, size, max_size):
                    data = stream.take(min(max_size, size - offset))
                    yield decode_pcm(data, self._layout.encoding).reshape(-1, self.audio_channels)

    def close(self) -> None:
        """Nothing stays open between reads."""

    def _iter_runs(self, stream: ByteStream) -> Iterator[int]:
        """Yield the byte size of each run of whole samples in `stream`. The caller must consume or skip each run."""
        step, header = self._layout.step, peek_wav_header(stream)
        while not header and (size := len(stream.fill_buffer(step)) // step * step):
            yield size
        while header:
            riff_end = stream.position + header.riff_size
            stream.skip(header.header_size)
            if header.data_size < PLACEHOLDER_SIZE or header.data_size <= (stream.size or 0) - stream.position:
                declared_end = stream.position + header.data_size + header.data_size % 2
                yield from self._iter_declared_runs(stream, header.data_size)
                padding = declared_end - stream.position
                _skip_chunks(stream, riff_end, padding if padding <= step else 0)
            yield from _iter_runs_until_header(stream, step, math.inf)
            header = self._find_next_header(stream)

    def _iter_declared_runs(self, stream: ByteStream, size: int) -> Iterator[int]:
        """Yield the runs within the `size` bytes that the header declares."""
        step, first = self._layout.step, stream.position
        if size <= (stream.size or 0) - first:
            yield size // step * step
            return
        yield from _iter_runs_until_header(stream, step, size)
        actual_s, declared_s = (count / step / self.sample_rate for count in (stream.position - first, size))
        if actual_s < declared_s - LENGTH_TOLERANCE_S and len(stream.peek(step)) < step:
            raise TruncatedAudioError.from_duration(actual_s, declared_s)

    def _find_next_header(self, stream: ByteStream) -> WavHeader | None:
        if not (match := WAV_START.search(stream.peek(self._layout.step + 12))):
            return None
        stream.skip(match.start())
        if not (header := peek_wav_header(stream)) or header.layout != self._layout:
            raise SagittalError("concatenated WAV files whose formats differ; pass each file separately")
        return header


def _iter_runs_until_header(stream: ByteStream, step: int, max_size: float) -> Iterator[int]:
    """Yield runs of whole samples until `max_size` bytes, the end of `stream`, or another WAV header."""
    while max_size >= step:
        data = stream.fill_buffer(step)
        size = len(data)
        if partial := PARTIAL_WAV_START.search(data, max(size - 11, 0)):
            size = partial.start()
            if size < step:  # the next bytes may start a header, so read enough to decide
                data = stream.peek(step + 12)
                size = min(step, len(data))
        if b"WAVE" in data and (match := WAV_START.search(data)):
            size = match.start()
        if not (size := int(min(size, max_size)) // step * step):
            return
        yield size
        max_size -= size


def _skip_chunks(stream: ByteStream, riff_end: int, padding: int) -> None:
    """Skip the chunks and tags that follow the samples. Any other data counts as more samples.

    `padding` bytes should precede them, but some writers omit the padding.
    """
    end = min(riff_end, stream.size or riff_end)

    def peek_chunk_size(offset: int) -> int:
        return _parse_chunk_size(stream.peek(offset + 10)[offset:], end - stream.position - offset)

    while size := (padded := peek_chunk_size(padding)) or peek_chunk_size(0):
        stream.skip(size + padding if padded else size)
        padding = size % 2
    if stream.peek(padding + 4)[padding:] in (b"", b"RIFF"):
        stream.skip(padding)
    if stream.peek(3) == b"TAG" and len(stream.peek(ID3_V1_SIZE + 1)) == ID3_V1_SIZE:
        stream.skip(ID3_V1_SIZE)


def _parse_chunk_size(head: bytes, available: int) -> int:
    """Return the total size of the chunk or ID3 tag that starts with `head`, or 0 if there is none."""
    if re.match(rb"ID3[\2-\4]\0.[\0-\x7f]{4}", head, re.DOTALL):
        return 10 + sum(byte << 7 * (3 - offset) for offset, byte in enumerate(head[6:10]))
    size = 8 + int.from_bytes(head[4:8], "little")
    if len(head) < 8 or head.startswith(b"RIFF") or not CHUNK_NAME.match(head):
        return 0
    return size if size <= available or head.startswith(TRAILING_CHUNKS) else 0
