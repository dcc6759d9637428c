"""Checks that one speaker's tracks and labels are synchronous with their audio."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ..core.constants import FRAME_RATE
from ..core.errors import SagittalError
from ..tracks.labels import SILENT_LABELS, Label
from ..tracks.track import Track
from .findings import FindingCollector, LoadedUtterance

LENGTH_TOLERANCE_S = 0.25
START_TOLERANCE_S = 0.05
TIME_UNITS = {1e-3: "ms", 1e-6: "µs", 1e-7: "units of 100 ns", 1e-9: "ns"}
MIN_LABELLED_FRACTION = 0.6  # of the speech
MIN_LABELS_FOR_STRAY = 50  # with fewer, one phone after the end of the audio may mean labels of another recording


def check_times(items: Sequence[LoadedUtterance], findings: FindingCollector) -> None:
    items_in_seconds = [item for item in items if _check_time_unit(item, findings)]
    if not _report_wrong_rate(items_in_seconds, findings):
        starts = [item.track.times[0] for item in items_in_seconds]
        common_start = float(np.median(starts)) if items_in_seconds and np.ptp(starts) <= START_TOLERANCE_S else None
        for item in items_in_seconds:
            if _check_start(item, common_start, findings):
                _check_end(item, findings)
    for item in items:
        if item.labels:
            _check_labels(item, findings)


def _get_sample_period(track: Track) -> float:
    """Return the mean interval between the samples of `track` in seconds, ignoring gaps."""
    steps = np.diff(track.times)
    return float(steps[steps <= 1.5 * np.median(steps)].mean())


def _get_track_duration(track: Track) -> float:
    return float(track.times[-1] - track.times[0]) + _get_sample_period(track)


def _get_audio_duration(item: LoadedUtterance) -> float:
    return item.utterance.audio_summary().seconds


def _list_phones(item: LoadedUtterance) -> list[Label]:
    """Return the labels of `item` that are not silence."""
    return [label for label in item.labels if label.phone.lower() not in SILENT_LABELS]


def _check_time_unit(item: LoadedUtterance, findings: FindingCollector) -> bool:
    """Convert the track's times to seconds if needed, and return whether that was possible."""
    utterance, track, audio_duration = item.utterance, item.track, _get_audio_duration(item)
    if len(track) < 2:
        findings.add_fault(utterance, None, "the track has only one sample")
        return False
    if _get_sample_period(track) < 0.2 or item.accepts("times"):  # no articulograph is as slow as 5 Hz
        return True
    are_row_indices = np.allclose(np.diff(track.times), 1)
    offset = utterance.config.track_offset
    # Row indices at 500 Hz resemble milliseconds of half the recording, so they must fit closely.
    tolerance = START_TOLERANCE_S if are_row_indices else audio_duration / 2
    for scale, unit in TIME_UNITS.items():
        if abs(_get_track_duration(track) * scale - audio_duration) < tolerance:
            item.correct(time_scale=scale, time_shift=offset * (1 - scale))  # the offset was in seconds already
            findings.add_correction(utterance, f"the track's times are in {unit}, and are read so")
            return True
    example = (
        f"they run to {track.times[-1]:g}, with {len(track) / audio_duration:.0f} samples for each second of audio"
    )
    remedy = "put the rate under [track], as in rate = 250, and take the time column out of the files"
    findings.add_fault(utterance, "times", "the track's times are not seconds", example, remedy)
    return False


def _report_wrong_rate(items: Sequence[LoadedUtterance], findings: FindingCollector) -> bool:
    """Report and return whether all track durations differ from their audio's by a common factor."""
    if len(items) < 3:
        return False
    audio, tracks = np.array([(_get_audio_duration(item), _get_track_duration(item.track)) for item in items]).T
    factor, difference = np.median(tracks / audio), np.median(tracks - audio)
    factor_residual = np.median(abs(tracks - factor * audio))
    difference_residual = np.median(abs(tracks - audio - difference))
    tolerance = START_TOLERANCE_S if factor_residual < difference_residual / 2 else LENGTH_TOLERANCE_S
    if abs(difference) <= tolerance or factor_residual > min(difference_residual + 1e-6, START_TOLERANCE_S / 2):
        return False
    rate = 1 / np.median([_get_sample_period(item.track) for item in items])
    cause = f"the tracks last {factor:.2f} times as long as their audio, as if their rate were not {rate:.4g} Hz"
    remedy = (
        f"put rate = {rate * factor:.0f} under [track] (a time column overrides it, so correct that if there is one)"
    )
    for item in items:
        findings.add_fault(item.utterance, "times", cause, remedy=remedy)
    return True


