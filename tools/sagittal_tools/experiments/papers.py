"""Both papers' experiments: the models that they need, and their scores."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

import sagittal
from sagittal import Corpus, Progress, SagittalError, Settings, find_format

from ..corpora.labelling import label_corpus
from ..parallel import ModelRef, Workers
from .folds import BuildJob, BuildSpec, build_models
from .paper_scoring import PaperEvaluator
from .references import select_utterances
from .results import EvaluationResult, LossScores, SweepPoint
from .sweeps import score_variations, vary_beam
from .systems import System, list_variants
from .tuning import tune_method

MEMORIES = ("codebook", "cmem", "gmem")
WARPED_CMEM = "cmem with time_warp"  # not in the paper's algorithm, but it gains from phones as the paper's C-Mem does
LOSSES = ("all", "min", "mean", "max", "critical")
FANG_SPEAKER, BEAM_SPEAKER = "fsew0", "msak0"
POSTS = ("no-spread", "no-voice")  # neither changes a position, and fitting them runs the model again
TUNING_BEAM, MAX_TUNING_UTTERANCES = 1000, 25
# Windows in ms; δ and Δ in standard deviations of the channel.
GRIDS: dict[str, dict[str, tuple[float, ...]]] = {
    "codebook": {"window": (90, 150), "continuity": (0.5, 1.25, 3)},
    "cmem": {"window": (50, 90), "target_interval": (0.25, 0.5, 1)},
    "gmem": {"window": (90, 150), "target_interval": (0.125, 0.25), "episode_distance": (0.3, 0.6)},
}


class Experiment(NamedTuple):
    result: EvaluationResult
    evaluator: PaperEvaluator
    plotted_systems: list[System]


@dataclass(frozen=True)
class Reproduction:
    """Models, tuning errors and estimates are saved in `directory`, so a second run resumes where the first stopped."""

    corpus: Corpus
    directory: Path
    workers: Workers
    progress: Progress
    seed_count: int = 1
    beam: int | None = None
    tuned: bool = False

    def run(self, has_memories: bool, network_settings: Settings | None) -> Experiment:
        """Run Demange and Ouni's experiment if `has_memories`, and Fang's unless `network_settings` is None."""
        if network_settings is not None:  # validate before the memories are built
            sagittal.method_options("bilstm", {"preset": "paper", **network_settings}, self.corpus.channels)
            if varied_options := sorted(network_settings.keys() & {"loss", "seed"}):
                raise SagittalError(f"--set cannot fix {varied_options[0]}, which the experiment varies")
        corpus = self._ensure_labels()
        evaluator = PaperEvaluator(corpus, self.directory / "estimates")
        experiments = [self._compare_memories(evaluator)] if has_memories else []
        if network_settings is not None:
            experiments.append(self._compare_losses(_select_speaker(evaluator, FANG_SPEAKER), network_settings))
        results, first = [experiment.result for experiment in experiments], next(iter(corpus.utterances.values()))
        result = replace(
            results[0],
            models=[model for result in results for model in result.models],
            pairs=[pair for result in results for pair in result.pairs],
            loss_scores=results[-1].loss_scores,
            mocha=find_format(first.track_path, "read_track", first.config.track.get("format")).name == "mocha",
            phones="the corpus's own" if corpus is self.corpus else "model-labelled",
        )
        return experiments[0]._replace(result=result)

    def _ensure_labels(self) -> Corpus:
        if all(utterance.labels() for utterance in self.corpus.utterances.values()):
            return self.corpus
        label_corpus(self.corpus, sagittal.load(), self.directory / "labels", self.progress)
        return Corpus(self.corpus.directories, labels=self.directory / "labels").check(self.progress)

    def _compare_memories(self, evaluator: PaperEvaluator) -> Experiment:
        memories = self._build_memories(evaluator.corpus)
        warped = memories[MEMORIES.index("cmem")].override_option("time_warp", True)
        bases = [*memories, replace(warped, name=WARPED_CMEM)]
        systems = [variant for base in bases for variant in list_variants(base, constrained=True, smoothed=True)]
        result = evaluator.evaluate(systems, self.workers, self.progress)
        sweeps = self._sweep_beams(_select_speaker(evaluator, BEAM_SPEAKER), memories, result)
        return Experiment(replace(result, sweeps=sweeps), evaluator, memories)

    def _sweep_beams(
        self, evaluator: PaperEvaluator, memories: Sequence[System], result: EvaluationResult
    ) -> list[SweepPoint]:
        """Score the codebook and G-Mem at narrower beams on one speaker, as the paper's Figures 6 and 7 do."""
        (speaker,) = evaluator.corpus.speakers
        points = []
        for memory in (memory for memory in memories if memory.name != "cmem"):
            memory = memory.select_fold(evaluator.utterances[0].name)
            beam = memory.model.open().method.options.beam
            overall = next(model for model in result.models if model.name == memory.name)
            variations = [variation for variation in vary_beam(memory) if variation[1] < beam]
            points += score_variations(evaluator, variations, list(overall.channels), self.workers, self.progress)
            score = overall.speakers[speaker]
            if score.rmse is not None and score.r is not None:
                points.append(SweepPoint(memory.name, "beam", beam, score.rmse, score.r, overall.cost))
        return points

    def _build_memories(self, corpus: Corpus) -> list[System]:
        """Return a system for each of `MEMORIES`, which has a separate model for each speaker."""
        settings = {"preset": "paper"} | ({"beam": self.beam} if self.beam else {})
        jobs = {}
        for name, speaker in corpus.speakers.items():
            speaker_corpus = select_utterances(corpus, speaker.names)
            for method in MEMORIES:
                spec = BuildSpec(method, settings, POSTS)
                path = self._get_model_path(method, name, (settings, self.tuned and GRIDS[method]))
                jobs[method, name] = BuildJob(spec, speaker_corpus, path)
        if self.tuned:
            for job in jobs.values():
                if not job.path.exists():
                    self._tune_memory(*job)
        else:
            build_models(jobs.values(), self.workers, self.progress, "Building the memories")
        systems = []
        for method in MEMORIES:
            models = {name: ModelRef.of(str(jobs[method, name].path)) for name in corpus.speakers}
            by_utterance = {utterance.name: models[utterance.speaker] for utterance in corpus.split("test")}
            systems.append(System(method, next(iter(models.values())), folds=by_utterance))
        return systems

    def _tune_memory(self, spec: BuildSpec, corpus: Corpus, path: Path) -> None:
        """Search `GRIDS` on a sample of dev with at most `TUNING_BEAM`; save the best model with the beam of `spec`."""
        train, dev = ([utterance.name for utterance in corpus.split(name)] for name in ("train", "dev"))
        beam = sagittal.method_options(spec.method, spec.settings, corpus.channels)[0].beam
        model = tune_method(
            spec.method,
            corpus.with_splits(train, dev[:: (len(dev) - 1) // MAX_TUNING_UTTERANCES + 1 or 1]),
            {**spec.settings, "regression": 0, "beam": min(beam, TUNING_BEAM)},
            GRIDS[spec.method],
            [*spec.posts, "no-smooth"],
            self.directory / "tuning",
            self.workers,
            lambda items, title: self.progress(items, f"{spec.method} for {next(iter(corpus.speakers))}: {title}"),
            grids_in_travel=True,
        )
        model.configured({"beam": beam}).save(path)

    def _compare_losses(self, evaluator: PaperEvaluator, settings: Settings) -> Experiment:
        """Train and score on the only speaker of `evaluator`."""
        corpus, jobs = evaluator.corpus, {}
        (speaker,) = corpus.speakers
        for seed in range(self.seed_count):
            for loss in LOSSES:
                spec = BuildSpec("bilstm", {"preset": "paper", **settings, "loss": loss, "seed": seed}, POSTS)
                path = self._get_model_path(f"bilstm-{loss}-{seed}", speaker, spec)
                jobs[f"loss {loss}, seed {seed}" if seed else f"loss {loss}"] = BuildJob(spec, corpus, path)
        build_models(jobs.values(), self.workers, self.progress, "Training networks")
        networks = [System(name, ModelRef.of(str(job.path))) for name, job in jobs.items()]
        result = evaluator.evaluate(networks, self.workers, self.progress)
        loss_scores = self._compute_loss_scores(evaluator, networks, result)
        return Experiment(replace(result, loss_scores=loss_scores, sweeps=[]), evaluator, networks[:1])

    def _compute_loss_scores(
        self, evaluator: PaperEvaluator, networks: Sequence[System], result: EvaluationResult
    ) -> dict[str, LossScores]:
        """Score each of `networks` by the other readings of Fang's paper."""
        import torch

        from sagittal_plugins.training import compute_critical_loss

        train = [utterance.name for utterance in evaluator.corpus.split("train")]
        sample = evaluator.corpus.with_splits((), (), train[:: max(len(train) // len(evaluator.utterances), 1)])
        on_train = (
            evaluator.with_subset(sample).evaluate(networks, self.workers, self.progress, resample_count=1).models
        )
        references = evaluator.select_references(tuple(result.models[0].channels))
        tracks = torch.from_numpy(np.concatenate([reference.track.values for reference in references]))
        critical = torch.from_numpy(np.concatenate([np.asarray(reference.critical) for reference in references]))
        runs, scores = evaluator.run_systems(networks, references, self.workers, self.progress), {}
        for estimates, loss, test, seen in zip(runs, LOSSES * self.seed_count, result.models, on_train):
            values = torch.from_numpy(np.concatenate([estimate.values for estimate in estimates]))
            mask = critical | ~critical.any(dim=0) if loss == "critical" else critical
            scores[test.name] = LossScores(
                by_utterance=round(float(np.mean([u.rmse for u in test.by_utterance.values() if u.rmse])), 3),
                own_loss=round(float(compute_critical_loss(values, tracks, mask, loss)), 3),
                train=seen.rmse,
                train_critical=seen.rmse_critical,
            )
        return scores

    def _get_model_path(self, label: str, speaker: str, build_inputs: object) -> Path:
        digest = hashlib.sha256(repr(build_inputs).encode()).hexdigest()[:8]
        return self.directory / f"{label}-{quote(speaker, safe='')}-{digest}.model"


def _select_speaker(evaluator: PaperEvaluator, preferred_name: str) -> PaperEvaluator:
    """Restrict `evaluator` to the speaker `preferred_name`, or else to the first speaker."""
    corpus = evaluator.corpus
    speaker = corpus.speakers.get(preferred_name) or next(iter(corpus.speakers.values()))
    return evaluator.with_subset(select_utterances(corpus, speaker.names))
