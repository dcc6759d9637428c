"""The dashboard with a file open."""

import re
import shutil
import sys
import threading
from functools import partial

import numpy as np
import pytest
import soundfile
from scripted import SLOW_LENGTHS, make_track, open_files
from support import SAGITTAL, get_screen_text, needs, wait_until_app

import sagittal
from sagittal_models import DEMO_CORPUS, DEMO_SPEECH
from sagittal_tui import Dashboard, LaunchOptions, OpenedFiles, Preferences, keys
from sagittal_tui.audio.sound_file import PlayerFile
from sagittal_tui.state import file_frames
from sagittal_tui.state.file_frames import CHUNK_FRAMES, FileFrames, InversionConfig
from sagittal_tui.state.targets import make_phone_targets
from sagittal_tui.text import format_time, parse_time
from sagittal_tui.widgets.lane import AXIS_COLUMNS
from sagittal_tui.widgets.overlays import list_overlays


async def rewind(app):
    await wait_until_app(app, lambda: app.view.playing)
    app.player.pause()
    app.player.seek(0)


async def test_play_pause_and_loop_a_selection(tmp_path):
    async with (app := Dashboard(open_files(tmp_path))).run_test(size=(100, 30)) as pilot:
        view = app.view
        await rewind(app)
        await wait_until_app(app, "0:00.00 / 0:03.40  no sound device  teacher.wav")
        await pilot.press("down", "down")
        assert view.seq == 50
        await pilot.press("x", "enter")
        await wait_until_app(app, lambda: not view.playing)
        assert view.selection == (40, 60)
        assert view.seq == 59
        app.player.toggle_loop()
        seqs = []
        await wait_until_app(app, lambda: seqs.append(view.seq) or any(np.diff(seqs) < 0))
        assert min(seqs) >= 40
        assert max(seqs) < 60
        await pilot.press("space", "L", "escape", "g", *"0:01.5", "enter")
        await wait_until_app(app, "‖ 0:01.50")
        app.player.toggle()
        assert view.playing
        assert view.seq == 150


def shows_lip_opening(app, opening):
    return f" {opening:.1f} mm" in get_screen_text(app).split("Lip opening")[1][:50]


async def test_a_step_is_one_frame_and_the_readings_are_that_frames(tmp_path):
    track = make_track()
    async with (app := Dashboard(open_files(tmp_path))).run_test(size=(100, 30)) as pilot:
        await rewind(app)
        app.player.seek(77)
        for seq in range(78, 83):
            await pilot.press("right")
            await wait_until_app(app, f"0:00.{seq}")
            opening = track["ul_y"][seq] - track["ll_y"][seq] - 15
            await wait_until_app(app, partial(shows_lip_opening, app, max(opening, 0)))
        await pilot.press("up", "up")
        await wait_until_app(app, "/i/")
        await pilot.press("down")
        await wait_until_app(app, "✱ Lips shut")


async def test_the_mouse_seeks_selects_and_the_keys_zoom(tmp_path):
    async with (app := Dashboard(open_files(tmp_path))).run_test(size=(100, 30)) as pilot:
        view, timeline = app.view, app.panels.timeline
        await rewind(app)
        await pilot.mouse_down(timeline, (AXIS_COLUMNS + 20, 12))
        assert view.seq == 82
        await pilot.hover(timeline, (AXIS_COLUMNS + 10, 12))
        await pilot.mouse_up(timeline, (AXIS_COLUMNS + 10, 12))
        assert view.selection == (42, 83)
        await pilot.press("z")
        assert view.frames_per_cell <= 2
        assert view.window[0] <= 42 < 83 <= view.window[1]
        await pilot.press("escape", "z")
        assert view.window[0] == 0
        assert view.window[1] >= 340
        await pilot.press(*["plus"] * 5)
        assert view.frames_per_cell == 1
        assert view.window[0] <= view.seq < view.window[1]
        await pilot.click(app.overview, (74, 0))
        assert view.seq == 255
        assert view.window[0] <= 255 < view.window[1]
        await pilot.press("left_square_bracket", "shift+right", "right_square_bracket")
        assert view.selection == (255, 340)
        await pilot.click("#footer", (2, 0))
        await wait_until_app(app, "It is not a measurement")


