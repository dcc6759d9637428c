"""Models of several speakers, the linear method, and a pretrained encoder's features."""

import http.server
import json
import os
import shutil
import threading
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, needs, run, run_expecting_error

import sagittal
from sagittal import Corpus, SagittalError, testing
from sagittal_models import DEMO_CORPUS, DEMO_SPEECH
from sagittal_plugins import linear
from sagittal_plugins.features.encoder import Encoder
from sagittal_plugins.features.pretrained import load_encoder
from sagittal_plugins.networks.augment import simulate_room

pytestmark = pytest.mark.slow
MFCC_SETTINGS = {"features": "mfcc"}


def compute_correlation(model, channel="tt_y"):
    audio, truth, _ = testing.utterance(3)
    return np.corrcoef(model.invert(audio, 16000)[channel][15:160], truth[channel][30:320:2])[0, 1]


@pytest.fixture(scope="module")
def speakers(corpus, tmp_path_factory):
    """Two speakers with their own origins and sizes, of whom one has no sensor on the dorsum."""
    directories = [tmp_path_factory.mktemp(name) for name in ("anna", "ben")]
    for index, utterance in enumerate(Corpus(corpus).utterances.values()):
        directory, track = directories[index % 2], utterance.track()
        if index % 2:
            track = replace(track, channels=track.channels[:6], values=1.3 * track.values[:, :6] + 40)
        shutil.copy(utterance.audio_path, directory)
        sagittal.write_track(directory / f"{utterance.name}.csv", track)
    return directories


@pytest.fixture(scope="module")
def pooled(speakers):
    return sagittal.build("linear", speakers, MFCC_SETTINGS)


def test_one_speakers_linear_model_learns_their_own_millimetres(corpus):
    model = sagittal.build("linear", corpus, MFCC_SETTINGS)
    audio, truth, _ = testing.utterance(3)
    assert not model.any_voice
    assert model.channels == truth.channels
    assert np.abs(model.invert(audio, 16000).values[15:160] - truth.values[30:320:2]).mean() < 0.5
    testing.assert_conforms(model)


def test_a_linear_map_with_a_base_network_takes_its_contacts_and_phones():
    base = sagittal.load("bilstm", post=["no-plausible", "no-spread"])
    audio = sagittal.read_audio(DEMO_SPEECH)[0][:48_000]
    expected = base.invert(audio, 16000)
    features = sagittal.extract(base.features, audio, 16000).values
    weights = np.random.default_rng(0).normal(size=(1, features.shape[1], len(base.channels))).astype(np.float32)
    parts = {"offsets": np.array([2]), "weights": weights, "bias": np.zeros(len(base.channels), np.float32)}
    shares = np.where(np.char.startswith(base.channels, "v_"), 1, 0.5)
    parts = linear.Linear.add_base(parts, base.method.parts, features @ weights[0], expected.values, shares)
    entry = sagittal.stage_entry(sagittal.installed().methods, "linear", linear.LinearOptions())
    manifest = base.manifest.model_copy(update={"pipeline": [base.manifest.pipeline[0], entry]})
    model = sagittal.Model(manifest, [{}, parts], "blended")

    actual = model.invert(audio, 16000)
    np.testing.assert_array_equal(actual["phone"], expected["phone"])
    np.testing.assert_allclose(actual["v_y"], expected["v_y"], atol=1e-3)
    assert np.abs(actual["li_y"] - expected["li_y"]).mean() > 0.3
    gap, expected_gap = (track["ul_y"] - track["ll_y"] - 15 for track in (actual, expected))
    assert (expected_gap < 1).any()
    np.testing.assert_allclose(gap[expected_gap < 1], expected_gap[expected_gap < 1], atol=1e-3)
    testing.assert_conforms(model)


