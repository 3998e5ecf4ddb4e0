// The rule of conformance/vectors/direct-reads.json. Times are Unix milliseconds.
import { buf as crc32c } from 'crc-32/crc32c';
import { Freshness, type Entry } from '../wire';

/** What the min_reader of a record or a voucher is compared with. */
export const readerVersion = 1;

const revisionSize = 8;
const checksumSize = 5;
const checksumTag = (15 << 3) | 5;

const enum Wire { varint = 0, fixed64 = 1, nested = 2, fixed32 = 5 }
const enum In { record, value, stamp, lease, backoff }
const fixedSizes: Partial<Record<Wire, number>> = { [Wire.fixed64]: 8, [Wire.fixed32]: 4 };

/**
 * What a direct reader needs of corral.stored.v1.Record. A generated decoder would make a BigInt of every number and
 * an object of each of a counter's 128 receipts, which costs more than the rest of a hit.
 */
export class StoredRecord {
  readonly tags: string[] = [];
  /** The numbers of each message, by field. */
  readonly #record = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
  readonly #value = [0, 0, 0, 0, 0, 0, 0, 0, -1, 0, 0, 0, 0, 0, 0];
  #version = '0';
  #incarnation = 0;
  #stamp = 0;
  /** No early refresh is granted before then. */
  #restrainedUntil = 0;
  #at = revisionSize;

  private constructor(private readonly m: Buffer, private readonly bytes: Buffer) {}

  /** Returns the record if it is plainly fresh as far as it can say itself. One with tags must be unfenced too. */
  static fresh(m: Buffer, bytes: Buffer, now: number): StoredRecord | undefined {
    const end = m.length - checksumSize;
    if (end < revisionSize || m[end] !== checksumTag || m.readInt32LE(end + 1) !== crc32c(m.subarray(revisionSize, end))) return undefined;
    const revision = m.readInt32BE(0);
    if ((revision === 0 || revision === -1) && revision === m.readInt32BE(4)) return undefined;
    const record = new StoredRecord(m, bytes);
    if (!record.#decode(In.record, end)) return undefined;
    const { 3: softFence, 4: hardFence, 5: filled, 14: minReader } = record.#record;
    const { 2: size, 4: storedAt, 5: freshMs } = record.#value;
    return minReader <= readerVersion && size === bytes.length && filled > softFence && filled > hardFence && now < storedAt + freshMs ? record : undefined;
  }

  /** Whether the ledger leaves the value as it is. The scores are those of ledgerMembers, read after the call began. */
  unfenced(scores: readonly (string | number | null)[]): boolean {
    const score = (i: number) => Math.abs(Number(scores[i]));
    const settled = (i: number) => this.#grantedFrom(Math.floor(score(i) / 1000));
    const { 13: restamped } = this.#value;
    const stamp = this.#stamp;
    if (scores.length !== 3 + 3 * this.tags.length || score(0) === 0 || score(0) !== this.#incarnation) return false;
    for (let i = 3; i < scores.length; i += 3) if (!(stamp >= score(i) && stamp >= score(i + 1) && settled(i + 2))) return false;
    return stamp >= score(1) && stamp >= score(2) && (restamped !== 0 || settled(1));
  }

  /** Only a server can say until when such a value may be built upon. */
  get provisional(): boolean {
    const { 11: settleUntil } = this.#record;
    const { 14: provisionalUntil } = this.#value;
    return provisionalUntil !== 0 || !this.#grantedFrom(settleUntil);
  }

  mayRefresh(now: number): boolean {
    const { 10: passUntil } = this.#record;
    return now >= Math.max(this.#restrainedUntil, passUntil);
  }

  /** The entry that a server would answer with. */
  entry(now: number): Entry {
    const { 3: notFound, 4: storedAt, 5: freshMs, 6: staleForMs, 7: staleIfErrorForMs, 8: rebuildMs, 11: counter } = this.#value;
    return {
      value: this.bytes, notFound: notFound !== 0, version: this.#version, freshness: Freshness.FRESHNESS_FRESH,
      ageMs: Math.max(0, now - storedAt), freshForMs: storedAt + freshMs - now, rebuildMs: Math.max(0, rebuildMs),
      tags: this.tags, staleForMs, staleIfErrorForMs, counter: counter !== 0, expired: false,
    };
  }

  /** Whether the value was put, or its lease was granted no sooner than that. */
  #grantedFrom(time: number): boolean {
    const { 4: storedAt, 8: rebuildMs } = this.#value;
    return rebuildMs < 0 || storedAt - rebuildMs >= time;
  }

  /** Reads a message's fields up to end, and returns whether they were well-formed. */
  #decode(message: In, end: number): boolean {
    while (this.#at < end) {
      const tag = this.#varint();
      const field = Math.floor(tag / 8);
      const wire: Wire = tag & 7; // eslint-disable-line @typescript-eslint/no-unsafe-enum-assignment
      if (!(field >= 1 && field < 2 ** 29)) return false;
      if (wire === Wire.varint) {
        if (!this.#number(message, field, this.#varint())) return false;
        continue;
      }
      const size = wire === Wire.nested ? this.#varint() : (fixedSizes[wire] ?? NaN);
      const next = this.#at + size;
      if (!(next <= end) || (wire === Wire.nested && !this.#nested(message, field, next))) return false;
      if (wire === Wire.fixed64 && field === 1 && message === In.value) this.#version = this.m.readBigUInt64LE(this.#at).toString();
      // An incarnation is below 2^52.
      if (wire === Wire.fixed64 && field === 1 && message === In.stamp) this.#incarnation = this.m.readUInt32LE(this.#at) + this.m.readUInt32LE(this.#at + 4) * 2 ** 32;
      this.#at = next;
    }
    return this.#at === end;
  }

  #number(message: In, field: number, number: number): boolean {
    if (message === In.record && field < 15) this.#record[field] = number;
    else if (message === In.value && field < 15) this.#value[field] = number;
    else if (message === In.stamp && field === 2) this.#stamp = number;
    else if ((message === In.lease && field === 4) || (message === In.backoff && field === 3)) this.#restrainedUntil = Math.max(this.#restrainedUntil, number);
    return !Number.isNaN(number);
  }

  #nested(message: In, field: number, end: number): boolean {
    if (message === In.record && field === 6) return this.#decode(In.value, end);
    if (message === In.record && field === 7) return this.#decode(In.lease, end);
    if (message === In.record && field === 9) return this.#decode(In.backoff, end);
    if (message === In.value && field === 10) return this.#decode(In.stamp, end);
    if (message === In.value && field === 9) this.tags.push(this.m.toString('utf8', this.#at, end));
    return true;
  }

  /** Every number that the rule uses is below 2^53. */
  #varint(): number {
    for (let number = 0, weight = 1; weight < 2 ** 70; weight *= 128) {
      const byte = this.m[this.#at++];
      number += (byte & 127) * weight;
      if (byte < 128) return number;
    }
    return NaN;
  }
}

export function ledgerMembers(tags: readonly string[]): string[] {
  return ['incarnation', 'floor', 'watermark', ...tags.flatMap((tag) => [`s:${tag}`, `h:${tag}`, `u:${tag}`])];
}
