"""Emits the network's layers as ONNX nodes. The graph stores the weights under their torch names."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sagittal import Array

from .architecture import HIDDEN_OUTPUT_NAMES, STATE_NAMES, Architecture

OPSET, IR_VERSION = 17, 8
SILENCE_LOGIT_PENALTY = 1.0  # silence is one class, whereas the probability of speech is split over many
ONNX_GATE_ORDER = (0, 3, 1, 2)  # torch keeps input, forget, cell, output; ONNX input, output, forget, cell


class OnnxLayers:
    """Implements `Layers` on the names of ONNX values of shape (frames, batch, ...).

    The inputs are `windows` (frames, batch, window × features), the forward states and, if bidirectional, `kept`. Only
    the first `kept` frames advance the states and are output; the rest are the backward direction's lookahead.
    onnxruntime constant-folds the weight transformations when it loads the graph. `define_causal_network` relies on
    the last nodes of each output.
    """

    def __init__(self, architecture: Architecture, weights: Mapping[str, Array]) -> None:
        self.architecture = architecture
        self.nodes: list[onnx.NodeProto] = []
        self.tensors = [numpy_helper.from_array(value, name) for name, value in weights.items()]

    def build_model(self) -> onnx.ModelProto:
        architecture = self.architecture
        positions, phones, activations = architecture.apply(self, "windows")
        outputs = [self.mark_output("values", positions)]
        outputs += map(self.mark_output, HIDDEN_OUTPUT_NAMES, reversed(activations))
        outputs += [f"next_{name}" for name in STATE_NAMES]
        if phones:
            outputs.append(self.mark_output("phone", self.add_node("ArgMax", phones, axis=3, keepdims=0)))
        inputs = [_declare_float_input("windows", ["frames", "batch", architecture.window * architecture.features])]
        inputs += [_declare_float_input(name, [1, "batch", architecture.units]) for name in STATE_NAMES]
        if architecture.bidirectional:
            inputs.append(helper.make_tensor_value_info("kept", TensorProto.INT64, [1]))
        graph = helper.make_graph(
            self.nodes, "sagittal", inputs, list(map(helper.make_empty_tensor_value_info, outputs)), self.tensors
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)

    def input_layer(self, name: str, features: str) -> str:
        """The centring and mixing are folded into the weights."""
        architecture, (weight, bias) = self.architecture, self.load_weight_and_bias(name)
        by_frame = self.add_node("Reshape", weight, self.add_integers([architecture.window, architecture.features, -1]))
        mixed = self.add_node("MatMul", "input_mix", by_frame)
        mixed = self.add_node("Reshape", mixed, self.add_integers([-1, architecture.width]))
        centres = self.add_node("Tile", "input_centre", self.add_integers([architecture.window]))
        return self.add_affine(features, mixed, self.add_node("Sub", bias, self.add_node("MatMul", centres, mixed)))

    def linear(self, name: str, hidden: str) -> str:
        return self.add_affine(hidden, *self.load_weight_and_bias(name))

    def relu(self, hidden: str) -> str:
        return self.add_node("Relu", hidden)

    def dropout(self, hidden: str) -> str:
        return hidden

    def forward_lstm(self, name: str, hidden: str, index: int) -> str:
        initial_states = STATE_NAMES[2 * index : 2 * index + 2]
        final_states = [f"next_{state}" for state in initial_states]
        if not self.architecture.bidirectional:
            return self.add_lstm(name, hidden, initial_states, final_states)
        emitted = self.add_lstm(name, self.slice_frames(hidden, 0, "kept"), initial_states, final_states)
        # The extra frame keeps this LSTM's input non-empty, and is sliced off afterwards.
        lookahead = self.slice_frames(hidden, "kept", np.iinfo(np.int64).max)
        lookahead = self.add_node("Concat", lookahead, self.slice_frames(hidden, 0, 1), axis=0)
        lookahead = self.add_lstm(name, lookahead, final_states, [])
        return self.add_node("Concat", emitted, self.slice_frames(lookahead, 0, -1), axis=0)

    def backward_lstm(self, name: str, hidden: str) -> str:
        return self.add_lstm(name, hidden, [], [], "reverse")

    def concatenate(self, first: str, second: str) -> str:
        return self.add_node("Concat", first, second, axis=2)

    def position_output(self, name: str, hidden: str) -> str:
        """The scaling to mm is folded into the weights."""
        (weight, bias), delays = self.load_weight_and_bias(name), self.add_integers([self.architecture.delays])
        scale, centre = self.add_node("Tile", "output_scale", delays), self.add_node("Tile", "output_centre", delays)
        bias = self.add_node("Add", self.add_node("Mul", bias, scale), centre)
        return self.split_delays(self.add_affine(hidden, self.add_node("Mul", weight, scale), bias))

    def phone_output(self, name: str, hidden: str) -> str:
        penalty = np.zeros((self.architecture.delays, len(self.architecture.phones)), np.float32)
        penalty[:, 0] = SILENCE_LOGIT_PENALTY
        weight, bias = self.load_weight_and_bias(name)
        bias = self.add_node("Sub", bias, self.add_constant(penalty.ravel()))
        return self.split_delays(self.add_affine(hidden, weight, bias))

    def mark_output(self, name: str, value: str) -> str:
        """Expose `value` as the graph output `name`, without the lookahead frames."""
        if self.architecture.bidirectional:
            value = self.slice_frames(value, 0, "kept")
        for node in self.nodes:
            for names in (node.input, node.output):
                names[:] = [name if old == value else old for old in names]
        return name

    def add_affine(self, hidden: str, weight: str, bias: str) -> str:
        return self.add_node("Add", self.add_node("MatMul", hidden, weight), bias)

    def add_lstm(
        self, name: str, hidden: str, initial_states: list[str], final_states: list[str], direction: str = "forward"
    ) -> str:
        units = self.architecture.units
        order = self.add_integers((np.array(ONNX_GATE_ORDER)[:, None] * units + np.arange(units)).ravel())
        weights = (self.load_weight(f"{name}.{part}_l0") for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
        reordered = (self.add_node("Gather", weight, order) for weight in weights)
        gates = [self.add_node("Unsqueeze", weight, self.add_integers([0])) for weight in reordered]
        inputs = [hidden, *gates[:2], self.add_node("Concat", *gates[2:], axis=1), "", *initial_states]
        output = f"n{len(self.nodes)}"
        node = helper.make_node("LSTM", inputs, [output, *final_states], hidden_size=units, direction=direction)
        self.nodes.append(node)
        return self.add_node("Squeeze", output, self.add_integers([1]))

    def split_delays(self, value: str) -> str:
        return self.add_node("Reshape", value, self.add_integers([0, 0, self.architecture.delays, -1]))

    def slice_frames(self, value: str, start: int | str, stop: int | str) -> str:
        ends = [end if isinstance(end, str) else self.add_integers([end]) for end in (start, stop)]
        return self.add_node("Slice", value, *ends, self.add_integers([0]))

    def load_weight_and_bias(self, name: str) -> tuple[str, str]:
        """Return a linear layer's weight, as (inputs, outputs), and its bias."""
        return self.add_node("Transpose", self.load_weight(f"{name}.weight")), self.load_weight(f"{name}.bias")

    def load_weight(self, name: str) -> str:
        return self.add_node("Cast", name, to=TensorProto.FLOAT)

    def add_integers(self, values: Array | list[int]) -> str:
        return self.add_constant(np.asarray(values, np.int64))

    def add_constant(self, values: Array) -> str:
        self.tensors.append(numpy_helper.from_array(values, f"k{len(self.tensors)}"))
        return self.tensors[-1].name

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output


def _declare_float_input(name: str, shape: list[int | str]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
