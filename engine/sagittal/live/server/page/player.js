// Plays speech, and reports the frame for the audio that is being output. index.d.ts documents the public names.

import { decodeAudioFile } from "./audio-file.js";
import { PcmDecoder, SagittalError } from "./sagittal.js";

const START_DELAY_S = 0.15; // lets the first frames arrive before playback starts
const MAX_SCHEDULED_S = 3; // bounds the number of buffered frames for a long file
const CHUNK_S = 0.25;
const PHONE_LEAD_S = 0.5; // phones are sent this far ahead of their audio, so that the lips can anticipate
const HISTORY_S = 1; // exceeds the output latency

/** Throw unless `session` was opened with the sample rate of `context`. */
export function checkSampleRate(session, context) {
  if (session.sampleRate !== context.sampleRate) {
    throw new RangeError(`sampleRate must be the AudioContext's, ${context.sampleRate}, got ${session.sampleRate}`);
  }
}

class Utterance {
  frames = [];
  unsentPhones = [];
  sampleCount = 0;
  activeChunkCount = 0;
  flushResult = null;
  decoder = new PcmDecoder();
  completion = Promise.withResolvers();
}

export class Player {
  #session;
  #context;
  #queue = []; // unsent entries: {utterance, channels}, {utterance, isDecoding}, or {utterance} to end it
  #scheduledChunks = [];
  #receivingUtterances = []; // the next frame belongs to the first of these
  #incompleteUtterances = new Set();
  #streamingUtterance = null;
  #nextSampleIndex = 0;
  #closeError = null;

