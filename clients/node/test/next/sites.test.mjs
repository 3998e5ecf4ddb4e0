// Real applications, each on two `next start` processes, with a real server and Valkey.

import assert from 'node:assert/strict';
import { after, before, describe, test } from 'node:test';
import { classic } from './classic.mjs';
import { components } from './components.mjs';
import { Origin } from './origin.mjs';
import { build, deploy, serve } from './site.mjs';

/** Declares the hooks that fill in the fleet. Instance `a` reads directly, and `b` through the server. */
function fleetOf(version, app) {
  const fleet = { version, serve: (env) => serve(fleet.directory, { ...fleet.env, ...env }) };
  before(async () => {
    fleet.origin = await new Origin().start();
    fleet.directory = await build(version, app, fleet.origin);
    fleet.deployment = await deploy();
    fleet.env = { ...fleet.deployment.env, ORIGIN: fleet.origin.url };
    await fleet.deployment.corral('invalidate', '--tag', 'built-early');
    [fleet.a, fleet.b] = await Promise.all([fleet.serve(), fleet.serve({ CORRAL_VALKEY: '' })]);
    await Promise.all([fleet.a.read('/page/warm'), fleet.b.read('/page/warm')]);
  });
  after(async () => {
    fleet.origin.stop();
    await Promise.all([fleet.a?.kill(), fleet.b?.kill(), fleet.deployment?.stop()]);
    if (process.env.NEXT_TEST_LOGS) console.log(fleet.a?.output, fleet.b?.output);
  });
  return fleet;
}

describe('Next.js 16', () => classic(fleetOf('16', 'classic')));

describe('Next.js 16 with Cache Components', () => components(fleetOf('16', 'components')));

describe('Next.js 15', () => {
  const fleet = fleetOf('15', 'classic');

  test("two builds do not read each other's pages, yet share tags", async (t) => {
    const other = await serve(await build('16', 'classic', fleet.origin), fleet.env);
    t.after(() => other.kill());
    const item = fleet.origin.name('deployed');
    const both = async () => [await fleet.a.read('/page/deployed'), await other.read('/page/deployed')];
    assert.equal(await fleet.a.read('/page/deployed'), 'old');
    item.text = 'new';
    assert.deepEqual(await both(), ['old', 'new']);
    item.text = 'newer';
    await other.revalidate({ tag: 'deployed' });
    assert.deepEqual(await both(), ['newer', 'newer']);
  });

  classic(fleet);
});
