// Next.js also bundles the handlers for the edge runtime, which has no sockets. There they cache nothing.
// Under `next start`, edge code is lent the Node.js process's handler for ISR and data, so its invalidations work.

import type { Handlers } from './index';

const nothing = () => Promise.resolve(undefined);

function refuse(tags: string | string[]): Promise<void> {
  return tags.length === 0 ? nothing() : Promise.reject(new Error('corral: the edge runtime cannot invalidate; use the Node.js runtime'));
}

export const handlers: Handlers = {
  cacheHandler: class {
    get = () => Promise.resolve(null);
    set = nothing;
    revalidateTag = refuse;
    resetRequestCache = () => undefined;
  },
  // Next.js gives the same tags to the other handler.
  useCacheHandler: { get: nothing, set: nothing, refreshTags: nothing, getExpiration: () => Promise.resolve(Infinity), updateTags: nothing },
};
