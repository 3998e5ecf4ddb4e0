import { Core } from './core';
import { asBatch, Fetch } from './fetch';
import type { Copy } from './l1';
import { distinct, storedKey } from './names';
import { addToOutbox } from './outbox';
import { apart, nesting, outside } from './parts';
import { get } from './reads';
import { checkFetch, checkPrefixes } from './settings';
import { subscribe } from './subscribe';
import { now, race } from './time';
import type {
  BatchLoader, CacheEvent, CallOptions, FetchOptions, GetOptions, Invalidation, Loader, Options, PendingInvalidation,
  Policy, PutOptions, Result, Transaction,
} from './types';
import { keepWarm, refreshEarly } from './warm';
import { rpc } from './wire';
import { checkInvalidation, increment, invalidate, put, putIfVersion } from './writes';

const closeGraceMs = 5000;

/**
 * Returns a client for the servers at `address`: host:port, unix:/path, or several in a list or with commas between
 * them. It throws only on a bad address or option, so an application starts while Corral is away.
 */
export function connect(address: string | readonly string[], options: Options = {}): Client {
  return outside(() => new Client(new Core(address, options)));
}

/** Talks to the Corral servers of one deployment, in one namespace. Get one from `connect`. */
export class Client {
  readonly #core: Core;
  #closed?: Promise<void>;

  /** @internal */
  constructor(core: Core) {
    this.#core = core;
  }

