// Each write drops this client's copies when it ends, since it may have applied even if it failed.
import { randomUUID } from 'node:crypto';
import { encode } from './codec';
import type { Core } from './core';
import { quote } from './errors';
import { storedKey, storedNames } from './names';
import { checkPut, count, hour, millis, wirePolicy, within } from './settings';
import { Fault, asFault, inDoubt, itemsOf, tooLarge } from './transport/fault';
import type { Invalidation, PutOptions } from './types';
import { batches, maxValueBytes, rpc, sizeOf } from './wire';

/** A fault of only some keys does not keep the others from being invalidated. */
export async function invalidate(core: Core, what: Invalidation, signal?: AbortSignal): Promise<number> {
  const { keys, tags, all, soft, settleMs } = checkInvalidation(what);
  const parts = batches([...keys.map((key) => ({ key })), ...tags.map((tag) => ({ tag }))]).map((part) => ({
    keys: part.flatMap((name) => ('key' in name ? name.key : [])),
    tags: part.flatMap((name) => ('tag' in name ? name.tag : [])),
  }));
  let existed = 0;
  let first: Fault | undefined;
  try {
    for (const part of all ? [{ ...parts.at(0), all }, ...parts.slice(1)] : parts) {
      const request = { ...part, namespace: core.settings.namespace, soft, settleMs };
      const reply = await core.fleet.write(rpc.invalidate, request, { signal, waitMs: 'all' in part ? hour : 0 }).catch(asFault);
      if (!(reply instanceof Fault)) existed += reply.existed;
      else if (reply.ofKey) first ??= reply;
      else throw reply;
    }
  } finally {
    core.l1?.drop(keys, tags, all);
  }
  if (first) throw first;
  return existed;
}

/** A slip here would be reported as a success, and leave old values in use. */
export function checkInvalidation(what: Invalidation | undefined) {
  if (!what || Symbol.iterator in Object(what) || (what.keys ?? what.tags ?? what.all) === undefined) {
    throw new TypeError('corral: an invalidation needs { keys }, { tags } or { all: true }');
  }
  for (const name of Object.keys(what)) {
    if (!['keys', 'tags', 'all', 'soft', 'settleMs'].includes(name)) throw new TypeError(`corral: an invalidation has no field ${quote(name)}`);
  }
  for (const flag of ['all', 'soft'] as const) if (typeof (what[flag] ?? false) !== 'boolean') throw new TypeError(`corral: ${flag} must be true or false`);
  const settleMs = millis(within('settleMs', what.settleMs ?? 0, 0, hour));
  return { keys: storedNames(what.keys), tags: storedNames(what.tags), all: what.all === true, soft: what.soft === true, settleMs };
}

function writeRequest<T>(core: Core, key: string, options: PutOptions<T>) {
  checkPut(options);
  return { namespace: core.settings.namespace, key: storedKey(key), policy: wirePolicy(options), tags: storedNames(options.tags), requestId: randomUUID() };
}

function putRequest<T>(core: Core, key: string, value: T, options: PutOptions<T>) {
  const request = { ...writeRequest(core, key, options), value: encode(value, options) };
  if (!options.codec) core.losses.check(key, value);
  return request;
}

/** A value that is refused, as too large or because the store is full, still removes the old one. */
export async function put<T>(core: Core, values: (readonly [string, T])[], options: PutOptions<T>): Promise<void> {
  const { signal } = options;
  const requests = values.map(([key, value]) => putRequest(core, key, value, options));
  const unstored = new Set(requests.map(({ key }) => key));
  const faults: Fault[] = [];
  try {
    for (const part of batches(requests, sizeOf)) {
      const items = await putBatch(core, part, signal).catch((error: unknown) => part.map(() => asFault(error)));
      items.forEach((item, i) => (item instanceof Fault ? faults.push(item) : unstored.delete(part[i].key)));
      if (faults.some((fault) => !fault.ofKey)) break;
    }
  } finally {
    core.l1?.drop(requests.map(({ key }) => key));
  }
  if (faults.some((fault) => fault.ofValue)) await invalidate(core, { keys: [...unstored] }, signal);
  if (faults.length > 0) throw faults[0];
}

async function putBatch({ fleet, settings }: Core, requests: { value: Buffer }[], signal?: AbortSignal): Promise<unknown[]> {
  if (requests[0].value.length > maxValueBytes) throw tooLarge(requests[0].value.length);
  if (requests.length === 1) return [await fleet.write(rpc.put, requests[0], { signal })];
  return itemsOf(await fleet.write(rpc.batchPut, { namespace: settings.namespace, requests }, { signal }), requests.length);
}

export async function putIfVersion<T>(core: Core, key: string, value: T, version: string | undefined, options: PutOptions<T>): Promise<boolean> {
  if (version !== undefined && !(typeof version === 'string' && /^\d{1,19}$/.test(version))) {
    throw new TypeError("corral: the version must be a result's, or undefined");
  }
  const request = { ...putRequest(core, key, value, options), ifVersion: version ?? '0' };
  if (request.value.length > maxValueBytes) throw tooLarge(request.value.length);
  return core.fleet.writeOnce(options.signal, async (server, retry) => {
    const { stored } = await server.call(rpc.put, request, { signal: options.signal });
    // The first attempt may be what changed the version, on a key with too many writes since to remember it.
    if (retry && !stored) throw inDoubt('an attempt got no answer, and its retry found another version');
    return stored;
  }).finally(() => core.l1?.drop([request.key]));
}

export async function increment(core: Core, key: string, delta: number, options: PutOptions<never>): Promise<number> {
  const request = { ...writeRequest(core, key, options), delta: count('delta', delta, Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER) };
  const { value } = await core.fleet
    .writeOnce(options.signal, (server, retry) => server.call(rpc.increment, { ...request, retry }, { signal: options.signal }))
    .finally(() => core.l1?.drop([request.key]));
  if (!Number.isSafeInteger(Number(value))) throw new RangeError(`corral: the counter is now ${value}, which a number cannot hold`);
  return Number(value);
}
