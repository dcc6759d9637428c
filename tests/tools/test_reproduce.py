"""`sagittal reproduce`, on two tiny generated speakers."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import TypeAdapter
from support import needs
from typer.testing import CliRunner

import sagittal
from sagittal.testing import write_corpus
from sagittal_tools.cli import app
from sagittal_tools.experiments import scoring
from sagittal_tools.experiments.paper_scoring import smooth_estimates
from sagittal_tools.experiments.paper_tables import build_paper_tables
from sagittal_tools.experiments.results import EvaluationResult
from sagittal_tools.experiments.scores import SampledEstimate


def run_reproduce(*arguments):
    return CliRunner().invoke(app, ["reproduce", *map(str, arguments)], catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def speakers(tmp_path_factory):
    directory = write_corpus(tmp_path_factory.mktemp("speakers") / "all", utterances=14, seconds=1.5)
    for index, speaker in enumerate(("msak0", "fsew0")):
        (target := directory.parent / speaker).mkdir()
        names = [f"u{number:03}" for number in range(index, 14, 2)]
        for path in (path for name in names for path in directory.glob(f"{name}.*")):
            path.rename(target / path.name)
        for split, members in {"train": names[3:], "dev": names[:1], "test": names[1:3]}.items():
            (target / f"{split}.txt").write_text("\n".join(members))
    return directory.parent / "msak0", directory.parent / "fsew0"


@needs("torch")
@pytest.mark.slow
def test_reproduce_gives_both_papers_tables_and_resumes(speakers, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring.Evaluator.evaluate, "__defaults__", (200, ()))  # fewer resamples
    options = ("--tune", "--beam", 50, "--steps", 2, "--set", "width=8", "--set", "loss_threshold=segment", "-j", 1)
    printed = run_reproduce(*speakers, "-o", tmp_path, *options)
    assert "msak0: gmem over cmem" in printed
    assert "The losses on fsew0, RMSE mm of critical portions" in printed
    assert "published" not in printed
    assert "cmem + smoothing" not in printed  # the model with the letter G, which is not the G of G-Mem
    modification_times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.model")}
    assert len(modification_times) == 2 * 3 + 5
    gmem = sagittal.load(next(tmp_path.rglob("gmem-msak0-*.model")))
    assert gmem.manifest.provenance["speakers"] == ["msak0"]
    assert gmem.manifest.provenance["tuned"]["window.tt_y"] in (90, 150)

    monkeypatch.setattr(scoring, "_run_system", None)  # a second run must not need it
    report = tmp_path / "report.html"
    text = run_reproduce(*speakers, "-o", tmp_path, *options, "--json", "--report", report)
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}
    assert "Error and cost against beam" in report.read_text()
    result = TypeAdapter(EvaluationResult).validate_json(text)
    scores = {model.name: model for model in result.models}
    assert scores["gmem"].r > 0.7
    assert scores["gmem + phones"].r > 0.7
    assert scores["gmem + phones"].rmse != scores["gmem"].rmse
    assert scores["cmem with time_warp + phones"].rmse != scores["cmem + phones"].rmse
    assert scores["codebook + smoothing"].rmse < scores["codebook"].rmse
    assert result.loss_scores["loss all"].own_loss == pytest.approx(scores["loss all"].rmse, abs=0.002)
    assert result.loss_scores["loss max"].own_loss < scores["loss max"].rmse
    assert [(point.model, point.value) for point in result.sweeps][2:] == [("gmem", 30), ("gmem", 50)]
    tables = {table.name: table.rows for table in build_paper_tables(replace(result, mocha=True))}
    assert {row[0]: row[-1] for row in tables["methods"]}["gmem"] == "1.65 (0.714)"
    assert tables["losses-rmse_critical"][-1][:2] == ["published, fsew0", "1.69"]


def test_smoothing_takes_the_best_cutoff_for_each_channel():
    rng, times = np.random.default_rng(0), np.arange(300) / 100
    measured = np.column_stack([np.sin(times), rng.normal(size=300)]).astype(np.float32)
    values = measured + np.float32([0.5, 0]) * rng.normal(size=(300, 1)).astype(np.float32)
    track = sagittal.Track(("a_x", "a_y"), times, measured)
    reference = SimpleNamespace(track=track, utterance=SimpleNamespace(speaker="a"))
    (smoothed,) = smooth_estimates([SampledEstimate(values, None, 0)], [reference])
    assert (smoothed.values - measured)[:, 0].std() < 0.2
    assert (smoothed.values - measured)[:, 1].std() < 0.01
