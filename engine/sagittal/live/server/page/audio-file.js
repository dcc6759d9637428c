// Decodes audio files. Browsers trust a WAV header's length, which is wrong if the file was streamed, if the recorder
// crashed, or if several files were concatenated, so the header is rebuilt first.

import { viewBytes } from "./sagittal.js";

const WAV_START = /^RIFF.{4}WAVE/s;
const CHUNK_NAME = /^[\w ]{4}/;
const TRAILING_TAG = /^(LIST|id3 |ID3[ \x02-\x04]|cue )/; // taggers append these without updating the RIFF size
const ID3_V1_SIZE = 128;

/** Decode `file`, an ArrayBuffer or a view of one, to an AudioBuffer. `file` is not detached. */
export async function decodeAudioFile(context, file) {
  return context.decodeAudioData(await new Blob(repairWav(viewBytes(file))).arrayBuffer());
}

/** Return the parts of a file with all the samples of `bytes` under one correct header. Other formats pass through. */
export function repairWav(bytes) {
  const runs = [];
  let format;
  for (let remaining = bytes; remaining.length;) {
    const header = parseHeader(remaining);
    if (!header) return [bytes];
    if (String((format ??= header.format)) !== String(header.format)) {
      throw new Error("concatenated WAV files have different formats; play each file separately");
    }
    const fileSize = findNextHeader(remaining, header.dataOffset);
    const file = remaining.subarray(0, fileSize);
    const declaredEnd = header.dataOffset + header.dataSize;
    const isStale =
      !isMetadata(file, declaredEnd, header.riffEnd) && !isMetadata(file, declaredEnd + 1, header.riffEnd);
    const samples = file.subarray(header.dataOffset, isStale ? fileSize : declaredEnd);
    const blockSize = format[20] + 256 * format[21];
    runs.push(samples.subarray(0, samples.length - (samples.length % blockSize)));
    remaining = remaining.subarray(fileSize);
  }
  if (!format) return [bytes];
  const dataSize = runs.reduce((sum, run) => sum + run.length, 0);
  const riffSize = 4 + format.length + 8 + dataSize;
  return ["RIFF", Uint32Array.of(riffSize), "WAVE", format, "data", Uint32Array.of(dataSize), ...runs];
}

/** Parse the WAV header at the start of `bytes`, or return null. `format` is the whole `fmt ` chunk. */
function parseHeader(bytes) {
  if (!WAV_START.test(readText(bytes, 0))) return null;
  let format;
  for (let offset = 12; offset + 8 <= bytes.length; offset = findChunkEnd(bytes, offset)) {
    const name = readText(bytes, offset).slice(0, 4);
    if (name === "fmt ") format = bytes.subarray(offset, findChunkEnd(bytes, offset));
    if (name === "data" && format) {
      return {
        format,
        dataOffset: offset + 8,
        dataSize: readChunkSize(bytes, offset),
        riffEnd: findChunkEnd(bytes, 0),
      };
    }
  }
  return null;
}

/** Return the offset of the first WAV header at or after `offset`, or the length of `bytes`. */
function findNextHeader(bytes, offset) {
  for (; (offset = bytes.indexOf(0x52, offset)) >= 0; offset++) {
    if (bytes[offset + 1] === 0x49 && parseHeader(bytes.subarray(offset))) return offset;
  }
  return bytes.length;
}

/** Return whether `file` holds only chunks and tags from `offset` on. */
function isMetadata(file, offset, riffEnd) {
  const text = readText(file, offset);
  if (offset >= file.length || TRAILING_TAG.test(text)) return true;
  if (text.startsWith("TAG") && file.length - offset === ID3_V1_SIZE) return true;
  return text.length >= 8 && CHUNK_NAME.test(text) && findChunkEnd(file, offset) <= Math.min(riffEnd, file.length + 1);
}

function findChunkEnd(bytes, offset) {
  const size = readChunkSize(bytes, offset);
  return offset + 8 + size + (size % 2);
}

function readChunkSize(bytes, offset) {
  return new DataView(bytes.buffer, bytes.byteOffset).getUint32(offset + 4, true);
}

function readText(bytes, offset) {
  return String.fromCharCode(...bytes.subarray(offset, offset + 12));
}
