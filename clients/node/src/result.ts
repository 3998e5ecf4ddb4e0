import type { Result, Source } from './types';
import { Freshness, type Entry } from './wire';

/** @internal Describes a value, which was not stored if there is no entry. */
export function resultOf<T>(value: T, entry: Entry | undefined, source?: Source): Result<T> {
  return {
    value,
    source: source ?? (entry?.freshness === Freshness.FRESHNESS_FRESH ? 'hit' : 'stale'),
    ageMs: entry?.ageMs ?? 0,
    freshForMs: entry?.freshForMs ?? 0,
    staleForMs: entry?.staleForMs ?? 0,
    staleIfErrorForMs: entry?.staleIfErrorForMs ?? 0,
    version: entry?.version === '0' ? undefined : entry?.version,
    tags: entry?.tags.slice() ?? [],
    expired: entry?.expired ?? false,
    refreshing: false,
  };
}

/**
 * Returns a Cache-Control header that lets a browser, or with `public` a CDN too, keep a value for what is left of its
 * lifetimes. Send no Age header with it.
 */
export function cacheControl(result: Result<unknown>, scope: 'private' | 'public' = 'private'): string {
  const { freshForMs, staleForMs, staleIfErrorForMs } = result;
  if (freshForMs + staleForMs + staleIfErrorForMs < 1000) return 'private, no-store';
  const extension = (name: string, ms: number) => (ms < 1000 ? '' : `, ${name}=${Math.floor(ms / 1000)}`);
  // HTTP counts both extensions from the end of max-age.
  return `${scope}, max-age=${Math.floor(freshForMs / 1000)}` +
    extension('stale-while-revalidate', staleForMs) + extension('stale-if-error', staleForMs + staleIfErrorForMs);
}
