/** What a render made. Lifetimes are Next.js's: seconds, both counted from now. */
export interface Content {
  value: unknown;
  tags: readonly string[];
  revalidate: number | false;
  expire?: number;
}

export interface Found<T> {
  value: T;
  tags: readonly string[];
  fresh: boolean;
  invalidated: boolean;
  /** The time since it was stored. */
  ageMs: number;
  /** When its render began, by the clock of the host that rendered it. It identifies that render. */
  began: number;
  /** When its render began, by this host's clock. */
  madeAt: number;
}

/** The right to render a key. Exactly one of its methods must be called. */
export interface Lease {
  fill(content: Content, began: number): Promise<void>;
  /** A failure counts towards the key's back-off. */
  release(failure?: string): void;
  /** The result cannot be cached, so nobody should wait for the next one. */
  pass(): void;
}

/** With neither, the caller renders without a lease: Corral is away, the wait ran out, or renders keep failing. */
export interface Answer<T> {
  found?: Found<T>;
  lease?: Lease;
}

export interface Terms {
  requireFresh?: boolean;
  forceRefresh?: boolean;
  waitMs?: number;
}

/** As TagHistory in the API. */
export interface History {
  ledger: string;
  softAgoMs?: number;
  hardAgoMs?: number;
}

/** Where the handlers keep things. Only `invalidate` rejects. */
export interface Store {
  ask<T>(key: string, terms?: Terms): Promise<Answer<T>>;
  /** Reads with no wait and no lease. */
  peek<T>(key: string): Promise<Found<T> | undefined>;
  history(tags: readonly string[]): Promise<History | undefined>;
  invalidate(tags: readonly string[], soft: boolean): Promise<void>;
}
