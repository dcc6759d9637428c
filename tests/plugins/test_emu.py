import json
from itertools import pairwise

import numpy as np
import pytest
import soundfile

import sagittal
from sagittal import Corpus, Label, SagittalError
from sagittal.testing import utterance
from sagittal_plugins.formats.emu import Ssff
from sagittal_tools.corpora.draft import draft_config

RATE = 16000


def write_ssff(path, columns, rate=200, machine="IBM-PC", kind="FLOAT"):
    lines = ["SSFF -- (c) SHLRC", f"Machine {machine}", f"Record_Freq {rate}", "Start_Time 0.0"]
    lines += [*(f"Column {name} {kind} 1" for name in columns), "Original_Freq DOUBLE 16000.0", "-" * 17, ""]
    number_type = (">" if machine == "SPARC" else "<") + {"FLOAT": "f4", "DOUBLE": "f8"}[kind]
    path.write_bytes("\n".join(lines).encode() + np.column_stack(list(columns.values())).astype(number_type).tobytes())


def write_bundle(directory, name, seed):
    """Write an utterance with y pointing backward and a file for each sensor, and return its track and phones."""
    directory.mkdir(parents=True, exist_ok=True)
    audio, track, phones = utterance(seed, 1.0)
    soundfile.write(directory / f"{name}.wav", audio, RATE)
    for sensor, suffix in {"ul": "upper_lip", "ll": "lower_lip", "tt": "t_tip", "td": "pos"}.items():
        x, y = track[f"{sensor}_x"], track[f"{sensor}_y"]
        columns = {f"{sensor}_{key}": value for key, value in {"posx": 0 * x, "posy": -x, "posz": y, "orix": x}.items()}
        encoding = {"machine": "SPARC", "kind": "DOUBLE"} if sensor == "tt" else {}
        write_ssff(directory / f"{name}.{suffix}", columns, **encoding)
    write_ssff(directory / f"{name}.f0", {"F0": np.ones(50)}, rate=50)
    segments = [
        {
            "id": index,
            "sampleStart": round(start * RATE),
            "sampleDur": round((end - start) * RATE) - 1,
            "labels": [{"name": "Phonetic", "value": phone}],
        }
        for index, (start, end, phone) in enumerate(phones)
    ]
    levels = [
        {"name": "Word", "type": "ITEM", "items": [{"id": 100, "labels": [{"name": "Word", "value": f"wört{seed}"}]}]},
        {"name": "Phoneme", "type": "ITEM", "items": [{"id": 101, "labels": [{"name": "Phoneme", "value": "x"}]}]},
        {"name": "Phonetic", "type": "SEGMENT", "items": segments},
        {
            "name": "Tone",
            "type": "EVENT",
            "items": [{"id": 102, "samplePoint": 8000, "labels": [{"name": "Tone", "value": "H*"}]}],
        },
    ]
    links = [{"fromID": parent, "toID": child} for parent, child in [(100, 101), (101, 1), (101, 2), (100, 102)]]
    annotation = json.dumps({"sampleRate": RATE, "levels": levels, "links": links}, ensure_ascii=False)
    (directory / f"{name}_annot.json").write_text(annotation, "utf-8")
    return track, phones


def test_any_file_of_a_bundle_gives_all_sensors_with_inferred_axes(tmp_path):
    expected, _ = write_bundle(tmp_path, "u1", 1)
    for suffix in ("t_tip", "pos"):
        track = sagittal.read_track(tmp_path / f"u1.{suffix}")
        assert track.channels == expected.channels
        np.testing.assert_allclose(track.values, expected.values, atol=1e-4)
        np.testing.assert_allclose(track.times, expected.times)


@pytest.mark.filterwarnings("error")
def test_a_value_that_would_overflow_is_a_missing_sample(tmp_path):
    expected, _ = write_bundle(tmp_path, "u1", 1)
    heights = np.where(np.arange(len(expected)) == 50, 1e300, expected["tt_y"])
    write_ssff(
        tmp_path / "u1.t_tip", {"tt_posx": 0 * heights, "tt_posy": -expected["tt_x"], "tt_posz": heights}, kind="DOUBLE"
    )
    assert np.flatnonzero(np.isnan(sagittal.read_track(tmp_path / "u1.t_tip")["tt_y"])).tolist() == [50]
    assert [finding.text for finding in Corpus(tmp_path).check().findings if finding.level == "fault"] == []


def test_finding_the_track_of_a_bundle_reads_none_of_its_samples(tmp_path, monkeypatch):
    write_bundle(tmp_path, "u1", 1)
    monkeypatch.setattr(Ssff, "read_track", lambda *_: pytest.fail("the track was read"))
    assert Corpus(tmp_path).utterances["u1"].track_path.name == "u1.pos"


