"""Model files."""

import numpy as np
from support import STORED

import sagittal
import sagittal.testing

SPEECH = sagittal.testing.utterance(0, 0.5)[0][:4000]


def invert_speech(path):
    assert np.isfinite(sagittal.load(path).invert(SPEECH, 16000).values).all()


def generate_models_cases(_directory):
    paths = [*STORED.glob("*.model"), STORED / "release-0.3/gmem.model", STORED / "release-0.3/blend.model"]
    return [(path, invert_speech) for path in sorted(paths)]


def generate_graphs_cases(_directory):
    """A model whose stages are all graphs: on a file, live with known phones, and exported."""

    def run_graph(path):
        model = sagittal.load(path)
        live = model.stream(16000, labels=[sagittal.Label(0, 0.1, "M")]).run(np.split(SPEECH, 5))
        for track in (model.invert(SPEECH, 16000), sagittal.Track.join(live)):
            assert len(track) == 25
            assert np.isfinite(track.values).all()
        sagittal.export_onnx(model)

    return [(STORED / "release-0.3/graph.model", run_graph)]