  constructor(session, context) {
    checkSampleRate(session, context);
    this.#session = session;
    this.#context = context;
    session.on("frame", (frame) => this.#receivingUtterances[0]?.frames.push(frame));
    session.closed.then((error) => {
      this.#closeError = error ?? new SagittalError("closed", "the session is closed");
      this.#reset(error);
    });
  }

  async say(sound, { phones = [] } = {}) {
    const utterance = this.#createUtterance();
    utterance.unsentPhones = [...phones];
    // The entry is queued before decoding, so that utterances stay in order and `cancel` includes this one.
    const entry = { utterance, isDecoding: true };
    this.#queue.push(entry, { utterance });
    try {
      const buffer = sound instanceof AudioBuffer ? sound : await decodeAudioFile(this.#context, sound);
      entry.channels = extractChannels(buffer, this.#session.audioChannels);
    } catch (error) {
      entry.channels = [new Float32Array()];
      utterance.completion.reject(error);
    }
    entry.isDecoding = false;
    this.#processQueue();
    return utterance.completion.promise;
  }

  push(samples, { phones = [] } = {}) {
    const utterance = (this.#streamingUtterance ??= this.#createUtterance());
    utterance.unsentPhones.push(...phones);
    this.#queue.push({
      utterance,
      channels: Array(this.#session.audioChannels).fill(utterance.decoder.decode(samples)),
    });
    this.#processQueue();
  }

  flush() {
    const utterance = this.#streamingUtterance ?? this.#createUtterance();
    this.#streamingUtterance = null;
    this.#queue.push({ utterance });
    this.#processQueue();
    return utterance.completion.promise;
  }

  cancel() {
    this.#reset(null);
    const response = this.#session.cancel();
    response.catch(() => {}); // callers rarely await it, and `session.closed` reports the same error
    return response;
  }

  get frame() {
    const { contextTime, performanceTime } = this.#context.getOutputTimestamp();
    const now = Math.min(contextTime + (performance.now() - performanceTime) / 1000, this.#context.currentTime);
    const chunk = this.#scheduledChunks.find(({ start, duration }) => start <= now && now < start + duration);
    if (!chunk) return null;
    const time = chunk.offset + now - chunk.start + 0.5 / this.#session.hello.frame_rate;
    return chunk.utterance.frames.findLast((frame) => frame.time <= time) ?? null;
  }

  #createUtterance() {
    const utterance = new Utterance();
    utterance.completion.promise.catch(() => {}); // a streaming utterance's promise has no handler until `flush`
    this.#incompleteUtterances.add(utterance);
    return utterance;
  }

  #processQueue() {
    if (this.#closeError) return this.#reset(this.#closeError);
    const { sampleRate, currentTime } = this.#context;
    const chunkLength = Math.round(CHUNK_S * sampleRate);
    const maxSampleIndex = (currentTime + MAX_SCHEDULED_S) * sampleRate;
    while (this.#queue.length && !this.#queue[0].isDecoding && this.#nextSampleIndex < maxSampleIndex) {
      const entry = this.#queue[0];
      const { utterance, channels } = entry;
      if (!this.#receivingUtterances.includes(utterance)) this.#receivingUtterances.push(utterance);
      if (!channels) this.#flushUtterance(utterance);
      else if (channels[0].length)
        this.#scheduleChunk(
          utterance,
          channels.map((samples) => samples.subarray(0, chunkLength)),
        );
      if (channels?.[0].length > chunkLength) entry.channels = channels.map((samples) => samples.subarray(chunkLength));
      else this.#queue.shift();
    }
  }

  #scheduleChunk(utterance, channels) {
    const { sampleRate, currentTime } = this.#context;
    const length = channels[0].length;
    const buffer = new AudioBuffer({ length, sampleRate, numberOfChannels: channels.length });
    const interleaved = new Float32Array(length * channels.length);
    channels.forEach((samples, channel) => {
      buffer.copyToChannel(samples, channel);
      samples.forEach((sample, index) => (interleaved[index * channels.length + channel] = sample));
    });
    const horizon = (utterance.sampleCount + length) / sampleRate + PHONE_LEAD_S;
    const phones = utterance.unsentPhones.splice(
      0,
      utterance.unsentPhones.findLastIndex(([start]) => start < horizon) + 1,
    );
    this.#session.send(interleaved, { phones });
    if (this.#nextSampleIndex / sampleRate <= currentTime) {
      this.#nextSampleIndex = Math.ceil((currentTime + START_DELAY_S) * sampleRate);
    }
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    const start = this.#nextSampleIndex / sampleRate;
    const offset = utterance.sampleCount / sampleRate;
    this.#scheduledChunks.push({ utterance, source, start, offset, duration: buffer.duration });
    this.#nextSampleIndex += length;
    utterance.sampleCount += length;
    utterance.activeChunkCount += 1;
    source.connect(this.#context.destination);
    source.onended = () => {
      this.#scheduledChunks = this.#scheduledChunks.filter((chunk) => chunk.start + chunk.duration > start - HISTORY_S);
      utterance.frames = utterance.frames.filter((frame) => frame.time > offset - HISTORY_S);
      utterance.activeChunkCount -= 1;
      this.#processQueue();
      this.#resolveIfComplete(utterance);
    };
    source.start(start);
  }

  async #flushUtterance(utterance) {
    const result = await this.#session.flush().catch(() => null);
    if (!result) return; // the session failed, so `#reset` rejects the utterance
    this.#receivingUtterances = this.#receivingUtterances.filter((other) => other !== utterance);
    utterance.flushResult = result;
    this.#resolveIfComplete(utterance);
  }

  #resolveIfComplete(utterance) {
    if (!utterance.flushResult || utterance.activeChunkCount) return;
    this.#incompleteUtterances.delete(utterance);
    utterance.completion.resolve(utterance.flushResult);
  }

  /** Stop playback and discard all utterances, which reject with `error`, or resolve as cancelled if it is null. */
  #reset(error) {
    for (const { source } of this.#scheduledChunks.splice(0)) {
      source.onended = null;
      source.stop();
    }
    for (const { completion } of this.#incompleteUtterances) {
      if (error) completion.reject(error);
      else completion.resolve({ cancelled: true });
    }
    this.#incompleteUtterances.clear();
    this.#queue = [];
    this.#receivingUtterances = [];
    this.#streamingUtterance = null;
    this.#nextSampleIndex = 0;
  }
}

/** Return the channels of `buffer` if it has `channelCount` of them, and otherwise that many copies of their mean. */
function extractChannels(buffer, channelCount) {
  const channels = Array.from({ length: buffer.numberOfChannels }, (_, channel) => buffer.getChannelData(channel));
  if (channels.length === channelCount) return channels;
  const mean = channels[0].map(
    (_, index) => channels.reduce((sum, samples) => sum + samples[index], 0) / channels.length,
  );
  return Array(channelCount).fill(mean);
}
