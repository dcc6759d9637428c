"""Label files are read correctly or rejected. Praat itself writes the TextGrids under test."""

import subprocess

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from support import needs

import sagittal
from sagittal import Label, SagittalError, Track, read_labels, read_tiers, read_track, write_tiers, write_track
from sagittal_plugins.formats.textgrid import read_textgrid, write_textgrid

PHONES = [(0, 0.2, "sil"), (0.2, 0.27, "w"), (0.27, 0.32, "ih"), (0.32, 0.41, "l"), (0.41, 7.5, "sil")]
GRID = {
    "words": [(-0.05, 0.5, 'a "b"\nc ! 3'), (0.5, 1, "")],
    "phones": [(-0.05, 6.25e-05, ""), (6.25e-05, 0.18, "é"), (0.18, 1, "{}")],
    "tones": [(0.25, 0.25, "H*")],
}
MAKE_GRID = """
    Create TextGrid: -0.05, 1, "words phones tones", "tones"
    Insert boundary: 1, 0.5
    Set interval text: 1, 1, "a ""b\"\"" + newline$ + "c ! 3"
    Insert boundary: 2, 6.25e-05
    Insert boundary: 2, 0.18
    Set interval text: 2, 2, "é"
    Set interval text: 2, 3, "{}"
    Insert point: 3, 0.25, "H*"
"""
FORMS = ["text file", "short text file", "chronological text file", "binary file"]
ENCODINGS = {"try ASCII, then UTF-16": "ø", "UTF-16": "ɔː𝄞", "UTF-8": "t̚"}


