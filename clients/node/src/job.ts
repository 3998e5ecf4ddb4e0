import { encode } from './codec';
import type { Core } from './core';
import { messageOf, quote } from './errors';
import type { Lease } from './leases';
import { storedNames } from './names';
import { Frame, type Legacy } from './parts';
import { wirePolicy, within } from './settings';
import { deferred, now, onAbort } from './time';
import type { BatchLoader, FetchOptions, Item, Policy } from './types';
import { Entry, FillResult, Freshness } from './wire';

const defaultNotFoundTtlMs = 30_000;

/** What a fetch brings to each run of its loader. */
export interface Recipe<T> {
  core: Core;
  options: FetchOptions<T>;
  loader: BatchLoader<T>;
  requireFresh: boolean;
}

/** One key of a job. After the load it has failed, or it has a value. */
export class Task<T> {
  failed?: { error: unknown };
  value?: T;
  legacy?: Legacy;
  /** Set if other callers may have the result. */
  entry?: Entry;
  readonly tags: string[] = [];
  declined = false;
  #givenUp = false;
  #loadedAt = 0;
  /** Only the times that the loader set. The others depend on whether it finds anything. */
  readonly times: Partial<Policy> = {};

  constructor(readonly key: string, readonly stored: string, readonly lease?: Lease, readonly provisionalUntil = Infinity) {}

