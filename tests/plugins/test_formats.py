import io
import struct
import zipfile

import numpy as np
import pytest
import soundfile
from scipy.io import loadmat, savemat
from support import make_carstens_samples, make_est_bytes

import sagittal
from sagittal import SagittalError, Track, read_labels, read_track, write_track
from sagittal.plugin.track_files import read_raw

CLEAN_CSV = "time,tt_x,tt_y\n0.00,1.5,-2.25\n0.01,,3\n0.02,4,5\n"
VALUES = [[1.5, -2.25], [np.nan, 3], [4, 5]]
AXES = {"forward": "x", "up": "z"}


def write_file(directory, name, content):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory / name


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV,
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace(",", ";").replace(".", ","),
        CLEAN_CSV.replace(",", "\t").upper(),
        "Speaker 3, session 1\n\n" + CLEAN_CSV.replace("\n", ",\n,,,\n"),
        '"Time (s)", "TT X (mm)", "TTy"\n0, "1,5", -2.25\n0.01, NA, 3\n0.02, 4, 5',
        "time,tt_x (cm),tt_y [cm]\n0,0.15,-0.225\n0.01,,0.3\n0.02,0.4,0.5\n",
        "time,tt_x_cm,tt_y\n0,0.15,-2.25\n0.01,,3\n0.02,0.4,5\n",
        "time..s.,tt_x..mm.,tt_y (µm)\n0,1.5,-2250\n0.01,,3000\n0.02,4,5000\n",
        "tt_x,tt_y,time_ms\n1.5,-2.25,0\nNaN,3,10\n4,5,20\n",
        "time   tt_x  tt_y\n 0.00   1.5 -2.25\n 0.01   nan  3\n 0.02   4    5\n",
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    track = read_track(write_file(tmp_path, "a.csv", text))
    assert (track.channels, track.times.tolist()) == (("tt_x", "tt_y"), [0, 0.01, 0.02])
    np.testing.assert_array_equal(track.values, VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN_CSV.replace("4,", "four,"), "line 4: 'four' in column tt_x"),
        (CLEAN_CSV.replace("0.00", "#DIV/0!"), "line 2: .#DIV"),
        (CLEAN_CSV.replace("0.02", "0.01"), "line 4: the time"),
        (CLEAN_CSV.replace("1.5", "1,5"), "line 2 has 4 cells"),
        (CLEAN_CSV.replace("tt_y", "TT_X"), "tt_x appears twice"),
        (CLEAN_CSV.replace("time", "frame"), "does not specify its rate"),
        (CLEAN_CSV.replace("tt_y", "tt_z"), "does not specify its forward, up"),
        (CLEAN_CSV.replace("tt_y", "tt_y (px)"), r"column 'tt_y \(px\)' has no unit"),
        (CLEAN_CSV[:-3], "line 4 has 2 cells"),
        (CLEAN_CSV.encode("utf-16"), "UTF-8"),
        ("", "no header"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(SagittalError, match=rf"a\.csv: .*{message}"):
        read_track(write_file(tmp_path, "a.csv", text))


@pytest.mark.parametrize(
    "text",
    [
        "0 0.25 sil\n0.25 0.5 aa\n",
        "0\t0,25\tsil\r\n\r\n0,25\t0,5\taa",
        "start,end,phone\n0,0.25,sil\n0.25,0.5,aa\n",
        "0 2500000 sil -310.2\n2500000 5000000 aa -12.0 WORD\n.\n",
        "signal a\nnfields 1\n#\n0.25 121 sil\n0.5 121 aa\n",
    ],
)
def test_label_files(tmp_path, text):
    labels = read_labels(write_file(tmp_path, "a.lab", text))
    assert [(round(a, 6), round(b, 6), phone) for a, b, phone in labels] == [(0, 0.25, "sil"), (0.25, 0.5, "aa")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_textgrids_tier_is_found_or_asked_for(tmp_path, encoding):
    def write_grid(*names):
        tiers = "".join(f'"IntervalTier"\n"{name}"\n0\n1\n1\n0\n1\n"ə{name}"\n' for name in names)
        head = f'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n1\n<exists>\n{len(names)}\n'
        return write_file(tmp_path, "a.TextGrid", (head + tiers).encode(encoding))

    assert read_labels(write_grid("words", "Phones")) == [(0, 1, "əPhones")]
    assert read_labels(write_grid("a", "b"), settings={"tier": "b"}) == [(0, 1, "əb")]
    with pytest.raises(SagittalError, match=r"tier=NAME.*a, b"):
        read_labels(write_grid("a", "b"))


@pytest.fixture
def track():
    values = np.random.default_rng(0).normal(size=(50, 4)).round(3)
    values[7:9, 2:] = np.nan
    extras = {"phone": np.repeat(["=cmd()", 'a,"b'], 25), "speech": np.ones(50), "spread": np.abs(values[::-1])}
    return Track(("tt_x", "tt_y", "li_x", "li_y"), np.arange(50) / 100, values, extras)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".npz", ".mat"])
