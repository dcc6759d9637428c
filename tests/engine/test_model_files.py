import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import sagittal
from sagittal import SagittalError

STORED = Path(__file__).parents[1] / "stored"


def rewrite_archive(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in change({name: old.read(name) for name in old.namelist()}).items():
            new.writestr(name, content)
    return target


def encode_npy(array, **options):
    np.save(buffer := io.BytesIO(), array, **options)
    return buffer.getvalue()


def edit_manifest(change):
    def apply(files):
        change(manifest := json.loads(files["manifest.json"]))
        return files | {"manifest.json": json.dumps(manifest)}

    return apply


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (edit_manifest(lambda m: m.update(format=3)), "newer Sagittal"),
        (edit_manifest(lambda m: m["pipeline"][1].update(name="hmm", plugin="sagittal-hmm")), "'sagittal-hmm'"),
        (edit_manifest(lambda m: m["anatomy"].update(rest=[0])), "not a usable"),
        (lambda files: {}, "not a usable"),
        (lambda files: files | {"1/entries.npy": encode_npy(np.full(10**6, 10**9, np.uint32))}, "inconsistent"),
        (lambda files: files | {"1/phones.npy": encode_npy(np.array([print], object), allow_pickle=True)}, "pickle"),
        (lambda files: files | {"1/padding.bin": bytes(300 << 20)}, "claims to unpack"),
    ],
)
@pytest.mark.slow
def test_a_bad_model_is_refused_by_name(memory_file, tmp_path, change, message):
    with pytest.raises(SagittalError, match=rf"bad\.model.*{message}"):
        sagittal.load(rewrite_archive(memory_file, tmp_path / "bad.model", change))


@pytest.mark.slow
def test_the_same_build_gives_the_same_file(corpus, memory_file, tmp_path):
    sagittal.build("gmem", corpus, {"features": "mfcc"}).save(tmp_path / "again.model")
    assert (tmp_path / "again.model").read_bytes() == memory_file.read_bytes()


def test_the_manifest_has_the_options_and_no_path(corpus, memory_file):
    text = zipfile.ZipFile(memory_file).read("manifest.json").decode()
    assert json.loads(text)["pipeline"][1]["options"]["window"] == 30
    assert str(corpus.parent) not in text


def test_a_failed_save_leaves_the_earlier_file(memory, tmp_path):
    (path := tmp_path / "kept.model").write_text("earlier")
    parts = [stage.parts | {"code": print} for stage in memory.stages]
    with pytest.raises(SagittalError, match="'code' cannot be saved"):
        sagittal.Model(memory.manifest, parts, "bad").save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("method", ["gmem", "cmem", "codebook", "lstm", "bilstm", "onnx"])
def test_models_of_format_1_give_the_frames_that_they_always_gave(method):
    actual = sagittal.load(STORED / f"{method}.model").invert(*sagittal.read_audio(STORED / "recording/take.wav"))
    expected = sagittal.read_track(STORED / f"{method}.npz")
    assert actual.channels == expected.channels
    # Rounding on another processor may change the search's path for a few frames.
    assert np.mean(np.abs(actual.values - expected.values) < 0.01) > (
        0.95 if "mem" in method or "book" in method else 0.999
    )


@pytest.mark.parametrize("method", ["gmem", "linear", "learned"])
def test_models_of_format_2_give_the_frames_that_release_0_2_gave(method):
    model = sagittal.load(STORED / f"format-2/{method}.model")
    actual = model.invert(*sagittal.read_audio(STORED / "recording/take.wav"))
    expected = sagittal.read_track(STORED / f"format-2/{method}.npz")
    assert actual.channels == expected.channels
    assert expected.extras.keys() <= actual.extras.keys()
    # All but `gmem` have an 8-bit network, whose quantisation may round differently on another processor.
    assert np.mean(np.abs(actual.values - expected.values) < (0.01 if method == "gmem" else 0.1)) > 0.95


def test_a_recording_of_format_1_opens_as_a_corpus():
    (take,) = sagittal.Corpus(STORED / "recording").utterances.values()
    (audio, rate), track = take.audio(), take.track()
    assert (len(audio), rate, track.values.shape) == (16000, 16000, (100, 8))
    again = sagittal.load(STORED / "lstm.model").invert(audio, rate, lookahead=None)
    np.testing.assert_allclose(track.values, again.values, atol=0.01)


