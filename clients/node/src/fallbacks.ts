import type { Core } from './core';
import type { Job } from './job';
import { Permits } from './permits';
import { WaitOver, race } from './time';

/** A load that callers share. */
interface Flight {
  job: Job<unknown>;
  callers: number;
  started: boolean;
  abandon: AbortController;
  done: Promise<void>;
}

/** Runs loaders while Corral is away, at most maxFallbacks at a time. */
export class Fallbacks {
  readonly #permits: Permits;
  /** For each key, the load that is running, and the one that is next. */
  readonly #running = new Map<string, Promise<void>>();
  readonly #queued = new Map<string, Flight>();

  constructor(private readonly core: Core) {
    this.#permits = new Permits(core.settings.maxFallbacks);
  }

  /** Runs a job for one caller. until limits only the time in the queue. */
  async alone<T>(job: Job<T>, signal: AbortSignal | undefined, until: number): Promise<void> {
    await this.core.life.bound(signal, (both) => this.#permits.take(both, until));
    this.core.fellBack.add(1);
    await race(job.load(signal).finally(() => this.#permits.give()), signal);
  }

  /**
   * Returns the next load of the job's one key when it has ended: this job, unless another was queued first. Callers
   * share only a load that starts after they arrived, as one that is running may predate their last write.
   */
  async share<T>(job: Job<T>, signal: AbortSignal | undefined, until: number): Promise<Job<unknown>> {
    const key = job.tasks[0].stored;
    const flight = this.#queued.get(key) ?? this.#queue(key, job);
    flight.callers++;
    try {
      await race(flight.done, signal, until).catch((error: unknown) => {
        if (error instanceof WaitOver && flight.started) return race(flight.done, signal);
        throw error;
      });
      return flight.job;
    } finally {
      if (--flight.callers === 0 && this.#queued.get(key) === flight) this.#queued.delete(key);
      if (flight.callers === 0 && !flight.job.tasks[0].legacy) flight.abandon.abort(signal?.reason);
    }
  }

  #queue(key: string, job: Job<unknown>): Flight {
    const abandon = new AbortController();
    const done = this.core.life.bound(abandon.signal, async (signal) => {
      await race(this.#running.get(key) ?? Promise.resolve(), signal);
      await this.#permits.take(signal);
      if (this.#queued.get(key) === flight) this.#queued.delete(key);
      flight.started = true;
      this.core.fellBack.add(1);
      const load = job.load(signal).finally(() => {
        this.#permits.give();
        if (this.#running.get(key) === load) this.#running.delete(key);
      });
      this.#running.set(key, load);
      await load;
    });
    const flight = { job, callers: 0, started: false, abandon, done };
    this.#queued.set(key, flight);
    return flight;
  }
}