  item(options: Policy, signal: AbortSignal): Item {
    const { times } = this;
    return {
      key: this.key,
      signal,
      get ttlMs() { return times.ttlMs ?? options.ttlMs; },
      set ttlMs(ms) { times.ttlMs = within('ttlMs', ms, -Infinity); },
      get staleMs() { return times.staleMs ?? options.staleMs ?? 0; },
      set staleMs(ms) { times.staleMs = within('staleMs', ms, -Infinity); },
      get staleIfErrorMs() { return times.staleIfErrorMs ?? options.staleIfErrorMs ?? 0; },
      set staleIfErrorMs(ms) { times.staleIfErrorMs = within('staleIfErrorMs', ms, -Infinity); },
      tag: (...tags) => void this.tags.push(...storedNames(tags)),
      doNotStore: () => void (this.declined = true),
      leased: this.lease !== undefined,
      giveUp: () => void (this.declined = this.#givenUp = true),
    };
  }

  /** The loader around this one may make a value of the error, so what this one had read passes on. */
  fail(error: unknown, frame: Frame): void {
    this.failed = { error };
    this.legacy = { ...frame.bequeath([...new Set(this.tags)]), freshUntil: frame.freshUntil, spoiled: frame.spoiled };
  }

  /** Takes in what the loader returned, and says how the lease is to end. */
  record(value: T | undefined, options: FetchOptions<T>, frame: Frame, at = now()): void {
    const notFound = value === undefined;
    const usual = notFound ? { ttlMs: options.notFoundTtlMs ?? Math.min(options.ttlMs, defaultNotFoundTtlMs), jitter: options.jitter } : options;
    const policy = wirePolicy({ ...usual, ...this.times });
    const own = storedNames([...storedNames(options.tags), ...this.tags]);
    const { tags, provisionalUntil: inherited } = frame.bequeath(own);
    const provisionalUntil = Math.min(inherited, this.provisionalUntil);
    const freshUntil = Math.min(at + policy.ttlMs, provisionalUntil, options.endWithParts ? frame.freshUntil : Infinity);
    const data = frame.spoiled || this.declined || policy.ttlMs === 0 ? undefined : notFound ? Buffer.alloc(0) : encode(value, options);
    this.value = value;
    this.#loadedAt = at;
    this.legacy = { tags, freshUntil: this.declined ? at : freshUntil, provisionalUntil, spoiled: frame.spoiled };
    const provisionalMs = provisionalUntil < Infinity ? Math.floor(Math.max(0, provisionalUntil - at)) : undefined;
    if (data) this.entry = Entry.create({ value: data, notFound, tags, provisionalMs, freshness: Freshness.FRESHNESS_FRESH });
    if (!this.lease) return;
    if (frame.spoiled) this.lease.failure = 'a part of the value was stale, and could not be rebuilt';
    else if (!data) this.lease.pass = !this.#givenUp;
    else {
      if (freshUntil < at + policy.ttlMs) policy.ttlMs = Math.max(1, Math.floor(freshUntil - at));
      this.lease.fill = { value: data, notFound, tags, inheritedTags: tags.length - own.length, policy, provisionalMs };
    }
  }

  /** Notes what the server made of the result, and hands it to the callers that shared the grant. */
  publish(): void {
    const { lease, entry, legacy } = this;
    if (lease?.filled && entry && legacy) {
      const { result, version, freshForMs, provisionalMs } = lease.filled;
      entry.provisionalMs = provisionalMs ?? entry.provisionalMs;
      legacy.provisionalUntil = Math.min(legacy.provisionalUntil, this.#loadedAt + (provisionalMs ?? Infinity));
      if (result === FillResult.FILL_RESULT_STORED) {
        Object.assign(entry, { version, freshForMs, staleForMs: lease.fill?.policy?.staleMs, staleIfErrorForMs: lease.fill?.policy?.staleIfErrorMs });
        legacy.freshUntil = this.#loadedAt + freshForMs;
      }
    }
    lease?.shared.resolve(entry);
  }
}

/** One run of a loader. Whatever the loader does, no method rejects, and every task has an outcome afterwards. */
export class Job<T> {
  readonly #ending = new AbortController();

  /** @param parent The loader that waits for this one. */
  constructor(private readonly recipe: Recipe<T>, readonly tasks: Task<T>[], private readonly parent?: Frame) {}

  /**
   * Runs the loader under its leases, if any. Others may be waiting for it, so it is told to stop with its caller only
   * once maxHoldMs has passed. A load with no lease serves nobody else.
   */
  async rebuild(caller: AbortSignal | undefined, background = false): Promise<void> {
    const { life, leases, observer, settings } = this.recipe.core;
    const held = this.tasks.flatMap(({ lease }) => lease ?? []);
    // A loader that was told to stop may never do so, and must not keep the process alive.
    const wanted = deferred();
    life.spawn(() => wanted.promise);
    let stopListening: (() => void) | undefined;
    const follow = () => {
      // The hold is over, so the callers that shared the grant ask a server again.
      for (const lease of held) lease.shared.resolve(undefined);
      stopListening = onAbort(caller, () => {
        wanted.resolve();
        this.#ending.abort(caller?.reason);
      });
    };
    const overdue = held.length > 0 ? setTimeout(follow, settings.maxHoldMs).unref() : undefined;
    if (!overdue) follow();
    await leases.hold(held);
    await this.load(undefined, background);
    clearTimeout(overdue);
    stopListening?.();
    for (const { lease, failed } of this.tasks) {
      // A loader that close stopped says nothing about the origin.
      if (lease && failed && !life.signal.aborted) lease.failure = messageOf(failed.error).toWellFormed();
    }
    const unheard = caller?.aborted ? this.tasks.find(({ lease }) => lease?.failure !== undefined) : undefined;
    if (unheard) observer.warn(`the rebuild of ${quote(unheard.key)} failed with no caller to tell: ${unheard.lease?.failure ?? ''}`);
    await life.during(() => leases.end(held)).finally(wanted.resolve);
    for (const task of this.tasks) task.publish();
  }

  /** Rebuilds with nobody waiting, and gives back a permit of core.refreshes. */
  refresh(): Promise<void> {
    const gone = AbortSignal.abort(new Error('corral: the refresh has outlasted maxHoldMs'));
    return this.rebuild(gone, true).finally(() => this.recipe.core.refreshes.give());
  }

  async load(signal?: AbortSignal, background = false): Promise<void> {
    const { core, options, loader, requireFresh } = this.recipe;
    const { tasks } = this;
    const frame = new Frame(core, this.parent, new Map(tasks.map((task) => [task.stored, task.lease])), requireFresh, options.endWithParts ?? false);
    const stops = [signal, core.life.signal].map((each) => onAbort(each, () => this.#ending.abort(each?.reason)));
    const start = now();
    try {
      core.life.signal.throwIfAborted();
      const items = new Map(tasks.map((task) => [task.key, task.item(options, this.#ending.signal)]));
      const loaded = await core.observer.span('corral.Load', { 'corral.cache': options.name, 'corral.keys': tasks.length }, () => frame.run(() => loader(items)));
      if (!(Symbol.iterator in Object(loaded))) throw new TypeError('corral: a batch loader must return a Map, or pairs of key and value');
      const values = new Map(loaded);
      for (const task of tasks) {
        try {
          task.record(values.get(task.key), options, frame);
          if (task.entry && !options.codec) core.losses.check(task.key, task.value);
        } catch (error) {
          task.failed = { error };
        }
      }
    } catch (error) {
      for (const task of tasks) task.fail(error, frame);
    }
    for (const stop of stops) stop();
    const error = tasks.find((task) => task.failed)?.failed?.error;
    core.observer.guard(() => core.observer.hooks.load?.({ name: options.name, keys: tasks.length, background, durationMs: now() - start, error }));
  }
}
