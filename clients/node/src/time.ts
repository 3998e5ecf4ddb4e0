// No timer here keeps the process alive: that is for Life to do.
import { performance } from 'node:perf_hooks';

export const now = (): number => performance.now();

/** Ends a wait whose time has run out. */
export class WaitOver extends Error {}

/**
 * Calls fire after ms of a turning event loop, and returns what cancels that. A plain timer would count the
 * time that the loop was blocked, and fire before the answer that arrived meanwhile had been read.
 */
export function afterAwake(ms: number, fire: () => void): () => void {
  let steps = Math.max(ms < 20 ? 1 : 4, Math.ceil(ms / 125));
  const timer = setInterval(() => {
    if (--steps === 0) {
      clearInterval(timer);
      fire();
    }
  }, Math.max(1, Math.ceil(ms / steps))).unref();
  return () => clearInterval(timer);
}

const listeners = new WeakMap<AbortSignal, Set<() => void>>();

/** Returns what stops the listening. Any number of calls share one listener, since Node warns of more than ten. */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (signal?.aborted) listener();
  if (!signal || signal.aborted) return () => undefined;
  const all = listeners.get(signal) ?? new Set();
  if (!listeners.has(signal)) {
    listeners.set(signal, all);
    signal.addEventListener('abort', () => all.forEach((each) => each()), { once: true });
  }
  all.add(listener);
  return () => all.delete(listener);
}

/** Awaits work, unless the signal aborts or the time comes first. The work goes on. */
export function race<T>(work: Promise<T>, signal: AbortSignal | undefined, until = Infinity): Promise<T> {
  if (!signal && until === Infinity) return work;
  let stopListening: () => void, stopTimer: (() => void) | undefined;
  return new Promise<T>((resolve, reject) => {
    stopListening = onAbort(signal, () => reject(signal?.reason as Error));
    if (until < Infinity) stopTimer = afterAwake(until - now(), () => reject(new WaitOver()));
    work.then(resolve, reject);
  }).finally(() => {
    stopListening();
    stopTimer?.();
  });
}

/** Resolves to false as soon as the signal aborts. */
export function sleep(ms: number, signal?: AbortSignal): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(() => {
      stopListening();
      resolve(true);
    }, ms).unref();
    const stopListening = onAbort(signal, () => {
      clearTimeout(timer);
      resolve(false);
    });
  });
}

/** The pause before a retry: it doubles from first to most, with jitter. */
export function backoff(attempt: number, first: number, most: number): number {
  return Math.min(first * 2 ** attempt, most) * (0.75 + Math.random() / 2);
}

export interface Deferred<T> {
  promise: Promise<T>;
  resolve: (value: T) => void;
}

export function deferred<T = void>(): Deferred<T> {
  let resolve!: (value: T) => void;
  return { promise: new Promise<T>((settle) => (resolve = settle)), resolve };
}
