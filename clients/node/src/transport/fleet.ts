import type { Observer } from '../observer';
import { backoff, now, sleep } from '../time';
import type { Method } from '../wire';
import { Fault, inDoubt, isAway, unavailable } from './fault';
import type { Members } from './members';
import type { Limits, Server } from './server';

// The breaker opens after this many reads in a row have failed on every server, and lets one through after each pause.
const breakerFailures = 3;
const breakerPauseMs = 500;
/** How long after a write was sent a server is sure to recognise its retry. */
const retryWindowMs = 25_000;

export interface How extends Limits {
  /** The call has no fallback. It is repeated for longer, and goes even to a frozen server if there is no other. */
  write?: boolean;
  prefer?: Server;
}

/** Makes calls on one server after another, with retries, and behind a circuit breaker if they have a fallback. */
export class Fleet {
  #failures = 0;
  #openUntil = 0;

  constructor(readonly members: Members, private readonly timeoutMs: number, private readonly observer: Observer) {}

  /**
   * Makes attempts until a server is not away. If all refuse promptly it goes round again for a moment, since one
   * may just have restarted. A fault of the key alone ends a read; a write gets one more attempt.
   */
  async run<T>(how: How, attempt: (server: Server) => Promise<T>): Promise<T> {
    if (this.members.starting) await this.members.starting;
    const patience = how.write ? this.timeoutMs : this.timeoutMs / 5;
    let start = now();
    let lastForKey = !how.write;
    let fault: Fault | undefined;
    for (let round = 0; ; round++) {
      const servers = this.members.inOrder(how.prefer, how.write);
      for (const server of servers) {
        try {
          return await attempt(server);
        } catch (error) {
          if (!isAway(error) || (error.ofKey && lastForKey)) throw error;
          if (!fault && how.waitMs) start = now();
          fault = error;
        }
        if (fault.ofKey) lastForKey = true;
        else server.shun();
        if (!fault.ofKey && !fault.ofServer && now() - start > 2 * this.timeoutMs) throw fault;
      }
      fault ??= unavailable('no server answers');
      if (!fault.ofKey) this.members.reconnect();
      const pause = backoff(round, 5, patience / 4);
      if (servers.length === 0 || (fault.overloaded && !how.write) || (round > 0 && now() - start + pause > patience)) throw fault;
      await sleep(pause, how.signal);
    }
  }

  /** Runs the attempts of a read that does not wait, unless the breaker is open. */
  async read<T>(attempt: (server: Server) => Promise<T>): Promise<T> {
    if (this.#failures >= breakerFailures) {
      if (now() < this.#openUntil) throw unavailable('the circuit breaker is open');
      this.#openUntil = Infinity;
    }
    try {
      const reply = await this.run({}, attempt);
      this.#judge(false);
      return reply;
    } catch (error) {
      // A lost shard and an overloaded server refuse quickly, and still serve some hits.
      this.#judge(isAway(error) && !error.ofKey && !error.overloaded);
      throw error;
    }
  }

  write<Request, Reply>(method: Method<Request, Reply>, request: Request, how: How): Promise<Reply> {
    return this.run({ ...how, write: true }, (server) => server.call(method, request, how));
  }

  /** For a write that must not apply twice. An attempt is told whether an earlier one may have reached a server. */
  writeOnce<T>(signal: AbortSignal | undefined, attempt: (server: Server, retry: boolean) => Promise<T>): Promise<T> {
    let firstSent: number | undefined;
    return this.run({ write: true, signal }, async (server) => {
      const sent = now();
      const tooLate = () => firstSent !== undefined && now() - firstSent >= retryWindowMs;
      try {
        if (!tooLate()) {
          const reply = await attempt(server, firstSent !== undefined);
          if (!tooLate()) return reply;
        }
      } catch (error) {
        if (!(error instanceof Fault && error.unsent)) firstSent ??= sent;
        throw error;
      }
      throw inDoubt('an attempt got no answer, and is too long ago for a server to recognise its retry');
    });
  }

  #judge(failed: boolean): void {
    const wasOpen = this.#failures >= breakerFailures;
    this.#failures = failed ? this.#failures + 1 : 0;
    this.#openUntil = now() + breakerPauseMs;
    if (wasOpen === this.#failures >= breakerFailures) return;
    this.observer.warn(wasOpen ? 'the servers are back' : 'the servers are away; fetches fall back to their loaders');
    this.observer.guard(() => this.observer.hooks.breaker?.(!wasOpen));
  }
}

/** Fails an attempt whose items all failed for want of the server or its store, so that another server is tried. */
export function checkReads<T>(server: Server, items: (T | Fault)[]): (T | Fault)[] {
  if (items.every((item) => isAway(item) && (item.ofServer || !(item.ofKey || item.overloaded)))) throw items[0] as Fault;
  if (items.some((item) => item instanceof Fault && item.ofServer)) server.shun();
  return items;
}
