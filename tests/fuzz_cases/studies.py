"""Files that are read together with others in their directory."""

import shutil
from functools import partial

import numpy as np
from raw_session import write_calibration, write_take
from support import STORED

import sagittal
import sagittal.testing
from sagittal_models import DEMO_CORPUS
from sagittal_tools.corpora.check import summarize_speakers
from sagittal_tools.corpora.draft import draft_config

RELEASE = STORED / "release-0.3"


def make_cases(original_directory, names, read_directory, directory):
    """Return a case for each of `names`, which reads a copy of `original_directory` with that file replaced."""

    def read(name, path):
        copy = shutil.copytree(original_directory, directory / "copy", dirs_exist_ok=True)
        shutil.copy(path, copy / name)
        read_directory(copy)

    return [(original_directory / name, partial(read, name)) for name in names]


def read_corpus(directory):
    draft_config(directory, {})
    corpus = sagittal.Corpus(directory).checked()
    summarize_speakers(corpus)
    for utterance in corpus.utterances.values():
        assert not np.isinf(utterance.track().values).any()
    assert np.isfinite(corpus.palate()).all()


def generate_raw_cases(directory):
    """A Carstens session and an NDI session with head movement."""
    yield from make_cases(
        RELEASE / "raw", ["corpus.toml", "take.pos", "biteplate.pos", "palate.pos"], read_corpus, directory
    )
    shutil.rmtree(directory / "copy")
    (ndi := directory / "ndi").mkdir()
    audio, track, _ = sagittal.testing.utterance(3, 1)
    write_take(ndi / "take.tsv", audio, 16000, track)
    write_calibration(ndi, ".tsv")
    (ndi / "corpus.toml").write_text((RELEASE / "raw/corpus.toml").read_text().replace(".pos", ".tsv"))
    yield from make_cases(ndi, ["take.tsv", "biteplate.tsv", "palate.tsv"], read_corpus, directory)


def generate_emu_cases(directory):
    def read_database(path):
        read_corpus(path)
        sagittal.measure(path)

    names = [f"anna_ses/take_bndl/take{suffix}" for suffix in (".upper_lip", ".t_tip", "_annot.json")]
    return make_cases(RELEASE / "emu", names, read_database, directory)


def generate_landmarks_cases(directory):
    def measure_gestures(path):
        sagittal.measure(path / "take.csv", gestures=True, textgrids=path / "grids")

    return make_cases(RELEASE / "landmarks", ["grids/take.TextGrid"], measure_gestures, directory)


def generate_transcripts_cases(directory):
    def align_transcript(path):
        tiers = sagittal.align_transcript(path / "take.flac")
        assert all(label.start < label.end for tier in tiers.values() for label in tier)

    (original := directory / "original").mkdir()
    shutil.copy(DEMO_CORPUS / "demo01.flac", original / "take.flac")
    (original / "take.txt").write_text("Bob [laughs] put my map by the pümp.\n", "utf-8")
    return make_cases(original, ["take.txt"], align_transcript, directory)
