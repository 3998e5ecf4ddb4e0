// What `next build` left on disk.

import { mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join, sep } from 'node:path';
import { digest, pathOf, routeOf } from './names';
import { now } from './render';
import type { CacheControl, GetContext, IsrValue } from './types';

/** Holds the time at which prerendering began. A file's own date changes when the build is copied. */
const stampFile = 'corral-build-time';
/** The directories that standalone output copies whole. */
const routers = ['app', 'pages'];

export interface Page {
  value: IsrValue;
  cacheControl: CacheControl;
}

interface Manifest {
  routes: Record<string, { initialRevalidateSeconds?: number | false; initialExpireSeconds?: number; srcRoute?: string | null } | undefined>;
  dynamicRoutes: Record<string, { fallback?: string | false | null; fallbackRevalidate?: number | false; fallbackExpire?: number } | undefined>;
  notFoundRoutes: string[];
  preview?: { previewModeId: string };
}

interface Meta {
  status?: number;
  headers?: Record<string, unknown>;
  postponed?: string;
  segmentPaths?: string[];
  routeCache?: { key: string };
}

/** Notes the time in a build that is under way. The first of its processes to get here wins. */
export function stampBuild(serverDir: string): void {
  for (const router of routers) {
    mkdirSync(join(serverDir, router), { recursive: true });
    try {
      writeFileSync(join(serverDir, router, stampFile), String(Math.floor(now())), { flag: 'wx' });
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error;
    }
  }
}

export class Build {
  /** Differs between any two builds, even if they were given one BUILD_ID. */
  readonly id: string;
  /** No prerendered page is older than this. It is 0 if unknown. */
  readonly time: number;
  readonly #manifest: Manifest;
  readonly #notFound: Set<string>;

  constructor(private readonly serverDir: string) {
    const read = (...path: string[]) => readFileSync(join(serverDir, ...path), 'utf8');
    const router = routers.find((name) => statSync(join(serverDir, name, stampFile), { throwIfNoEntry: false }));
    this.time = router ? Number(read(router, stampFile)) : 0;
    this.id = digest(`${read('..', 'BUILD_ID')} ${this.time}`).slice(0, 12);
    this.#manifest = JSON.parse(read('..', 'prerender-manifest.json')) as Manifest;
    this.#notFound = new Set(this.#manifest.notFoundRoutes);
  }

  /** Whether a request's header is the secret with which `res.revalidate()` asks for a render. */
  isRevalidateSecret(header: unknown): boolean {
    return header !== undefined && header === this.#manifest.preview?.previewModeId;
  }

  /** Whether `getStaticProps` found nothing for the page during the build. */
  foundNothing(key: string): boolean {
    return this.#notFound.has(routeOf(key));
  }

  /** Whether it is a page of the app router that the build made for a route with `dynamicParams = false`. */
  isListed(key: string, { kind }: GetContext): boolean {
    const route = this.#manifest.routes[routeOf(key)]?.srcRoute;
    return kind === 'APP_PAGE' && !!route && this.#manifest.dynamicRoutes[route]?.fallback === false;
  }

  /** Reads a prerendered page, if the build has one. */
  async page(key: string, context: GetContext): Promise<Page | undefined> {
    const { routes, dynamicRoutes } = this.#manifest;
    const [route, shell] = [routes[routeOf(key)], dynamicRoutes[routeOf(key)]];
    const cacheControl = {
      revalidate: route?.initialRevalidateSeconds ?? shell?.fallbackRevalidate ?? false,
      expire: route?.initialExpireSeconds ?? shell?.fallbackExpire,
    };
    if (this.foundNothing(key)) return { value: null, cacheControl };

    const root = join(this.serverDir, context.kind === 'PAGES' ? 'pages' : 'app');
    const base = join(root, pathOf(key));
    if (!base.startsWith(root + sep)) return undefined;
    // A page that cannot be read is rendered, as it is with Next.js's own cache.
    const value = await readValue(base, key, context).catch(() => undefined);
    return value ? { value, cacheControl } : undefined;
  }

  /**
   * Reads a route's shell if it has no HTML, and takes out what an invalidation could cover: its prefetched segments,
   * and the cached results that follow React's state in `postponed`. Next.js can render such a shell only in a build.
   */
  async emptyShell(key: string, context: GetContext): Promise<Page | undefined> {
    const value = (await this.page(key, context))?.value;
    const postponed = value?.html === '' && typeof value.postponed === 'string' ? value.postponed : '';
    const length = /^(\d+):/.exec(postponed);
    if (!value || !length) return undefined;
    const state = postponed.slice(0, length[0].length + Number(length[1]));
    return { value: { ...value, postponed: `${state}null`, segmentData: new Map() }, cacheControl: { revalidate: false } };
  }
}

async function readValue(base: string, key: string, { kind, isFallback }: GetContext): Promise<IsrValue | undefined> {
  const text = (suffix: string) => readFile(base + suffix, 'utf8');
  // Older versions write no such file for the pages router.
  const meta = JSON.parse(await (kind === 'PAGES' ? text('.meta').catch(() => '{}') : text('.meta'))) as Meta;
  if (meta.routeCache && meta.routeCache.key !== key) return undefined; // Another route has this path.
  const { status, headers, postponed, segmentPaths } = meta;

  switch (kind) {
    case 'APP_ROUTE':
      return { kind, status, headers, body: await readFile(`${base}.body`) };
    case 'PAGES': {
      const pageData: unknown = isFallback ? {} : JSON.parse(await text('.json'));
      return { kind, status, headers, pageData, html: await text('.html') };
    }
    case 'APP_PAGE': {
      const segment = async (path: string) => [path, await readFile(`${base}.segments${path}.segment.rsc`)] as const;
      const segmentData = segmentPaths && new Map(await Promise.all(segmentPaths.map(segment)));
      const rscData = isFallback || typeof postponed === 'string' ? undefined : await readFile(`${base}.rsc`);
      return { kind, status, headers, postponed, segmentData, rscData, html: await text('.html') };
    }
    default:
      return undefined;
  }
}
