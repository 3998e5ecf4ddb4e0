// Tags that are invalidated outside Next.js. The other tests use the `corral` command, which is a Go client.

import assert from 'node:assert/strict';
import { chownSync, existsSync, readdirSync } from 'node:fs';
import { test } from 'node:test';
import { freePort, root, run, scratch, serve, start } from '../support.mjs';
import { assertEverywhere, untilEverywhere } from './promises.mjs';

/** Starts PostgreSQL, which refuses to run as root. */
async function postgres(t) {
  const debian = '/usr/lib/postgresql';
  const bin = existsSync(debian) ? `${debian}/${readdirSync(debian).at(-1)}/bin/` : '';
  const [cwd, port] = [scratch(), await freePort()];
  const options = { cwd, ...(process.getuid() === 0 && { uid: 65534, gid: 65534 }) };
  if (options.uid) chownSync(cwd, options.uid, options.gid);
  await run(`${bin}initdb`, ['-D', 'data', '--no-sync', '--locale=C', '--encoding=UTF8', '--auth=trust', '-U', 'shop'], options);
  const settings = ['-D', 'data', '-h', '127.0.0.1', '-p', port, '-k', '', '-c', 'dynamic_shared_memory_type=mmap'];
  const server = await start(`${bin}postgres`, settings, /ready to accept connections/, options);
  t.after(() => server.kill('SIGQUIT'));
  const url = `postgres://shop@127.0.0.1:${port}/postgres?sslmode=disable`;
  return { url, query: (sql) => run(`${bin}psql`, ['-X', '-c', sql, url]) };
}

/** Declares the tests for the things at each of `prefixes`/NAME, which have the tag NAME. */
export function followsOtherWriters(fleet, prefixes) {
  const cached = async (name) => {
    const paths = prefixes.map((prefix) => `${prefix}/${name}`);
    for (const path of paths) await assertEverywhere(fleet, path, 'old');
    fleet.origin.name(name).text = 'new';
    for (const path of paths) await assertEverywhere(fleet, path, 'old');
    return paths;
  };

  test('a tag that PHP invalidates reaches every instance', async () => {
    const paths = await cached('from-php');
    const script = 'require $argv[1]; Corral\\Client::connect($argv[2], new Corral\\Options(timeout: 10))->invalidate(tags: "from-php");';
    assert.equal(await run('php', ['-r', script, `${root}clients/php/autoload.php`, fleet.env.CORRAL_ADDR]), '');
    for (const path of paths) await assertEverywhere(fleet, path, 'new');
  });

  test("a tag that a database's trigger invalidates reaches every instance", async (t) => {
    const { url, query } = await postgres(t);
    await query('CREATE TABLE products (id int)');
    await run(process.env.CORRAL_BIN, ['outbox', 'install', '--database', url]);
    await run(process.env.CORRAL_BIN, ['outbox', 'track', '--database', url, '--table', 'products', '--tag', 'product-{id}']);
    const relay = await serve(fleet.env.CORRAL_VALKEY, ['--outbox', url]);
    t.after(() => relay.kill());
    const paths = await cached('product-7');
    await query('INSERT INTO products VALUES (7)');
    for (const path of paths) await untilEverywhere(fleet, path, 'new');
  });
}
