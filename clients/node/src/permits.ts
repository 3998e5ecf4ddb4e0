import { deferred, race } from './time';

/** A semaphore. Its queue has one place for each caller that still waits. */
export class Permits {
  readonly #queue = new Set<() => void>();

  constructor(private free: number) {}

  tryTake(): boolean {
    if (this.free === 0) return false;
    this.free--;
    return true;
  }

  async take(signal: AbortSignal, until?: number): Promise<void> {
    if (this.tryTake()) return;
    const { promise, resolve } = deferred();
    this.#queue.add(resolve);
    try {
      await race(promise, signal, until);
    } catch (error) {
      if (!this.#queue.delete(resolve)) this.give();
      throw error;
    }
  }

  give(): void {
    for (const next of this.#queue) {
      this.#queue.delete(next);
      next();
      return;
    }
    this.free++;
  }
}
