import { unstable_cache } from 'next/cache';
import { lifetime, origin } from './origin';

const options = (name) => ({ tags: [name], revalidate: lifetime(name) });

/** The ways to read a name through the data cache. */
export const cached = {
  unstable: (name) => unstable_cache(origin, [], options(name))(name),
  fetch: async (name) => (await fetch(`${process.env.ORIGIN}/${name}`, { next: options(name) })).text(),
  async twice(name) {
    const [, second] = await Promise.allSettled([cached.unstable(name), cached.unstable(name)]);
    return second.value ?? 'error';
  },
};

/** Gives the page a tag and a lifetime. Names that start with "lasting" never expire. */
export function tag(name) {
  return unstable_cache(async () => 0, [name], name.startsWith('lasting') ? { tags: [name] } : options(name))();
}
