"""The served page and its JavaScript client, in one real Chromium."""

import base64
import io
import json
import signal
import urllib.error
import urllib.request

import numpy as np
import pytest
import soundfile
from page_support import (
    DESKTOP,
    MEASURE_LIP_GAP,
    PHONE,
    TOKEN,
    click_button,
    expect_text,
    is_microphone_released,
    open_connected_page,
    save_screenshot,
    start_microphone,
)
from support import ROOT, needs

import sagittal
from sagittal_models import DEMO_SPEECH

pytestmark = [needs("chromium", "playwright"), pytest.mark.slow]


def test_only_the_pages_own_files_are_served(server):
    with urllib.request.urlopen(f"{server.page_url}sagittal.js?v=2") as response:
        assert response.headers.get_content_type() == "text/javascript"
    for path in ("__init__.py", "../access.py", "page/../page.js"):
        with pytest.raises(urllib.error.HTTPError, match="404"):
            urllib.request.urlopen(server.page_url + path)


def test_a_missing_or_wrong_token_is_explained_and_opens_no_microphone(page, server):
    page.goto(server.page_url)
    page.locator("[data-part=tongue]").wait_for()
    save_screenshot(page, "first")
    click_button(page, "Microphone")
    expect_text(page, "Paste the server's token first")
    page.keyboard.type("wrong")  # the field has the focus
    click_button(page, "Microphone")
    expect_text(page, "not this server's token")
    assert page.get_by_label("Token").get_attribute("aria-invalid") == "true"
    assert page.evaluate("requestCount") == 0
    page.evaluate("(token) => location.hash = `token=${token}`", TOKEN)  # a link opened in the same tab
    expect_text(page, "Connected")
    assert "token" not in page.url


def test_the_right_channel_is_used_and_the_status_does_not_change(page, server):
    open_connected_page(page, server)
    start_microphone(page)
    page.evaluate("""() => {
      window.mutationCount = 0;
      new MutationObserver(() => mutationCount++).observe(document.querySelector("#status"), {childList: true});
    }""")
    page.wait_for_function("document.querySelector('#phone').textContent")
    assert page.evaluate("mutationCount") == 0
    page.get_by_label("Token").fill("")
    click_button(page, "Stop")
    assert is_microphone_released(page)
    sent_count = page.evaluate("audioMessageCount")
    page.wait_for_timeout(200)
    assert page.evaluate("audioMessageCount") == sent_count


def test_stop_releases_the_microphone_after_a_double_click_and_while_it_opens(page, server):
    open_connected_page(page, server)
    page.get_by_role("button", name="Microphone").dblclick()
    start_microphone(page)
    click_button(page, "Stop")
    assert is_microphone_released(page)
    page.evaluate("() => { window.permission = new Promise((grant) => window.grant = grant) }")
    before = page.evaluate("[requestCount, tracks.length, audioMessageCount]")
    click_button(page, "Microphone")
    page.wait_for_function(f"requestCount > {before[0]}")
    click_button(page, "Stop")
    page.evaluate("grant()")
    page.wait_for_function(f"tracks.length > {before[1]}")
    assert is_microphone_released(page)
    assert page.evaluate("audioMessageCount") == before[2]


def test_a_hung_or_stopped_server_never_keeps_the_microphone(page, server_factory):
    open_connected_page(page, server := server_factory())
    start_microphone(page)
    server.process.send_signal(signal.SIGSTOP)
    click_button(page, "Stop")
    assert is_microphone_released(page)
    page.evaluate("window.timeScale = 0.01")
    for button in ("Microphone", "Play the demo"):
        click_button(page, button)
        expect_text(page, "stopped answering")
    page.evaluate("window.timeScale = 1")
    click_button(page, "Microphone")
    expect_text(page, "Connecting")
    click_button(page, "Stop")
    server.process.send_signal(signal.SIGCONT)
    start_microphone(page)
    assert page.evaluate("requestCount") == 2
    server.process.send_signal(signal.SIGSTOP)
    expect_text(page, "stopped answering")
    assert is_microphone_released(page)
    server.process.send_signal(signal.SIGCONT)
    start_microphone(page)
    server.finish(signal.SIGINT)
    expect_text(page, "The server has stopped. Start sagittal serve again")
    assert is_microphone_released(page)
    for button in ("Microphone", "Play the demo"):
        click_button(page, button)
        expect_text(page, "Check that sagittal serve is still running")


