"""Model building from a corpus, with any registered method."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..core.errors import SagittalError, StageError, require
from ..core.input_files import PathLike
from ..core.options import Settings
from ..core.progress import Progress, quietly
from ..inference.model import Model, load, take_settings
from ..inference.model_file import Manifest
from ..inference.stages import stage_entry
from ..plugin.features import Features
from ..plugin.method import AUTO_FEATURES, MethodOptions
from ..plugin.registry import installed
from ..plugin.training import Training
from .any_voice import map_to_generic_head
from .corpus import Corpus
from .examples import read_training
from .features import with_features

MAX_DEV_FRAMES = 12_000


def build(
    method: str,
    corpus: Corpus | PathLike | Sequence[PathLike],
    settings: Settings | None = None,
    *,
    post: Iterable[str] = (),
    progress: Progress = quietly,
    checkpoints: Path | None = None,
) -> Model:
    """Build a model from the train split of a corpus. One speaker gives a model of that speaker, several any voice.

    Args:
        method: The name of a registered method, such as `gmem` or `lstm`.
        corpus: A `Corpus`, a corpus directory, or a sequence of directories.
        settings: The options of the method and of the other stages, with the keys of `--set`.
        post: The names of additional post stages.
        progress: Wraps each long loop, to report its progress.
        checkpoints: A directory from which an interrupted build resumes.
    """
    method_class = installed().methods[method]  # an unknown name fails before the corpus is read
    corpus = (corpus if isinstance(corpus, Corpus) else Corpus(corpus)).checked(progress)
    post = list(post)
    method_settings, posts = split_settings(settings or {}, post, corpus.channels)
    options, feature_settings = method_options(method, method_settings, corpus.channels)
    training = replace(prepare_training(corpus, options, progress), checkpoints=checkpoints)
    training = add_features(training, method_class.features_for(options) or options.features, feature_settings)
    model = add_posts(build_from(method, training, options), posts, training)
    return model.configured(post=[name for name in post if name.startswith("no-")])  # also removes inherited stages


def prepare_training(corpus: Corpus, options: MethodOptions, progress: Progress = quietly) -> Training:
    """Read the examples of `corpus`, without features, as `options` require. `progress` reports each step."""
    require("scipy", "research", "building a model")
    training = read_training(corpus, options.track_filter, progress)
    has_several_speakers = len({example.speaker for example in training.train}) > 1
    if options.voice == "any" or (options.voice == "auto" and has_several_speakers):
        return map_to_generic_head(training, load())
    return training


def split_settings(
    settings: Settings, post: Iterable[str], channels: Sequence[str]
) -> tuple[dict[str, Any], dict[str, Settings]]:
    """Split `settings` into the method's and those of each stage in `post`, validated for `channels`."""
    defaults = installed().defaults
    method_settings = dict(settings)
    names = [defaults["speech-post"], *post, defaults["post"], defaults["voice-post"]]
    posts: dict[str, Settings] = {}
    if any(key.startswith(f"{_get_blend_name()}.") for key in method_settings):
        names.append(_get_blend_name())
    for name in names:
        stage_class = installed().posts[name.removeprefix("no-")]
        if f"no-{stage_class.name}" not in names and name not in posts:
            posts[name] = take_settings(method_settings, name)
            stage_class.Options().updated(posts[name], channels)
    return method_settings, posts


def method_options(method: str, settings: Settings, channels: Sequence[str]) -> tuple[Any, dict[str, Any]]:
    """Return the options of `method`, validated for `channels`, and the `FEATURES.NAME` keys of `settings`."""
    stage_class, method_settings = installed().methods[method], dict(settings)
    defaults = stage_class.Options()
    top_level_options = defaults.updated(
        {key: value for key, value in method_settings.items() if "." not in key}, channels
    )
    prebuilt_features = stage_class.features_for(top_level_options)
    features = prebuilt_features or _get_features_class(top_level_options.features)
    feature_settings = take_settings(method_settings, "features") | take_settings(method_settings, features.name)
    features.Options().updated(feature_settings, channels, built=prebuilt_features is not None)
    return defaults.updated(method_settings | {"features": features.name}, channels), feature_settings


def add_posts(model: Model, posts: Mapping[str, Settings], training: Training) -> Model:
    """Append the stages in `posts` to `model`, fitting trainable ones on its estimates for `training.dev`.

    An any-voice model is first blended with the built-in model, unless its method did that, and inherits its post
    stages. A model that detects speech gets no speech stage.
    """
    training = replace(training, provenance=model.manifest.provenance)  # includes the method's additions
    if training.any_voice:
        model = _copy_posts(_add_post(model, _get_blend_name(), posts.get(_get_blend_name(), {}), training), load())
    for name, settings in posts.items():
        if name != installed().defaults["speech-post"] or not any(stage.detects_speech for stage in model.stages):
            model = _add_post(model, name, settings, training)
    return model


def _add_post(model: Model, name: str, settings: Settings, training: Training) -> Model:
    stage_class, learned = installed().posts[name], {}
    if stage_class.learns() and name not in [stage.name for stage in model.post_stages]:
        dev = training.dev[:: sum(len(example.tracks) for example in training.dev) // MAX_DEV_FRAMES + 1]
        options = stage_class.Options().updated(settings, training.channels)
        learned[name] = stage_class.learn(replace(training, dev=dev), model.invert, options)
        if not learned[name]:
            return model
    return model.configured({f"{name}.{key}": value for key, value in settings.items()}, [name], learned)


def _copy_posts(model: Model, source: Model) -> Model:
    manifest = model.manifest.model_copy(update={"pipeline": model.manifest.pipeline + source.manifest.pipeline[2:]})
    return Model(manifest, [stage.parts for stage in (*model.stages, *source.post_stages)], model.name)


def _get_blend_name() -> str:
    return installed().defaults["any-voice-post"]


def add_features(training: Training, name: str | Features, settings: Settings | None = None) -> Training:
    """Return `training` with the features `name`, fitted with `settings`. `name` may also be a built stage."""
    if isinstance(name, Features):
        return with_features(training, name)
    stage_class = _get_features_class(name)
    options = stage_class.Options().updated(settings or {}, training.channels)
    return with_features(training, stage_class(options, stage_class.learn(training, options), training.anatomy))


def _get_features_class(name: str) -> type[Features]:
    return installed().features[installed().defaults["features"] if name == AUTO_FEATURES else name]


def build_from(method: str, training: Training, options: MethodOptions) -> Model:
    """Build a model with `method` and `options` from `training`, whose features several builds can share."""
    registry, features = installed(), training.features
    assert features is not None
    training = replace(training, provenance=dict(training.provenance))  # the method may add to it
    options = options.model_copy(update={"features": features.name})
    try:
        parts = registry.methods[method].build(training, options)
    except (SagittalError, MemoryError):
        raise
    except Exception as error:
        raise StageError(f"stage {method!r} failed to build: {type(error).__name__}: {error}") from error
    manifest = Manifest(
        pipeline=[
            stage_entry(registry.features, features.name, features.options).model_copy(
                update={"constants": dict(features.constants)}
            ),
            stage_entry(registry.methods, method, options),
        ],
        anatomy=training.anatomy,
        provenance={"sagittal": version("sagittal")} | training.provenance,
    )
    return Model(manifest, [features.parts, parts], method)
