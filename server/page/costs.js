// Puts a hot key's counts into words, for its row and for its dialog. The server leaves out a count that is 0.
import { element, small } from './dom.js';
import { name, plural, time } from './text.js';

export function originTime(key) {
  if (key.untimed && !key.origin_ms) return 'unknown';
  const qualifier = key.untimed ? 'at least ' : key.estimated_ms ? '~' : '';
  return [element('strong', {}, qualifier + time(key.origin_ms)), key.running_ms && small(`${time(key.running_ms)} running`)];
}

export function savedTime(key) {
  if (!key.rebuilds_avoided) return 'none';
  return key.saved_ms || key.timed ? `~${time(key.saved_ms)}` : 'unknown';
}

function reason(why, tags) {
  if (why.reason !== 'invalidated') return why.reason === 'early' ? 'refreshed early' : why.reason;
  const what = {
    key: 'key invalidated',
    tag: ['tag ', name(why.tag, tags), ' invalidated'],
    namespace: 'namespace invalidated',
    ledger: 'tag ledger lost or trimmed',
  }[why.scope] ?? 'other invalidations';
  return [what, why.by && [' by ', name(why.by)]];
}

// reasons lists why the key was rebuilt, by share. With most, the list is kept to that many short lines.
export function reasons(key, most = Infinity) {
  const all = key.why ?? [];
  // A lease has time but no reason if the server that granted it has stopped, or has dropped the key since.
  if (all.length === 0) return element('span', { class: 'aside' }, key.rebuilds || key.timed || key.origin_ms ? 'unknown' : 'not rebuilt');
  const sum = (list) => list.reduce((total, why) => total + why.count, 0);
  const share = (part, words) => {
    const percent = (100 * part) / sum(all);
    const figure = percent < 1 ? '<1' : percent > 99 && percent < 100 ? '>99' : Math.round(percent);
    return element('div', { class: 'share' }, element('span', { class: 'aside' }, `${figure}% `), element('span', {}, words));
  };
  const rest = all.length > most ? all.slice(most - 1) : [];
  const tags = most < Infinity && all.map((why) => why.tag ?? '');
  return [
    all.slice(0, all.length - rest.length).map((why) => share(why.count, reason(why, tags))),
    rest.length > 0 && share(sum(rest), plural(rest.length, 'other reason')),
  ];
}
