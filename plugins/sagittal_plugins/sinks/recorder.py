"""The sink that records audio and track as a corpus entry, whose files are valid after every write."""

import io
import math
import os
import struct
import time
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from sagittal import FRAME_RATE, Array, Provenance, SagittalError, Sink, Track

from ..formats.rows import RowWriter

MAX_WAV_SIZE = 0xF0000000  # a WAV file cannot pass 4 GB
SAMPLE_BYTES = 2


class Recorder(Sink):
    """`record://DIRECTORY` gets DATE-TIME.wav and .csv, and a new pair after any change or lost audio."""

    name = "record"
    lossless = True
    records = True

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._directory = Path(url.partition("://")[2] or ".").expanduser()
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SagittalError(f"{self._directory}: cannot record there: {error.strerror}") from error
        self._hello: dict[str, Any] = {}
        self._entries: list[_RecordingFiles] = []

    def start(self, hello: dict[str, Any]) -> None:
        self.close()
        self._hello = hello

    def audio(self, samples: Array) -> None:
        if not self._entries:
            self._entries.append(_RecordingFiles(self._directory, self._hello, self._hello["seq"]))
        elif (last_entry := self._entries[-1]).size > MAX_WAV_SIZE:
            self._entries.append(_RecordingFiles(self._directory, self._hello, last_entry.next_seq))
        self._entries[-1].write_audio(samples)

    def frames(self, track: Track) -> None:
        for entry in self._entries:
            entry.write_frames(track)

    def close(self) -> None:
        while self._entries:
            self._entries.pop().close()


class _RecordingFiles:
    """One WAV and CSV pair. A failed write is rolled back, so both stay valid."""

    def __init__(self, directory: Path, hello: dict[str, Any], first_seq: int) -> None:
        timestamp = time.strftime("%Y%m%d-%H%M%S")
        names = (directory / (f"{timestamp}-{number}" if number > 1 else timestamp) for number in count(1))
        path = next(name for name in names if not any(name.with_suffix(s).exists() for s in (".wav", ".csv")))
        self.first_seq, self.size = first_seq, 0
        self._sample_rate, self._audio_channels = hello["sample_rate"], hello["audio_channels"]
        self._wav, self._csv = _AppendOnlyFile(path.with_suffix(".wav")), _AppendOnlyFile(path.with_suffix(".csv"))
        self._text_buffer = io.StringIO()
        self._row_writer = RowWriter(self._text_buffer)
        self._provenance = Provenance(model=hello.get("model", ""))

    @property
    def next_seq(self) -> int:
        samples = self.size // (SAMPLE_BYTES * self._audio_channels)
        return self.first_seq + math.ceil(samples * FRAME_RATE / self._sample_rate)

    def write_audio(self, samples: Array) -> None:
        data = np.rint(np.nan_to_num(samples * 32768).clip(-32768, 32767)).astype("<i2").tobytes()
        self._wav.append(data, _pack_wav_header(self._sample_rate, self._audio_channels, self.size + len(data)))
        self.size += len(data)

    def write_frames(self, track: Track) -> None:
        frames = track.rows((track.seq >= self.first_seq) & (track.seq < self.next_seq))
        self._row_writer.write(
            replace(frames, times=(frames.seq - self.first_seq) / FRAME_RATE, provenance=self._provenance)
        )
        self._csv.append(self._text_buffer.getvalue().encode())
        self._text_buffer.seek(0)
        self._text_buffer.truncate()

    def close(self) -> None:
        self._wav.close()
        self._csv.close()


class _AppendOnlyFile:
    """A file with mode 0600 that is created at the first write and deleted if it stays empty."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, 0
        self._file: io.FileIO | None = None

    def append(self, data: bytes, header: bytes = b"") -> None:
        """Append all of `data` or none of it, then rewrite the fixed-size `header`."""
        data = data if self._size else header + data
        try:
            self._file = self._file or io.FileIO(self._path, "x", opener=partial(os.open, mode=0o600))
            _write_at(self._file, self._size, data)
            _write_at(self._file, 0, header)
        except OSError as error:
            if self._file:
                self._file.truncate(self._size)
            raise SagittalError(
                f"{self._path}: {error.strerror}; the recording so far is intact; free disk space and record again"
            ) from error
        self._size += len(data)

    def close(self) -> None:
        if self._file:
            self._file.close()
            if not self._size:
                self._path.unlink(missing_ok=True)


def _write_at(file: io.FileIO, offset: int, data: bytes) -> None:
    while data:  # a nearly full disk gives a short write, and fails only on the next
        file.seek(offset)
        written = file.write(data)
        offset, data = offset + written, data[written:]


def _pack_wav_header(sample_rate: int, audio_channels: int, size: int) -> bytes:
    """Return the header for `size` bytes of 16-bit samples. The `wave` module cannot roll back a failed write."""
    block_align = SAMPLE_BYTES * audio_channels
    format_chunk = struct.pack(
        "<HHIIHH", 1, audio_channels, sample_rate, sample_rate * block_align, block_align, 8 * SAMPLE_BYTES
    )
    return struct.pack("<4sI8sI16s4sI", b"RIFF", 36 + size, b"WAVEfmt ", len(format_chunk), format_chunk, b"data", size)
