// Posts its input as interleaved blocks of about 20 ms, until it receives any message.
registerProcessor(
  "sagittal-capture",
  class extends AudioWorkletProcessor {
    buffer = [];
    isActive = true;

    constructor({ processorOptions }) {
      super();
      this.channelCount = processorOptions.channelCount;
      this.port.onmessage = () => (this.isActive = false);
    }

    process([channels]) {
      // An inactive source has no channels. Silence in its place returns the face to rest.
      for (let index = 0; index < (channels[0]?.length ?? 128); index++) {
        for (let channel = 0; channel < this.channelCount; channel++) this.buffer.push(channels[channel]?.[index] ?? 0);
      }
      if (this.buffer.length >= (this.channelCount * sampleRate) / 50) {
        this.port.postMessage(Float32Array.from(this.buffer.splice(0)));
      }
      return this.isActive;
    }
  },
);
