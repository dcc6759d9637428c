"""What a plugin's stages can ask of the engine: options, the waveform, chunks, the cache, versions and constants."""

import threading
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest

import sagittal
from sagittal import EachFrame, SagittalError, testing


@pytest.fixture
def register():
    def add(catalogue, stage_class):
        getattr(sagittal.installed(), catalogue).items.pop(stage_class.name, None)
        getattr(sagittal.installed(), catalogue).add(stage_class.name, stage_class, "tests")

    add("methods", Linear)
    yield add
    sagittal.installed.cache_clear()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SAGITTAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SAGITTAL_CACHE_MB", raising=False)
    return tmp_path / "cache/features"


class Linear(sagittal.WindowMethod):
    name, past, ahead = "least-squares", 0, 0

    @classmethod
    def fit(cls, inputs, positions, options):
        return {"weights": np.linalg.lstsq(inputs.astype(float), positions)[0]}

    def estimate(self, inputs):
        return inputs @ self.parts["weights"]


class PartsOptions(sagittal.Options):
    parts: int = sagittal.option(2, "The number of segments per window.", ge=1)


class Loudness(sagittal.Features):
    name, Options = "loudness", PartsOptions
    threads: ClassVar = []

    @classmethod
    def learn(cls, training, options):
        return {"learnt_with": options.parts}

    def compute(self, windows):
        self.threads.append(threading.current_thread())
        return np.log(windows.reshape(len(windows), self.options.parts, -1).var(axis=2) + 1e-10)


@pytest.mark.parametrize("key", ["loudness.parts", "features.parts"])
@pytest.mark.slow
def test_the_options_of_features_are_set_checked_and_stored(register, corpus, tmp_path, key):
    register("features", Loudness)
    sagittal.build(Linear.name, corpus, {"features": "loudness", key: "8"}).save(tmp_path / "a.model")
    model = sagittal.load(tmp_path / "a.model")
    assert model.manifest.pipeline[0].options["parts"] == model.features.parts["learnt_with"] == 8
    assert len(model.method.parts["weights"]) == 8
    with pytest.raises(SagittalError, match="bad option parts"):
        sagittal.build(Linear.name, corpus, {"features": "loudness", key: 0})
    with pytest.raises(SagittalError, match="fixed when the model is built"):
        model.configured({"loudness.parts": 4})


@pytest.mark.slow
def test_a_method_that_names_no_features_gets_the_default(register, corpus):
    model = sagittal.build(Linear.name, corpus)
    assert model.features.name == model.method.options.features == "mfcc"


class Waveform(sagittal.UtteranceFeatures):
    name, uses_audio = "waveform", True
    lengths: ClassVar = []

    def compute(self, windows):
        self.lengths.append(len(windows))
        return windows


def test_features_get_the_waveform_itself_in_bounded_chunks(register):
    register("features", Waveform)
    audio = np.random.default_rng(0).normal(0.2, 0.1, 16000 * 35 + 7).astype(np.float32)
    Waveform.lengths.clear()
    np.testing.assert_array_equal(sagittal.extract("waveform", audio, 16000).values.ravel(), np.pad(audio, (0, 153)))
    assert Waveform.lengths == [1201, 1301, 1301, 598]


class Normalised(sagittal.UtteranceFeatures):
    name, uses_audio = "normalised", True

    def compute(self, windows):
        loudness = np.log(windows.var(axis=1, keepdims=True) + 1e-10)
        return loudness - loudness.mean()


@pytest.mark.slow
def test_features_of_whole_utterances_conform(register):
    register("features", Normalised)
    testing.assert_conforms(Linear.name, {"features": "normalised"})


class Echo(sagittal.Post):
    name, uses_audio = "echo", True

    def open(self, request):
        return EachFrame(lambda frames: {"echo": frames["audio"]})


@pytest.mark.parametrize("lookahead", [None, "all"])
def test_a_post_stage_gets_each_frames_own_audio_and_the_track_does_not(register, speech, lookahead):
    register("posts", Echo)
    stream = sagittal.load(post=["smooth", "echo"]).stream(16000, lookahead=lookahead)
    track = sagittal.Track.join(stream.run(np.array_split(speech, 37)))
    np.testing.assert_array_equal(track["echo"].ravel(), speech)
    assert "audio" not in track.extras


