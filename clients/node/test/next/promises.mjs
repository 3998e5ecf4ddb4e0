// What every kind of cached thing must do on two instances.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from './site.mjs';

/** Time for a request to reach the origin if nothing stops it. A busy machine can only hide a fault. */
export const reachMs = 400;

/** Fails unless the work ends well before the 28 s that the instances wait for one another. */
export async function promptly(work) {
  const began = Date.now();
  const result = await work;
  assert.ok(Date.now() - began < 20_000, `took ${Date.now() - began} ms`);
  return result;
}

export function everywhere(fleet, path, times = 1) {
  return Promise.all([fleet.a, fleet.b].flatMap((instance) => Array.from({ length: times }, () => instance.read(path))));
}

export async function assertEverywhere(fleet, path, text, times = 1) {
  assert.deepEqual(await everywhere(fleet, path, times), Array(2 * times).fill(text));
}

export function untilEverywhere(fleet, path, text) {
  return eventually(`${path} is ${text}`, async () => (await everywhere(fleet, path)).every((got) => got === text));
}

const streamed = ({ headers }) => headers.has('x-nextjs-postponed');

/** With Cache Components, a page replaces its route's shell in the background. */
function untilStored(fleet, path) {
  return eventually('the page is stored', async () => !streamed(await fleet.b.request(path)));
}

/** Declares the tests for the things at `prefix`/NAME. Without `tagged`, only their path invalidates them. */
export function keepsPromises(fleet, prefix, { tagged = true } = {}) {
  let count = 0;
  const fresh = (kind = 'plain') => {
    const item = fleet.origin.name(`${kind}${prefix.replaceAll('/', '-')}-${count++}`);
    const path = `${prefix}/${item.name}`;
    return { item, path, tag: tagged ? item.name : `_N_T_${path}` };
  };
  const cached = async (kind) => {
    const made = fresh(kind);
    assert.equal(await fleet.a.read(made.path), 'old');
    assert.equal(await fleet.b.read(made.path), 'old');
    if (prefix === '/page') await untilStored(fleet, made.path);
    made.item.text = 'new';
    return made;
  };
  const refreshesOnce = async ({ item, path }) => {
    const open = item.hold();
    await promptly(assertEverywhere(fleet, path, 'old', 3));
    await eventually('the origin is called', () => item.calls > 1);
    await sleep(reachMs);
    await promptly(assertEverywhere(fleet, path, 'old'));
    assert.equal(item.calls, 2);
    open();
    await untilEverywhere(fleet, path, 'new');
  };

  test(`${prefix}: cold, it is rendered once`, async () => {
    const { item, path } = fresh();
    const open = item.hold();
    const reads = assertEverywhere(fleet, path, 'old', 4);
    await eventually('the origin is called', () => item.calls > 0);
    await sleep(reachMs);
    open();
    await reads;
    await assertEverywhere(fleet, path, 'old');
    assert.equal(item.calls, 1);
  });

  test(`${prefix}: expired, it is served while one instance refreshes it`, async () => {
    // On a busy machine, a second read could come after its end already.
    const made = fresh('brief');
    assert.equal(await fleet.a.read(made.path), 'old');
    await sleep(3000);
    made.item.text = 'new';
    await refreshesOnce(made);
  });

  test(`${prefix}: a soft invalidation from Go leaves it to be served while one instance refreshes it`, async () => {
    const made = await cached(prefix === '/page' ? 'lasting' : undefined);
    await fleet.deployment.corral('invalidate', '--soft', '--tag', made.tag);
    await refreshesOnce(made);
    assert.equal(made.item.calls, 2);
  });

  test(`${prefix}: revalidateTag and revalidatePath have reached the other instance when they answer`, async () => {
    const { item, path, tag } = await cached();
    for (const [text, what] of Object.entries({ byTag: { tag }, byPath: { path } })) {
      item.text = text;
      await fleet.a.revalidate(what);
      assert.equal(await fleet.b.read(path), text);
      assert.equal(await fleet.a.read(path), text);
    }
    assert.equal(item.calls, 3);
  });

  test(`${prefix}: a render that an invalidation overtook is not stored`, async () => {
    const { item, path, tag } = fresh();
    const open = item.hold();
    const overtaken = fleet.a.request(path);
    await eventually('the origin is called', () => item.calls > 0);
    item.text = 'new';
    await fleet.deployment.corral('invalidate', '--tag', tag);
    open();
    const first = await overtaken;
    assert.equal(first.status, 200);
    assert.match(first.body, /<main>old</);
    if (prefix === '/page' && streamed(first)) {
      // The first instance may still be rendering the page behind its shell, and Next.js lets a request join that render.
      assert.equal(await fleet.b.read(path), 'new');
      await untilEverywhere(fleet, path, 'new');
    }
    await assertEverywhere(fleet, path, 'new');
  });

  test(`${prefix}: a render that fails passes its lease on`, async () => {
    const { item, path } = fresh();
    const open = item.hold();
    Object.assign(item, { failing: true, text: 'error' });
    const failed = fleet.a.read(path);
    await eventually('the origin is called', () => item.calls > 0);
    Object.assign(item, { failing: false, text: 'new' });
    const waiting = fleet.b.read(path);
    await sleep(reachMs);
    open();
    assert.equal(await promptly(waiting), 'new');
    await failed;
    await assertEverywhere(fleet, path, 'new');
  });

  test(`${prefix}: a refresh that fails does not make the old value new`, async () => {
    const { item, path, tag } = await cached();
    item.failing = true;
    await fleet.deployment.corral('invalidate', '--soft', '--tag', tag);
    assert.equal(await fleet.b.read(path), 'old');
    await eventually('the origin is called', () => item.calls > 1);
    item.failing = false;
    await eventually('the other instance refreshes it', async () => (await fleet.a.read(path)) === 'new');
  });
}

