"""Blends the built-in model, which was trained on far more speakers, into an any-voice model."""

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle
from typing import Any, ClassVar

import numpy as np

import sagittal
from sagittal import (
    Anatomy,
    Array,
    Columns,
    Lookahead,
    Options,
    Output,
    Parts,
    Post,
    Request,
    SagittalError,
    StoredStage,
    Stream,
    Track,
    Training,
    join_columns,
    option,
)

from ..blending import CONTACT_RAMP_MM, DEFAULT_BASE_SHARE, Blender, compare_estimates, get_measured_channel_mask
from ..features.encoder import Encoder
from .embedded_model import embed_model, load_embedded_model, open_audio_stream

MAX_EXAMPLE_COUNT = 30
ENCODER_SHARE = 0.3  # a pretrained encoder already generalizes across speakers
GENERIC_MAP_SHARE = 0.15  # the generic map is already fitted to the built-in model
CALIBRATION_SPEEDS = (0.8, 1.25)  # variance drops on unseen voices, so the gain is measured on resampled speech


class BlendOptions(Options):
    share: float | None = option(
        None,
        f"The built-in model's share of a measured channel; by default {DEFAULT_BASE_SHARE}, or less with an encoder.",
        per_channel=True,
        rebuild=False,
        ge=0,
        le=1,
    )


class Blend(Post):
    """Part of a model for any voice: mixes in the built-in model, which alone gives the unmeasured channels."""

    name = "blend"
    Options = BlendOptions
    options: BlendOptions
    uses_audio = detects_speech = True
    version = 2
    constants: ClassVar[dict[str, Any]] = {"contact_ramp": list(CONTACT_RAMP_MM)}

    @classmethod
    def migrate(cls, stored: StoredStage) -> StoredStage:
        return replace(stored, constants={"contact_ramp": []})

    @classmethod
    def learn(cls, training: Training, invert: Callable[[Array, int], Track], options: BlendOptions) -> Parts:
        """Embed the built-in model, and measure the gain that restores the variance lost by regression."""
        if not training.any_voice:
            raise SagittalError("post stage 'blend' requires an any-voice model; build with --set voice=any")
        if "base_share" in training.provenance and options.share is None:  # already blended into the output layer
            return {}
        examples = training.dev or training.train
        examples = examples[:: len(examples) // MAX_EXAMPLE_COUNT + 1]
        base_model, estimates, base_estimates = sagittal.load(), [], []
        for example, speed in zip(training.progress(examples, "Blending"), cycle(CALIBRATION_SPEEDS)):
            audio, sample_rate = example.audio()
            track = base_model.invert(audio, round(sample_rate * speed))
            speech_mask = track["speech"] if track["speech"].any() else slice(None)
            base_estimates.append(track.values[speech_mask])
            estimates.append(invert(audio, round(sample_rate * speed)).values[speech_mask])
        comparison = compare_estimates(np.concatenate(estimates), np.concatenate(base_estimates))
        weighting = {"share": _get_default_share(training), "measured": get_measured_channel_mask(training)}
        # The base's post stages are omitted, because they follow this stage in the new model.
        return embed_model(base_model, 2) | comparison | weighting

    def __init__(self, options: BlendOptions, parts: Parts, anatomy: Anatomy) -> None:
        if not parts:
            raise SagittalError("post stage 'blend' can only be added at build time, with --set voice=any")
        super().__init__(options, parts, anatomy)
        self.base_model = load_embedded_model(parts, self.name)
        base_lookahead = self.base_model.method.lookahead
        self.lookahead = Lookahead(base_lookahead.least, base_lookahead.least, base_lookahead.most)
        overrides = [options.for_channel(channel).share for channel in self.channels]
        shares = np.where(parts["measured"], [parts["share"] if share is None else share for share in overrides], 1)
        self.blender = Blender(parts, shares, anatomy, self.constants["contact_ramp"])

    def open(self, request: Request) -> Stream[Columns]:
        return _BlendStream(self, request.lookahead)


def _get_default_share(training: Training) -> float:
    if "generic_share" in training.provenance:
        return GENERIC_MAP_SHARE
    return ENCODER_SHARE if isinstance(training.features, Encoder) else DEFAULT_BASE_SHARE


class _BlendStream(Stream[Columns]):
    def __init__(self, stage: Blend, lookahead: int) -> None:
        self.stage = stage
        self.base_stream = open_audio_stream(stage.base_model, lookahead)
        self.pending: Columns = {}

    def push(self, frames: Columns) -> Output:
        self.pending = join_columns([self.pending, {"values": frames["values"]}])
        return self._blend(self.base_stream.push(frames["audio"].ravel()))

    def flush(self) -> Output:
        return self._blend(self.base_stream.flush().rows(slice(len(self.pending["values"]))))

    def _blend(self, base_track: Track) -> Output:
        if not len(base_track):
            return None
        estimate, self.pending["values"] = np.split(self.pending["values"], [len(base_track)])
        values = self.stage.blender.blend_positions(estimate, base_track.values)
        return {name: column for name, column in base_track.extras.items() if name != "level"} | {"values": values}
