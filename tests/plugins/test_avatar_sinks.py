"""The sinks that move a face, from a real server to a UDP receiver on loopback."""

import re
import socket
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from pythonosc.osc_packet import OscPacket
from support import ROOT, SAGITTAL, RawClient, needs, wait_until

import sagittal
from sagittal_models import DEMO_SPEECH
from sagittal_plugins.post.blendshapes import BLENDSHAPES
from sagittal_plugins.sinks.vmc import Vmc

VRM0, VRM1 = ["A", "I", "U", "E", "O"], ["aa", "ih", "ou", "ee", "oh"]
SENTENCE = "Father bought a big map from Bob"
MIN_PACED_DURATION_S = 1.2  # for 1.8 s of speech, whose first packet a busy machine may hand over late

pytestmark = pytest.mark.slow


class UdpReceiver:
    def __init__(self):
        self.socket, self.packets = socket.socket(type=socket.SOCK_DGRAM), []
        self.socket.bind(("127.0.0.1", 0))
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        self.address = f"127.0.0.1:{self.socket.getsockname()[1]}"
        self.thread = threading.Thread(target=self.receive)
        self.thread.start()

    def receive(self):
        while packet := self.socket.recv(1472):  # the most that fits an Ethernet frame
            self.packets.append((time.monotonic(), [timed.message for timed in OscPacket(packet).messages]))

    def finish(self):
        """Return after every packet sent so far has been read."""
        self.socket.sendto(b"", self.socket.getsockname())
        self.thread.join()

    def get_arguments(self, address):
        return [message.params for _, messages in self.packets for message in messages if message.address == address]

    def get_faces(self):
        """Return the arrival time and the weights of each applied face."""
        faces, weights = [], {}
        for arrival_time, messages in list(self.packets):
            for message in messages:
                if message.address == "/VMC/Ext/Blend/Apply":
                    faces.append((arrival_time, weights))
                    weights = {}
                else:
                    assert message.address == "/VMC/Ext/Blend/Val"
                    assert isinstance(message.params[1], float)
                    weights[message.params[0]] = message.params[1]
        return faces


@pytest.fixture
def receiver():
    yield (udp_receiver := UdpReceiver())
    udp_receiver.finish()
    udp_receiver.socket.close()


@pytest.fixture(scope="module")
def synthesised():
    """A WAV file as espeak-ng streams it, cut off after 1.8 s."""
    return subprocess.run(["espeak-ng", "--stdout", SENTENCE], capture_output=True, check=True).stdout[: 44 + 2 * 39690]


def test_osc_gets_every_frame_and_then_rest(serve, receiver, speech_file, speech, default):
    assert serve(speech_file, "--sink", f"osc://{receiver.address}").finish() == 0
    receiver.finish()
    expected = default.invert(speech, 16000, lookahead=None)
    frames = receiver.get_arguments("/sagittal/frame")
    np.testing.assert_allclose(frames, np.column_stack([expected.seq, expected.values]), atol=0.01)
    # A stalled source adds a rest in mid-stream, so each phone is attributed to the frame or rest that precedes it.
    phones = {"/sagittal/frame": [], "/sagittal/rest": []}
    for message in (message for _, messages in receiver.packets for message in messages):
        if message.address in phones:
            current_phones = phones[message.address]
        elif message.address == "/sagittal/phone":
            current_phones += message.params
    assert phones["/sagittal/frame"] == expected["phone"].tolist()
    assert set(phones["/sagittal/rest"]) == {"sil"}
    last = {message.address: message.params for message in receiver.packets[-1][1]}
    assert last["/sagittal/rest"] == []
    assert last["/sagittal/speech"] == [0]
    assert last["/sagittal/ll_y"] == [pytest.approx(default.anatomy.rest[default.channels.index("ll_y")])]


def test_vmc_sends_arkit_shapes_instead_of_the_vowels_on_request(default, receiver):
    track = default.configured(post=Vmc.posts).invert(*sagittal.read_audio(DEMO_SPEECH)).rows(slice(100, 101))
    sink = Vmc(f"vmc://{receiver.address}?shapes=arkit,perfectsync")
    sink.frames(track)
    sink.close()
    wait_until(receiver.get_faces)
    ((_, face),) = receiver.get_faces()
    expected = {alias: track[name][0] for name in BLENDSHAPES for alias in (name, name[0].upper() + name[1:])}
    assert face == pytest.approx(expected)


@needs("espeak-ng")
def test_a_piped_burst_is_paced_and_ends_at_rest(serve, receiver, synthesised, tmp_path):
    (tmp_path / "burst").write_bytes(synthesised)
    with (tmp_path / "burst").open() as burst:
        assert serve("-", "--sink", f"vmc://{receiver.address}", stdin=burst).finish() == 0
    receiver.finish()
    times, faces = zip(*receiver.get_faces())
    assert all(list(face) == list(faces[0]) for face in faces)
    assert {*faces[0]} == {*VRM0, *VRM1}
    assert all(face[old] == face[new] for face in faces for old, new in zip(VRM0, VRM1))
    assert max(face["A"] for face in faces) > 0.5
    assert len(faces) >= 1.8 * 60
    assert times[-1] - times[0] > MIN_PACED_DURATION_S
    assert not any(faces[-1].values())


@needs("espeak-ng")
@pytest.mark.parametrize("ending", ["flush", "cancel", "disconnect"])
def test_a_clients_speech_moves_the_avatar_and_every_ending_leads_to_rest(serve, receiver, synthesised, ending):
    server = serve("--sink", f"vmc://{receiver.address}?shapes=vrm1&rate=30")
    pcm = synthesised[44:] * (1 if ending == "flush" else 10)
    client = RawClient(server.url, {"type": "start", "sample_rate": 22050}, {"type": "audio", "data": pcm})
    threading.Thread(target=client.next, args=("flushed", "hello" if ending == "disconnect" else "")).start()
    if ending != "flush":
        wait_until(lambda: any(face["aa"] > 0.3 for _, face in receiver.get_faces()))
    client.socket.shutdown(socket.SHUT_RDWR) if ending == "disconnect" else client.send({"type": ending})
    wait_until(lambda: receiver.packets and time.monotonic() - receiver.packets[-1][0] > 1)
    times, faces = zip(*receiver.get_faces())
    assert list(faces[-1].items()) == [(name, 0) for name in VRM1]
    if ending == "flush":
        assert len(faces) >= 1.8 * 30
        assert times[-1] - times[0] > MIN_PACED_DURATION_S
    else:
        assert len(faces) < 9 * 30


@needs("espeak-ng")
def test_the_manuals_voice_agent_says_both_sentences(receiver, tmp_path):
    """It is run here, with the test's own receiver, so that it cannot move an avatar that the developer has open."""
    (script,) = re.findall(
        r"```shell\n(sagittal serve --sink.*?)```", (ROOT / "docs/avatars.md").read_text(), re.DOTALL
    )
    script = script.replace("vmc://127.0.0.1", f"vmc://{receiver.address}")
    command = ["bash", "-ec", f'PATH="{Path(SAGITTAL).parent}:$PATH"\n{script}wait']
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True, timeout=120).stdout
    receiver.finish()
    seconds, faces = sum(map(int, re.findall(r"\d+", output))) / 100, receiver.get_faces()
    assert seconds > 1
    assert len(faces) > 50 * seconds
    assert faces[-1][0] - faces[0][0] > seconds - 0.3
    assert not any(faces[-1][1].values())
