/**
 * - `unavailable`: no server could do it. A write may still have applied. A fetch falls back instead.
 * - `in-doubt`: no retry can tell whether an `increment` or `putIfVersion` applied.
 * - `too-large`: the value is over the server's limit, or a proxy's.
 * - `refused`: the server turned the request down, for instance for its token.
 * - `recursion`: a loader fetched a key that it is loading.
 */
export type ErrorCode = 'busy' | 'failing' | 'unavailable' | 'in-doubt' | 'too-large' | 'refused' | 'recursion' | 'closed';

/** Any failure of the client's own, but for bad arguments, which give a `TypeError` or a `RangeError`. */
export class CorralError extends Error {
  override name = 'CorralError';

  constructor(readonly code: ErrorCode, message: string, options?: { cause: unknown }) {
    super(`corral: ${message}`, options);
  }
}

/** There was nothing to serve, and the wait ran out or too many were waiting. */
export class BusyError extends CorralError {
  override name = 'BusyError';

  constructor(readonly key: string, readonly retryAfterMs: number) {
    super('busy', `key ${quote(key)} is busy; retry after ${retryAfterMs} ms`);
  }
}

/** There was nothing to serve, and the key's rebuilds are backing off. */
export class FailingError extends CorralError {
  override name = 'FailingError';

  /** @param failure The text of the last loader's error, from whichever process ran it. */
  constructor(readonly key: string, readonly retryAfterMs: number, readonly failure: string) {
    super('failing', `key ${quote(key)} is failing with ${quote(failure)}; retry after ${retryAfterMs} ms`);
  }
}

/** @internal Makes a key safe and short enough for a message. */
export function quote(text: string): string {
  return JSON.stringify(text.slice(0, 200));
}

/** @internal Describes whatever was thrown. */
export function messageOf(error: unknown): string {
  try {
    return String((error as Partial<Error> | null)?.message ?? error).slice(0, 1024);
  } catch {
    return 'an error that has no text';
  }
}
