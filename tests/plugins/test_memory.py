"""The memories against naive transcriptions of the paper."""

import zlib
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

import sagittal
from sagittal import Anatomy, Label, Request, SagittalError
from sagittal.testing import utterance
from sagittal_plugins.memory.distance import WindowDistances
from sagittal_plugins.memory.graph import FIRST_EDGE, ChannelGraphs, build_graph
from sagittal_plugins.memory.methods import CMem, Codebook, GMem
from sagittal_plugins.memory.store import PADDING, FrameStore
from sagittal_plugins.memory.trellis import UNREACHABLE, select_lowest
from sagittal_plugins.memory.viterbi import NO_ARRIVAL, ArrivalBuffers, _relax_edges, _sort_survivors

pytestmark = pytest.mark.slow  # the first call of each kernel compiles it
seeds = st.integers(0, 10**6)


def create_store(records, rng, channels=2):
    """`records` lists each recording's episodes as (length, class)."""
    spans, row = [], PADDING
    for record in records:
        for length, episode_class in record:
            spans.append((row, row + length, episode_class))
            row += length
        row += 2 * PADDING
    features, positions = (rng.normal(size=(width, row - PADDING)).astype(np.float32) for width in (3, channels))
    return FrameStore(
        features, np.zeros(3), np.ones(3), positions, *np.array(spans, np.int32).T.copy(), np.array(["a", "b"])
    )


def create_random_store(rng, longest=5):
    return create_store([[(rng.integers(1, longest + 1), rng.integers(2)) for _ in range(3)] for _ in range(3)], rng)


def get_successors(graphs, channel, node):
    first_edge, exit_from, exit_to = graphs.table[channel, node]
    inner_targets = graphs.targets[first_edge : graphs.table[channel, node + 1, FIRST_EDGE]]
    return [*inner_targets.tolist(), *graphs.entries[channel, exit_from:exit_to].tolist()]


def find_itakura_paths(x, y):
    """Return the minimum distance and all paths that reach it, by exhaustive search. Ties are common."""
    paths = [np.cumsum([0, *steps]) for steps in product((0, 1, 2), repeat=len(x) - 1) if (0, 0) not in pairwise(steps)]
    costs = {tuple(path): np.abs(x - y[path]).sum() for path in paths if path[-1] == len(y) - 1}
    min_cost = min(costs.values(), default=np.inf)
    return min_cost, [path for path, cost in costs.items() if cost < min_cost + 1e-9]


def list_allowed_edges(store, channel, interval, distance):
    """For each pair of episodes, the sets of edges from one to the other that the paper allows."""
    positions = store.positions[channel].astype(float)
    episodes = [(range(a, b), episode_class) for a, b, episode_class in zip(store.starts, store.stops, store.classes)]
    for (x, x_class), (y, y_class) in product(episodes, repeat=2):
        cost, paths = find_itakura_paths(positions[x], positions[y])
        inner_edges = [set()]
        if x_class == y_class and cost <= distance * len(x):
            inner_edges = [
                {
                    (x[i], y[path[i + 1]])
                    for i in range(len(x) - 1)
                    if abs(positions[y[path[i + 1]]] - positions[x[i + 1]]) <= interval
                }
                for path in paths
            ]
        has_exit_edge = x[-1] + 1 in store.starts and abs(positions[y[0]] - positions[x[-1] + 1]) <= interval
        yield x, y, [edges | ({(x[-1], y[0])} if has_exit_edge else set()) for edges in inner_edges]


def list_edges(graphs, channel):
    return [(a, b) for a in range(graphs.table.shape[1] - 1) for b in get_successors(graphs, channel, a)]


@given(seeds, st.sampled_from([0, 0.3, 1, 9]), st.sampled_from([0, 0.8, 1.5, 9]))
def test_the_graph_is_algorithm_1s(seed, interval, distance):
    store = create_random_store(np.random.default_rng(seed))
    graphs = ChannelGraphs.concatenate_channels(
        [build_graph(store, channel, interval, distance) for channel in range(2)]
    )
    for channel in range(2):
        edges, matched_count = list_edges(graphs, channel), 0
        for x, y, allowed in list_allowed_edges(store, channel, interval, distance):
            pair_edges = {(a, b) for a, b in edges if a in x and b in y}
            assert pair_edges in allowed
            matched_count += len(pair_edges)
        assert matched_count == len(edges)


