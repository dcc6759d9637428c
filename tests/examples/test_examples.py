import re
import shutil
import subprocess

import numpy as np
import pytest
import typer
from support import ROOT, needs

import sagittal
from sagittal.live import Address
from sagittal.live.server.connection_handler import LINGER_S, SHUTDOWN_TIMEOUT_S
from sagittal_tools.cli import app

DOCKER_STOP_TIMEOUT_S = 10


def test_the_containers_settings_are_options_and_its_drain_ends_before_docker_kills(monkeypatch):
    for name, value in re.findall(r'^ENV (\w+)="(.*)"$', (ROOT / "Dockerfile").read_text(), re.MULTILINE):
        monkeypatch.setenv(name, value)
    settings = typer.main.get_command(app).commands["serve"].make_context("serve", []).params
    assert [Address.parse(url).scheme for url in settings["listen"]] == ["tcp", "ws", "http"]
    assert settings["drain"] + SHUTDOWN_TIMEOUT_S + LINGER_S < DOCKER_STOP_TIMEOUT_S


@pytest.mark.slow
@needs("node", "npm")
def test_the_node_client(serve, speech, speech_file, default, tmp_path, monkeypatch):
    directory = shutil.copytree(ROOT / "examples/node", tmp_path / "node")
    subprocess.run(["npm", "install", "--silent", "--no-audit", "--no-fund"], cwd=directory, check=True)
    monkeypatch.setenv("SAGITTAL_TOKEN", "sesame")
    pcm = (speech * 32768).astype("<i2")
    cases = [([serve("--listen", "tcp://127.0.0.1:0").url, "16000"], pcm), ([serve(speech_file).url], speech)]
    for arguments, audio in cases:
        process = subprocess.run(
            ["node", directory / "client.js", *arguments],
            input=pcm.tobytes(),
            capture_output=True,
            check=True,
            timeout=60,
        )
        expected = default.invert(audio, 16000, lookahead=None)["ll_y"]
        np.testing.assert_allclose(np.loadtxt(process.stdout.splitlines())[:, 1], expected, atol=0.01)


@pytest.mark.slow
@needs("sklearn")
@pytest.mark.parametrize("trajectory", [True, False])
def test_the_gmm_plugin_conforms_and_learns(trajectory):
    sagittal.installed().add_file(ROOT / "examples/gmm/sagittal_gmm/__init__.py")
    try:
        model = sagittal.testing.model_with("gmm", {"components": 6, "trajectory": trajectory})
        sagittal.testing.assert_conforms(model)
    finally:
        sagittal.installed.cache_clear()
    audio, truth, _ = sagittal.testing.utterance(3)
    assert np.corrcoef(model.invert(audio, 16000)["tt_y"][15:160], truth["tt_y"][30:320:2])[0, 1] > 0.9
