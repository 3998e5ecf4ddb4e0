// Installs the packed client and Next.js outside the checkout, builds an application, and runs it.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, mkdirSync, readdirSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import * as support from '../support.mjs';

const here = fileURLToPath(new URL('.', import.meta.url));
const exec = promisify(execFile);
const run = (cwd, command, args, env) => exec(command, args, { cwd, env: { ...inherited, ...env } });

const inherited = {
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(CORRAL|NODE_TEST)_/.test(name))),
  NEXT_TELEMETRY_DISABLED: '1',
  NEXT_IGNORE_INCORRECT_LOCKFILE: '1',
};

/** NEXT_TEST_KEEP names a directory that keeps the installations and the builds for the next run. */
const work = process.env.NEXT_TEST_KEEP ?? support.scratch();

/** It gives up sooner than a lease that nobody frees would end, which is after 30 s. */
export function eventually(what, check) {
  return support.eventually(check, 20_000).catch((cause) => assert.fail(new Error(`timed out waiting until ${what}`, { cause })));
}

const installs = new Map();

async function install(version) {
  const home = join(work, version);
  mkdirSync(home, { recursive: true });
  cpSync(join(here, 'versions', version), home, { recursive: true });
  await run(support.root, 'npm', ['pack', '--ignore-scripts', '--pack-destination', home]);
  const tarball = readdirSync(home).find((name) => name.endsWith('.tgz'));
  const installed = join(home, 'node_modules/@corral-cache/client');
  if (existsSync(installed)) await run(home, 'tar', ['xzf', tarball, '-C', installed, '--strip-components=1']);
  else await run(home, 'npm', ['install', '--no-save', '--prefer-offline', `./${tarball}`]);
  return home;
}

/** Builds an application of `apps`. It fails if the build connects to the address that it is given for Corral. */
export async function build(version, app, origin) {
  if (!installs.has(version)) installs.set(version, install(version));
  const directory = join(await installs.get(version), app);
  if (existsSync(join(directory, '.next/prerender-manifest.json'))) return directory;
  for (const source of ['common', app]) cpSync(join(here, 'apps', source), directory, { recursive: true });

  let connections = 0;
  const trap = createServer((socket) => socket.destroy()).on('connection', () => connections++);
  await once(trap.listen(0, '127.0.0.1'), 'listening');
  const address = `127.0.0.1:${trap.address().port}`;
  const env = { ORIGIN: origin.url, CORRAL_ADDR: address, CORRAL_VALKEY: `redis://${address}` };
  await run(directory, 'node', ['../node_modules/next/dist/bin/next', 'build'], env).finally(() => trap.close());
  if (connections > 0) throw new Error('the build called Corral');
  return directory;
}

/** Runs `next start`, or the server of standalone output. */
export async function serve(directory, env, script) {
  const port = String(await support.freePort());
  const args = script ? [script] : ['../node_modules/next/dist/bin/next', 'start', '-H', '127.0.0.1', '-p', port];
  const instance = await support.start('node', args, /Ready in/, { cwd: directory, env: { ...inherited, ...env, HOSTNAME: '127.0.0.1', PORT: port } });
  return Object.assign(instance, {
    url: `http://127.0.0.1:${port}`,
    async request(path, init) {
      const response = await fetch(this.url + path, { redirect: 'manual', ...init });
      return { status: response.status, headers: response.headers, body: await response.text() };
    },
    /** Returns the page's text, or its status if that is not 200. */
    async read(path, init) {
      const { status, body } = await this.request(path, init);
      return status === 200 ? /<main>(.*?)<\/main>/.exec(body)?.[1] : status;
    },
    revalidate(what) {
      return this.request('/invalidate', { method: 'POST', body: JSON.stringify(what) });
    },
  });
}

/** Starts Valkey, and a server on it. */
export async function deploy() {
  const valkey = await support.valkey();
  const server = await support.serve(valkey.url);
  const { address } = server;
  return {
    // On a busy machine, the default timeout would be taken for an outage, and a slow answer for the end of a wait.
    env: { CORRAL_ADDR: address, CORRAL_VALKEY: valkey.url, CORRAL_TIMEOUT_MS: '5000', CORRAL_WAIT_MS: '28000' },
    /** Runs the `corral` command, which is a Go client. */
    corral: (...args) => run(here, process.env.CORRAL_BIN, [...args, '--addr', address, '--timeout', '30s']),
    valkey: async (...args) => (await run(here, 'valkey-cli', ['-p', valkey.port, ...args])).stdout.trim(),
    stop: () => Promise.all([server.kill(), valkey.kill()]),
  };
}