@given(seeds, st.sampled_from([0, 1, 9]), st.sampled_from([0, 1.5, 9]))
def test_compression_keeps_every_edge(seed, interval, distance):
    rng = np.random.default_rng(seed)
    # Long episodes and large classes give increments that exceed one byte.
    records = [[(rng.integers(1, 4), rng.integers(2)) for _ in range(3)], [(1, 0)] * 300, [(300, 1), (2, 0), (290, 1)]]
    store = create_store(records, rng)
    store.positions[0, rng.integers(store.row_count)] = np.nan
    store.positions[1, store.starts[-1] : store.stops[-1] - 1] += 5
    graphs = ChannelGraphs.concatenate_channels(
        [build_graph(store, channel, interval, distance) for channel in range(2)]
    )
    np.testing.assert_equal(vars(ChannelGraphs.from_parts(graphs.to_parts(store), store)), vars(graphs))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("partners", b"", "truncated"), ("partners", b"\xff\x01", "class"), ("steps", b"\x09" * 99, "past the end")],
)
def test_invalid_compressed_edges_are_refused(name, content, message):
    store = create_store([[(3, 0), (3, 0)]], np.random.default_rng(0), channels=1)
    parts = build_graph(store, 0, 9, 9).to_parts(store) | {name: zlib.compress(content)}
    with pytest.raises(ValueError, match=message):
        ChannelGraphs.from_parts(parts, store)


@pytest.mark.parametrize("name", ["gmem.model", "cmem.model", "format-2/gmem.model"])
def test_a_stored_uncompressed_graph_is_migrated_exactly(name, tmp_path):
    path = ROOT / "tests/stored" / name
    sagittal.load(path).save(tmp_path / "migrated")
    old_parts, graphs = sagittal.read_model(path)[1][1], sagittal.load(tmp_path / "migrated").method.graphs
    np.testing.assert_equal(vars(graphs), {key: old_parts[key] for key in vars(graphs)})
    assert "targets" not in sagittal.read_model(tmp_path / "migrated")[1][1]


def create_method(method_class, store, graphs=None, **settings):
    anatomy = Anatomy.bare(["a_x", "a_y"][: len(store.positions)])
    options = method_class.Options().updated({"features": "mfcc", **settings}, anatomy.channels)
    return method_class(options, store.to_parts() | (graphs.to_parts(store) if graphs else {}), anatomy)


def decode_features(method, features, lookahead=100, labels=None):
    stream = method.open(Request(lookahead, labels))
    return sagittal.join_columns([stream.push(features), stream.flush()])["values"]


@given(seeds, st.sampled_from([0, 1.5]))
def test_time_warp_adds_edges_that_repeat_or_skip_a_frame_inside_an_episode(seed, distance):
    store = create_random_store(np.random.default_rng(seed))
    graphs = ChannelGraphs.concatenate_channels([build_graph(store, channel, 1, distance) for channel in range(2)])
    warped = create_method(GMem, store, graphs, time_warp=True).graphs
    spans = zip(store.starts.tolist(), store.stops.tolist())
    added = [(row, row + step) for start, stop in spans for step in (0, 2) for row in range(start, stop - step)]
    for channel in range(2):
        assert sorted(list_edges(warped, channel)) == sorted(list_edges(graphs, channel) + added)


