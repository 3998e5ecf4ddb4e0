import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { test } from 'node:test';
import { command, eventually, freePort, hour, openDirect, run, scratch, serve, start, valkey } from '../support.mjs';

test('direct reads follow a failover by Sentinel', async (t) => {
  const primary = await valkey(['--repl-diskless-sync-delay', '0']);
  const replica = await valkey(['--replicaof', '127.0.0.1', primary.port]);
  await eventually(async () => /master_link_status:up/.test(await command(replica.port, 'info', 'replication')));
  const [port, config] = [await freePort(), `${scratch()}/sentinel.conf`];
  writeFileSync(config, `port ${port}\nbind 127.0.0.1\nrequirepass guard\nsentinel monitor main 127.0.0.1 ${primary.port} 1\n`);
  await start('valkey-server', [config, '--sentinel'], /\+slave/);
  const url = `valkey://127.0.0.1:${port}?master_set=main&sentinel_password=guard`;
  const corral = openDirect(t, (await serve(url)).address, url);
  await corral.put('k', 'old', hour);
  await corral.readsDirectly('k');

  // The old primary stays up, and calls itself primary for a while.
  await eventually(async () => /OK/.test(await command(port, '-a', 'guard', '--no-auth-warning', 'sentinel', 'failover', 'main')));
  await eventually(async () => {
    await corral.put('k', 'new', hour);
    const [name] = (await command(replica.port, 'keys', '*:k')).split('\n');
    return /role:master/.test(await command(replica.port, 'info', 'replication')) && (await command(replica.port, 'hget', name, 'v')) === '"new"';
  }, 60_000);
  await eventually(async () => {
    const { value, direct } = await corral.read('k');
    return direct && value === 'new';
  });
});

test('direct reads cover a cluster, and follow its slots', async (t) => {
  const nodes = [];
  for (let i = 0; i < 3; i++) nodes.push(await valkey(['--cluster-enabled', 'yes', '--cluster-port', await freePort()]));
  await run('valkey-cli', ['--cluster', 'create', ...nodes.map(({ port }) => `127.0.0.1:${port}`), '--cluster-yes']);
  for (const { port } of nodes) await eventually(async () => /cluster_state:ok/.test(await command(port, 'cluster', 'info')));
  const corral = openDirect(t, (await serve(nodes[0].url)).address, nodes[0].url);
  const keys = Array.from({ length: 30 }, (_, i) => `k${i}`);
  await corral.putMany(keys.map((key) => [key, key]), { ...hour, tags: ['t'] });
  for (const key of keys) await corral.readsDirectly(key);

  const [name] = (await command(nodes[0].port, 'keys', '*:k*')).split('\n');
  const slot = await command(nodes[0].port, 'cluster', 'keyslot', name);
  const [from, to] = await Promise.all(nodes.map(({ port }) => command(port, 'cluster', 'myid')));
  await command(nodes[1].port, 'cluster', 'setslot', slot, 'importing', from);
  await command(nodes[0].port, 'cluster', 'setslot', slot, 'migrating', to);
  assert.equal(await command(nodes[0].port, 'migrate', '127.0.0.1', nodes[1].port, name, '0', '5000'), 'OK');
  for (const i of [1, 0, 2]) await command(nodes[i].port, 'cluster', 'setslot', slot, 'node', to);
  await corral.readsDirectly(name.split(':').at(-1));

  await corral.invalidate({ tags: ['t'] });
  for (const key of keys) assert.deepEqual(await corral.read(key, () => 'new'), { value: 'new', direct: false });
});