def test_a_lost_missing_or_refused_microphone_is_explained(page, server):
    open_connected_page(page, server)
    start_microphone(page)
    page.evaluate("tracks[0].dispatchEvent(new Event('ended'))")
    expect_text(page, "The microphone was lost. Plug it in")
    assert is_microphone_released(page)
    expected_texts = {
        "NotFoundError": "Plug one in",
        "NotAllowedError": "site's settings",
        "NotReadableError": "Close other",
    }
    for errorName, text in expected_texts.items():
        page.evaluate("(name) => window.errorName = name", errorName)
        click_button(page, "Microphone")
        expect_text(page, text)


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_demo_plays_and_the_page_fits(page, server, size):
    page.set_viewport_size(size)
    page.emulate_media(color_scheme="light" if size is PHONE else "dark")
    open_connected_page(page, server)
    click_button(page, "Play the demo")
    expect_text(page, "Playing the demo")
    page.wait_for_function(f"({MEASURE_LIP_GAP})() > 6")
    save_screenshot(page, f"demo-{size['width']}")
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    assert page.locator("#head").bounding_box()["width"] > 0.4 * size["width"]
    assert all(button.bounding_box()["height"] >= 44 for button in page.get_by_role("button").all())


def test_the_drawn_lips_close_and_open(page, server, default):
    page.goto(server.page_url)
    track = default.invert(*sagittal.read_audio(DEMO_SPEECH), lookahead=None)
    script = f"""async ([token, frames]) => {{
      const [{{ connect }}, {{ HeadView }}] = await Promise.all([import("./sagittal.js"), import("./head.js")]);
      const {{ hello }} = await connect({{ token, sampleRate: 16000 }});
      const head = new HeadView(document.querySelector("#head"), hello);
      return frames.map((values) => (head.draw({{ values }}), ({MEASURE_LIP_GAP})()));
    }}"""
    gaps = (page.evaluate(script, [TOKEN, track.values[track["phone"] == phone].tolist()]) for phone in ("M", "EH"))
    closed, opened = map(np.median, gaps)
    assert closed <= 1
    assert opened > 5


def test_a_dropped_file_plays_and_its_name_stays_text(page, server, speech_file):
    def drop_file(data):
        script = """(data) => {
          const dataTransfer = new DataTransfer();
          dataTransfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt())], "<b>a</b>.wav"));
          document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }"""
        page.evaluate(script, base64.b64encode(data).decode())

    open_connected_page(page, server)
    page.evaluate("Object.defineProperty(navigator, 'userActivation', { value: { hasBeenActive: false } })")
    drop_file(speech_file.read_bytes())
    expect_text(page, "Click anywhere")
    page.get_by_role("heading", name="Sagittal").click()
    expect_text(page, "Finished playing <b>a</b>.wav")
    drop_file(b"not audio")
    expect_text(page, "cannot read that file as audio")


def test_a_dropped_directory_is_explained(page, server, tmp_path):
    open_connected_page(page, server)
    devtools = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": event_type, "x": 300, "y": 300, "data": data})
    expect_text(page, "If it is a directory")


def test_the_servers_own_source_is_shown_in_any_models_head(page, server_factory, memory_file):
    page.goto(server_factory("demo", "--loop", "-m", memory_file).page_url)
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect_text(page, "the server's own source, demo")
    tongue = page.locator("[data-part=tongue]")
    page.wait_for_function(
        "([path, d]) => path.getAttribute('d') != d", arg=[tongue.element_handle(), tongue.get_attribute("d")]
    )
    assert "NaN" not in page.locator("#stage").inner_html()
    assert page.locator("[data-sensor]").count() == len(sagittal.load(memory_file).anatomy.sensors)
    save_screenshot(page, "source")


