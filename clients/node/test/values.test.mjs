import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { test } from 'node:test';
import { bytes, connect, storedKey, text } from '@corral-cache/client';
import { eventually, hour, never, open, serve, valkey } from './support.mjs';

const store = await valkey();
const server = await serve(store.url);

const fromL1 = (corral, key, options = hour) => eventually(async () => (await corral.fetchResult(key, options, never)).source === 'l1');

test('undefined is cached as not found, and null is a value', async (t) => {
  const corral = open(t, server.address);
  for (const [key, value] of [['none', undefined], ['null', null], ['empty', ''], ['zero', 0]]) {
    assert.equal(await corral.fetch(key, hour, () => value), value);
    assert.equal(await corral.fetch(key, hour, never), value);
  }
  assert.ok((await corral.get('none')).freshForMs <= 30_000);
  assert.equal(await corral.get('absent'), undefined);
  assert.deepEqual([...(await corral.getMany(['none', 'null', 'absent'])).keys()], ['null']);
  await assert.rejects(corral.put('k', undefined, hour), /JSON cannot hold undefined/);
});

test('a value that JSON cannot hold fails its caller, and frees the lease', async (t) => {
  const corral = open(t, server.address);
  await assert.rejects(corral.fetch('k', hour, () => 1n), TypeError);
  assert.equal(await corral.fetch('k', { ...hour, waitMs: 0 }, () => 1), 1);
});

test('what JSON changes or loses is logged once, with its key and nothing of the value', async (t) => {
  const corral = open(t, server.address);
  class Row { id = 1; }
  const cyclic = { toJSON: () => 'itself' };
  cyclic.self = cyclic;
  await corral.fetch('sound', hour, () => ({ row: new Row(), list: [null, 'é\ud800', 2 ** 60], absent: undefined, cyclic }));
  await corral.put('coded', new Map(), { ...hour, codec: { encode: () => Buffer.of(), decode: never } });
  assert.deepEqual(corral.logged, []);
  for (const key of ['a', 'b']) await corral.fetch(key, hour, () => [{ byName: new Map([['secret', 1]]) }]);
  await corral.put('c', { at: new Date() }, hour);
  await corral.put('d', Buffer.from('secret'), hour);
  await corral.putIfVersion('e', { mean: NaN }, undefined, hour);
  assert.deepEqual(corral.logged.map((line) => /JSON does not keep the (\w+) in the value of "(.)"/.exec(line).slice(1)),
    [['Map', 'a'], ['Date', 'c'], ['Uint8Array', 'd'], ['NaN', 'e']]);
  assert.doesNotMatch(corral.logged.join(), /secret/);
});

test('whatever a loader throws reaches its caller', async (t) => {
  const corral = open(t, server.address);
  for (const [i, thrown] of [undefined, null, Object.create(null), new Error('\ud800'), new Error('')].entries()) {
    assert.deepEqual(await Promise.allSettled([corral.fetch(`k${i}`, hour, () => Promise.reject(thrown))]), [{ status: 'rejected', reason: thrown }]);
  }
  assert.deepEqual(corral.logged, []);
});

test('a reply may be over 4 MiB', async (t) => {
  const corral = open(t, server.address);
  const value = randomBytes(5 << 20);
  await corral.put('k', value, { ...hour, codec: bytes });
  assert.ok(value.equals(await corral.fetch('k', { ...hour, codec: bytes }, never)));
});

test('a version keeps all its 63 bits', async (t) => {
  const corral = open(t, server.address);
  assert.equal(await corral.putIfVersion('k', 0, undefined, hour), true);
  for (let i = 1; i <= 5; i++) {
    const { version } = await corral.get('k');
    assert.equal(await corral.putIfVersion('k', -1, String(BigInt(version) ^ 1n), hour), false);
    assert.equal(await corral.putIfVersion('k', i, version, hour), true);
  }
});

test('a counter is a JSON number, and is never rounded', async (t) => {
  const corral = open(t, server.address);
  assert.equal(await corral.increment('n', -5, hour), -5);
  assert.equal((await corral.get('n')).value, -5);
  await corral.put('n', '9007199254740992', { ...hour, codec: text });
  await assert.rejects(corral.increment('n', 1, hour), /now 9007199254740993/);
});

test('keys and tags that differ only in a lone surrogate stay apart', async (t) => {
  const corral = open(t, server.address);
  const names = ['k\ud800', 'k\udfff', 'k\ufffd', 'k\udc00\ud800', '\ufeffk', 'k', '__proto__'];
  for (const [i, name] of names.entries()) await corral.put(name, i, { ...hour, tags: [name] });
  assert.deepEqual((await corral.get('\ufeffk')).tags, ['\ufeffk']);
  await corral.invalidate({ tags: [names[0]] });
  assert.deepEqual([...(await corral.getMany(names)).values()].map(({ value }) => value), [1, 2, 3, 4, 5, 6]);
  assert.equal(storedKey('k\ud800'), storedKey(Buffer.from('6beda080', 'hex')));
});

