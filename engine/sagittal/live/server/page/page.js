// The page's controls. One task runs at a time, and its abort signal releases everything that it holds.

import { decodeAudioFile } from "./audio-file.js";
import { Display } from "./display.js";
import { listen } from "./microphone.js";
import { Player } from "./player.js";
import { connect, subscribe } from "./sagittal.js";

const HEARTBEAT_INTERVAL_MS = 5000;
const SERVER_STOPPED = "The server has stopped. Start sagittal serve again, then try once more.";
const SERVER_TIMEOUT = "The server has stopped answering. Restart sagittal serve, then try again.";
const NO_MICROPHONE = "No microphone was found. Plug one in and try again, or play the demo or a file.";
const LOST_MICROPHONE = "The microphone was lost. Plug it in or allow it again, then press Microphone.";
const BUSY_MICROPHONE = "The microphone would not open. Close other programs that use it, then try again.";
const MESSAGES_BY_ERROR_CODE = {
  unauthorized: "That is not this server's token. The terminal that runs sagittal serve says where to find it.",
  unreachable: "The server does not answer. Check that sagittal serve is still running, then try again.",
  closed: SERVER_STOPPED,
  timeout: SERVER_TIMEOUT,
};
const MICROPHONE_MESSAGES_BY_ERROR_NAME = {
  NotAllowedError:
    "The microphone was refused. Allow it in this site's settings, beside the address, or play the demo or a file.",
  NotFoundError: NO_MICROPHONE,
  OverconstrainedError: NO_MICROPHONE,
  NotReadableError: BUSY_MICROPHONE,
  AbortError: BUSY_MICROPHONE,
};

const $ = (selector) => document.querySelector(selector);
const isStaticSite = document.body.dataset.mode === "static"; // the model then runs in the page
const display = new Display();
let taskController = null;

/** An error whose `message` is shown to the user unchanged. */
class UserError extends Error {}

function setStatus(text, state = "idle") {
  if ($("#status").textContent !== text) $("#status").textContent = text;
  document.body.dataset.state = state;
}

function stopTask(text, state) {
  taskController?.abort();
  taskController = null;
  for (const button of document.querySelectorAll("#sources button")) button.classList.remove("active");
  $("#stop").ariaDisabled = "true";
  display.draw(null);
  setStatus(text, state);
}

/** Run `task({token, signal})`, which resolves with the final status text. */
async function runTask(button, task) {
  const token = $("#token").value.trim();
  $("#token").ariaInvalid = null;
  if (!token && !isStaticSite) {
    return promptForToken("Paste the server's token first. The terminal that runs sagittal serve says where it is.");
  }
  stopTask(isStaticSite ? "Loading…" : "Connecting…", "busy");
  const { signal } = (taskController = new AbortController());
  button?.classList.add("active");
  $("#stop").ariaDisabled = "false";
  try {
    const finalStatus = await task({ token, signal });
    if (!signal.aborted) stopTask(finalStatus);
  } catch (error) {
    if (signal.aborted) return;
    const message = error instanceof UserError ? error.message : !isStaticSite && MESSAGES_BY_ERROR_CODE[error.code];
    if (error.code === "unauthorized") promptForToken(message);
    else stopTask(message || `That failed: ${error.message}.`, "error");
  }
}

function promptForToken(text) {
  stopTask(text, "error");
  $("#token").ariaInvalid = "true";
  $("#token").focus();
}

/** Open a session with `open(options)`, and display its model. */
async function openSession(open, options) {
  const notice = "The server has not answered yet. It may be loading its model; wait, or press Stop and restart it.";
  const showNotice = () => options.signal.aborted || isStaticSite || setStatus(notice, "busy");
  const timer = setTimeout(showNotice, HEARTBEAT_INTERVAL_MS);
  const session = await open(options).finally(() => clearTimeout(timer));
  display.setModel(session.hello);
  session.on("hello", (hello) => display.setModel(hello));
  return session;
}

