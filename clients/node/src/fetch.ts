import type { Answer } from './asker';
import type { Core } from './core';
import { Job, type Recipe, type Task } from './job';
import type { Lease } from './leases';
import { nesting, type Frame } from './parts';
import { now, race } from './time';
import { Fault } from './transport/fault';
import type { BatchLoader, FetchOptions, Loader, Result } from './types';
import { Want } from './want';
import { maxBatchItems } from './wire';
import { invalidate } from './writes';

export function asBatch<T>(loader: Loader<T>): BatchLoader<T> {
  return async ([[key, item]]) => [[key, await loader(item)]];
}

const isPending = (want: { next: unknown }) => want.next !== undefined;

/**
 * One use of fetch or fetchMany. It goes in rounds: ask for the keys that are pending, then load those that have
 * fallen to this caller. It never waits for others while it has a lease, so overlapping fetches cannot deadlock.
 */
export class Fetch<T> implements Recipe<T> {
  readonly nesting = nesting();
  /** The loader that this fetch is a part of. */
  readonly outer: Frame | undefined = this.nesting?.apart ? undefined : this.nesting?.frame;
  readonly requireFresh: boolean;
  readonly wants: Want<T>[];
  readonly #start = now();
  /** When it last began to ask. A part's ends count from then, so that they are never late. */
  askedAt = this.#start;
  /** It waits for other callers no later than this. */
  readonly #until: number;

  constructor(readonly core: Core, keys: string[], readonly options: FetchOptions<T>, readonly loader: BatchLoader<T>, private readonly batch: boolean) {
    this.requireFresh = Boolean(options.requireFresh || options.forceRefresh || this.outer?.requireFresh);
    this.#until = this.#start + (options.waitMs ?? core.settings.waitMs);
    this.wants = keys.map((key) => new Want(this, key));
  }

