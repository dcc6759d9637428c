"""An embedding in which frames are close if the corpus's speaker articulated them similarly."""

from copy import copy
from dataclasses import replace
from itertools import count, takewhile
from typing import Any, ClassVar

import numpy as np

import sagittal
from sagittal import (
    Anatomy,
    Array,
    BatchStream,
    Columns,
    Features,
    Lookahead,
    Model,
    Output,
    Parts,
    Request,
    SagittalError,
    StageEntry,
    State,
    StoredStage,
    Stream,
    Training,
    as_columns,
    windows,
)

from ..networks.base import record_base
from ..networks.runtime import CausalStream, Runtime, view_windows
from .mel import multiply_rowwise
from .perceptron import Layer, apply_perceptron, fit_perceptron

INPUT_PART = "input"
"""The part that holds the manifest's entry for the base network's features. Their parts are `input.NAME`."""
MAX_STEPS, STEPS_PER_FRAME = 2400, 0.06
FILTER_FRAMES, FILTER_PENALTY = 10, 0.01
MAX_TRAINING_FRAMES = 250_000


class Learned(Features):
    """The built-in network's activations, mapped to the corpus's movement by a perceptron and a linear filter."""

    name = "learned"
    version = 4
    constants: ClassVar[dict[str, Any]] = {"mean_frames": 40, "live_frames": 4}
    articulatory = True

    @classmethod
    def build(cls, training: Training) -> Parts:
        return cls.build_on_base(sagittal.load(), training)

    @classmethod
    def build_on_base(cls, base: Model, training: Training) -> Parts:
        """Return the parts: the causal network and features of `base`, and a perceptron fitted to `training`."""
        if not training.train:
            raise SagittalError("features=learned requires a training corpus; select other features")
        source, network = base.features, {name: base.method.parts[name] for name in ("layout", "network")}
        if source.lookahead.most:
            raise SagittalError(f"features=learned cannot use {base.name}, whose features need lookahead")
        fitted = _fit_weights(source, Runtime(network, hidden=True), training, cls.constants["mean_frames"])
        record_base(training, cls.name, base)
        entry = base.manifest.pipeline[0].model_copy(update={"constants": dict(source.constants)})
        source_parts = {f"{INPUT_PART}.{name}": part for name, part in source.parts.items()}
        return network | fitted | {INPUT_PART: entry.model_dump(mode="json")} | source_parts

    @classmethod
    def migrate(cls, stored: StoredStage) -> StoredStage:
        """Version 1 did not name its network's features, which were always these.

        Version 2 had no running mean, and version 3 no filter.
        """
        parts = stored.parts
        if stored.version == 1:
            return replace(stored, parts=parts | {INPUT_PART: {"name": "levelled-mel", "version": 1}})
        if stored.version == 3:
            identity = {"filter": np.eye(len(parts["b2"]), dtype=np.float32)}
            return replace(stored, parts=parts | identity, constants={**stored.constants, "live_frames": 3})
        width = parts["layout"]["features"]
        unused = {"w1": np.pad(parts["w1"], ((0, width), (0, 0))), "usual": np.zeros(width, np.float32)}
        return replace(stored, parts=parts | unused)

    def __init__(self, options: sagittal.Options, parts: Parts, anatomy: Anatomy) -> None:
        super().__init__(options, parts, anatomy)
        prefix = f"{INPUT_PART}."
        source_parts = {name.removeprefix(prefix): part for name, part in parts.items() if name.startswith(prefix)}
        entry = StageEntry(**parts[INPUT_PART])
        self.source = sagittal.open_stage(sagittal.installed().features, entry, source_parts, anatomy)
        self.window, self.uses_audio = self.source.window, self.source.uses_audio
        self.runtime = Runtime(parts, hidden=True)
        self.detects_speech = bool(self.runtime.architecture.phones)
        max_delay = self.runtime.architecture.delays - 1
        self.lookahead = Lookahead(0, min(max_delay, self.constants["live_frames"]), max_delay)

    def open(self, request: Request) -> Stream[Array]:
        source = self.source.open(Request())
        if isinstance(source, BatchStream):
            return _BatchedWithSource(self, request.lookahead, source)
        return _SerialStream(source, _PerceptronStream(self, request.lookahead))


