// The session interface, and its WebSocket transport. This module imports nothing, so it can be copied alone.
// index.d.ts documents the public names.

const MAX_AUDIO_MESSAGE_BYTES = 1 << 15;
const DEFAULT_TIMEOUT_MS = 30_000;

export class SagittalError extends Error {
  constructor(code, message) {
    super(message);
    this.name = "SagittalError";
    this.code = code;
  }
}

export function connect(options) {
  return Session.open(buildStartMessage(options), WebSocketTransport, options);
}

export function subscribe(options) {
  return Session.open({ type: "subscribe", extras: options.extras }, WebSocketTransport, options);
}

/** Convert the options of `connect` to the protocol's `start` message. */
export function buildStartMessage({ sampleRate, audioChannels = 1, frameRate, lookaheadMs, ...options }) {
  const { channel, post, model, extras, sinks, phones } = options;
  const format = { sample_rate: sampleRate, audio_channels: audioChannels, channel };
  return {
    type: "start",
    ...format,
    frame_rate: frameRate,
    lookahead_ms: lookaheadMs,
    post,
    model,
    extras,
    sinks,
    phones,
  };
}

/** Return a Uint8Array over the memory of `data`, an ArrayBuffer or a view of one. */
export function viewBytes(data) {
  return new Uint8Array(data.buffer ?? data, data.byteOffset, data.byteLength);
}

/** Converts the blocks of one utterance to floats. A block of bytes may end in the middle of a sample. */
export class PcmDecoder {
  #partialSample = [];

