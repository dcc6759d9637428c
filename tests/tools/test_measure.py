import io
import shutil
import subprocess
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from support import needs, run, run_expecting_error

import sagittal
from sagittal import Label, SagittalError, Track
from sagittal_models import DEMO_CORPUS
from sagittal_tools.corpora.labelling import label_corpus
from sagittal_tools.plots.groups import read_measurements

PHONES = [Label(0, 0.5, ""), Label(0.5, 0.7, "=a"), Label(0.7, 0.903, "t"), Label(0.903, 1.3, "ɪ"), Label(1.3, 2, "sp")]


def compute_sine(times):
    return 5 * np.sin(2 * np.pi * (times - 0.55))


def write_take(path, shift=0.0, gain=1.0):
    """A measured track of a tongue tip that rises and falls once a second, with its labels."""
    times = np.arange(500) / 250
    values = np.column_stack([gain * compute_sine(times + 0.01) - 10, gain * compute_sine(times) + shift])
    sagittal.write_track(path, Track(("tt_x", "tt_y"), times, values))
    sagittal.write_tiers(path.with_suffix(".TextGrid"), {"words": [Label(0.5, 1.3, 'a,"b"')], "phones": PHONES})
    return path


def test_a_row_for_each_phone_with_the_right_figures(tmp_path):
    table = sagittal.measure(write_take(tmp_path / "anna/one.csv"), points=3, summary=True, velocities=True)
    texts = {
        name: table[name].tolist() for name in ("speaker", "word", "phone", "previous", "next", "origin", "labels")
    }
    assert texts == {
        "speaker": ["anna"] * 3,
        "word": ['a,"b"'] * 3,
        "phone": ["=a", "t", "ɪ"],
        "previous": ["sil", "=a", "t"],
        "next": ["t", "ɪ", "sil"],
        "origin": ["measured"] * 3,
        "labels": ["given"] * 3,
    }
    start, end = table["start"], table["end"]
    inside = compute_sine(np.linspace(start, end, 2001))
    expected = {"": inside[1000], "_at_0": inside[0], "_at_100": inside[-1], "_mean": inside.mean(axis=0)}
    for suffix, values in (expected | {"_min": inside.min(axis=0), "_max": inside.max(axis=0)}).items():
        np.testing.assert_allclose(table[f"tt_y{suffix}"], values, atol=0.01, err_msg=suffix)
    speed = 10 * np.pi * np.cos(2 * np.pi * ((start + end) / 2 - 0.55))
    np.testing.assert_allclose(table["tt_y_velocity"], speed, atol=0.1)


def test_z_scores_are_each_speakers_own(tmp_path):
    write_take(tmp_path / "anna_1.csv")
    write_take(tmp_path / "ben_1.csv", shift=30, gain=2)
    table = sagittal.measure(tmp_path, z_scores=True, points=3, speakers="^[a-z]+")
    anna, ben = (table.rows(table["speaker"] == name) for name in ("anna", "ben"))
    assert anna["tt_y_zscore"].mean() == pytest.approx(0)
    assert anna["tt_y_zscore"].std(ddof=1) == pytest.approx(1)
    for name in ("tt_y_zscore", "tt_y_at_0_zscore"):
        np.testing.assert_allclose(anna[name], ben[name], atol=2e-3)


@needs("pandas")
@pytest.mark.slow
def test_the_command_writes_the_librarys_table_and_one_bad_file_stops_nothing(tmp_path):
    import pandas

    study = tmp_path / "study"
    write_take(study / "anna/one.csv")
    shutil.copytree(DEMO_CORPUS, study / "ben", ignore=lambda _, names: [n for n in names if n != "demo01.flac"])
    (study / "ben/broken.wav").write_text("not audio")
    (study / "speakers.csv").write_text("name,age\nanna,30\n")
    for _ in range(2):  # the first table lies in the study's folder the second time
        process = run(
            "measure", study, "-o", study / "all.csv", "--gestures", "--textgrids", tmp_path / "grids", status=1
        )
        assert "broken.wav" in process.stderr
        assert "2 files, 2 speakers" in process.stderr
    read = pandas.read_csv(study / "all.csv")
    assert set(zip(read["speaker"], read["origin"], read["labels"])) == {
        ("anna", "measured", "given"),
        ("ben", "estimated", "model-labelled"),
    }
    assert read["phone"][0] == "'=a"
    assert read["ll_y"].dtype == float
    assert read["ll_y"][:3].isna().all()
    with pytest.raises(SagittalError, match=r"broken\.wav"):
        sagittal.measure(study)
    table = sagittal.measure(study, gestures=True, on_error=lambda error: None).to_pandas()
    for name in ("tt_y", "ll_y", "onset"):
        np.testing.assert_allclose(read[name], table[name], atol=1e-3)
    tiers = sagittal.read_tiers(tmp_path / "grids/anna/one.TextGrid")
    points = {label.phone: label.start for label in tiers["tt (measured)"]}
    assert len(points) == 7
    assert points["t maximum constriction"] == pytest.approx(0.795, abs=0.005)
    assert sagittal.read_labels(tmp_path / "grids/ben/demo01.TextGrid")[0].origin == "model-labelled"


