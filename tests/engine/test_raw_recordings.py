import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from raw_session import get_palate_height, write_calibration, write_positions, write_take
from typer.testing import CliRunner

import sagittal
from sagittal import Corpus, SagittalError
from sagittal.corpora import check_synchrony
from sagittal.testing import utterance
from sagittal_models import DEMO_CORPUS
from sagittal_tools.cli import app

SENSORS = "sensors = {ul = 5, ll = 6, tt = 7, td = 8}"
AUDIO, EXPECTED_TRACK, _ = utterance(3, 1.5)


def write_config(directory, suffix=".pos", references="[1, 2, 3]", front=5, back="[6, 7]"):
    (directory / "corpus.toml").write_text(
        f'[track]\n{SENSORS}\n[head]\nreferences = {references}\nbiteplate = "biteplate{suffix}"\n'
        f'front = {front}\nback = {back}\n[palate]\nfile = "palate{suffix}"\nsensor = 5\n'
    )


def write_session(directory, suffix=".pos", **head):
    directory.mkdir(exist_ok=True)
    write_calibration(directory, suffix)
    write_config(directory, suffix, **head)
    return write_take(directory / f"take{suffix}", AUDIO, 16000, EXPECTED_TRACK)


def read_take(directory):
    return Corpus(directory).utterances["take"].track()


def invoke_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def get_fault_texts(directory, model=None):
    return [finding.text for finding in Corpus(directory).check(model=model).findings if finding.level == "fault"]


@pytest.mark.parametrize(
    ("suffix", "references", "back"),
    [(".pos", "[1, 2, 3]", "[6, 7]"), (".pos", "[3, 4, 2, 1]", "8"), (".tsv", '["P2", "P1", "P0"]', "[7, 6]")],
)
def test_positions_and_palate_are_read_in_the_occlusal_frame(tmp_path, suffix, references, back):
    write_session(tmp_path, suffix, references=references, back=back)
    soundfile.write(tmp_path / "biteplate.wav", AUDIO[:8000], 16000)
    corpus = Corpus(tmp_path).checked()
    assert list(corpus.utterances) == ["take"]
    np.testing.assert_allclose(corpus.utterances["take"].track().values, EXPECTED_TRACK.values, atol=0.4)
    x, y = np.transpose(corpus.palate())
    assert np.ptp(x) > 50
    np.testing.assert_allclose(y, get_palate_height(x), atol=0.4)


def test_only_a_long_loss_of_a_needed_reference_leaves_a_gap(tmp_path):
    positions = write_session(tmp_path)
    positions[50:55, 0] = np.nan
    positions[80, 1] += 300
    positions[150:200, 0] = np.nan
    write_positions(tmp_path / "take.pos", positions)
    values = read_take(tmp_path).values
    assert np.flatnonzero(np.isnan(values).any(axis=1)).tolist() == list(range(150, 200))
    np.testing.assert_allclose(values[:140], EXPECTED_TRACK.values[:140], atol=0.4)
    write_config(tmp_path, references="[1, 2, 3, 4]")
    assert np.isfinite(read_take(tmp_path).values).all()


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ({"references": "[1, 2]"}, "references"),
        ({"references": "[1, 2, 40]"}, "sensor 40"),
        ({"references": "[1, 2, 12]"}, "sensor 12"),
        ({"references": "[1, 2, 2]"}, "one line"),
        ({"references": "[1, 2, 8]"}, "a reference has moved or is not fixed"),
        ({"references": "[1, 2, 4]", "back": 8}, "behind each ear"),
        ({"front": 8, "back": 5}, "swap front and back"),
        ({"back": 5}, "front and back are 0.0 mm apart"),
    ],
)
def test_wrong_sensors_under_head_are_rejected(tmp_path, head, message):
    positions = write_session(tmp_path, **head)
    positions[:, 7] += 25
    write_positions(tmp_path / "take.pos", positions)
    with pytest.raises(SagittalError, match=message):
        read_take(tmp_path)


