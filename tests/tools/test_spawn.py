"""The parallel commands with workers that start afresh, as on macOS and Windows, and with forked ones."""

import json
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, run

import sagittal

pytestmark = pytest.mark.slow
RIDGE = ROOT / "examples/ridge.py"
UNDER_SPAWN = """
import multiprocessing, os
multiprocessing.set_start_method("spawn")
del os.fork
from sagittal_tools.__main__ import main
main()
"""


def run_with_spawn(*arguments):
    command = [sys.executable, "-c", UNDER_SPAWN, *map(str, arguments), "--plugin", str(RIDGE), "-j", "2"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_tune_evaluate_and_invert_give_what_one_process_gives(corpus, tmp_path):
    model, serial_options = tmp_path / "ridge.model", ("--plugin", RIDGE, "-j", 1)
    run_with_spawn("tune", "ridge", corpus, "-o", model)
    run("tune", "ridge", corpus, "-o", tmp_path / "alone.model", *serial_options)
    assert sagittal.read_model(model)[0].pipeline == sagittal.read_model(tmp_path / "alone.model")[0].pipeline

    evaluate = "evaluate", model, "--corpus", corpus, "--json"
    actual, expected = (
        json.loads(text)["models"][0] for text in (run_with_spawn(*evaluate), run(*evaluate, *serial_options).stdout)
    )
    assert (actual["rmse"], actual["r"]) == (expected["rmse"], expected["r"])

    run_with_spawn("invert", corpus, "-m", model, "-o", tmp_path / "tracks")
    run("invert", corpus / "u007.flac", "-m", model, "-o", tmp_path / "alone.csv", "--plugin", RIDGE)
    assert len(list((tmp_path / "tracks").glob("*.csv"))) == 20
    tracks = [sagittal.read_track(tmp_path / name).values for name in ("tracks/u007.csv", "alone.csv")]
    np.testing.assert_array_equal(*tracks)


FORKED_WITH_GARBAGE = """
import gc, os
from sagittal_tools.parallel import Workers

class Garbage:
    def __del__(self):
        if os.getpid() != parent:
            os._exit(1)

parent = os.getpid()
gc.disable()
garbage = Garbage()
garbage.cycle = garbage
del garbage
with Workers(2).start(2) as parallel_map:
    list(parallel_map(gc.collect, [2, 2]))
"""


def test_forked_workers_leave_the_parents_garbage_alone():
    """Freeing a decoder whose threads stayed behind in the parent never ends."""
    subprocess.run([sys.executable, "-c", FORKED_WITH_GARBAGE], check=True, timeout=120)
