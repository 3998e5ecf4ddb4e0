/** Counts the loads without Corral that no server has yet been told of. */
export class FallbackTally {
  #unreported = 0;

  add(loads: number): void {
    this.#unreported += loads;
  }

  /** Takes the count for a call to carry. A server reads it only from a call that succeeds, so add it again after a failure. */
  take(): number {
    const loads = Math.min(this.#unreported, 2 ** 32 - 1);
    this.#unreported = 0;
    return loads;
  }
}
