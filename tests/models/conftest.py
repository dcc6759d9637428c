import json
import subprocess
import sys

import numpy as np
import pytest

import sagittal


@pytest.fixture(scope="session")
def large():
    """The built-in model `large`, with its encoder downloaded."""
    from huggingface_hub import hf_hub_download

    model = sagittal.load("large")
    for name in ("config.json", "model.safetensors"):
        hf_hub_download("openai/whisper-small", name, revision=model.features.revision)
    return model


@pytest.fixture
def score(shared, tmp_path):
    """Scores a model on the test list of a folder of measured data, by the script in ../shared."""

    def scored(model, folder, lookahead, spoil=lambda audio: audio, names=None):
        corpus, out = sagittal.Corpus(shared / "data" / folder), tmp_path / "tracks"
        names = names or [utterance.name for utterance in corpus.split("test")]
        tracks = [model.invert(spoil(corpus.utterances[n].audio()[0]), 16000, lookahead=lookahead) for n in names]
        for name, track in zip(names, tracks):
            sagittal.write_track(out / f"{name}.csv", track)
        (out / "list").write_text("\n".join(names))
        command = [sys.executable, shared / "score.py", corpus.folder, out, out / "list", "--skip-velum"]
        jumps = np.concatenate([np.diff(track.values, axis=0) for track in tracks])
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout) | {
            "jump": np.sqrt(np.mean(jumps**2))
        }

    return scored
