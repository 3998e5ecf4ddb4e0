import { isUtf8 } from 'node:buffer';
import { createHash } from 'node:crypto';

/** @internal */
export const maxNameBytes = 1024;
/** @internal */
export const digestPrefix = 'sha256:';

/**
 * Returns a key or tag as the server knows it. That is the name itself, unless it is over 1,024 bytes or not
 * well-formed: then it is `sha256:` and its digest. Bytes give the name of another client's binary key.
 */
export function storedKey(name: string | Uint8Array): string {
  if (typeof name === 'string' && name !== '' && name.length * 3 <= maxNameBytes && name.isWellFormed()) return name;
  if (!(typeof name === 'string' || name instanceof Uint8Array) || name.length === 0) {
    throw new TypeError('corral: a key or tag must be a string that is not empty');
  }
  const bytes = typeof name === 'string' ? wtf8(name) : Buffer.from(name);
  if (bytes.length <= maxNameBytes && isUtf8(bytes)) return bytes.toString();
  return digestPrefix + createHash('sha256').update(bytes).digest('hex');
}

/** UTF-8 that also encodes lone surrogates. Buffer.from would make them all U+FFFD, and so different keys one. */
function wtf8(text: string): Buffer {
  return Buffer.concat(text.split(/(\p{Surrogate})/u).map((piece, i) => {
    const unit = piece.charCodeAt(0);
    return i % 2 ? Buffer.of(0xed, 0x80 | ((unit >> 6) & 0x3f), 0x80 | (unit & 0x3f)) : Buffer.from(piece);
  }));
}

/** @internal Drops repeats. */
export function distinct(names: Iterable<string> = []): string[] {
  if (typeof names === 'string') throw new TypeError('corral: want a list of keys or tags, not one string');
  return [...new Set(names)];
}

/** @internal */
export function storedNames(names?: Iterable<string>): string[] {
  return distinct(distinct(names).map(storedKey));
}
