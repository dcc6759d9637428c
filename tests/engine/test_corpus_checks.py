import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile

import sagittal
from sagittal import Corpus, SagittalError, read_training
from sagittal.corpora.features import extract
from sagittal.corpora.utterance import AudioSummary


def rewrite_tracks(directory, change, names="*"):
    for path in sorted(directory.glob(f"{names}.csv")):
        track = change(sagittal.read_track(path))
        rows = np.column_stack([track.times, track.values])
        np.savetxt(path, rows, "%.10g", ",", header=",".join(["time", *track.channels]), comments="")


def transform_values(change):
    return lambda track: replace(track, values=change(track.values))


def transform_times(change):
    return lambda track: replace(track, times=change(track.times))


def fill_samples(value, rows=slice(100, 110), columns=slice(None)):
    def change(track):
        track.values[rows, columns] = value
        return track

    return change


def transform_label_times(directory, change, names="*"):
    for path in directory.glob(f"{names}.lab"):
        path.write_text("".join(f"{change(a)} {change(b)} {phone}\n" for a, b, phone in sagittal.read_labels(path)))


def get_findings(directory):
    return [(finding.level, finding.text) for finding in Corpus(directory).check().findings]


def get_error_message(directory):
    with pytest.raises(SagittalError) as raised:
        read_training(Corpus(directory))
    assert "Also" not in str(raised.value)
    return str(raised.value)


def apply_remedy(directory, message):
    """Write the `corpus.toml` lines that `message` suggests."""
    lines, table = re.search(r"put (.*?) under (\[\w+\])", message).groups()
    (directory / "corpus.toml").write_text(f"{table}\n" + lines.replace(" and ", "\n"))


def assert_reads_as(directory, clean):
    for name, utterance in Corpus(directory).checked().utterances.items():
        track, expected = utterance.track(), sagittal.read_track(clean / f"{name}.csv")
        np.testing.assert_allclose(track.times, expected.times, atol=1e-6)
        np.testing.assert_allclose(track.values, expected.values, atol=1e-3)


def test_a_clean_corpus_has_no_findings(corpus):
    assert get_findings(corpus) == []


@pytest.mark.parametrize("name", ["stem/dp", "stem/cxy", "formats/mview"])
@pytest.mark.slow
def test_real_corpora_pass_as_they_are(shared, name):
    assert get_findings(shared / "data" / name) == []


@pytest.mark.parametrize(
    ("change", "names", "expected_text"),
    [
        (transform_values(lambda v: v / 10), "u003", "in cm"),
        (transform_values(lambda v: v / 1000), "u00*", "in m,"),
        (transform_values(lambda v: v * 1000), "u003", "in um"),
        (transform_times(lambda t: t * 1000), "*", "in ms"),
        (transform_times(lambda t: t * 1e6 + 5e6), "u003", "in µs"),
        (transform_times(lambda t: t + 1), "*", "moved"),
        (transform_times(lambda t: t - 0.2), "u003", "moved"),
        (transform_times(lambda t: t + 1.7e9), "u003", "moved"),
    ],
)
def test_what_is_unambiguous_is_mended_and_told_once(corpus_copy, corpus, caplog, change, names, expected_text):
    if expected_text == "moved" and names == "u003":
        sagittal.write_track(corpus_copy / "u003.npz", change(sagittal.read_track(corpus_copy / "u003.csv")))
        (corpus_copy / "u003.csv").unlink()
    else:
        rewrite_tracks(corpus_copy, change, names)
    assert_reads_as(corpus_copy, corpus)
    assert [expected_text in message for message in caplog.messages].count(True) == 1


@pytest.mark.parametrize(
    ("change", "missing_count"),
    [
        (fill_samples(-9999), 80),
        (fill_samples(0), 80),
        (fill_samples(0, columns=slice(6, 8)), 20),
        (fill_samples(-1), 80),
        (fill_samples(99, columns=5), 20),
        (fill_samples(1e6, slice(300), slice(4, 6)), 600),
        (fill_samples(-999, slice(None), slice(4, 6)), 800),
        (fill_samples(0, slice(None), slice(4, 6)), 800),
    ],
)
def test_codes_and_jumps_become_missing_samples(corpus_copy, corpus, change, missing_count):
    rewrite_tracks(corpus_copy, change, "u003")
    checked = Corpus(corpus_copy).checked()
    mended, clean = checked.utterances["u003"].track().values, sagittal.read_track(corpus / "u003.csv").values
    assert np.isnan(mended).sum() == missing_count
    assert np.nanmax(abs(mended - clean)) < 1e-3
    assert checked.findings[0].level == "mended"
    assert checked.findings[0].text.startswith("u003: ")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (transform_values(lambda v: v / 10), "implausible unit"),
        (transform_values(lambda v: v * 100), "implausible unit"),
        (transform_values(lambda v: v * np.tile([-1, 1], 4)), "tip is not in front"),
        (transform_values(lambda v: v * np.tile([1, -1], 4)), "upper lip is not above"),
        (transform_values(lambda v: v[:, [1, 0, 3, 2, 5, 4, 7, 6]]), "upper lip is not above"),
    ],
)
def test_a_refusal_gives_the_line_that_fixes_it(corpus_copy, corpus, change, cause):
    rewrite_tracks(corpus_copy, change)
    message = get_error_message(corpus_copy)
    assert message.startswith("u000, u001, u002 and 17 more: ")
    assert cause in message
    apply_remedy(corpus_copy, message)
    assert_reads_as(corpus_copy, corpus)


def test_tracks_that_all_start_late_and_are_cut_short_get_an_offset(corpus_copy):
    rewrite_tracks(corpus_copy, lambda track: replace(track, times=track.times + 1).rows(slice(380)))
    apply_remedy(corpus_copy, get_error_message(corpus_copy))
    assert Corpus(corpus_copy).checked().utterances["u003"].track().times[0] == 0