def test_the_client_flushes_and_cancels(page, server, speech, default):
    page.goto(server.page_url)
    script = """async ([token, samples]) => {
      const { connect } = await import("./sagittal.js");
      const session = await connect({ token, sampleRate: 16000, frameRate: 30, post: ["visemes"] });
      const frames = [], pcm = Int16Array.from(samples);
      session.on("frame", (frame) => frames.push(frame));
      session.send(pcm);
      const outcomes = await Promise.all([session.flush(), session.cancel()]), leaked = frames.length;
      session.send(pcm.buffer);
      outcomes.push(await session.flush());
      session.close();
      const errorCode = await connect({ token, sampleRate: 1 }).catch((error) => error.code);
      return JSON.stringify([outcomes.map((o) => o.cancelled), leaked, errorCode, await session.closed, frames]);
    }"""
    pcm = (speech * 32768).astype(np.int16)
    *outcomes, frames = json.loads(page.evaluate(script, [TOKEN, pcm.tolist()]))
    assert outcomes == [[True, True, False], 0, "bad_message", None]
    expected = sagittal.retime(default.configured(post=["visemes"]).invert(pcm, 16000, lookahead=None), 30)
    assert [frame["seq"] for frame in frames] == list(range(30))
    np.testing.assert_allclose([frame["values"] for frame in frames], expected.values, atol=0.5)


def test_the_players_frames_are_synchronised_with_its_audio(page, server):
    """Stream 1 s of silence and then noise, and record when the noise reaches the output and the frames."""
    open_connected_page(page, server)
    script = """async (token) => {
      const [{ connect }, { Player }] = await Promise.all([import("./sagittal.js"), import("./player.js")]);
      const context = new AudioContext({ sampleRate: 16000 }), starts = [];
      const { prototype } = AudioBufferSourceNode, { start } = prototype;
      prototype.start = function (when) { starts.push([when, this.buffer]); start.call(this, when); };
      const player = new Player(await connect({ token, sampleRate: 16000 }), context), observations = [];
      const timer = setInterval(() => {
        const before = context.getOutputTimestamp().contextTime, frame = player.frame;
        if (frame) observations.push([before, context.getOutputTimestamp().contextTime, frame.time, frame.level]);
      }, 5);
      player.push(new Float32Array(16000));
      player.push(Float32Array.from({ length: 16000 }, () => Math.random() - 0.5));
      const outcomes = [await player.flush()];
      clearInterval(timer);
      const noiseStartTime = starts.find(([, buffer]) => buffer.getChannelData(0)[9])[0];
      player.push(new Float32Array(160000));
      const interrupted = player.flush();
      await player.cancel();
      return [[...outcomes, await interrupted].map((o) => o.cancelled), player.frame, noiseStartTime, observations];
    }"""
    page.mouse.click(1, 1)  # playback requires a user activation
    cancelled, frame, noise_start_time, observations = page.evaluate(script, TOKEN)
    before, after, times, levels = np.array(observations).T
    assert cancelled == [False, True]
    assert frame is None
    assert abs(np.median((before - noise_start_time + 1 - times)[times > 1])) < 0.03
    assert (levels[after < noise_start_time - 0.1] < -60).all()
    assert np.median(levels[before > noise_start_time + 0.03]) > -30


def test_the_player_decodes_bytes_and_stale_wavs_and_rejects_on_a_closed_session(page, server):
    open_connected_page(page, server)
    script = """async ([token, pcmBytes, wavBytes]) => {
      const { connect, Player } = await import("./index.js");
      const context = new AudioContext({ sampleRate: 16000 }), played = [];
      const { prototype } = AudioBufferSourceNode, { start } = prototype;
      prototype.start = function (when) { played.push(...this.buffer.getChannelData(0)); start.call(this, when); };
      const session = await connect({ token, sampleRate: 16000 }), player = new Player(session, context);
      player.push(Uint8Array.from(pcmBytes.slice(0, 101)));
      player.push(Uint8Array.from(pcmBytes.slice(101)).buffer);
      await player.flush();
      const wav = Uint8Array.from(wavBytes);
      await player.say(wav.buffer);
      session.close();
      await session.closed;
      player.push(new Float32Array(160));
      const codes = [player.flush(), player.say(wav)].map((promise) => promise.catch((error) => error.code));
      return [await Promise.all(codes), played];
    }"""
    pcm = np.random.default_rng(0).integers(-9000, 9000, 800).astype("<i2")
    soundfile.write(wav := io.BytesIO(), pcm[:100], 16000, format="WAV")
    page.mouse.click(1, 1)
    codes, played = page.evaluate(script, [TOKEN, list(pcm.tobytes()), list(wav.getvalue() + pcm[100:].tobytes())])
    assert codes == ["closed", "closed"]
    np.testing.assert_allclose(played, np.tile(pcm, 2) / 32768, atol=1e-4)


