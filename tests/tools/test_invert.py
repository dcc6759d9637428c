import io
import json
import resource
import signal
import subprocess
import sys

import msgpack
import numpy as np
import pytest
import soundfile
from support import SAGITTAL, needs, run, run_expecting_error

import sagittal
from sagittal_models import DEMO_SPEECH

pytestmark = pytest.mark.slow


def parse_csv(text):
    return np.loadtxt(io.StringIO(text), delimiter=",", skiprows=1, usecols=range(9))


def test_build_invert_serve_and_tap_agree(corpus, tmp_path, speech_file, serve):
    run("build", "gmem", corpus, "-o", model := tmp_path / "новая модель", "--set", "beam=200", "--post", "smooth")
    run("invert", speech_file, "-m", model, "--lookahead", 100, "-o", tmp_path / "out é.csv")
    with subprocess.Popen([SAGITTAL, "tap"], stdout=subprocess.PIPE, text=True) as tap:  # it waits for the server
        serve(speech_file, "-m", model, "--lookahead", 100)
        np.testing.assert_allclose(
            parse_csv(tap.stdout.read()), parse_csv((tmp_path / "out é.csv").read_text()), atol=0.01
        )
    assert tap.returncode == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "out é.csv",
        "speech.wav",
        model.name,
    ]


def test_tap_prints_every_message_as_json_lines_or_msgpack(serve, speech_file):
    readers = {
        "jsonl": lambda data: map(json.loads, data.splitlines()),
        "msgpack": lambda d: msgpack.Unpacker(io.BytesIO(d)),
    }
    for format, read in readers.items():
        serve(speech_file)
        assert [m["type"] for m in read(run("tap", "--format", format, text=False).stdout)] == [
            "hello",
            *["frame"] * 100,
            "end",
        ]


def test_the_main_job_imports_nothing_heavy_or_unix_only(speech_file):
    script = "import sys, atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    script += "from sagittal_tools.__main__ import main; main()"
    process = subprocess.run(
        [sys.executable, "-c", script, "invert", speech_file], capture_output=True, text=True, check=True
    )
    forbidden_modules = {"torch", "numba", "scipy", "textual", "matplotlib", "websockets", "pty", "termios", "resource"}
    assert not forbidden_modules & set(process.stderr.split())
    assert len(parse_csv(process.stdout)) == 100


def test_running_a_network_leaves_no_telemetry(speech_file, tmp_path):
    (home := tmp_path / "home").mkdir()
    run("invert", speech_file, env={"HOME": str(home)})
    assert not list(home.iterdir())


def test_one_bad_file_does_not_stop_the_others_and_names_never_clash(tmp_path, speech):
    for name, samples in (("a/take.wav", 1600), ("b/take.wav", 3200), ("b/Take.flac", 4800), ("b/other.wav", 160)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / name, speech[:samples], 16000)
    (tmp_path / "a/empty.wav").touch()
    (tmp_path / "a/broken.flac").write_bytes(DEMO_SPEECH.read_bytes()[:50_000])
    soundfile.write(tmp_path / "a/silent.wav", speech[:0], 16000)
    process = run("invert", "a", "b", "missing.wav", "-o", "out", status=1, cwd=tmp_path)
    assert [line.split(":")[1].strip() for line in process.stderr.splitlines() if "Inverting" not in line] == [
        *("a/broken.flac", "a/empty.wav", "a/silent.wav", "missing.wav")
    ]
    lengths = {path.name: len(sagittal.read_track(path)) for path in (tmp_path / "out").iterdir()}
    assert lengths == {"a-take.wav.csv": 10, "b-take.wav.csv": 20, "b-Take.flac.csv": 30, "other.csv": 1}


def test_no_input_and_no_measurement_is_overwritten(corpus_copy, speech_file, memory_file):
    before = {path: path.read_bytes() for path in [*corpus_copy.iterdir(), speech_file]}
    assert "measured track" in run_expecting_error("invert", corpus_copy / "u000.flac", "-o", corpus_copy)
    assert "also an input" in run_expecting_error("invert", speech_file, "-o", speech_file)
    assert "also an input" in run_expecting_error("convert", corpus_copy / "u000.csv", corpus_copy / "u000.csv")
    assert "also an input" in run_expecting_error("build", "cmem", corpus_copy, "-o", corpus_copy / "u001.flac")
    assert "also an input" in run_expecting_error(
        "evaluate", memory_file, "--corpus", corpus_copy, "--report", corpus_copy / "u001.csv"
    )
    with (corpus_copy / "u002.csv").open() as piped:
        assert "also an input" in run_expecting_error("invert", "-", "--rate", 8000, "-o", piped.name, stdin=piped)
    assert "also an input" in run_expecting_error(
        "build", "lstm", corpus_copy, "--set", f"start={memory_file}", "-o", memory_file
    )
    assert before == {path: path.read_bytes() for path in before}
    for _ in range(2):  # an estimate beside its audio may be made again
        run("invert", speech_file, "-o", speech_file.with_suffix(".csv"))


