// Runs one peer on raw PCM files, and writes FILE.json with its changes of shape and its CPU time.
// usage: node run.mjs headaudio|headaudio-pitch|rhubarb SPEAKER_PITCH_HZ FILE...
import { readFileSync, renameSync, writeFileSync } from "node:fs";

const HEADAUDIO_SAMPLE_RATE = 48000;
const WORKLET_BLOCK_SIZE = 128;
const HEADAUDIO = new URL("node_modules/@met4citizen/headaudio/", import.meta.url);
const HEADAUDIO_VISEMES = "aa E ih oh ou PP SS TH DD FF kk nn RR CH sil".split(" ");

// Each loader returns a function from PCM bytes to a list of [time in seconds, shape].
async function loadHeadAudio(parameters = {}) {
  const { Processor } = await import(new URL("modules/processor.mjs", HEADAUDIO));
  const { Training } = await import(new URL("modules/training.mjs", HEADAUDIO));
  const modelBytes = readFileSync(new URL("dist/model-en-mixed.bin", HEADAUDIO));
  const { model } = await new Training().loadModel(URL.createObjectURL(new Blob([modelBytes])));
  return (pcm) => {
    const changes = [];
    const postMessage = ({ event, viseme, t }) => {
      if (event === "ended") changes.push([t, "sil"]);
      if (event === "viseme" && viseme !== null) changes.push([t, HEADAUDIO_VISEMES[viseme]]);
    };
    const processor = new Processor({ sampleRate: HEADAUDIO_SAMPLE_RATE }, { port: { postMessage } });
    processor.update(parameters);
    processor._onmessage({ data: { event: "model", model } });
    const samples = Float32Array.from({ length: pcm.length / 2 }, (_, index) => pcm.readInt16LE(2 * index) / 32768);
    for (let start = 0; start < samples.length; start += WORKLET_BLOCK_SIZE) {
      processor.process(samples.subarray(start, start + WORKLET_BLOCK_SIZE));
    }
    return changes;
  };
}

async function loadRhubarb() {
  const { Rhubarb } = await import("rhubarb-lip-sync-wasm");
  return async (pcm) => (await Rhubarb.getLipSync(pcm)).mouthCues.map(({ start, value }) => [start, value]);
}

const [peer, pitch, ...paths] = process.argv.slice(2);
const recognise = await {
  headaudio: loadHeadAudio,
  "headaudio-pitch": () => loadHeadAudio({ speakerMeanHz: Number(pitch) }),
  rhubarb: loadRhubarb,
}[peer]();
await recognise(readFileSync(paths[0])); // a warm-up, so that loading and compilation are not timed
for (const path of paths) {
  const pcm = readFileSync(path);
  const startUsage = process.cpuUsage();
  const changes = await recognise(pcm);
  const { user, system } = process.cpuUsage(startUsage);
  writeFileSync(`${path}.tmp`, JSON.stringify({ changes, cpu_s: (user + system) / 1e6 }));
  renameSync(`${path}.tmp`, `${path}.json`);
}
