"""Selection of the audio channel that contains speech.

A downmix could attenuate or cancel the voice, and the loudest channel may be a sync tone, hum or an electroglottograph.
Speech is detected by the continual change in the relative levels of its frequency bands.
"""

from collections import deque
from collections.abc import Iterable

import numpy as np

from ..core.constants import Array
from ..core.errors import SagittalError

MAX_AUDIO_CHANNELS = 64
STEP_S = 0.04
BAND_EDGES_HZ = (100, 400, 750, 1150, 1650, 2250, 2950, 3800)
FLOOR_STEPS = 25  # a band's floor is its lowest level in the last second
OVER_FLOOR_DB = 9
BELOW_PEAK_DB = 40  # a band further below the strongest one is spectral leakage
MIN_ACTIVE_BANDS = 2
ONSET_DECAY = 0.8  # per step, of the score for sustained non-tonal onsets
STEADY_DB, MOVING_DB = 2.5, 5.5  # changes of band balance that score 0 and 1
TONE_DB = 0.5  # a voice's level varies by more than this per step
SILENT_DB, QUIET_ROOM_DB = -110, -55
MIN_SCORE, LIVE_THRESHOLD, BUFFERED_THRESHOLD = 0.4, 2, 20  # clear speech scores about 5 per second
MODULATION_DB, MIN_MODULATION_STEPS = 1.5, 6
TIE_RATIO = 0.7
MAX_BUFFER_S, MAX_BUFFER_SAMPLES = 60, 1 << 24