async def test_two_recordings_are_aligned_and_either_can_be_shown(tmp_path):
    async with (app := Dashboard(open_files(tmp_path, compared=True))).run_test(size=(120, 40)) as pilot:
        await rewind(app)
        alignment, middles = app.actions.session.alignment, np.arange(10, 340, 20)
        phones = np.searchsorted(np.cumsum(SLOW_LENGTHS), alignment.map_seqs(alignment.reference, middles), "right")
        assert phones.tolist() == list(range(len(SLOW_LENGTHS)))
        app.player.seek(90)
        await wait_until_app(app, "-10.0 mm ◆ +2.4 ± 2.3 mm")  # 0.4 of 6 mm; and two spreads of 1 mm, at 90%
        assert "RMSE" not in get_screen_text(app)
        await pilot.press("a")
        await wait_until_app(app, "-7.6 mm ◆ -2.4 ± 2.3 mm")
        assert "learner.wav  model" in get_screen_text(app)
        assert "◆ teacher.wav" in get_screen_text(app)
        await pilot.press("v", *"nothing", "enter")
        await wait_until_app(
            app, lambda: "teacher.wav  model" in get_screen_text(app) and "◆" not in get_screen_text(app)
        )


@pytest.mark.slow
async def test_the_theme_layout_traces_and_targets_are_remembered(tmp_path):
    path = tmp_path / "settings" / "dashboard.json"
    async with (app := Dashboard(open_files(tmp_path), preferences=Preferences.load(path))).run_test() as pilot:
        await rewind(app)
        app.player.seek(90)
        await pilot.press("3", "1", "C", *"nord", "enter", "c", "space", "enter", "T", "enter")
        await wait_until_app(app, "Save the target as")
        await pilot.press(*"my a", "enter")
        await wait_until_app(app, "◎ my a")
    async with (app := Dashboard(open_files(tmp_path), preferences=Preferences.load(path))).run_test() as pilot:
        await rewind(app)
        await pilot.press("T", *"my", "enter")
        await wait_until_app(app, "◎ -6.0 ± 2.3 mm")
        assert app.theme == "nord"
        assert app.panels.get_visible_names() == ["vowels", "timeline"]
        assert "Lip opening" not in get_screen_text(app)
    path.write_text('{"targets": [')
    with pytest.raises(sagittal.SagittalError, match="fix this file"):
        Preferences.load(path)


@pytest.mark.slow
async def test_browsing_changing_the_model_and_saving_a_picture(tmp_path):
    (tmp_path / "lesson").mkdir()
    for suffix in (".flac", ".lab", ".csv"):
        shutil.copy(DEMO_CORPUS / f"demo01{suffix}", tmp_path / "lesson")
    (tmp_path / "broken.wav").write_text("not audio")
    options = LaunchOptions(command=[SAGITTAL])
    async with (app := Dashboard(open_files(tmp_path), options)).run_test(size=(120, 40)) as pilot:
        await rewind(app)
        await pilot.press("o", *"bro", "enter")
        await wait_until_app(app, lambda: any("broken.wav" in note.message for note in app._notifications))
        await pilot.press("o", *"les", "enter", "enter")
        await wait_until_app(app, "○ estimated track  RMSE")
        for text in ("demo01.flac", "│phone ", "Pitch"):
            assert text in get_screen_text(app)
        await pilot.press("m", *"bilstm", "enter")
        await wait_until_app(app, lambda: "model bilstm" in get_screen_text(app) and app.view.ready)
        await pilot.press("v", *"default", "enter")
        await wait_until_app(app, "◇ default  RMSE")
        await pilot.press("e", "enter")
        await wait_until_app(app, lambda: any("Saved" in note.message for note in app._notifications))
    assert next(tmp_path.glob("sagittal-*.png")).read_bytes().startswith(b"\x89PNG")


