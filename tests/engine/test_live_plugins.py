"""How a server reports a plugin source's or sink's exception, and reads its source's reference track."""

import asyncio
import re

import numpy as np
import pytest
import soundfile

import sagittal
from sagittal.live import Server

LOCATION = r"ZeroDivisionError: division by zero \(.*test_live_plugins.py, line \d+\)"


class FailingSource(sagittal.Source):
    name, sample_rate, audio_channels = "failing", 16000, 1

    def blocks(self):
        yield np.zeros((1600, 1), np.float32)
        yield 1 / 0


class FailingSink(sagittal.Sink):
    name = "failing"

    def frames(self, track):
        return 1 / 0


async def test_exceptions_of_sources_and_sinks_give_their_file_and_line(default, caplog):
    server = Server(default, FailingSource(""), sinks=[FailingSink("failing://")])
    with pytest.raises(sagittal.SagittalError, match=f"source 'failing' failed: {LOCATION}"):
        await asyncio.wait_for(server.run(), 60)
    assert re.search(f"the sink stopped: {LOCATION}", caplog.text)


def test_a_recording_without_a_track_in_a_corpus_logs_no_warning(default, tmp_path, caplog):
    soundfile.write(tmp_path / "a.wav", np.zeros(1600), 16000)
    (tmp_path / "corpus.toml").write_text('[track]\nunit = "cm"\n')
    Server(default, sagittal.Recording(str(tmp_path / "a.wav"))).config.prepare_models()
    assert not caplog.text


@pytest.mark.parametrize("files_section", ["", '[files]\nexclude = ["a"]\n'])
def test_the_reference_track_is_read_as_its_corpus_toml_says(default, tmp_path, files_section):
    soundfile.write(tmp_path / "a.wav", np.zeros(1600), 16000)
    (tmp_path / "a.csv").write_text("time,ll_x,ll_y\n" + "".join(f"{index / 100},1,2\n" for index in range(11)))
    (tmp_path / "corpus.toml").write_text(files_section + '[track]\nunit = "cm"\nforward = "-x"\n')
    source = sagittal.Recording(str(tmp_path / "a.wav"))
    Server(default, source).config.prepare_models()
    np.testing.assert_allclose(source.reference(["ll_x", "ll_y"])[5], [-10, 20])
