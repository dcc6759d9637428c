"""The losses on positions, phones and contact. They have fixed shapes, so a GPU never waits for the host."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, binary_cross_entropy_with_logits, cross_entropy, max_pool1d

from sagittal import PALATE, TONGUE

from .head import CHANNELS, CLOSED_LIPS_MM, LIP_AT_TEETH
from .phones import ARPABET, CLOSURES, VOWELS

POSITION_WEIGHT, SILENCE_WEIGHT = 2.5, 0.3
OFFSET_DISCOUNT, RUNNING_SPEECH_PHONES = 0.9, 8
"""The share of a sequence's mean error that is not penalized, and the phone count from which all of that applies.

Over many phones the mean error describes the voice. In a held vowel it is the error of the vowel itself."""
VELOCITY_WEIGHT, ACCELERATION_WEIGHT = 4.0, 3.5
PHONE_WEIGHT, SPEECH_WEIGHT, FLICKER_WEIGHT = 0.2, 0.35, 0.15
STEADY_WEIGHT, BOUNDARY_FRAMES = 5.0, 14
"""Scales the speech loss further than that from a start or end of speech. Near one the label is uncertain, whereas an
error in music, in a breath or in a held note is certain and visible."""
# A missed closure is more visible than the opposite error.
CLASS_WEIGHTS = dict.fromkeys(CLOSURES["lips"] + CLOSURES["dorsum"], 1.5)

LIPS, TIP, BODY, DORSUM, TEETH = range(5)
CONTACTS = [  # phones, the gap that they narrow, the gap in mm to reach, and the weight
    (CLOSURES["lips"], LIPS, -0.5, 4.5),
    (CLOSURES["tip"], TIP, -0.5, 1.2),
    (CLOSURES["dorsum"], DORSUM, -0.5, 1.6),
    (("F", "V"), TEETH, 0.0, 0.6),
]
CLEARANCES = [  # phones, gaps, and the minimum in mm at the phone's middle; a later row overrides an earlier one
    (tuple(phone for phone in ARPABET[1:] if phone not in CLOSURES["lips"]), [LIPS], 2.5),
    (VOWELS, [TIP, BODY, DORSUM], 2.5),
    (("F", "V", "W"), [LIPS], 1.8),
]
CLEARANCE_WEIGHT = 0.35
HELD_CLOSURE_WEIGHT = 0.35
"""For each frame in the middle of an m, which is audible throughout and can last for seconds."""
SATURATION_MM = 3.0
"""Beyond this a missed contact has a falling gradient, so that a doubtful one does not distort the track."""
AFTER_PAUSE_WEIGHT = 2.0
"""A closure after a pause is the hardest to hear in time, and the most visible when it is missed."""


class ArticulationLoss(nn.Module):
    def __init__(self, channel_scale: Tensor) -> None:
        super().__init__()
        contacts = np.zeros((len(ARPABET), 3))
        for phones, *row in CONTACTS:
            contacts[np.isin(ARPABET, phones)] = row
        clearances = np.full((len(ARPABET), TEETH + 1), -np.inf)
        for phones, gap_indices, minimum in CLEARANCES:
            clearances[np.ix_(np.flatnonzero(np.isin(ARPABET, phones)), np.array(gap_indices))] = minimum
        palate_x, palate_y = np.transpose(PALATE)
        slope_changes = np.diff(np.diff(palate_y) / np.diff(palate_x), prepend=0, append=0)
        self.channel_scale = channel_scale
        self.contacts, self.clearances = map(channel_scale.new_tensor, (contacts, clearances))
        self.palate_x, self.slope_changes = map(channel_scale.new_tensor, (palate_x, slope_changes))
        self.class_weights = channel_scale.new_tensor([CLASS_WEIGHTS.get(phone, 1.0) for phone in ARPABET[1:]])

    def forward(self, positions: Tensor, logits: Tensor, tracks: Tensor, phones: Tensor) -> Tensor:
        """Compare `positions` and `logits` with `tracks` and `phones`, all of shape (batch, frames, ...)."""
        error = (positions - tracks) / self.channel_scale
        # A change of opinion within a phone would flicker in `phone` and in the visemes.
        flicker = logits.softmax(dim=2).diff(dim=1).abs().sum(dim=2) * (phones.diff(dim=1) == 0)
        return (
            POSITION_WEIGHT * compute_position_loss(error, phones)
            + VELOCITY_WEIGHT * error.diff(dim=1).square().mean()
            + ACCELERATION_WEIGHT * error.diff(n=2, dim=1).square().mean()
            + self.compute_phone_loss(logits, phones)
            + FLICKER_WEIGHT * flicker.mean()
            + self.compute_contact_loss(positions, phones)
        )

    def compute_phone_loss(self, logits: Tensor, phones: Tensor) -> Tensor:
        """Score (batch, frames, phones) `logits` on whether there is speech, and within speech on which phone it is.

        A model outputs the highest logit, so silence is compared with that. Under one softmax, silence would win
        whenever the probability of speech is split among several phones, as it is at the burst of a stop.
        """
        is_speech, phone_logits = (phones > 0).float(), logits[..., 1:]
        changes = is_speech.diff(prepend=is_speech[:, :1]).abs()
        is_steady = max_pool1d(changes, 2 * BOUNDARY_FRAMES + 1, 1, BOUNDARY_FRAMES) == 0
        speech_loss = binary_cross_entropy_with_logits(
            phone_logits.amax(dim=2) - logits[..., 0], is_speech, torch.where(is_steady, STEADY_WEIGHT, 1)
        )
        phone_losses = cross_entropy(
            phone_logits.flatten(0, 1), phones.flatten() - 1, self.class_weights, ignore_index=-1, reduction="none"
        )
        return SPEECH_WEIGHT * speech_loss + PHONE_WEIGHT * phone_losses.mean()

    def compute_contact_loss(self, positions: Tensor, phones: Tensor) -> Tensor:
        """Penalize each closure that is never reached, and each wrong contact in the middle of a phone.

        A closure must hold for about three frames, at any time in its phone: a stop after a pause is inaudible before
        its burst. Phones that the edges of the batch cut are ignored.
        """
        gaps = self._compute_gaps(positions)
        sustained_gaps = avg_pool1d(gaps.transpose(1, 2), 3, 1, 1, count_include_pad=False).transpose(1, 2)
        frame_count = phones.shape[1]
        run_indices = (phones.diff(prepend=phones[:, :1] - 1) != 0).flatten().cumsum(0) - 1
        phones = phones.flatten()
        indices = torch.arange(len(phones), device=phones.device)

        def reduce_runs(values: Tensor, reduction: str) -> Tensor:
            reduced = torch.zeros_like(values).scatter_reduce(0, run_indices, values, reduction, include_self=False)
            return reduced.gather(0, run_indices)

        starts, stops = reduce_runs(indices, "amin"), reduce_runs(indices, "amax") + 1
        is_complete = (starts % frame_count > 0) & (stops % frame_count > 0)
        gap_indices, targets, weights = self.contacts[phones].T
        narrowest = reduce_runs(sustained_gaps.flatten(0, 1).gather(1, gap_indices.long()[:, None])[:, 0], "amin")
        weights = weights * torch.where(phones[starts - 1] == 0, AFTER_PAUSE_WEIGHT, 1) / (stops - starts)
        is_middle = ((indices - starts + 0.5) / (stops - starts) - 0.5).abs() < 0.2
        intrusion = _saturate(self.clearances[phones] - gaps.flatten(0, 1)).sum(dim=1)
        losses = weights * _saturate(narrowest - targets) + CLEARANCE_WEIGHT * is_middle * intrusion
        held = is_middle * (phones == ARPABET.index("M")) * _saturate(gaps[..., LIPS].flatten() - targets)
        return (losses * is_complete + HELD_CLOSURE_WEIGHT * held).mean()

    def _compute_gaps(self, positions: Tensor) -> Tensor:
        """(..., channels) -> (..., 5): the gaps between the lips, above each tongue sensor, and from lip to teeth."""
        channels = dict(zip(CHANNELS, positions.unbind(-1)))
        x, y = (torch.stack([channels[f"{sensor}_{axis}"] for sensor in TONGUE], dim=-1) for axis in "xy")
        palate = PALATE[0][1] + ((x.detach()[..., None] - self.palate_x).relu() * self.slope_changes).sum(dim=-1)
        lips = channels["ul_y"] - channels["ll_y"] - CLOSED_LIPS_MM
        teeth = (channels["ll_x"] - LIP_AT_TEETH[0]).relu() + (LIP_AT_TEETH[1] - channels["ll_y"]).relu()
        return torch.cat([lips[..., None], palate - y, teeth[..., None]], dim=-1)


def compute_position_loss(error: Tensor, phones: Tensor) -> Tensor:
    """Return the mean square of (batch, frames, channels) `error`, less the discount on each sequence's offset."""
    is_speech = (phones > 0)[..., None]
    offset = (error * is_speech).sum(dim=1, keepdim=True) / is_speech.sum(dim=1, keepdim=True).clamp(min=1)
    change_count = (phones.diff(dim=1) != 0).sum(dim=1)[:, None, None]
    discount = OFFSET_DISCOUNT * (change_count / (RUNNING_SPEECH_PHONES - 1)).clamp(max=1)
    return torch.where(is_speech, error.square() - discount * offset.square(), SILENCE_WEIGHT * error.square()).mean()


def _saturate(excess: Tensor) -> Tensor:
    return SATURATION_MM * torch.log1p(excess.relu() / SATURATION_MM)
