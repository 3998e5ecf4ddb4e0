import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { test } from 'node:test';
import { certificate, hour, never, open, scratch, serve, tool, valkey } from './support.mjs';

const store = await valkey();

test('mutual TLS checks both certificates and the name, and a token is checked too', async (t) => {
  const files = await certificate();
  const server = await serve(store.url, ['--tls-cert', files.cert, '--tls-key', files.key, '--tls-client-ca', files.cert, '--token', 's3cret']);
  const [cert, key] = [readFileSync(files.cert, 'utf8'), readFileSync(files.key)];
  const tls = { ca: `\ufeff${cert}`, cert, key };
  const named = server.address.replace('127.0.0.1', 'localhost');
  const lookupHost = async () => ['127.0.0.1'];

  assert.equal((await open(t, named, { tls, token: 's3cret\r\n', lookupHost }).fetchResult('k', hour, () => 1)).source, 'rebuilt');
  await open(t, server.address, { tls: { ...tls, servername: 'localhost\r\n' }, token: 's3cret' }).ping();

  await Promise.all([[server.address, tls], [named, { ca: cert }], [named, { cert, key }], [named, false]].map(([address, wrong]) =>
    assert.rejects(open(t, address, { tls: wrong, token: 's3cret', timeoutMs: 300, lookupHost }).ping(), { code: 'unavailable' })));

  const refused = open(t, named, { tls, token: 'wr0ng', l1: true, lookupHost });
  await assert.rejects(refused.fetch('other', hour, never), { code: 'refused' });
  await assert.rejects(refused.waitForL1(), { code: 'refused' });
  assert.doesNotMatch(refused.logged.join(), /wr0ng/);
});

test('a server may be on a unix socket', async (t) => {
  const server = await serve(store.url, [], `unix:${scratch()}/a b.sock`);
  assert.equal((await open(t, server.address).fetchResult('k', hour, () => 1)).source, 'rebuilt');
});

test('spans nest, and hooks hear of each fetch and load', async (t) => {
  const { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } = tool('@opentelemetry/sdk-trace-node');
  const exporter = new InMemorySpanExporter();
  const tracerProvider = new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
  tracerProvider.register();
  const received = [];
  const collector = createServer((request, response) => request.on('data', (data) => received.push(data)).on('end', () => response.end()));
  await once(collector.listen(0, '127.0.0.1').unref(), 'listening');
  const server = await serve(store.url, ['--otlp-endpoint', `http://127.0.0.1:${collector.address().port}`]);

  const heard = [];
  const hooks = { fetch: (s) => heard.push(['fetch', s.name, s.source, s.error?.message]), load: (s) => heard.push(['load', s.name, s.keys, s.error?.message]) };
  const corral = open(t, server.address, { tracerProvider, hooks });
  await corral.fetch('k', { ...hour, name: 'pages' }, () => 1);
  const spans = [...exporter.getFinishedSpans()];
  const fetched = spans.pop();
  assert.deepEqual([fetched.name, fetched.attributes], ['corral.Fetch', { 'corral.cache': 'pages', 'corral.keys': 1, 'corral.source': 'rebuilt' }]);
  assert.deepEqual(spans.map((span) => span.name), ['corral.v1.CacheService/AcquireLease', 'corral.Load', 'corral.v1.CacheService/Fill']);
  for (const span of spans) assert.equal(span.parentSpanContext.spanId, fetched.spanContext().spanId);

  await assert.rejects(corral.fetch('bad', hour, () => Promise.reject(new Error('no'))));
  assert.deepEqual(exporter.getFinishedSpans().at(-1).status, { code: 2, message: 'no' });
  assert.deepEqual(heard, [['load', 'pages', 1, undefined], ['fetch', 'pages', 'rebuilt', undefined], ['load', undefined, 1, 'no'], ['fetch', undefined, undefined, 'no']]);

  await server.kill('SIGTERM');
  assert.ok(Buffer.concat(received).includes(Buffer.from(fetched.spanContext().traceId, 'hex')), "the server's spans are in the same trace");
});
