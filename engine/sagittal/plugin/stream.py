"""Streams hold one speaker's state in one stage: they take frames, and return those that have become final."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from ..core.constants import Array
from ..tracks.frames import Columns, Context, make_sliding_windows

Output = Array | Columns | None
"""What a stream returns: columns with one row per frame, an array for `{"values": array}`, or None for no frames."""
State = dict[str, Any]
"""The state of a `BatchStream`: arrays by name, each with one row per stream.

A value may itself be a `State`. A stream that wraps another stores the inner state under one key, so that their names
cannot collide.
"""
In = TypeVar("In")


def as_columns(output: Output) -> Columns:
    """Convert a stream's `output` to columns. None becomes an empty dict."""
    return output if isinstance(output, dict) else {} if output is None else {"values": output}


def index_frames(frames: Any, index: Any) -> Any:
    """Apply the NumPy `index` to `frames`, which is an array or a dict of arrays."""
    return {name: column[index] for name, column in frames.items()} if isinstance(frames, dict) else frames[index]


def stack_states(states: list[State]) -> State:
    """Stack the `states` of single streams, which have no streams axis, along a new first axis."""
    stacked: State = {}
    for name, first_value in states[0].items():
        values = [state[name] for state in states]
        stacked[name] = stack_states(values) if isinstance(first_value, dict) else np.array(values)
    return stacked


class Stream(Generic[In]):
    """One speaker's state in one stage. Override `push`, and `flush` if frames are buffered.

    A stream returns one frame per input frame, in order, and no later than its lookahead allows.
    """

    def push(self, frames: In) -> Output:
        """Process `frames`, of which there is at least one, and return those that have become final."""
        raise NotImplementedError

    def flush(self) -> Output:
        """Return the frames that are still buffered when the input ends."""
        return None


class BatchStream(Stream[In]):
    """A stream that processes many speakers in one call, which is far cheaper. Override `start` and `step`.

    All mutable data is in a `State`, which the engine stores, so `step` may be called on any of the streams that were
    opened with the same request. Arrays have the shape (streams, frames, ...). The engine never calls `push` and
    `flush`; they let other code use the stream for one speaker.
    """

    delay: int = 0
    """The frames by which the output of `step` lags its input. The first `delay` output frames are dropped."""
    state: State | None = None
    _dropped_count = 0

    def start(self, first: In) -> State:
        """Return one stream's initial arrays or numbers, given its `first` frame. Neither has a streams axis."""
        return {}

    def step(self, frames: In, state: State) -> tuple[Array | Columns, State]:
        """Return one output frame per input frame, and the next state in the same shapes.

        It must not modify `frames` or `state`.
        """
        raise NotImplementedError

    def finish(self, state: State) -> Array | Columns:
        """Return the last `delay` frames from `state` when the input ends."""
        raise NotImplementedError

    def push(self, frames: In) -> Output:
        if self.state is None:
            self.state = stack_states([self.start(index_frames(frames, 0))])
        output, self.state = self.step(index_frames(frames, None), self.state)
        return self._drop_delay(output)

    def flush(self) -> Output:
        return self._drop_delay(self.finish(self.state)) if self.delay and self.state is not None else None

    def _drop_delay(self, output: Array | Columns) -> Output:
        skip_count = self.delay - self._dropped_count
        self._dropped_count += min(skip_count, next(iter(as_columns(output).values())).shape[1])
        frames: Output = index_frames(output, np.s_[0, skip_count:])
        return frames


class EachFrame(Stream[In]):
    """A stateless stream. `function` maps a block of frames to equally many frames.

    If every stream gets the same `function`, such as a method of the stage, one call processes all streams' frames.
    """

    def __init__(self, function: Callable[[In], Output]) -> None:
        self.function = function

    def push(self, frames: In) -> Output:
        return self.function(frames)


class Windowed(Stream[Any]):
    """A stream that shows `function` each frame with its neighbours. The first and last frames pad the ends.

    Args:
        function: Maps (frames, past + 1 + ahead, width) to (frames, outputs). In a post stage it gets a dict with such
            windows of every column.
        past: The number of preceding frames in each window.
        ahead: The number of following frames in each window.
    """

    def __init__(self, function: Callable[[Any], Output], past: int, ahead: int) -> None:
        self.function = function
        self._past = past
        self._ahead = ahead
        self._contexts: dict[str, Context] = {}
        self._takes_columns = False

    def push(self, frames: Array | Columns) -> Output:
        columns = as_columns(frames)
        if not self._contexts:
            self._takes_columns = columns is frames
            self._contexts = {name: Context(self._past, self._ahead) for name in columns}
        return self._apply({name: context.extend(columns[name]) for name, context in self._contexts.items()})

    def flush(self) -> Output:
        return self._apply({name: context.finish() for name, context in self._contexts.items()})

    def _apply(self, padded: dict[str, Array | None]) -> Output:
        length = self._past + 1 + self._ahead
        windows = {name: make_sliding_windows(column, length) for name, column in padded.items() if column is not None}
        return self.function(windows if self._takes_columns else windows["values"]) if windows else None
