// The dialog that shows one key: what `corral inspect` knows of it, and its counts.
// The address's fragment names the key, so it can be sent as a link and Back closes the dialog.
import { originTime, reasons, savedTime } from './costs.js';
import { byId, element, show, small } from './dom.js';
import { watch } from './session.js';
import { count, name, plural, spelled, time } from './text.js';

export const linkTo = ({ namespace, key }) => `#${new URLSearchParams({ namespace, key })}`;

function freshness(value) {
  const ifError = `stale-if-error for ${time(value?.stale_if_error_for_ms)}`;
  const stale = `stale for ${time(value?.stale_for_ms)}, then ${ifError}`;
  return {
    FRESHNESS_FRESH: `fresh for ${time(value?.fresh_for_ms)}, then ${stale}`,
    FRESHNESS_STALE: stale,
    FRESHNESS_STALE_IF_ERROR: ifError,
  }[value?.freshness] ?? 'nothing to serve';
}

function endedBy(ending) {
  const invalidation = `a ${ending.soft ? 'soft' : 'hard'} invalidation of `;
  const cause = {
    CAUSE_EXPIRED: 'its fresh time running out',
    CAUSE_KEY: [invalidation, 'the key'],
    CAUSE_NAMESPACE: [invalidation, 'the namespace'],
    CAUSE_TAG: [invalidation, 'tag ', name(ending.tag)],
    CAUSE_LEDGER: 'the tag ledger, which was lost or trimmed',
    CAUSE_SETTLED: ['the end of the settle time of tag ', name(ending.tag)],
  }[ending.cause] ?? ending.cause;
  return [cause, ending.by && [' from ', name(ending.by)], ending.ago_ms && `, ${time(ending.ago_ms)} ago`];
}

function valueFacts(value) {
  const tags = (list) => list.length > 0 && list.map((tag) => element('div', {}, name(tag)));
  const provisional = value.provisional_ms > 0 ? `it counts as soft-invalidated in ${time(value.provisional_ms)}` : 'its time is up, so it counts as soft-invalidated';
  return {
    Age: time(value.age_ms),
    Size: value.not_found ? 'a cached not-found' : [plural(value.size, 'byte'), value.counter && ', a counter'],
    Version: value.version,
    Tags: tags(value.tags.filter((tag) => !value.inherited_tags.includes(tag))),
    'Inherited tags': tags(value.inherited_tags),
    Provisional: value.provisional_ms && provisional,
    'Written by': name(value.writer),
    'Rebuild time': value.rebuild_ms ? time(value.rebuild_ms) : 'none: it was written without a lease',
  };
}

function holder(lease) {
  return [
    name(lease.holder), `, for ${time(lease.age_ms)}; the lease has ${time(lease.live_for_ms)} left`, lease.held && ' and is held',
    lease.pool && ['; in pool ', name(lease.pool)], lease.fenced && '; a later write has overtaken this rebuild',
  ];
}

function recordFacts({ value, ending, lease, failure, ...record }) {
  return {
    Freshness: freshness(value),
    'Ended by': ending && endedBy(ending),
    ...(value && valueFacts(value)),
    Holder: lease ? holder(lease) : 'none',
    Waiters: record.waiters && `${count(record.waiters)} on this server`,
    'Last failure': failure && spelled(failure.message),
    'Back-off': failure && `${count(failure.failures)} in a row, the last ${time(failure.ago_ms)} ago; the next rebuild may start in ${time(failure.retry_after_ms)}`,
    Pass: record.pass_for_ms > 0 && `callers load without a lease for ${time(record.pass_for_ms)}`,
    Settling: record.settle_for_ms > 0 && `for ${time(record.settle_for_ms)}`,
  };
}

function countFacts(key) {
  const among = (n, what) => n && `; ${count(n)} ${what}`;
  return {
    'Origin time': [
      originTime(key),
      key.estimated_ms && small(`${time(key.estimated_ms)} of it is estimated, for loads without a lease`),
      key.untimed && small(`the time of ${plural(key.untimed, 'load')} is not known`),
    ],
    Saved: savedTime(key),
    'Why rebuilt': reasons(key),
    Hits: count(key.hits),
    Misses: [count(key.misses), among(key.waiters, 'waited')],
    Rebuilds: [count(key.rebuilds), among(key.failures, 'failed'), among(key.uncacheable, 'were not to be stored'), among(key.passes, 'had no lease')],
    Avoided: count(key.rebuilds_avoided),
    Refused: count(key.refused),
  };
}

function list(facts) {
  return element('dl', {}, Object.entries(facts).filter(([, said]) => said).map(([label, said]) => [
    element('dt', { 'data-id': label }, label), element('dd', { 'data-id': `${label}:` }, said),
  ]));
}

function draw({ namespace, record, counts }) {
  show(byId('key-facts'),
    element('h3', {}, 'In the store'),
    record.known ? list(recordFacts(record)) : element('p', {}, 'Nothing is known of this key in namespace ', name(namespace), '. It was never stored, or has expired, or was invalidated or evicted.'),
    element('h3', {}, 'Recent counts'),
    counts ? list(countFacts(counts)) : element('p', {}, 'The counted servers have no counts of this key: nobody asked them for it lately, or costlier keys displaced it.'));
}

let stop;

export function closeKey() {
  stop?.();
  byId('key').close();
}

// openKey shows the key that the address names, or closes the dialog if it names none.
export function openKey() {
  const asked = new URLSearchParams(location.hash.slice(1));
  if (!asked.get('key')) return closeKey();
  stop?.();
  show(byId('key-name'), spelled(asked.get('key')), small(spelled(asked.get('namespace') || 'default')));
  show(byId('key-facts'));
  stop = watch(`key.json?${asked}`, { content: byId('key-facts'), notice: byId('key-age'), draw });
  if (!byId('key').open) byId('key').showModal();
}

byId('key').addEventListener('close', () => {
  if (byId('key').open) return; // The event comes late, and another key has been opened since.
  stop?.();
  history.replaceState(null, '', document.URL.split('#')[0]);
});

byId('look-up').addEventListener('submit', (event) => {
  event.preventDefault();
  const { namespace, key } = event.target.elements;
  location.hash = linkTo({ namespace: namespace.value.trim() || 'default', key: key.value });
});

// A click anywhere in a row follows its link, unless it was made to select text.
document.querySelector('main').addEventListener('click', ({ target }) => {
  if (getSelection().isCollapsed && !target.closest('a')) target.closest('tr')?.querySelector('a')?.click();
});
