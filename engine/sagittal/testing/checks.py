"""The conformance checks. Each takes a model, and raises `ConformanceError` with what to fix."""

import tempfile
import time
from collections.abc import Callable
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from ..core.constants import FRAME_MS, FRAME_RATE, HOP, SAMPLE_RATE, Array
from ..core.errors import SagittalError, unknown_name
from ..core.options import Settings
from ..corpora.building import build
from ..inference.lookahead import LookaheadLimit
from ..inference.model import Model, load
from ..plugin.registry import installed
from ..tracks.track import Track
from .synthetic import utterance, write_corpus

TOLERANCE_MM = 0.01
MAX_RELABELLED_FRACTION = 0.02  # a rounding difference may change a frame's phone or other label


class ConformanceError(AssertionError):
    """A stage breaks a rule that streaming depends on. The message gives the symptom and the remedy."""


def model_with(name: str, settings: Settings | None = None) -> Model:
    """Build a model on synthetic speech with the method, features or post stage `name`, and `settings`."""
    registry = installed()
    with tempfile.TemporaryDirectory() as directory:
        corpus = write_corpus(Path(directory))
        if name in registry.methods:
            return build(name, corpus, settings)
        method, features = registry.defaults["testing-method"], registry.defaults["features"]
        if name in registry.features:
            return build(method, corpus, {"features": name, **(settings or {})})
        if name in registry.posts:
            return build(method, corpus, {"features": features, **(settings or {})}, post=[name])
    raise unknown_name("stage", name, [*registry.methods.items, *registry.features.items, *registry.posts.items])


