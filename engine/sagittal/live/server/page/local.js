// A session whose model runs in this page or process, on onnxruntime-web. local.d.ts documents `connect`.

import { InferenceSession, env } from "#onnxruntime";
import { LocalStream } from "./local-stream.js";
import { readMetadata } from "./onnx-metadata.js";
import { MODEL_FRAME_RATE } from "./retimer.js";
import { SagittalError, Session, buildStartMessage, viewBytes } from "./sagittal.js";

const FORMAT_VERSION = 1;
const NO_PHONES = "a local session does not accept phones; use a server, or omit them";
const MAX_BLOCK_S = 0.1; // the event loop runs between blocks, so a long file does not stall rendering

env.wasm.numThreads ??= 1; // threads would require cross-origin isolation, and are slower for so small a graph

export function connect(options) {
  return Session.open(buildStartMessage(options), LocalTransport, options);
}

/** Implements the server's side of the protocol for one stream. */
class LocalTransport {
  static defaultTimeoutMs = Infinity;
  #queue = [];
  #maxBlockLength;
  #onError;
  #controller = new AbortController();
  #wake = () => {};

  constructor(start, { onMessage, onError }) {
    this.#onError = onError;
    this.#maxBlockLength = Math.ceil(MAX_BLOCK_S * start.sample_rate) * start.audio_channels;
    this.#run({ ...start, frame_rate: start.frame_rate ?? MODEL_FRAME_RATE }, onMessage).catch((error) => {
      onError(error instanceof SagittalError ? error : new SagittalError("internal", error.message ?? String(error)));
    });
  }

  send(message) {
    if (message.phones) return this.#onError(new SagittalError("bad_message", NO_PHONES));
    if (message.type === "cancel") this.#queue = this.#queue.filter(({ type }) => type !== "audio");
    if (message.type !== "audio") this.#queue.push(message);
    for (let offset = 0; offset < message.samples?.length; offset += this.#maxBlockLength) {
      this.#queue.push({ type: "audio", samples: message.samples.subarray(offset, offset + this.#maxBlockLength) });
    }
    this.#wake();
  }

  close() {
    this.#controller.abort();
    this.#wake();
  }

  async #run(start, onMessage) {
    const { signal } = this.#controller;
    validateAudioFormat(start);
    const { bytes, metadata } = await loadModel(start.model, signal);
    validateModelOptions(start, metadata);
    const graph = await InferenceSession.create(bytes);
    // An exception in a listener is reported as uncaught, as on a WebSocket, and does not end the session.
    const emit = (message) => queueMicrotask(() => onMessage(message));
    try {
      let stream = new LocalStream(graph, metadata, start);
      emit(buildHello(start, metadata, stream.lookaheadMs));
      for (await yieldToEventLoop(); !signal.aborted; await yieldToEventLoop()) {
        const { type, samples = [] } = this.#queue.shift() ?? {};
        if (!type) await new Promise((resolve) => (this.#wake = resolve));
        if (type === "audio" || type === "flush") (await stream.push(samples, type === "flush")).forEach(emit);
        if (type === "flush" || type === "cancel") {
          stream = new LocalStream(graph, metadata, start);
          emit({ type: "flushed", cancelled: type === "cancel" });
        }
      }
    } finally {
      await graph.release();
    }
  }
}

/** Read `model`, which is a URL or the file's bytes, and its metadata. */
async function loadModel(model, signal) {
  const isUrl = typeof model === "string" || model instanceof URL;
  const name = isUrl ? `model "${model}"` : "model";
  if (!isUrl && !model?.byteLength) {
    throw new SagittalError("bad_request", "model must be the URL or the bytes of a file from `sagittal export`");
  }
  const bytes = viewBytes(isUrl ? await fetchModel(model, signal) : model);
  let metadata;
  try {
    metadata = readMetadata(bytes);
  } catch {
    metadata = {};
  }
  if (!metadata.state_width)
    throw new SagittalError("bad_request", `${name} is not a whole file from \`sagittal export\``);
  if (metadata.format !== FORMAT_VERSION) {
    throw new SagittalError(
      "bad_request",
      `${name} has format ${metadata.format}, but this package reads ${FORMAT_VERSION}`,
    );
  }
  return { bytes, metadata };
}

async function fetchModel(url, signal) {
  try {
    const response = await fetch(url, { signal });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    return await response.arrayBuffer();
  } catch (error) {
    throw new SagittalError(
      "unreachable",
      `cannot fetch model "${url}" (${error.message}); pass a URL or the file's bytes`,
    );
  }
}

function validateAudioFormat(start) {
  const checkRange = (name, value, min, max, isInteger = true) => {
    if (typeof value === "number" && value >= min && value <= max && (!isInteger || Number.isInteger(value))) return;
    throw new SagittalError(
      "bad_message",
      `${name} must be ${isInteger ? "an integer" : "a number"} in [${min}, ${max}], got ${value}`,
    );
  };
  checkRange("sampleRate", start.sample_rate, 4000, 768000);
  checkRange("audioChannels", start.audio_channels, 1, 64);
  checkRange("channel", start.channel ?? 1, 1, start.audio_channels);
  checkRange("frameRate", start.frame_rate, 1, 240, false);
}

/** Reject the options that were fixed at export, unless the model already satisfies them. */
function validateModelOptions({ post, extras, phones, lookahead_ms: lookaheadMs }, metadata) {
  const throwBadRequest = (message) => {
    throw new SagittalError("bad_request", message);
  };
  for (const name of post ?? []) {
    const isSatisfied = name.startsWith("no-") ? !metadata.post.includes(name.slice(3)) : metadata.post.includes(name);
    if (!isSatisfied) throwBadRequest(`post "${name}" requires a model that was exported with --post ${name}`);
  }
  if ((lookaheadMs ?? Infinity) < metadata.lookahead_ms) {
    throwBadRequest(
      `lookaheadMs is ${lookaheadMs}, but the model has ${metadata.lookahead_ms}; export it with --lookahead`,
    );
  }
  if (phones) throwBadRequest(NO_PHONES);
  if (extras?.length) throwBadRequest(`a local session has no extras, got ${extras.join(", ")}`);
}

function buildHello(start, { model, method, post, any_voice, anatomy, head, credits }, lookaheadMs) {
  const { sample_rate, audio_channels, frame_rate } = start;
  const stream = { sample_rate, audio_channels, frame_rate, lookahead_ms: lookaheadMs, models: [model], sinks: false };
  return {
    type: "hello",
    protocol: 1,
    unit: "mm",
    model,
    method,
    post,
    any_voice,
    ...anatomy,
    head,
    credits,
    ...stream,
  };
}

/** Resolve in a new task. Unlike a timer, a message is not throttled in a background tab. */
function yieldToEventLoop() {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resolve) => {
    port1.onmessage = () => resolve(port1.close());
    port2.postMessage(null);
  });
}
