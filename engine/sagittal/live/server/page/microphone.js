// Sends the microphone, or any other MediaStream, to a session. index.d.ts documents the public names.

import { checkSampleRate } from "./player.js";

export async function followStream(session, context, stream, { signal } = {}) {
  checkSampleRate(session, context);
  const stopSignal = createStopSignal(session, signal);
  await context.audioWorklet.addModule(new URL("./capture-worklet.js", import.meta.url));
  stopSignal.throwIfAborted();
  const source = context.createMediaStreamSource(stream);
  const channelCount = session.audioChannels;
  const nodeOptions = {
    numberOfOutputs: 0,
    channelCount,
    channelCountMode: "explicit",
    processorOptions: { channelCount },
  };
  const captureNode = new AudioWorkletNode(context, "sagittal-capture", nodeOptions);
  source.connect(captureNode);
  captureNode.port.onmessage = ({ data }) => session.send(data);

  // Chromium decodes a remote WebRTC track only while a media element is playing it.
  const mutedElement = Object.assign(new Audio(), { muted: true, srcObject: stream });
  mutedElement.play().catch(() => {}); // rejects if `stopSignal` aborts before playback starts

  const follower = { frame: null };
  const removeListener = session.on("frame", (frame) => (follower.frame = stream.active ? frame : null));
  stopSignal.addEventListener("abort", () => {
    removeListener();
    follower.frame = mutedElement.srcObject = captureNode.port.onmessage = null;
    captureNode.port.postMessage("stop");
    source.disconnect();
  });
  return follower;
}

export async function listen(session, context, { signal } = {}) {
  const stopSignal = createStopSignal(session, signal);
  await null; // lets `stopSignal` abort if the session is already closed
  stopSignal.throwIfAborted();
  const stream = await navigator.mediaDevices.getUserMedia({
    audio: { channelCount: { ideal: 2 }, echoCancellation: false, noiseSuppression: false, autoGainControl: false },
  });
  const [track] = stream.getTracks();
  stopSignal.addEventListener("abort", () => track.stop());
  try {
    stopSignal.throwIfAborted(); // it may have aborted during the permission prompt
    await followStream(session, context, stream, { signal: stopSignal });
  } catch (error) {
    track.stop();
    throw error;
  }
  return track;
}

/** Return a signal that aborts when `signal` does or `session` closes. */
function createStopSignal(session, signal) {
  const controller = new AbortController();
  session.closed.then((error) => controller.abort(error ?? undefined));
  return signal ? AbortSignal.any([controller.signal, signal]) : controller.signal;
}
