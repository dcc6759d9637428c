"""Finds the recordings and speakers that a model, or any model that it derives from, was built from."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from sagittal import Corpus, SagittalError, Utterance, find_copies, fingerprints_in, load

from ..parallel import ModelRef
from .systems import System


def find_seen_utterances(system: System, utterances: Sequence[Utterance]) -> list[str]:
    """Name those of `utterances` that their model in `system` was trained, stopped or tuned on."""
    return [match.name for known, group in _group_by_model(system, utterances) for match in _find_matches(group, known)]


def find_seen_speakers(system: System, utterances: Sequence[Utterance], corpus: Corpus) -> list[str]:
    """Name the speakers of `utterances` of whom their model in `system` has seen any recording in `corpus`."""
    speakers: set[str] = set()
    for known, group in _group_by_model(system, utterances):
        for speaker in {utterance.speaker for utterance in group} - speakers:
            if _find_matches([corpus.utterances[name] for name in corpus.speakers[speaker].names], known):
                speakers.add(speaker)
    return sorted(speakers)


def reject_seen(systems: Iterable[System], utterances: Sequence[Utterance]) -> None:
    """Raise `SagittalError` if any of `systems` has seen any of `utterances`."""
    for system in systems:
        if names := find_seen_utterances(system, utterances):
            raise SagittalError(
                f"{system.name} was built from {len(names)} of these utterances, such as {names[0]}, from copies of "
                "them or from a model that was; score on others, or add --allow-seen"
            )


def reject_seen_by_base(
    folds: Sequence[Corpus], utterances: Sequence[Utterance], build: Callable[[Sequence[Corpus]], list[System]]
) -> None:
    """Fail before building all `folds` if their models would inherit any of `utterances` from the built-in model."""
    names = {match.name for match in _find_matches(utterances, fingerprints_in(load().manifest.provenance))}
    for fold in folds:
        if seen := [utterance for utterance in fold.split("test") if utterance.name in names]:
            if len({utterance.speaker for utterance in fold.split("train")}) < len(fold.speakers):
                raise SagittalError(
                    f"every model for any voice derives from the built-in one, which was built from {len(names)} of "
                    f"these utterances, such as {seen[0].name}; score on others, or add --allow-seen"
                )
            return reject_seen(build([fold]), seen)  # only a built model tells whether its method uses the base


def _group_by_model(system: System, utterances: Sequence[Utterance]) -> Iterator[tuple[list[str], list[Utterance]]]:
    """Yield the fingerprints that each model of `system` knows, if any, with the utterances that it is scored on."""
    groups: dict[ModelRef, list[Utterance]] = {}
    for utterance in utterances:
        groups.setdefault(system.select_fold(utterance.name).model, []).append(utterance)
    for model, group in groups.items():
        if known := fingerprints_in(model.open().manifest.provenance):
            yield known, group


def _find_matches(utterances: Sequence[Utterance], known: list[str]) -> list[Utterance]:
    copies = find_copies([utterance.fingerprint() for utterance in utterances], known)
    return [utterances[index] for index in dict.fromkeys(index for index, _ in copies)]
