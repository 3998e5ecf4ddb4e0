// Times hits and their baselines in turns. It prints, for each, the elapsed and the CPU seconds of one call in every turn.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect, LRUCache, Valkey } from './client.mjs';

const [address, valkeyPort, rounds, steps] = process.argv.slice(2);
const options = { ttlMs: 3_600_000 };
const keys = Array.from({ length: 64 }, (_, i) => `product:${i}`);
/** 1 KB as JSON. */
const value = { id: 7, variants: Array.from({ length: 10 }, (_, id) => ({ id, name: 'A saddle of oiled leather', price: 149.5, stock: 12, colours: ['tan', 'black', 'red'] })) };

const loader = () => assert.fail('a key was not cached');
const valkey = new Valkey(Number(valkeyPort), '127.0.0.1');
const lru = new LRUCache({ max: 1000 });
const hooks = {};
const copying = connect(address, { timeoutMs: 10_000, hooks, l1: { lifetimeMs: 60_000 } });
const direct = connect(address, { timeoutMs: 10_000, hooks, valkey: `valkey://127.0.0.1:${valkeyPort}` });

/** Resolves once the client reads every key in the way that is to be timed. The hook is off while it is. */
async function prepare(client, isRight) {
  for (let tries = 0; ; tries++) {
    let right = 0;
    hooks.fetch = (stats) => (right += isRight(stats));
    await client.fetchMany(keys, options, loader);
    hooks.fetch = undefined;
    if (right === keys.length) return;
    assert.ok(tries < 2000, `never ${isRight}`);
    await sleep(10);
  }
}
const readsDirectly = () => prepare(direct, (stats) => stats.direct);
const hasCopies = () => prepare(copying, (stats) => stats.source === 'l1');

// Each has a loop of its own, so that V8 compiles each call as it would in an application.
const plainGets = async (key, n) => { while (n-- > 0) assert.equal(JSON.parse(await valkey.get(key)).id, 7); };
const directHits = async (key, n) => { while (n-- > 0) assert.equal((await direct.fetch(key, options, loader)).id, 7); };
const lookups = async (_, n) => { while (n-- > 0) if ((await lru.get(keys[n & 63])).id !== 7) assert.fail(); };
const l1Hits = async (_, n) => { while (n-- > 0) if ((await copying.fetch(keys[n & 63], options, loader)).id !== 7) assert.fail(); };

const operations = [
  { name: 'lookup', callers: 1, step: 10_000, run: lookups },
  { name: 'l1', callers: 1, step: 10_000, run: l1Hits, before: hasCopies },
  ...[1, keys.length].flatMap((callers) => [
    { name: `plain ${callers}`, callers, step: callers > 1 ? 1 : 32, run: plainGets },
    { name: `direct ${callers}`, callers, step: callers > 1 ? 1 : 32, run: directHits, before: readsDirectly },
  ]),
];

const cpuMs = ({ user, system } = process.cpuUsage()) => (user + system) / 1000;

/** A turn is a number of calls, not a time, so that a busy machine leaves V8 no less warm. */
async function turn({ callers, step, run, before }) {
  // Heartbeats and vouchers arrive only while the event loop turns.
  await sleep(1);
  await before?.();
  const [start, cpu] = [performance.now(), cpuMs()];
  await Promise.all(keys.slice(0, callers).map((key) => run(key, step * steps)));
  const calls = callers * step * steps;
  return { elapsed: (performance.now() - start) / 1000 / calls, cpu: (cpuMs() - cpu) / 1000 / calls };
}

for (const key of keys) {
  await direct.put(key, value, options);
  await valkey.set(key, JSON.stringify(value));
  lru.set(key, value);
}
const turns = Object.fromEntries(operations.map(({ name }) => [name, []]));
for (let i = 0; i < rounds * operations.length; i++) {
  const operation = operations[(i + Math.floor(i / operations.length)) % operations.length];
  turns[operation.name].push(await turn(operation));
}
// V8 was compiling during the first third.
for (const all of Object.values(turns)) all.splice(0, Math.floor(rounds / 3));
console.log(JSON.stringify(turns));
valkey.disconnect();
