"""Error and cost as functions of a model's beam and lookahead."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sagittal import Progress, SagittalError

from ..parallel import Workers
from .results import SweepPoint
from .scoring import Evaluator
from .systems import System

BEAMS = (30, 100, 300, 1000, 3000)
LOOKAHEADS_MS = (15, 25, 45, 60, 100, 250)

Variation = tuple[str, float, System]
"""The name of a setting, its value, and the system with that value."""


def run_sweeps(
    evaluator: Evaluator, systems: Sequence[System], channels: Sequence[str], workers: Workers, progress: Progress
) -> list[SweepPoint]:
    """Score each of `systems` on `channels` at each beam and lookahead that it supports."""
    variations = [variation for system in systems for variation in (*vary_beam(system), *_vary_lookahead(system))]
    return score_variations(evaluator, variations, channels, workers, progress)


def score_variations(
    evaluator: Evaluator, variations: Sequence[Variation], channels: Sequence[str], workers: Workers, progress: Progress
) -> list[SweepPoint]:
    if not variations:
        return []
    result = evaluator.evaluate([system for *_, system in variations], workers, progress, 1, channels)
    return [
        SweepPoint(system.name, setting, value, score.rmse, score.r, score.cost)
        for (setting, value, system), score in zip(variations, result.models)
    ]


def vary_beam(system: System) -> list[Variation]:
    option = system.model.open().method.Options.describe().get("beam")
    beams = BEAMS if option and not option.rebuild else ()
    return [("beam", beam, system.override_option("beam", beam)) for beam in beams]


def _vary_lookahead(system: System) -> list[Variation]:
    systems: dict[float, System] = {}
    for limit_ms in LOOKAHEADS_MS:
        with suppress(SagittalError):  # below the model's minimum
            systems.setdefault(system.model.open().lookahead_ms(limit_ms), replace(system, lookahead=limit_ms))
    return [("lookahead_ms", lookahead_ms, variant) for lookahead_ms, variant in systems.items()]
