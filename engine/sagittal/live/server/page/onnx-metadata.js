// Reads the metadata of an ONNX file, which onnxruntime-web does not expose.

const METADATA_PROPS_FIELD = 14;
const VARINT = 0;
const LENGTH_DELIMITED = 2;

/** Return `ModelProto.metadata_props` of `bytes` as an object, with each value parsed as JSON. Throws if malformed. */
export function readMetadata(bytes) {
  const decoder = new TextDecoder();
  const entries = readFields(bytes)
    .filter(({ number }) => number === METADATA_PROPS_FIELD)
    .map(({ data }) => readFields(data).map((field) => decoder.decode(field.data)));
  return Object.fromEntries(entries.map(([key, value]) => [key, JSON.parse(value)]));
}

/** Return the length-delimited fields of the protobuf message `bytes`. */
function readFields(bytes) {
  const fields = [];
  let offset = 0;
  const readVarint = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      value += (bytes[offset] & 127) * scale;
      if (!(bytes[offset++] & 128)) return value;
    }
  };
  while (offset < bytes.length) {
    const tag = readVarint();
    const value = readVarint();
    if (tag % 8 === VARINT) continue;
    if (tag % 8 !== LENGTH_DELIMITED || offset + value > bytes.length) throw new RangeError("invalid protobuf field");
    fields.push({ number: tag >> 3, data: bytes.subarray(offset, (offset += value)) });
  }
  return fields;
}
