// Reads plainly fresh values from Valkey, as "Reading Valkey directly" in docs/api.md allows.
import { LRUCache } from 'lru-cache';
import type { Core } from '../core';
import { now } from '../time';
import { batches, type Entry } from '../wire';
import { Notices } from './notices';
import { Primaries } from './primaries';
import { StoredRecord, ledgerMembers } from './record';
import { storeNames, type StoreNames } from './store-names';
import type { Target } from './url';
import { Vouchers } from './vouchers';

/** The most that one call asks for at once, since Valkey buffers all their values. */
const maxKeys = 250;
const hintBytes = 4 << 20;
const empty = Buffer.alloc(0);

export interface DirectHit {
  entry: Entry;
  /** A server could grant an early refresh now. */
  mayRefresh: boolean;
}

/** The tags that a key had, so that its next read can ask the ledger at once. */
interface Hint {
  tags: string[];
  members: string[];
}

export class Reader {
  readonly #hints = new LRUCache<string, Hint>({
    maxSize: hintBytes,
    sizeCalculation: ({ tags }, key) => tags.reduce((sum, tag) => sum + 4 * (24 + tag.length), 128 + key.length),
  });

  private constructor(private readonly names: StoreNames, private readonly primaries: Primaries, readonly vouchers: Vouchers) {}

  /** The reader works until the client closes. */
  static async start(core: Core, target: Target): Promise<Reader> {
    const names = await storeNames(core.settings.namespace);
    const notices = new Notices(core.observer);
    const vouchers = new Vouchers(core, target.database, notices);
    const primaries = new Primaries(core, target, names, vouchers, notices);
    Promise.all([vouchers.follow(() => primaries.doubt()), primaries.follow()]).catch((error: unknown) => core.observer.warnSeldom('no direct reads', error));
    return new Reader(names, primaries, vouchers);
  }

  async readAll(keys: string[], asParts: boolean): Promise<(DirectHit | undefined)[]> {
    const hits = [];
    for (const part of batches(keys, undefined, maxKeys)) hits.push(...(await Promise.all(part.map((key) => this.read(key, asParts)))));
    return hits;
  }

  /** Resolves to undefined if a server must be asked. It waits for nothing but its own read, and never rejects. */
  async read(key: string, asPart: boolean): Promise<DirectHit | undefined> {
    const voucher = this.vouchers.current;
    const name = this.names.record(key);
    const connection = now() < voucher.expires ? this.primaries.connectionFor(name) : undefined;
    if (!connection) return undefined;
    let hint = this.#hints.size > 0 ? this.#hints.get(key) : undefined;
    const reading = connection.record(name, hint !== undefined);
    let scoring = hint && this.#scores(hint);
    const fields = await reading;
    if (fields instanceof Error) {
      this.primaries.failed(name, fields);
      return undefined;
    }
    const clock = Math.floor(now() + voucher.offsetMs);
    const record = fields[0] && StoredRecord.fresh(fields[0], fields[2] ?? fields[1] ?? empty, clock);
    if (!record || (asPart && record.provisional)) return undefined;
    const { tags } = record;
    if (tags.length > 0) {
      if (hint?.tags.length !== tags.length || hint.tags.some((tag, i) => tag !== tags[i])) {
        this.#hints.set(key, (hint = { tags, members: ledgerMembers(tags) }));
        scoring = this.#scores(hint);
      }
      const scores = await scoring;
      if (scores instanceof Error) this.primaries.failed(this.names.ledger, scores);
      if (!scores || scores instanceof Error || !record.unfenced(scores)) return undefined;
    } else if (hint) this.#hints.delete(key);
    return { entry: record.entry(clock), mayRefresh: record.mayRefresh(clock) };
  }

  #scores({ members }: Hint) {
    return this.primaries.connectionFor(this.names.ledger)?.scores(this.names.ledger, members);
  }
}
