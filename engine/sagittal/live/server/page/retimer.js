// Frame rate conversion that preserves closures, with the rule of the engine's tracks/retiming.py.

export const MODEL_FRAME_RATE = 100;
const MIN_CLOSURE_ERROR_MM = 0.2;
const EPSILON = 1e-6;

/** Converts one utterance's frames to `frameRate` frames per second, and numbers them. */
export class Retimer {
  #frameRate;
  #step;
  #apertureFunctions;
  #frames = [];
  #firstIndex = 0; // the model's frame number of `#frames[0]`
  #nextSeq = 0;

  constructor(frameRate, channels) {
    this.#frameRate = frameRate;
    this.#step = MODEL_FRAME_RATE / frameRate;
    this.lookaheadMs = this.#step === 1 ? 0 : ((this.#step / 2 + 1) * 1000) / MODEL_FRAME_RATE;
    // Each distance is minimal at a closure. The lips come last, so they take priority.
    const upperLip = channels.indexOf("ul_y");
    this.#apertureFunctions = ["td_y", "tt_y", "ll_y"]
      .filter((name) => channels.includes(name))
      .map(
        (name) =>
          ({ values }) =>
            (name === "ll_y" ? (values[upperLip] ?? 0) : 0) - values[channels.indexOf(name)],
      );
  }

  /** Append the model's `frames`, and return the `frame` messages that are final, or all remaining ones if `isLast`. */
  push(frames, isLast) {
    const step = this.#step;
    if (step === 1) return frames.map((frame) => this.#createMessage(frame));
    this.#frames.push(...frames);
    const lastIndex = this.#firstIndex + this.#frames.length - 1;
    const stopSeq = isLast
      ? Math.ceil((lastIndex + 1) / step - EPSILON)
      : Math.floor(lastIndex / step - 0.5 + EPSILON) + 1;
    const messages = [];
    while (this.#nextSeq < stopSeq) messages.push(this.#createMessage(this.#sampleNextFrame(lastIndex)));
    const expiredCount = Math.floor((this.#nextSeq - 0.5) * step) - 1 - this.#firstIndex;
    this.#firstIndex += this.#frames.splice(0, expiredCount).length;
    return messages;
  }

  #createMessage(frame) {
    const seq = this.#nextSeq++;
    return { type: "frame", seq, time: seq / this.#frameRate, ...frame };
  }

  #sampleNextFrame(lastIndex) {
    const frames = this.#frames;
    const position = Math.min(Math.round(this.#nextSeq * this.#step * 1e6) / 1e6, lastIndex) - this.#firstIndex;
    let result = interpolateValue(frames[Math.floor(position)], frames[Math.ceil(position)], position % 1);
    const start = Math.max(Math.ceil((this.#nextSeq - 0.5 - EPSILON) * this.#step) - this.#firstIndex, 1);
    const stop = Math.min(
      Math.ceil((this.#nextSeq + 0.5 - EPSILON) * this.#step) - this.#firstIndex,
      frames.length - 1,
    );
    for (const getAperture of this.#apertureFunctions) {
      let threshold = getAperture(result) - MIN_CLOSURE_ERROR_MM;
      for (let index = start; index < stop; index++) {
        const [before, aperture, after] = frames.slice(index - 1, index + 2).map(getAperture);
        if (aperture < before && aperture <= after && aperture < threshold)
          [result, threshold] = [frames[index], aperture];
      }
    }
    return result;
  }
}

/** Interpolate numbers linearly, also inside arrays and objects. Any other value comes from the nearer side. */
function interpolateValue(before, after, weight) {
  if (typeof before === "number" && typeof after === "number") return before + weight * (after - before);
  if (Array.isArray(before)) return before.map((value, index) => interpolateValue(value, after[index], weight));
  if (before?.constructor !== Object) return weight < 0.5 ? before : after;
  return Object.fromEntries(Object.keys(before).map((key) => [key, interpolateValue(before[key], after[key], weight)]));
}
