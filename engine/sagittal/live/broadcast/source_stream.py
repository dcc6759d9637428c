"""The server's own source as one more stream of a scheduler."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ...audio.framing import as_floats
from ...core.constants import FRAME_RATE, Array
from ...inference.model import Model
from ...tracks.track import Track
from ..config import ServerConfig
from ..scheduling.batch_pool import Round, Slot, StreamSettings
from ..scheduling.scheduler import SchedulerPool


class SourceStream:
    """A `ScheduledStream` for `config.source`, whose caller awaits the frames of each block.

    The audio starts at frame `first_seq` of the broadcast. Frames before `next_seq` only warm up the model's state,
    and are dropped.
    """

    def __init__(
        self,
        schedulers: SchedulerPool,
        config: ServerConfig,
        model: Model,
        extras: Iterable[str],
        first_seq: int,
        next_seq: int,
    ) -> None:
        source = config.source
        assert source is not None
        self.model, self._first_seq, self.next_seq = model, first_seq, next_seq
        self.lookahead_ms = model.lookahead_ms(config.lookahead, source.sample_rate)
        self._settings = StreamSettings(
            source.sample_rate, "f32le", source.audio_channels, config.channel, config.lookahead, frozenset(extras)
        )
        self._schedulers = schedulers
        self._scheduler = schedulers.add_stream(model, self, self._settings)
        self.slot: Slot | None = None
        self._pending_audio: Array | None = None  # None requests a flush
        self._processed_samples = 0
        self._tracks: list[Track] = []
        self._error: Exception | None = None
        self._done = asyncio.Event()

    async def push(self, audio: Array) -> Track | None:
        """Invert `audio`, of shape (samples, audio_channels), and return the completed frames, if any."""
        return await self._run_turns(as_floats(audio, self._settings.audio_channels))

    async def flush(self) -> Track | None:
        return await self._run_turns(None)

    def close(self) -> None:
        self._schedulers.remove_stream(self.model, self)

    async def _run_turns(self, audio: Array | None) -> Track | None:
        self.slot = self.slot or await self._scheduler.get_slot(self)
        self._pending_audio, self._tracks = audio, []
        self._done.clear()
        self._scheduler.mark_ready(self)
        await self._done.wait()
        if self._error:
            raise self._error
        return Track.join(self._tracks) if len(self._tracks) > 1 else next(iter(self._tracks), None)

    def add_turn(self, round: Round, max_seconds: float) -> bool:
        assert self.slot is not None
        if self._pending_audio is None:
            round.endings.append((self.slot, True))
        elif not self._error:
            is_alone = len(self._scheduler.streams) == 1  # then short turns would only add overhead
            sample_count = len(self._pending_audio) if is_alone else int(max_seconds * self._settings.sample_rate)
            block, self._pending_audio = self._pending_audio[:sample_count], self._pending_audio[sample_count:]
            round.audio.append((self.slot, np.asarray(block, "<f4").tobytes()))
            self._processed_samples += len(block)
            if len(self._pending_audio):
                return True
        round.callbacks.append(self._done.set)
        return False

    def pop_processed_seconds(self) -> float:
        sample_count, self._processed_samples = self._processed_samples, 0
        return sample_count / self._settings.sample_rate

    def on_track(self, track: Track, retimed: Track) -> None:
        seq = track.seq + self._first_seq
        track = replace(track, times=seq / FRAME_RATE)
        if len(seq) and seq[0] < self.next_seq:
            track = track.rows(seq >= self.next_seq)
        if len(track):
            self.next_seq += len(track)
            self._tracks.append(track)

    def on_error(self, error: Exception) -> None:
        self._error = error

    def on_packed_frames(self, data: bytes, offsets: list[int], start: int, stop: int) -> None:
        raise AssertionError("a source stream has needs_tracks")

    def on_utterance_end(self) -> None:
        pass