def test_a_written_track_reads_back(tmp_path, track, suffix):
    write_track(path := tmp_path / f"1 é{suffix}", track)
    actual = read_track(path)
    assert actual.channels == track.channels
    np.testing.assert_allclose(actual.times, track.times)
    np.testing.assert_allclose(actual.values, track.values)
    if suffix == ".mat":
        assert read_labels(path) == [(0, 0.25, "=cmd()"), (0.25, 0.5, 'a,"b')]
        assert "x1__" in loadmat(path)
    np.testing.assert_equal(actual.extras, track.extras)


def test_a_recording_that_a_full_disk_cut_within_a_row_keeps_its_whole_rows(tmp_path, default, speech):
    write_track(path := tmp_path / "a.csv", default.invert(speech[:800], 16000))
    complete, content = read_track(path), path.read_bytes()
    for length in range(content.rindex(b"\n", 0, -1), len(content) - 1, 3):
        actual = read_track(write_file(tmp_path, "cut.csv", content[:length]))
        assert actual.estimated
        np.testing.assert_array_equal(actual.values, complete.values[:4])


def test_an_mview_file_without_sound_can_be_scaled_and_is_not_taken_for_a_recording(tmp_path, track):
    write_track(path := tmp_path / "a.mat", track)
    assert np.ptp(loadmat(path, simplify_cells=True)["a"][0]["SIGNAL"]) > 0
    with pytest.raises(SagittalError, match="holds no audio"):
        sagittal.read_embedded_audio(path)


@pytest.mark.parametrize("sensors", [("UL", "LL", "TT"), ("TT",)])
@pytest.mark.parametrize("order", [[0, 1, 2], [0, 2, 1]])
def test_mview_files_are_read_upright_whether_y_or_z_is_up(tmp_path, sensors, order):
    movement = np.random.default_rng(0).normal(size=(3, 200, 3)) * [2, 0.6, 2]
    positions = dict(zip(("UL", "LL", "TT"), movement + np.array([[9, 1, 3], [8, -1, -18], [-15, 6, -4]])[:, None]))
    signals = [("AUDIO", 16000, np.ones((9, 1))), *((name, 100, positions[name][:, order]) for name in sensors)]
    savemat(tmp_path / "a.mat", {"a": np.array(signals, [("NAME", "O"), ("SRATE", "O"), ("SIGNAL", "O")])})
    np.testing.assert_array_equal(read_track(tmp_path / "a.mat")["tt_y"], positions["TT"][:, 2])


def test_praat_gets_a_wav_and_a_textgrid_but_never_in_place_of_a_recording(tmp_path, track):
    for _ in range(2):
        write_track(tmp_path / "a.wav", track)
    samples, rate = soundfile.read(tmp_path / "a.wav")
    assert rate == 100
    assert np.isfinite(samples).all()
    assert read_labels(tmp_path / "a.TextGrid")[1] == (0.25, 0.5, 'a,"b')
    assert (0.07, 0.09, "li_x li_y") in read_labels(tmp_path / "a.TextGrid", settings={"tier": "missing"})
    for name in ("mine.wav", "ours.TextGrid"):
        with pytest.raises(SagittalError, match="did not write it"):
            write_track(write_file(tmp_path, name, "precious").with_suffix(".wav"), track)
        assert (tmp_path / name).read_text() == "precious"


