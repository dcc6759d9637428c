"""`invert` and `convert` on the files and pipes that people really have."""

import io
import json
import os
import resource
import signal
import subprocess

import numpy as np
import pandas
import pytest
import soundfile
from scipy.io import loadmat, savemat
from support import SAGITTAL, needs, run, run_expecting_error, wait_until

import sagittal
from sagittal import read_track
from sagittal_models import DEMO_SPEECH

pytestmark = pytest.mark.slow

VOICE = sagittal.read_audio(DEMO_SPEECH)[0][:32000]


def parse_csv(text):
    return pandas.read_csv(io.StringIO(text) if isinstance(text, str) else io.BytesIO(text))


def encode_wav(samples, rate=16000):
    soundfile.write(file := io.BytesIO(), samples, rate, "PCM_16", format="WAV")
    return file.getvalue()


def test_a_file_of_the_users_is_replaced_only_when_asked(tmp_path):
    (tmp_path / "take.WAV").write_bytes(encode_wav(VOICE))
    (measured := tmp_path / "take.csv").write_text(content := "time,tt_x,tt_y\n0,1,2\n")
    (tmp_path / "p.TextGrid").write_text(content)
    assert "take.csv: the file exists" in run_expecting_error("invert", tmp_path / "take.WAV", "-o", tmp_path)
    with (tmp_path / "take.WAV").open("rb") as piped:
        assert "--overwrite" in run_expecting_error("invert", "-", "-o", measured, stdin=piped)
    assert "p.TextGrid: the file exists" in run_expecting_error("convert", measured, tmp_path / "p.wav")
    assert measured.read_text() == (tmp_path / "p.TextGrid").read_text() == content
    assert len(list(tmp_path.iterdir())) == 3
    run("invert", tmp_path / "take.WAV", "-o", measured, "--overwrite")
    assert read_track(measured).estimated


@needs("ffmpeg")
def test_a_folders_videos_are_read_its_skipped_files_and_chosen_channels_are_told(tmp_path, default):
    (directory := tmp_path / "in" / "deeper").mkdir(parents=True)
    (directory := directory.parent).joinpath("tone.wav").write_bytes(
        encode_wav(np.column_stack([np.sin(np.arange(32000)) / 2, VOICE]))
    )
    video = "ffmpeg -v error -f lavfi -i color=s=32x32:d=2 -i - film.MP4"
    subprocess.run(video.split(), input=encode_wav(VOICE), cwd=directory, check=True)
    for name in ("tone.lab", "voice.dss", ".DS_Store"):
        (directory / name).write_text("0 1 a")
    stderr_text = run("invert", "in", "-o", "out", "-j", 1, cwd=tmp_path).stderr
    assert "in: skipped deeper/, voice.dss;" in stderr_text
    assert "tone.wav: using channel 2 of 2" in stderr_text
    assert len(read_track(tmp_path / "out/film.csv")) == 200
    np.testing.assert_allclose(
        read_track(tmp_path / "out/tone.csv").values, default.invert(VOICE, 16000).values, atol=0.01
    )
    with_channel = run("invert", directory / "tone.wav", "--channel", 1)
    assert not with_channel.stderr
    assert parse_csv(with_channel.stdout)["level"].min() > -13


@needs("jq")
def test_json_lines_have_channels_by_name_at_any_frame_rate(default):
    lines = run("invert", "-", "--format", "jsonl", "--frame-rate", 30, input=encode_wav(VOICE), text=False).stdout
    heights = subprocess.run(["jq", ".tt_y"], input=lines, capture_output=True, check=True).stdout.split()
    expected = sagittal.retime(default.invert(VOICE, 16000, lookahead=None), 30)
    np.testing.assert_allclose(list(map(float, heights)), expected["tt_y"], atol=0.01)
    last = json.loads(lines.splitlines()[-1])
    assert (last["type"], last["seq"], last["estimated"], len(last["values"])) == ("frame", 59, True, 14)


def test_a_piped_wav_is_never_raw_samples_and_a_late_fault_keeps_the_frames_before_it(tmp_path):
    process = run("invert", "-", "--rate", 8000, input=encode_wav(VOICE), text=False, status=1)
    assert b"got a header (16000 Hz" in process.stderr
    assert not process.stdout
    mixed = encode_wav(VOICE) + encode_wav(VOICE, 22050)
    assert b"formats differ" in run("invert", "-", "-o", tmp_path / "a.mat", input=mixed, text=False, status=1).stderr
    assert len(read_track(tmp_path / "a.mat")) == 200
    np.testing.assert_array_equal(sagittal.read_embedded_audio(tmp_path / "a.mat")[0], VOICE)