def test_a_measured_track_wins_unless_an_estimate_is_asked_for(corpus_copy, default):
    measured = sagittal.measure(corpus_copy / "u000.csv", phones=["AA", "iy"])
    assert set(measured["phone"]) <= {"aa", "iy"}
    assert set(sagittal.measure(corpus_copy)["origin"]) == {"measured"}
    estimated = sagittal.measure(corpus_copy / "u000.csv", estimate=True)
    track = default.invert(*sagittal.read_audio(corpus_copy / "u000.flac"))
    middles = (estimated["start"] + estimated["end"]) / 2
    np.testing.assert_allclose(estimated["tt_y"], np.interp(middles, track.times, track["tt_y"]), atol=0.01)
    assert set(estimated["origin"]) == {"estimated"}
    assert set(estimated["labels"]) == {"given"}


def test_measured_tracks_pass_a_corpuss_checks(corpus_copy):
    clean = sagittal.measure(corpus_copy)
    track = sagittal.read_track(corpus_copy / "u003.csv")
    sagittal.write_track(corpus_copy / "u003.csv", replace(track, values=track.values / 10), overwrite=True)
    track = sagittal.read_track(corpus_copy / "u004.csv")
    track.values[100:102] = -9999
    sagittal.write_track(corpus_copy / "u004.csv", track, overwrite=True)
    np.testing.assert_allclose(sagittal.measure(corpus_copy)["tt_y"], clean["tt_y"], atol=0.1)


def test_words_in_milliseconds_are_rescaled_with_their_phones(tmp_path):
    take = write_take(tmp_path / "one.csv")
    expected = sagittal.measure(take)["word"].tolist()
    tiers = {
        name: [Label(1000 * start, 1000 * end, text) for start, end, text in labels]
        for name, labels in sagittal.read_tiers(take.with_suffix(".TextGrid")).items()
    }
    sagittal.write_tiers(take.with_suffix(".TextGrid"), tiers, overwrite=True)
    assert sagittal.measure(take)["word"].tolist() == expected


def test_words_alone_get_model_labelled_phones(tmp_path):
    shutil.copy(DEMO_CORPUS / "demo01.flac", tmp_path)
    sagittal.write_tiers(tmp_path / "demo01.TextGrid", {"Words": [Label(0, 1, "first")]})
    table = sagittal.measure(tmp_path)
    assert set(table["labels"]) == {"model-labelled"}
    assert set(table["word"]) == {"first", ""}


@pytest.mark.slow
def test_what_cannot_be_measured_is_refused_with_its_cause(tmp_path):
    take = write_take(tmp_path / "one.csv")
    assert "also an input" in run_expecting_error("measure", take, "-o", take)
    assert ".csv or .tsv" in run_expecting_error("measure", take, "-o", tmp_path / "a.xlsx")
    with pytest.raises(SagittalError, match="also an input"):
        sagittal.measure(take, gestures=True, textgrids=tmp_path, overwrite=True)
    sagittal.write_tiers(take.with_suffix(".TextGrid"), {"phones": [Label(0, 1, "a"), Label(7, 8, "b")]})
    with pytest.raises(SagittalError, match="'b' starts at 7 s"):
        sagittal.measure(take)
    take.with_suffix(".TextGrid").unlink()
    with pytest.raises(SagittalError, match="neither labels nor audio"):
        sagittal.measure(take)


@pytest.mark.slow
def test_estimated_landmarks_lie_near_the_measured_ones_on_the_haskins_utterance(shared):
    (path,) = (shared / "data/formats/mview").glob("*.mat")
    measured, estimated = (sagittal.measure(path, gestures=True, estimate=estimate) for estimate in (False, True))
    both = (measured["gesture"] == "clear") & (estimated["gesture"] == "clear")
    assert both.sum() >= 9
    assert measured["word"][2] == "BIRCH"
    assert np.median([abs(estimated[name] - measured[name])[both] for name in sagittal.LANDMARKS]) < 0.025