async def test_a_measured_track_is_scored_and_drawn_without_the_speakers_offset(tmp_path):
    files, track = open_files(tmp_path), make_track()
    errors = np.where(np.arange(len(track)) % 2, 1.5, -1.5)[:, None]
    measured = sagittal.Track(track.channels, track.times, (track.values + 44 + errors) * ([-1, 1] * 7))
    sagittal.write_track(tmp_path / "teacher.csv", measured)
    (tmp_path / "corpus.toml").write_text('[track]\nforward = "-x"\n')
    async with (app := Dashboard(files)).run_test(size=(100, 30)):
        await rewind(app)
        await wait_until_app(app, "measured track  RMSE 1.50 mm")
        (overlay,) = list_overlays(app.view)
        np.testing.assert_allclose(overlay.get_values(np.array([91])), track.values[[91]] + 1.5, atol=0.01)


@pytest.mark.slow
async def test_an_exported_comparison_has_the_aligned_second_recording(tmp_path):
    copy_path = tmp_path / "exported"
    script = f"import shutil, sys; shutil.copy(next(a for a in sys.argv if a.endswith('.csv')), {str(copy_path)!r})"
    options = LaunchOptions(command=[sys.executable, "-c", script])
    async with (app := Dashboard(open_files(tmp_path, compared=True), options)).run_test() as pilot:
        await rewind(app)
        app.player.select(80, 99)
        await pilot.press("e", "enter")
        await wait_until_app(app, lambda: any("Saved" in note.message for note in app._notifications))
    exported = sagittal.read_track(copy_path, "csv")
    assert exported["ll_y"][np.isclose(exported.times, 0.9)] == pytest.approx([-16 - 0.6 * 6], abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "words_match"), [("demo01", True), ("demo02", False)])
async def test_recordings_of_different_words_are_reported(tmp_path, name, words_match):
    speech, rate = sagittal.read_audio(DEMO_CORPUS / f"{name}.flac")
    soundfile.write(path := tmp_path / "learner.wav", speech, round(0.9 * rate))  # slower and lower
    files = OpenedFiles(LaunchOptions(), DEMO_CORPUS / "demo01.flac", path)
    async with (app := Dashboard(files)).run_test(size=(100, 30)):
        await wait_until_app(app, "◆ learner.wav")
        assert ("(different words?)" not in get_screen_text(app)) == words_match
        assert any("different words" in note.message for note in app._notifications) != words_match


async def test_control_characters_in_a_label_file_do_not_reach_the_terminal(speech_file):
    sagittal.write_tiers(speech_file.with_suffix(".TextGrid"), {"a\x1bc": [sagittal.Label(0.1, 0.9, "x\x1b[2Jy")]})
    async with (app := Dashboard(OpenedFiles(LaunchOptions(), speech_file))).run_test(size=(100, 30)):
        await rewind(app)
        await wait_until_app(app, "2Jy")
        assert "\x1b" not in get_screen_text(app)


@pytest.fixture
def long_file(tmp_path):
    speech, rate = sagittal.read_audio(DEMO_SPEECH)
    soundfile.write(path := tmp_path / "long.wav", np.resize(speech, 70 * rate), rate)
    return path


@pytest.mark.slow
def test_a_file_is_inverted_on_demand_in_bounded_memory(long_file, default, monkeypatch):
    monkeypatch.setattr(file_frames, "MAX_CACHED_CHUNKS", 4)
    whole, frames = (
        default.invert(*sagittal.read_audio(long_file)),
        FileFrames(PlayerFile(long_file), InversionConfig(default)),
    )
    frames.close()
    assert frames.newest + 1 == len(whole)
    frames.invert_range(0, 3 * CHUNK_FRAMES)
    np.testing.assert_allclose(
        frames.get_rows("values", np.arange(3 * CHUNK_FRAMES)), whole.values[: 3 * CHUNK_FRAMES], atol=0.01
    )
    frames.invert_range(6000, 7000)
    assert np.sqrt(np.mean((frames.get_rows("values", np.arange(6000, 7000)) - whole.values[6000:]) ** 2)) < 0.3
    cached = np.isfinite(frames.get_rows("level", np.arange(0, 7000, CHUNK_FRAMES)))
    assert np.flatnonzero(cached).tolist() == [1, 2, 12, 13]


def test_a_comparison_over_a_minute_is_refused_at_once(long_file):
    for files in ((long_file, DEMO_SPEECH), (DEMO_SPEECH, long_file)):
        with pytest.raises(sagittal.SagittalError, match="select a part"):
            OpenedFiles(LaunchOptions(), *files)


