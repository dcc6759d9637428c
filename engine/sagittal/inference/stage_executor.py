"""Runs one stage for all streams of a batch, and enforces the stage's contract.

All columns here have the shape (streams, frames, ...).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from ..core.constants import Array
from ..core.errors import SagittalError, StageError
from ..plugin.failures import describe_exception
from ..plugin.features import Features
from ..plugin.graph_stage import GraphStream, has_graph
from ..plugin.method import Method
from ..plugin.post import Post
from ..plugin.stage import Request, Stage
from ..plugin.stream import BatchStream, EachFrame, State, Stream, as_columns, index_frames, stack_states
from ..tracks.frames import Columns, join_columns
from .state_table import StateTable

StreamGroup = tuple[list[int], Columns]
"""The IDs of streams that have equally many frames, and their columns."""
StreamErrors = dict[int, SagittalError]


@dataclass(slots=True)
class _UnbatchedStream:
    stream: Stream[Any]
    buffered: Columns = field(default_factory=dict)
    pending_frame_count: int = 0


class StageExecutor:
    """Calls a `BatchStream` once per group of streams, and any other `Stream` once per stream.

    Input columns are buffered until the stage returns the corresponding frames, and are then merged with its output.
    `chain` holds the stage and its request, or several adjacent graph stages, which then run as one.
    """

    def __init__(self, chain: Sequence[tuple[Stage, Request]]) -> None:
        self._stage, self._request = chain[0]
        self._name = " + ".join(stage.name for stage, _ in chain)
        self._graph_stream = GraphStream(chain, takes_samples(self._stage)) if has_graph(self._stage) else None
        self._is_post = isinstance(self._stage, Post)
        is_features = isinstance(self._stage, Features) and not any(isinstance(stage, Method) for stage, _ in chain)
        # The speech detector is shared by all models, so its `channels` are a placeholder.
        self._output_width = None if is_features else max(len(stage.channels) for stage, _ in chain)
        self._unbatched_streams: dict[int, _UnbatchedStream] = {}
        self._batch_stream: BatchStream[Any] = BatchStream()
        self._states = StateTable()
        self._buffers = StateTable()
        self._startup_frame_counts: dict[int, int] = {}
        """The frames consumed by each batched stream that has no state yet, or whose `delay` has not yet passed."""

    def open(self, stream_id: int) -> None:
        """Open the stage's stream for `stream_id`."""
        if self._graph_stream:
            self._batch_stream, self._startup_frame_counts[stream_id] = self._graph_stream, 0
            return
        try:
            stream = self._stage.open(self._request)
            if type(stream) is EachFrame:
                second_stream = self._stage.open(self._request)
                if isinstance(second_stream, EachFrame) and second_stream.function == stream.function:  # stateless
                    stream = _BatchedEachFrame(stream)
            if isinstance(stream, BatchStream):
                _check_lookahead(stream.delay, self._request.lookahead)
                self._batch_stream = stream
                self._startup_frame_counts[stream_id] = 0
            else:
                self._unbatched_streams[stream_id] = _UnbatchedStream(stream)
        except Exception as error:
            raise self._wrap_error(error) from error

    def close(self, stream_id: int) -> None:
        """Discard `stream_id`, if it is open."""
        self._unbatched_streams.pop(stream_id, None)
        self._startup_frame_counts.pop(stream_id, None)

    def push(self, groups: list[StreamGroup], errors: StreamErrors) -> list[StreamGroup]:
        """Process `groups` and return the frames that became final. A stream that fails is added to `errors`."""
        if self._unbatched_streams or self._startup_frame_counts:
            groups = [subgroup for group in groups for subgroup in self._split_group(group)]
        results: list[StreamGroup] = []
        for stream_ids, columns in groups:
            try:
                if stream_ids[0] in self._unbatched_streams:
                    output = self._process_unbatched(stream_ids, columns)
                else:
                    output = self._process_batched(stream_ids, columns)
            except Exception as error:
                if len(stream_ids) == 1:
                    errors[stream_ids[0]] = self._wrap_error(error)
                else:  # no state was stored, so bisect to isolate the failing streams
                    halves = slice(len(stream_ids) // 2), slice(len(stream_ids) // 2, None)
                    results += self.push([(stream_ids[half], index_frames(columns, half)) for half in halves], errors)
                continue
            if output:
                results.append((stream_ids, output))
        return merge_groups(results) if len(results) > 1 else results

    def push_frames(self, stream_ids: list[int], windows: Array) -> Columns:
        """Run the (frames, samples) `windows` of one stream frame by frame, and return columns of (frames, ...).

        The chain must be a whole model's graph, with no other input column, and the stream must have had output.
        """
        state = self._states.load(stream_ids)
        program, graph_state, rows = state["program"][0], state["graph"], []
        try:
            for index in range(len(windows)):
                row, graph_state = program.run_frame(graph_state, windows[index : index + 1])
                rows.append(row)
            output: Columns = program.decode_outputs(np.concatenate(rows) if len(rows) > 1 else row)
            _check_finite(output["values"])
        except Exception as error:
            raise self._wrap_error(error) from error
        self._states.store(stream_ids, state | {"graph": graph_state})
        return output

    def flush(self, stream_id: int, columns: Columns) -> Columns:
        """Process the final `columns` of `stream_id`, flush the stage, and return all buffered frames."""
        process = self._process_unbatched if stream_id in self._unbatched_streams else self._process_batched
        try:
            outputs = [process([stream_id], columns) if columns else {}, process([stream_id], {})]
            return index_frames(join_columns([index_frames(output, 0) for output in outputs]), None)
        except Exception as error:
            raise self._wrap_error(error) from error

    def _split_group(self, group: StreamGroup) -> list[StreamGroup]:
        """Split `group` into single unbatched streams, and batched streams at the same point of their startup."""
        stream_ids, columns = group
        if len(stream_ids) == 1:
            return [group]
        subgroups = []
        rows_by_frame_count: dict[int | None, list[int]] = {}
        for row, stream_id in enumerate(stream_ids):
            if stream_id in self._unbatched_streams:
                subgroups.append(([stream_id], index_frames(columns, slice(row, row + 1))))
            else:
                rows_by_frame_count.setdefault(self._startup_frame_counts.get(stream_id), []).append(row)
        for rows in rows_by_frame_count.values():
            is_whole = len(rows) == len(stream_ids)
            subgroups.append(group if is_whole else ([stream_ids[row] for row in rows], index_frames(columns, rows)))
        return subgroups

    def _process_unbatched(self, stream_ids: list[int], columns: Columns) -> Columns:
        """Call `push` of one `Stream`, or `flush` if `columns` is empty."""
        entry = self._unbatched_streams[stream_ids[0]]
        if columns:
            entry.pending_frame_count += columns["values"].shape[1]
            output = as_columns(entry.stream.push(index_frames(columns if self._is_post else columns["values"], 0)))
        else:
            output = as_columns(entry.stream.flush() if entry.pending_frame_count else None)
        frame_count = len(next(iter(output.values()), ()))
        if frame_count > entry.pending_frame_count:
            raise SagittalError(f"returned {frame_count} frames for {entry.pending_frame_count} input frames")
        entry.pending_frame_count -= frame_count
        _check_lookahead(entry.pending_frame_count, self._request.lookahead if columns else 0)
        delayed, entry.buffered = self._delay_columns(entry.buffered, columns, frame_count)
        if not frame_count:
            return {}
        output = index_frames(output, None)
        self._check_output(output, (1, frame_count))
        return delayed | output

    def _process_batched(self, stream_ids: list[int], columns: Columns) -> Columns:
        """Call `step` of the `BatchStream`, or `finish` if `columns` is empty."""
        stream = self._batch_stream
        consumed_count = self._startup_frame_counts.get(stream_ids[0])
        if not columns and (consumed_count == 0 or not stream.delay):
            return {}
        frames = columns if self._is_post or self._graph_stream else columns.get("values")
        if consumed_count == 0:
            state = stack_states([stream.start(index_frames(frames, (row, 0))) for row in range(len(stream_ids))])
        else:
            state = self._states.load(stream_ids)
        if columns:
            shape = columns["values"].shape[:2]
            result, next_state = stream.step(frames, state)
            if not self._graph_stream:
                _check_state_shapes(state, next_state)
        else:
            shape = (len(stream_ids), stream.delay)
            result, next_state = stream.finish(state), state
        output = as_columns(result)
        self._check_output(output, shape)
        if stream.delay:
            if consumed_count == 0:  # padding, which is dropped with the first `delay` output frames
                buffered = {name: column[:, :1].repeat(stream.delay, axis=1) for name, column in columns.items()}
            else:
                buffered = self._buffers.load(stream_ids)
            delayed, buffered = self._delay_columns(buffered, columns, shape[1])
            if columns:
                self._buffers.store(stream_ids, buffered)
            columns = delayed
        self._states.store(stream_ids, next_state)
        if consumed_count is None:
            return columns | output
        skip_count = stream.delay - consumed_count
        for stream_id in stream_ids:
            if shape[1] < skip_count:
                self._startup_frame_counts[stream_id] += shape[1]
            else:
                del self._startup_frame_counts[stream_id]
        return index_frames(columns | output, np.s_[:, skip_count:]) if shape[1] > skip_count else {}

    def _delay_columns(self, buffered: Columns, columns: Columns, frame_count: int) -> tuple[Columns, Columns]:
        """Append `columns` to the queue `buffered`, and return its first `frame_count` frames and the remainder."""
        delayed, remainder = {}, {}
        for name, column in (columns or buffered).items():
            if name == "values" and not self._is_post:  # features and methods always replace it
                continue
            queue = np.concatenate((buffered[name], column), axis=1) if buffered and columns else column
            if queue.shape[1] > frame_count:
                remainder[name] = queue[:, frame_count:]
                queue = queue[:, :frame_count]
            delayed[name] = queue
        return delayed, remainder

    def _check_output(self, output: Columns, shape: tuple[int, ...]) -> None:
        """Check that every column of `output` starts with `shape`, and the width and finiteness of `values`."""
        for name, column in () if self._graph_stream else output.items():  # a graph's columns share one tensor
            if column.shape[:2] != shape:
                raise SagittalError(f"output {name!r} has (streams, frames) = {column.shape[:2]}, expected {shape}")
        if (values := output.get("values")) is None:
            if not output or not self._is_post:
                raise SagittalError(f"the output has no `values`; its columns are {list(output)}")
        elif values.ndim != 3 or self._output_width not in (None, values.shape[2]):
            expected = f"({shape[1]}, {self._output_width or 'features'})"
            raise SagittalError(f"output `values` has shape {values.shape[1:]} per stream, expected {expected}")
        else:
            _check_finite(values)

    def _wrap_error(self, error: Exception) -> StageError:
        stage_error = StageError(f"stage {self._name!r} failed: {describe_exception(error)}")
        stage_error.__cause__ = error
        return stage_error


def create_executors(stages: Sequence[tuple[Stage, Request]]) -> list[StageExecutor]:
    """Return an executor for each run of graph stages in `stages`, and for each other stage."""
    executors = []
    for is_graph, group in groupby(stages, lambda pair: has_graph(pair[0])):
        chain = list(group)
        executors += [StageExecutor(chain)] if is_graph else [StageExecutor([pair]) for pair in chain]
    return executors


def takes_samples(stage: Stage) -> bool:
    """Return whether `stage` is a features graph, whose executor takes the windows of audio unmodified."""
    return isinstance(stage, Features) and has_graph(stage) and not stage.uses_audio


def _check_lookahead(pending_frame_count: int, max_count: int) -> None:
    if pending_frame_count > max_count:
        raise SagittalError(
            f"{pending_frame_count} frames are buffered, but at most {max_count} are allowed; "
            "declare a longer lookahead, and return the last frames from flush()"
        )


def _check_finite(values: Array) -> None:
    if not math.isfinite(np.vdot(values, values)):
        raise SagittalError(
            f"output `values` has {np.count_nonzero(~np.isfinite(values))} non-finite elements, or overflows; "
            "check for NaN in the training tracks and for log(0) on silent frames"
        )


def _check_state_shapes(state: State, next_state: State) -> None:
    for name, rows in state.items():
        next_rows = next_state[name]
        if type(rows) is dict:
            _check_state_shapes(rows, next_rows)
        elif next_rows is not rows and next_rows.shape != rows.shape:
            raise SagittalError(f"step() changed state {name!r} from shape {rows.shape} to {next_rows.shape}")


class _BatchedEachFrame(BatchStream[Any]):
    """Calls a stateless function of frames once, with the frames of all streams as one block."""

    def __init__(self, stream: EachFrame[Any]) -> None:
        self.function = stream.function

    def step(self, frames: Any, state: State) -> tuple[Columns, State]:
        columns = as_columns(frames)
        stream_count, frame_count = shape = columns["values"].shape[:2]
        if stream_count == 1:
            return index_frames(as_columns(self.function(index_frames(frames, 0))), None), state
        # The function may modify its input, which is needed again for a retry if the function fails.
        flat = {name: c.copy().reshape(stream_count * frame_count, *c.shape[2:]) for name, c in columns.items()}
        output = as_columns(self.function(flat if columns is frames else flat["values"]))
        return {name: column.reshape(*shape, *column.shape[1:]) for name, column in output.items()}, state


def merge_groups(groups: list[StreamGroup]) -> list[StreamGroup]:
    """Concatenate those of `groups` that have the same column names and frame count."""
    groups_by_layout: dict[object, list[StreamGroup]] = {}
    for stream_ids, columns in groups:
        groups_by_layout.setdefault((columns["values"].shape[1:], *columns), []).append((stream_ids, columns))
    return [
        ([stream_id for ids, _ in members for stream_id in ids], join_columns([columns for _, columns in members]))
        for members in groups_by_layout.values()
    ]


def run_stage(stage: Stage, columns: Columns) -> Columns:
    """Run a whole utterance through `stage`, with its maximum lookahead.

    `columns` holds the stage's input as `values`, and any other columns that it reads, such as `speech`.
    """
    executor = StageExecutor([(stage, Request(stage.lookahead.most))])
    executor.open(0)
    return index_frames(executor.flush(0, index_frames(columns, None)), 0)
