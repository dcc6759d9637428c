"""The values that `sagittal plot` draws."""

import math
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import sagittal
from sagittal import Label, Measurements, SagittalError, Track
from sagittal_models import DEMO_SPEECH
from sagittal_tools.metadata import Metadata
from sagittal_tools.plots.groups import read_measurements
from sagittal_tools.plots.inputs import InputReader, align_origins
from sagittal_tools.plots.phones import draw_phones
from sagittal_tools.plots.style import save_still
from sagittal_tools.plots.traces import RecordingFigure

HEIGHTS = {"AA": -3.5, "EH": 0.0, "IY": 3.5}


def make_table(anatomy, tokens, origin, speaker_offsets):
    """Make a row for each (speaker, phone) of `tokens`. The phones differ only in `tb_y`."""
    speakers, phones = (np.array(column, object) for column in zip(*tokens))
    offsets = np.array([speaker_offsets.get(speaker, 0) for speaker in speakers])
    columns = {name: rest + offsets for name, rest in zip(anatomy.channels, anatomy.rest)}
    columns["tb_y"] += [HEIGHTS[phone] for phone in phones]
    columns |= {"tb_y_at_0": columns["tb_y"], "tb_y_at_100": columns["tb_y"]}
    return Measurements(
        columns | {"speaker": speakers, "phone": phones, "origin": np.full(len(tokens), origin, object)}
    )


def create_reader(model):
    return InputReader(model, -math.inf, math.inf, None, {}, None, None)


@pytest.mark.parametrize(
    ("origin", "tokens", "speaker_offsets"),
    [
        ("estimated", [("ann", "AA"), ("bob", "IY")], {}),
        ("measured", [*[("ann", "AA")] * 9, ("ann", "EH"), ("bob", "EH"), *[("bob", "IY")] * 9], {"bob": 50}),
    ],
)
def test_phones_keep_their_distance_when_speakers_have_different_phones(default, origin, tokens, speaker_offsets):
    anatomy = default.anatomy
    table = make_table(anatomy, tokens, origin, speaker_offsets)
    low, high = draw_phones(table, ["AA", "IY"], ["tb_y"], anatomy).axes[0].lines
    np.testing.assert_allclose(high.get_ydata() - low.get_ydata(), 7)
    low, high = (panel.lines[0].get_xydata() for panel in draw_phones(table, ["AA", "IY"], [], anatomy).axes)
    assert np.linalg.norm(high - low, axis=1)[anatomy.sensors.index("tb")] == pytest.approx(7, abs=1)


@pytest.mark.parametrize(
    ("tokens", "message"),
    [([("ann", "AA"), ("bob", "IY")], "share no phone"), ([("ann", "AA"), ("ann", "AA")], "table of one phone")],
)
def test_a_measured_table_that_cannot_locate_its_phones_is_rejected(default, tokens, message):
    with pytest.raises(SagittalError, match=message):
        draw_phones(make_table(default.anatomy, tokens, "measured", {}), [], [], default.anatomy)


def test_an_any_voice_estimate_is_drawn_at_the_measured_tracks_origin(default, speech_file, tmp_path):
    reader = create_reader(default)
    estimate = reader.read(speech_file, "estimate")
    track = estimate.track
    sagittal.write_track(tmp_path / "ema.csv", Track(track.channels[2:], track.times, track.values[:, 2:] + 50))
    inputs = align_origins([estimate, reader.read(tmp_path / "ema.csv", "ema")])
    figure = RecordingFigure(inputs, ["tt_y"], head=False, spectrogram=False, gestures=False).figure
    estimated_line, measured_line = figure.axes[-1].lines[:2]
    np.testing.assert_allclose(estimated_line.get_ydata(), measured_line.get_ydata(), atol=0.01)
    np.testing.assert_allclose(measured_line.get_ydata(), track["tt_y"] + 50, atol=0.01)
    np.testing.assert_allclose(inputs[0].get_posture(0.5), estimate.get_posture(0.5), atol=0.01)
    assert estimated_line.get_label() == "estimate (estimated, offset removed)"
    assert align_origins([replace(estimate, is_any_voice=False), inputs[1]])[0].offsets is None


