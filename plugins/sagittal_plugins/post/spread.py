"""The expected error of each estimate."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sagittal import (
    SPREAD_90,
    Anatomy,
    Array,
    Example,
    Graph,
    GraphColumns,
    GraphStage,
    Options,
    Parts,
    Post,
    Request,
    SagittalError,
    Track,
    Training,
    Value,
    as_floats,
    run_stage,
)

from .interpolation import fit_ramps

MIN_SAMPLE_COUNT = 50
SHRINKAGE = 0.3  # toward a constant spread, because a small dev split constrains the quadratic poorly
MIN_RELATIVE_SPREAD = 0.5

CALIBRATION_SNRS_DB = (18, 8, 0)
MAX_NOISY_FRAMES = 1500
PEAK_FALL_DB, FLOOR_RISE_DB, MAX_RANGE_DB = 0.03, 0.05, 50.0
LEVEL_OFFSET_DB = 200  # makes any level positive, as the units of a recurrence must be

Invert = Callable[[Array, int], Track]


class Spread(GraphStage, Post):
    """Adds `spread` in mm: the estimate ± 1.645 spread covered 90% of the dev frames. The spread widens in noise.

    The part `shape` is (5, channels): the centre and three coefficients of a quadratic in the estimated position, and a
    floor. The part `noise` is (2, points): dynamic ranges of the level in dB, and the spread's factor at each.
    """

    name = "spread"

    @classmethod
    def learn(cls, training: Training, invert: Invert, options: Options) -> Parts:
        tracks = [invert(*example.audio()) for example in training.progress(training.dev, f"Fitting {cls.name}")]
        if not tracks or "spread" in tracks[0].extras:  # a method's own spread takes precedence
            return {}
        estimates = [track.values[example.spoken] for track, example in zip(tracks, training.dev)]
        parts = cls.build(estimates, [example.tracks[example.spoken] for example in training.dev], training.anatomy)
        if not parts:
            return {}
        stride = sum(map(len, estimates)) // MAX_NOISY_FRAMES + 1
        return parts | {"noise": _fit_noise_factors(training.dev[::stride], tracks[::stride], invert, parts["shape"])}

    @classmethod
    def build(cls, estimates: Sequence[Array], measured: Sequence[Array], anatomy: Anatomy) -> Parts:
        columns = []
        for estimate, truth in zip(np.concatenate(estimates).T.astype(float), np.concatenate(measured).T):
            is_measured = np.isfinite(truth)
            estimate, error = estimate[is_measured], np.abs(estimate - truth)[is_measured] + 1e-6
            if len(error) < MIN_SAMPLE_COUNT:
                return {}
            centred = estimate - estimate.mean()
            shape = (1 - SHRINKAGE) * np.linalg.lstsq(np.vander(centred, 3), error)[0]
            shape[-1] += SHRINKAGE * error.mean()
            floor = MIN_RELATIVE_SPREAD * error.mean()
            scale = np.quantile(error / np.maximum(np.polyval(shape, centred), floor), 0.9) / SPREAD_90
            columns.append([estimate.mean(), *(scale * shape), scale * floor])
        return {"shape": np.array(columns, np.float32).T}

    @staticmethod
    def make_fixed_parts(spreads: Array, ranges_db: Sequence[float], factors: Sequence[float]) -> Parts:
        """Return the parts for a spread that does not depend on the position.

        Args:
            spreads: (channels,) spreads in mm for clean audio.
            ranges_db: Ascending dynamic ranges of the level.
            factors: The spread's factor at each of `ranges_db`.
        """
        shape = np.zeros((5, len(spreads)), np.float32)
        shape[-1] = spreads
        return {"shape": shape, "noise": np.array([ranges_db, factors])}

    def __init__(self, options: Options, parts: Parts, anatomy: Anatomy) -> None:
        if not parts:
            raise SagittalError("post stage 'spread' can only be added at build time, from the corpus's dev split")
        super().__init__(options, parts, anatomy)
        self.shape = np.ascontiguousarray(parts["shape"]).reshape(5, len(self.channels))
        self.noise = np.array(parts.get("noise", [[0], [1]]), float).reshape(2, -1)

    def define_graph(self, graph: Graph, request: Request) -> GraphColumns:
        ranges_db, factors = self.noise
        ramps = graph.add_node("Relu", _track_level_range(graph) - ranges_db)
        factor = ramps @ fit_ramps(ranges_db, factors)[:, None] + factors[0]
        clean = floor = self.shape[-1]
        if self.shape[:-1].any():
            clean = graph.add_node("Max", _evaluate_quadratic(self.shape, graph["values"]), floor)
        return {"spread": factor * clean}


class _LevelRange(GraphStage, Post):
    """Gives calibration the dynamic range that `Spread` measures."""

    name = "spread"

    def define_graph(self, graph: Graph, request: Request) -> GraphColumns:
        return {"range": _track_level_range(graph)}


def _track_level_range(graph: Graph) -> Value:
    """Return the running peak minus the running floor of `level`, in dB. Noise raises the floor and so narrows it.

    The floor is at most `MAX_RANGE_DB` below the peak; otherwise digital silence would mask subsequent noise.
    """

    def update_peak(units: Array, level: Array) -> tuple[Array, ...]:
        previous_level, excess, _ = units
        excess = excess + previous_level - PEAK_FALL_DB - (level[0] + LEVEL_OFFSET_DB)
        return level + LEVEL_OFFSET_DB, excess, excess - MAX_RANGE_DB

    def update_floor(units: Array, peak_units: Array) -> tuple[Array, ...]:
        level, excess, excess_over_max = peak_units
        lowest, highest = level + excess - MAX_RANGE_DB, level + excess_over_max
        floor = units[0] + units[1] - units[2] + FLOOR_RISE_DB
        return lowest, floor - lowest, floor - highest

    peak_units = graph.add_recurrence(update_peak, [0, 0, 0], graph["level"])
    floor_units = graph.add_recurrence(update_floor, [2 * LEVEL_OFFSET_DB, 0, 0], peak_units)
    return graph.add_affine(lambda units: MAX_RANGE_DB - (units[1] - units[2]), floor_units)


def add_white_noise(audio: Array, snr_db: float, seed: int = 0) -> Array:
    """Return `audio` as floats plus white noise at `snr_db`, generated from `seed`."""
    samples = as_floats(audio, audio[0].size)
    return np.asarray(
        samples + np.random.default_rng(seed).normal(0, samples.std() * 10 ** (-snr_db / 20), samples.shape)
    )


def _evaluate_quadratic(shape: Array, values: Any) -> Any:
    """`values` is an array or a graph's `Value`."""
    centre, square, slope, constant, _ = shape
    centred = values - centre
    return (square * centred + slope) * centred + constant


