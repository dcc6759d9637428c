"""Audio input from files and pipes, in any supported format."""

import math
import re
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Protocol, Self

import numpy as np

from ..core.constants import Array
from ..core.errors import SagittalError
from ..core.input_files import PathLike
from .byte_stream import READ_SIZE, ByteStream, TruncatedAudioError
from .pcm import RawAudio
from .wav import PcmReader, peek_wav_header

TELEPHONE_ENCODINGS = {".ulaw": "mulaw", ".mulaw": "mulaw", ".ul": "mulaw", ".alaw": "alaw", ".al": "alaw"}
TELEPHONE_RATE = 8000
AUDIO_SUFFIXES = (
    *(".flac", ".wav", ".sph", ".nist", ".aiff", ".aif", ".aifc", ".w64", ".rf64", ".caf", ".au", ".wv", ".ape"),
    *(".ogg", ".oga", ".opus", ".mp3", ".mp2", ".m4a", ".m4b", ".aac", ".ac3", ".wma", ".amr", ".mka", ".weba"),
    *TELEPHONE_ENCODINGS,
    *(".webm", ".mp4", ".m4v", ".mov", ".mkv", ".avi", ".3gp"),
    *(".wmv", ".flv", ".mpg", ".mpeg", ".mts", ".m2ts", ".ogv"),
)
"""The suffixes of recordings in a directory. Among files with the same stem, the first suffix listed wins."""
HEADER_SIGNATURE = re.compile(
    rb"(RIFF|RF64|RIFX|FORM).{4}(WAVE|AIF)|fLaC|OggS|ID3[\2-\4]|\x1aE\xdf\xa3|.{4}ftyp|NIST_1A|\.snd", re.DOTALL
)
BLOCK_S = 5.0
"""The duration in seconds of the blocks in which a file is read and inverted."""


class _Reader(Protocol):
    sample_rate: int
    audio_channels: int
    notes: list[str]

    def count_samples(self) -> int: ...
    def estimate_sample_count(self) -> int: ...
    def read(self, start: int) -> Iterator[Array]: ...
    def close(self) -> None: ...