def test_a_closed_terminal_keeps_a_piped_track(tmp_path):
    command = [SAGITTAL, "invert", "-", "--rate", "16000", "--encoding", "f32le", "-o", tmp_path / "a.csv"]

    def restore_sighup():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    with subprocess.Popen(command, stdin=subprocess.PIPE, preexec_fn=restore_sighup) as process:
        process.stdin.write(VOICE[:16000].tobytes())
        process.stdin.flush()
        wait_until(lambda: any("\n0.970," in path.read_text() for path in tmp_path.iterdir()), 120)
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == 0
    assert [len(read_track(path)) for path in tmp_path.iterdir()] == [100]


@pytest.mark.parametrize("name", ["x.wav", "x.mat", "x.npz"])
def test_a_full_disk_gets_one_line_and_leaves_nothing(tmp_path, name):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    assert "cannot write it" in run_expecting_error("invert", "demo", "-o", tmp_path / name, preexec_fn=limit_file_size)
    assert not list(tmp_path.iterdir())


def test_convert_adds_tract_variables_and_takes_the_sound_beside_a_track(corpus, tmp_path):
    assert "this track's own" in run("convert", corpus / "u000.csv", tmp_path / "a.mat", "--post", "tract").stderr
    track, measured = read_track(tmp_path / "a.mat"), read_track(corpus / "u000.csv")
    aperture = np.hypot(measured["ul_x"] - measured["ll_x"], measured["ul_y"] - measured["ll_y"])
    np.testing.assert_allclose(track["lip_aperture"], aperture)
    signals = {signal["NAME"]: signal["SIGNAL"] for signal in loadmat(tmp_path / "a.mat", simplify_cells=True)["a"]}
    np.testing.assert_array_equal(signals["AUDIO"], sagittal.read_audio(corpus / "u000.flac")[0])
    assert not track.estimated
    assert "TT_DEGREE" in signals


def test_a_raw_copy_needs_no_rate_and_invents_no_times(tmp_path):
    savemat(tmp_path / "a.mat", {"a": np.arange(6.0).reshape(2, 3)})
    run("convert", tmp_path / "a.mat", tmp_path / "a.csv", "--raw")
    assert (tmp_path / "a.csv").read_text() == "column1,column2,column3\n0.000,1.000,2.000\n3.000,4.000,5.000\n"


def test_a_praat_export_beside_the_recording_is_not_inverted_again(tmp_path, default):
    soundfile.write(tmp_path / "take.flac", VOICE[:4000], 16000)
    for _ in range(2):
        assert not run("invert", tmp_path, "-o", tmp_path, "--format", "praat").stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["take.TextGrid", "take.flac", "take.wav"]
    provenance = read_track(tmp_path / "take.wav").provenance
    assert provenance == (sagittal.identify_model(default), sagittal.identify_audio(tmp_path / "take.flac"))


def test_standard_output_is_utf_8_whatever_the_system_prefers():
    printed = run("invert", "demo", env=os.environ | {"PYTHONIOENCODING": "cp1252"}, text=False).stdout
    assert "ɪ" in set(parse_csv(printed)["ipa"])


def test_options_for_raw_samples_are_never_passed_over(tmp_path):
    (call := tmp_path / "call.ulaw").write_bytes(bytes(800))
    assert "give their --rate too" in run_expecting_error("invert", call, "--audio-channels", 2)
    assert "raw samples in a pipe" in run_expecting_error("serve", call, "--rate", 16000)


def test_a_stages_warning_names_its_file_and_stays_text(tmp_path, memory_file):
    (tmp_path / "one.wav").write_bytes(encode_wav(VOICE[:4000]))
    (tmp_path / "one.lab").write_text("0 0.1 aa\n0.1 0.25 x\x1bc\n")
    stderr_text = run("invert", "one.wav", "-m", memory_file, "--labels", ".", "-o", "out", cwd=tmp_path).stderr
    assert stderr_text.startswith("sagittal: one.wav: these labels")
    assert stderr_text.endswith(r"x\x1bc" + "\n")
