'use strict';

// Reads a value of the pack layout in either version, as docs/pack-format.md specifies it, and prints its
// cells as JSON with the bytes in base64. Version 2 needs the family that the value was read from.
//
//   node unpack.js ../../layout/testdata/pack-v2-plain.golden d

const crypto = require('node:crypto');
const fs = require('node:fs');
const protos = require('@google-cloud/bigtable/build/protos/protos');
const zstd = require('fzstd');

const {Family, Row} = protos.google.bigtable.v2;
const flags = {zstd: 1, micros: 2, next: 4};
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

function decompress(frame) {
  const size = contentSize(frame);
  if (size > maxContent) throw new Error(`the content has ${size} bytes`);
  return zstd.decompress(frame, new Uint8Array(Number(size)));
}

function cellsOf(family, name) {
  return family.columns.flatMap(column =>
    column.cells.map(cell => ({
      family: name,
      qualifier: column.qualifier,
      timestamp: BigInt(cell.timestampMicros.toString()),
      value: cell.value,
    })));
}

function unpackVersion2(value, family) {
  const digest = crypto.createHash('sha256').update(value.subarray(9)).digest();
  if (!digest.subarray(0, 8).equals(value.subarray(1, 9))) throw new Error('the value is corrupt');
  const set = value[9];
  if (set & ~(flags.zstd | flags.micros | flags.next)) throw new Error(`unknown flags ${set}`);
  const body = value.subarray(set & flags.next ? 18 : 10);
  const cells = cellsOf(Family.decode(set & flags.zstd ? decompress(body) : body), family);
  const unit = set & flags.micros ? 1n : 1000n;
  let timestamp = 0n;
  for (const cell of cells) {
    const zigzag = BigInt.asUintN(64, cell.timestamp);
    timestamp += ((zigzag >> 1n) ^ -(zigzag & 1n)) * unit;
    cell.timestamp = timestamp;
  }
  return cells;
}

// unpack returns the cells inside one cell of the table. A source row is the cells of all those with its qualifier.
function unpack(value, family) {
  if (value.length === 0) return [];
  switch (value[0]) {
    case 1: return Row.decode(decompress(value.subarray(1))).families.flatMap(f => cellsOf(f, f.name));
    case 2: return unpackVersion2(value, family);
  }
  throw new Error(`unknown pack version ${value[0]}`);
}

const base64 = bytes => Buffer.from(bytes).toString('base64');
const cells = unpack(fs.readFileSync(process.argv[2]), process.argv[3]).map(cell => ({
  ...cell,
  qualifier: base64(cell.qualifier),
  timestamp: Number(cell.timestamp),
  value: base64(cell.value),
}));
console.log(JSON.stringify(cells));
