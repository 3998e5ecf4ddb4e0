// The page's tables. A caption says why a table is empty, or what it leaves out.
import { originTime, reasons, savedTime } from './costs.js';
import { element, small, table } from './dom.js';
import { linkTo } from './key.js';
import { count, name, plural, sentence, time, wholeSeconds } from './text.js';

const badge = (severity, text) => element('span', { class: `badge ${severity}` }, text);

const namespace = (item) => [' ', element('span', { class: 'namespace' }, item.namespace)];

function keyColumn(items) {
  const keys = items.map((item) => item.key);
  return ['Key', 'title', (item) => [element('a', { href: linkTo(item), draggable: false }, name(item.key, keys)), namespace(item)]];
}

function hotKeys(status) {
  const items = status.hot_keys ?? [];
  table('hot-keys', {
    items,
    identify: linkTo,
    caption: items.length === 0 && `No server has counted a key in the last ${wholeSeconds(status.window_ms)}, in the namespaces that you may see.`,
    columns: [
      keyColumn(items),
      ['Origin time', 'n cost', originTime],
      ['Saved', 'n cost', savedTime],
      ['Why rebuilt', 'text why', (key) => reasons(key, 3)],
      ['Rebuilds', 'n', (key) => [count(key.rebuilds), key.failures && small(`${count(key.failures)} failed`)]],
      ['Avoided', 'n', (key) => count(key.rebuilds_avoided)],
      ['Refused', 'n', (key) => element('span', key.refused ? { class: 'problem' } : {}, count(key.refused))],
      ['Hits', 'n', (key) => count(key.hits)],
    ],
  });
}

const whyUnknown = ({ ready }, orElse = '') => (ready ? `Not every server and shard has reported${orElse}` : 'The store does not answer');

function leasesCaption(status, shown) {
  if (!status.leases_known) {
    const unchecked = status.leases_unknown ? ` ${plural(status.leases_unknown, 'lease')} could not be checked.` : '';
    return `${whyUnknown(status, ', or a server has more leases than it can follow')}, so it is unknown which ${shown ? 'other ' : ''}rebuilds are under way.${unchecked}`;
  }
  if (status.lease_count > shown) return `And ${count(status.lease_count - shown)} more.`;
  return shown === 0 && 'No rebuild is under way.';
}

function leases(status) {
  const items = status.leases ?? [];
  table('leases', {
    items,
    identify: linkTo,
    caption: leasesCaption(status, items.length),
    columns: [
      keyColumn(items),
      ['Holder', 'half-row labelled', (lease) => name(lease.holder)],
      ['Pool', 'half-row labelled', (lease) => name(lease.pool, [])],
      ['Age', 'n', (lease) => time(lease.age_ms)],
    ],
  });
}

function pools(status) {
  const items = status.pools ?? [];
  const names = items.map((pool) => pool.name);
  table('pools', {
    items,
    identify: (pool) => `${pool.namespace} ${pool.name}`,
    caption: status.pools_known ? items.length === 0 && 'No caller has named a pool in the last hour.' : `${whyUnknown(status)}, so the use of some pools is unknown.`,
    columns: [
      ['Pool', 'title', (pool) => [name(pool.name, names), namespace(pool)]],
      ['Use', '', (pool) => element('progress', { max: pool.limit, value: pool.used })],
      ['Slots', 'n cost', (pool) => `${count(pool.used)} of ${count(pool.limit)}`],
    ],
  });
}

function servers(status) {
  const severity = ({ state }) => ({ reporting: 'ok', stopped: 'note' })[state] ?? 'warning';
  const figures = ({ counted, state, age_ms: age }) => {
    if (!counted) return 'Not counted.';
    return state === 'reporting' ? 'Counted.' : `Counted, with figures that are ${wholeSeconds(age)} old.`;
  };
  table('servers', {
    items: status.servers,
    identify: (server) => server.id,
    columns: [
      ['Server', 'title', (server) => [name(server.name || server.id), server.self && element('span', { class: 'aside' }, ' serves this page')]],
      ['State', 'half-row', (server) => badge(severity(server), server.state)],
      ['Version', 'half-row', (server) => server.version || 'unknown'],
      ['On this page', 'text', (server) => [figures(server), server.detail && ` ${sentence(server.detail)}`]],
    ],
  });
}

function findings(status) {
  const items = status.findings ?? [];
  table('findings', {
    items,
    caption: items.length === 0 && 'Nothing was checked.',
    columns: [
      ['Result', 'half-row', (finding) => badge(finding.severity, finding.severity)],
      ['Check', 'half-row', (finding) => finding.check],
      ['Of', 'aside', (finding) => finding.node],
      ['Finding', 'text', (finding) => finding.summary],
      ['What to do', 'text labelled', (finding) => finding.advice],
    ],
  });
}

export function drawTables(status) {
  for (const draw of [hotKeys, leases, pools, servers, findings]) draw(status);
}
