// A prerendered page had no lease, so it is judged by its tags' history before it enters the cache.

import type { Build, Page } from './build';
import { coverOf } from './history';
import { pathTag, plainTags, tagsOf } from './names';
import { withoutMarkers } from './parts';
import { now } from './render';
import type { Store } from './store';
import type { GetContext } from './types';

const lost = 'lost';
const greetingPauseMs = 10_000;

export class Prerendered {
  /** Names the ledger that this process first met, and the note of it in the store. */
  #note?: string;
  #nextGreeting = 0;

  constructor(
    private readonly store: Store,
    private readonly build: Build,
  ) {}

  /** Reads the note once, so that even a process which has only had hits will see that the store was emptied. */
  async greet(): Promise<void> {
    if (this.#note ?? now() < this.#nextGreeting) return;
    this.#nextGreeting = now() + greetingPauseMs;
    await this.#trustedLedger();
  }

  /** Returns the page if it may still be served, with the lifetimes that it has left. The caller must hold the page's lease. */
  async read(key: string, context: GetContext): Promise<{ value: Page; tags: string[]; revalidate: number; expire: number } | undefined> {
    const page = await this.build.page(key, context);
    if (!page) return undefined;
    const trusted = await this.#trustedLedger();
    const tags = plainTags(withoutMarkers(tagsOf(key, page.value)));
    const history = await this.store.history(tags);
    if (!history || history.ledger !== trusted) return undefined;

    const ageMs = now() - this.build.time;
    const cover = coverOf(history, ageMs);
    const left = (seconds: number | false = false) => (seconds === false ? Infinity : seconds - ageMs / 1000);
    const { revalidate, expire } = page.cacheControl;
    if (cover === 'hard' || left(expire) <= 0) return undefined;
    return { value: page, tags, revalidate: cover ? 0 : left(revalidate), expire: left(expire) };
  }

  /**
   * Names the ledger that has every invalidation since the build was first served. Its name is noted in the store.
   * If a process finds that the note has gone or changed, the store was emptied or the namespace was invalidated,
   * and it tells the others.
   */
  async #trustedLedger(): Promise<string | undefined> {
    const { found, lease } = await this.store.ask<string>(`next:${this.build.id}:ledger`, {
      forceRefresh: this.#note === lost,
    });
    let note = found?.invalidated ? lost : found?.value;
    if (lease) {
      note ??= this.#note ? lost : await this.store.history([pathTag('/')]).then((history) => history && `${history.ledger} ${now()}`);
      if (note) await lease.fill({ value: note, tags: [], revalidate: false }, now());
      else lease.release();
    }
    if (note === undefined) return undefined;
    this.#note = (this.#note ?? note) === note ? note : lost;
    return this.#note.split(' ')[0];
  }
}