  /** Return a new Float32Array with the samples of `audio`, which holds floats or 16-bit PCM. */
  decode(audio) {
    const type = Array.isArray(audio) ? "Array" : (audio?.[Symbol.toStringTag] ?? typeof audio);
    if (/^(Float\d+)?Array$/.test(type)) return Float32Array.from(audio);
    if (!/^(Int16Array|Uint8Array|DataView|(Shared)?ArrayBuffer)$/.test(type)) {
      throw new TypeError(`audio must be a Float32Array, an Int16Array or the bytes of 16-bit PCM, got ${type}`);
    }
    const bytes = new Uint8Array(this.#partialSample.length + audio.byteLength);
    bytes.set(this.#partialSample);
    bytes.set(viewBytes(audio), this.#partialSample.length);
    this.#partialSample = bytes.slice(bytes.length & ~1);
    return new Float32Array(new Int16Array(bytes.buffer, 0, bytes.length >> 1)).map((sample) => sample / 32768);
  }
}

/**
 * Exchanges the protocol's messages with a transport, whose `audio` messages carry `samples`, a Float32Array.
 *
 * A transport is constructed with `(firstMessage, {onMessage, onError}, options)`, and has `send(message)` and `close()`.
 */
export class Session {
  hello;
  closed;
  #transport;
  #listeners = new Set();
  #decoder = new PcmDecoder();
  #pendingRequests = [];
  #resolveClosed;
  #isClosed = false;
  #timeoutMs;
  #timer;

  static async open(firstMessage, Transport, options) {
    const { signal } = options;
    signal?.throwIfAborted();
    const session = new Session(firstMessage, Transport, options);
    signal?.addEventListener("abort", () => session.close());
    const error = await Promise.race([new Promise((resolve) => session.on("hello", resolve)), session.closed]);
    signal?.throwIfAborted();
    if (!session.hello) throw error ?? new SagittalError("closed", "the server is stopping");
    return session;
  }

  constructor(firstMessage, Transport, options) {
    this.audioChannels = firstMessage.audio_channels;
    this.sampleRate = firstMessage.sample_rate;
    this.closed = new Promise((resolve) => (this.#resolveClosed = resolve));
    this.#timeoutMs = options.timeoutMs ?? Transport.defaultTimeoutMs;
    const callbacks = { onMessage: (message) => this.#onMessage(message), onError: (error) => this.#finish(error) };
    this.#transport = new Transport(firstMessage, callbacks, options);
    this.#restartTimer();
  }

  on(type, listener) {
    const filteredListener = (message) => message.type === type && listener(message);
    this.#listeners.add(filteredListener);
    return () => this.#listeners.delete(filteredListener);
  }

  send(audio, { phones } = {}) {
    const samples = this.#decoder.decode(audio);
    if (this.#isClosed) return;
    if (phones?.length) this.#transport.send({ type: "audio", data: "", phones });
    this.#transport.send({ type: "audio", samples });
  }

  flush() {
    return this.#sendRequest("flush");
  }

  cancel() {
    return this.#sendRequest("cancel");
  }

  close() {
    if (!this.#isClosed) this.#transport.send({ type: "end" });
    this.#finish(null);
  }

  async #sendRequest(type) {
    this.#decoder = new PcmDecoder();
    if (!this.#isClosed) {
      const response = new Promise((resolve) => this.#pendingRequests.push({ type, resolve }));
      if (this.#pendingRequests.length === 1) this.#restartTimer();
      this.#transport.send({ type });
      const result = await response;
      if (result) return result;
    }
    const error = await this.closed;
    if (error) throw error;
    return { cancelled: true };
  }

  /** Fail the session if a response is due and no message arrives within `timeoutMs`. */
  #restartTimer() {
    clearTimeout(this.#timer);
    if ((this.hello && !this.#pendingRequests.length) || !Number.isFinite(this.#timeoutMs)) return;
    const message = `the server has not responded for ${this.#timeoutMs} ms`;
    this.#timer = setTimeout(() => this.#finish(new SagittalError("timeout", message)), this.#timeoutMs);
  }

  #onMessage(message) {
    if (this.#isClosed) return;
    if (message.type === "error") return this.#finish(new SagittalError(message.code, message.message));
    if (message.type === "end") return this.#finish(null);
    const isCancelling = this.#pendingRequests.some(({ type }) => type === "cancel");
    if (message.type === "hello") this.hello = message;
    if (message.type === "flushed")
      this.#pendingRequests.shift().resolve({ cancelled: message.cancelled || isCancelling });
    this.#restartTimer();
    if (message.type === "frame" && isCancelling) return;
    for (const listener of this.#listeners) listener(message);
  }

  #finish(error) {
    if (this.#isClosed) return;
    this.#isClosed = true;
    clearTimeout(this.#timer);
    this.#transport.close();
    this.#resolveClosed(error);
    for (const { resolve } of this.#pendingRequests.splice(0)) resolve(null);
  }
}

class WebSocketTransport {
  static defaultTimeoutMs = DEFAULT_TIMEOUT_MS;
  #socket;

  constructor(firstMessage, { onMessage, onError }, { url = import.meta.url.replace(/[^/]*$/, ""), token }) {
    url = String(url).replace(/^http/, "ws");
    let error = new SagittalError(
      "unreachable",
      `no server answers at ${url}, or it does not allow this page's origin`,
    );
    this.#socket = new WebSocket(url);
    this.#socket.onopen = () => {
      error = new SagittalError("closed", "the connection to the server was lost");
      this.send({ ...firstMessage, token });
    };
    this.#socket.onmessage = ({ data }) => onMessage(JSON.parse(data));
    this.#socket.onclose = this.#socket.onerror = () => onError(error);
  }

  send({ samples, ...message }) {
    if (this.#socket.readyState !== WebSocket.OPEN) return;
    if (!samples) return this.#socket.send(JSON.stringify(message));
    // `map` is several times as fast as `from` with a function.
    const scaled = samples.map((sample) => Math.round(Math.max(-32768, Math.min(sample * 32768, 32767))));
    const bytes = viewBytes(new Int16Array(scaled));
    for (let offset = 0; offset < bytes.length; offset += MAX_AUDIO_MESSAGE_BYTES) {
      const binaryString = String.fromCharCode.apply(null, bytes.subarray(offset, offset + MAX_AUDIO_MESSAGE_BYTES));
      this.send({ ...message, data: btoa(binaryString) });
    }
  }

  close() {
    this.#socket.close();
  }
}
