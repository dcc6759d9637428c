"""The built-in models' accuracy on measured movement, against the figures in the model card."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, SAGITTAL, needs

import sagittal
from sagittal_tools.recipe.agreement import measure_agreement

pytestmark = pytest.mark.slow


def read_documented_row(label, header="| `default`, in this condition"):
    """Return the numbers in the model card's row `label` of the table with `header`, with percentages as shares."""
    table = (ROOT / "docs/model-card.md").read_text("utf-8").partition(header)[2]
    row = re.search(rf"^\| `{label}`[^|]*\|(.+)$", table, re.MULTILINE)
    return [float(number) / (100 if unit else 1) for number, unit in re.findall(r"([\d.]+)(%?)", row[1])]


def measure_robustness(shared, conditions, *options):
    command = [sys.executable, shared / "robustness.py", "--split", "test", "--only", conditions, "--", *options]
    environment = os.environ | {"PATH": f"{Path(SAGITTAL).parent}{os.pathsep}{os.environ['PATH']}"}
    return map(json.loads, subprocess.check_output(command, env=environment, text=True).splitlines())


def test_the_default_model_on_mocha_close_and_in_a_room(shared):
    clean, seminar = measure_robustness(shared, "clean,seminar", "--lookahead", "25")
    for actual in (clean, seminar):
        correlation, closed, *_ = read_documented_row(actual["condition"])
        assert actual["r_utt"] == pytest.approx(correlation, abs=0.01)
        assert actual["lips_closed"] == pytest.approx(closed, abs=0.03)
        assert actual["lips_false"] <= 0.04


@needs("torch", "transformers")
def test_large_on_mocha_at_a_far_microphone(shared, large):
    (actual,) = measure_robustness(shared, "seminar", "-m", large.name)
    *_, correlation, closed = read_documented_row("large", "| Model | `r_utt`, clean")
    assert actual["r_utt"] == pytest.approx(correlation, abs=0.01)
    assert actual["lips_closed"] == pytest.approx(closed, abs=0.03)
    assert actual["lips_false"] <= 0.04


@pytest.mark.parametrize(("name", "minimum"), [("default", 0.61), ("bilstm", 0.65), ("gmem", 0.62), ("codebook", 0.62)])
def test_two_mandarin_speakers(score, name, minimum):
    model, lookahead = sagittal.load(name), 25 if name == "default" else "all"
    assert np.mean([score(model, f"stem/{speaker}", lookahead)["r_utt"] for speaker in ("dp", "cxy")]) >= minimum


def test_movement_has_a_real_size_and_the_interval_holds_real_speakers(shared, default):
    speakers = ("stem/dp", "stem/cxy", "mocha/fsew0", "mocha/msak0")
    figures = [measure_agreement(default, sagittal.Corpus(shared / "data" / s).split("test"), 25) for s in speakers]
    assert 0.85 <= np.mean([speaker["size"] for speaker in figures]) <= 1.1
    assert 0.85 <= np.mean([speaker["covered"] for speaker in figures]) <= 0.95