def test_labels_come_from_a_folder(corpus, memory_file, memory, tmp_path):
    run(
        "invert",
        corpus / "u000.flac",
        corpus / "u001.flac",
        "-m",
        memory_file,
        "--labels",
        corpus,
        "-o",
        tmp_path,
        "--format",
        "npz",
    )
    expected = memory.invert(
        *sagittal.read_audio(corpus / "u001.flac"), labels=sagittal.read_labels(corpus / "u001.lab")
    )
    np.testing.assert_array_equal(sagittal.read_track(tmp_path / "u001.npz").values, expected.values)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["invert", DEMO_SPEECH, "-m", "nothing"], "nothing: no such model"),
        (["invert", DEMO_SPEECH, "-m", DEMO_SPEECH], "not a usable Sagittal model"),
        (["invert", DEMO_SPEECH, "--lookahead", "5"], "needs 12.5 ms"),
        (["invert", DEMO_SPEECH, "--lookahead", "soon"], "milliseconds or `all`"),
        (["invert", DEMO_SPEECH, "-o", "out.xyz"], "no format can write"),
        (["invert", "\x1b[2J\n.wav"], r"\x1b[2J .wav: no such file"),
        (["invert"], "Missing argument"),
        (["build", "gmen", "demo", "-o", "a"], "did you mean 'gmem'"),
        (["build", "gmem", "demo", "-o", "a", "--set", "bean=1"], "did you mean 'beam'"),
        (["tap", "localhost:80"], "not an address"),
        (["monitor"], "`tap`"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message, tmp_path):
    assert message in run_expecting_error(*arguments, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_help_lists_a_methods_options():
    assert "target_interval" in run("build", "gmem", "--help").stdout


def test_a_pipe_is_answered_frame_by_frame_and_ctrl_c_keeps_what_came(speech):
    command = [SAGITTAL, "invert", "-", "--rate", "16000", "--encoding", "f32le"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(speech[:1600].tobytes())
        process.stdin.flush()
        assert [process.stdout.readline()[:5] for _ in range(9)][-1] == b"0.070"
        process.send_signal(signal.SIGINT)
        assert (len(process.stdout.readlines()), process.stderr.read(), process.wait()) == (2, b"", 0)


@needs("sox", "ffmpeg")
@pytest.mark.parametrize("producer", ["sox {} -t wav - pad 0 0", "ffmpeg -v quiet -i {} -f wav -"])
def test_wav_of_unknown_length_pipes_in(producer, default):
    piped = subprocess.run(
        f"{producer.format(DEMO_SPEECH)} | {SAGITTAL} invert -", shell=True, capture_output=True, text=True
    )
    expected = default.invert(*sagittal.read_audio(DEMO_SPEECH), lookahead=None)
    np.testing.assert_allclose(parse_csv(piped.stdout)[:, 1:], expected.values[:, :8], atol=0.01)


def test_a_closed_pipe_ends_quietly(serve):
    serve("demo", "--loop")
    for arguments in (["invert", DEMO_SPEECH], ["tap"]):
        with subprocess.Popen([SAGITTAL, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            process.stdout.read(100)
            process.stdout.close()
            assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_full_disk_leaves_the_earlier_output(tmp_path, corpus, memory_file):
    (output := tmp_path / "out.csv").write_bytes(previous_content := memory_file.read_bytes())

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    for command in (
        ["invert", DEMO_SPEECH, "--overwrite"],
        ["build", "cmem", corpus, "--set", "features=mfcc", "--overwrite"],
    ):
        assert "out.csv: cannot write it" in run(*command, "-o", output, status=1, preexec_fn=limit_file_size).stderr
        assert [path.read_bytes() for path in tmp_path.iterdir()] == [previous_content]
