import { serialize } from 'node:v8';
import { LRUCache } from 'lru-cache';
import { now } from './render';
import type { Answer, Content, Found, History, Store, Terms } from './store';

const maxBytes = 50 << 20;

/** Keeps things in this process, for `next build` and `next dev`. Nobody waits, and any invalidation empties it. */
export class LocalStore implements Store {
  readonly #entries = new LRUCache<string, Found<unknown>>({ maxSize: maxBytes, sizeCalculation: (found) => serialize(found).length });
  #invalidations = 0;

  async ask<T>(key: string, terms?: Terms): Promise<Answer<T>> {
    const found = await this.peek<T>(key);
    if (found && !terms?.forceRefresh) return { found };
    const invalidations = this.#invalidations;
    const fill = ({ value, tags, revalidate }: Content, began: number) => {
      const entry = { value, tags, fresh: true, invalidated: false, ageMs: 0, began, madeAt: began };
      if (invalidations === this.#invalidations) this.#entries.set(key, entry, { ttl: revalidate === false ? 0 : Math.ceil(revalidate * 1000) || 1 });
      return Promise.resolve();
    };
    return { lease: { fill, release: () => undefined, pass: () => undefined } };
  }

  peek<T>(key: string): Promise<Found<T> | undefined> {
    const found = this.#entries.get(key) as Found<T> | undefined;
    return Promise.resolve(found && { ...found, ageMs: now() - found.madeAt });
  }

  history(): Promise<History> {
    return Promise.resolve({ ledger: 'local' });
  }

  invalidate(): Promise<void> {
    this.#invalidations++;
    this.#entries.clear();
    return Promise.resolve();
  }
}
