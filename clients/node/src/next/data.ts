// The data cache: `fetch` and `unstable_cache`. All builds share it, as they do with Next.js's own handler.

import type { Cache } from './cache';
import { now } from './render';
import type { GetContext, IsrEntry, IsrValue, SetContext } from './types';
import { currentWork, type Visit } from './visit';

/** Next.js's key is a hash. */
const keyOf = (nextKey: string) => `next:data:${nextKey}`;

export async function getData(cache: Cache, visit: Visit, nextKey: string, context: GetContext): Promise<IsrEntry | null> {
  const { found, render } = await cache.read<IsrValue>(visit, {
    kind: 'data',
    key: keyOf(nextKey),
    tags: [...(context.tags ?? []), ...(context.softTags ?? [])],
    maxAgeMs: context.revalidate ? context.revalidate * 1000 : undefined,
  });
  // If the refresh of a stale part failed, `unstable_cache` would build the page from the stale one.
  if (found && (found.fresh || !visit.buildsOn('data'))) {
    visit.sawStale ||= !found.fresh;
    return { value: found.value, lastModified: render ? 1 : now() };
  }
  // After a miss, `fetch` holds this lock until it has stored its response, or got one that it does not store.
  const lock = currentWork()?.incrementalCache?.locks?.get(nextKey);
  void lock?.then(() => render?.giveUp('the fetch failed, or its status was not 200'));
  return null;
}

export function setData(cache: Cache, visit: Visit, nextKey: string, value: IsrValue, context: SetContext): Promise<void> {
  return cache.write(visit, keyOf(nextKey), { value, tags: context.tags ?? [], revalidate: value?.revalidate ?? false });
}
