import type { Core } from './core';
import { millis } from './settings';
import { backoff, deferred, now, sleep } from './time';
import type { Server } from './transport/server';
import { rpc } from './wire';

/**
 * Keeps up to 1,000 leases alive with a HoldLease stream, and with another if that one's server goes away. The server
 * takes the closing of a stream for a failed rebuild, so all stay open until the leases have ended.
 */
export class Hold {
  readonly #confirmed = deferred();
  readonly #closing = new AbortController();
  readonly #streams = new Set<() => void>();
  /** Resolves when a server has the leases, or none will. */
  readonly confirmed = this.#confirmed.promise;

  constructor(core: Core, leases: { key: string; leaseToken: string }[], prefer?: Server) {
    this.#keep(core, leases, prefer).catch((error: unknown) => core.observer.warnSeldom('cannot hold a lease', error)).finally(this.#confirmed.resolve);
  }

  close(): void {
    this.#closing.abort();
    for (const close of this.#streams) close();
  }

  async #keep({ fleet, settings }: Core, leases: { key: string; leaseToken: string }[], prefer?: Server): Promise<void> {
    const { signal } = this.#closing;
    const until = now() + settings.maxHoldMs;
    for (let attempt = 0; now() < until && !signal.aborted; attempt++) {
      const server = fleet.members.inOrder(prefer).at(0);
      if (server) {
        const lost = await new Promise<boolean>((resolve, reject) => {
          const close = server.stream(rpc.hold, { namespace: settings.namespace, leases, maxHoldMs: millis(until - now()) }, {
            reply: () => this.#confirmed.resolve(),
            frozen: () => resolve(true),
            end: (fault) => {
              this.#streams.delete(close);
              if (fault && !fault.away) reject(fault);
              else resolve(fault !== undefined);
              if (fault?.away && !fault.ofKey) server.shun();
            },
          });
          this.#streams.add(close);
        });
        if (!lost) return;
      }
      await sleep(backoff(attempt, 10, 250), signal);
      fleet.members.reconnect();
    }
  }
}
