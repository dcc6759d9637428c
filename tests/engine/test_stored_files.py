"""The files in `tests/stored/release-0.3` open whole, and give what that release gave."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from raw_session import get_palate_height
from support import STORED

import sagittal
from sagittal import Label

RELEASE = STORED / "release-0.3"
AUDIO, RATE = sagittal.read_audio(STORED / "recording/take.wav")
MODES = {
    "file": {},
    "live": {"lookahead": None},
    "phones": {"labels": [Label(0.2, 0.3, "M"), Label(0.3, 0.5, "AA"), Label(0.6, 0.7, "F")]},
}


def get_columns(track):
    return {"values": track.values} | track.extras


def read_expected_columns(name, mode):
    with np.load(RELEASE / f"{name}.npz") as stored:
        return {key.removeprefix(f"{mode}."): stored[key] for key in stored if key.startswith(f"{mode}.")}


def assert_same_columns(actual, expected, min_share=0.99):
    assert "values" in expected
    for column, rows in expected.items():
        matches = np.isclose(actual[column], rows, 0, 0.01, True) if rows.dtype.kind == "f" else actual[column] == rows
        assert matches.mean() >= min_share, column


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["gmem", "guided", "graph", "blend"])
def test_a_stored_model_gives_every_column(name, mode):
    track = sagittal.load(RELEASE / f"{name}.model").invert(AUDIO, RATE, **MODES[mode])
    # Rounding on another processor may change the search's path for a few frames.
    min_share = 0.95 if name in ("gmem", "guided") else 0.99
    assert_same_columns(get_columns(track), read_expected_columns(name, mode), min_share)


def test_the_exported_graph_runs_by_its_metadata():
    session = sagittal.open_session((RELEASE / "graph.onnx").read_bytes())
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    names, delay = ["values", *metadata["columns"]], metadata["delay_frames"]
    outputs = session.run(names, {"audio": AUDIO[None], "state": np.zeros((1, metadata["state_width"]), np.float32)})
    expected = {name: rows[:-delay] for name, rows in read_expected_columns("graph", "live").items()}
    assert_same_columns({name: output[0, delay:] for name, output in zip(names, outputs)}, expected)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".npz", ".mat", ".wav"])
def test_an_exported_track_has_its_positions_and_provenance(suffix):
    track = sagittal.read_track(RELEASE / f"exports/estimate{suffix}")
    expected = read_expected_columns("graph", "phones")["values"][25:35]
    if suffix == ".wav":  # its samples lie between the frames
        expected = soundfile.read(RELEASE / "exports/estimate.wav")[0][:, :14]
    np.testing.assert_allclose(track.values, expected, atol=0.01)
    assert track.estimated
    assert track.provenance.matches_model(sagittal.identify_model(sagittal.load(RELEASE / "graph.model")))
    assert track.provenance.matches_audio(STORED / "recording/take.wav")


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("estimate.glb", None),
        ("estimate.gltf", None),
        ("estimate.vrma", None),
        ("live-link-face.csv", "live-link-face"),
    ],
)
def test_an_animation_is_written_as_before(tmp_path, name, format):
    """Sagittal does not read these formats."""
    sagittal.write_track(tmp_path / name, sagittal.read_track(RELEASE / "exports/estimate.npz"), format)
    assert (tmp_path / name).read_bytes() == (RELEASE / "exports" / name).read_bytes()


@pytest.mark.parametrize("suffix", [".lab", ".TextGrid"])
@pytest.mark.parametrize("origin", ["aligned", "model-labelled"])
def test_labels_have_their_origin(origin, suffix):
    labels = sagittal.read_labels(RELEASE / f"exports/{origin}{suffix}")
    assert labels == [(0, 0.1, "M"), (0.1, 0.3, "AA")]
    assert {label.origin for label in labels} == {origin}


def test_a_raw_session_gives_positions_and_palate_in_the_occlusal_frame():
    corpus = sagittal.Corpus(RELEASE / "raw").checked()
    (take,) = corpus.utterances.values()
    np.testing.assert_allclose(take.track().values, sagittal.read_track(RELEASE / "measured.npz").values, atol=0.4)
    x, y = np.transpose(corpus.palate())
    np.testing.assert_allclose(y, get_palate_height(x), atol=0.4)


def test_an_emu_database_gives_its_speaker_track_and_phones():
    (take,) = sagittal.Corpus(RELEASE / "emu").checked().utterances.values()
    assert take.speaker == "anna"
    np.testing.assert_allclose(take.track().values, sagittal.read_track(RELEASE / "measured.npz").values, atol=1e-4)
    assert [label.phone for label in take.labels()] == ["sil", "m", "aa", "m", "uw", "sil"]


def test_corrected_landmarks_are_read_back(tmp_path):
    directory = shutil.copytree(RELEASE / "landmarks", tmp_path / "study")
    table = sagittal.measure(directory / "take.csv", gestures=True, textgrids=directory / "grids")
    assert table["gesture"].tolist() == ["clear", "clear"]
    assert table["landmarks"][0] == "corrected"
    assert table["onset"][0] == 0.574
