"""Folds the base network's estimate into an adapted any-voice network, so that only one network runs."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from sagittal import Anatomy, Array

from ..blending import compare_estimates, compute_blend_weights, compute_gaps
from .batches import TrainingFrames
from .initialization import MAX_RIDGE_FRAMES, fit_ridge, iter_outputs
from .network import Network

NEAR_CONTACT_MM = 2.0
OPEN_FRAME_STRIDE = 6  # subsampling the open frames gives the frames near contact more weight
LIP_CLOSURE_WEIGHT, LIP_CLOSURE_RANGE_MM = 0.5, 4.0
LIP_MARGIN_MM = 1.0  # a regression is less decisive than the base, so an equal mean gap closes less often


def compute_lip_closure_loss(positions: Tensor, base_positions: Tensor, anatomy: Anatomy) -> Tensor:
    """Return the weighted RMS difference between the two estimates' lip gaps, where either is near contact.

    Without it, adaptation loses the cues to a closure that survive reverberation, and no output layer can restore them.
    """
    if not ((upper := anatomy.columns("ul")) and (lower := anatomy.columns("ll"))):
        return positions.new_zeros(())
    gap, base_gap = (values[..., upper[1]] - values[..., lower[1]] for values in (positions, base_positions))
    is_near_contact = torch.minimum(gap, base_gap) < anatomy.lips_touch_at() + LIP_CLOSURE_RANGE_MM
    return LIP_CLOSURE_WEIGHT * (((gap - base_gap) * is_near_contact).square().mean() + 1e-12).sqrt()


@torch.no_grad()
def blend_with_base(
    network: Network, base: Network, datasets: Iterable[TrainingFrames], base_shares: Array, anatomy: Anatomy
) -> None:
    """Refit the position layer of `network` to mix in the estimate of `base`, with the per-channel `base_shares`.

    Both must have the channels of `anatomy`. The base's position layer is applied to the adapted activations, and a
    ridge regression on `datasets` corrects for their change.
    """
    batches = [batch for frames in datasets for batch in _iter_paired_outputs(network, base, frames)]
    in_speech, hidden, positions, base_positions = map(torch.cat, zip(*batches))
    base_layer = _get_position_layer(base)
    base_layer += fit_ridge(hidden, base_positions.flatten(1) - _apply_layer(base_layer, hidden))
    comparison = compare_estimates(*(values[in_speech].flatten(1).numpy() for values in (positions, base_positions)))
    delays = network.architecture.delays
    weight, base_weight, offset = torch.from_numpy(compute_blend_weights(comparison, np.tile(base_shares, delays)))
    layer = weight[:, None] * _get_position_layer(network) + base_weight[:, None] * base_layer
    layer[:, -1] += offset
    _restore_closures(layer, hidden, base_positions.numpy(), anatomy)
    layer[:, -1] -= network.output_centre.repeat(delays)
    layer /= network.output_scale.repeat(delays)[:, None]
    network.positions.weight.copy_(layer[:, :-1])
    network.positions.bias.copy_(layer[:, -1])


def _iter_paired_outputs(network: Network, base: Network, frames: TrainingFrames) -> Iterator[list[Tensor]]:
    """Yield a speech mask, the activations and positions of `network`, and the positions of `base`, row by frame."""
    stride = len(frames.tracks) // MAX_RIDGE_FRAMES + 1
    base_outputs = iter_outputs(base, frames, stride)
    for (rows, output), (_, base_output) in zip(iter_outputs(network, frames, stride), base_outputs):
        in_speech = torch.from_numpy(np.isfinite(frames.tracks[rows]).any(axis=2))
        yield [part.flatten(0, 1) for part in (in_speech, output.hidden, output.positions, base_output.positions)]


def _restore_closures(layer: Tensor, hidden: Tensor, base_positions: Array, anatomy: Anatomy) -> None:
    """Correct `layer` in place so that each constriction's gap matches the base's near contact.

    A regression on measured tracks undershoots closures, since sensors do not reach one fixed position at contact.
    """
    positions = _apply_layer(layer, hidden).numpy().reshape(base_positions.shape)
    base_gaps = compute_gaps(base_positions, anatomy)
    open_targets = np.where(np.arange(len(hidden)) % OPEN_FRAME_STRIDE, np.nan, 0)[:, None]
    for column, gap in compute_gaps(positions, anatomy).items():
        near_contact = np.minimum(gap, base_gaps[column]) < NEAR_CONTACT_MM
        margin = LIP_MARGIN_MM if anatomy.channels[column] == "ll_y" else 0
        targets = np.where(near_contact, gap - base_gaps[column] + margin, open_targets)
        layer[column :: len(anatomy.channels)] += fit_ridge(hidden, torch.from_numpy(targets).float())


def _apply_layer(layer: Tensor, hidden: Tensor) -> Tensor:
    return torch.nn.functional.linear(hidden, layer[:, :-1], layer[:, -1])


def _get_position_layer(network: Network) -> Tensor:
    """Return the position layer in mm as (delays × channels, units + 1), with the bias last."""
    delays = network.architecture.delays
    layer = torch.column_stack([network.positions.weight, network.positions.bias])
    layer = layer * network.output_scale.repeat(delays)[:, None]
    layer[:, -1] += network.output_centre.repeat(delays)
    return layer
