"""Runs a finished graph on blocks of frames."""

from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import pairwise
from operator import itemgetter

import numpy as np

from ..core.constants import Array
from ..tracks.frames import Columns
from .builder import Value
from .frame_program import FrameProgram, UnsupportedGraphError
from .graph import MAX_FRAMES, Graph
from .protobuf import encode_model, encode_value_info
from .session import open_session

Feed = dict[str, Array]
"""Input tensors by their names in the graph."""

_open_shared_session = lru_cache(8)(open_session)  # unused input columns do not change a graph


class Program:
    """The session of `graph`, with the conversion of columns to and from its tensors. It holds no stream's state.

    With `uses_frame_program`, a single frame runs in a `FrameProgram`, whose last nodes round differently.
    """

    def __init__(self, graph: Graph, uses_frame_program: bool) -> None:
        self._uses_frame_program = uses_frame_program
        self._graph, self._phones = graph, graph._phones
        self._inputs = {name: value for name, value in graph._inputs.items() if name in graph._read_names}
        self.end_flag_names = {lag: flag.name for lag, flag in graph._end_flags.items()}
        self._end_flags = {name: np.zeros(1, bool) for name in self.end_flag_names.values()}
        inputs = [encode_value_info(value.name, ["frames", "streams", value.width]) for value in self._inputs.values()]
        inputs += [encode_value_info(name, [1], "bool") for name in self._end_flags]
        output, indices = graph._pack_outputs()
        self._output, self._column_names = output, list(indices)
        self._vector_spans = [(name, (..., index)) for name, index in indices.items() if isinstance(index, slice)]
        # The extra index makes the result a tuple even for one column.
        self._get_columns = itemgetter(*(index if isinstance(index, int) else 0 for index in indices.values()), 0)
        outputs: dict[str, tuple[Value, list[int | str]]] = {"output": (output, ["frames", "streams", output.width])}
        self.initial_state, self._start_frames = np.empty(0, np.float32), np.empty(0, int)
        if graph._slots:
            next_state, self.initial_state, self._start_frames = graph._pack_state(Value(graph, "state", 0))
            shape: list[int | str] = [1, "streams", len(self.initial_state)]
            inputs.append(encode_value_info("state", shape))
            outputs["next_state"] = next_state, shape
        self._restart_ages = set(self._start_frames.tolist()) - {0}
        self._startup_age = max(self._restart_ages, default=0)
        self._output_names = list(outputs)
        self._session = _open_shared_session(encode_model(graph._encode(inputs, outputs)))

    def encode_inputs(self, columns: Columns) -> Feed:
        """Convert (streams, frames, ...) `columns` to (frames, streams, width) tensors."""
        feed = {}
        for name, value in self._inputs.items():
            column = self._phones.encode(columns[name]) if name in self._phones.names else columns[name]
            feed[value.name] = np.asarray(column.reshape(*column.shape[:2], -1).swapaxes(0, 1), np.float32, "C")
        return feed

    def make_padding(self, frame_count: int, stream_count: int, lag: int) -> Feed:
        """Return inputs that follow the last frame, once the input of each stage up to `lag` has ended."""
        feed = {v.name: np.zeros((frame_count, stream_count, v.width), np.float32) for v in self._inputs.values()}
        return feed | {name: np.array([stage_lag <= lag]) for stage_lag, name in self.end_flag_names.items()}

    def run(self, feed: Feed, state: Array, age: Array) -> tuple[Array, Array, Array]:
        """Return the packed output, the next `state` and the next `age`, which counts each stream's first frames.

        A stage that follows a delay gets meaningless frames at first. Its state is reset when its first frame arrives.
        """
        frame_count = len(next(iter(feed.values())))
        if self.is_steady(age) and frame_count <= MAX_FRAMES:
            return *self._run_session(feed, state), age
        restarts = {restart_age - int(stream_age) for restart_age in self._restart_ages for stream_age in age}
        cuts = restarts.intersection(range(frame_count)) | {*range(0, frame_count, MAX_FRAMES), frame_count}
        outputs = []
        for start, stop in pairwise(sorted(cuts)):
            if start in restarts:
                state = np.where(age[:, None] + start == self._start_frames, self.initial_state, state)
            chunk = {name: tensor if name in self._end_flags else tensor[start:stop] for name, tensor in feed.items()}
            output, state = self._run_session(chunk, state)
            outputs.append(output)
        return np.concatenate(outputs), state, age + frame_count

    def is_steady(self, age: Array) -> bool:
        """Return whether every stage has had its first frame in each of the streams of `age`."""
        return bool(min(age.tolist()) > self._startup_age)

    def run_frame(self, state: Array, *inputs: Array) -> tuple[Array, Array]:
        """Return the packed output and the next state of one steady stream. All shapes are (1, width)."""
        if frame_program := self._frame_program:
            try:
                return frame_program.run(state, *inputs)
            except (ArithmeticError, ValueError):
                pass  # Python raises where onnxruntime gives infinity or NaN
        output, state = self._run_session({v.name: x[None] for v, x in zip(self._inputs.values(), inputs)}, state)
        return output[0], state

    @cached_property
    def _frame_program(self) -> FrameProgram | None:
        if self._uses_frame_program:
            with suppress(UnsupportedGraphError):  # the general session runs any graph
                return FrameProgram(self._graph, list(self._inputs.values()), self._output)
        return None

    def decode_outputs(self, rows: Array) -> Columns:
        """Split the last axis of the packed `rows` into columns."""
        columns = dict(
            zip(self._column_names, self._get_columns(rows.T if rows.ndim == 2 else rows.transpose(2, 0, 1)))
        )
        for name, span in self._vector_spans:
            columns[name] = rows[span]
        if "speech" in columns:
            columns["speech"] = columns["speech"].astype(bool)
        for name, texts in self._phones.names.items():
            if name in columns:
                columns[name] = texts.take(columns[name].astype(np.intp))
        return columns

    def _run_session(self, feed: Feed, state: Array) -> tuple[Array, Array]:
        feed = self._end_flags | feed
        if not state.size:
            return self._session.run(self._output_names, feed)[0], state
        feed["state"] = state[None]
        output, next_state = self._session.run(self._output_names, feed)
        return output, next_state[0]
