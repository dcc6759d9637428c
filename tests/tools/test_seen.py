"""What the built-in model has seen counts for every model that derives from it."""

import pytest
import soundfile

import sagittal
from sagittal import Corpus, SagittalError, quietly
from sagittal_tools.experiments import folds, tables
from sagittal_tools.experiments.scoring import Evaluator
from sagittal_tools.experiments.seen import reject_seen, reject_seen_by_base
from sagittal_tools.experiments.systems import System
from sagittal_tools.parallel import ModelRef, Workers

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def speakers(tmp_path_factory):
    """The directories of two speakers. The built-in model of `base` has seen the train split of the first."""
    root = tmp_path_factory.mktemp("seen")
    for first_seed, name in ((0, "known"), (10, "new")):
        (root / name).mkdir()
        for index in range(5):
            audio, track, _ = sagittal.testing.utterance(first_seed + index, 1.2)
            soundfile.write(root / name / f"u{index}.wav", audio, 16000)
            sagittal.write_track(root / name / f"u{index}.csv", track)
    return root / "known", root / "new"


@pytest.fixture
def base(speakers, default, tmp_path, monkeypatch):
    """Replace the built-in model by a copy whose provenance has fingerprints, as the recipe writes them."""
    fingerprints = [utterance.fingerprint() for utterance in Corpus(speakers[0]).split("train")]
    provenance = default.manifest.provenance | {"also_seen": fingerprints}
    manifest = default.manifest.model_copy(update={"provenance": provenance})
    path = tmp_path / "base.model"
    sagittal.Model(manifest, [stage.parts for stage in default.stages], "default").save(path)
    monkeypatch.setitem(sagittal.installed().models.items, "default", path)
    return System("base", ModelRef.of(str(path)))


def test_seen_recordings_are_refused_and_their_speaker_is_flagged(speakers, base):
    corpus = Corpus(speakers)
    with pytest.raises(SagittalError, match="base was built from 3 of these utterances, such as known/"):
        reject_seen([base], corpus.split("train"))
    result = Evaluator(corpus, "test").evaluate([base], Workers(), quietly, 10)
    assert result.models[0].seen_utterances == 0
    assert result.models[0].seen_speakers == ["known"]
    assert "base was built from other recordings of known," in tables.format_heading(result)[-1]


@pytest.mark.parametrize(
    ("settings", "seen_count"),
    [({"features": "mfcc"}, 0), ({"features": "learned"}, 3), ({"features": "mfcc", "voice": "any"}, 3)],
)
def test_a_model_that_uses_the_base_inherits_what_it_has_seen(speakers, base, settings, seen_count):
    model = sagittal.build("linear", speakers[1], settings, post=["no-spread"])
    fingerprints = [utterance.fingerprint() for utterance in Corpus(speakers[0]).utterances.values()]
    assert len(sagittal.find_copies(fingerprints, sagittal.fingerprints_in(model.manifest.provenance))) == seen_count


def test_folds_are_refused_before_they_are_all_built(speakers, base, tmp_path):
    def check_folds(corpus, option, features):
        def build(fold_corpora):
            specs = {"linear": folds.BuildSpec("linear", {"features": features}, ["no-spread"])}
            return folds.build_fold_systems(specs, fold_corpora, tmp_path / "folds", Workers(), quietly)

        reject_seen_by_base(folds.split_into_folds(corpus, option), list(corpus.utterances.values()), build)

    with pytest.raises(SagittalError, match="the built-in one, which was built from 3 of"):
        check_folds(Corpus(speakers), "speakers", "mfcc")
    assert not list(tmp_path.glob("folds/*"))
    with pytest.raises(SagittalError, match="linear was built from"):
        check_folds(Corpus(speakers[0]), "5", "learned")
    assert len(list(tmp_path.glob("folds/*"))) == 1
    check_folds(Corpus(speakers[0]), "5", "mfcc")
