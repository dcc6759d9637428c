"""Building `lstm` and `bilstm`: from scratch, from a base network, and from a teacher."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from support import import_extra

import sagittal
from sagittal import SagittalError
from sagittal.testing import utterance

import_extra("onnx")
torch = import_extra("torch")

from sagittal_plugins.networks.architecture import Architecture
from sagittal_plugins.networks.base import get_member_graphs
from sagittal_plugins.networks.critical import make_critical_masks
from sagittal_plugins.networks.export import from_parts
from sagittal_plugins.networks.network import Network
from sagittal_plugins.networks.optimise import Schedule, optimise

pytestmark = pytest.mark.slow
SMALL_MODEL = {"features": "mfcc", "width": 32}


@pytest.fixture(scope="module")
def training(corpus):
    return sagittal.add_features(sagittal.read_training(sagittal.Corpus(corpus)), "mfcc")


def build_network(training, method="lstm", **settings):
    options = sagittal.installed().methods[method].Options().updated(settings)
    return sagittal.build_from(method, replace(training, provenance=dict(training.provenance)), options)


def compute_relative_errors(model):
    """Return each channel's RMSE on unseen speech, relative to the channels' mean standard deviation."""
    audio, truth, _ = utterance(3)
    actual = model.invert(audio, 16000, lookahead=100)
    return np.sqrt(np.mean((actual.values - truth.values[::2])[15:160] ** 2, axis=0)) / truth.values.std(axis=0).mean()


def test_training_is_seeded_and_resumes_to_the_same_network(corpus, tmp_path):
    steps_run = []

    def build(stop_at=None, directory=None, **settings):
        def progress(items, description):
            for item in items:
                if description == "Training":
                    if item == stop_at:
                        raise KeyboardInterrupt
                    steps_run.append(item)
                yield item

        return sagittal.build(
            "lstm", corpus, SMALL_MODEL | {"steps": 70} | settings, progress=progress, checkpoints=directory
        )

    with pytest.raises(KeyboardInterrupt):
        build(60, tmp_path)
    resumed = build(None, tmp_path).method.parts["network"]
    assert steps_run == [*range(60), *range(50, 70)]
    assert resumed == build().method.parts["network"] != build(None, tmp_path, seed=1).method.parts["network"]


@pytest.mark.parametrize(("later_error", "min_improvement"), [(2, 0), (0.999, 0.003)])
def test_training_stops_when_dev_no_longer_improves(later_error, min_improvement):
    network, steps, errors = Network(Architecture(2, 1, 0, 0, 1, 2, False)), [], iter([3, 1, *[later_error] * 4])
    evaluated_biases = []

    def dev_error(average):
        evaluated_biases.append(average.positions.bias.item())
        return next(errors)

    best = optimise(
        network, lambda step: steps.append(step) or network.positions.bias.sum(), dev_error,
        Schedule(1000, 0.1, early_stop_steps=100, min_improvement=min_improvement), None, lambda items, _: items,
    )  # fmt: skip
    assert len(steps) == 201
    assert best.positions.bias.item() == evaluated_biases[1] != evaluated_biases[-1]


def test_a_critical_loss_asks_for_labels(corpus_copy):
    for path in corpus_copy.glob("*.lab"):
        path.unlink()
    with pytest.raises(SagittalError, match="sagittal corpus label"):
        sagittal.build("bilstm", corpus_copy, {"loss": "mean"})


def test_the_anchor_holds_an_adapted_network_near_its_start(corpus):
    def measure_drift(anchor):
        adapted = sagittal.build("lstm", corpus, {"steps": 8, "anchor": anchor}, post=["no-spread"])
        start, end = (from_parts(model.method.parts).dense[0].weight for model in (sagittal.load(), adapted))
        return (end - start).norm().item()

    assert measure_drift(100) < measure_drift(0) / 2


def test_a_manifest_names_files_without_their_directories(corpus, tmp_path):
    sagittal.build("lstm", corpus, SMALL_MODEL | {"steps": 1}).save(first := tmp_path / "first.model")
    (table := tmp_path / "mine.txt").write_text("aa tt_y")
    settings = SMALL_MODEL | {"start": str(first), "loss": "min", "critical": str(table), "steps": 1}
    manifest = sagittal.build("lstm", corpus, settings).manifest
    assert str(tmp_path) not in manifest.model_dump_json()
    assert [manifest.pipeline[1].options[name] for name in ("start", "critical")] == ["first.model", "mine.txt"]


def test_a_bilstm_learns_from_scratch(training):
    assert (
        compute_relative_errors(
            build_network(training, "bilstm", **SMALL_MODEL, members=1, steps=50, loss="min", augment=0.2)
        ).mean()
        < 0.5
    )


@pytest.mark.parametrize(("method", "narrow_window"), [("lstm", 7), ("bilstm", 11)])
def test_wide_features_are_read_without_a_window(method, narrow_window):
    method_class = sagittal.installed().methods[method]
    windows = [method_class.make_architecture(width, 14, method_class.Options()).window for width in (40, 768)]
    assert windows == [narrow_window, 1]


def test_the_default_is_one_batched_network_that_names_its_base_and_knows_speech(corpus, default):
    model = sagittal.build("lstm", corpus, {"steps": 40}, post=["no-spread"])
    assert compute_relative_errors(model).mean() < 0.5
    assert isinstance(model.method.open(sagittal.Request()), sagittal.BatchStream)
    digest = hashlib.sha256(default.method.parts["network"]).hexdigest()
    assert model.manifest.provenance["base_networks"] == {"lstm": {"model": "default", "sha256": digest}}
    speech = model.invert(np.concatenate([utterance(5)[0], np.zeros(32000)]), 16000)["speech"]
    assert model.method.detects_speech
    assert speech[30:150].mean() > 0.6
    assert not speech[-100:].any()


@pytest.mark.parametrize("rate", [30, 1e30])
def test_training_that_diverges_is_refused(training, rate):
    with pytest.raises(SagittalError, match=r"training (diverged|failed).*learning_rate"):
        build_network(training, **SMALL_MODEL, steps=100, learning_rate=rate)


def test_every_member_of_an_ensemble_is_trained_further(training, tmp_path):
    first = build_network(training, **SMALL_MODEL, steps=2, members=2)
    first.save(path := tmp_path / "first.model")
    second = build_network(training, start=str(path), steps=1, learning_rate=0.002)
    before, after = (
        [from_parts(parts | {"network": graph}).dense[1].weight for graph in get_member_graphs(parts)]
        for parts in (first.method.parts, second.method.parts)
    )
    torch.testing.assert_close(after, before, atol=0.01, rtol=0)
    assert (before[0] - before[1]).abs().max() > 0.1
    with pytest.raises(SagittalError, match="ensemble of 2"):
        build_network(training, start=str(path), members=1)


def test_a_model_has_seen_what_its_base_had(training, tmp_path):
    build_network(training, **SMALL_MODEL, steps=1).save(path := tmp_path / "first.model")
    provenance = build_network(replace(training, provenance={}), start=str(path), steps=1).manifest.provenance
    assert set(provenance["also_seen"]) >= set(training.provenance["train"].values())
    assert provenance["base_networks"]["lstm"]["model"] == "first.model"


def test_a_built_in_network_with_other_features_is_given_those(training, corpus, tmp_path, monkeypatch):
    other = build_network(training, **SMALL_MODEL, steps=50)
    other.save(tmp_path / "other.model")
    monkeypatch.setitem(sagittal.installed().models.items, "default", tmp_path / "other.model")
    adapted = sagittal.build("lstm", corpus, {"steps": 1}, post=["no-spread"])
    assert adapted.features.name == "mfcc"
    assert adapted.method.parts["layout"]["width"] == 32
    memory = sagittal.build("codebook", corpus, post=["no-spread"])
    assert memory.features.source.name == "mfcc"
    assert "learned" in memory.manifest.provenance["base_networks"]
    memory.save(tmp_path / "memory.model")
    monkeypatch.undo()
    assert compute_relative_errors(sagittal.load(tmp_path / "memory.model")).mean() < 0.5


def test_the_critical_loss_trains_a_channel_that_is_never_critical(training, tmp_path):
    (table := tmp_path / "mine.txt").write_text("aa tt_y")
    masks = np.concatenate(make_critical_masks(training, "critical", str(table)))
    assert [name for name, mask in zip(training.channels, masks.T) if not mask.all()] == ["tt_y"]
    actual = compute_relative_errors(
        build_network(training, **SMALL_MODEL, steps=50, loss="critical", critical=str(table))
    )
    assert np.delete(actual, training.channels.index("tt_y")).max() < 0.6


def drop_channels(training, get_missing):
    """Return `training` with NaN in the channels that `get_missing(index)` lists for each example."""

    def mask_example(index, example):
        return replace(example, tracks=np.where(np.isin(training.channels, get_missing(index)), np.nan, example.tracks))

    return replace(training, train=[mask_example(*indexed) for indexed in enumerate(training.train)], dev=[])


@pytest.mark.parametrize(
    ("method", "settings"),
    [("lstm", SMALL_MODEL | {"steps": 50}), ("gmem", {"features": "mfcc"}), ("codebook", {"features": "mfcc"})],
)
def test_a_method_learns_when_no_utterance_has_every_channel(training, method, settings):
    partial = drop_channels(training, lambda index: training.channels[index % 2 :: 2])
    assert compute_relative_errors(build_network(partial, method, **settings)).mean() < 0.5


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    directory = tmp_path_factory.mktemp("speech")
    (directory / "deeper").mkdir()
    for seed in range(8):
        rate = (16000, 22050)[seed % 2]
        soundfile.write(directory / "deeper" / f"{seed}.WAV", utterance(100 + seed, sample_rate=rate)[0], rate)
    return directory


def test_a_teacher_gives_what_was_never_measured_in_the_corpuss_coordinates(training, memory_file, unlabelled):
    def mirror_example(example):
        return replace(example, tracks=np.where(np.equal(training.channels, "tt_x"), -example.tracks, example.tracks))

    signs = np.where(np.equal(training.channels, "tt_x"), -1, 1)
    anatomy = training.anatomy.model_copy(update={"rest": tuple(signs * training.anatomy.rest)})
    mirrored_training = drop_channels(
        replace(training, train=list(map(mirror_example, training.train[:3]))), lambda _: ["tt_y"]
    )
    mirrored_training = replace(mirrored_training, anatomy=anatomy, provenance={})
    model = build_network(
        mirrored_training,
        **SMALL_MODEL,
        steps=50,
        teacher=str(memory_file),
        unlabelled=str(unlabelled),
        unlabelled_share=1,
    )
    audio, truth, _ = utterance(3)
    actual = model.invert(audio, 16000)
    for name, sign in (("tt_x", -1), ("tt_y", 1)):
        assert np.std((actual[name] - sign * truth[name][::2])[15:160]) < 0.6 * truth[name].std()
    assert len(model.manifest.provenance["also_seen"]) == len(training.train) + len(training.dev) + 8
    assert str(unlabelled) not in model.manifest.model_dump_json()


def test_no_more_unlabelled_speech_is_read_than_was_asked_for(training, unlabelled, default):
    settings = {"teacher": "default", "unlabelled": str(unlabelled), "unlabelled_minutes": 0.05}
    seen = build_network(training, **SMALL_MODEL, steps=1, **settings).manifest.provenance["also_seen"]
    assert len(set(seen) - set(default.manifest.provenance["also_seen"])) == 2


def test_a_teacher_and_its_speech_are_checked(training, unlabelled, tmp_path):
    for settings, message in (
        ({"unlabelled": str(unlabelled)}, "teacher=MODEL"),
        ({"teacher": "default", "unlabelled": str(tmp_path)}, "contains no audio"),
        ({"teacher": "default", "unlabelled": str(tmp_path / "absent")}, "no such directory"),
        ({"teacher": "default", "loss": "min"}, "use loss=all"),
    ):
        with pytest.raises(SagittalError, match=message):
            build_network(training, **SMALL_MODEL, **settings)
