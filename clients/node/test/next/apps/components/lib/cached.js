import { cacheLife, cacheTag } from 'next/cache';
import { lifetime, origin } from './origin';

export async function inner(name) {
  'use cache';
  cacheTag(name);
  cacheLife({ revalidate: lifetime(name), expire: 7200 });
  return origin(name);
}

/** Its own cacheLife hides the inner one's from the handler. */
export async function outer(name) {
  'use cache';
  cacheLife('hours');
  await origin(`${name}-outer`);
  return inner(name);
}