def test_axes_are_requested_if_the_sensors_do_not_show_them(tmp_path):
    write_bundle(tmp_path, "u1", 1)
    (tmp_path / "u1.upper_lip").unlink()
    with pytest.raises(SagittalError, match="forward, up, unit"):
        sagittal.read_track(tmp_path / "u1.t_tip")


def test_a_truncated_file_of_a_bundle_is_named(tmp_path):
    write_bundle(tmp_path, "u1", 1)
    path = tmp_path / "u1.upper_lip"
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(SagittalError, match=r"u1\.upper_lip .* truncated"):
        sagittal.read_track(tmp_path / "u1.t_tip")


@pytest.mark.parametrize("rate", [0, -1, np.nan])
def test_the_file_with_an_invalid_rate_is_named(tmp_path, rate):
    write_bundle(tmp_path, "u1", 1)
    write_ssff(tmp_path / "u1.jaw", {"jaw_x": np.ones(9)}, rate)
    with pytest.raises(SagittalError, match=r"u1\.jaw has an invalid .* Record_Freq"):
        sagittal.read_track(tmp_path / "u1.t_tip")


def read_linked_items(path, item_ids, rate=RATE, text="a"):
    """Read an annotation in which each item links twice to the next, and the last to a segment."""
    labels = [{"name": "Word", "value": text}]
    items = [{"id": item_id, "labels": labels} for item_id in item_ids]
    items[-1] |= {"sampleStart": 0, "sampleDur": RATE - 1}
    links = 2 * [{"fromID": parent, "toID": child} for parent, child in pairwise(item_ids)]
    path.write_text(json.dumps({"sampleRate": rate, "levels": [{"items": items}], "links": links}))
    return sagittal.read_tiers(path)


def test_an_item_is_resolved_once_for_all_paths_to_it(tmp_path):
    assert read_linked_items(tmp_path / "a_annot.json", range(60)) == {"Word": 60 * [Label(0, 1, "a")]}


def test_a_label_that_utf_8_cannot_encode_is_escaped(tmp_path):
    assert read_linked_items(tmp_path / "a_annot.json", [1], text="\ud800") == {"Word": [Label(0, 1, r"\ud800")]}


@pytest.mark.parametrize(("item_ids", "rate", "message"), [([1, 2], -1, "sampleRate"), ([1, 1], RATE, "same id")])
def test_an_invalid_annotation_is_rejected(tmp_path, item_ids, rate, message):
    with pytest.raises(SagittalError, match=message):
        read_linked_items(tmp_path / "a_annot.json", item_ids, rate)


def test_levels_become_tiers(tmp_path):
    _, phones = write_bundle(tmp_path, "u1", 1)
    assert sagittal.read_labels(tmp_path / "u1_annot.json") == phones
    tiers = sagittal.read_tiers(tmp_path / "u1_annot.json")
    assert tiers["Word"] == [Label(phones[1].start, phones[2].end, "wört1")]
    assert tiers["Tone"] == [Label(0.5, 0.5, "H*")]


@pytest.fixture
def database(tmp_path):
    for seed, (session, name) in enumerate([("anna", "u1"), ("anna", "u2"), ("ben", "u1")]):
        write_bundle(tmp_path / "lab_emuDB" / f"{session}_ses" / f"{name}_bndl", name, seed)
    (tmp_path / "lab_emuDB/lab_DBconfig.json").write_text("{}")
    return tmp_path / "lab_emuDB"


@pytest.mark.parametrize("has_config", [False, True])
def test_a_database_is_a_corpus_with_a_speaker_for_each_session(database, has_config):
    if has_config:
        (database / "corpus.toml").write_text(draft_config(database, {}).text)
    corpus = Corpus(database).checked()
    assert {name: speaker.names for name, speaker in corpus.speakers.items()} == {
        "anna": ["anna_ses/u1", "anna_ses/u2"],
        "ben": ["ben_ses/u1"],
    }
    assert corpus.utterances["ben_ses/u1"].labels() == utterance(2, 1.0)[2]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "speaker_count"), [(".", 2), ("anna_ses", 1), ("..", 2)])
def test_measure_uses_the_tracks_of_a_database(database, caplog, name, speaker_count):
    table = sagittal.measure((database / name).resolve())
    assert len(set(table["speaker"])) == speaker_count
    assert set(table["origin"]) == {"measured"}
    assert set(table["labels"]) == {"given"}
    assert "t_tip" not in caplog.text


@pytest.mark.slow
def test_a_real_bundle_is_measured_with_its_own_phones(shared):
    table = sagittal.measure(shared / "cases/tracks/emu")
    assert list(table["phone"][:3]) == ["z", "i:", "a:"]
    assert set(table["origin"]) == {"measured"}
    assert min(table["ll_x"]) > max(table["tt_x"])
