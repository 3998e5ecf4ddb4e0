// Installs the package outside the checkout, as its users do.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { test } from 'node:test';
import { root, run, scratch, serve, valkey } from '../support.mjs';

const server = await serve((await valkey()).url);

// A repository of the working tree, so that uncommitted changes are tested too.
const repository = scratch();
await run('sh', ['-ec', `git init -q -b main; git --work-tree="$1" add -A
  git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qm test`, 'sh', root], { cwd: repository });

const use = `
  const corral = connect(process.argv[2], { timeoutMs: 5000 });
  corral.fetchResult('k' + Math.random(), { ttlMs: 1000 }, () => 42).then(({ value, source }) => console.log(value, source));`;

async function installAndUse(spec) {
  const cwd = scratch();
  const files = {
    'package.json': '{}',
    'required.cjs': `const { connect } = require('@corral-cache/client');${use}`,
    'imported.mjs': `
      import { connect, BusyError } from '@corral-cache/client';
      import { createRequire } from 'node:module';
      if (createRequire(import.meta.url)('@corral-cache/client').BusyError !== BusyError) throw new Error('two copies');${use}`,
  };
  files['typed.mts'] = files['typed.cts'] = `
    import { bytes, connect, type Client } from '@corral-cache/client';
    const corral: Client = connect('');
    export const n: Promise<number> = corral.fetch('k', { ttlMs: 1 }, async () => 1);
    export const b: Promise<Uint8Array | undefined> = corral.fetch('k', { ttlMs: 1, codec: bytes }, () => (Math.random() < 0.5 ? new Uint8Array() : undefined));
    export const m: Promise<Map<string, string>> = corral.fetchMany(['k'], { ttlMs: 1 }, (items) => new Map([...items.keys()].map((key) => [key, key])));
    // @ts-expect-error: the codec cannot hold a number
    corral.fetch('k', { ttlMs: 1, codec: bytes }, () => 1);
    // @ts-expect-error: ttlMs is required
    corral.fetch('k', {}, () => 1);`;
  for (const [name, text] of Object.entries(files)) writeFileSync(`${cwd}/${name}`, text);
  await run('npm', ['install', '--prefer-offline', '--no-audit', '--no-fund', '--no-update-notifier', spec], { cwd });
  for (const name of ['required.cjs', 'imported.mjs']) assert.equal(await run(process.execPath, [name, server.address], { cwd }), '42 rebuilt');
  await run(`${root}node_modules/.bin/tsc`, ['--strict', '--noEmit', '--module', 'node16', '--target', 'es2022', 'typed.mts', 'typed.cts'], { cwd })
    .catch((error) => assert.fail(error.stdout));
}

test('it installs from a git URL', () => installAndUse(`git+file://${repository}`));

// npm fetches a hosted repository as an archive, which lacks what .gitattributes leaves out.
test('it installs from npm pack, run in an archive of the repository', async () => {
  const cwd = scratch();
  await run('sh', ['-ec', 'git -C "$1" archive main | tar x; npm ci --ignore-scripts --prefer-offline --no-audit --no-update-notifier', 'sh', repository], { cwd });
  const tarball = (await run('npm', ['pack', '--silent'], { cwd })).split('\n').at(-1);
  await installAndUse(`${cwd}/${tarball}`);
});
