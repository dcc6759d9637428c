"""A model: features, a method and post stages, loaded once and shared by any number of streams."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from ..audio.reader import BLOCK_S
from ..core.constants import SAMPLE_RATE
from ..core.errors import SagittalError, format_validation_error
from ..core.input_files import PathLike
from ..core.options import Settings
from ..plugin.failures import describe_exception
from ..plugin.features import Features
from ..plugin.method import Method
from ..plugin.post import Post
from ..plugin.registry import installed
from ..plugin.stage import Parts, Request
from ..tracks.labels import Label
from ..tracks.provenance import Provenance, format_identifier
from ..tracks.track import Track
from .extras import list_extras, validate_extras
from .lookahead import LookaheadLimit, allocate_lookahead
from .model_file import Manifest, StageEntry, make_newer_release_error, make_unusable_error, read_model, write_model
from .stages import FEATURES, FIRST_POST, METHOD, get_catalogue, open_stage, restore_options, restore_stage, stage_entry
from .stream_batch import Batch, Pipeline

DEFAULT_MODEL = "default"
"""The name of the built-in model that is used when none is named."""


class Model:
    """A trained mapping from speech to positions: `features`, a `method` and `post_stages`. `load` opens one.

    Use `invert` for a whole recording, `stream` for one live speaker, and `batch` for many. A model is immutable, so
    any number of streams and threads may share it; `configured` returns a modified copy. `channels` names the columns
    of its output, and `anatomy` describes the vocal tract that they lie in.

    Args:
        manifest: The stages, anatomy and provenance, as `read_model` returns them.
        parts: The stored data of each stage in `manifest.pipeline`.
        name: The model's name in messages.
    """

    def __init__(self, manifest: Manifest, parts: list[Parts], name: str) -> None:
        restored = [
            restore_stage(get_catalogue(index), entry, parts[index], manifest.anatomy)
            for index, entry in enumerate(manifest.pipeline)
        ]
        self.manifest = manifest.model_copy(update={"pipeline": [entry for entry, _ in restored]})
        self.stages = [stage for _, stage in restored]
        self.name = name
        self.anatomy = manifest.anatomy
        self.channels = manifest.anatomy.channels

    @property
    def features(self) -> Features:
        """The stage that computes features from audio."""
        return cast(Features, self.stages[FEATURES])

    @property
    def method(self) -> Method:
        """The stage that estimates positions from features."""
        return cast(Method, self.stages[METHOD])

    @property
    def post_stages(self) -> list[Post]:
        """The stages that follow the method, in order."""
        return cast(list[Post], self.stages[FIRST_POST:])

    @property
    def any_voice(self) -> bool:
        """Whether the model is for any voice and estimates positions in the generic head, as the built-in models do."""
        provenance = self.manifest.provenance
        return bool(provenance.get("any_voice", "made_by" in provenance))

    def stream(
        self,
        sample_rate: int,
        *,
        lookahead: LookaheadLimit = None,
        audio_channels: int = 1,
        channel: int | None = None,
        labels: Sequence[Label] | None = None,
        extras: Iterable[str] = (),
    ) -> Pipeline:
        """Open a stream for one speaker.

        Args:
            sample_rate: The sample rate of the audio, in Hz.
            lookahead: The maximum lookahead in ms, `"all"`, or None for the model's default for live use.
            audio_channels: The number of audio channels in each block.
            channel: The audio channel to use, from 1. By default, the one that contains speech.
            labels: The spoken phones, in ARPAbet, IPA or SAMPA. `phone`, the visemes and the lips follow them.
            extras: The optional outputs to add, such as `spectrum`.
        """
        stages, request = self.stages, self._create_request(extras)
        if labels is not None:
            stages = self.configured(post=[get_phones_post()]).stages
            phones = sorted(map(Label._make, labels))
            request = replace(request, labels=labels if self.method.uses_labels else None, phones=phones)
        return Pipeline(stages, sample_rate, audio_channels, lookahead, request, channel)

    def batch(self, sample_rate: int, *, lookahead: LookaheadLimit = None, extras: Iterable[str] = ()) -> Batch:
        """Create an empty batch for many speakers. `sample_rate`, `lookahead` and `extras` are as for `stream`."""
        return Batch(self.stages, sample_rate, lookahead, self._create_request(extras))

    def _create_request(self, extras: Iterable[str]) -> Request:
        return Request(extras=validate_extras(extras, list_extras(self.stages)))

    def invert(
        self,
        audio: ArrayLike,
        sample_rate: int,
        *,
        lookahead: LookaheadLimit = "all",
        channel: int | None = None,
        labels: Sequence[Label] | None = None,
        extras: Iterable[str] = (),
    ) -> Track:
        """Estimate the track of a whole recording.

        Args:
            audio: (samples,) or (samples, channels) of floats within ±1, int16 or int32.
            sample_rate: The sample rate of `audio`, in Hz.
            lookahead: The maximum lookahead in ms, `"all"`, or None for the model's default for live use.
            channel: The audio channel to use, from 1. By default, the one that contains speech.
            labels: The spoken phones, in ARPAbet, IPA or SAMPA. `phone`, the visemes and the lips follow them.
            extras: The optional outputs to add, such as `spectrum`.
        """
        samples = np.atleast_1d(audio)
        channel_count = samples.shape[1] if samples.ndim > 1 else 1
        stream = self.stream(
            sample_rate,
            lookahead=lookahead,
            audio_channels=channel_count,
            channel=channel,
            labels=labels,
            extras=extras,
        )
        block_size = int(BLOCK_S * sample_rate)
        blocks = (samples[start : start + block_size] for start in range(0, len(samples), block_size))
        return replace(Track.join(stream.run(blocks)), provenance=Provenance(identify_model(self)))

    def lookahead_ms(self, lookahead: LookaheadLimit = None, sample_rate: int = SAMPLE_RATE) -> float:
        """Return how much audio after a frame can change it, given the limit `lookahead` and the `sample_rate`."""
        return allocate_lookahead(self.stages, sample_rate, lookahead)[1]

    def warm_up(self) -> None:
        """Run the model on noise, so that compilation and lazy initialisation do not delay real audio."""
        noise = np.random.default_rng(0).normal(0, 0.01, SAMPLE_RATE // 4)
        extras = [name for stage in self.stages for name in stage.extras]
        Track.join(self.stream(SAMPLE_RATE, extras=extras).run(np.array_split(noise, 25)))

    def configured(
        self, settings: Settings | None = None, post: Iterable[str] = (), parts_of: dict[str, Parts] | None = None
    ) -> "Model":
        """Return a model with other post stages, or other values for options that need no rebuild.

        Args:
            settings: Option values. A key is `NAME` for the method or `STAGE.NAME` for another stage, optionally
                followed by `.CHANNEL`.
            post: The names of post stages to add. `no-NAME` removes that stage.
            parts_of: Parts for post stages, by stage name.
        """
        entries = list(self.manifest.pipeline)
        for name in [post] if isinstance(post, str) else post:
            post_class = installed().posts[name.removeprefix("no-")]
            if name.startswith("no-"):
                entries[FIRST_POST:] = [entry for entry in entries[FIRST_POST:] if entry.name != post_class.name]
            elif name not in [entry.name for entry in entries[FIRST_POST:]]:
                position = len(entries)
                while post_class.follows is not None and position > FIRST_POST:
                    if entries[position - 1].name in post_class.follows:
                        break
                    position -= 1
                entries.insert(position, stage_entry(installed().posts, name, post_class.Options()))
        remaining = dict(settings or {})
        for index in (FEATURES, *range(FIRST_POST, len(entries)), METHOD):  # the method takes the remaining keys
            entry = entries[index]
            if stage_settings := remaining if index == METHOD else take_settings(remaining, entry.name):
                options = restore_options(get_catalogue(index)[entry.name], entry.options)
                updated = options.updated(stage_settings, self.channels, built=index < FIRST_POST)
                values = updated.model_dump(mode="json", include=set(vars(options)))
                entries[index] = entry.model_copy(update={"options": entry.options | values})
        if entries == self.manifest.pipeline and not parts_of:
            return self
        return self._copy_with_entries(entries, parts_of or {})

    def _copy_with_entries(self, entries: list[StageEntry], new_post_parts: dict[str, Parts]) -> "Model":
        """Return a model of `entries` that shares each stage whose entry and parts are unchanged."""
        current = list(zip(self.manifest.pipeline, self.stages))
        post_parts = {stage.name: stage.parts for stage in self.post_stages} | new_post_parts
        model = copy(self)
        model.manifest = self.manifest.model_copy(update={"pipeline": entries})
        model.stages = []
        for index, entry in enumerate(entries):
            parts = self.stages[index].parts if index < FIRST_POST else post_parts.get(entry.name, {})
            unchanged = [stage for old_entry, stage in current if old_entry is entry and stage.parts is parts]
            model.stages += unchanged or [open_stage(get_catalogue(index), entry, parts, self.anatomy)]
        return model

    def save(self, path: PathLike) -> None:
        """Write the model to the file `path`, which `load` opens in this and every later release."""
        write_model(Path(path), self.manifest, [stage.parts for stage in self.stages])


def load(model: PathLike = DEFAULT_MODEL, *, post: Iterable[str] = (), settings: Settings | None = None) -> Model:
    """Open a model.

    `load(post=["blendshapes"]).invert(audio, rate)["jawOpen"]` is a column that a post stage adds.

    Args:
        model: The path of a model file, or the name of a built-in model.
        post: The post stages to add, as with `--post`. `no-NAME` removes one.
        settings: Option values, as with `--set`. See `Model.configured`.
    """
    built_in = installed().models
    path = built_in[model] if isinstance(model, str) and model in built_in else Path(model)
    if not path.is_file():
        raise SagittalError(f"{model}: no such model file; the built-in models are {', '.join(built_in.items)}")
    manifest, parts = read_model(path)
    try:
        loaded = Model(manifest, parts, Path(model).name)
    except SagittalError as error:
        newer_release_error = make_newer_release_error(path, str(error), manifest.provenance)
        raise newer_release_error or SagittalError(f"{path}: {error}") from error
    except ValidationError as error:
        raise make_unusable_error(path, format_validation_error(error), manifest.provenance) from error
    except Exception as error:
        raise make_unusable_error(path, describe_exception(error), manifest.provenance) from error
    return loaded.configured(settings, post)


def get_phones_post() -> str:
    """Return the name of the post stage that applies known phones."""
    return installed().defaults["phones-post"]


def take_settings(settings: dict[str, Any], stage: str) -> dict[str, Any]:
    """Remove the keys with the prefix `stage` and a dot from `settings`, and return them without it."""
    keys = [key for key in settings if key.startswith(f"{stage}.")]
    return {key.removeprefix(f"{stage}."): settings.pop(key) for key in keys}


_digests: WeakKeyDictionary[Model, str] = WeakKeyDictionary()


def identify_model(model: Model) -> str:
    """Return `NAME@DIGEST` for `model`. The digest covers its stages, their options and parts, and its anatomy."""
    if model not in _digests:
        digest = hashlib.sha256(model.manifest.model_dump_json(include={"pipeline", "anatomy"}).encode())
        for stage in model.stages:
            for _, part in sorted(stage.parts.items()):
                if isinstance(part, np.ndarray | np.generic):
                    digest.update(np.ascontiguousarray(part).data)
                else:
                    digest.update(part if isinstance(part, bytes) else json.dumps(part, default=repr).encode())
        _digests[model] = digest.hexdigest()
    return format_identifier(model.name, _digests[model])
