import shutil
import signal
import socket
import time

import psutil
import pytest
from support import ROOT, needs, start_interruptible, wait_until

from sagittal_tools.bench.inputs import write_speech

pytestmark = pytest.mark.slow
EACH_STOP_SIGNAL = pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])


def run_and_interrupt(arguments, condition, signal_number=signal.SIGINT):
    """Signal the command once `condition` holds. Its stderr reaches EOF only after its workers have exited too."""
    with start_interruptible(*arguments) as process:
        wait_until(lambda: condition(psutil.Process(process.pid)), 120)
        process.send_signal(signal_number)
        stderr = process.stderr.read()
        assert b"Traceback" not in stderr, stderr
        assert b"sagittal:" not in stderr, stderr
        assert process.wait() == 130, stderr


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("signal_number", "files"), [(signal.SIGINT, 1), (signal.SIGTERM, 2)])
def test_invert_leaves_no_half_file(tmp_path, signal_number, files):
    (directory := tmp_path / "out").mkdir()
    (directory / "a.csv").write_text("earlier")
    inputs = [write_speech(tmp_path / "a.wav", 600), shutil.copy(tmp_path / "a.wav", tmp_path / "b.wav")][:files]
    command = ["invert", *inputs, "-m", "gmem", "-o", directory, "--overwrite"]
    run_and_interrupt(command, lambda _: len(list(directory.iterdir())) > 1, signal_number)
    assert read_directory(directory) == {"a.csv": b"earlier"}


@EACH_STOP_SIGNAL
def test_evaluate_as_its_workers_start(tmp_path, signal_number):
    (report := tmp_path / "report.html").write_text("earlier")
    command = ["evaluate", "gmem", "--corpus", "demo", "--split", "all", "-j", 2, "--report", report, "--overwrite"]
    run_and_interrupt(command, psutil.Process.children, signal_number)
    assert read_directory(tmp_path) == {"report.html": b"earlier"}


@pytest.mark.parametrize("library", ["numpy", "onnxruntime", "llvmlite"])
def test_build_as_a_library_loads(tmp_path, library):
    def is_loading(process):
        return any(library in region.path for region in process.memory_maps())

    (model := tmp_path / "my.model").write_bytes(original := (ROOT / "tests/stored/codebook.model").read_bytes())
    run_and_interrupt(["build", "gmem", "demo", "-o", model, "--overwrite"], is_loading)
    assert read_directory(tmp_path) == {"my.model": original}


def test_plot_leaves_the_earlier_animation(tmp_path):
    def is_drawing(process):
        return any("matplotlib" in region.path for region in process.memory_maps()) and not time.sleep(1)

    (animation := tmp_path / "a.gif").write_text("earlier")
    run_and_interrupt(["plot", "demo", "-o", animation, "--overwrite"], is_drawing)
    assert read_directory(tmp_path) == {"a.gif": b"earlier"}


@needs("torch")
def test_reproduce_keeps_the_models_that_are_finished(corpus, tmp_path):
    def training(process):
        return len(list(tmp_path.rglob("[!.]*.model"))) == 3 and process.children()

    run_and_interrupt(["reproduce", corpus, "-o", tmp_path, "--beam", 50, "-j", 2], training, signal.SIGTERM)
    assert sorted(name.split("-")[0] for name in read_directory(tmp_path) if not name.endswith(".npz")) == [
        "cmem",
        "codebook",
        "gmem",
    ]


def test_a_download_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url, connections = f"http://127.0.0.1:{server.getsockname()[1]}/", []

        def has_started(_):
            if not connections:
                connections.append(server.accept()[0])
                connections[0].sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 9000000\r\n\r\n" + bytes(1 << 21))
            return any(read_directory(tmp_path).values())

        run_and_interrupt(["corpus", "download", "mocha", "-o", tmp_path, "--url", url, "--accept-terms"], has_started)
        connections[0].close()
    assert not list(tmp_path.iterdir())
