"""Ridge regression from the features around each frame. On a pretrained encoder's features it is SPARC's recipe."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sagittal import (
    FRAME_MS,
    Anatomy,
    Array,
    Columns,
    Example,
    Lookahead,
    Method,
    MethodOptions,
    Output,
    Parts,
    Request,
    SagittalError,
    Stream,
    Training,
    Windowed,
    as_columns,
    join_columns,
    option,
)

from .blending import Blender, compare_estimates
from .features.encoder import Encoder
from .networks.methods import BiLstm

MAX_INPUT_COUNT = 2500
PENALTIES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
PENALTY_WITHOUT_DEV = 0.1
OTHER_VOICE_FACTOR = 3  # another voice differs from the training speech by more than its dev utterances do
FRAME_STRIDE = 2  # adjacent frames are highly correlated
CHUNK_FRAMES = 4096
GENERIC_MAP = Path(__file__).with_name("generic_map.npz")


class LinearOptions(MethodOptions):
    features: str = option("levelled-mel", "The features that the regression reads; `encoder` is the most accurate.")
    context: int = option(60, "How far in ms before and after a frame the features are read.", ge=0, le=500)
    penalty: float | None = option(
        None,
        "The ridge penalty, as a share of each input's variance. By default it is chosen on dev.",
        gt=0,
    )
    generic_share: float = option(
        0.3,
        "In a model for any voice on the default encoder, the share of a map that was fitted to many voices.",
        ge=0,
        le=1,
    )
    smoothing: float = option(
        20.0, "The width in ms of a Gaussian that smooths the output.", rebuild=False, grid=(10, 20, 30), ge=0, le=100
    )


class Linear(Method):
    """Ridge regression on the features around each frame; with `features=encoder`, SPARC's recipe."""

    name = "linear"
    Options = LinearOptions
    options: LinearOptions

    @classmethod
    def build(cls, training: Training, options: LinearOptions) -> Parts:
        width = training.train[0].features.shape[1]
        offsets = _select_offsets(options.context // FRAME_MS, width)
        train = _Moments(training.progress(training.train, "Fitting"), offsets, training.any_voice)
        if not train.frame_count:
            raise SagittalError("no training frame has all its channels; leave out the sensor that was lost")
        penalty = options.penalty or _select_penalty(train, _Moments(training.dev, offsets, training.any_voice))
        weights = train.solve_ridge([penalty])[0]
        if options.generic_share and (generic := _load_generic_map(training, offsets)) is not None:
            generic *= train.compute_output_deviations(weights) / (train.compute_output_deviations(generic) + 1e-9)
            weights += options.generic_share * (generic - weights)
            training.provenance["generic_share"] = options.generic_share
        return {
            "offsets": offsets,
            "weights": weights.reshape(len(offsets), width, -1).astype(np.float32),
            "bias": (train.position_mean - train.input_mean @ weights).astype(np.float32),
        }

    @staticmethod
    def add_base(parts: Parts, network: Parts, estimate: Array, base_estimate: Array, base_shares: Array) -> Parts:
        """Return `parts` blended with the `bilstm` `network` on the same features, which gives contacts and phones.

        `estimate` and `base_estimate` are their outputs on some speech, and `base_shares` has one share a channel.
        """
        return parts | network | compare_estimates(estimate, base_estimate) | {"base_shares": base_shares}

    def __init__(self, options: LinearOptions, parts: Parts, anatomy: Anatomy) -> None:
        super().__init__(options, parts, anatomy)
        self.offsets, self.bias = parts["offsets"], parts["bias"]
        self.weights = np.hstack(list(parts["weights"]))
        self.sigma_frames = max(options.smoothing / FRAME_MS, 1e-3)
        self.context_frames = int(np.abs(self.offsets).max())
        if self.context_frames > 100:
            raise ValueError(f"offsets must be within ±100 frames, got {self.context_frames}")
        self.window_frames = self.context_frames + int(3 * self.sigma_frames)
        self.lookahead = Lookahead(self.context_frames, self.context_frames, self.window_frames)
        self.base = BiLstm(BiLstm.Options(), parts, anatomy) if "network" in parts else None
        if self.base:
            self.blender = Blender(parts, parts["base_shares"], anatomy)
            self.lookahead = Lookahead(*map(max, self.lookahead, self.base.lookahead))
            self.detects_speech = self.base.detects_speech

    def open(self, request: Request) -> Stream[Array]:
        stream = _LinearStream(self, min(request.lookahead, self.window_frames))
        return _BlendedStream(stream, self.base.open(request), self.blender) if self.base else stream


class _BlendedStream(Stream[Array]):
    """Buffers the outputs of two streams until both have given a frame. Columns other than `values` are the base's."""

    def __init__(self, stream: Stream[Array], base_stream: Stream[Array], blender: Blender) -> None:
        self.streams, self.blender = (stream, base_stream), blender
        self.pending: list[Columns] = [{}, {}]

    def push(self, frames: Array) -> Output:
        return self._blend_outputs([stream.push(frames) for stream in self.streams])

    def flush(self) -> Output:
        return self._blend_outputs([stream.flush() for stream in self.streams])

    def _blend_outputs(self, outputs: list[Output]) -> Output:
        self.pending = [join_columns([queue, as_columns(output)]) for queue, output in zip(self.pending, outputs)]
        if not (frame_count := min(len(queue.get("values", ())) for queue in self.pending)):
            return None
        estimate, base = ({name: column[:frame_count] for name, column in queue.items()} for queue in self.pending)
        self.pending = [{name: column[frame_count:] for name, column in queue.items()} for queue in self.pending]
        return base | {"values": self.blender.blend_positions(estimate["values"], base["values"])}


class _LinearStream(Stream[Array]):
    """Multiplies each frame by the weights once, and buffers only the products, which are much smaller."""

    def __init__(self, method: Linear, lookahead: int) -> None:
        self.method = method
        # (frames in the window, offsets). Truncated symmetrically at the lookahead, so the smoothing adds no delay.
        distances = np.arange(-lookahead, lookahead + 1)[:, None] - method.offsets
        kernel = np.exp(-0.5 * (distances / method.sigma_frames) ** 2)
        kernel *= abs(distances) <= lookahead - method.context_frames
        self.kernel = (kernel / kernel.sum(axis=0)).astype(np.float32)
        self.window = Windowed(self._sum_products, lookahead, lookahead)

    def push(self, frames: Array) -> Output:
        return self.window.push((frames @ self.method.weights).reshape(len(frames), len(self.method.offsets), -1))

    def flush(self) -> Output:
        return self.window.flush()

    def _sum_products(self, products: Array) -> Array:
        return np.asarray(np.einsum("fwoc,wo->fc", products, self.kernel) + self.method.bias, np.float32)


def _select_offsets(context_frames: int, feature_count: int) -> Array:
    """Return the input frames' offsets within ±`context_frames`, subsampled if `feature_count` is large."""
    each_side = min(max((MAX_INPUT_COUNT // feature_count - 1) // 2, 1), context_frames)
    return np.linspace(-context_frames, context_frames, 2 * each_side + 1).round().astype(int)


def _load_generic_map(training: Training, offsets: Array) -> Array | None:
    """Return (inputs, channels) weights fitted to a built-in model's estimates, or None if the features differ.

    The weights were fitted to hundreds of speakers, where a corpus has a few.
    """
    features = training.features
    if not training.any_voice or not isinstance(features, Encoder):
        return None
    with np.load(GENERIC_MAP) as stored:
        if features.checksum != stored["checksum"] or features.layers != stored["layers"].tolist():
            return None
        columns = [stored["channels"].tolist().index(channel) for channel in training.channels]
        weights = np.zeros((len(offsets), len(stored["weights"]), len(columns)))
        weights[len(offsets) // 2] = stored["weights"][:, columns]
    return weights.reshape(-1, len(columns))


class _Moments:
    """The means and covariances of inputs and positions, summed a block at a time so that memory stays bounded.

    With `within_utterances`, each utterance's mean is removed from the covariances. That mean mostly reflects the
    speaker and the microphone, and does not generalize to other voices.
    """

    def __init__(self, examples: Iterable[Example], offsets: Array, within_utterances: bool) -> None:
        self.frame_count, self.within_utterances = 0, within_utterances
        total: Any = 0
        products: Any = 0
        between: Any = 0
        for example in examples:
            example_total: Any = 0
            example_count = 0
            for rows in _iter_rows(example, offsets):
                example_total, example_count = example_total + rows.sum(axis=0), example_count + len(rows)
                products = products + rows.T @ rows
                self.input_count = rows.shape[1] - example.tracks.shape[1]
            if example_count and within_utterances:
                between = between + np.outer(example_total, example_total / example_count)
            total, self.frame_count = total + example_total, self.frame_count + example_count
        if self.frame_count:
            mean = total / self.frame_count
            self.input_mean, self.position_mean = np.split(mean, [self.input_count])
            self.covariance = (products - (between if within_utterances else np.outer(total, mean))) / self.frame_count

    def solve_ridge(self, penalties: Sequence[float]) -> list[Array]:
        """Return the (inputs, channels) weights for each of `penalties`."""
        inputs = slice(self.input_count)
        scale = np.sqrt(np.diag(self.covariance)[inputs].clip(0)) + 1e-6
        variances, axes = np.linalg.eigh(self.covariance[inputs, inputs] / np.outer(scale, scale))
        projected = axes.T @ (self.covariance[inputs, self.input_count :] / scale[:, None])
        return [axes @ (projected / (variances + penalty)[:, None]) / scale[:, None] for penalty in penalties]

    def compute_output_deviations(self, weights: Array) -> Array:
        """Return the standard deviation of each output channel under `weights`."""
        return self._compute_deviations(np.vstack([weights, np.zeros((weights.shape[1],) * 2)]))

    def compute_error(self, weights: Array) -> float:
        """Return the mean over channels of the RMSE under `weights`, ignoring any constant offset."""
        return float(self._compute_deviations(np.vstack([weights, -np.eye(weights.shape[1])])).mean())

    def _compute_deviations(self, coefficients: Array) -> Array:
        """Return the standard deviation of the linear combination in each column of `coefficients`."""
        return np.asarray(np.sqrt((coefficients * (self.covariance @ coefficients)).sum(axis=0).clip(0)))


def _iter_rows(example: Example, offsets: Array) -> Iterator[Array]:
    """Yield chunks of (frames, inputs + channels), for the speech frames that have every channel."""
    frames = np.arange(len(example.tracks))[example.speech][::FRAME_STRIDE]
    frames = frames[np.isfinite(example.tracks[frames]).all(axis=1)]
    for start in range(0, len(frames), CHUNK_FRAMES):
        chunk = frames[start : start + CHUNK_FRAMES]
        inputs = example.features[(chunk[:, None] + offsets).clip(0, len(example.features) - 1)]
        yield np.hstack([inputs.reshape(len(chunk), -1), example.tracks[chunk]], dtype=float)


def _select_penalty(train: _Moments, dev: _Moments) -> float:
    penalty = PENALTY_WITHOUT_DEV
    if dev.frame_count:
        penalty = PENALTIES[int(np.argmin([dev.compute_error(weights) for weights in train.solve_ridge(PENALTIES)]))]
    return penalty * OTHER_VOICE_FACTOR if train.within_utterances else penalty
