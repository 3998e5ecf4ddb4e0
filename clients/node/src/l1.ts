import { LRUCache } from 'lru-cache';
import { decode } from './codec';
import type { Core } from './core';
import { messageOf } from './errors';
import { resultOf } from './result';
import { drawsFrom, isDue, leadOf } from './rules';
import { subscribe } from './subscribe';
import { now, sleep } from './time';
import type { CacheEvent, Codec, FetchOptions, L1Options, Result } from './types';
import { Freshness, type Entry } from './wire';

/** The weight of a copy's bookkeeping, and of each tag's. */
const overhead = 256;
const tagOverhead = 64;
/** How many dropped names are remembered. Forgetting them only keeps the replies in flight out. */
const maxDropped = 4096;
const refusedPauseMs = 5000;

/** A point in the sequence of drops, and its time. */
export interface Mark {
  drops: number;
  at: number;
}

/** A value in L1. Callers share JSON, which is frozen. What a codec makes cannot be, so each hit decodes it anew. */
export class Copy {
  /** From then on, each hit draws for an early refresh. */
  drawFrom: number;
  readonly lead: number;

  constructor(
    readonly entry: Entry,
    readonly readAt: number,
    readonly expires: number,
    readonly codec: Codec<unknown> | undefined,
    private readonly kept: unknown,
    beta?: number,
  ) {
    this.lead = leadOf(entry.rebuildMs, beta);
    this.drawFrom = readAt + drawsFrom(this.lead, entry.freshForMs);
  }

  get value(): unknown {
    return this.codec && this.kept ? decode(this.kept as Buffer, this.codec) : this.kept;
  }

  result<T>(): Result<T> {
    const result = resultOf(this.value as T, this.entry, 'l1');
    const elapsed = Math.ceil(now() - this.readAt);
    result.ageMs += elapsed;
    result.freshForMs = Math.max(0, result.freshForMs - elapsed);
    return result;
  }

  /** The XFetch draw, which the server cannot make for hits that it never sees. The winner must call resume. */
  wins(at: number): boolean {
    if (at < this.drawFrom || !isDue(this.lead, this.readAt + this.entry.freshForMs - at, Math.random())) return false;
    this.drawFrom = Infinity;
    return true;
  }

  /** Winning may bring no new value: the pool may be full, or the rebuild may fail. */
  resume(): void {
    this.drawFrom = now() + Math.min(Math.max(this.lead / 2, 10), 250);
  }
}

/** Keeps copies of entries in this process, and knows when they may be used. */
export class L1 {
  readonly #copies: LRUCache<string, Copy>;
  readonly #tagged = new Map<string, Set<string>>();
  /** For a key or tag, the number of its last drop. Every name counts as dropped at floor. */
  readonly #dropped = new Map<string, number>();
  #drops = 0;
  #floor = 0;
  #trustedUntil = 0;
  /** Why the server turned the last subscription down, until it takes one. */
  #refused?: { error: unknown };

  constructor(private readonly core: Core, private readonly options: Required<L1Options>) {
    this.#copies = new LRUCache({ maxSize: options.maxBytes, dispose: (copy, key) => this.#untag(key, copy) });
    void this.#follow();
  }

  /** Returns the key's copy if it may be used at that time. */
  get(key: string, at: number): Copy | undefined {
    const copy = this.#copies.get(key);
    return copy && at < copy.expires && at < this.#trustedUntil ? copy : undefined;
  }

