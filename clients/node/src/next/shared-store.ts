import { AsyncLocalStorage } from 'node:async_hooks';
import { deserialize, serialize } from 'node:v8';
import type { Client } from '../client';
import { deferred } from '../time';
import type { Codec, Item, Result } from '../types';
import { now } from './render';
import type { Answer, Content, Found, History, Lease, Store, Terms } from './store';

/** Bounds the fresh time and the stale time, so that the pages of old builds go. */
const maxPeriodMs = 30 * 24 * 3_600_000;

interface Envelope<T = unknown> {
  value: T;
  began: number;
  renderMs: number;
}

/** V8's format holds buffers and maps as they are. Its buffers are read without a copy. */
const codec: Codec<Envelope | undefined> = { encode: serialize, decode: (data) => deserialize(data) as Envelope };

/** Runs work outside any render. Inside a prerender, the client's clocks and random numbers would abort it. */
const outsideRender = AsyncLocalStorage.snapshot();

/** Keeps things in Corral. A lease is a fetch whose loader waits for the render. */
export class SharedStore implements Store {
  constructor(private readonly client: Client) {}

  ask<T>(key: string, terms?: Terms): Promise<Answer<T>> {
    return new Promise((resolve) => {
      let lease: PendingLease | undefined;
      const load = (item: Item) => {
        if (!item.leased) return undefined;
        if (!lease) resolve({ lease: (lease = new PendingLease(fetched)) });
        return lease.finish(item);
      };
      const fetched: Promise<void> = outsideRender(async () => {
        try {
          // Next.js's lifetimes are exact, and it cannot refresh a page that it takes for fresh.
          const result = await this.client.fetchResult(key, { ttlMs: 1, jitter: 0, beta: 0, codec, ...terms }, load);
          if (result.refreshing) lease ??= new PendingLease(fetched);
          resolve({ found: foundIn(result), lease });
        } catch {
          resolve({});
        }
      });
    });
  }

  peek<T>(key: string): Promise<Found<T> | undefined> {
    return outsideRender(() => this.client.get(key, { codec }).then(foundIn<T>, () => undefined));
  }

  history(tags: readonly string[]): Promise<History | undefined> {
    return outsideRender(() => this.client.tagHistory(tags).catch(() => undefined));
  }

  async invalidate(tags: readonly string[], soft: boolean): Promise<void> {
    try {
      await outsideRender(() => this.client.invalidate({ tags, soft }));
    } catch (cause) {
      throw new Error(`corral: the invalidation of ${JSON.stringify(tags.slice(0, 10))} failed, and must be repeated`, { cause });
    }
  }
}

function foundIn<T>(result: Result<Envelope | undefined> | undefined): Found<T> | undefined {
  if (!result?.value) return undefined;
  const { value, began, renderMs } = result.value as Envelope<T>;
  const { tags, ageMs, expired } = result;
  const fresh = result.source !== 'stale';
  return { value, tags, fresh, invalidated: !fresh && !expired, ageMs, began, madeAt: now() - ageMs - renderMs };
}

class PendingLease implements Lease {
  readonly #ending = deferred<(item: Item) => Envelope | undefined>();

  /** @param fetched Ends with the fill, unless the fetch had a stale value to return. */
  constructor(private readonly fetched: Promise<void>) {}

  /** The loader's work. */
  async finish(item: Item): Promise<Envelope | undefined> {
    return (await this.#ending.promise)(item);
  }

  fill({ value, tags, revalidate, expire = Infinity }: Content, began: number): Promise<void> {
    this.#ending.resolve((item) => {
      item.ttlMs = Math.max(1, Math.min(revalidate === false ? Infinity : revalidate * 1000, expire * 1000, maxPeriodMs));
      item.staleMs = Math.min(expire * 1000 - item.ttlMs, maxPeriodMs);
      item.tag(...tags);
      return { value, began, renderMs: now() - began };
    });
    return this.fetched;
  }

  release(failure?: string): void {
    this.#ending.resolve((item) => {
      if (failure) throw new Error(failure);
      item.giveUp();
      return undefined;
    });
  }

  pass(): void {
    this.#ending.resolve((item) => {
      item.doNotStore();
      return undefined;
    });
  }
}
