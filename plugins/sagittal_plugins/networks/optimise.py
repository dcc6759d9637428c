"""The training loop: a cosine schedule, averaged weights, early stopping, and checkpoints to resume from."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sagittal import SagittalError, replacing

from .muon import Muon
from .network import Network

EVALUATION_INTERVAL = 50
WARM_UP_SHARE = 0.05


@dataclass(frozen=True)
class Schedule:
    """Hyperparameters of `optimise`: at most `steps` steps, with a peak of `learning_rate`."""

    steps: int
    learning_rate: float
    seed: int = 0
    weight_decay: float = 0.01
    early_stop_steps: int = 0
    """Steps without a better dev error after which training stops; 0 never stops."""
    anchor: float = 0.0
    """The strength of weight decay toward the hidden layers' initial weights, which limits forgetting."""
    use_muon: bool = False
    """Whether the hidden layers' matrices use Muon, which converges in fewer steps than AdamW."""
    momentum: float = 0.95
    """Muon's momentum."""
    final_rate_share: float = 0.02
    """The final learning rate, as a fraction of the peak."""
    averaged_steps: float = 50
    """The time constant, in steps, of the weights' exponential moving average."""
    min_improvement: float = 0.0
    """The fraction by which the dev error must fall to count as better."""


def select_device() -> torch.device:
    """Return the CUDA device if there is one, and otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision(device: torch.device) -> torch.autocast:
    """Return a bfloat16 autocast context, enabled only if `device` is a CPU with bfloat16 instructions."""
    return torch.autocast("cpu", torch.bfloat16, enabled=device.type == "cpu" and torch.cpu._is_avx512_bf16_supported())


def _make_divergence_error(cause: str) -> SagittalError:
    return SagittalError(f"training diverged: {cause}; lower learning_rate, or check the tracks for outliers")


def _get_hidden_weights(network: Network) -> list[Tensor]:
    return [*network.dense.parameters(), *network.onward.parameters(), *network.backward.parameters()]


def _create_optimisers(network: Network, schedule: Schedule) -> dict[str, torch.optim.Optimizer]:
    matrices = [weight for weight in _get_hidden_weights(network) if weight.ndim == 2 and schedule.use_muon]
    others = [weight for weight in network.parameters() if not any(weight is matrix for matrix in matrices)]
    optimisers: dict[str, Any] = {"adamw": torch.optim.AdamW(others, weight_decay=schedule.weight_decay, fused=True)}
    if matrices:
        optimisers["muon"] = Muon(matrices, schedule.weight_decay, schedule.momentum)
    return optimisers


def optimise(
    network: Network,
    compute_loss: Callable[[int], Tensor],
    compute_dev_error: Callable[[Network], float] | None,
    schedule: Schedule,
    checkpoint: Path | None,
    progress: Callable[[Sequence[Any], str], Iterable[Any]],
) -> Network:
    """Train `network`, and return the moving average of its weights at the step with the lowest dev error.

    Args:
        network: The network, which is modified in place.
        compute_loss: Computes a step's loss. It must depend only on the step index, or resuming changes the result.
        compute_dev_error: Evaluates the averaged network. With None, the last average is returned.
        schedule: The hyperparameters.
        checkpoint: A file that is written at each evaluation, and resumed from if it exists.
        progress: Wraps the sequence of steps.
    """
    optimisers = _create_optimisers(network, schedule)
    anchors = [(weight, weight.detach().clone()) for weight in _get_hidden_weights(network) if schedule.anchor]
    average, best = copy.deepcopy(network).eval(), copy.deepcopy(network).eval()
    stateful: dict[str, Any] = {"network": network, "average": average, "best": best} | optimisers
    record = {"step": 0, "best_step": 0, "best_error": math.inf}
    if checkpoint and checkpoint.exists():
        stored = torch.load(checkpoint, map_location="cpu", weights_only=True)
        record = stored["record"]
        for name, component in stateful.items():
            component.load_state_dict(stored[name])
    network.train()
    for step in progress(range(int(record["step"]), schedule.steps), "Training"):
        if schedule.early_stop_steps and step - record["best_step"] > schedule.early_stop_steps:
            break
        torch.manual_seed(schedule.seed * schedule.steps + step)
        elapsed_share = (step + 1) / schedule.steps
        cosine = (1 + math.cos(math.pi * elapsed_share)) / 2
        rate = schedule.learning_rate * min(
            elapsed_share / WARM_UP_SHARE, schedule.final_rate_share + (1 - schedule.final_rate_share) * cosine
        )
        network.zero_grad()
        compute_loss(step).backward()
        if not torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
            raise _make_divergence_error(f"the gradient was not finite at step {step + 1}")
        for optimiser in optimisers.values():
            optimiser.param_groups[0]["lr"] = rate
            with mixed_precision(network.output_centre.device):
                optimiser.step()
        for weight, initial_weight in anchors:
            weight.data.lerp_(initial_weight, min(rate * schedule.anchor, 1))
        for averaged, current in zip(average.parameters(), network.parameters()):
            averaged.data.lerp_(current.data, max(1 / schedule.averaged_steps, 5 / (step + 5)))
        if (step + 1) % EVALUATION_INTERVAL == 0 or step + 1 == schedule.steps:
            with torch.no_grad():
                error = compute_dev_error(average) if compute_dev_error else -step
            if not math.isfinite(error):
                raise _make_divergence_error(f"the dev error was not finite at step {step + 1}")
            record["step"] = step + 1
            if error < record["best_error"] * (1 - schedule.min_improvement if compute_dev_error else 1):
                best.load_state_dict(average.state_dict())
                record |= {"best_step": step + 1, "best_error": error}
            if checkpoint:
                with replacing(checkpoint) as temporary_path:
                    torch.save(
                        {name: component.state_dict() for name, component in stateful.items()} | {"record": record},
                        temporary_path,
                    )
    return best.cpu()
