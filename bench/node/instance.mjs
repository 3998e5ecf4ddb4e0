// An application instance. Each request names a peer and a key, which 16 callers then fetch at once.
import { createServer } from 'node:http';
import { BentoCache, bentostore } from 'bentocache';
import { redisDriver } from 'bentocache/drivers/redis';
import { connect } from './client.mjs';

const [port, address, valkeyPort, origin] = process.argv.slice(2);
const corral = connect(address);
const bento = new BentoCache({
  default: 'valkey',
  stores: { valkey: bentostore().useL2Layer(redisDriver({ connection: { host: '127.0.0.1', port: Number(valkeyPort) } })) },
});
const load = async () => (await fetch(origin)).status;
const peers = {
  Corral: (key) => corral.fetch(key, { ttlMs: 3_600_000 }, load),
  bentocache: (key) => bento.getOrSet({ key, ttl: '1h', factory: load }),
};

await corral.ping();
createServer(async (request, response) => {
  const [, peer, key] = request.url.split('/');
  const values = await Promise.all(Array.from({ length: 16 }, () => peers[peer](key)));
  response.writeHead(values.every((value) => value === 200) ? 200 : 500).end();
}).listen(port, '127.0.0.1', () => console.log('ready'));
