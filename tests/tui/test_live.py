"""The dashboard on a live stream, with real servers and with synthetic frames."""

import asyncio
import signal
import sys

import numpy as np
import pytest
from scripted import ANATOMY, FakeClient
from support import SAGITTAL, get_screen_text, wait_until_app
from textual import events

import sagittal
from sagittal.live import AsyncClient, Server, default_server
from sagittal.live.protocol import address
from sagittal_models import DEMO_SPEECH
from sagittal_tui import Dashboard, LaunchOptions
from sagittal_tui.state.frames import FRAMES_PER_MINUTE
from sagittal_tui.state.history import LiveHistory


def create_attached_dashboard():
    return Dashboard(AsyncClient(wait=60))


def make_notification_check(app, text):
    return lambda: any(text in note.message for note in app._notifications)


@pytest.mark.slow
async def test_pause_step_replay_and_the_sound_of_the_history(serve):
    serve("demo", "--loop")
    async with (app := create_attached_dashboard()).run_test(size=(120, 40)) as pilot:
        await wait_until_app(app, lambda: app.view.ready and app.view.seq > 150)
        await pilot.press("space")
        paused_at = app.view.seq
        samples = np.concatenate(list(app.view.frames.read_audio(50, 100)))
        np.testing.assert_allclose(samples, sagittal.read_audio(DEMO_SPEECH)[0][8000:16000], atol=1e-4)
        await wait_until_app(app, lambda: app.view.stream.history.newest > paused_at + 30)
        await pilot.press("right")
        assert app.view.seq == paused_at + 1
        await pilot.press("shift+left", "right", "t")
        assert app.view.seq == paused_at - 98
        await wait_until_app(app, "◎ +0.0 ±")
        await pilot.press("s")
        await wait_until_app(app, lambda: app.view.seq > paused_at - 90 and "REPLAY ×0.25" in get_screen_text(app))
        assert "no sound device" in get_screen_text(app)
        await pilot.press("space", "space")
        await wait_until_app(app, "● live")
        for size in ((80, 24), (20, 6), (200, 60)):
            await pilot.resize_terminal(*size)
        await wait_until_app(app, "Lip protrusion")


@pytest.mark.slow
async def test_the_owner_changes_model_lookahead_and_traces_compares_and_records(serve, tmp_path, memory, corpus):
    memory.save("[b]old[red].model")
    serve(corpus / "u000.flac", "--loop")
    async with (app := create_attached_dashboard()).run_test(size=(100, 26)) as pilot:

        async def choose(key, prompt, *keys):
            await pilot.press(key)
            await wait_until_app(app, prompt)
            await pilot.press(*keys, "enter")

        await wait_until_app(app, "● live")
        assert app.view.stream.hello["any_voice"] is True
        await choose("m", "a model file", "pagedown")
        for text in ("model [b]old[red].model", "episode", "beam", " track  RMSE"):
            await wait_until_app(app, text)
        await pilot.press("m")
        await wait_until_app(app, "in use")
        assert app.screen.list.highlighted_option.prompt.plain.split() == ["[b]old[red].model", "in", "use"]
        await pilot.press("escape")
        await choose("l", "Lookahead, in ms", "5")
        await wait_until_app(app, make_notification_check(app, "too short"))
        await choose("l", "Lookahead, in ms", "9", "9")
        await wait_until_app(app, "lookahead 92.5 ms")
        await choose("v", "Compare with", *"default")
        await wait_until_app(app, "◇ default  RMSE")
        await choose("c", "Space picks", "end", "up", "space", "home", "space")
        await wait_until_app(app, lambda: app.view.preferences.traces and "Space picks" not in get_screen_text(app))
        await wait_until_app(app, sagittal.plain_name(app.view.preferences.traces[-1]))
        await pilot.press("r")
        await wait_until_app(app, lambda: list(tmp_path.glob("recordings/*.csv")) and " REC " in get_screen_text(app))
        await pilot.press("r", "p")
        await choose("i", "Listen to", *"demo")
        await wait_until_app(app, "source demo")
    assert len(sagittal.Corpus("recordings").utterances) == 1
    assert "Vocal" in next(tmp_path.glob("*.svg")).read_text()


@pytest.mark.slow
async def test_a_guest_reconnects_and_has_no_control_or_audio(serve):
    server = serve("demo", "--loop", "--listen", "tcp://127.0.0.1:0")
    async with (app := Dashboard(AsyncClient(server.url, wait=60))).run_test(size=(100, 30)) as pilot:
        await wait_until_app(app, lambda: app.view.ready)
        await pilot.press("r")
        await wait_until_app(app, make_notification_check(app, "only the owner"))
        await pilot.press("L")
        await wait_until_app(app, "this server sends no sound")
        await pilot.press("space", "space")
        server.finish(signal.SIGKILL)
        await wait_until_app(app, "WAITING FOR THE ENGINE")
        serve("demo", "-m", "bilstm", "--listen", server.url)
        await wait_until_app(app, "● live  model bilstm")


@pytest.mark.slow
async def test_a_missing_microphone_is_reported_and_the_demo_offered():
    setup = LaunchOptions(command=[SAGITTAL])
    async with (app := Dashboard(engine := setup.create_engine("mic:not a real device"), setup)).run_test() as pilot:
        await wait_until_app(app, "play the demo")
        assert "microphone" in get_screen_text(app)
        await pilot.press("d")
        await wait_until_app(app, lambda: app.view.playing and "demo.flac" in get_screen_text(app))
    assert engine._process.returncode is not None


