"""Each command replaces only its own output from the same inputs, and keeps embedded audio private."""

import shutil
import stat
from pathlib import Path

import pytest

import sagittal
import sagittal.testing
from sagittal_models import DEMO_CORPUS
from sagittal_tools import cli

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def takes(tmp_path, monkeypatch):
    """Put two different recordings at a/take.flac and b/take.flac in the working directory."""
    monkeypatch.chdir(tmp_path)
    for name, recording in zip("ab", sorted(DEMO_CORPUS.glob("*.flac"))):
        Path(name).mkdir()
        shutil.copyfile(recording, f"{name}/take.flac")


def run_command(line):
    try:
        return cli.run(line.split())
    except sagittal.SagittalError as error:
        return cli.report_error(error)


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("invert a/take.flac -o out/", "invert b/take.flac -o out/"),
        ("invert a/take.flac -o out.wav", "invert b/take.flac -o out.wav"),
        ("measure a -o out.csv", "invert a/take.flac -o out.csv"),
        ("measure a/take.flac -o out.csv", "measure b/take.flac -o out.csv"),
        ("plot a/take.flac -o out.svg --end 0.2", "plot b/take.flac -o out.svg --end 0.2"),
        ("build linear corpus -o my.model", "build linear other-corpus -o my.model"),
        ("convert measured.csv out.npz", "convert other.csv out.npz"),
    ],
)
def test_another_job_replaces_an_output_only_with_overwrite(first, second, capsys):
    for seed, name in enumerate(["measured.csv", "other.csv"]):
        sagittal.write_track(name, sagittal.testing.utterance(seed, 0.5)[1])
    if first.startswith("build"):
        sagittal.testing.write_corpus(Path("corpus"), 4)
        sagittal.testing.write_corpus(Path("other-corpus"), 5)
    assert run_command(first) == 0
    assert run_command(first) == 0
    expected = read_files()
    assert run_command(second) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert read_files() == expected
    assert run_command(f"{second} --overwrite") == 0
    assert read_files() != expected


def test_a_side_file_does_not_replace_a_textgrid_that_a_program_wrote():
    sagittal.write_tiers("take.TextGrid", {"phones": [sagittal.Label(0, 1, "a")]})
    expected = read_files()
    assert run_command("invert a/take.flac -o take.wav") == 1
    assert read_files() == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["invert a/take.flac -o out.mat"],
        ["invert a/take.flac -o a/take.csv", "convert a/take.csv out.mat"],
        ["invert a/take.flac -o a/take.csv", "plot a/take.csv --end 0.1 --no-head --channels tt_y -o out.mp4"],
        ["invert a/take.flac -o first.mat", "convert first.mat out.mat"],
    ],
)
def test_an_export_of_a_private_recording_is_private(lines):
    Path("a/take.flac").chmod(0o600)
    for line in lines:
        assert run_command(line) == 0
    assert stat.S_IMODE(Path(lines[-1].split()[-1]).stat().st_mode) == 0o600
