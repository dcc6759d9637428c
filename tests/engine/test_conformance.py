"""Every built-in passes the checks, and each type of fault fails the check that is meant for it."""

import numpy as np
import pytest
from support import needs

import sagittal
from sagittal import EachFrame, Lookahead, testing

pytestmark = pytest.mark.slow

SHORT_TRAINING = {"steps": 3}
NARROW_BEAM = {"beam": 50}  # of the codebook that carries a features or post stage


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("gmem", {}),
        ("cmem", {"preset": "paper", "window.tt_y": 30}),
        ("codebook", {"features": "mfcc", "window.ul_x": 210}),
        pytest.param("lstm", SHORT_TRAINING, marks=needs("torch")),
        pytest.param("bilstm", SHORT_TRAINING | {"preset": "paper"}, marks=needs("torch")),
        *((name, NARROW_BEAM) for name in ("log-mel", "levelled-mel", "smooth", "plausible", "tract", "blendshapes")),
    ],
)
def test_built_in_stages_conform(name, settings):
    testing.assert_conforms(name, settings)


@pytest.mark.parametrize("name", ["default", "bilstm", "gmem", "codebook"])
def test_built_in_models_conform(name):
    testing.assert_conforms(sagittal.load(name))


class Plain(sagittal.Method):
    @classmethod
    def build(cls, training, options):
        return {}

    def open(self, request):
        return EachFrame(self.estimate)

    def estimate(self, features):
        return features[:, :8]


class UsesBlockMean(Plain):
    def estimate(self, features):
        return (features - features.mean(axis=0))[:, :8]


class PeeksAhead(Plain):
    def estimate(self, features):
        return np.roll(features, -2, axis=0)[:, :8]


class SharesState(Plain):
    def open(self, request):
        self.frame_count = 0
        return super().open(request)

    def estimate(self, features):
        self.frame_count += len(features)
        return features[:, :8] + np.arange(self.frame_count - len(features), self.frame_count)[:, None]


class AddsBlockMean(Plain):
    def estimate(self, features):
        return {"values": features[:, :8], "mean": np.full(len(features), features.mean())}


class Unseeded(Plain):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.offset = np.random.default_rng().normal(size=8)

    def estimate(self, features):
        return features[:, :8] + self.offset


class DividesBySilence(Plain):
    def estimate(self, features):
        return np.where(features[:, 12:] < -20, np.nan, features[:, :8])


class WrongWidth(Plain):
    def estimate(self, features):
        return features[:, :3]


class Raises(Plain):
    def estimate(self, features):
        return {}["weights"]


class ForgetsToFlush(Plain):
    lookahead = Lookahead.fixed(2)

    def open(self, request):
        stream = sagittal.Windowed(lambda windows: windows[:, 0, :8], 0, 2)
        stream.flush = lambda: None
        return stream


class BuffersTooLong(Plain):
    def open(self, request):
        return sagittal.Windowed(lambda windows: windows[:, 0, :8], 0, 2)


class WholeUtterance(sagittal.UtteranceMethod):
    build = classmethod(lambda cls, training, options: {})

    def estimate(self, features):
        return (features - features.mean(axis=0))[:, :8]


def build_model(method_class):
    method_class.name = method_class.__name__
    sagittal.installed().methods.add(method_class.name, method_class, "tests")
    return testing.model_with(method_class.name)


@pytest.fixture(autouse=True)
def reset_registry():
    yield
    sagittal.installed.cache_clear()


@pytest.mark.parametrize(
    ("method_class", "check", "message"),
    [
        (UsesBlockMean, testing.checks.check_block_invariance, "use no statistic of a block"),
        (AddsBlockMean, testing.checks.check_block_invariance, "the column 'mean' differs"),
        (PeeksAhead, testing.checks.check_lookahead, "declare a longer lookahead"),
        (SharesState, testing.checks.check_stream_independence, "keep all state in the stream"),
        (Unseeded, testing.checks.check_reloading, "seed anything random"),
        (DividesBySilence, testing.checks.check_completeness, "on silence.*'DividesBySilence'.*NaN"),
    ],
)
def test_a_faulty_plugin_is_told_what_to_fix(method_class, check, message):
    with pytest.raises(testing.ConformanceError, match=message):
        check(build_model(method_class))


@pytest.mark.parametrize(
    ("method_class", "message"),
    [
        (WrongWidth, r"has shape \(\d+, 3\) per stream, expected \(\d+, 8\)"),
        (Raises, rf"KeyError: 'weights' \(.*test_conformance.py, line {Raises.estimate.__code__.co_firstlineno + 1}\)"),
        (ForgetsToFlush, r"return the last frames from flush\(\)"),
        (BuffersTooLong, "declare a longer lookahead"),
    ],
)
def test_a_broken_contract_names_the_stage(method_class, message):
    with pytest.raises(sagittal.StageError, match=f"stage '{method_class.__name__}' failed.*{message}"):
        testing.assert_conforms(build_model(method_class))


def test_the_helper_makes_a_correct_stream_of_a_whole_utterance_model(speech):
    model = build_model(WholeUtterance)
    testing.assert_conforms(model)
    features = sagittal.extract(model.features, speech, 16000).values
    np.testing.assert_allclose(model.invert(speech, 16000).values, model.method.estimate(features), atol=1e-5)
