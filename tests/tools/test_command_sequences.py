"""Random sequences of commands on one directory change no measurement, label or provenance."""

import random
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from scipy.io import savemat

import sagittal
import sagittal.testing
from sagittal import SagittalError
from sagittal_tools.cli import run

TRACK_SUFFIXES = [".csv", ".tsv", ".npz", ".mat", ".wav"]
TEXT_COLUMNS = ["phone", "origin", "labels"]
COMMAND_COUNT = 8


def write_study(directory):
    """Write `mview` with a measured .mat, `table` with a measured .csv and a .lab, and `sound` with only audio."""
    takes = {name: sagittal.testing.utterance(seed, 1.0) for seed, name in enumerate(["mview", "table", "sound"])}
    for name, (audio, _, _) in takes.items():
        soundfile.write(directory / f"{name}.flac", audio, 16000)

    audio, track, labels = takes["mview"]
    phones = np.array([(phone, [start, end]) for start, end, phone in labels], [("LABEL", "O"), ("OFFS", "O")])
    signals = [("AUDIO", 16000, audio[:, None], phones)]
    for index, channel in enumerate(track.channels[::2]):
        positions = track.values[:, 2 * index : 2 * index + 2]
        signals.append((channel.removesuffix("_x").upper(), get_frame_rate(track), positions, []))
    fields = [(name, "O") for name in ("NAME", "SRATE", "SIGNAL", "PHONES")]
    savemat(directory / "mview.mat", {"mview": np.array(signals, fields)})

    _, track, labels = takes["table"]
    track = track.rows(slice(None, None, get_frame_rate(track) // 100))
    rows = np.column_stack([track.times, track.values, np.ones(len(track))])
    header = ",".join(["time", *track.channels, "speech"])
    np.savetxt(directory / "table.csv", rows, "%.3f", ",", header=header, comments="")
    (directory / "table.lab").write_text("".join(f"{start} {end} {phone}\n" for start, end, phone in labels))


def get_frame_rate(track):
    return round(1 / (track.times[1] - track.times[0]))


def list_tracks(directory):
    return sorted(path for path in directory.iterdir() if path.suffix in TRACK_SUFFIXES and path.stem != "results")


def choose_command(rng, directory):
    track_format = rng.choice(["csv", "npz", "mview", "praat"])
    invert = ["invert", "-j", 1, *rng.choice([[], ["--post", "smooth"]])]
    source = rng.choice(list_tracks(directory))
    audio_path, other_audio_path = rng.sample(sorted(directory.glob("*.flac")), 2)
    return rng.choice(
        [
            [*invert, directory, "-o", directory, "--format", track_format],
            [*invert, audio_path, "-o", audio_path.with_suffix(rng.choice(TRACK_SUFFIXES))],
            [*invert, audio_path, "-o", other_audio_path.with_suffix(rng.choice(TRACK_SUFFIXES))],
            [*invert, audio_path, "-o", audio_path.with_suffix(".csv"), "--frame-rate", 30],
            ["convert", source, source.with_suffix(rng.choice(TRACK_SUFFIXES))],
            ["corpus", "label", directory],
            ["measure", directory, "-j", 1, "-o", directory / "results.csv", "--textgrids", directory],
            ["measure", audio_path, "-o", directory / "results.csv", "--textgrids", directory],
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_commands_change_no_measurement_label_or_provenance(tmp_path, default, seed):
    write_study(tmp_path)
    original_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    expected = sagittal.measure(tmp_path, default)
    assert set(zip(expected["origin"], expected["labels"])) == {("measured", "given"), ("estimated", "model-labelled")}

    rng = random.Random(seed)
    for _ in range(COMMAND_COUNT):
        command = list(map(str, choose_command(rng, tmp_path)))
        print("sagittal", *command)
        with suppress(SagittalError):  # refusing to replace a file is a valid outcome
            run(command)

    assert {path: path.read_bytes() for path in original_files} == original_files
    actual = sagittal.measure(tmp_path, default)
    for name in TEXT_COLUMNS:
        assert actual[name].tolist() == expected[name].tolist()
    for name in ("start", "end", "ll_y", "tt_x"):
        np.testing.assert_allclose(actual[name], expected[name], atol=0.01, err_msg=name)
    audio_identifiers = set(map(sagittal.identify_audio, tmp_path.glob("*.flac")))
    for track in map(sagittal.read_track, list_tracks(tmp_path)):
        is_from_model = "level" in track
        assert track.estimated == is_from_model
        assert track.provenance.model_name == ("default" if is_from_model else "")
        assert (track.provenance.audio in audio_identifiers) == is_from_model