class AudioFile:
    """An audio or video file, read incrementally: `with AudioFile(path) as file: for block in file.blocks(): ...`.

    A damaged or truncated file raises `SagittalError` when reading reaches the defect.

    Args:
        path: The file. If `pipe` is given, only its name in messages.
        raw: The sample format of a file without a header.
        pipe: An unbuffered binary stream to read once, instead of `path`.
    """

    def __init__(self, path: PathLike, raw: RawAudio | None = None, pipe: BinaryIO | None = None) -> None:
        self.path, self._exit_stack = Path(path), ExitStack()
        if raw is None and (encoding := TELEPHONE_ENCODINGS.get(self.path.suffix.lower())):
            raw = RawAudio(TELEPHONE_RATE, encoding)
        with self._prefix_errors():
            self._is_pipe = pipe is not None or not _is_regular_file(self.path)
            if self._is_pipe:
                stream = ByteStream(pipe or self._exit_stack.enter_context(self.path.open("rb", buffering=0)))
                self._reader = self._open_pipe_reader(stream, raw)
            else:
                self._reader = _open_file_reader(self.path, raw)
        self.sample_rate: int = self._reader.sample_rate
        self.audio_channels: int = self._reader.audio_channels
        self.notes: list[str] = self._reader.notes
        """Warnings for the user, such as that a pipe ended early. Reading may append to the list."""

    @cached_property
    def duration(self) -> float:
        """The actual duration in seconds, regardless of the header. Infinite for a pipe."""
        with self._prefix_errors():
            return math.inf if self._is_pipe else self._reader.count_samples() / self.sample_rate

    @property
    def likely_duration(self) -> float:
        """A cheap estimate of the duration in seconds, for a progress bar; 0 if unknown."""
        return 0.0 if self._is_pipe else self._reader.estimate_sample_count() / self.sample_rate

    def blocks(self, seconds: float = BLOCK_S, start: int = 0) -> Iterator[Array]:
        """Yield float32 (samples, channels) blocks of `seconds` from sample index `start`. The last may be shorter."""
        return _rechunk(self.pieces(start), max(round(seconds * self.sample_rate), 1))

    def pieces(self, start: int = 0) -> Iterator[Array]:
        """Like `blocks`, but yield the audio from sample index `start` as it arrives, adding no latency to a pipe."""
        empty = not start
        with self._prefix_errors():
            try:
                for chunk in filter(len, self._reader.read(start)):
                    empty = False
                    yield chunk
            except TruncatedAudioError as error:
                if not (self._is_pipe or empty):
                    raise SagittalError(f"{error}; copy it again, or pipe it in to use the readable part") from error
                self.notes.append(str(error))
            if empty:
                raise SagittalError("the input holds no audio; record or export it again")

    def _open_pipe_reader(self, stream: ByteStream, raw: RawAudio | None) -> _Reader:
        if not stream.peek(1):
            raise SagittalError("the input holds no audio")
        if layout := _detect_pcm_layout(stream, raw):
            return PcmReader(lambda: nullcontext(stream), layout)
        from .ffmpeg_decoder import Decoder

        if not _has_trailing_index(stream):
            return Decoder(stream)
        spool_path = Path(self._exit_stack.enter_context(tempfile.TemporaryDirectory())) / "piped"
        with spool_path.open("wb") as file:
            while data := stream.read(READ_SIZE):
                file.write(data)
        return Decoder(spool_path)

    @contextmanager
    def _prefix_errors(self) -> Iterator[None]:
        try:
            yield
        except SagittalError as error:
            raise SagittalError(f"{self.path}: {error}") from error
        except OSError as error:
            raise SagittalError(f"{self.path}: cannot read it: {error.strerror or error}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()
        self._exit_stack.close()


def read_audio(path: PathLike, raw: RawAudio | None = None) -> tuple[Array, int]:
    """Read a whole audio or video file.

    Args:
        path: The file.
        raw: The sample format of a file without a header.

    Returns:
        The float32 samples, of shape (samples,) or (samples, channels), and the sample rate.
    """
    with AudioFile(path, raw) as file:
        samples = np.concatenate(list(file.pieces()))
        return samples[:, 0] if file.audio_channels == 1 else samples, file.sample_rate


def _is_regular_file(path: Path) -> bool:
    """Return False for a named pipe or a device. Raises `SagittalError` if `path` cannot contain audio."""
    if not path.exists():
        raise SagittalError("no such file")
    if path.is_dir() or (path.is_file() and not path.stat().st_size):
        raise SagittalError(f"expected an audio file, got {'a directory' if path.is_dir() else 'an empty file'}")
    return path.is_file()


def _open_file_reader(path: Path, raw: RawAudio | None) -> _Reader:
    @contextmanager
    def reopen() -> Iterator[ByteStream]:
        with path.open("rb", buffering=0) as file:
            yield ByteStream(file)

    with reopen() as stream:
        layout = _detect_pcm_layout(stream, raw)
    if layout:
        return PcmReader(reopen, layout)
    from .ffmpeg_decoder import Decoder

    return Decoder(path)


def _detect_pcm_layout(stream: ByteStream, raw: RawAudio | None) -> RawAudio | None:
    """Return the PCM layout, or None if FFmpeg is needed. A header overrides `raw`, so it is never read as samples."""
    if header := peek_wav_header(stream):
        return header.layout
    return None if HEADER_SIGNATURE.match(stream.peek(12)) else raw


def _has_trailing_index(stream: ByteStream) -> bool:
    """Detect an MP4 file with its index after the samples, which cannot be decoded until all of it has arrived."""
    offset = 0
    while stream.peek(8)[4:] == b"ftyp" and offset < 1 << 20 and len(box := stream.peek(offset + 8)[offset:]) == 8:
        size, name = struct.unpack(">I4s", box)
        if name == b"moov":
            return False
        offset += max(size, 8) if name != b"mdat" else 1 << 20
    return offset > 0


def _rechunk(chunks: Iterable[Array], size: int) -> Iterator[Array]:
    buffered: list[Array] = []
    count = 0
    for chunk in chunks:
        buffered.append(chunk)
        count += len(chunk)
        if count >= size:
            joined = np.concatenate(buffered)
            count %= size
            yield from joined[: len(joined) - count].reshape(-1, size, joined.shape[1])
            buffered = [joined[len(joined) - count :]]
    if count:
        yield np.concatenate(buffered)
