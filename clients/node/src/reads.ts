// Reads that never wait, load or use L1.
import { decode, unpack } from './codec';
import type { Core } from './core';
import { storedKey } from './names';
import { legacyOf, nesting } from './parts';
import { resultOf } from './result';
import { now } from './time';
import { Fault, itemsOf } from './transport/fault';
import { checkReads } from './transport/fleet';
import type { GetOptions, Result } from './types';
import { batches, rpc, type Entry } from './wire';

/** Returns each key's result, or undefined for a miss. */
export async function get<T>(core: Core, keys: string[], options: GetOptions<T>): Promise<(Result<T | undefined> | undefined)[]> {
  const around = nesting();
  const outer = around?.apart ? undefined : around?.frame;
  const stored = keys.map(storedKey);
  const askedAt = now();
  const hits = await core.direct?.readAll(stored, outer !== undefined);
  const entries = stored.map((_, i) => hits?.[i]?.entry);
  for (const key of stored.filter((_, i) => entries[i])) core.direct?.vouchers.count(key);
  for (const part of batches([...stored.keys()].filter((i) => !entries[i]))) {
    (await getEntries(core, part.map((i) => stored[i]))).forEach((entry, j) => (entries[part[j]] = entry));
  }
  return entries.map((entry) => {
    if (!entry || (outer && !outer.accepts(core, entry))) return undefined;
    const result = resultOf(entry.notFound ? undefined : decode(unpack(entry.value), options.codec), entry);
    outer?.inherit(core, legacyOf(entry, askedAt));
    return result;
  });
}

async function getEntries(core: Core, keys: string[]): Promise<(Entry | undefined)[]> {
  const { fleet, settings: { namespace } } = core;
  const one = async (key: string) => (await fleet.read((server) => server.call(rpc.get, { namespace, key }))).entry;
  if (keys.length === 1) return [await one(keys[0])];
  const request = { namespace, requests: keys.map((key) => ({ key })) };
  const items = await fleet.read(async (server) => checkReads(server, itemsOf(await server.call(rpc.batchGet, request), keys.length)));
  return Promise.all(items.map(async (item, i) => {
    if (!(item instanceof Fault)) return item.entry;
    if (item.leftOut || item.ofServer) return one(keys[i]);
    throw item;
  }));
}
