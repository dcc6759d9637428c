"""Training features, computed by the stages that run live."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ..anatomy.sensors import Anatomy
from ..core.constants import Array
from ..core.options import Settings
from ..inference.stream_batch import Pipeline
from ..plugin.features import Features
from ..plugin.registry import installed
from ..plugin.stage import Request, Stage
from ..plugin.training import Training
from ..tracks.track import Track
from .feature_cache import FeatureCache


def extract(features: Stage | str, audio: Array, sample_rate: int, settings: Settings | None = None) -> Track:
    """Return the features of `audio` at `sample_rate` as `values`, as a stream with unlimited lookahead computes them.

    `features` is a model's features stage, or the name of untrained features with their `settings`.
    """
    if isinstance(features, str):
        stage_class: type = installed().features[features]
        features = _create_untrained(stage_class, json.dumps(dict(settings or {}), default=str))
    stream = Pipeline([features], sample_rate, audio.shape[1] if audio.ndim > 1 else 1, "all", Request())
    return Track.join(stream.run(np.array_split(audio, len(audio) // (10 * sample_rate) + 1)))


@lru_cache(maxsize=1)  # a new stage would compile its graph again, which takes longer than seconds of audio
def _create_untrained(stage_class: type[Features], settings_json: str) -> Stage:
    options, anatomy = stage_class.Options().updated(json.loads(settings_json)), Anatomy.bare(["none"])
    return stage_class(options, stage_class.learn(Training(anatomy, [], []), options), anatomy)


def with_features(training: Training, features: Stage) -> Training:
    """Return `training` with each example's features computed by the stage `features`, on all cores and cached."""
    from threadpoolctl import threadpool_limits

    examples = training.train + training.dev
    if examples:
        cache = FeatureCache(features, lambda audio, rate: extract(features, audio, rate).values)
        # Threads share the stage, which may be a large network, and the numerical libraries release the GIL.
        pool = ThreadPoolExecutor(usable_cores(), initializer=threadpool_limits, initargs=(1,))
        with threadpool_limits(1):
            try:
                results = pool.map(lambda example: cache.get_features(*example.audio()), examples)
                examples = [
                    replace(e, features=next(results)) for e in training.progress(examples, "Computing features")
                ]
            finally:
                pool.shutdown(cancel_futures=True)
                cache.prune()
    train_count = len(training.train)
    return replace(training, train=examples[:train_count], dev=examples[train_count:], features=features)


def usable_cores() -> int:
    """Return the number of processor cores available to this process."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