def test_figure_1_gives_its_eight_paths():
    store = create_store([[(4, 0)], [(5, 0)]], np.random.default_rng(0), channels=1)
    rows = {f"{name}{i + 1}": start + i for name, start, size in zip("xy", store.starts, (4, 5)) for i in range(size)}
    edges = ["x1x2", "x2x3", "x3x4", "y1y2", "y2y3", "y3y4", "y4y5", "x1y3", "x3y5", "y1x2", "y4x4"]
    sources, targets = np.array(sorted((rows[edge[:2]], rows[edge[2:]]) for edge in edges), np.uint32).T.copy()
    table = np.zeros((1, store.features.shape[1] + 1, 3), np.uint32)
    table[0, :, 0] = np.searchsorted(sources, np.arange(table.shape[1]))
    store.positions[0] = np.arange(store.features.shape[1])
    method = create_method(
        GMem, store, ChannelGraphs(table, targets, store.starts.astype(np.uint32)[None], np.uint32([2])), window=10
    )
    names, produced = {row: name for name, row in rows.items()}, set()
    for length in (4, 5):  # decode every sequence that starts and ends as an episode does
        for middle in product(["x2", "x3", "y2", "y3", "y4"], repeat=length - 2):
            for first, last in product(("x1", "y1"), ("x4", "y5")):
                input_frames = store.features.T[[rows[name] for name in (first, *middle, last)]]
                produced.add("".join(names[int(row)] for row in decode_features(method, input_frames)[:, 0]))
    assert produced == {
        *("x1x2x3x4", "x1x2x3y5", "x1y3y4y5", "x1y3y4x4"),
        *("y1y2y3y4y5", "y1y2y3y4x4", "y1x2x3x4", "y1x2x3y5"),
    }


def compute_frame_distances(store, features, half_width):
    """(frames, rows, window), with the input's ends repeated."""
    input_frames, stored = (
        sagittal.windows(features, half_width, half_width),
        sagittal.windows(store.features.T, half_width, half_width),
    )
    return np.linalg.norm(input_frames[:, None] - stored, axis=3)


def assert_minimum_cost(output, costs, store, channel):
    """Costs are rounded to 1/1024 in the decoders, so a path that ties within that may win."""
    path = tuple(int(np.flatnonzero(store.positions[channel] == value)[0]) for value in output[:, channel])
    assert costs[path] <= min(costs.values()) + 0.01


@given(seeds, st.sampled_from([0, 1.5]), st.booleans())
def test_unpruned_the_memories_find_the_minimum_cost_path(seed, distance, constrained):
    rng = np.random.default_rng(seed)
    store, features = create_random_store(rng, 3), rng.normal(size=(5, 3)).astype(np.float32)
    graphs = ChannelGraphs.concatenate_channels([build_graph(store, channel, 1.0, distance) for channel in range(2)])
    frame_classes, classes = [0, 0, 1, 1, 1], store.expand_to_rows(store.classes)
    labels = [Label(0, 0.02, "a"), Label(0.02, 0.05, "b")] if constrained else None
    output = decode_features(
        create_method(GMem, store, graphs, **{"window": 30, "window.a_y": 70}), features, labels=labels
    )
    for channel, half_width in enumerate((1, 3)):
        local, paths = (
            np.linalg.norm(compute_frame_distances(store, features, half_width), axis=2),
            [(int(s),) for s in store.starts],
        )
        for _ in features[1:]:
            paths = [(*path, following) for path in paths for following in get_successors(graphs, channel, path[-1])]
        complete_paths = [
            p
            for p in paths
            if p[-1] + 1 in store.stops and (not constrained or classes[list(p)].tolist() == frame_classes)
        ]
        if complete_paths:
            assert_minimum_cost(output, {path: local[range(5), path].sum() for path in complete_paths}, store, channel)
        assert np.isfinite(output).all()


@given(seeds, st.sampled_from([0.05, 0.4, 1, 9]))
def test_long_ranges_of_entries_reach_exactly_their_episodes(seed, interval):
    rng = np.random.default_rng(seed)
    store = create_store([[(1, 0)] * 200], rng, channels=1)
    graphs, sources = build_graph(store, 0, interval, 0), rng.choice(store.starts, 5).astype(np.uint32)
    arrivals, costs = ArrivalBuffers.allocate(store.row_count, 200), rng.integers(99, size=5, dtype=np.int32)
    _relax_edges(sources, _sort_survivors(costs), graphs.table[0], graphs.targets, graphs.entries[0], arrivals)
    expected = np.full(len(arrivals.by_row), NO_ARRIVAL)
    for rank, source in enumerate(sources[np.argsort(costs, kind="stable")]):
        np.minimum.at(expected, np.array(get_successors(graphs, 0, source), int), rank)
    np.testing.assert_array_equal(arrivals.by_row, expected)


