// Starts real servers on free ports. Whatever is started here ends with the test file's process.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { connect } from '@corral-cache/client';

export const root = fileURLToPath(new URL('../../..', import.meta.url));
export const hour = { ttlMs: 3_600_000 };

const endings = [];
process.on('exit', () => endings.reverse().forEach((end) => end()));
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

export function scratch() {
  const directory = mkdtempSync(join(tmpdir(), 'corral-node-'));
  endings.push(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

/** Retries until check returns something true, and returns that. */
export async function eventually(check, withinMs = 20_000) {
  for (const until = Date.now() + withinMs; ; await sleep(20)) {
    try {
      const result = await check();
      if (result) return result;
      throw new Error(`still false: ${check}`);
    } catch (error) {
      if (Date.now() > until) throw error;
    }
  }
}

/** Starts a program, and resolves once its output matches. */
export async function start(command, args, ready, options = {}) {
  const child = spawn(command, args, { stdio: ['ignore', 'pipe', 'pipe'], ...options });
  endings.push(() => child.kill('SIGKILL'));
  const exited = once(child, 'exit');
  const started = { child, output: '', kill: (signal = 'SIGKILL') => (child.ref(), child.kill(signal), exited) };
  await new Promise((resolve, reject) => {
    exited.then(() => reject(new Error(`${command} exited: ${started.output}`)), reject);
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (data) => ready.test((started.output += data)) && resolve());
  });
  for (const handle of [child, child.stdout, child.stderr]) handle.unref();
  return started;
}

export async function valkey(flags = [], port = undefined) {
  port ??= await freePort();
  const started = await start('valkey-server', ['--port', port, '--bind', '127.0.0.1', '--save', '', '--dir', scratch(), ...flags], /Ready to accept/);
  return Object.assign(started, { port, url: `valkey://127.0.0.1:${port}` });
}

export async function serve(valkeyUrl, flags = [], address = undefined) {
  if (!process.env.CORRAL_BIN) throw new Error('CORRAL_BIN must name a corral binary, as it does under make test-node');
  address ??= `127.0.0.1:${await freePort()}`;
  const admin = `127.0.0.1:${await freePort()}`;
  const started = await start(process.env.CORRAL_BIN, ['serve', '--listen', address, '--admin-listen', admin, '--valkey', valkeyUrl, ...flags], /serving on/);
  await eventually(async () => (await fetch(`http://${admin}/readyz`)).ok);
  return Object.assign(started, { address, admin });
}

let namespaces = 0;

/** Connects in a namespace of the test's own. The client's warnings go to its `logged`. */
export function open(t, address, options = {}) {
  const logged = [];
  const namespace = options.namespace ?? (t.namespace ??= `test-${++namespaces}`);
  const client = connect(address, { logger: { warn: (message) => logged.push(message) }, timeoutMs: 5000, ...options, namespace });
  t.after(() => client.close());
  return Object.assign(client, { logged, namespace });
}

/** A loader that waits to be told what to do. */
export function gate() {
  const made = {};
  const result = new Promise((resolve, reject) => Object.assign(made, { resolve, reject }));
  made.started = new Promise((resolve) => {
    made.loader = (item) => (resolve(item), result);
  });
  return made;
}

export function never() {
  throw new Error('this loader must not run');
}
