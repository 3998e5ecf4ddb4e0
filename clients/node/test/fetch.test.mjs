import assert from 'node:assert/strict';
import { AsyncLocalStorage } from 'node:async_hooks';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { BusyError, cacheControl, text } from '@corral-cache/client';
import { eventually, freePort, gate, hour, metric, never, open, serve, valkey } from './support.mjs';

const store = await valkey();
const server = await serve(store.url);

test('a crowd in two clients runs one loader, and an invalidation another', async (t) => {
  const clients = [open(t, server.address), open(t, server.address)];
  let loads = 0;
  const crowd = () => Promise.all(Array.from({ length: 200 }, (_, i) => clients[i % 2].fetch('k', hour, () => ++loads)));
  assert.deepEqual(new Set(await crowd()), new Set([1]));
  assert.equal(await clients[0].fetch('k', hour, never), 1);
  assert.equal(await clients[0].invalidate({ keys: ['k'] }), 1);
  assert.deepEqual(new Set(await crowd()), new Set([2]));
});

test('a caller that arrives after a write does not share an older request', async (t) => {
  const corral = open(t, server.address);
  let [origin, acknowledged] = [0, 0];
  const readers = Array.from({ length: 8 }, async () => {
    while (origin < 30) {
      const atLeast = acknowledged;
      assert.ok((await corral.fetch('k', hour, () => origin)) >= atLeast);
    }
  });
  while (origin < 30) {
    origin++;
    await corral.invalidate({ keys: ['k'] });
    acknowledged = origin;
  }
  await Promise.all(readers);
});

test('an abort ends a wait with its reason, and leaves the rebuild to finish for the others', async (t) => {
  const [holder, waiter] = [open(t, server.address), open(t, server.address)];
  const warnings = [];
  process.on('warning', (warning) => warnings.push(warning));
  const [load, abort, reason] = [gate(), new AbortController(), new Error('gone')];
  const calls = [holder.fetch('k', { ...hour, signal: abort.signal }, load.loader)];
  const item = await load.started;
  for (let i = 0; i < 50; i++) calls.push(waiter.fetch('k', { ...hour, signal: abort.signal }, never));
  const patient = waiter.fetch('k', hour, never);
  await eventually(() => metric(server, /^corral_waiters/));
  abort.abort(reason);
  for (const outcome of await Promise.allSettled(calls)) assert.equal(outcome.reason, reason);
  assert.equal(item.signal.aborted, false);
  load.resolve('built');
  assert.equal(await patient, 'built');
  await assert.rejects(holder.invalidate({ keys: ['k'] }, { signal: abort.signal }), reason);
  assert.deepEqual(warnings, []);
});

test('a lease that is granted to a caller who has gone is given up', async (t) => {
  const corral = open(t, server.address, { leaseTtlMs: 600_000 });
  const abort = new AbortController();
  const call = corral.fetch('k', { ...hour, signal: abort.signal }, never);
  abort.abort();
  await assert.rejects(call, { name: 'AbortError' });
  await corral.close();
  assert.equal(await open(t, server.address).fetch('k', { ...hour, waitMs: 0 }, () => 'mine'), 'mine');
});

test('a caller that shared the grant of a loader that hangs takes over after maxHoldMs', async (t) => {
  const corral = open(t, server.address, { maxHoldMs: 200, leaseTtlMs: 200, waitMs: 5000 });
  const stuck = gate();
  const calls = [corral.fetch('k', hour, stuck.loader), corral.fetch('k', hour, () => 'next')];
  assert.equal(await calls[1].finally(() => stuck.resolve('late')), 'next');
  assert.equal(await calls[0], 'late');
});

test('close stops the loaders, frees their leases with no failure, and refuses later calls', async (t) => {
  const corral = open(t, server.address);
  const load = gate();
  const call = corral.fetch('k', hour, load.loader);
  const { signal } = await load.started;
  signal.onabort = () => load.reject(signal.reason);
  await Promise.all([corral.close(), assert.rejects(call, { code: 'closed' })]);
  await assert.rejects(corral.get('k'), { code: 'closed' });
  assert.equal(await open(t, server.address).fetch('k', { ...hour, waitMs: 0 }, () => 'next'), 'next');
  assert.deepEqual(corral.logged, []);
});

