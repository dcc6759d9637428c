"""Packs the trained networks, the encoder's map and memories of the training speech as the built-in models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

from sagittal import (
    SAMPLE_RATE,
    Anatomy,
    Array,
    Example,
    Head,
    Manifest,
    Model,
    Parts,
    Stage,
    Track,
    Training,
    build_from,
    installed,
    phone_postures,
    stage_entry,
    with_features,
)
from sagittal_plugins import Learned, Linear, Spread

from .alignment import LabelledAudio
from .encoder_map import make_base_shares
from .head import CLOSED_LIPS_MM, GENERIC_ANATOMY, REST
from .phones import AS_ARPABET, PHONE_NAMES

MEMORY_FRAMES, SPACE_FRAMES = 16_000, 200_000
MAX_MEMORY_UTTERANCE_FRAMES = 600
POSTURE_RECORDINGS, BLEND_RECORDINGS = 150, 30
LARGE_NETWORK_SHARE = 0.5
PRESS_MM = {
    "default": (1.2, 3.5),
    "bilstm": (1.5, 2.2),
    "large": (1.5, 2.2),
    "gmem": (4.5, 4.5),
    "codebook": (4.5, 4.5),
}
"""For the lips and for the tongue. A model with more lookahead needs less help to close, and the help costs a little
correlation. The networks' loss already closes the lips hardest, and more help would close them falsely in a room."""
WARM_UP_S = 0.4

SPREAD_MM = (1.2, 1.4, 1.9, 2.6, 1.2, 1.6, 3.5, 3.7, 3.1, 2.8, 3.1, 3.2, 1.1, 2.0)
"""For each channel, the 90th percentile of the default model's error over 1.645, with each speaker's offset removed.

It is from MOCHA's dev list, with a margin of about 8% for other speakers and for rooms."""
WIDENING = ((7.0, 11.0, 15.5, 24.0, 30.0), (1.13, 1.08, 1.05, 1.02, 1.0))
"""Level ranges in dB, and the factor by which that error grows at them in white noise."""

DESCRIPTIONS = {
    "default": "Any voice, live: a causal LSTM.",
    "bilstm": "Any voice, on whole files: Fang's BiLSTM.",
    "large": "Any voice, best on whole files: a map and a BiLSTM on Whisper's encoder. Needs the extra `encoder`.",
    "gmem": "Any voice: a generative episodic memory.",
    "codebook": "Any voice: a codebook with a continuity cost.",
}
PROVENANCE = {
    "made_by": "sagittal recipe, which does not use the options of `sagittal build` for networks",
    "corpus": "USC-TIMIT (Narayanan and others, 2014), LibriSpeech dev-clean (Vassil Panayotov), speechocean762 "
    "(Junbo Zhang and others), VCTK (Yamagishi and others), Speech Commands (Pete Warden), vocadito (Bittner and "
    "others) and VocalSet (Wilkins and others), CC BY 4.0; Common Voice (Mozilla) and the Rhasspy voices kerstin, "
    "nathalie and flemishguy, CC0; Asterisk's Italian (Carlo Flora) and Russian (Maxim Topal) prompts, CC BY 3.0; "
    "festvox-ru (Nickolay V. Shmyrev), BSD-like",
    "tracks": "USC-TIMIT's measured movement, carried to other speech by Whisper; the velum and contact are modelled",
    "spread": "about the speaker's own mean position, from summary figures of the distance to real speakers",
}


def assemble_models(
    networks: Mapping[str, Parts],
    encoder: Stage,
    encoder_map: Parts,
    speech: Sequence[LabelledAudio],
    fingerprints: list[str],
) -> dict[str, Model]:
    """Return every built-in model by name. `fingerprints` identify the measured recordings that they learned from."""
    shuffled = [speech[index] for index in np.random.default_rng(0).permutation(len(speech))]
    anatomy = _measure_anatomy(finish_model(wrap_network(networks["default"])), shuffled[:POSTURE_RECORDINGS])
    models = {name: wrap_network(networks[name], anatomy) for name in ("default", "bilstm")}
    models["large"] = _build_large(encoder, encoder_map, networks["large"], anatomy, shuffled[:BLEND_RECORDINGS])
    models |= _build_memories(shuffled, models["bilstm"], models["default"])
    return {name: finish_model(model, name, also_seen=fingerprints) for name, model in models.items()}


