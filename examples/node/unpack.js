'use strict';

// Reads a value of the pack layout, as docs/pack-format.md specifies it, and prints its cells as JSON
// with the bytes in base64.
//
//   node unpack.js ../../layout/testdata/pack-v1-sample.golden

const fs = require('node:fs');
const protos = require('@google-cloud/bigtable/build/protos/protos');
const zstd = require('fzstd');

const maxContent = 128n << 20n;

// contentSize reads the size from a zstd frame's header (RFC 8878, section 3.1.1.1).
function contentSize(frame) {
  const singleSegment = (frame[4] >> 5) & 1;
  const at = singleSegment ? 5 : 6;
  switch (frame[4] >> 6) {
    case 1: return BigInt(frame.readUInt16LE(at) + 256);
    case 2: return BigInt(frame.readUInt32LE(at));
    case 3: return frame.readBigUInt64LE(at);
  }
  if (!singleSegment) throw new Error('the frame has no content size');
  return BigInt(frame[at]);
}

function unpack(value) {
  if (value[0] !== 1) throw new Error(`unknown pack version ${value[0]}`);
  const frame = value.subarray(1);
  const size = contentSize(frame);
  if (size > maxContent) throw new Error(`the content has ${size} bytes`);
  return protos.google.bigtable.v2.Row.decode(zstd.decompress(frame, new Uint8Array(Number(size))));
}

const base64 = bytes => Buffer.from(bytes).toString('base64');
const cells = unpack(fs.readFileSync(process.argv[2])).families.flatMap(family =>
  family.columns.flatMap(column =>
    column.cells.map(cell => ({
      family: family.name,
      qualifier: base64(column.qualifier),
      timestamp: Number(cell.timestampMicros),
      value: base64(cell.value),
    }))));
console.log(JSON.stringify(cells));
