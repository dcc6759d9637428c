"""The commands without the libraries of the extra `research`."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

SCRIPT = """
import json, sys
sys.modules.update(scipy=None, numba=None, matplotlib=None)
import sagittal
from sagittal_tools import cli

errors = {}
for command in sys.argv[1:]:
    try:
        errors[command] = cli.run(command.split())
    except sagittal.SagittalError as error:
        errors[command] = str(error)
print(json.dumps(errors))
"""
PLAIN_COMMANDS = [
    "invert demo -o a.csv --post tract --post pitch --post visemes --post blendshapes",
    "invert demo -m bilstm -o b.npz",
    "convert a.csv a.wav",
    "export default -o a.onnx",
    "measure demo -o phones.csv --points 3",
    "models",
]
RESEARCH_COMMANDS = [
    "invert demo -m gmem",
    "invert demo -m codebook",
    "serve -m codebook",
    "convert a.csv a.mat",
    "measure demo --gestures",
    "plot demo -o a.png",
    "corpus check demo -o a.png",
    "build linear demo -o a.model",
    "tune codebook demo -o a.model",
    "evaluate default --corpus demo --report a.html",
    "evaluate default --corpus demo --prepared",
]


def test_each_command_runs_or_names_the_missing_extra(tmp_path):
    command = [sys.executable, "-c", SCRIPT, *PLAIN_COMMANDS, *RESEARCH_COMMANDS]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280)
    assert process.returncode == 0, process.stderr
    results = json.loads(process.stdout.splitlines()[-1])  # the exit status or the error message of each command
    assert {command: results[command] for command in PLAIN_COMMANDS} == dict.fromkeys(PLAIN_COMMANDS, 0)
    for command in RESEARCH_COMMANDS:
        assert "from the extra `research`; run: pip install" in str(results[command]), command
