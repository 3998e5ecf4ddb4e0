// The rules that every Corral client applies alike, pinned by conformance/vectors. Times and draws are arguments.
import { forever } from './settings';
import { Freshness, Outcome, type AcquireLeaseResponse } from './wire';

/** Bounds a contest with a program that writes what this one cannot decode. */
const maxRejects = 3;
/** Makes up for rounding and the time in flight, when a lease is asked for on an entry with a known fresh time. */
export const refreshSlackMs = 10;

export type Step = 'serve' | 'serve-and-refresh' | 'rebuild' | 'pass' | 'reject' | 'wait' | 'busy' | 'failing' | 'unknown';

export interface Situation {
  /** The server waited for as long as the fetch was willing to. */
  waitedOut: boolean;
  /** The answer has an entry that decodes. */
  usable: boolean;
  /** That entry must not be built upon, so it is served only if nothing better comes. */
  spareOnly: boolean;
  /** How many earlier entries did not decode. */
  rejected: number;
}

/** Says what follows an answer to AcquireLease. */
export function nextStep(answer: AcquireLeaseResponse, { waitedOut, usable, spareOnly, rejected }: Situation): Step {
  // The server offers a stale-if-error entry whenever it stops waiting, so having one does not show an error.
  const servable = usable && !spareOnly && answer.entry?.freshness !== Freshness.FRESHNESS_STALE_IF_ERROR;
  switch (answer.outcome) {
    case Outcome.OUTCOME_GRANTED:
      return servable ? 'serve-and-refresh' : 'rebuild';
    case Outcome.OUTCOME_HIT:
    case Outcome.OUTCOME_STALE:
      if (usable) return servable || waitedOut || answer.failure ? 'serve' : 'wait';
      return rejected >= maxRejects || !answer.entry ? 'pass' : 'reject';
    case Outcome.OUTCOME_BUSY:
      return waitedOut ? 'busy' : 'wait';
    case Outcome.OUTCOME_FAILING:
      return 'failing';
    case Outcome.OUTCOME_PASS:
      return 'pass';
    default:
      return 'unknown';
  }
}

/** The allowance for the clocks' drift grows with a stream's age, so it is replaced. So is one with no heartbeat. */
export const maxStreamAgeMs = 300_000;
export const maxSilenceMs = 3000;

/** The average time before an entry's expiry at which a draw makes it due. */
export function leadOf(rebuildMs: number, beta = 1): number {
  return Math.min(beta * rebuildMs, forever);
}

/** The server's XFetch rule, for hits that no server sees. The draw is uniform in [0, 1). */
export function isDue(lead: number, freshForMs: number, draw: number): boolean {
  return lead > 0 && -lead * Math.log(1 - draw) >= freshForMs;
}

/** The age from which each hit must draw. Earlier, a draw wins less than once in 20,000. */
export function drawsFrom(lead: number, freshForMs: number): number {
  return Math.max(0, freshForMs - 10 * lead);
}

/**
 * How long a heartbeat lets copies be used, from when Subscribe was sent. It is dated by its probe, so a backlog
 * of heartbeats renews nothing. The server's clock may gain one part in 1,000.
 */
export function trustedUntil(streamAgeMs: number, receivedMs: number): number {
  return Math.min(streamAgeMs - streamAgeMs / 1000, receivedMs) + 2000;
}
