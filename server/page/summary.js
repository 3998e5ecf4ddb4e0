// The top of the page: the state, the worst finding, the figures and the plots.
import { byId, element, show, small } from './dom.js';
import { linear, logarithmic, plot } from './plot.js';
import { compact, count, plural, sentence, time, wholeSeconds } from './text.js';

export function setState(text, severity) {
  show(byId('state'), text);
  byId('state').className = `badge ${severity}`;
  document.title = severity === 'ok' ? 'Corral' : `${text} · Corral`;
}

function headline({ headline: worst, ready, degraded, findings }) {
  const causes = degraded ?? [];
  if (!ready) setState('not ready', 'problem');
  else if (causes.length > 0) setState('degraded', worst.severity === 'problem' ? 'problem' : 'warning');
  else setState(worst.severity === 'ok' ? 'ready' : worst.severity, worst.severity);

  // A shard's summary begins with its verb.
  const subject = worst.check === 'shard' ? `shard ${worst.node} ` : worst.node ? `${worst.node}: ` : '';
  const more = (findings ?? []).filter(({ severity }) => severity === 'problem' || severity === 'warning').length - 1;
  Object.assign(byId('headline'), { className: `notice ${worst.severity}`, hidden: worst.severity === 'ok' });
  show(byId('headline'),
    element('strong', {}, sentence(subject + worst.summary)),
    element('p', {}, worst.advice),
    more > 0 && small(`Doctor, at the foot of the page, has ${plural(more, 'more finding')} to act on.`));
}

// A server is missed if it may be at work, and has not reported.
const missed = ({ state }) => state !== 'reporting' && state !== 'stopped';

// coverage says how many servers the figures are of.
function coverage(status) {
  const servers = status.servers.filter(({ state }) => state !== 'stopped');
  const counted = servers.filter((server) => server.counted);
  const old = Math.max(0, ...counted.filter(missed).map((server) => server.age_ms));
  const text = counted.length === servers.length ? plural(servers.length, 'server') : `${count(counted.length)} of ${plural(servers.length, 'server')}`;
  return element('span', servers.some(missed) ? { class: 'warning' } : {}, `counting ${text}`, old > 0 && `, with figures up to ${wholeSeconds(old)} old`);
}

function figures(status) {
  const { recent } = status;
  const last = status.seconds?.at(-1);
  const refused = recent.refused + recent.overloaded + recent.gave_up + recent.held_back;
  const total = (n) => (n < 1e6 ? count(n) : compact(n)) + (status.servers.some(missed) ? '+' : '');
  const atLeast = (n) => (n ? `${count(n)}+` : 'unknown');
  const leases = status.leases_known ? count(status.lease_count) : atLeast(status.lease_count);
  // Clients report their fallbacks only to a server that is ready.
  const fallbacks = status.ready ? total(recent.fallbacks) : atLeast(recent.fallbacks);
  const figure = (id, label, value, span, bad) => element('div', { id },
    element('dt', {}, label), element('dd', {}, element('span', { class: value === 'unknown' ? 'unknown' : bad ? 'problem' : '' }, value), small(span)));
  show(byId('figures'),
    figure('requests', 'Requests', last ? total(last.requests) : 'unknown', 'a second'),
    figure('rebuilds', 'Rebuilds', last ? total(last.rebuilds) : 'unknown', 'a second'),
    figure('avoided', 'Avoided', total(status.totals.rebuilds_avoided), 'since the start'),
    figure('refused', 'Refused', total(refused), 'in the last minute', refused > 0),
    figure('fallbacks', 'Fallbacks', fallbacks, 'in the last minute', recent.fallbacks > 0),
    figure('waiters', 'Waiters', total(status.waiters), 'now'),
    figure('lease-count', 'Live leases', leases, 'now'),
    figure('subscribers', 'Subscribers', total(status.subscribers), 'now'));
}

// drawPlots draws the history. If the status is old, the lines end that long before now.
export function drawPlots(status, ageMs = 0) {
  const seconds = status.seconds ?? [];
  const since = Array(Math.min(300, Math.floor(ageMs / 1000))).fill(null);
  const series = (read) => [...seconds.map(read), ...since].slice(-300);
  const span = `in the last ${time(seconds.length * 1000)}`;
  const unknown = ageMs > 0 ? 'The server has not sent newer figures.' : seconds.length === 0 && 'The server has just started.';
  const trouble = (n) => n || null;
  plot(byId('traffic'), {
    series: [series((s) => s.requests), series((s) => s.rebuilds), series((s) => trouble(s.refused)), series((s) => trouble(s.fallbacks))],
    scale: logarithmic,
    label: compact,
    whyEmpty: unknown || `No request has reached a server ${span}. ${status.ready ? 'A hit in a client’s L1 never does.' : 'Clients may be loading from the origin.'}`,
  });
  plot(byId('waits'), {
    series: [series((s) => (s.waits ? s.wait_p50_ms : null)), series((s) => (s.waits ? s.wait_p99_ms : null))],
    scale: linear,
    label: time,
    whyEmpty: unknown || (status.waiters > 0 ? 'Callers are waiting, but no wait has ended yet.' : `No caller has waited for a rebuild ${span}.`),
  });
}

export function drawSummary(status) {
  headline(status);
  figures(status);
  drawPlots(status);
  show(byId('about'), coverage(status), ` · asking ${location.host}, ${status.version}, up ${wholeSeconds(status.uptime_ms)}`);
  show(byId('waits-of'), status.servers.length > 1 ? 'on the worst server' : 'of the calls that waited');
  show(byId('window'), `by the origin’s time, in the last ${wholeSeconds(status.window_ms)}`);
  show(byId('checked'), `worst first; the store was checked ${wholeSeconds(status.findings_age_ms)} ago`);
}