@given(seeds, st.sampled_from([1, 70, 1000]), st.sampled_from([1, 99, UNREACHABLE]))
def test_survivors_are_sorted_by_cost_and_then_by_index(seed, count, cost_limit):
    costs = np.random.default_rng(seed).integers(cost_limit, size=count, dtype=np.int32)
    np.testing.assert_array_equal(_sort_survivors(costs).astype(np.uint16), np.argsort(costs, kind="stable"))


@given(seeds, st.sampled_from([0, 0.2, 5]))
def test_unpruned_the_codebook_finds_the_minimum_cost_path(seed, continuity):
    rng = np.random.default_rng(seed)
    store, features = create_store([[(3, 0), (2, 1)], [(3, 0)]], rng), rng.normal(size=(4, 3)).astype(np.float32)
    output = decode_features(create_method(Codebook, store, window=50, continuity=continuity), features)
    local = compute_frame_distances(store, features, 2).mean(axis=2)
    paths = np.array(list(product(np.flatnonzero(store.expand_to_rows(store.classes) >= 0).tolist(), repeat=4)))
    for channel, position in enumerate(store.positions):
        costs = local[range(4), paths].sum(axis=1) + continuity * (np.diff(position[paths]) ** 2).sum(axis=1)
        assert_minimum_cost(output, dict(zip(map(tuple, paths.tolist()), costs)), store, channel)


@given(
    st.lists(st.sampled_from([0, 1, 2, 50, 51, 10**6, UNREACHABLE]), max_size=60), st.integers(1, 20), st.integers(0, 3)
)
def test_at_least_the_best_survive_and_ties_go_to_the_lowest_index(costs, beam, slack):
    selected = np.empty(beam + slack + 1, np.uint32)
    survivors = selected[: select_lowest(np.array(costs, np.int32), beam, selected)].tolist()
    ranked = sorted((index for index, cost in enumerate(costs) if cost < UNREACHABLE), key=costs.__getitem__)
    assert survivors == sorted(ranked[: len(survivors)])
    assert min(beam, len(ranked)) <= len(survivors) <= beam + slack


@given(seeds, st.integers(0, 3), st.booleans())
def test_distances_do_not_depend_on_the_block_size(seed, lookahead, averaged):
    rng = np.random.default_rng(seed)
    store, features = create_random_store(rng), rng.normal(size=(21, 3)).astype(np.float32)
    single, blocked = (
        [costs.copy() for costs in WindowDistances(store, [1, 3], lookahead, averaged, size).iter_costs(features)]
        for size in (1, 8)
    )
    assert len(single) == len(features) - lookahead
    np.testing.assert_array_equal(blocked, single)


def test_mf_plp_is_weighted_by_htks_lifter_and_energy_scale(corpus):
    store = sagittal.build("codebook", corpus, {"preset": "paper"}, post=["no-spread", "no-voice"]).method.store
    weights = 1 / store.scale
    assert weights[10] / weights[-1] == pytest.approx(12 / 0.1)  # the lifter peaks at the 11th cepstrum
    assert store.features[:, store.expand_to_rows(store.classes) >= 0].var(axis=1).mean() == pytest.approx(1, abs=0.1)


def test_the_default_target_interval_of_cmem_does_not_shrink_with_the_class_size():
    tracks = np.random.default_rng(0).normal(size=(1200, 1)).astype(np.float32)
    example = sagittal.Example("u", tracks, tracks, slice(0, 1200), np.tile(["a", "b"], 600), None)
    training = sagittal.Training(Anatomy.of(["a_x"], tracks), [example], [])
    expected = CMem.build(training, CMem.Options(target_interval=0.25 * training.anatomy.travel[0]))
    np.testing.assert_equal(CMem.build(training, CMem.Options()), expected)


