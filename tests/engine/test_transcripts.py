import logging
import re
import shutil
import sys
from itertools import pairwise

import numpy as np
import pytest
import soundfile
from support import needs

import sagittal
from sagittal import SagittalError
from sagittal.measuring import alignment
from sagittal.measuring.pronunciation import pronounce_text
from sagittal_models import DEMO_CORPUS
from sagittal_tools.batch import FileJob
from sagittal_tools.corpora.labelling import label_corpus
from sagittal_tools.parallel import ModelRef
from sagittal_tui.audio.sound_file import PlayerFile

TEXT = "Bob put my map by the pump."
WORDS = TEXT.rstrip(".").split()
OTHER_TEXT = "She sees six cheese sandwiches."
needs_aligner = needs("pocketsphinx", "num2words")


@pytest.fixture
def audio_path(tmp_path):
    (tmp_path / "take.txt").write_text(TEXT)
    return shutil.copy(DEMO_CORPUS / "demo01.flac", tmp_path / "take.flac")


def get_names(labels):
    return [label.phone for label in labels]


@needs_aligner
def test_a_transcript_gives_aligned_words_and_contiguous_phones(audio_path):
    tiers = sagittal.align_transcript(audio_path)
    assert get_names(tiers["words"]) == WORDS
    assert get_names(tiers["phones"])[-5:] == ["P", "AH", "M", "P", "sil"]
    assert tiers["words"][3].start == pytest.approx(0.9, abs=0.08)
    assert all(earlier.end == later.start for earlier, later in pairwise(tiers["phones"]))
    assert {label.origin for tier in tiers.values() for label in tier} == {"aligned"}


@needs_aligner
@pytest.mark.slow
def test_the_times_do_not_depend_on_sample_rate_channel_or_level(audio_path):
    from scipy.signal import resample_poly

    audio, sample_rate = sagittal.read_audio(audio_path)
    quiet = 0.02 * resample_poly(audio, 44100, sample_rate)
    words = sagittal.align_text(np.column_stack([0 * quiet, quiet]), 44100, TEXT)["words"]
    expected = sagittal.align_transcript(audio_path)["words"]
    assert [word.start for word in words] == pytest.approx([word.start for word in expected], abs=0.03)


@needs_aligner
@pytest.mark.slow
def test_a_recording_of_several_windows_with_a_long_pause_is_aligned(audio_path, monkeypatch):
    monkeypatch.setattr(alignment, "WINDOW_FRAMES", 600)
    monkeypatch.setattr(alignment, "WINDOW_MARGIN_FRAMES", 100)
    audio, sample_rate = sagittal.read_audio(audio_path)
    recording = np.concatenate([audio, audio, np.zeros(30 * sample_rate), audio, audio])
    words = sagittal.align_text(recording, sample_rate, " ".join([TEXT] * 4))["words"]
    duration = len(audio) / sample_rate
    starts = np.array([word.start for word in words if word.phone == "map"])
    assert get_names(words) == WORDS * 4
    assert starts - starts[0] == pytest.approx([0, duration, 30 + 2 * duration, 30 + 3 * duration], abs=0.04)