class ChannelSelector:
    """Reduces (samples, channels) to (samples,), independently of the block size.

    It outputs the best-scoring channel until one reaches the speech threshold, then locks onto that one, so that two
    speakers are never spliced. `may_wait` buffers the audio until then. `channel` (1-based) disables the selection.
    """

    def __init__(
        self, sample_rate: int, audio_channels: int, channel: int | None = None, may_wait: bool = False
    ) -> None:
        if not 1 <= audio_channels <= MAX_AUDIO_CHANNELS:
            raise SagittalError(
                f"audio must have 1 to {MAX_AUDIO_CHANNELS} channels, not {audio_channels}; "
                "its shape is (samples,) or (samples, channels)"
            )
        if channel is not None and channel not in range(1, audio_channels + 1):
            raise SagittalError(f"the audio has no channel {channel}; it has {audio_channels}, numbered from 1")
        self.channel = 1 if audio_channels == 1 else channel and int(channel)
        """The selected channel (1-based), or None before the selection."""
        if self.channel:
            return
        self._scorer = _SpeechScorer(int(sample_rate), audio_channels)
        self._threshold = BUFFERED_THRESHOLD if may_wait else LIVE_THRESHOLD
        self._max_buffered = min(MAX_BUFFER_S * sample_rate, MAX_BUFFER_SAMPLES // audio_channels) if may_wait else 0
        self._buffer: deque[Array] = deque()
        self._partial_step = np.empty((0, audio_channels), np.float32)
        self._best_index = 0

    def push(self, samples: Array) -> Array:
        if self.channel:
            return samples[:, self.channel - 1]
        step, outputs = self._scorer.step, [np.empty(0, np.float32)]
        while len(samples) and not self.channel:
            part, samples = np.split(samples, [step - len(self._partial_step)])
            self._partial_step = np.concatenate([self._partial_step, part])
            if not self._max_buffered:
                outputs.append(self._select_provisionally(part))
            if len(self._partial_step) == step:
                outputs += self._score_step()
        if self.channel:
            outputs.append(samples[:, self.channel - 1])
        return np.concatenate(outputs)

    def flush(self) -> Array:
        """Return the buffered audio, selecting the best channel if none has been selected."""
        if self.channel:
            return np.empty(0, np.float32)
        self.channel = self._best_index + 1
        buffered = [*self._buffer, self._partial_step] if self._max_buffered else [self._partial_step[:0]]
        return np.concatenate([step[:, self._best_index] for step in buffered])

    def _select_provisionally(self, part: Array) -> Array:
        """Use the quietest channel until a signal has been scored, since the first sound may be a beep."""
        if self._scorer.has_signal[self._best_index]:
            return part[:, self._best_index]
        quietest = np.maximum.accumulate(np.abs(self._partial_step)).argmin(axis=1)[-len(part) :]
        return part[np.arange(len(part)), quietest]

    def _score_step(self) -> list[Array]:
        """Score the step just completed, and return the audio that can leave the buffer."""
        step_samples, self._partial_step = self._partial_step, self._partial_step[:0]
        self._scorer.update(step_samples)
        self._best_index = self._scorer.find_best_channel()
        if self._scorer.speech_scores.max() >= self._threshold:
            self.channel = self._best_index + 1
        elif not self._max_buffered:
            self.channel = self._scorer.find_only_modulated_channel()
        if self._max_buffered:
            self._buffer.append(step_samples)
        keep_count = 0 if self.channel else int(self._max_buffered // len(step_samples))
        return [self._buffer.popleft()[:, self._best_index] for _ in range(len(self._buffer) - keep_count)]


def speech_channel(blocks: Iterable[Array], sample_rate: int) -> int:
    """Return the 1-based channel that `invert` selects from `blocks` of (samples, channels) at `sample_rate`.

    Only the blocks needed for the decision are read: `speech_channel(file.blocks(), file.sample_rate)`.
    """
    selector = None
    for block in blocks:
        selector = selector or ChannelSelector(sample_rate, block.shape[1], may_wait=True)
        selector.push(np.nan_to_num(block, posinf=0, neginf=0))
        if selector.channel:
            return selector.channel
    if selector:
        selector.flush()
    return (selector and selector.channel) or 1


class _SpeechScorer:
    """Accumulates a speech score per channel, one step at a time."""

    def __init__(self, sample_rate: int, audio_channels: int) -> None:
        self.step = max(round(STEP_S * sample_rate), 1)
        self._taper = np.hanning(self.step)[:, None] / self.step
        frequencies, edges = np.fft.rfftfreq(self.step, 1 / sample_rate), np.array(BAND_EDGES_HZ)[:, None]
        self._bands = ((frequencies >= edges[:-1]) & (frequencies < edges[1:])).astype(float)
        self._levels = np.full((FLOOR_STEPS, len(self._bands), audio_channels), np.nan)  # in dB, the latest first
        self.has_signal = np.zeros(audio_channels, bool)
        self.speech_scores = np.zeros(audio_channels)
        self._modulation_counts = np.zeros(audio_channels)
        self._power = np.zeros(audio_channels)
        self._onset_scores = np.zeros(audio_channels)

    def update(self, samples: Array) -> None:
        power = self._bands @ np.abs(np.fft.rfft((samples - samples.mean(axis=0)) * self._taper, axis=0)) ** 2
        self._levels = np.concatenate([10 * np.log10(power[None] + 1e-14), self._levels[:-1]])
        self.has_signal |= self._levels[0].max(axis=0) > SILENT_DB
        recent, floor = self._levels[:3], np.fmin.reduce(self._levels)
        threshold = np.maximum(
            np.maximum(floor + OVER_FLOOR_DB, SILENT_DB), recent.max(1, keepdims=True) - BELOW_PEAK_DB
        )
        active = recent > threshold
        self._power += (power * active[0]).sum(axis=0)
        sustained = active[0] & active[1] & (abs(recent[0] - recent[1]) > TONE_DB)
        self._onset_scores = ONSET_DECAY * self._onset_scores + (sustained.sum(axis=0) >= MIN_ACTIVE_BANDS)

        bands = active.all(axis=0)
        count = bands.sum(axis=0)
        # Require a change in both steps, so that the edges of a beep do not score.
        changes = np.where(bands, recent[:2] - recent[1:], 0)
        changes = bands * (changes - changes.sum(axis=1, keepdims=True) / np.maximum(count, 1))
        balance_change = np.sqrt((changes**2).sum(axis=1) / np.maximum(count - 1, 1)).min(axis=0)
        self.speech_scores += ((balance_change - STEADY_DB) / (MOVING_DB - STEADY_DB)).clip(0, 1) * count / len(bands)
        loudness = 10 * np.log10((10 ** (recent / 10)).sum(axis=1))
        self._modulation_counts += (count > 0) & (abs(np.diff(loudness, axis=0)).min(axis=0) > MODULATION_DB)

    def find_only_modulated_channel(self) -> int | None:
        """Return the only channel with syllabic level modulation, if any. Unlike band balance, that survives noise."""
        second, best = np.sort(self._modulation_counts)[-2:]
        return int(self._modulation_counts.argmax()) + 1 if best >= MIN_MODULATION_STEPS and second == 0 else None

    def find_best_channel(self) -> int:
        """Return the index of the loudest channel among those that score near the best, as two microphones do."""
        for score in (self.speech_scores, self._onset_scores):
            if score.max() > MIN_SCORE:
                return int(np.where(score >= TIE_RATIO * score.max(), self._power, -1).argmax())
        loudest = np.fmax.reduce(self._levels, axis=(0, 1))
        # Before any speech, prefer room noise to a silent channel, and a silent channel to a tone.
        return int(np.where(loudest > SILENT_DB, loudest, QUIET_ROOM_DB).argmin())
