"""Reads one input of `plot`: a time range of its track, with its audio and labels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import sagittal
from sagittal import FRAME_RATE, Anatomy, Array, AudioFile, Label, Model, SagittalError, Settings, Track, Utterance

from ..batch import find_sidecar_recording

CONTEXT_S = 2.0  # extra audio inverted on each side of the range, to warm up the model
MAX_AUDIO_S = 60

Tiers = dict[str, list[Label]]


@dataclass(frozen=True)
class PlotInput:
    name: str
    track: Track
    """Extends `CONTEXT_S` beyond the range on each side, to include whole gestures."""
    anatomy: Anatomy
    start: float
    end: float
    audio: tuple[Array, int] | None
    """Mono samples from `start` to `end`, and their rate; None without audio or if longer than `MAX_AUDIO_S`."""
    tiers: Tiers
    """Labels by tier title, with the phone tier last."""
    is_any_voice: bool
    """Whether `track` comes from a model for any voice, and so has that model's origin and not the speaker's."""
    audio_path: Path
    """The file that `audio` was read from."""
    file_tiers: Tiers
    """Every tier of the label file, which may hold corrected landmarks."""
    offsets: Array | None = None
    """What has been subtracted from each channel of `track` to move it to a measured speaker's origin."""

    @property
    def visible_track(self) -> Track:
        return self.track.rows((self.track.times >= self.start) & (self.track.times <= self.end))

    def get_posture(self, time: float) -> Array:
        """Return the frame nearest to `time`, in the coordinates of `anatomy`."""
        values: Array = self.track.values[np.abs(self.track.times - time).argmin()]
        return values if self.offsets is None else values + self.offsets

    def remove_offsets(self, offsets: Array, anatomy: Anatomy) -> "PlotInput":
        """Subtract `offsets` from the channels, and derive the tract variables from the measured `anatomy`."""
        track = replace(self.track, values=self.track.values - offsets)
        variables = sagittal.tract_variables(anatomy, track.select_values(anatomy.channels))
        return replace(self, track=replace(track, extras=track.extras | variables), offsets=offsets)

    def find_speech_midpoint(self) -> float:
        """Return the midpoint of the middle phone in the range, or of the range if there are no phones."""
        phones = list(self.tiers.values())[-1] if self.tiers else []
        middles = [
            (a + b) / 2 for a, b, phone in phones if sagittal.ipa(phone) and self.start <= (a + b) / 2 <= self.end
        ]
        return middles[len(middles) // 2] if middles else (self.start + self.end) / 2


def align_origins(inputs: list[PlotInput]) -> list[PlotInput]:
    """Move the any-voice estimates among `inputs` to the origin of the first measured track, as `evaluate` does.

    All are moved by the offsets of the first, so that their differences are preserved.
    """
    measured = next((plot_input for plot_input in inputs if not plot_input.track.estimated), None)
    estimate = next((plot_input.track for plot_input in inputs if plot_input.is_any_voice), None)
    if measured is None or estimate is None:
        return inputs
    times = measured.track.times
    is_scored = (times >= estimate.times[0]) & (times <= estimate.times[-1])
    if "speech" in estimate and estimate["speech"].any():  # in a pause, a model returns to rest and a speaker need not
        is_scored &= sagittal.interpolate_frames(times, estimate.times, estimate["speech"] > 0)
    values = sagittal.interpolate_frames(times[is_scored], estimate.times, estimate.values)
    offsets = sagittal.compute_offsets([(values, measured.track.select_values(estimate.channels)[is_scored])])
    if np.isnan(offsets).all():
        return inputs
    return [
        plot_input.remove_offsets(np.nan_to_num(offsets), measured.anatomy) if plot_input.is_any_voice else plot_input
        for plot_input in inputs
    ]


@dataclass(frozen=True)
class InputReader:
    """Reads inputs according to the command's options."""

    model: Model
    start: float
    end: float
    format: str | None
    settings: Settings
    tier: str | None
    channel: int | None

    def read(self, path: Path, name: str) -> PlotInput:
        utterance, palate = sagittal.find_utterance(path) or (None, ())
        anatomy, label_scale = self.model.anatomy, 1.0
        if sagittal.is_recording(path):
            audio_path: Path | None = path
            track = self._invert(path)
        else:
            read_track = utterance.config.read_track if utterance else sagittal.read_track
            track = read_track(path, self.format, self.settings)
            if not track.estimated:
                overrides = dict(self.settings) | ({"format": self.format} if self.format else {})
                correction = sagittal.check_track_file(path, overrides, self.tier).correction
                track, label_scale = correction.apply(track), correction.label_scale
            has_audio_file = utterance and utterance.audio_path != utterance.track_path
            audio_path = utterance.audio_path if utterance and has_audio_file else find_sidecar_recording(path)
            if not anatomy.holds(track):
                anatomy = Anatomy.of(track.channels, track.values, palate)
        times = track.times[(track.times >= self.start) & (track.times <= self.end)]
        if not len(times):
            raise SagittalError(f"{path}: no frames between --start {self.start:g} and --end {self.end:g}")
        start, end = float(times[0]), float(times[-1])
        track = track.rows((track.times >= start - CONTEXT_S) & (track.times <= end + CONTEXT_S))
        track = replace(track, extras=sagittal.tract_variables(anatomy, track.values) | track.extras)
        audio = _read_audio(audio_path, path, max(start, 0), end, self.channel) if end - start <= MAX_AUDIO_S else None
        is_any_voice = anatomy is self.model.anatomy and self.model.any_voice
        tiers, file_tiers = self._read_tiers(path, track, utterance, label_scale)
        return PlotInput(name, track, anatomy, start, end, audio, tiers, is_any_voice, audio_path or path, file_tiers)

    def _invert(self, path: Path) -> Track:
        """Invert the range of `path`, starting at a whole second so that frames and samples stay aligned."""
        start_second = int(max(self.start - CONTEXT_S, 0))
        with AudioFile(path) as file:
            stream = self.model.stream(
                file.sample_rate, lookahead="all", audio_channels=file.audio_channels, channel=self.channel
            )
            track = Track.join(stream.run(_read_blocks(file, start_second, self.end + CONTEXT_S)))
        return replace(track, times=(track.seq + start_second * FRAME_RATE) / FRAME_RATE)

    def _read_tiers(self, path: Path, track: Track, utterance: Utterance | None, scale: float) -> tuple[Tiers, Tiers]:
        """Return the tiers to draw, with the label file's times multiplied by `scale`, and all of that file's."""
        labels_path = utterance.labels_path if utterance else None
        if labels_path is None:
            labels_path = sagittal.find_labels(path.parent, path.stem)
        settings = dict(utterance.config.labels) if utterance else {}
        format = settings.pop("format", None)
        settings |= {"tier": self.tier} if self.tier else {}
        all_tiers, tiers, phones = {}, {}, []
        if labels_path and (format or sagittal.format_for(labels_path, "read_labels")):
            all_tiers = sagittal.read_tiers(labels_path, format, settings)
            tiers = {name: labels for name, labels in all_tiers.items() if sagittal.is_word_tier(name)}
            if "tier" in settings or len(all_tiers) > len(tiers):
                phones = sagittal.read_labels(labels_path, format, settings)
                phones = utterance.config.rename_phones(phones) if utterance else phones
        if phones:
            origin = sagittal.get_label_origin(phones)
            tiers["phones" if origin == sagittal.GIVEN else f"phones,\n{origin}"] = phones
        tiers = {
            title: [label._replace(start=label.start * scale, end=label.end * scale) for label in labels]
            for title, labels in tiers.items()
        }
        if not phones and "phone" in track:
            labels = sagittal.phone_labels(track["phone"], track.times)
            tiers["phones,\nmodel-labelled"] = [label._replace(phone=sagittal.ipa(label.phone)) for label in labels]
        return tiers, all_tiers


def _read_blocks(file: AudioFile, start: float, end: float) -> Iterator[Array]:
    remaining_count = (end - start) * file.sample_rate
    for block in file.blocks(start=round(start * file.sample_rate)):
        yield block[: math.ceil(min(remaining_count, len(block)))]
        if (remaining_count := remaining_count - len(block)) <= 0:
            return


def _read_audio(
    audio_path: Path | None, path: Path, start: float, end: float, channel: int | None
) -> tuple[Array, int] | None:
    if audio_path:
        with AudioFile(audio_path) as file:
            blocks, rate = list(_read_blocks(file, start, end)), file.sample_rate
    elif sagittal.format_for(path, "read_audio"):
        try:
            samples, rate = sagittal.read_embedded_audio(path)
        except SagittalError:  # the file has no embedded audio
            return None
        blocks = [samples.reshape(len(samples), -1)[round(start * rate) : round(end * rate)]]
    else:
        return None
    if not sum(map(len, blocks)):
        return None
    samples = np.concatenate(blocks)
    if (channel or 1) > samples.shape[1]:
        raise SagittalError(f"{audio_path or path}: --channel must be in [1, {samples.shape[1]}], got {channel}")
    return samples[:, (channel or sagittal.speech_channel(blocks, rate)) - 1], rate
