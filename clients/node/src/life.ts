import { CorralError, messageOf } from './errors';
import type { Observer } from './observer';
import { deferred, onAbort, race, now, type Deferred } from './time';

/** Keeps the process alive exactly while the client has work: none of its sockets or other timers does. */
export class Life {
  readonly #closing = new AbortController();
  readonly #anchor = setInterval(() => undefined, 2 ** 30).unref();
  #running = 0;
  /** Set when close begins. */
  #idle?: Deferred<void>;
  /** Aborts when close begins. */
  readonly signal: AbortSignal = this.#closing.signal;

  constructor(private readonly observer: Observer) {}

  /** Lets a call of the application's in, unless it has been aborted or the client is closed. It must leave. */
  admit(signal: AbortSignal | undefined): void {
    if (this.#idle) throw this.signal.reason;
    signal?.throwIfAborted();
    this.#enter();
  }

  #enter(): void {
    if (this.#running++ === 0) this.#anchor.ref();
  }

  leave(): void {
    if (--this.#running > 0) return;
    this.#anchor.unref();
    this.#idle?.resolve();
  }

  async during<T>(work: () => Promise<T>): Promise<T> {
    this.#enter();
    try {
      return await work();
    } finally {
      this.leave();
    }
  }

  /** Runs work that nobody awaits. */
  spawn(work: () => Promise<unknown>): void {
    this.during(work).catch((error: unknown) => this.observer.warn(`background work failed: ${messageOf(error)}`));
  }

  /** Runs work with a signal that aborts with the caller's, or when the client closes. */
  async bound<T>(signal: AbortSignal | undefined, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const both = new AbortController();
    const stops = [signal, this.signal].map((each) => onAbort(each, () => both.abort(each?.reason)));
    try {
      return await work(both.signal);
    } finally {
      stops.forEach((stop) => stop());
    }
  }

  /** Tells all work to end, and resolves to whether it did within the grace time. */
  async end(graceMs: number): Promise<boolean> {
    this.#idle = deferred();
    this.#closing.abort(new CorralError('closed', 'the client is closed'));
    if (this.#running > 0) await race(this.#idle.promise, undefined, now() + graceMs).catch(() => undefined);
    clearInterval(this.#anchor);
    return this.#running === 0;
  }
}
