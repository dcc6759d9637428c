"""Scoring as in the two papers: prepared tracks, no silence at the ends, and the best smoothing for each channel."""

import hashlib
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

import sagittal
from sagittal import Anatomy, Array, Corpus, Progress

from ..parallel import Workers
from .references import Reference
from .results import EvaluationResult, SystemInfo
from .scores import SampledEstimate
from .scoring import Evaluator, compare_pairs
from .statistics import bootstrap_utterances, compute_rmse, compute_sums
from .systems import System

SMOOTH = "smooth"


class PaperEvaluator(Evaluator):
    """Saves each system's estimates in `directory`, so that no system runs twice, in this process or a later one."""

    trims_silence = True

    def __init__(self, corpus: Corpus, directory: Path) -> None:
        super().__init__(corpus, "test", prepared=True)
        self._directory = directory

    def run_systems(
        self, systems: Sequence[System], references: Sequence[Reference], workers: Workers, progress: Progress
    ) -> Generator[list[SampledEstimate], None, None]:
        """A smoothed system filters the estimates of the unsmoothed one."""
        unsmoothed = [system.map_models(lambda model: replace(model, posts=())) for system in systems]
        paths = [self._get_path(system, references) for system in unsmoothed]
        pending = {path: system for path, system in zip(paths, unsmoothed) if not path.exists()}
        with closing(super().run_systems(list(pending.values()), references, workers, progress)) as runs:
            for estimates, path in zip(runs, pending):
                with sagittal.replacing(path) as temporary_path:
                    np.savez(temporary_path, *(e.values for e in estimates), costs=[e.cost for e in estimates])
        for system, path in progress(list(zip(systems, paths)), "Scoring"):
            with np.load(path) as saved:
                estimates = [SampledEstimate(saved[f"arr_{i}"], None, cost) for i, cost in enumerate(saved["costs"])]
            yield smooth_estimates(estimates, references) if SMOOTH in system.model.posts else estimates

    def _get_path(self, system: System, references: Sequence[Reference]) -> Path:
        models = [system.select_fold(reference.utterance.name).model for reference in references]
        names = [reference.utterance.name for reference in references]
        key = ([(Path(m.name).name, m.settings, m.modified) for m in models], system.constrained, names)
        return self._directory / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.npz"

    def _describe_system(self, system: System, estimates: Sequence[SampledEstimate]) -> SystemInfo:
        return replace(super()._describe_system(system, estimates), cross_validated=False)  # `folds` are speakers here

    def _add_intervals(self, result: EvaluationResult, sums: Sequence[Array], resample_count: int) -> EvaluationResult:
        """Also compare the systems on each speaker, as Demange and Ouni's Table II does."""
        result = super()._add_intervals(result, sums, resample_count)
        if len(sums) == 1:
            return result
        indices = [index for index, model in enumerate(result.models) if not model.variant_of]
        names = [result.models[index].name for index in indices]
        speaker_pairs = {
            speaker: compare_pairs(names, bootstrap_utterances(speaker_sums[:, indices], resample_count)[0])
            for speaker, speaker_sums in zip(result.speakers, sums)
        }
        return replace(result, speaker_pairs=speaker_pairs)


def smooth_estimates(estimates: Sequence[SampledEstimate], references: Sequence[Reference]) -> list[SampledEstimate]:
    """Low-pass each speaker's channels at the cutoff with the lowest RMSE on `references`: the paper's best case."""
    stage_class, anatomy = sagittal.installed().posts[SMOOTH], Anatomy.bare(references[0].track.channels)
    cutoffs = stage_class.Options.describe()["cutoff"].grid
    stages = [stage_class(stage_class.Options().updated({"cutoff": cutoff}), {}, anatomy) for cutoff in cutoffs]
    candidates = [np.array([sagittal.run_stage(s, {"values": e.values})["values"] for s in stages]) for e in estimates]
    sums: dict[str, Array] = {}
    for versions, reference in zip(candidates, references):
        utterance_sums = np.array([compute_sums(values, reference.track.values) for values in versions])
        sums[reference.utterance.speaker] = sums.get(reference.utterance.speaker, 0) + utterance_sums
    best_indices = {speaker: compute_rmse(totals).argmin(axis=0) for speaker, totals in sums.items()}
    return [
        replace(estimate, values=np.choose(best_indices[reference.utterance.speaker], versions))
        for estimate, versions, reference in zip(estimates, candidates, references)
    ]