  /**
   * Returns the key's value. If it is missing, one caller in the whole fleet runs its loader while the others wait. If
   * it is stale, it is returned at once and one caller's loader runs in the background. If Corral is away, the loader
   * runs without it.
   */
  async fetch<T>(key: string, options: FetchOptions<T>, loader: Loader<T>): Promise<T> {
    const copy = this.#core.l1 && this.#copy(key, options, loader);
    return copy ? (copy.value as T) : (await this.#fetchOne(key, options, loader)).value;
  }

  /** Like `fetch`, but also tells where the value came from and how old it is. */
  async fetchResult<T>(key: string, options: FetchOptions<T>, loader: Loader<T>): Promise<Result<T>> {
    return this.#copy(key, options, loader)?.result<T>() ?? this.#fetchOne(key, options, loader);
  }

  /**
   * Like `fetch`, for many keys. The loader gets only those that this caller must rebuild, in one call, and again only
   * for keys that pass to it later. Keys that are not found are left out. If any key fails, so does the call.
   */
  async fetchMany<T>(keys: Iterable<string>, options: FetchOptions<T>, loader: BatchLoader<T>): Promise<Map<string, T>> {
    return new Map([...(await this.fetchManyResults(keys, options, loader))].map(([key, { value }]) => [key, value]));
  }

  /** Like `fetchMany`, but also tells where each value came from and how old it is. */
  async fetchManyResults<T>(keys: Iterable<string>, options: FetchOptions<T>, loader: BatchLoader<T>): Promise<Map<string, Result<T>>> {
    checkFetch(options, loader);
    const results = new Map(distinct(keys).map((key) => [key, this.#copy(key, options, loader, true)?.result<T>()]));
    const fetch = new Fetch(this.#core, [...results.keys()].filter((key) => !results.get(key)), options, loader, true);
    await this.#core.observer.span('corral.FetchMany', { 'corral.cache': options.name, 'corral.keys': results.size }, () => fetch.run());
    for (const { key, result } of fetch.wants) results.set(key, result);
    return found(results);
  }

  /** Reads the key's entry, fresh or stale, with no wait, load or L1. A miss is `undefined`; a not-found has that value. */
  async get<T = unknown>(key: string, options: GetOptions<T> = {}): Promise<Result<T | undefined> | undefined> {
    return (await this.#call(options, () => race(get(this.#core, [key], options), options.signal)))[0];
  }

  /** Like `get`, for many keys. Misses and not-founds are left out. */
  async getMany<T = unknown>(keys: Iterable<string>, options: GetOptions<T> = {}): Promise<Map<string, Result<T>>> {
    const all = distinct(keys);
    const results = await this.#call(options, () => race(get(this.#core, all, options), options.signal));
    return found(all.map((key, i) => [key, results[i] as Result<T> | undefined]));
  }

  /** Stores what the caller has just written to the origin, and outdates rebuilds in flight. For what it has only read, use `fetch`. */
  put<T>(key: string, value: T, options: PutOptions<T>): Promise<void> {
    return this.putMany([[key, value]], options);
  }

  /** Like `put`, for many keys. It is not atomic. */
  putMany<T>(values: Iterable<readonly [string, T]>, options: PutOptions<T>): Promise<void> {
    return this.#call(options, () => put(this.#core, [...new Map(values)], options));
  }

  /** Stores only if the entry still has a result's version, or with `undefined` if nothing is cached. Resolves to whether it did. */
  putIfVersion<T>(key: string, value: T, version: string | undefined, options: PutOptions<T>): Promise<boolean> {
    return this.#call(options, () => putIfVersion(this.#core, key, value, version, options));
  }

  /** Adds atomically, at most once, and returns the sum. The options apply only when the counter starts from 0. */
  increment(key: string, delta: number, options: Policy & CallOptions & { tags?: readonly string[] }): Promise<number> {
    return this.#call(options, () => increment(this.#core, key, delta, options));
  }

  /**
   * Outdates entries, rebuilds in flight included, and resolves to how many of the keys had a value. Call it after the
   * commit. If it rejects it may have applied in part: repeat it.
   */
  invalidate(what: Invalidation, options: CallOptions = {}): Promise<number> {
    return this.#call(options, () => invalidate(this.#core, what, options.signal));
  }

  /**
   * Adds an invalidation to the outbox table within the application's open transaction, and sends nothing. If that
   * commits, a server with `--outbox` applies it, whatever becomes of this process. If this rejects, roll back.
   */
  async invalidateInTx(tx: Transaction, what: Invalidation): Promise<PendingInvalidation> {
    const rows = checkInvalidation(what);
    await addToOutbox(tx, this.#core.settings.namespace, rows);
    return { send: () => this.invalidate(rows).then(() => undefined) };
  }

  /** Inside a loader, runs `work` so that what it reads does not become a part of the loader's value. */
  apart<T>(work: () => T): T {
    return apart(work);
  }

  /** Rebuilds the key before it goes stale, until the signal aborts or the client closes. Any number of processes may do so. */
  keepWarm<T>(key: string, options: FetchOptions<T>, loader: Loader<T>): void {
    const core = this.#core;
    core.life.signal.throwIfAborted();
    storedKey(key);
    checkFetch(options, loader);
    const recipe = { core, options, loader: asBatch(loader), requireFresh: options.requireFresh ?? false };
    core.observer.guard(() => core.life.bound(options.signal, (signal) => keepWarm(recipe, key, signal)));
  }

  /**
   * Calls `handle` with each event of the namespace, for an application that keeps copies of its own. It reconnects by
   * itself. It resolves when the signal aborts or the client closes, and rejects if a server refuses.
   */
  subscribe(handle: (event: CacheEvent) => unknown, options: CallOptions & { prefixes?: readonly string[] } = {}): Promise<void> {
    const core = this.#core;
    const guarded = (event: CacheEvent) => core.observer.guard(() => handle(event));
    return this.#call(options, () => core.life.bound(options.signal, (signal) => subscribe(core, checkPrefixes(options.prefixes ?? []), signal, guarded)));
  }

  /** Resolves once L1 is in use, which takes about 250 ms. Fetches work before that. */
  waitForL1(options: CallOptions = {}): Promise<void> {
    const { l1, life } = this.#core;
    return this.#call(options, () => (l1 ? life.bound(options.signal, (signal) => l1.inUse(signal)) : Promise.reject(new TypeError('corral: the client has no L1'))));
  }

  /** Checks that a server answers, accepts the token and reaches its store. */
  async ping(options: CallOptions = {}): Promise<void> {
    const { fleet, settings: { namespace } } = this.#core;
    await this.#call(options, () => fleet.write(rpc.get, { namespace, key: 'corral:ping' }, { signal: options.signal }));
  }

  /** @internal Says when any of the tags, as `storedKey` gives them, was last invalidated. A first-release server does not. */
  async tagHistory(tags: readonly string[]) {
    const { fleet, settings: { namespace } } = this.#core;
    const request = { namespace, key: 'corral:history', historyOfTags: [...tags] };
    return (await this.#call(undefined, () => fleet.read((server) => server.call(rpc.get, request)))).history;
  }

  /** Aborts the running loaders' signals, waits up to 5 s for them, and closes every connection. */
  close(): Promise<void> {
    const { life, l1, direct, fleet, observer } = this.#core;
    return (this.#closed ??= (async () => {
      if (direct) life.spawn(() => direct.vouchers.reportLast());
      const ended = life.end(closeGraceMs);
      l1?.close();
      if (!(await ended)) observer.warn('closed while a loader or a call was still running');
      fleet.members.close();
    })());
  }

  /** Runs a call of the application's, and keeps the process alive meanwhile. */
  async #call<T>(options: CallOptions | undefined, work: () => Promise<T>): Promise<T> {
    const { life } = this.#core;
    life.admit(options?.signal);
    try {
      return await work();
    } finally {
      life.leave();
    }
  }

  #fetchOne<T>(key: string, options: FetchOptions<T>, loader: Loader<T>): Promise<Result<T>> {
    checkFetch(options, loader);
    const fetch = new Fetch(this.#core, [key], options, asBatch(loader), false);
    const { observer } = this.#core;
    if (!observer.traces) return fetch.run() as Promise<Result<T>>;
    return observer.span('corral.Fetch', { 'corral.cache': options.name, 'corral.keys': 1 }, async (span) => {
      const result = (await fetch.run()) as Result<T>;
      span?.setAttribute('corral.source', result.source);
      return result;
    });
  }

  /** The whole of an L1 hit. */
  #copy<T>(key: string, options: FetchOptions<T>, loader: Loader<T> | BatchLoader<T>, batch = false): Copy | undefined {
    const core = this.#core;
    const at = now();
    const copy = core.l1?.get(storedKey(key), at);
    if (!copy || copy.codec !== options.codec || options.l1 === false || options.requireFresh || options.forceRefresh) return undefined;
    if (options.signal?.aborted || nesting()?.apart === false) return undefined;
    if (copy.wins(at)) refreshEarly({ core, options, loader: batch ? (loader as BatchLoader<T>) : asBatch(loader as Loader<T>), requireFresh: false }, key, copy);
    if (core.observer.hooks.fetch) core.observer.guard(() => core.observer.hooks.fetch?.({ name: options.name, source: 'l1', direct: false, durationMs: 0 }));
    return copy;
  }
}

function found<T>(results: Iterable<readonly [string, Result<T> | undefined]>): Map<string, Result<T>> {
  return new Map([...results].filter((pair): pair is [string, Result<T>] => pair[1]?.value !== undefined));
}
