// The Next.js handlers, called as Next.js calls them. `next/` has the tests in real applications.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { createHandlers } from '@corral-cache/client/next';
import { eventually, freePort, open, root, scratch, serve, valkey } from './support.mjs';

const { address } = await serve((await valkey()).url);
const page = (html) => ({ kind: 'APP_PAGE', html, headers: { 'x-next-cache-tags': 'tag' }, segmentData: new Map([['/s', Buffer.of(0, 255)]]) });
const pageContext = { kind: 'APP_PAGE' };
const lifetime = { cacheControl: { revalidate: 60, expire: 600 } };

const serverDistDir = join(scratch(), 'server');
mkdirSync(serverDistDir);
writeFileSync(join(serverDistDir, '../BUILD_ID'), 'build');
writeFileSync(join(serverDistDir, '../prerender-manifest.json'), JSON.stringify({ routes: {}, dynamicRoutes: {}, notFoundRoutes: [] }));

/** Returns a function that begins a request on a new instance. */
function instance(client, options) {
  const { cacheHandler } = createHandlers({ address, namespace: client.namespace, timeoutMs: 5000, logger: { warn() {} }, ...options });
  return () => new cacheHandler({ serverDistDir });
}

test('a render that outlasts its lease lets others go on, and is stored unless an invalidation overtook it', async (t) => {
  const client = open(t, address);
  const [slow, other] = [instance(client, { maxHoldMs: 50 }), instance(client, { waitMs: 60_000 })];
  // Asking for a shell gives the lease back.
  const look = async (path, request = other()) => {
    const entry = await request.get(path, pageContext);
    await request.get('/shell', { kind: 'PAGES', isFallback: true });
    return entry?.value;
  };
  const [late, overtaken] = [slow(), slow()];
  await Promise.all([late.get('/late', pageContext), overtaken.get('/overtaken', pageContext)]);
  assert.deepEqual([await look('/late'), await look('/overtaken')], [undefined, undefined]);
  await client.invalidate({ tags: ['_N_T_/overtaken'] });

  const stored = await eventually(async () => {
    await Promise.all([late.set('/late', page('late'), lifetime), overtaken.set('/overtaken', page('late'), lifetime)]);
    return look('/late');
  });
  assert.deepEqual(stored.segmentData, page().segmentData);
  assert.equal(await look('/overtaken'), undefined);
});

test('a wait for another instance is bounded', async (t) => {
  const client = open(t, address);
  const holder = instance(client)();
  assert.equal(await holder.get('/held', pageContext), null);
  assert.equal(await instance(client, { waitMs: 50 })().get('/held', pageContext), null);
  await holder.set('/held', page('first'), lifetime);
  assert.equal((await instance(client)().get('/held', pageContext)).value.html, 'first');
});

test("fetched data is not served past its reader's shorter lifetime", async (t) => {
  const request = instance(open(t, address));
  const data = { kind: 'FETCH', data: { body: '' }, revalidate: 3600 };
  const writer = request();
  await writer.get('key', { kind: 'FETCH', revalidate: 3600 });
  await writer.set('key', data, {});
  assert.deepEqual((await request().get('key', { kind: 'FETCH', revalidate: 3600 })).value, data);
  const reader = request();
  await eventually(async () => (await reader.get('key', { kind: 'FETCH', revalidate: 0.01 })) === null);
  await reader.set('key', data, {});
});

test('a path or a tag that is too long for Corral still works', async (t) => {
  const request = instance(open(t, address));
  const path = `/${'é'.repeat(600)}`;
  const writer = request();
  await writer.get(path, pageContext);
  await writer.set(path, page('long'), lifetime);
  assert.equal((await request().get(path, pageContext)).value.html, 'long');
  await request().revalidateTag(`_N_T_${encodeURI(path)}`);
  const reader = request();
  assert.equal(await reader.get(path, pageContext), null);
  await reader.set(path, page('long'), lifetime);
});

test('an invalidation that fails rejects, in both handlers', async () => {
  const { cacheHandler, useCacheHandler } = createHandlers({ address: `127.0.0.1:${await freePort()}`, timeoutMs: 100, logger: { warn() {} } });
  const calls = [new cacheHandler({}).revalidateTag('a'), useCacheHandler.updateTags(['a'])];
  await Promise.all(calls.map((call) => assert.rejects(call, /the invalidation of \["a"\] failed/)));
});

/** Runs a script that has the default handler as `Handler`. */
function withEnvironment(env, script = '') {
  const source = `const Handler = require('@corral-cache/client/next/isr').default; (async () => { ${script} })()`;
  return promisify(execFile)(process.execPath, ['-e', source], { cwd: root, env: { CORRAL_ADDR: address, ...env } });
}

test('the variables are read as people type them', async (t) => {
  const client = open(t, address);
  await client.put('key', 1, { ttlMs: 60_000, tags: ['tag'] });
  const env = { CORRAL_ADDR: ` ${address}\r\n`, CORRAL_NAMESPACE: `${client.namespace}\n`, CORRAL_TLS: 'False ', CORRAL_TOKEN: '', CORRAL_VALKEY: ' ' };
  await withEnvironment(env, "await new Handler({}).revalidateTag('tag')");
  assert.equal(await client.get('key'), undefined);
});

test('a bad variable is named, and a key in place of its file is not shown', async () => {
  await assert.rejects(withEnvironment({ CORRAL_TLS: 'maybe' }), /CORRAL_TLS is "maybe", want true or false/);
  await assert.rejects(withEnvironment({ CORRAL_TLS_CLIENT_KEY: 'PRIVATE' }), ({ stderr }) => /CORRAL_TLS_CLIENT_KEY names: ENOENT/.test(stderr) && !stderr.includes('PRIVATE'));
});

test('in development, data is cached in the process', async () => {
  const { stdout } = await withEnvironment({ NODE_ENV: 'development', CORRAL_ADDR: `127.0.0.1:${await freePort()}` }, `
    const [handler, context] = [new Handler({}), { kind: 'FETCH', tags: ['tag'] }];
    await handler.get('key', context);
    await handler.set('key', { kind: 'FETCH', revalidate: 60 }, context);
    const kept = await handler.get('key', context);
    await handler.revalidateTag('tag');
    console.log(kept.value.kind, await handler.get('key', context));`);
  assert.equal(stdout, 'FETCH null\n');
});
