"""Runs the commands of docs/study.md on generated raw files."""

import csv
import re
import shlex
import tomllib

import numpy as np
import pytest
from raw_session import write_calibration, write_take
from support import ROOT, needs
from typer.testing import CliRunner

import sagittal
from sagittal_models import DEMO_CORPUS
from sagittal_tools.cli import app

CHANNELS = tuple(f"{sensor}_{axis}" for sensor in ("ul", "ll", "li", "tt", "tb", "td") for axis in "xy")


@pytest.mark.slow
@needs("pocketsphinx", "num2words")
def test_the_page_leads_from_raw_files_to_figures(tmp_path, monkeypatch, default):
    audio, sample_rate = sagittal.read_audio(DEMO_CORPUS / "demo01.flac")
    estimate = default.invert(audio, sample_rate)
    track = sagittal.Track(CHANNELS, estimate.times, np.column_stack([estimate[name] for name in CHANNELS]))
    for seed, speaker in enumerate(["anna", "ben"]):
        (directory := tmp_path / "lab" / speaker).mkdir(parents=True)
        write_calibration(directory, ".pos")
        write_take(directory / "001.pos", audio, sample_rate, track, seed)
        (directory / "001.txt").write_text("Bob put my map by the pump.")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/study.md").read_text("utf-8")
    for language, code in re.findall(r"(?ms)^```(shell|toml)\n(.*?)^```", page):
        if language == "toml":
            draft = tomllib.loads((tmp_path / "lab/corpus.toml").read_text())
            assert draft["speakers"] == tomllib.loads(code)["speakers"]
            assert draft["head"]["biteplate"] == "biteplate.pos"
            (tmp_path / "lab/corpus.toml").write_text(code)
            continue
        for line in code.splitlines():
            result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.output
    rows = list(csv.DictReader((tmp_path / "phones.csv").read_text("utf-8").splitlines()))
    assert {(row["speaker"], row["origin"], row["labels"]) for row in rows} == {
        ("anna", "measured", "aligned"),
        ("ben", "measured", "aligned"),
    }
    exported = sagittal.read_track("anna-001.mat")
    np.testing.assert_allclose(exported["tt_y"], np.interp(exported.times, track.times, track["tt_y"]), atol=0.5)
    assert {"sensors.png", "vowels.pdf", "take.pdf"} <= {path.name for path in tmp_path.iterdir()}
