import type { Core } from './core';
import { messageOf, quote } from './errors';
import { Hold } from './hold';
import { backoff, deferred, now, race, sleep } from './time';
import { Fault, asFault, isAway, itemsOf, tooLarge } from './transport/fault';
import type { Server } from './transport/server';
import { batches, maxValueBytes, rpc, sizeOf, type Entry, type FillRequest, type FillResponse } from './wire';

/** How long callers load without a lease after a result that was not stored. */
const passMs = 1000;
const parallelReleases = 16;
/** Bounds the rebuilds whose results wait for a server to come back. */
const maxResends = 256;

/** The right to rebuild a key. Ending it with none of fill, failure and pass gives it up. */
export class Lease {
  fill?: Partial<FillRequest>;
  failure?: string;
  pass = false;
  filled?: FillResponse;
  /** Its Fill could not be stored, and became a pass. */
  refused = false;
  delivered = false;
  hold?: Hold;
  /** The result, if the callers that shared the grant may have it. */
  readonly shared = deferred<Entry | undefined>();
  #claimed = false;

  constructor(readonly key: string, readonly leaseToken: string, readonly server: Server) {}

  /** Returns true to only one of the callers that shared the grant, who must end the lease. */
  claim(): boolean {
    return !this.#claimed && (this.#claimed = true);
  }
}

/** Holds leases, and ends them. */
export class Leases {
  #resends = 0;

  constructor(private readonly core: Core) {}

  /**
   * Resolves once a server has confirmed the hold, so that a loader which blocks the event loop keeps its leases and
   * one which crashes the process frees them. It does not keep a loader waiting for a server that is away.
   */
  async hold(leases: Lease[]): Promise<void> {
    const confirmations = batches(leases).map((part) => {
      const hold = new Hold(this.core, part.map(({ key, leaseToken }) => ({ key, leaseToken })), part[0].server);
      for (const lease of part) lease.hold = hold;
      return hold.confirmed;
    });
    await race(Promise.all(confirmations), this.core.life.signal, now() + this.core.settings.timeoutMs / 2).catch(() => undefined);
  }

  /** Resolves after the first try, and then goes on trying for the leases that no server was there to take. */
  async end(leases: Lease[]): Promise<void> {
    if (leases.length === 0) return;
    const { life, observer, settings } = this.core;
    const undelivered = () => leases.filter((lease) => !lease.delivered);
    // The server that granted a lease has its record at hand, and can pass its pool slot straight to a waiter.
    await this.#deliver(leases, leases[0].server);
    // This alone does not keep the process alive: a script must be able to end while Corral is away.
    const resend = async () => {
      const until = ++this.#resends <= maxResends ? now() + settings.maxHoldMs : 0;
      while (undelivered().length > 0 && now() < until && (await sleep(backoff(0, 200, 200), life.signal))) await this.#deliver(undelivered());
      if (undelivered().length > 0) observer.warn(`no server took the result of the rebuild of ${quote(undelivered()[0].key)}`);
    };
    resend().catch((error: unknown) => observer.warn(`cannot end a lease: ${messageOf(error)}`)).finally(() => {
      this.#resends--;
      for (const lease of leases) lease.hold?.close();
    });
  }

  async #deliver(leases: Lease[], prefer?: Server): Promise<void> {
    const fills = leases.filter((lease) => lease.fill);
    for (const part of batches(fills, (lease) => sizeOf(lease.fill ?? {}))) await this.#fill(part, prefer);
    for (const part of batches(leases.filter((lease) => !lease.fill), undefined, parallelReleases)) {
      const faults = await Promise.all(part.map((lease) => this.#release(lease, prefer)));
      if (faults.some((fault) => fault?.away && !fault.ofKey)) return;
    }
  }

  /** A Fill that a server refuses turns into a pass. */
  async #fill(leases: Lease[], prefer?: Server): Promise<void> {
    const { fleet, observer, settings: { namespace } } = this.core;
    const requests = leases.map(({ fill, key, leaseToken }) => ({ ...fill, namespace, key, leaseToken }));
    const size = requests[0].value?.length ?? 0;
    let items: (FillResponse | Fault)[];
    if (size > maxValueBytes) items = [tooLarge(size)];
    else if (leases.length === 1) items = [await fleet.write(rpc.fill, requests[0], { prefer }).catch(asFault)];
    else {
      const all = await fleet.write(rpc.batchFill, { namespace, requests }, { prefer }).then((reply) => itemsOf(reply, leases.length)).catch(asFault);
      if (all instanceof Fault && !all.away) {
        for (const lease of leases) await this.#fill([lease], prefer);
        return;
      }
      items = all instanceof Fault ? leases.map(() => all) : all;
    }
    this.core.l1?.drop(leases.map(({ key }) => key));
    items.forEach((item, i) => {
      const lease = leases[i];
      if (!(item instanceof Fault)) {
        lease.filled = item;
        lease.delivered = true;
      } else if (!isAway(item) || (item.overloaded && !item.ofServer)) {
        observer.warn(`the rebuilt value of ${quote(lease.key)} cannot be stored: ${item.message}`);
        lease.fill = undefined;
        lease.pass = lease.refused = true;
      }
    });
  }

  async #release(lease: Lease, prefer?: Server): Promise<Fault | undefined> {
    const { fleet, observer, settings: { namespace } } = this.core;
    const { key, leaseToken, failure, pass } = lease;
    const request = { namespace, key, leaseToken, passMs: pass ? passMs : 0, failure: failure === undefined ? undefined : { message: failure } };
    const fault = await fleet.write(rpc.release, request, { prefer }).then(() => undefined, asFault);
    lease.delivered = !fault?.away;
    if (fault && lease.delivered) observer.warnSeldom('cannot release a lease', fault);
    return fault;
  }
}
