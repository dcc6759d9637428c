"""Grid search on the dev split, per channel where an option allows it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

import sagittal
from sagittal import (
    Array,
    Corpus,
    Example,
    MethodOptions,
    Model,
    OptionInfo,
    Progress,
    SagittalError,
    Settings,
    Stage,
    Training,
    add_features,
    add_posts,
    build_from,
    method_options,
    prepare_training,
    run_stage,
    split_settings,
    unknown_name,
)

from ..parallel import Workers
from . import statistics

GridPoint = tuple[tuple[str, Any], ...]
"""One value for each option that is searched."""
FEATURES_PREFIX = "features."
"""The prefix of the feature stage's option names."""


@dataclass(frozen=True)
class GridSearch:
    """The state that a worker needs. `identity` is the cache key, because each job unpickles a new copy."""

    method: str = field(compare=False)
    corpus: Corpus = field(compare=False)
    settings: GridPoint = field(compare=False)
    posts: tuple[tuple[str, GridPoint], ...] = field(compare=False)
    checkpoints: Path = field(compare=False)
    identity: str = field(default_factory=lambda: uuid4().hex)

    def parse_options(self, settings: Settings, channels: Sequence[str] = ()) -> tuple[Any, dict[str, Any]]:
        """Return the method's options and the features' settings, with `settings` overriding the user's."""
        return method_options(self.method, {**dict(self.settings), **settings}, channels or self.corpus.channels)

    @cached_property
    def option_infos(self) -> dict[str, OptionInfo]:
        """Every searchable option. Changing an option of the features always requires a rebuild."""
        registry, (options, _) = sagittal.installed(), self.parse_options({})
        method_class = registry.methods[self.method]
        infos = method_class.Options.describe()
        if not method_class.features_for(options):
            for name, info in registry.features[options.features].Options.describe().items():
                infos[FEATURES_PREFIX + name] = replace(info, rebuild=True, per_channel=False)
        for post, _ in self.posts:
            infos |= {f"{post}.{name}": info for name, info in registry.posts[post].Options.describe().items()}
        return infos

    def get_axes(self, settings: Settings, grids: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
        """Return the values to try per option: its default grid, unless `settings` fixes it or `grids` overrides it."""
        features_prefix = f"{self.parse_options({})[0].features}."
        fixed, user_grids = (
            {_normalize_key(key, features_prefix): mapping[key] for key in mapping} for mapping in (settings, grids)
        )
        for name in user_grids.keys() - self.option_infos.keys():
            raise unknown_name("option", name, self.option_infos)
        preset = sagittal.installed().methods[self.method].Options.presets.get(settings.get("preset", ""), {})
        excluded = {".".join(key.split(".")[:length]) for key in fixed for length in (1, 2)}
        excluded |= {name for name in preset if name in self.option_infos and not self.option_infos[name].per_channel}
        if "features" in user_grids:  # feature options do not carry over between feature types
            excluded |= {name for name in self.option_infos if name.startswith(FEATURES_PREFIX)}
        return {
            name: info.grid for name, info in self.option_infos.items() if info.grid and name not in excluded
        } | user_grids


def _normalize_key(key: str, features_prefix: str) -> str:
    """Map a key such as `mfcc.bands` to its synonym `features.bands`."""
    return FEATURES_PREFIX + key.removeprefix(features_prefix) if key.startswith(features_prefix) else key


def tune_method(
    method: str,
    corpus: Corpus,
    settings: Settings,
    grids: Mapping[str, Sequence[Any]],
    post: Sequence[str],
    checkpoints: Path,
    workers: Workers,
    progress: Progress,
    grids_in_travel: bool = False,
) -> Model:
    """Build `method` with the best grid point, which its provenance lists. Options in `settings` are not searched.

    With `grids_in_travel`, distances in `grids` are in standard deviations, as in the default grids, instead of mm.
    """
    corpus = corpus.checked(progress)
    method_settings, posts = split_settings(settings, [*post, "smooth"], corpus.channels)
    fixed_posts = tuple((name, tuple(post_settings.items())) for name, post_settings in posts.items())
    search = GridSearch(method, corpus, tuple(method_settings.items()), fixed_posts, checkpoints.absolute())
    infos, axes = search.option_infos, search.get_axes(settings, grids)
    if not axes:
        raise SagittalError(f"{method} has nothing left to tune; give values with --grid NAME=A,B,C")
    relative_options = {name for name in axes if infos[name].grid_in_travel and (grids_in_travel or name not in grids)}
    post_options = [name for name in axes if name.partition(".")[0] in posts]
    # Feature options vary slowest, then options that need a rebuild, so that consecutive points hit the caches.
    names = [name for name in axes if name not in post_options]
    names.sort(key=lambda name: (not name.startswith("features"), not infos[name].rebuild))
    points, post_points = _list_points(names, axes), _list_points(post_options, axes)
    training = _get_training(
        search, tuple((name, value) for name, value in points[0] if name not in relative_options), progress
    )
    if not training.dev:
        raise SagittalError(f"{corpus.name}: tuning needs dev utterances; list some in dev.txt")

    def get_settings(point: GridPoint) -> GridPoint:
        scaled = [(n, c, float(v) * t) for n, v in point if n in relative_options for c, t in _list_travels(training)]
        return (
            *((n, v) for n, v in point if n not in relative_options),
            *((f"{n}.{c}", round(v, 4)) for n, c, v in scaled),
        )

    point_settings = [get_settings(point) for point in points]
    for point in point_settings:
        search.parse_options(dict(point), training.channels)  # validate before running
    errors = _evaluate_points(search, point_settings, post_points, training, workers, progress)
    all_points = [dict(point + post_point) for point in points for post_point in post_points]
    best_settings = _select_best(all_points, errors, infos, relative_options, training)
    model = _build_final_model(search, best_settings, progress)
    return model.configured(post=[name for name in post if name.startswith("no-")])  # also removes inherited stages


def _list_points(names: Sequence[str], axes: Mapping[str, Sequence[Any]]) -> tuple[GridPoint, ...]:
    return tuple(tuple(zip(names, values)) for values in product(*(axes[name] for name in names)))


def _list_travels(training: Training) -> list[tuple[str, float]]:
    return list(zip(training.channels, training.anatomy.travel))


def _evaluate_points(
    search: GridSearch,
    points: Sequence[GridPoint],
    post_points: tuple[GridPoint, ...],
    training: Training,
    workers: Workers,
    progress: Progress,
) -> Array:
    """Return the (points × post points, channels) RMSE. A point with a checkpoint file is not run again."""
    digest = hashlib.sha256(json.dumps(training.provenance).encode())
    for example in training.train + training.dev:
        digest.update(example.tracks.tobytes() + str(example.phones is None or example.phones.tolist()).encode())
    search_key = (digest.hexdigest(), search.method, search.settings, search.posts)
    keys = [repr((*search_key, point, post_points)) for point in points]
    paths = [search.checkpoints / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.npy" for key in keys]
    # The points of one build go to one worker, unless all points share it.
    builds = [_get_build_point(search, point) for point in points]
    group_keys: Sequence[object] = builds if len(set(builds)) > 1 else range(len(points))
    groups: dict[object, list[tuple[GridPoint, Path]]] = {}
    for group_key, point, path in zip(group_keys, points, paths):
        if not path.exists():
            groups.setdefault(group_key, []).append((point, path))
    workers.run_all(partial(_save_dev_errors, search, post_points), list(groups.values()), progress, "Trying settings")
    return np.concatenate([np.load(path) for path in paths])


def _select_best(
    points: list[dict[str, Any]],
    errors: Array,
    infos: dict[str, OptionInfo],
    relative_options: set[str],
    training: Training,
) -> dict[str, Any]:
    """Select from `points` by (points, channels) `errors`. Shared options minimise the mean of the channels' minima."""
    groups: dict[str, list[int]] = {}
    for index, point in enumerate(points):
        shared_values = repr([value for name, value in point.items() if not infos[name].per_channel])
        groups.setdefault(shared_values, []).append(index)
    errors = np.nan_to_num(errors)
    members = min(groups.values(), key=lambda indices: errors[indices].min(axis=0).mean())
    best_settings = {name: value for name, value in points[members[0]].items() if not infos[name].per_channel}
    # Adding the mean over channels regularises each channel's choice, because a dev split is small.
    relative = errors[members] / np.maximum(errors[members].min(axis=0), 1e-9)
    for (channel, travel), channel_errors in zip(
        _list_travels(training), (relative + relative.mean(axis=1, keepdims=True)).T
    ):
        for name, value in points[members[channel_errors.argmin()]].items():
            if infos[name].per_channel:
                best_settings[f"{name}.{channel}"] = round(value * travel, 4) if name in relative_options else value
    return best_settings


def _build_final_model(search: GridSearch, best_settings: dict[str, Any], progress: Progress) -> Model:
    settings, posts = dict(best_settings), {}
    for name, post_settings in search.posts:
        posts[name] = dict(post_settings) | sagittal.take_settings(settings, name)
    # Models are shared, so the provenance records file names without their directories.
    path_options = {name for name, info in search.option_infos.items() if info.names_file}
    recorded = {name: Path(value).name if name in path_options else value for name, value in best_settings.items()}
    training = replace(_get_training(search, tuple(settings.items())), progress=progress)
    training = replace(training, provenance=training.provenance | {"tuned": recorded})
    return add_posts(
        build_from(search.method, training, search.parse_options(settings, training.channels)[0]), posts, training
    )


_training_cache: dict[tuple[GridSearch, str], Training] = {}


def _get_training(search: GridSearch, point: GridPoint, progress: Progress = sagittal.quietly) -> Training:
    """Return the examples with their features. The last result is cached, because most points share it."""
    # Per-channel settings do not affect the examples, and cannot be validated before the channels are known.
    options, settings = search.parse_options({n: v for n, v in point if "." not in n or n.startswith(FEATURES_PREFIX)})
    fixed_features = sagittal.installed().methods[search.method].features_for(options)
    shared = {name: getattr(options, name) for name in MethodOptions.describe()}
    key = search, repr((shared, settings, fixed_features and (fixed_features.options, fixed_features.constants)))
    if key not in _training_cache:
        training = prepare_training(search.corpus, options, progress)
        training = add_features(training, fixed_features or options.features, settings)
        _training_cache.clear()
        _training_cache[key] = replace(training, checkpoints=search.checkpoints, progress=sagittal.quietly)
    return _training_cache[key]


@lru_cache(maxsize=1)
def _build_model(search: GridSearch, point: GridPoint) -> Model:
    training = _get_training(search, point)
    return build_from(search.method, training, search.parse_options(dict(point), training.channels)[0])


def _get_build_point(search: GridSearch, point: GridPoint) -> GridPoint:
    return tuple((key, value) for key, value in point if search.option_infos[key.partition(".")[0]].rebuild)


def _save_dev_errors(
    search: GridSearch, post_points: tuple[GridPoint, ...], jobs: list[tuple[GridPoint, Path]]
) -> None:
    for point, path in jobs:
        errors = _compute_dev_errors(search, point, post_points)
        with sagittal.replacing(path) as temporary_path:
            np.save(temporary_path, errors)


def _compute_dev_errors(search: GridSearch, point: GridPoint, post_points: tuple[GridPoint, ...]) -> Array:
    """Return the (post points, channels) RMSE. The method runs once for all post points."""
    build_point, dev = _get_build_point(search, point), [_trim_silence(e) for e in _get_training(search, point).dev]
    model = _build_model(search, build_point).configured(
        {key: value for key, value in point if (key, value) not in build_point}
    )
    estimates = [_apply_stage(model.method, example, example.features) for example in dev]
    errors = []
    for post_point in post_points:
        searched = {key.partition(".")[0] for key, _ in post_point}
        fixed_settings = {
            f"{name}.{key}": value
            for name, post_settings in search.posts
            if name in searched
            for key, value in post_settings
        }
        outputs = estimates
        for stage in model.configured(fixed_settings | dict(post_point), sorted(searched)).post_stages:
            outputs = [_apply_stage(stage, example, values) for example, values in zip(dev, outputs)]
        sums = [statistics.compute_sums(values[e.spoken], e.tracks[e.spoken]) for e, values in zip(dev, outputs)]
        errors.append(statistics.compute_rmse(np.sum(sums, axis=0)))
    return np.array(errors)


def _trim_silence(example: Example) -> Example:
    """Keep only `example.speech` of its features and tracks, since the other frames are not scored."""
    speech, spoken = example.speech, example.spoken
    spoken = slice(spoken.start - speech.start, spoken.stop - speech.start)
    return replace(example, features=example.features[speech], tracks=example.tracks[speech], spoken=spoken)


def _apply_stage(stage: Stage, example: Example, values: Array) -> Array:
    speech = np.zeros(len(values), bool)
    speech[example.spoken] = True
    return run_stage(stage, {"values": values, "speech": speech, "level": np.zeros(len(values))})["values"]
