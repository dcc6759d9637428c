"""The methods' accuracy on measured movement, by the scoring script in ../shared, against the table in the manual."""

import json
import re

import pytest
from support import ROOT, needs, run

import sagittal

pytestmark = pytest.mark.slow
TOLERANCE = 0.05
CMEM_TOLERANCE = 0.1  # it gives one path alone, and another processor's rounding leads to other episodes and paths


def read_documented_scores(method, speaker):
    """{lookahead: (RMSE, r)}"""
    page, column = (ROOT / "docs/methods.md").read_text("utf-8"), ("dp", "cxy").index(speaker)
    page = page.partition("| RMSE on dp |")[2]  # MOCHA's table precedes this one
    rows = re.findall(rf"^\| `{method}` \| (all|[\d.]+) \| (.+) \|$", page, re.MULTILINE)
    assert rows
    return {
        lookahead if lookahead == "all" else float(lookahead): tuple(map(float, expected.split("|")[column::2]))
        for lookahead, expected in rows
    }


def assert_documented_scores(score, model, speaker, tolerance=TOLERANCE):
    scores = {}
    for lookahead, expected in read_documented_scores(model.method.name, speaker).items():
        scores[lookahead] = actual = score(model, f"stem/{speaker}", lookahead)
        assert (actual["rmse"], actual["r"]) == pytest.approx(expected, rel=tolerance), (model.method.name, lookahead)
    return scores


@pytest.mark.parametrize("speaker", ["dp", "cxy"])
def test_the_memories_and_the_codebook(shared, score, tmp_path, speaker):
    directory = shared / "data/stem" / speaker
    training = sagittal.add_features(sagittal.read_training(sagittal.Corpus(directory)), "learned")
    gmem, cmem, codebook = (
        sagittal.build_from(method, training, sagittal.installed().methods[method].Options())
        for method in ("gmem", "cmem", "codebook")
    )
    assert_documented_scores(score, cmem, speaker, CMEM_TOLERANCE)
    assert_documented_scores(score, codebook, speaker)
    scores = assert_documented_scores(score, gmem, speaker)
    whole, live = scores["all"], scores[52.5]
    assert live["jump"] <= 1.5 * whole["jump"]
    assert live["rmse"] <= 1.01 * score(gmem.configured({"beam": 1000}), f"stem/{speaker}", 52.5)["rmse"]

    sagittal.add_posts(gmem, {"spread": {}}, training).save(tmp_path / "gmem")
    (reported,) = json.loads(run("evaluate", tmp_path / "gmem", "--corpus", directory, "--json").stdout)["models"]
    assert all(reported[key] == pytest.approx(whole[key], abs=0.0011) for key in ("rmse", "r", "r_utt"))
    assert 0.85 <= reported["coverage_90"] <= 0.95


@needs("torch")
@pytest.mark.parametrize(("method", "speaker"), [("lstm", "dp"), ("bilstm", "cxy")])
def test_the_networks(shared, score, method, speaker):
    """One member of `bilstm`'s two is within the tolerance, and takes half the time."""
    model = sagittal.build(method, shared / "data/stem" / speaker, {"members": 1}, post=["no-spread"])
    assert_documented_scores(score, model, speaker)


def test_a_speakers_new_sentences_are_their_own_voice_and_the_other_speakers_are_not(shared):
    cxy, dp = (sagittal.Corpus(shared / "data/stem" / speaker) for speaker in ("cxy", "dp"))
    model = sagittal.build("linear", cxy, post=["no-spread"])
    same_speaker, other_speaker = (
        [model.invert(*u.audio())["other_voice"].any() for u in c.split("test")] for c in (cxy, dp)
    )
    assert not any(same_speaker)
    assert sum(other_speaker) >= len(other_speaker) / 2