def _check_start(item: LoadedUtterance, common_start: float | None, findings: FindingCollector) -> bool:
    """Return whether the track starts with its audio. `common_start` is the start time of all tracks, if equal."""
    utterance, track, audio_duration = item.utterance, item.track, _get_audio_duration(item)
    offset, start = utterance.config.track.get("offset"), float(track.times[0])
    tolerance = max(START_TOLERANCE_S, 1.5 * _get_sample_period(track))
    if min(abs(start), abs(start - float(offset or 0))) <= tolerance:
        return True
    example = f"the track runs from {start:.2f} to {track.times[-1]:.2f} s, and the audio lasts {audio_duration:.2f} s"
    if offset is None and abs(_get_track_duration(track) - audio_duration) <= tolerance and not item.accepts("times"):
        item.correct(time_shift=-start)
        findings.add_correction(
            utterance, "the track is as long as the audio but starts at another time, so it is moved", example
        )
        return True
    # A track that lacks only the leading silence, or that starts before the audio, is synchronous.
    speech_start, end = utterance.audio_summary().speech[0], start + _get_track_duration(track)
    if (
        abs(end - audio_duration) <= tolerance
        or (start < 0 and end > audio_duration)
        or (0 < start <= speech_start and end < audio_duration)
    ):
        findings.add_note(
            utterance, "the track does not start with the audio; its times are taken as they are", example
        )
        return True
    if offset is not None and abs(end - audio_duration) <= LENGTH_TOLERANCE_S:
        return True
    remedy = ""
    if common_start is not None:
        remedy = f"put offset = {round(float(offset or 0) - common_start, 3):g} under [track] if they start together"
    findings.add_fault(utterance, "times", "the track does not start with the audio", example, remedy)
    return False


def _check_end(item: LoadedUtterance, findings: FindingCollector) -> None:
    utterance = item.utterance
    audio_duration = _get_audio_duration(item)
    end = float(item.track.times[-1])
    durations = end, end - utterance.config.track_offset, _get_track_duration(item.track)
    if any(abs(duration - audio_duration) <= LENGTH_TOLERANCE_S for duration in durations):
        return
    example = f"the audio lasts {audio_duration:.2f} s, and the track ends at {end:.2f} s"
    # Labels distinguish a final breath from speech; the level does not.
    phone_ends = [phone.end for phone in _list_phones(item)]
    speech_end = min(utterance.audio_summary().speech[1], max(phone_ends, default=audio_duration))
    if speech_end - LENGTH_TOLERANCE_S <= end < audio_duration:
        findings.add_note(utterance, "the track ends before the audio, but covers the speech", example)
    else:
        findings.add_fault(utterance, "times", "the track and the audio differ in length", example)


def _check_labels(item: LoadedUtterance, findings: FindingCollector) -> None:
    """Detect labels in another unit or of another recording. The last label may extend past the audio."""
    summary, end = item.utterance.audio_summary(), max(label.end for label in item.labels)
    max_start, (speech_start, speech_end) = summary.seconds + LENGTH_TOLERANCE_S, summary.speech
    has_wrong_unit = sum(label.start > max_start for label in item.labels) > len(item.labels) / 3
    if has_wrong_unit and not item.accepts("labels"):
        units = TIME_UNITS | {1 / FRAME_RATE: "frames of 10 ms"}
        with suppress(SagittalError):  # `measure` also checks tracks without audio
            units[1 / item.utterance.audio()[1]] = "samples"
        for scale, unit in units.items():
            if speech_end - LENGTH_TOLERANCE_S < end * scale <= max_start:
                item.correct(label_scale=scale)
                return findings.add_correction(item.utterance, f"the labels' times are in {unit}, and are read so")
    start = min(label.start for label in item.labels)
    phones = _list_phones(item)
    late_count = sum(phone.start > max_start for phone in phones)
    phones_end = max((phone.end for phone in phones), default=end)
    is_shifted = min(start - speech_start, phones_end - speech_end) > LENGTH_TOLERANCE_S and end > max_start
    uncovered = max(start - speech_start, 0) + max(speech_end - end, 0)
    if late_count == 1 and len(item.labels) >= MIN_LABELS_FOR_STRAY and not item.accepts("labels"):
        example = f"the phone starts at {item.labels[-1].start:.2f} s, and the audio lasts {summary.seconds:.2f} s"
        findings.add_correction(item.utterance, "the last phone starts after the audio ends, and is left out", example)
        item.correct(label_limit=max_start)
        return _check_labels(item, findings)
    if not item.accepts("coverage") and (
        late_count
        or is_shifted
        or uncovered > max((1 - MIN_LABELLED_FRACTION) * (speech_end - speech_start), 2 * LENGTH_TOLERANCE_S)
    ):
        example = (
            f"they run from {start:.2f} to {end:.2f} s, and the speech from {speech_start:.2f} to {speech_end:.2f} s"
        )
        findings.add_fault(item.utterance, "labels", "the labels do not fit the audio", example)