  /** For an outage: the key's last copy, for its stale-if-error time from when it went out of use. */
  standIn<T>(key: string, options: FetchOptions<T>): Result<T> | undefined {
    const copy = this.#copies.get(key);
    if (!copy || options.l1 === false || copy.codec !== options.codec) return undefined;
    const left = Math.floor(copy.entry.staleIfErrorForMs - Math.max(0, now() - Math.min(copy.expires, this.#trustedUntil)));
    return left > 0 ? { ...copy.result<T>(), source: 'stale', freshForMs: 0, staleForMs: 0, staleIfErrorForMs: left } : undefined;
  }

  /** Taken before a request is sent, and given to admit with the reply. */
  mark(): Mark {
    return { drops: this.#drops, at: now() };
  }

  /** Keeps a copy, unless its key or a tag was dropped since the mark: the event may have overtaken the reply. */
  admit<T>(userKey: string, key: string, entry: Entry, data: Buffer | undefined, value: T, { codec, beta }: FetchOptions<T>, mark: Mark): void {
    const { prefixes, lifetimeMs } = this.options;
    if (entry.freshness !== Freshness.FRESHNESS_FRESH || entry.freshForMs === 0 || entry.counter || now() >= this.#trustedUntil) return;
    if (prefixes.length > 0 && !prefixes.some((prefix) => userKey.startsWith(prefix))) return;
    if ([key, ...entry.tags].some((name) => (this.#dropped.get(name) ?? this.#floor) > mark.drops)) return;
    // The bytes are copied or left out, since they are a view of a whole reply.
    const kept = codec ? data && Buffer.from(new Uint8Array(data).buffer) : freeze(value);
    const copy = new Copy({ ...entry, value: Buffer.alloc(0) }, mark.at, mark.at + Math.min(lifetimeMs, entry.freshForMs), codec, kept, beta);
    const size = entry.tags.reduce((sum, tag) => sum + tagOverhead + tag.length, overhead + key.length + (data?.length ?? 0));
    if (!this.#copies.set(key, copy, { size }).has(key)) return;
    for (const tag of entry.tags) this.#tagged.set(tag, (this.#tagged.get(tag) ?? new Set<string>()).add(key));
  }

  drop(keys: readonly string[], tags: readonly string[] = [], all = false): void {
    this.#drops++;
    if (all) this.#copies.clear();
    for (const key of [...keys, ...tags.flatMap((tag) => [...(this.#tagged.get(tag) ?? [])])]) this.#copies.delete(key);
    for (const name of [...keys, ...tags]) this.#dropped.set(name, this.#drops);
    if (all || this.#dropped.size > maxDropped) {
      this.#dropped.clear();
      this.#floor = this.#drops;
    }
  }

  /** Resolves once copies are in use, and rejects if the server refuses the subscription. */
  async inUse(signal: AbortSignal): Promise<void> {
    while (now() >= this.#trustedUntil) {
      if (this.#refused) throw this.#refused.error;
      if (!(await sleep(5, signal))) throw signal.reason;
    }
  }

  close(): void {
    this.#trustedUntil = 0;
    this.#copies.clear();
  }

  #untag(key: string, copy: Copy): void {
    for (const tag of copy.entry.tags) {
      const keys = this.#tagged.get(tag);
      if (keys?.delete(key) && keys.size === 0) this.#tagged.delete(tag);
    }
  }

  /**
   * A new stream's first reset only says that events were missed, and the copies are out of use by then. They are kept
   * until its first heartbeat, so that they can stand in while a server is up but its store is not.
   */
  async #follow(): Promise<void> {
    const { life, observer } = this.core;
    let opening = true;
    let missed = true;
    const distrust = () => {
      this.#trustedUntil = Math.min(this.#trustedUntil, now());
      opening = missed = true;
    };
    const apply = ({ reset, keys, tags, trustUntil, error }: CacheEvent) => {
      if (error) return distrust();
      const all = (reset && !opening) || (missed && trustUntil !== undefined);
      if (all || keys.length + tags.length > 0) this.drop(keys, tags, all);
      opening = false;
      if (trustUntil === undefined) return;
      missed = false;
      this.#refused = undefined;
      this.#trustedUntil = trustUntil;
    };
    do {
      await subscribe(this.core, this.options.prefixes, life.signal, apply).catch((error: unknown) => {
        this.#refused = { error };
        observer.warnSeldom('L1 is off until the server accepts its subscription', messageOf(error));
      });
      distrust();
    } while (await sleep(refusedPauseMs, life.signal));
  }
}

/** Freezes parsed JSON to any depth, which recursion could not. */
function freeze(value: unknown): unknown {
  const todo = [value];
  while (todo.length > 0) {
    const next = todo.pop();
    if (typeof next === 'object' && next !== null) for (const child of Object.values(Object.freeze(next))) todo.push(child);
  }
  return value;
}
