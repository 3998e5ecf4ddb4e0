import { get } from 'node:http';

/** Reads a name's text from the test's origin. It avoids fetch, so that Next.js caches nothing by itself. */
export function origin(name) {
  return new Promise((resolve, reject) => {
    get(`${process.env.ORIGIN}/${name}`, async (response) => {
      const text = (await response.toArray()).join('');
      if (response.statusCode === 200) resolve(text);
      else reject(new Error(`the origin failed for ${name}`));
    }).on('error', reject);
  });
}

/** Names that start with "brief" are fresh for two seconds. */
export const lifetime = (name) => (name.startsWith('brief') ? 2 : 3600);
