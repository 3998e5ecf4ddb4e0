import { messageOf } from '../errors';
import type { Observer } from '../observer';
import { now } from '../time';

// A problem that a failover or a restart also causes is logged only once it has lasted, and longer if reads have worked.
const firstPatienceMs = 2500;
const patienceMs = 30_000;
/** A problem that has been gone for this long is new again. */
const quietMs = 15_000;
/** The pause after a refusal that only an operator can end. */
export const refusedPauseMs = 5000;

/** A reason to read through the servers. Its message is one of a few constants. */
export class Problem extends Error {
  constructor(message: string, readonly passing = false, readonly detail = '') {
    super(message);
  }
}

/** The first word of an error that Valkey answered. The rest may quote the password. */
export function replyCode(error: unknown): string | undefined {
  return error instanceof Error && error.name === 'ReplyError' ? error.message.split(' ')[0] : undefined;
}

export function isDenial(error: unknown): boolean {
  return ['NOPERM', 'NOAUTH', 'WRONGPASS'].includes(replyCode(error) ?? '');
}

function problemOf(error: unknown): Problem {
  const code = replyCode(error);
  if (error instanceof Problem) return error;
  if (code === 'NOPERM') return new Problem('the Valkey user may not read: it needs INFO, HMGET, ZMSCORE, SELECT and CLUSTER SLOTS');
  if (isDenial(error)) return new Problem('Valkey refuses the user or password');
  return code ? new Problem('Valkey answers with an error', true, code) : new Problem('Valkey cannot be reached', true, messageOf(error));
}

/** Logs each problem once, however many nodes have it and however often it is met. */
export class Notices {
  worked = false;
  readonly #seen = new Map<string, { since: number; last: number; said: boolean }>();

  constructor(private readonly observer: Observer) {}

  /** Returns the pause before the next attempt, which is the given one unless only an operator can help. */
  note(error: unknown, pauseMs = 0): number {
    const { message, passing, detail } = problemOf(error);
    let seen = this.#seen.get(message);
    if (!seen || now() - seen.last > quietMs) this.#seen.set(message, (seen = { since: now(), last: 0, said: false }));
    seen.last = now();
    if (!seen.said && (!passing || now() - seen.since >= (this.worked ? patienceMs : firstPatienceMs))) {
      seen.said = true;
      this.observer.warn(`no direct reads: ${message}${detail && ` (${detail})`}`);
    }
    return passing ? pauseMs : refusedPauseMs;
  }
}
