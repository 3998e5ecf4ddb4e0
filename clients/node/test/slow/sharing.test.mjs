// The Go and PHP clients are reached through their conformance drivers.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { test } from 'node:test';
import { hour, never, open, root, run, scratch, serve, valkey } from '../support.mjs';

const server = await serve((await valkey()).url);
const goDriver = `${scratch()}/driver`;
await run('go', ['build', '-o', goDriver, './conformance/drivers/go']);

for (const [name, program, ...args] of [
  ['Go', goDriver],
  ['PHP', 'php', '-d', 'apc.enable_cli=1', `${root}conformance/drivers/php/main.php`, `${root}clients/php/autoload.php`],
]) {
  test(`keys, tags and compressed values are shared with ${name}`, async (t) => {
    const corral = open(t, server.address);
    const driver = spawn(program, args, { stdio: ['pipe', 'pipe', 'inherit'] });
    t.after(() => driver.kill());
    const lines = createInterface({ input: driver.stdout })[Symbol.asyncIterator]();
    const blank = {
      addresses: server.address, namespace: '', directory: scratch(), timeout_ms: 5000, ttl_ms: 60_000, stale_ms: 0, stale_if_error_ms: 0, beta: 0,
      compress: true, pool: '', pool_limit: 0, max_waiters: 0, l1_ms: 0, valkey: '', keys: [], tags: [], soft: false,
      many: false, wait_ms: 0, require_fresh: false, fallback: '', end_with_parts: false, nested: false, apart: false,
    };
    const ask = async (command) => {
      driver.stdin.write(`${JSON.stringify({ ...blank, ...command })}\n`);
      const { event, error, message, results } = JSON.parse((await lines.next()).value);
      assert.deepEqual([event, error], ['done', undefined], message);
      return results;
    };
    await ask({ op: 'connect', namespace: corral.namespace });

    const value = { text: 'é🐎'.repeat(1000), list: [1, 2.5, null] };
    for (const key of ['plain', 'café', 'é'.repeat(513)]) {
      await ask({ op: 'put', keys: [key], values: { [key]: value } });
      assert.deepEqual(await corral.fetch(key, hour, never), value);
      await corral.put(key, [value], { ...hour, compressFrom: 1, tags: [key] });
      assert.deepEqual((await ask({ op: 'fetch', keys: [key] }))[key].value, [value]);
      await ask({ op: 'invalidate', tags: [key] });
      assert.equal(await corral.get(key), undefined);
    }
    await ask({ op: 'increment', keys: ['n'] });
    assert.equal(await corral.increment('n', 1, hour), 2);
  });
}
