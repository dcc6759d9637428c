// Streaming polyphase resampling to 16 kHz, with the filter of the engine's audio/resample.py.

export const MODEL_SAMPLE_RATE = 16000;
const HALF_WIDTH_S = 0.00125;
const KAISER_BETA = 6;
const MAX_PHASES = 1024;
const filtersBySampleRate = new Map();

export class Resampler {
  lookaheadMs = 0;
  #sampleRate;
  #halfWidth;
  #filters;
  #history;
  #inputCount = 0;
  #outputCount = 0;

  constructor(sampleRate) {
    this.#sampleRate = sampleRate;
    if (sampleRate === MODEL_SAMPLE_RATE) return;
    this.#halfWidth = Math.ceil(HALF_WIDTH_S * sampleRate);
    if (!filtersBySampleRate.has(sampleRate))
      filtersBySampleRate.set(sampleRate, designFilters(sampleRate, this.#halfWidth));
    this.#filters = filtersBySampleRate.get(sampleRate);
    this.lookaheadMs = (1000 * (this.#halfWidth + 1)) / sampleRate;
    this.#history = new Float32Array(2 * this.#halfWidth - 1);
  }

  /** Return the output samples that `samples` completes. */
  push(samples) {
    if (!this.#filters) return samples;
    const buffer = concatenateSamples(this.#history, samples);
    const totalCount = Math.ceil(
      ((this.#inputCount + samples.length - this.#halfWidth) * MODEL_SAMPLE_RATE) / this.#sampleRate,
    );
    const output = new Float32Array(Math.max(totalCount - this.#outputCount, 0));
    for (let index = 0; index < output.length; index++) {
      const position = this.#outputCount++ * this.#sampleRate;
      const start = Math.floor(position / MODEL_SAMPLE_RATE) + this.#halfWidth - this.#inputCount;
      const filter =
        this.#filters[Math.floor(((position % MODEL_SAMPLE_RATE) * this.#filters.length) / MODEL_SAMPLE_RATE)];
      let sum = 0;
      for (let tap = 0; tap < filter.length; tap++) sum += filter[tap] * buffer[start + tap];
      output[index] = sum;
    }
    this.#inputCount += samples.length;
    this.#history = buffer.slice(samples.length);
    return output;
  }
}

/** Return `first` and `second` as one Float32Array. */
export function concatenateSamples(first, second) {
  const result = new Float32Array(first.length + second.length);
  result.set(first);
  result.set(second, first.length);
  return result;
}

/** Return a Kaiser-windowed sinc for each fractional sample offset of an output. */
function designFilters(sampleRate, halfWidth) {
  const phaseCount = Math.min(MODEL_SAMPLE_RATE / computeGcd(sampleRate, MODEL_SAMPLE_RATE), MAX_PHASES);
  const cutoff = Math.PI * Math.min(MODEL_SAMPLE_RATE / sampleRate, 1);
  return Array.from({ length: phaseCount }, (_, phase) => {
    const filter = Float64Array.from({ length: 2 * halfWidth }, (_, tap) => {
      const offset = tap + 1 - halfWidth - phase / phaseCount;
      const sinc = offset ? Math.sin(cutoff * offset) / (cutoff * offset) : 1;
      return sinc * computeBesselI0(KAISER_BETA * Math.sqrt(1 - (offset / halfWidth) ** 2));
    });
    const gain = filter.reduce((sum, coefficient) => sum + coefficient);
    return filter.map((coefficient) => coefficient / gain);
  });
}

function computeGcd(a, b) {
  return b ? computeGcd(b, a % b) : a;
}

function computeBesselI0(x) {
  let sum = 1;
  for (let k = 1, term = 1; term > 1e-12; k++) sum += term *= (x / (2 * k)) ** 2;
  return sum;
}
