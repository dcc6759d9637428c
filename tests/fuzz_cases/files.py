"""Tracks, labels, audio and settings, each in a single file."""

import struct
import subprocess
from dataclasses import replace

import numpy as np
import typer
from scipy.io import savemat
from support import ROOT, make_carstens_samples, make_est_bytes

import sagittal
import sagittal.testing
from sagittal_tools.cli import app
from sagittal_tools.corpora.check import summarize_speakers
from sagittal_tools.plots.groups import read_measurements
from sagittal_tui import Preferences

AXES = {"forward": "x", "up": "z", "unit": "mm"}
CORPUS_TOML = """\
[files]
audio = "*.flac"
tracks = "*.csv"
labels = "*.lab"
exclude = ["u009"]
order = "names"
sentence = '[0-9]+$'
[speakers]
anna = "anna"
[track]
format = "csv"
unit = "mm"
rotation = 2.5
offset = 0.01
sensors = {ul = 1, ll = "ll", tt = "tt"}
[labels]
format = "lab"
tier = "phones"
rate = 1
[phones]
aa = "AA"
[palate]
file = "palate.txt"
unit = "mm"
forward = "x"
[checks]
accept = ["repeats"]
align_sessions = true
"""


def make_track_reader(settings, format=None):
    def read(path):
        track = sagittal.read_track(path, format, settings)
        assert track.values.shape == (len(track.times), len(track.channels)) and np.all(np.diff(track.times) > 0)

    return read


def check_labels(path):
    assert all(label.start <= label.end for label in sagittal.read_labels(path))
    assert all(label.start <= label.end for tier in sagittal.read_tiers(path).values() for label in tier)


def generate_formats_cases(directory):
    track = sagittal.testing.utterance(0, 0.5)[1].rows(slice(6))
    track.extras["phone"] = np.repeat(["sil", "aa"], 3)
    for name in ("a.csv", "a.npz", "a.wav", "a.mat"):
        sagittal.write_track(directory / name, track, sound=lambda: (np.full(8, 0.1), 16000))
    estimate = replace(track, estimated=True, provenance=sagittal.Provenance("default@0123", "a.flac@4567"))
    for name in ("estimate.csv", "estimate.npz", "estimate.mat"):
        sagittal.write_track(directory / name, estimate)
    savemat(directory / "matrix.mat", {"a": np.ones((3, 3)), "note": "text", "cells": np.array([1, "b"], object)})
    savemat(directory / "packed.mat", {"a": np.ones((3, 3))}, do_compression=True)
    savemat(directory / "old.mat", {"a": np.ones((3, 3))}, format="4")
    np.save(directory / "a.npy", np.ones((3, 3)))
    header = b"AG50xDATA_V003\n00000070\nNumberOfChannels=02\nSamplingFrequencyHz=250\n\0\0"
    span = struct.pack(">2d", 0, 1)
    interval = span + b"\0\0\0\1" + span + b"\xff\xff\0\1\x02\x59"
    (directory / "damaged-a.TextGrid").write_bytes((directory / "a.TextGrid").read_bytes())
    for name, content in {
        "a.ema": make_est_bytes(["a_x", "a_z"], [[0, 1, 1, 2], [1, 1, 3, 4]]),
        "a.pos": header + make_carstens_samples(2, 3).tobytes(),
        "a.tsv": b"Wav Time\tA\tFrame\tState\tQ0\tQx\tQy\tQz\tTx\tTy\tTz\n0.1\tA\t1\tOK\t0\t0\t0\t0\t1\t2\t3\n",
        "a.txy": ("0" + "\t1000" * 16 + "\n6866" + "\t1000000" * 16).encode(),
        "old.tsv": b"Time\tFrame\tID\tStatus\tX\tY\tZ\tQ0\tQx\tQy\tQz\n0.1\t1\t1\t55\t1\t2\t3\t0\t0\t0\t0\n",
        "a.seq": b"title\n" + 2 * (b"#" + b" 1.5" * 12 + b"\n"),
        "by2014.txt": 2 * (b"1.5 " * 27 + b"\n"),
        "units.csv": b"Take 1\nTime (ms);TT X (cm);tt_y_cm;estimated\n0;1,5;2;TRUE\n10;NA;3;TRUE\n",
        "phones.csv": b"speaker,phone,origin,tt_x,tt_y_at_0\na,aa,measured,1,2\na,'=,measured,NA,3\n",
        "a.lab": b"0 0.25 sil\n0.25 0.5 aa\n",
        "xwaves.lab": b"signal a\n#\n0.25 121 sil\n0.5 122 aa\n",
        "timit.phn": b"0 3200 sil\n3200 4800 aa\n",
        "a.trans": b"0,0.25,sil,,\n0.25,0.5,aa,ah,ah well\n",
        "binary.TextGrid": b"ooBinaryFile\x08TextGrid" + span + b"\1\0\0\0\1\x0cIntervalTier\0\1a" + interval,
        "timed.TextGrid": b'"Praat chronological TextGrid text file" 0 1 1 "IntervalTier" "a" 0 1 1 0 1 "aa"',
    }.items():
        (directory / name).write_bytes(content)
    for names, read in (
        ("a.csv units.csv a.npz a.mat a.txy a.wav a.seq", make_track_reader({})),
        ("estimate.csv estimate.npz estimate.mat", make_track_reader({})),
        ("a.ema a.pos a.tsv old.tsv", make_track_reader(AXES)),
        ("by2014.txt", make_track_reader({}, "by2014")),
        ("phones.csv", read_measurements),
        (
            "a.npy matrix.mat packed.mat old.mat",
            make_track_reader(AXES | {"per_sensor": "x,y,z", "rate": 1, "variable": "a"}),
        ),
        ("a.lab xwaves.lab timit.phn a.trans a.TextGrid binary.TextGrid timed.TextGrid", check_labels),
    ):
        yield from ((directory / name, read) for name in names.split())


