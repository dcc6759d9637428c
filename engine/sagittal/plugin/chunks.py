"""Streams for functions that need many consecutive frames at once."""

from collections.abc import Callable
from typing import Any

from ..core.constants import Array
from ..core.errors import SagittalError
from ..tracks.frames import Columns, join_columns
from .stage import ALL
from .stream import Output, Stream, as_columns, index_frames

MAX_FUTURE_CONTEXT = 200  # frames after a chunk; more have little effect on it
LONGEST_CHUNKED = ALL + MAX_FUTURE_CONTEXT
"""The maximum lookahead of a `Chunked` stream, in frames: a chunk of ten seconds, and two seconds after it."""


def split_lookahead(frames: int) -> tuple[int, int]:
    """Split a lookahead of `frames` into a chunk length and the number of context frames after the chunk."""
    future_count = min(frames - frames // 3, MAX_FUTURE_CONTEXT)
    return frames - future_count + 1, future_count


class Chunked(Stream[Any]):
    """A stream that calls `function` on chunks. They are anchored to frame numbers, so block sizes cannot change them.

    Args:
        function: `function(frames, chunk)` returns the output for `frames[chunk]`. In a post stage `frames` is a dict
            of columns.
        lookahead: The maximum number of later frames that any frame waits for.
        history: The maximum number of frames that precede the chunk in `frames`.
        least_ahead: The minimum number of frames that follow the chunk in `frames`, unless the input has ended.
    """

    def __init__(
        self, function: Callable[[Any, slice], Output], lookahead: int, history: int = 0, least_ahead: int = 0
    ) -> None:
        self.function = function
        self._history = history
        self._chunk_length, future_count = split_lookahead(lookahead - least_ahead)
        self._future_count = future_count + least_ahead
        self._buffer: Columns = {}
        self._history_count = 0  # frames at the start of `_buffer` that are already processed
        self._pending_count = 0
        self._takes_columns = False

    @classmethod
    def overlapping(
        cls, function: Callable[[Any], Output], lookahead: int, history: int = 0, least_ahead: int = 0
    ) -> "Chunked":
        """Wrap a `function` that returns one row per input frame. Rows outside the chunk are dropped."""

        def compute_chunk(frames: Array | Columns, chunk: slice) -> Columns:
            inputs = _copy_columns(frames)
            frame_count = len(inputs["values"])
            output = as_columns(function(inputs if isinstance(frames, dict) else inputs["values"]))
            for name, column in output.items():
                if len(column) != frame_count:
                    raise SagittalError(f"output {name!r} has {len(column)} frames for {frame_count} input frames")
            return {name: column[chunk] for name, column in output.items()}

        return cls(compute_chunk, lookahead, history, least_ahead)

    def push(self, frames: Array | Columns) -> Output:
        columns = as_columns(frames)
        self._takes_columns = columns is frames
        self._buffer = join_columns([self._buffer, columns]) if self._buffer else _copy_columns(columns)
        self._pending_count += len(columns["values"])
        outputs = []
        while self._pending_count >= self._chunk_length + self._future_count:
            outputs.append(self._process_chunk(self._chunk_length, self._future_count))
        return join_columns(outputs)

    def flush(self) -> Output:
        return self._process_chunk(self._pending_count, 0) if self._pending_count else None

    def _process_chunk(self, frame_count: int, future_count: int) -> Columns:
        stop = self._history_count + frame_count
        frames = self._buffer if self._takes_columns else self._buffer["values"]
        output = self.function(index_frames(frames, slice(stop + future_count)), slice(self._history_count, stop))
        self._pending_count -= frame_count
        self._history_count = min(stop, self._history)
        self._buffer = index_frames(self._buffer, slice(stop - self._history_count, None))
        return as_columns(output)


def _copy_columns(frames: Array | Columns) -> Columns:
    return {name: column.copy() for name, column in as_columns(frames).items()}
