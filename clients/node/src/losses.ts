import { quote } from './errors';
import type { Observer } from './observer';

/**
 * The caller that loads a value gets the loader's own, and every other caller what JSON made of it. A test that fetches
 * once never sees the difference, so each kind of it is logged, once.
 */
export class Losses {
  readonly #logged = new Set<string>();

  constructor(private readonly observer: Observer) {}

  /** Takes a value that JSON.stringify has accepted, and so has no cycle outside an object with toJSON. */
  check(key: string, value: unknown): void {
    const todo = [value];
    while (todo.length > 0) {
      const next = todo.pop();
      if (typeof next === 'number' && !Number.isFinite(next)) this.#log(key, String(next));
      if (typeof next !== 'object' || next === null) continue;
      const kind = Object.prototype.toString.call(next);
      if (kind !== '[object Object]' && kind !== '[object Array]') this.#log(key, kind.slice(8, -1));
      else if (!('toJSON' in next)) for (const child of Object.values(next)) todo.push(child);
    }
  }

  #log(key: string, kind: string): void {
    if (this.#logged.has(kind)) return;
    this.#logged.add(kind);
    this.observer.warn(`JSON does not keep the ${kind} in the value of ${quote(key)}: other callers get something else; convert it, or give a codec`);
  }
}
