from dataclasses import replace

import numpy as np
import pytest

import sagittal
from sagittal import Corpus, SagittalError, Track
from sagittal.corpora.examples import read_training
from sagittal.corpora.feature_cache import FeatureCache
from sagittal.tracks import preprocessing


def get_names(corpus, split):
    return [utterance.name for utterance in corpus.split(split)]


def test_without_lists_the_split_is_seeded_and_whole(corpus):
    train, dev, test = (get_names(Corpus(corpus), split) for split in ("train", "dev", "test"))
    assert (len(train), len(dev), len(test)) == (16, 2, 2)
    assert len({*train, *dev, *test}) == 20


def test_a_list_may_be_saved_as_people_save_it(corpus_copy):
    (corpus_copy / "Test.TXT").write_bytes(b"\xef\xbb\xbfu001.flac\r\n\r\n u002 \r\n")
    assert get_names(Corpus(corpus_copy), "test") == ["u001", "u002"]
    assert "u001" not in get_names(Corpus(corpus_copy), "train")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: (c / "u003.csv").unlink(), "no track for u003.flac"),
        (lambda c: (c / "u003.flac").unlink(), "no audio for u003.csv"),
        (lambda c: (c / "train.txt").write_text("u001\nu999"), "no recording for u999"),
        (lambda c: [(c / f"{s}.txt").write_text("u001") for s in ("train", "test")], "u001 is in both"),
        (lambda c: (c / "corpus.toml").write_text("[tracks]\nunit='mm'"), "corpus.toml: tracks"),
        (lambda c: [(c / f"u00{n}.lab").unlink() for n in range(5)], "has no phone labels"),
    ],
)
@pytest.mark.slow
def test_a_faulty_corpus_is_refused(corpus_copy, change, message):
    change(corpus_copy)
    with pytest.raises(SagittalError, match=message):
        sagittal.build("cmem", corpus_copy, {"features": "mfcc"})


@pytest.mark.parametrize("track_filter", ["butterworth", "fir"])
def test_preparation_keeps_slow_movement_in_time_and_damps_fast(track_filter):
    times = np.arange(500) / 250
    slow, fast = np.sin(2 * np.pi * 2 * times), np.sin(2 * np.pi * 70 * times)
    prepared = preprocessing.at_frames(Track(("a_x",), times, (slow + fast)[:, None]), 200, track_filter)[:, 0]
    np.testing.assert_allclose(prepared[10:-10], np.sin(2 * np.pi * 2 * np.arange(10, 190) / 100), atol=0.03)


def test_short_gaps_are_bridged_and_long_ones_stay_missing():
    times = np.arange(400) / 200
    values = times[:, None].copy()
    values[50:54] = values[200:240] = np.nan
    prepared = preprocessing.at_frames(Track(("a_x",), times, values), 220)[:, 0]
    assert np.flatnonzero(np.isnan(prepared)).tolist() == [*range(100, 120), *range(200, 220)]
    assert prepared[26] == pytest.approx(0.26, abs=1e-3)


def test_drift_is_removed_only_when_the_order_is_given(corpus_copy):
    for index, utterance in enumerate(Corpus(corpus_copy).utterances.values()):
        track = utterance.track()
        sagittal.write_track(utterance.track_path, replace(track, values=track.values + index))

    def compute_spread_of_means():
        return np.std(
            [example.tracks[example.speech, 1].mean() for example in read_training(Corpus(corpus_copy)).train]
        )

    assert compute_spread_of_means() > 4
    (corpus_copy / "order.txt").write_text("\n".join(f"u{index:03}" for index in range(20)))
    assert compute_spread_of_means() < 0.8


@pytest.mark.parametrize("method", ["gmem", "codebook"])
@pytest.mark.slow
def test_gaps_and_overrunning_labels_are_ordinary(corpus_copy, method):
    for utterance in list(Corpus(corpus_copy).utterances.values())[::2]:
        track = utterance.track()
        track.values[100:180, 4:6] = np.nan
        sagittal.write_track(utterance.track_path, track.rows(slice(330)))
        utterance.labels_path.write_text(utterance.labels_path.read_text() + "2.0 9.5 aa\n")
    audio, truth, _ = sagittal.testing.utterance(3)
    actual = sagittal.build(method, corpus_copy, {"features": "mfcc"}).invert(audio, 16000)
    assert np.corrcoef(actual["tt_y"][15:160], truth["tt_y"][30:320:2])[0, 1] > 0.9


def test_corpus_toml_maps_a_labs_own_files(corpus, tmp_path):
    original = Corpus(corpus).utterances["u000"]
    track = original.track()
    for directory in ("wav", "ema"):
        (tmp_path / directory).mkdir()
    (tmp_path / "wav/take_7_mic.FLAC").write_bytes(original.audio_path.read_bytes())
    (tmp_path / "7.lab").write_text("0 1 AA1\n")
    (tmp_path / "roof.txt").write_text("Palate\n1;2\n3;1,5\n")
    np.save(tmp_path / "ema/7.npy", np.column_stack([track["tt_y"], -track["tt_x"]]) / 10)
    (tmp_path / "corpus.toml").write_text(
        """
        files = {audio = "wav/take_*_mic.flac", tracks = "ema/*.npy"}
        track = {unit = "cm", rate = 200, offset = 0.05, rotation = 90, channels = {tt_x = -2, tt_y = 1}}
        phones = {AA1 = "aa"}
        palate = {file = "roof.txt", unit = "cm", forward = "-x"}
        """
    )
    mapped = Corpus(tmp_path)
    actual = mapped.utterances["7"].track()
    np.testing.assert_allclose(actual.values, np.column_stack([-track["tt_y"], track["tt_x"]]), atol=1e-6)
    np.testing.assert_allclose(actual.times, track.times + 0.05)
    assert mapped.utterances["7"].labels() == [(0, 1, "aa")]
    assert mapped.palate() == ((-20, -10), (-15, -30))


