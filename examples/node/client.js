// Prints the height of the lower lip for each frame.
//
//   node client.js URL              the server's own source
//   node client.js URL SAMPLE_RATE  16-bit mono PCM from standard input
//
// URL is unix://PATH or tcp://HOST:PORT; TCP requires the token in SAGITTAL_TOKEN.
import { connect } from "node:net";
import { pipeline } from "node:stream/promises";
import { decodeMultiStream, encode } from "@msgpack/msgpack";

const [address, sampleRate] = process.argv.slice(2);
const url = new URL(address);
const socket = url.protocol === "unix:" ? connect(address.slice("unix://".length)) : connect(url.port, url.hostname);
const token = process.env.SAGITTAL_TOKEN;

async function* generateRequests() {
  if (!sampleRate) return yield encode({ type: "subscribe", token });
  yield encode({ type: "start", token, sample_rate: Number(sampleRate), encoding: "s16le" });
  for await (const data of process.stdin) yield encode({ type: "audio", data });
  yield encode({ type: "end" });
}

// Not awaited: a client has to read while it sends. If sending fails, the server's error says why.
pipeline(generateRequests, socket, { end: false }).catch(() => {});

let lipIndex;
for await (const message of decodeMultiStream(socket)) {
  if (message.type === "hello") lipIndex = message.channels.indexOf("ll_y");
  if (message.type === "frame") console.log(message.time.toFixed(2), message.values[lipIndex]);
  if (message.type === "gap") console.error(`${message.dropped} frames are missing`);
  if (message.type === "error") {
    console.error(message.message);
    process.exitCode = 1;
  }
}
process.stdin.destroy();
