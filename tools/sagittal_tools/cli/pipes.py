"""Standard input and output for `invert`: piped audio in, tracks out."""

import signal
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from sagittal import ORIGIN_COLUMN, Array, Destination, Notice, SagittalError, Source, Track, find_format
from sagittal_plugins.formats import RowWriter

from .common import list_stop_signals, print_notice

SEPARATORS = {"csv": ",", "tsv": "\t"}
MESSAGE_FORMATS = ("jsonl", "msgpack")


class PipedSource:
    """Wraps a `source` that cannot be reread. A signal or a late error ends the audio without losing earlier blocks."""

    def __init__(self, source: Source, keeps_audio: bool) -> None:
        self._source, self._keeps_audio = source, keeps_audio
        self._blocks_read: list[Array] = []
        self._is_reading = self._is_interrupted = False
        self.error: SagittalError | None = None

    def read_blocks(self) -> Iterator[Array]:
        """Yield audio until the end of input, or until SIGINT, SIGTERM or SIGHUP stops a live pipe."""
        for signal_number in list_stop_signals():
            signal.signal(signal_number, self._on_signal)
        blocks, has_audio = self._source.blocks(), False
        while not self._is_interrupted:
            try:
                self._is_reading = True
                block = next(blocks)
            except (StopIteration, KeyboardInterrupt):
                return
            except SagittalError as error:
                if not has_audio:
                    raise
                self.error = error
                return
            finally:
                self._is_reading = False
            if isinstance(block, Notice):
                print_notice(block.text)
            elif isinstance(block, np.ndarray):
                has_audio = True
                if self._keeps_audio:
                    self._blocks_read.append(block)
                yield block

    def get_audio(self, channel: int | None) -> tuple[Array, int]:
        samples = np.concatenate(self._blocks_read)
        return samples[:, channel - 1] if channel else samples, self._source.sample_rate

    def _on_signal(self, *_: object) -> None:
        self._is_interrupted = True
        if self._is_reading:
            raise KeyboardInterrupt


def print_track(chunks: Iterable[Track], format: str, sound_path: Path | None = None) -> None:
    """Print `chunks` as they arrive if `format` is a table or messages, and otherwise when the track is complete."""
    if format in SEPARATORS:
        writer = RowWriter(sys.stdout, SEPARATORS[format])
        for chunk in chunks:
            writer.write(chunk)
    elif format in MESSAGE_FORMATS:
        _print_messages(chunks, format)
    else:
        _print_file(chunks, format, sound_path)


def _print_messages(chunks: Iterable[Track], format: str) -> None:
    """Print the protocol's `frame` messages. No `hello` names the values, so each channel also gets its own key."""
    from sagittal.live import frames

    from .live import create_message_printer

    print_messages = create_message_printer(format)
    for chunk in chunks:
        origin = {**chunk.provenance.to_fields(), ORIGIN_COLUMN: chunk.estimated}
        print_messages([message | dict(zip(chunk.channels, message["values"])) | origin for message in frames(chunk)])


def _print_file(chunks: Iterable[Track], format: str, sound_path: Path | None) -> None:
    format_class = find_format(Path("standard output"), "write_track", format)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / f"track{format_class.suffixes[0]}"
        format_class(format_class.Options()).write_pieces(Destination(path, path, sound_path=sound_path), chunks)
        data = path.read_bytes()
        if len(list(path.parent.iterdir())) > 1 or b"\0" in data:
            raise SagittalError(f"the {format} format is not for standard output; give -o FILE")
    sys.stdout.buffer.write(data)
