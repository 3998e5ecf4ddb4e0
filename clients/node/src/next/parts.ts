// Next.js shares a function's result in memory: for the rest of a request, and with other requests while it is being
// read or rendered. So a page or an outer function may be built from a result that is older than its own lease, with no
// `get` to show it. But Next.js passes a result's tags on to whatever uses it. A result therefore carries a marker tag,
// which says what it is and when it was known to be valid. Markers are never stored.

import { untouchedSince } from './history';
import { plainTags } from './names';
import type { Store } from './store';
import type { Visit } from './visit';

const prefix = 'corral-part ';

/** Marks a result that an invalidation is known to cover. */
export const invalidatedMarker = `${prefix}invalidated`;

/** Next.js resumes a page's stored shell with the results that it was built from. A marker this much older than its request is one of those. */
const maxSharingMs = 60_000;

/** `began` identifies the render that made the result. */
export function marker(key: string, began: number, validAt: number): string {
  return `${prefix}${key} ${began} ${validAt}`;
}

export function withoutMarkers(tags: readonly string[]): string[] {
  return tags.filter((tag) => !tag.startsWith(prefix));
}

/** Whether every part of a render was valid when that render began. Its lease fences what came later. */
export async function partsWereValid(store: Store, visit: Visit, tags: readonly string[], began: number): Promise<boolean> {
  if (tags.includes(invalidatedMarker)) return false;
  // A shell has the tags of its results, so they were valid when it was served as fresh.
  let shellCheck: Promise<boolean> | undefined;
  const shellIsValid = () => visit.shell === 'fresh' && (shellCheck ??= untouchedSince(store, plainTags(withoutMarkers(tags)), visit.began));
  const checks = tags
    .filter((tag) => tag.startsWith(prefix))
    .map(async (tag) => {
      const [, key, partBegan, validAt] = tag.split(' ');
      if (visit.shell && Number(validAt) < visit.began - maxSharingMs) return shellIsValid();
      if (Number(validAt) > began) return true;
      const found = await store.peek(key);
      return found?.began === Number(partBegan) && !found.invalidated;
    });
  return (await Promise.all(checks)).every(Boolean);
}
