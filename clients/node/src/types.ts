// The public types. All times are in milliseconds.

/** Configures a client. */
export interface Options {
  /** Keeps keys, tags and pools apart from other applications'. The default is `default`. */
  namespace?: string;
  /** The bearer token. Without TLS it travels in the clear. */
  token?: string;
  /** Turns TLS on. `true` trusts Node's own authorities. */
  tls?: boolean | Tls;
  /** How `corral inspect` shows this process. The default is host:pid. */
  name?: string;
  /** Turns direct reads on. It is a URL as `corral serve --valkey` takes it. */
  valkey?: string;
  /** Keeps copies of fresh values in this process. JSON copies are shared, and so frozen. */
  l1?: boolean | L1Options;
  /** How long a server, or Valkey, may be silent before it is taken for frozen. The default is 1 s. */
  timeoutMs?: number;
  /** How long a fetch with nothing to serve waits for others: 30 s by default, at most a minute. */
  waitMs?: number;
  /** How long a lease is held for a running loader: a minute by default, at most an hour. */
  maxHoldMs?: number;
  /** How long a lease outlives a dead server, if it cannot be held on another. The default is 10 s. */
  leaseTtlMs?: number;
  /** The pool of every key that `poolsByPrefix` does not match. */
  pool?: Pool;
  /** Gives a key the pool of its longest matching prefix. */
  poolsByPrefix?: Record<string, Pool>;
  /** A fetch is busy at once when this many wait for its key. The default is no limit. */
  maxWaiters?: number;
  /** Bounds the loaders that run in the background. The default is 16. */
  maxRefreshes?: number;
  /** Bounds the loaders that run while Corral is away. The default is 16. */
  maxFallbacks?: number;
  /** Gets the problems that no caller is told of. The default is `console`. */
  logger?: Logger;
  hooks?: Hooks;
  /** Turns tracing on: pass OpenTelemetry's `trace.getTracerProvider()`. */
  tracerProvider?: TracerProvider;
  /** Turns a name into its servers' IP addresses, every 5 s. The default is `dns.lookup`. */
  lookupHost?: (host: string) => Promise<string[]>;
}

/** Certificates and keys, as PEM. Set `cert` and `key` for mutual TLS. */
export interface Tls {
  ca?: string | Uint8Array;
  cert?: string | Uint8Array;
  key?: string | Uint8Array;
  /** The name that the server's certificate must have, if not the one in the address. */
  servername?: string;
}

export interface L1Options {
  /** Counted at the values' encoded size. The default is 32 MiB. */
  maxBytes?: number;
  /** The longest that a copy is used, within its fresh time. The default is 10 s. */
  lifetimeMs?: number;
  /** The keys that L1 holds and gets events for. The default is every key. */
  prefixes?: readonly string[];
}

/** Caps the rebuilds that run at once against one origin, over all processes. */
export interface Pool {
  name: string;
  limit: number;
}

/** Says how long a value may be served. The three periods follow one another; `Infinity` is ten years. */
export interface Policy {
  /** How long the value is fresh. */
  ttlMs: number;
  /** How long after that it is served while one caller rebuilds it. */
  staleMs?: number;
  /** How long after that it is served only if a rebuild fails or a wait runs out. */
  staleIfErrorMs?: number;
  /** The largest share of `ttlMs` that is cut off at random: 0 to 1, and 0.1 by default. */
  jitter?: number;
}

/** Turns values into bytes and back. An entry that `decode` throws on is rebuilt. */
export interface Codec<T> {
  encode(value: T): Uint8Array;
  /** It may keep `data`. */
  decode(data: Uint8Array): T;
}

export interface CallOptions {
  /** Ends the call, which rejects with the signal's reason. A write may still apply. */
  signal?: AbortSignal;
}

export interface GetOptions<T> extends CallOptions {
  /** The default is JSON. */
  codec?: Codec<T>;
}

export interface PutOptions<T> extends Policy, GetOptions<T> {
  tags?: readonly string[];
  /** Values of at least this many bytes are stored compressed. Every client reads them. */
  compressFrom?: number;
}

export interface FetchOptions<T> extends PutOptions<T> {
  /** How long a not-found is cached. The default is 30 s, or `ttlMs` if that is shorter. */
  notFoundTtlMs?: number;
  /** How eagerly a fresh value is rebuilt early (XFetch): 1 by default, 0 for never. */
  beta?: number;
  /** Never a stale value or an L1 copy, here or in any part. */
  requireFresh?: boolean;
  /** Rebuilds now and returns the new value, or waits for a rebuild that is already running. */
  forceRefresh?: boolean;
  /** The value is fresh for no longer than the values that its loader fetched. */
  endWithParts?: boolean;
  /** Returned in place of a `BusyError` or a `FailingError`, if the property is there. Never stored. */
  fallbackValue?: T;
  /** Overrides the client's. With 0, the fetch does not wait for others. */
  waitMs?: number;
  /** Overrides the client's. */
  pool?: Pool;
  /** `false` keeps this fetch out of L1. */
  l1?: boolean;
  /** Names this kind of value in hooks and spans. */
  name?: string;
}