@needs_aligner
@pytest.mark.slow
def test_no_word_is_aligned_to_music(audio_path):
    audio, sample_rate = sagittal.read_audio(audio_path)
    times = np.arange(sample_rate // 2) / sample_rate
    notes = [
        sum(np.sin(2 * np.pi * harmonic * frequency * times) / harmonic for harmonic in range(1, 12))
        for frequency in np.random.default_rng(0).choice([131, 165, 196, 262, 330], 16)
    ]
    music = audio.std() * np.concatenate(notes)
    words = sagittal.align_text(np.concatenate([music, audio, music, audio]), sample_rate, f"{TEXT} {TEXT}")["words"]
    starts = np.array([word.start for word in sagittal.align_transcript(audio_path)["words"]])
    expected = [*(starts + 8), *(starts + 16 + len(audio) / sample_rate)]
    assert [word.start for word in words] == pytest.approx(expected, abs=0.15)


@needs_aligner
@pytest.mark.slow
def test_a_sentence_that_the_text_omits_is_refused_with_its_time(audio_path):
    audio, sample_rate = sagittal.read_audio(audio_path)
    omitted, _ = sagittal.read_audio(DEMO_CORPUS / "demo02.flac")
    recording = np.concatenate([audio, np.zeros(10 * sample_rate - len(audio)), omitted, audio])
    with pytest.raises(SagittalError, match=r"does not fit the audio from 1[01]\."):
        sagittal.align_text(recording, sample_rate, f"{TEXT} {TEXT}")


@needs_aligner
@pytest.mark.parametrize("text", [OTHER_TEXT, "Bob put", TEXT * 30], ids=["other", "partial", "too long"])
def test_text_that_does_not_fit_is_refused(audio_path, text):
    with pytest.raises(SagittalError, match=r"take\.flac: the text does not fit the audio"):
        sagittal.align_transcript(audio_path, text)


@needs_aligner
def test_silence_fits_no_text():
    with pytest.raises(SagittalError, match="does not fit"):
        sagittal.align_text(np.zeros(16000), 16000, TEXT)


@needs_aligner
@pytest.mark.parametrize(("text", "message"), [("... [cough]", "has no words"), ("你好", "only English")])
def test_text_that_cannot_be_pronounced_is_refused(audio_path, text, message):
    with pytest.raises(SagittalError, match=message):
        sagittal.align_transcript(audio_path, text)


@needs_aligner
def test_an_unknown_word_is_aligned_and_reported(audio_path, caplog):
    with caplog.at_level(logging.WARNING, "sagittal"):
        tiers = sagittal.align_transcript(audio_path, "“Bob” [breath] put—my mapp by the pummp!")
    assert get_names(tiers["phones"])[-5:] == ["P", "AH", "M", "P", "sil"]
    assert "pummp" in caplog.text


@needs_aligner
@pytest.mark.parametrize(
    ("text", "reading"),
    [
        ("1984", "nineteen eighty four"),
        ("1,250", "one thousand two hundred fifty"),
        ("21st", "twenty first"),
        ("3.14", "three point one four"),
        ("$2.50", "two dollars fifty"),
        ("007", "oh oh seven"),
        ("1990s", "nineteen nineties"),
        ("5%", "five percent"),
        ("Café", "cafe"),
        ("don’t", "don't"),
        ("XQZ", "x. q. z."),
    ],
)
def test_numbers_and_symbols_are_read_as_words(text, reading):
    dictionary = alignment._load_dictionary()
    words = pronounce_text(text, dictionary.get)
    expected = " ".join(dictionary[word] for word in reading.split())
    suffix = "".join(f" {word.pronunciations[0]}" for word in words[1:])
    assert expected in [phones + suffix for phones in words[0].pronunciations]


@pytest.mark.parametrize("text", ["abcxq" * 20_000, "$" + "9" * 5000], ids=["letters", "digits"])
def test_an_overlong_word_is_rejected(text):
    with pytest.raises(SagittalError, match="has over 100 characters"):
        pronounce_text(text, {}.get)


@pytest.mark.parametrize(
    ("content", "is_transcript"),
    [
        (TEXT, True),
        ("1 2 3 4", True),
        ("0 46797 She had your dark suit.", True),
        ("1. Bob put my map.\n2. It cost 3.50 in 1984.\n", True),
        ("1.5 -2.5 3e-2\n1.6 nan 3e-2\n", False),
        ("time,x,y\n0,1,2\n1,1,2\n2,1,2\n", False),
        ("0.5\n0.6\n0.7\n", False),
        ("0.000000\t0.280000\tthe first word\n", False),
        ("0 2800 sil\n2800 4600 b\n", False),
        ('File type = "ooTextFile"\nObject class = "TextGrid"\n', False),
    ],
)
def test_a_table_or_label_file_is_not_a_transcript(audio_path, content, is_transcript):
    audio_path.with_suffix(".txt").write_text(content)
    assert bool(sagittal.find_transcript(audio_path)) == is_transcript


@pytest.mark.parametrize(("content", "is_transcript"), [(TEXT, True), ("take\n", False)])
def test_a_split_is_not_the_transcript_of_a_recording_named_test(audio_path, content, is_transcript):
    audio_path.with_name("test.txt").write_text(content)
    assert bool(sagittal.find_transcript(audio_path.with_name("test.wav"))) == is_transcript


def test_a_transcript_without_the_extra_is_an_error_unless_it_is_ignored(audio_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pocketsphinx", None)
    with pytest.raises(SagittalError, match=r"take\.txt: .*extra `align`; run: pip install .*pocketsphinx"):
        sagittal.align_transcript(audio_path)
    assert sagittal.align_transcript(audio_path, "") == {}
    assert "extra `align`" in PlayerFile(audio_path).notes[0]


def test_invert_without_the_extra_uses_the_audio_alone_unless_text_is_given(audio_path, default, monkeypatch):
    monkeypatch.setitem(sys.modules, "pocketsphinx", None)
    output_path = audio_path.with_name("track.npz")
    assert "extra `align`" in FileJob(audio_path, ModelRef.of("default"), 25, output=output_path, text=TEXT).run().error
    (note,) = FileJob(audio_path, ModelRef.of("default"), 25, output=output_path).run().notes
    assert re.search(r"without a transcript.*take\.txt.*extra `align`", note)
    expected = default.invert(*sagittal.read_audio(audio_path), lookahead=25)
    assert sagittal.read_track(output_path).values == pytest.approx(expected.values, abs=0.01)


@needs_aligner
@pytest.mark.slow
def test_measure_prefers_text_then_given_labels_then_the_transcript(audio_path, default, caplog):
    def get_origins(**options):
        return set(sagittal.measure(audio_path, default, **options)["labels"])

    table = sagittal.measure(audio_path.parent, default)
    assert list(dict.fromkeys(table["word"])) == WORDS
    assert set(table["labels"]) == {"aligned"}
    assert "skipped" not in caplog.text
    assert get_origins(text="") == {"model-labelled"}
    audio_path.with_suffix(".lab").write_text("# origin: model-labelled\n0.2 0.4 AA\n")
    assert get_origins() == {"aligned"}
    audio_path.with_suffix(".lab").write_text("0.2 0.4 AA\n")
    assert get_origins() == {"given"}
    assert get_origins(text=TEXT) == {"aligned"}


@needs_aligner
@pytest.mark.slow
def test_invert_steers_the_model_with_the_aligned_phones(audio_path, default):
    output_path = audio_path.with_name("track.npz")
    result = FileJob(audio_path, ModelRef.of("default"), "all", output=output_path).run()
    assert not result.error
    audio, values = sagittal.read_audio(audio_path), sagittal.read_track(output_path).values
    expected = default.invert(*audio, labels=sagittal.align_transcript(audio_path)["phones"])
    assert values == pytest.approx(expected.values, abs=0.01)
    assert not sagittal.read_track(output_path).provenance.matches_model(sagittal.identify_model(default))
    assert values != pytest.approx(default.invert(*audio).values, abs=0.01)


@needs_aligner
@pytest.mark.slow
def test_corpus_label_aligns_what_it_can_and_reports_the_rest(audio_path, default):
    directory, errors = audio_path.parent, []
    audio, sample_rate = sagittal.read_audio(audio_path)
    for name in ("untranscribed", "mismatched"):
        soundfile.write(directory / f"{name}.wav", audio, sample_rate)
    (directory / "mismatched.txt").write_text(OTHER_TEXT)
    corpus = sagittal.Corpus(directory, needs_tracks=False)
    origin_counts, _ = label_corpus(corpus, default, None, sagittal.quietly, None, errors.append)
    assert origin_counts == {"aligned": 1, "model-labelled": 1}
    assert ["mismatched.txt" in str(error) for error in errors] == [True]
    assert sagittal.read_labels(directory / "take.TextGrid")[1].origin == "aligned"
    assert set(sagittal.measure(audio_path, default)["word"]) == set(WORDS)


@needs_aligner
def test_the_dashboard_shows_the_aligned_tiers(audio_path):
    phones, words = PlayerFile(audio_path).tiers
    assert [interval.text for interval in phones.intervals][-4:] == ["p", "ʌ", "m", "p"]
    assert [interval.text for interval in words.intervals] == WORDS


def test_the_dashboard_reads_labels_as_corpus_toml_describes_them(audio_path):
    directory = audio_path.parent
    (directory / "labels").mkdir()
    (directory / "labels" / "take.seg").write_text("200 400 esh\n")
    (directory / "corpus.toml").write_text(
        '[files]\nlabels = "labels/*.seg"\n[labels]\nformat = "lab"\nunit = "ms"\n[phones]\nesh = "SH"\n'
    )
    (tier,) = PlayerFile(audio_path).tiers
    assert tier.intervals == [(20, 40, "ʃ")]


@pytest.mark.slow
@needs_aligner
@pytest.mark.parametrize("content", [b"Recorded in the small booth with the second microphone.", b"\xff\xc0\x80", b""])
def test_invert_ignores_an_unrelated_text_file(audio_path, default, content):
    audio_path.with_suffix(".txt").write_bytes(content)
    output_path = audio_path.with_name("track.npz")
    (note,) = FileJob(audio_path, ModelRef.of("default"), 25, output=output_path).run().notes
    assert "take.txt" in note
    expected = default.invert(*sagittal.read_audio(audio_path), lookahead=25)
    assert sagittal.read_track(output_path).values == pytest.approx(expected.values, abs=0.01)
