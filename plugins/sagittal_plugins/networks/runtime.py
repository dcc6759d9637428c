"""Runs a stored network on streams of features, with onnxruntime on one thread."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sagittal import (
    Array,
    BatchStream,
    Chunked,
    Columns,
    Context,
    Graph,
    GraphColumns,
    Output,
    Parts,
    SagittalError,
    State,
    Stream,
    Value,
    as_columns,
    join_columns,
    open_session,
)

from .architecture import HIDDEN_OUTPUT_NAMES, STATE_NAMES, Architecture

StateArrays = list[Array]
PINNED_UNITS = np.array([-1, 1], np.float32)
"""The outputs of the extra units that a quantized network has in each recurrent layer. See `quantize`."""
SATURATED_CELL = 100


def make_initial_state(architecture: Architecture, network: bytes) -> dict[str, Array]:
    """Return the initial vector of each state input of the stored graph `network`."""
    pinned = PINNED_UNITS if b"DynamicQuantizeLSTM" in network else PINNED_UNITS[:0]
    zeros = np.zeros(architecture.units, np.float32)
    return {name: np.append(zeros, pinned * (SATURATED_CELL if name.startswith("c") else 1)) for name in STATE_NAMES}


def define_causal_network(
    graph: Graph, architecture: Architecture, networks: Sequence[bytes], delay: int
) -> GraphColumns:
    """Return the mean positions of the ensemble `networks`, and the first one's phones, for the frame `delay` ago."""
    features = graph["values"]
    if features.width != architecture.features:
        raise SagittalError(f"the network takes {architecture.features} features, not {features.width}")
    windows, members = graph.add_window(features, architecture.window), []
    for network in networks:
        states = {name: graph.add_state(vector) for name, vector in make_initial_state(architecture, network).items()}
        members.append(outputs := graph.add_model(network, states | {"windows": windows}))
        for name, state in states.items():
            graph.set_state(state, outputs[f"next_{name}"])
    positions = [_select_delay(graph, outputs["values"], architecture.channels, delay) for outputs in members]
    columns: GraphColumns = {"values": graph.add_node("Mean", *positions) if positions[1:] else positions[0]}
    if architecture.phones:
        logits = _select_delay(graph, graph.find_inputs(members[0]["phone"])[0], len(architecture.phones), delay)
        classes = graph.add_node("ArgMax", logits, axis=2)
        phone = graph.add_node("Gather", graph.encode_phones(architecture.phones), classes, width=1)
        columns |= {"speech": graph.add_node("Sign", phone), "phone": phone}
    return columns


def _select_delay(graph: Graph, output: Value, width: int, delay: int) -> Value:
    """Compute only the `width` units for `delay` of an output layer, which is Reshape(Add(MatMul(...), bias))."""
    product, bias = graph.find_inputs(graph.find_inputs(output)[0])
    hidden, weights = graph.find_inputs(product)
    weights, bias = (graph.add_slice(value, delay * width, (delay + 1) * width, axis=-1) for value in (weights, bias))
    return graph.add_node("Add", graph.add_node("MatMul", hidden, weights), bias, width=width)


class Runtime:
    def __init__(self, parts: Parts, hidden: bool = False) -> None:
        """Load the network in `parts`. With `hidden`, `values` holds the recurrent activations instead of positions."""
        self.architecture = Architecture(**parts["layout"])
        self._graph = parts["network"]
        self._session = open_session(self._graph)
        self._window = self.architecture.window
        self._phones = np.array(self.architecture.phones)
        available_names = [output.name for output in self._session.get_outputs()]
        outputs = [name for name in HIDDEN_OUTPUT_NAMES if name in available_names] if hidden else ["values"]
        self.hidden_layers = len(outputs) if hidden else 0
        self._output_names = [*(f"next_{name}" for name in STATE_NAMES), *outputs]
        if self.architecture.phones:
            self._output_names.append("phone")

    def create_state(self) -> StateArrays:
        initial = make_initial_state(self.architecture, self._graph)
        return [initial[name][None, None] for name in STATE_NAMES]

    def run(
        self, features: Array, state: StateArrays, delay: int = 0, output_frame_count: int | None = None
    ) -> tuple[Columns, StateArrays]:
        """Map (batch, frames with context, features) to columns of (frames, batch, ...) and the next state."""
        return self.run_windows(view_windows(features, self._window), state, delay, output_frame_count)

    def run_windows(
        self, windows: Array, state: StateArrays, delay: int = 0, output_frame_count: int | None = None
    ) -> tuple[Columns, StateArrays]:
        """Like `run`, from (frames, batch, window × features)."""
        feed = dict(zip(STATE_NAMES, state), windows=windows)
        if output_frame_count is not None:
            feed["kept"] = np.array([output_frame_count])
        results = self._session.run(self._output_names, feed)
        if self.hidden_layers:
            layers = results[len(STATE_NAMES) : len(STATE_NAMES) + self.hidden_layers]
            values = np.concatenate([layer[:, :, : self.architecture.width] for layer in layers], axis=2)
        else:
            values = results[len(STATE_NAMES)][:, :, delay]
        columns = {"values": values}
        if self.architecture.phones:
            phone_indices = results[-1][:, :, delay]
            columns["speech"], columns["phone"] = phone_indices > 0, self._phones.take(phone_indices)
        return columns, results[: len(STATE_NAMES)]


