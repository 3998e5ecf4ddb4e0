import { randomUUID } from 'node:crypto';
import type { Core } from './core';
import { Lease } from './leases';
import { millis } from './settings';
import { WaitOver, now, race, sleep } from './time';
import { Fault, isAway, itemsOf } from './transport/fault';
import { checkReads } from './transport/fleet';
import type { Server } from './transport/server';
import { Outcome, batches, rpc, type AcquireLeaseRequest, type AcquireLeaseResponse, type LeaseName } from './wire';

const maxShared = 256;
/** Paces a caller whose waits all fail while its other requests are answered. */
const failedWaitPauseMs = 25;
const maxGatherMs = 100;

/** The part of a request that callers must agree on to share it. */
export type Request = Pick<AcquireLeaseRequest, 'key'> &
  Partial<Pick<AcquireLeaseRequest, 'pool' | 'poolLimit' | 'beta' | 'minFreshMs' | 'rejectVersion' | 'requireFresh' | 'waitToken'>>;

/** Has a response or an error. Its callers must not change it, and must claim its lease before they next await. */
export interface Answer {
  response?: AcquireLeaseResponse;
  error?: unknown;
  lease?: Lease;
  /** Until when the server was allowed to wait, or 0. */
  waitedUntil: number;
}

interface Terms {
  /** Until when the server may wait. With 0 it does not. */
  until: number;
  separateSlots?: boolean;
  holding?: LeaseName[];
}

function signature(r: Request): string {
  return JSON.stringify([r.key, r.pool, r.poolLimit, r.beta, r.minFreshMs, r.rejectVersion, r.requireFresh, r.waitToken]);
}

/**
 * Sends AcquireLease requests, and lets callers share them as far as P2 allows. A request is not cancelled with its
 * callers, since a grant in an answer that nobody read would block the key: such a lease is given up instead.
 */
export class Asker {
  /** The requests that leave together at the end of this turn of the event loop. */
  #gathering?: { places: Map<string, number>; requests: Request[]; answers: Promise<Answer[]> };
  /** The wait that newcomers may join, and how many are open, for each request. */
  readonly #waits = new Map<string, { joinable?: Promise<Answer>; open: number }>();
  /** The server counts a shared wait as one waiter, so maxWaiters is kept here too. */
  readonly #waiters = new Map<string, number>();

  constructor(private readonly core: Core) {}