@pytest.mark.slow
def test_a_figure_has_its_spectrogram_labels_traces_and_landmarks(tmp_path):
    take = write_take(tmp_path / "$one$.csv")
    soundfile.write(take.with_suffix(".wav"), sagittal.testing.utterance()[0], 16000)
    tiers = {"anna - words": [Label(0.5, 1.3, "artist")], "anna - phones": PHONES}
    sagittal.write_tiers(take.with_suffix(".TextGrid"), tiers, overwrite=True)
    run("plot", take, "demo", "--gestures", "--channels", "tt_y,lip_aperture", "--end", 2, "-o", tmp_path / "a.svg")
    drawing = (tmp_path / "a.svg").read_text("utf-8")
    for text in (
        "Frequency",
        "ɪ",
        "artist",
        "one",
        "(measured)",
        "demo.flac (estimated, offset removed)",
        "plateau",
        "Lip sensor",
    ):
        assert text in drawing
    assert "0.80 s" in drawing


@pytest.mark.slow
def test_the_phones_of_a_table_are_drawn(tmp_path):
    sagittal.measure(DEMO_CORPUS, points=5).save(tmp_path / "table.csv")
    run("plot", tmp_path / "table.csv", "--phones", "aa,iy", "-o", tmp_path / "postures.svg")
    run("plot", tmp_path / "table.csv", "--phones", "aa,iy", "--channels", "tb_y", "-o", tmp_path / "paths.svg")
    for name in ("postures", "paths"):
        drawing = (tmp_path / f"{name}.svg").read_text("utf-8")
        assert "Estimated movement" in drawing
        assert "AA (n = 13)" in drawing


@needs("ffprobe")
@pytest.mark.slow
def test_a_slow_clip_has_its_sound_in_step_and_at_its_pitch(tmp_path):
    times = np.arange(32000) / 16000
    soundfile.write(tmp_path / "a.wav", 0.3 * np.sin(2 * np.pi * 440 * times) * (abs(times - 1.25) < 0.04), 16000)
    options = ["--start", "1", "--end", "1.5", "--speed", "0.5", "--channels", "tt_y"]
    run("plot", tmp_path / "a.wav", *options, "-o", tmp_path / "a.mp4")
    sound, rate = sagittal.read_audio(tmp_path / "a.mp4")
    assert np.average(np.arange(len(sound)), weights=sound**2) / rate == pytest.approx(0.5, abs=0.04)
    assert np.abs(np.fft.rfft(sound, rate)).argmax() == pytest.approx(440, abs=8)
    probe = ["ffprobe", "-v", "error", "-select_streams", "v", "-show_entries", "stream=duration", "-of", "csv=p=0"]
    assert float(subprocess.check_output([*probe, tmp_path / "a.mp4"])) == pytest.approx(1, abs=0.03)


def test_rows_that_a_spreadsheet_added_to_a_table_are_no_phones(tmp_path):
    sagittal.measure(write_take(tmp_path / "one.csv")).save(path := tmp_path / "table.csv")
    clean, (header, *rows) = read_measurements(path), path.read_text("utf-8").splitlines()
    figures = ["#DIV/0!"] * (header.count(",") - 10)
    totals = [",".join([*texts, *[""] * (11 - len(texts)), *figures]) for texts in (["Total"], ["", "", "", "Mean"])]
    path.write_text(
        "\r\n".join(["Study 1", header, rows[0].replace(",measured", ",Measured"), *rows[1:], *totals]), "utf-8-sig"
    )
    assert {name: column.tolist() for name, column in read_measurements(path).columns.items()} == {
        name: column.tolist() for name, column in clean.columns.items()
    }


def test_a_chosen_articulator_holds_in_spite_of_case(tmp_path):
    table = sagittal.measure(write_take(tmp_path / "one.csv"), gestures=True, articulators={"T": "td"})
    assert table["articulator"][table["phone"] == "t"].tolist() == ["td"]


def test_pitch_is_measured_beside_a_measured_track(corpus):
    plain, with_pitch = (sagittal.measure(corpus / "u000.csv", sagittal.load(post=post)) for post in ([], ["pitch"]))
    vowels = with_pitch.rows(np.isin(with_pitch["phone"], ["aa", "iy", "uw"]))
    assert 110 <= vowels["pitch"].min() <= vowels["pitch"].max() <= 130
    assert with_pitch.columns.keys() - plain.columns.keys() == {"pitch", "level"}
    np.testing.assert_array_equal(with_pitch["tt_y"], plain["tt_y"])


def test_an_estimate_has_the_models_palate_only_if_it_lies_in_the_models_head(tmp_path):
    track = sagittal.load(post=["tract"]).invert(*sagittal.read_audio(DEMO_CORPUS / "demo01.flac"))
    bare = replace(track, extras={"phone": track["phone"]})
    np.testing.assert_allclose(sagittal.apply_posts(bare, ["tract"])["tt_degree"], track["tt_degree"], atol=1e-3)
    sagittal.write_track(tmp_path / "moved.csv", replace(bare, values=track.values + 40))  # as another model's may be
    assert sagittal.measure(tmp_path / "moved.csv")["tt_degree"].max() > 5