@pytest.mark.parametrize("mode", ["live", "file"])
@pytest.mark.parametrize("name", ["gmem", "cmem", "codebook", "lstm", "bilstm", "onnx"])
def test_models_of_format_1_give_every_column_that_release_0_1_gave(name, mode, tmp_path):
    audio, rate = sagittal.read_audio(STORED / "recording/take.wav")
    model = sagittal.load(STORED / f"{name}.model")
    if mode == "live":  # a migrated model must survive saving and loading
        model.save(tmp_path / "migrated.model")
        model = sagittal.load(tmp_path / "migrated.model")
    stream = model.stream(rate, lookahead=None if mode == "live" else "all", extras=["decoder", "spectrum"])
    track = sagittal.Track.join(stream.run(np.split(audio, 100 if mode == "live" else 1)))
    actual = {"values": track.values} | track.extras
    with np.load(STORED / f"columns/{name}.npz") as stored:
        expected = {key.removeprefix(f"{mode}."): stored[key] for key in stored if key.startswith(f"{mode}.")}
    assert {"values", "level", "speech"} <= expected.keys()
    for column, rows in expected.items():
        matches = np.isclose(actual[column], rows, 0, 0.01, True) if rows.dtype.kind == "f" else actual[column] == rows
        assert matches.mean() > (0.95 if name in ("gmem", "cmem", "codebook") else 0.999), column


@pytest.mark.parametrize("name", ["mfcc", "mf-plp", "log-mel", "levelled-mel"])
def test_features_of_version_1_are_what_release_0_1_computed(name):
    entry = sagittal.StageEntry(name=name)
    stage = sagittal.open_stage(sagittal.installed().features, entry, {}, sagittal.Anatomy.bare(["tt_y"]))
    actual = sagittal.extract(stage, *sagittal.read_audio(STORED / "recording/take.wav"))
    with np.load(STORED / "columns/features.npz") as expected:
        np.testing.assert_allclose(actual.values, expected[name], atol=1e-3)


def load_edited_lstm(tmp_path, change):
    return sagittal.load(rewrite_archive(STORED / "lstm.model", tmp_path / "changed.model", edit_manifest(change)))


def test_options_that_only_mattered_in_training_are_not_validated(tmp_path, speech):
    options = {"members": 99, "loss": "withdrawn", "no_longer_an_option": 1}
    model = load_edited_lstm(tmp_path, lambda m: m["pipeline"][1]["options"].update(options))
    model = model.configured({"smooth.cutoff": 100}, ["smooth"])
    expected = sagittal.load(STORED / "lstm.model").invert(speech, 16000).values
    np.testing.assert_allclose(model.invert(speech, 16000).values, expected, atol=0.01)
    assert model.manifest.pipeline[1].options.items() >= options.items()


def test_a_running_option_can_change_beside_a_training_option_that_is_no_longer_valid(memory_file, tmp_path):
    def load_with_options(**options):
        change = edit_manifest(lambda m: m["pipeline"][1]["options"].update(options))
        return sagittal.load(rewrite_archive(memory_file, tmp_path / "changed.model", change))

    options = load_with_options(track_filter="withdrawn").configured({"beam": 7}).manifest.pipeline[1].options
    assert (options["track_filter"], options["beam"]) == ("withdrawn", 7)
    with pytest.raises(SagittalError, match=r"not a usable.*beam"):
        load_with_options(beam=-1)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.update(format=99, pipeline="of another shape"),
        lambda m: m.update(format=2) or m["pipeline"][1].update(version=99),
        lambda m: m["provenance"].update(sagittal="99.0") or m["anatomy"].update(rest="of another shape"),
        lambda m: m["provenance"].update(sagittal="99.0") or m["pipeline"][1].update(name="new-method"),
        lambda m: m["provenance"].update(sagittal="99.0") or m["pipeline"][2]["options"].update(new_option=1),
    ],
)
def test_a_file_from_a_newer_release_is_called_that(tmp_path, change):
    with pytest.raises(SagittalError, match=r"made by a newer.*upgrade"):
        load_edited_lstm(tmp_path, change)


def test_parts_of_replaces_the_parts_of_a_stage_that_the_model_has(default, speech):
    parts = next(stage.parts for stage in default.post_stages if stage.name == "spread")
    doubled = default.configured(parts_of={"spread": parts | {"shape": 2 * parts["shape"]}})
    actual, original = (model.invert(speech, 16000)["spread"] for model in (doubled, default))
    np.testing.assert_allclose(actual, 2 * original, rtol=1e-5)
