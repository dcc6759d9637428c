"""Runs an ONNX network that was trained elsewhere."""

from pathlib import Path
from typing import Literal

import numpy as np

from sagittal import (
    Anatomy,
    Array,
    Lookahead,
    MethodOptions,
    Parts,
    Request,
    SagittalError,
    Stream,
    Training,
    UtteranceMethod,
    Windowed,
    open_session,
    option,
    windows,
)

INPUT_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}


class OnnxOptions(MethodOptions):
    file: str = option(
        "", "The ONNX file. It has one input, the features, and its first output is in mm.", names_file=True
    )
    past: int = option(0, "Frames of context before each frame that are joined to its features.", ge=0, le=500)
    ahead: int = option(0, "Frames of context after it.", ge=0, le=500)
    axes: Literal["auto", "tf", "btf", "tbf", "bft"] = option(
        "auto", "The order of the batch, time and feature axes, in and out. `auto` reads it from the input's shape."
    )


class Onnx(UtteranceMethod):
    """An ONNX network trained elsewhere; see `sagittal import-onnx`."""

    name = "onnx"
    Options = OnnxOptions
    options: OnnxOptions

    @classmethod
    def build(cls, training: Training, options: OnnxOptions) -> Parts:
        if not Path(options.file).is_file():
            raise SagittalError(f"{options.file or 'onnx'}: no such file; give the network with --set file=NET.onnx")
        return {"network": Path(options.file).read_bytes()}

    def __init__(self, options: OnnxOptions, parts: Parts, anatomy: Anatomy) -> None:
        super().__init__(options, parts, anatomy)
        try:
            self.session = open_session(parts["network"])
        except Exception as error:
            raise SagittalError(f"{options.file}: not an ONNX network with embedded weights ({error})") from error
        inputs = self.session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in INPUT_TYPES or len(inputs[0].shape) not in (2, 3):
            raise SagittalError(f"{options.file}: the network must have exactly one float input with 2 or 3 axes")
        self.input = inputs[0]
        self.axes = _infer_axes(self.input.shape, options.file) if options.axes == "auto" else options.axes
        if self.axes == "tf":
            self.lookahead = Lookahead.fixed(options.ahead)
        else:
            self.lookahead = Lookahead(*(frames + options.ahead for frames in UtteranceMethod.lookahead))

    def open(self, request: Request) -> Stream[Array]:
        """Open a stream. A network without a batch axis is assumed to process each frame independently."""
        if self.axes == "tf":
            return Windowed(self._run, self.options.past, self.options.ahead)
        return super().open(request)

    def estimate(self, features: Array) -> Array:
        return self._run(windows(features, self.options.past, self.options.ahead))

    def _run(self, frames: Array) -> Array:
        rows = frames.reshape(1, len(frames), -1).astype(INPUT_TYPES[self.input.type])
        expected_width = self.input.shape[self.axes.index("f")]
        if isinstance(expected_width, int) and expected_width != rows.shape[2]:
            raise SagittalError(
                f"the network takes {expected_width} values a frame, and {frames.shape[1]} × {frames.shape[2]} "
                f"{self.options.features} features make {rows.shape[2]}; set features, past and ahead to match"
            )
        output = self.session.run(None, {self.input.name: np.einsum(f"btf->{self.axes}", rows)})[0]
        return np.asarray(np.einsum(f"{self.axes}->tf", output))


def _infer_axes(shape: list[int | str | None], file: str) -> str:
    """Infer the axis order from `shape`: features have a fixed size, and time is the dynamic non-batch axis."""
    if len(shape) == 2:
        return "tf"
    axes = "".join(
        "b" if size == 1 or str(size).lower().startswith("batch") else "f" if isinstance(size, int) else "t"
        for size in shape
    )
    if axes not in ("btf", "tbf", "bft"):
        raise SagittalError(f"{file}: cannot infer axes from input shape {shape}; set axes=btf, tbf or bft")
    return axes
