"""Cross-validation: a model is built for each fold, and each utterance is scored by the one built without it."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple

import sagittal
from sagittal import Corpus, Progress, SagittalError, Settings, Utterance

from ..parallel import ModelRef, Workers
from .results import FoldSummary
from .systems import System

BY_SPEAKER = "speakers"
DEV_STRIDE = 10  # every tenth sentence outside a fold goes to its dev split


@dataclass(frozen=True)
class BuildSpec:
    """The arguments that build one system's models."""

    method: str
    settings: Settings
    posts: Sequence[str] = ()


class BuildJob(NamedTuple):
    """Builds `spec` from `corpus`, and saves the model at `path`."""

    spec: BuildSpec
    corpus: Corpus
    path: Path


def split_into_folds(corpus: Corpus, folds: str) -> list[Corpus]:
    """Return a copy of `corpus` for each fold, with that fold as its test split. `folds` is `speakers` or a count."""
    utterances = list(corpus.utterances.values())
    if folds == BY_SPEAKER:
        if len(corpus.speakers) < 2:
            raise SagittalError(
                f"{corpus.name}: there is one speaker; give a --corpus for each, or a number of --folds"
            )
        tests = [speaker.names for speaker in corpus.speakers.values()]
    else:
        sentences = corpus.sentences()
        if not folds.isdecimal() or not 2 <= int(folds) <= len(sentences):
            raise SagittalError(f"--folds takes `speakers` or a number from 2 to {len(sentences)}, not {folds!r}")
        tests = [_select_by_sentence(utterances, sentences[fold :: int(folds)]) for fold in range(int(folds))]
    return [_hold_out(corpus, test) for test in tests]


def summarize_folds(folds: Sequence[Corpus], option: str) -> FoldSummary:
    tests = [[utterance.name for utterance in fold.split("test")] for fold in folds]
    unit: Literal["speaker", "sentence"] = "speaker" if option == BY_SPEAKER else "sentence"
    return FoldSummary(unit, len(folds), len(folds[0].sentences()), len(folds[0].utterances), tests)


def _select_by_sentence(utterances: Sequence[Utterance], sentences: Sequence[str]) -> list[str]:
    selected = set(sentences)
    return [utterance.name for utterance in utterances if utterance.sentence in selected]


def _hold_out(corpus: Corpus, test: list[str]) -> Corpus:
    held_out = set(test)
    remaining = [utterance for name, utterance in corpus.utterances.items() if name not in held_out]
    sentences = {utterance.sentence for utterance in remaining}
    dev = set(
        _select_by_sentence(
            remaining, [sentence for sentence in corpus.sentences() if sentence in sentences][1::DEV_STRIDE]
        )
    )
    return corpus.with_splits(
        [u.name for u in remaining if u.name not in dev], [u.name for u in remaining if u.name in dev], test
    )


def build_fold_systems(
    specs: Mapping[str, BuildSpec], folds: Sequence[Corpus], directory: Path, workers: Workers, progress: Progress
) -> list[System]:
    """Return a system for each of `specs`. Models are saved in `directory`, and existing ones are reused."""
    for spec in specs.values():  # validate the settings before building
        method_settings, _ = sagittal.split_settings(spec.settings, spec.posts, folds[0].channels)
        sagittal.method_options(spec.method, method_settings, folds[0].channels)
    corpus_hash = hash_corpus_files(folds[0])
    paths = {
        name: [directory / _get_model_filename(spec, fold, corpus_hash) for fold in folds]
        for name, spec in specs.items()
    }
    jobs = {path: BuildJob(spec, fold, path) for name, spec in specs.items() for fold, path in zip(folds, paths[name])}
    build_models(jobs.values(), workers, progress, "Building a model for each fold")
    systems = []
    for name, fold_paths in paths.items():
        models = [ModelRef.of(str(path)) for path in fold_paths]
        by_utterance = {utterance.name: model for fold, model in zip(folds, models) for utterance in fold.split("test")}
        systems.append(System(name, models[0], folds=by_utterance))
    return systems


def build_models(jobs: Iterable[BuildJob], workers: Workers, progress: Progress, title: str) -> None:
    """Run those of `jobs` whose model has not been saved."""
    workers.run_all(_build_model, [job for job in jobs if not job.path.exists()], progress, title)


def hash_corpus_files(corpus: Corpus) -> str:
    """Hash the release and the names, sizes and times of the files of `corpus`, to invalidate saved models."""
    files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in corpus.files()]
    return hashlib.sha256(repr((version("sagittal"), files)).encode()).hexdigest()[:8]


def _get_model_filename(spec: BuildSpec, fold: Corpus, corpus_hash: str) -> str:
    setting_paths = [Path(str(value)) for value in spec.settings.values()]  # such as a base model
    modification_times = [
        path.stat().st_mtime_ns for path in (*setting_paths, *sagittal.installed().files) if path.is_file()
    ]
    key = repr((corpus_hash, spec, modification_times, [utterance.name for utterance in fold.split("test")]))
    return f"{spec.method}-{hashlib.sha256(key.encode()).hexdigest()[:12]}.model"


def _build_model(job: BuildJob) -> None:
    spec, corpus, path = job
    settings = dict(spec.settings)
    if len({utterance.speaker for utterance in corpus.split("train")}) < len(corpus.speakers):
        settings.setdefault("voice", "any")  # even from one speaker, because it is tested on another
    sagittal.build(spec.method, corpus, settings, post=spec.posts).save(path)
