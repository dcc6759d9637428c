"""Stages that are defined by an ONNX graph, and the stream that runs one or more of them as one session."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from ..core.constants import Array
from ..graphs.graph import Graph, GraphColumns
from ..graphs.input_columns import define_input_columns
from ..graphs.program import Program
from ..tracks.frames import Columns
from .method import Method
from .stage import Request, Stage
from .stream import BatchStream, State, Stream, as_columns

MAX_CACHED_PROGRAMS = 32
MIN_SINGLE_FRAMES = 3
"""The calls with one frame that precede a `FrameProgram`, so that the end of a file does not compile one."""

Chain = tuple[tuple["GraphStage", Request], ...]
"""Adjacent graph stages, each with its request."""


class GraphStage(Stage):
    """A mixin for a stage that is an ONNX graph, as in `class Gain(GraphStage, Post)`. Override `define_graph`.

    The engine runs adjacent graph stages in one call for all streams, and `export_onnx` writes a model that has no
    other kind.
    """

    def define_graph(self, graph: Graph, request: Request) -> GraphColumns:
        """Add the stage's nodes to `graph`, and return its output columns.

        Output row t describes input frame t - `request.lookahead`. `request` has no `labels`.
        """
        raise NotImplementedError

    def open(self, request: Request) -> Stream[Any]:
        return GraphStream([(self, request)])


def has_graph(stage: Stage) -> bool:
    """Return whether the graph of `stage` defines its streams, which it does not if a subclass overrides `open`."""
    return type(stage).open is GraphStage.open


def define_chain(graph: Graph, chain: Chain) -> None:
    for stage, request in chain:
        graph._add_stage(partial(stage.define_graph, request=request), request.lookahead)


@lru_cache(MAX_CACHED_PROGRAMS)
def _compile_chain(chain: Chain, input_widths: tuple[tuple[str, int], ...], takes_samples: bool) -> Program:
    graph = Graph(dict(input_widths))
    if takes_samples:
        graph._add_stage(lambda graph: define_input_columns(graph, graph["values"]), 0)
    define_chain(graph, chain)
    # A search or a quantized network that follows would amplify a rounding difference in its features.
    return Program(graph, uses_frame_program=any(isinstance(stage, Method) for stage, _ in chain))


class GraphStream(BatchStream[Any]):
    """Runs a chain. The graph depends on which columns the input has, so it is compiled at the first frame.

    With `takes_samples`, `values` holds the audio's windows, and the graph subtracts their mean and adds `level`.
    """

    def __init__(self, chain: Sequence[tuple[Any, Request]], takes_samples: bool = False) -> None:
        self._takes_samples = takes_samples
        self._single_frame_count = 0
        self.chain: Chain = tuple(
            (stage, Request(request.lookahead, extras=request.extras.intersection(stage.extras)))
            for stage, request in chain
        )
        self.delay = sum(request.lookahead for _, request in chain)

    def compile(self, first: Array | Columns) -> Program:
        input_widths = tuple((name, np.size(row)) for name, row in as_columns(first).items())
        return _compile_chain(self.chain, input_widths, self._takes_samples)

    def start(self, first: Array | Columns) -> State:
        program = self.compile(first)
        # The program is in the state because `finish` may be called on a stream that has seen no frames.
        return {"program": program, "graph": program.initial_state, "age": 0}

    def step(self, frames: Array | Columns, state: State) -> tuple[Columns, State]:
        program: Program = state["program"][0]
        columns, age = as_columns(frames), state["age"]
        feed = program.encode_inputs(columns)
        is_single_frame = columns["values"].shape[:2] == (1, 1)
        self._single_frame_count += is_single_frame
        if is_single_frame and self._single_frame_count > MIN_SINGLE_FRAMES and program.is_steady(age):
            output, graph_state = program.run_frame(state["graph"], *(tensor[0] for tensor in feed.values()))
            rows = output[None]
        else:
            output, graph_state, age = program.run(feed, state["graph"], age)
            rows = np.ascontiguousarray(output.swapaxes(0, 1))
        return program.decode_outputs(rows), {"program": state["program"], "graph": graph_state, "age": age}

    def finish(self, state: State) -> Columns:
        program: Program = state["program"][0]
        outputs, graph_state, age = [], state["graph"], state["age"]
        for lag, next_lag in pairwise([*program.end_flag_names, self.delay]):  # flush one stage after another
            padding = program.make_padding(next_lag - lag, len(age), lag)
            output, graph_state, age = program.run(padding, graph_state, age)
            outputs.append(output)
        return program.decode_outputs(np.concatenate(outputs).swapaxes(0, 1).copy())
