// Checks what callers pass, and fills in the defaults.
import { hostname } from 'node:os';
import { quote } from './errors';
import { distinct, maxNameBytes, storedKey } from './names';
import type { FetchOptions, L1Options, Options, Policy, Pool, PutOptions } from './types';

export const forever = 10 * 365 * 24 * 3_600_000;
export const hour = 3_600_000;
const maxWaitMs = 60_000;
const maxCount = 2 ** 31 - 1;

export type Settings = ReturnType<typeof settle>;

export function settle(options: Options) {
  const namespace = options.namespace?.trim() || 'default';
  const token = options.token?.trim() ?? '';
  const name = options.name?.trim() || `${hostname().replace(/[^ -~]/g, '').slice(0, 52)}:${process.pid}`;
  if (!/^[\w.-]{1,64}$/.test(namespace)) {
    throw new RangeError(`corral: namespace is ${quote(namespace)}, want up to 64 letters, digits, ".", "_" and "-"`);
  }
  if (!/^[ -~]*$/.test(token)) throw new RangeError('corral: token must be printable ASCII on one line');
  if (!/^[ -~]{1,64}$/.test(name)) throw new RangeError('corral: name must be up to 64 bytes of printable ASCII');
  checkSwitch('tls', options.tls);
  checkSwitch('l1', options.l1);
  if (options.logger && typeof options.logger.warn !== 'function') throw new TypeError('corral: logger must have a method warn');
  const pools = Object.entries(options.poolsByPrefix ?? {}).sort(([a], [b]) => b.length - a.length);
  if (options.pool) pools.push(['', options.pool]);
  for (const [, pool] of pools) checkPool(pool);
  return {
    namespace, token, name,
    timeoutMs: within('timeoutMs', options.timeoutMs ?? 1000, 10, hour),
    waitMs: within('waitMs', options.waitMs ?? 30_000, 0, maxWaitMs),
    maxHoldMs: within('maxHoldMs', options.maxHoldMs ?? 60_000, 1, hour),
    leaseTtlMs: millis(within('leaseTtlMs', options.leaseTtlMs ?? 0, 0, hour)),
    maxWaiters: count('maxWaiters', options.maxWaiters ?? 0, 0),
    maxRefreshes: count('maxRefreshes', options.maxRefreshes ?? 16, 1),
    maxFallbacks: count('maxFallbacks', options.maxFallbacks ?? 16, 1),
    l1: options.l1 ? settleL1(options.l1 === true ? {} : options.l1) : undefined,
    poolOf: (key: string) => pools.find(([prefix]) => key.startsWith(prefix))?.[1],
  };
}

/** Text from an environment variable would turn it on, whatever it said. */
function checkSwitch(name: string, value: unknown): void {
  if (value && value !== true && typeof value !== 'object') throw new TypeError(`corral: ${name} must be true, false or an object`);
}

function settleL1(options: L1Options): Required<L1Options> {
  return {
    maxBytes: Math.floor(within('l1.maxBytes', options.maxBytes ?? 32 << 20, 1, Number.MAX_SAFE_INTEGER)),
    lifetimeMs: within('l1.lifetimeMs', options.lifetimeMs ?? 10_000, 1),
    prefixes: checkPrefixes(options.prefixes ?? []),
  };
}

export function checkPrefixes(prefixes: readonly string[]): string[] {
  if (typeof prefixes === 'string' || prefixes.length >= 1000 || !prefixes.every((prefix) => isName(prefix, maxNameBytes))) {
    throw new RangeError(`corral: prefixes must be a list of under 1,000 strings, each of 1 to ${maxNameBytes} bytes`);
  }
  return [...prefixes];
}

export function checkPut<T>(options: PutOptions<T>): void {
  within('ttlMs', (options as Partial<Policy> | undefined)?.ttlMs, 1);
  if (options.staleMs !== undefined) within('staleMs', options.staleMs, 0);
  if (options.staleIfErrorMs !== undefined) within('staleIfErrorMs', options.staleIfErrorMs, 0);
  if (options.jitter !== undefined) within('jitter', options.jitter, 0, 1);
  if (options.compressFrom !== undefined) within('compressFrom', options.compressFrom, 0);
}

export function checkFetch<T>(options: FetchOptions<T>, loader: unknown): void {
  checkPut(options);
  if (options.notFoundTtlMs !== undefined) within('notFoundTtlMs', options.notFoundTtlMs, 1);
  if (options.beta !== undefined) within('beta', options.beta, 0, Number.MAX_VALUE);
  if (options.waitMs !== undefined) within('waitMs', options.waitMs, 0, maxWaitMs);
  if (options.pool) checkPool(options.pool);
  if (options.tags) distinct(options.tags).forEach(storedKey);
  if (typeof loader !== 'function') throw new TypeError('corral: the loader must be a function');
}

function checkPool(pool: Pool): void {
  if (!isName(pool.name, 128)) throw new RangeError("corral: a pool's name must be a string of 1 to 128 bytes");
  count("a pool's limit", pool.limit, 1);
}

function isName(name: unknown, maxBytes: number): boolean {
  return typeof name === 'string' && name !== '' && name.isWellFormed() && Buffer.byteLength(name) <= maxBytes;
}

export function within(name: string, value: unknown, lowest: number, highest = Infinity): number {
  if (typeof value !== 'number') throw new TypeError(`corral: ${name} must be a number, not ${typeof value}`);
  if (value >= lowest && value <= highest) return value;
  throw new RangeError(`corral: ${name} is ${value}, want ${highest === Infinity ? `at least ${lowest}` : `${lowest} to ${highest}`}`);
}

export function count(name: string, value: unknown, lowest: number, highest = maxCount): number {
  const number = within(name, value, lowest, highest);
  if (!Number.isInteger(number)) throw new RangeError(`corral: ${name} is ${number}, want a whole number`);
  return number;
}

/** Converts a time for a request. It rounds up, since the API reads 0 as "the default". */
export function millis(ms: number): number {
  return Math.ceil(Math.min(Math.max(ms, 0), forever));
}

export function wirePolicy({ ttlMs, staleMs = 0, staleIfErrorMs = 0, jitter }: Policy) {
  return { ttlMs: millis(ttlMs), staleMs: millis(staleMs), staleIfErrorMs: millis(staleIfErrorMs), jitter };
}
