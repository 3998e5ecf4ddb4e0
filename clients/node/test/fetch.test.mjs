import assert from 'node:assert/strict';
import { test } from 'node:test';
import { hour, never, open, serve, valkey } from './support.mjs';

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
