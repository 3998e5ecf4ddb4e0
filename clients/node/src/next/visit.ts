// Next.js does not tell a handler that a render failed, or that it decided not to render. But a render belongs to an
// HTTP request, and Node announces those. So a lease ends, at the latest, with the work of its request.

import { AsyncLocalStorage } from 'node:async_hooks';
import { subscribe } from 'node:diagnostics_channel';
import type { ServerResponse } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { now, type Render } from './render';

/** Lets Next.js start the work that follows a `get` which came after the response. */
const startMs = 100;

/** The parts of Next.js's state for one render that show its progress. Without them, leases end later or sooner. */
interface Work {
  pendingRevalidates?: Record<string, Promise<unknown>>;
  pendingRevalidateWrites?: Promise<unknown>[];
  incrementalCache?: { locks?: Map<string, Promise<void>> };
}

export function currentWork(): Work | undefined {
  return (fetch as { __nextGetStaticStore?: () => AsyncLocalStorage<Work> }).__nextGetStaticStore?.().getStore();
}

/** One HTTP request, with the renders that it started. */
export class Visit {
  readonly began = now();
  /** The newest render of each key. */
  readonly renders = new Map<string, Render>();
  /** It was given stale fetched data, which leaves no trace in what is built from it. */
  sawStale = false;
  /** Set if it was given a partly prerendered page to resume. */
  shell?: 'fresh' | 'stale';
  /** The newest read of each key. */
  readonly #reads = new Map<string, Promise<unknown>>();
  #answered?: Promise<void>;

  /** There is no response for a request that came before this module was loaded. */
  constructor(private readonly response?: ServerResponse) {}

  /** Whether what it reads now may become part of something that is stored. Next.js caches no data inside `unstable_cache`. */
  buildsOn(kind: 'function' | 'data'): boolean {
    return !this.response || [...this.renders.values()].some((render) => render.open && (kind === 'function' || render.kind !== 'data'));
  }

  /** Runs the reads of one key one after another, so that each sees the render that the last one began. */
  inTurn<T>(key: string, read: () => Promise<T>): Promise<T> {
    const turn = this.#reads.get(key)?.then(read, read) ?? read();
    this.#reads.set(key, turn);
    return turn;
  }

  /** Resolves when Next.js ends the response. A visitor who leaves ends no render, and Node then announces no end. */
  answered(): Promise<void> {
    return (this.#answered ??= new Promise((resolve) => {
      if (!this.response) afterEarlyResponse(resolve);
      else if (this.response.writableEnded) resolve();
      else {
        // Compression may have been told to end already, which only the event will show.
        this.response.once('finish', resolve);
        interceptEnd(this.response, (end) => {
          resolve();
          end();
        });
      }
    }));
  }

  /** Resolves when the response, its pages and the refreshes that outlive it are all done. */
  async over(work: Work | undefined): Promise<void> {
    await this.answered();
    await Promise.all([...this.renders.values()].filter(({ kind }) => kind === 'page').map(({ ended }) => ended));
    await sleep(startMs, undefined, { ref: false });
    await Promise.allSettled([...Object.values(work?.pendingRevalidates ?? {}), ...(work?.pendingRevalidateWrites ?? [])]);
  }

  /** Keeps the response from ending before `done` has settled. Next.js does not wait for a route handler's invalidation. */
  endAfter(done: Promise<unknown>): void {
    const { response } = this;
    if (!response || response.writableEnded) return;
    const settled = Promise.allSettled([done]);
    interceptEnd(response, (end) => void settled.then(end).catch((error: unknown) => response.destroy(error as Error)));
  }
}

function interceptEnd(response: ServerResponse, handle: (end: () => void) => void): void {
  const end = response.end.bind(response) as (...args: unknown[]) => void;
  response.end = (...args: unknown[]) => {
    handle(() => end(...args));
    return response;
  };
}

const current = new AsyncLocalStorage<Visit>();
const early = new WeakMap<object, Visit>();
const followed = new WeakSet<ServerResponse>();
const earlyWaiters = new Set<() => void>();
const maxEarlyWaiters = 1000;

/** Next.js loads a handler during its first requests. Those cannot be told apart, so the first to end stands for all. */
function afterEarlyResponse(resolve: () => void): void {
  if (earlyWaiters.size < maxEarlyWaiters) earlyWaiters.add(resolve);
}

subscribe('http.server.request.start', (message) => {
  const { response } = message as { response: ServerResponse };
  followed.add(response);
  current.enterWith(new Visit(response));
});

subscribe('http.server.response.finish', (message) => {
  if (followed.has((message as { response: ServerResponse }).response)) return;
  for (const resolve of earlyWaiters) resolve();
  earlyWaiters.clear();
});

/** Returns the request that is being served. If that is unknown, calls with the same `owner` count as one request. */
export function currentVisit(owner: object): Visit {
  let visit = current.getStore() ?? early.get(owner);
  if (!visit) early.set(owner, (visit = new Visit()));
  return visit;
}
