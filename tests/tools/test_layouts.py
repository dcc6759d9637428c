import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from scipy.io import savemat
from support import run

import sagittal
from sagittal import Corpus
from sagittal_tools.corpora.draft import draft_config


def generate_utterances(first=0):
    for index in range(3):
        audio, track, labels = sagittal.testing.utterance(first + index, 1.0)
        yield index, audio, track.rows(slice(None, None, 2)), labels


def get_sensor_positions(track, name):
    """(samples, 2) in mm. The synthetic speaker has no jaw, tongue body or velum, so these follow others."""
    substitutes = {"li": ("ll", (-10, 0)), "tb": ("td", (15, 2)), "v": ("td", (-20, 5))}
    source, shift = substitutes.get(name, (name, (0, 0)))
    return np.column_stack([track[f"{source}_x"], track[f"{source}_y"]]) + shift


def draft_and_check(directory, published):
    draft = draft_config(directory, {})
    assert draft.published_corpus == published
    assert not draft.missing_keys
    (directory / "corpus.toml").write_text(draft.text)
    corpus = Corpus(directory).checked()
    assert all("excluded by corpus.toml" in finding.text for finding in corpus.findings)
    return corpus


def assert_is_first_utterance(utterance, sensors, labelled=True):
    _, _, expected, labels = next(generate_utterances())
    track = utterance.track()
    assert set(track.channels) == {f"{name}_{axis}" for name in sensors for axis in "xy"}
    for name in sensors:
        np.testing.assert_allclose(
            np.column_stack([track[f"{name}_x"], track[f"{name}_y"]]), get_sensor_positions(expected, name), atol=1e-3
        )
    np.testing.assert_allclose(track.times, expected.times)
    assert not labelled or utterance.labels() == labels


