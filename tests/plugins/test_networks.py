import numpy as np
import pytest
from support import import_extra, run, run_expecting_error

import sagittal
import sagittal.testing
from sagittal import SagittalError

import_extra("onnx")
torch = import_extra("torch")

from sagittal_plugins.networks.architecture import Architecture
from sagittal_plugins.networks.critical import load_critical_table, make_critical_mask
from sagittal_plugins.networks.export import from_parts, to_parts
from sagittal_plugins.networks.losses import compute_critical_loss
from sagittal_plugins.networks.network import Network
from sagittal_plugins.networks.runtime import CausalStream, ChunkedStream, Runtime


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [  # Squared errors: 4 and 16 are critical, and 1, 9, 12.25 and 25 not; then 1, 1, 4, 9 and 25, none critical.
        ("all", 67.25, 40),
        ("critical", 20, 0),
        ("min", 66.25, 40),
        ("mean", 57.25, 34),
        ("max", 45, 25),
    ],
)
def test_each_loss_on_a_case_worked_out_by_hand(kind, first, second):
    estimate = torch.tensor([[2, 4, 1, 3, 3.5, 5], [1, -1, 2, 3, 5, 7]]).T.requires_grad_()
    target, critical = torch.zeros(6, 2), torch.zeros(6, 2, dtype=torch.bool)
    target[5, 1], critical[:2, 0] = torch.nan, True
    loss = compute_critical_loss(estimate, target, critical, kind)
    assert loss.item() == pytest.approx((np.sqrt(first / 6) + np.sqrt(second / 5)) / 2, abs=1e-5)
    loss.backward()
    assert estimate.grad.isfinite().all()
    assert bool(estimate.grad[2, 0]) == (kind == "all")


def test_the_other_readings_of_the_loss():
    estimate = torch.tensor([[2.0, 1, 3], [5, 3, 6]])[..., None]  # two segments, each critical at its first sample
    target, critical = torch.zeros_like(estimate), torch.tensor([[True, False, False]] * 2)[..., None]
    assert compute_critical_loss(estimate, target, critical, "max").item() == pytest.approx(np.sqrt(74 / 6))
    assert compute_critical_loss(estimate, target, critical, "max", False).item() == pytest.approx(np.sqrt(74 / 4))


def test_the_tables_of_critical_channels(tmp_path):
    channels = ("ll_y", "tt_y", "td_y")

    def get_critical_sensors(name, *phones):
        mask = make_critical_mask(load_critical_table(name, phones, channels), np.array(phones), channels)
        return ["".join(channel[:2] for channel, marked in zip(channels, row) if marked) for row in mask]

    assert get_critical_sensors("auto", "p", "th", "uu", "@", "ai", "sil") == ["ll", "tt", "lltd", "td", "", ""]
    assert get_critical_sensors("auto", "UW1", "HH", "AY0", "N") == ["lltd", "td", "", "tt"]
    (table := tmp_path / "mine.csv").write_text("phone;channels\n\nq;TD_Y;ll_y\n")
    assert get_critical_sensors(str(table), "q", "p") == ["lltd", ""]
    table.write_text("q td_z\np ll_y")
    with pytest.raises(SagittalError, match="line 1: 'td_z'"):
        get_critical_sensors(str(table), "q")


@pytest.mark.parametrize("bidirectional", [False, True])
def test_onnx_equals_torch_and_round_trips_the_weights(bidirectional):
    torch.manual_seed(0)
    architecture = Architecture(13, 6, 4, 2 * bidirectional, 2, 24, bidirectional, 1 if bidirectional else 3)
    network = Network(architecture).eval()
    for tensor in network.state_dict().values():
        tensor.add_(0.2 * torch.randn_like(tensor))
    network.output_scale *= 10
    features, parts = np.random.default_rng(0).normal(size=(80, 13)).astype(np.float32), to_parts(network)
    delay = architecture.delays - 1
    stream = ChunkedStream(Runtime(parts), 1200) if bidirectional else CausalStream(Runtime(parts), delay)
    actual = sagittal.join_columns([*map(stream.push, np.array_split(features, 7)), stream.flush()])["values"]
    padded = np.pad(features, ((architecture.past, architecture.ahead + delay), (0, 0)), "edge")
    expected = network(torch.tensor(padded)[None]).positions[0, delay:, delay].detach()
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert expected.std() > 1
    torch.testing.assert_close(from_parts(parts).state_dict(), network.state_dict(), rtol=0, atol=0)


def write_linear_onnx(path, shape, weights):
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    value_infos = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, value_shape)
        for name, value_shape in (("x", shape), ("y", None))
    ]
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "g", value_infos[:1], value_infos[1:])
    graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


@pytest.mark.parametrize("shape", [["frames", 39], ["batch", "time", 39], ["time", 1, 39]])
@pytest.mark.slow
def test_an_onnx_file_becomes_a_model_with_one_command(tmp_path, speech, shape):
    weights = np.random.default_rng(0).normal(size=(39, 2)).astype(np.float32)
    write_linear_onnx(tmp_path / "net.onnx", shape, weights)
    command = ("import-onnx", tmp_path / "net.onnx", "-o", tmp_path / "net.model", "--channels", "tt_x,tt_y")
    assert "takes 39 values a frame" in run_expecting_error(*command)
    run(*command, "--set", "past=1", "--set", "ahead=1")
    model = sagittal.load(tmp_path / "net.model")
    assert model.manifest.pipeline[1].options["file"] == "net.onnx"
    features = sagittal.windows(sagittal.extract(model.features, speech, 16000).values, 1, 1).reshape(100, -1)
    np.testing.assert_allclose(model.invert(speech, 16000, lookahead=None).values, features @ weights, atol=1e-3)
    sagittal.testing.assert_conforms(model)
