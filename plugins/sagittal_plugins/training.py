"""The public parts of the networks' training, for other trainers. They need the extra `train`."""

from .blending import Blender, compare_estimates
from .networks.architecture import Architecture
from .networks.export import from_parts, to_parts
from .networks.losses import compute_critical_loss
from .networks.network import LstmState, Network
from .networks.optimise import Schedule, mixed_precision, optimise, select_device
from .networks.quantize import quantize_parts

__all__ = [
    "Architecture",
    "Blender",
    "LstmState",
    "Network",
    "Schedule",
    "compare_estimates",
    "compute_critical_loss",
    "from_parts",
    "mixed_precision",
    "optimise",
    "quantize_parts",
    "select_device",
    "to_parts",
]
