// The tests of 'use cache' and partial prerendering.

import assert from 'node:assert/strict';
import { cpSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { assertEverywhere, buildsOnFreshParts, followsEachPath, keepsPromises, promptly, reachMs, untilEverywhere } from './promises.mjs';
import { eventually, serve } from './site.mjs';
import { followsOtherWriters } from './writers.mjs';

export function components(fleet) {
  const changed = (name) => Object.assign(fleet.origin.name(name), { text: 'new', calls: 0 });

  describe('side by side', { concurrency: 4 }, () => {
    keepsPromises(fleet, '/page');
    keepsPromises(fleet, '/data/function');
    followsEachPath(fleet, '/data/function');
    buildsOnFreshParts(fleet, '/data/outer', '/data/function');
    buildsOnFreshParts(fleet, '/page', '/data/function');
    followsOtherWriters(fleet, ['/page', '/data/function']);

    test('revalidateTag with a profile is soft, unless it leaves no time', async () => {
      await assertEverywhere(fleet, '/data/function/profile', 'old');
      const item = changed('profile');
      await fleet.a.revalidate({ tag: 'profile', profile: 'max' });
      assert.equal(await fleet.b.read('/data/function/profile'), 'old');
      await untilEverywhere(fleet, '/data/function/profile', 'new');
      item.text = 'newer';
      await fleet.a.revalidate({ tag: 'profile', profile: { expire: 0 } });
      await assertEverywhere(fleet, '/data/function/profile', 'newer');
    });

    test('updateTag in an action reaches the other instance', async () => {
      await assertEverywhere(fleet, '/page/acted', 'old');
      changed('acted');
      const body = new FormData();
      body.set(/\$ACTION_ID_\w+/.exec((await fleet.a.request('/action')).body)[0], '');
      body.set('tag', 'acted');
      assert.equal((await fleet.a.request('/action', { method: 'POST', body, headers: { origin: fleet.a.url } })).status, 200);
      assert.equal(await fleet.b.read('/page/acted'), 'new');
    });

    for (const outer of ['/data/outer', '/page']) {
      test(`${outer}: it is not stored if it joined a render that an invalidation overtook`, async () => {
        const item = fleet.origin.name(`joined${outer.replaceAll('/', '-')}`);
        const open = item.hold();
        const overtaken = fleet.a.read(`/data/function/${item.name}`);
        await eventually('the origin is called', () => item.calls > 0);
        item.text = 'new';
        await fleet.b.revalidate({ tag: item.name });
        const joined = fleet.a.read(`${outer}/${item.name}`);
        await sleep(reachMs);
        open();
        await Promise.all([overtaken, joined]);
        assert.equal(await fleet.b.read(`${outer}/${item.name}`), 'new');
      });
    }

    for (const first of ['rendered', 'found']) {
      test(`a function is not stored if its request ${first} its part before an invalidation`, async () => {
        if (first === 'found') await assertEverywhere(fleet, `/data/function/${first}`, 'old');
        const between = fleet.origin.name(`${first}-between`);
        const open = between.hold();
        const both = fleet.a.read(`/data/both/${first}`);
        await eventually('the request has its part', () => between.calls > 0);
        changed(first);
        await fleet.b.revalidate({ tag: first });
        open();
        await both;
        assert.equal(await fleet.b.read(`/data/outer/${first}`), 'new');
      });
    }

    test('a function is stored if the part that its request read earlier is still valid', async () => {
      assert.equal(await fleet.a.read('/data/both/valid'), 'old');
      assert.equal(await fleet.b.read('/data/outer/valid'), 'old');
      assert.equal(fleet.origin.name('valid-outer').calls, 1);
    });

    test('a request that streams behind a shell, or navigates, holds nobody up', async () => {
      for (const [name, headers] of Object.entries({ streaming: {}, navigating: { rsc: '1' } })) {
        const between = fleet.origin.name(`${name}-between`);
        const open = between.hold();
        const slow = fleet.a.request(`/data/both/${name}`, { headers, redirect: 'follow' });
        await eventually('the request streams', () => between.calls > 0);
        between.gate = undefined;
        assert.equal(await promptly(fleet.b.read(`/data/both/${name}`)), 'old');
        open();
        await slow;
      }
    });

    test('a page that replaces its shell in the background is stored', async () => {
      assert.match((await fleet.a.request('/shell/upgraded')).body, />loading<.*<main>old</s);
      await eventually('the other instance has the page', async () => !(await fleet.b.request('/shell/upgraded')).body.includes('>loading<'));
      changed('upgraded');
      await fleet.a.revalidate({ tag: 'upgraded' });
      await assertEverywhere(fleet, '/shell/upgraded', 'new');
    });

    test('segments are served, from the build and from the other instance', async () => {
      const kept = changed('built-kept');
      await fleet.a.read('/page/segments');
      for (const name of ['built-kept', 'segments']) {
        const headers = { rsc: '1', 'next-router-prefetch': '1', 'next-router-segment-prefetch': '/_full' };
        const { status, body } = await fleet.b.request(`/page/${name}`, { headers, redirect: 'follow' });
        assert.equal(status, 200);
        assert.match(body, /"children":"old"/);
      }
      assert.deepEqual([kept.calls, fleet.origin.name('segments').calls], [0, 1]);
    });
  });

  test('a copy of standalone output serves prerendered pages, unless they were invalidated', async (t) => {
    const copy = mkdtempSync(join(tmpdir(), 'corral-standalone-'));
    t.after(() => rmSync(copy, { recursive: true }));
    await fleet.deployment.corral('invalidate', '--namespace', 'standalone', '--tag', 'built-early');
    cpSync(join(fleet.directory, '.next/standalone'), copy, { recursive: true, verbatimSymlinks: true });
    const instance = await serve(copy, { ...fleet.env, CORRAL_NAMESPACE: 'standalone' }, 'components/server.js');
    t.after(() => instance.kill());
    ['built-kept', 'built-early'].forEach(changed);
    assert.deepEqual([await instance.read('/page/built-kept'), await instance.read('/page/built-early')], ['old', 'new']);
  });

  test('new pages can still be served after the shells of their routes are invalidated', async () => {
    await fleet.a.revalidate({ tag: '_N_T_/layout' });
    for (const path of ['/page/late', '/shell/late', '/data/function/late']) await assertEverywhere(fleet, path, 'old');
  });

  test('with Corral away the site stays up', async () => {
    await fleet.deployment.stop();
    for (const path of ['/page/away', '/shell/away', '/data/outer/away']) await promptly(assertEverywhere(fleet, path, 'old', 3));
  });
}
