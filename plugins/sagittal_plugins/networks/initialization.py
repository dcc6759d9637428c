"""Initial weights for training, and inference of a network over the training frames."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sagittal import Array, Training

from .architecture import Architecture
from .batches import TrainingFrames
from .network import Network, NetworkOutput, stack_delays

RIDGE_PENALTY = 0.01
MAX_RIDGE_FRAMES = 30_000
INFERENCE_BATCH_SIZE, SEGMENT_FRAMES = 16, 1000


def create_network(architecture: Architecture, training: Training, dropout: float) -> Network:
    network = Network(architecture, dropout)
    features = np.concatenate([example.features[example.speech] for example in training.train])
    network.input_centre[:] = torch.tensor(features.mean(axis=0))
    network.input_mix[:] = torch.tensor(np.diag(1 / (features.std(axis=0) + 1e-6)))
    return _set_output_scale(network, training)


@torch.no_grad()
def adapt_network(
    base: Network, base_channels: Sequence[str], training: Training, frames: TrainingFrames, dropout: float
) -> Network:
    """Copy `base` with the corpus's channels, and fit its position layer by ridge regression on the activations.

    The gradients from a random position layer would damage the pretrained layers in the first steps.
    """
    network = _set_output_scale(Network(replace(base.architecture, channels=len(training.channels)), dropout), training)
    weights = {name: value for name, value in base.state_dict().items() if not name.startswith("output_")}
    same_channel = torch.tensor([[float(name == other) for other in base_channels] for name in training.channels])
    selection = torch.block_diag(*[same_channel] * base.architecture.delays)
    weights |= {name: selection @ weights[name] for name in ("positions.weight", "positions.bias")}
    network.load_state_dict(weights, strict=False)

    hidden, errors = [], []
    for rows, output in iter_outputs(network.eval(), frames, stride=len(frames.tracks) // MAX_RIDGE_FRAMES + 1):
        tracks = stack_delays(torch.from_numpy(frames.tracks[rows]), base.architecture.delays, torch.nan)
        hidden.append(output.hidden.flatten(0, 1))
        errors.append(((tracks - output.positions) / network.output_scale).flatten(0, 1).flatten(1))
    correction = fit_ridge(torch.cat(hidden), torch.cat(errors))
    network.positions.weight.add_(correction[:, :-1])
    network.positions.bias.add_(correction[:, -1])
    return network


@torch.no_grad()
def add_phone_targets(frames: TrainingFrames, base: Network) -> TrainingFrames:
    """Return `frames` with the phone posteriors of `base` at its maximum delay."""
    delay = base.architecture.delays - 1
    logits = (output.phones for _, output in iter_outputs(base, frames))
    phones = [batch[:, delay:, delay].softmax(2).flatten(0, 1).half() for batch in logits if batch is not None]
    return frames._replace(phones=torch.cat(phones)[: len(frames.tracks)].numpy())


def _set_output_scale(network: Network, training: Training) -> Network:
    network.output_centre[:] = torch.tensor(training.anatomy.rest)
    network.output_scale[:] = torch.tensor(training.anatomy.travel).clamp(min=1e-3)
    return network


def iter_outputs(network: Network, frames: TrainingFrames, stride: int = 1) -> Iterator[tuple[Array, NetworkOutput]]:
    """Yield the row indices and output of batches of every `stride`th segment, each extended by the maximum delay."""
    architecture, count = network.architecture, len(frames.tracks)
    past, length = architecture.past, SEGMENT_FRAMES + architecture.delays - 1
    starts = np.arange(0, count, SEGMENT_FRAMES * stride)
    for first in range(0, len(starts), INFERENCE_BATCH_SIZE):
        offsets = np.arange(-past, length + architecture.ahead)
        rows = (starts[first : first + INFERENCE_BATCH_SIZE, None] + offsets) % count
        yield rows[:, past : past + length], network(torch.from_numpy(frames.features[rows]))


def fit_ridge(inputs: Tensor, targets: Tensor) -> Tensor:
    """Regress (frames, outputs) `targets` on `inputs`, ignoring NaN. Return (outputs, inputs + 1), bias last."""
    inputs = torch.nn.functional.pad(inputs, (0, 1), value=1)
    gram, rows = inputs.T @ inputs, []
    for target in targets.T:
        missing = inputs[target.isnan()]
        penalty = RIDGE_PENALTY * (len(inputs) - len(missing) + 1) * torch.eye(len(gram))
        rows.append(torch.linalg.solve(gram - missing.T @ missing + penalty, inputs.T @ target.nan_to_num()))
    return torch.stack(rows)