def test_each_speaker_has_their_own_biteplate(tmp_path):
    for name in ("anna", "ben"):
        write_session(tmp_path / name)
        config = (tmp_path / name / "corpus.toml").replace(tmp_path / "corpus.toml")
    config.write_text(config.read_text() + '[speakers]\nanna = "anna"\nben = "ben"\n')
    (tmp_path / "ben/biteplate.pos").unlink()
    utterances = Corpus(tmp_path, strict=False).utterances
    np.testing.assert_allclose(utterances["anna/take"].track().values, EXPECTED_TRACK.values, atol=0.4)
    with pytest.raises(SagittalError, match=r"ben.biteplate.pos: no such file"):
        utterances["ben/take"].track()


def test_convert_corrects_a_raw_track_but_not_its_export(tmp_path):
    write_session(tmp_path)
    invoke_command("convert", tmp_path / "take.pos", tmp_path / "take.csv")
    invoke_command("convert", tmp_path / "take.csv", tmp_path / "take.npz")
    np.testing.assert_allclose(sagittal.read_track(tmp_path / "take.npz").values, EXPECTED_TRACK.values, atol=0.4)
    assert Corpus(tmp_path).utterances["take"].track_path.suffix == ".pos"


@pytest.mark.slow
def test_measure_corrects_a_track_that_is_named_in_a_subdirectory(tmp_path):
    write_session(tmp_path / "anna")
    (tmp_path / "anna/corpus.toml").replace(tmp_path / "corpus.toml")
    (tmp_path / "anna/take.lab").write_text("0 0.5 sil\n0.5 0.7 aa\n0.7 1.5 sil\n")
    for index, name in enumerate(["anna", "anna/take.pos"]):
        invoke_command("measure", tmp_path / name, "-o", output := tmp_path / f"{index}.csv")
        (row,) = np.genfromtxt(output, delimiter=",", names=True, ndmin=1)
        assert row["tt_y"] == pytest.approx(EXPECTED_TRACK["tt_y"][120], abs=0.5)


def test_uncorrected_head_movement_is_recognised_with_or_without_references(tmp_path):
    write_take(tmp_path / "take.pos", AUDIO, 16000, EXPECTED_TRACK)
    (tmp_path / "corpus.toml").write_text(f'[track]\nforward = "x"\nup = "z"\n{SENSORS}')
    (text,) = get_fault_texts(tmp_path)
    assert "head movement is not corrected: sensors" in text
    sway = 25 * np.sin(3 * EXPECTED_TRACK.times)[:, None]
    sagittal.write_track(tmp_path / "take.csv", replace(EXPECTED_TRACK, values=EXPECTED_TRACK.values + sway))
    (tmp_path / "corpus.toml").unlink()
    (text,) = get_fault_texts(tmp_path)
    assert "head movement is not corrected: all sensors move together" in text


def test_init_finds_the_references_and_the_calibration_recordings(tmp_path):
    write_session(tmp_path)
    (config := tmp_path / "corpus.toml").unlink()
    assert "fill in front, back, sensor" in invoke_command("corpus", "init", tmp_path).stderr
    text = config.read_text().replace("[track.sensors]", SENSORS)
    for key, value in {"front": 5, "back": 8, "sensor": 5}.items():
        text = re.sub(f"# {key} = .*", f"{key} = {value}", text)
    config.write_text(text)
    assert set(Corpus(tmp_path).config.head.references) <= {1, 2, 3, 4}
    np.testing.assert_allclose(read_take(tmp_path).values, EXPECTED_TRACK.values, atol=0.4)


@pytest.mark.slow
def test_check_reports_the_residual_and_draws_the_sensors(tmp_path):
    write_session(tmp_path)
    result = invoke_command("corpus", "check", tmp_path, "-o", tmp_path / "clouds.svg")
    assert result.exit_code == 0
    assert re.search(r"residual is 0\.0\d mm", result.stdout)
    assert re.search("(?s)Tongue tip.*Palate", (tmp_path / "clouds.svg").read_text())


