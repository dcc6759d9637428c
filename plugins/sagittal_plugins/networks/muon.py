"""Muon (Jordan and others, 2024): momentum, with each matrix's update made nearly orthogonal.

Torch's own always multiplies in bfloat16, which is many times slower on a processor without instructions for it.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.775, 2.0315), 5
ADAM_RMS = 0.2  # the typical RMS of AdamW's updates, so that both optimizers can share a learning rate


class Muon(torch.optim.Optimizer):
    """Matrix products use the precision of the `torch.autocast` that encloses `step`."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float, momentum: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})
        self.momentum = momentum

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum_buffer", torch.zeros_like(matrix))
            momentum.lerp_(matrix.grad, 1 - self.momentum)
            update = _orthogonalize(matrix.grad.lerp(momentum, self.momentum))
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.add_(update, alpha=-group["lr"] * ADAM_RMS * max(matrix.shape) ** 0.5)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Move the singular values of `matrix` close to 1 by X <- a X + (b G + c G²) X, where G = X Xᵀ."""
    tall, (a, b, c) = matrix.shape[0] > matrix.shape[1], NEWTON_SCHULZ
    wide = (matrix.T if tall else matrix) / matrix.norm().clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide.T if tall else wide