@pytest.mark.parametrize("subdirectory", ["", "ema/"])
def test_a_track_is_read_as_its_corpus_toml_says(default, tmp_path, subdirectory):
    (path := tmp_path / f"{subdirectory}take.csv").parent.mkdir(exist_ok=True)
    path.write_text("time,tt_x,tt_y\n" + "".join(f"{index / 100},2,{1 + index / 100}\n" for index in range(50)))
    (tmp_path / "take.lab").write_text("0 0.4 a:\n")
    config = '[track]\nunit = "cm"\nforward = "-x"\n[phones]\n"a:" = "AA"\n'
    if subdirectory:
        (tmp_path / "take.flac").write_bytes(DEMO_SPEECH.read_bytes())
        config += '[files]\ntracks = "ema/*.csv"\n'
    (tmp_path / "corpus.toml").write_text(config)
    plot_input = create_reader(default).read(path, "take")
    np.testing.assert_allclose(plot_input.track.values[0], [-20, 10])
    assert plot_input.tiers["phones"] == [Label(0, 0.4, "AA")]
    assert (plot_input.audio is not None) == bool(subdirectory)


def test_control_characters_give_valid_svg(default, speech_file, tmp_path):
    plot_input = create_reader(default).read(speech_file, "name\x07\udcff")
    plot_input = replace(plot_input, tiers={"tier\x1b": [Label(0.1, 0.9, "x\x1b[2J\uffff")]})
    figure = RecordingFigure([plot_input], ["tt_y"], head=False, spectrogram=False, gestures=False)
    save_still(figure.figure, tmp_path / "figure.svg")
    assert ElementTree.parse(tmp_path / "figure.svg").getroot().tag.endswith("svg")
    assert "x�[2J�" in (tmp_path / "figure.svg").read_text("utf-8")


def write_token_table(path, phones, speakers, points):
    """Write the `tb` positions `points`, under a palate at the height 0.5 x + 30."""
    anatomy = sagittal.Anatomy.of(("tb_x", "tb_y"), points, ((-99, -19.5), (99, 79.5)))
    texts = {"phone": phones, "speaker": speakers, "origin": ["measured"] * len(phones)}
    columns = {name: np.array(cells, object) for name, cells in texts.items()}
    columns |= {"tb_x": points[:, 0], "tb_y": points[:, 1], "tb_y_at_0": points[:, 1], "tb_y_at_100": points[:, 1]}
    Measurements(columns | sagittal.tract_variables(anatomy, points)).save(path)
    return read_measurements(path)


def test_a_scatter_has_the_tables_palate_and_ellipses_that_hold_most_tokens(default, tmp_path):
    points = np.random.default_rng(0).multivariate_normal([0, 10], [[9, -4], [-4, 4]], 1000)
    table = write_token_table(tmp_path / "table.csv", ["a"] * 1000, ["ann"] * 1000, points)
    (panel,) = draw_phones(table, [], [], default.anatomy, ["tb"]).axes
    x, y = panel.lines[0].get_xydata().T
    np.testing.assert_allclose(y, 0.5 * x + 30, atol=0.01)
    (ellipse,) = panel.patches
    radii = np.linalg.norm(ellipse.get_patch_transform().inverted().transform(points), axis=1)
    assert (radii < 1).mean() == pytest.approx(0.95, abs=0.02)


def test_panels_and_colours_group_rows_and_equal_spellings(default, tmp_path):
    phones, points = ["g", "ɡ", "\xe3", "a\u0303"] * 2, np.outer([1, 3, 5, 7, 2, 6, 3, 5], [1.0, 1.0])
    table = write_token_table(tmp_path / "table.csv", phones, ["ann"] * 8, points)
    table = Measurements(table.columns | {"rate": np.repeat(np.array(["slow", "fast"], object), 4)})
    figure = draw_phones(table, [], ["tb_y"], default.anatomy, colour_column="rate")
    means = {panel.get_title(): [line.get_ydata()[0] for line in panel.lines] for panel in figure.axes}
    assert means == {"g (n = 4)": [2, 4], "\xe3 (n = 4)": [6, 4]}