def test_the_references_of_a_real_recording_stand_still(shared, tmp_path):
    for name in ("take.tsv", "biteplate.tsv"):
        shutil.copy(shared / "cases/raw-ema" / name, tmp_path)
    (tmp_path / "corpus.toml").write_text(
        "[track.sensors]\nnasion = 4\nright = 9\nleft = 10\nli = 6\n"
        '[head]\nreferences = [4, 9, 10]\nbiteplate = "biteplate.tsv"\nfront = 11\nback = 5\n'
    )
    assert sagittal.find_references(*sagittal.read_raw(tmp_path / "take.tsv"))[0] == [4, 9, 10]
    track = sagittal.find_utterance(tmp_path / "take.tsv")[0].track()
    assert np.nanstd(track.values[:, :6], axis=0).max() < 4
    assert np.nanmedian(track["nasion_y"]) > 50
    assert np.nanmedian(track["li_y"]) < -15


@pytest.mark.slow
@pytest.mark.parametrize(("delays", "expected"), [([0] * 3, None), ([12] * 3, -0.12), ([0, -25, 0], 0.25)])
def test_tracks_that_are_out_of_step_are_reported_with_their_offset(tmp_path, default, delays, expected):
    for index, delay in enumerate(delays, 1):
        track = default.invert(*sagittal.read_audio(shutil.copy(DEMO_CORPUS / f"demo0{index}.flac", tmp_path)))
        shifted = sagittal.Track(track.channels, track.times, np.roll(track.values, delay, axis=0))
        sagittal.write_track(tmp_path / f"demo0{index}.csv", shifted)
    texts = get_fault_texts(tmp_path, default)
    if expected is None:
        assert texts == []
    elif expected > 0:
        assert [text.partition(";")[0] for text in texts] == [
            "demo02: the track is out of step with its audio: it is 250 ms early"
        ]
    else:
        assert f"put offset = {expected} under [track]" in texts[0]
        (tmp_path / "corpus.toml").write_text(f"[track]\noffset = {expected}")
        assert get_fault_texts(tmp_path, default) == []


@pytest.mark.slow
def test_build_refuses_an_offset_that_it_finds_in_a_sample_of_the_tracks(tmp_path, default, monkeypatch):
    monkeypatch.setattr(check_synchrony, "SAMPLE_SIZE", 3)
    for index in range(1, 7):
        track = default.invert(*sagittal.read_audio(shutil.copy(DEMO_CORPUS / f"demo0{index}.flac", tmp_path)))
        delayed = sagittal.Track(track.channels, track.times, np.roll(track.values, 12, axis=0))
        sagittal.write_track(tmp_path / f"demo0{index}.csv", delayed)
    with pytest.raises(SagittalError, match=r"demo02, demo03 and 3 more: .*120 ms late.*offset = -0\.12"):
        sagittal.build("linear", tmp_path)


def test_convert_reads_the_tracks_of_a_corpus_as_configured_but_not_their_exports(tmp_path):
    soundfile.write(tmp_path / "take.wav", AUDIO, 16000)
    sagittal.write_track(tmp_path / "take.csv", replace(EXPECTED_TRACK, values=EXPECTED_TRACK.values / 10))
    shutil.copy(tmp_path / "take.csv", tmp_path / "silent.csv")
    (tmp_path / "corpus.toml").write_text('[track]\nunit = "cm"')
    for source, target in [("take.csv", "a.npz"), ("silent.csv", "b.npz"), ("a.npz", "c.npz")]:
        invoke_command("convert", tmp_path / source, tmp_path / target)
        np.testing.assert_allclose(sagittal.read_track(tmp_path / target).values, EXPECTED_TRACK.values, atol=0.01)


def test_convert_measures_constrictions_against_the_palate_of_the_corpus(tmp_path):
    write_session(tmp_path)
    invoke_command("convert", tmp_path / "take.pos", tmp_path / "out/take.npz", "--post", "tract")
    track = sagittal.read_track(tmp_path / "out/take.npz")
    anatomy = sagittal.Anatomy.of(track.channels, track.values, Corpus(tmp_path).palate())
    np.testing.assert_allclose(
        track["tt_degree"], sagittal.tract_variables(anatomy, track.values)["tt_degree"], atol=0.1
    )


def test_build_rejects_an_unknown_method_before_it_opens_the_corpus(tmp_path):
    with pytest.raises(SagittalError, match="gmem"):
        sagittal.build("gmen", tmp_path / "absent")
    with pytest.raises(SagittalError, match="gmem"):
        invoke_command("build", "gmen", tmp_path / "absent", "-o", tmp_path / "my.model")
