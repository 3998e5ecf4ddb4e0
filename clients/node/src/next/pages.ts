// ISR: the pages of both routers, and route handlers.

import { LRUCache } from 'lru-cache';
import type { Build, Page } from './build';
import type { Cache } from './cache';
import { asExpired, asFresh, asStale, briefly, wasServed } from './entries';
import { digest, pathOf, pathTag, tagsHeader, tagsOf } from './names';
import { withoutMarkers } from './parts';
import { Prerendered } from './prerendered';
import { now, Render } from './render';
import type { Answer } from './store';
import type { GetContext, IsrEntry, IsrValue, RequestHeaders, SetContext } from './types';
import type { Visit } from './visit';

/**
 * Why Next.js asks for a page.
 * - `prefetch`: it renders a missing page, but does not refresh a stale one.
 * - `glance`: a navigation or an action reuses the data of a partly prerendered page, and seldom renders a missing one.
 * - `demand`: `res.revalidate()` renders whatever the answer is.
 */
type Purpose = 'serve' | 'prefetch' | 'glance' | 'demand';

export class Pages {
  readonly #prerendered: Prerendered;
  /** The open renders that Next.js makes later requests join. Another `get` shows that such a render has ended. */
  readonly #joinable = new Map<string, Render>();
  /** The pages for which Next.js has just served a shell. It will again, so their leases are not worth taking. */
  readonly #shelled = new LRUCache<string, true>({ max: 10_000, ttl: 60_000 });

  constructor(
    private readonly cache: Cache,
    private readonly build: Build,
  ) {
    this.#prerendered = new Prerendered(cache.store, build);
  }

  async get(visit: Visit, nextKey: string, context: GetContext, headers: RequestHeaders): Promise<IsrEntry | null> {
    const entry = await this.#get(visit, nextKey, context, headers);
    if (entry?.value?.postponed && visit.shell !== 'stale') visit.shell = entry.cacheControl === briefly ? 'stale' : 'fresh';
    return entry;
  }

  async #get(visit: Visit, nextKey: string, context: GetContext, headers: RequestHeaders): Promise<IsrEntry | null> {
    if (context.isFallback) {
      this.#shellIsServed(visit, context);
      // The pages router's shell has no data, and cannot be rendered again.
      if (context.kind === 'PAGES') return asFresh(nextKey, await this.build.page(nextKey, context));
    }
    const [key, purpose] = [this.#keyOf(nextKey), this.#purposeOf(context, headers)];
    await this.#prerendered.greet();
    const { found, lease } = await this.#ask(visit, key, nextKey, purpose);
    if (found?.fresh && !lease) return asFresh(nextKey, found.value);

    const built = lease && !found ? await this.#prerendered.read(nextKey, context) : undefined;
    if (built && built.revalidate > 0) {
      await lease?.fill(built, now());
      return asFresh(nextKey, built.value);
    }
    const shell = context.isFallback ? await this.build.emptyShell(nextKey, context) : undefined;
    if (shell) {
      await lease?.fill({ value: shell, tags: [], revalidate: false }, now());
      return asFresh(nextKey, shell);
    }
    const stale = found?.value ?? built?.value;
    if (stale && (!lease || purpose === 'prefetch')) {
      lease?.release();
      return asFresh(nextKey, { value: stale.value, cacheControl: briefly });
    }

    const render = this.#begin(visit, key, purpose, new Render('page', lease, this.cache.maxHoldMs));
    // After a failed refresh, Next.js hands the old value to `set`. An old not-found would look like a new one.
    if (stale?.value) return asStale(nextKey, stale);
    return this.#miss(visit, render, nextKey, context, purpose);
  }

  async #miss(visit: Visit, render: Render, nextKey: string, context: GetContext, purpose: Purpose): Promise<IsrEntry | null> {
    // Given nothing for a listed page, all but recent versions of Next.js answer 404 and never render it.
    const listed = this.build.isListed(nextKey, context) ? await this.build.page(nextKey, context) : undefined;
    if (purpose === 'glance') render.giveUp();
    else if (!listed || purpose === 'prefetch') void visit.answered().then(() => render.giveUp());
    if (listed) return asExpired(nextKey, listed);
    // Given nothing, Next.js would take the build's not-found for current.
    return this.build.foundNothing(nextKey) ? { value: null, lastModified: -1 } : null;
  }

  async set(visit: Visit, nextKey: string, value: IsrValue, context: SetContext): Promise<void> {
    const key = this.#keyOf(nextKey);
    if (wasServed(value)) return visit.renders.get(key)?.giveUp('the render failed');
    // Props may hold what only JSON can copy, such as objects with a toJSON method.
    if (value?.pageData) value = { ...value, pageData: JSON.parse(JSON.stringify(value.pageData)) as unknown };
    const tags = tagsOf(nextKey, value);
    if (value?.headers?.[tagsHeader]) value = { ...value, headers: { ...value.headers, [tagsHeader]: withoutMarkers(tags).join() } };
    const { cacheControl = { revalidate: context.revalidate ?? 1 } } = context;
    this.#shelled.delete(key);
    await this.cache.write(visit, key, { value: { value, cacheControl }, tags, ...cacheControl }, this.#joinable.get(key));
  }

  #purposeOf(context: GetContext, headers: RequestHeaders): Purpose {
    if (this.build.isRevalidateSecret(headers['x-prerender-revalidate'])) return 'demand';
    if (headers.purpose === 'prefetch' || headers['next-router-prefetch']) return 'prefetch';
    return context.isRoutePPREnabled && !context.isFallback && (headers.rsc || headers['next-action']) ? 'glance' : 'serve';
  }

  async #ask(visit: Visit, key: string, nextKey: string, purpose: Purpose): Promise<Answer<Page>> {
    const { store } = this.cache;
    if (purpose === 'demand') {
      // This fences older renders, and the prerendered page.
      await this.cache.invalidate(visit, [pathTag(nextKey)], {});
      // With `unstable_onlyGenerated`, Next.js renders only a page that it was given.
      const found = await store.peek<Page>(key);
      return { found, ...(await store.ask<Page>(key, { requireFresh: true })) };
    }
    if (purpose !== 'glance') this.#joinable.get(key)?.giveUp();
    if (this.#shelled.has(key)) {
      if (!(await store.peek(key))) return {};
      this.#shelled.delete(key);
    }
    return store.ask<Page>(key, purpose === 'glance' ? { waitMs: 0 } : undefined);
  }

  /** Next.js asks for a shell to serve in place of the page that it has just missed. */
  #shellIsServed(visit: Visit, { kind }: GetContext): void {
    for (const [key, render] of visit.renders) {
      if (render.kind !== 'page') continue;
      render.giveUp();
      if (kind === 'APP_PAGE') this.#shelled.set(key, true);
    }
  }

  #begin(visit: Visit, key: string, purpose: Purpose, render: Render): Render {
    visit.renders.set(key, render);
    if (purpose === 'demand') void visit.answered().then(() => render.giveUp());
    else if (purpose !== 'glance') {
      this.#joinable.set(key, render);
      void render.ended.then(() => this.#joinable.get(key) === render && this.#joinable.delete(key));
    }
    return render;
  }

  /** The path is there for people to read. */
  #keyOf(nextKey: string): string {
    return `next:${this.build.id}:${pathOf(nextKey).slice(0, 200)}:${digest(nextKey).slice(0, 22)}`;
  }
}