def test_the_player_sends_known_phones(page, server):
    open_connected_page(page, server)
    script = """async ([token, samples, phones]) => {
      const { connect, Player } = await import("./index.js");
      const session = await connect({ token, sampleRate: 16000, phones: true }), received = [];
      session.on("frame", (frame) => received.push(frame.phone));
      const player = new Player(session, new AudioContext({ sampleRate: 16000 }));
      player.push(samples, { phones });
      await player.flush();
      return received;
    }"""
    audio, _ = sagittal.read_audio(DEMO_SPEECH)
    page.mouse.click(1, 1)
    phones = page.evaluate(script, [TOKEN, audio[:19200].tolist(), [[0.4, 0.8, "ZH"], [0.8, 1.2, "θ"]]])
    assert (phones[60], phones[100]) == ("ZH", "TH")


def test_a_face_follows_a_remote_webrtc_track(page, server):
    open_connected_page(page, server)
    script = """async (token) => {
      const { connect, followStream } = await import("./index.js");
      await navigator.mediaDevices.getUserMedia({ audio: true }); // without this permission, candidates need mDNS
      const context = new AudioContext(), controller = new AbortController();
      const buffer = await context.decodeAudioData(await (await fetch("demo")).arrayBuffer());
      const source = new AudioBufferSourceNode(context, { buffer, loop: true });
      const { stream: speech } = source.connect(context.createMediaStreamDestination());
      source.start();
      const sender = new RTCPeerConnection(), receiver = new RTCPeerConnection();
      for (const [from, to] of [[sender, receiver], [receiver, sender]]) {
        from.onicecandidate = ({ candidate }) => candidate?.address === "127.0.0.1" && to.addIceCandidate(candidate);
      }
      sender.addTrack(speech.getTracks()[0], speech);
      await sender.setLocalDescription();
      await receiver.setRemoteDescription(sender.localDescription);
      await receiver.setLocalDescription();
      await sender.setRemoteDescription(receiver.localDescription);
      const stream = new MediaStream([receiver.getReceivers()[0].track]);
      const session = await connect({ token, sampleRate: context.sampleRate, post: ["visemes"] });
      const follower = await followStream(session, context, stream, { signal: controller.signal });
      Object.assign(window, { follower, controller, stream, sender, receiver, source });
    }"""
    page.mouse.click(1, 1)
    page.evaluate(script, TOKEN)
    page.wait_for_function("follower.frame?.speech && follower.frame.viseme_sil < 0.5")
    assert page.evaluate("controller.abort(), [follower.frame, stream.active]") == [None, True]


def test_the_example_speaks_from_another_origin_and_reports_a_stopped_server(page, server_factory, site):
    server = server_factory("--allow-origin", site[1])
    example = (ROOT / "examples/mouth.html").read_text().replace("http://127.0.0.1:7001/", server.page_url)
    (site[0] / "mouth.html").write_text(example)
    page.goto(f"{site[1]}/mouth.html")
    click_button(page, "Speak")
    expect_text(page, "token")
    page.get_by_label("Token").fill(TOKEN)
    click_button(page, "Speak")
    page.locator("[data-part=jaw]").wait_for()
    page.wait_for_function(f"({MEASURE_LIP_GAP})() > 6")
    expect_text(page, "Speaking")
    server.finish(signal.SIGINT)
    expect_text(page, "Interrupted")
    click_button(page, "Speak")
    expect_text(page, "no server answers")
