"""The origin and provenance of tracks and labels survive every format, and an estimate never replaces a measurement."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pandas
import pytest
import soundfile
from support import ROOT

import sagittal
import sagittal.testing
from sagittal import Label, Provenance, SagittalError, is_estimate, read_track, write_track
from sagittal.core import outputs
from sagittal.plugin.file_selection import labels_by_name
from sagittal_models import DEMO_CORPUS

SUFFIXES = [".csv", ".tsv", ".npz", ".mat", ".wav"]
MEASURED = sagittal.testing.utterance(0, 0.5)[1]
ESTIMATE = replace(MEASURED, values=MEASURED.values + 1, estimated=True)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_keeps_the_origin(tmp_path, suffix):
    flagged = replace(MEASURED.rows(slice(3)), times=np.arange(3) / 100, extras={"speech": np.ones(3)})
    for index, track in enumerate([MEASURED, ESTIMATE, flagged]):
        write_track(path := tmp_path / f"{index}{suffix}", track)
        actual = read_track(path)
        assert actual.estimated == track.estimated
        assert actual.extras.keys() == track.extras.keys()
        assert read_track(path, settings={"estimated": not track.estimated}).estimated != track.estimated


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_keeps_the_provenance(tmp_path, suffix):
    provenance = Provenance("=модель, 2@0123456789ab", 'a "take"@home.flac@123456e78901')
    write_track(path := tmp_path / f"a{suffix}", replace(ESTIMATE, provenance=provenance))
    actual = read_track(path)
    assert actual.provenance == provenance
    assert not actual.extras
    assert read_track(path, settings={"estimated": False}).provenance == Provenance()


def test_provenance_matches_by_content_and_not_by_name(tmp_path, speech_file, speech, default):
    provenance = Provenance(default.invert(speech, 16000).provenance.model, sagittal.identify_audio(speech_file))
    default.save(tmp_path / "renamed.model")
    assert provenance.model_name == "default"
    assert provenance.matches_model(sagittal.identify_model(sagittal.load(tmp_path / "renamed.model")))
    assert not provenance.matches_model(sagittal.identify_model(default.configured(post=["smooth"])))
    assert provenance.matches_audio(shutil.copy(speech_file, tmp_path / "renamed.wav"))
    soundfile.write(speech_file, np.zeros(100), 16000)
    assert not provenance.matches_audio(speech_file)
    assert not Provenance().matches_audio(tmp_path / "missing.wav")


@pytest.mark.parametrize(("header", "cells"), [("speech", "1"), ("level,speech", "62.5,1"), ("speech,phone", "1,a")])
def test_a_labs_table_with_a_speech_column_is_measured(tmp_path, header, cells):
    (tmp_path / "a.csv").write_text(f"time,tt_x,tt_y,{header}\n0,1,2,{cells}\n0.01,1,2,{cells}\n")
    assert not is_estimate(tmp_path / "a.csv")


@pytest.mark.parametrize("suffix", [".lab", ".TextGrid"])
@pytest.mark.parametrize("origin", ["given", "aligned", "model-labelled"])
def test_label_files_keep_the_origin_when_copied(tmp_path, suffix, origin):
    labels = expected = [Label(0, 0.2, "sil").with_origin(origin), Label(0.2, 0.275, "@").with_origin(origin)]
    for name in ("first", "second"):
        sagittal.write_tiers(tmp_path / f"{name}{suffix}", {"phones": labels})
        labels = sagittal.read_labels(tmp_path / f"{name}{suffix}", settings={"tier": "phones"})
    assert labels == expected
    assert {label._replace(phone="a").origin for label in pickle.loads(pickle.dumps(labels))} == {origin}


def test_a_corrected_tier_has_priority_over_the_models(tmp_path):
    tiers = {"phones (model-labelled)": [Label(0, 1, "a")], "phones": [Label(0, 1, "b")]}
    sagittal.write_tiers(tmp_path / "a.TextGrid", tiers)
    assert sagittal.read_labels(tmp_path / "a.TextGrid") == [(0, 1, "b")]


@pytest.mark.parametrize(("suffix", "label_suffix"), [(".mat", ".mat"), (".wav", ".TextGrid")])
def test_the_phones_of_an_export_are_model_labelled_only_for_an_estimate(tmp_path, suffix, label_suffix):
    for track, origin in ((ESTIMATE, "model-labelled"), (MEASURED, "given")):
        write_track(tmp_path / f"{origin}{suffix}", replace(track, extras={"phone": np.full(len(track), "AA")}))
        assert [label.origin for label in sagittal.read_labels(tmp_path / f"{origin}{label_suffix}")] == [origin]
    stored_labels = sagittal.read_labels(ROOT / f"tests/stored/exports/estimate{label_suffix}")
    assert sagittal.get_label_origin(stored_labels) == "model-labelled"


@pytest.mark.parametrize("exported", [MEASURED, replace(ESTIMATE, extras={"phone": np.full(len(ESTIMATE), "AA")})])
def test_a_praat_export_outranks_neither_the_recording_nor_given_phones(tmp_path, speech, exported):
    soundfile.write(tmp_path / "take.flac", speech, 16000)
    write_track(tmp_path / "take.mat", replace(MEASURED, extras={"phone": np.full(len(MEASURED), "iy")}))
    write_track(tmp_path / "take.wav", exported)
    assert sagittal.recordings_by_name(tmp_path) == {"take": tmp_path / "take.flac"}
    assert labels_by_name(tmp_path) == {"take": tmp_path / "take.mat"}
    assert sagittal.find_labels(tmp_path, "take") == tmp_path / "take.mat"


@pytest.mark.parametrize("suffix", [".mat", ".wav"])
def test_an_estimate_of_other_audio_supplies_no_phones(tmp_path, speech, suffix):
    soundfile.write(audio_path := tmp_path / "take.flac", speech, 16000)
    provenance = Provenance(audio=sagittal.identify_audio(audio_path))
    estimate = replace(ESTIMATE, extras={"phone": np.full(len(ESTIMATE), "AA")}, provenance=provenance)
    write_track(audio_path.with_suffix(suffix), estimate)
    assert sagittal.find_labels(tmp_path, "take")
    soundfile.write(audio_path, speech[::-1], 16000)
    assert labels_by_name(tmp_path) == {}


@pytest.mark.parametrize("section", ['unit = "cm"\nforward = "-x"\noffset = 0.2', 'format = "mocha"'])
def test_the_track_section_does_not_convert_an_estimate(tmp_path, section):
    (tmp_path / "corpus.toml").write_text(f"[track]\n{section}\n")
    write_track(path := tmp_path / "take.csv", replace(ESTIMATE, provenance=Provenance("default@0")))
    utterance, _ = sagittal.find_utterance(path)
    np.testing.assert_allclose(utterance.track().values, ESTIMATE.values, atol=1e-3)
    np.testing.assert_allclose(utterance.track().times, ESTIMATE.times)
    shifted = utterance.config.override_track({"offset": 1}).model_copy().read_track(path)
    np.testing.assert_allclose(shifted.times, ESTIMATE.times + 1)


def test_a_track_without_audio_may_have_a_colon_in_its_name(tmp_path):
    write_track(tmp_path / "take 12:30.csv", MEASURED)
    (tmp_path / "take 12:30.lab").write_text("0.1 0.3 aa\n")
    assert sagittal.measure(tmp_path)["phone"].tolist() == ["aa"]


def test_the_origin_survives_pandas(tmp_path):
    write_track(tmp_path / "a.csv", ESTIMATE)
    table = pandas.read_csv(tmp_path / "a.csv")
    assert list(table) == ["time", *ESTIMATE.channels, "estimated"]
    table.rename(columns=str.upper).to_csv(tmp_path / "upper.csv")
    ESTIMATE.to_pandas().to_csv(tmp_path / "direct.csv", index=False)
    MEASURED.to_pandas().to_csv(tmp_path / "measured.csv", index=False)
    assert [is_estimate(tmp_path / f"{name}.csv") for name in ("upper", "direct", "measured")] == [True, True, False]


def test_what_the_first_release_wrote_has_its_origin_too():
    exports = ROOT / "tests/stored/exports"
    estimates = [ROOT / "tests/stored/recording/take.csv", DEMO_CORPUS / "demo01.csv"]
    assert all(map(is_estimate, [*estimates, *(exports / f"estimate{suffix}" for suffix in SUFFIXES)]))
    assert not any(is_estimate(exports / f"measured{suffix}") for suffix in SUFFIXES)


@pytest.mark.parametrize("suffix", [".tsv", ".npz", ".mat"])
def test_a_measured_track_wins(tmp_path, speech, suffix):
    soundfile.write(tmp_path / "take.WAV", speech, 16000)
    write_track(tmp_path / "take.csv", ESTIMATE)
    recording = sagittal.Recording(str(tmp_path / "take.WAV"))
    assert recording.reference(MEASURED.channels) is not None
    assert recording.reference_estimated
    write_track(tmp_path / f"take{suffix}", MEASURED)
    assert sagittal.tracks_by_name(tmp_path) == {"take": tmp_path / f"take{suffix}"}
    assert not sagittal.Recording(str(tmp_path / "take.WAV")).track.estimated


def test_a_track_that_needs_settings_wins_over_an_estimate(tmp_path):
    write_track(tmp_path / "take.csv", ESTIMATE)
    np.save(tmp_path / "take.npy", np.ones((3, 3)))
    (tmp_path / "take.bin").write_text("not a track")
    assert sagittal.tracks_by_name(tmp_path)["take"].suffix == ".npy"


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_only_our_own_unchanged_file_is_replaced_and_no_measurement_by_an_estimate(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    path.touch()
    for track in (ESTIMATE, ESTIMATE, MEASURED, MEASURED):
        write_track(path, track)
    with pytest.raises(SagittalError, match="is a measured track"):
        write_track(path, ESTIMATE)
    write_track(path, ESTIMATE, overwrite=True)
    for file in list(tmp_path.iterdir()):
        content = file.read_bytes()
        file.write_bytes(edited := content[:-3] + bytes([content[-3] ^ 1]) + content[-2:])
        with pytest.raises(SagittalError, match=rf"{file.name}: .*changed since.*--overwrite"):
            write_track(path, ESTIMATE)
        assert file.read_bytes() == edited
        write_track(path, ESTIMATE, overwrite=True)
    assert len(list(tmp_path.iterdir())) == (2 if suffix == ".wav" else 1)


def test_a_file_that_appears_during_the_work_is_spared(tmp_path):
    def generate_chunks():
        yield ESTIMATE
        (tmp_path / "a.csv").write_text("mine")

    with pytest.raises(SagittalError, match="did not write it"):
        write_track(tmp_path / "a.csv", generate_chunks())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_record_of_outputs_is_bounded_and_may_be_unwritable(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(state := tmp_path / "state"))
    monkeypatch.setattr(outputs, "MAX_RECORD_FILE_BYTES", 200)
    for _ in range(20):
        write_track(tmp_path / "a.csv", ESTIMATE)
    assert sum(path.stat().st_size for path in state.rglob("*") if path.is_file()) <= 200
    shutil.rmtree(state)
    state.touch()
    write_track(tmp_path / "b.csv", ESTIMATE)
    assert is_estimate(tmp_path / "b.csv")