def test_guessed_phones_stay_model_labelled_in_label_files(speech_file, default, tmp_path):
    label_corpus(sagittal.Corpus(tmp_path, needs_tracks=False), default, None, sagittal.quietly)
    assert set(sagittal.measure(speech_file, default, textgrids=tmp_path / "grids")["labels"]) == {"model-labelled"}
    shutil.copy(speech_file, tmp_path / "grids")
    assert set(sagittal.measure(tmp_path / "grids", default)["labels"]) == {"model-labelled"}


@pytest.mark.parametrize("mismatch", [None, "model", "audio"])
def test_an_estimate_is_reused_only_for_its_own_model_and_audio(speech, speech_file, default, tmp_path, mismatch):
    expected = sagittal.measure(speech_file, default)["tt_y"]
    track = default.invert(speech, 16000)
    provenance = track.provenance._replace(audio=sagittal.identify_audio(speech_file))
    provenance = provenance._replace(**{mismatch: "other@0123456789ab"} if mismatch else {})
    sagittal.write_track(tmp_path / "speech.csv", replace(track, values=track.values + 1, provenance=provenance))
    table = sagittal.measure(tmp_path, default)
    np.testing.assert_allclose(table["tt_y"], expected + (mismatch is None), atol=0.01)
    assert set(table["model"]) == {"default"}
    assert set(sagittal.measure(tmp_path / "speech.csv", default)["model"]) == {provenance.model_name}


def test_every_skipped_file_is_named(tmp_path, caplog):
    write_take(tmp_path / "one.csv")
    skipped = ["one.t_tip", "one_annot.json", "speakers.csv", "a.txt", "b.txt"]
    for name in skipped:
        (tmp_path / name).write_text("x")
    assert set(sagittal.measure(tmp_path)["model"]) == {""}
    (message,) = caplog.messages
    assert f"skipped {', '.join(sorted(skipped))} (" in message


def test_the_tier_selects_its_speakers_channel_and_words(tmp_path, default):
    audio, tiers = np.zeros((32000, 2)), {}
    for index, speaker in enumerate("AB"):
        samples, _, labels = sagittal.testing.utterance(index, 1.0)
        audio[16000 * index : 16000 * (index + 1)] = np.outer(samples, np.roll([1, 0.1], index))
        tiers[f"{speaker} - word"] = [Label(index, index + 1, speaker)]
        tiers[f"{speaker} - phone"] = [Label(start + index, end + index, phone) for start, end, phone in labels]
    soundfile.write(tmp_path / "talk.wav", audio, 16000)
    sagittal.write_tiers(tmp_path / "talk.TextGrid", tiers)
    for channel, speaker in enumerate("AB", 1):
        table = sagittal.measure(tmp_path, default, tier=f"{speaker} - phone")
        expected = sagittal.measure(tmp_path, default, tier=f"{speaker} - phone", channel=channel)
        np.testing.assert_array_equal(table["tt_y"], expected["tt_y"])
        assert set(table["word"]) == {speaker}


def test_control_characters_in_labels_are_written_as_text(tmp_path):
    write_take(tmp_path / "one.csv").with_suffix(".TextGrid").unlink()
    (tmp_path / "one.lab").write_text("0 2 a\x1b[2J")
    sagittal.measure(tmp_path).write(output := io.StringIO())
    assert r",a\x1b[2J," in output.getvalue()


@pytest.mark.slow
def test_conflicting_articulators_are_refused(tmp_path):
    options = ["--articulator", "t=tt", "--articulator", "t=tb"]
    assert "both tt and tb" in run_expecting_error("measure", write_take(tmp_path / "one.csv"), *options)


def test_reading_on_a_thread_leaves_the_callers_warnings_on(tmp_path, monkeypatch):
    path, is_reading, may_finish = write_take(tmp_path / "one.csv"), threading.Event(), threading.Event()
    reader_class = sagittal.format_for(path, "read_track")
    read_track = reader_class.read_track

    def read_with_warning(self, path):
        warnings.warn("from the reader", stacklevel=1)
        is_reading.set()
        may_finish.wait(60)
        return read_track(self, path)

    monkeypatch.setattr(reader_class, "read_track", read_with_warning)
    with warnings.catch_warnings(record=True, action="always") as caught, ThreadPoolExecutor(1) as pool:
        future = pool.submit(sagittal.measure, path)
        assert is_reading.wait(60)
        warnings.warn("during", stacklevel=1)
        may_finish.set()
        future.result()
        warnings.warn("after", stacklevel=1)
    assert [str(warning.message) for warning in caught] == ["during", "after"]
