"""The npm package, packed and installed into a fresh project, and the static site."""

import io
import json
import re
import subprocess

import numpy as np
import pytest
import soundfile
from page_support import click_button, expect_text, save_screenshot
from support import ROOT, needs, run, run_expecting_error

import sagittal
import sagittal.live
from sagittal.live.server.page import PAGE_DIRECTORY
from sagittal_models import DEMO_SPEECH

pytestmark = [needs("node", "npm"), pytest.mark.slow]
TOLERANCE_MM = 0.05
# Sends each job's audio in uneven blocks, after an utterance that is cancelled, and returns `hello` and the frames.
INVERT_JOBS = """async (connect, model, jobs) => {
  const results = [];
  for (const { options, samples } of jobs) {
    const session = await connect({ model, ...options }), frames = [];
    session.on("frame", (frame) => frames.push(frame));
    session.send(samples.slice(0, 2000));
    await session.cancel();
    for (let offset = 0; offset < samples.length; offset += 3001) session.send(samples.slice(offset, offset + 3001));
    await session.flush();
    session.close();
    results.push({ hello: session.hello, frames });
  }
  return results;
}"""


@pytest.fixture(scope="module")
def model(default):
    return default.configured(post=["visemes"])


@pytest.fixture(scope="module")
def project(site, model):
    """A project with the tarball, Vite, TypeScript and public/model.onnx. `site` serves its directory."""
    directory, _ = site
    (directory / "package.json").write_text('{"private": true, "type": "module"}')
    (directory / "public").mkdir()
    (directory / "public/model.onnx").write_bytes(sagittal.export_onnx(model))
    tarball = run_program(directory, "npm", "pack", "--silent", PAGE_DIRECTORY).strip()
    flags = ["--no-audit", "--no-fund", "--no-package-lock", "--prefer-offline"]
    run_program(directory, "npm", "install", *flags, f"./{tarball}", "onnxruntime-web", "vite", "typescript")
    return directory


def run_program(directory, *arguments, stdin_text=None):
    process = subprocess.run(arguments, cwd=directory, input=stdin_text, capture_output=True, text=True, timeout=280)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_node(directory, body, argument=None):
    """Run `body`, in which `argument`, `model` and the local `connect` are defined, and return its result."""
    script = f"""
      import {{ readFileSync }} from "node:fs";
      import {{ connect }} from "sagittal/local";
      const argument = JSON.parse(readFileSync(0)), model = readFileSync("public/model.onnx");
      console.log(JSON.stringify(await (async () => {{ {body} }})()));"""
    command = ["node", "--liftoff-only", "--input-type=module", "-e", script]  # optimising the runtime takes seconds
    return json.loads(run_program(directory, *command, stdin_text=json.dumps(argument)))


def read_speech(sample_rate):
    """Return 1.5 s of the demo at `sample_rate`."""
    audio, source_rate = sagittal.read_audio(DEMO_SPEECH)
    times = np.arange(round(1.503 * sample_rate)) / sample_rate
    return np.interp(times, np.arange(len(audio)) / source_rate, audio).astype(np.float32)


def convert_to_track(result):
    return sagittal.live.track_of(result["hello"]["channels"], result["frames"], result["hello"]["frame_rate"])


def assert_matches_invert(result, model, audio, sample_rate):
    """Compare with `invert` of `audio` followed by silence, which is how a local session flushes.

    The bounds are on means, because the 8-bit network amplifies rounding differences, which can change a frame's phone.
    """
    frame_count = len(model.invert(audio, sample_rate, lookahead=None))
    expected = model.invert(np.pad(audio, (0, sample_rate)), sample_rate, lookahead=None).rows(slice(frame_count))
    actual = convert_to_track(result)
    assert actual.channels == expected.channels
    assert actual.extras.keys() == expected.extras.keys()
    np.testing.assert_allclose(actual.times, expected.times)
    np.testing.assert_allclose(actual["level"], expected["level"], atol=0.01)  # not quantised, so it tests resampling
    assert abs(actual.values - expected.values).mean() < TOLERANCE_MM
    assert abs(actual["viseme_sil"] - expected["viseme_sil"]).mean() < 0.02
    for name in ("speech", "phone", "ipa"):
        assert np.mean(actual[name] == expected[name]) > 0.9, name


def test_a_local_session_matches_invert_under_node(project, model):
    sample_rates, frame_rates = [16000, 8000, 22051, 44100], [24, 29.97, 144]
    jobs = [{"options": {"sampleRate": rate}, "samples": read_speech(rate).tolist()} for rate in sample_rates]
    right_only = np.column_stack([0 * read_speech(48000), read_speech(48000)])
    jobs.append({"options": {"sampleRate": 48000, "audioChannels": 2}, "samples": right_only.ravel().tolist()})
    jobs += [jobs[0] | {"options": {"sampleRate": 16000, "frameRate": rate}} for rate in frame_rates]
    results = run_node(project, f"return ({INVERT_JOBS})(connect, model, argument)", jobs)
    for result, sample_rate in zip(results, [*sample_rates, 48000]):
        assert_matches_invert(result, model, read_speech(sample_rate), sample_rate)
    for result, frame_rate in zip(results[5:], frame_rates, strict=True):
        actual, expected = convert_to_track(result), sagittal.retime(convert_to_track(results[0]), frame_rate)
        np.testing.assert_allclose(actual.values, expected.values, atol=1e-4)
        assert list(actual["phone"]) == list(expected["phone"])
    assert results[0]["hello"]["head"] == json.loads(json.dumps(sagittal.Head(model.anatomy).rig()))