def _fit_weights(source: Features, runtime: Runtime, training: Training, mean_frames: int) -> Parts:
    """Return the perceptron's layers as `w1`, `b1`, ..., the `filter`, and the features' mean in speech as `usual`."""
    examples = training.train[:: sum(len(example.tracks) for example in training.train) // MAX_TRAINING_FRAMES + 1]
    examples_with_progress = training.progress(examples, "Reading the audio")
    sequences = [sagittal.extract(source, *example.audio()).values for example in examples_with_progress]
    speech_frames = np.concatenate([features[example.speech] for example, features in zip(examples, sequences)])
    # Adjacent bands are highly correlated, so training uses their principal components.
    mean = speech_frames.mean(axis=0)
    axes = np.linalg.eigh(np.atleast_2d(np.cov(speech_frames.T)))[1].astype(np.float32)
    inputs, targets, delays = [], [], runtime.architecture.delays
    # This scale makes the squared error weight the channels about as their mean RMSE does.
    travel = np.maximum(training.anatomy.travel, 1e-3)
    target_scale = np.sqrt(travel * travel.mean())
    hidden_width = runtime.hidden_layers * runtime.architecture.width
    for example, features in zip(training.progress(examples, "Running the base network"), sequences):
        rows = as_columns(_InputStream(runtime, 0, mean, mean_frames).push(features))["values"][example.speech]
        spectra = rows[:, hidden_width:]
        spectra[:] = (spectra.reshape(-1, len(axes)) @ axes).reshape(spectra.shape)
        inputs.append(rows.astype(np.float16))
        scaled = ((example.tracks - training.anatomy.rest) / target_scale).astype(np.float32)
        targets.append(windows(scaled, delays - 1, 0)[example.speech, ::-1].reshape(len(rows), -1))
    steps = min(int(STEPS_PER_FRAME * len(speech_frames)) + 200, MAX_STEPS)
    step_indices = training.progress(range(steps), "Learning the space")
    layers = fit_perceptron(np.concatenate(inputs), np.concatenate(targets), step_indices, steps)
    parts = {"usual": mean, "filter": _fit_filter(layers, inputs, targets)}
    spectral_weights = layers[0][0][hidden_width:].reshape(-1, len(axes), len(layers[0][1]))
    spectral_weights[:] = axes @ spectral_weights  # the stored perceptron reads unrotated features
    for number, (weights, bias) in enumerate(layers, 1):
        parts |= {f"w{number}": weights, f"b{number}": bias}
    return parts


def _fit_filter(layers: list[Layer], inputs: list[Array], targets: list[Array]) -> Array:
    """Return a ridge regression from the perceptron's last `FILTER_FRAMES` outputs, oldest first, to `targets`.

    The perceptron's errors vary from frame to frame faster than the movement does, so the filter removes much of them.
    """
    width = targets[0].shape[1]
    gram, moments = np.zeros((FILTER_FRAMES * width,) * 2), np.zeros((FILTER_FRAMES * width, width))
    for rows, expected in zip(inputs, targets):
        outputs = apply_perceptron(layers, rows.astype(np.float32), np.matmul)
        history = windows(outputs, FILTER_FRAMES - 1, 0)[::3].reshape(-1, len(gram))
        gram += history.T @ history
        moments += history.T @ np.where(np.isfinite(expected), expected, outputs)[::3]
    penalty = FILTER_PENALTY * (np.trace(gram) / len(gram) or 1)
    return np.linalg.solve(gram + penalty * np.eye(len(gram)), moments).astype(np.float32)


class _InputStream(CausalStream):
    """Outputs the perceptron's input: the activations, every second frame of the window, and a running mean.

    The running mean of the features captures speaking style, such as loudness or a smile. It is frozen in pauses.
    """

    def __init__(self, runtime: Runtime, delay: int, initial_mean: Array, mean_frames: int) -> None:
        super().__init__(runtime, delay)
        self.initial_mean, self.mean_frames = initial_mean, mean_frames

    def start(self, first: Array) -> dict[str, Any]:
        return super().start(first) | {"mean": self.initial_mean, "averaged": 0}

    def postprocess(self, columns: Columns, features: Array, state: State) -> tuple[Columns, State]:
        stream_count, frame_count, _ = columns["values"].shape
        speech = columns["speech"].tolist() if "speech" in columns else [[True] * frame_count] * stream_count
        starts = range(0, features.shape[1] - frame_count + 1, 2)
        window = [features[:, start : start + frame_count] for start in starts]
        rows = np.concatenate([columns["values"], *window, features[:, -frame_count:]], axis=2, dtype=np.float32)
        means, counts = rows[:, :, -features.shape[2] :], state["averaged"].tolist()
        for stream, mean in enumerate(state["mean"]):
            for is_speech, row in zip(speech[stream], means[stream]):  # `row` holds the frame until overwritten
                if is_speech:
                    counts[stream] = min(counts[stream] + 1, self.mean_frames)
                    mean = mean + (row - mean) / counts[stream]
                row[:] = mean
        return columns | {"values": rows}, {"mean": means[:, -1].copy(), "averaged": np.array(counts)}


class _PerceptronStream(_InputStream):
    """The base network, with the perceptron and the filter in place of its position layer."""

    def __init__(self, stage: Learned, delay: int) -> None:
        super().__init__(stage.runtime, delay, stage.parts["usual"], stage.constants["mean_frames"])
        parts = stage.parts
        numbers = takewhile(lambda number: f"w{number}" in parts, count(1))
        self.layers = [(parts[f"w{number}"], parts[f"b{number}"]) for number in numbers]
        filters = parts["filter"].reshape(len(parts["filter"]), stage.runtime.architecture.delays, -1)
        self.filter = np.ascontiguousarray(filters[:, delay])

    def start(self, first: Array) -> dict[str, Any]:
        output_width = len(self.layers[-1][1])
        # Zero is the rest position.
        return super().start(first) | {"outputs": np.zeros(len(self.filter), np.float32).reshape(-1, output_width)}

    def postprocess(self, columns: Columns, features: Array, state: State) -> tuple[Columns, State]:
        columns, next_state = super().postprocess(columns, features, state)
        outputs = apply_perceptron(self.layers, columns["values"], multiply_rowwise)
        outputs, length = np.concatenate([state["outputs"][:, 1:], outputs], axis=1), state["outputs"].shape[1]
        columns["values"] = multiply_rowwise(view_windows(outputs, length).swapaxes(0, 1), self.filter)
        return columns, next_state | {"outputs": outputs[:, -length:].copy()}


class _BatchedWithSource(_PerceptronStream):
    """Runs the base network's features and the network as one batch stream."""

    def __init__(self, stage: Learned, delay: int, source: BatchStream[Array]) -> None:
        super().__init__(stage, delay)
        self.source = source

    def start(self, first: Array) -> dict[str, Any]:
        features = as_columns(copy(self.source).push(first[None]))["values"]  # `push` stores state, so use a copy
        return super().start(features[0]) | {"source": self.source.start(first)}

    def step(self, frames: Array, state: State) -> tuple[Columns, State]:
        features, source_state = self.source.step(frames, state["source"])
        columns, network_state = super().step(as_columns(features)["values"], state)
        return columns, network_state | {"source": source_state}


class _SerialStream(Stream[Array]):
    """Runs the base network after features that do not support batching."""

    def __init__(self, source: Stream[Array], perceptron: Stream[Array]) -> None:
        self.source, self.perceptron = source, perceptron

    def push(self, frames: Array) -> Output:
        return self.perceptron.push(as_columns(self.source.push(frames))["values"])

    def flush(self) -> Output:
        return self.perceptron.flush()
