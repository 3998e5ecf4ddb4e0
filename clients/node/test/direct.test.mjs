import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { describe, test } from 'node:test';
import { certificate, command, eventually, freePort, hour, metric, open, openDirect, root, serve, valkey } from './support.mjs';

const { parseUrl } = createRequire(root)('./dist/node/clients/node/src/direct/url.js');

const tlsPort = await freePort();
const { cert, key } = await certificate();
const store = await valkey(['--tls-port', tlsPort, '--tls-cert-file', cert, '--tls-key-file', key, '--tls-ca-cert-file', cert]);
const server = await serve(`${store.url}/3`);

describe('direct reads', { concurrency: true }, () => {
  test('work over mutual TLS, as the user of the manual, and are reported', async (t) => {
    await command(store.port, 'acl', 'setuser', 'reader', 'on', '>p+w/d', '%R~corral:v1:{????}:shop:*', '%R~corral:v1:ledger:{????}:shop',
      '+ping', '+select', '+info', '+hmget', '+zmscore', '+cluster|slots');
    const url = `VALKEYS://reader:p+w%2Fd@127.0.0.1:${tlsPort}/3?tls_ca_file=${cert}&tls_cert_file=${cert}&tls_key_file=${key}&tls_server_name=localhost\n`;
    const corral = openDirect(t, server.address, url, { namespace: 'shop' });
    const large = 'x'.repeat(100_000);
    await corral.put('k', large, { ...hour, tags: ['t'] });
    await corral.readsDirectly('k');
    assert.deepEqual(await corral.read('k'), { value: large, direct: true });
    assert.equal((await corral.get('k')).version, (await open(t, server.address, { namespace: 'shop' }).get('k')).version);
    await corral.close();
    assert.deepEqual([await metric(server, /^corral_direct_hits_total.*shop/), corral.logged], [3, []]);
  });

  test('stay off, and say why once, if the URL is wrong', async (t) => {
    const foreign = await valkey();
    await open(t, server.address).put('k', 'right', hour);
    await open(t, (await serve(`${foreign.url}/3`)).address).put('k', 'wrong', hour);
    await Promise.all([
      [`${foreign.url}/3`, /no server vouches/],
      [store.url, /another database/],
      [`valkey://nobody:hunter2@127.0.0.1:${store.port}/3`, /^(?!.*hunter2).*refuses the user or password/],
      [`valkeys://127.0.0.1:${tlsPort}/3?tls_ca_file=${cert}&tls_cert_file=${cert}&tls_key_file=${key}`, /cannot be reached.*altnames/],
    ].map(async ([url, message]) => {
      const corral = openDirect(t, server.address, url);
      await eventually(() => corral.logged.length > 0);
      assert.deepEqual(await corral.read('k'), { value: 'right', direct: false });
      assert.match(corral.logged.join('\n'), message);
      assert.equal(corral.logged.length, 1);
    }));
  });

  test('outlast the servers, but not a restart of Valkey from a snapshot', async (t) => {
    const first = await valkey();
    const only = await serve(first.url);
    const corral = openDirect(t, only.address, first.url, { timeoutMs: 1000 });
    await corral.put('k', 'old', hour);
    await command(first.port, 'save');
    const directory = (await command(first.port, 'config', 'get', 'dir')).split('\n')[1];
    await corral.put('k', 'new', hour);
    await corral.readsDirectly('k');
    await only.kill();
    // A process that is kept from running for 2 s has no voucher until it has tried the servers again.
    await corral.readsDirectly('k');
    assert.deepEqual(await corral.read('k'), { value: 'new', direct: true });
    await first.kill();
    await valkey(['--dir', directory], first.port);
    await eventually(async () => /cmd=info/.test(await command(first.port, 'client', 'list')));
    for (let i = 0; i < 5; i++) assert.deepEqual(await corral.read('k', () => 'origin'), { value: 'origin', direct: false });
  });
});

test('a URL is read as the server reads it', () => {
  const sentinel = parseUrl('redis://:a@b@one,[::1]:7?addr=two:8&Master_Set=m&sentinel_password=x+y&db=2');
  assert.deepEqual(sentinel.seeds, [{ host: 'one', port: 26379 }, { host: '::1', port: 7 }, { host: 'two', port: 8 }]);
  assert.deepEqual([sentinel.password, sentinel.database, sentinel.sentinel.password], ['a@b', 2, 'x+y']);
  assert.deepEqual(parseUrl('unix:///run/a%20b.sock?db=1').seeds, [{ socket: '/run/a b.sock' }]);
});

test('a mangled URL is read or refused, and never quoted', () => {
  const url = 'valkeys://user:hunter2@host:1,other/2?master_set=m&sentinel_password=hunter2&tls_skip_verify=no';
  let refused = 0;
  for (let at = 0; at <= url.length; at++) {
    for (const inserted of '/?#%&@:,= \n[é') {
      try {
        assert.ok(parseUrl(url.slice(0, at) + inserted + url.slice(at)).seeds.length > 0);
      } catch (error) {
        assert.match(error.message, /^corral: bad Valkey URL: (?!.*(hun|er2))/);
        refused++;
      }
    }
  }
  assert.ok(refused > 500);
});