async function connectToModel(options) {
  if (!isStaticSite) return connect({ ...options, post: ["visemes"] });
  return (await import("./local.js")).connect({ ...options, model: "model.onnx" });
}

/** Draw the result of `getFrame()` at each animation frame, until `signal` aborts. */
function animateFrames(getFrame, signal) {
  let drawnFrame;
  (function draw() {
    if (signal.aborted) return;
    const frame = getFrame();
    if (frame !== drawnFrame) display.draw((drawnFrame = frame));
    requestAnimationFrame(draw);
  })();
}

function animateLatestFrame(session, signal) {
  let latestFrame = null;
  session.on("frame", (frame) => (latestFrame = frame));
  session.on("hello", () => (latestFrame = null));
  animateFrames(() => latestFrame, signal);
}

/** Resolve when `session` ends. Reject if it fails, or if a server sends nothing for a whole heartbeat interval. */
function waitForClose(session, signal) {
  return new Promise((resolve, reject) => {
    session.closed.then((error) => (error ? reject(error) : resolve()));
    if (isStaticSite) return;
    let hasReceived = true;
    const checkHeartbeat = () => (hasReceived ? (hasReceived = false) : reject(new UserError(SERVER_TIMEOUT)));
    const timer = setInterval(checkHeartbeat, HEARTBEAT_INTERVAL_MS);
    for (const type of ["frame", "status"]) session.on(type, () => (hasReceived = true));
    signal.addEventListener("abort", () => clearInterval(timer));
  });
}

function createAudioContext(signal) {
  const context = new AudioContext();
  signal.addEventListener("abort", () => context.close());
  return context;
}

async function captureMicrophone({ token, signal }) {
  if (!navigator.mediaDevices) {
    throw new UserError("Browsers give the microphone only to pages from localhost or https. Play the demo or a file.");
  }
  const context = createAudioContext(signal);
  // The session opens first, so that the microphone is never on without one.
  const session = await openSession(connectToModel, {
    token,
    signal,
    sampleRate: context.sampleRate,
    audioChannels: 2,
  });
  setStatus("Waiting for the microphone. Allow it if the browser asks.", "busy");
  const track = await listen(session, context, { signal }).catch(async (error) => {
    const isClosed = (await Promise.race([session.closed, false])) !== false;
    const message = isClosed ? SERVER_STOPPED : MICROPHONE_MESSAGES_BY_ERROR_NAME[error.name];
    throw message ? new UserError(message) : error;
  });
  const destination = isStaticSite ? "stays in this page" : "goes to the server that sent this page, and nowhere else";
  const updateStatus = () => {
    if (track.muted) setStatus("The system has muted the microphone. Unmute it, or press Stop.", "error");
    else setStatus(`Listening. Your voice ${destination}.`, "live");
  };
  for (const event of ["mute", "unmute"]) track.addEventListener(event, updateStatus, { signal });
  updateStatus();
  animateLatestFrame(session, signal);
  const trackEnded = new Promise((resolve) => (track.onended = () => resolve(LOST_MICROPHONE)));
  throw new UserError((await Promise.race([trackEnded, waitForClose(session, signal)])) ?? SERVER_STOPPED);
}

async function playAudio(name, readBytes, { token, signal }) {
  const context = createAudioContext(signal);
  const sound = await decodeAudioFile(context, await readBytes(signal)).catch((error) => {
    if (error.name !== "EncodingError") throw error;
    throw new UserError("This browser cannot read that file as audio. Try a WAV, MP3, FLAC or Ogg file.");
  });
  signal.throwIfAborted();
  if (navigator.userActivation?.hasBeenActive === false) {
    // A drop is not a user activation, which the browser requires before playback.
    setStatus(`Click anywhere, or press a key, to play ${name}.`, "busy");
    await new Promise((resolve) => ["click", "keydown"].forEach((type) => addEventListener(type, resolve, { signal })));
  }
  await context.resume();
  const options = { token, signal, sampleRate: sound.sampleRate, audioChannels: sound.numberOfChannels };
  const session = await openSession(connectToModel, options);
  const player = new Player(session, context);
  setStatus(`Playing ${name}.`, "live");
  animateFrames(() => player.frame, signal);
  const result = await Promise.race([player.say(sound), waitForClose(session, signal)]);
  if (!result || result.cancelled) throw new UserError(SERVER_STOPPED);
  await new Promise((resolve) => setTimeout(resolve, 1000 * (context.outputLatency ?? 0))); // drains the output buffer
  return `Finished playing ${name}.`;
}

