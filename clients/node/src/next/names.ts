import { createHash } from 'node:crypto';
import { storedNames } from '../names';
import type { IsrValue } from './types';

/** Hashes UTF-16, because Next.js packs binary arguments into strings that UTF-8 cannot hold. */
export function digest(text: string): string {
  return createHash('sha256').update(text, 'utf16le').digest('base64url');
}

/** Undoes Next.js's escaping of what is not ASCII, so that other languages invalidate a tag by its plain name. */
function plainTag(tag: string): string {
  return tag.replace(/(?:%[89A-F][0-9A-F])+/g, (escaped) => {
    const text = Buffer.from(escaped.replaceAll('%', ''), 'hex').toString();
    return text.includes('\ufffd') ? escaped : text;
  });
}

/** Gives tags as Corral stores them: plain, within its size limit, and each once. */
export function plainTags(tags: readonly string[]): string[] {
  return storedNames(tags.filter(Boolean).map(plainTag));
}

/** Gives a page's path. Recent versions of Next.js put its route before it. */
export function pathOf(key: string): string {
  return key.startsWith('/route-cache/') ? key.slice(key.indexOf('/$/') + 2) : key;
}

/** Gives a page's name in Next.js's manifest, where the root is not "/index". */
export function routeOf(key: string): string {
  return pathOf(key).replace(/^\/index(?=\/|$)/, '') || '/';
}

/** The tag that `revalidatePath` invalidates. */
export function pathTag(key: string): string {
  return `_N_T_${routeOf(key)}`;
}

export const tagsHeader = 'x-next-cache-tags';

/** Gives a page's tags. The pages router has none of its own. */
export function tagsOf(key: string, value: IsrValue): string[] {
  const header = value?.headers?.[tagsHeader];
  return [...(typeof header === 'string' ? header.split(',') : []), pathTag(key)];
}