test('a stale value is served at once, and no more than maxRefreshes are rebuilt', async (t) => {
  const corral = open(t, server.address, { maxRefreshes: 1 });
  const options = { ...hour, staleMs: 60_000 };
  await corral.putMany([['a', 'old'], ['b', 'old']], options);
  await corral.invalidate({ keys: ['a', 'b'], soft: true });
  const load = gate();
  const results = [await corral.fetchResult('a', options, load.loader), await corral.fetchResult('b', options, never)];
  assert.deepEqual(results.map((r) => [r.value, r.source, r.refreshing]), [['old', 'stale', true], ['old', 'stale', false]]);
  load.resolve('new');
  await eventually(async () => (await corral.fetch('b', options, () => 'new')) === 'new');
  assert.equal(await corral.fetch('a', options, never), 'new');
});

test('a forced refresh replaces a fresh value, and a loader may set its own lifetimes', async (t) => {
  const corral = open(t, server.address);
  await corral.put('k', 'old', hour);
  const result = await corral.fetchResult('k', { ...hour, jitter: 0, forceRefresh: true }, (item) => {
    Object.assign(item, { ttlMs: 60_500, staleMs: 5000, staleIfErrorMs: 2000 });
    return 'new';
  });
  assert.deepEqual([result.value, result.source], ['new', 'rebuilt']);
  assert.equal(cacheControl(result, 'public'), 'public, max-age=60, stale-while-revalidate=5, stale-if-error=7');
});

test('keepWarm rebuilds before the value goes stale, until its signal aborts', async (t) => {
  const corral = open(t, server.address);
  const abort = new AbortController();
  let loads = 0;
  corral.keepWarm('k', { ttlMs: 200, signal: abort.signal }, () => ++loads);
  await eventually(() => loads >= 3);
  abort.abort();
  await eventually(async () => (await corral.get('k')) === undefined);
});

test('subscribe hands on the events of its prefixes', async (t) => {
  const corral = open(t, server.address);
  const [abort, events] = [new AbortController(), []];
  const subscription = corral.subscribe((event) => events.push(event), { prefixes: ['user:'], signal: abort.signal });
  await eventually(() => events.some((event) => event.trustUntil > performance.now()));
  await corral.invalidate({ keys: ['other', 'user:1'] });
  assert.deepEqual((await eventually(() => events.find((event) => event.keys.length > 0))).keys, ['user:1']);
  abort.abort();
  await subscription;
});

test('a loader that fetches its own key fails at once', async (t) => {
  const corral = open(t, server.address);
  await assert.rejects(corral.fetch('a', hour, () => corral.fetch('b', hour, () => corral.fetch('a', hour, never))), { code: 'recursion' });
});

test('work that merely started inside a loader is no part of it', async (t) => {
  const corral = open(t, server.address);
  await corral.put('tagged', 1, { ...hour, tags: ['t'] });
  const [load, later] = [gate(), gate()];
  let leftover;
  await corral.fetch('first', hour, () => {
    leftover = later.loader({}).then(() => corral.fetch('first', hour, never));
    return 1;
  });
  const page = corral.fetchResult('page', hour, async (item) => {
    const handled = gate();
    void corral.subscribe(() => corral.get('tagged').then(handled.resolve));
    await handled.loader({});
    return load.loader(item);
  });
  await load.started;
  later.resolve();
  assert.equal(await leftover, 1);
  await corral.fetch('tagged', hour, never);
  load.resolve(1);
  assert.deepEqual((await page).tags, []);
});

test("what a hook reads is no part of a loader's value", async (t) => {
  const reads = [];
  const corral = open(t, server.address, { hooks: { fetch: () => reads.push(corral.get('flag')) } });
  await corral.put('flag', 1, { ...hour, tags: ['flags'] });
  const page = await corral.fetchResult('page', hour, async () => (await corral.fetch('part', hour, () => 1), (await reads[0]).value));
  assert.deepEqual([page.value, page.tags], [1, []]);
  await Promise.all(reads);
});

test('a value that ends with its parts does not outlast one whose answer was held up', async (t) => {
  const corral = open(t, server.address);
  const blocking = { ...text, decode: () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300) };
  await corral.put('part', 1, { ttlMs: 60_000 });
  for (const [key, read] of Object.entries({ fetch: () => corral.fetch('part', { ...hour, codec: blocking }, never), get: () => corral.get('part', { codec: blocking }) })) {
    let [ends, loaded] = [];
    const { freshForMs } = await corral.fetchResult(key, { ...hour, jitter: 0, endWithParts: true }, async () => {
      ends = (await corral.apart(() => corral.get('part'))).freshForMs + performance.now();
      await read();
      return (loaded = performance.now());
    });
    assert.ok(loaded + freshForMs < ends + 50, `${key}: it ends ${loaded + freshForMs - ends} ms after its part`);
  }
});