def test_several_speakers_give_a_model_for_any_voice_in_the_generic_head(pooled, default):
    assert pooled.any_voice
    assert default.any_voice
    assert pooled.anatomy == default.anatomy
    assert compute_correlation(pooled.configured({"blend.share": 0}, ["no-plausible"])) > 0.9
    audio = testing.utterance(3)[0]
    estimate, base_estimate = pooled.invert(audio, 16000), default.invert(audio, 16000)
    assert estimate.extras.keys() == base_estimate.extras.keys()
    assert np.abs((estimate.values - base_estimate.values).mean(axis=0)).max() < 3
    for unmeasured in ("li_y", "v_y"):
        assert np.abs(estimate[unmeasured] - base_estimate[unmeasured]).mean() < 0.4
    testing.assert_conforms(pooled)


@needs("torch")
def test_a_network_holds_the_built_in_estimate_itself_and_runs_no_second_one(speakers, default):
    audio = sagittal.read_audio(DEMO_SPEECH)[0]
    base_estimate = default.invert(audio, 16000, lookahead=25)
    distances = []
    for share in (1, 0):
        model = sagittal.build("lstm", speakers, {"steps": 10, "learning_rate": 1e-4, "base_share": share})
        assert [stage.name for stage in model.stages] == [stage.name for stage in default.stages]
        estimate = model.invert(audio, 16000, lookahead=25)
        assert np.mean(estimate["phone"] == base_estimate["phone"]) > 0.85
        distances.append(
            {channel: np.abs(estimate[channel] - base_estimate[channel]).mean() for channel in ("tt_y", "li_y")}
        )
    assert max(distances[0].values()) < 0.3
    assert distances[1]["li_y"] < 0.3
    assert distances[1]["tt_y"] > 0.6


@needs("torch")
def test_a_network_keeps_the_bases_lip_closures_when_the_corpus_has_none(default):
    training = sagittal.prepare_training(Corpus(DEMO_CORPUS), sagittal.MethodOptions(voice="any"))
    upper, lower = training.channels.index("ul_y"), training.channels.index("ll_y")
    for example in training.train + training.dev:
        gap = example.tracks[:, upper] - example.tracks[:, lower] - default.anatomy.lips_touch_at()
        example.tracks[:, lower] -= 2 * np.maximum(4 - gap, 0)  # the lips open where they would have closed
    options = sagittal.installed().methods["lstm"].Options(steps=10, learning_rate=1e-3)
    model = sagittal.build_from("lstm", sagittal.add_features(training, default.features), options)
    base = default.configured(post=["no-plausible"])
    clean = sagittal.read_audio(DEMO_SPEECH)[0]
    for audio in (clean, simulate_room(clean, [clean[::-1]], np.random.default_rng(0))):
        base_gap, gap = (
            sagittal.tract_variables(default.anatomy, network.invert(audio, 16000).values)["lip_opening"]
            for network in (base, model)
        )
        assert np.median((gap - base_gap)[base_gap < 2]) < 0.2


def test_a_shift_that_lasts_an_utterance_is_not_learned_for_other_voices(speakers, tmp_path):
    shifted = shutil.copytree(speakers[0], tmp_path / "shifted")
    path = sorted(shifted.glob("*.csv"))[0]
    track = sagittal.read_track(path)
    sagittal.write_track(path, replace(track, values=track.values + 5), overwrite=True)
    training = sagittal.prepare_training(Corpus(shifted), sagittal.MethodOptions(voice="any"))
    example = next(example for example in training.train + training.dev if example.name == path.stem)
    estimate = sagittal.load().invert(*example.audio()).values
    assert np.abs((example.tracks - estimate)[example.spoken].mean(axis=0)).max() < 0.01


def test_a_plugin_gets_any_voice_with_no_code_of_its_own(speakers, tmp_path):
    plugin = ("--plugin", ROOT / "examples/ridge.py")
    run("build", "ridge", *speakers, "-o", tmp_path / "a.model", "--set", "blend.share=0.1", *plugin)
    header = run("invert", "demo", "-m", tmp_path / "a.model", *plugin).stdout.partition("\n")[0].split(",")
    assert {"td_y", "v_y", "phone"} <= set(header)