@pytest.mark.slow
@pytest.mark.parametrize("has_unix_sockets", [True, False])
async def test_the_dashboards_engine_leaves_another_server_alone(monkeypatch, default, has_unix_sockets):
    monkeypatch.setattr(address, "HAS_UNIX_SOCKETS", has_unix_sockets)
    script = f"import {address.__name__} as address; address.HAS_UNIX_SOCKETS = {has_unix_sockets}; "
    script += "from sagittal_tools.__main__ import main; main()"
    server, ready = Server(default), asyncio.Future()
    server_task = asyncio.create_task(server.run(ready.set_result))
    (server_address,) = await ready
    options = LaunchOptions(command=[sys.executable, "-c", script])
    async with (app := Dashboard(options.create_engine("demo"), options)).run_test(size=(100, 30)) as pilot:
        await wait_until_app(app, "source demo")
        assert default_server() == server_address
        await pilot.press("m")
        await wait_until_app(app, "a model file")  # the list of models requires the owner's control
    with pytest.raises(sagittal.SagittalError, match="already running"):
        await Server(default).run()
    assert default_server() == server_address
    server.stop()
    await server_task


async def test_a_pause_outlasts_the_minute_that_the_history_keeps():
    async with (app := Dashboard(client := FakeClient())).run_test(size=(100, 30)) as pilot:
        await wait_until_app(app, "clients 1")
        await pilot.press("space")
        await wait_until_app(app, "PAUSED 0:02.90")
        app.draw()
        before = get_screen_text(app).splitlines()[:-2]
        frame = {"type": "frame", "values": list(ANATOMY.rest), "level": -30}
        client.send(*(frame | {"seq": seq} for seq in range(291, 291 + FRAMES_PER_MINUTE + 100)))
        await wait_until_app(app, client.messages.empty)
        await pilot.press("left", "right", "right")
        app.draw()
        assert app.view.seq == 290
        assert get_screen_text(app).splitlines()[:-2] == before
        await pilot.press("space")
        assert app.view.seq == 290 + FRAMES_PER_MINUTE + 100


@pytest.mark.slow
async def test_a_selection_of_the_history_is_saved_as_a_slow_clip_with_its_sound(tmp_path):
    speech = (sagittal.read_audio(DEMO_SPEECH)[0][:48000] * 32767).astype("<i2")
    (client := FakeClient(name="default")).send({"type": "audio", "time": 0, "data": speech.tobytes()})
    async with (app := Dashboard(client, LaunchOptions(command=[SAGITTAL]))).run_test() as pilot:
        await wait_until_app(app, "clients 1")
        app.player.select(40, 59)
        await pilot.press("e", *"half", "enter")
        await wait_until_app(app, make_notification_check(app, "Saved"))
    sound, rate = sagittal.read_audio(next(tmp_path.glob("sagittal-*.mp4")))
    assert len(sound) / rate == pytest.approx(0.4, abs=0.1)
    assert abs(sound).max() > 0.05


async def test_enter_twice_closes_only_the_list_of_commands():
    async with (app := Dashboard(FakeClient())).run_test() as pilot:
        await wait_until_app(app, "clients 1")
        await pilot.press("ctrl+p", *"slow")
        for _ in range(2):
            app.post_message(events.Key("enter", "\r"))
        await wait_until_app(app, "REPLAY")
        assert len(app.screen_stack) == 1


@pytest.mark.parametrize(
    ("extras", "expected_text"),
    [
        ({"peak": lambda v: np.ones(len(v))}, "CLIPPING"),
        ({"level": lambda v: np.full(len(v), -120.0)}, "NO SIGNAL"),
        ({"phone": lambda v: np.full(len(v), "[b]\x1b字")}, "/[b]�字/"),
        ({"other_voice": lambda v: np.ones(len(v), bool)}, "not this model's voice"),
        ({"ipa": lambda v: np.full(len(v), "ʃ")}, "/ʃ/"),
        ({"name": "[red]\x1b[2J"}, "model [red]�[2J"),
        ({"hello": {"reference": "measured"}, "reference": lambda v: v + 2}, "measured track  RMSE 2.00 mm"),
        (
            {"hello": {"reference": "measured", "any_voice": True}, "reference": lambda v: v + 44},
            "measured track  RMSE 0.00 mm",
        ),
        ({"hello": {"reference": "estimated"}, "reference": lambda v: v}, "○ estimated track"),
        (
            {"anatomy": sagittal.Anatomy.bare(["tt_x", "tt_y"]), "transform": lambda v: v[:, 6:8]},
            "Tongue tip height",
        ),
    ],
)
async def test_frame_data_is_displayed(extras, expected_text):
    async with (app := Dashboard(FakeClient(**extras))).run_test(size=(100, 30)) as pilot:
        await pilot.press("2", "3")
        await wait_until_app(app, expected_text)
        assert "\x1b" not in get_screen_text(app)


def test_the_history_keeps_a_minute_and_shows_gaps_as_gaps():
    history = LiveHistory(sagittal.Anatomy.bare(["a_x"]))
    for seq in (*range(FRAMES_PER_MINUTE + 50), FRAMES_PER_MINUTE + 52):
        history.add({"seq": seq, "values": [seq]})
    np.testing.assert_array_equal(
        history.get_rows("values", np.array([49, 53, FRAMES_PER_MINUTE + 51, FRAMES_PER_MINUTE + 52]))[:, 0],
        [np.nan, 53, np.nan, FRAMES_PER_MINUTE + 52],
    )


def test_lost_or_evicted_audio_is_silence():
    history = LiveHistory(sagittal.Anatomy.bare(["a_x"]))
    for second in (*range(70), 71):
        history.add_audio(second, np.full(1000, second + 1, np.int16), 1000)
    samples = np.concatenate(list(history.read_audio(0, 7300)))[500::1000] * 32768
    assert samples.tolist() == [*[0] * 10, *range(11, 71), 0, 72, 0]
