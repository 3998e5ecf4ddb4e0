import { gunzipSync, gzipSync } from 'node:zlib';
import type { Codec } from './types';

/** Stores bytes as they are, as Go's `Raw` does. */
export const bytes: Codec<Uint8Array> = { encode: (value) => value, decode: (data) => data };

/** Stores a string as UTF-8, with no quotes. */
export const text: Codec<string> = { encode: (value) => Buffer.from(value), decode: (data) => Buffer.from(data).toString() };

// Every client reads and writes these markers.
const prefix = '\0CZ';
const plain = `${prefix}0`;
const gzipped = `${prefix}1`;
const maxInflated = 64 << 20;

const isMarked = (data: Buffer) => data[0] === 0 && data.toString('latin1', 0, prefix.length) === prefix;

/** @internal Returns the bytes to store, compressed if there are enough and that saves space. */
export function pack(data: Buffer, compressFrom = Infinity): Buffer {
  if (data.length >= compressFrom && data.length <= maxInflated) {
    const packed = Buffer.concat([Buffer.from(gzipped), gzipSync(data)]);
    if (packed.length < data.length) return packed;
  }
  return isMarked(data) ? Buffer.concat([Buffer.from(plain), data]) : data;
}

/** @internal */
export function unpack(stored: Buffer): Buffer {
  if (!isMarked(stored)) return stored;
  const marker = stored.toString('latin1', 0, plain.length);
  if (marker === plain) return stored.subarray(plain.length);
  if (marker === gzipped) return gunzipSync(stored.subarray(gzipped.length), { maxOutputLength: maxInflated });
  throw new Error('unknown compression marker');
}

/** @internal The result is a copy, so the caller may change its value while the request is on its way. */
export function encode<T>(value: T, options: { codec?: Codec<T>; compressFrom?: number }): Buffer {
  const data = options.codec ? options.codec.encode(value) : (JSON.stringify(value) as string | undefined);
  if (options.codec ? !(data instanceof Uint8Array) : data === undefined) {
    throw new TypeError(options.codec ? 'corral: the codec must return bytes' : `corral: JSON cannot hold ${typeof value}`);
  }
  return pack(Buffer.from(data as Uint8Array), options.compressFrom);
}

/** @internal Decodes unpacked bytes. A codec gets a copy, since other callers may have the same ones. */
export function decode<T>(data: Buffer, codec?: Codec<T>): T {
  return codec ? codec.decode(Buffer.from(data)) : (JSON.parse(data.toString()) as T);
}
