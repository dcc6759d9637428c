"""Runs models over a corpus's utterances and compares their output with its tracks."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import lru_cache
from itertools import islice, permutations
from typing import Self

import numpy as np

import sagittal
from sagittal import FRAME_RATE, Array, Corpus, Progress, SagittalError, Track, Utterance

from ..parallel import Workers
from .references import Reference, ReferenceReader, build_references
from .results import EvaluationResult, PairComparison, SystemInfo, SystemResult
from .scores import SampledEstimate, SpeakerSums, summarize_system
from .seen import find_seen_speakers, find_seen_utterances
from .statistics import RESAMPLE_COUNT, bootstrap_speakers, compute_interval
from .systems import System

MARGIN_S = 0.1  # as in training


class Evaluator:
    """Scores systems on one `split` of `corpus`, against raw tracks or tracks `prepared` as in the papers.

    `remove_offsets` subtracts each speaker's mean error first. If it is None, that is done for any-voice models.
    """

    trims_silence = False
    """Whether a model receives only the scored speech and `MARGIN_S` on each side."""

    def __init__(
        self,
        corpus: Corpus,
        split: str,
        prepared: bool = False,
        critical: str = "auto",
        remove_offsets: bool | None = None,
    ) -> None:
        self.corpus, self.split, self.prepared = corpus.checked(), split, prepared
        self._critical, self._remove_offsets = critical, remove_offsets
        self._reader = ReferenceReader(self.corpus, prepared)
        self.utterances = self._list_utterances(self.corpus)

    @property
    def tracks(self) -> list[Track]:
        return self._reader.read_tracks(self.utterances)

    def with_subset(self, subset: Corpus) -> Self:
        """Return a copy that scores the same split of `subset`, a part of `corpus`, and shares the cached tracks."""
        evaluator = copy(self)
        evaluator.corpus, evaluator.utterances = subset, self._list_utterances(subset)
        return evaluator

    def _list_utterances(self, corpus: Corpus) -> list[Utterance]:
        utterances = list(corpus.utterances.values()) if self.split == "all" else corpus.split(self.split)
        if not utterances:
            raise SagittalError(
                f"{corpus.name}: the {self.split} split is empty; "
                f"list some names in {self.split}.txt, or give --split all"
            )
        return utterances

    def evaluate(
        self,
        systems: Sequence[System],
        workers: Workers,
        progress: Progress,
        resample_count: int = RESAMPLE_COUNT,
        selected_channels: Sequence[str] = (),
    ) -> EvaluationResult:
        """Score `systems` on `selected_channels`, or by default on those that the corpus and every model have."""
        tracks = self._reader.read_tracks(self.utterances, progress)
        # In order, since only a few loaded models are cached, and the variants of a system share their files.
        model_refs = dict.fromkeys(ref for system in systems for ref in (system.model, *system.folds.values()))
        channel_sets = [selected_channels] if selected_channels else [ref.open().channels for ref in model_refs]
        available = [name for name in self.corpus.channels if any(name in track.channels for track in tracks)]
        channels = tuple(name for name in available if all(name in names for names in channel_sets))
        if not channels:
            raise SagittalError(f"{self.corpus.name}: the models have none of the channels {' '.join(available)}")
        references = self.select_references(channels)
        models, speaker_sums = self._score_systems(systems, references, workers, progress)
        estimated_count = len(set(self.corpus.estimated) & {reference.utterance.name for reference in references})
        origin = "estimated" if estimated_count else "as measured"
        result = EvaluationResult(
            corpus=self.corpus.name,
            split=self.split,
            utterances=len(references),
            speakers=list(models[0].speakers),
            tracks=("estimated, prepared" if estimated_count else "prepared") if self.prepared else origin,
            estimated_utterances=estimated_count,
            unscored_channels=[name for name in available if name not in channels],
            unscored_utterances=len(self.utterances) - len(references),
            resampled="speakers" if len(speaker_sums) > 1 else "utterances" if len(references) > 1 else None,
            models=models,
        )
        return self._add_intervals(result, speaker_sums, resample_count) if result.resampled else result

    def select_references(self, channels: tuple[str, ...]) -> list[Reference]:
        """Return the references that have a sample of `channels`."""
        references = build_references(self.utterances, self.tracks, channels, self._critical)
        references = [reference for reference in references if np.isfinite(reference.track.values).any()]
        if not references:
            raise SagittalError(f"{self.corpus.name}: no track sample lies within the speech")
        return references

    def run_systems(
        self, systems: Sequence[System], references: Sequence[Reference], workers: Workers, progress: Progress
    ) -> Generator[list[SampledEstimate], None, None]:
        """Yield the estimates of each of `systems`, in the order of `references`."""
        jobs = [
            (system.select_fold(r.utterance.name), r.utterance, r.track.times, r.track.channels, self.trims_silence)
            for system in systems
            for r in references
        ]
        # The jobs of one fold are made consecutive, because a worker caches only a few open models.
        order = sorted(range(len(jobs)), key=lambda index: (index // len(references), jobs[index][0].model.name))
        with workers.start(len(jobs)) as parallel_map:
            completed = zip(progress(order, "Evaluating"), parallel_map(_run_system, [jobs[index] for index in order]))
            for _ in systems:
                yield [estimate for _, estimate in sorted(islice(completed, len(references)))]
            next(completed, None)  # closes the progress bar

    def _score_systems(
        self, systems: Sequence[System], references: Sequence[Reference], workers: Workers, progress: Progress
    ) -> tuple[list[SystemResult], list[Array]]:
        """Return each system's result, and each speaker's sums as (utterances, systems, 7, channels)."""
        channels, speakers = references[0].track.channels, dict[str, list[int]]()
        for index, reference in enumerate(references):
            speakers.setdefault(reference.utterance.speaker, []).append(index)
        variable_maps = {name: self._reader.get_variable_map(name, channels) for name in speakers}
        models, system_sums = [], []
        with closing(self.run_systems(systems, references, workers, progress)) as runs:
            for estimates, system in zip(runs, systems):
                info = self._describe_system(system, estimates)
                sums = {
                    name: SpeakerSums(
                        [references[index] for index in indices],
                        [estimates[index] for index in indices],
                        variable_maps[name],
                        info.offsets_removed,
                    )
                    for name, indices in speakers.items()
                }
                models.append(summarize_system(info, sums, channels))
                system_sums.append([speaker.utterances for speaker in sums.values()])
        return models, [np.stack(arrays, axis=1) for arrays in zip(*system_sums)]

    def _describe_system(self, system: System, estimates: Sequence[SampledEstimate]) -> SystemInfo:
        model = system.model.open()
        lookahead_ms = model.lookahead_ms(system.lookahead)
        return SystemInfo(
            name=system.name,
            variant_of=system.variant_of or None,
            cross_validated=bool(system.folds),
            seen_utterances=len(find_seen_utterances(system, self.utterances)),
            seen_speakers=find_seen_speakers(system, self.utterances, self.corpus),
            built_from_estimates=bool(model.manifest.provenance.get("estimated_tracks")),
            offsets_removed=model.any_voice if self._remove_offsets is None else self._remove_offsets,
            lookahead="all" if lookahead_ms >= sagittal.ALL * sagittal.FRAME_MS else lookahead_ms,
            lookahead_ms=lookahead_ms,
            cost=round(float(np.median([estimate.cost for estimate in estimates])), 5),
        )

    def _add_intervals(self, result: EvaluationResult, sums: Sequence[Array], resample_count: int) -> EvaluationResult:
        errors, correlations = bootstrap_speakers(sums, resample_count)
        models = [
            replace(model, rmse_interval=compute_interval(rmse), r_interval=compute_interval(r))
            for model, rmse, r in zip(result.models, errors.T, correlations.T)
        ]
        return replace(result, models=models, pairs=compare_pairs([model.name for model in models], errors))


def compare_pairs(names: Sequence[str], errors: Array) -> list[PairComparison]:
    """Compare each ordered pair of the systems `names` by their (resamples, systems) `errors`."""
    return [
        PairComparison(a, b, round(float(np.mean(x < y)), 4), compute_interval(100 * (1 - x / y)))
        for (a, x), (b, y) in permutations(zip(names, np.maximum(errors.T, 1e-9)), 2)
    ]


@lru_cache(maxsize=1)
def _warm_up_model(model: sagittal.Model, sample_rate: int, lookahead: sagittal.LookaheadLimit) -> None:
    """Run `model` once per process as it will be timed, so that its cost excludes imports and compilation."""
    model.invert(np.random.default_rng(0).normal(0, 0.01, sample_rate // 2), sample_rate, lookahead=lookahead)


def _run_system(job: tuple[System, Utterance, Array, tuple[str, ...], bool]) -> SampledEstimate:
    system, utterance, times, channels, trims_silence = job
    model, (audio, sample_rate) = system.model.open(), utterance.audio()
    labels = utterance.labels() if system.constrained else None
    if trims_silence:
        start = max(times[0] - MARGIN_S, 0)
        audio, times = audio[round(start * sample_rate) : round((times[-1] + MARGIN_S) * sample_rate)], times - start
        labels = labels and [label._replace(start=label.start - start, end=label.end - start) for label in labels]
    _warm_up_model(model, sample_rate, system.lookahead)
    start_time = time.process_time()
    track = model.invert(audio, sample_rate, lookahead=system.lookahead, labels=labels)
    cost = (time.process_time() - start_time) / (len(track) / FRAME_RATE)
    indices = [track.channels.index(name) for name in channels]

    def sample_columns(values: Array) -> Array:
        return sagittal.interpolate_frames(times, track.times, values[:, indices])

    spread = sample_columns(track["spread"]) if "spread" in track.extras else None
    return SampledEstimate(sample_columns(track.values), spread, cost)
