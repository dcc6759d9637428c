"""Allocates a model's lookahead to its stages."""

from collections.abc import Sequence
from typing import Literal, cast

from ..audio import resample
from ..core.constants import FRAME_MS, HOP, SAMPLE_RATE
from ..core.errors import SagittalError
from ..plugin.features import Features
from ..plugin.stage import Stage

LookaheadLimit = float | Literal["all"] | None
"""A maximum in milliseconds, `"all"` for as much as the model can use, or None for the model's default for live use."""


def get_window_extent(stages: Sequence[Stage]) -> tuple[int, int]:
    """Return how many 16 kHz samples before and after a frame's time `stages` receive with that frame."""
    before, after = cast(Features, stages[0]).window
    return before, max(after, HOP) if any(stage.uses_audio for stage in stages) else after


def allocate_lookahead(stages: Sequence[Stage], sample_rate: int, limit: LookaheadLimit) -> tuple[list[int], float]:
    """Return each stage's lookahead in frames, and the total lookahead in ms.

    Allocate each stage its minimum, then distribute the rest of `limit` round-robin: first up to each stage's `live`
    value, then up to its maximum.
    """
    framing_ms = 1000 * get_window_extent(stages)[1] / SAMPLE_RATE + resample.lookahead_ms(sample_rate)
    minima, defaults, maxima = ([stage.lookahead[tier] for stage in stages] for tier in range(3))
    if limit is None or limit == "all":
        allocations = defaults if limit is None else maxima
    else:
        min_ms = framing_ms + FRAME_MS * sum(minima)
        if not limit >= min_ms:
            raise SagittalError(
                f"a lookahead of {limit:g} ms is too short; at {sample_rate} Hz this model needs {min_ms:.4g} ms"
            )
        allocations = minima
        remaining = int(min((limit - min_ms) / FRAME_MS + 1e-9, sum(maxima)))
        for targets in (defaults, maxima):
            while remaining and (indices := [i for i, n in enumerate(allocations) if n < targets[i]][:remaining]):
                for index in indices:
                    allocations[index] += 1
                remaining -= len(indices)
    return allocations, framing_ms + FRAME_MS * sum(allocations)
