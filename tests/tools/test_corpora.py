import io
import shutil
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import soundfile
from PIL import Image
from support import make_est_bytes, run, run_expecting_error

import sagittal
from sagittal_models import DEMO_CORPUS, DEMO_SPEECH
from sagittal_plugins.formats.est import MOCHA_COLUMNS


@pytest.mark.slow
def test_init_drafts_what_a_lab_then_fills_in(corpus, tmp_path):
    for utterance in sagittal.Corpus(corpus).utterances.values():
        samples = np.zeros((400, 12, 7), "<f4")
        samples[:, :4, [0, 2]] = utterance.track().values.reshape(400, 4, 2)
        for directory, suffix, content in (
            ("pos", "pos", samples.tobytes()),
            ("wav", "flac", utterance.audio_path.read_bytes()),
        ):
            (tmp_path / directory).mkdir(exist_ok=True)
            (tmp_path / directory / f"{utterance.name}.{suffix}").write_bytes(content)
    assert "fill in forward, up" in run("corpus", "init", tmp_path).stderr
    assert "already exists" in run_expecting_error("corpus", "init", tmp_path)
    assert "does not specify its forward, up" in run("corpus", "check", tmp_path, status=1).stdout
    draft = (tmp_path / "corpus.toml").read_text()
    (tmp_path / "corpus.toml").write_text(
        draft.replace("# forward", "forward", 1).replace("# up", "up").replace('# tt = "Ch1"', "tt = 3")
    )
    assert "20 utterances" in run("corpus", "check", tmp_path).stdout
    expected = sagittal.read_track(corpus / "u005.csv")["tt_y"]
    np.testing.assert_allclose(sagittal.Corpus(tmp_path).utterances["u005"].track()["tt_y"], expected, atol=1e-5)


@pytest.mark.slow
def test_check_lists_faults_mends_and_notes(corpus_copy):
    def edit_track(name, transform):
        path = corpus_copy / f"{name}.csv"
        track = transform(sagittal.read_track(path))
        path.unlink()
        sagittal.write_track(path, track)

    (corpus_copy / "u000.csv").unlink()
    edit_track("u001", lambda track: track.rows(slice(100)))
    edit_track("u002", lambda track: replace(track, values=track.values * [1, 1, 1, 1, np.nan, np.nan, 1, 1]))
    edit_track("u003", lambda track: replace(track, values=track.values * 10))
    (corpus_copy / "u004.csv").write_text("nothing")
    for split in ("train", "test"):
        (corpus_copy / f"{split}.txt").write_text("u005")
    lines = run("corpus", "check", corpus_copy, status=1).stdout.splitlines()
    expected = [
        ("NOTE u002", "sensor tt is lost"),
        ("MENDED u003", "unit"),
        ("FAULT", "no track for u000"),
        ("FAULT", "u005 is in both"),
        ("FAULT", "u004.csv"),
        ("FAULT u001", "the audio lasts 2.00"),
        ("4 faults", "1 mended"),
    ]
    assert all(line.startswith(start) and part in line for line, (start, part) in zip(lines[-7:], expected)), lines


@pytest.mark.slow
def test_label_adds_model_labelled_phones_and_keeps_others(tmp_path):
    for name in ("demo01", "demo02"):
        shutil.copy(DEMO_CORPUS / f"{name}.flac", tmp_path)
    (tmp_path / "demo02.lab").write_text("0 1 mine\n")
    assert "model-labelled phones for 1 recordings" in run("corpus", "label", tmp_path).stderr
    labels = sagittal.read_labels(tmp_path / "demo01.lab")  # "Bob put my map by the pump."
    assert labels[0].phone == "sil"
    assert {"P", "M"} <= {label.phone for label in labels}
    assert (tmp_path / "demo02.lab").read_text() == "0 1 mine\n"