def run_praat(directory, script):
    (directory / "script.praat").write_text(script, "utf-8")
    command = ["praat", "--no-pref-files", "--run", directory / "script.praat"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def write_file(directory, name, text):
    (directory / name).write_text(text, "utf-8")
    return directory / name


@pytest.fixture(scope="module")
def grids(tmp_path_factory):
    """Each form in each encoding, with the tiers that it holds."""
    directory, script, expected_tiers = tmp_path_factory.mktemp("grids"), "", {}
    for number, (encoding, phone) in enumerate(ENCODINGS.items()):
        script += MAKE_GRID.format(phone) + f'Text writing preferences: "{encoding}"\n'
        for form in FORMS:
            script += f'Save as {form}: "{number} {form}.TextGrid"\n'
            expected_tiers[directory / f"{number} {form}.TextGrid"] = GRID | {
                "phones": [*GRID["phones"][:2], (0.18, 1, phone)]
            }
    run_praat(directory, script)
    return expected_tiers


@pytest.mark.slow
@needs("praat")
def test_every_textgrid_that_praat_saves_is_read_with_praats_times(grids):
    for path, tiers in grids.items():
        assert read_tiers(path) == tiers, path.name
        assert read_labels(path) == tiers["phones"]
        assert read_labels(path, settings={"tier": "Words"}) == tiers["words"]


@pytest.mark.slow
@needs("praat")
def test_a_textgrid_cut_anywhere_is_refused_unless_nothing_is_lost(grids, tmp_path):
    for path, tiers in grids.items():
        content = path.read_bytes()
        for length in [*range(0, len(content), 23), *range(len(content) - 12, len(content))]:
            (tmp_path / "a.TextGrid").write_bytes(content[:length])
            try:
                actual = read_tiers(tmp_path / "a.TextGrid")
            except SagittalError:
                continue
            if "chronological" in path.name:  # it does not count its points
                actual["tones"] = tiers["tones"]
            assert actual == tiers, (path.name, length)


@pytest.mark.slow
@needs("praat")
def test_praat_reads_the_tiers_that_we_write(tmp_path):
    tiers = {
        "phones": [Label(0.1, 0.2, 'ɔ"'), Label(0.3, 0.5, "=a")],
        "marks": [Label(t, t, "MAXC") for t in (0.4, 0.15)],
    }
    write_tiers(tmp_path / "ours.TextGrid", tiers)
    run_praat(tmp_path, 'Read from file: "ours.TextGrid"\nSave as binary file: "praats.TextGrid"')
    assert read_tiers(tmp_path / "praats.TextGrid") == {
        "phones": [(0, 0.1, ""), tiers["phones"][0], (0.2, 0.3, ""), tiers["phones"][1]],
        "marks": tiers["marks"][::-1],
    }
    with pytest.raises(SagittalError, match="overlaps"):
        write_tiers(tmp_path / "b.TextGrid", {"a": [Label(0, 2, "x"), Label(1, 3, "y")]})


@given(
    st.lists(
        st.tuples(st.floats(1e-6, 100), st.text(st.characters(codec="utf-8", exclude_characters="\0"))), min_size=1
    )
)
def test_any_times_and_texts_survive_a_textgrid(tmp_path_factory, parts):
    edges = np.cumsum([0, *(length for length, _ in parts)]).tolist()
    labels = [Label(start, end, text.strip()) for start, end, (_, text) in zip(edges, edges[1:], parts)]
    write_textgrid(path := tmp_path_factory.getbasetemp() / "any.TextGrid", {"a": labels})
    assert read_textgrid(path) == {"a": labels}


@pytest.mark.slow
@needs("praat")
def test_praat_shows_an_exported_movement_at_its_own_time_with_every_column(tmp_path):
    times = np.arange(100) / 100
    wave = 5 * np.sin(2 * np.pi * 6 * times)
    extras = {"lip_aperture": 20 * times, "viseme": np.repeat(["PP", "aa"], 50)}
    write_track(tmp_path / "a.wav", Track(("tt_x", "tt_y"), times, np.column_stack([-wave, wave]), extras, True))
    query = 'value = Get value at time: {}, 0.5, "sinc70"\nappendInfoLine: value\n'
    praat_values = run_praat(tmp_path, 'Read from file: "a.wav"\n' + query.format(2) + query.format(3)).split()
    np.testing.assert_allclose(list(map(float, praat_values)), [0, 10], atol=0.01)  # 5 ms late would give -0.94 and 9.9
    tiers = read_tiers(tmp_path / "a.TextGrid")
    assert tiers["sagittal channels"][0].phone == "tt_x tt_y lip_aperture"
    assert tiers["viseme"] == [(0, 0.5, "PP"), (0.5, 1, "aa")]
    read_back = read_track(tmp_path / "a.wav")
    np.testing.assert_array_equal(read_back["viseme"], extras["viseme"])
    np.testing.assert_allclose(read_back["tt_y"][1:-2], 5 * np.sin(2 * np.pi * 6 * read_back.times[1:-2]), atol=0.01)


def format_phone_lines(form, scale=1):
    return "".join(
        form.format(start * scale, end * scale, phone, n=121 + n % 2) + "\n"
        for n, (start, end, phone) in enumerate(PHONES)
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ms.lab", format_phone_lines("{:.0f} {:.0f} {}", 1000)),
        ("ms with decimals.lab", format_phone_lines("{:.2f}\t{:.2f}\t{}", 1000)),
        ("htk.lab", format_phone_lines("{:.0f} {:.0f} {} -3.5", 1e7)),
        ("timit.PHN", format_phone_lines("{:.0f} {:.0f} {}", 16000)),
        ("seconds.phn", format_phone_lines("{} {} {}")),
        ("colours.lab", "signal a\nseparator ;\n#\n" + format_phone_lines("  {1} {n} {2}; note")),
        ("no header.lab", format_phone_lines("{1} {n} {2}")),
        ("no colour.lab", "#\n" + format_phone_lines("{1} -1 {2}")),
        ("comment.lab", "#\n" + format_phone_lines("{} {} {}")),
        ("usc.trans", format_phone_lines('{},{},{},word,"a sentence, with a comma",9')),
        ("spreadsheet.lab", "start;end;phone;word\n" + format_phone_lines("{};{};{};word").replace(".", ",") + ";;;\n"),
        ("tabs.trans", format_phone_lines("{}\t{}\t{}\t\ta sentence")),
        ("quoted.lab", format_phone_lines('"{}", "{}", "{}"').replace(".", ",")),
    ],
)
def test_label_files_in_any_usual_form_give_the_same_phones(tmp_path, name, text):
    assert read_labels(write_file(tmp_path, name, text)) == PHONES


def test_times_in_samples_take_their_rate_from_the_recording_or_are_asked_about(tmp_path):
    path = write_file(tmp_path, "a.lab", format_phone_lines("{:.0f} {:.0f} {}", 44100))
    with pytest.raises(SagittalError, match=r"not in seconds.*samples.*rate=HZ"):
        read_labels(path)
    assert read_labels(path, settings={"rate": 44100}) == PHONES
    soundfile.write(tmp_path / "a.WAV", np.zeros(int(7.6 * 44100)), 44100)
    assert read_labels(path) == read_labels(path.rename(tmp_path / "a.phn")) == PHONES


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (format_phone_lines("{:.0f} {:.0f} {}", 100), "not in seconds"),
        (format_phone_lines("{0} {1} {1} {2}"), "third column holds numbers"),
        (format_phone_lines("{} {} {}") + "0.2 0.41 will\n", "one tier"),
        (format_phone_lines("{},{},{}").replace("0.2,0.27", "#REF!,0.27"), "line 2"),
        (format_phone_lines("{2},{0},{1}"), "no line of"),
    ],
)
def test_labels_that_could_be_misread_are_refused(tmp_path, text, cause):
    with pytest.raises(SagittalError, match=cause):
        read_labels(write_file(tmp_path, "a.lab", text))


