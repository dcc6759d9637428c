"""The network as a torch module, for training."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from .architecture import RECURRENT_LAYERS, Architecture

LstmState = list[tuple[Tensor, Tensor]]


class NetworkOutput(NamedTuple):
    positions: Tensor
    """(batch, frames, delays, channels) in mm"""
    phones: Tensor | None
    """(batch, frames, delays, phones), as logits"""
    state: LstmState
    hidden: Tensor
    """(batch, frames, width): the last recurrent layer's activations"""


class ByteDropout(nn.Dropout):
    """Dropout from one random byte per unit. On a CPU, torch's dropout takes a fifth of a training step."""

    def forward(self, input: Tensor) -> Tensor:
        threshold = min(round(256 * self.p), 255)
        if not self.training or not threshold:
            return input
        words = torch.empty(input.numel() // 8 + 1, dtype=torch.int64, device=input.device).random_(-(2**63), None)
        mask = words.view(torch.uint8)[: input.numel()].view(input.shape) >= threshold
        return input * (mask.to(input.dtype) * (256 / (256 - threshold)))


class Network(nn.Module):
    """A randomly initialized network of `architecture`, with the `dropout` probability after each hidden layer.

    The names of its parameters and buffers are keys in stored models.
    """

    input_centre: Tensor
    input_mix: Tensor
    output_centre: Tensor
    output_scale: Tensor

    def __init__(self, architecture: Architecture, dropout: float = 0.0) -> None:
        super().__init__()
        self.architecture = architecture
        self.register_buffer("input_centre", torch.zeros(architecture.features))
        self.register_buffer("input_mix", torch.eye(architecture.features))
        self.register_buffer("output_centre", torch.zeros(architecture.channels))
        self.register_buffer("output_scale", torch.ones(architecture.channels))
        inputs = [architecture.window * architecture.features] + [architecture.width] * (architecture.dense - 1)
        self.dense = nn.ModuleList(nn.Linear(size, architecture.width) for size in inputs)
        self.onward, self.backward = (
            nn.ModuleList(nn.LSTM(architecture.width, architecture.units, batch_first=True) for _ in range(layers))
            for layers in (RECURRENT_LAYERS, RECURRENT_LAYERS if architecture.bidirectional else 0)
        )
        self.positions = nn.Linear(architecture.width, architecture.delays * architecture.channels)
        self.phones = (
            nn.Linear(architecture.width, architecture.delays * len(architecture.phones))
            if architecture.phones
            else None
        )
        self.dropout = ByteDropout(dropout)

    def forward(self, features: Tensor, state: LstmState | None = None, block: int | None = None) -> NetworkOutput:
        """Run on `features`, (batch, past + frames + ahead, features), from the recurrent `state` or from zeros.

        With `block`, a divisor of the frame count, the backward direction is reset every `block` frames, as it is live.
        """
        layers = _TorchLayers(self, state, block)
        positions, phones, activations = self.architecture.apply(layers, features)
        return NetworkOutput(positions, phones, layers.final_state, activations[-1])


class _TorchLayers:
    """`Layers` on tensors of (batch, frames, ...), for one pass through a network."""

    def __init__(self, network: Network, state: LstmState | None, block: int | None) -> None:
        self.network, self.state, self.block = network, state, block
        self.final_state: LstmState = []

    def input_layer(self, name: str, features: Tensor) -> Tensor:
        network = self.network
        windows = ((features - network.input_centre) @ network.input_mix).unfold(1, network.architecture.window, 1)
        return self.linear(name, windows.transpose(2, 3).flatten(2))

    def linear(self, name: str, hidden: Tensor) -> Tensor:
        return self.network.get_submodule(name)(hidden)

    def relu(self, hidden: Tensor) -> Tensor:
        return hidden.relu()

    def dropout(self, hidden: Tensor) -> Tensor:
        return self.network.dropout(hidden)

    def forward_lstm(self, name: str, hidden: Tensor, index: int) -> Tensor:
        output, final = self.network.get_submodule(name)(hidden, self.state[index] if self.state else None)
        self.final_state.append(final)
        return output

    def backward_lstm(self, name: str, hidden: Tensor) -> Tensor:
        batch, frames, width = hidden.shape
        reversed_blocks = hidden.reshape(-1, self.block or frames, width).flip(1)
        return self.network.get_submodule(name)(reversed_blocks)[0].flip(1).reshape(batch, frames, -1)

    def concatenate(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([first, second], dim=2)

    def position_output(self, name: str, hidden: Tensor) -> Tensor:
        return self._project_delays(name, hidden) * self.network.output_scale + self.network.output_centre

    def phone_output(self, name: str, hidden: Tensor) -> Tensor:
        return self._project_delays(name, hidden)

    def _project_delays(self, name: str, hidden: Tensor) -> Tensor:
        return self.linear(name, hidden).float().unflatten(2, (self.network.architecture.delays, -1))


def stack_delays(targets: Tensor, delays: int, missing: float) -> Tensor:
    """Map (batch, frames, ...) to (batch, frames, delays, ...), where [:, t, d] is `targets[:, t - d]` or `missing`."""
    padding = torch.full_like(targets[:, :1], missing).expand(-1, delays - 1, *targets.shape[2:])
    return torch.cat([padding, targets], dim=1).unfold(1, delays, 1).flip(-1).movedim(-1, 2)
