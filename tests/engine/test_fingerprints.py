import subprocess

import numpy as np
import pytest
from support import needs

import sagittal
from sagittal import Anatomy, Training, find_copies, fingerprints_in, read_audio
from sagittal.audio.fingerprint import compute_fingerprint
from sagittal_models import DEMO_CORPUS

FILES = sorted(DEMO_CORPUS.glob("*.flac"))


@pytest.fixture(scope="module")
def known():
    return [compute_fingerprint(*read_audio(path)) for path in FILES]


def test_recordings_are_copies_of_themselves_alone(known):
    synthetic = [compute_fingerprint(sagittal.testing.utterance(seed, 0.8)[0], 16000) for seed in range(20)]
    assert find_copies(known + synthetic, known + synthetic) == [(index, index) for index in range(36)]


@needs("ffmpeg")
@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".wav", "-ar 44100 -ac 2"),
        (".wav", "-ar 8000 -c:a pcm_mulaw"),
        (".flac", "-af volume=-0.1,adelay=700,highpass=200"),
        (".flac", "-af atrim=0.25,pan=stereo|c1=c0"),
        (".mp3", "-b:a 32k"),
        (".opus", "-b:a 24k"),
        (".m4a", "-ar 22050"),
    ],
)
def test_a_changed_copy_is_known(known, tmp_path, suffix, options):
    subprocess.run(["ffmpeg", "-v", "error", "-i", FILES[4], *options.split(), tmp_path / f"copy{suffix}"], check=True)
    assert find_copies([compute_fingerprint(*read_audio(tmp_path / f"copy{suffix}"))], known) == [(0, 4)]


def test_silences_are_no_copies_of_each_other():
    assert not find_copies([compute_fingerprint(np.zeros(8000), 16000)], [compute_fingerprint(np.zeros(9000), 16000)])


def test_the_hashes_that_the_first_release_stored_still_match(known):
    assert find_copies(known, ["0123456789abcdef", "56c98816b06f446e"]) == [(0, 1)]


def test_a_model_has_seen_what_all_its_ancestors_have(known):
    provenance = {"train": {"a": known[0]}, "dev": {"b": known[1]}, "estimated_tracks": True}
    for index in (2, 3):
        training = Training(Anatomy.bare(["a"]), [], [], provenance={"train": {"c": known[index]}})
        training.inherit(provenance)
        provenance = training.provenance
    assert sorted(fingerprints_in(provenance)) == sorted(known[:4])
    assert provenance["estimated_tracks"]