def test_the_paper_preset_of_gmem_has_fixed_tolerances():
    store = create_store([[(1, 0)] * 600], np.random.default_rng(0))
    assert GMem.get_relative_tolerances(store, GMem.Options(features="mfcc")) == (0.0625, 0.15)
    assert GMem.get_relative_tolerances(store, GMem.Options().updated({"preset": "paper"})) == (0.25, 0.6)


@pytest.mark.parametrize("method_class", [GMem, Codebook])
def test_on_learned_features_a_path_follows_the_estimate_of_its_own_channel(method_class):
    """Of eight independent features, the nearest stored frame is often far off in any one."""
    rng = np.random.default_rng(0)
    features, unseen = (rng.normal(size=(count, 8)).astype(np.float32) for count in (2000, 50))
    example = sagittal.Example("u", features, features[:, :1], slice(0, 2000), np.tile(["a", "b"], 1000), None)
    training, errors = sagittal.Training(Anatomy.of(["a_x"], example.tracks), [example], []), {}
    settings = {"continuity": 0} if method_class is Codebook else {"target_interval": 9, "beam": 1000}
    for name in ("learned", "mfcc"):
        options = method_class.Options(features=name, regression=0, window=10, **settings)
        method = method_class(options, method_class.build(training, options), training.anatomy)
        errors[name] = np.abs(decode_features(method, unseen) - unseen[:, :1]).mean()
    assert errors["learned"] < 0.5 * errors["mfcc"]


def test_an_empty_beam_restarts():
    store = create_store([[(2, 0)], [(3, 0)]], np.random.default_rng(1))
    method = create_method(
        GMem,
        store,
        ChannelGraphs.concatenate_channels([build_graph(store, c, 0, 0) for c in range(2)]),
        window=10,
        beam=1,
    )
    rows = np.tile(np.arange(store.starts[1], store.stops[1]), 4)
    np.testing.assert_array_equal(decode_features(method, store.features.T[rows]), store.positions.T[rows])


@pytest.mark.parametrize("method", ["gmem", "cmem", "codebook"])
def test_labels_decide_which_phone_a_frame_comes_from(corpus, method):
    model, audio = sagittal.build(method, corpus, {"features": "mfcc"}), utterance(4)[0]
    labels = [Label(0, 0.5, "aa"), Label(0.5, 1, "never stored"), Label(1, 9, "s")]
    stream = model.stream(16000, labels=labels, extras=["decoder"])
    store, episodes = model.method.store, sagittal.Track.join(stream.run([audio]))["episode"]
    phones = store.phones[store.classes[episodes]]
    assert set(phones[:50].flat) == {"aa"}
    assert set(phones[100:].flat) == {"s"}
    assert len(set(phones[50:100].flat)) > 1


def test_labels_match_in_any_case_and_stress_and_the_rest_are_reported(memory, caplog):
    def invert_with_phones(*phones):
        labels = [Label(0.5 * index, 0.5 * (index + 1), phone) for index, phone in enumerate(phones)]
        return memory.invert(utterance(4)[0], 16000, labels=labels).values

    np.testing.assert_array_equal(
        invert_with_phones("AA1", "S", "ZH", "sil"), invert_with_phones("aa", "s", "q", "sil")
    )
    assert [message.split(": ")[1] for message in caplog.messages] == ["ZH", "q"]
    with pytest.raises(SagittalError, match="none of the labels"):
        invert_with_phones("sil", "ZH")


def test_labels_that_cannot_apply_are_refused(corpus, memory, default, speech):
    unlabelled_model = sagittal.build("gmem", corpus, {"features": "mfcc", "episodes": "found"})
    for model in (unlabelled_model, memory, default):
        with pytest.raises(SagittalError, match="none of the labels"):
            model.invert(speech, 16000, labels=[Label(0, 1, "zz")])


def test_scores_stay_small_and_speech_is_followed_after_a_long_silence(memory):
    audio, truth, _ = utterance(6)
    stream = memory.configured({"beam": 100}).stream(16000)
    for _ in range(12):
        stream.push(np.zeros(160_000))
    output = sagittal.Track.join(stream.run([audio]))["tt_y"][-200:]
    assert np.corrcoef(output[20:160], truth["tt_y"][40:320:2])[0, 1] > 0.9