@pytest.mark.parametrize("order", "<>")
def test_est_breaks_are_missing_and_its_units_are_asked_for(tmp_path, order):
    path = write_file(tmp_path, "a.ema", make_est_bytes(["T1_py", "T1_pz"], [[0, 1, 1, 2], [0.005, 0, 9, 9]], order))
    with pytest.raises(SagittalError, match=r"forward, up, unit.*T1, each with py pz"):
        read_track(path)
    track = read_track(path, settings={"forward": "-py", "up": "pz", "unit": "cm", "sensors.tt": "T1"})
    np.testing.assert_array_equal(track.values, [[-10, 20], [np.nan, np.nan]])


@pytest.mark.parametrize("count", [12, 16])
def test_a_headerless_pos_file_whose_size_fits_both_machines(tmp_path, count):
    values = make_carstens_samples(count)
    track = read_track(
        write_file(tmp_path, "a.pos", values.tobytes()), settings=AXES | {"sensors": {"tt": 3, "v": count}}
    )
    np.testing.assert_array_equal(track.values[:, :2], values[:, 2, [0, 2]])
    assert np.isnan(track["v_x"]).all()
    assert track.times[1] == 0.005


def test_a_matrix_asks_for_all_that_it_cannot_tell(tmp_path):
    savemat(path := tmp_path / "a.mat", {"a": np.arange(12.0).reshape(2, 6), "b": np.eye(3)})
    with pytest.raises(SagittalError, match="variable=NAME; the file has: a, b"):
        read_track(path)
    with pytest.raises(SagittalError, match="channels, unit, rate"):
        read_track(path, settings={"variable": "a"})
    settings = {"variable": "a", "per_sensor": "x,y,z", "sensors.tt": "2", "rate": "50", "unit": "mm", "missing": "11"}
    np.testing.assert_array_equal(read_track(path, settings=settings | AXES).values, [[3, 5], [9, np.nan]])


@pytest.mark.slow
def test_a_header_that_claims_a_huge_size_is_refused_at_once(tmp_path):
    np.lib.format.write_array_header_1_0(
        npy := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**11, 2)}
    )
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("values.npy", bytes(200 << 20))
    files = {"a.ema": make_est_bytes(["a_x"], [[0, 1, 2]], frame_count=10**12), "a.npy": npy.getvalue()}
    for path in (tmp_path / "bomb.npz", *(write_file(tmp_path, *file) for file in files.items())):
        with pytest.raises(SagittalError, match=path.name):
            read_track(path)


@pytest.mark.slow
def test_a_mat_file_that_claims_or_unpacks_to_a_huge_size_is_refused(tmp_path):
    savemat(tmp_path / "bomb.mat", {"a": np.zeros((200 << 20, 1), "u1")}, do_compression=True)
    savemat(tmp_path / "cells.mat", {"a": np.array([1, "b", 2], object)})
    oversized = (
        (tmp_path / "cells.mat").read_bytes().replace(struct.pack("<2i", 1, 3), struct.pack("<2i", 10**5, 10**4))
    )
    for path, cause in (
        (tmp_path / "bomb.mat", "unpacks to"),
        (write_file(tmp_path, "cells.mat", oversized), "declares more"),
    ):
        with pytest.raises(SagittalError, match=cause):
            read_track(path)


def test_a_mat_file_that_would_crash_loadmat_is_refused(tmp_path):
    savemat(buffer := io.BytesIO(), {"a": np.ones((3, 2))})
    damaged = buffer.getvalue().replace(struct.pack("<2i", 9, 48), struct.pack("<2i", 99, 48))
    with pytest.raises(SagittalError, match="unknown data type 99"):
        read_track(write_file(tmp_path, "a.mat", damaged))


def test_pb2007_has_the_upper_lip_before_the_lower(tmp_path):
    track = read_track(write_file(tmp_path, "a.seq", "header\n# 1 2 3 4 5 6 7 8 9 10 11 12\n"))
    assert [track[name].item() for name in ("ul_x", "ul_y", "ll_x", "ll_y")] == [-50, 110, -60, 120]


def test_a_gap_in_a_praat_export_affects_only_its_own_columns(tmp_path, track):
    track.values[:, 0] = np.nan
    write_track(tmp_path / "a.wav", track)
    actual = read_track(tmp_path / "a.wav")
    assert np.isnan(actual["tt_x"]).all()
    assert np.isfinite(actual["tt_y"]).all()
    assert np.flatnonzero(np.isnan(actual["li_x"])).tolist() == [6, 7, 8]  # the samples between frames 6 and 9
    assert np.flatnonzero(np.isnan(actual["li_x_spread"])).tolist() == [40, 41, 42]


