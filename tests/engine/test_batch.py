"""A stream in a batch gives the same frames as a single stream, whichever others open, end or fail."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

import sagittal
from sagittal import BatchStream, EachFrame, Lookahead, SagittalError, Stream, Track
from sagittal.testing import utterance

RECORDINGS = [(utterance(seed, 1.0)[0] * 20000).astype(np.int16) for seed in range(4)]


def assert_same_track(actual, expected):
    np.testing.assert_array_equal(actual.seq, expected.seq)
    np.testing.assert_allclose(actual.values, expected.values, atol=0.01)
    assert actual.extras.keys() == expected.extras.keys()
    for name, column in expected.extras.items():
        if column.dtype.kind == "f":
            np.testing.assert_allclose(actual[name], column, atol=0.01, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], column, name)


@pytest.fixture(scope="module")
def model_with_posts():
    return sagittal.load(post=["smooth", "pitch", "blendshapes"])


@pytest.mark.slow
@settings(max_examples=15)
@given(st.sampled_from([16000, 44100, 8000]), st.sampled_from([None, "all"]), st.integers(0, 10**6))
def test_streams_open_and_end_with_any_block_sizes(model_with_posts, rate, lookahead, seed):
    rng, batch = np.random.default_rng(seed), model_with_posts.batch(rate, lookahead=lookahead)
    sizes = [rate // 50] * 5 + [0, 1, 77, rate // 9]
    queued, active, chunks = [audio[: rng.integers(1, 8000)] for audio in RECORDINGS * 2], {}, {}
    while queued or active:
        if queued and rng.random() < 0.4:
            stream_id = batch.open()
            active[stream_id], chunks[stream_id] = (queued.pop(), 0), []
        blocks = {}
        for stream_id in rng.permutation(list(active))[: rng.integers(1, 9)].tolist():
            audio, start = active[stream_id]
            block = audio[start : start + rng.choice(sizes)]
            blocks[stream_id], active[stream_id] = block.tobytes() if seed % 2 else block, (audio, start + len(block))
        for stream_id, track in batch.push(blocks).tracks().items():
            chunks[stream_id].append(track)
        for stream_id in [stream_id for stream_id, (audio, start) in active.items() if start == len(audio)]:
            stream_chunks = [*chunks.pop(stream_id), *batch.flush(stream_id).tracks().values()]
            assert_same_track(
                Track.join(stream_chunks), model_with_posts.invert(active.pop(stream_id)[0], rate, lookahead=lookahead)
            )
    assert not len(batch)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gmem", ROOT / "tests/stored/gmem.model"])
def test_a_search_takes_the_same_path_when_its_network_is_shared(name):
    model, length = sagittal.load(name), min(map(len, RECORDINGS))
    batch = model.batch(16000)
    chunks = {batch.open(): [] for _ in RECORDINGS}
    for start in range(0, length, 320):
        blocks = {stream_id: audio[:length][start : start + 320] for stream_id, audio in zip(chunks, RECORDINGS)}
        for stream_id, track in batch.push(blocks).tracks().items():
            chunks[stream_id].append(track)
    for (stream_id, stream_chunks), audio in zip(chunks.items(), RECORDINGS):
        actual = Track.join([*stream_chunks, *batch.flush(stream_id).tracks().values()])
        assert_same_track(actual, model.invert(audio[:length], 16000, lookahead=None))


def reject_loud_frames(frames):
    if frames["level"].max() > 0:
        raise ValueError("too loud")


class Counting(Stream):
    def __init__(self):
        self.frame_count = 0

    def push(self, frames):
        self.frame_count += len(frames["level"])
        reject_loud_frames(frames)
        return {"count": np.arange(self.frame_count - len(frames["level"]), self.frame_count)}


class CountingBatch(BatchStream):
    def start(self, first):
        return {"frame_count": 0}

    def step(self, frames, state):
        reject_loud_frames(frames)
        count = frames["level"].shape[1]
        output = {"count": state["frame_count"][:, None] + np.arange(count)}
        return output, {"frame_count": state["frame_count"] + count}


def add_nan_if_loud(frames):
    frames["values"] += np.where(frames["level"] > 0, np.nan, 1)[:, None]
    return frames["values"]


@pytest.fixture
def make_model(default):
    def create(make_stream, lookahead=0):
        attributes = {"name": "custom", "open": lambda *_: make_stream(), "lookahead": Lookahead.fixed(lookahead)}
        sagittal.installed().posts.add("custom", type("Custom", (sagittal.Post,), attributes), "tests")
        return default.configured(post=["custom"])

    yield create
    sagittal.installed.cache_clear()


@pytest.mark.parametrize("make_stream", [Counting, CountingBatch, lambda: EachFrame(add_nan_if_loud)])
def test_a_failure_ends_only_the_stream_that_caused_it(make_model, make_stream):
    model = make_model(make_stream)
    batch = model.batch(16000)
    stream_ids, results = [batch.open() for _ in RECORDINGS], []
    for step in range(50):
        blocks = {stream_id: audio[320 * step :][:320] for stream_id, audio in zip(stream_ids, RECORDINGS)}
        if step == 20:
            blocks[2] = np.resize([9.0, -9.0], 320)
        elif step > 20:
            del blocks[2]
        results.append(batch.push(blocks))
    assert [(step, list(frames.errors)) for step, frames in enumerate(results) if frames.errors] == [(20, [2])]
    assert "stage 'custom' failed" in str(results[20].errors[2])
    for stream_id in (0, 1, 3):
        actual = [chunk for frames in [*results, batch.flush(stream_id)] if (chunk := frames.tracks().get(stream_id))]
        assert_same_track(Track.join(actual), model.invert(RECORDINGS[stream_id], 16000, lookahead=None))
    with pytest.raises(SagittalError, match="has failed"):
        batch.push({2: b""})


@pytest.mark.parametrize(("stream_class", "expected"), [(Counting, [3] * 4 + [5] * 4), (CountingBatch, [12, 20])])
def test_only_a_batch_stream_processes_all_streams_in_one_call(make_model, monkeypatch, stream_class, expected):
    frame_counts = []
    monkeypatch.setitem(globals(), "reject_loud_frames", lambda frames: frame_counts.append(frames["level"].size))
    batch = make_model(stream_class).batch(16000)
    stream_ids = [batch.open() for _ in RECORDINGS]
    for _ in range(2):
        batch.push(dict.fromkeys(stream_ids, RECORDINGS[0][:800]))
    assert frame_counts == expected


class NestedCounting(CountingBatch):
    """Wraps a stream whose state has the same key as its own."""

    def start(self, first):
        return {"inner": super().start(first), "frame_count": 1000}

    def step(self, frames, state):
        output, inner_state = super().step(frames, state["inner"])
        outer_output, outer_state = super().step(frames, state)
        return output | {"outer": outer_output["count"]}, outer_state | {"inner": inner_state}


def test_a_nested_state_has_its_own_keys(make_model):
    batch = make_model(NestedCounting).batch(16000)
    first, second = batch.open(), batch.open()
    for stream_ids in ([first], [first, second], [second], [second], [second, first]):
        frames = batch.push(dict.fromkeys(stream_ids, RECORDINGS[0][:800]))
    expected = [*range(13, 18), *range(8, 13)]
    assert (frames.columns["count"].tolist(), (frames.columns["outer"] - 1000).tolist()) == (expected, expected)


@pytest.mark.parametrize(
    "make_stream",
    [
        lambda: sagittal.Windowed(lambda windows: {"next_level": windows["level"][:, -1]}, 2, 1),
        lambda: sagittal.Chunked.overlapping(
            lambda frames: {"next_level": np.append(frames["level"][1:], frames["level"][-1])}, 3, least_ahead=1
        ),
    ],
    ids=["Windowed", "Chunked"],
)
def test_buffering_streams_work_in_a_post_stage(make_model, make_stream):
    stream = make_model(make_stream, lookahead=3).stream(16000)
    track = Track.join(stream.run(np.array_split(RECORDINGS[0], 37)))
    np.testing.assert_array_equal(track["next_level"], [*track["level"][1:], track["level"][-1]])


@pytest.mark.parametrize("samples", [100, 200, 400, 700, 1100, 3000])
def test_a_stream_may_end_before_its_delay_has_passed(model_with_posts, samples):
    audio, batch = RECORDINGS[0][4000:][:samples], model_with_posts.batch(16000, lookahead="all")
    early, late = batch.open(), batch.open()
    pushed = [batch.push({early: audio[start : start + 160]}) for start in range(0, samples, 160)]
    actual = Track.join(frames.tracks()[early] for frames in [*pushed, batch.flush(early)] if frames.streams)
    expected = [*batch.push({late: audio}).tracks().values(), *batch.flush(late).tracks().values()]
    assert len(actual) == -(-samples // 160)
    assert_same_track(actual, Track.join(expected))


def test_a_function_of_frames_that_is_made_for_each_stream_is_not_shared(make_model):
    batch = make_model(lambda: EachFrame(Counting().push)).batch(16000)
    stream_ids = [batch.open(), batch.open()]
    for start in range(0, 3200, 320):
        frames = batch.push(dict.fromkeys(stream_ids, RECORDINGS[0][start : start + 320]))
    np.testing.assert_array_equal(frames.columns["count"], [frames.first_seq[0], frames.first_seq[0] + 1] * 2)


def test_bad_audio_ends_only_its_own_stream(default):
    batch = default.batch(16000)
    blocks = [RECORDINGS[0], b"odd", np.zeros((800, 2)), np.zeros(800, np.int64), [[1.0], [2.0, 3.0]]]
    frames = batch.push({batch.open(): block for block in blocks})
    assert (frames.streams, sorted(frames.errors), len(batch)) == ([0], [1, 2, 3, 4], 1)


def test_each_stream_has_its_own_audio_channels(default):
    batch, stereo = default.batch(16000), np.column_stack(RECORDINGS[:2])
    stream_ids = [batch.open(2, channel=1), batch.open(2, channel=2), batch.open()]
    tracks = batch.push(dict(zip(stream_ids, [stereo, stereo.tobytes(), RECORDINGS[1]]))).tracks()
    assert [batch.channel(stream_id) for stream_id in stream_ids] == [1, 2, 1]
    assert_same_track(tracks[1], tracks[2])
    assert_same_track(tracks[0], default.stream(16000).push(RECORDINGS[0]))


class AddingZeros(BatchStream):
    """Adds zeros to the output of `inner`, and stores them under state keys that the learned features also use."""

    def __init__(self, inner):
        self.inner = inner

    def start(self, first):
        return self.inner.start(first) | {"recent": 0.0, "mean": 0.0}

    def step(self, frames, state):
        output, next_state = self.inner.step(frames, state)
        values = sagittal.as_columns(output)["values"]
        return values + float(state["recent"].sum() + state["mean"].sum()), state | next_state


def test_nested_features_may_use_the_state_keys_of_the_network(monkeypatch):
    features = sagittal.load(ROOT / "tests/stored/format-2/learned.model").features
    expected = sagittal.extract(features, RECORDINGS[0], 16000).values
    open_source = features.source.open
    monkeypatch.setattr(features.source, "open", lambda request: AddingZeros(open_source(request)))
    np.testing.assert_allclose(sagittal.extract(features, RECORDINGS[0], 16000).values, expected, atol=1e-6)


@pytest.mark.parametrize("audio_channels", [1, 2])
def test_a_pipeline_takes_pcm_bytes(default, speech, audio_channels):
    samples = np.tile((speech * 32767).astype("<i2")[:, None], audio_channels)
    track = Track.join(default.stream(16000, audio_channels=audio_channels).run([samples.tobytes()]))
    np.testing.assert_allclose(track.values, default.invert(samples, 16000, lookahead=None).values, atol=1e-4)
