"""A model embedded in a post stage's parts, which runs on the stage's `audio` column."""

import numpy as np

from sagittal import FRAME_MS, HOP, SAMPLE_RATE, Manifest, Model, Parts, Pipeline


def embed_model(model: Model, stage_count: int) -> Parts:
    """Serialize the first `stage_count` stages of `model` as parts of another stage."""
    manifest = model.manifest.model_copy(update={"pipeline": model.manifest.pipeline[:stage_count]})
    stages = model.stages[:stage_count]
    parts = {f"{index}-{name}": part for index, stage in enumerate(stages) for name, part in stage.parts.items()}
    return parts | {"manifest": manifest.model_dump(mode="json")}


def load_embedded_model(parts: Parts, name: str) -> Model:
    manifest = Manifest.model_validate(parts["manifest"])
    stage_parts = [
        {key.removeprefix(f"{index}-"): part for key, part in parts.items() if key.startswith(f"{index}-")}
        for index in range(len(manifest.pipeline))
    ]
    return Model(manifest, stage_parts, name)


def open_audio_stream(model: Model, lookahead: int) -> Pipeline:
    """Open a stream whose output lags the rows of the `audio` column by `lookahead` frames.

    A row holds the 10 ms after its frame, and the model's window extends 2.5 ms further. The input is therefore delayed
    by 2.5 ms, which loses less accuracy than giving up a frame of lookahead.
    """
    window_ms = model.lookahead_ms("all") - FRAME_MS * model.method.lookahead.most
    stream = model.stream(SAMPLE_RATE, lookahead=window_ms + FRAME_MS * lookahead)
    stream.push(np.zeros(round(window_ms * SAMPLE_RATE / 1000) - HOP, np.float32))
    return stream
