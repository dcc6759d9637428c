import json
import re
import signal
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import psutil
import pytest
import soundfile
from scipy import signal as signal_processing
from support import SAGITTAL, needs, run, run_expecting_error, start_interruptible, wait_until

import sagittal
from sagittal_plugins.memory.methods import GMemOptions
from sagittal_tools.experiments import statistics, tuning

MFCC = ("--set", "features=mfcc")
SMALL_GMEM_GRID = (*MFCC, "--set", "regression=0", "--set", "episode_distance=1")  # 3 builds of 3 points each


def test_the_bootstrap_agrees_with_a_plain_one():
    rng = np.random.default_rng(1)
    pairs = [(y + rng.normal(0, rng.uniform(0.5, 2), y.shape), y) for y in rng.normal(size=(12, 40, 2))]
    errors, correlations = statistics.bootstrap_utterances(
        np.array([[statistics.compute_sums(*pair)] for pair in pairs])
    )
    naive = []
    for _ in range(3000):
        x, y = (np.vstack(side) for side in zip(*(pairs[index] for index in rng.integers(12, size=12))))
        naive.append(
            (np.sqrt(((x - y) ** 2).mean(axis=0)).mean(), np.mean([np.corrcoef(a, b)[0, 1] for a, b in zip(x.T, y.T)]))
        )
    assert errors.shape == (100_000, 1)
    for actual, expected in zip((errors, correlations), np.transpose(naive)):
        np.testing.assert_allclose(
            np.quantile(actual, [0.05, 0.5, 0.95]), np.quantile(expected, [0.05, 0.5, 0.95]), rtol=0.02
        )


@pytest.mark.slow
def test_evaluate_compares_models_and_writes_one_page(corpus, memory, memory_file, tmp_path):
    memory.configured({"beam": 1}).save(narrow := tmp_path / "<b>$1$.model")
    arguments = ("--corpus", corpus, "--constrained", "--smoothed", "--json", "--report", tmp_path / "report.html")
    result = json.loads(run("evaluate", memory_file, narrow, *arguments).stdout)
    scores = {model["name"]: model for model in result["models"]}
    assert list(scores)[:4] == [
        f"made.model{suffix}" for suffix in ("", " + phones", " + smoothing", " + phones + smoothing")
    ]
    score = scores["made.model"]
    assert score["rmse_interval"][0] <= score["rmse"] <= score["rmse_interval"][1] < scores[narrow.name]["rmse"]
    assert score["channels"]["tt_y"]["rmse_critical"] > 0
    assert score["channels"]["tt_x"]["rmse_critical"] is None
    probabilities = {(pair["model"], pair["over"]): pair["probability"] for pair in result["pairs"]}
    assert (probabilities["made.model", narrow.name], probabilities[narrow.name, "made.model"]) == (1, 0)
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((tmp_path / "report.html").read_text())
    assert [attributes["src"][:5] for _, attributes in tags if attributes.keys() & {"src", "href"}] == ["data:"] * 5
    assert "b" not in dict(tags)


@pytest.mark.slow
def test_what_a_model_was_built_from_is_never_scored_silently(corpus_copy, memory_file):
    trained = sagittal.Corpus(corpus_copy).split("train")[0]
    quieter = signal_processing.resample_poly(trained.audio()[0], 3, 1) / 3
    soundfile.write(corpus_copy / "renamed.wav", np.column_stack([quieter, quieter]), 48000)
    trained.labels_path.rename(corpus_copy / "renamed.lab")
    trained.track_path.rename(corpus_copy / "renamed.csv")
    trained.audio_path.unlink()
    (corpus_copy / "test.txt").write_text("renamed")
    assert "built from 1 of these utterances, such as renamed" in run_expecting_error(
        "evaluate", memory_file, "--corpus", corpus_copy
    )
    assert "optimistic" in run("evaluate", memory_file, "--corpus", corpus_copy, "--allow-seen").stdout


@pytest.mark.slow
def test_tuning_picks_the_better_value_for_each_channel(corpus, tmp_path):
    grid = ("--grid", "continuity=0.5,5000", "--set", "window=50", "--set", "regression=0")
    run(
        "tune",
        "codebook",
        corpus,
        "-o",
        tmp_path / "tuned",
        *MFCC,
        *grid,
        "--post",
        "smooth",
        "--grid",
        "smooth.cutoff=1,15",
    )
    model = sagittal.load(tmp_path / "tuned")
    assert model.method.options.for_channel("tt_y").continuity == 0.5
    (smooth,) = (stage for stage in model.stages if stage.name == "smooth")
    assert smooth.options.for_channel("tt_y").cutoff == 15
    assert [path.name for path in tmp_path.iterdir()] == ["tuned"]


BANDS = """
import numpy as np
import sagittal


class Bands(sagittal.Features):
    name = "bands"

    class Options(sagittal.Options):
        count: int = sagittal.option(1, "How many.", grid=[1, 20])

    def compute(self, windows):
        power = abs(np.fft.rfft(windows * np.hanning(400))[:, :80]) ** 2
        return np.log(power.reshape(len(windows), self.options.count, 80 // self.options.count).sum(axis=2) + 1e-6)


@sagittal.hookimpl
def sagittal_features():
    return [Bands]
"""


