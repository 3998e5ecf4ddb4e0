// The rules that all clients share, against conformance/vectors.
import assert from 'node:assert/strict';
import { readFileSync, readdirSync } from 'node:fs';
import { createRequire } from 'node:module';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import { storedKey } from '@corral-cache/client';
import slotOf from 'cluster-key-slot';
import { root } from './support.mjs';

const source = (name) => createRequire(root)(`./dist/node/clients/node/src/${name}.js`);
const { pack, unpack } = source('codec');
const { StoredRecord, ledgerMembers } = source('direct/record');
const { Task } = source('job');
const { Frame, legacyOf } = source('parts');
const rules = source('rules');
const { Entry, Freshness, Outcome } = source('wire');

const unread = new Set(readdirSync(`${root}conformance/vectors`).filter((name) => name.endsWith('.json')));

function each(file, list, check) {
  unread.delete(`${file}.json`);
  test(`${file}.json: ${list}`, async () => {
    const cases = JSON.parse(readFileSync(`${root}conformance/vectors/${file}.json`))[list];
    assert.ok(cases.length > 0);
    for (const c of cases) await Promise.resolve(c).then(check).catch((cause) => assert.fail(`${c.name}: ${cause.message}`));
  });
}

const hex = (text) => Buffer.from(text, 'hex');
const entryOf = (c, freshness = c.entry) => freshness && Entry.create({ freshness: Freshness[`FRESHNESS_${freshness}`], expired: c.expired });
const core = (namespace) => ({ deployment: 'one', settings: { namespace } });
const suits = (c, entry) => c.use === 'whole' || new Frame(core('a'), undefined, new Map(), c.use === 'fresh_part', c.use === 'limit').accepts(core('a'), entry);

function checkStep(c, entry, spareOnly) {
  const answer = { outcome: Outcome[`OUTCOME_${c.outcome}`], entry, failure: c.failure ? {} : undefined };
  const situation = { waitedOut: !c.batch_granted && c.wait_ms >= c.patience_ms, usable: Boolean(entry) && !c.undecodable, spareOnly, rejected: c.rejected ?? 0 };
  assert.equal(rules.nextStep(answer, situation), c.next.replaceAll('_', '-').replace('error', 'unknown'));
}

each('answers', 'cases', (c) => checkStep(c, entryOf(c), false));
each('parts', 'answers', (c) => checkStep(c, entryOf(c, 'STALE'), !suits(c, entryOf(c, 'STALE'))));
each('parts', 'entries', (c) => assert.deepEqual([suits(c, entryOf(c)), legacyOf(entryOf(c), 0).spoiled], [c.suits, c.spoils]));

each('parts', 'fills', (c) => {
  const frame = new Frame(core('a'), undefined, new Map(), false, false);
  for (const part of c.parts) {
    const tags = part.tags ?? Array.from({ length: part.numbered_tags ?? 0 }, (_, i) => String(i).padStart(part.tag_bytes, '0'));
    frame.inherit(core(part.foreign ? 'b' : 'a'), { tags, freshUntil: part.fresh_ms, provisionalUntil: part.provisional_ms ?? Infinity, spoiled: part.spoils });
  }
  const lease = {};
  new Task('k', 'k', lease).record(1, { ttlMs: 3_600_000, tags: c.own, endWithParts: c.end_with_parts }, frame, 0);
  if (c.spoiled) return assert.deepEqual(Object.keys(lease), ['failure']);
  const { tags, inheritedTags, policy, provisionalMs = null } = lease.fill;
  assert.deepEqual([inheritedTags, policy.ttlMs, provisionalMs], [c.inherited_tags, c.ttl_ms, c.provisional_ms]);
  if (c.tags) assert.deepEqual([...tags.slice(0, c.own.length), ...tags.slice(c.own.length).sort()], c.tags);
});

each('compression', 'cases', (c) => {
  if (c.value_hex === null) return assert.throws(() => unpack(hex(c.stored_hex)));
  assert.deepEqual(unpack(hex(c.stored_hex)), hex(c.value_hex));
  if (c.written) assert.deepEqual(pack(hex(c.value_hex)), hex(c.stored_hex));
});