test('a batch may have more keys than a request', async (t) => {
  const corral = open(t, server.address);
  const keys = Array.from({ length: 1100 }, (_, i) => `k${i}`);
  const found = await corral.fetchMany(keys, hour, (items) => [...items.keys()].map((key) => [key, key]));
  assert.deepEqual([...found.values()], keys);
  assert.equal(await corral.invalidate({ keys }), keys.length);
});

test('callers that share a request or a rebuild get values of their own', async (t) => {
  const corral = open(t, server.address);
  for (const [key, codec, make] of [['json', undefined, () => [1]], ['bytes', bytes, () => Buffer.of(1)]]) {
    const takeAndChange = async () => (await corral.fetch(key, { ...hour, codec }, make))[0]++;
    for (let round = 0; round < 2; round++) assert.deepEqual(await Promise.all([takeAndChange(), takeAndChange(), takeAndChange()]), [1, 1, 1]);
  }
});

test('no caller can change a copy in L1, or get it through another codec', async (t) => {
  const corral = open(t, server.address, { l1: true });
  await corral.put('k', { list: [1] }, hour);
  await fromL1(corral, 'k');
  await assert.rejects(async () => (await corral.fetch('k', hour, never)).list.push(2), TypeError);
  const raw = { ...hour, codec: bytes };
  await fromL1(corral, 'k', raw);
  (await corral.fetch('k', raw, never)).fill(0);
  assert.equal(String(await corral.fetch('k', raw, never)), '{"list":[1]}');
  assert.deepEqual(await corral.fetch('k', hour, never), { list: [1] });
});

test('L1 keeps to its size and its prefixes', async (t) => {
  const corral = open(t, server.address, { l1: { maxBytes: 2000, prefixes: ['in:'] } });
  await corral.putMany([['in:small', 1], ['in:large', 'x'.repeat(2000)], ['out', 1]], hour);
  await fromL1(corral, 'in:small');
  for (const key of ['in:large', 'in:large', 'out', 'out']) assert.equal((await corral.fetchResult(key, hour, never)).source, 'hit');
  assert.equal((await corral.fetchResult('in:small', { ...hour, l1: false }, never)).source, 'hit');
});

test('bad input is refused with its cause, and no secret', async (t) => {
  const corral = open(t, ` ${server.address}\r\n`, { namespace: '\ufeffshop\n' });
  for (const [call, message] of [
    [() => corral.fetch('k', { ttl: 5 }, never), /ttlMs must be a number/],
    [() => corral.fetch('k', undefined, never), /ttlMs must be a number/],
    [() => corral.fetch('k', { ttlMs: NaN }, never), /ttlMs is NaN/],
    [() => corral.fetch('k', hour), /loader must be a function/],
    [() => corral.fetch('', hour, never), /not empty/],
    [() => corral.fetch(7, hour, never), /must be a string/],
    [() => corral.fetch('k', { ...hour, tags: 'one' }, never), /not one string/],
    [() => corral.fetchMany(['k'], hour, () => ({ k: 1 })), /batch loader must return a Map/],
    [() => corral.fetchMany(['m'], hour, () => undefined), /batch loader must return a Map/],
    [() => corral.invalidate('k'), /needs \{ keys \}/],
    [() => corral.invalidate(['k']), /needs \{ keys \}/],
    [() => corral.invalidate({ keys: undefined }), /needs \{ keys \}/],
    [() => corral.invalidate({ keys: 'k' }), /not one string/],
    [() => corral.invalidate(), /needs \{ keys \}/],
    [() => corral.invalidate({ all: 'yes' }), /all must be true or false/],
    [() => corral.invalidate({ keys: ['k'], tag: 't' }), /no field "tag"/],
    [() => corral.invalidateInTx({ postgres: { query: never } }, { tags: ['t'], settle: 5 }), /no field "settle"/],
    [() => corral.increment('k', 0.5, hour), /whole number/],
    [() => corral.invalidateInTx({ postgres: { query: never, totalCount: 0 } }, { all: true }), /not a pool/],
    [async () => connect(undefined), /no address/],
    [async () => connect('valkey://user:secret@host'), /^(?!.*secret).*address 1/],
    [async () => connect(server.address, { token: 'se\ncret' }), /token must be printable/],
    [async () => connect(server.address, { tls: 'false' }), /tls must be true, false or an object/],
    [async () => connect(server.address, { l1: 'false' }), /l1 must be true, false or an object/],
    [async () => connect(server.address, { tls: { cert: 'cert.pem', key: 'secret.pem' } }), /^(?!.*secret).*tls.cert must be PEM/],
    [async () => connect(server.address, { logger: console.warn }), /logger must have a method warn/],
    [async () => connect(server.address, { timeoutMs: '5' }), /timeoutMs must be a number/],
  ]) await assert.rejects(call, { message });
  assert.equal(await corral.fetch('fine', { ttlMs: Infinity }, () => 1), 1);
});
