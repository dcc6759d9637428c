import json
import os
import subprocess
import sys

import pytest
from support import ROOT, run, run_expecting_error

pytestmark = pytest.mark.slow

RIDGE = ROOT / "examples/ridge.py"


def test_one_file_gets_building_tuning_evaluation_and_worker_processes(corpus, tmp_path):
    model = tmp_path / "ridge.model"
    assert "penalty" in run("tune", "ridge", corpus, "-o", model, "--plugin", RIDGE, "-j", 2).stdout
    report = json.loads(run("--plugin", RIDGE, "evaluate", model, "--corpus", corpus, "--json", "-j", 2).stdout)
    assert report["models"][0]["r"] > 0.8
    assert "needs the method 'ridge' from the plugin 'ridge.py'" in run_expecting_error(
        "invert", corpus / "u000.flac", "-m", model
    )


def test_help_lists_the_options_of_the_features_and_post_stages_that_are_named():
    text = run("build", "codebook", "--set", "features=encoder", "--post=pitch", "--help").stdout
    assert "encoder.layer" in text
    assert "pitch.floor=75" in text
    assert "smooth.cutoff" not in text


def test_check_fails_a_faulty_plugin(tmp_path):
    (faulty := tmp_path / "faulty.py").write_text(
        RIDGE.read_text().replace("return inputs @", "return (inputs - inputs.mean()) @")
    )
    assert (
        "FAILED  Block size does not matter. But"
        in run("plugins", "check", "ridge", "--plugin", faulty, status=1).stdout
    )


def test_a_new_package_installs_and_passes_its_own_tests(tmp_path):
    run("plugins", "new", "my-idea", cwd=tmp_path)
    assert "already exists" in run_expecting_error("plugins", "new", "my-idea", cwd=tmp_path)
    install = ["install", "-q", "--no-deps", "--no-build-isolation", "--no-index", "--target", "site", "./my-idea"]
    subprocess.run([sys.executable, "-m", "pip", *install], cwd=tmp_path, check=True)
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path / "my-idea", env=installed, check=True)
    assert ["method", "my-idea", "sagittal-my-idea"] in [
        line.split()[:3] for line in run("plugins", env=installed).stdout.splitlines()
    ]


BROKEN = {
    "raises": ("\nimport not_there", "raises.py, line 2)"),
    "exits": ("raise SystemExit(3)", "SystemExit"),
    "future": ("SAGITTAL_API = 99", "SAGITTAL_API is 99"),
    "clashes": (RIDGE.read_text().replace('"ridge"', '"gmem"'), "'gmem' is taken by sagittal"),
    "misspelt": (RIDGE.read_text().replace("sagittal_methods", "sagittal_method"), "did you mean 'sagittal_methods'"),
    "wrong_kind": (RIDGE.read_text().replace("sagittal_methods", "sagittal_sinks"), "is not a Sink"),
}
FAILING_FORMAT = """\
import json
import sagittal

class Odd(sagittal.Format):
    name, suffixes = "odd", (".odd",)
    def read_track(self, path):
        return json.loads(path.read_text())

sagittal_formats = sagittal.hookimpl(lambda: [Odd])
"""


def test_broken_plugins_are_listed_and_skipped(tmp_path, speech_file):
    for name, (source, _) in BROKEN.items():
        (tmp_path / f"{name}.py").write_text(source)
        (info := tmp_path / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[sagittal]\n{name} = {name}\n")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    failures = {
        line.split()[1]: line for line in run("plugins", env=environment).stdout.splitlines() if "FAILED" in line
    }
    for name, (_, reason) in BROKEN.items():
        assert reason in failures[name]
    assert run("invert", speech_file, "-m", "gmem", env=environment).stdout.count("\n") == 101


@pytest.mark.parametrize("name", ["raises", "future"])
def test_a_broken_plugin_file_gets_one_line(tmp_path, name):
    (path := tmp_path / f"{name}.py").write_text(BROKEN[name][0])
    assert BROKEN[name][1] in run_expecting_error("plugins", "--plugin", path)


def test_a_failing_reader_gives_its_file_and_line(tmp_path):
    (plugin := tmp_path / "reader.py").write_text(FAILING_FORMAT)
    (track := tmp_path / "take.odd").touch()
    message = run_expecting_error("convert", track, tmp_path / "take.csv", "--plugin", plugin)
    assert f"({plugin.name}, line 7)" in message
