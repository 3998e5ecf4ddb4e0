import { status } from '@grpc/grpc-js';
import type { Core } from '../core';
import { now, race, sleep } from '../time';
import { Fault, asFault } from '../transport/fault';
import type { Server } from '../transport/server';
import { Scope, maxBatchItems, rpc, type VouchResponse } from '../wire';
import { Problem, type Notices } from './notices';
import { readerVersion } from './record';

/** A renewal takes at most this long, and the next begins as long after it. */
const renewalMs = 1000;
const goodForMs = 2000;
const minShareMs = 250;
const lastReportMs = 500;
/** Keeps a report under the 64 KiB from which a server may have no room for it. */
const reportBytes = 60 << 10;

export interface Voucher {
  /** The run id and replication id of each. */
  primaries: string[];
  /** Added to our clock, it gives Valkey's time, ahead by at most errorMs. */
  offsetMs: number;
  errorMs: number;
  expires: number;
}

const none: Voucher = { primaries: [], offsetMs: 0, errorMs: 0, expires: 0 };

/** Asks a server each second which Valkey processes may be read, and reports the hits that no server saw. */
export class Vouchers {
  current = none;
  /** It gave the last voucher, and is asked first: servers that disagree would have L1 emptied every other second. */
  #server?: Server;
  #hits = 0;
  /** The first keys to be hit. A hot key is all but sure to be among them. */
  #hitsByKey = new Map<string, { key: string; hits: number }>();
  /** Hits that no server can have counted yet. */
  #report?: { hits: number; keys: { key: string; hits: number }[] };
  #renewing?: Promise<unknown>;

  constructor(private readonly core: Core, private readonly database: number, private readonly notices: Notices) {}

  count(key: string): void {
    this.#hits++;
    const counted = this.#hitsByKey.get(key);
    if (counted) counted.hits++;
    else if (this.#hitsByKey.size < maxBatchItems) this.#hitsByKey.set(key, { key, hits: 1 });
  }

  async follow(changed: () => void): Promise<void> {
    await this.core.fleet.members.starting;
    for (let pause = 0; await sleep(pause, this.core.life.signal); ) {
      const began = now();
      const old = this.current;
      const renewed = await (this.#renewing = this.#renew());
      // A process that was blocked meanwhile has old news or none, however lately it got them.
      const ended = Math.min(now(), began + renewalMs);
      this.current = renewed instanceof Problem ? none : { ...(renewed ?? old), expires: ended + goodForMs };
      pause = renewed instanceof Problem ? this.notices.note(renewed) : Math.max(0, ended + renewalMs - now());
      // A copy may have been read from a primary after it was replaced.
      if (old.primaries.some((primary) => !this.current.primaries.includes(primary))) this.core.l1?.drop([], [], true);
      if (old.primaries.join() !== this.current.primaries.join()) changed();
    }
  }

  async reportLast(): Promise<void> {
    const report = async () => {
      await this.#renewing;
      if (this.#hits > 0 || this.#report?.hits) await this.#renew();
    };
    await race(report(), undefined, now() + lastReportMs).catch(() => undefined);
  }

  /** Resolves to undefined if no server could answer. */
  async #renew(): Promise<Voucher | Problem | undefined> {
    const { members } = this.core.fleet;
    const servers = members.inOrder(this.#server);
    const until = now() + renewalMs;
    let refusal: Problem | undefined;
    for (const server of servers) {
      const sent = now();
      if (sent >= until) break;
      const request = { ...(this.#report ??= this.#takeReport()), namespace: this.core.settings.namespace };
      const answer = await server.call(rpc.vouch, request, { upkeepMs: Math.max(minShareMs, renewalMs / servers.length) }).catch(asFault);
      // Hits that a server may have counted are never sent again.
      const uncounted = answer instanceof Fault && (answer.unsent || answer.scope !== Scope.SCOPE_UNSPECIFIED || answer.status === status.UNIMPLEMENTED);
      if (!uncounted || request.hits === 0) this.#report = undefined;
      if (!(answer instanceof Fault)) {
        this.#server = server;
        return this.#read(answer, sent);
      }
      if (answer.status === status.UNIMPLEMENTED) refusal = new Problem('the servers are too old to vouch for Valkey');
      if (answer.status === status.UNAUTHENTICATED || answer.status === status.PERMISSION_DENIED) refusal = new Problem('the servers refuse the token');
    }
    members.reconnect();
    return refusal;
  }

  #takeReport() {
    let room = reportBytes;
    const keys = [...this.#hitsByKey.values()].sort((a, b) => b.hits - a.hits).filter(({ key }) => (room -= Buffer.byteLength(key) + 12) >= 0);
    const report = { hits: this.#hits, keys };
    for (const counted of [report, ...keys]) counted.hits = Math.min(counted.hits, 2 ** 32 - 1);
    this.#hits = 0;
    this.#hitsByKey = new Map();
    return report;
  }

  #read(answer: VouchResponse, sent: number): Voucher | Problem {
    if (answer.refusal) return new Problem('the servers refuse them', false, answer.refusal);
    if (answer.minReader > readerVersion) return new Problem('the servers store a format that needs a newer client');
    if (answer.database !== this.database) return new Problem("the Valkey URL names another database than the servers'", false, `they use ${answer.database}`);
    const primaries = answer.primaries.map(({ runId, replicationId }) => `${runId}/${replicationId}`);
    return { primaries, offsetMs: answer.nowMs - sent, errorMs: Math.ceil(now() - sent), expires: 0 };
  }
}