def test_the_overview_is_the_loudness_of_the_chosen_channel(tmp_path):
    sound = np.repeat([[0.5, 0.0], [0.5, 0.1], [0.5, 0.4]], 3 * 8000, axis=0) * np.sin(np.arange(9 * 8000))[:, None]
    soundfile.write(path := tmp_path / "two.wav", sound, 8000)
    file = PlayerFile(path, channel=2)
    assert np.isnan(file.get_envelope(3)).all()
    file.scan_envelope(threading.Event())
    np.testing.assert_allclose(file.get_envelope(3), [0, 0.25, 1], atol=0.01)
    with pytest.raises(sagittal.SagittalError, match="channel"):
        PlayerFile(path, channel=3)


@pytest.mark.parametrize(
    ("written", "expected"), [("SH AH0 sil", "ʃ ə"), ("y r ø", "y r ø"), ("I saw a", "I saw a")], ids=str
)
def test_labels_are_put_in_ipa_only_if_they_are_arpabet(speech_file, written, expected):
    lines = (f"{index / 4} {(index + 1) / 4} {text}\n" for index, text in enumerate(written.split()))
    speech_file.with_suffix(".lab").write_text("".join(lines), encoding="utf-8")
    assert [label.text for label in PlayerFile(speech_file).tiers[0].find_overlapping(0, 100)] == expected.split()


async def test_every_tier_of_a_textgrid_is_shown_and_the_arrows_follow_the_finest(speech_file):
    tiers = {"words": [(0.1, 0.9, "she")], "sounds": [(0.1, 0.5, "SH"), (0.5, 0.9, "IY1")]}
    labels = {name: [sagittal.Label(*fields) for fields in tier] for name, tier in tiers.items()}
    sagittal.write_tiers(speech_file.with_suffix(".TextGrid"), labels)
    async with (app := Dashboard(OpenedFiles(LaunchOptions(), speech_file))).run_test(size=(80, 24)) as pilot:
        await rewind(app)
        await pilot.press("down", "down")
        assert app.view.seq == 70
        await wait_until_app(app, lambda: re.search(r"│sound.* ʃ .* i .*\n.*│words.* she ", get_screen_text(app)))


@needs("pocketsphinx", "num2words")
@pytest.mark.slow
async def test_a_long_file_opens_before_its_transcript_is_aligned(tmp_path):
    audio, rate = sagittal.read_audio(DEMO_CORPUS / "demo01.flac")
    soundfile.write(path := tmp_path / "take.wav", np.pad(audio, (0, 10 * rate)), rate)
    path.with_suffix(".txt").write_text("Bob put my map by the pump.")
    opened = OpenedFiles(LaunchOptions(), path)
    assert opened.file.tiers == []
    async with (app := Dashboard(opened)).run_test(size=(80, 24)):
        await rewind(app)
        await wait_until_app(app, lambda: re.search(r"│words.*Bob.*put", get_screen_text(app)))


def test_times_are_read_as_they_are_shown():
    for frame in (0, 7, 5999, 6000, 360000, 372345):
        assert parse_time(format_time(frame)) == frame
    for text in ("soon", "-1", "nan", "1:2:3:4"):
        with pytest.raises(sagittal.SagittalError, match="not a time"):
            parse_time(text)


@pytest.mark.parametrize("entries", [keys.LIVE_FOOTER, keys.FILE_FOOTER, keys.COMPARISON_FOOTER])
def test_the_footer_is_never_cut_inside_an_entry(entries):
    whole = {f"{key} {word}" for key, word in entries.items()}
    for width in range(10, 140):
        text = keys.render_footer(entries, width, "red").plain.rstrip()
        assert len(text) <= width
        assert set(text.split("  ")) <= whole


def test_targets_of_a_sampa_phone_set_have_their_ipa_names():
    postures = dict.fromkeys(["S", "s", "N", "i:"], sagittal.Posture(mean=[0], spread=[1]))
    anatomy = sagittal.Anatomy.bare(["tt_y"]).model_copy(update={"postures": postures})
    assert [target.name for target in make_phone_targets(anatomy).values()] == ["/ʃ/", "/s/", "/ŋ/", "/iː/"]
