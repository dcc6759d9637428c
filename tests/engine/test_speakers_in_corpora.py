import shutil
from dataclasses import replace

import numpy as np
import pytest

import sagittal
from sagittal import Corpus, SagittalError, read_examples


def copy_recordings(corpus, directory, numbers, prefix="", first=None):
    """Copy the recordings `numbers` of `corpus` to `directory`, renumbered from `first` if given."""
    directory.mkdir(parents=True, exist_ok=True)
    for offset, number in enumerate(numbers):
        for file in corpus.glob(f"u{number:03}.*"):
            shutil.copy(file, directory / f"{prefix}u{number if first is None else first + offset:03}{file.suffix}")
    return directory


def get_names(corpus, split):
    return [utterance.name for utterance in corpus.split(split)]


def test_each_corpus_is_a_speaker_with_its_own_names_sensors_and_drift(corpus, tmp_path):
    one, two = (
        copy_recordings(corpus, tmp_path / "a/data", range(10)),
        copy_recordings(corpus, tmp_path / "b/data", range(10, 20), first=0),
    )
    for number, file in enumerate(sorted(two.glob("*.csv"))):
        track = sagittal.read_track(file)
        sagittal.write_track(file, replace(track, channels=track.channels[2:], values=track.values[:, 2:] + number))
    (two / "corpus.toml").write_text('files.order = "names"')
    both = Corpus([two, one])
    assert list(both.speakers) == ["b/data", "a/data"]
    assert len(both.utterances) == 20
    assert get_names(both, "test") == [f"{speaker}/{get_names(Corpus(one), 'test')[0]}" for speaker in both.speakers]
    channels, examples = read_examples(both, list(both.utterances.values()), "none")
    assert channels == (*sagittal.testing.CHANNELS[2:], *sagittal.testing.CHANNELS[:2])
    assert {(e.speaker, np.isnan(e.tracks[:, -1]).all()) for e in examples} == {("b/data", True), ("a/data", False)}
    assert np.std([np.nanmean(example.tracks[:, 0]) for example in examples[:10]]) < 1
    with pytest.raises(SagittalError, match="given twice"):
        Corpus([one, one / "."])


def test_speakers_are_named_by_folder_or_by_pattern(corpus, tmp_path):
    for directory, numbers in (("day1", range(3)), ("day2", range(3, 6)), ("ben", range(6, 9))):
        copy_recordings(corpus, tmp_path / directory, numbers, first=0)
    with pytest.raises(SagittalError, match=r'\[speakers\] in corpus.toml: "ben" = "ben"'):
        Corpus(tmp_path)
    copy_recordings(corpus, tmp_path, range(9, 12), "C_", first=0)
    (tmp_path / "corpus.toml").write_text('[speakers]\nanna = "day*"\nben = "ben/"\n')
    with pytest.raises(SagittalError, match=r"no entry under \[speakers\] matches C_u000"):
        Corpus(tmp_path)
    (tmp_path / "corpus.toml").write_text('[speakers]\nanna = "day*"\nben = "ben/"\ncleo = "C_*"\n')
    (tmp_path / "test.txt").write_text("u001\nday2/u002.flac\nC_u001")
    (tmp_path / "ben/test.txt").write_text("u000")
    loaded = Corpus(tmp_path)
    assert {name: len(speaker.names) for name, speaker in loaded.speakers.items()} == {"anna": 6, "ben": 3, "cleo": 3}
    assert get_names(loaded, "test") == ["day1/u001", "day2/u001", "day2/u002", "ben/u000", "C_u001"]
    assert {utterance.sentence for utterance in loaded.utterances.values()} == {"u000", "u001", "u002"}


def test_takes_of_one_sentence_stay_in_one_split(corpus_copy):
    (corpus_copy / "corpus.toml").write_text("files.sentence = '\\d$'")
    first, second = get_names(Corpus(corpus_copy), "test")
    assert first[-1] == second[-1]


def test_a_sentence_has_one_split_for_speakers_who_lack_some_sentences(corpus, tmp_path):
    missing_index = int(get_names(Corpus(corpus), "test")[0][1:])
    first = copy_recordings(corpus, tmp_path / "a", range(20))
    second = copy_recordings(corpus, tmp_path / "b", set(range(20)) - {missing_index})
    both = Corpus([first, second])
    assert sum(len({u.sentence for u in both.split(split)}) for split in sagittal.SPLITS) == 20
