"""Audio on standard input."""

import queue
import re
import sys
import threading
from collections.abc import Iterator

import numpy as np

from sagittal import ENCODINGS, Array, AudioFile, Notice, RawAudio, SagittalError, Source

NAME = "standard input"
BLOCK_S, QUEUE_SIZE = 0.1, 10


class StandardInput(Source):
    """Standard input: any audio with a header, or raw samples as `stdin:RATE[,ENCODING[,CHANNELS]]`."""

    name = "stdin"
    shorthand = "-"
    bursty = True

    def __init__(self, argument: str) -> None:
        self.description = NAME
        if sys.stdin is None or sys.stdin.isatty():
            raise SagittalError(f"{NAME}: no audio is piped in; try `arecord -f S16_LE -r 16000 | sagittal ...`")
        self._raw = _parse_raw_audio(argument)
        layout = self._raw or self._open_stdin()  # with a raw layout, the server can start before any input
        self._file = layout if isinstance(layout, AudioFile) else None
        self.sample_rate, self.audio_channels = layout.sample_rate, layout.audio_channels

    def blocks(self) -> Iterator[Array | Notice]:
        """Yield all available audio: about 10 ms from a real-time pipe, and up to a second from a faster one."""
        item_queue: queue.Queue[Array | Notice | Exception] = queue.Queue(QUEUE_SIZE)
        threading.Thread(target=self._read_into, args=[item_queue], daemon=True).start()
        while True:
            items = [item_queue.get(), *(item_queue.get() for _ in range(item_queue.qsize()))]
            if blocks := [item for item in items if isinstance(item, np.ndarray)]:
                yield np.concatenate(blocks)
            yield from (item for item in items if isinstance(item, Notice))
            if isinstance(items[-1], EOFError):
                return
            if isinstance(items[-1], Exception):
                raise items[-1]

    def _open_stdin(self) -> AudioFile:
        return AudioFile(NAME, self._raw, open(sys.stdin.fileno(), "rb", buffering=0, closefd=False))

    def _read_into(self, item_queue: "queue.Queue[Array | Notice | Exception]") -> None:
        try:
            with self._file or self._open_stdin() as file:
                if (file.sample_rate, file.audio_channels) != (self.sample_rate, self.audio_channels):
                    raise SagittalError(
                        f"{NAME}: expected raw samples, got a header ({file.sample_rate} Hz, "
                        f"{file.audio_channels} channels); omit --rate"
                    )
                size = max(round(BLOCK_S * self.sample_rate), 1)
                for chunk in file.pieces():
                    for start in range(0, len(chunk), size):
                        item_queue.put(chunk[start : start + size])
            for note in file.notes:
                item_queue.put(Notice(f"{NAME}: {note}"))
            item_queue.put(EOFError())
        except Exception as error:
            item_queue.put(error)


def _parse_raw_audio(argument: str) -> RawAudio | None:
    if not argument:
        return None
    match = re.fullmatch(rf"(\d+)(?:,({'|'.join(ENCODINGS)})(?:,(\d+))?)?", argument.lower())
    if not match:
        raise SagittalError(f"stdin:{argument}: give RATE[,ENCODING[,CHANNELS]], with one of {', '.join(ENCODINGS)}")
    return RawAudio(int(match[1]), match[2] or RawAudio.encoding, int(match[3] or 1))