@pytest.mark.slow
def test_tuning_searches_the_options_of_the_features(corpus, tmp_path):
    (plugin := tmp_path / "bands.py").write_text(BANDS)
    command = ("--plugin", plugin, "tune", "codebook", corpus, "-o", tmp_path / "tuned", "--post", "no-smooth", "-j", 1)
    fixed = [part for pair in ("features=bands", "window=50", "continuity=1") for part in ("--set", pair)]
    assert re.search(r"features.count +20", run(*command, *fixed).stdout)
    assert re.search(r"features.count +10", run(*command, *fixed, "--grid", "bands.count=1,10").stdout)
    assert sagittal.read_model(tmp_path / "tuned")[0].pipeline[0].options["count"] == 10


def test_a_shared_option_is_judged_with_each_channel_at_its_own_best():
    points = [{"beam": beam, "window": window} for beam in (10, 20) for window in (30, 90)]
    errors = np.array([[2, 2], [2, 2], [1, 4], [2.7, 1.5]])
    training = sagittal.Training(sagittal.Anatomy.bare(["a", "b"]), [], [])
    best_settings = tuning._select_best(points, errors, GMemOptions.describe(), set(), training)
    assert best_settings == {"beam": 20, "window.a": 30, "window.b": 90}


@pytest.mark.slow
def test_tuning_resumes_after_an_interruption(corpus, tmp_path):
    command, saved = ["tune", "gmem", corpus, *SMALL_GMEM_GRID, "-o"], tmp_path / "cut.checkpoint"
    with start_interruptible(*command, tmp_path / "cut", "-j", "1") as process:
        wait_until(lambda: len(list(saved.glob("[!.]*.npy"))) > 1, 120)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.stderr.read()
        assert process.wait() == 130
    first = min(saved.iterdir(), key=lambda path: path.stat().st_mtime_ns)
    np.save(first, 0 * np.load(first))  # if this is read rather than recomputed, the first point wins
    run(*command, tmp_path / "cut")
    options = sagittal.load(tmp_path / "cut").method.options
    assert {options.for_channel(channel).window for channel in sagittal.testing.CHANNELS} == {10}
    assert not saved.exists()


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler and two workers, all on loopback."""
    dask, file = [sys.executable, "-m", "dask"], tmp_path / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    processes = [
        psutil.Popen([*dask, "scheduler", *local, "--port", "0", "--scheduler-file", file], stderr=subprocess.DEVNULL)
    ]
    try:
        url = wait_until(lambda: file.exists() and re.search(r"tcp://[\d.:]+", file.read_text()))[0]
        worker = [*dask, "worker", url, *local, "--no-nanny", "--nthreads", "1", "--local-directory", tmp_path]
        processes += [psutil.Popen(worker, stderr=subprocess.PIPE, text=True) for _ in range(2)]
        for process in processes[1:]:
            next(line for line in process.stderr if "Registered to" in line)
        yield url, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.communicate()


@needs("distributed")
@pytest.mark.slow
def test_a_cluster_gives_the_same_results_even_if_a_worker_is_killed(cluster, corpus, memory_file, tmp_path):
    url, workers = cluster
    tune = ["tune", "gmem", corpus, *SMALL_GMEM_GRID, "-o"]
    with subprocess.Popen(
        [SAGITTAL, *tune, tmp_path / "there", "--scheduler", url], stdout=subprocess.DEVNULL
    ) as process:
        wait_until(lambda: len(list((tmp_path / "there.checkpoint").glob("[!.]*.npy"))) > 1, 120)
        workers[0].kill()
        assert process.wait(200) == 0
    run(*tune, tmp_path / "here")
    assert (tmp_path / "there").read_bytes() == (tmp_path / "here").read_bytes()
    results = []
    for name, options in (("local", ["-j", "1"]), ("remote", ["--scheduler", url])):
        run("invert", corpus, "-m", memory_file, "-o", name, *options, cwd=tmp_path)
        scores = run("evaluate", memory_file, "--corpus", corpus, "--json", *options).stdout
        method = ("codebook:features=mfcc:beam=30", "--folds", 2, "--split", "test")
        scores += run("evaluate", *method, "--corpus", corpus, "--json", *options, cwd=tmp_path).stdout
        results.append((re.sub(r'"cost".*', "", scores), {p.name: p.read_text() for p in (tmp_path / name).iterdir()}))
    assert results[0] == results[1]


@pytest.mark.slow
def test_bench_times_each_interface():
    result = json.loads(run("bench", "library", "command", "socket", "dashboard", "-m", "default", "--json").stdout)
    assert result["library"][0]["live, 10 ms blocks"] > 0
    assert result["command"][0]["seconds"] > 0
    assert result["socket"][0]["frames lost"] == 0
    assert result["dashboard"][0]["frames a second"] > 0