def compute_training_features(training, stage_class=Loudness, parts=2):
    stage = stage_class(PartsOptions(parts=parts), {}, training.anatomy)
    Loudness.threads.clear()
    features = np.concatenate([example.features for example in sagittal.with_features(training, stage).train])
    return features, set(Loudness.threads) - {threading.current_thread()}


@pytest.fixture(scope="module")
def training(corpus):
    return sagittal.read_training(sagittal.Corpus(corpus))


@pytest.mark.slow
def test_training_features_come_from_the_cache_until_anything_changes(training, cache):
    class Edited(Loudness):
        def compute(self, windows):
            return super().compute(windows) + 1

    first, workers = compute_training_features(training)
    assert workers
    cached, workers = compute_training_features(training)
    assert not workers
    np.testing.assert_array_equal(cached, first)
    assert compute_training_features(training, parts=4)[0].shape[1] == 4
    np.testing.assert_array_equal(compute_training_features(training, Edited)[0], first + 1)
    quieter = [replace(e, audio=lambda e=e: (e.audio()[0] / 2, 16000)) for e in training.train]
    assert (compute_training_features(replace(training, train=quieter))[0] < first).mean() > 0.9
    for path in cache.iterdir():
        path.write_bytes(path.read_bytes()[:200])
    np.testing.assert_array_equal(compute_training_features(training)[0], first)


@pytest.mark.slow
def test_the_cache_is_bounded_and_may_be_off_or_unwritable(training, cache, monkeypatch):
    monkeypatch.setenv("SAGITTAL_CACHE_MB", "0")
    expected = compute_training_features(training)[0]
    assert not cache.exists()
    monkeypatch.setenv("SAGITTAL_CACHE_MB", "1")
    for parts in (40, 50, 100):
        compute_training_features(training, parts=parts)
        assert 0.5e6 < sum(path.stat().st_size for path in cache.iterdir()) <= 1e6
    monkeypatch.setenv("SAGITTAL_CACHE", __file__)
    np.testing.assert_array_equal(compute_training_features(training)[0], expected)


def test_training_features_are_computed_in_parallel(training, monkeypatch):
    barrier = threading.Barrier(2, timeout=60)

    def audio():
        barrier.wait()
        return np.zeros(1600), 16000

    monkeypatch.setattr("sagittal.corpora.features.usable_cores", lambda: 2)
    pair = replace(training, train=[replace(example, audio=audio) for example in training.train[:2]], dev=[])
    assert compute_training_features(pair)[0].shape == (20, 2)


class Shift(sagittal.Post):
    name = "shift"
    constants: ClassVar = {"mm": 1}

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.shift = self.constants["mm"]

    def open(self, request):
        return EachFrame(lambda frames: frames["values"] + self.shift)


class Retuned(Shift):
    constants: ClassVar = {"mm": 5}


class Rewritten(Shift):
    version = 3
    constants: ClassVar = {"micrometres": 7000}

    def __init__(self, *arguments):
        sagittal.Post.__init__(self, *arguments)
        self.shift = self.constants["micrometres"] / 1000

    @classmethod
    def migrate(cls, stored):
        if stored.version == 1:
            return replace(stored, constants={"cm": stored.constants["mm"] / 10})
        return replace(stored, constants={"micrometres": stored.constants["cm"] * 10_000})


@pytest.mark.parametrize(("new_class", "new_shift"), [(Retuned, 5), (Rewritten, 7)])
def test_a_stored_model_keeps_its_output_when_its_stage_changes(
    register, default, speech, tmp_path, new_class, new_shift
):
    def measure_shift(model):
        return (model.invert(speech, 16000).values - default.invert(speech, 16000).values).mean()

    register("posts", Shift)
    default.configured(post=["shift"]).save(tmp_path / "old.model")
    register("posts", new_class)
    sagittal.load(tmp_path / "old.model").save(tmp_path / "saved-again.model")
    assert measure_shift(sagittal.load(tmp_path / "saved-again.model")) == pytest.approx(1, abs=1e-4)
    assert measure_shift(default.configured(post=["shift"])) == pytest.approx(new_shift, abs=1e-4)


def test_a_new_version_without_a_migration_refuses_old_models(register, default, tmp_path):
    register("posts", Shift)
    default.configured(post=["shift"]).save(tmp_path / "old.model")
    register("posts", type("Later", (Shift,), {"version": 2}))
    with pytest.raises(SagittalError, match="cannot read version 1"):
        sagittal.load(tmp_path / "old.model")