def test_tracks_that_only_lack_the_last_silence_are_noted(corpus_copy):
    for index, path in enumerate(sorted(corpus_copy.glob("*.flac"))):
        soundfile.write(path, np.pad(soundfile.read(path)[0], (0, 4500 + 400 * index)), 16000)
    assert [level for level, _ in get_findings(corpus_copy)] == ["note"]


def test_a_wrong_rate_is_named(corpus_copy, corpus):
    for path in corpus_copy.glob("*.csv"):
        path.write_text("".join(line.partition(",")[2] for line in path.read_text().splitlines(keepends=True)))
    (corpus_copy / "corpus.toml").write_text("track.rate = 250")
    apply_remedy(corpus_copy, get_error_message(corpus_copy))
    assert_reads_as(corpus_copy, corpus)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda c: rewrite_tracks(c, lambda track: track.rows(slice(200)), "u003"), "differ in length"),
        (
            lambda c: rewrite_tracks(c, lambda t: replace(t, times=t.times + 1).rows(slice(330)), "u003"),
            "does not start with",
        ),
        (lambda c: rewrite_tracks(c, transform_times(lambda t: t * 200), "u003"), "not seconds"),
        (
            lambda c: rewrite_tracks(c, transform_values(lambda v: v * np.tile([-1, 1], 4)), "u003"),
            "far from the others",
        ),
        (
            lambda c: rewrite_tracks(c, transform_values(lambda v: v / 25.4), "u003"),
            "differ from that of the other tracks",
        ),
        (
            lambda c: rewrite_tracks(c, lambda t: replace(t, channels=t.channels[2:], values=t.values[:, 2:]), "u003"),
            "differ from the other tracks' in ul_x",
        ),
        (lambda c: transform_label_times(c, lambda t: t * 2, "u003"), "labels do not fit"),
        (lambda c: transform_label_times(c, lambda t: t + 0.6, "u003"), "labels do not fit"),
        (lambda c: transform_label_times(c, lambda t: t / 10, "u003"), "labels do not fit"),
        (lambda c: soundfile.write(c / "u003.flac", np.zeros(32000), 16000), "silent"),
        (lambda c: shutil.copy(c / "u001.flac", c / "u003.flac"), "the same as u001's"),
    ],
)
def test_what_is_ambiguous_is_refused(corpus_copy, damage, cause):
    damage(corpus_copy)
    message = get_error_message(corpus_copy)
    assert message.startswith("u003: ")
    assert cause in message
    if "exclude" in message:
        apply_remedy(corpus_copy, message)
        assert len(Corpus(corpus_copy).checked().utterances) == 19


def test_a_check_can_be_overruled_and_then_only_notes(corpus_copy):
    rewrite_tracks(corpus_copy, transform_values(lambda v: v * np.tile([-1, 1], 4)))
    assert 'accept = ["axes"] under [checks]' in get_error_message(corpus_copy)
    (corpus_copy / "corpus.toml").write_text('[checks]\naccept = ["axes"]')
    assert [level for level, _ in get_findings(corpus_copy)] == ["note"]


@pytest.mark.parametrize(
    "change", [transform_values(lambda v: v - v.mean(axis=0)), transform_values(lambda v: v + 300), lambda t: t]
)
@pytest.mark.parametrize("degrees", [-35, 35])
def test_any_origin_and_a_tilted_head_pass(corpus_copy, change, degrees):
    rewrite_tracks(corpus_copy, change)
    (corpus_copy / "corpus.toml").write_text(f"track.rotation = {degrees}")
    assert get_findings(corpus_copy) == []


def test_speakers_pooled_by_mistake_are_noticed(corpus_copy):
    rewrite_tracks(corpus_copy, transform_values(lambda v: v + np.array([3, 1, 2, -4, -3, 3, -5, 2])), "u01*")
    message = get_error_message(corpus_copy)
    assert "another speaker or session" in message
    entries = re.search(r"as in (.*?), or", message)[1]
    (corpus_copy / "corpus.toml").write_text("[speakers]\n" + entries.replace(" and ", "\n"))
    assert [len(speaker.names) for speaker in Corpus(corpus_copy).checked().speakers.values()] == [10, 10]


def test_files_that_cannot_be_read_for_one_cause_are_told_together(corpus_copy):
    for index in range(5, 10):
        (corpus_copy / f"u00{index}.csv").write_text("nothing")
    assert re.match(r"\S+u005.csv, \S+, \S+ and 2 more: ", get_error_message(corpus_copy))


def test_a_sensor_that_never_had_a_position_is_left_out(corpus_copy):
    rewrite_tracks(corpus_copy, fill_samples(np.nan, slice(None), slice(0, 2)))
    assert read_training(Corpus(corpus_copy)).channels == sagittal.testing.CHANNELS[2:]


def test_a_corpus_has_one_spelling_of_each_phone(corpus_copy):
    path = corpus_copy / "u003.lab"
    path.write_text(path.read_text().replace("aa", "AA1").replace(" s\n", " S\n"))
    training = read_training(Corpus(corpus_copy))
    assert {phone for e in training.train for phone in e.phones} == {"AA", "IY", "UW", "S", "M", "sil"}


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 22050, 44100])
def test_examples_have_as_many_frames_as_a_stream_gives(rate):
    for samples in (rate // 2, rate // 2 + 1, rate // 2 - 1, 7777):
        audio = np.random.default_rng(0).normal(0, 0.1, samples).astype(np.float32)
        assert AudioSummary.from_audio(audio, rate).frames == len(extract("mfcc", audio, rate))
