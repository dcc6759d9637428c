import base64
import csv
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from support import run, run_expecting_error

import sagittal
from sagittal import Corpus, quietly
from sagittal_models import DEMO_CORPUS
from sagittal_tools.experiments import folds, references, statistics, tables
from sagittal_tools.experiments.figures import COLOURS
from sagittal_tools.experiments.scoring import Evaluator
from sagittal_tools.experiments.systems import System
from sagittal_tools.parallel import ModelRef, Workers

FAST_METHOD = "codebook:features=mfcc:beam=30"


def evaluate_model(corpus, model, split="test", **options):
    return Evaluator(Corpus(corpus), split, **options).evaluate(
        [System("m", ModelRef.of(model))], Workers(), quietly, 500
    )


@pytest.fixture(scope="module")
def other_speaker(tmp_path_factory):
    """Other recordings under the same names, with another origin and no upper lip."""
    directory = tmp_path_factory.mktemp("speakers") / "other"
    directory.mkdir()
    for index in range(8):
        audio, track, _ = sagittal.testing.utterance(index, 1.2)
        soundfile.write(directory / f"u{index:03}.wav", audio, 16000)
        moved = replace(track, channels=track.channels[2:], values=track.values[:, 2:] + 50)
        sagittal.write_track(directory / f"u{index:03}.csv", moved, overwrite=True)
    return directory


@pytest.mark.slow
def test_an_any_voice_model_is_scored_without_each_speakers_offset(corpus, other_speaker):
    both = evaluate_model([corpus, other_speaker], "default")
    (model,), alone = (
        both.models,
        [evaluate_model(directory, "default").models[0] for directory in (corpus, other_speaker)],
    )
    assert model.offsets_removed
    assert model.rmse < 6
    assert "offset" in " ".join(tables.format_heading(both))
    for key in ("rmse", "r", "r_utt"):  # and so the distance between the speakers does not count as correlation
        assert getattr(model, key) == pytest.approx(np.mean([getattr(score, key) for score in alone]), abs=0.002)
    assert both.resampled == "speakers"
    assert "ul_x" not in model.speakers["other"].channels
    assert evaluate_model(other_speaker, "default", remove_offsets=False).models[0].rmse > 45


@pytest.mark.slow
def test_one_speakers_model_keeps_its_offset_and_is_told_of_it(other_speaker, memory_file):
    result = evaluate_model(other_speaker, str(memory_file))
    assert result.models[0].rmse > 45
    assert "--remove-offsets" in tables.format_heading(result)[-1]
    assert result.utterances == 1
    assert result.models[0].rmse_interval is None
    assert "[" not in str(tables.build_tables(result)[0].rows[1][1:]).strip("[")


@pytest.mark.slow
def test_the_breakdowns_agree_with_plain_arithmetic(corpus, memory, memory_file):
    (model,) = evaluate_model(corpus, str(memory_file)).models
    rows = []
    for utterance in Corpus(corpus).split("test"):
        (start, end), track, estimated = (
            utterance.audio_summary().speech,
            utterance.track(),
            memory.invert(*utterance.audio()),
        )
        track = track.rows((track.times >= start) & (track.times <= end))
        values = np.column_stack([np.interp(track.times, estimated.times, column) for column in estimated.values.T])
        assert model.by_utterance[utterance.name].rmse == pytest.approx(
            np.sqrt(((values - track.values) ** 2).mean(axis=0)).mean(), abs=0.001
        )
        frame_indices = np.rint(track.times * sagittal.FRAME_RATE).astype(int)
        rows.append((values, track.values, sagittal.phones_by_frame(utterance.labels(), 201)[frame_indices]))
    values, measured, phones = (np.concatenate(side) for side in zip(*rows))
    errors = (values - measured)[phones == "iy"]
    assert model.phones["iy"].rmse == pytest.approx(np.sqrt((errors**2).mean(axis=0)).mean(), abs=0.001)
    estimated, expected = (np.hypot(*(side[:, :2] - side[:, 2:4]).T) for side in (values, measured))
    assert model.tract_variables["lip_aperture"].r == pytest.approx(np.corrcoef(estimated, expected)[0, 1], abs=0.001)


