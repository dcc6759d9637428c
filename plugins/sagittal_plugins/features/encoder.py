"""Features from a pretrained speech encoder. A model names its encoder; torch is imported only when one is used."""

import os
import re
import shlex
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

import sagittal
from sagittal import (
    HOP,
    LONGEST_CHUNKED,
    Anatomy,
    Array,
    Lookahead,
    Options,
    Parts,
    SagittalError,
    Training,
    UtteranceFeatures,
    option,
)

from .pretrained import PURPOSE, PretrainedEncoder, load_encoder, read_config

_LOAD_LOCK = threading.Lock()
LIVE_FRAMES = 150  # with less, the chunks are so short that one core cannot keep up


class EncoderOptions(Options):
    model: str = option(
        "openai/whisper-small",
        "A Whisper, wav2vec 2.0, HuBERT or WavLM model: its name on Hugging Face, or its directory.",
        names_file=True,
    )
    layers: str = option(
        "auto",
        "The layers that are averaged, such as 3,4,5; layer 0 comes before the first transformer layer. "
        "`auto` takes the middle third of Whisper's, and otherwise the three around a third of the depth.",
    )
    folder: str = option("", "The encoder's directory, if it was moved after the model was built.", rebuild=False)


class Encoder(UtteranceFeatures):
    """The mean of some layers of a pretrained Whisper, wav2vec 2.0, HuBERT or WavLM model (extra `encoder`)."""

    name = "encoder"
    Options = EncoderOptions
    options: EncoderOptions
    uses_audio = True
    lookahead = Lookahead(0, LIVE_FRAMES, LONGEST_CHUNKED)

    @classmethod
    def learn(cls, training: Training, options: EncoderOptions) -> Parts:
        """Download the encoder if needed. The parts identify the encoder and contain none of its weights."""
        is_local = Path(options.model).is_dir()
        directory = Path(options.model).resolve() if is_local else _download_encoder(options.model)
        layers = _parse_layers(options.layers, read_config(directory))
        checksum = load_encoder(directory, max(layers)).checksum
        if is_local:
            with sagittal.replacing(_get_location_file(checksum)) as temporary_path:
                temporary_path.write_bytes(os.fsencode(directory))
        # Hugging Face names a download's directory after its commit.
        name, revision = (directory.name, None) if is_local else (options.model, directory.name)
        return {"encoder": {"name": name, "revision": revision, "layers": layers, "checksum": checksum}}

    def __init__(self, options: EncoderOptions, parts: Parts, anatomy: Anatomy) -> None:
        super().__init__(options, parts, anatomy)
        stored = parts["encoder"]
        self.encoder_name, self.revision = str(stored["name"]), stored["revision"]
        self.layers, self.checksum = [int(layer) for layer in stored["layers"]], int(stored["checksum"])
        self._depth = max(self.layers)

    def compute(self, windows: Array) -> Array:
        encoder = self._load_encoder()
        states = encoder.average_layers(windows.ravel(), self.layers)
        state_times = np.arange(len(states)) * encoder.stride
        return sagittal.interpolate_frames(np.arange(len(windows)) * HOP, state_times, states)

    def move_to(self, device: Any) -> None:
        """Run the encoder on the torch `device` from now on, in this process."""
        self._load_encoder().module.to(device)

    def _load_encoder(self) -> PretrainedEncoder:
        """Load from local files only, and on the first audio, so that `--set encoder.folder` can be applied before."""
        directory = self._find_directory()
        with _LOAD_LOCK:
            encoder = load_encoder(directory, self._depth)
            if encoder.checksum != self.checksum:
                # Under transformers 4, release 0.2.0 stored the checksum of all of Whisper's layers.
                encoder = load_encoder(directory, depth := read_config(directory).num_hidden_layers)
                if encoder.checksum == self.checksum:
                    self._depth = depth
        if encoder.checksum != self.checksum:
            raise SagittalError(f"{directory}: the weights differ from the model's encoder {self.encoder_name}")
        return encoder

    def _find_directory(self) -> Path:
        if self.options.folder:
            return Path(self.options.folder)
        location_file = _get_location_file(self.checksum)
        hint = "pass its directory with --set encoder.folder=DIRECTORY"
        if location_file.is_file() and (recorded := Path(os.fsdecode(location_file.read_bytes()))).is_dir():
            return recorded
        if self.revision is not None:
            # Unlike `from_pretrained(local_files_only=True)`, this makes no network request.
            hub = sagittal.require("huggingface_hub", "encoder", PURPOSE)
            config = hub.try_to_load_from_cache(self.encoder_name, "config.json", revision=self.revision)
            if isinstance(config, str):
                return Path(config).parent
            hint = f"run `{shlex.join(['hf', 'download', self.encoder_name, '--revision', self.revision])}`, or {hint}"
        raise SagittalError(f"the encoder {self.encoder_name} is not on this machine; {hint}")


def _parse_layers(text: str, config: Any) -> list[int]:
    depth = config.num_hidden_layers
    if text.lower() == "auto":
        third = round(depth / 3)
        first, last = (third, depth - third) if config.model_type == "whisper" else (third - 1, third + 1)
        return list(range(max(first, 0), min(last, depth) + 1))
    cells = re.split(r"[\s,;+]+", text.strip())
    if not all(cell.isdecimal() and int(cell) <= depth for cell in cells):
        raise SagittalError(f"encoder.layers must be integers in [0, {depth}], such as 3,4,5, got {text!r}")
    return sorted(set(map(int, cells)))


def _get_location_file(checksum: int) -> Path:
    """Return the per-user file that records an encoder's directory, since a model file stores no paths."""
    return platformdirs.user_data_path("sagittal", appauthor=False) / "encoders" / f"{checksum:08x}.txt"


def _download_encoder(name: str) -> Path:
    """Return the directory with the configuration and weights of `name`, downloading them unless cached."""
    hub = sagittal.require("huggingface_hub", "encoder", PURPOSE)
    try:
        directory = Path(hub.hf_hub_download(name, "config.json")).parent
        read_config(directory)  # rejects an unsupported model before its weights are downloaded
        for weights in ("model.safetensors", "pytorch_model.bin"):
            with suppress(hub.errors.EntryNotFoundError):
                return Path(hub.hf_hub_download(name, weights, revision=directory.name)).parent
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise SagittalError(f"encoder.model={name}: no such directory, and the download failed ({cause})") from error
    raise SagittalError(f"encoder.model={name}: the weights are sharded; run `hf download` and pass the directory")
