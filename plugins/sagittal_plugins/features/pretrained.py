"""Loads a pretrained speech encoder from a directory and runs its first layers. Torch is imported lazily."""

import json
import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

import sagittal
from sagittal import SAMPLE_RATE, Array, SagittalError

CLASS_PREFIXES = {"whisper": "Whisper", "wav2vec2": "Wav2Vec2", "hubert": "Hubert", "wavlm": "WavLM"}
PURPOSE = "the encoder features"
WHISPER_INPUT_RMS = 0.05  # Whisper was trained on unnormalized audio, and this is a typical RMS of speech


class PretrainedEncoder:
    """An encoder whose frame n is centred on sample n × `stride`. `checksum` is that of its weights."""

    stride: int

    def __init__(self, module: Any) -> None:
        self.module, self.checksum = module.float().eval(), 0
        for weight in self.module.state_dict().values():
            self.checksum = zlib.crc32(weight.contiguous().numpy().data, self.checksum)

    def average_layers(self, audio: Array, layers: Sequence[int]) -> Array:
        """Map 16 kHz `audio` at any gain to the mean of `layers`, (encoder frames, units)."""
        torch = _import_torch()
        with torch.inference_mode():
            states = self.compute_hidden_states(((audio - audio.mean()) / (audio.std() + 1e-7)).astype(np.float32))
            return np.asarray(torch.stack([states[layer][0] for layer in layers]).mean(dim=0).cpu().numpy())

    def compute_hidden_states(self, samples: Array) -> Sequence[Any]:
        """Map unit-variance `samples` to (1, frames, units) tensors, before the first layer and after each."""
        raise NotImplementedError


class _Wav2Vec2(PretrainedEncoder):
    """Also serves HuBERT and WavLM, which have the same structure."""

    def __init__(self, model: Any) -> None:
        if model.config.do_stable_layer_norm:  # this norm applies only after the untruncated encoder's last layer
            model.encoder.layer_norm = _import_torch().nn.Identity()
        super().__init__(model)
        self.stride, self.frame_length = 1, 1
        for length, stride in zip(model.config.conv_kernel, model.config.conv_stride):
            self.frame_length += (length - 1) * self.stride
            self.stride *= stride

    def compute_hidden_states(self, samples: Array) -> Sequence[Any]:
        padded = _import_torch().from_numpy(np.pad(samples, self.frame_length // 2))
        return list(self.module(padded[None].to(self.module.device), output_hidden_states=True).hidden_states)


class _Whisper(PretrainedEncoder):
    """Runs the layers directly, because the library's forward pass requires exactly 30 s of input."""

    def __init__(self, model: Any) -> None:
        super().__init__(model.encoder)
        self.spectrogram = _import_transformers().WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
        self.stride = 2 * self.spectrogram.hop_length

    def compute_hidden_states(self, samples: Array) -> Sequence[Any]:
        encoder, gelu = self.module, _import_torch().nn.functional.gelu
        padded = np.pad(WHISPER_INPUT_RMS * samples, (0, self.stride))  # the spectrogram drops its last frame
        mel = self.spectrogram(padded, sampling_rate=SAMPLE_RATE, padding=False, return_tensors="pt").input_features
        hidden = gelu(encoder.conv2(gelu(encoder.conv1(mel.to(encoder.device))))).transpose(1, 2)
        states = [hidden + encoder.embed_positions.weight[: hidden.shape[1]]]
        for layer in encoder.layers:
            hidden = states[-1] + layer.self_attn(layer.self_attn_layer_norm(states[-1]))[0]
            states.append(hidden + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden)))))
        return states


def read_config(directory: Path) -> Any:
    """Read the configuration in `directory`. The class is selected here, so no code from `directory` is run."""
    try:
        fields = json.loads(sagittal.read_text(directory / "config.json"))
        family = CLASS_PREFIXES[fields["model_type"]]
    except (ValueError, KeyError, TypeError) as error:
        raise SagittalError(f"{directory}: model_type is not Whisper, wav2vec 2.0, HuBERT or WavLM") from error
    return getattr(_import_transformers(), f"{family}Config").from_dict(fields)


@lru_cache(maxsize=1)
def load_encoder(directory: Path, depth: int) -> PretrainedEncoder:
    """Load the first `depth` layers of the encoder in `directory`."""
    config = read_config(directory)
    is_whisper = config.model_type == "whisper"
    config.num_hidden_layers = max(depth, 1)
    config.mask_time_prob = config.mask_feature_prob = 0  # avoids a randomly initialized mask embedding
    if is_whisper:
        config.encoder_layers = config.num_hidden_layers  # the two are aliases only from transformers 5
        config.decoder_layers = 0
    model_class = getattr(_import_transformers(), f"{CLASS_PREFIXES[config.model_type]}Model")
    try:
        model, report = model_class.from_pretrained(
            directory, config=config, local_files_only=True, output_loading_info=True
        )
    except Exception as error:  # each weight format raises its own exception types
        raise SagittalError(f"{directory}: cannot load the weights ({str(error).splitlines()[0]})") from error
    if report["missing_keys"]:
        raise SagittalError(f"{directory}: weight {min(report['missing_keys'])} is missing; download the encoder again")
    return _Whisper(model) if is_whisper else _Wav2Vec2(model)


def _import_torch() -> Any:
    return sagittal.require("torch", "encoder", PURPOSE)


def _import_transformers() -> Any:
    _import_torch()
    transformers = sagittal.require("transformers", "encoder", PURPOSE)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