def test_the_cost_excludes_warm_up_and_reading_the_audio(other_speaker, monkeypatch):
    clock, warm_models = [0.0], []
    invert, read_audio = sagittal.Model.invert, sagittal.Utterance.audio

    def invert_on_clock(model, audio, sample_rate, **options):
        clock[0] += 0.5 * len(audio) / sample_rate + (0 if model in warm_models else 100)
        warm_models.append(model)
        return invert(model, audio, sample_rate, **options)

    def read_audio_on_clock(utterance):
        clock[0] += 10
        return read_audio(utterance)

    monkeypatch.setattr(sagittal.Model, "invert", invert_on_clock)
    monkeypatch.setattr(sagittal.Utterance, "audio", read_audio_on_clock)
    monkeypatch.setattr("time.process_time", lambda: clock[0])
    # The settings make each system a newly opened model.
    systems = [System(str(cutoff), ModelRef.of("default", {"smooth.cutoff": cutoff}, ["smooth"])) for cutoff in (7, 8)]
    result = Evaluator(Corpus(other_speaker), "test").evaluate(systems, Workers(), quietly)
    assert [model.cost for model in result.models] == [0.5, 0.5]


def test_scoring_a_split_checks_only_a_sample_of_the_other_utterances(other_speaker, monkeypatch):
    monkeypatch.setattr(references, "MAX_CONTEXT_UTTERANCES", 2)
    corpus = Corpus(other_speaker)
    reduced = references.reduce_corpus(corpus, "test", prepared=False)
    assert len(reduced.checked().utterances) == len(corpus.split("test")) + 2
    actual, expected = (
        Evaluator(version, "test").evaluate([System("m", ModelRef.of("default"))], Workers(), quietly).models[0]
        for version in (reduced, corpus)
    )
    assert actual.speakers == expected.speakers
    corpus.speakers["other"].recording_order = list(corpus.utterances)
    assert references.reduce_corpus(corpus, "test", prepared=True) is corpus


def test_a_subset_reuses_the_prepared_tracks_of_its_speaker(corpus, other_speaker, monkeypatch):
    both = Corpus([corpus, other_speaker]).checked()
    other = both.speakers["other"]
    other.recording_order = other.names
    subset = references.select_utterances(both, other.names).with_splits((), (), other.names[:2])
    expected = Evaluator(subset, "test", prepared=True).tracks
    evaluator = Evaluator(both, "test", prepared=True)
    assert evaluator.tracks
    monkeypatch.setattr(references, "read_examples", None)  # the subset must not need it
    for actual_track, expected_track in zip(evaluator.with_subset(subset).tracks, expected, strict=True):
        assert actual_track.channels == expected_track.channels
        np.testing.assert_array_equal(actual_track.values, expected_track.values)


def test_resampling_speakers_shows_how_much_they_differ():
    rng = np.random.default_rng(0)

    def create_speaker_sums(error):
        return np.array(
            [[statistics.compute_sums(y + rng.normal(0, error, y.shape), y)] for y in rng.normal(size=(30, 50, 2))]
        )

    speakers = [create_speaker_sums(error) for error in (1, 2, 3, 4)]
    low, high = statistics.compute_interval(statistics.bootstrap_speakers(speakers, 4000)[0])
    assert low < 1.4
    assert high > 3.6
    assert np.ptp(statistics.compute_interval(statistics.bootstrap_utterances(speakers[1], 4000)[0])) < 0.3


def test_folds_test_each_utterance_once_and_keep_a_sentence_together(corpus, other_speaker):
    both = Corpus([corpus, other_speaker])
    for option, shared in (("3", "sentence"), ("speakers", "speaker")):
        fold_corpora = folds.split_into_folds(both, option)
        assert sorted(u.name for fold in fold_corpora for u in fold.split("test")) == sorted(both.utterances)
        for fold in fold_corpora:
            train, dev, test = ({getattr(u, shared) for u in fold.split(split)} for split in sagittal.SPLITS)
            assert train
            assert dev
            assert not test & (train | dev)
    with pytest.raises(sagittal.SagittalError, match="one speaker"):
        folds.split_into_folds(Corpus(corpus), "speakers")


