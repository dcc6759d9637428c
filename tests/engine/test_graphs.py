"""Graph stages: the builder's primitives, fusion, and the exported graph."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, import_extra

import sagittal
from sagittal import HOP, SagittalError
from sagittal.graphs.frame_program import FrameProgram
from sagittal.graphs.program import Program
from sagittal.graphs.scalar_code import ScalarCode
from sagittal_tools import cli


class Separator(sagittal.Post):
    """A NumPy stage that changes nothing, and so only prevents fusion."""

    name = "separator"

    def open(self, request):
        return sagittal.EachFrame(lambda frames: {"values": frames["values"]})


def make_graph_post(define, anatomy, lookahead=0):
    class Defined(sagittal.GraphStage, sagittal.Post):
        name = "defined"

        def define_graph(self, graph, request):
            return define(graph)

    stage = Defined(sagittal.Options(), {}, anatomy)
    stage.lookahead = sagittal.Lookahead.fixed(lookahead)
    return stage


def replace_stages(model, stages):
    model = copy(model)
    model.stages = stages
    return model


def assert_same_columns(actual, expected, atol=1e-3):
    assert actual.keys() == expected.keys()
    for name, column in expected.items():
        if column.dtype.kind == "f":
            np.testing.assert_allclose(actual[name], column, atol=atol, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], column, err_msg=name)


def get_columns(track):
    return {"values": track.values} | track.extras


@pytest.fixture(scope="module")
def model(default):
    return default.configured(post=["visemes", "blendshapes"])


@pytest.fixture(scope="module")
def separated_model(model):
    separator = Separator(sagittal.Options(), {}, model.anatomy)
    return replace_stages(model, [*model.stages[:2], *(s for post in model.post_stages for s in (separator, post))])


@pytest.mark.parametrize("sample_count", [1, 500, 1500, 12000])
def test_fused_stages_give_the_frames_of_separate_ones(model, separated_model, speech, sample_count):
    audio = speech[4000 : 4000 + sample_count]
    expected = separated_model.invert(audio, 16000)
    assert_same_columns(get_columns(model.invert(audio, 16000)), get_columns(expected))


def test_positions_are_identical_for_any_blocks_and_neighbours(default, speech):
    """The 8-bit network would amplify a rounding difference in its features to 0.02 mm."""
    network = replace_stages(default, default.stages[:2])
    batch, tracks = network.batch(16000), []
    stream_ids = [batch.open() for _ in range(3)]
    for block in np.array_split(speech, 47):
        tracks.append(batch.push({index: block / (index + 1) for index in stream_ids}).tracks())
    actual = sagittal.Track.join(by_id[0] for by_id in tracks if by_id).values
    np.testing.assert_array_equal(actual, network.invert(speech, 16000, lookahead=None).values[: len(actual)])


def stream_in_blocks(model, audio, block_size=HOP):
    blocks = (audio[start : start + block_size] for start in range(0, len(audio), block_size))
    return sagittal.Track.join(model.stream(16000).run(blocks))


@pytest.mark.parametrize("name", ["default", ROOT / "tests/stored/lstm.model"])
@pytest.mark.parametrize("post", [["visemes", "blendshapes"], ["smooth"]])
@pytest.mark.parametrize("block_size", [HOP, 250])
def test_single_frames_run_specialized_and_equal_the_general_graph(name, post, block_size, speech, monkeypatch):
    model, audio, outputs = sagittal.load(name, post=post), speech[:16000], []
    run = FrameProgram.run
    monkeypatch.setattr(FrameProgram, "run", lambda *arguments: outputs.append(run(*arguments)) or outputs[-1])
    actual = stream_in_blocks(model, audio, block_size)
    assert len(outputs) > 20
    assert_same_columns(get_columns(actual), get_columns(model.invert(audio, 16000, lookahead=None)), atol=1e-4)


def test_a_fault_in_specializing_a_graph_is_not_hidden(default, speech, monkeypatch):
    stage = make_graph_post(lambda graph: {"x": graph["values"] * 2}, default.anatomy)
    monkeypatch.setattr(ScalarCode, "add_node", lambda *_: int("defect"))
    with pytest.raises(SagittalError, match="defect"):
        stream_in_blocks(replace_stages(default, [*default.stages[:2], stage]), speech[:4000])


def test_single_frames_give_the_quantized_network_identical_features(default, speech):
    network = replace_stages(default, default.stages[:2])
    expected = network.invert(speech, 16000, lookahead=None).values
    np.testing.assert_array_equal(stream_in_blocks(network, speech).values, expected)


def test_inverting_a_file_does_not_pay_for_a_frame_program(default, speech, monkeypatch):
    calls = []
    monkeypatch.setattr(Program, "run_frame", lambda *arguments: calls.append(arguments))
    default.invert(speech[: 50 * HOP], 16000)
    assert not calls


GRAPH_DEFINITIONS = {
    "division by zero": lambda graph, x: graph.add_node("Min", graph.add_node("Abs", x / (x - x)), 5),
    "integer division": lambda graph, x: graph.add_node(
        "Cast", graph.add_node("Div", graph.add_node("Cast", x, to=7), np.int64(4)), to=1
    ),
    "untranslated operator": lambda graph, x: graph.add_node("Tanh", x - 0.5) * -2 + x,
    "logarithm of a constant zero": lambda graph, x: graph.add_node("Max", graph.add_node("Log", x * 0), x),
    "long chain": lambda graph, x: reduce(lambda y, _: 1 - y, range(250), graph.add_slice(x, 0, 1)),
    "three inputs": lambda graph, x: graph.add_node("Max", x, 0 - x, 3),
    "delay before the session": lambda graph, x: graph.add_node("Sin", graph.add_window(x, 3)),
    "broadcast": lambda graph, x: graph.add_node("Pow", graph.add_slice(x, 2, 3), [0, 1, 2]) * [0, 1, -1],
}


@pytest.mark.parametrize("name", GRAPH_DEFINITIONS)
def test_any_graph_gives_the_same_frames_singly(default, speech, name):
    stage = make_graph_post(lambda graph: {"x": GRAPH_DEFINITIONS[name](graph, graph["values"])}, default.anatomy)
    model, audio = replace_stages(default, [*default.stages[:2], stage]), speech[4000:6000]
    expected = model.invert(audio, 16000, lookahead=None)["x"]
    np.testing.assert_allclose(stream_in_blocks(model, audio)["x"], expected, rtol=1e-5, atol=1e-5)


def test_streams_on_several_threads_do_not_share_a_buffer(model, speech):
    recordings = [speech[start : start + 8000] for start in (0, 4000, 8000)]
    with ThreadPoolExecutor(3) as executor:
        actual = list(executor.map(lambda audio: stream_in_blocks(model, audio).values, recordings))
    np.testing.assert_array_equal(actual, [stream_in_blocks(model, audio).values for audio in recordings])


@pytest.mark.parametrize(("padding", "mode"), [(None, "edge"), (0, "constant")])
def test_a_window_is_padded_at_both_ends(padding, mode):
    values = np.arange(1.0, 601)[:, None]
    stage = make_graph_post(
        lambda graph: {"window": graph.add_window(graph["values"], 4, padding)}, sagittal.Anatomy.bare(["tt_y"]), 2
    )
    expected = np.lib.stride_tricks.sliding_window_view(np.pad(values[:, 0], (1, 2), mode), 4)
    np.testing.assert_array_equal(sagittal.run_stage(stage, {"values": values})["window"], expected)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda graph: {}, "no columns"),
        (lambda graph: {"x": graph["pitch"]}, "no column 'pitch'"),
        (lambda graph: {"x": graph["values"] + graph.add_state([0])}, "set_state"),
        (lambda graph: {("x", "y"): graph["values"]}, "width 1"),
        (lambda graph: {"x": graph.add_node("Unknown", graph["values"])}, "Unknown"),
    ],
)
def test_a_faulty_graph_is_reported_with_its_stage(define, message):
    stage = make_graph_post(define, sagittal.Anatomy.bare(["tt_y"]))
    with pytest.raises(sagittal.StageError, match=f"'defined'.*{message}"):
        sagittal.run_stage(stage, {"values": np.zeros((3, 1))})


@given(st.lists(st.tuples(st.sampled_from(["sil", "P", "AA", "ʁ", "a long label"]), st.booleans()), min_size=1))
def test_plausible_steadies_any_phones_and_extends_speech(default, frames):
    expected_phones, expected_speech, current, duration, hold = [], [], "sil", 3, 0
    for phone, is_detected in frames:
        if phone != current and duration >= 3:
            current, duration = phone, 0
        duration, hold = duration + 1, min(hold + 2, 12) if is_detected else max(hold - 1, 0)
        expected_phones.append(current)
        expected_speech.append(hold > 0)
    phones, speech = map(np.array, zip(*frames))
    values = np.tile(default.anatomy.rest, (len(frames), 1))
    output = sagittal.run_stage(default.post_stages[0], {"values": values, "phone": phones, "speech": speech})
    assert (output["phone"].tolist(), output["speech"].tolist()) == (expected_phones, expected_speech)


def test_speech_is_detected_by_level_for_a_graph_stage_that_follows_a_numpy_method(speech):
    model = sagittal.load(ROOT / "tests/stored/onnx.model", post=["plausible"])
    track = model.invert(np.pad(speech, (0, 8000)), 16000)
    assert track["speech"][[50, -1]].tolist() == [True, False]


class ExportedModel:
    def __init__(self, content):
        self.session = sagittal.open_session(content)
        self.metadata = {k: json.loads(v) for k, v in self.session.get_modelmeta().custom_metadata_map.items()}

    def run(self, audio, state=None):
        state = np.zeros((len(audio), self.metadata["state_width"]), np.float32) if state is None else state
        outputs = self.session.run(None, {"audio": np.asarray(audio, np.float32), "state": state})
        return dict(zip([output.name for output in self.session.get_outputs()], outputs))


@pytest.fixture(scope="module")
def exported_bytes(model):
    return sagittal.export_onnx(model)


@pytest.mark.parametrize(
    ("name", "lookahead"), [("default", None), ("default", 13), ("tests/stored/lstm.model", "all")]
)
def test_the_exported_graph_agrees_with_invert(name, lookahead, speech):
    model = sagittal.load(name if name == "default" else ROOT / name, post=["visemes", "blendshapes"])
    exported = ExportedModel(sagittal.export_onnx(model, lookahead))
    delay = exported.metadata["delay_frames"]
    audio = np.pad(speech[: 90 * HOP], (0, delay * HOP))
    outputs = exported.run(audio[None])
    actual = {column: outputs[column][0, delay:] for column in ["values", *exported.metadata["columns"]]}
    expected = get_columns(model.invert(audio, 16000, lookahead=lookahead).rows(slice(90)))
    for column, key in [("phone", "phones"), ("ipa", "ipa")] if "phone" in actual else []:
        actual[column] = np.take(exported.metadata[key], outputs["phone"][0, delay:].astype(int))
    assert_same_columns(actual, expected, atol=0.05)


def test_exported_streams_may_start_at_different_times(exported_bytes, speech):
    exported, audio = ExportedModel(exported_bytes), speech[4000 : 4000 + 30 * HOP]
    expected = exported.run(audio[None])["values"][0]
    state = exported.run(audio[None, : 2 * HOP])["next_state"]
    actual = exported.run([audio[2 * HOP :], audio[: -2 * HOP]], np.vstack([state, np.zeros_like(state)]))["values"]
    np.testing.assert_allclose(actual, [expected[2:], expected[:-2]], atol=0.01)


def test_the_exported_graph_treats_non_finite_samples_as_silence(exported_bytes):
    outputs = ExportedModel(exported_bytes).run(np.tile([[np.nan], [np.inf], [0]], 9 * HOP))
    np.testing.assert_array_equal(outputs["next_state"][:2], outputs["next_state"][[2, 2]])


def test_the_exported_default_is_under_2_mb(exported_bytes):
    assert len(exported_bytes) < 2e6


def test_the_exported_graph_is_valid_and_the_manual_lists_its_operators(exported_bytes):
    onnx = import_extra("onnx")
    onnx.checker.check_model(model := onnx.load_from_string(exported_bytes))
    nodes = [*model.graph.node, *(n for node in model.graph.node for a in node.attribute for n in a.g.node)]
    documented = set(re.findall(r"\w+", (ROOT / "docs/export.md").read_text("utf-8").partition("## Operators")[2]))
    assert {node.op_type for node in nodes} - documented == set()


def test_export_names_the_stage_without_a_graph(default):
    with pytest.raises(SagittalError, match="'smooth' has no graph; omit it with --post no-smooth"):
        sagittal.export_onnx(default.configured(post=["smooth"]))


def test_export_omits_the_voice_detector_of_a_single_speaker_model(default):
    voice = sagittal.load(ROOT / "tests/stored/format-2/gmem.model").post_stages[-1]
    model = default.configured(post=["voice"], parts_of={"voice": voice.parts})
    assert ExportedModel(sagittal.export_onnx(model)).metadata["post"] == [stage.name for stage in default.post_stages]


def test_the_command_writes_the_graph(tmp_path):
    cli.run(["export", "default", "-o", str(tmp_path / "a.onnx"), "--post", "visemes", "--lookahead", "all"])
    assert ExportedModel((tmp_path / "a.onnx").read_bytes()).metadata["delay_frames"] == 13


def test_the_command_keeps_a_file_that_it_did_not_write(tmp_path):
    (path := tmp_path / "mine.onnx").write_text("mine")
    with pytest.raises(SagittalError, match="overwrite"):
        cli.run(["export", "default", "-o", str(path)])
    assert path.read_text() == "mine"
