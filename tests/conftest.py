import os

# Tests run in parallel, one per core, so BLAS threads would only oversubscribe the cores.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import shutil
import tempfile
from pathlib import Path

import pytest
import soundfile
from hypothesis import settings
from support import ALL_TESTS_REQUIRED, SHARED, ServerProcess

import sagittal
import sagittal.testing

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# .ci/run runs pytest twice, without and with the extras. The second run omits the tests that this file lists.
PASSED_TESTS_FILE = os.environ.get("SAGITTAL_PASSED_TESTS")


def pytest_runtest_logreport(report):
    if PASSED_TESTS_FILE and report.when == "call" and report.passed:
        with Path(PASSED_TESTS_FILE).open("a", encoding="utf-8") as file:
            print(report.nodeid, file=file)


def pytest_collection_modifyitems(items):
    if PASSED_TESTS_FILE and ALL_TESTS_REQUIRED:
        passed_ids = set(Path(PASSED_TESTS_FILE).read_text("utf-8").splitlines())
        items[:] = [item for item in items if item.nodeid not in passed_ids]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Isolate the tests from the user's feature cache."""
    os.environ["SAGITTAL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def private_runtime_directory(monkeypatch):
    """Isolate each test from the user's server. The path is short enough for a Unix socket."""
    directory = tempfile.mkdtemp(prefix="sg")
    monkeypatch.setenv("XDG_RUNTIME_DIR", directory)
    monkeypatch.delenv("SAGITTAL_TOKEN", raising=False)
    yield Path(directory)
    shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture(scope="session", autouse=True)
def private_state_directory(tmp_path_factory):
    """Isolate the tests from the user's record of outputs."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("../shared/data is not here")
    return SHARED


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return sagittal.testing.write_corpus(tmp_path_factory.mktemp("made") / "corpus", utterances=20)


@pytest.fixture
def corpus_copy(corpus, tmp_path):
    """A copy of `corpus` that the test may modify."""
    return shutil.copytree(corpus, tmp_path / "corpus")


@pytest.fixture(scope="session")
def memory(corpus):
    return sagittal.build("gmem", corpus, {"features": "mfcc"})


@pytest.fixture(scope="session")
def memory_file(memory, tmp_path_factory):
    memory.save(path := tmp_path_factory.mktemp("models") / "made.model")
    return path


@pytest.fixture(scope="session")
def default():
    return sagittal.load()


@pytest.fixture(scope="session")
def speech():
    return sagittal.testing.utterance(77, 1.0)[0]


@pytest.fixture
def speech_file(speech, tmp_path):
    soundfile.write(path := tmp_path / "speech.wav", speech, 16000, "FLOAT")
    return path


@pytest.fixture
def serve():
    """A function that starts `sagittal serve` with its arguments, and waits until it listens."""
    servers = []

    def start(*arguments, **options):
        servers.append(ServerProcess(arguments, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.close()
