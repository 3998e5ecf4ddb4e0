// What pages, functions and fetched data have in common: who renders, and which results are stored.

import { setTimeout as sleep } from 'node:timers/promises';
import { coverOf, untouchedSince } from './history';
import { digest, plainTags } from './names';
import { partsWereValid, withoutMarkers } from './parts';
import { now, Render } from './render';
import type { Answer, Content, Found, History, Store } from './store';
import type { Durations } from './types';
import { currentWork, type Visit } from './visit';

const historySeconds = 3600;
/** How long a request waits for data that it is loading itself. That load may have failed, which Next.js does not announce. */
const ownWaitMs = 2000;

/** A read of fetched data or of a function's result. */
interface Want {
  kind: 'function' | 'data';
  key: string;
  /** The reader's tags, which include those of its path. */
  tags: readonly string[];
  /** The reader's own lifetime for it, which may be shorter than the writer's. */
  maxAgeMs?: number;
}

interface Read<T> {
  found?: Found<T>;
  render?: Render;
}

export class Cache {
  /** The invalidations of this turn, by whether they are soft. Next.js gives each to both handlers. */
  readonly #batches = new Map<boolean, { tags: string[]; done: Promise<void> }>();

  constructor(
    readonly store: Store,
    readonly maxHoldMs: number,
  ) {}

  /** With a render and a value, Next.js must serve the value and refresh it. */
  read<T>(visit: Visit, want: Want): Promise<Read<T>> {
    const until = now() + ownWaitMs;
    return visit.inTurn(want.key, async () => {
      const earlier = visit.renders.get(want.key);
      if (earlier?.open && earlier.previous && !visit.buildsOn(want.kind)) return { found: earlier.previous as Found<T> };
      if (earlier?.open && want.kind === 'data') await Promise.race([earlier.ended, sleep(Math.max(0, until - now()))]);
      // Next.js renders again, and the first result to come fills the earlier render's lease.
      return earlier?.open ? {} : this.#read<T>(visit, want);
    });
  }

  async #read<T>(visit: Visit, want: Want): Promise<Read<T>> {
    const work = currentWork();
    const { found, lease } = await this.#ask<T>(visit, want);
    if (found && !lease) return { found };

    const render = new Render(want.kind, lease, this.maxHoldMs);
    render.tags = want.tags;
    render.previous = found;
    visit.renders.set(want.key, render);
    // A function that fails calls `set`. Fetched data does not.
    void visit.over(work).then(() => render.giveUp(want.kind === 'data' ? 'Next.js got nothing to store' : undefined));
    return { found, render };
  }

  async #ask<T>(visit: Visit, want: Want): Promise<Answer<T>> {
    let answer = await this.store.ask<T>(want.key);
    // Next.js would render a stale part itself, so one that another process refreshes is waited for.
    if (answer.found && !answer.found.fresh && !answer.lease && visit.buildsOn(want.kind)) {
      answer = await this.store.ask<T>(want.key, { requireFresh: true });
    }
    // A refresh may end with another process's render, which is judged in its turn.
    for (let refreshes = 0; answer.found && !(await this.#suits(answer.found, want)); refreshes++) {
      if (answer.lease || refreshes === 2) return { lease: answer.lease };
      answer = await this.store.ask<T>(want.key, { forceRefresh: true });
    }
    return answer;
  }

  /** A value is stored with the tags of the reader who rendered it. Another path's reader has other tags. */
  async #suits(found: Found<unknown>, want: Want): Promise<boolean> {
    if (found.fresh && found.ageMs > (want.maxAgeMs ?? Infinity)) return false;
    const others = plainTags(want.tags).filter((tag) => !found.tags.includes(tag));
    if (others.length === 0) return true;
    const history = await this.#history(others.sort());
    return history !== undefined && !coverOf(history, now() - found.madeAt);
  }

  /** Caches the tags' history under those same tags, so that a direct read can tell that it has not changed. */
  async #history(tags: string[]): Promise<History | undefined> {
    const { found, lease } = await this.store.ask<History>(`next:tags:${digest(JSON.stringify(tags))}`);
    if (found?.fresh) {
      const { ledger, softAgoMs = Infinity, hardAgoMs = Infinity } = found.value;
      return { ledger, softAgoMs: softAgoMs + found.ageMs, hardAgoMs: hardAgoMs + found.ageMs };
    }
    const history = await this.store.history(tags);
    if (history) await lease?.fill({ value: history, tags, revalidate: historySeconds, expire: historySeconds }, now());
    else lease?.release();
    return history;
  }

  /**
   * Stores what a render made, unless an invalidation overtook it or one of its parts.
   * @param joiner Another request's render of the key, which Next.js has made join this one.
   */
  async write(visit: Visit, key: string, content: Content, joiner?: Render): Promise<void> {
    const render = visit.renders.get(key);
    const began = render?.began ?? visit.began;
    let lease = render?.end();
    if ((content.expire ?? Infinity) <= 0) return lease?.pass();

    const tags = plainTags([...withoutMarkers(content.tags), ...(render?.tags ?? [])]);
    let valid = await partsWereValid(this.store, visit, content.tags, began);
    if (valid && !lease && !visit.sawStale) {
      // The render had no lease, or lost it. A new one fences what is to come, and the history covers the time before.
      lease = joiner?.end() ?? (await this.store.ask(key, { waitMs: 0 })).lease;
      valid = lease !== undefined && (await untouchedSince(this.store, tags, began));
    }
    if (valid) await lease?.fill({ ...content, tags }, began);
    else lease?.release();
  }

  /** A profile that leaves time to serve stale values makes the invalidation soft. */
  invalidate(visit: Visit, tags: readonly string[], durations?: Durations): Promise<void> {
    if (tags.length === 0) return Promise.resolve();
    const soft = durations !== undefined && durations.expire !== 0;
    let batch = this.#batches.get(soft);
    if (!batch) {
      const all: string[] = [];
      const done = Promise.resolve().then(() => {
        this.#batches.delete(soft);
        return this.store.invalidate(plainTags(all), soft);
      });
      this.#batches.set(soft, (batch = { tags: all, done }));
    }
    batch.tags.push(...tags);
    visit.endAfter(batch.done);
    return batch.done;
  }
}