def test_a_palate_whose_header_puts_height_first_is_refused(corpus_copy):
    (corpus_copy / "corpus.toml").write_text('palate = {file = "roof.txt", unit = "mm", forward = "x"}')
    (corpus_copy / "roof.txt").write_text("x (mm),y (mm)\n-30,9\n-10,4\n")
    assert Corpus(corpus_copy).palate() == ((-30, 9), (-10, 4))
    (corpus_copy / "roof.txt").write_text("Palate_Y,Palate_X\n9,-30\n4,-10\n")
    with pytest.raises(SagittalError, match="has x second"):
        Corpus(corpus_copy).palate()


@pytest.mark.parametrize("section", ["[palate]", '[palate]\nfile = "palate.txt"'])
def test_every_palate_key_is_optional(corpus_copy, section):
    (corpus_copy / "corpus.toml").write_text(section)
    (corpus_copy / "palate.txt").write_text("-55 9\n-30 9\n-5 3\n")
    assert Corpus(corpus_copy).checked().palate() == ((-55, 9), (-30, 9), (-5, 3))


def test_a_palate_has_the_unit_and_direction_of_the_tracks_by_default(corpus_copy):
    (corpus_copy / "corpus.toml").write_text('track = {unit = "cm", forward = "-x"}\n[palate]')
    (corpus_copy / "palate.txt").write_text("5.5 0.9\n0.5 0.3\n")
    assert Corpus(corpus_copy).palate() == ((-55, 9), (-5, 3))


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        ("-55 -20\n-5 -20", "palate lies .* mm below the tongue"),
        ("-55 40\n-5 40", "tongue stays .* mm below the palate"),
        ("55 9\n5 3", "palate runs from x = 5 to 55"),
        ("-5.5 0.9\n-0.5 0.3", "palate runs from x = -5.5"),
        ("-5500 900\n-500 300", "palate runs from"),
    ],
)
def test_a_palate_that_does_not_fit_the_tongue_is_a_fault(tmp_path, points, cause):
    sagittal.testing.write_corpus(tmp_path, utterances=1)
    (tmp_path / "corpus.toml").write_text("[palate]")
    (tmp_path / "palate.txt").write_text(points)
    with pytest.raises(SagittalError, match=cause):
        Corpus(tmp_path).checked()
    with pytest.raises(SagittalError, match=cause):
        sagittal.measure(tmp_path)


@pytest.mark.parametrize("source", ["phones", "words", "transcript"])
def test_takes_of_one_text_share_a_sentence_and_a_split(corpus_copy, source):
    for index in range(20):
        path, text_index = corpus_copy / f"u{index:03}.lab", index % 10
        words = f"Text {text_index}." if index < 10 else f"text {text_index}"
        if source == "phones":
            labels = sagittal.read_labels(corpus_copy / f"u{text_index:03}.lab")
            path.write_text("".join(f"{start + index / 1000} {end + index / 1000} {p}\n" for start, end, p in labels))
        elif source == "words":
            tiers = {"words": [sagittal.Label(0, 2, words)], "phones": sagittal.read_labels(path)}
            sagittal.write_tiers(path.with_suffix(".TextGrid"), tiers)
            path.unlink()
        else:
            path.with_suffix(".txt").write_text(words)
    corpus = Corpus(corpus_copy)
    assert [utterance.sentence for utterance in corpus.utterances.values()] == [f"u00{n}" for n in range(10)] * 2
    for split in ("dev", "test"):
        first, second = get_names(corpus, split)
        assert first[-1] == second[-1]


def test_a_corpus_of_one_text_is_still_split(corpus_copy):
    for path in corpus_copy.glob("*.lab"):
        path.write_text("0 2 aa")
    corpus = Corpus(corpus_copy).check()
    assert len(corpus.split("test")) == 2
    assert "fewer than three texts" in corpus.findings[0].text


def test_a_corrupt_cache_entry_is_computed_again(tmp_path, monkeypatch, memory, speech):
    monkeypatch.setenv("SAGITTAL_CACHE", str(tmp_path))
    calls = []

    def compute(audio, sample_rate):
        calls.append(len(audio))
        return audio[:100, None]

    cache = FeatureCache(memory.features, compute)
    for _ in range(2):
        np.testing.assert_array_equal(cache.get_features(speech, 16000), speech[:100, None])
    assert calls.count(len(speech)) == 1
    (entry,) = tmp_path.rglob("*.npy")
    content = entry.read_bytes()
    for damaged in (content[:200] + bytes(40) + content[240:], content[:150], b""):
        entry.write_bytes(damaged)
        np.testing.assert_array_equal(cache.get_features(speech, 16000), speech[:100, None])
