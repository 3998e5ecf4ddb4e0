// Lets the conformance runner drive the Node client. The README of the conformance directory describes its lines.
import { createInterface } from 'node:readline';
import { connect, CorralError } from '@corral-cache/client';

class LoaderError extends Error {}

let client;
let policy;
/** Counts the direct hits of the fetch that is running. */
let direct = 0;
/** What ends each running loader. */
const loaders = [];

const emit = (event) => process.stdout.write(`${JSON.stringify(event)}\n`);

async function loadMany(items) {
  emit({ event: 'loading', keys: [...items.keys()].sort() });
  const answer = await new Promise((resolve) => loaders.push(resolve));
  if (answer.error) throw new LoaderError(answer.error);
  for (const item of items.values()) {
    item.tag(...(answer.tags ?? []));
    if (answer.do_not_store) item.doNotStore();
  }
  return new Map(Object.entries(answer.values ?? {}));
}

const operations = {
  async connect(c) {
    client = connect(c.addresses, {
      namespace: c.namespace,
      timeoutMs: c.timeout_ms || undefined,
      pool: c.pool ? { name: c.pool, limit: c.pool_limit } : undefined,
      maxWaiters: c.max_waiters,
      l1: c.l1_ms > 0 && { lifetimeMs: c.l1_ms },
      valkey: c.valkey,
      hooks: { fetch: (stats) => (direct += stats.direct) },
    });
    policy = { ttlMs: c.ttl_ms, staleMs: c.stale_ms, staleIfErrorMs: c.stale_if_error_ms, beta: c.beta, jitter: 0, compressFrom: c.compress ? 1024 : undefined };
    if (c.l1_ms > 0) await client.waitForL1();
  },

  async fetch(c) {
    const options = { ...policy, waitMs: c.wait_ms, requireFresh: c.require_fresh, ...(c.fallback && { fallbackValue: c.fallback }) };
    if (c.many) return client.fetchManyResults(c.keys, options, loadMany);
    const [key] = c.keys;
    const result = await client.fetchResult(key, options, async (item) => (await loadMany(new Map([[key, item]]))).get(key));
    return result.value === undefined ? [] : [[key, result]];
  },

  put: (c) => client.putMany(Object.entries(c.values), policy),
  increment: async (c) => void (await client.increment(c.keys[0], 1, policy)),
  invalidate: async (c) => void (await client.invalidate({ keys: c.keys ?? [], tags: c.tags ?? [], soft: c.soft })),
};

function kindOf(error) {
  if (error instanceof LoaderError) return 'loader';
  return error instanceof CorralError && ['busy', 'failing', 'unavailable', 'in-doubt'].includes(error.code) ? error.code : 'other';
}

async function run(command) {
  const done = { event: 'done' };
  try {
    const results = [...((await operations[command.op](command)) ?? [])];
    done.results = Object.fromEntries(results.map(([key, { value, source, version }]) => [key, { value, source, stored: version !== undefined }]));
  } catch (error) {
    Object.assign(done, { error: kindOf(error), message: error.message });
  }
  emit({ ...done, direct });
  direct = 0;
}

for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  if (command.op === 'loaded') loaders.shift()(command);
  else void run(command);
}
process.exit();
