import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import soundfile
from page_support import DESKTOP, TOKEN
from support import ServerProcess

import sagittal
from sagittal_models import DEMO_SPEECH

# Records microphone tracks and counts audio messages. While `window.permission` is pending, so is the prompt.
INIT_SCRIPT = """
const { setTimeout: startTimer } = window;
window.setTimeout = (callback, delay) => startTimer(callback, delay * (window.timeScale ?? 1));
window.requestAnimationFrame = (draw) => startTimer(draw, 100); // software rendering is expensive
window.tracks = []; window.audioMessageCount = 0; window.requestCount = 0;
const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices), send = WebSocket.prototype.send;
navigator.mediaDevices.getUserMedia = async (constraints) => {
  requestCount++;
  if (window.errorName) throw new DOMException("no", errorName);
  const stream = await open(constraints);
  await window.permission;
  tracks.push(...stream.getTracks());
  return stream;
};
WebSocket.prototype.send = function (text) { audioMessageCount += text.includes('"audio"'); send.call(this, text); };
"""


def start_page_server(*arguments):
    server = ServerProcess((*arguments, "--listen", "ws://127.0.0.1:0"), env=os.environ | {"SAGITTAL_TOKEN": TOKEN})
    server.page_url = server.url.replace("ws", "http", 1) + "/"
    return server


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A web developer's own server: its directory and its origin."""
    directory = tmp_path_factory.mktemp("site")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as http:
        threading.Thread(target=http.serve_forever).start()
        yield directory, f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


@pytest.fixture(scope="module")
def server(site):
    yield (started := start_page_server("--allow-origin", site[1]))
    started.close()


@pytest.fixture
def server_factory():
    started = []
    yield lambda *arguments: started.append(start_page_server(*arguments)) or started[-1]
    for server in started:
        server.close()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Its microphone has the demo on the right channel alone."""
    from playwright.sync_api import expect, sync_playwright

    voice, (audio, rate) = tmp_path_factory.mktemp("page") / "voice.wav", sagittal.read_audio(DEMO_SPEECH)
    soundfile.write(voice, np.column_stack([0 * audio, audio]), rate)
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream", "--disable-quic"]
    flags += [f"--use-file-for-fake-audio-capture={voice}", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    flags += ["--allow-loopback-in-peer-connection", "--disable-gpu", "--js-flags=--liftoff-only"]
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(viewport=DESKTOP), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: errors.append(error))
    page.add_init_script(INIT_SCRIPT)
    yield page
    page.close()
    assert not errors