def _fit_noise_factors(dev: Sequence[Example], clean_tracks: Sequence[Track], invert: Invert, shape: Array) -> Array:
    """Return the part `noise`, from the growth of the error when white noise is added to `dev`."""
    level_range = _LevelRange(Options(), {}, Anatomy.bare(clean_tracks[0].channels))

    def measure_ranges_and_error(tracks: Sequence[Track]) -> tuple[Array, float]:
        ranges, errors = [], []
        for example, track in zip(dev, tracks):
            columns = {"values": track.values, "level": track["level"]}
            ranges.append(run_stage(level_range, columns)["range"][example.spoken])
            values = track.values[example.spoken]
            clean_spread = np.maximum(_evaluate_quadratic(shape, values), shape[-1])
            errors.append(np.abs(values - example.tracks[example.spoken]) / clean_spread)
        return np.concatenate(ranges), float(np.nanquantile(np.concatenate(errors), 0.9)) + 1e-6

    ranges, clean_error = measure_ranges_and_error(clean_tracks)
    points = [(np.quantile(ranges, 0.25), 1.0)]
    recordings = [example.audio() for example in dev]
    for snr_db in CALIBRATION_SNRS_DB:
        noisy_tracks = [invert(add_white_noise(audio, snr_db), sample_rate) for audio, sample_rate in recordings]
        ranges, noisy_error = measure_ranges_and_error(noisy_tracks)
        if np.median(ranges) < points[-1][0]:
            points.append((np.median(ranges), max(noisy_error / clean_error, points[-1][1])))
    return np.array(points[::-1]).T