  /** Ends each want, and resolves to the first one's result or throws the first failure. A direct hit awaits only its read. */
  async run(): Promise<Result<T> | undefined> {
    const { core, options, outer, wants } = this;
    const { hooks } = core.observer;
    const { direct: reader, life } = core;
    life.admit(options.signal);
    try {
      if (reader && !this.requireFresh) {
        const mark = options.l1 === false ? undefined : core.l1?.mark();
        const hits = wants.length === 1
          ? [await race(reader.read(wants[0].request.key, outer !== undefined), options.signal)]
          : await race(reader.readAll(wants.map((want) => want.request.key), outer !== undefined), options.signal);
        for (let i = 0; i < hits.length; i++) wants[i].takeDirect(hits[i], mark, reader.vouchers);
      }
      while (wants.some(isPending)) await this.#round(wants.filter(isPending));
    } finally {
      life.leave();
    }
    for (const { request, legacy, result, direct, failed } of wants) {
      if (direct) core.direct?.vouchers.count(request.key);
      if (legacy) outer?.inherit(core, legacy);
      if (hooks.fetch) core.observer.guard(() => hooks.fetch?.({ name: options.name, source: result?.source, direct, durationMs: now() - this.#start, error: failed?.error }));
    }
    for (const { failed } of wants) if (failed) throw failed.error;
    return wants[0]?.result;
  }

  /** Asks for every pending key at once. If all of them need to wait, and there is time, it waits for one batch's worth. */
  async #round(pending: Want<T>[]): Promise<void> {
    const waits = now() < this.#until && pending.every((want) => want.next === 'wait');
    const impatient = now() >= this.#until;
    const asked = waits ? pending.slice(0, maxBatchItems) : pending;
    const answers = await this.#ask(asked, waits ? this.#until : 0);
    // A grant makes the server return without waiting for the other keys.
    const granted = answers.some((answer) => answer.lease);
    const tasks: Task<T>[] = [];
    const needed = new Map<Want<T>, Task<T>>();
    const refreshed: Want<T>[] = [];
    const following = new Map<Want<T>, Lease>();
    const cutOff: Want<T>[] = [];
    asked.forEach((want, i) => {
      const answer = answers[i];
      const { response, lease } = answer;
      want.next = undefined;
      if (!response) {
        if (this.#isCutOff(want, answer)) cutOff.push(want);
        return;
      }
      const step = want.consider(response, !granted && (impatient || answer.waitedUntil >= this.#until));
      if (step !== 'serve-and-refresh' && step !== 'rebuild' && step !== 'pass') return;
      if (!lease || lease.claim()) {
        const task = want.task(answer);
        tasks.push(task);
        if (step === 'serve-and-refresh') refreshed.push(want);
        else needed.set(want, task);
      } else if (step === 'rebuild') following.set(want, lease);
    });
    if (needed.size > 0) await this.#rebuild(tasks, needed);
    else if (tasks.length > 0) this.#refresh(tasks, refreshed);
    if (cutOff.length > 0) await this.#fallBack(cutOff);
    for (const [want, lease] of following) await this.#follow(want, lease);
  }

  async #ask(wants: Want<T>[], until: number): Promise<Answer[]> {
    const { core, options, nesting } = this;
    // With a wait token the mark stays, since the answer may be that of a wait which was sent earlier.
    if (options.l1 !== false) for (const want of wants) if (!want.request.waitToken) want.mark = core.l1?.mark();
    this.askedAt = now();
    try {
      core.life.signal.throwIfAborted();
      // A call inside a loader is shared with nobody, so that the server sees every wait that could close a cycle.
      if (wants.length === 1 && !nesting) return [await core.asker.one(wants[0].request, until, options.signal)];
      return await core.asker.many(wants.map((want) => want.request), until, options.signal, until ? nesting?.frame.holding(core) : undefined);
    } catch (error) {
      return wants.map(() => ({ error, waitedUntil: 0 }));
    }
  }

  /** Takes in a failed request, and returns whether the want must be loaded without Corral. */
  #isCutOff(want: Want<T>, { error, waitedUntil }: Answer): boolean {
    if (want.direct && error instanceof Fault) return false;
    if (!(error instanceof Fault && (error.away || error.rejected))) want.interrupted(error);
    // Only a request that does not wait can tell whether Corral is away.
    else if (waitedUntil && error.away && !error.overloaded && now() < this.#until) want.next = 'ask';
    else {
      this.core.observer.warnSeldom('fetching without the cache', error);
      const standIn = this.requireFresh ? undefined : this.core.l1?.standIn(want.request.key, this.options);
      if (!standIn) return true;
      want.result = standIn;
      want.legacy = { tags: standIn.tags, freshUntil: 0, provisionalUntil: Infinity, spoiled: true };
    }
    return false;
  }

  async #rebuild(tasks: Task<T>[], needed: Map<Want<T>, Task<T>>): Promise<void> {
    const { core, options } = this;
    const job = new Job(this, tasks, this.nesting?.frame);
    // A caller gives up on its own loader only if it has something else to serve.
    const until = [...needed.keys()].every((want) => want.result) ? this.#until : Infinity;
    const caller = new AbortController();
    try {
      await race(job.rebuild(caller.signal), options.signal, until);
    } catch (error) {
      caller.abort(error);
      for (const want of needed.keys()) want.interrupted(error);
      return;
    }
    for (const [want, task] of needed) {
      want.loaded(task, task.lease ? 'rebuilt' : 'pass');
      // The old value would go on being served as fresh.
      if (options.forceRefresh && task.lease?.refused) await invalidate(core, { keys: [want.key] }, options.signal).catch((error: unknown) => want.fail(error));
    }
  }

  /** If maxRefreshes are running, it gives the leases up for a later caller to take. */
  #refresh(tasks: Task<T>[], wants: Want<T>[]): void {
    const { life, leases, observer, refreshes } = this.core;
    if (!refreshes.tryTake()) {
      life.spawn(() => leases.end(tasks.flatMap(({ lease }) => lease ?? [])));
      for (const task of tasks) task.publish();
      return;
    }
    observer.guard(() => new Job(this, tasks).refresh());
    for (const { result } of wants) if (result) result.refreshing = true;
  }

  /** The lease was granted after both callers arrived, so both may have its result. A failure is the claimant's alone. */
  async #follow(want: Want<T>, lease: Lease): Promise<void> {
    try {
      const entry = await race(lease.shared.promise, this.options.signal, this.#until);
      if (!entry || !want.take(entry, 'hit')) want.next = 'wait';
    } catch (error) {
      want.interrupted(error);
    }
  }

  async #fallBack(wants: Want<T>[]): Promise<void> {
    const { core: { fallbacks }, options: { signal }, nesting } = this;
    const job = new Job(this, wants.map((want) => want.task()), nesting?.frame);
    try {
      // A nested load does not queue, for the load ahead may need the permit that this one's parent has.
      if (nesting) await race(job.load(signal), signal);
      else if (this.batch) await fallbacks.alone(job, signal, this.#until);
      else {
        const ran = await fallbacks.share(job, signal, this.#until);
        const [{ failed, entry }] = ran.tasks;
        if (ran !== job) {
          if (failed) return wants[0].loadFailed(failed.error);
          if (entry && wants[0].take(entry, 'fallback')) return;
          await fallbacks.alone(job, signal, this.#until);
        }
      }
      wants.forEach((want, i) => want.loaded(job.tasks[i], 'fallback'));
    } catch (error) {
      for (const want of wants) want.interrupted(error);
    }
  }
}