/** Declares the tests for the data at `prefix`/NAME, which `prefix`/NAME/other reads too. */
export function followsEachPath(fleet, prefix) {
  test(`${prefix}: revalidatePath reaches data that another path stored`, async () => {
    const item = fleet.origin.name(`shared${prefix.replaceAll('/', '-')}`);
    const path = `${prefix}/${item.name}`;
    assert.equal(await fleet.a.read(path), 'old');
    item.text = 'new';
    await assertEverywhere(fleet, `${path}/other`, 'old');
    await fleet.a.revalidate({ path: `${path}/other` });
    assert.equal(await fleet.b.read(`${path}/other`), 'new');
    await assertEverywhere(fleet, path, 'new');
    assert.equal(item.calls, 2);
  });
}

/** Declares a test that what is at `outer`/NAME is not built from stale data at `inner`/NAME. */
export function buildsOnFreshParts(fleet, outer, inner) {
  test(`${outer}: it is not built from a part that another instance is refreshing`, async () => {
    const item = fleet.origin.name(`part${outer.replaceAll('/', '-')}`);
    assert.equal(await fleet.a.read(`${inner}/${item.name}`), 'old');
    await fleet.b.read(`${inner}/${item.name}`);
    item.text = 'new';
    await fleet.deployment.corral('invalidate', '--soft', '--tag', item.name);
    const open = item.hold();
    assert.equal(await fleet.a.read(`${inner}/${item.name}`), 'old');
    const path = `${outer}/${item.name}`;
    const first = fleet.b.request(path);
    await sleep(reachMs);
    open();
    // What streams behind a shell is not stored, so it may show the stale part. The page is then built in the background.
    if (outer === '/page' && streamed(await first)) await untilStored(fleet, path);
    else assert.match((await first).body, /<main>new</);
    await assertEverywhere(fleet, path, 'new');
    assert.equal(item.calls, 2);
  });
}
