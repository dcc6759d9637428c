"""Which existing files an output replaces, who may read it, and what a killed writer leaves."""

import os
import stat
import subprocess
import sys
import time

import pytest

import sagittal
from sagittal import SagittalError, identify_outputs, replacing, replacing_own, restrict_permissions
from sagittal.core import atomic_write

KILLED_WRITER = """
import sys, sagittal
with sagittal.replacing(sys.argv[1]) as temporary_path:
    temporary_path.write_text("partial")
    print(flush=True)
    sys.stdin.read()
"""


def write_output(path, command, inputs, **options):
    with identify_outputs(command, inputs), replacing_own(path, **options) as temporary_path:
        temporary_path.write_text(text := f"{time.time_ns()}")
    return text


def test_only_the_same_command_on_the_same_inputs_replaces_an_output(tmp_path):
    source, output = tmp_path / "take.flac", tmp_path / "take.csv"
    source.write_bytes(bytes(200_000))
    write_output(output, "invert", [source])
    source = source.rename(tmp_path / "moved.flac")
    expected = write_output(output, "invert", [source])
    with pytest.raises(SagittalError, match=r"take\.csv: .*another command.*--overwrite"):
        write_output(output, "measure", [source])
    source.write_bytes(bytes(199_999) + b"\1")
    with pytest.raises(SagittalError, match="other inputs"):
        write_output(output, "invert", [source])
    assert output.read_text() == expected
    expected = write_output(output, "invert", [source], overwrite=True)
    assert output.read_text() == expected


def test_a_directory_is_the_same_input_after_a_change_and_a_pipe_never_is(tmp_path):
    write_output(tmp_path / "table.csv", "measure", [tmp_path])
    write_output(tmp_path / "table.csv", "measure", [tmp_path / ".." / tmp_path.name])
    write_output(tmp_path / "piped.csv", "invert", [None])
    with pytest.raises(SagittalError, match="other inputs"):
        write_output(tmp_path / "piped.csv", "invert", [None])


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(("source_mode", "expected"), [(0o600, 0o600), (0o640, 0o640), (0o444, 0o644), (0o604, 0o600)])
def test_an_output_is_no_more_readable_than_its_source(tmp_path, source_mode, expected, exists):
    source, output = tmp_path / "a.wav", tmp_path / "a.mat"
    source.touch()
    source.chmod(source_mode)
    previous_umask = os.umask(0o022)
    try:
        if exists:
            output.touch()
        with replacing(output) as temporary_path:
            restrict_permissions(temporary_path, source)
            assert stat.S_IMODE(temporary_path.stat().st_mode) == expected
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE(output.stat().st_mode) == expected


def list_hidden_files_after_a_write(directory):
    atomic_write._delete_orphans.cache_clear()  # as in a new process
    with replacing(directory / "other.csv") as temporary_path:
        temporary_path.touch()
    return list(directory.glob(".*"))


@pytest.mark.slow
def test_a_temporary_file_is_deleted_once_its_writer_is_dead(tmp_path):
    command = [sys.executable, "-c", KILLED_WRITER, tmp_path / "a.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert len(list_hidden_files_after_a_write(tmp_path)) == 1
        process.kill()
    assert not list_hidden_files_after_a_write(tmp_path)


def test_another_hosts_temporary_file_is_deleted_only_when_old(tmp_path):
    recent, old = (tmp_path / f".sagittal-00000000-999999999-{digit * 12}.csv" for digit in "01")
    for path in (recent, old, unrelated := tmp_path / ".sagittal-notes.txt"):
        path.touch()
    for path in (old, unrelated):
        os.utime(path, (0, 0))
    assert set(list_hidden_files_after_a_write(tmp_path)) == {recent, unrelated}


def test_an_invalid_byte_in_a_text_file_is_located(tmp_path):
    (path := tmp_path / "a.lab").write_bytes("\ufeff0 1 ʃ\n1 2 ".encode() + b"\xe9\n")
    with pytest.raises(SagittalError, match=r"a\.lab: not UTF-8 text \(byte 0xe9 on line 2\)"):
        sagittal.read_text(path)
