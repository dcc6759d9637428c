"""The teacher: tracks for any aligned speech, from two linear probes on the encoder's features.

One probe is fitted to measured movement. The other is fitted to the gesture table's movement on hundreds of voices in
several languages, which makes the blend generalize better than four speakers can. English also gets a share of the
encoder's map, which is fitted to measured movement alone.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter1d

from sagittal import Array, Progress
from sagittal_plugins.training import Blender, compare_estimates

from .alignment import AlignedRecording, LabelledAudio
from .clip import Clip, VoiceClips
from .encoder_map import apply_encoder_map, fit_encoder_map, make_base_shares
from .feature_store import STRIDE, FeatureStore, upsample
from .gesture_model import correct_tracks, couple_channels, model_tracks
from .head import GENERIC_ANATOMY, MEASURED_CHANNELS
from .measured_targets import MEASURED_PENALTY, MeasuredTargets
from .phones import to_frame_phones
from .probe import fit_principal_axes, fit_ridge
from .recordings import SpeechRecording

MODELLED_PENALTY, MODELLED_SHARE = 1.0, 0.35
MAP_LANGUAGE, MAP_SHARE = "en", 0.7
"""The measured speakers' language, and the map's share in it. A share in others lowers the correlation in Mandarin."""
MEASUREMENT_SHARE = 0.5
"""In a measured recording, the share of its own track beside the probe's. The rest would be the speaker's habits."""
SMOOTHING_FRAMES = 2
GAIN = 1.2
"""A network moves less than its teacher, because it is less certain."""
MAX_MODELLED_RECORDINGS, MAX_STATISTICS_RECORDINGS = 2500, 100

_MEASURED = slice(len(MEASURED_CHANNELS))


class Teacher:
    def __init__(self, store: FeatureStore, targets: MeasuredTargets, speech: Sequence[AlignedRecording]) -> None:
        sample = speech[:: len(speech) // MAX_MODELLED_RECORDINGS + 1]
        small_sample = sample[:: len(sample) // MAX_STATISTICS_RECORDINGS + 1]
        self.store, self.encoder_map = store, fit_encoder_map(store, targets)
        self.mean_posture = np.concatenate(list(map(_model_speech, small_sample))).mean(axis=0)
        moments = store.sum_moments(partial(_get_modelled_rows, store, self.mean_posture), sample)
        self.embedding_axes = fit_principal_axes(moments)
        self.modelled_weights = fit_ridge(moments, MODELLED_PENALTY)
        self.measured_weights = fit_ridge(targets.sum_moments(store, (0,)), MEASURED_PENALTY)
        self.measured_weights /= moments.compute_deviations(self.measured_weights)  # on other voices than its own
        deviations = np.sqrt(moments.yy / moments.count)
        deviations[_MEASURED] = targets.deviations
        blend = _blend_probes(self.modelled_weights, self.measured_weights)
        self.scale_mm = GAIN * deviations / moments.compute_deviations(blend)
        self.blender = self._fit_blender(small_sample)

    def label(self, item: tuple[AlignedRecording, Array | None]) -> Clip:
        """Return the training clip for an aligned recording and its normalized measurement, if it has one."""
        aligned, measurement = item
        _, audio, phones = LabelledAudio.read(aligned)
        features = self.store.read(aligned.recording)[0]
        tracks = self._estimate_tracks(aligned, features, len(phones), measurement)
        if aligned.recording.language.partition("-")[0] == MAP_LANGUAGE and not aligned.recording.is_sung:
            tracks = self.blender.blend_positions(self._apply_map(features, len(phones)), tracks)
        embeddings = upsample(features @ self.embedding_axes, len(phones)).astype(np.float16)
        return Clip(audio, tracks, phones, embeddings).settle()

    def _estimate_tracks(
        self, item: AlignedRecording, features: Array, frame_count: int, measurement: Array | None = None
    ) -> Array:
        estimate = features @ self.measured_weights
        if measurement is not None:
            estimate += MEASUREMENT_SHARE * np.nan_to_num(measurement - estimate)
        blend = _blend_probes(features @ self.modelled_weights, estimate)
        movement = couple_channels(_upsample_smoothly(blend, frame_count) * self.scale_mm)
        return correct_tracks(movement + self.mean_posture, item.segments, item.recording.is_sung)

    def _apply_map(self, features: Array, frame_count: int) -> Array:
        return _upsample_smoothly(apply_encoder_map(self.encoder_map, features), frame_count)

    def _fit_blender(self, sample: Sequence[AlignedRecording]) -> Blender:
        map_rows, probe_rows = [], []
        for item in sample:
            features = self.store.read(item.recording)[0]
            frame_count = STRIDE * len(features)
            is_speech = to_frame_phones(item.segments, frame_count) > 0
            map_rows.append(self._apply_map(features, frame_count)[is_speech])
            probe_rows.append(self._estimate_tracks(item, features, frame_count)[is_speech])
        comparison = compare_estimates(np.concatenate(map_rows), np.concatenate(probe_rows))
        return Blender(comparison, make_base_shares(1 - MAP_SHARE), GENERIC_ANATOMY)


def label_speech(
    store: FeatureStore,
    measured: Sequence[SpeechRecording],
    speech: Sequence[AlignedRecording],
    singing: Sequence[AlignedRecording],
    progress: Progress,
) -> VoiceClips:
    """Fit a teacher, and return its clips for `speech`, the `measured` recordings that have labels, and `singing`."""
    targets = MeasuredTargets(store, measured)
    items: list[tuple[AlignedRecording, Array | None]] = [(item, None) for item in (*singing, *speech)]
    items += [(AlignedRecording(r, r.segments), tracks) for r, tracks in targets.items if r.segments]
    clips = list(store.map(Teacher(store, targets, speech).label, items, progress, "Labelling"))
    return VoiceClips(speech=clips[len(singing) :], singing=clips[: len(singing)])


def _blend_probes(modelled: Array, measured: Array) -> Array:
    """Blend two probes' weights or outputs, of which `measured` lacks the velum's columns."""
    blend = modelled.copy()
    blend[:, _MEASURED] += (1 - MODELLED_SHARE) * (measured - blend[:, _MEASURED])
    return blend


def _upsample_smoothly(rows: Array, frame_count: int) -> Array:
    return np.asarray(gaussian_filter1d(upsample(rows, frame_count), SMOOTHING_FRAMES, axis=0))


def _model_speech(item: AlignedRecording) -> Array:
    frame_count = item.segments[-1].start + item.segments[-1].length
    return np.asarray(model_tracks(item.segments, frame_count)[to_frame_phones(item.segments, frame_count) > 0])


def _get_modelled_rows(store: FeatureStore, mean_posture: Array, item: AlignedRecording) -> tuple[Array, Array]:
    features, is_speech = store.read(item.recording)
    tracks = model_tracks(item.segments, STRIDE * len(features))[::STRIDE]
    return features[is_speech], tracks[is_speech] - mean_posture
