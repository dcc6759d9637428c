"""A model from an ONNX file, with no corpus."""

from collections.abc import Sequence
from pathlib import Path

import sagittal
from sagittal import Anatomy, Model, SagittalError, Settings, Training, add_features, build_from, method_options
from sagittal_models import DEMO_SPEECH


def import_onnx_model(network: Path, channels: Sequence[str], settings: Settings) -> Model:
    """Build a model from `network`, and derive its anatomy from its output on the demo speech."""
    if len(set(channels)) < len(channels) or not all(channels):
        raise SagittalError(f"--channels needs a distinct name for each output, got {list(channels)}")
    options, feature_settings = method_options("onnx", {**settings, "file": str(network)}, channels)
    training = add_features(Training(Anatomy.bare(channels), [], []), options.features, feature_settings)
    model = build_from("onnx", training, options)
    anatomy = Anatomy.of(channels, model.invert(*sagittal.read_audio(DEMO_SPEECH)).values)
    return Model(model.manifest.model_copy(update={"anatomy": anatomy}), [s.parts for s in model.stages], network.name)
