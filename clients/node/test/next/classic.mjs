// The tests of ISR and the data cache, which run on each version of Next.js.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { assertEverywhere, buildsOnFreshParts, followsEachPath, keepsPromises, promptly, reachMs, untilEverywhere } from './promises.mjs';
import { eventually } from './site.mjs';

export function classic(fleet) {
  const changed = (name) => Object.assign(fleet.origin.name(name), { text: 'new', calls: 0 });
  const listedMeanwhile = fleet.version === '15' ? 'old' : 'new';

  describe('side by side', { concurrency: 4 }, () => {
    keepsPromises(fleet, '/page');
    keepsPromises(fleet, '/route');
    keepsPromises(fleet, '/props', { tagged: false });
    for (const kind of ['fetch', 'unstable']) {
      keepsPromises(fleet, `/data/${kind}`);
      followsEachPath(fleet, `/data/${kind}`);
      buildsOnFreshParts(fleet, `/outer/${kind}`, `/data/${kind}`);
    }

    test('prerendered pages are served with no render', async () => {
      for (const path of ['/', '/page/built-kept', '/listed/built-listed', '/listed/built-é x', '/route/built-route', '/props/built-props', '/props/built-missing']) {
        const item = changed(path.split('/')[2] ?? 'built-root');
        await assertEverywhere(fleet, path, path.endsWith('missing') ? 404 : 'old');
        assert.equal(item.calls, 0, path);
        await fleet.a.revalidate({ path: encodeURI(path) });
        await untilEverywhere(fleet, path, 'new');
      }
      await assertEverywhere(fleet, '/listed/unlisted', 404);
    });

    test('an invalidated page of a route with no dynamic params is rendered once, and is never a 404', async () => {
      const [item, path] = [changed('built-closed'), '/listed/built-closed'];
      await fleet.a.revalidate({ path });
      const open = item.hold();
      const first = fleet.a.read(path);
      await eventually('the origin is called', () => item.calls > 0);
      const waiting = fleet.b.read(path);
      await sleep(reachMs);
      open();
      assert.deepEqual([await first, await promptly(waiting), item.calls], [listedMeanwhile, 'new', 1]);
    });

    test('a prerendered page is not served if it was invalidated before its first request', async () => {
      const [, , soft] = ['built-early', 'built-path', 'built-soft'].map(changed);
      await assertEverywhere(fleet, '/page/built-early', 'new');
      await fleet.a.revalidate({ path: '/page/built-path' });
      await assertEverywhere(fleet, '/page/built-path', 'new');
      await fleet.deployment.corral('invalidate', '--soft', '--tag', soft.name);
      assert.equal(await fleet.a.read('/page/built-soft'), 'old');
      await untilEverywhere(fleet, '/page/built-soft', 'new');
    });

    test('an eviction does not bring an invalidated prerendered page back', async () => {
      changed('built-evicted');
      await assertEverywhere(fleet, '/page/built-evicted', 'old');
      await fleet.a.revalidate({ tag: 'built-evicted' });
      assert.equal(await fleet.deployment.valkey('del', await fleet.deployment.valkey('keys', '*built-evicted*')), '1');
      await assertEverywhere(fleet, '/page/built-evicted', 'new');
    });

    test('a render that fails after its visitor has left passes its lease on', async () => {
      for (const prefix of ['page', 'route', 'props']) {
        const item = Object.assign(fleet.origin.name(`left-${prefix}`), { failing: true });
        const [path, open, visitor] = [`/${prefix}/${item.name}`, item.hold(), new AbortController()];
        const left = fleet.a.read(path, { signal: visitor.signal }).catch(() => 'left');
        await eventually('the origin is called', () => item.calls > 0);
        visitor.abort();
        await sleep(reachMs);
        Object.assign(item, { failing: false, text: 'new' });
        open();
        assert.deepEqual([await left, await promptly(fleet.b.read(path))], ['left', 'new']);
      }
    });

    test('not-founds and redirects are shared', async () => {
      for (const prefix of ['page', 'props']) {
        for (const [text, status] of [['missing', 404], ['moved', 307]]) {
          const item = Object.assign(fleet.origin.name(`${text}-${prefix}`), { text });
          const path = `/${prefix}/${item.name}`;
          assert.equal(await fleet.a.read(path), status);
          const { calls } = item;
          const other = await fleet.b.request(path);
          assert.deepEqual([other.status, other.headers.get('location')?.split(',')[0], item.calls], [status, status === 307 ? '/elsewhere' : undefined, calls]);
          item.text = 'new';
          await fleet.a.revalidate({ path });
          await assertEverywhere(fleet, path, 'new');
        }
      }
    });

    test('a navigation gets the data of a page that another instance rendered', async () => {
      const item = Object.assign(fleet.origin.name('navigated'), { text: 'é→text' });
      assert.equal(await fleet.a.read('/page/navigated'), 'é→text');
      const { headers, body } = await fleet.b.request('/page/navigated', { headers: { rsc: '1' }, redirect: 'follow' });
      assert.match(headers.get('content-type'), /x-component/);
      assert.match(body, /é→text/);
      assert.match(headers.get('cache-control'), /s-maxage=3600/);
      assert.equal(item.calls, 1);
    });

    test('data that one request reads twice is loaded once, and its failure is prompt', async () => {
      const failing = Object.assign(fleet.origin.name('twice-failing'), { failing: true });
      assert.equal(await fleet.a.read('/data/twice/twice'), 'old');
      assert.equal(fleet.origin.name('twice').calls, 1);
      assert.equal(await promptly(fleet.a.read(`/data/twice/${failing.name}`)), 'error');
    });

    test('a tag that is not ASCII has its plain name', async () => {
      assert.equal(await fleet.a.read('/page/café'), 'old');
      changed('café');
      await fleet.deployment.corral('invalidate', '--tag', 'café');
      await assertEverywhere(fleet, '/page/café', 'new');
    });

    test('res.revalidate replaces a page on every instance, and nobody else can ask for that', async () => {
      await assertEverywhere(fleet, '/props/demanded', 'old');
      const item = changed('demanded');
      assert.equal(await fleet.a.read('/props/demanded', { headers: { 'x-prerender-revalidate': 'a guess' } }), 'old');
      assert.equal((await fleet.a.request('/api/revalidate?path=/props/demanded')).body, 'done');
      await assertEverywhere(fleet, '/props/demanded', 'new');
      assert.equal(item.calls, 1);
    });

    test('a prefetch of a stale page, and a fallback shell, hold nobody up', async () => {
      await assertEverywhere(fleet, '/props/prefetched', 'old');
      changed('prefetched');
      await fleet.deployment.corral('invalidate', '--soft', '--tag', '_N_T_/props/prefetched');
      assert.equal(await fleet.a.read('/props/prefetched', { headers: { purpose: 'prefetch' } }), 'old');
      await eventually('the other instance refreshes it', async () => (await fleet.b.read('/props/prefetched')) === 'new');

      assert.equal(await fleet.a.read('/fallback/shell'), 'loading');
      assert.equal(await promptly(fleet.b.read('/fallback/shell', { headers: { 'user-agent': 'Googlebot' } })), 'old');
      assert.equal(await fleet.a.read('/fallback/shell'), 'old');
    });

    test('a fetch that Next.js does not store frees its lease before its page ends', async () => {
      const item = Object.assign(fleet.origin.name('unstored'), { failing: true });
      const slow = fleet.origin.name('unstored-slow');
      const open = slow.hold();
      const first = fleet.a.read('/data/fetch/unstored?after=unstored-slow');
      await eventually('the page goes on', () => slow.calls > 0);
      Object.assign(item, { failing: false, text: 'new' });
      assert.equal(await promptly(fleet.b.read('/data/fetch/unstored')), 'new');
      open();
      await first;
    });

    test("edge middleware runs, and an edge route's invalidation reaches every instance", async () => {
      assert.equal(await fleet.a.read('/edge'), 'edge');
      await assertEverywhere(fleet, '/page/from-edge', 'old');
      changed('from-edge');
      await fleet.a.request('/edge-route', { method: 'POST' });
      await untilEverywhere(fleet, '/page/from-edge', 'new');
    });
  });

  test('a killed instance passes its lease on', async () => {
    const item = fleet.origin.name('killed');
    const open = item.hold();
    const lost = fleet.a.read('/page/killed').catch(() => 'lost');
    await eventually('the origin is called', () => item.calls > 0);
    const waiting = fleet.b.read('/page/killed');
    await sleep(reachMs);
    await fleet.a.kill();
    open();
    assert.deepEqual([await lost, await promptly(waiting), item.calls], ['lost', 'old', 2]);
    fleet.a = await fleet.serve();
  });

  test("a render that fails in an instance's first request passes its lease on", async () => {
    const item = Object.assign(fleet.origin.name('first'), { failing: true });
    assert.equal(await fleet.a.read('/page/first'), 500);
    item.failing = false;
    assert.equal(await promptly(fleet.b.read('/page/first')), 'old');
  });

  test('emptying the store does not bring an invalidated prerendered page back', async () => {
    changed('built-flushed');
    await fleet.a.revalidate({ tag: 'built-flushed' });
    await fleet.deployment.valkey('flushall');
    await assertEverywhere(fleet, '/page/built-flushed', 'new');
  });

  test('with Corral away the site stays up, and a failed invalidation is logged', async () => {
    await fleet.deployment.stop();
    for (const path of ['/page/away', '/page/built-kept', '/listed/built-listed', '/props/away', '/route/away', '/data/fetch/away', '/outer/unstable/away']) {
      changed(path.split('/').at(-1));
      await promptly(assertEverywhere(fleet, path, path.startsWith('/listed') ? listedMeanwhile : 'new', 3));
    }
    await fleet.a.revalidate({ tag: 'lost-tag' });
    await eventually('it is logged', () => fleet.a.output.includes('the invalidation of ["lost-tag"] failed'));
    assert.equal(await fleet.a.read('/page/away'), 'new');
  });
}