def create_parent(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def test_usc_timit(tmp_path):
    names = {"UL": "ul", "LL": "ll", "JAW": "li", "TD": "td", "TB": "tb", "TT": "tt"}
    for speaker, first in (("F1", 0), ("M1", 10)):
        for index, audio, track, labels in generate_utterances(first):
            name, directory = f"usctimit_ema_{speaker.lower()}_00{index}_005", tmp_path / "Data" / speaker
            moving = [
                (key, 100.0, np.column_stack([get_sensor_positions(track, sensor), np.zeros(100)]))
                for key, sensor in names.items()
            ]
            rows = [("AUDIO", 16000.0, audio[:, None]), *moving[index:], *moving[:index]]
            fields = [(field, "O") for field in ("NAME", "SRATE", "SIGNAL")]
            savemat(create_parent(directory / f"mat/{name}.mat"), {name: np.array(rows, fields)})
            create_parent(directory / f"trans/{name}.trans").write_text(
                "".join(f"{a},{b},{p},word,text\n" for a, b, p in labels)
            )
    corpus = draft_and_check(tmp_path, "USC-TIMIT")
    assert list(corpus.speakers) == ["F1", "M1"]
    assert len(corpus.sentences()) == 3
    assert_is_first_utterance(corpus.utterances["Data/F1/usctimit_ema_f1_000_005"], names.values())


def write_usc_timit_recording(directory, index, rate=100.0, shift=0.0, missing_seconds=0.0):
    """Write audio and a track as USC-TIMIT has them, and return the name and the rows of the `.trans` file."""
    audio, track, labels = sagittal.testing.utterance(index, 8.0)
    track = track.rows(slice(0, round(2 * rate * (8 - missing_seconds)), 2))
    name = f"usctimit_ema_{directory.name.lower()}_{5 * index + 1:03}_{5 * index + 5:03}"
    sensors = {"UL": "ul", "LL": "ll", "JAW": "li", "TD": "td", "TB": "tb", "TT": "tt"}
    signals = [
        (key, rate, np.pad(get_sensor_positions(track, sensor) + shift, ((0, 0), (0, 1))))
        for key, sensor in sensors.items()
    ]
    fields = [(field, "O") for field in ("NAME", "SRATE", "SIGNAL")]
    savemat(
        create_parent(directory / f"mat/{name}.mat"), {name: np.array([("AUDIO", 16000.0, [[0.0]]), *signals], fields)}
    )
    soundfile.write(create_parent(directory / f"wav/{name}.wav"), audio, 16000)
    return name, [f"{start},{end},{phone},word,TEXT {index},1" for start, end, phone in labels]


@pytest.mark.slow
def test_usc_timit_with_its_published_defects_needs_no_editing(tmp_path, caplog):
    defects = {0: {"shift": 4.0}, 1: {"shift": 4.0}, 2: {"shift": 4.0}, 3: {"rate": 98.0}, 4: {"missing_seconds": 0.9}}
    for index in range(9):
        name, rows = write_usc_timit_recording(tmp_path / "F5", index, **defects.get(index, {}))
        if index == 5:
            rows = [*rows, "9.0,9.04,t,to,NEXT,2"]
        if index == 6:
            rows = ["0.0,-0.4,n,plan,NEXT,2", *rows[6:-1], "7.9,8,MASK,MASK", "8,9,sil,,,"]
        create_parent(tmp_path / f"F5/trans/{name}.trans").write_text("\n".join(rows))
    (tmp_path / f"F5/mat/{name}.mat").unlink()
    name, rows = write_usc_timit_recording(tmp_path / "M3", 20)
    create_parent(tmp_path / f"M3/trans/{name.replace('ema', 'mri')}.trans").write_text("\n".join(rows))

    report = run("corpus", "init", tmp_path).stderr
    assert "Excluded usctimit_ema_f5_041_045: the audio has no track" in report
    assert "Excluded usctimit_ema_f5_016_020: the track lost samples" in report
    corpus = Corpus(tmp_path).checked()
    assert [len(speaker.names) for speaker in corpus.speakers.values()] == [7, 1]
    for expected in (
        "f5_016_020, usctimit_ema_f5_041_045: excluded",
        "mri_m3_101_105.trans: no recording",
        "f5_026_030: the last phone starts after the audio ends",
        "f5_021_025: the track and the audio differ in length",
        "f5_011_015: the sensors lie 4 mm",
    ):
        assert expected in caplog.text
    utterances = [corpus.utterances[name] for name in corpus.speakers["F5"].names]
    assert np.ptp([utterance.track()["ul_y"].mean() for utterance in utterances]) < 0.7
    phones = {label.phone for utterance in utterances for label in utterance.labels()}
    assert phones == {"sil", "aa", "iy", "uw", "s", "m"}
    model = sagittal.build("gmem", corpus, {"features": "mfcc", "voice": "own"}, post=["no-spread"])
    assert model.manifest.provenance["speakers"] == ["F5", "M3"]


def test_pb2007(tmp_path):
    order = ("li", "tt", "tb", "td", "ul", "ll")
    for index, audio, track, labels in generate_utterances():
        points = np.array([get_sensor_positions(track, name) for name in order]) / 10
        frames = "".join(f"#\n{' '.join(map(str, row))}\n" for row in np.vstack([-points[..., 0], points[..., 1]]).T)
        create_parent(tmp_path / f"ema/item_{index}.seq").write_text(f"# 12 channels\n{frames}")
        soundfile.write(create_parent(tmp_path / f"wav/item_{index}.wav"), audio, 16000)
        create_parent(tmp_path / f"lab/item_{index}.lab").write_text(
            "".join(f"{a * 1e7:.0f} {b * 1e7:.0f} {p}\n" for a, b, p in labels)
        )
    assert_is_first_utterance(draft_and_check(tmp_path, "PB2007").utterances["item_0"], order)
    (tmp_path / "ema/item_0.seq").write_text(f"header\n{frames[:-200]}")
    with pytest.raises(sagittal.SagittalError, match="frame 100 has"):
        sagittal.read_track(tmp_path / "ema/item_0.seq")


@pytest.mark.parametrize("suffix", [".txt", ".ema"])
def test_by2014(tmp_path, suffix):
    order = ("ul", "ul", "ll", "ul", "li", "tt", "tb", "td", "v")
    for index, audio, track, _ in generate_utterances():
        np.savetxt(
            tmp_path / f"s{index}{suffix}",
            np.column_stack([c for n in order for c in (*get_sensor_positions(track, n).T, track.times)]),
        )
        soundfile.write(tmp_path / f"s{index}.wav", audio, 16000)
    (tmp_path / "README.txt").write_text("About the corpus")
    draft_and_check(tmp_path, "BY2014")
    (tmp_path / "test.txt").write_text("s0")
    assert_is_first_utterance(Corpus(tmp_path).split("test")[0], set(order), labelled=False)


@pytest.mark.slow
def test_speakers_below_the_kinds_of_file_and_estimates_beside_measurements(tmp_path):
    for speaker, first in (("anna", 0), ("ben", 10)):
        for index, audio, track, _ in generate_utterances(first):
            sagittal.write_track(tmp_path / f"ema/{speaker}/{index}.tsv", track)
            sagittal.write_track(tmp_path / f"ema/{speaker}/{index}.csv", replace(track, estimated=True))
            soundfile.write(create_parent(tmp_path / f"wav/{speaker}/{index}.wav"), audio, 16000)
    corpus = draft_and_check(tmp_path, "")
    assert [speaker.names[0] for speaker in corpus.speakers.values()] == ["anna/0", "ben/0"]
    assert not corpus.estimated
    assert "for 6 recordings" in run("corpus", "label", tmp_path).stderr
    assert all(utterance.labels() for utterance in Corpus(tmp_path).utterances.values())


def test_a_bare_matrix_is_offered_per_sensor(corpus, tmp_path):
    expected = sagittal.read_track(corpus / "u000.csv")
    matrix = np.zeros((400, 4, 6))
    matrix[:, :, [0, 2]] = expected.values.reshape(400, 4, 2)
    np.save(tmp_path / "u000.npy", matrix.reshape(400, -1))
    shutil.copy(corpus / "u000.flac", tmp_path)
    text = draft_config(tmp_path, {"unit": "mm", "rate": 200}).text
    assert "4 sensors of x,y,z,phi,theta,rms" in text
    for key in ("per_sensor", "forward", "up", "sensors"):
        text = text.replace(f"# {key} = ", f"{key} = ", 1)
    (tmp_path / "corpus.toml").write_text(text)
    np.testing.assert_allclose(Corpus(tmp_path).checked().utterances["u000"].track().values, expected.values[:, :6])