@pytest.mark.parametrize("suffix", [".csv", ".npz", ".mat", ".wav"])
def test_the_frame_rate_is_read_back(tmp_path, suffix):
    phones = np.repeat(["sil", "P", "AA"], [5, 1, 5])
    write_track(
        tmp_path / f"a{suffix}", Track(("tt_x",), np.arange(11) / 30, np.ones((11, 1)), {"phone": phones}, True)
    )
    actual = read_track(tmp_path / f"a{suffix}")
    assert actual.frame_rate == 30
    assert actual["phone"].tolist() == phones.tolist()


@pytest.mark.parametrize(("frame_rate", "decimals"), [(30, 3), (24, 3), (29.97, 6), (250, 3)])
def test_the_frame_rate_survives_rounded_times(tmp_path, frame_rate, decimals):
    rows = "".join(f"{index / frame_rate:.{decimals}f},1,2\n" for index in range(32))
    track = read_track(write_file(tmp_path, "a.csv", "time,tt_x,tt_y\n" + rows))
    assert track.frame_rate == frame_rate
    assert track.seq.tolist() == list(range(32))


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        *((phone, phone) for phone in ("@", "@U", "@:", "@@", "@`", "3")),
        *((formula, f"'{formula}") for formula in ("@SUM(1)", "@A1", "@cmd|x!A0", "=a", "+1+1", "-1+1")),
        ("\x1b[31mR", r"\x1b[31mR"),
    ],
)
def test_a_cell_keeps_sampa_and_defuses_formulas_and_escapes(tmp_path, text, cell):
    write_track(tmp_path / "a.csv", Track(("tt_x",), np.zeros(1), np.ones((1, 1)), {"phone": np.array([text])}))
    assert (tmp_path / "a.csv").read_text().splitlines()[1] == f"0.000,1.000,{cell}"
    assert read_track(tmp_path / "a.csv")["phone"].tolist() == [cell.removeprefix("'")]


def test_ndi_files_of_older_versions_have_numbered_states_and_the_position_first(tmp_path):
    sensor = "Sensor {0} ID|Sensor {0} Status|X|Y|Z|Q0|Qx|Qy|Qz"
    text = (
        f"Audio Time|MeasId|WavId|{sensor.format(1)}|{sensor.format(2)}\n"
        "0|7|0|1|55|1|2|3|1|0|0|0|2|183|9|9|9|1|0|0|0\n"
        "0.01|8|1|1|119||||||||2|OK|4|5|6|1|0|0|0\n"
    )
    track = read_track(write_file(tmp_path, "a.tsv", text.replace("|", "\t")), settings=AXES)
    np.testing.assert_array_equal(track.values, [[1, 3, np.nan, np.nan], [np.nan, np.nan, 4, 6]])


@pytest.mark.parametrize(
    ("keys", "row"),
    [
        ("BreaksPresent true\nNumAuxChannels 1\nAux_Channel_0 phone", "0.5 1 7 8 aa"),
        ("BreaksPresent false", "0.5 1 7 8"),
        ("BreaksPresent false", "0.5 7 8"),
        ("EqualSpace 1", "0.5 7 8"),
    ],
)
def test_est_text_with_and_without_flags_and_notes(tmp_path, keys, row):
    text = f"EST_File Track\nDataType ascii\nNumFrames 1\nNumChannels 2\n{keys}\nEST_Header_End\n{row}\n"
    raw = read_raw(write_file(tmp_path, "a.est", text))[0]
    assert (raw.times.tolist(), raw.values.tolist()) == ([0.5], [[7, 8]])


def test_an_est_file_cut_short_by_one_value_a_frame_is_not_taken_for_one_without_flags(tmp_path):
    with pytest.raises(SagittalError, match="declares 2 frames of 4 values"):
        read_raw(write_file(tmp_path, "a.ema", make_est_bytes(["a_x", "a_z"], [[0, 1, 1, 2], [1, 1, 3, 4]])[:-8]))


