// How numbers, times and users' names are written.
import { element } from './dom.js';

export const count = (n = 0) => Math.round(n).toLocaleString('en');
export const compact = (n) => n.toLocaleString('en', { notation: 'compact' });
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;
export const sentence = (text) => text.replace(/^[a-z]+(?= )/, (word) => word[0].toUpperCase() + word.slice(1)).replace(/\.?$/, '.');

// time takes milliseconds, also as the string that protobuf's JSON has for a 64-bit number.
export function time(ms = 0) {
  const [size, unit] = [[864e5, 'd'], [36e5, 'h'], [6e4, 'min'], [1e3, 's']].find(([least]) => ms >= least) ?? [1, 'ms'];
  return `${+(ms / size).toFixed(1)} ${unit}`;
}

export const wholeSeconds = (ms) => time(Math.max(1, Math.round(ms / 1000)) * 1000);

// What cannot be seen is spelled out, so that one name cannot pass for another: controls, direction
// marks, odd spaces, a space at an end or after another, and a backslash that looks like such a spelling.
const unseen = /[\p{C}\p{Default_Ignorable_Code_Point}]|(?! )\p{Z}|^ | $|(?<= ) |\\(?=u\{)/gu;
export const spelled = (text) => text.replace(unseen, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

// shortened cuts a long text down to its start, its end, and where it first differs from each of the others.
function shortened(text, others) {
  const letters = [...text];
  if (letters.length <= 80) return text;
  const differences = others.map((other) => [...other]).map((other) => letters.findIndex((letter, i) => letter !== other[i]));
  const kept = (i) => i < 36 || i >= letters.length - 28 || differences.some((at) => Math.abs(i - at) <= 8);
  return letters.map((letter, i) => (kept(i) ? letter : kept(i - 1) ? '…' : '')).join('');
}

// name shows a key, a tag or another name that a user chose. Given the others in its
// list, it shortens a long one as far as it can still be told from them.
export function name(text, others) {
  return text && element('bdi', { class: 'name' }, others ? shortened(spelled(text), others.map(spelled)) : spelled(text));
}
