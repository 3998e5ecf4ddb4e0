import type { Lease } from './store';

/** The time as Next.js reads it. `Date.now()` would abort a prerender. */
export const now = (): number => performance.timeOrigin + performance.now();

/** What follows a `get` that told Next.js to render, until its `set`. */
export class Render {
  readonly began = now();
  readonly ended: Promise<void>;
  open = true;
  /** The stale value that Next.js was given meanwhile. */
  previous?: unknown;
  /** Tags that `get` was told and `set` is not. */
  tags: readonly string[] = [];
  #lease: Lease | undefined;
  #end!: () => void;

  constructor(
    readonly kind: 'page' | 'function' | 'data',
    lease: Lease | undefined,
    maxHoldMs: number,
  ) {
    this.#lease = lease;
    this.ended = new Promise((resolve) => (this.#end = resolve));
    const limit = setTimeout(() => this.giveUp(`the render took over ${maxHoldMs} ms`), maxHoldMs).unref();
    void this.ended.then(() => clearTimeout(limit));
  }

  /** Ends the render. The caller must fill or release the lease, if there still is one. */
  end(): Lease | undefined {
    const lease = this.#lease;
    this.#lease = undefined;
    this.open = false;
    this.#end();
    return lease;
  }

  /** Lets others render. A failure counts towards the key's back-off. */
  giveUp(failure?: string): void {
    this.end()?.release(failure);
  }
}
