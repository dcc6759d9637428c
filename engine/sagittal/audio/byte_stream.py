"""Buffered reading with lookahead from a file or pipe, blocking only for the bytes that are needed."""

import os
import stat
from typing import BinaryIO

from ..core.errors import SagittalError

READ_SIZE = 1 << 18


class TruncatedAudioError(SagittalError):
    """The audio ends before its declared length. It is raised after all available samples have been read."""

    @classmethod
    def from_duration(cls, seconds: float, declared_seconds: float | None = None) -> "TruncatedAudioError":
        total = f" of {declared_seconds:.2f}" if declared_seconds else ""
        return cls(f"the audio is truncated or damaged, and ends after {seconds:.2f}{total} s")


class ByteStream:
    """`file` must be unbuffered, so that a read returns whatever a pipe has."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.position, self._buffer = file, 0, b""
        status = os.fstat(file.fileno())
        self.size = status.st_size - file.tell() if stat.S_ISREG(status.st_mode) else None
        """None for a pipe."""

    def fill_buffer(self, min_size: int = 1) -> bytes:
        """Return the buffered bytes without consuming them: at least `min_size`, except at the end of the stream."""
        chunks, count = [self._buffer], len(self._buffer)
        while count < min_size and (data := self.file.read(READ_SIZE)):
            chunks.append(data)
            count += len(data)
        if len(chunks) > 1:
            self._buffer = b"".join(chunks)
        return self._buffer

    def peek(self, count: int) -> bytes:
        return self.fill_buffer(count)[:count]

    def take(self, count: int) -> bytes:
        """Consume `count` bytes, or fewer at the end of the stream."""
        data = self.peek(count)
        self._buffer = self._buffer[len(data) :]
        self.position += len(data)
        return data

    def read(self, max_size: int) -> bytes:
        """Consume the available bytes, up to `max_size`, like a raw file's `read`."""
        return self.take(min(max_size, len(self.fill_buffer())))

    def unread(self, data: bytes) -> None:
        """Put `data`, the most recently consumed bytes, back into the buffer."""
        self._buffer = data + self._buffer
        self.position -= len(data)

    def skip(self, count: int) -> None:
        if self.size is not None and count > len(self._buffer):
            count = min(count, self.size - self.position)
            self.file.seek(count - len(self._buffer), os.SEEK_CUR)
            self.position, self._buffer = self.position + count, b""
            return
        while count and (data := self.read(count)):
            count -= len(data)
