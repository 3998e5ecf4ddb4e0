// The parts of Next.js's handler interfaces that are used here. Next.js gives lifetimes in seconds.

export interface Durations {
  expire?: number;
}

export interface CacheControl {
  revalidate: number | false;
  expire?: number;
}

/** A page, a route handler's response, a redirect or fetched data. `null` is a page that was not found. */
export type IsrValue = {
  kind: string;
  headers?: Record<string, unknown>;
  revalidate?: number;
  [field: string]: unknown;
} | null;

export interface IsrEntry {
  value: IsrValue;
  lastModified: number;
  cacheControl?: CacheControl;
}

export type RequestHeaders = Record<string, string | string[] | undefined>;

export interface IsrContext {
  serverDistDir?: string;
  _requestHeaders?: RequestHeaders;
}

export interface GetContext {
  kind: string;
  isFallback?: boolean;
  isRoutePPREnabled?: boolean;
  revalidate?: number | false;
  tags?: string[];
  softTags?: string[];
}

export interface SetContext {
  cacheControl?: CacheControl;
  /** What early versions of Next.js 15 give instead. */
  revalidate?: number | false;
  tags?: string[];
}

/** What `cacheHandler` names. Next.js makes several for each request. */
export type CacheHandler = new (context: IsrContext) => {
  get(key: string, context: GetContext): Promise<IsrEntry | null>;
  set(key: string, value: IsrValue, context: SetContext): Promise<void>;
  revalidateTag(tags: string | string[], durations?: Durations): Promise<void>;
  resetRequestCache(): void;
};

export interface UseCacheEntry {
  value: ReadableStream<Uint8Array>;
  tags: string[];
  timestamp: number;
  stale: number;
  revalidate: number;
  expire: number;
}

/** What each kind in `cacheHandlers` names. */
export interface UseCacheHandler {
  get(key: string, softTags: string[]): Promise<UseCacheEntry | undefined>;
  set(key: string, entry: Promise<UseCacheEntry>): Promise<void>;
  refreshTags(): Promise<void>;
  getExpiration(tags: string[]): Promise<number>;
  updateTags(tags: string[], durations?: Durations): Promise<void>;
}