def wrap_network(parts: Parts, anatomy: Anatomy = GENERIC_ANATOMY) -> Model:
    """Return a model of the network `parts`, with no post stage."""
    registry = installed()
    method, name = ("bilstm", "bilstm") if parts["layout"]["bidirectional"] else ("lstm", "default")
    pipeline = [
        stage_entry(registry.features, "levelled-mel", registry.features["levelled-mel"].Options()),
        stage_entry(registry.methods, method, registry.methods[method].Options()),
    ]
    return Model(Manifest(pipeline=pipeline, anatomy=anatomy), [{}, parts], name)


def finish_model(model: Model, name: str = "default", **provenance: Any) -> Model:
    """Add the description, the `provenance` and the post stages of the built-in model `name`."""
    provenance = model.manifest.provenance | {"sagittal": version("sagittal")} | PROVENANCE | provenance
    manifest = model.manifest.model_copy(update={"description": DESCRIPTIONS[name], "provenance": provenance})
    lip_press, tongue_press = PRESS_MM[name]
    return Model(manifest, [stage.parts for stage in model.stages], name).configured(
        {
            "plausible.closed_lips": CLOSED_LIPS_MM,
            "plausible.warm_up": WARM_UP_S,
            "plausible.press": tongue_press,
            "plausible.press.ll_y": lip_press,
        },
        ["plausible", "spread"],
        {"spread": Spread.make_fixed_parts(np.array(SPREAD_MM), *WIDENING)},
    )


def _build_large(
    encoder: Stage, encoder_map: Parts, network: Parts, anatomy: Anatomy, speech: Sequence[LabelledAudio]
) -> Model:
    """Return a model that blends `encoder_map` and `network` on `encoder`, with no post stage."""

    def wrap_method(name: str, parts: Parts) -> Model:
        registry = installed()
        pipeline = [
            stage_entry(registry.features, encoder.name, encoder.options),
            stage_entry(registry.methods, name, registry.methods[name].Options(features=encoder.name)),
        ]
        return Model(Manifest(pipeline=pipeline, anatomy=anatomy), [encoder.parts, parts], "large")

    estimate, base_estimate = (
        np.concatenate([model.invert(item.audio, SAMPLE_RATE).values[item.phones > 0] for item in speech])
        for model in (wrap_method("linear", encoder_map), wrap_method("bilstm", network))
    )
    shares = make_base_shares(LARGE_NETWORK_SHARE)
    return wrap_method("linear", Linear.add_base(encoder_map, network, estimate, base_estimate, shares))


def _measure_anatomy(model: Model, speech: Sequence[LabelledAudio]) -> Anatomy:
    """Use the model's own travel and postures, so that a well-pronounced phone lands on its posture."""
    positions = Track.join([model.invert(item.audio, SAMPLE_RATE) for item in speech]).values
    phones = np.concatenate([item.phones for item in speech])
    shapes = Head(model.anatomy).shapes(REST)
    measurements = {
        "travel": tuple(positions[phones > 0].std(axis=0, dtype=float).round(2).tolist()),
        "postures": phone_postures(positions, _get_phone_names(phones)),
        "outline": {name: tuple(map(tuple, shape[::3].round(1).tolist())) for name, shape in shapes.items()},
    }
    return model.anatomy.model_copy(update=measurements)


def _build_memories(speech: Sequence[LabelledAudio], teacher: Model, base: Model) -> dict[str, Model]:
    """Store the movement of `teacher`, which has learned to close, and match in a space on top of `base`."""
    speech = [item for item in speech if len(item.phones) < MAX_MEMORY_UTTERANCE_FRAMES]
    ends = np.cumsum([len(item.phones) for item in speech])
    examples = [_make_example(item, teacher) for item in speech[: np.searchsorted(ends, SPACE_FRAMES) + 1]]
    training = Training(teacher.anatomy, examples, [])
    features = Learned(Learned.Options(), Learned.build_on_base(base, training), teacher.anatomy)
    stored = with_features(replace(training, train=examples[: np.searchsorted(ends, MEMORY_FRAMES) + 1]), features)
    return {name: build_from(name, stored, installed().methods[name].Options()) for name in ("gmem", "codebook")}


def _make_example(item: LabelledAudio, teacher: Model) -> Example:
    first, last = np.flatnonzero(item.phones)[[0, -1]]
    return Example(
        item.name,
        np.empty(0),
        teacher.invert(item.audio, SAMPLE_RATE).values,
        slice(max(first - 15, 0), last + 15),
        _get_phone_names(item.phones),
        lambda: (item.audio, SAMPLE_RATE),
        slice(first, last + 1),
    )


def _get_phone_names(phones: Array) -> Array:
    return np.asarray(np.array(PHONE_NAMES)[AS_ARPABET[phones]])