def test_inherited_post_stages_can_be_removed(speakers, pooled):
    model = sagittal.build("linear", speakers, MFCC_SETTINGS, post=["no-spread", "no-plausible"])
    assert [stage.name for stage in pooled.post_stages] == ["blend", "plausible", "spread"]
    assert [stage.name for stage in model.post_stages] == ["blend"]


def test_the_voice_can_be_chosen(corpus):
    assert sagittal.build("linear", corpus, MFCC_SETTINGS | {"voice": "any"}).any_voice
    with pytest.raises(SagittalError, match="voice=any"):
        sagittal.build("linear", corpus, MFCC_SETTINGS | {"blend.share": 0.5})


def write_small_encoder(directory, family="Wav2Vec2", seed=0, **overrides):
    """Save an untrained encoder in `directory`, so that nothing is downloaded."""
    import torch
    import transformers

    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32, "conv_dim": [16] * 7}
    config = getattr(transformers, f"{family}Config")(num_hidden_layers=4, **sizes, **overrides)
    getattr(transformers, f"{family}Model")(config).save_pretrained(directory)
    return directory


@needs("torch", "transformers")
@pytest.mark.parametrize(
    ("family", "overrides"),
    [("Wav2Vec2", {}), ("Hubert", {}), ("WavLM", {"do_stable_layer_norm": True, "feat_extract_norm": "layer"})],
)
def test_the_features_are_the_chosen_layers_of_the_whole_encoder(tmp_path, speech, family, overrides):
    import torch
    import transformers

    directory = write_small_encoder(tmp_path / "encoder", family, **overrides)
    actual = sagittal.extract("encoder", speech, 16000, {"model": str(directory), "layers": "0,2"}).values
    samples = np.pad((speech - speech.mean()) / speech.std(), 200)
    with torch.inference_mode():
        reference = transformers.AutoModel.from_pretrained(directory)(
            torch.tensor(samples)[None], output_hidden_states=True
        )
    expected = ((reference.hidden_states[0] + reference.hidden_states[2]) / 2)[0, :50]
    assert len(actual) == 100
    np.testing.assert_allclose(actual[::2], expected, atol=1e-3)
    with pytest.raises(SagittalError, match=r"in \[0, 4\]"):
        sagittal.extract("encoder", speech, 16000, {"model": str(directory), "layers": "9"})


def write_small_whisper(directory):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"d_model": 16, "encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 16}
    config = transformers.WhisperConfig(encoder_layers=6, decoder_layers=1, max_source_positions=51, **sizes)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.save_pretrained(directory)
    return model


@needs("torch", "transformers")
def test_whispers_layers_are_the_librarys_own_at_any_length_and_level(tmp_path, speech):
    import torch
    import transformers

    reference = write_small_whisper(tmp_path)
    samples = np.pad(0.05 * (speech - speech.mean()) / speech.std(), (0, 320))
    mel = transformers.WhisperFeatureExtractor()(samples, sampling_rate=16000, padding=False, return_tensors="pt")
    with torch.inference_mode():
        states = reference.model.encoder(mel.input_features, output_hidden_states=True).hidden_states
    actual = sagittal.extract("encoder", speech / 10, 16000, {"model": str(tmp_path)}).values
    np.testing.assert_allclose(actual[::2], (sum(states[2:5]) / 3)[0, :50], atol=1e-3)
    assert sagittal.extract("encoder", np.zeros(10), 16000, {"model": str(tmp_path)}).values.shape == (1, 16)


@needs("torch", "transformers")
def test_whisper_is_loaded_to_the_last_used_layer_unless_the_checksum_covers_all_layers(tmp_path, speech, default):
    write_small_whisper(tmp_path)
    truncated = load_encoder(tmp_path, 2)
    assert len(truncated.module.layers) == 2
    outputs = []
    for checksum in (truncated.checksum, load_encoder(tmp_path, 6).checksum):
        parts = {"encoder": {"name": "small", "revision": None, "layers": [1, 2], "checksum": checksum}}
        stage = Encoder(Encoder.Options(folder=str(tmp_path)), parts, default.anatomy)
        outputs.append(sagittal.extract(stage, speech, 16000).values)
    np.testing.assert_array_equal(*outputs)