def view_windows(features: Array, length: int) -> Array:
    """(batch, frames with context, features) -> (frames, batch, length × features), as a view."""
    features = np.ascontiguousarray(features, np.float32)
    batch, rows, width = features.shape
    return np.ndarray((rows - length + 1, batch, length * width), "f4", features, 0, (4 * width, 4 * width * rows, 4))


class CausalStream(BatchStream[Array]):
    """Frame t is read from step t + delay."""

    def __init__(self, runtime: Runtime, delay: int) -> None:
        self.runtime, self.delay = runtime, delay

    def start(self, first: Array) -> dict[str, Any]:
        recurrent = {name: part[0, 0] for name, part in zip(STATE_NAMES, self.runtime.create_state())}
        return recurrent | {"recent": np.repeat(first[None], self.runtime.architecture.window, axis=0)}

    def step(self, frames: Array, state: State) -> tuple[Columns, State]:
        return self._run(frames, state)

    def finish(self, state: State) -> Columns:
        return self._run(np.repeat(state["recent"][:, -1:], self.delay, axis=1), state)[0]

    def postprocess(self, columns: Columns, features: Array, state: State) -> tuple[Columns, State]:
        """Return the transformed `columns` and any additional state. `features` start at the first window."""
        return columns, {}

    def _run(self, frames: Array, state: State) -> tuple[Columns, State]:
        features = np.concatenate((state["recent"][:, 1:], frames), axis=1)
        columns, final_state = self.runtime.run(features, [state[name][None] for name in STATE_NAMES], self.delay)
        columns, next_state = self.postprocess(
            {name: column.swapaxes(0, 1) for name, column in columns.items()}, features, state
        )
        for name, part in zip(STATE_NAMES, final_state):
            next_state[name] = part[0]
        next_state["recent"] = features[:, frames.shape[1] - 1 :]
        return columns, next_state


class ChunkedStream(Stream[Array]):
    """For a bidirectional network. Its forward direction's state is carried across chunks."""

    def __init__(self, runtime: Runtime, lookahead: int) -> None:
        self.runtime, self.state = runtime, runtime.create_state()
        self.context = Context(runtime.architecture.past, runtime.architecture.ahead)
        self.chunks = Chunked(self._run, lookahead - runtime.architecture.ahead)

    def push(self, frames: Array) -> Output:
        return self._push_windows(self.context.extend(frames))

    def flush(self) -> Output:
        return join_columns([self._push_windows(self.context.finish()), as_columns(self.chunks.flush())])

    def _push_windows(self, extended: Array | None) -> Columns:
        if extended is None:
            return {}
        return as_columns(self.chunks.push(view_windows(extended[None], self.runtime.architecture.window)[:, 0]))

    def _run(self, windows: Array, output_span: slice) -> Columns:
        columns, self.state = self.runtime.run_windows(
            windows[:, None], self.state, output_frame_count=output_span.stop
        )
        return {name: column[:, 0] for name, column in columns.items()}


class EnsembleStream(Stream[Array]):
    """The mean of several networks' positions. Any other columns are the first network's."""

    def __init__(self, members: Sequence[Stream[Array]]) -> None:
        self.members = members

    def push(self, frames: Array) -> Output:
        return _average_outputs([member.push(frames) for member in self.members])

    def flush(self) -> Output:
        return _average_outputs([member.flush() for member in self.members])


def _average_outputs(outputs: list[Output]) -> Output:
    members = [as_columns(output) for output in outputs]
    if not members[0]:
        return None
    return members[0] | {"values": np.add.reduce([member["values"] for member in members]) / len(members)}
