"""Writes a model as one streaming ONNX graph, from audio to frames."""

import json
from typing import Any, cast

import numpy as np

from ..anatomy.head import Head
from ..audio.framing import MAX_AMPLITUDE
from ..core.constants import FRAME_RATE, HOP, SAMPLE_RATE
from ..core.errors import SagittalError
from ..graphs.builder import GraphBuilder, Value
from ..graphs.graph import Graph, GraphColumns
from ..graphs.input_columns import define_input_columns
from ..graphs.protobuf import ELEMENT_TYPES, encode_model, encode_value_info
from ..plugin.graph_stage import define_chain, has_graph
from ..plugin.registry import installed
from ..plugin.stage import Request
from .lookahead import LookaheadLimit, allocate_lookahead
from .model import Model, identify_model
from .speech_detector import add_speech_detector

FORMAT_VERSION = 1


def export_onnx(model: Model, lookahead: LookaheadLimit = None) -> bytes:
    """Return the content of an ONNX file that runs `model` on streams of 16 kHz audio, without Sagittal.

    Args:
        model: A model whose stages are all graphs, such as `load(post=["visemes"])`. The post stage `voice`,
            which only flags another speaker, is omitted.
        lookahead: The maximum lookahead in ms, `"all"`, or None for the model's default for live use.
    """
    model = model.configured(post=[f"no-{installed().defaults['voice-post']}"])
    for stage in model.stages:
        if not has_graph(stage) or stage.uses_audio:
            problem = "reads the waveform" if has_graph(stage) else "has no graph"
            remedy = f"omit it with --post no-{stage.name}" if stage in model.post_stages else "use an lstm model"
            raise SagittalError(f"cannot export {model.name}: the stage {stage.name!r} {problem}; {remedy}")
    allocations, lookahead_ms = allocate_lookahead(model.stages, SAMPLE_RATE, lookahead)
    step = Graph({"audio": HOP})
    before, after = model.features.window
    framing_delay = max(after - 1, 0) // HOP
    step._add_stage(lambda graph: _define_framing(graph, before, after, framing_delay), framing_delay)
    define_chain(step, cast(Any, add_speech_detector(list(zip(model.stages, map(Request, allocations))))))
    output, indices = step._pack_outputs()
    indices.pop("ipa", None)
    body, state_width = _encode_step(step, output)
    metadata = {
        "format": FORMAT_VERSION,
        "model": identify_model(model),
        "description": model.manifest.description,
        "credits": model.manifest.provenance.get("corpus", ""),
        "method": model.method.name,
        "post": [stage.name for stage in model.post_stages],
        "any_voice": model.any_voice,
        "sample_rate": SAMPLE_RATE,
        "frame_rate": FRAME_RATE,
        "delay_frames": step._lag,
        "lookahead_ms": lookahead_ms,
        "state_width": state_width,
        "columns": [name for name in indices if name != "values"],
        "channels": model.channels,
        "phones": step._phones.names["phone"].tolist(),
        "ipa": step._phones.names["ipa"].tolist(),
        "anatomy": model.anatomy.model_dump(mode="json"),
        "head": Head(model.anatomy).rig(),
    }
    encoded_metadata = {key: json.dumps(value, separators=(",", ":")) for key, value in metadata.items()}
    return encode_model(_encode_scan(body, state_width, indices), encoded_metadata)


def _define_framing(graph: Graph, before: int, after: int, delay: int) -> GraphColumns:
    """Return the input columns of the first stage, from blocks of `HOP` samples."""
    past = -(-before // HOP)
    blocks = graph.add_window(graph["audio"], past + 1 + delay, 0)
    return define_input_columns(graph, graph.add_slice(blocks, past * HOP - before, past * HOP + after))


def _encode_step(step: Graph, output: Value) -> tuple[bytes, int]:
    """Return the body of the scan, which processes one frame, and the width of its state.

    The last element of the state counts the first frames. As in `Program.run`, a stage's state is reset until its first
    frame arrives, which also makes zeros a valid initial state.
    """
    graph_state = Value(step, "step_graph_state", 0)
    next_graph_state, initial, start_frames = step._pack_state(graph_state)
    stage_nodes, step._nodes = step._nodes, []
    state = step.add_node("Unsqueeze", Value(step, "step_state", 0), (0,))
    carried, age = step._split(state, [len(initial), 1])
    is_starting = step.add_node("LessOrEqual", age, start_frames)
    step._append_node("Where", [is_starting, step._add_constant(initial), carried], [graph_state])
    # A NaN would stay in the state for ever.
    block = Value(step, "step_audio", HOP)
    block = step.add_node("Where", step.add_node("Less", step.add_node("Abs", block), np.inf), block, 0)
    block = step.add_node("Clip", block, -MAX_AMPLITUDE, MAX_AMPLITUDE)
    step._append_node("Unsqueeze", [block, step._add_constant((0,))], [step._inputs["audio"]])
    for flag in step._end_flags.values():
        step._append_node("Cast", [step._add_constant([0])], [flag], to=ELEMENT_TYPES["bool"])
    step._nodes += stage_nodes
    next_state = step.concatenate(next_graph_state, step.add_node("Min", age + 1, step._lag + 1))
    state_shape: list[int | str] = ["streams", len(initial) + 1]
    inputs = [encode_value_info("step_state", state_shape), encode_value_info("step_audio", ["streams", HOP])]
    outputs: dict[str, tuple[Value, list[int | str]]] = {
        "step_next_state": (step.add_node("Squeeze", next_state, (0,)), state_shape),
        "step_output": (step.add_node("Squeeze", output, (0,)), ["streams", output.width]),
    }
    return step._encode(inputs, outputs), len(initial) + 1


def _encode_scan(body: bytes, state_width: int, indices: dict[str, int | slice]) -> bytes:
    """Return the graph that runs `body` on each block of the audio, and splits its output at `indices`."""
    graph = GraphBuilder("scan")
    blocks = graph.add_node("Reshape", Value(graph, "audio", 0), (0, -1, HOP))
    next_state, rows = graph._create_value(0), graph._create_value(0)
    axes = {"scan_input_axes": [1], "scan_output_axes": [1]}
    graph._append_node(
        "Scan", [Value(graph, "state", 0), blocks], [next_state, rows], body=body, num_scan_inputs=1, **axes
    )
    outputs: dict[str, tuple[Value, list[int | str]]] = {}
    for name, index in ({"values": indices["values"]} | indices).items():
        if isinstance(index, slice):
            shape: list[int | str] = ["streams", "frames", index.stop - index.start]
            outputs[name] = graph.add_slice(rows, index.start, index.stop), shape
        else:
            column = graph.add_node("Squeeze", graph.add_slice(rows, index, index + 1), (2,))
            outputs[name] = column, ["streams", "frames"]
    state_shape: list[int | str] = ["streams", state_width]
    inputs = [encode_value_info("audio", ["streams", "samples"]), encode_value_info("state", state_shape)]
    return graph._encode(inputs, outputs | {"next_state": (next_state, state_shape)})