@needs("torch", "transformers")
def test_a_model_names_its_encoder_and_finds_or_asks_for_it(corpus, tmp_path, speech):
    directory = write_small_encoder(tmp_path / "private-path/encoder", seed=1)
    model = sagittal.build("linear", corpus, {"features": "encoder", "encoder.model": str(directory)})
    model.save(path := tmp_path / "a.model")
    with zipfile.ZipFile(path) as archive:
        assert not any(b"private-path" in archive.read(name) for name in archive.namelist())
    assert [*model.features.parts] == ["encoder"]
    assert len(json.dumps(model.features.parts)) < 1000
    expected = sagittal.load(path).invert(speech, 16000).values
    moved = directory.rename(tmp_path / "moved")
    with pytest.raises(SagittalError, match=r"encoder\.folder=DIRECTORY"):
        sagittal.load(path).invert(speech, 16000)
    actual = sagittal.load(path, settings={"encoder.folder": str(moved)}).invert(speech, 16000)
    np.testing.assert_allclose(actual.values, expected, atol=1e-4)
    with pytest.raises(SagittalError, match="weights differ"):
        other = write_small_encoder(tmp_path / "other", seed=2)
        sagittal.load(path, settings={"encoder.folder": str(other)}).invert(speech, 16000)


@needs("torch", "transformers")
def test_the_generic_map_joins_only_a_model_for_any_voice_on_its_own_encoder(speakers, tmp_path, monkeypatch, default):
    settings = {
        "features": "encoder",
        "encoder.model": str(write_small_encoder(tmp_path / "encoder")),
        "generic_share": 1,
    }
    other_encoder_model = sagittal.build("linear", speakers[0], settings | {"voice": "any"})
    assert "generic_share" not in other_encoder_model.manifest.provenance
    with np.load(linear.GENERIC_MAP) as shipped:
        assert shipped["weights"].shape == (768, 14)
        assert tuple(shipped["channels"]) == default.channels
    encoder, weights = other_encoder_model.features, np.random.default_rng(0).normal(size=(32, 14))
    monkeypatch.setattr(linear, "GENERIC_MAP", path := tmp_path / "map.npz")
    np.savez(path, weights=weights, channels=default.channels, checksum=encoder.checksum, layers=encoder.layers)
    model = sagittal.build("linear", speakers[0], settings | {"voice": "any"})
    actual = model.method.parts["weights"][model.method.offsets == 0][0]
    np.testing.assert_allclose(actual / actual.std(axis=0), weights / weights.std(axis=0), atol=1e-3)
    assert model.post_stages[0].parts["share"] < other_encoder_model.post_stages[0].parts["share"]
    assert "generic_share" not in sagittal.build("linear", speakers[0], settings).manifest.provenance


@needs("torch", "transformers")
def test_running_a_model_never_downloads_its_encoder(corpus, tmp_path, speech_file):
    directory = write_small_encoder(tmp_path / "encoder", seed=3)
    model = sagittal.build("linear", corpus, {"features": "encoder", "encoder.model": str(directory)})
    parts = [stage.parts for stage in model.stages]
    parts[0] = {"encoder": parts[0]["encoder"] | {"name": "lab/encoder", "revision": "a" * 40}}
    directory = directory.rename(tmp_path / "moved")
    sagittal.Model(model.manifest, parts, "a").save(tmp_path / "a.model")
    snapshot = tmp_path / "hub/hub/models--lab--encoder/snapshots" / ("a" * 40)
    requests = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def handle(self):
            requests.append(self.client_address)

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        hub_environment = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "hub")}
        message = run_expecting_error(
            "invert", speech_file, "-m", tmp_path / "a.model", env=os.environ | hub_environment
        )
        shutil.copytree(directory, snapshot)
        run("invert", speech_file, "-m", tmp_path / "a.model", env=os.environ | hub_environment)
        hub.shutdown()
    assert "hf download lab/encoder" in message
    assert not requests