class TestRealFiles:
    @pytest.fixture
    def data(self, shared):
        return shared / "data"

    @pytest.mark.parametrize(
        ("file", "reference_file", "settings"),
        [
            ("mocha/fsew0_001.ema", "english/fsew0_001.csv", {}),
            ("mview/F01_B01_S01_R01_N.mat", "english/hprc_f01.csv", {}),
            (
                "matrix/DPMNE01.mat",
                "stem/dp/DPMNE01.csv",
                AXES | {"per_sensor": "x,y,z,phi,theta,rms", "rate": 250, "unit": "mm"}
                | {"sensors": {"ul": 1, "ll": 2, "td": 5, "tb": 6, "tt": 7}},
            ),
        ],
    )  # fmt: skip
    def test_against_the_reference_csv(self, data, file, reference_file, settings):
        actual, expected = read_track(data / "formats" / file, settings=settings), read_track(data / reference_file)
        assert set(actual.channels) == set(expected.channels)
        np.testing.assert_allclose(actual.times, expected.times, atol=1e-6)
        for channel in expected.channels:
            np.testing.assert_allclose(actual[channel], expected[channel], atol=0.0051)

    def test_against_the_text_exports(self, data):
        for machine, rate in (("ag500", 200), ("ag501", 250)):
            raw, export = (
                read_raw(data / f"formats/carstens/{machine}.pos")[0],
                data / f"formats/carstens/{machine}.txt",
            )
            np.testing.assert_array_equal(raw.values, np.loadtxt(export, skiprows=1))
            from_text = read_track(export, "csv", AXES | {"rate": rate})
            np.testing.assert_array_equal(
                from_text.values, read_track(export.with_suffix(".pos"), settings=AXES).values
            )
            assert raw.rate == rate
        binary, text = (read_raw(data / f"formats/est/esttrack.{suffix}", "est")[0] for suffix in ("bin", "txt"))
        np.testing.assert_equal((binary.names, binary.times, binary.values), (text.names, text.times, text.values))
        np.testing.assert_array_equal(binary.values, np.arange(1, 841).reshape(10, 84))

    def test_ndi_and_microbeam(self, data):
        wave = read_track(data / "formats/ndi/wave.tsv", settings={"forward": "x", "up": "y"})
        assert wave.values.shape == (200, 30)
        assert np.nanmax(np.abs(wave.values)) < 500
        np.testing.assert_array_equal(wave.values[0, :10], [np.nan] * 6 + [12.261, 94.203] + [np.nan] * 2)
        pellets = read_track(data / "formats/xrmb/head.txy")
        assert np.isnan(pellets.values[0]).all()
        assert pellets.times[1] == 0.006866
        np.testing.assert_allclose([pellets[c][-1] for c in ("ul_x", "tt_y", "li_y")], [14.535, 4.379, -4.723])

    @pytest.mark.parametrize("name", ["one-dead-sensor", "short-dropout"])
    def test_only_the_lost_sensor_is_missing_after_a_praat_export(self, shared, tmp_path, name):
        expected = read_track(shared / f"cases/tracks/{name}.csv")
        write_track(tmp_path / "a.wav", expected)
        is_missing = np.isnan(read_track(tmp_path / "a.wav").values)
        assert is_missing.any(axis=0).tolist() == np.isnan(expected.values).any(axis=0).tolist()

    def test_mview_files_alone_are_a_corpus(self, data):
        (utterance,) = sagittal.Corpus(data / "formats/mview").utterances.values()
        assert utterance.audio()[1] == 44100
        assert utterance.labels()[1].phone == "DH"


def test_a_track_that_pandas_or_a_spreadsheet_saved_again_keeps_its_flags_and_spreads(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        ",TIME,TT_Y,SPEECH,PHONE,TT_Y_SPREAD,jawOpen\n0,0,1,False,sil,2,0.5\n1,0.01,1,TRUE,AA,3,0.5\n"
    )
    track = sagittal.read_track(path)
    assert track.estimated
    assert {name: column.tolist() for name, column in track.extras.items()} == {
        "speech": [False, True],
        "phone": ["sil", "AA"],
        "spread": [[2], [3]],
        "jawOpen": [0.5, 0.5],
    }


def test_a_first_row_with_a_bad_cell_is_not_taken_for_a_header(tmp_path):
    (path := tmp_path / "a.txt").write_text("Take 1 of 2\n" + "1.5 " * 26 + "#DIV/0!\n" + "1.5 " * 27)
    with pytest.raises(SagittalError, match="line 2: '#DIV/0!' in column 27"):
        sagittal.read_track(path, "by2014")
