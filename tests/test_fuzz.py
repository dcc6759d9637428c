import subprocess
import sys

import pytest
from support import ROOT, needs


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "iteration_count"),
    [
        ("formats", 200),
        pytest.param("audio", 100, marks=needs("ffmpeg")),
        ("settings", 30),
        ("raw", 10),
        ("emu", 20),
        ("landmarks", 40),
        pytest.param("transcripts", 20, marks=needs("pocketsphinx", "num2words")),
        ("models", 60),
        ("graphs", 80),
        ("protocol", 1000),
        ("web", 200),
    ],
)
def test_damaged_input_gives_a_result_or_one_line_within_the_limits(kind, iteration_count, tmp_path):
    process = subprocess.run(
        [sys.executable, ROOT / "tests/fuzzer.py", kind, str(iteration_count), tmp_path], capture_output=True
    )
    assert (process.returncode, process.stdout) == (0, b""), process.stderr.decode()
