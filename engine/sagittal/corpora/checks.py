"""The validation that precedes all building, scoring and measuring."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..anatomy.sensors import Point
from ..audio.fingerprint import find_copies
from ..core.errors import SagittalError
from ..core.progress import Progress
from ..inference.model import Model
from . import check_positions, check_samples
from .check_head import check_head_movement
from .check_palate import check_palate
from .check_synchrony import check_synchrony
from .check_times import check_times
from .findings import (
    Finding,
    FindingCollector,
    LoadedUtterance,
    format_name_list,
    get_faulty_names,
    suggest_exclusion,
    suggest_speakers,
)
from .utterance import Utterance


def check_utterances(
    utterances: Sequence[Utterance],
    palates: Mapping[str, tuple[Point, ...]],
    progress: Progress,
    model: Model | None = None,
    is_sampled: bool = False,
) -> tuple[list[LoadedUtterance], list[Finding]]:
    """Return the readable `utterances` with their corrections, and the findings. `palates` is keyed by speaker.

    `model` and `is_sampled` are for `check_synchrony`, which is skipped without a model.
    """
    findings, items_by_speaker = FindingCollector(), dict[str, list[LoadedUtterance]]()
    for utterance in progress(utterances, "Checking the corpus"):
        if item := _load_utterance(utterance, findings):
            items_by_speaker.setdefault(utterance.speaker, []).append(item)
    for speaker, items in items_by_speaker.items():
        _check_speaker(items, palates[speaker], findings)
        if model:  # after another fault, such as a wrong rate, an offset would be misleading
            faulty_names = get_faulty_names(findings.to_list())
            valid_items = [item for item in items if item.utterance.name not in faulty_names]
            check_synchrony(valid_items, model, findings, progress, is_sampled)
    all_items = [item for items in items_by_speaker.values() for item in items]
    _check_repeats(all_items, findings)
    return all_items, findings.to_list()


def _load_utterance(utterance: Utterance, findings: FindingCollector) -> LoadedUtterance | None:
    try:
        return LoadedUtterance(
            replace(utterance, summary=utterance.audio_summary()), utterance.track(), utterance.labels() or []
        )
    except SagittalError as error:
        findings.add_read_error(utterance, error)
        return None


def _check_speaker(items: list[LoadedUtterance], palate: tuple[Point, ...], findings: FindingCollector) -> None:
    for item in items:
        if item.utterance.audio_summary().silent:
            findings.add_fault(item.utterance, None, "the audio is silent")
    check_times(items, findings)
    if any(item.labels for item in items):
        for item in items:
            if not item.labels:
                findings.add_note(item.utterance, "there are no phone labels, though other utterances have them")
    comparable = _filter_by_channels(_filter_by_origin(items, findings), findings)
    for item in comparable:
        check_samples.mask_sentinels(item, findings)
    check_samples.mask_frozen_sensors(comparable, findings)
    # After a fault, the later checks would report only its consequences.
    if check_head_movement(comparable, findings) and check_positions.check_unit(comparable, findings):
        for item in comparable:
            check_samples.mask_jumps(item, findings)
        if check_positions.check_sessions(comparable, findings):
            check_positions.check_axes(comparable, findings)
            if palate:
                check_palate(comparable, palate, findings)
    check_samples.check_lost_sensors(comparable, findings)


def _filter_by_origin(items: list[LoadedUtterance], findings: FindingCollector) -> list[LoadedUtterance]:
    measured = [item for item in items if not item.track.estimated]
    for item in items:
        if measured and item.track.estimated:
            findings.add_fault(item.utterance, "estimates", "the track is a model's estimate among measured ones")
    return items if not measured or items[0].accepts("estimates") else measured


def _filter_by_channels(items: list[LoadedUtterance], findings: FindingCollector) -> list[LoadedUtterance]:
    by_channels: dict[frozenset[str], list[LoadedUtterance]] = {}
    for item in items:
        by_channels.setdefault(frozenset(item.track.channels), []).append(item)
    majority_channels = max(by_channels, key=lambda channels: len(by_channels[channels]))
    groups = [[item.utterance for item in group] for group in by_channels.values()]
    for channels, group in zip(by_channels, groups):
        if channels != majority_channels:
            difference = format_name_list(sorted(channels ^ majority_channels))
            cause = f"the channels differ from the other tracks' in {difference}"
            remedy = f"{suggest_exclusion(group)}, or {suggest_speakers(groups)}"
            for utterance in group:
                findings.add_fault(utterance, None, cause, remedy=remedy)
    return by_channels[majority_channels]


def _check_repeats(items: list[LoadedUtterance], findings: FindingCollector) -> None:
    audible = [item for item in items if not item.utterance.audio_summary().silent]
    fingerprints = [item.utterance.fingerprint() for item in audible]
    originals = {
        later: earlier for later, earlier in reversed(find_copies(fingerprints, fingerprints)) if earlier < later
    }
    for later, earlier in sorted(originals.items()):
        copy, original = audible[later], audible[earlier]
        example = f"the same as {original.utterance.name}'s"
        same_samples = fingerprints[later] == fingerprints[earlier]
        if (
            same_samples
            and copy.utterance.speaker == original.utterance.speaker
            and not _have_equal_tracks(copy, original)
        ):
            findings.add_fault(
                copy.utterance, "repeats", "the audio duplicates another utterance's, but the track differs", example
            )
        else:
            findings.add_note(copy.utterance, "the audio repeats another's", example)


def _have_equal_tracks(item: LoadedUtterance, other_item: LoadedUtterance) -> bool:
    first, second = item.track.values, other_item.track.values
    return first.shape == second.shape and np.allclose(first, second, atol=0.01, equal_nan=True)