def test_words_come_from_trans_and_mview_files(tmp_path):
    trans = write_file(
        tmp_path, "a.trans", "0,0.2,sil,,\n0.2,0.3,w,we,we go\n0.3,0.4,iy,we,we go\n0.4,0.5,g,go,we go\n"
    )
    words = [(0, 0.2, ""), (0.2, 0.4, "we"), (0.4, 0.5, "go")]
    assert read_labels(trans, settings={"tier": "words"}) == read_tiers(trans)["words"] == words
    assert read_tiers(trans)["sentences"][1] == (0.2, 0.5, "we go")
    entries = np.array([(text, [start, end]) for start, end, text in words], [("LABEL", "O"), ("OFFS", "O")])
    marks = np.array([("MAXC", 250.0)], [("NAME", "O"), ("OFFSET", "O")])
    signal = {"NAME": "AUDIO", "SRATE": 16000, "SIGNAL": np.ones((9, 1)), "WORDS": entries, "LABELS": marks}
    savemat(tmp_path / "a.mat", {"a": signal}, do_compression=True)
    assert read_tiers(tmp_path / "a.mat") == {"words": words, "labels": [(0.25, 0.25, "MAXC")]}
    assert read_labels(tmp_path / "a.mat") == []
    assert read_labels(tmp_path / "a.mat", settings={"tier": "words"}) == words
    assert read_tiers(write_file(tmp_path, "a.lab", "0 1 a")) == {"phones": [(0, 1, "a")]}


def test_times_in_articulograph_samples_are_not_read_as_milliseconds(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(int(7.6 * 8000)), 8000)
    assert read_labels(write_file(tmp_path, "a.lab", format_phone_lines("{:.0f} {:.0f} {}", 1000))) == PHONES
    path = write_file(tmp_path, "a.lab", format_phone_lines("{:.0f} {:.0f} {}", 500))
    with pytest.raises(SagittalError, match=r"ambiguous unit.*rate=500"):
        read_labels(path)
    assert read_labels(path, settings={"rate": 500}) == PHONES


@pytest.mark.parametrize(
    ("original", "damaged", "message"),
    [
        (b'"x"', b'"\xe9"', "line 22: byte 0xe9 is not valid UTF-8"),
        (b"xmax = 1.0", b"xmax = 1/0", "line 17: expected a number, got '1/0'"),
        (b"size = 2", b"size = 1e999", "line 14: expected a count"),
    ],
)
def test_a_damaged_textgrid_is_refused_with_its_line(tmp_path, original, damaged, message):
    write_textgrid(path := tmp_path / "a.TextGrid", {"phones": [Label(0, 1, "ʃ"), Label(1, 2, "x")]})
    path.write_bytes(path.read_bytes().replace(original, damaged))
    with pytest.raises(SagittalError, match=message):
        read_labels(path)
    soundfile.write(tmp_path / "a.wav", np.zeros(100), 100)
    assert sagittal.format_for(tmp_path / "a.wav", "read_track") is None


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("N V @U i: { tS r\\ n", "ŋ ʌ əʊ iː æ tʃ ɹ n"),
        ("N V AH0 SH", "n v ə ʃ"),
        ("@ sh ng ii", "@ ʃ ŋ ii"),
        ("ŋ ʌ iː", "ŋ ʌ iː"),
    ],
)
def test_the_alphabet_is_detected_from_the_phone_set(names, expected):
    assert list(sagittal.phones_to_ipa([*names.split(), "sil"]).values()) == [*expected.split(), ""]


def test_sampa_matches_arpabet_by_sound():
    matches = sagittal.match_phones(["<p:>", "N", "n", "V", "v", "i:"], ["sil", "N", "NG", "V", "AH", "IY"])
    assert matches == {"<p:>": "sil", "N": "NG", "n": "N", "V": "AH", "v": "V", "i:": "IY"}


def test_spellings_that_look_alike_are_one_phone():
    names = ["g", "ɡ", "\u00e3", "a\u0303"]
    assert set(sagittal.fold_phones(names).values()) == {"g", "\u00e3"}
    assert list(sagittal.match_phones(names, names[1::2]).values()) == ["ɡ", "ɡ", "a\u0303", "a\u0303"]


def test_control_characters_are_read_as_text(tmp_path):
    write_textgrid(path := tmp_path / "a.TextGrid", {"\x9bphones": [Label(0, 1, "\x1b[31mR")]})
    assert read_tiers(path) == {r"\x9bphones": [(0, 1, r"\x1b[31mR")]}
    assert read_labels(path) == [(0, 1, r"\x1b[31mR")]
