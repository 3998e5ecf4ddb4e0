// integration/node_outbox_test.go runs this, with a database that has the outbox and a server that relays it.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { eventually, freePort, hour, open, tool } from './support.mjs';

const [address, url] = process.argv.slice(2);
const dialect = url.startsWith('postgres') ? 'postgres' : 'mysql';
const pool = dialect === 'postgres'
  ? new (tool('pg').Pool)({ connectionString: url, ssl: false })
  : tool('mysql2/promise').createPool({ uri: url.replace(/^\w+/, 'mysql').replace(/\?.*/, ''), charset: 'latin1' });

async function inTransaction(end, work) {
  const connection = await (dialect === 'postgres' ? pool.connect() : pool.getConnection());
  try {
    await connection.query('BEGIN');
    return await work({ [dialect]: connection });
  } finally {
    await connection.query(end);
    connection.release();
  }
}

test.after(() => pool.end());

test('what is committed is relayed exactly, though the writer reaches no server', async (t) => {
  const corral = open(t, address);
  const writer = open(t, `127.0.0.1:${await freePort()}`, { timeoutMs: 50 });
  const keys = ["it's \\ ? $1", 'é🐎', 'a\0b', 'k\ud800', 'long'.repeat(300), ...Array.from({ length: 600 }, (_, i) => `k${i}`)];
  await corral.putMany([...keys, 'kept'].map((key) => [key, 1]), hour);
  await corral.put('tagged', 1, { ...hour, tags: ['tâg'] });
  await inTransaction('ROLLBACK', (tx) => writer.invalidateInTx(tx, { keys: ['kept'] }));
  const pending = await inTransaction('COMMIT', (tx) => writer.invalidateInTx(tx, { keys, tags: ['tâg'] }));
  await assert.rejects(pending.send(), { code: 'unavailable' });
  await eventually(async () => (await corral.getMany([...keys, 'tagged'])).size === 0);
  assert.equal((await corral.get('kept')).value, 1);
});

test('nothing is sent before send', async (t) => {
  const corral = open(t, address);
  await corral.put('k', 1, { ...hour, staleMs: 60_000 });
  const pending = await inTransaction('ROLLBACK', (tx) => corral.invalidateInTx(tx, { keys: ['k'], soft: true }));
  assert.equal((await corral.get('k')).source, 'hit');
  await pending.send();
  assert.equal((await corral.get('k')).source, 'stale');
});

test('a pool and the wrong dialect are refused', async (t) => {
  const corral = open(t, address);
  await assert.rejects(corral.invalidateInTx({ [dialect]: pool }, { all: true }), /not a pool/);
  const other = dialect === 'postgres' ? 'mysql' : 'postgres';
  await assert.rejects(inTransaction('ROLLBACK', (tx) => corral.invalidateInTx({ [other]: tx[dialect] }, { all: true })), /syntax error|name_bytes/);
});
