"""The Pipecat processor, between a mock synthesiser and Pipecat's own output transport with a mock device."""

import asyncio
from contextlib import asynccontextmanager

import numpy as np
import pytest
from support import import_extra, wait_until_async

import sagittal
import sagittal.testing

import_extra("pipecat")

from pipecat.frames.frames import EndFrame, InterruptionFrame, TTSAudioRawFrame, TTSSpeakFrame  # noqa: E402
from pipecat.pipeline.pipeline import Pipeline  # noqa: E402
from pipecat.pipeline.worker import PipelineParams, PipelineWorker  # noqa: E402
from pipecat.services.tts_service import TTSService  # noqa: E402
from pipecat.transports.base_output import BaseOutputTransport  # noqa: E402
from pipecat.transports.base_transport import TransportParams  # noqa: E402
from pipecat.workers.runner import WorkerRunner  # noqa: E402

from sagittal.live.pipecat import FaceProcessor  # noqa: E402

pytestmark = pytest.mark.slow
RATE, TRANSPORT_CHUNK_S = 16000, 0.04


class MockSynthesiser(TTSService):
    def __init__(self, pcm, chunk_bytes):
        super().__init__(sample_rate=RATE, push_start_frame=True, push_stop_frames=True)
        self.chunks = [pcm[start : start + chunk_bytes] for start in range(0, len(pcm), chunk_bytes)]

    async def run_tts(self, text, context_id):
        for chunk in self.chunks:
            yield TTSAudioRawFrame(chunk, RATE, 1, context_id=context_id)


class MockOutput(BaseOutputTransport):
    """Records each face with the seconds of audio before it. Playback blocks at `pause_s` until `resumed` is set."""

    def __init__(self, pause_s):
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))
        self.audio, self.faces, self.pause_s = b"", [], pause_s
        self.resumed, self.paused, self.interrupted = asyncio.Event(), False, False

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        self.interrupted |= isinstance(frame, InterruptionFrame)

    async def write_audio_frame(self, frame):
        self.audio += frame.audio
        if len(self.audio) / 2 / RATE >= self.pause_s:
            self.paused = True
            await self.resumed.wait()
        return True

    async def send_message(self, frame):
        self.faces.append((len(self.audio) / 2 / RATE, frame.message["data"]))

    def count_rest_frames(self):
        return sum(face["time"] is None for _, face in self.faces)


@pytest.fixture(scope="module")
def model(default):
    return default.configured(post=["visemes"])


@pytest.fixture(scope="module")
def samples():
    return (sagittal.testing.utterance(77, 2.0)[0] * 32767).astype("<i2")


@asynccontextmanager
async def run_agent(model, samples, chunk_bytes, pause_s=np.inf):
    output = MockOutput(pause_s)
    pipeline = Pipeline([MockSynthesiser(samples.tobytes(), chunk_bytes), FaceProcessor(model), output])
    worker = PipelineWorker(pipeline, params=PipelineParams(audio_out_sample_rate=RATE), enable_rtvi=False)
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    run_task = asyncio.create_task(runner.run())
    try:
        await worker.queue_frame(TTSSpeakFrame("Hello."))
        yield worker, output
    finally:
        output.resumed.set()
        await worker.queue_frame(EndFrame())
        await asyncio.wait_for(run_task, 30)


@pytest.mark.parametrize("chunk_bytes", [321, 4096, 64000])
async def test_frames_leave_in_time_with_the_audio_for_any_chunk_size(model, samples, chunk_bytes):
    async with run_agent(model, samples, chunk_bytes) as (_, output):
        await wait_until_async(output.count_rest_frames)
    played_s, faces = zip(*output.faces[:-1])
    expected = sagittal.retime(model.invert(samples, RATE, lookahead=None), 30)
    assert output.audio == samples.tobytes()
    np.testing.assert_allclose([face["values"] for face in faces], expected.values, atol=0.05)
    np.testing.assert_allclose(expected.times - played_s, TRANSPORT_CHUNK_S / 2, atol=TRANSPORT_CHUNK_S / 2 + 1e-4)
    assert output.faces[-1][1]["viseme_sil"] == 1


async def test_an_interruption_returns_the_face_to_rest_and_the_next_utterance_is_whole(model, samples):
    async with run_agent(model, samples, 4096, pause_s=1) as (worker, output):
        await wait_until_async(lambda: output.paused)
        face_count = len(output.faces)
        await worker.queue_frame(InterruptionFrame())
        await wait_until_async(lambda: output.interrupted)
        output.resumed.set()
        await wait_until_async(output.count_rest_frames)
        [(_, rest)] = output.faces[face_count:]
        await worker.queue_frame(TTSSpeakFrame("Again."))
        await wait_until_async(lambda: output.count_rest_frames() == 2)
    assert rest["viseme_sil"] == 1
    np.testing.assert_allclose(rest["values"], model.anatomy.rest, atol=0.01)
    assert output.audio == samples[:RATE].tobytes() + samples.tobytes()
    assert [face["seq"] for _, face in output.faces[face_count + 1 : -1]] == list(range(60))
