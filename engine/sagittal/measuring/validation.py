"""Validation of one speaker's tracks before they are measured."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..anatomy.sensors import Anatomy
from ..core.constants import FRAME_RATE
from ..core.errors import SagittalError
from ..core.progress import quietly
from ..corpora.checks import check_utterances
from ..corpora.findings import Finding, LoadedUtterance, get_faulty_names
from ..corpora.utterance import AudioSummary, Utterance
from ..tracks.track import Track
from .study import StudyRecording

MAX_ANATOMY_SAMPLES = 200_000


def validate_speaker(
    model_identifier: str, recordings: Sequence[StudyRecording]
) -> tuple[dict[str, StudyRecording], list[Finding]]:
    """Check the tracks of one speaker's `recordings`. Return the usable ones, by their former names, and the findings.

    An estimate that lies beside audio is dropped, so that the audio is inverted, unless the model `model_identifier`
    made it from that audio.
    """
    usable, findings = {}, []
    utterances: dict[bool, list[Utterance]] = {}  # by `Track.estimated`
    for recording in recordings:
        utterance = recording.utterance
        try:
            track = _try_read_track(utterance)
            is_estimate = track is not None and track.estimated
            if track is not None and _is_stale_estimate(track, recording, model_identifier):
                audio_only = replace(utterance, name=utterance.audio_path.as_posix(), track_path=utterance.audio_path)
                usable[utterance.name] = replace(recording, utterance=audio_only, has_track=False)
            else:
                utterance = utterance if recording.has_audio else add_track_summary(utterance, track)
                utterances.setdefault(is_estimate, []).append(utterance)
        except SagittalError as error:
            findings.append(Finding("fault", str(error), (utterance.name,)))
    if usable:
        cause = "skipped, since the estimate is not known to be of this model, audio and channel; the audio is inverted"
        findings.append(Finding("note", f"{', '.join(usable)}: {cause}"))
    palate = recordings[0].palate
    items, check_findings = [], []
    for same_origin in utterances.values():  # an estimate need not have the channels or the axes of a measurement
        loaded, group_findings = check_utterances(same_origin, {recordings[0].utterance.speaker: palate}, quietly)
        items += loaded
        check_findings += group_findings
    faulty_names = get_faulty_names(check_findings)
    groups: dict[tuple[bool, frozenset[str]], list[LoadedUtterance]] = {}
    for item in items:
        if item.utterance.name not in faulty_names:
            groups.setdefault((item.track.estimated, frozenset(item.track.channels)), []).append(item)
    by_name = {recording.utterance.name: recording for recording in recordings}
    for group in groups.values():
        channels = group[0].track.channels
        step = sum(len(item.track) for item in group) // MAX_ANATOMY_SAMPLES + 1
        sample = np.concatenate([item.track.rows(slice(None, None, step)).select_values(channels) for item in group])
        anatomy = Anatomy.of(channels, sample, palate)
        for utterance in (item.utterance for item in group):
            usable[utterance.name] = replace(by_name[utterance.name], utterance=utterance, anatomy=anatomy)
    return usable, findings + [finding for finding in check_findings if finding.level != "note"]


def _try_read_track(utterance: Utterance) -> Track | None:
    """Return the track of `utterance`, or None if it is a raw recording or unreadable."""
    if utterance.config.is_raw(utterance.track_path) and "estimated" not in utterance.config.track:
        return None  # a raw recording is measured, and its head correction is slow
    try:
        return utterance.track()
    except SagittalError:  # `check_utterances` reports equal causes together
        return None


def _is_stale_estimate(track: Track, recording: StudyRecording, model_identifier: str) -> bool:
    utterance = recording.utterance
    if not track.estimated or recording.is_explicit or not recording.has_audio:
        return False
    return not (
        track.frame_rate == FRAME_RATE
        and track.provenance.matches_model(model_identifier)
        and (utterance.audio_path == utterance.track_path or track.provenance.matches_audio(utterance.audio_path))
    )


def add_track_summary(utterance: Utterance, track: Track | None = None) -> Utterance:
    """Substitute the span of `track`, which is read if None, for that of the absent audio, which the checks need."""
    times = (utterance.track() if track is None else track).times
    seconds = float(times[-1])
    fingerprint = os.fsencode(utterance.name).hex()  # unique, and without the colon that precedes a fingerprint's bits
    summary = AudioSummary(seconds, int(seconds * FRAME_RATE) + 1, (float(times[0]), seconds), False, fingerprint)
    return replace(utterance, summary=summary)