test("a loader runs in its own caller's context, though callers share a request", async (t) => {
  const corral = open(t, server.address);
  const request = new AsyncLocalStorage();
  const keys = ['a', 'b', 'c'];
  assert.deepEqual(await Promise.all(keys.map((key) => request.run(key, () => corral.fetch(key, hour, () => request.getStore())))), keys);
});

test('while Corral is away, a key has one loader at a time and the process maxFallbacks', async (t) => {
  const opened = [];
  const corral = open(t, `127.0.0.1:${await freePort()}`, { maxFallbacks: 3, timeoutMs: 200, hooks: { breaker: (open) => opened.push(open) } });
  const running = new Set();
  let [most, loads] = [0, 0];
  const loader = async ({ key }) => {
    assert.ok(!running.has(key));
    most = Math.max(most, running.add(key).size);
    loads++;
    await sleep(20);
    running.delete(key);
    return key;
  };
  const results = await Promise.all(Array.from({ length: 300 }, (_, i) => corral.fetchResult(`k${i % 10}`, hour, loader)));
  results.forEach((result, i) => assert.deepEqual([result.value, result.source], [`k${i % 10}`, 'fallback']));
  assert.deepEqual([most, loads], [3, 10]);

  const stuck = gate();
  const calls = ['a', 'b', 'c'].map((key) => corral.fetch(key, hour, stuck.loader));
  await stuck.started;
  await assert.rejects(corral.fetch('d', { ...hour, waitMs: 10 }, never), BusyError);
  await assert.rejects(corral.invalidate({ keys: ['a'] }), { code: 'unavailable' });
  stuck.resolve(1);
  assert.deepEqual([await Promise.all(calls), opened], [[1, 1, 1], [true]]);
});

test('a name stands for the servers that it resolves to, now and later', async (t) => {
  let hosts = [];
  const corral = open(t, server.address.replace('127.0.0.1', 'corral.test'), { timeoutMs: 500, lookupHost: async () => hosts });
  assert.equal((await corral.fetchResult('k', hour, () => 1)).source, 'fallback');
  hosts = ['127.0.0.1'];
  await eventually(async () => (await corral.fetchResult('k', hour, () => 1)).source === 'rebuilt');
});

test('a frozen server is left for another, and is used again when it thaws', async (t) => {
  const frozen = await serve(store.url);
  const corral = open(t, [frozen.address, server.address], { timeoutMs: 500 });
  await eventually(async () => (await corral.ping(), metric(frozen, /^corral_requests_total.*GetStale/)));
  frozen.child.kill('SIGSTOP');
  await eventually(async () => (await corral.put('k', 1, hour), corral.logged.join().includes('has not answered')));
  frozen.child.kill('SIGCONT');
  await eventually(async () => (await corral.fetch('k', hour, () => 1), metric(frozen, /^corral_requests_total.*AcquireLease/)));
});

test('a caller that has gone does not count towards maxWaiters', async (t) => {
  const corral = open(t, server.address, { maxWaiters: 1 });
  const [load, abort] = [gate(), new AbortController()];
  const holder = open(t, server.address).fetch('k', hour, load.loader);
  await load.started;
  const first = corral.fetch('k', { ...hour, signal: abort.signal }, never);
  await eventually(() => metric(server, /^corral_waiters/));
  await assert.rejects(corral.fetch('k', hour, never), BusyError);
  abort.abort();
  await assert.rejects(first);
  const second = corral.fetch('k', hour, never);
  await corral.ping().then(() => corral.ping());
  load.resolve(1);
  assert.deepEqual(await Promise.all([holder, second]), [1, 1]);
});

test('a running loader keeps its lease when its server dies', async (t) => {
  const doomed = await serve(store.url);
  const corral = open(t, doomed.address, { leaseTtlMs: 3000 });
  const load = gate();
  const call = corral.fetchResult('k', hour, load.loader);
  await load.started;
  await doomed.kill();
  const next = await serve(store.url, [], doomed.address);
  await eventually(() => metric(next, /^corral_capacity_used.*hold/));
  load.resolve(1);
  assert.notEqual((await call).version, undefined);
});
