// Next.js shares a function's result in memory: for the rest of a request, and with other requests while it is being
// read or rendered. So a page or an outer function may be built from a result that is older than its own lease, with no
// `get` to show it. But Next.js passes a result's tags on to whatever uses it. A result therefore carries a marker tag,
// which says what it is and when it was known to be valid. Markers are never stored.

import type { Store } from './store';

const prefix = 'corral-part ';

/** Marks a result that an invalidation is known to cover. */
export const invalidatedMarker = `${prefix}invalidated`;

/** Older markers come from a page's stored shell, which Next.js resumes with the results that it was built from. */
const maxSharingMs = 60_000;

/** `began` identifies the render that made the result. */
export function marker(key: string, began: number, validAt: number): string {
  return `${prefix}${key} ${began} ${validAt}`;
}

export function withoutMarkers(tags: readonly string[]): string[] {
  return tags.filter((tag) => !tag.startsWith(prefix));
}

/** Whether every part of a render was valid when that render began. Its lease fences what came later. */
export async function partsWereValid(store: Store, tags: readonly string[], began: number): Promise<boolean> {
  if (tags.includes(invalidatedMarker)) return false;
  const checks = tags
    .filter((tag) => tag.startsWith(prefix))
    .map(async (tag) => {
      const [, key, partBegan, validAt] = tag.split(' ');
      const earlierMs = began - Number(validAt);
      if (earlierMs < 0 || earlierMs > maxSharingMs) return true;
      const found = await store.peek(key);
      return found?.began === Number(partBegan) && !found.invalidated;
    });
  return (await Promise.all(checks)).every(Boolean);
}
