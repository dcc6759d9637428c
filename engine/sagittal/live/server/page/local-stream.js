// Runs one utterance through an exported graph: channel selection, resampling, inference and frame rate conversion.

import { Tensor } from "#onnxruntime";
import { MODEL_SAMPLE_RATE, Resampler, concatenateSamples } from "./resampler.js";
import { MODEL_FRAME_RATE, Retimer } from "./retimer.js";

const HOP = MODEL_SAMPLE_RATE / MODEL_FRAME_RATE;
const CHANNEL_SWITCH_RATIO = 2; // hysteresis, so that channels of similar energy do not alternate

export class LocalStream {
  #graph;
  #metadata;
  #sampleRate;
  #inputCount = 0;
  #resampler;
  #retimer;
  #state;
  #partialHop = new Float32Array();
  #nextFrameIndex;
  #partialInput = new Float32Array(); // a block may end between the channels of one sample
  #channelEnergies;
  #channelIndex;
  #isChannelFixed;

  /** `graph` is an InferenceSession, `metadata` is its model's, and `start` is the protocol's message. */
  constructor(graph, metadata, start) {
    this.#graph = graph;
    this.#metadata = metadata;
    this.#sampleRate = start.sample_rate;
    this.#resampler = new Resampler(start.sample_rate);
    this.#retimer = new Retimer(start.frame_rate, metadata.channels);
    this.#state = new Tensor("float32", new Float32Array(metadata.state_width), [1, metadata.state_width]);
    this.#nextFrameIndex = -metadata.delay_frames;
    this.#channelEnergies = new Float64Array(start.audio_channels);
    this.#channelIndex = (start.channel ?? 1) - 1;
    this.#isChannelFixed = Boolean(start.channel);
    this.lookaheadMs = metadata.lookahead_ms + this.#resampler.lookaheadMs + this.#retimer.lookaheadMs;
  }

  /** Return the `frame` messages that the `interleaved` samples complete, or all remaining ones if `isLast`. */
  async push(interleaved, isLast) {
    const input = this.#selectChannel(interleaved);
    this.#inputCount += input.length;
    // Two more frames of silence cover the last partial hop and the resampler's lookahead.
    const paddingS = isLast ? (this.#metadata.delay_frames + 2) / MODEL_FRAME_RATE : 0;
    const padded = concatenateSamples(input, new Float32Array(Math.ceil(paddingS * this.#sampleRate)));
    const samples = concatenateSamples(this.#partialHop, this.#resampler.push(padded));
    const frameCount = Math.ceil((this.#inputCount * MODEL_FRAME_RATE) / this.#sampleRate);
    const hopCount = isLast ? frameCount - this.#nextFrameIndex : Math.floor(samples.length / HOP);
    this.#partialHop = samples.slice(hopCount * HOP);
    const frames = [];
    if (hopCount) {
      const audio = new Tensor("float32", samples.subarray(0, hopCount * HOP), [1, hopCount * HOP]);
      const outputs = await this.#graph.run({ audio, state: this.#state });
      this.#state = outputs.next_state;
      for (let row = 0; row < hopCount; row++)
        if (this.#nextFrameIndex++ >= 0) frames.push(this.#readFrame(outputs, row));
    }
    return this.#retimer.push(frames, isLast);
  }

  /** Return the requested channel, or at each sample the one with the most energy so far. NaN and infinity become 0. */
  #selectChannel(interleaved) {
    const energies = this.#channelEnergies;
    const input = concatenateSamples(this.#partialInput, interleaved).map((sample) =>
      Number.isFinite(sample) ? sample : 0,
    );
    const output = new Float32Array(Math.floor(input.length / energies.length));
    this.#partialInput = input.slice(output.length * energies.length);
    for (let index = 0; index < output.length; index++) {
      const offset = index * energies.length;
      for (let channel = 0; channel < energies.length && !this.#isChannelFixed; channel++) {
        energies[channel] += input[offset + channel] ** 2;
        if (energies[channel] > CHANNEL_SWITCH_RATIO * energies[this.#channelIndex]) this.#channelIndex = channel;
      }
      output[index] = input[offset + this.#channelIndex];
    }
    return output;
  }

  #readFrame(outputs, row) {
    const { columns, phones, ipa } = this.#metadata;
    const frame = {};
    for (const name of ["values", ...columns]) {
      const { data, dims } = outputs[name];
      frame[name] = dims.length === 3 ? Array.from(data.subarray(row * dims[2], (row + 1) * dims[2])) : data[row];
    }
    frame.speech = Boolean(frame.speech);
    if ("phone" in frame) Object.assign(frame, { phone: phones[frame.phone], ipa: ipa[frame.phone] });
    return frame;
  }
}
