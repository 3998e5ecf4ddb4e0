import { connect } from '../client';
import type { Options } from '../types';
import { Build, stampBuild } from './build';
import { Cache } from './cache';
import { getData, setData } from './data';
import { fromEnvironment } from './environment';
import { useCacheHandler } from './functions';
import { LocalStore } from './local-store';
import { Pages } from './pages';
import { SharedStore } from './shared-store';
import type { CacheHandler, Durations, GetContext, IsrContext, IsrValue, SetContext, UseCacheHandler } from './types';
import { currentVisit } from './visit';

export type { CacheHandler, UseCacheHandler };

/** The client's options, which override the `CORRAL_*` variables. Here `waitMs` is 10 s by default, and `maxHoldMs` 30 s. */
export interface HandlerOptions extends Options {
  address?: string | readonly string[];
}

export interface Handlers {
  /** For ISR and the data cache. Export it from the file that `cacheHandler` names. */
  cacheHandler: CacheHandler;
  /** For 'use cache'. Export it from a file that `cacheHandlers` names. */
  useCacheHandler: UseCacheHandler;
}

/** Makes Next.js's two cache handlers, with one client. During `next build` and `next dev` they make no call. */
export function createHandlers(options: HandlerOptions = {}): Handlers {
  const building = process.env.NEXT_PHASE === 'phase-production-build';
  const local = building || (process.env.NODE_ENV === 'development' && process.argv[2] !== 'start');
  const { maxHoldMs = 30_000, maxRefreshes = 256 } = options;
  const shared = () => {
    const given: HandlerOptions = Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
    const { address, ...rest } = { ...fromEnvironment(), ...given, maxHoldMs, maxRefreshes };
    return new SharedStore(connect(address, rest));
  };
  const cache = new Cache(local ? new LocalStore() : shared(), maxHoldMs);
  let pages: Pages | undefined;

  class IsrHandler {
    constructor(private readonly context: IsrContext) {
      if (building && context.serverDistDir) stampBuild(context.serverDistDir);
    }

    async get(key: string, context: GetContext) {
      if (context.kind === 'FETCH') return getData(cache, currentVisit(this), key, context);
      return (await this.#pages()?.get(currentVisit(this), key, context, this.context._requestHeaders ?? {})) ?? null;
    }

    async set(key: string, value: IsrValue, context: SetContext) {
      if (value?.kind === 'FETCH') await setData(cache, currentVisit(this), key, value, context);
      else await this.#pages()?.set(currentVisit(this), key, value, context);
    }

    revalidateTag(tags: string | string[], durations?: Durations) {
      return cache.invalidate(currentVisit(this), [tags].flat(), durations);
    }

    resetRequestCache() {
      // Nothing is kept for a request.
    }

    #pages(): Pages | undefined {
      const { serverDistDir } = this.context;
      return local || !serverDistDir ? undefined : (pages ??= new Pages(cache, new Build(serverDistDir)));
    }
  }

  return { cacheHandler: IsrHandler, useCacheHandler: useCacheHandler(cache) };
}
