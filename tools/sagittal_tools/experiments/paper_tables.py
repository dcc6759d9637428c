"""The two papers' tables for the result of a reproduction. Published figures appear only beside results on MOCHA."""

from collections.abc import Sequence
from dataclasses import astuple

import numpy as np

from .papers import LOSSES, MEMORIES, WARPED_CMEM
from .results import EvaluationResult, SystemResult
from .statistics import nanmean
from .tables import ResultTable, add_disclaimer, format_with_interval

PUBLISHED_MEMORIES = {  # Demange and Ouni, over both speakers
    "codebook": "1.88 (0.641)",
    "cmem": "1.81 (0.668)",
    "gmem": "1.65 (0.714)",
    "gmem + phones": "1.50 (0.757)",
}
PUBLISHED_SMOOTHING_GAINS = {"codebook": "about 10%", "cmem": "at most 3%", "gmem": "at most 3%"}
PUBLISHED_IMPROVEMENTS = {  # their Table II
    ("cmem", "codebook"): {"fsew0": "100% [3, 7]", "msak0": "100% [1, 7]"},
    ("gmem", "codebook"): {"fsew0": "100% [10, 14]", "msak0": "100% [11, 15]"},
    ("gmem", "cmem"): {"fsew0": "100% [6, 10]", "msak0": "100% [7, 12]"},
}
LOSS_TABLES = {  # Fang's Tables 2 to 4, with his means for `LOSSES`
    "rmse": ("all samples", (1.37, 1.22, 1.28, 1.56, 1.73)),
    "rmse_critical": ("critical portions", (1.69, 1.38, 1.09, 1.01, 1.05)),
    "rmse_non_critical": ("non-critical portions", (1.39, 1.24, 1.39, 1.48, 1.82)),
}
LOSS_SCORE_TITLES = ("mean over test utterances", "own loss on test", "training speech", "its critical portions")
CONCLUSIONS = (
    ("C-Mem beats the codebook", "cmem", "codebook"),
    ("G-Mem beats C-Mem", "gmem", "cmem"),
    ("G-Mem beats the codebook", "gmem", "codebook"),
    ("Phone constraints help the codebook", "codebook + phones", "codebook"),
    ("Phone constraints help C-Mem", "cmem + phones", "cmem"),
    ("Phone constraints help G-Mem", "gmem + phones", "gmem"),
    ("Smoothing helps the codebook", "codebook + smoothing", "codebook"),
    ("The min loss beats the plain one", "loss min", "loss all"),
    ("The mean loss beats the plain one", "loss mean", "loss all"),
    ("The plain loss beats the max one", "loss all", "loss max"),
    ("The plain loss beats critical samples alone", "loss all", "loss critical"),
)

Runs = dict[str, list[SystemResult]]
"""Each system's result for every seed."""


def build_paper_tables(result: EvaluationResult) -> list[ResultTable]:
    runs: Runs = {}
    for model in result.models:
        runs.setdefault(model.name.partition(", seed")[0], []).append(model)
    tables = []
    if MEMORIES[0] in runs:
        tables += [*_build_memory_tables(result, runs), _build_improvement_table(result), _build_beam_table(result)]
    if result.loss_scores:
        groups = [runs[f"loss {loss}"] for loss in LOSSES]
        tables += [_build_loss_table(result, groups, metric) for metric in LOSS_TABLES]
        scores = [np.array([astuple(result.loss_scores[run.name]) for run in group], float) for group in groups]
        means = np.mean(scores, axis=1).T
        rows = [["", *LOSSES], *([title, *_format_values(row)] for title, row in zip(LOSS_SCORE_TITLES, means))]
        tables.append(ResultTable("loss-scores", "The losses by other readings of the scoring, RMSE mm", rows))
    tables.append(_build_conclusion_table(result, runs))
    return [table._replace(title=add_disclaimer(result, table.title)) for table in tables]