def test_a_local_session_names_the_invalid_option(project):
    body = """
      const cases = [
        { sampleRate: 100 }, { post: ["pitch"] }, { lookaheadMs: 1 }, { phones: true }, { model: undefined },
        { model: model.subarray(0, 5000) }, { model: Buffer.from("<!doctype html>") }, { model: "model.onnx" },
      ];
      const open = (options) => connect({ model, sampleRate: 16000, post: ["visemes"], ...options });
      return Promise.all(cases.map((options) => open(options).catch((error) => `${error.code}: ${error.message}`)));"""
    patterns = ["bad_message: sampleRate", "--post pitch", "--lookahead", "accept phones", "model must be"]
    patterns += ["not a whole file", "not a whole file", "unreachable: .* bytes"]
    for message, pattern in zip(run_node(project, body), patterns, strict=True):
        assert re.search(pattern, message)


def test_wav_repair_keeps_every_sample_and_no_metadata(project):
    def encode_wav(samples):
        soundfile.write(buffer := io.BytesIO(), samples, 16000, format="WAV")
        return buffer.getvalue()

    pcm = np.random.default_rng(0).integers(-9000, 9000, 400).astype("<i2")
    clean, tag = encode_wav(pcm), b"LIST\4\0\0\0INFO"
    files = [
        clean,
        clean + tag,
        clean + b"TAG".ljust(128),
        encode_wav(pcm[:0]) + pcm.tobytes(),
        encode_wav(pcm[:100]) + pcm[100:].tobytes(),
        encode_wav(pcm[:100]) + tag + encode_wav(pcm[100:]),
        clean[:40] + b"\xff" * 4 + clean[44:],
    ]
    body = """
      const { repairWav } = await import("./node_modules/sagittal/audio-file.js");
      const repair = async (file) => Buffer.from(await new Blob(repairWav(Buffer.from(file, "hex"))).arrayBuffer());
      return Promise.all(argument.map(async (file) => (await repair(file)).toString("hex")));"""
    assert run_node(project, body, [file.hex() for file in files]) == [clean.hex()] * len(files)


@needs("chromium", "playwright")
def test_the_manuals_example_type_checks_builds_with_vite_and_runs(project, site, page):
    manual = (ROOT / "docs/browser.md").read_text("utf-8")
    (project / "main.ts").write_text(re.search(r"```ts\n(.*?)```", manual, re.DOTALL)[1])
    (project / "index.html").write_text(
        '<button disabled>Speak</button><svg></svg><script type="module" src="main.ts"></script>'
    )
    soundfile.write(project / "public/hello.wav", *sagittal.read_audio(DEMO_SPEECH))
    run_program(project, "npx", "tsc", "--noEmit", "--strict", "--module", "preserve", "--target", "es2022", "main.ts")
    run_program(project, "npx", "vite", "build", "--base", "./")
    page.goto(f"{site[1]}/dist/")
    page.locator("[data-part=tongue]").evaluate("""(path) => {
      window.shapes = new Set();
      new MutationObserver(() => shapes.add(path.getAttribute("d"))).observe(path, { attributes: true });
    }""")
    click_button(page, "Speak")
    page.wait_for_function("shapes.size > 1")


@needs("chromium", "playwright")
def test_the_static_site_matches_invert_and_sends_nothing(project, site, page, model):
    run("export", "default", "-o", "exported", cwd=project)
    requests = []
    page.on("request", lambda request: requests.append((request.method, request.url.rpartition("/")[0])))
    page.on("websocket", lambda socket: requests.append(("WebSocket", socket.url)))
    page.goto(f"{site[1]}/exported/")
    expect_text(page, "Ready")
    audio = read_speech(24000)
    script = f"""async (jobs) => {{
      const {{ connect }} = await import("./local.js");
      return JSON.stringify(await ({INVERT_JOBS})(connect, "model.onnx", JSON.parse(jobs)));
    }}"""
    jobs = [{"options": {"sampleRate": 24000}, "samples": audio.tolist()}]
    (result,) = json.loads(page.evaluate(script, json.dumps(jobs)))
    assert_matches_invert(result, model, audio, 24000)
    for button, status in [("Play the demo", "Playing the demo"), ("Microphone", "stays in this page")]:
        click_button(page, button)
        expect_text(page, status)
        page.wait_for_function("document.querySelector('#phone').textContent")
        save_screenshot(page, f"static-{button}")
    assert set(requests) == {("GET", f"{site[1]}/exported")}


def test_exporting_a_site_without_the_runtime_writes_nothing(tmp_path):
    assert "npm install onnxruntime-web" in run_expecting_error("export", "default", "-o", "site", cwd=tmp_path)
    assert not list(tmp_path.iterdir())
