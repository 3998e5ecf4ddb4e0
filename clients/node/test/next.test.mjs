// The Next.js handlers, called as Next.js calls them. `next/` has the tests in real applications.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { createServer, get } from 'node:http';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { createHandlers } from '@corral-cache/client/next';
import { eventually, freePort, open, root, scratch, serve, valkey } from './support.mjs';

const { address } = await serve((await valkey()).url);
const page = (html) => ({ kind: 'APP_PAGE', html, headers: { 'x-next-cache-tags': 'tag' }, segmentData: new Map([['/s', Buffer.of(0, 255)]]) });
const pageContext = { kind: 'APP_PAGE' };
const lifetime = { cacheControl: { revalidate: 60, expire: 600 } };

/** Writes what `next build` would, with the prerendered page /built, which has the tag "tag". */
function built({ agoMs = 0, revalidate = false, expire } = {}) {
  const routes = { '/built': { initialRevalidateSeconds: revalidate, initialExpireSeconds: expire } };
  const directory = scratch();
  for (const [name, content] of Object.entries({
    BUILD_ID: 'build',
    'prerender-manifest.json': JSON.stringify({ routes, dynamicRoutes: {}, notFoundRoutes: [] }),
    'server/app/corral-build-time': String(Date.now() - agoMs),
    'server/app/built.meta': JSON.stringify({ headers: page().headers }),
    'server/app/built.html': 'built',
    'server/app/built.rsc': '',
    'server/app/[empty].meta': JSON.stringify({ headers: page().headers, postponed: '5:stateRESULTS' }),
    'server/app/[empty].html': '',
  })) {
    mkdirSync(dirname(join(directory, name)), { recursive: true });
    writeFileSync(join(directory, name), content);
  }
  return join(directory, 'server');
}

const usualBuild = built({ agoMs: 1000 });

/** Returns a function that begins a request on a new instance. Its `functions` is the handler of 'use cache'. */
function instance(client, options, serverDistDir = usualBuild) {
  const { cacheHandler, useCacheHandler } = createHandlers({ address, namespace: client.namespace, timeoutMs: 5000, logger: { warn() {} }, ...options });
  return Object.assign(() => new cacheHandler({ serverDistDir }), { functions: useCacheHandler });
}

/** Runs `work` while an HTTP server serves a request, and ends the response afterwards. */
async function inRequest(work) {
  const server = createServer();
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const visitor = get({ host: '127.0.0.1', port: server.address().port, agent: false }, (response) => response.resume()).on('error', () => {});
  return new Promise((resolve, reject) => server.on('request', (request, response) => {
    const leave = () => (visitor.destroy(), once(response, 'close'));
    work({ response, leave }).finally(() => (response.end(), server.close())).then(resolve, reject);
  }));
}

/** What Next.js gives to `set` for a function's result. */
function result(value, tags) {
  return Promise.resolve({ value: new Blob([value]).stream(), tags, timestamp: 0, stale: 300, revalidate: 60, expire: 600 });
}

/** Renders a function unless it is cached, and returns its text. */
function call({ functions }, key, value, tags = []) {
  return inRequest(async () => {
    const entry = await functions.get(key, []);
    if (entry) return text(entry.value);
    await functions.set(key, result(value, [...tags]));
    return value;
  });
}

const html = async (request, path) => inRequest(async () => (await request().get(path, pageContext))?.value.html);

function render(request, path, value) {
  return inRequest(async () => {
    const handler = request();
    await handler.get(path, pageContext);
    await handler.set(path, value, lifetime);
  });
}

test('a cold page is rendered by one instance, and the other gets that render', async (t) => {
  const client = open(t, address);
  const [holder, other] = [instance(client)(), instance(client)];
  await html(other, '/warm');
  assert.equal(await holder.get('/cold', pageContext), null);
  const waiting = html(other, '/cold');
  await Promise.race([waiting, sleep(500)]);
  await holder.set('/cold', page('once'), lifetime);
  assert.equal(await waiting, 'once');
});

test('a response does not end before its invalidation has been applied', async (t) => {
  const request = instance(open(t, address));
  await inRequest(async ({ response }) => {
    const applied = request().revalidateTag('tag');
    assert.equal(response.end().writableEnded, false);
    await Promise.all([applied, once(response, 'finish')]);
  });
});