def check_completeness(model: Model) -> None:
    """Frames are finite and none is missing."""
    speech = utterance(1)[0]
    corrupted = speech.copy()
    corrupted[8000:9000] = np.nan
    cases = {
        "speech": speech,
        "silence": 0 * speech,
        "clipping": np.clip(100 * speech, -1, 1),
        "NaN samples": corrupted,
    }
    for case, audio in (cases | {f"{count} samples": speech[4000 : 4000 + count] for count in (1, 161, 900)}).items():
        for lookahead in _list_lookaheads(model):
            try:
                frame_count = len(model.invert(audio, SAMPLE_RATE, lookahead=lookahead))
            except SagittalError as error:
                raise ConformanceError(f"on {case}, {error}") from error
            if frame_count != -(-len(audio) // HOP):
                raise ConformanceError(f"{case} gave {frame_count} frames; return one per input frame")


def check_block_invariance(model: Model) -> None:
    """Block size does not matter."""
    for rate, lookahead in zip((SAMPLE_RATE, 44100, SAMPLE_RATE), _list_lookaheads(model, 44100)):
        audio = utterance(2, sample_rate=rate)[0]
        expected = model.invert(audio, rate, lookahead=lookahead)
        random_cuts = np.sort(np.random.default_rng(0).integers(len(audio), size=40))
        for cuts in (np.arange(0, len(audio), rate // FRAME_RATE), random_cuts):
            _assert_same_track(
                expected,
                Track.join(model.stream(rate, lookahead=lookahead).run(np.split(audio, cuts))),
                "the output depends on how the audio is cut into blocks",
                "keep state between calls, use no statistic of a block, and anchor chunks to frame numbers",
            )


def check_lookahead(model: Model) -> None:
    """The declared lookahead is true."""
    for rate in (SAMPLE_RATE, 44100, 48000):
        audio, other = (utterance(seed, 1.5, rate)[0] for seed in (3, 4))
        for lookahead in _list_lookaheads(model, rate)[:2]:
            declared_ms = model.lookahead_ms(lookahead, rate)
            original = model.invert(audio, rate, lookahead=lookahead)
            for frame_count in (48, 61):
                cut = int(((frame_count - 1) * FRAME_MS + declared_ms) * rate / 1000) + 1
                changed = model.invert(np.concatenate([audio[:cut], 3 * other[cut:]]), rate, lookahead=lookahead)
                _assert_same_track(
                    original.rows(slice(frame_count)),
                    changed.rows(slice(frame_count)),
                    f"at {rate} Hz, audio more than the declared {declared_ms:.4g} ms after a frame changed it",
                    "declare a longer lookahead, or decide frame t from the frames up to t + request.lookahead alone",
                )


def check_stream_independence(model: Model) -> None:
    """Streams are independent."""
    recordings = [utterance(seed, 1.0)[0] for seed in (5, 6, 7)]
    blocks = [np.split(audio, np.arange(2 * HOP, len(audio), 2 * HOP)) for audio in recordings]
    expected_tracks = [Track.join(model.stream(SAMPLE_RATE).run(stream_blocks)) for stream_blocks in blocks]
    batch = model.batch(SAMPLE_RATE)
    stream_ids = [batch.open() for _ in recordings]
    steps = zip_longest(blocks[0], blocks[1], [recordings[2][:0]] * 5 + blocks[2])  # the third stream starts late
    results = chain(
        (batch.push({n: block for n, block in zip(stream_ids, step) if block is not None}) for step in steps),
        map(batch.flush, stream_ids),
    )
    tracks = []
    for frames in results:
        if frames.errors:
            raise ConformanceError(f"with several streams open, {next(iter(frames.errors.values()))}")
        tracks.append(frames.tracks())
    for expected, stream_id in zip(expected_tracks, stream_ids):
        _assert_same_track(
            expected,
            Track.join(by_id[stream_id] for by_id in tracks if stream_id in by_id),
            "one stream changes another's output",
            "keep all state in the stream that open() returns, and never modify the stage or its parts",
        )


def check_reloading(model: Model) -> None:
    """A saved model reloads to the same output."""
    audio = utterance(8)[0]
    with tempfile.TemporaryDirectory() as directory:
        model.save(Path(directory, "saved.model"))
        reloaded = load(Path(directory, "saved.model"))
    _assert_same_track(
        model.invert(audio, SAMPLE_RATE),
        reloaded.invert(audio, SAMPLE_RATE),
        "the model gives another output after it is saved and loaded",
        "return everything that it learns as parts, and seed anything random",
    )


CHECKS: tuple[Callable[[Model], None], ...] = (
    check_completeness,
    check_block_invariance,
    check_lookahead,
    check_stream_independence,
    check_reloading,
)
"""The checks that `assert_conforms` runs. Each takes a model, such as one from `model_with`."""


def cost(
    model: Model, audio: Array | None = None, block_ms: float = FRAME_MS, lookahead: LookaheadLimit = None
) -> float:
    """Return the CPU seconds that `model` needs per second of 16 kHz `audio`, in blocks of `block_ms`."""
    audio = utterance(9, 5.0)[0] if audio is None else audio
    block_size = int(block_ms * SAMPLE_RATE / 1000)
    blocks = (audio[start : start + block_size] for start in range(0, len(audio), block_size))
    model.warm_up()
    start_time = time.process_time()
    for _ in model.stream(SAMPLE_RATE, lookahead=lookahead).run(blocks):
        pass
    return (time.process_time() - start_time) * SAMPLE_RATE / len(audio)


def assert_conforms(subject: str | Model, settings: Settings | None = None) -> None:
    """Run every check on `subject`: a model, or the name of a stage to build with `settings`."""
    model = model_with(subject, settings) if isinstance(subject, str) else subject
    for check in CHECKS:
        check(model)


def _list_lookaheads(model: Model, rate: int = SAMPLE_RATE) -> list[LookaheadLimit]:
    """Return the model's default, minimum and maximum lookahead."""
    optional_frames = sum(stage.lookahead.live - stage.lookahead.least for stage in model.stages)
    return [None, model.lookahead_ms(None, rate) - optional_frames * FRAME_MS + 0.01, "all"]


def _assert_same_track(expected: Track, actual: Track, symptom: str, remedy: str) -> None:
    if len(expected) != len(actual):
        raise ConformanceError(f"{symptom} ({len(actual)} frames, not {len(expected)}); {remedy}")
    differences = np.abs(expected.values - actual.values).max(axis=1)
    if differences.max() > TOLERANCE_MM:
        frame = int(np.argmax(differences > TOLERANCE_MM))
        raise ConformanceError(f"{symptom} (frame {frame} differs by {differences[frame]:.3f} mm); {remedy}")
    for name, column in expected.extras.items():
        if column.dtype.kind == "f":
            matches = np.allclose(actual.extras[name], column, rtol=1e-4, atol=TOLERANCE_MM, equal_nan=True)
        else:
            matches = bool(np.mean(actual.extras[name] != column) <= MAX_RELABELLED_FRACTION)
        if not matches:
            raise ConformanceError(f"{symptom} (the column {name!r} differs); {remedy}")