@pytest.mark.slow
def test_cross_validation_writes_what_a_paper_needs_and_resumes(other_speaker, tmp_path):
    command = ("evaluate", FAST_METHOD, "default", "--corpus", other_speaker, "--folds", 2, "--json", "-j", 1)
    result = json.loads(run(*command, "-o", tmp_path).stdout)
    estimated, built_in = result["models"]
    assert result["utterances"] == 8
    assert estimated["cross_validated"]
    assert not estimated["seen_utterances"]
    assert estimated["rmse"] < built_in["rmse"]
    assert len(result["folds"]["tests"]) == 2
    rows = list(csv.DictReader((tmp_path / "by-utterance.csv").read_text().splitlines()))
    assert len(rows) == 16
    assert float(rows[0]["rmse"]) == estimated["by_utterance"]["u000"]["rmse"]
    assert r"r\_utt" in (tmp_path / "overall.tex").read_text()
    assert (tmp_path / "tracks.pdf").read_bytes()[:4] == b"%PDF"
    modification_times = {path: path.stat().st_mtime_ns for path in tmp_path.glob("models/*")}
    (tmp_path / "overall.tex").write_text("edited for the paper")
    assert "overall.tex: the file exists" in run(*command, "-o", tmp_path, status=1).stderr
    assert len(modification_times) == 2
    assert modification_times == {path: path.stat().st_mtime_ns for path in tmp_path.glob("models/*")}


@pytest.mark.slow
def test_everything_says_when_the_tracks_are_estimates(tmp_path):
    for file in DEMO_CORPUS.glob("demo0[1-4].*"):
        shutil.copy(file, tmp_path)
    name, output_directory = tmp_path / "=模型,a.model", tmp_path / "out"
    assert "estimated tracks" in run("build", "codebook", tmp_path, "-o", name, "--set", "features=mfcc").stderr
    assert sagittal.load(name).manifest.provenance["estimated_tracks"]
    arguments = (
        "--corpus",
        tmp_path,
        "--smoothed",
        "--constrained",
        "--report",
        output_directory / "r.html",
        "-o",
        output_directory,
        "-j",
        1,
    )
    printed = run("evaluate", "default", name, *arguments).stdout
    assert "tracks estimated" in printed
    assert "as measured" not in printed
    assert "10052" not in printed
    assert max(len(line) for line in printed.partition("Overall")[2].splitlines()) <= 120
    for file in output_directory.iterdir():
        assert file.suffix == ".pdf" or "estimated" in file.read_text(), file
    assert "'=模型,a.model" in [
        row[0] for row in csv.reader((output_directory / "overall.csv").read_text().splitlines())
    ]
    drawings = [
        base64.b64decode(data).decode()
        for data in re.findall('base64,(.*?)"', (output_directory / "r.html").read_text())
    ]
    beam = next(drawing for drawing in drawings if ">beam<" in drawing)
    assert COLOURS[1] in beam
    assert COLOURS[0] not in beam


@pytest.mark.slow
def test_an_estimate_beside_a_measurement_never_replaces_it(corpus_copy, default):
    for utterance in Corpus(corpus_copy).utterances.values():
        sagittal.write_track(utterance.track_path.with_suffix(".npz"), utterance.track())
        sagittal.write_track(utterance.track_path, default.invert(*utterance.audio()), overwrite=True)
    result = evaluate_model(corpus_copy, "default")
    assert result.tracks == "as measured"
    assert result.models[0].rmse > 1
    (corpus_copy / "u003.npz").unlink()
    assert "u003: the track is a model's estimate among measured" in run_expecting_error(
        "evaluate", "default", "--corpus", corpus_copy
    )
