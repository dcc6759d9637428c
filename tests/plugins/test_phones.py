"""Known phones, given to the library and to a server."""

import asyncio

import numpy as np
import pytest
from support import wait_until_async

from sagittal import Label, SagittalError, Track
from sagittal.live import AsyncClient, ProtocolError, Server
from sagittal.live.protocol.messages import TimedPhones, parse_message
from sagittal.live.scheduling import batch_pool
from sagittal.testing import utterance
from sagittal_plugins.post.phones import convert_phone, convert_phone_set

RATE = 16000
ARPABET, IPA = ["sil", "M", "AA1", "SH", "iy", "P", "AW"], ["", "m", "ɑ", "ʃ", "iː", "pʰ", "aʊ"]


def make_labels(names):
    return [Label(index / 5, (index + 1) / 5, name) for index, name in enumerate(names)]


@pytest.fixture(scope="module")
def model(default):
    return default.configured(post=["visemes"])


@pytest.fixture(scope="module")
def audio():
    return utterance(77, 2.0)[0]


@pytest.fixture
async def client(model, tmp_path):
    server, ready = Server(model, listen=[url := f"unix://{tmp_path}/s"]), asyncio.Event()
    task = asyncio.create_task(server.run(lambda _: ready.set()))
    await asyncio.wait_for(ready.wait(), 60)
    yield AsyncClient(url)
    server.stop()
    await task


@pytest.mark.parametrize("names", [ARPABET, IPA])
def test_phone_visemes_and_lips_follow_labels_that_contradict_the_audio(model, audio, names):
    track = model.invert(audio, RATE, labels=make_labels(names))
    assert track["phone"][:140].tolist() == np.repeat(["sil", "M", "AA", "SH", "IY", "P", "AW"], 20).tolist()
    for index, viseme in enumerate(["sil", "PP", "aa", "CH", "ih", "PP", "aa"]):
        assert track[f"viseme_{viseme}"][20 * index + 10] > 0.9
    np.testing.assert_allclose((track["ul_y"] - track["ll_y"])[[25, 105]], model.anatomy.closed_lips, atol=1e-3)


def test_the_audio_still_decides_the_tongue_and_unlabelled_frames(model, audio):
    plain, steered = model.invert(audio, RATE), model.invert(audio, RATE, labels=make_labels(ARPABET))
    np.testing.assert_allclose(steered["tt_y"], plain["tt_y"], atol=1e-3)
    np.testing.assert_allclose(steered.values[150:], plain.values[150:], atol=1e-3)
    assert steered["phone"][140:].tolist() == plain["phone"][140:].tolist()


def test_neither_the_block_size_nor_the_order_of_labels_changes_the_frames(model, audio):
    labels = make_labels(ARPABET)
    track = Track.join(model.stream(RATE, labels=labels[::-1]).run(np.array_split(audio, 77)))
    np.testing.assert_allclose(track.values, model.invert(audio, RATE, lookahead=None, labels=labels).values, atol=0.05)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("t͡ʃ", "CH"), ("ˈæ", "AE"), ("ã", "AA"), ("ç", "SH"), ("j", "Y"), ("ax", "AH"), ("the", None)],
)
def test_a_symbol_becomes_the_nearest_arpabet_phone(name, expected):
    assert (convert_phone(name) or [None])[0] == expected


@pytest.mark.parametrize("names", [["@", "uh", "ng"], ["uh", "ah", "ng", "oo"], ["@", "V", "N", "<p:>"]])
def test_sampa_and_mocha_are_detected_from_the_whole_set(names):
    assert [pair[0] for pair in convert_phone_set(names).values()][:3] == ["AH", "AH", "NG"]


def test_words_are_refused(model, audio):
    with pytest.raises(SagittalError, match="none of the labels is a phone"):
        model.invert(audio, RATE, labels=make_labels(["sil", "hello", "world"]))


async def test_a_client_sends_phones_that_last_for_one_utterance(client, model, audio):
    labels = make_labels(IPA)
    async with client.session(RATE, phones=True) as session:
        assert session.hello["phones"]
        for blocks, given in (([*labels[:4], audio[:8000], *labels[4:], audio[8000:]], labels), ([audio], None)):
            track = Track.join([frames async for frames in session.utterance(blocks)])
            expected = model.invert(audio, RATE, lookahead=None, labels=given)
            assert track["phone"].tolist() == expected["phone"].tolist()
            np.testing.assert_allclose(track.values, expected.values, atol=0.05)


async def test_only_phones_ahead_of_the_audio_count_towards_the_limit(client, monkeypatch):
    monkeypatch.setattr(batch_pool, "MAX_PHONE_COUNT", 20)
    labels, times = make_labels(["M"] * 30), [0]

    async def generate_blocks():
        for label in labels:
            yield label
            yield np.zeros(RATE // 5)
            await wait_until_async(lambda start=label.start: times[-1] >= start)

    async with client.session(RATE, phones=True) as session:
        async for frames in session.utterance(generate_blocks()):
            assert set(frames["phone"]) == {"M"}
            times.extend(frames.times)
        with pytest.raises(ProtocolError, match="over 20 phones"):
            [frames async for frames in session.utterance(labels)]


async def test_phones_must_be_announced_in_start(client):
    with pytest.raises(ProtocolError, match="phones: true"):
        [frames async for frames in client.stream(make_labels(["M"]), RATE)]


@pytest.mark.parametrize(
    "phones", ["P", [[0, 1]], [[1, 0, "P"]], [[0, np.nan, "P"]], [[0, 1, "p\x1b"]], [[0, 1, "P" * 17]]]
)
def test_malformed_phones_are_refused(phones):
    with pytest.raises(ProtocolError, match="audio: "):
        parse_message(TimedPhones, {"type": "audio", "phones": phones})
