// Lets the conformance runner drive the Node client. The README of the conformance directory describes its lines.
import { createInterface } from 'node:readline';
import { PassThrough } from 'node:stream';
import { connect, CorralError } from '@corral-cache/client';

class LoaderError extends Error {}

let settings;
let client;
let policy;
/** Counts the direct hits of the fetch that is running. */
let direct = 0;
/** The input of each running loader, innermost last. */
const loaders = [];

const emit = (event) => process.stdout.write(`${JSON.stringify(event)}\n`);

async function loadMany(items) {
  const input = new PassThrough({ objectMode: true });
  loaders.push(input);
  emit({ event: 'loading', keys: [...items.keys()].sort() });
  for await (const command of input) {
    if (command.nested) {
      await obey(command);
      continue;
    }
    if (command.error) throw new LoaderError(command.error);
    for (const item of items.values()) {
      item.tag(...(command.tags ?? []));
      if (command.do_not_store) item.doNotStore();
    }
    return Object.entries(command.values ?? {});
  }
}

function open(namespace, l1) {
  return connect(settings.addresses, {
    namespace,
    l1,
    timeoutMs: settings.timeout_ms || undefined,
    pool: settings.pool ? { name: settings.pool, limit: settings.pool_limit } : undefined,
    maxWaiters: settings.max_waiters,
    valkey: settings.valkey,
    hooks: { fetch: (stats) => (direct += stats.direct) },
  });
}

const clientFor = (c) => (c.namespace ? open(c.namespace) : client);
const only = (key, result) => (result?.value === undefined ? [] : [[key, result]]);

const operations = {
  async connect(c) {
    settings = c;
    client = open(c.namespace, c.l1_ms > 0 && { lifetimeMs: c.l1_ms });
    policy = { ttlMs: c.ttl_ms, staleMs: c.stale_ms, staleIfErrorMs: c.stale_if_error_ms, beta: c.beta, jitter: 0, compressFrom: c.compress ? 1024 : undefined };
    if (c.l1_ms > 0) await client.waitForL1();
  },

  async fetch(c) {
    const options = { ...policy, waitMs: c.wait_ms, requireFresh: c.require_fresh, endWithParts: c.end_with_parts, ...(c.fallback && { fallbackValue: c.fallback }) };
    if (c.many) return clientFor(c).fetchManyResults(c.keys, options, loadMany);
    const [key] = c.keys;
    return only(key, await clientFor(c).fetchResult(key, options, async (item) => new Map(await loadMany(new Map([[key, item]]))).get(key)));
  },

  get: async (c) => (c.many ? clientFor(c).getMany(c.keys) : only(c.keys[0], await clientFor(c).get(c.keys[0]))),
  put: (c) => client.putMany(Object.entries(c.values), policy),
  increment: async (c) => void (await client.increment(c.keys[0], 1, policy)),
  invalidate: async (c) => void (await client.invalidate({ keys: c.keys ?? [], tags: c.tags ?? [], soft: c.soft })),
};

function kindOf(error) {
  if (error instanceof LoaderError) return 'loader';
  return error instanceof CorralError && ['busy', 'failing', 'unavailable', 'in-doubt'].includes(error.code) ? error.code : 'other';
}

async function obey(command) {
  const run = () => operations[command.op](command);
  const done = { event: 'done' };
  try {
    const results = [...((await (command.apart ? client.apart(run) : run())) ?? [])];
    done.results = Object.fromEntries(results.map(([key, { value, source, version, tags }]) => [key, { value, source, tags, stored: version !== undefined }]));
  } catch (error) {
    Object.assign(done, { error: kindOf(error), message: error.message });
  }
  emit({ ...done, direct });
  direct = 0;
}

for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  if (command.op === 'loaded') loaders.pop().write(command);
  else if (command.nested) loaders.at(-1).write(command);
  else void obey(command);
}
process.exit();
