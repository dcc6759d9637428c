"""The rows for one recording: its phone tokens and their articulatory measures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..anatomy.sensors import Anatomy
from ..anatomy.tract_variables import tract_variables
from ..audio.reader import AUDIO_SUFFIXES, AudioFile
from ..core.constants import FRAME_RATE, Array
from ..core.errors import SagittalError
from ..corpora.utterance import Utterance
from ..inference.model import Model
from ..tracks.frames import Columns
from ..tracks.interpolation import interpolate_frames
from ..tracks.labels import GIVEN, MODEL_LABELLED, SILENCE, SILENT_LABELS, Label, get_label_origin, phone_labels
from ..tracks.preprocessing import apply_low_pass, at_frames
from ..tracks.track import Track
from .gestures import DEFAULT_GESTURE_CUTOFF_HZ, DEFAULT_GESTURE_THRESHOLD, GestureDetector, make_gesture_columns
from .landmark_tiers import Tiers, apply_corrections, make_landmark_tiers
from .speaker_tiers import find_speaker_channel, find_word_tier
from .speech_detection import load_default_model
from .study import StudyRecording
from .table import SPREAD_SUFFIX, Measurements
from .trajectory import select_positions
from .transcripts import align_transcript

MAX_DURATION_S = 24 * 3600
LABEL_END_TOLERANCE_S = 0.25
ESTIMATE_CUTOFF_HZ = 10  # measured movement has about 96% of its velocity's power below this
FLAG_COLUMNS = ("speech", "voiced")  # Booleans, which text formats read back as numbers


@dataclass(frozen=True)
class TokenMeasurer:
    """Computes the requested columns. The fields are the parameters of `measure` with the same names."""

    points: int
    summary: bool
    velocities: bool
    gestures: GestureDetector | None
    word_tier: str | None
    channel: int | None
    text: str | None

    def measure_tokens(self, recording: StudyRecording, model: Model, edited_tiers: Tiers) -> tuple[Columns, Tiers]:
        """Return a row for each non-silent phone of `recording`, and the tiers of the corresponding TextGrid.

        The landmarks in `edited_tiers`, or else in the label file, replace the detected ones.
        """
        utterance, channel = recording.utterance, self.channel
        input_tiers = utterance.read_tiers()
        phones, words = self._read_labels(utterance, input_tiers)
        if channel is None and recording.has_audio:
            channel = find_speaker_channel(utterance, input_tiers, phones)
        if recording.has_audio and (self.text or not phones or get_label_origin(phones) == MODEL_LABELLED):
            aligned = align_transcript(utterance.audio_path, self.text, channel=channel)
            phones, words = aligned.get("phones", phones), aligned.get("words", words)
        elif self.text:
            raise SagittalError(f"{utterance.name}: `text` cannot be aligned to a track without audio")
        track = utterance.track() if recording.has_track else _invert(utterance, model, channel)
        phones = sorted(phones or _label_phones(recording, track, channel))
        is_in_model_head = not recording.has_track or model.anatomy.holds(track)
        signals = _compute_signals(track, model.anatomy if is_in_model_head else recording.anatomy)
        if recording.has_track and recording.has_audio:
            signals |= _compute_acoustic_signals(utterance, model, channel)
        token_indices = [index for index, label in enumerate(phones) if label.phone.lower() not in SILENT_LABELS]
        tokens = [phones[index] for index in token_indices]
        if tokens and tokens[-1].start > track.times[-1] + LABEL_END_TOLERANCE_S:
            raise SagittalError(
                f"{utterance.labels_path}: {tokens[-1].phone!r} starts at {tokens[-1].start:g} s, but the recording "
                f"ends at {track.times[-1]:g} s; check that the labels are this recording's, and in seconds"
            )
        start, end = _get_edges(tokens)
        origin = track.origin
        texts = {
            "file": [utterance.name] * len(tokens),
            "speaker": [utterance.speaker] * len(tokens),
            "word": _find_labels_at(words, (start + end) / 2),
            "phone": [token.phone for token in tokens],
            "previous": [_get_neighbour(phones, index, -1) for index in token_indices],
            "next": [_get_neighbour(phones, index, 1) for index in token_indices],
        }
        columns: Columns = {name: np.array(cells, object) for name, cells in texts.items()}
        columns |= {"start": start, "end": end, "duration": end - start}
        model_name = (track.provenance.model_name or "unknown") if recording.has_track else model.name
        provenance = {
            "origin": origin,
            "labels": get_label_origin(phones),
            "model": model_name if track.estimated else "",
            "palate": "model" if is_in_model_head else "given" if recording.palate else "envelope",
        }
        columns |= {name: np.full(len(tokens), text, object) for name, text in provenance.items()}
        tiers = ({"words": words} if words else {}) | {"phones": phones}
        smooth = _smooth_for_velocity(signals, track) if self.gestures or self.velocities else signals
        if self.velocities:
            signals = signals | {f"{name}_velocity": _differentiate(signal) for name, signal in smooth.items()}
        if self.gestures:
            slots = self.gestures.detect_gestures(smooth, tokens, [label.phone for label in phones], track.estimated)
            slots = apply_corrections(slots, smooth, input_tiers | edited_tiers, origin)
            columns |= make_gesture_columns(slots, len(tokens))
            tiers |= make_landmark_tiers(slots, origin)
        return columns | self._sample_signals(signals, start, end) | _sample_spread(track, (start + end) / 2), tiers

    def _read_labels(self, utterance: Utterance, tiers: Tiers) -> tuple[list[Label], list[Label]]:
        """Return the phones and the words among `tiers`. Either may be empty."""
        if utterance.labels_path is None:
            return [], []
        phone_tier = str(utterance.config.labels.get("tier", ""))
        try:
            word_tier = find_word_tier(tiers, self.word_tier, phone_tier)
        except SagittalError as error:
            raise SagittalError(f"{utterance.labels_path}: {error}") from error
        has_phones = phone_tier or tiers.keys() - {word_tier}
        return (utterance.labels() or []) if has_phones else [], tiers[word_tier] if word_tier else []

    def _sample_signals(self, signals: Columns, start: Array, end: Array) -> Columns:
        columns = {name: _sample_at(signal, (start + end) / 2) for name, signal in signals.items()}
        for fraction in np.linspace(0, 1, self.points):
            times = start + fraction * (end - start)
            columns |= {
                f"{name}_at_{round(100 * fraction)}": _sample_at(signal, times) for name, signal in signals.items()
            }
        if self.summary:
            for name, signal in signals.items():
                columns |= dict(
                    zip((f"{name}_mean", f"{name}_min", f"{name}_max"), _summarize_tokens(signal, start, end))
                )
        return columns


def find_gestures(
    track: Track,
    phones: Sequence[Label],
    articulators: Mapping[str, str] | None = None,
    *,
    threshold: float = DEFAULT_GESTURE_THRESHOLD,
    cutoff: float = DEFAULT_GESTURE_CUTOFF_HZ,
    anatomy: Anatomy | None = None,
    tiers: Mapping[str, Sequence[Label]] | None = None,
) -> Measurements:
    """Return the gesture columns of `measure` for a track in memory, with a row for each phone.

    Args:
        track: The movement, measured or estimated.
        phones: The labels of the whole track.
        articulators: Overrides the articulator of a phone, as in `{"r": "tb"}`.
        threshold: As `gesture_threshold` of `measure`.
        cutoff: As `gesture_cutoff` of `measure`.
        anatomy: That of the model, if `track` is an estimate. Without it, no stop is rejected as `no closure`.
        tiers: The tiers of a TextGrid from `measure`, whose landmarks replace the detected ones.
    """
    signals = _smooth_for_velocity(_compute_signals(track, anatomy or Anatomy.bare(track.channels)), track)
    detector, names = GestureDetector(articulators or {}, threshold, cutoff), [label.phone for label in phones]
    slots = detector.detect_gestures(signals, phones, names, track.estimated and anatomy is not None)
    slots = apply_corrections(slots, signals, tiers or {}, track.origin)
    start, end = _get_edges(phones)
    columns = {"phone": np.array(names, object), "start": start, "end": end}
    return Measurements(columns | make_gesture_columns(slots, len(phones)))


def compute_speeds(track: Track) -> Columns:
    """Return the tangential velocity in mm/s of each sensor of `track` and of `lip_aperture`, at 100 Hz from time 0."""
    signals = _smooth_for_velocity(_compute_signals(track, Anatomy.bare(track.channels)), track)
    names = [name.removesuffix("_y") for name in signals if name.endswith("_y") or name == "lip_aperture"]
    return {
        name: np.linalg.norm([_differentiate(axis) for axis in select_positions(signals, name).T], axis=0)
        for name in names
    }


def _get_edges(labels: Sequence[Label]) -> tuple[Array, Array]:
    """Return the start times and the end times of `labels`."""
    return np.array([label.start for label in labels], float), np.array([label.end for label in labels], float)


def _sample_spread(track: Track, times: Array) -> Columns:
    """Return the spread of each channel of an estimated `track` at `times`, if it has one."""
    if "spread" not in track.extras or track["spread"].shape != track.values.shape:
        return {}
    spreads = interpolate_frames(times, track.times, track["spread"]).astype(float)
    return {name + SPREAD_SUFFIX: column for name, column in zip(track.channels, spreads.T)}


def _invert(utterance: Utterance, model: Model, channel: int | None) -> Track:
    if utterance.audio_path.suffix.lower() not in AUDIO_SUFFIXES:  # the audio is embedded in a track file
        return model.invert(*utterance.audio(), channel=channel)
    with AudioFile(utterance.audio_path) as file:
        stream = model.stream(file.sample_rate, lookahead="all", audio_channels=file.audio_channels, channel=channel)
        return Track.join(_drop_unused_extras(block) for block in stream.run(file.blocks()))


def _compute_acoustic_signals(utterance: Utterance, model: Model, channel: int | None) -> Columns:
    """Return the columns of the post stages that depend only on the audio, such as pitch."""
    posts = list(model.post_stages)
    disabled_posts = [stage for stage in posts if not stage.uses_audio or stage.learns()]
    if disabled_posts == posts:
        return {}
    acoustic_track = _invert(
        utterance, model.configured(post=[f"no-{stage.name}" for stage in disabled_posts]), channel
    )
    return {name: c for name, c in acoustic_track.extras.items() if c.ndim == 1 and c.dtype.kind == "f"}


def _drop_unused_extras(track: Track) -> Track:
    return replace(track, extras={name: c for name, c in track.extras.items() if c.ndim == 1 or name == "spread"})


def _label_phones(recording: StudyRecording, track: Track, channel: int | None) -> list[Label]:
    """Return the `phone` column of `track` as labels, or else the phones that the built-in model detects."""
    if "phone" not in track.extras:
        if not recording.has_audio:
            raise SagittalError(
                f"{recording.utterance.name}: the track has neither labels nor audio; add NAME.TextGrid"
            )
        track = _invert(recording.utterance, load_default_model(), channel)
    return phone_labels(track["phone"], track.times, MODEL_LABELLED if track.estimated else GIVEN)


def _compute_signals(track: Track, anatomy: Anatomy | None) -> Columns:
    """Return each channel, tract variable and numeric extra at 100 Hz. Measured tracks are low-passed."""
    if track.times[-1] > MAX_DURATION_S:
        raise SagittalError(f"the track's times run to {track.times[-1]:g} s; give offset=SECONDS to start them at 0")
    assert anatomy is not None
    frame_count = max(round(track.times[-1] * FRAME_RATE), 0) + 1
    is_on_frame_grid = len(track) == frame_count and np.allclose(
        track.times * FRAME_RATE, np.arange(frame_count), atol=1e-3, rtol=0
    )
    values = track.values if track.estimated and is_on_frame_grid else at_frames(track, frame_count)
    values = values[:, [track.channels.index(name) for name in anatomy.channels]]
    extras = {n: c for n, c in track.extras.items() if is_on_frame_grid and c.ndim == 1 and c.dtype.kind == "f"}
    signals = dict(zip(anatomy.channels, values.T)) | tract_variables(anatomy, values)
    return signals | {name: column for name, column in extras.items() if name not in (*signals, *FLAG_COLUMNS)}


def _smooth_for_velocity(signals: Columns, track: Track) -> Columns:
    """Low-pass the `signals` of an estimated `track`, whose frame-to-frame noise would dominate velocities."""
    if not track.estimated:
        return signals
    return {
        name: apply_low_pass(signal, FRAME_RATE, cutoff=ESTIMATE_CUTOFF_HZ) if np.isfinite(signal).all() else signal
        for name, signal in signals.items()
    }


def _sample_at(signal: Array, times: Array) -> Array:
    """Interpolate `signal` at `times`. The end values extend by one frame, and beyond that the result is NaN."""
    frames = times * FRAME_RATE
    values = interpolate_frames(frames, np.arange(len(signal)), signal)
    return np.where(abs(frames - frames.clip(0, len(signal) - 1)) <= 1 + 1e-6, values.astype(float), np.nan)


def _differentiate(signal: Array) -> Array:
    """Return the derivative per second by a five-point difference, accurate to 1% up to 10 Hz."""
    padded = np.pad(signal.astype(float), 2, "reflect", reflect_type="odd")
    return np.asarray((8 * (padded[3:-1] - padded[1:-3]) - padded[4:] + padded[:-4]) * FRAME_RATE / 12)


def _summarize_tokens(signal: Array, start: Array, end: Array) -> tuple[Array, Array, Array]:
    """Return the mean, minimum and maximum of `signal` over each [start, end]. NaN propagates."""
    first, stop = (np.ceil(times * FRAME_RATE).astype(int).clip(0, len(signal)) for times in (start, end))
    padded, bounds = np.append(signal.astype(float), np.nan), np.column_stack([first, stop]).ravel()
    head, tail, count = _sample_at(signal, start), _sample_at(signal, end), stop - first

    def reduce_frames(operation: np.ufunc, otherwise: Array | float) -> Array:
        return np.where(count > 0, operation.reduceat(padded, bounds)[::2], otherwise) if len(start) else head

    minimum = np.minimum(reduce_frames(np.minimum, head), np.minimum(head, tail))
    maximum = np.maximum(reduce_frames(np.maximum, head), np.maximum(head, tail))
    # Trapezoidal integration from `start`, through the frames, to `end`.
    inner_head, inner_tail = padded[first], padded[np.maximum(stop - 1, 0)]
    area = (reduce_frames(np.add, 0) - (inner_head + inner_tail) / 2) / FRAME_RATE
    area += (head + inner_head) / 2 * (first / FRAME_RATE - start)
    area += (inner_tail + tail) / 2 * (end - (stop - 1) / FRAME_RATE)
    return np.where(count > 0, area / np.maximum(end - start, 1e-9), (head + tail) / 2), minimum, maximum


def _find_labels_at(labels: Sequence[Label], times: Array) -> list[str]:
    labels = sorted(labels)
    indices = np.searchsorted([label.start for label in labels], times, "right") - 1
    return [labels[p].phone if p >= 0 and time <= labels[p].end else "" for p, time in zip(indices, times)]


def _get_neighbour(phones: Sequence[Label], index: int, step: int) -> str:
    """Return the phone at `index + step`, or silence at the ends of `phones` and across an unlabelled gap."""
    if not 0 <= index + step < len(phones):
        return SILENCE
    earlier, later = sorted([phones[index], other := phones[index + step]])
    has_gap = later.start - earlier.end > 1 / FRAME_RATE
    return SILENCE if has_gap or other.phone.lower() in SILENT_LABELS else other.phone