def generate_audio_cases(directory):
    def read(path):
        with sagittal.AudioFile(path) as file:
            length = sum(len(block) for block in file.blocks())
            assert length == round(file.duration * file.sample_rate)

    def read_piped(path):
        with path.open("rb", buffering=0) as pipe, sagittal.AudioFile("pipe", None, pipe) as file:
            assert sum(map(len, file.pieces()))

    samples = sagittal.testing.utterance(0, 0.5)[0][4000:6000].tobytes()
    for suffix in ("wav", "flac", "mp3", "ogg", "webm", "m4a", "aiff"):
        command = f"ffmpeg -v error -y -f f32le -ar 16000 -i - -bitexact a.{suffix}"
        subprocess.run(command.split(), input=samples, cwd=directory, check=True)
        yield directory / f"a.{suffix}", read
    (directory / "joined.wav").write_bytes(2 * (directory / "a.wav").read_bytes())
    yield directory / "joined.wav", read
    yield from ((directory / name, read_piped) for name in ("joined.wav", "a.webm", "a.m4a"))


def generate_settings_cases(directory):
    """The files that people write by hand: a corpus's, a server's, and what the dashboard remembers."""
    corpus = sagittal.testing.write_corpus(directory / "corpus" / "anna", utterances=3, seconds=0.6).parent
    texts = {
        "corpus.toml": CORPUS_TOML,
        "palate.txt": "x;y\n-50,5;8\n-30;12\n0;0\n",
        "test.txt": "anna/u000.flac\nu001\n",
    }

    def read_corpus(path):
        for name, text in texts.items():
            destination = corpus / ("anna" if name == "palate.txt" else "") / name
            destination.write_bytes(path.read_bytes() if path.name.endswith(name) else text.encode())
        summarize_speakers(sagittal.Corpus(corpus).checked())
        sagittal.measure(corpus / "anna", model)

    def read_service(path):
        try:
            serve.make_context("serve", ["--config", str(path)])
        except typer.BadParameter as error:
            raise sagittal.SagittalError(error.format_message()) from error

    model, serve = sagittal.load(), typer.main.get_command(app).commands["serve"]
    for name, text in texts.items():
        (directory / name).write_text(text)
        yield directory / name, read_corpus
    yield ROOT / "examples/service/serve.toml", read_service
    target = {"name": "mine", "moves": {"tt_y": 1.5}, "spreads": {"tt_y": 1}}
    (directory / "dashboard.json").write_text(Preferences(targets=[target]).model_dump_json(indent=1))
    yield directory / "dashboard.json", Preferences.load
