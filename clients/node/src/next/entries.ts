// Next.js judges a page by its date and its lifetime. Corral has judged it already, so these say what Next.js must conclude.

import type { Page } from './build';
import { pathOf, routeOf } from './names';
import { now } from './render';
import type { CacheControl, IsrEntry, IsrValue } from './types';

/** Keeps browsers and CDNs from storing a stale page for as long as a fresh one. */
export const briefly = { revalidate: 1 };

const served = new WeakSet<object>();

/** Whether Next.js got this value from `get`, rather than from a render. */
export function wasServed(value: IsrValue): boolean {
  return value !== null && served.has(value);
}

export function asFresh(nextKey: string, page: Page | undefined): IsrEntry | null {
  if (!page) return null;
  if (page.value) served.add(page.value);
  teachLifetime(nextKey, page.cacheControl);
  return { ...page, lastModified: now() };
}

/** Has Next.js serve a page and refresh it. */
export function asStale(nextKey: string, { value, cacheControl }: Page): IsrEntry {
  if (value) served.add(value);
  // No date is old enough for a page with no lifetime. -1 is, but makes recent versions wait for the render.
  const hasLifetime = teachLifetime(nextKey, briefly) || cacheControl.revalidate !== false;
  return { value, cacheControl: briefly, lastModified: hasLifetime ? 1 : -1 };
}

/** Has Next.js render a page anew. Version 15 does not wait for that, and serves this one meanwhile. */
export function asExpired(nextKey: string, page: Page): IsrEntry {
  return { ...asStale(nextKey, page), lastModified: -1 };
}

/**
 * Next.js 15 ignores an entry's lifetime, and knows only those of the pages that this process rendered. For the others
 * it would send no Cache-Control, and not announce a failed refresh. Returns whether its table was found.
 */
function teachLifetime(nextKey: string, cacheControl: CacheControl): boolean {
  const next = globalThis as { __incrementalCache?: { cacheControls?: { set(key: string, value: CacheControl): void } } };
  const table = next.__incrementalCache?.cacheControls;
  table?.set(pathOf(nextKey) === nextKey ? routeOf(nextKey) : nextKey, cacheControl);
  return table !== undefined;
}