test('a failed page frees its lease, even if its visitor has left', { timeout: 30_000 }, async (t) => {
  const client = open(t, address);
  const patient = { maxHoldMs: 60_000, waitMs: 60_000 };
  await inRequest(async ({ leave }) => {
    assert.equal(await instance(client, patient)().get('/failed', pageContext), null);
    await leave();
  });
  assert.equal(await html(instance(client, patient), '/failed'), undefined);
});

test('an old page that Next.js hands back after a failed refresh stays stale', async (t) => {
  const client = open(t, address);
  const request = instance(client);
  await render(request, '/page', page('old'));
  await client.invalidate({ tags: ['tag'], soft: true });
  const refresh = (next) => inRequest(async () => {
    const handler = request();
    const { value, lastModified, cacheControl } = await handler.get('/page', pageContext);
    assert.equal(cacheControl.revalidate, 1);
    if (lastModified <= 1) await handler.set('/page', next ?? value, lifetime);
    return lastModified <= 1;
  });
  assert.ok(await refresh());
  await eventually(() => refresh(page('new')), 5000);
  await eventually(async () => (await html(request, '/page')) === 'new');
});

test("two builds with one id do not read each other's pages", async (t) => {
  const client = open(t, address);
  await render(instance(client), '/page', page('first'));
  assert.equal(await html(instance(client), '/page'), 'first');
  assert.equal(await html(instance(client, {}, built()), '/page'), undefined);
});

test("the tag of the pages router's root is its path's", async (t) => {
  const client = open(t, address);
  const request = instance(client);
  await render(request, '/index', { kind: 'PAGES', html: 'home', pageData: {} });
  assert.equal(await html(request, '/index'), 'home');
  await client.invalidate({ tags: ['_N_T_/'] });
  assert.equal(await html(request, '/index'), undefined);
});

test('a prerendered page is served until its tag is invalidated', async (t) => {
  const client = open(t, address);
  assert.equal(await html(instance(client), '/built'), 'built');
  await client.invalidate({ tags: ['tag'] });
  assert.equal(await html(instance(client), '/built'), undefined);
});

test('an empty shell, which Next.js cannot render again, is served without its results unless it is known to be fresh', async (t) => {
  const client = open(t, address);
  const postponed = (request) => inRequest(async () => (await request().get('/[empty]', { ...pageContext, isFallback: true })).value.postponed);
  assert.equal(await postponed(instance(client)), '5:stateRESULTS');
  assert.equal(await postponed(instance(client, { address: `127.0.0.1:${await freePort()}`, timeoutMs: 100 })), '5:statenull');
  await client.invalidate({ tags: ['tag'] });
  assert.equal(await postponed(instance(client)), '5:statenull');
});

test('a prerendered page ends at its `expire`, counted from the build', async (t) => {
  const request = instance(open(t, address), {}, built({ agoMs: 3_598_000, revalidate: 3600, expire: 3600.5 }));
  await html(request, '/built');
  await eventually(async () => (await html(request, '/built')) === undefined, 10_000);
});

test('a new instance does not take a prerendered page for fresh after a soft invalidation of the namespace', async (t) => {
  const client = open(t, address);
  await html(instance(client), '/other');
  await client.invalidate({ all: true, soft: true });
  assert.equal(await html(instance(client), '/built'), undefined);
});

test('a function is not stored if its part came from a shell that is stale, or is invalidated meanwhile', async (t) => {
  const client = open(t, address);
  const site = instance(client);
  await call(site, 'inner', 'old', ['tag']);
  // The tags that Next.js keeps with the result in a shell, which was made an hour ago.
  const tags = (await inRequest(() => site.functions.get('inner', []))).tags.map((tag) => tag.replace(/ [\d.]+$/, (at) => ` ${at - 3_600_000}`));
  const resume = async (key, between) => {
    await inRequest(async () => {
      await site().get('/shell', pageContext);
      await between?.();
      assert.equal(await site.functions.get(key, []), undefined);
      await site.functions.set(key, result('from the shell', [...tags]));
    });
    return call(site, key, 'rendered again');
  };
  await render(site, '/shell', { ...page('shell'), postponed: 'state' });
  assert.equal(await resume('fresh'), 'from the shell');
  assert.equal(await resume('overtaken', () => client.invalidate({ tags: ['tag'], soft: true })), 'rendered again');
  assert.equal(await resume('stale'), 'rendered again');
});

