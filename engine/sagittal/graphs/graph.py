"""The graph of a run of stages: their columns, and the state that they carry between calls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.constants import Array
from ..core.errors import SagittalError
from .builder import GraphBuilder, Value, trace_affine
from .phones import STANDARD_PHONES, PhoneTable
from .protobuf import ELEMENT_TYPES, Node

MAX_FRAMES = 512
"""The maximum number of frames in one call of a graph, which bounds the size of its intermediate results."""

GraphColumns = dict[str | tuple[str, ...], Value]
"""The columns that a graph stage adds or replaces. A tuple of names gives one column to each element of the value."""


@dataclass
class _StateSlot:
    value: Value
    initial: Array
    start_frame: int
    next_value: Value | None = None


class Graph(GraphBuilder):
    """The ONNX graph that `GraphStage.define_graph` extends.

    `graph["values"]` is the stage's input, and any other column is read likewise; `"phone" in graph` tests for one.
    Each is a `Value`. `speech` is 0 or 1, and `phone` is an index for `look_up_phones`.
    """

    def __init__(self, input_widths: Mapping[str, int]) -> None:
        super().__init__()
        self._inputs = {name: self._create_value(width) for name, width in input_widths.items()}
        self._columns: list[tuple[tuple[str, ...], Value, int]] = [
            ((name,), value, 0) for name, value in self._inputs.items()
        ]
        """The names, value and lag of each group of columns. A later one replaces an earlier one of the same name."""
        self._read_names: set[str] = set()
        self._lag = 0  # the frames by which the current stage's input lags the graph's input
        self._end_flags: dict[int, Value] = {}
        """By lag, a boolean input that is true once the input of the stage with that lag has ended."""
        self._slots: list[_StateSlot] = []
        self._phones = PhoneTable()
        self._frame_count: Value | None = None

    def __contains__(self, name: str) -> bool:
        return any(name in names for names, _, _ in self._columns)

    def __getitem__(self, name: str) -> Value:
        if name not in self:
            raise SagittalError(f"the input has no column {name!r}")
        names, value, lag = next(group for group in reversed(self._columns) if name in group[0])
        if value is self._inputs.get(name):
            self._read_names.add(name)
        if len(names) > 1:
            value = self.add_slice(value, names.index(name), names.index(name) + 1)
        return self._delay(value, self._lag - lag)

    def add_state(self, initial: ArrayLike) -> Value:
        """Return a (1, streams, width) value that starts as the vector `initial`, and is updated by `set_state`."""
        return self._add_slot(np.ravel(initial), self._lag)

    def set_state(self, state: Value, next_value: Value) -> None:
        """Make `next_value` the value of `state` in the next call."""
        next(slot for slot in self._slots if slot.value is state).next_value = next_value

    def add_window(self, value: Value, length: int, padding: ArrayLike | None = None) -> Value:
        """Return the last `length` frames of `value` for each frame, oldest first, joined along the last axis.

        The vector `padding` precedes the first frame and follows the last. By default those frames are repeated.
        """
        width, past = value.width, max(length - 1, 1)
        initial = np.broadcast_to(np.nan if padding is None else padding, (past, width))
        history = state = self.add_state(initial)
        frames = state, value
        if padding is None:
            first = self.add_node("Tile", self.add_slice(value, 0, 1, axis=0), (1, 1, past))
            history = self.add_node("Where", self.add_node("IsNaN", state), first, state)
        rows = self._unpack_rows(history, past)
        if self._lag in self._end_flags:
            last = self.add_slice(rows, -1, axis=0) if padding is None else initial[0]
            value = self.add_node("Where", self._end_flags[self._lag], last, value)
        self._frame_count = self._frame_count or self.add_node("Shape", value, end=1)
        table = self.add_node("Add", tuple([row] for row in range(MAX_FRAMES)), tuple(range(past + 1)))
        indices = self.add_node("Slice", table, (0,), self._frame_count)
        windows = self.add_node("Gather", self.add_node("Concat", rows, value, axis=0), indices)
        windows = self.add_node("Transpose", windows, perm=[0, 2, 1, 3])
        windows = self.add_node("Reshape", windows, (0, 0, (past + 1) * width), width=(past + 1) * width)
        next_state = self.add_node("Slice", windows, (-1, width), (MAX_FRAMES, windows.width), (0, 2))
        self.set_state(state, self._mark_view(next_state, frames, slice(width, None)))
        return self._mark_view(windows, frames) if length > 1 else value

    def add_recurrence(self, update: Callable[..., Any], initial: ArrayLike, *values: Value) -> Value:
        """Return `units = max(update(units, *values), 0)` for each frame in turn, starting from the vector `initial`.

        `update` must be affine, as for `add_affine`. This is one RNN node, which is far cheaper than a loop. It covers
        counters and running extremes, since `clip(x, 0, limit)` is `max(x, 0) - max(x - limit, 0)`.
        """
        state = self.add_state(initial)
        matrix, bias = trace_affine(update, [state.width, *(value.width for value in values)])
        weights = matrix[state.width :].T[None], matrix[: state.width].T[None], [[*bias, *0 * bias]]
        inputs = [self.concatenate(*values), *map(self._add_constant, weights), Value(self, "", 0), state]
        units, next_state = self._create_value(state.width), self._create_value(state.width)
        self._append_node("RNN", inputs, [units, next_state], hidden_size=state.width, activations=["Relu"])
        self.set_state(state, next_state)
        return self.add_node("Squeeze", units, (1,))

    def encode_phones(self, phones: Sequence[str]) -> Array:
        """Return the index that stands for each of `phones` in the column `phone`. Silence is 0."""
        return self._phones.encode(np.array(phones))

    def look_up_phones(self, phones: Value, function: Callable[[str], ArrayLike]) -> Value:
        """Return the vector `function(phone)` for each index in `phones`. A phone outside ARPAbet is given as ""."""
        table = np.array([np.ravel(function(phone)) for phone in (*STANDARD_PHONES, "")], float)
        if "phone" in self._inputs or len(self._phones.names["phone"]) > len(table):
            phones = self.add_node("Min", phones, len(STANDARD_PHONES))
        return self.add_node("GatherND", table, self.add_node("Cast", phones, to=ELEMENT_TYPES["int64"]))

    def _add_stage(self, define: Callable[["Graph"], GraphColumns], delay: int) -> None:
        """Add the columns of a stage whose output lags its input by `delay` frames."""
        if delay:
            self._end_flags[self._lag] = self._create_value(1)
        columns = define(self)
        if not columns:
            raise SagittalError("define_graph returned no columns")
        self._lag += delay
        for key, value in columns.items():
            names = key if isinstance(key, tuple) else (key,)
            if not value.width or (len(names) > 1 and len(names) != value.width):
                raise SagittalError(f"output {key!r} has width {value.width}; pass the right `width` to add_node")
            self._columns.append((names, value, self._lag))

    def _pack_outputs(self) -> tuple[Value, dict[str, int | slice]]:
        """Return all the stages' columns in one value, aligned in time, and the index of each in its last axis."""
        groups = self._columns[len(self._inputs) :]
        latest = {name: group for group in groups for name in group[0]}
        indices: dict[str, int | slice] = dict.fromkeys(latest, 0)
        parts, offset = [], 0
        for lag in sorted({group[2] for group in latest.values()}):
            values = []
            for group in groups:
                names, value, _ = group
                if group[2] == lag and any(latest[name] is group for name in names):
                    is_vector = value.width > len(names) or names[0] in ("values", "spread")
                    for index, name in enumerate(names, offset):
                        if latest[name] is group:
                            indices[name] = slice(offset, offset + value.width) if is_vector else index
                    values.append(value)
                    offset += value.width
            parts += [self._delay(self.concatenate(*values), self._lag - lag)] if lag < self._lag else values
        return self.concatenate(*parts), indices

    def _pack_state(self, state: Value) -> tuple[Value, Array, Array]:
        """Connect all slots to `state`. Return the next state, and each element's initial value and start frame."""
        if any(slot.next_value is None for slot in self._slots):
            raise SagittalError("every value from add_state must be passed to set_state")
        widths = tuple(slot.value.width for slot in self._slots)
        self._append_node("Split", [state, self._add_constant(widths)], [slot.value for slot in self._slots], axis=2)
        split: Node = self._nodes.pop()
        producers = [index for index, node in enumerate(self._nodes) if state.name in node.outputs]
        self._nodes.insert(producers[0] + 1 if producers else 0, split)
        next_state = self.concatenate(*(slot.next_value for slot in self._slots if slot.next_value))
        initial = np.concatenate([slot.initial for slot in self._slots]).astype(np.float32)
        return next_state, initial, np.repeat([slot.start_frame for slot in self._slots], widths)

    def _add_slot(self, initial: Array, start_frame: int) -> Value:
        self._slots.append(_StateSlot(self._create_value(len(initial)), initial, start_frame))
        return self._slots[-1].value

    def _delay(self, value: Value, frame_count: int) -> Value:
        if not frame_count:
            return value
        state = self._add_slot(np.zeros(frame_count * value.width), 0)
        queue = self.add_node("Concat", self._unpack_rows(state, frame_count), value, axis=0)
        rows = self.add_slice(queue, -frame_count, axis=0)
        if frame_count > 1:
            rows = self.add_node("Reshape", self.add_node("Transpose", rows, perm=[1, 0, 2]), (1, -1, state.width))
        self.set_state(state, self._mark_view(rows, [state, value], slice(value.width, None)))
        return self._mark_view(self.add_slice(queue, 0, -frame_count, axis=0), [state], slice(value.width))

    def _unpack_rows(self, state: Value, row_count: int) -> Value:
        """(1, streams, `row_count` × width) -> (`row_count`, streams, width)."""
        if row_count == 1:
            return state
        rows = self.add_node("Reshape", state, (-1, row_count, state.width // row_count))
        return self.add_node("Transpose", rows, perm=[1, 0, 2], width=state.width // row_count)