/** Download the demo. Only the response's headers have a timeout, so that a slow network can still deliver it. */
async function fetchDemo(signal) {
  const response = await new Promise((resolve, reject) => {
    const rejectWith = (message) => reject(new UserError(isStaticSite ? "The demo could not be downloaded." : message));
    setTimeout(() => rejectWith(SERVER_TIMEOUT), 2 * HEARTBEAT_INTERVAL_MS);
    fetch(isStaticSite ? "demo.flac" : "demo", { signal }).then(resolve, () =>
      rejectWith(MESSAGES_BY_ERROR_CODE.unreachable),
    );
  });
  if (!response.ok) throw new UserError("This server has no demo. Open an audio file instead.");
  return response.arrayBuffer();
}

function playFile(file) {
  const message = `${file?.name} cannot be read as a file. If it is a directory, drop one audio file from it.`;
  const readBytes = () => file.arrayBuffer().catch(() => Promise.reject(new UserError(message)));
  if (file) runTask($("#open"), (options) => playAudio(file.name, readBytes, options));
}

async function watchServerSource({ token, signal }) {
  let session;
  try {
    session = await openSession(subscribe, { token, signal, extras: ["status"] });
  } catch (error) {
    if (error.code !== "no_source") throw error;
    $("#watch").hidden = true;
    return "Connected. Play the demo, use your microphone, or drop an audio file on this page.";
  }
  $("#watch").hidden = false;
  const updateStatus = ({ notice }) =>
    setStatus(notice || `Showing the server's own source, ${session.hello.source}.`, "live");
  session.on("status", updateStatus);
  updateStatus({});
  animateLatestFrame(session, signal);
  await waitForClose(session, signal);
  return "The server has stopped, or its source has ended. Start sagittal serve again, with --loop to repeat a file.";
}

async function loadLocalModel({ signal }) {
  await openSession(connectToModel, { signal, sampleRate: 16000 });
  return "Ready. Play the demo, use your microphone, or drop an audio file here. Audio never leaves this page.";
}

function connectWithLinkedToken() {
  const token = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search); // so that the token is not shared by mistake
  $("#token").value = token;
  $("#connect").requestSubmit();
}

$("#connect").onsubmit = (event) => {
  event.preventDefault();
  runTask($("#watch"), watchServerSource);
};
$("#watch").onclick = () => runTask($("#watch"), watchServerSource);
$("#microphone").onclick = () => runTask($("#microphone"), captureMicrophone);
$("#demo").onclick = () => runTask($("#demo"), (options) => playAudio("the demo", fetchDemo, options));
$("#open").onclick = () => $("#file").click();
$("#file").onchange = () => {
  playFile($("#file").files[0]);
  $("#file").value = ""; // so that the same file can be chosen again
};
$("#stop").onclick = window.onpagehide = () => taskController && stopTask("Stopped.");
document.addEventListener("keydown", ({ key }) => key === "Escape" && $("#stop").click());
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
};
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  playFile(event.dataTransfer.files[0]);
};

if (isStaticSite) {
  runTask(null, loadLocalModel);
} else {
  for (const element of document.querySelectorAll(".server-url")) element.textContent = new URL(".", location);
  window.onhashchange = connectWithLinkedToken;
  connectWithLinkedToken();
  const genericHead = await (await fetch("generic-head")).json();
  if (!$("#head").hasChildNodes()) display.setModel(genericHead);
}