/** Lets a loader say how one key's result is stored. Its times start as the fetch's, and may be set. */
export interface Item {
  readonly key: string;
  /** Aborts when the client closes, or nobody can use the result any more. */
  readonly signal: AbortSignal;
  /** Zero or less stores nothing. */
  ttlMs: number;
  staleMs: number;
  staleIfErrorMs: number;
  /** Adds tags. An invalidation of one while the loader ran counts too. */
  tag(...tags: string[]): void;
  /** Gives the result to this caller alone. Those who waited for it run their own loaders. */
  doNotStore(): void;
  /** @internal The loader runs under a lease. */
  readonly leased: boolean;
  /** @internal Stores nothing, and passes the lease on with no failure. */
  giveUp(): void;
}

/** Reads one key from the origin. `undefined` is cached as not found. It may outlive its fetch. */
export type Loader<T> = (item: Item) => T | PromiseLike<T>;

/** Reads several keys from the origin. A key that it omits is cached as not found. */
export type BatchLoader<T> = (
  items: ReadonlyMap<string, Item>,
) => Iterable<readonly [string, T]> | PromiseLike<Iterable<readonly [string, T]>>;

/** Where a value came from. `pass` was loaded without a lease, and `fallback` without Corral. */
export type Source = 'l1' | 'hit' | 'stale' | 'rebuilt' | 'pass' | 'fallback' | 'fallback_value';

/** A value and what is known about it. */
export interface Result<T> {
  /** `undefined` for a not-found. */
  value: T;
  source: Source;
  /** The time since the value was stored. */
  ageMs: number;
  /** What is left of the policy's three periods. All are 0 for a value that was not stored. */
  freshForMs: number;
  staleForMs: number;
  staleIfErrorForMs: number;
  /** Identifies the entry to `putIfVersion`. It is `undefined` for a value that was not stored. */
  version: string | undefined;
  /** Its own tags and those of its parts, as `storedKey` gives them. */
  tags: readonly string[];
  /** It is stale only because its time ran out: no invalidation covers it. */
  expired: boolean;
  /** This call took the lease too, so its loader is about to refresh the key in the background. */
  refreshing: boolean;
}

/** Names what is out of date. */
export interface Invalidation {
  keys?: readonly string[];
  tags?: readonly string[];
  /** Covers the whole namespace, in time proportional to the store's size. */
  all?: boolean;
  /** Leaves stale values to serve while they are rebuilt. */
  soft?: boolean;
  /** For lagging replicas: a value whose rebuild starts within this time is fresh only until it ends. */
  settleMs?: number;
}

/** The connection of an open transaction: a client of `pg`, or a connection of `mysql2/promise`. Not a pool. */
export type Transaction = { postgres: SqlConnection } | { mysql: SqlConnection };

export interface SqlConnection {
  query(sql: string): PromiseLike<unknown>;
}

/** An invalidation that was added to a transaction. */
export interface PendingInvalidation {
  /**
   * Invalidates at once, for after the commit, so that no read has to wait for the relay. A rejection need not fail
   * the request: it means that old values may be served until the outbox is relayed.
   */
  send(): Promise<void>;
}

/** Tells a cache in this process what to drop, and how long to trust the rest. */
export interface CacheEvent {
  /** Drop everything. */
  reset: boolean;
  /** As `storedKey` gives them. */
  keys: readonly string[];
  tags: readonly string[];
  /** On a heartbeat: the remaining copies may be used until this reading of `performance.now()`. */
  trustUntil?: number;
  /** Why the stream was lost. Use no copy until the next heartbeat. */
  error?: Error;
}

export interface Logger {
  warn(message: string): void;
}

/** Feed a metrics library. They are called on the path of the call, and what they throw is logged. */
export interface Hooks {
  /** For each key fetched. `source` is `undefined` after an error, and an L1 hit is not timed. */
  fetch?(stats: { name?: string; source?: Source; direct: boolean; durationMs: number; error?: unknown }): unknown;
  /** For each run of a loader. */
  load?(stats: { name?: string; keys: number; background: boolean; durationMs: number; error?: unknown }): unknown;
  /** When the circuit breaker opens, and when it closes again. */
  breaker?(open: boolean): unknown;
}

/** The part of OpenTelemetry's `TracerProvider` that the client uses. */
export interface TracerProvider {
  getTracer(name: string): {
    startActiveSpan<F extends (span: Span) => unknown>(
      name: string,
      options: { kind?: number; attributes?: Record<string, string | number | undefined> },
      run: F,
    ): ReturnType<F>;
  };
}

/** The part of OpenTelemetry's `Span` that the client uses. */
export interface Span {
  spanContext(): { traceId: string; spanId: string; traceFlags: number };
  setAttribute(name: string, value: string): unknown;
  setStatus(status: { code: number; message?: string }): unknown;
  end(): void;
}
