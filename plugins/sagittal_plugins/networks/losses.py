"""Fang's five losses."""

import torch
from torch import Tensor


def compute_critical_loss(
    estimate: Tensor, target: Tensor, critical: Tensor, kind: str, counts_dropped: bool = True
) -> Tensor:
    """Return the mean of the per-channel RMSEs over the samples that the loss `kind` keeps.

    Args:
        estimate: (samples, channels), or (groups, samples, channels) for a separate threshold in each group.
        target: The measured positions, of the same shape. Missing (NaN) samples never count.
        critical: The mask of the critical samples, of the same shape.
        kind: `all` keeps every sample and `critical` only the critical ones. `min`, `mean` and `max` drop a
            non-critical sample whose squared error is below that statistic of the channel's critical samples, or of
            all its samples if none is critical.
        counts_dropped: Whether dropped samples count in the denominator.
    """
    is_counted = is_measured = target.isfinite()
    squared = torch.where(is_measured, estimate - target.nan_to_num(), 0).square()
    if kind != "all":
        errors, critical = squared.detach(), critical & is_measured
        basis = torch.where(critical.any(dim=-2, keepdim=True), critical, is_measured)
        threshold = {
            "critical": torch.full_like(errors[..., 0, :], torch.inf),
            "min": errors.masked_fill(~basis, torch.inf).amin(dim=-2),
            "mean": (errors * basis).sum(dim=-2) / basis.sum(dim=-2).clamp(min=1),
            "max": (errors * basis).amax(dim=-2),
        }[kind]
        is_kept = critical | (errors >= threshold.unsqueeze(-2))
        squared, is_counted = squared * is_kept, is_measured if counts_dropped else is_measured & is_kept
    counts = is_counted.flatten(0, -2).sum(dim=0).clamp(min=1)
    return (squared.flatten(0, -2).sum(dim=0) / counts + 1e-12).sqrt().mean()
