"""Audio augmentation for other trainers. These names are in a separate module because they import SciPy."""

from .networks.augment import mix_at_snr, perturb, simulate_room, to_mono_16k
from .networks.non_speech import synthesize_non_speech
from .post.spread import add_white_noise

__all__ = ["add_white_noise", "mix_at_snr", "perturb", "simulate_room", "synthesize_non_speech", "to_mono_16k"]