  /** Asks for one key, in a call that other callers may share. */
  async one(request: Request, until: number, signal?: AbortSignal): Promise<Answer> {
    if (until) return (await this.#counted([request], async () => [await race(this.#wait({ ...request }, until), signal, until)]))[0];
    const batch = (this.#gathering ??= this.#gather());
    const id = signature(request);
    const place = batch.places.get(id) ?? batch.requests.push({ ...request }) - 1;
    batch.places.set(id, place);
    return (await race(batch.answers, signal))[place];
  }

  /** Asks for keys in calls of their own. Their grants take one pool slot together. */
  many(requests: Request[], until: number, signal?: AbortSignal, holding?: LeaseName[]): Promise<Answer[]> {
    if (until) return this.#counted(requests, (admitted) => race(this.#sendAll(admitted, { until, holding }), signal));
    return race(this.core.life.during(() => this.#sendAll(requests, { until })), signal);
  }

  #gather() {
    const requests: Request[] = [];
    const answers = this.core.life.during(async () => {
      await new Promise(setImmediate);
      this.#gathering = undefined;
      return this.#sendAll(requests, { until: 0, separateSlots: true });
    });
    return { places: new Map<string, number>(), requests, answers };
  }

  /**
   * Callers with equal wait tokens saw the same rebuild, so they may join a wait that has been sent. Without a token
   * its answer might predate a write that they have seen, so they gather, for longer the more waits are open.
   */
  #wait(request: Request, until: number): Promise<Answer> {
    const id = signature(request);
    const line = this.#waits.get(id) ?? { open: 0 };
    this.#waits.set(id, line);
    return (line.joinable ??= (async () => {
      const ahead = line.open++;
      if (!request.waitToken) {
        await sleep(Math.min(ahead, maxGatherMs));
        line.joinable = undefined;
      }
      const [answer] = await this.#sendAll([request], { until });
      if (request.waitToken) line.joinable = undefined;
      if (--line.open === 0) this.#waits.delete(id);
      return answer;
    })());
  }

  async #counted(requests: Request[], send: (admitted: Request[]) => Promise<Answer[]>): Promise<Answer[]> {
    const { maxWaiters } = this.core.settings;
    if (!maxWaiters) return send(requests);
    const add = ({ key }: Request, n: number) => {
      const sum = (this.#waiters.get(key) ?? 0) + n;
      if (sum > 0) this.#waiters.set(key, sum);
      else this.#waiters.delete(key);
    };
    const admitted = requests.filter(({ key }) => (this.#waiters.get(key) ?? 0) < maxWaiters);
    for (const request of admitted) add(request, 1);
    const answers = admitted.length > 0 ? await send(admitted).finally(() => admitted.forEach((request) => add(request, -1))) : [];
    return requests.map((request) => answers[admitted.indexOf(request)] ?? { error: new WaitOver(), waitedUntil: 0 });
  }

  async #sendAll(requests: Request[], terms: Terms): Promise<Answer[]> {
    const parts = batches(requests, undefined, terms.separateSlots ? maxShared : undefined);
    const answers = (await Promise.all(parts.map((part) => this.#send(part, terms)))).flat();
    const leases = answers.flatMap(({ lease }) => lease ?? []);
    if (leases.length > 0) {
      this.core.life.spawn(async () => {
        await new Promise(setImmediate);
        await this.core.leases.end(leases.filter((lease) => lease.claim()));
      });
    }
    return answers;
  }

  /** Asks again for the keys that the reply had no room for, or that their server, now shunned, turned away. */
  async #send(requests: Request[], terms: Terms): Promise<Answer[]> {
    const answers = await this.#call(requests, terms);
    if (requests.length === 1) return answers;
    return Promise.all(answers.map(async (answer, i) => {
      const again = answer.error instanceof Fault && (answer.error.leftOut || (answer.error.ofServer && !terms.until && answers.some((a) => a.response)));
      return again ? (await this.#call([requests[i]], { until: 0 }))[0] : answer;
    }));
  }

  /**
   * A wait that failed is repeated as a request that does not wait. That still finds a grant whose answer was lost,
   * and its failure means that Corral is away. After a refusal for too many waiters, the repeats do wait.
   */
  async #call(given: Request[], { until, separateSlots, holding }: Terms): Promise<Answer[]> {
    const { fleet, life, settings: { namespace, leaseTtlMs, maxWaiters } } = this.core;
    const requests = given.map((request) => ({ ...request, leaseTtlMs, maxWaiters, requestId: randomUUID(), waitMs: 0 }));
    let waitedUntil = until;
    let failedWait = 0;
    let refused = false;
    const attempt = async (server: Server): Promise<Answer[]> => {
      if (until && !waitedUntil) await sleep(failedWaitPauseMs);
      const limits = { waitMs: millis(waitedUntil - now()), signal: until ? life.signal : undefined };
      for (const request of requests) request.waitMs = limits.waitMs;
      try {
        const items = requests.length === 1
          ? [await server.call(rpc.acquire, { ...requests[0], namespace, holding }, limits)]
          : checkReads(server, itemsOf(await server.call(rpc.batchAcquire, { namespace, requests, separateSlots, holding }, limits), requests.length));
        return items.map((item, i) => {
          if (item instanceof Fault) return { error: item, waitedUntil };
          const lease = item.outcome === Outcome.OUTCOME_GRANTED ? new Lease(requests[i].key, item.leaseToken, server) : undefined;
          return { response: item, lease, waitedUntil };
        });
      } catch (error) {
        refused ||= isAway(error) && error.overloaded;
        failedWait = waitedUntil;
        waitedUntil = refused ? until : 0;
        throw error;
      }
    };
    try {
      return await (until ? fleet.run({ waitMs: until - now() }, attempt) : fleet.read(attempt));
    } catch (error) {
      if (until && isAway(error) && error.ofKey) await sleep(failedWaitPauseMs);
      return given.map(() => ({ error, waitedUntil: failedWait }));
    }
  }
}
