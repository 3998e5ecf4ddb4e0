// A fetch or get inside a running loader, of any client in the process, is a part of that loader's values.
import { AsyncLocalStorage } from 'node:async_hooks';
import type { Core } from './core';
import type { Lease } from './leases';
import { Freshness, type Entry, type LeaseName } from './wire';

const maxTags = 10_000;
const maxTagBytes = 2 << 20;
const maxHolding = 10_000;

/** Where a call is made: in which loader, and whether as a part of it. */
export interface Nesting {
  frame: Frame;
  apart: boolean;
}

/** What a value passes on to those built from it. Its times are readings of the clock. */
export interface Legacy {
  tags: readonly string[];
  freshUntil: number;
  provisionalUntil: number;
  /** An invalidation may cover it already, so nothing built from it may be stored. */
  spoiled: boolean;
}

const storage = new AsyncLocalStorage<Nesting | undefined>();
let running = 0;

/** A timer or a socket that a loader made keeps its context for good, so a loader that has ended does not count. */
export function nesting(): Nesting | undefined {
  const found = running > 0 ? storage.getStore() : undefined;
  return found?.frame.ended ? undefined : found;
}

export function apart<T>(work: () => T): T {
  const frame = nesting()?.frame;
  return frame ? storage.run({ frame, apart: true }, work) : work();
}

/** Runs work that no loader waits for. */
export function outside<T>(work: () => T): T {
  return running > 0 ? storage.run(undefined, work) : work();
}

/** A running loader, as the calls that it makes see it. */
export class Frame {
  ended = false;
  spoiled = false;
  /** The earliest end of the parts' freshness. */
  freshUntil = Infinity;
  #provisionalUntil = Infinity;
  /** The same, of the parts whose tags it takes. */
  #taggedFreshUntil = Infinity;
  readonly #tags = new Set<string>();

  /** @param parent The loader that waits for this one. */
  constructor(
    private readonly core: Core,
    private readonly parent: Frame | undefined,
    private readonly leases: ReadonlyMap<string, Lease | undefined>,
    readonly requireFresh: boolean,
    private readonly endWithParts: boolean,
  ) {}

  async run<T>(loader: () => T): Promise<Awaited<T>> {
    running++;
    try {
      return await storage.run({ frame: this, apart: false }, loader);
    } finally {
      this.ended = true;
      // Before Node 24, storage that is enabled slows every promise in the process.
      if (--running === 0) storage.disable();
    }
  }

  /** Whether this loader, or one that waits for it, is loading a client's key. */
  loads(core: Core, key: string): boolean {
    return this.#chain().some((frame) => frame.#sharesTagsWith(core) && frame.leases.has(key));
  }

  /** The leases that a wait on a client's servers holds up. */
  holding(core: Core): LeaseName[] {
    return this.#chain().filter((frame) => frame.core.deployment === core.deployment).flatMap((frame) => {
      const { namespace } = frame.core.settings;
      return [...frame.leases].flatMap(([key, lease]) => (lease ? [{ namespace, key, leaseToken: lease.leaseToken }] : []));
    }).slice(0, maxHolding);
  }

  /** Whether the loader may build on an entry. An expired one will not do where it would leave no fresh time. */
  accepts(core: Core, entry: Entry): boolean {
    if (entry.freshness === Freshness.FRESHNESS_FRESH) return true;
    return entry.expired && !this.requireFresh && !this.endWithParts && this.#sharesTagsWith(core);
  }

  inherit(core: Core, part: Legacy): void {
    this.spoiled ||= part.spoiled;
    this.freshUntil = Math.min(this.freshUntil, part.freshUntil);
    this.#provisionalUntil = Math.min(this.#provisionalUntil, part.provisionalUntil);
    if (!this.#sharesTagsWith(core)) this.#provisionalUntil = Math.min(this.#provisionalUntil, part.freshUntil);
    else if (part.tags.length > 0) {
      this.#taggedFreshUntil = Math.min(this.#taggedFreshUntil, part.freshUntil);
      for (const tag of part.tags) if (this.#tags.size <= maxTags) this.#tags.add(tag);
    }
  }

  /** Returns a value's tags, the inherited ones last. One that cannot take them all lasts only as long as its parts. */
  bequeath(own: string[]): { tags: string[]; provisionalUntil: number } {
    const tags = [...new Set([...own, ...this.#tags])];
    if (tags.length === own.length || (tags.length <= maxTags && Buffer.byteLength(tags.join('')) <= maxTagBytes)) {
      return { tags, provisionalUntil: this.#provisionalUntil };
    }
    return { tags: own, provisionalUntil: Math.min(this.#provisionalUntil, this.#taggedFreshUntil) };
  }

  #sharesTagsWith(core: Core): boolean {
    return this.core.deployment === core.deployment && this.core.settings.namespace === core.settings.namespace;
  }

  #chain(): Frame[] {
    return this.ended ? [] : [this, ...(this.parent ? this.parent.#chain() : [])];
  }
}

/** What an entry that was asked for at a given time passes on. */
export function legacyOf(entry: Entry, at: number): Legacy {
  const spoiled = entry.freshness !== Freshness.FRESHNESS_FRESH && !entry.expired;
  return { tags: entry.tags, freshUntil: at + entry.freshForMs, provisionalUntil: at + (entry.provisionalMs ?? Infinity), spoiled };
}
