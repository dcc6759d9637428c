"""Specializes a graph for one frame of one stream, where the cost is the overhead of each node and not arithmetic."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..core.constants import Array
from .builder import GraphBuilder, Value
from .graph import Graph
from .protobuf import Node, encode_attribute, encode_model, encode_value_info
from .scalar_code import ScalarCode, can_translate
from .session import open_session

RECURRENT_OPERATORS = ("RNN", "LSTM", "GRU", "DynamicQuantizeLSTM")
ALIGNMENT = 16
"""In elements. onnxruntime computes the unaligned start of an output without SIMD, which rounds differently."""

Views = dict[str, tuple[Sequence[str], slice]]


class UnsupportedGraphError(Exception):
    """onnxruntime rejects its part of the graph, such as one without outputs or with one that is not float32."""


class FrameProgram:
    """Runs one frame of a stream that has started and not ended, several times faster than the general graph.

    onnxruntime runs the nodes up to the last one that `ScalarCode` cannot, so a quantized network gets bit-identical
    inputs. Both work in one buffer, from which the output and the next state are gathered, so windows and delays shift
    without any node.
    """

    def __init__(self, graph: Graph, inputs: Sequence[Value], output: Value) -> None:
        self._shapes = {value.name: (1, 1, value.width) for value in [*(slot.value for slot in graph._slots), *inputs]}
        self._input_size = sum(shape[2] for shape in self._shapes.values())
        next_states = [slot.next_value.name for slot in graph._slots if slot.next_value]
        nodes, views = _simplify_nodes(graph, set(self._shapes))
        builder = GraphBuilder()
        builder._tensors = graph._tensors
        builder._nodes, scalar_nodes, scalar_inputs = _partition_nodes(graph, nodes, views, {output.name, *next_states})
        self._open_session(builder, sorted(scalar_inputs.difference(self._shapes, graph._constants, [""])))
        self._spans, offset = {}, 0
        for name, shape in self._shapes.items():
            offset += -offset % ALIGNMENT if offset >= self._input_size else 0
            self._spans[name] = range(offset, offset := offset + math.prod(shape))
        code = ScalarCode(self._spans, graph._constants)
        for node in scalar_nodes:
            if view := views.get(node.outputs[0]):
                code.tensors[node.outputs[0]] = [x for name in view[0] for x in code.get_scalars(name)][view[1]]
            else:
                code.add_node(node)
        results = code.get_scalars(output.name), [x for name in next_states for x in code.get_scalars(name)]
        indices = {f"b{index}": index for index in range(offset)}
        self._output_indices, self._state_indices = (
            np.array([[indices.setdefault(scalar, len(indices)) for scalar in scalars]], int) for scalars in results
        )
        self._run_scalar_code = code.compile(list(indices)[offset:], offset)
        self._buffer_size = len(indices)
        self._thread_data = threading.local()

    def run(self, state: Array, *inputs: Array) -> tuple[Array, Array]:
        """Return the packed output and the next state. These, `state` and `inputs` are all of shape (1, width)."""
        try:
            memory, buffer, input_buffer, run_session = self._thread_data.binding
        except AttributeError:
            memory, buffer, input_buffer, run_session = self._thread_data.binding = self._bind_buffer()
        np.concatenate((state, *inputs), 1, input_buffer)
        run_session()
        self._run_scalar_code(memory)
        return buffer.take(self._output_indices), buffer.take(self._state_indices)

    def _open_session(self, builder: GraphBuilder, output_names: list[str]) -> None:
        """Open the session, and run it once to add the shapes of its outputs to `_shapes`."""
        used_names = {name for node in builder._nodes for name in node.inputs}
        feed = {name: np.zeros(shape, np.float32) for name, shape in self._shapes.items() if name in used_names}
        infos = [encode_value_info(name, tensor.shape) for name, tensor in feed.items()]
        outputs = {name: (Value(builder, name, 0), None) for name in output_names}
        model = encode_model(builder._encode(infos, outputs))
        try:
            self._session = open_session(model, is_static=True)
            tensors = self._session.run(output_names, feed)
        except Exception as error:  # onnxruntime's errors have no other common base class
            raise UnsupportedGraphError from error
        self._shapes |= {name: tensor.shape for name, tensor in zip(output_names, tensors)}

    def _bind_buffer(self) -> tuple[memoryview, Array, Array, Callable[[], None]]:
        buffer, session = np.zeros(self._buffer_size + ALIGNMENT, np.float32), self._session
        buffer = buffer[-(buffer.ctypes.data // buffer.itemsize) % ALIGNMENT :]
        binding = session.io_binding()
        for infos, bind in ((session.get_inputs(), binding.bind_input), (session.get_outputs(), binding.bind_output)):
            for name in (info.name for info in infos):
                bind(name, "cpu", 0, np.float32, self._shapes[name], buffer[self._spans[name].start :].ctypes.data)
        return buffer.data, buffer, buffer[None, : self._input_size], partial(session.run_with_iobinding, binding)


def _simplify_nodes(graph: Graph, input_names: set[str]) -> tuple[list[Node], Views]:
    """Return the nodes of `graph` for a single frame, and its views: the values that only rearrange other values."""
    nodes, views, final_states = [], dict(graph._frame_views), {}
    for node in graph._nodes:
        name = node.outputs[0]
        if node.operator in RECURRENT_OPERATORS and any(node.outputs[1:2]):
            final_states[name] = node.outputs[1]
        if node.operator == "Squeeze" and node.inputs[0] in final_states:  # the only frame is the final state
            views[name] = [final_states[node.inputs[0]]], slice(None)
            node = Node("Identity", views[name][0], [name])
        elif name in views and views[name][1] == slice(None):
            node = Node("Concat", views[name][0], [name], [encode_attribute("axis", 2)])
        if name not in input_names:
            nodes.append(node)
    return nodes, views


def _partition_nodes(
    graph: Graph, nodes: list[Node], views: Views, result_names: set[str]
) -> tuple[list[Node], list[Node], set[str]]:
    """Return the nodes that `result_names` need in the session, those after it, and the inputs of the latter."""
    embedded_constants = graph._tensors.keys() - graph._constants.keys()
    for node in nodes:
        if all(name in embedded_constants or name in graph._constants for name in node.inputs):
            embedded_constants.update(node.outputs)
    session_nodes, scalar_nodes = [], []
    session_inputs: set[str] = set()
    scalar_inputs = set(result_names)
    for node in reversed(nodes):
        if session_inputs.isdisjoint(node.outputs) and scalar_inputs.isdisjoint(node.outputs):
            continue
        view = views.get(node.outputs[0])
        is_translatable = view or (embedded_constants.isdisjoint(node.inputs) and can_translate(node, graph._constants))
        if is_translatable and session_inputs.isdisjoint(node.outputs):
            scalar_nodes.append(node)
            scalar_inputs.difference_update(node.outputs)
            scalar_inputs.update(view[0] if view else node.inputs)
        else:
            session_nodes.append(node)
            session_inputs.update(node.inputs)
    return session_nodes[::-1], scalar_nodes[::-1], scalar_inputs