test('a function is not stored if its request read a part that has since been invalidated', async (t) => {
  const client = open(t, address);
  const site = instance(client);
  await call(site, 'inner', 'old', ['tag']);
  await inRequest(async () => {
    const { tags } = await site.functions.get('inner', []);
    await client.invalidate({ tags: ['tag'] });
    await site.functions.get('outer', []);
    await site.functions.set('outer', result('old', tags));
  });
  assert.equal(await call(site, 'outer', 'new'), 'new');
});

test('unstable_cache is not built from a function that another instance is refreshing', async (t) => {
  const client = open(t, address);
  const [holder, site] = [instance(client), instance(client)];
  await call(site, 'inner', 'old', ['tag']);
  await client.invalidate({ tags: ['tag'], soft: true });
  await inRequest(async () => {
    assert.equal((await holder.functions.get('inner', [])).revalidate, -1);
    const part = inRequest(async () => {
      await site().get('outer', { kind: 'FETCH', tags: ['tag'] });
      return text((await site.functions.get('inner', [])).value);
    });
    await Promise.race([part, sleep(500)]);
    await holder.functions.set('inner', result('new', ['tag']));
    assert.equal(await part, 'new');
  });
});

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
function withEnvironment(env, script = '', args = []) {
  const source = `const Handler = require('@corral-cache/client/next/isr').default; (async () => { ${script} })()`;
  return promisify(execFile)(process.execPath, ['-e', source, ...args], { cwd: root, env: { CORRAL_ADDR: address, CORRAL_TIMEOUT_MS: '5000', ...env } });
}

test('the variables are read as people type them', async (t) => {
  const client = open(t, address);
  await client.put('key', 1, { ttlMs: 60_000, tags: ['tag'] });
  const env = { CORRAL_ADDR: ` ${address}\r\n`, CORRAL_NAMESPACE: `${client.namespace}\n`, CORRAL_TLS: 'False ', CORRAL_TOKEN: '', CORRAL_VALKEY: ' ' };
  await withEnvironment(env, "await new Handler({}).revalidateTag('tag')");
  assert.equal(await client.get('key'), undefined);
});

test('an option that is undefined leaves its variable in force', async (t) => {
  const client = open(t, address);
  await client.put('key', 1, { ttlMs: 60_000, tags: ['tag'] });
  await withEnvironment({ CORRAL_NAMESPACE: client.namespace }, `
    await require('@corral-cache/client/next').createHandlers({ namespace: undefined }).useCacheHandler.updateTags(['tag'])`);
  assert.equal(await client.get('key'), undefined);
});

test('`next start` uses Corral even if NODE_ENV is "development"', async (t) => {
  const client = open(t, address);
  await client.put('key', 1, { ttlMs: 60_000, tags: ['tag'] });
  await withEnvironment({ CORRAL_NAMESPACE: client.namespace, NODE_ENV: 'development' }, "await new Handler({}).revalidateTag('tag')", ['next', 'start']);
  assert.equal(await client.get('key'), undefined);
});

test('a bad variable is named, and a key in place of its file is not shown', async () => {
  await assert.rejects(withEnvironment({ CORRAL_TLS: 'maybe' }), /CORRAL_TLS is "maybe", want true or false/);
  await assert.rejects(withEnvironment({ CORRAL_TIMEOUT_MS: '2s' }), /CORRAL_TIMEOUT_MS is "2s", want a number of milliseconds/);
  await assert.rejects(withEnvironment({ CORRAL_TLS_CLIENT_KEY: 'PRIVATE' }), ({ stderr }) => /CORRAL_TLS_CLIENT_KEY names: ENOENT/.test(stderr) && !stderr.includes('PRIVATE'));
});

for (const [when, env] of [['development', { NODE_ENV: 'development' }], ['a build', { NEXT_PHASE: 'phase-production-build' }]]) {
  test(`in ${when}, data is cached in the process`, async () => {
    const { stdout } = await withEnvironment({ ...env, CORRAL_ADDR: `127.0.0.1:${await freePort()}` }, `
      const [handler, context] = [new Handler({}), { kind: 'FETCH', tags: ['tag'] }];
      await handler.get('key', context);
      await handler.set('key', { kind: 'FETCH', revalidate: 60 }, context);
      const kept = await handler.get('key', context);
      await handler.revalidateTag('tag');
      console.log(kept.value.kind, await handler.get('key', context));`);
    assert.equal(stdout, 'FETCH null\n');
  });
}
