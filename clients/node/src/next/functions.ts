// The handler for 'use cache'.

import { buffer } from 'node:stream/consumers';
import type { Cache } from './cache';
import { digest } from './names';
import { invalidatedMarker, marker, withoutMarkers } from './parts';
import { now } from './render';
import type { UseCacheEntry, UseCacheHandler } from './types';
import { currentVisit, currentWork } from './visit';

type Stored = Omit<UseCacheEntry, 'value' | 'timestamp'> & { bytes: Uint8Array };

/** Next.js's key has the build's id and the function's arguments. */
const keyOf = (nextKey: string) => `next:function:${digest(nextKey)}`;

export function useCacheHandler(cache: Cache): UseCacheHandler {
  const visitNow = () => currentVisit(currentWork() ?? {});
  return {
    async get(nextKey, softTags) {
      const [key, asked] = [keyOf(nextKey), now()];
      const { found, render } = await cache.read<Stored>(visitNow(), { kind: 'function', key, tags: softTags });
      if (!found) return undefined;

      const { bytes, tags, stale, revalidate, expire } = found.value;
      // Next.js renders what looks stale, so only the lease's holder may see that it is. The time stays as early as
      // that allows, since Next.js also compares it with the invalidations that this request has yet to send.
      const lifeMs = (render ? expire : revalidate) * 1000;
      return {
        value: new ReadableStream({
          start(controller) {
            controller.enqueue(bytes);
            controller.close();
          },
        }),
        tags: [...tags, found.invalidated ? invalidatedMarker : marker(key, found.began, asked)],
        timestamp: Math.max(found.madeAt, now() - lifeMs / 2),
        revalidate: render ? -1 : revalidate,
        stale,
        expire,
      };
    },

    async set(nextKey, pending) {
      const [key, visit] = [keyOf(nextKey), visitNow()];
      const render = visit.renders.get(key);
      let value: Stored;
      let tags: string[];
      try {
        const entry = await pending;
        const { stale, revalidate, expire } = entry;
        tags = [...entry.tags];
        // Those who joined this render read their tags from this same array.
        if (render && expire > 0) entry.tags.push(marker(key, render.began, render.began));
        value = { bytes: await buffer(entry.value), tags: withoutMarkers(tags), stale, revalidate, expire };
      } catch {
        // The error's text may hold users' data, and Next.js has logged it.
        return render?.giveUp('the function failed');
      }
      await cache.write(visit, key, { value, tags, revalidate: value.revalidate, expire: value.expire });
    },

    // Tags are judged by each `get`.
    refreshTags: () => Promise.resolve(),
    getExpiration: () => Promise.resolve(Infinity),
    updateTags: (tags, durations) => cache.invalidate(visitNow(), tags, durations),
  };
}