@pytest.mark.slow
def test_mview_files_without_phones_are_unlabelled_until_they_are_labelled(tmp_path):
    sound = partial(sagittal.read_audio, DEMO_CORPUS / "demo01.flac")
    sagittal.write_track(tmp_path / "a.mat", sagittal.read_track(DEMO_CORPUS / "demo01.csv"), sound=sound)
    assert "labels: 0 utterances" in run("corpus", "check", tmp_path).stdout
    assert "for 1 recordings" in run("corpus", "label", tmp_path).stderr
    assert "P" in {label.phone for label in sagittal.Corpus(tmp_path).utterances["a"].labels()}


@pytest.fixture
def mirror(tmp_path):
    """A local server with an archive in MOCHA's layout, and some members that must not be unpacked."""
    (directory := tmp_path / "mirror").mkdir()
    members = {"LICENCE.txt": b"terms", "../../escaped": b"x", "/tmp/fsew0_001.epg": b"x"}
    for number in range(1, 13):
        audio, track, _ = sagittal.testing.utterance(number, 0.6)
        soundfile.write(sphere := io.BytesIO(), audio, 16000, format="NIST")
        columns = [
            track[name] * (-100 if name[-1] == "x" else 100) if name in track.channels else track.times
            for name in MOCHA_COLUMNS.split()
        ]
        ema = make_est_bytes(MOCHA_COLUMNS.split(), np.column_stack([track.times, track.times * 0 + 1, *columns]))
        members |= {
            f"./fsew0_{number:03}.{s}": c for s, c in (("wav", sphere.getvalue()), ("ema", ema), ("lab", b"0 0.6 @\n"))
        }
    with tarfile.open(directory / "fsew0_v1.1.tar.gz", "w:gz") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
        link = tarfile.TarInfo("fsew0_099.wav")
        link.type, link.linkname = tarfile.SYMTYPE, "/etc/passwd"
        archive.addfile(link)
    (directory / "msak0_v1.1.tar.gz").write_bytes((directory / "fsew0_v1.1.tar.gz").read_bytes()[:5000])
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.slow
def test_mocha_is_downloaded_after_its_terms(mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command = ("corpus", "download", "mocha", "-o", tmp_path / "in/mocha", "--url", mirror)
    assert "research, educational" in run(*command, status=1, input="").stderr
    assert not (tmp_path / "in").exists()
    assert "msak0_v1.1.tar.gz: the archive is damaged" in run(*command, "--accept-terms", status=1).stderr
    assert [path.name for path in (tmp_path / "in/mocha").iterdir()] == ["fsew0"]
    assert not list(tmp_path.rglob("escaped"))
    corpus = sagittal.Corpus(tmp_path / "in/mocha/fsew0")
    assert [[u.name[-3:] for u in corpus.split(split)] for split in ("dev", "test")] == [["002", "012"], ["006"]]
    assert (corpus.folder / "LICENCE.txt").read_text() == "terms"
    assert len(corpus.recording_order) == 12
    np.testing.assert_allclose(
        corpus.split("test")[0].track()["tt_x"], sagittal.testing.utterance(6, 0.6)[1]["tt_x"], atol=1e-3
    )


@pytest.mark.slow
def test_convert_and_plot(corpus, tmp_path):
    run("convert", corpus / "u000.csv", tmp_path / "a.mat", "--audio", corpus / "u000.flac")
    run("convert", tmp_path / "a.mat", tmp_path / "a.npz", "--set", "offset=1")
    np.testing.assert_allclose(
        sagittal.read_track(tmp_path / "a.npz").times, sagittal.read_track(corpus / "u000.csv").times + 1
    )
    run("plot", DEMO_SPEECH, "-o", tmp_path / "a.gif", "--channels", "tt_y", "--start", 0.5, "--end", 0.7)
    run("plot", tmp_path / "a.mat", corpus / "u001.csv", "-o", tmp_path / "a.svg")
    assert Image.open(tmp_path / "a.gif").n_frames == 6
    assert "u001.csv" in (tmp_path / "a.svg").read_text()