test('a value that inflates past 64 MiB does not decode', () => {
  assert.throws(() => unpack(Buffer.concat([Buffer.from('\0CZ1'), gzipSync(Buffer.alloc((64 << 20) + 1), { level: 1 })])), RangeError);
});

each('names', 'cases', (c) => {
  const bytes = Buffer.concat(Array(c.repeat ?? 1).fill(c.hex ? hex(c.hex) : Buffer.from(c.text)));
  assert.equal(storedKey(bytes), c.digest ?? bytes.toString());
  if (c.text) assert.equal(storedKey(bytes.toString()), c.digest ?? bytes.toString());
});

each('store-names', 'cases', async (c) => {
  const names = await source('direct/store-names').storeNames(c.namespace);
  const record = names.record(c.key);
  assert.deepEqual([record, slotOf(record), names.ledger, slotOf(names.ledger)], [c.record, c.record_slot, c.ledger, c.ledger_slot]);
});

each('early-refresh', 'cases', (c) => assert.equal(rules.isDue(rules.leadOf(c.rebuild_ms, c.beta), c.fresh_for_ms, c.draw), c.due));
each('early-refresh', 'copies', (c) => assert.equal(rules.drawsFrom(rules.leadOf(c.rebuild_ms, c.beta), c.fresh_for_ms), c.draws_from_ms));
each('heartbeats', 'cases', (c) => assert.equal(rules.trustedUntil(c.stream_age_ms, c.received_ms), c.trusted_until_ms));
each('heartbeats', 'streams', (c) => assert.equal(c.age_ms > rules.maxStreamAgeMs || c.silent_ms > rules.maxSilenceMs, c.replace));

each('outbox', 'cases', (c) => {
  const rows = source('writes').checkInvalidation({ keys: c.keys, tags: c.tags, all: c.all, soft: c.soft, settleMs: c.settle_ms });
  for (const dialect of ['postgres', 'mysql']) {
    assert.deepEqual(source('outbox').inserts(dialect, 'shop', rows).map((sql) => sql.split(' VALUES ')[1]), [c[dialect]]);
  }
});

const records = [];
each('direct-reads', 'cases', (c) => {
  records.push(c);
  const record = StoredRecord.fresh(hex(c.m_hex), Buffer.from(c.v ?? ''), c.now_ms);
  const served = record && (record.tags.length === 0 || record.unfenced(ledgerMembers(record.tags).map((member) => c.ledger?.[member] ?? null)));
  assert.equal(Boolean(served), c.entry !== null);
  if (!served) return;
  const entry = record.entry(c.now_ms);
  for (const [name, value] of Object.entries(c.entry)) assert.deepEqual(entry[name.replace(/_(.)/g, (_, letter) => letter.toUpperCase())], value ?? [], name);
  assert.deepEqual([record.mayRefresh(c.now_ms), !record.provisional], [c.may_refresh, c.as_part]);
});

test('a mangled record that has a right checksum makes nothing throw or hang', () => {
  const { buf: crc32c } = createRequire(root)('crc-32/crc32c');
  let seed = 1;
  const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
  let refused = 0;
  for (let i = 0; i < 30_000; i++) {
    const c = records[random(records.length)];
    const m = hex(c.m_hex);
    if (m.length < 14) continue;
    for (let changes = 1 + random(3); changes > 0; changes--) m[8 + random(m.length - 13)] = random(256);
    m.writeInt32LE(crc32c(m.subarray(8, -5)), m.length - 4);
    const record = StoredRecord.fresh(m, Buffer.from(c.v ?? ''), c.now_ms);
    if (record) assert.ok(record.entry(c.now_ms).freshForMs > 0);
    else refused++;
  }
  assert.ok(refused > 1000 && refused < 29_000, `${refused} were refused`);
});

test('every file of vectors is read', () => assert.deepEqual([...unread], []));