def test_a_measured_table_spells_each_phone_one_way(tmp_path):
    times = np.arange(100) / 100
    sagittal.write_track(tmp_path / "take.csv", Track(("tt_y",), times, 5 * np.sin(20 * times)[:, None]))
    sagittal.write_tiers(tmp_path / "take.lab", {"phones": [Label(n / 4, (n + 1) / 4, p) for n, p in enumerate("ɡgɡ")]})
    table = sagittal.measure(tmp_path / "take.csv")
    assert {*table["phone"], *table["next"]} == {"ɡ", "sil"}


def test_a_table_of_estimates_carries_their_spread(default, speech_file):
    table, track = (
        sagittal.measure(speech_file, default, z_scores=True),
        default.invert(*sagittal.read_audio(speech_file)),
    )
    expected = np.interp(
        (table["start"] + table["end"]) / 2, track.times, track["spread"][:, track.channels.index("tt_y")]
    )
    np.testing.assert_allclose(table["tt_y_spread"], expected, atol=0.01)
    assert "tt_y_spread_zscore" not in table.columns


def add_metadata(path, text):
    path.write_text(text, "utf-8")
    keys = {"speaker": ["ann", "ann", "bob"], "file": ["s/ann/1_fast.csv", "s/ann/2.csv", "s/bob/2.csv"]}
    return Metadata.read(path).add_columns(Measurements({name: np.array(c, object) for name, c in keys.items()}))


@pytest.mark.parametrize(
    ("text", "expected", "unmatched_count"),
    [
        ("\ufeffSpeaker;group\r\nAnn;x\r\nbob;y z\r\n", ["x", "x", "y z"], 0),
        ("file,group\n*_fast,x\nbob/2,y\n", ["x", "", "y"], 1),
        ("speaker\tfile\tgroup\nann\t2.csv\tx\nbob\t\ty\n", ["", "x", "y"], 1),
    ],
)
def test_metadata_adds_columns(tmp_path, text, expected, unmatched_count):
    table, unmatched = add_metadata(tmp_path / "groups.csv", text)
    assert table["group"].tolist() == expected
    assert len(unmatched) == unmatched_count


def test_metadata_does_not_replace_a_column_of_other_metadata(tmp_path):
    table, _ = add_metadata(path := tmp_path / "groups.csv", "speaker,Group\n*,x\n")
    with pytest.raises(SagittalError, match="already has a column 'Group'"):
        Metadata.read(path).add_columns(table)


def test_conflicting_metadata_is_rejected(tmp_path):
    with pytest.raises(SagittalError, match="both group 'x' and 'y'"):
        add_metadata(tmp_path / "groups.csv", "file,group\n2,x\nbob/*,y\n")


@pytest.mark.parametrize("has_audio", [False, True])
def test_a_plot_has_the_corrections_of_the_corpus_check(default, corpus_copy, has_audio):
    path = corpus_copy / "u000.csv"
    track = sagittal.read_track(path)
    track.values[30, :2] += 60
    sagittal.write_track(path, track, overwrite=True)
    expected = sagittal.Corpus(corpus_copy).check().utterances["u000"].track().values
    assert np.isnan(expected[30, 0])
    if not has_audio:
        path.with_suffix(".flac").unlink()
    np.testing.assert_array_equal(create_reader(default).read(path, "take").track.values, expected)


def test_the_speed_is_drawn_under_the_landmarks(default, tmp_path):
    times = np.arange(200) / 100
    track = Track(("tt_x", "tt_y"), times, np.outer(np.cos(2 * np.pi * 2 * times), [3, 4]))
    sagittal.write_track(tmp_path / "take.csv", track)
    sagittal.write_tiers(tmp_path / "take.lab", {"phones": [Label(0.95, 1.05, "t")]})
    plot_input = create_reader(default).read(tmp_path / "take.csv", "take")
    panel = RecordingFigure([plot_input], ["tt_y"], head=False, spectrogram=False, gestures=True).figure.axes[-1]
    (peaks,) = (line for line in panel.lines if line.get_label() == "peak velocity")
    np.testing.assert_allclose(peaks.get_xydata(), [[0.875, 20 * np.pi], [1.125, 20 * np.pi]], rtol=0.01)