def _build_memory_tables(result: EvaluationResult, runs: Runs) -> list[ResultTable]:
    speakers = result.speakers if len(result.speakers) > 1 else []
    scores = [["", "RMSE mm", "r", *speakers, "published RMSE (r)"]]
    smoothing = [["", "RMSE mm", "r", "gain", "published gain"]]
    for name in (method + suffix for suffix in ("", " + phones") for method in (*MEMORIES, WARPED_CMEM)):
        model, smoothed = runs[name][0], runs[f"{name} + smoothing"][0]
        overall = [format_with_interval(model.rmse, model.rmse_interval, 2), f"{model.r:.3f}"]
        by_speaker = _format_values([model.speakers[speaker].rmse for speaker in speakers])
        scores.append([name, *overall, *by_speaker, PUBLISHED_MEMORIES.get(name, "")])
        cells = [f"{smoothed.rmse:.2f}", f"{smoothed.r:.3f}", f"{1 - smoothed.rmse / model.rmse:.1%}"]
        smoothing.append([name, *cells, PUBLISHED_SMOOTHING_GAINS.get(name, "")])
    return [
        _make_table(result, "methods", f"The memories; phones are {result.phones}", scores),
        _make_table(result, "smoothing", "With each channel's best cut-off on the test split", smoothing),
    ]


def _build_improvement_table(result: EvaluationResult) -> ResultTable:
    rows = [["", "here", "published"]]
    for speaker, pairs in (result.speaker_pairs or {result.speakers[0]: result.pairs}).items():
        for pair in (pair for pair in pairs if (pair.model, pair.over) in PUBLISHED_IMPROVEMENTS):
            low, high = pair.improvement_percent
            cell = f"{pair.probability:.0%} [{low:.0f}, {high:.0f}]"
            published = PUBLISHED_IMPROVEMENTS[pair.model, pair.over].get(speaker, "")
            rows.append([f"{speaker}: {pair.model} over {pair.over}", cell, published])
    return _make_table(result, "improvement", "Probability of improvement [99% interval of the gain, %]", rows)


def _make_table(result: EvaluationResult, name: str, title: str, rows: list[list[str]]) -> ResultTable:
    """The last column of `rows` holds the published figures."""
    return ResultTable(name, title, rows if result.mocha else [row[:-1] for row in rows])


def _build_beam_table(result: EvaluationResult) -> ResultTable:
    rows = [
        [point.model, f"{point.value:g}", f"{point.rmse:.2f}", f"{point.cost:.2g}"] for point in result.sweeps or ()
    ]
    return ResultTable("beam", "Error and cost against beam", [["", "beam", "RMSE mm", "CPU s/s"], *rows])


def _build_loss_table(result: EvaluationResult, groups: Sequence[list[SystemResult]], metric: str) -> ResultTable:
    """`groups` holds the runs of each of `LOSSES`, and `metric` is a key of `LOSS_TABLES`."""
    (portion, published), first = LOSS_TABLES[metric], groups[0][0]
    values = np.array([[[getattr(c, metric) for c in run.channels.values()] for run in g] for g in groups], float)
    by_channel, by_seed = values.mean(axis=1).T, nanmean(values)
    rows = [[name, *_format_values(row)] for name, row in zip(first.channels, by_channel) if np.isfinite(row).any()]
    rows.append(["mean", *_format_values(by_seed.mean(axis=1))])
    if by_seed.shape[1] > 1:
        rows.append(["range over seeds", *(f"{row.min():.2f} to {row.max():.2f}" for row in by_seed)])
    if result.mocha:
        rows.append(["published, fsew0", *_format_values(published)])
    title = f"The losses on {next(iter(first.speakers))}, RMSE mm of {portion}"
    return ResultTable(f"losses-{metric}", title, [["", *LOSSES], *rows])


def _build_conclusion_table(result: EvaluationResult, runs: Runs) -> ResultTable:
    pairs = {(pair.model, pair.over): pair.probability for pair in result.pairs}
    rows = [["the paper finds", "here, gain", "probability", ""]]
    for claim, better, worse in (conclusion for conclusion in CONCLUSIONS if conclusion[1] in runs):
        probability = np.mean([pairs.get((a.name, b.name), np.nan) for a in runs[better] for b in runs[worse]])
        gain = 1 - sum(run.rmse for run in runs[better]) / sum(run.rmse for run in runs[worse])
        verdict = "holds" if probability >= 0.95 else "reversed" if probability <= 0.05 else "undecided"
        rows.append([claim, f"{gain:+.1%}", "" if np.isnan(probability) else f"{probability:.0%}", verdict])
    return ResultTable("conclusions", "The papers' conclusions", rows)


def _format_values(values: Sequence[float | None]) -> list[str]:
    return [f"{value:.2f}" if np.isfinite(value) else "" for value in np.array(values, float)]
