import type { Answer, Request } from './asker';
import { decode, unpack } from './codec';
import type { DirectHit } from './direct/reader';
import type { Vouchers } from './direct/vouchers';
import { BusyError, CorralError, FailingError, messageOf, quote } from './errors';
import type { Fetch } from './fetch';
import { Task } from './job';
import type { Mark } from './l1';
import type { Lease } from './leases';
import { storedKey } from './names';
import { legacyOf, type Legacy } from './parts';
import { resultOf } from './result';
import { drawsFrom, isDue, leadOf, nextStep, refreshSlackMs, type Step } from './rules';
import { forever } from './settings';
import { WaitOver } from './time';
import type { Result, Source } from './types';
import type { AcquireLeaseResponse, Entry } from './wire';

const defaultRetryAfterMs = 100;

/** One key within one fetch, with its progress. It ends with a result or has failed. */
export class Want<T> {
  readonly request: Request;
  /** What it needs of the next round: a request that is answered at once, one that waits, or nothing. */
  next: 'ask' | 'wait' | undefined = 'ask';
  /** Until the want ends, this is a spare: what to serve if nothing better comes. */
  result?: Result<T>;
  legacy?: Legacy;
  failed?: { error: unknown };
  /** The result is a direct hit. */
  direct = false;
  /** Taken before the request that is being answered, for L1. */
  mark?: Mark;
  #rejected = 0;
  #retryAfterMs = 0;
  /** It asks for fresh values only, and so will not be offered its spare again. */
  #keepsSpare = false;

  constructor(private readonly fetch: Fetch<T>, readonly key: string) {
    const { core, options, nesting, requireFresh } = fetch;
    const stored = storedKey(key);
    if (nesting?.frame.loads(core, stored)) throw new CorralError('recursion', `key ${quote(key)} is fetched by its own loader`);
    // A nested load takes no slot: the load around it may have the last one.
    const pool = nesting ? undefined : (options.pool ?? core.settings.poolOf(key));
    const minFreshMs = options.forceRefresh ? 2 * forever : 0;
    this.request = { key: stored, pool: pool?.name, poolLimit: pool?.limit, beta: options.beta, requireFresh, minFreshMs };
  }

  /** Ends the want with a direct hit, unless that is due for an early refresh: then it is kept in reserve. */
  takeDirect(hit: DirectHit | undefined, mark: Mark | undefined, vouchers: Vouchers): void {
    if (!hit) return;
    const { entry, mayRefresh } = hit;
    this.mark = mark;
    const lead = leadOf(entry.rebuildMs, this.request.beta);
    const due = mayRefresh && drawsFrom(lead, entry.freshForMs) === 0 && isDue(lead, entry.freshForMs, Math.random());
    this.direct = this.take(entry);
    this.#rejected = 0;
    if (!this.direct) return;
    if (due) this.request.minFreshMs = entry.freshForMs + vouchers.current.errorMs + refreshSlackMs;
    else this.next = undefined;
  }

  /** Takes in an answer, and takes the step that follows unless that needs a loader. */
  consider(response: AcquireLeaseResponse, waitedOut: boolean): Step {
    const { request, fetch: { core, options, outer } } = this;
    const { entry } = response;
    // The first entry that a forced refresh sees is the one that it must replace.
    const replacing = options.forceRefresh && request.minFreshMs;
    request.minFreshMs = 0;
    request.waitToken ||= response.waitToken;
    this.#retryAfterMs = response.retryAfterMs;
    this.direct = false;
    if (!this.#keepsSpare) this.result = this.legacy = undefined;
    const usable = entry !== undefined && !replacing && this.take(entry);
    const spareOnly = usable && outer !== undefined && !outer.accepts(core, entry);
    const step = nextStep(response, { waitedOut, usable, spareOnly, rejected: this.#rejected });
    if (step === 'reject') {
      request.rejectVersion = entry?.version;
      this.next = 'ask';
    } else if (step === 'wait') {
      if (spareOnly) request.requireFresh = this.#keepsSpare = true;
      this.next = 'wait';
    } else if (step === 'busy') {
      this.interrupted(new WaitOver());
    } else if (step === 'failing') {
      this.#refuse(new FailingError(this.key, response.retryAfterMs, response.failure?.message ?? ''));
    } else if (step === 'unknown') {
      this.fail(new CorralError('refused', `unknown outcome ${response.outcome}`));
    }
    return step;
  }

  /** Makes an entry the result, and offers it to L1, if it decodes. A source says that another caller loaded it. */
  take(entry: Entry, source?: Source): boolean {
    const { core, options, outer } = this.fetch;
    try {
      const data = entry.notFound ? undefined : unpack(entry.value);
      this.result = resultOf((data && decode(data, options.codec)) as T, entry, source);
      if (outer) this.legacy = legacyOf(entry, this.fetch.askedAt);
      if (this.mark && !source) core.l1?.admit(this.key, this.request.key, entry, data, this.result.value, options, this.mark);
      return true;
    } catch (error) {
      core.observer.warnSeldom('rebuilding an entry that does not decode', `${quote(this.key)}: ${messageOf(error).split(/[,"']/)[0]}`);
      this.#rejected++;
      return false;
    }
  }

  task(answer?: Answer, lease: Lease | undefined = answer?.lease): Task<T> {
    return new Task(this.key, this.request.key, lease, this.fetch.askedAt + (answer?.response?.provisionalMs ?? Infinity));
  }

  /** Ends the want with what its own loader gave. */
  loaded(task: Task<T>, source: Source): void {
    if (task.failed) {
      this.loadFailed(task.failed.error);
      if (this.failed) this.legacy = task.legacy;
      return;
    }
    this.legacy = task.legacy;
    this.result = resultOf(task.value as T, task.entry, task.legacy?.spoiled ? 'stale' : source);
    this.result.tags = task.legacy?.tags.slice() ?? [];
  }

  loadFailed(error: unknown): void {
    if (this.result) this.fetch.core.observer.warnSeldom('serving a stale value after a failed load', error);
    else this.fail(error);
  }

  /** Ends the want with the error of a request or of a wait. */
  interrupted(error: unknown): void {
    if (error instanceof WaitOver) this.#refuse(new BusyError(this.key, this.#retryAfterMs || defaultRetryAfterMs));
    else this.fail(error);
  }

  fail(error: unknown): void {
    this.result = this.legacy = undefined;
    this.direct = false;
    this.failed = { error };
  }

  #refuse(error: CorralError): void {
    const { options } = this.fetch;
    if (this.result) return;
    if ('fallbackValue' in options) this.result = resultOf(options.fallbackValue as T, undefined, 'fallback_value');
    else this.fail(error);
  }
}
