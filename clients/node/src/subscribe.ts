import type { Core } from './core';
import { digestPrefix } from './names';
import { maxSilenceMs, maxStreamAgeMs, trustedUntil } from './rules';
import { afterAwake, backoff, now, onAbort, sleep } from './time';
import { unavailable, type Fault } from './transport/fault';
import type { Server } from './transport/server';
import type { CacheEvent } from './types';
import { rpc } from './wire';

/** A stream whose first heartbeat gives less is replaced. */
const leastTrustMs = 750;

/** Hands on the namespace's events until the signal aborts. It reconnects, and rejects only if a server refuses. */
export async function subscribe(core: Core, prefixes: readonly string[], signal: AbortSignal, handle: (event: CacheEvent) => void): Promise<void> {
  const request = { namespace: core.settings.namespace, keyPrefixes: prefixes.length > 0 ? [...prefixes, digestPrefix] : [] };
  await core.fleet.members.starting;
  for (let failures = 0; !signal.aborted; failures++) {
    const server = core.fleet.members.inOrder().at(0);
    const start = now();
    const error = server ? await follow(server, request, signal, handle) : unavailable('no server answers');
    if (now() - start > maxSilenceMs) failures = 0;
    if (!error) continue;
    if (!error.away) throw error;
    server?.shun();
    handle({ reset: false, keys: [], tags: [], error });
    await sleep(backoff(failures, 25, 1000), signal);
  }
}

/** Follows one stream, and resolves to what went wrong with it, if anything. */
async function follow(server: Server, request: { keyPrefixes: string[] }, signal: AbortSignal, handle: (event: CacheEvent) => void) {
  const sent = now();
  let heartbeats = 0;
  const stops: (() => void)[] = [];
  const fault = await new Promise<Fault | undefined>((resolve) => {
    const silent = () => resolve(unavailable('the stream brings no heartbeat'));
    stops.push(afterAwake(maxSilenceMs, silent), onAbort(signal, () => resolve(undefined)));
    stops.push(server.stream(rpc.subscribe, request, {
      reply: ({ reset, keys, tags, heartbeat, streamAgeMs }) => {
        const trustUntil = heartbeat ? sent + trustedUntil(streamAgeMs, now() - sent) : undefined;
        // Whatever held the request up, such as a blocked event loop, comes off the trust of all the stream's heartbeats.
        if (trustUntil && heartbeats++ === 0 && trustUntil < now() + leastTrustMs) return resolve(undefined);
        handle({ reset, keys, tags, trustUntil });
        if (!heartbeat) return;
        stops[0]();
        stops[0] = afterAwake(maxSilenceMs, silent);
        if (now() - sent > maxStreamAgeMs) resolve(undefined);
      },
      end: (cause) => resolve(cause ?? unavailable('the server ended the stream')),
      frozen: silent,
    }));
  });
  for (const stop of stops) stop();
  return fault;
}
