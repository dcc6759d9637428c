"""The network's sizes and layer order, shared by the torch module and the ONNX graph."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

RECURRENT_LAYERS = 2
STATE_NAMES = [f"{kind}{layer}" for layer in range(RECURRENT_LAYERS) for kind in "hc"]
HIDDEN_OUTPUT_NAMES = ("hidden", "first_hidden")
"""The graph outputs for the last and first recurrent layers' activations. Older graphs have only the last."""

Value = TypeVar("Value")


class Layers(Protocol[Value]):
    """The layer operations: torch evaluates them on tensors, and the exporter emits them as ONNX nodes.

    `name` is the prefix of the layer's stored weights.
    """

    def input_layer(self, name: str, features: Value) -> Value:
        """Apply a linear layer to a window of centred and decorrelated frames."""

    def linear(self, name: str, hidden: Value) -> Value: ...

    def relu(self, hidden: Value) -> Value: ...

    def dropout(self, hidden: Value) -> Value: ...

    def forward_lstm(self, name: str, hidden: Value, index: int) -> Value:
        """Run an LSTM forward in time, from the previous state of recurrent layer `index`."""

    def backward_lstm(self, name: str, hidden: Value) -> Value: ...

    def concatenate(self, first: Value, second: Value) -> Value: ...

    def position_output(self, name: str, hidden: Value) -> Value:
        """Apply the linear layer that outputs each delay's positions in mm."""

    def phone_output(self, name: str, hidden: Value) -> Value:
        """Apply the linear layer that outputs each delay's phone logits."""


@dataclass(frozen=True)
class Architecture:
    """The sizes of a network. The field names are the keys of the stored part `layout`."""

    features: int
    channels: int
    """With `features`, the numbers of inputs and outputs per frame."""
    past: int
    ahead: int
    """With `past`, the frames of context around each input frame."""
    dense: int
    """ReLU layers before the two recurrent layers."""
    width: int
    """Units a layer. A bidirectional layer gives half to each direction."""
    bidirectional: bool
    delays: int = 1
    """Each step estimates its own frame and the `delays - 1` before it, so one network serves several lookaheads."""
    phones: tuple[str, ...] = ()
    """The classes of the phone output, silence first; empty if there is none."""

    @property
    def window(self) -> int:
        return self.past + 1 + self.ahead

    @property
    def units(self) -> int:
        return self.width // 2 if self.bidirectional else self.width

    def apply(self, layers: Layers[Value], features: Value) -> tuple[Value, Value | None, list[Value]]:
        """Run `layers` on `features`, and return the positions, phone logits and recurrent activations."""
        hidden, activations = features, []
        for index in range(self.dense):
            linear = layers.linear if index else layers.input_layer
            hidden = layers.dropout(layers.relu(linear(f"dense.{index}", hidden)))
        for index in range(RECURRENT_LAYERS):
            output = layers.forward_lstm(f"onward.{index}", hidden, index)
            if self.bidirectional:
                output = layers.concatenate(output, layers.backward_lstm(f"backward.{index}", hidden))
            activations.append(hidden := layers.dropout(output))
        phones = layers.phone_output("phones", hidden) if self.phones else None
        return layers.position_output("positions", hidden), phones, activations
