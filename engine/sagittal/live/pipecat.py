"""A Pipecat processor that gives a voice agent a face. It needs the `pipecat` extra."""

import asyncio
from dataclasses import dataclass, replace

import numpy as np
from pipecat.frames.frames import (
    EndFrame,
    Frame,
    InterruptionFrame,
    OutputTransportMessageFrame,
    TTSAudioRawFrame,
    TTSStartedFrame,
    TTSStoppedFrame,
)
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor

from ..core.constants import SAMPLE_RATE
from ..inference.lookahead import LookaheadLimit
from ..inference.model import Model, load
from ..tracks.retiming import Retimer
from ..tracks.track import Track
from .protocol import messages

__all__ = ["FaceFrame", "FaceProcessor"]


@dataclass
class FaceFrame(OutputTransportMessageFrame):
    """An RTVI server message, which the output transport sends to its client. `message["data"]` is a `frame`."""


class _Utterance:
    """One utterance's stream, and its audio that waits for the frames that describe it."""

    def __init__(self, first: TTSAudioRawFrame, model: Model, lookahead: LookaheadLimit, frame_rate: float) -> None:
        self.first = first
        self._pipeline = model.stream(first.sample_rate, lookahead=lookahead, audio_channels=first.num_channels)
        self._retimer = Retimer(frame_rate)
        self._sample_bytes = 2 * first.num_channels
        self._audio, self._partial_sample, self._sent_bytes = bytearray(), b"", 0

    def accepts(self, frame: TTSAudioRawFrame) -> bool:
        names = ("sample_rate", "num_channels", "context_id", "transport_destination", "interruptible")
        return all(getattr(frame, name) == getattr(self.first, name) for name in names)

    def push(self, audio: bytes) -> list[Frame]:
        self._audio += audio
        data = self._partial_sample + audio
        size = len(data) - len(data) % self._sample_bytes
        self._partial_sample = data[size:]
        return self._interleave(self._retimer.push(self._pipeline.push(data[:size])))

    def flush(self) -> list[Frame]:
        frames = self._interleave(self._retimer.push(self._pipeline.flush())) + self._interleave(self._retimer.flush())
        return frames + self._pop_audio(len(self._audio))

    def _interleave(self, track: Track) -> list[Frame]:
        """Return each frame of `track`, preceded by the audio up to its time."""
        frames = []
        for message in messages.frames(track):
            end_bytes = round(message["time"] * self.first.sample_rate) * self._sample_bytes
            frames += self._pop_audio(min(end_bytes - self._sent_bytes, len(self._audio)))
            frames.append(self.copy_routing(_make_face_frame(message)))
        return frames

    def _pop_audio(self, byte_count: int) -> list[Frame]:
        if not byte_count:
            return []
        frame = replace(self.first, audio=bytes(self._audio[:byte_count]))
        frame.metadata = dict(self.first.metadata)
        del self._audio[:byte_count]
        self._sent_bytes += byte_count
        return [self.copy_routing(frame)]

    def copy_routing(self, frame: Frame) -> Frame:
        """Give `frame` the audio's destination and interruptibility, so that both share the transport's queue."""
        frame.transport_destination, frame.interruptible = self.first.transport_destination, self.first.interruptible
        return frame


class FaceProcessor(FrameProcessor):
    """Adds a `FaceFrame` for each video frame of synthesised speech. It goes between the TTS service and the output.

    It cuts the audio at each frame's time and inserts the frame there, so the transport sends both in step. The face
    returns to rest after each utterance and on an interruption.

    Args:
        model: By default, the default model with `visemes` and `blendshapes`. Processors may share one.
        frame_rate: Frames per second.
        lookahead: The maximum lookahead in ms. Audio is held until so much more has been synthesised.
    """

    def __init__(self, model: Model | None = None, *, frame_rate: float = 30, lookahead: float | None = None) -> None:
        super().__init__()
        self._model = model or load(post=["visemes", "blendshapes"])
        self._frame_rate, self._lookahead = frame_rate, lookahead
        self._utterance: _Utterance | None = None
        silence = self._model.invert(np.zeros(SAMPLE_RATE // 2), SAMPLE_RATE, lookahead=lookahead)
        self._rest_message = messages.frames(Retimer(frame_rate).push(silence))[-1] | {"seq": None, "time": None}

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if direction is FrameDirection.DOWNSTREAM and isinstance(frame, TTSAudioRawFrame):
            if self._utterance and not self._utterance.accepts(frame):
                await self._end_utterance()
            if not self._utterance:
                self._utterance = _Utterance(frame, self._model, self._lookahead, self._frame_rate)
            await self._push_frames(await asyncio.to_thread(self._utterance.push, frame.audio))
        elif isinstance(frame, InterruptionFrame):
            if self._utterance and self._utterance.first.interruptible:
                self._utterance = None
            await self.push_frame(frame, direction)
            # Even without an utterance, since the transport has discarded its queue, with the last rest frame in it.
            await self.push_frame(_make_face_frame(self._rest_message))
        else:
            if direction is FrameDirection.DOWNSTREAM and isinstance(
                frame, TTSStartedFrame | TTSStoppedFrame | EndFrame
            ):
                await self._end_utterance()
            await self.push_frame(frame, direction)

    async def _end_utterance(self) -> None:
        utterance, self._utterance = self._utterance, None
        if utterance:
            await self._push_frames([*utterance.flush(), utterance.copy_routing(_make_face_frame(self._rest_message))])

    async def _push_frames(self, frames: list[Frame]) -> None:
        for frame in frames:
            await self.push_frame(frame)


def _make_face_frame(message: messages.Message) -> FaceFrame:
    return FaceFrame({"label": "rtvi-ai", "type": "server-message", "data": message})
