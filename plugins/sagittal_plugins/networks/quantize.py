"""Quantizes a causal network's LSTM layers to int8 with constant scales.

onnxruntime's int8 LSTM scales each call's activations by their range, which would make a frame depend on the block size
and on the other streams in a batch. Two extra units, fixed at -1 and +1 and with no outgoing weights, pin that range.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sagittal import Array, Parts, open_session, windows

from .architecture import Architecture
from .graph import ONNX_GATE_ORDER, OnnxLayers
from .runtime import PINNED_UNITS

PINNED_COUNT = len(PINNED_UNITS)
SATURATING_BIAS = 30
HEADROOM = 1.25  # relative to the maximum activation during calibration
MAX_CALIBRATION_FRAMES = 20_000
INT8_MAX = 127
DOMAIN = "com.microsoft"


def quantize_parts(parts: Parts, features: Sequence[Array]) -> Parts:
    """Return `parts` with an int8 graph, which also keeps the float weights for further training.

    Args:
        parts: The result of `to_parts`. A bidirectional network, or one with a single dense layer, is not changed.
        features: Arrays of (frames, features) that calibrate the range of the first LSTM's inputs.
    """
    architecture = Architecture(**parts["layout"])
    if architecture.bidirectional or architecture.dense < 2:
        return parts
    stored = onnx.load_from_string(parts["network"]).graph.initializer
    tensors = [tensor for tensor in stored if "." in tensor.name or tensor.name.startswith(("in", "out"))]
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}
    ceilings = _CalibrationLayers(architecture, weights).measure_ceilings(features)
    return parts | {"network": _QuantizedLayers(architecture, weights, ceilings).build_model().SerializeToString()}


class _CalibrationLayers(OnnxLayers):
    """The graph with the first LSTM's input as an additional output."""

    def forward_lstm(self, name: str, hidden: str, index: int) -> str:
        if index == 0:
            self.lstm_input = hidden
        return super().forward_lstm(name, hidden, index)

    def measure_ceilings(self, features: Sequence[Array]) -> Array:
        architecture, model = self.architecture, self.build_model()
        model.graph.output.append(helper.make_empty_tensor_value_info(self.lstm_input))
        session = open_session(model.SerializeToString())
        stride = sum(map(len, features)) // MAX_CALIBRATION_FRAMES + 1
        context = architecture.past, architecture.ahead
        rows = np.concatenate([windows(sequence, *context)[::stride] for sequence in features])
        feed = {state.name: np.zeros((1, 1, architecture.units), np.float32) for state in session.get_inputs()}
        feed["windows"] = rows.reshape(len(rows), 1, -1).astype(np.float32)
        maxima = session.run([self.lstm_input], feed)[0].max(axis=(0, 1))
        # A unit with low activation here may be higher for another voice or room.
        return np.asarray(HEADROOM * np.maximum(maxima, max(np.median(maxima), 1e-3)))


class _QuantizedLayers(OnnxLayers):
    """The last dense layer is scaled to 0..1 by the `ceilings`, and gets pinned units too."""

    def __init__(self, architecture: Architecture, weights: Mapping[str, Array], ceilings: Array) -> None:
        super().__init__(architecture, weights)
        self.scaled_weights = scaled = {name: value.astype(np.float32) for name, value in weights.items()}
        self.last_dense = dense = f"dense.{architecture.dense - 1}"
        scaled[f"{dense}.weight"] = np.pad(scaled[f"{dense}.weight"] / ceilings[:, None], ((0, PINNED_COUNT), (0, 0)))
        scaled[f"{dense}.bias"] = np.pad(scaled[f"{dense}.bias"] / ceilings, (0, PINNED_COUNT), constant_values=1)
        scaled["onward.0.weight_ih_l0"] *= ceilings
        self.activation = "Relu"

    def build_model(self) -> onnx.ModelProto:
        model = super().build_model()
        model.opset_import.append(helper.make_opsetid(DOMAIN, 1))
        for state in model.graph.input[1:]:
            state.type.tensor_type.shape.dim[2].dim_value += PINNED_COUNT
        return model

    def linear(self, name: str, hidden: str) -> str:
        if name != self.last_dense:
            return super().linear(name, hidden)
        self.activation = "Clip"
        weight, bias = self.scaled_weights[f"{name}.weight"].T, self.scaled_weights[f"{name}.bias"]
        return self.add_affine(hidden, self.add_constant(weight), self.add_constant(bias))

    def relu(self, hidden: str) -> str:
        limits = (0, 1) if self.activation == "Clip" else ()
        return self.add_node(self.activation, hidden, *(self.add_constant(np.array(limit, "f4")) for limit in limits))

    def load_weight_and_bias(self, name: str) -> tuple[str, str]:
        weight, bias = super().load_weight_and_bias(name)
        if name.startswith("dense"):
            return weight, bias
        return self.add_node("Pad", weight, self.add_integers([0, 0, PINNED_COUNT, 0])), bias

    def add_lstm(
        self, name: str, hidden: str, initial_states: list[str], final_states: list[str], direction: str = "forward"
    ) -> str:
        units = self.architecture.units
        from_input, from_state, *biases = (
            self.scaled_weights[f"{name}.{part}_l0"].reshape(4, units, -1)[list(ONNX_GATE_ORDER)]
            for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        bias = np.zeros((2, 4, units + PINNED_COUNT), np.float32)
        bias[0, :, :units] = np.sum(biases, axis=0)[:, :, 0]
        bias[0, :3, units:] = SATURATING_BIAS  # the gates stay open
        bias[0, 3, units:] = SATURATING_BIAS * PINNED_UNITS
        (input_weights, *input_scales), (state_weights, *state_scales) = map(
            self.quantize_weights, (from_input, from_state)
        )
        inputs = [hidden, input_weights, state_weights, self.add_constant(bias.reshape(1, -1)), "", *initial_states, ""]
        output = f"n{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(
                "DynamicQuantizeLSTM",
                [*inputs, *input_scales, *state_scales],
                [output, *final_states],
                domain=DOMAIN,
                hidden_size=units + PINNED_COUNT,
            )
        )
        return self.add_node("Squeeze", output, self.add_integers([1]))

    def quantize_weights(self, weights: Array) -> list[str]:
        """Convert (4 gates, units, inputs) `weights` to int8, with each unit's scale and zero point.

        CPUs without VNNI add adjacent products in 16 bits, so the sum of two adjacent weights must also fit int8.
        """
        columns = (
            np.pad(weights, ((0, 0), (0, PINNED_COUNT), (0, PINNED_COUNT)))
            .reshape(-1, weights.shape[2] + PINNED_COUNT)
            .T
        )
        largest = np.maximum(abs(columns).max(axis=0), abs(columns[1:] + columns[:-1]).max(axis=0))
        scales = np.maximum(largest, 1e-9) / INT8_MAX
        arrays = np.rint(columns / scales).astype(np.int8), scales, np.zeros(len(scales), np.int8)
        return [self.add_constant(array[None]) for array in arrays]
