// What the client does to the process that it runs in.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { eventually, freePort, hour, metric, open, run, script, serve, valkey } from './support.mjs';

const store = await valkey();
const server = await serve(store.url);

describe('a process', { concurrency: 3 }, () => {
  test('ends with an idle client that has L1, direct reads and a key to keep warm', async () => {
    const said = await script(`
      let direct;
      const corral = connect(args[0], { namespace: 'idle', l1: true, valkey: args[1], hooks: { fetch: (stats) => (direct ||= stats.direct) } });
      corral.keepWarm('warm', { ttlMs: 60000 }, () => 1);
      await corral.waitForL1();
      while (!direct) await corral.fetch('k', { ttlMs: 60000, l1: false }, () => 1);
      console.log('idle');`, server.address, store.url);
    assert.equal(said, 'idle');
  });

  test('tells a server of its fallbacks once, when one answers again', async (t) => {
    const address = `127.0.0.1:${await freePort()}`;
    const client = open(t, address, { timeoutMs: 500 });
    for (const key of ['a', 'b']) await client.fetch(key, hour, () => 1);
    const late = await serve(store.url, [], address);
    for (const key of ['a', 'b']) await eventually(() => client.put(key, 1, hour).then(() => true));
    assert.equal(await metric(late, /^corral_client_fallbacks_total/), 2);
  });

  test('ends though its servers are down or frozen', async () => {
    const frozen = await serve(store.url);
    frozen.child.kill('SIGSTOP');
    const dead = `127.0.0.1:${await freePort()}`;
    const said = await script(`
      const corral = connect(args[0], { l1: true, valkey: args[1], timeoutMs: 200 });
      console.log((await corral.fetchResult('k', { ttlMs: 1000 }, () => 1)).source);`, `${frozen.address},${dead}`, `valkey://${dead}`);
    assert.equal(said, 'fallback');
  });

  test('ends though several frozen servers are being probed, and it has L1 and keys to keep warm', async () => {
    const frozen = await Promise.all([serve(store.url), serve(store.url)]);
    for (const { child } of frozen) child.kill('SIGSTOP');
    const said = await script(`
      const corral = connect(args, { l1: true });
      for (let i = 0; i < 40; i++) await sleep(10, corral.keepWarm('warm' + i, { ttlMs: 1000 }, () => 1));
      await corral.invalidate({ keys: ['k'] }).catch((error) => console.log(error.code));`, ...frozen.map(({ address }) => address));
    assert.equal(said, 'unavailable');
  });

  test('ends though a loader that nobody waits for never does', async (t) => {
    const corral = open(t, server.address);
    await corral.put('k', 'old', { ...hour, staleMs: 60_000 });
    await corral.invalidate({ keys: ['k'], soft: true });
    const said = await script(`
      const corral = connect(args[0], { namespace: args[1], timeoutMs: 5000, maxHoldMs: 300 });
      const abort = new AbortController();
      await corral.fetch('left', { ttlMs: 1000, signal: abort.signal }, () => new Promise(() => abort.abort())).catch(() => {});
      console.log(await corral.fetch('k', { ttlMs: 1000 }, () => new Promise(() => {})));`, server.address, corral.namespace);
    assert.equal(said, 'old');
  });

  test('lasts until a background refresh has been stored, and never loads the Valkey library unasked', async (t) => {
    const corral = open(t, server.address);
    await corral.put('k', 'old', { ...hour, staleMs: 60_000 });
    await corral.invalidate({ keys: ['k'], soft: true });
    const said = await script(`
      const corral = connect(args[0], { namespace: args[1], timeoutMs: 5000 });
      console.log(await corral.fetch('k', { ttlMs: 60000 }, () => sleep(200, 'new', { ref: false })));
      const { cache } = (await import('node:module')).createRequire(process.cwd() + '/');
      console.log(['grpc-js', 'iovalkey'].map((name) => Object.keys(cache).some((path) => path.includes(name))).join());`, server.address, corral.namespace);
    assert.deepEqual([said, (await corral.get('k')).value], ['old\ntrue,false', 'new']);
  });

  test('keeps its lease, and its opinion of the server, while a loader blocks the event loop', async (t) => {
    const corral = open(t, server.address);
    const blocked = script(`
      const logged = [];
      const corral = connect(args[0], { namespace: args[1], leaseTtlMs: 1000, timeoutMs: 1000, logger: { warn: (message) => logged.push(message) } });
      await corral.ping();
      let other;
      const result = await corral.fetchResult('k', { ttlMs: 60000 }, () => {
        other = corral.put('other', 1, { ttlMs: 60000 });
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5500);
        return 'blocked';
      });
      await other;
      console.log(result.source, logged.length);`, server.address, corral.namespace);
    await eventually(async () => /held/.test(await run(process.env.CORRAL_BIN, ['inspect', '--addr', server.address, '--namespace', corral.namespace, 'k'])));
    assert.equal(await corral.fetch('k', hour, () => 'taken over'), 'blocked');
    assert.equal(await blocked, 'rebuilt 0');
  });

  test('gets its L1 though it blocks the event loop just after it connects', async () => {
    const said = await script(`
      const corral = connect(args[0], { l1: true });
      await new Promise(setImmediate);
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2200);
      await corral.waitForL1();
      console.log('in use');`, server.address);
    assert.equal(said, 'in use');
  });

  test('has no unhandled rejection from a refresh, a hook, a logger or a call that was left behind', async (t) => {
    const corral = open(t, server.address);
    await corral.put('k', 'old', { ...hour, staleMs: 60_000 });
    await corral.invalidate({ keys: ['k'], soft: true });
    const said = await script(`
      const logged = [];
      const fail = async () => { throw new Error('broken'); };
      const logger = { warn(message) { logged.push(message); throw new Error('broken logger'); } };
      const corral = connect(args[0], { namespace: args[1], timeoutMs: 5000, logger, hooks: { fetch: fail, load: fail } });
      const options = { ttlMs: 60000 };
      corral.keepWarm('warm', options, fail);
      corral.subscribe(fail);
      await corral.fetch('k', options, fail);
      const abort = new AbortController();
      await corral.fetch('left', { ...options, signal: abort.signal }, () => (abort.abort(), sleep(10).then(fail))).catch(() => {});
      while (!['"k"', '"left"', '"warm"', 'callback'].every((word) => logged.join().includes(word))) await sleep(10);
      await corral.close();
      console.log('survived');`, server.address, corral.namespace);
    assert.equal(said, 'survived');
  });

  test('has none from an async logger, or from the promise of another realm', async () => {
    const said = await script(`
      const foreign = (await import('node:vm')).runInNewContext('async () => { throw new Error("broken"); }');
      let warnings = 0;
      const corral = connect(args[0], { timeoutMs: 5000, hooks: { fetch: foreign }, logger: { async warn() { warnings++; throw new Error('broken'); } } });
      await corral.fetch('realm', { ttlMs: 1000 }, () => 1);
      await sleep(10);
      console.log(warnings);`, server.address);
    assert.equal(said, '1');
  });
});
