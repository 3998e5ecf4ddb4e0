// Starts real servers on free ports. Whatever is started here ends with the test file's process.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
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

/** Loads a package that only the tests need. */
export const tool = createRequire(`${root}clients/node/tools/`);

/** Runs a command to its end, and resolves to its output. */
export async function run(command, args, options = {}) {
  return (await promisify(execFile)(command, args, { cwd: root, timeout: 200_000, ...options })).stdout.trim();
}

/** Runs a module in a process of its own, which must end by itself. It has `connect`, `sleep` and `args`. */
export function script(body, ...args) {
  const prelude = `import { connect } from '@corral-cache/client'; import { setTimeout as sleep } from 'node:timers/promises'; const args = process.argv.slice(1);`;
  return run(process.execPath, ['--input-type=module', '--eval', prelude + body, ...args], { timeout: 30_000 });
}

/** Sums a server's metric over the series that match. */
export async function metric(server, pattern) {
  const lines = (await (await fetch(`http://${server.admin}/metrics`)).text()).split('\n');
  return lines.filter((line) => line[0] !== '#' && pattern.test(line)).reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
}

/** Opens a client with direct reads. Its `read` fetches a key, and says whether that was a direct hit. */
export function openDirect(t, address, url, options = {}) {
  let direct;
  const client = open(t, address, { valkey: url, hooks: { fetch: (stats) => (direct = stats.direct) }, ...options });
  client.read = async (key, loader = never) => ({ value: await client.fetch(key, hour, loader), direct });
  client.readsDirectly = (key, loader) => eventually(async () => (await client.read(key, loader)).direct, 60_000);
  return client;
}

/** Makes a certificate for localhost that is its own authority, and returns its files. */
export async function certificate() {
  const [cert, key] = ['cert.pem', 'key.pem'].map((name) => join(scratch(), name));
  await run('openssl', ['req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-days', '2',
    '-subj', '/CN=localhost', '-addext', 'subjectAltName=DNS:localhost', '-out', cert, '-keyout', key]);
  return { cert, key };
}

export const command = (port, ...words) => run('valkey-cli', ['-h', '127.0.0.1', '-p', port, ...words]);
