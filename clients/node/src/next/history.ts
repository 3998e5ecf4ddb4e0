// Judges what was made without a lease, by when its tags were last invalidated.

import { now } from './render';
import type { History, Store } from './store';

/** Says which kind of invalidation covers a value of this age. */
export function coverOf({ softAgoMs, hardAgoMs }: History, ageMs: number): 'hard' | 'soft' | undefined {
  if ((hardAgoMs ?? Infinity) <= ageMs) return 'hard';
  return (softAgoMs ?? Infinity) <= ageMs ? 'soft' : undefined;
}

/** Whether it is known that none of the tags has been invalidated since a time. */
export async function untouchedSince(store: Store, tags: readonly string[], time: number): Promise<boolean> {
  const history = await store.history(tags);
  return history !== undefined && !coverOf(history, now() - time);
}
